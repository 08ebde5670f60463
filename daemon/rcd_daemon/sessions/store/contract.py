"""What a store must do. It keeps bytes, and knows nothing of what they mean.

A session is a set of named rows, a log of turns, and a version that every commit changes. A note
belongs to no session: it has a key, a value and a time at which it expires. Tallies
outlive sessions too: they are sums, kept in books by period and key.

A store that can lose commits, as in a failover, begins a new era each time that it may have.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

ABSENT = 0  # the version of a session that does not exist
HEAD = "head"  # the row that every session has
TURNS_KEPT = 2000
LATEST_TURNS = 8  # that a remote store sends along with a session
DAY = 86_400
TALLY_SECONDS = 400 * DAY
SHARE = 0.25  # of a full store, which notes may keep, and tallies too


class Known(NamedTuple):
    """What the caller has of a session."""

    version: int = ABSENT
    notes: Mapping[bytes, bytes | None] = MappingProxyType({})  # None for one that it lacks
    rows: Collection[str] = ()  # of these, the ones that never change need not be sent again
    era: int = 0


class Snapshot(NamedTuple):
    version: int
    rows: dict[str, bytes] | None  # None if the version is the one that the reader has
    notes: dict[bytes, bytes]
    turns: Sequence[bytes] = ()  # the latest, with the rows
    era: int = 0
    lost: float = 0  # if commits to this session may have been lost, a time since then


class Note(NamedTuple):
    key: bytes
    value: bytes
    expires: float

    def rank(self, now: float) -> float:
        """A full store drops the lowest: the longest unwritten, and last those meant for years."""
        return self.expires if self.expires > now + 365 * DAY else now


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
    is_remote: bool  # whether a read is dear enough to keep more sessions in memory

    def read(self, session: str, known: Known) -> Snapshot:
        """A session and the notes that `known` names. An expired one is absent, without rows."""

    def notes(self, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    def commit(self, session: str, known: Known, commit: Commit) -> int | Snapshot:
        """Makes all of the changes and returns the new version.

        If the version, the era or a note is not as `known`, it changes nothing, and reads instead.
        """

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
