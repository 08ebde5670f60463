"""The lock files beside the socket: one daemon a socket, and one client starting it."""

import errno
import fcntl
import os
import stat
import time

from rcd_protocol import location
from rcd_protocol.errors import Unavailable


def make_socket_directory(socket_path: str) -> None:
    directory = os.path.dirname(socket_path)
    os.makedirs(directory, 0o700, exist_ok=True)
    if socket_path == location.default_socket_path():
        # Under /tmp, anyone could have made it first.
        found = os.lstat(directory)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
            raise Unavailable(f"{directory} is not a directory of yours; set RCD_SOCKET")
        os.chmod(directory, 0o700)


def open_private(path: str, flags: int, create: bool = True) -> int:
    """Open a file beside the socket. In a shared directory, anyone could have put it there."""
    foreign = Unavailable(f"{path} is not a plain file of yours; set RCD_SOCKET to another path")
    flags |= os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | (os.O_CREAT if create else 0)
    try:
        descriptor = os.open(path, flags, 0o600)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.ELOOP, errno.ENXIO) and os.path.lexists(path):
            raise foreign from None
        raise
    found = os.fstat(descriptor)
    if found.st_uid != os.geteuid() or not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
        os.close(descriptor)
        raise foreign
    return descriptor


def acquire(path: str, patience: float = 0) -> int | None:
    """A descriptor that holds the lock, or None if another process keeps it."""
    descriptor = open_private(path, os.O_RDWR)
    give_up = time.monotonic() + patience
    while not _try(descriptor, fcntl.LOCK_EX):
        if time.monotonic() >= give_up:
            os.close(descriptor)
            return None
        time.sleep(0.01)
    return descriptor


def release(descriptor: int) -> None:
    # Closing is not enough: a child forked meanwhile shares the lock.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def daemon_runs(socket_path: str) -> bool:
    """Tells without connecting, which under socket activation would start a daemon."""
    try:
        descriptor = open_private(location.lock_path(socket_path), os.O_RDONLY, create=False)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not _try(descriptor, fcntl.LOCK_SH)
    finally:
        release(descriptor)


def _try(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
