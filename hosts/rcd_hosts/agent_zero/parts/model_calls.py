"""Sends the main model's calls through a session, at the point where they are handed to litellm."""

import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from typing import Any, Self

from rcd_client import RcdError, Unavailable
from rcd_client.calls.sessions import RETRIES, Api, Prepared
from rcd_hosts.agent_zero.host import Function, Host, Part

# litellm's arguments include keys and headers. Only these go to the daemon.
_SENT = (
    *("messages", "input", "instructions", "tools", "tool_choice", "previous_response_id"),
    *("reasoning", "reasoning_effort", "thinking"),
)
_EXTRAS = "[EXTRAS]"
_DEFAULT_CACHE_KEY = re.compile(r"a0-[0-9a-f]{32}")

_session: ContextVar[str | None] = ContextVar("rcd_session", default=None)


def session_name(chat: str, agent_number: object = "") -> str:
    return f"a0/{chat}/{agent_number}"


def _attempt(host: Host, call: Function, *args: Any, **kwargs: Any) -> Any:
    """None if rcd fails, which is never a reason for a model call to."""
    try:
        return call(*args, **kwargs) if host.link.up else None
    except Unavailable as error:
        host.link.lose(error)
    except RcdError as error:
        host.warn_once(f"a model call went on without its session: {error}")
    except Exception as error:  # its message might quote a key
        host.warn_once(f"a model call went on without its session: {type(error).__name__}")
    return None


class ModelCall:
    def __init__(self, host: Host, name: str, api: Api, request: dict[str, Any]) -> None:
        self._host, self._api, self._request = host, api, request
        # The prompt is pinned as Agent Zero wrote it.
        self._chat = host.rcd.session(
            name, churn=False, skills=False, tail=_EXTRAS, trust_user=True, agent="agent-zero"
        )
        self._prepared = Prepared(request)

    def prepare(self, default_cache_key: Function) -> dict[str, Any]:
        self._prepared = Prepared(self._request)
        return _attempt(self._host, self._rewritten, default_cache_key) or self._request

    def _rewritten(self, default_cache_key: Function) -> dict[str, Any]:
        request = self._request
        provider, _, model = request["model"].partition("/")
        body = {name: request[name] for name in _SENT if name in request} | {"model": model}
        takes = {"prompt_cache_key": False}  # Agent Zero knows who takes one
        if provider != "openai":  # litellm would move a later system message to the front
            takes["system_messages"] = False
        url = _endpoint(provider, request)
        prepared = self._prepared = self._chat.prepare_request(body, self._api, url, takes=takes)
        if prepared.skipped:
            return request
        sent: dict[str, Any] = request | prepared.body | {"model": request["model"]}
        if _DEFAULT_CACHE_KEY.fullmatch(str(request.get("prompt_cache_key"))):
            # It is a hash of the system prompt, so it has to be that of the pinned one.
            messages = sent.get("messages") or sent["input"]
            sent["prompt_cache_key"] = default_cache_key(request["model"], messages, sent)
        return sent

    def is_worth_retrying(self, error: Exception) -> bool:
        status = getattr(error, "status_code", None)
        return isinstance(status, int) and bool(
            _attempt(self._host, self._chat.record_error, self._prepared, status, error)
        )

    def record(self, usage: object) -> None:
        _attempt(self._host, self._chat.record_usage, self._prepared, usage)


def _endpoint(provider: str, request: dict[str, Any]) -> str:
    base = request.get("api_base") or request.get("base_url")
    if not base:
        # With this variable set, litellm sends OpenAI's calls elsewhere.
        redirected = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        base = (redirected or "https://api.openai.com") if provider == "openai" else provider
    return re.sub(r"[^/]*@|[?#].*", "", str(base))  # without a login or a key


def _usage_in(reply: Any) -> object:
    return getattr(getattr(reply, "response", reply), "usage", None)


class RecordedStream:
    """A stream, whose usage is recorded if it gets that far. Agent Zero mostly stops before."""

    def __init__(self, stream: Any, record: Callable[[object], None], close: Function) -> None:
        self._stream, self._chunks, self._record, self._close = stream, aiter(stream), record, close
        self._usage: object = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            chunk = await anext(self._chunks)
        except StopAsyncIteration:
            self._record(self._usage)
            raise
        self._usage = _usage_in(chunk) or self._usage
        return chunk

    async def aclose(self) -> None:
        self._record(self._usage)
        await self._close(self._stream)


def _sessions(host: Host) -> None:
    transport = import_module("helpers.litellm_transport")
    default_cache_key, close = transport._default_prompt_cache_key, transport._close_async_stream

    def name_calls(owner: Any, method: str, name_of: Callable[[Any], str | None]) -> None:
        stock = getattr(owner, method)

        @wraps(stock)
        async def named(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            outer = _session.get()
            _session.set(name_of(self))
            try:
                return await stock(self, *args, **kwargs)
            finally:
                _session.set(outer)

        host.replace(owner, method, named)

    def send_through_session(function: str, api: Api) -> None:
        stock = getattr(transport, function)

        @wraps(stock)
        async def send(*args: Any, **request: Any) -> Any:
            name = _session.get()
            if args or not (name and host.link.up):
                return await stock(*args, **request)
            call = ModelCall(host, name, api, request)
            for retries_left in range(RETRIES, -1, -1):
                try:
                    reply = await stock(**call.prepare(default_cache_key))
                    break
                except Exception as error:
                    if not (call.is_worth_retrying(error) and retries_left):
                        raise
            if request.get("stream"):
                return RecordedStream(reply, call.record, close)
            call.record(_usage_in(reply))
            return reply

        host.replace(transport, function, send)

    agents, models = import_module("agent").Agent, import_module("models").LiteLLMChatWrapper
    name_calls(agents, "call_chat_model_turn", lambda a: session_name(a.context.id, a.number))
    name_calls(models, "unified_call", lambda _: None)  # what extensions ask during a main call
    send_through_session("acompletion", "openai-chat")
    send_through_session("aresponses", "openai-responses")

    @host.patch(import_module("helpers.persist_chat"), "remove_chat")
    def remove_chat(stock: Function, ctxid: str) -> Any:
        for listed in host.rcd.list_sessions():
            if listed["session"].startswith(session_name(ctxid)):
                host.rcd.session(listed["session"]).forget()
        return stock(ctxid)


PARTS = (
    Part("model calls", _sessions, ("helpers/litellm_transport.py:_default_prompt_cache_key",)),
)
