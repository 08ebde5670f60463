"""A daemon whose socket or lock is gone stops, so that one that can be reached takes its place."""

import asyncio
import logging
import os

from inotify_simple import INotify

from rcd_daemon.server.services import Services
from rcd_daemon.watch.inotify import IDENTITY_EVENTS
from rcd_protocol import location

log = logging.getLogger(__name__)


def stop_when_unreachable(services: Services) -> None:
    paths = services.socket_path, location.lock_path(services.socket_path)

    def inodes() -> list[int] | None:
        try:
            return [os.stat(path).st_ino for path in paths]
        except OSError:
            return None

    def check() -> None:
        events.read(timeout=0)
        if inodes() != own:
            log.warning("%s or its lock was removed or replaced", services.socket_path)
            services.stopping.set()

    try:
        events = INotify(nonblocking=True)
        for path in paths:
            events.add_watch(path, IDENTITY_EVENTS)
    except OSError as error:
        log.warning("cannot watch %s: %s", services.socket_path, error.strerror)
    else:
        own = inodes()
        asyncio.get_running_loop().add_reader(events.fileno(), check)
