"""`wrap()` for the `openai`, `anthropic` and `google-genai` SDKs.

Each sends everything through an httpx client, so that is where rcd steps in. It then sees the final
body of `create`, `parse`, `stream` and their beta and raw forms alike.
"""

import copy
from collections.abc import AsyncIterator, Iterator
from typing import Any

from rcd_client.calls.sessions import SessionRef
from rcd_client.wrapping.exchange import Carrier, Exchange, HeaderChanges, tapped, tapped_async
from rcd_client.wrapping.runners import AwaitingRunner, BlockingRunner, run_now
from rcd_protocol.errors import BadRequest


def wrap_stainless(sdk: Any, chat: SessionRef) -> Any:
    """For `openai` and `anthropic`, which the same generator wrote."""
    return sdk.with_options(http_client=_wrap_http(sdk._client, chat))


def wrap_genai(sdk: Any, chat: SessionRef) -> Any:
    api = copy.copy(sdk._api_client)
    options = api._http_options
    if (
        api._use_google_auth_sync()
        or api._async_httpx_client is None
        or (
            api._use_aiohttp()
            and (options.aiohttp_client or "ssl" in (options.async_client_args or {}))
        )
    ):
        raise BadRequest(
            "wrap needs a google-genai client that sends with httpx; "
            "give it `httpx_client` and `httpx_async_client` in its `http_options`"
        )
    api._httpx_client = _wrap_http(api._httpx_client, chat)
    api._async_httpx_client = _wrap_http(api._async_httpx_client, chat)
    # The SDK prefers clients that are named in its options to aiohttp, and never closes them.
    given = {"httpx_client": api._httpx_client, "httpx_async_client": api._async_httpx_client}
    api._http_options = options.model_copy(update=given)
    api._aiohttp_sessions = {}
    api.original = sdk  # which closes the connections when it is collected
    wrapped = object.__new__(type(sdk))
    wrapped._get_api_client = lambda **_: api
    wrapped.__init__()
    return wrapped


def _wrap_http(http: Any, chat: SessionRef) -> Any:
    http = getattr(http, "without_rcd", http)
    if hasattr(http, "aclose"):
        return _AsyncHttp(http, Carrier(chat, AwaitingRunner(chat.core)))
    return _BlockingHttp(http, Carrier(chat, BlockingRunner(chat.core)))


class _HttpxReply:
    def __init__(self, response: Any, is_async: bool) -> None:
        self.response, self._is_async = response, is_async
        self.status: int = response.status_code
        self.content_type: str = response.headers.get("content-type", "")

    async def read(self) -> bytes:
        return bytes(await self.response.aread() if self._is_async else self.response.read())


class _Http:
    """Stands for an httpx client, whose connections it borrows."""

    def __init__(self, http: Any, carrier: Carrier) -> None:
        self._borrowed, self._kind, self._carrier = http, type(http), carrier

    @property
    def without_rcd(self) -> Any:
        if self._borrowed is None:
            raise RuntimeError("Cannot send a request, as the client has been closed.")
        return self._borrowed

    def __getattr__(self, name: str) -> Any:
        return getattr(self.without_rcd, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The SDKs check their HTTP client's type whenever they are copied."""
        return self._kind

    @property
    def is_closed(self) -> bool:
        return self._borrowed is None or bool(self._borrowed.is_closed)

    def request(self, *args: Any, **kwargs: Any) -> Any:
        return self._kind.request(self, *args, **kwargs)  # so that it ends in this `send`

    def _let_go(self) -> None:
        """An original that nobody else holds is now collected, which closes its connections."""
        self._carrier.stop_warming()
        self._borrowed = None

    def _exchange(self, request: Any) -> Exchange | None:
        try:
            request.content  # noqa: B018
        except RuntimeError:  # the body is a stream
            return None
        return self._carrier.exchange(request.method, str(request.url), dict(request.headers))


class _BlockingHttp(_Http):
    def close(self) -> None:
        self._let_go()

    def send(self, request: Any, **options: Any) -> Any:
        if not (exchange := self._exchange(request)):
            return self.without_rcd.send(request, **options)

        async def send(content: bytes | None, headers: HeaderChanges) -> _HttpxReply:
            changed = _changed(request, content, headers)
            return _HttpxReply(self.without_rcd.send(changed, **options), is_async=False)

        response = run_now(exchange.perform(request.content, send)).response
        if tap := exchange.tap:

            def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
                del response.iter_bytes
                return tapped(exchange, tap, response.iter_bytes(*args, **kwargs))

            response.iter_bytes = iter_bytes
            if response.is_closed:  # it has been read already
                list(response.iter_bytes())
        return response


class _AsyncHttp(_Http):
    async def aclose(self) -> None:
        self._let_go()

    async def send(self, request: Any, **options: Any) -> Any:
        if not (exchange := self._exchange(request)):
            return await self.without_rcd.send(request, **options)

        async def send(content: bytes | None, headers: HeaderChanges) -> _HttpxReply:
            changed = _changed(request, content, headers)
            return _HttpxReply(await self.without_rcd.send(changed, **options), is_async=True)

        response = (await exchange.perform(request.content, send)).response
        if tap := exchange.tap:

            def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
                del response.aiter_bytes
                return tapped_async(exchange, tap, response.aiter_bytes(*args, **kwargs))

            response.aiter_bytes = aiter_bytes
            if response.is_closed:
                async for _ in response.aiter_bytes():
                    pass
        return response


def _changed(request: Any, content: bytes | None, changes: HeaderChanges) -> Any:
    headers = request.headers.copy()
    for name, value in {**changes, "content-length": None}.items():
        if value is None:
            headers.pop(name, None)
        else:
            headers[name] = value
    content = request.content if content is None else content
    return type(request)(
        request.method, request.url, headers=headers, content=content, extensions=request.extensions
    )
