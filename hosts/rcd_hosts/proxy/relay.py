"""Carries one request to the upstream, and its reply back."""

from collections.abc import AsyncIterable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from rcd_client.wrapping.exchange import Exchange, HeaderChanges
from rcd_client.wrapping.runners import in_background
from rcd_client.wrapping.usage import UsageTap
from rcd_hosts.proxy.codings import DECODING_ERRORS, decoder_for

CONNECT_SECONDS = 30
_READ_BYTES = 1 << 20  # of a reply that rcd reads for itself: an error, or that to a renewal

# These are about one connection, and so end with it (RFC 9110, section 7.6.1).
_HOP_BY_HOP = frozenset(
    (
        *("connection", "keep-alive", "proxy-connection", "proxy-authenticate"),
        *("proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade"),
    )
)


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    named = ",".join(headers.getall("connection", ())).split(",")
    for name in _HOP_BY_HOP.union(map(str.strip, named)):
        kept.popall(name, None)
    return kept


def new_http_client() -> aiohttp.ClientSession:
    """It adds, keeps and decodes nothing. The caller decides how long a reply may take."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
        max_field_size=1 << 16,
    )


class UpstreamReply:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.content_type = response.headers.get("content-type", "")
        self._response = response
        self._decode = decoder_for(response.headers.get("content-encoding", ""))
        self._read_ahead = b""

    async def read(self) -> bytes:
        """The start of the body. A reply that is then dropped closes its own connection."""
        chunks, size = [], 0
        while size < _READ_BYTES and (chunk := await self._response.content.readany()):
            chunks.append(chunk)
            size += len(chunk)
        self._read_ahead = b"".join(chunks)
        try:
            return (self._decode or _nothing)(self._read_ahead)[:_READ_BYTES]
        except DECODING_ERRORS:
            return b""

    async def relay(
        self, request: web.BaseRequest, exchange: Exchange | None = None
    ) -> web.StreamResponse:
        upstream = self._response
        tap = exchange.tap if exchange and self._decode else None
        headers = end_to_end(upstream.headers)
        if tap and tap.changes_bytes:
            headers.popall("content-length", None)
            headers.popall("content-encoding", None)
        response = web.StreamResponse(status=self.status, reason=upstream.reason, headers=headers)
        try:
            await response.prepare(request)
            await response.write(self._read_ahead)
            if exchange and tap:
                await self._copy_tapped(response, exchange, tap)
            else:
                while chunk := await upstream.content.readany():
                    await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError, *DECODING_ERRORS):
            # To end the body in good order would pass half of a reply off as the whole.
            if request.transport:
                request.transport.close()
        finally:
            upstream.release()  # which hangs up, unless the reply was read to its end
        return response

    async def _copy_tapped(
        self, response: web.StreamResponse, exchange: Exchange, tap: UsageTap
    ) -> None:
        """Usage is recorded aside, so that a slow daemon holds up no stream."""
        read, decode, is_recorded = self._response.content.readany, self._decode, False
        assert decode
        try:
            while chunk := await read():
                try:
                    shown = tap.feed(chunk if decode is bytes else decode(chunk))
                except DECODING_ERRORS:
                    if tap.changes_bytes:
                        raise
                    decode = _nothing
                if tap.is_final and not is_recorded:  # the caller may go on before the reply ends
                    is_recorded = True
                    in_background(exchange.record())
                await response.write(shown if tap.changes_bytes else chunk)
            await response.write(tap.finish())
        finally:
            in_background(exchange.record())


def _nothing(chunk: bytes) -> bytes:
    return b""


class Sender:
    """Sends a caller's request. Keep-warm holds on to this, so it holds nothing of the caller's."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        forward_proxy: str | None,
    ) -> None:
        self._http, self._method, self._url = http, method, URL(url, encoded=True)
        self._headers, self._forward_proxy = headers, forward_proxy
        self.content: bytes | AsyncIterable[bytes] | None = None  # the caller's own

    async def __call__(self, content: bytes | None, changes: HeaderChanges) -> UpstreamReply:
        headers = self._headers.copy()
        for name, value in changes.items():
            if value is None:
                headers.popall(name, None)
            else:
                headers[name] = value
        if content is not None:
            headers.popall("content-length", None)
        response = await self._http.request(
            self._method,
            self._url,
            data=self.content if content is None else content,
            headers=headers,
            allow_redirects=False,
            proxy=self._forward_proxy,
        )
        return UpstreamReply(response)
