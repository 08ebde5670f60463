"""Calling the daemon only if it runs, for the commands that must never start one."""

import time
from typing import Any

from rcd_client import locks
from rcd_client.channel import Channel, connect
from rcd_protocol import location
from rcd_protocol.errors import Unavailable


def call_if_running(method: str, seconds: float = 5) -> Any:
    """The result of a method without arguments, or None if no daemon runs."""
    location.require_linux()
    path = location.socket_path()
    deadline = time.monotonic() + seconds
    while locks.daemon_runs(path):
        try:
            with connect(path, deadline) as sock:
                return Channel(sock).call(method, deadline)
        except (FileNotFoundError, ConnectionError):  # it is starting or stopping
            time.sleep(0.01)
        except TimeoutError:
            raise Unavailable(
                f"the daemon at {path} runs, but did not answer within {seconds:g} s"
            ) from None
    return None


def not_running() -> str:
    return f"no daemon runs at {location.socket_path()}"
