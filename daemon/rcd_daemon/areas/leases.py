"""Results that a fenced client may keep."""

from typing import Any

from rcd_daemon.cache.eager import eager
from rcd_daemon.server.dispatch import function_of
from rcd_daemon.server.services import Services
from rcd_protocol import methods
from rcd_protocol.errors import BadRequest
from rcd_protocol.leases import Ticket
from rcd_protocol.messages import Packed


@eager
async def lease(
    services: Services, method: str, args: dict[str, Any], held: list[int] | None = None
) -> Packed:
    declared, cache = methods.find(method), services.cache
    if not declared.cached:
        raise BadRequest(f"lease: {method} is not a cached method")
    entry = await cache.entry(declared, function_of(declared), args)
    return cache.lease(entry, Ticket(*held) if held else None)
