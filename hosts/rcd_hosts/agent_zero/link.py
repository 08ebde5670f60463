"""Whether the daemon is there. While it is not, calls go to Agent Zero's own code at no cost."""

import os
import threading
from collections.abc import Callable
from pathlib import PurePath
from typing import ClassVar

from rcd_client import Client, RcdError

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.5, 30


class Link:
    # By socket. The plugin starts afresh at every plugin change, which is no new outage.
    _reported: ClassVar[set[str]] = set()

    def __init__(self, client: Client, root: str, warn: Callable[[str], None]) -> None:
        self.client = client
        self.up = False
        # Whether inotify covers Agent Zero's own folder, and usr/. Where the daemon has to check
        # by stat, a hit takes longer than the cheapest of Agent Zero's functions do.
        self.watches_root = self.watches_usr = False
        self._folders = [os.path.realpath(root), os.path.realpath(os.path.join(root, "usr"))]
        self._warn = warn
        self._closed = threading.Event()
        self._retrying = threading.Lock()

    def start(self) -> None:
        if error := self._probe():
            self.lose(error)

    def lose(self, error: RcdError) -> None:
        """Say so, once an outage, and look for a daemon in the background."""
        if not self._retrying.acquire(blocking=False):
            return
        self.up = False
        if self.client.socket_path not in self._reported:
            self._reported.add(self.client.socket_path)
            self._warn(f"{error}. Agent Zero works without the cache until a daemon answers.")
        threading.Thread(target=self._retry, name="rcd-reconnect", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.up = False
        self.client.close()

    def _retry(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while not self._closed.wait(pause) and self._probe():
            pause = min(2 * pause, _LAST_RETRY_SECONDS)
        self._retrying.release()

    def _probe(self) -> RcdError | None:
        self.client.close()  # or a copy could answer for a daemon that hangs
        try:
            self.client.watch(exists=self._folders)  # a daemon with other files refuses this
            by_stat = [each["path"] for each in self.client.status()["degraded"]]
        except RcdError as error:
            return error
        self.watches_root, self.watches_usr = (
            not any(map(PurePath(folder).is_relative_to, by_stat)) for folder in self._folders
        )
        self._reported.discard(self.client.socket_path)
        self.up = not self._closed.is_set()
        return None
