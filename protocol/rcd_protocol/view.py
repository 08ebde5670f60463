"""A process's view of the files: its mount namespace and its root directory."""

import errno
from enum import StrEnum

_UNSEEN = (errno.ENOENT, errno.ESRCH, errno.EACCES, errno.EPERM, errno.EINVAL)  # the last: a zombie


class View(StrEnum):
    """How the daemon's view stands to a caller's. The last three are a sandbox's daemon."""

    SAME = "same"
    FIXED = "fixed"  # another view, and the daemon is meant to be there
    USED = "used"  # the sandbox has a client that reads files
    IDLE = "idle"  # the sandbox has processes, but no such client
    DESERTED = "deserted"  # the daemon is all that is left of the sandbox


def view_of(process: int | str) -> str | None:
    """What tells a process's view from all others, or None if the process cannot be seen.

    Mount ids are unique across namespaces, and a table lists only what is under its process's root,
    with paths relative to that. So two tables begin alike only for one view. Unlike /proc/PID/ns,
    the table is also readable for a process that has dropped privileges.
    """
    try:
        with open(f"/proc/{process}/mountinfo", "rb") as table:
            return repr(table.readline().split(b" ")[:5])
    except OSError as error:
        if error.errno in _UNSEEN:
            return None
        raise


def shares_view(pid: int | str) -> bool:
    theirs = view_of(pid)
    return theirs is not None and theirs == view_of("self")
