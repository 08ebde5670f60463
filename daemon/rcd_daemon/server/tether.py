"""A daemon whose socket or lock is gone stops, so that one that can be reached takes its place."""

import asyncio
import fcntl
import logging
import os
import signal

from rcd_daemon.server.services import Services
from rcd_protocol import location

log = logging.getLogger(__name__)


class Tether:
    """Make it as soon as the socket is bound, so that it knows the daemon's own files."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._path = services.socket_path
        self._own = self._inodes()

    def watch(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGIO, self._check)
        try:
            # Not inotify: a user has only 128 instances, and clients poll the cache's.
            directory = os.open(os.path.dirname(self._path), os.O_RDONLY)
            fcntl.fcntl(directory, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)
        except OSError as error:
            log.warning("cannot watch the folder of %s: %s", self._path, error.strerror)
        self._check()

    def _check(self) -> None:
        if self._own is None or self._inodes() != self._own:
            log.warning("%s or its lock was removed or replaced", self._path)
            self._services.stopping.set()

    def _inodes(self) -> list[int] | None:
        try:
            return [os.stat(path).st_ino for path in (self._path, location.lock_path(self._path))]
        except OSError:
            return None
