"""A thread that runs the event loop's jobs one at a time, in order.

An executor would do, but its two futures and their locks add to the time of every call.
"""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

_Job = tuple[asyncio.Future[Any], Callable[[], Any]]


class Lane:
    """Its thread starts with the first job."""

    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)

    def run(self, job: Callable[[], Any]) -> asyncio.Future[Any]:
        if self._thread.ident is None:
            self._thread.start()
        self._jobs.put((future := self._loop.create_future(), job))
        return future

    def close(self) -> None:
        """Waits for the jobs that it has."""
        if self._thread.ident is not None:
            self._jobs.put(None)
            self._thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # its arguments may be large

    def _do(self, future: asyncio.Future[Any], job: Callable[[], Any]) -> None:
        try:
            self._loop.call_soon_threadsafe(future.set_result, job())
        except BaseException as error:
            self._loop.call_soon_threadsafe(future.set_exception, error)
            del future  # the traceback holds this frame, which would make a cycle
