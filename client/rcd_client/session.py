"""A conversation's session, for the blocking client."""

from typing import Self, TypeVar, Unpack

from rcd_client.blocking import BlockingCore, blocking
from rcd_client.calls import sessions
from rcd_client.calls.sessions import CacheWarning, Preparing, SessionRef
from rcd_client.facade import AnyCore, ClientBase, Facade
from rcd_protocol.errors import BadRequest

Sdk = TypeVar("Sdk")


class SessionBase(Facade[SessionRef, AnyCore]):
    def __init__(self, core: AnyCore, chat: SessionRef, warn_below: float | None) -> None:
        if warn_below is not None and not 0 <= warn_below <= 1:
            raise BadRequest("session: warn_below is a rate from 0 to 1")
        self.name = chat.name
        self._core, self._target, self._warn_below = core, chat, warn_below

    def wrap(self, sdk: Sdk) -> Sdk:
        """A copy of a provider's client whose requests go through this session."""
        from rcd_client.wrapping.sdk import wrap

        chat = self._target
        return wrap(sdk, SessionRef(chat.core, chat.name, True, chat.options, chat.warm_seconds))

    @staticmethod
    def _warn(message: str | None) -> None:
        if message:
            import warnings

            warnings.warn(message, CacheWarning, stacklevel=3)


class Session(SessionBase[BlockingCore]):
    """Leaving its block warns of a low hit rate. The session lives on in the daemon."""

    prepare_request = blocking(sessions.prepare_request)
    record_usage = blocking(sessions.record_usage)
    record_error = blocking(sessions.record_error)
    stats = blocking(sessions.stats)
    explain = blocking(sessions.explain)
    enable = blocking(sessions.enable)
    disable = blocking(sessions.disable)
    reset = blocking(sessions.reset)
    forget = blocking(sessions.forget)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self._warn(self._core.drive(sessions.guard(self._target, self._warn_below)))


def session(
    self: ClientBase[BlockingCore],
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
    return Session(
        self._core, SessionRef(self._core, name, fallback, options, keep_warm), warn_below
    )
