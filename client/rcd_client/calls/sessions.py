"""Calls of the sessions area."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, Unpack

from rcd_client.core import Core
from rcd_client.session_delta import NOTHING, Delta, LastSent
from rcd_client.steps import Request, Steps, ask
from rcd_protocol import messages, methods
from rcd_protocol.edits import edited
from rcd_protocol.errors import BadRequest, RcdError, Unavailable
from rcd_protocol.methods.declaration import ANY, Method
from rcd_protocol.methods.sessions import APIS, BETA_HEADER, PREPARING

Api = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock-converse"]

# After waiting in vain for the daemon, leave it alone for this many times as long.
_PATIENCE = 20
# The daemon says when to send a request again. This only bounds a daemon that comes and goes.
RETRIES = 3
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_PROMPT_FIELDS = (
    *APIS.values(),
    *("system", "instructions", "systemInstruction", "system_instruction", "config"),
    *("tools", "toolConfig"),
)

_OPTIONS = Method("session", "", optional=PREPARING | {"keep_warm": ANY})
_REQUEST = methods.find("prepare_request")


class CacheWarning(UserWarning):
    """A session's hit rate is low, or its requests are going out without rcd."""


class Pinning(TypedDict, total=False):
    churn: bool
    skills: bool | Literal["lines", "names", "keep"]
    order: bool
    volatile: Sequence[str]
    specific: Sequence[str]
    parent: str


class Preparing(Pinning, total=False):
    trust_user: bool
    observe: bool
    agent: str | None
    on_change: Literal["auto", "append"]
    retention: Literal["default", "long"]
    takes: dict[str, bool]
    tail: str
    compacted: bool
    warmup: bool
    stream_usage: bool


class HasSections(Protocol):
    @property
    def sections(self) -> Mapping[str, str]: ...


class Frozen(NamedTuple):
    system: str
    update: str | None
    changed: bool


class Prepared(NamedTuple):
    body: Any
    id: int | None = None  # None for a request that the session does not count
    skipped: str | None = None  # why the body was passed through, if it was
    headers: Mapping[str, str] = MappingProxyType({})  # the caller's, with rcd's additions
    session: str | None = None
    cache: Mapping[str, float] | None = None  # the endpoint's ttl, and its read and write prices
    warmup: int | None = None  # in place of `id`, by which only its errors are recorded


def freeze_system(
    core: Core,
    session: str,
    prompt: str | Mapping[str, str] | HasSections,
    *,
    refreeze: bool = False,
    **options: Unpack[Pinning],
) -> Steps[Frozen]:
    """The session's pinned system prompt, and an update with all that now differs from it."""
    given = getattr(prompt, "sections", prompt)
    reply = yield from ask(
        "freeze_system",
        session=session,
        prompt=dict(given) if isinstance(given, Mapping) else given,
        refreeze=refreeze,
        confirms=True,
        **_sendable(options),
    )
    # The daemon says `changed` until it hears that the update arrived. If the caller is cancelled
    # while it is being told, this client remembers instead.
    undelivered = core.state(_Undelivered)
    if reply["changed"]:
        undelivered.add(session)
        with suppress(Unavailable):  # the update would only be offered twice
            yield from ask("confirm_update", session=session, update=reply["update"])
    changed = session in undelivered and reply["update"] is not None
    undelivered.discard(session)
    return Frozen(reply["system"], reply["update"], changed)


class _Undelivered(set[str]):
    """The sessions whose new update has not yet been returned to a caller."""


def list_sessions(core: Core) -> Steps[list[dict[str, Any]]]:
    """Each session's totals, the latest first."""
    return ask("list_sessions")


class _Outage:
    """Shared by a client's sessions, so that all of them together wait and warn once."""

    warned: frozenset[type] = frozenset()  # the kinds of failure
    retry_at = 0.0


