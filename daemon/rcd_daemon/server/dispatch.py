"""From a method's name to the function in its area."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from rcd_daemon.cache.store import Entry
from rcd_daemon.server.services import Services
from rcd_protocol.messages import Packed
from rcd_protocol.methods.declaration import Method


@cache
def function_of(method: Method) -> Callable[..., Any]:
    area = importlib.import_module(f"rcd_daemon.areas.{method.area}")
    return getattr(area, method.name)  # type: ignore[no-any-return]


def dispatch(services: Services, method: Method, args: dict[str, Any]) -> Any:
    """A method's result, or an awaitable of it."""
    if method.cached:
        return services.cache.call(method, function_of(method), args, plain_result)
    return function_of(method)(services, **method.check(args))


def plain_result(entry: Entry) -> Packed:
    if entry.error:
        raise type(entry.error)(*entry.error.args)
    return Packed(entry.packed)
