"""Copies a SQLite store into a server. What is there already stays, so it is safe to repeat."""

import socket
from collections import Counter, defaultdict
from collections.abc import Iterator
from hashlib import sha256

from rcd_protocol.messages import pack

from .contract import ABSENT, TALLY_SECONDS, TURNS_KEPT, Commit, Known, Note, Snapshot, Tally
from .rows import unpack_turn
from .sqlite import SqliteStore
from .valkey import NO_SESSION, ValkeyStore

_NOTES_AT_ONCE = 500
_NOTHING = Commit({}, (), (), (), is_use=False)


def copy(source: SqliteStore, target: ValkeyStore) -> dict[str, int]:
    """The numbers of what was copied, and of the sessions that the server had already."""
    counts = Counter(sessions=0, sessions_there=0, notes=0, tallies=0)
    # Notes come first, since a session must never be served without what they say of it.
    notes = source.all_notes()
    for start in range(0, len(notes), _NOTES_AT_ONCE):
        counts["notes"] += _add_notes(target, notes[start : start + _NOTES_AT_ONCE])
    for name, used, _ in reversed(list(source.heads())):
        if rows := source.read(name, Known()).rows:
            turns = [(unpack_turn(data).id, data) for data in source.turns(name, TURNS_KEPT)]
            is_new = _add(target, name, _NOTHING._replace(rows=rows, turns=turns), used)
            counts["sessions" if is_new else "sessions_there"] += 1
    for tallies in _periods(source):
        commit = _NOTHING._replace(notes=_receipts(source, tallies), tallies=tallies)
        counts["tallies"] += len(tallies) * _add(target, NO_SESSION, commit)
    return dict(counts)


def _add(target: ValkeyStore, name: str, commit: Commit, used: float | None = None) -> bool:
    """Commits unless the session or one of the notes exists."""
    known = Known(notes=dict.fromkeys(note.key for note in commit.notes))
    found: int | Snapshot = target.read(name, known)
    while isinstance(found, Snapshot):
        if found.version != ABSENT or found.notes:
            return False
        found = target.commit(name, known._replace(era=found.era), commit, used)
    return True


def _add_notes(target: ValkeyStore, notes: list[Note]) -> int:
    while True:
        there = target.notes([note.key for note in notes])
        notes = [note for note in notes if note.key not in there]
        if _add(target, NO_SESSION, _NOTHING._replace(notes=notes)):
            return len(notes)


def _periods(source: SqliteStore) -> Iterator[list[Tally]]:
    for book in source.books():
        periods = defaultdict(list)
        for tally in source.tallies(book, 0):
            periods[tally.period].append(tally)
        yield from periods.values()


def _receipts(source: SqliteStore, tallies: list[Tally]) -> list[Note]:
    """Sums must not be added twice, even if the file has since been moved, or else added to."""
    book, period = tallies[0][:2]
    marks = [(socket.gethostname(), source.name), sorted(map(pack, tallies))]
    keys = (sha256(pack(("copied", book, period, mark))).digest()[:16] for mark in marks)
    return [Note(key, pack(True), period + TALLY_SECONDS) for key in keys]
