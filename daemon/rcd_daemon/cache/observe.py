"""What stat says about a path, in a form that can be compared with a later look."""

import ctypes
import errno
import os
import stat
import time
from typing import NamedTuple

# Where timestamps are coarse, a write this soon after the last may leave them as they are.
_RACY_NANOSECONDS = 2_000_000_000

ABSENT_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)

# A FIFO that took a file's place must not block the open.
OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY

_statx = getattr(ctypes.CDLL(None), "statx", None)  # since glibc 2.28 and musl 1.2.5
_EMPTY_PATH_FORCE_SYNC, _BASIC_STATS, _STATX_BYTES = 0x1000 | 0x2000, 0x7FF, 256

MISSING, DENIED, FILE, DIRECTORY, LINK = "missing", "denied", "file", "directory", "symbolic link"
_KINDS = {
    stat.S_IFREG: FILE,
    stat.S_IFDIR: DIRECTORY,
    stat.S_IFLNK: LINK,
    stat.S_IFIFO: "FIFO",
    stat.S_IFSOCK: "socket",
}


class Identity(NamedTuple):
    """What a name leads to."""

    kind: str
    device: int = 0
    inode: int = 0
    access: tuple[int, ...] = ()
    target: str = ""
    hard_linked: bool = False

    def describes(self, found: os.stat_result) -> bool:
        return self[:3] == (kind_of(found), found.st_dev, found.st_ino)


NOTHING = Identity(MISSING)


def kind_of(found: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(found.st_mode), "device")


def identify(path: str) -> Identity:
    try:
        found = os.lstat(path)
        kind = kind_of(found)
        target = os.readlink(path) if kind == LINK else ""
    except PermissionError:
        return Identity(DENIED)
    except OSError as error:
        if error.errno in ABSENT_ERRORS:
            return NOTHING
        raise
    access = found.st_mode, found.st_uid, found.st_gid
    hard_linked = kind != DIRECTORY and found.st_nlink > 1
    return Identity(kind, found.st_dev, found.st_ino, access, target, hard_linked)


def version(path: str, remote: bool = False) -> tuple[int, ...] | None:
    """Differs whenever a file's or directory's content does. None if it is too early to tell."""
    try:
        found = _ask_server(path) if remote else os.lstat(path)
    except OSError:
        return None
    now = time.time_ns()
    # Any write sets ctime, while mtime can be set to the future for good.
    if (
        now - found.st_ctime_ns < _RACY_NANOSECONDS
        or 0 <= now - found.st_mtime_ns < _RACY_NANOSECONDS
    ):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _ask_server(path: str) -> os.stat_result:
    """A plain stat may answer from the kernel's cache, while a read would get newer bytes."""
    descriptor = os.open(path, OPEN_FLAGS)  # NFS looks the name up again
    try:
        # The result is not read: statx is called only to renew that cache.
        unread = ctypes.create_string_buffer(_STATX_BYTES)
        if not _statx or _statx(descriptor, b"", _EMPTY_PATH_FORCE_SYNC, _BASIC_STATS, unread):
            raise OSError("statx failed")
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)
