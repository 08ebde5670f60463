"""Loads sessions from a store and commits them against their versions. No lock is held between."""

import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache

from rcd_protocol.errors import BadRequest, StorageError
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from ..engine.state import NOTHING, Branch, SessionState, Turn
from ..notes import FOR_GOOD, chain_key
from .contract import ABSENT, LATEST_TURNS, TURNS_KEPT, Commit, Known, Note, Snapshot, Store, Tally
from .loss import doubted, may_have_chain
from .rows import (
    Rows,
    expanded,
    fixed_rows,
    pack_turn,
    squeezed,
    unpack_head,
    unpack_session,
    unpack_turn,
)

T = TypeVar("T")

_CACHED_BYTES = 4 * MEBIBYTE  # as stored; in memory they take several times that
_LEAST_BYTES = _CACHED_BYTES // 256
_REMOTE_FACTOR = 8  # by which more is kept where a read is a round trip
_CACHED_NOTE_BYTES = MEBIBYTE // 2
_NOTE_OVERHEAD = 300
_PATIENCE_SECONDS = 30  # after which no caller is still waiting


class _Loaded(NamedTuple):
    """A session as the store had it at one version."""

    version: int = ABSENT
    state: SessionState = SessionState()
    sizes: Mapping[str, int] = NOTHING  # of its rows
    branches: Mapping[int, tuple[Branch, list[str]]] = NOTHING
    turns: Mapping[int, Turn] = NOTHING
    era: int = 0
    is_steady: bool = True  # nobody else had changed it or its notes, when that was last seen
    lost: float = 0  # as in `Snapshot`

    def known(self, notes: Mapping[bytes, bytes | None]) -> Known:
        return Known(self.version, notes, self.sizes.keys(), self.era)

    def advanced(self, snapshot: Snapshot) -> "_Loaded":
        """The session at a later version, with the rows that both have in common."""
        fresh = {key: expanded(data) for key, data in (snapshot.rows or {}).items()}
        state = unpack_session(fresh, fixed_rows(self.state))
        sizes = {key: len(data) for key, data in fresh.items()}
        rows = Rows({**self.sizes, **sizes}, {})
        rows.add_session(state)
        sizes = {key: size for key, size in self.sizes.items() if key in rows.used} | sizes
        turns = {turn.id: turn for turn in map(unpack_turn, snapshot.turns)}
        return _Loaded(snapshot.version, state, sizes, rows.branches, turns, 0, self.is_steady)

    def size(self) -> int:
        return min(sum(self.sizes.values()) + _LEAST_BYTES, _CACHED_BYTES)


