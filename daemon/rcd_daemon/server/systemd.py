"""The service manager's protocols: sd_listen_fds(3), sd_notify(3) and the watchdog."""

import asyncio
import os
import socket
from contextlib import suppress

_FIRST_DESCRIPTOR = 3


def inherited_listener() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()) or os.environ.get("LISTEN_FDS") in (
        None,
        "0",
    ):
        return None
    os.set_inheritable(_FIRST_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_DESCRIPTOR)


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):
            address = "\0" + address[1:]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def feed_watchdog() -> None:
    """Ping from the event loop, so that a stuck loop gets the daemon restarted."""
    pid = str(os.getpid())
    microseconds = int(os.environ.get("WATCHDOG_USEC") or 0)
    if microseconds and os.environ.get("WATCHDOG_PID", pid) == pid:
        notify("WATCHDOG=1")
        asyncio.get_running_loop().call_later(microseconds / 2e6, feed_watchdog)
