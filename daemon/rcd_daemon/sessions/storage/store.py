"""Sessions, turns and refusals, committed before a reply is sent, bounded and expiring."""

import random
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rcd_protocol.errors import BadRequest, StorageError
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from ..state import Session, Turn
from .database import Database
from .records import Stored, pack_turn, unpack_head, unpack_turn

DAY = 86_400
TURNS_KEPT = 2000
REFUSALS_KEPT = 10_000

_CACHED_SESSIONS = 256
_CACHED_BYTES = 4 * MEBIBYTE  # as stored; in memory they take several times that
# Upkeep rides on writes, since an idle daemon has no timers.
_SWEEP_WRITES = 256
_SWEEP_BYTES = 4 * MEBIBYTE


class Bounds(NamedTuple):
    keep_days: float = 30
    max_sessions: int = 10_000
    max_megabytes: int = 512
    refusal_days: float = 7


class Store:
    """Use every other method inside `transaction`. Sessions that were fetched are saved with it."""

    _db: sqlite3.Connection

    def __init__(self, directory: str, bounds: Bounds, clock: Callable[[], float]) -> None:
        self._file = Database(Path(directory, "sessions.db"))
        self._bounds, self._clock = bounds, clock
        self._cache: OrderedDict[str, Stored] = OrderedDict()
        self._fetched: dict[str, Stored] = {}
        self._until_sweep = 0
        self.figures = dict.fromkeys(("entries", "bytes", "hits", "misses"), 0)

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._file.transaction() as self._db:
                yield
                for stored in self._fetched.values():
                    self._save(stored)
                if self._until_sweep <= 0:
                    self._sweep()
            # Only now: a session that was changed but not committed must be read again.
            self._cache |= self._fetched
        finally:
            self._fetched = {}
        size = sum(stored.size for stored in self._cache.values())
        while len(self._cache) > _CACHED_SESSIONS or (
            size > _CACHED_BYTES and len(self._cache) > 1
        ):
            size -= self._cache.popitem(last=False)[1].size
        self.figures.update(entries=len(self._cache), bytes=size)

    def find(self, name: str) -> Session | None:
        if name in self._fetched:
            return self._fetched[name].session
        stored = self._cache.pop(name, None)
        query = "SELECT id, version, used, data FROM sessions WHERE name = ?"
        found = self._db.execute(query, (pack(name),)).fetchone()
        if not found:
            return None
        row, version, used, head = found
        if used < self._oldest_kept():
            self._db.execute("DELETE FROM sessions WHERE id = ?", (row,))
            return None
        # Another daemon may have written it since.
        self.figures["hits" if stored and stored.version == version else "misses"] += 1
        if not stored or stored.version != version:
            query = "SELECT id, data FROM records WHERE session = ? ORDER BY id"
            with self._decoding():
                stored = Stored.load(name, row, head, self._db.execute(query, (row,)).fetchall())
            stored.version = version
        self._fetched[name] = stored
        return stored.session

    def use(self, name: str) -> Session:
        """The session, made if need be, and marked as used so that it does not expire."""
        now = self._clock()
        if not self.find(name):
            query = "INSERT INTO sessions (name, version, used, data) VALUES (?, 0, ?, '')"
            row = self._db.execute(query, (pack(name), now)).lastrowid or 0
            self._fetched[name] = Stored(Session(name), row)
        stored = self._fetched[name]
        self._db.execute(
            "UPDATE sessions SET used = ?1 WHERE id = ?2 AND used < ?1 - 1", (now, stored.row)
        )
        return stored.session

    def _save(self, stored: Stored) -> None:
        head, records = stored.dump()
        if head == stored.head:
            return
        row, db = stored.row, self._db
        db.executemany("INSERT INTO records VALUES (?, ?, ?)", [(row, *r) for r in records])
        unused = [(row, number) for number in stored.drop_unused()] if records else []
        db.executemany("DELETE FROM records WHERE session = ? AND id = ?", unused)
        stored.head, stored.version = head, random.getrandbits(63)
        query = "UPDATE sessions SET version = ?, data = ? WHERE id = ?"
        db.execute(query, (stored.version, head, row))
        written = sum(len(data) for _, data in records)
        self._until_sweep -= written + _SWEEP_BYTES // _SWEEP_WRITES

    def heads(self) -> Iterator[tuple[str, float, dict[str, Any]]]:
        """Each session's name, last use and own fields, the latest first."""
        query = "SELECT name, used, data FROM sessions WHERE used >= ? ORDER BY used DESC"
        with self._decoding():
            for name, used, data in self._db.execute(query, (self._oldest_kept(),)).fetchall():
                yield unpack(name), used, unpack_head(data)

    def forget(self, name: str) -> bool:
        """Call `erase_log` once this is committed."""
        self._cache.pop(name, None)
        self._fetched.pop(name, None)
        return self._db.execute("DELETE FROM sessions WHERE name = ?", (pack(name),)).rowcount > 0

    def erase_log(self) -> None:
        self._file.erase_log()

    # Turns

    def turn(self, session: Session, number: int) -> Turn | None:
        turns = self._turns(session, "AND id = ?", number)
        return turns[0] if turns else None

    def turns(self, session: Session, last: int = TURNS_KEPT) -> list[Turn]:
        return self._turns(session, "ORDER BY id DESC LIMIT ?", last)[::-1]

    def _turns(self, session: Session, clause: str, value: int) -> list[Turn]:
        query = f"SELECT data FROM turns WHERE session = ? {clause}"
        rows = self._db.execute(query, (self._fetched[session.name].row, value)).fetchall()
        with self._decoding():
            return [unpack_turn(data) for (data,) in rows]

    def put_turn(self, session: Session, turn: Turn) -> None:
        row = self._fetched[session.name].row
        self._db.execute("REPLACE INTO turns VALUES (?, ?, ?)", (row, turn.id, pack_turn(turn)))
        if turn.id == session.last_turn and session.requests % 64 == 0:  # it walks all the turns
            self.drop_turns(session, keep=TURNS_KEPT)

    def drop_turns(self, session: Session, keep: int) -> None:
        self._db.execute(
            "DELETE FROM turns WHERE session = ?1 AND id <= "
            "(SELECT id FROM turns WHERE session = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
            (self._fetched[session.name].row, keep),
        )

    # What endpoints have refused

    def refused(self, endpoint: str, model: str) -> list[str]:
        query = "SELECT feature FROM refusals WHERE endpoint = ? AND expires > ?"
        return [f for (f,) in self._db.execute(query, (pack([endpoint, model]), self._clock()))]

    def refuse(self, endpoint: str, model: str, feature: str) -> None:
        expires = self._clock() + self._bounds.refusal_days * DAY
        query = "REPLACE INTO refusals VALUES (?, ?, ?)"
        self._db.execute(query, (pack([endpoint, model]), feature, expires))

    def drop_refusals(self, endpoint: str, model: str) -> None:
        self._db.execute("DELETE FROM refusals WHERE endpoint = ?", (pack([endpoint, model]),))

    # Bounds

    def _oldest_kept(self) -> float:
        return self._clock() - self._bounds.keep_days * DAY

    def _sweep(self) -> None:
        self._until_sweep = _SWEEP_BYTES
        db, bounds = self._db, self._bounds
        db.execute(
            "DELETE FROM refusals WHERE expires <= max(?, ifnull("
            "(SELECT expires FROM refusals ORDER BY expires DESC LIMIT 1 OFFSET ?), 0))",
            (self._clock(), REFUSALS_KEPT),
        )
        db.execute("DELETE FROM sessions WHERE used < ?", (self._oldest_kept(),))
        (count,) = db.execute("SELECT count(*) FROM sessions").fetchone()
        if count > bounds.max_sessions or self._is_too_large():
            in_use = {stored.row for stored in self._fetched.values()}
            for (row,) in db.execute("SELECT id FROM sessions ORDER BY used, id").fetchall():
                if row not in in_use and (count > bounds.max_sessions or self._is_too_large()):
                    db.execute("DELETE FROM sessions WHERE id = ?", (row,))
                    count -= 1

    def _is_too_large(self) -> bool:
        pages, free, size = (
            int(self._db.execute(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size > self._bounds.max_megabytes * MEBIBYTE

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except (BadRequest, LookupError, TypeError, ValueError):
            raise StorageError(
                f"{self._file.path}: a session's data is damaged; `rcd sessions forget` removes it"
            ) from None
