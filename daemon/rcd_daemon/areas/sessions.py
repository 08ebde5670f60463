"""The sessions area. Its work is done off the event loop, so that it holds up no other area.

Small calls run on a thread, one at a time. Large ones, and all of a session that has lately had
one, go to another process, so that small sessions do not wait for them.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from random import random
from typing import Any

from cachetools import TTLCache

from rcd_daemon.server.annex import SLOW_SECONDS, Annex
from rcd_daemon.server.lane import Lane
from rcd_daemon.server.logs import log
from rcd_daemon.server.services import Services
from rcd_daemon.sessions.service import Sessions
from rcd_protocol import location, messages

_REMOTE_LANES = 16  # calls that may wait for a remote store at once
_HEAVY_SESSIONS, _HEAVY_SECONDS = 4096, 600
_WITH_PROMPTS = ("prepare_request", "freeze_system")


class _Dispatcher:
    def __init__(self, services: Services) -> None:
        directory, config = location.state_directory(), services.config
        self._loop = asyncio.get_running_loop()
        self._computing = threading.Lock()
        self._sessions = Sessions(directory, config, waiting=self._giving_way)
        # A session keeps to one lane, so its calls stay in order and never undo each other's work.
        lanes = _REMOTE_LANES if config.store.url else 1
        self._lanes = [Lane("sessions") for _ in range(lanes)]
        self._heavy: TTLCache[str, bool] = TTLCache(_HEAVY_SESSIONS, _HEAVY_SECONDS)
        self.annex = Annex(directory, config, self._note_heavy, services.was_reinstalled)
        services.area_stats["sessions"] = self._sessions.figures
        services.annex_memory = self.annex.memory
        services.on_stop += [self.annex.close, self._close]

    def _close(self) -> None:
        self._lanes[0].run(self._close_store)  # SQLite's own thread must do it
        for lane in self._lanes:
            lane.close()

    def _close_store(self) -> None:
        try:
            self._sessions.close()
        except Exception:  # the loop is ending, so nobody would hear of it there
            log.exception("the sessions' store did not close")

    def _note_heavy(self, session: str) -> None:
        self._heavy[session] = True

    def call(self, name: str, args: dict[str, Any]) -> asyncio.Future[Any]:
        if args.get("session") not in self._heavy:
            return self._in_lane(name, args)
        if name == "forget_session":
            return asyncio.ensure_future(self._forget_in_both(args))
        return self.annex.call(messages.request(0, name, args))

    async def _forget_in_both(self, args: dict[str, Any]) -> bool:
        """Each process may have some of its text in memory."""
        there = await self.annex.call(messages.request(0, "forget_session", args))
        return bool(await self._in_lane("forget_session", args) or messages.unpack(there.data))

    def _in_lane(self, name: str, args: dict[str, Any]) -> asyncio.Future[Any]:
        lane = self._lanes[hash(args.get("session") or random()) % len(self._lanes)]
        return lane.run(partial(self._run, name, args))

    def _run(self, name: str, args: dict[str, Any]) -> Any:
        with self._computing:
            start = time.thread_time()
            result = getattr(self._sessions, name)(**args)
        is_slow = name in _WITH_PROMPTS and time.thread_time() - start > SLOW_SECONDS
        if is_slow and "session" in args:
            self._loop.call_soon_threadsafe(self._note_heavy, args["session"])
        return result

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        self._computing.release()
        try:
            yield
        finally:
            self._computing.acquire()


_start = cache(_Dispatcher)


def answer_large(services: Services, request: bytearray) -> asyncio.Future[messages.Packed]:
    """Takes a request as it came, since even decoding it would hold up the event loop."""
    return _start(services).annex.call(request)


def _handler(call: Callable[..., Any]) -> Callable[..., asyncio.Future[Any]]:
    def handle(services: Services, /, **args: Any) -> asyncio.Future[Any]:
        return _start(services).call(call.__name__, args)

    return handle


freeze_system = _handler(Sessions.freeze_system)
confirm_update = _handler(Sessions.confirm_update)
prepare_request = _handler(Sessions.prepare_request)
record_usage = _handler(Sessions.record_usage)
record_error = _handler(Sessions.record_error)
session_stats = _handler(Sessions.session_stats)
explain_session = _handler(Sessions.explain_session)
list_sessions = _handler(Sessions.list_sessions)
enable_session = _handler(Sessions.enable_session)
reset_session = _handler(Sessions.reset_session)
forget_session = _handler(Sessions.forget_session)
