"""Results that a fenced client may keep."""

from typing import Any

from rcd_daemon.server.dispatch import function_of
from rcd_daemon.server.services import Services
from rcd_protocol import methods
from rcd_protocol.errors import BadRequest


def lease(
    services: Services, method: str, args: dict[str, Any], held: list[int] | None = None
) -> Any:
    declared, cache = methods.find(method), services.cache
    if not declared.cached:
        raise BadRequest(f"lease: {method} is not a cached method")
    return cache.call(declared, function_of(declared), args, lambda entry: cache.lease(entry, held))
