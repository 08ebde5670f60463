"""A conversation's session, for the asyncio client."""

from collections.abc import Generator
from typing import Any, Self, Unpack

from rcd_client.awaiting import AwaitingCore, awaited
from rcd_client.calls import sessions
from rcd_client.calls.sessions import Preparing, SessionRef
from rcd_client.facade import ClientBase
from rcd_client.session import SessionBase


class AsyncSession(SessionBase[AwaitingCore]):
    """Has the methods of `Session`, awaited."""

    prepare_request = awaited(sessions.prepare_request)
    record_usage = awaited(sessions.record_usage)
    record_error = awaited(sessions.record_error)
    stats = awaited(sessions.stats)
    explain = awaited(sessions.explain)
    enable = awaited(sessions.enable)
    disable = awaited(sessions.disable)
    reset = awaited(sessions.reset)
    forget = awaited(sessions.forget)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self._warn(await self._core.drive(sessions.guard(self._target, self._warn_below)))

    def __await__(self) -> Generator[Any, None, Self]:
        """Like the client's other methods, `session` may be awaited."""
        return self.__aenter__().__await__()


def session(
    self: ClientBase[AwaitingCore],
    name: str | None = None,
    *,
    warn_below: float | None = 0.9,
    fallback: bool = False,
    keep_warm: float | str | None = None,
    **options: Unpack[Preparing],
) -> AsyncSession:
    """As `Client.session`, for `async with`."""
    return AsyncSession(
        self._core, SessionRef(self._core, name, fallback, options, keep_warm), warn_below
    )