class Workspace:
    """One attempt at changing a session. Nothing is stored until the attempt has returned."""

    def __init__(
        self,
        keeper: "Keeper",
        name: str,
        loaded: _Loaded,
        notes: dict[bytes, bytes | None],
        is_guess: bool = False,
    ):
        self._keeper, self.loaded, self.notes, self.is_guess = keeper, loaded, notes, is_guess
        self.name, self.state = name, loaded.state
        self.exists = loaded.version != ABSENT
        self.is_use = False
        self.clears_turns = False
        self.new_turns: dict[int, Turn] = {}
        self.new_notes: list[Note] = []
        self.new_tallies: list[Tally] = []  # only together with a turn

    def start_anew(self, name: str, state: SessionState) -> None:
        """Commits to a new session of this name instead."""
        self.name, self.state, self.loaded = name, state, _Loaded(era=self.loaded.era)
        self.new_turns = {}

    def has_changes(self) -> bool:
        is_same = self.state is self.loaded.state and not (self.new_turns or self.new_notes)
        return self.is_use or not is_same

    def confirms(self, guess: "Workspace") -> bool:
        """Whether the store holds just what a guess was worked out from."""
        was, now = guess.loaded, self.loaded
        is_same = (was.version, was.era, was.lost) == (now.version, now.era, now.lost)
        return is_same and guess.notes == self.notes

    def turn(self, number: int) -> Turn | None:
        known = self.new_turns.get(number) or self.loaded.turns.get(number)
        if known or not (self.exists and 0 < number <= self.state.last_turn):
            return known
        data = self._keeper.store.turn(self.name, number)
        with self._keeper.decoding():
            return unpack_turn(data) if data else None

    def turns(self, last: int = TURNS_KEPT) -> list[Turn]:
        stored = self._keeper.store.turns(self.name, last) if self.exists and last else []
        with self._keeper.decoding():
            return [unpack_turn(data) for data in stored]

    def put_turn(self, turn: Turn) -> None:
        self.new_turns[turn.id] = turn

    def note(self, key: bytes) -> Any:
        """A note's value, or None. One that was not asked for with the session is fetched."""
        if self.loaded.lost and key == chain_key(self.name):
            # A provider may hold an update of a request that was lost.
            self.put_note(key, True, self.loaded.lost + FOR_GOOD)
            return True
        if key not in self.notes:
            fetch = self._keeper.seen_notes if self.is_guess else self._keeper.store.notes
            self.notes[key] = fetch([key]).get(key)
        data = self.notes[key]
        return None if data is None else unpack(data)

    def put_note(self, key: bytes, value: object, expires: float) -> None:
        self.new_notes.append(Note(key, pack(value), expires))


