"""A conversation's session, for the blocking client."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar, Unpack

from rcd_client.blocking import BlockingCore
from rcd_client.calls import sessions
from rcd_client.calls.sessions import CacheWarning, Chat, Preparing
from rcd_client.steps import Steps
from rcd_protocol.errors import BadRequest

P = ParamSpec("P")
T = TypeVar("T")
Sdk = TypeVar("Sdk")


class SessionBase:
    def __init__(self, chat: Chat, warn_below: float | None) -> None:
        if warn_below is not None and not 0 <= warn_below <= 1:
            raise BadRequest("session: warn_below is a rate from 0 to 1")
        self.name = chat.name
        self._chat, self._warn_below = chat, warn_below

    def wrap(self, sdk: Sdk) -> Sdk:
        """A copy of an `openai` or `anthropic` client whose requests go through this session."""
        from rcd_client.wrapping.sdk import wrap

        chat = self._chat
        return wrap(sdk, Chat(chat.core, chat.name, True, chat.options, chat.keep_warm))

    @staticmethod
    def _warn(message: str | None) -> None:
        if message:
            import warnings

            warnings.warn(message, CacheWarning, stacklevel=3)


def _blocking(
    call: Callable[Concatenate[Chat, P], Steps[T]],
) -> "Callable[Concatenate[Session, P], T]":  # a nested quote would load Python's compiler
    @wraps(call)
    def method(self: "Session", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._client.drive(call(self._chat, *args, **kwargs))

    return method


class Session(SessionBase):
    """Leaving its block runs the guard. The session lives on in the daemon."""

    def __init__(self, client: BlockingCore, chat: Chat, warn_below: float | None) -> None:
        super().__init__(chat, warn_below)
        self._client = client

    prepare_request = _blocking(sessions.prepare_request)
    record_usage = _blocking(sessions.record_usage)
    record_error = _blocking(sessions.record_error)
    stats = _blocking(sessions.stats)
    explain = _blocking(sessions.explain)
    enable = _blocking(sessions.enable)
    disable = _blocking(sessions.disable)
    reset = _blocking(sessions.reset)
    forget = _blocking(sessions.forget)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self._warn(self._client.drive(sessions.guard(self._chat, self._warn_below)))


def session(
    client: BlockingCore,
    name: str | None = None,
    *,
    warn_below: float | None = 0.9,
    fallback: bool = False,
    keep_warm: float | str | None = None,
    **options: Unpack[Preparing],
) -> Session:
    """A handle on a session. `options` are the defaults of its `prepare_request`.

    Without a name, each request's conversation is known by its history.
    With `fallback`, a failure of rcd's is one warning, and bodies are returned as they are.
    """
    return Session(client, Chat(client, name, fallback, options, keep_warm), warn_below)
