"""What a store must do. It keeps bytes, and knows nothing of what they mean.

A session is a set of named rows, a log of turns, and a version that every commit changes. A note
belongs to no session: it has a key, a value and a time at which it expires. Tallies
outlive sessions too: they are sums, kept in books by period and key.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

ABSENT = 0  # the version of a session that does not exist
HEAD = "head"  # the row that every session has
TURNS_KEPT = 2000
TALLY_SECONDS = 400 * 86_400  # after its period, for which a tally is kept


class Snapshot(NamedTuple):
    version: int
    rows: dict[str, bytes] | None  # None if the version is the one that the reader has
    notes: dict[bytes, bytes]


class Note(NamedTuple):
    key: bytes
    value: bytes
    expires: float


class Tally(NamedTuple):
    book: str
    period: int  # a time, rounded down
    key: bytes
    counts: Mapping[str, int]  # in a commit, what to add to each sum


class Commit(NamedTuple):
    rows: Mapping[str, bytes]
    dropped_rows: Sequence[str]
    turns: Sequence[tuple[int, bytes]]
    notes: Sequence[Note]
    is_use: bool  # whether it puts off the session's expiry
    clears_turns: bool = False  # before its own are added
    tallies: Sequence[Tally] = ()


class Store(Protocol):
    name: str  # for error messages

    def read(self, session: str, known: int, notes: Sequence[bytes]) -> Snapshot:
        """A session and some notes. An expired session is absent, and has no rows."""

    def notes(self, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    def commit(self, session: str, version: int, commit: Commit) -> int | None:
        """Makes all of the changes and returns the new version, or none if `version` is past."""

    def turn(self, session: str, number: int) -> bytes | None: ...

    def turns(self, session: str, last: int) -> list[bytes]:
        """The latest turns, in order."""

    def heads(self) -> Iterator[tuple[str, float, bytes]]:
        """Each session's name, last use and head row, the latest first."""

    def tallies(self, book: str, since: int) -> Iterator[Tally]:
        """A book's sums, from a period on, in no order."""

    def forget(self, session: str, notes: Sequence[bytes]) -> bool:
        """Erases a session and these notes, so that its text is nowhere in the store."""

    def close(self) -> None: ...