class SessionRef:
    """What a session's calls need to know. The session itself lives in the daemon."""

    def __init__(
        self,
        core: Core,
        name: str | None,
        fallback: bool,
        options: Preparing,
        keep_warm: float | str | None = None,
    ) -> None:
        # Checked here, since `wrap` and `fallback` would turn a slip into a mere warning.
        _OPTIONS.check(_sendable(options))
        if not (name is None or _REQUEST.types["session"].accepts(name)):
            raise BadRequest(f"a session's name must be {_REQUEST.types['session'].description}")
        self.core, self.name, self.fallback, self.options = core, name, fallback, options
        self.warm_seconds = _warm_seconds(keep_warm)  # 0 is off
        if self.warm_seconds and options.get("observe"):
            raise BadRequest("keep_warm sends requests of its own, so it cannot go with observe")

    def ask(self, method: str, /, **args: Any) -> Steps[Any]:
        if self.name is None:
            raise BadRequest("this session has no name; each request says which one it went to")
        return ask(method, session=self.name, **args)

    def attempt(self, steps: Steps[Any], otherwise: Any) -> Steps[Any]:
        """With `fallback`, any failure of rcd's is one warning and the result `otherwise`."""
        if not self.fallback:
            return (yield from steps)
        outage, start = self.core.state(_Outage), time.monotonic()
        if start < outage.retry_at:
            return otherwise
        try:
            result = yield from steps
        except Exception as error:
            if isinstance(error, Unavailable) and (waited := time.monotonic() - start) > 0.1:
                outage.retry_at = start + waited * _PATIENCE
            if type(error) not in outage.warned:
                outage.warned |= {type(error)}
                warn_safely(f"rcd failed, so requests go out as they were written: {error}")
            return otherwise
        outage.warned -= {Unavailable}  # the next outage is news again
        return result


def _warm_seconds(keep_warm: object) -> float:
    if keep_warm is None or keep_warm is False:
        return 0
    if isinstance(keep_warm, str):
        if found := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", keep_warm.strip().lower()):
            return float(found[1]) * _UNITS[found[2]]
    elif isinstance(keep_warm, int | float) and keep_warm is not True and 0 <= keep_warm < 1e18:
        return keep_warm
    raise BadRequest(f"keep_warm takes seconds, or a time such as 30m or 2h, and got {keep_warm!r}")


def warn_safely(message: str) -> None:
    import warnings

    try:
        warnings.warn(message, CacheWarning, stacklevel=2)
    except CacheWarning:  # warnings are errors here, but the request must still go out
        warnings.showwarning(message, CacheWarning, __file__, 0)


def prepare_request(
    chat: SessionRef,
    body: Any,
    api: Api,
    endpoint: object = None,
    headers: Mapping[str, str] | None = None,
    **options: Unpack[Preparing],
) -> Steps[Prepared]:
    """The body and headers to send in place of these, which are never changed."""
    args = {"api": api, "body": None, "endpoint": str(endpoint or "")} | _sendable(options)
    _REQUEST.check(args)
    args = _sendable(chat.options) | args | {"session": chat.name, "edits": True}
    given = {} if headers is None else dict(headers)
    if headers is not None:
        names = {name: name.lower() for name in given}
        args["headers"] = {n: given[name] if n == BETA_HEADER else "" for name, n in names.items()}
    return chat.attempt(
        _prepare(chat, body, given, args), Prepared(body, None, "rcd is away", given)
    )


def _prepare(
    chat: SessionRef, body: Any, headers: dict[str, str], args: dict[str, Any]
) -> Steps[Prepared]:
    try:
        reply = yield from _send(chat, body, args)
    except BadRequest:
        if _is_plain(body):
            raise
        # SDKs take their own objects as messages, and sentinels or timeouts as arguments.
        plain = _plain_fields(body)
        if plain is None:
            return Prepared(body, None, "the body is not plain data", headers)
        body = {**body, **plain}
        reply = yield from _send(chat, plain, args)
    added = reply["headers"]
    return Prepared(
        edited(body, reply["edits"]) if reply["edits"] else body,
        reply["request"],
        reply["skipped"],
        {name: value for name, value in headers.items() if name.lower() not in added} | added,
        reply["session"],
        reply["cache"],
        reply.get("warmup"),
    )


def _send(chat: SessionRef, body: Any, args: dict[str, Any]) -> Steps[Any]:
    key = APIS[args["api"]]
    if not (isinstance(body, dict) and isinstance(body.get(key), list)):
        return (yield Request("prepare_request", args | {"body": body}))
    latest, name, delta = chat.core.state(LastSent), chat.name or "", Delta(body, key)
    for before in (latest.take(name), NOTHING):
        reply = yield Request("prepare_request", args | delta.since(before))
        if "resend" not in reply:
            break
    if reply["request"] and not reply["skipped"]:
        latest.put(name, delta.as_sent(reply["request"], reply.get("holds", ())))
    return reply


