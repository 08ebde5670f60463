"""Where the daemon came from: the client that started it, that one's sandbox and its Python."""

import os
import sys
from collections.abc import Iterable

from rcd_daemon.server.services import Services
from rcd_protocol import location
from rcd_protocol.errors import RcdError
from rcd_protocol.view import View, shares_view


def starter() -> str | None:
    """That client's record of itself. A daemon that a person or a supervisor started has none."""
    return os.environ.get(location.STARTER_VARIABLE)


def foreign_view(caller: int, others_share_view: Iterable[bool | None]) -> View:
    """How the daemon stands to a caller that sees other files."""
    # The kernel gives the pid 0 for a caller outside this process namespace.
    is_sandboxed = caller == 0 or not shares_view(1)
    if not (starter() and is_sandboxed):
        return View.FIXED
    if any(others_share_view):
        return View.USED
    processes = {name for name in os.listdir("/proc") if name.isdigit()}
    processes.discard(os.readlink("/proc/self"))
    return View.IDLE if any(map(shares_view, processes)) else View.DESERTED


def should_restart(services: Services) -> bool:
    """systemd would run the same Python again. Where that is gone, old code is better than none."""
    is_there = os.path.exists(sys.executable) and os.path.exists(__file__)
    return _has_changed(services) and (is_there or not services.is_supervised)


def explains(services: Services, failure: BaseException) -> bool:
    """Whether a call may have failed because a library or Python itself is no longer there."""
    cause = failure.__context__
    is_missing = isinstance(cause, ImportError) or getattr(cause, "filename", "") == sys.executable
    return (is_missing or not isinstance(failure, RcdError)) and _has_changed(services)


def _has_changed(services: Services) -> bool:
    # A package that was installed as editable outlives its virtual environment.
    return services.was_reinstalled() or not os.path.exists(sys.executable)