class Keeper:
    def __init__(self, store: Store) -> None:
        self.store = store
        factor = _REMOTE_FACTOR if store.is_remote else 1
        self._cache: LRUCache[str, _Loaded] = LRUCache(factor * _CACHED_BYTES, _Loaded.size)
        self._notes: LRUCache[bytes, bytes] = LRUCache(factor * _CACHED_NOTE_BYTES, _note_size)
        self._hits = self._misses = 0

    def figures(self) -> dict[str, int]:
        sizes = {"entries": len(self._cache), "bytes": int(self._cache.currsize)}
        return sizes | {"hits": self._hits, "misses": self._misses}

    def change(
        self,
        name: str,
        work: Callable[[Workspace], T],
        notes: Sequence[bytes] = (),
        index: Sequence[bytes] = (),
        guarded: Collection[bytes] = (),
    ) -> T:
        """Runs `work`, and again whenever the session or a `guarded` note has changed meanwhile.

        Of the other notes, which many sessions may be writing, the last writer wins. The first of
        the `index` notes that exists names the session, in place of `name`.
        """
        keys, gives_up = [*index, *notes, *guarded], time.monotonic() + _PATIENCE_SECONDS
        likely = _named(index, self._notes) or name
        space = self._guess(likely, keys) or self.open(likely, keys)
        while time.monotonic() < gives_up:
            if (named := _named(index, space.notes) or name) != space.name:
                space = self.open(named, keys)
                continue
            result = work(space)
            if not space.is_guess:
                if not (space.has_changes() and self._commit(space, guarded)):
                    return result
                space = self.open(named, keys)
            elif space.name != named or not space.has_changes():
                guess, space = space, self.open(named, keys)  # no commit is there to check it
                if guess.name == named and space.confirms(guess):
                    return result
            elif instead := self._commit(space, space.notes):
                space = self._workspace(named, space.loaded, space.notes, instead)
            else:
                self._hits += 1
                return result
        raise StorageError(f"{self.store.name}: others keep changing this session")

    def _guess(self, name: str, keys: Sequence[bytes]) -> Workspace | None:
        """The session as this daemon last saw it. Its commit checks that, which saves a read."""
        loaded = self._cache.get(name)
        # A call that names no notes is quick, so a wrong guess costs it little.
        if not (loaded and (loaded.is_steady or not keys)):
            return None
        return Workspace(self, name, loaded, self.seen_notes(keys), is_guess=True)

    def seen_notes(self, keys: Sequence[bytes]) -> dict[bytes, bytes | None]:
        return {key: self._notes.get(key) for key in keys}

    def open(self, name: str, notes: Sequence[bytes] = ()) -> Workspace:
        loaded, seen = self._cache.get(name) or _Loaded(), self.seen_notes(notes)
        return self._workspace(name, loaded, seen, self.store.read(name, loaded.known(seen)))

    def _workspace(
        self, name: str, loaded: _Loaded, seen: Mapping[bytes, bytes | None], snapshot: Snapshot
    ) -> Workspace:
        notes = {key: snapshot.notes.get(key) for key in seen}
        self._remember(notes)
        is_steady = snapshot.version == loaded.version and notes == seen
        if snapshot.rows:
            self._misses += 1
            with self.decoding():
                loaded = loaded.advanced(snapshot)
        elif snapshot.version == ABSENT:
            loaded, is_steady = _Loaded(), True
        else:
            self._hits += 1
        loaded = loaded._replace(
            era=snapshot.era, is_steady=is_steady if seen else loaded.is_steady
        )
        if snapshot.lost:
            loaded = loaded._replace(state=doubted(loaded.state), lost=snapshot.lost)
        if snapshot.version == ABSENT:
            self._cache.pop(name, None)
        else:
            self._cache[name] = loaded
        return Workspace(self, name, loaded, notes)

    def _remember(self, notes: Mapping[bytes, bytes | None]) -> None:
        for key, value in notes.items():
            if value is None or _note_size(value) > _CACHED_NOTE_BYTES:
                self._notes.pop(key, None)
            else:
                self._notes[key] = value

    def _commit(self, space: Workspace, checked: Collection[bytes]) -> Snapshot | None:
        """Returns what the store holds if that is no longer what `space` began with."""
        loaded = space.loaded
        if loaded.lost and may_have_chain(loaded.state, space.state):
            space.note(chain_key(space.name))  # the doubt must outlive this commit
        rows = Rows(loaded.sizes, loaded.branches)
        rows.add_session(space.state)
        commit = Commit(
            {key: squeezed(data) for key, data in rows.new.items()},
            list(loaded.sizes.keys() - rows.used),
            [(number, pack_turn(turn)) for number, turn in space.new_turns.items()],
            space.new_notes,
            space.is_use,
            space.clears_turns,
            space.new_tallies,
        )
        known = loaded.known({key: space.notes[key] for key in checked})
        version = self.store.commit(space.name, known, commit)
        if isinstance(version, Snapshot):
            return version
        sizes = dict(loaded.sizes) | {key: len(data) for key, data in rows.new.items()}
        for key in commit.dropped_rows:
            del sizes[key]
        turns = space.new_turns if space.clears_turns else {**loaded.turns, **space.new_turns}
        latest = dict(list(turns.items())[-LATEST_TURNS:])
        self._cache[space.name] = _Loaded(
            version, space.state, sizes, rows.branches, latest, loaded.era, loaded.is_steady
        )
        self._remember({note.key: note.value for note in space.new_notes})
        return None

    def heads(self) -> Iterator[tuple[str, float, SessionState]]:
        for name, used, head in self.store.heads():
            with self.decoding():
                yield name, used, unpack_head(head)

    def forget(self, name: str, notes: Sequence[bytes]) -> bool:
        self._cache.pop(name, None)
        return self.store.forget(name, notes)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except (BadRequest, AttributeError, LookupError, TypeError, ValueError, zlib.error):
            raise StorageError(
                f"{self.store.name}: a session was written by a newer rcd, or is damaged; "
                "upgrade rcd, or else `rcd sessions forget` removes it"
            ) from None


def _named(index: Sequence[bytes], notes: Mapping[bytes, bytes | None]) -> str | None:
    found = next(filter(None, map(notes.get, index)), None)
    return str(unpack(found)) if found else None


def _note_size(value: bytes) -> int:
    return len(value) + _NOTE_OVERHEAD
