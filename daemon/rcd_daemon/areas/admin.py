"""Methods about the daemon itself."""

import os
import time
from typing import Any

import rcd_protocol
from rcd_daemon.memory import resident_bytes
from rcd_daemon.server.services import Services
from rcd_protocol.methods import AREAS

_DEGRADED_PATHS_SHOWN = 20


def hello(services: Services) -> dict[str, Any]:
    """If this is a connection's first call, the server adds the fence's descriptors."""
    return {
        "version": rcd_protocol.__version__,
        "protocol": rcd_protocol.PROTOCOL,
        "reinstalled": services.was_reinstalled(),
        "supervised": services.is_supervised,
        "instance": services.cache.instance,
        "areas": AREAS,
    }


def status(services: Services) -> dict[str, Any]:
    cache = services.cache
    cache.drain()
    with cache.store.lock:
        areas = {area: dict(vars(cache.store.areas[area])) for area in AREAS}
        degraded = sorted((name.path, name.unwatched) for name in cache.paths.degraded)
    for area, figures in services.area_stats.items():
        areas[area] |= figures()
    for column, totals in enumerate(areas.values()):
        totals["client_hits"] = cache.publisher.client_hits(column)
        totals["hits"] += totals["client_hits"]
    annex_memory = services.annex_memory()
    return {
        "pid": os.getpid(),
        "version": rcd_protocol.__version__,
        "socket": services.socket_path,
        "uptime": round(time.monotonic() - services.started, 3),
        "clients": len(services.connections_by_pid),
        "connections": services.connections_by_pid.total(),
        "memory": resident_bytes() + annex_memory,
        "annex_memory": annex_memory,
        "watches": len(cache.watcher),
        "overflows": cache.overflows,
        "degraded": [
            {"path": path, "reason": reason} for path, reason in degraded[:_DEGRADED_PATHS_SHOWN]
        ],
        "areas": areas,
    }


def clear(services: Services) -> int:
    return services.cache.clear()


def stop(services: Services) -> int:
    services.stopping.set()
    return os.getpid()
