"""The daemon's side of the shared page."""

import ctypes
import fcntl
import os

from rcd_protocol import page
from rcd_protocol.page import BUSY, STATE, USE_MARKS, Page

# Pythons built against an old C library, as conda's are, have neither these nor os.memfd_create.
_CLOEXEC_ALLOW_SEALING = 0x1 | 0x2
_F_ADD_SEALS = 1033
_SEAL_SHRINK_GROW = 0x2 | 0x4


class Publisher:
    def __init__(self) -> None:
        self.descriptor = ctypes.CDLL(None).memfd_create(b"rcd-fence", _CLOEXEC_ALLOW_SEALING)
        os.ftruncate(self.descriptor, page.SIZE)
        # A shrunken page would crash everyone who maps it.
        fcntl.fcntl(self.descriptor, _F_ADD_SEALS, _SEAL_SHRINK_GROW)
        self._page = Page(self.descriptor)
        self._busy = 0
        self._rows = 0
        self._free_rows: list[int] = []
        self.generation = 0

    def set_busy(self, busy: bool) -> None:
        self._busy = BUSY if busy else 0
        self._page.words[STATE] = self.generation << 1 | self._busy

    def publish_drop(self, entry_id: int) -> None:
        self._page.log(self.generation, entry_id)
        self.generation += 1
        self._page.words[STATE] = self.generation << 1 | self._busy

    def take_use_mark(self, entry_id: int) -> bool:
        marks, index = self._page.use_marks, entry_id % USE_MARKS
        used, marks[index] = marks[index], 0
        return bool(used)

    def lend_row(self) -> int:
        """A row of hit counters for one client. A reused row keeps its counts, for the totals."""
        if self._free_rows:
            return self._free_rows.pop()
        self._rows += 1
        return self._rows - 1

    def return_row(self, row: int) -> None:
        self._free_rows.append(row)

    def client_hits(self, column: int) -> int:
        return sum(self._page.tally(row)[column] for row in range(self._rows))
