"""What the daemon's methods work with."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Callable

import rcd_daemon
from rcd_daemon.cache.cache import Cache
from rcd_daemon.config import Config
from rcd_daemon.tokens.processes import COUNTER


def _installed_at() -> int | None:
    try:
        return os.stat(rcd_daemon.__file__).st_mtime_ns
    except OSError:
        return None


class Services:
    def __init__(self, config: Config, socket_path: str, is_supervised: bool) -> None:
        self.config = config
        self.socket_path = socket_path
        self.is_supervised = is_supervised  # systemd holds the socket, and chooses what to run
        self.cache = Cache(config.cache)
        self.started = time.monotonic()
        self.stopping = asyncio.Event()
        self.connections_by_pid: Counter[int] = Counter()
        # For an area that keeps its own cache: its figures for `rcd status`.
        self.area_stats: dict[str, Callable[[], dict[str, int]]] = {"tokens": COUNTER.figures}
        self.annex_memory: Callable[[], int] = lambda: 0
        # Run in order, once the last request is answered.
        self.on_stop: list[Callable[[], None]] = []
        self._installed_at = _installed_at()

    def was_reinstalled(self) -> bool:
        """Whether the code on disk is no longer the code that runs."""
        return _installed_at() != self._installed_at
