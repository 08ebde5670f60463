"""A daemon whose socket or lock is gone stops, so that one that can be reached takes its place."""

import asyncio
import fcntl
import logging
import os
import signal

from rcd_daemon.server.services import Services
from rcd_protocol import location

log = logging.getLogger(__name__)


def stop_when_unreachable(services: Services) -> None:
    path = services.socket_path

    def inodes() -> list[int] | None:
        try:
            return [os.stat(each).st_ino for each in (path, location.lock_path(path))]
        except OSError:
            return None

    def check() -> None:
        if inodes() != own:
            log.warning("%s or its lock was removed or replaced", path)
            services.stopping.set()

    own = inodes()
    asyncio.get_running_loop().add_signal_handler(signal.SIGIO, check)
    try:
        # Not inotify: a user has only 128 instances, and clients poll the cache's.
        directory = os.open(os.path.dirname(path), os.O_RDONLY)
        fcntl.fcntl(directory, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)
    except OSError as error:
        log.warning("cannot watch the folder of %s: %s", path, error.strerror)
