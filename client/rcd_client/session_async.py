"""A conversation's session, for the asyncio client."""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from rcd_client.awaiting import AwaitingCore
from rcd_client.calls import sessions
from rcd_client.calls.sessions import Chat, Preparing
from rcd_client.session import SessionBase
from rcd_client.steps import Steps

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    call: Callable[Concatenate[Chat, P], Steps[T]],
) -> Callable[Concatenate["AsyncSession", P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def method(self: "AsyncSession", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._client.drive(call(self._chat, *args, **kwargs))

    return method


class AsyncSession(SessionBase):
    """Has the methods of `Session`, awaited."""

    def __init__(self, client: AwaitingCore, chat: Chat, warn_below: float | None) -> None:
        super().__init__(chat, warn_below)
        self._client = client

    prepare_request = _awaited(sessions.prepare_request)
    record_usage = _awaited(sessions.record_usage)
    record_error = _awaited(sessions.record_error)
    stats = _awaited(sessions.stats)
    explain = _awaited(sessions.explain)
    enable = _awaited(sessions.enable)
    disable = _awaited(sessions.disable)
    reset = _awaited(sessions.reset)
    forget = _awaited(sessions.forget)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self._warn(await self._client.drive(sessions.guard(self._chat, self._warn_below)))

    def __await__(self) -> Generator[Any, None, Self]:
        """Like the client's other methods, `session` may be awaited."""
        return self.__aenter__().__await__()


def session(
    client: AwaitingCore,
    name: str | None = None,
    *,
    warn_below: float | None = 0.9,
    fallback: bool = False,
    keep_warm: float | str | None = None,
    **options: Unpack[Preparing],
) -> AsyncSession:
    """As `Client.session`, for `async with`."""
    return AsyncSession(client, Chat(client, name, fallback, options, keep_warm), warn_below)
