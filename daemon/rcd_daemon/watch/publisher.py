"""The daemon's side of the shared page."""

import fcntl
import os

from rcd_protocol import page
from rcd_protocol.page import BUSY, STATE, USE_MARKS, Page


class Publisher:
    def __init__(self) -> None:
        self.descriptor = os.memfd_create("rcd-fence", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(self.descriptor, page.SIZE)
        # A shrunken page would crash everyone who maps it.
        fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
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
        """A tally row for one client. It goes on counting where the last borrower stopped."""
        if self._free_rows:
            return self._free_rows.pop()
        self._rows += 1
        return self._rows - 1

    def return_row(self, row: int) -> None:
        self._free_rows.append(row)

    def client_hits(self, column: int) -> int:
        return sum(self._page.tally(row)[column] for row in range(self._rows))
