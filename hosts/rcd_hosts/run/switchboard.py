"""Answers the hooks: a line with a request's URL gets the URL to use instead, or nothing.

It listens on a Unix socket of the user's own, so nobody else can add an upstream. Once it is gone,
a program that outlives the command sends its requests straight to the provider again.
"""

import asyncio
import os
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

from rcd_client.locks import make_socket_directory
from rcd_client.wrapping.routes import route_of
from rcd_hosts.proxy.server import Proxy
from rcd_hosts.proxy.upstream import Upstream
from rcd_protocol import location
from rcd_protocol.errors import BadRequest

_HANDSHAKE_SECONDS = 3  # less than a hook waits


class Switchboard:
    def __init__(self, proxy: Proxy, left_alone: list[str]) -> None:
        self._proxy, self._left_alone = proxy, left_alone
        self._bases: dict[str, asyncio.Task[str | None]] = {}

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        beside = location.default_socket_path()
        make_socket_directory(beside)
        path = os.path.join(os.path.dirname(beside), f"run-{os.urandom(4).hex()}")
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        try:
            server = await asyncio.start_unix_server(self._serve, sock=listener, backlog=1024)
            with closing(server):
                yield path
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError):
            url = (await reader.readline()).decode().strip()
            if route_of("POST", url, {}) and _shares_our_network(writer):
                writer.write((await self._detour(url)).encode())

    async def _detour(self, url: str) -> str:
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        if parts.netloc == f"127.0.0.1:{self._proxy.port}":  # a variable has led it here already
            return ""
        if origin not in self._bases:
            self._bases[origin] = asyncio.create_task(self._base_for(origin))
        base = await self._bases[origin]
        return base + parts.path if base else ""

    async def _base_for(self, origin: str) -> str | None:
        """None unless the proxy gets there as the program would: directly, and trusting it."""
        parts = urlsplit(origin)
        try:
            if Upstream(origin).forward_proxy:
                raise BadRequest("the program does not use the HTTP proxy that rcd would")
            if parts.scheme == "https":
                handshake = asyncio.open_connection(parts.hostname, parts.port or 443, ssl=True)
                _, writer = await asyncio.wait_for(handshake, _HANDSHAKE_SECONDS)
                writer.transport.abort()
        except BadRequest as error:
            self._left_alone.append(f"{parts.hostname} was left alone, as {error}")
        except OSError:
            self._left_alone.append(f"rcd could not make a trusted connection to {parts.hostname}")
        else:
            return self._proxy.add(origin)
        return None


def _shares_our_network(writer: asyncio.StreamWriter) -> bool:
    """In a sandbox with its own network, the same address is another machine."""
    peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, _, _ = struct.unpack("3i", peer)
    return os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")
