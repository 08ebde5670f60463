"""The daemon's life: start, serve until told to stop, and finish what is in flight."""

import asyncio
import ctypes
import gc
import logging
import resource
import signal
import socket
import sys
import warnings
from typing import Any

from rcd_daemon.server import logs, systemd
from rcd_daemon.server.connection import Connection
from rcd_daemon.server.crowd import Crowd
from rcd_daemon.server.dispatch import function_of
from rcd_daemon.server.services import Services
from rcd_daemon.server.tether import Tether
from rcd_protocol import __version__, limits
from rcd_protocol.methods import METHODS

try:
    from uvloop import new_event_loop
except ModuleNotFoundError:  # in Agent Zero's copy, since a build of it fits only one Python
    from asyncio import new_event_loop  # type: ignore[assignment]

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10
# A thread that computes must hand the interpreter back to the event loop soon.
_SWITCH_SECONDS = 0.0002
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def run(listener: socket.socket, services: Services) -> None:
    tether = Tether(services)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # memory holds settings and prompts
    _return_large_blocks()
    sys.setswitchinterval(_SWITCH_SECONDS)
    warnings.simplefilter("ignore")  # those about a template's conditions would quote it
    for method in METHODS.values():
        function_of(method)  # now, so that an upgrade on disk cannot mix two versions
    gc.freeze()
    new_event_loop().run_until_complete(_serve(listener, services, tether))


def _return_large_blocks() -> None:
    """Once a large block is freed, glibc would take later ones from the heap, and fragment it."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, limits.MEBIBYTE)
        mallopt(_M_TRIM_THRESHOLD, 8 * limits.MEBIBYTE)


async def _serve(listener: socket.socket, services: Services, tether: Tether) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(logs.log_loop_fault)
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    crowd = Crowd[Connection](descriptors)
    connections = crowd.members
    # Python 3.13 would unlink the socket on close, even if it is systemd's.
    keep_file: dict[str, Any] = {"cleanup_socket": False} if sys.version_info >= (3, 13) else {}
    server = await loop.create_unix_server(
        lambda: Connection(services, crowd),
        sock=listener,
        backlog=limits.CONNECTIONS,
        **keep_file,
    )
    if (queue := services.cache.watcher.fileno()) is not None:
        # Clients trust their copies only while the queue is empty.
        loop.add_reader(queue, services.cache.drain)
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(stop_signal, services.stopping.set)
    if not services.is_supervised:
        tether.watch()
    log.info("rcd %s listens at %s", __version__, services.socket_path)
    systemd.notify("READY=1")
    systemd.feed_watchdog()

    await services.stopping.wait()

    systemd.notify("STOPPING=1")
    server.close()
    for connection in tuple(connections):
        connection.finish()
    if connections:
        await asyncio.wait([each.closed for each in connections], timeout=_GRACE_SECONDS)
    for connection in tuple(connections):
        connection.abort()
    for close in services.on_stop:
        close()
    log.info("stopped")
