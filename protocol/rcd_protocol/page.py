"""The memory that the daemon shares with its fenced clients.

The daemon writes the state word and the log. The state word holds the generation, which is the
number of entries ever dropped, and in its lowest bit the busy mark. The log is a ring of the
dropped entries' ids. Each of its words also says which lap of the ring it belongs to, so a reader
notices a word that was overwritten, or that a weakly ordered CPU does not show yet.

Clients write the tallies (their local hits, a row each) and the use marks, which tell the daemon
that an entry is hot although nobody asks for it.
"""

from mmap import mmap

from rcd_protocol import limits

STATE = 0  # index of the state word
BUSY = 1
LOG_WORDS = 8192
USE_MARKS = 1 << 16
TALLY_COLUMNS = 16  # one an area

_ID_BITS = 48
_TALLIES = 1 + LOG_WORDS
_WORDS = _TALLIES + limits.CONNECTIONS * TALLY_COLUMNS
SIZE = _WORDS * 8 + USE_MARKS


def _lap(generation: int) -> int:
    return (generation // LOG_WORDS + 1) & 0xFFFF


class Page:
    def __init__(self, descriptor: int) -> None:
        memory = memoryview(mmap(descriptor, SIZE))
        self.words = memory[: _WORDS * 8].cast("Q")
        self.use_marks = memory[_WORDS * 8 :]

    def tally(self, row: int) -> memoryview:
        start = _TALLIES + row * TALLY_COLUMNS
        return self.words[start : start + TALLY_COLUMNS]

    def log(self, generation: int, entry_id: int) -> None:
        self.words[1 + generation % LOG_WORDS] = _lap(generation) << _ID_BITS | entry_id

    def dropped(self, since: int, until: int) -> list[int] | None:
        """The ids dropped between two generations, or None if the log no longer tells."""
        if until - since > LOG_WORDS:
            return None
        ids = []
        for generation in range(since, until):
            lap, entry_id = divmod(self.words[1 + generation % LOG_WORDS], 1 << _ID_BITS)
            if lap != _lap(generation):
                return None
            ids.append(entry_id)
        return ids
