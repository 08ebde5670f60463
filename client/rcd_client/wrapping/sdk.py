"""`wrap()` for the `openai` and `anthropic` SDKs.

Both send everything through one HTTP client, so that is where rcd steps in. It then sees the final
body of `create`, `parse`, `stream` and their beta and raw forms alike, and needs none of the
SDKs' private methods.
"""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeVar, cast

from rcd_client.awaiting import AwaitingCore
from rcd_client.blocking import BlockingCore
from rcd_client.calls.sessions import (
    Api,
    Chat,
    Prepared,
    prepare_request,
    record_error,
    record_usage,
)
from rcd_client.steps import Steps
from rcd_client.wrapping.sdk_usage import UsageTap
from rcd_protocol.errors import BadRequest

Sdk = TypeVar("Sdk")
T = TypeVar("T")

_APIS: dict[str, Api] = {
    "/chat/completions": "openai-chat",
    "/responses": "openai-responses",
    "/v1/messages": "anthropic",
}


def wrap(sdk: Sdk, chat: Chat) -> Sdk:
    given: Any = sdk
    http = getattr(given, "_client", None)
    if not (hasattr(http, "send") and hasattr(given, "with_options")):
        raise BadRequest(f"wrap takes an openai or anthropic client, and got {type(sdk).__name__}")
    http = getattr(http, "without_rcd", http)
    kind = _AsyncHttp if hasattr(http, "aclose") else _Http
    wrapped: Sdk = given.with_options(http_client=kind(http, chat))
    return wrapped


class _Call:
    """One model call: the request that the SDK made, and the one that goes out."""

    def __init__(self, chat: Chat, request: Any, api: Api, body: dict[str, Any]) -> None:
        self._chat, self._request, self._api, self._body = chat, request, api, body
        self._prepared = Prepared(body)

    @classmethod
    def of(cls, chat: Chat, request: Any) -> "_Call | None":
        api = next((api for end, api in _APIS.items() if request.url.path.endswith(end)), None)
        signed = request.headers.get("authorization", "").startswith("AWS4")  # covers the body
        if not api or request.method != "POST" or signed:
            return None
        try:
            body = json.loads(request.content)
        except (ValueError, RuntimeError):  # not JSON, or a stream
            return None
        return cls(chat, request, api, body) if isinstance(body, dict) else None

    def prepare(self) -> Steps[Any]:
        request = self._request
        usage = self._chat.options.get("stream_usage", True)
        self._prepared = yield from prepare_request(
            self._chat, self._body, self._api, request.url, stream_usage=usage
        )
        if self._prepared.body is self._body or self._prepared.skipped:
            return request
        headers = request.headers.copy()
        headers.pop("content-length", None)
        content = json.dumps(self._prepared.body, separators=(",", ":")).encode()
        return type(request)(
            "POST", request.url, headers=headers, content=content, extensions=request.extensions
        )

    def failed(self, response: Any) -> Steps[bool]:
        return record_error(self._chat, self._prepared, response.status_code, response.content)

    def tap(self, response: Any) -> UsageTap:
        events = "text/event-stream" in response.headers.get("content-type", "")
        ours = self._prepared.body.get("stream_options") and not self._body.get("stream_options")
        return UsageTap(events=events, hide_usage_chunk=bool(ours))

    def record(self, tap: UsageTap) -> Steps[Any]:
        tap.has_news = False
        return record_usage(self._chat, self._prepared, tap.usage)


class _Proxy:
    def __init__(self, http: Any, chat: Chat) -> None:
        self.without_rcd, self._chat = http, chat

    def __getattr__(self, name: str) -> Any:
        return getattr(self.without_rcd, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The SDKs check their HTTP client's type whenever they are copied."""
        return type(self.without_rcd)


class _Http(_Proxy):
    def __init__(self, http: Any, chat: Chat) -> None:
        super().__init__(http, chat)
        core = chat.core
        self._drive = (core if isinstance(core, BlockingCore) else _blocking_twin(core)).drive

    def send(self, request: Any, **options: Any) -> Any:
        if not (call := _Call.of(self._chat, request)):
            return self.without_rcd.send(request, **options)
        for _ in ("first try", "retry"):
            response = self.without_rcd.send(self._drive(call.prepare()), **options)
            if not response.is_error:
                self._observe(call, response)
                break
            response.read()
            if not self._drive(call.failed(response)):
                break
        return response

    def _observe(self, call: _Call, response: Any) -> None:
        tap, chunks = call.tap(response), response.iter_bytes

        def tapped(*args: Any, **kwargs: Any) -> Iterator[bytes]:
            del response.iter_bytes
            for chunk in chunks(*args, **kwargs):
                chunk = tap.feed(chunk)
                if tap.has_news:  # at once, since the reader may stop at this chunk
                    self._drive(call.record(tap))
                yield chunk
            rest = tap.finish()
            if tap.has_news:
                self._drive(call.record(tap))
            yield rest

        response.iter_bytes = tapped
        if response.is_closed:  # it has been read already
            list(response.iter_bytes())


class _AsyncHttp(_Proxy):
    async def _drive(self, steps: Steps[T]) -> T:
        core = self._chat.core
        if isinstance(core, AwaitingCore):
            return await core.drive(steps)
        from anyio import to_thread  # both SDKs depend on it

        return await to_thread.run_sync(cast(BlockingCore, core).drive, steps)

    async def send(self, request: Any, **options: Any) -> Any:
        if not (call := _Call.of(self._chat, request)):
            return await self.without_rcd.send(request, **options)
        for _ in ("first try", "retry"):
            response = await self.without_rcd.send(await self._drive(call.prepare()), **options)
            if not response.is_error:
                await self._observe(call, response)
                break
            await response.aread()
            if not await self._drive(call.failed(response)):
                break
        return response

    async def _observe(self, call: _Call, response: Any) -> None:
        tap, chunks = call.tap(response), response.aiter_bytes

        async def tapped(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            del response.aiter_bytes
            async for chunk in chunks(*args, **kwargs):
                chunk = tap.feed(chunk)
                if tap.has_news:
                    await self._drive(call.record(tap))
                yield chunk
            rest = tap.finish()
            if tap.has_news:
                await self._drive(call.record(tap))
            yield rest

        response.aiter_bytes = tapped
        if response.is_closed:
            async for _ in response.aiter_bytes():
                pass


def _blocking_twin(core: Any) -> BlockingCore:
    """A blocking SDK cannot await, so it gets a blocking client of the same daemon."""
    return BlockingCore(
        core.socket_path, timeout=core.timeout, autostart=core._autostart, command=core._command
    )
