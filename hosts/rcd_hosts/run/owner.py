"""Codex's base URL is among its arguments, which every user of the machine can read."""

import asyncio
import os
import sys
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any
from weakref import WeakSet

from aiohttp import web

from rcd_hosts.proxy.server import Proxy

_ESTABLISHED = "01"


class OwnersProxy(Proxy):
    """Serves only the connections that its own user made."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._ours: WeakSet[asyncio.Task[None]] = WeakSet()  # each connection has a task

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.task not in self._ours:
            peer = request.get_extra_info("peername")
            # The kernel's table may skip a row when it changes during the read.
            if not (peer and any(_is_ours(peer, self.port) for _ in range(3))):
                return web.Response(status=403, text="rcd run: this proxy is another user's")
            self._ours.add(request.task)
        return await super()._serve(request)


def _is_ours(peer: tuple[str, int], port: int) -> bool:
    wanted = [_spelled(*peer), _spelled("127.0.0.1", port), _ESTABLISHED]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return any(row[1:4] == wanted and int(row[7]) == os.geteuid() for row in rows)


def _spelled(host: str, port: int) -> str:
    return f"{int.from_bytes(IPv4Address(host).packed, sys.byteorder):08X}:{port:04X}"
