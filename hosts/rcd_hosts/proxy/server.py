"""The proxy: one port on loopback, with a base URL for each upstream.

async with Proxy(trust_user=True, agent="aider") as proxy:
    base_url = proxy.add("https://api.anthropic.com")
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self

import aiohttp
from aiohttp import web

from rcd_client import AsyncClient, RcdError, Unavailable
from rcd_client.wrapping.exchange import Carrier, Exchange
from rcd_client.wrapping.naming import OWN_HEADER
from rcd_client.wrapping.routes import is_signed
from rcd_client.wrapping.runners import AwaitingRunner, settled
from rcd_hosts.proxy.listener import CONNECTIONS, Listener
from rcd_hosts.proxy.relay import Sender, UpstreamReply, end_to_end, new_http_client
from rcd_hosts.proxy.upstream import Upstream, lasting_key, new_key, secret_path
from rcd_protocol.limits import MEBIBYTE

DAEMON_SECONDS = 5  # after which a request goes as it was written
BODY_BYTES = 1024 * MEBIBYTE  # a longer one is refused
# A model call is held in memory until its reply starts. One that does not fit goes as written.
MODEL_CALL_BYTES = 32 * MEBIBYTE
HELD_BYTES = 256 * MEBIBYTE
STALL_SECONDS = 30  # for which a model call's body may pause
_SESSION_NAMES = 10_000


class Proxy:
    """`options` are those of a session. Base URLs last across restarts if `port` is given."""

    def __init__(self, *, port: int = 0, rcd: AsyncClient | None = None, **options: Any) -> None:
        self.requests = 0  # that came to a base URL
        self.model_calls = 0  # those of them that were offered to the daemon
        self.sessions: dict[str, None] = {}  # the latest names in use, as an ordered set
        self.port = port
        self._key = lasting_key() if port else new_key()
        self._upstreams: dict[str, Upstream] = {}
        self._held_bytes = 0
        self._rcd = rcd or AsyncClient(timeout=DAEMON_SECONDS)
        chat = self._rcd.session(None, fallback=True, **options)._target
        self._carrier = Carrier(chat, AwaitingRunner(chat.core))

    def add(self, upstream: str) -> str:
        """The base URL that leads to `upstream`. The proxy must have been entered."""
        target = Upstream(upstream)
        secret = secret_path(self._key, self.port, target)
        self._upstreams[secret] = target
        return f"http://127.0.0.1:{self.port}/{secret}"

    async def __aenter__(self) -> Self:
        self._listener = Listener(self._serve)
        try:
            self._server = await asyncio.get_running_loop().create_server(
                self._listener, "127.0.0.1", self.port, backlog=CONNECTIONS
            )
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise Unavailable(f"cannot listen on port {self.port}: {reason}") from None
        self.port = self._server.sockets[0].getsockname()[1]
        self._http = new_http_client()
        self._greeting = asyncio.create_task(self._start_daemon())
        return self

    async def __aexit__(self, *_: object) -> None:
        """Cuts the requests that still run, and waits until their usage has been recorded."""
        self._server.close()
        self._greeting.cancel()
        self._carrier.stop_warming()
        self._listener.pre_shutdown()
        await self._listener.shutdown(0.1)
        await self._http.close()
        await settled()
        await self._rcd.close()

    async def _start_daemon(self) -> None:
        """Now, so that the first request need not wait for it."""
        with suppress(RcdError):
            await self._rcd.status()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        target, _, query = request.raw_path.partition("?")
        secret, slash, path = target[1:].partition("/")
        if not (upstream := self._upstreams.get(secret)):
            return _refusal(403, "this is not the base URL that the proxy printed")
        self._listener.trust(request.protocol)
        self.requests += 1
        if "websocket" in request.headers.get("upgrade", "").lower():
            return _refusal(426, "WebSockets are not supported; use HTTP")
        if not (url := upstream.url_for(slash + path, query)):
            return _refusal(400, "a path must not hold `..`")
        if (request.content_length or 0) > BODY_BYTES:
            return _refusal(413, f"a body may have {BODY_BYTES // MEBIBYTE} MiB at most")

        headers = end_to_end(request.headers)
        headers.popall("host", None)
        if headers.popall("expect", None):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        send = Sender(self._http, request.method, url, headers, upstream.forward_proxy)
        named = {name.lower(): ",".join(headers.getall(name)) for name in headers}
        exchange = self._carrier.exchange(request.method, url, named)
        if not is_signed(url, named):
            headers.popall(OWN_HEADER, None)
        try:
            reply = await self._forward(request, send, exchange)
        except web.RequestPayloadError:
            return _refusal(400, "the request's body is malformed, or stopped coming")
        except TimeoutError:
            return _refusal(504, "the upstream did not accept a connection in time")
        except aiohttp.ClientConnectorError as error:
            return _refusal(502, str(error))  # which names only the host and the cause
        except aiohttp.ClientError as error:
            return _refusal(502, f"the upstream gave no whole answer ({type(error).__name__})")
        return await reply.relay(request, exchange)

    async def _forward(
        self, request: web.BaseRequest, send: Sender, exchange: Exchange | None
    ) -> UpstreamReply:
        chunks: list[bytes] = []
        size = 0
        try:
            while exchange and (chunk := await _next_chunk(request)):
                chunks.append(chunk)
                size += len(chunk)
                self._held_bytes += len(chunk)
                if size > MODEL_CALL_BYTES or self._held_bytes > HELD_BYTES:
                    exchange = None
            if not exchange:
                send.content = _streamed(chunks, request) if request.body_exists else None
                return await send(None, {})
            self.model_calls += 1
            send.content = content = b"".join(chunks)
            chunks.clear()
            try:
                return await exchange.perform(content, send)
            finally:
                self._note(exchange.session)
        finally:
            send.content = None
            self._held_bytes -= size

    def _note(self, session: str | None) -> None:
        if session:
            self.sessions[session] = self.sessions.pop(session, None)
            if len(self.sessions) > _SESSION_NAMES:
                del self.sessions[next(iter(self.sessions))]


async def _next_chunk(request: web.BaseRequest) -> bytes:
    """After a malformed chunk, aiohttp neither raises nor reads on."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            return await request.content.readany()
    except TimeoutError:
        raise web.RequestPayloadError("stalled") from None


async def _streamed(read: list[bytes], request: web.BaseRequest) -> AsyncIterator[bytes]:
    while read:
        yield read.pop(0)
    while chunk := await request.content.readany():
        if request.content.total_bytes > BODY_BYTES:
            raise web.RequestPayloadError("too long")
        yield chunk


def _refusal(status: int, message: str) -> web.Response:
    """In the form from which every provider's SDK takes a message."""
    error = {"type": "rcd_proxy_error", "code": status, "message": f"rcd proxy: {message}"}
    response = web.json_response({"type": "error", "error": error}, status=status)
    response.force_close()  # the request's body may be unread
    return response
