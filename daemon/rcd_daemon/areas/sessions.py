"""The sessions area. Its work is done on a thread of its own, one call at a time.

A slow disk, a locked state file or a huge prompt then holds up no other area.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from rcd_daemon.server.services import Services
from rcd_daemon.sessions.service import Sessions
from rcd_protocol import location


@cache
def _start(services: Services) -> tuple[Sessions, ThreadPoolExecutor]:
    sessions = Sessions(location.state_directory(), services.config)
    worker = ThreadPoolExecutor(1, "sessions")
    services.area_stats["sessions"] = sessions.figures
    services.on_stop.append(lambda: worker.submit(sessions.close).result())
    return sessions, worker


def _handler(call: Callable[..., Any]) -> Callable[..., asyncio.Future[Any]]:
    def handle(services: Services, /, **args: Any) -> asyncio.Future[Any]:
        sessions, worker = _start(services)
        return asyncio.get_running_loop().run_in_executor(worker, partial(call, sessions, **args))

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
