"""The HTTP server, with a bound on its connections and a log that can hold no key."""

import asyncio
import logging
import resource
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

CONNECTIONS = 2048
HEADER_BYTES = 1 << 16  # of the request's line, and of each header
_OTHER_DESCRIPTORS = 32
_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"


def _without_text(record: logging.LogRecord) -> bool:
    """An exception's text may quote a header or a URL, so only its kind and place are logged."""
    _, error, trace = record.exc_info or (None, None, None)
    if not trace or isinstance(error, HttpProcessingError):  # the caller has its 400
        return False
    while trace.tb_next:
        trace = trace.tb_next
    place = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}"
    record.msg, record.args = f"rcd: a request failed with {type(error).__name__} at {place}", ()
    record.exc_info = None
    return True


_log = logging.getLogger(__name__)
_log.addFilter(_without_text)


class Listener(web.Server):
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(
            handler,
            handler_cancellation=True,  # a caller that hangs up ends the upstream's request
            auto_decompress=False,
            access_log=None,
            logger=_log,
            max_line_size=HEADER_BYTES,
            max_field_size=HEADER_BYTES,
        )
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _OTHER_DESCRIPTORS
        self._most = min(CONNECTIONS, descriptors // 2)  # each has another, to the upstream
        self._trusted: set[web.RequestHandler] = set()
        self._strangers: dict[web.RequestHandler, asyncio.Transport] = {}  # the oldest first

    def trust(self, handler: web.RequestHandler) -> None:
        """This connection knows a base URL. The others make room, so they cannot lock it out."""
        if self._strangers.pop(handler, None):
            self._trusted.add(handler)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._strangers[handler] = transport
        if len(self._trusted) + len(self._strangers) > self._most:
            oldest = self._strangers.pop(next(iter(self._strangers)))
            oldest.write(_BUSY)
            oldest.abort()

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        super().connection_lost(handler, exc)
        self._trusted.discard(handler)
        self._strangers.pop(handler, None)
