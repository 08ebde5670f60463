"""Loads sessions from a store and commits them against their versions. No lock is held between."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cachetools import LRUCache

from rcd_protocol.errors import BadRequest, StorageError
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from ..engine.state import Branch, SessionState, Turn
from .contract import ABSENT, TURNS_KEPT, Commit, Note, Store, Tally
from .rows import Rows, pack_turn, unpack_head, unpack_session, unpack_turn

T = TypeVar("T")

_CACHED_BYTES = 4 * MEBIBYTE  # as stored; in memory they take several times that
_LEAST_BYTES = _CACHED_BYTES // 256
_CACHED_TURNS = 8
_ATTEMPTS = 100


@dataclass(slots=True)
class _Loaded:
    """A session as the store had it at one version."""

    version: int = ABSENT
    state: SessionState = field(default_factory=SessionState)
    sizes: dict[str, int] = field(default_factory=dict)  # of its rows
    branches: dict[int, tuple[Branch, list[str]]] = field(default_factory=dict)
    turns: dict[int, Turn] = field(default_factory=dict)

    def size(self) -> int:
        return min(sum(self.sizes.values()) + _LEAST_BYTES, _CACHED_BYTES)


class Workspace:
    """One attempt at changing a session. Nothing is stored until the attempt has returned."""

    def __init__(
        self, keeper: "Keeper", name: str, loaded: _Loaded, notes: dict[bytes, bytes | None]
    ):
        self._keeper, self._loaded, self._notes = keeper, loaded, notes
        self.name, self.state = name, loaded.state
        self.exists = loaded.version != ABSENT
        self.is_use = False
        self.clears_turns = False
        self.new_turns: dict[int, Turn] = {}
        self.new_notes: list[Note] = []
        self.new_tallies: list[Tally] = []  # only together with a turn

    def start_anew(self, name: str, state: SessionState) -> None:
        """Commits to a new session of this name instead."""
        self.name, self.state, self._loaded = name, state, _Loaded()
        self.new_turns = {}

    def turn(self, number: int) -> Turn | None:
        known = self.new_turns.get(number) or self._loaded.turns.get(number)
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
        data = self._notes[key] if key in self._notes else self._keeper.store.notes([key]).get(key)
        return None if data is None else unpack(data)

    def put_note(self, key: bytes, value: object, expires: float) -> None:
        self.new_notes.append(Note(key, pack(value), expires))


class Keeper:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._cache: LRUCache[str, _Loaded] = LRUCache(_CACHED_BYTES, _Loaded.size)
        self._hits = self._misses = 0

    def figures(self) -> dict[str, int]:
        sizes = {"entries": len(self._cache), "bytes": int(self._cache.currsize)}
        return sizes | {"hits": self._hits, "misses": self._misses}

    def change(self, name: str, work: Callable[[Workspace], T], notes: Sequence[bytes] = ()) -> T:
        """Runs `work`, and again whenever another daemon has changed the session meanwhile."""
        for _ in range(_ATTEMPTS):
            space = self.open(name, notes)
            result = work(space)
            if self._commit(space):
                return result
        raise StorageError(f"{self.store.name}: others keep changing this session")

    def open(self, name: str, notes: Sequence[bytes] = ()) -> Workspace:
        loaded = self._cache.get(name) or _Loaded()
        snapshot = self.store.read(name, loaded.version, notes)
        if snapshot.rows:
            self._misses += 1
            with self.decoding():
                state = unpack_session(snapshot.rows)
            sizes = {key: len(data) for key, data in snapshot.rows.items()}
            rows = Rows(sizes, {})
            rows.add_session(state)
            loaded = self._cache[name] = _Loaded(snapshot.version, state, sizes, rows.branches)
        elif snapshot.version == ABSENT:
            loaded = _Loaded()
            self._cache.pop(name, None)
        else:
            self._hits += 1
        return Workspace(self, name, loaded, {key: snapshot.notes.get(key) for key in notes})

    def _commit(self, space: Workspace) -> bool:
        loaded = space._loaded
        if space.state is loaded.state and not (space.new_turns or space.new_notes or space.is_use):
            return True
        rows = Rows(loaded.sizes, loaded.branches)
        rows.add_session(space.state)
        commit = Commit(
            rows.new,
            [key for key in loaded.sizes if key not in rows.used],
            [(number, pack_turn(turn)) for number, turn in space.new_turns.items()],
            space.new_notes,
            space.is_use,
            space.clears_turns,
            space.new_tallies,
        )
        if (version := self.store.commit(space.name, loaded.version, commit)) is None:
            return False
        sizes = {key: size for key, size in loaded.sizes.items() if key in rows.used}
        sizes |= {key: len(data) for key, data in rows.new.items()}
        turns = space.new_turns if space.clears_turns else loaded.turns | space.new_turns
        latest = dict(list(turns.items())[-_CACHED_TURNS:])
        self._cache[space.name] = _Loaded(version, space.state, sizes, rows.branches, latest)
        return True

    def notes(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        return {key: unpack(value) for key, value in self.store.notes(keys).items()}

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
        except (BadRequest, AttributeError, LookupError, TypeError, ValueError):
            raise StorageError(
                f"{self.store.name}: a session's data is damaged; `rcd sessions forget` removes it"
            ) from None
