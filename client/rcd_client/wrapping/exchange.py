"""One model call over HTTP: prepare it, send it, retry a refusal, and record its usage.

This does no I/O. It awaits a `Runner` for the daemon and a `Send` for the provider, and a blocking
caller passes ones that block.
"""

import copy
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import aclosing
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from rcd_client.calls.sessions import (
    RETRIES,
    Prepared,
    SessionRef,
    prepare_request,
    record_error,
    record_usage,
    warn_safely,
)
from rcd_client.wrapping import naming, quick_json
from rcd_client.wrapping.routes import ApiRoute, route_of
from rcd_client.wrapping.runners import Runner, run_now
from rcd_client.wrapping.usage import Json, UsageTap, tap_for
from rcd_client.wrapping.warming import SentRequest, Warmer, now


class Reply(Protocol):
    status: int
    content_type: str

    async def read(self) -> bytes:
        """The decoded body. The reply can still be handed to the caller afterwards."""


R = TypeVar("R", bound=Reply)
HeaderChanges = Mapping[str, str | None]  # None removes a header
# Sends the caller's request with this body, or with its own for None.
Send = Callable[[bytes | None, HeaderChanges], Awaitable[R]]


class Carrier(NamedTuple):
    """What the exchanges of one wrapped client, or of one proxy, share."""

    chat: SessionRef  # with `fallback`; if it has no name, each request finds its own
    runner: Runner

    def exchange(self, method: str, url: str, headers: Mapping[str, str]) -> "Exchange | None":
        """None unless this is a model call that may be changed. Header names are in lower case."""
        route = route_of(method, url, headers)
        return Exchange(self, route, headers) if route else None

    def stop_warming(self) -> None:
        self.chat.core.state(Warmer).release(self.runner)


class Exchange:
    def __init__(self, carrier: Carrier, route: ApiRoute, headers: Mapping[str, str]) -> None:
        self._carrier, self._route, self._headers = carrier, route, headers
        self._chat = _chat_for(carrier.chat, headers)
        self._prepared = Prepared(None)
        self._recorded: Json | bool | None = False
        self.tap: UsageTap | None = None  # is set once a request that counts has succeeded

    @property
    def session(self) -> str | None:
        return self._prepared.session

    async def perform(self, content: bytes, send: Send[R]) -> R:
        """The reply for the caller. Pass its body through `tap`, if there is one, and `record`."""
        carrier, drive = self._carrier, self._carrier.runner.drive
        unchanged: dict[str, str | None] = {naming.OWN_HEADER: None}
        if (body := self._parsed(content)) is None:
            return await send(None, unchanged)
        wants_usage = self._chat.options.get("stream_usage", True)
        for retries_left in reversed(range(RETRIES + 1)):
            prepared = await drive(
                prepare_request(
                    self._chat, body, *self._route, self._headers, stream_usage=wants_usage
                )
            )
            changed = None if prepared.body is body else quick_json.dumps(prepared.body)
            headers = dict(prepared.headers.items() - self._headers.items()) | unchanged
            self._prepared = prepared._replace(body=None)  # a stream may outlast the need for it
            started = now()
            reply = await send(changed, headers)
            if not (prepared.id or prepared.warmup):
                break
            if reply.status < 300 and prepared.id:
                is_ours = _asks_for_usage(prepared.body) and not _asks_for_usage(body)
                # ChatGPT's own backend names no type for its streams.
                kind = reply.content_type or ("text/event-stream" if body.get("stream") else "")
                self.tap = tap_for(kind, is_ours)
                if carrier.chat.warm_seconds:
                    renew = partial(self._renew, send, headers)
                    sent = SentRequest(
                        self._route, prepared, len(content), started, self.tap, renew
                    )
                    carrier.chat.core.state(Warmer).keep(
                        sent, carrier.runner, carrier.chat.warm_seconds
                    )
            if reply.status < 400:
                break
            steps = record_error(self._chat, prepared, reply.status, await reply.read())
            if not (await drive(steps) and retries_left):
                break
        return reply

    @property
    def has_news(self) -> bool:
        """Whether `record` is due: at the first figures, in case the reader stops, and the last."""
        tap = self.tap
        if tap is None or tap.report == self._recorded:
            return False
        return tap.is_final or (tap.report is not None and self._recorded is False)

    async def record(self) -> None:
        """Tell the daemon what the tap has seen, unless it knows."""
        tap = self.tap
        if tap and tap.report != self._recorded and (tap.report or tap.is_final):
            self._recorded = tap.report
            await self._carrier.runner.drive(record_usage(self._chat, self._prepared, tap.report))

    def _parsed(self, content: bytes) -> Json | None:
        try:
            body = quick_json.loads(content)
        except (ValueError, RecursionError):
            return None
        return body if type(body) is dict else None

    async def _renew(self, send: Send[R], headers: HeaderChanges, body: Json) -> Json | None:
        reply = await send(quick_json.dumps(body), {**headers, "idempotency-key": None})
        tap = tap_for(reply.content_type)
        tap.feed(await reply.read())
        tap.finish()
        if reply.status >= 300 or not tap.report:
            warn_safely(f"keep-warm stopped at a reply with status {reply.status} and no usage")
            return None
        # Without its id, since the conversation goes on from the real reply.
        usage: Json = tap.report["usage"]
        steps = record_usage(self._chat, self._prepared, {"usage": usage}, keep_warm=True)
        await self._carrier.runner.drive(steps)
        return usage


def tapped(exchange: Exchange, tap: UsageTap, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A blocking reply's chunks, for the caller. Usage is recorded before the caller sees it."""
    for chunk in chunks:
        shown = tap.feed(chunk)
        if exchange.has_news:
            run_now(exchange.record())
        yield shown
    shown = tap.finish()
    run_now(exchange.record())
    yield shown


async def tapped_async(
    exchange: Exchange, tap: UsageTap, chunks: AsyncGenerator[bytes, None]
) -> AsyncIterator[bytes]:
    async with aclosing(chunks):
        async for chunk in chunks:
            shown = tap.feed(chunk)
            if exchange.has_news:
                await exchange.record()
            yield shown
    shown = tap.finish()
    await exchange.record()
    yield shown


def _chat_for(template: SessionRef, headers: Mapping[str, str]) -> SessionRef:
    if template.name is not None:
        return template
    chat, labels = copy.copy(template), naming.current.get()
    chat.name = labels.name or naming.name_in(headers)
    if labels.agent:
        chat.options = template.options | {"agent": labels.agent}
    return chat


def _asks_for_usage(body: Json) -> bool:
    options = body.get("stream_options")
    return type(options) is dict and options.get("include_usage") is True
