"""A process's memory, for `rcd status`."""

import os
from pathlib import Path


def resident_bytes(pid: int | str = "self") -> int:
    """0 for a process that has ended."""
    try:
        pages = Path(f"/proc/{pid}/statm").read_bytes().split()[1]
    except OSError:
        return 0
    return int(pages) * os.sysconf("SC_PAGE_SIZE")