def record_usage(
    chat: SessionRef, request: Prepared, usage: object, *, keep_warm: bool = False
) -> Steps[dict[str, Any] | None]:
    """Takes the provider's usage as it came, or None for none. Returns the turn's figures.

    With `keep_warm`, the usage is that of a request that only kept this one's cache alive.
    """
    if not _is_counted(request):
        return None
    steps = _about(chat, request, "record_usage", usage=_as_data(usage), keep_warm=keep_warm)
    figures: dict[str, Any] | None = yield from chat.attempt(steps, None)
    return figures


def record_error(chat: SessionRef, request: Prepared, status: int, text: object) -> Steps[bool]:
    """Whether to prepare the body again and send it, which is then the host's own request."""
    if not (_is_counted(request) or request.warmup):
        return False
    text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    steps = _about(chat, request, "record_error", status=int(status), text=text)
    # If rcd has failed since, what it added may be the cause, and the body goes out as written.
    return bool((yield from chat.attempt(steps, status in (400, 422))))


def _about(chat: SessionRef, request: Prepared, method: str, /, **args: Any) -> Steps[Any]:
    number = request.id or request.warmup
    return ask(method, session=request.session or chat.name, request=number, **args)


def _is_counted(request: Prepared) -> bool:
    if not isinstance(request, Prepared):
        raise BadRequest("request must be what prepare_request returned")
    return request.id is not None


def stats(chat: SessionRef, *, last: int | None = None) -> Steps[dict[str, Any]]:
    """The totals, and under "per_turn" the figures of the `last` turns."""
    return chat.ask("session_stats", last=last)


def explain(chat: SessionRef) -> Steps[dict[str, Any]]:
    """Each miss with its cause and cost, under "misses", and all of them as "text"."""
    return chat.ask("explain_session")


def enable(chat: SessionRef) -> Steps[None]:
    return chat.ask("enable_session", enabled=True)


def disable(chat: SessionRef) -> Steps[None]:
    """Pass requests through until `enable`. Their usage is still counted."""
    return chat.ask("enable_session", enabled=False)


def reset(chat: SessionRef) -> Steps[bool]:
    """Drop the statistics and what was learned of the session's endpoints. Pins stay."""
    return chat.ask("reset_session")


def forget(chat: SessionRef) -> Steps[bool]:
    """Erase the session and its text."""
    return chat.ask("forget_session")


def guard(chat: SessionRef, warn_below: float | None) -> Steps[str | None]:
    """The warning that the session has earned, if any."""
    if not (warn_below and chat.name) or time.monotonic() < chat.core.state(_Outage).retry_at:
        return None
    try:
        totals = yield from stats(chat, last=0)
    except RcdError:  # a warning that cannot be had is no reason to fail the caller's block
        return None
    if totals["hit_rate"] is None or totals["hit_rate"] >= warn_below:
        return None
    return (
        f"session {chat.name!r} has a cache hit rate of {totals['hit_rate']:.1%}, below "
        f"{warn_below:.0%}; {totals['avoidable']:,} missed tokens were avoidable (`rcd explain`)"
    )


def _sendable(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: list(value) if isinstance(value, set | frozenset) else value
        for name, value in options.items()
    }


def _is_plain(value: object) -> bool:
    try:
        messages.pack(value)
    except BadRequest:
        return False
    return True


def _as_data(value: object) -> Any:
    """SDK objects, wherever they sit in `value`, as the data that they stand for."""
    return messages.unpack(messages.pack(value, default=_dump))


def _dump(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ == "SimpleNamespace":
        return vars(value)
    return messages.extend(value)


def _plain_fields(body: object) -> dict[str, Any] | None:
    """The fields that can be sent, or None if the prompt is not among them."""
    if not isinstance(body, Mapping):
        return None
    fields = {}
    for name, value in body.items():
        try:
            fields[name] = value if _is_plain(value) else _as_data(value)
        except (BadRequest, AttributeError):
            if name in _PROMPT_FIELDS and value:
                return None
    return fields
