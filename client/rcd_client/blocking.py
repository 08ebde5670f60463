"""Running calls by blocking."""

import time
from collections.abc import Callable
from types import CoroutineType
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

from rcd_client.binding import method_of
from rcd_client.channel import Channel, outcome
from rcd_client.core import ATTEMPTS, REFUSALS, Core
from rcd_client.facade import Facade, Target
from rcd_client.steps import Request, Steps
from rcd_protocol import messages
from rcd_protocol.errors import BadRequest, RcdError

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_CHANNELS = 8


class _Pool(list[Channel]):
    """Idle connections. Each thread takes its own, so that a long call holds up no other."""

    def close(self) -> None:
        try:
            while True:
                self.pop().close()
        except IndexError:
            pass

    __del__ = close


class BlockingCore(Core):
    def close(self) -> None:
        self.state(_Pool).close()
        self._forget()

    def drive(self, steps: Steps[T]) -> T:
        """Perform a call's steps, under one deadline."""
        deadline = time.monotonic() + self.timeout
        resume: Callable[[Any], Any] = steps.send
        value: Any = None
        while True:
            try:
                step = resume(value)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                if type(step) is Request:
                    value = self._request(step, deadline)
                else:
                    left = deadline - time.monotonic()
                    value = _not_a_coroutine(step.function())
                    deadline = time.monotonic() + left
                resume = steps.send
            except BaseException as error:
                resume, value = steps.throw, error

    def _request(self, request: Request, deadline: float) -> Any:
        data = messages.request(0, request.method, request.args)
        attempts_left, was_refused = ATTEMPTS, False
        while True:
            try:
                try:
                    return outcome(self._exchange(data, deadline))
                except REFUSALS:
                    if was_refused or not (self._met_sandbox and self._leave_sandbox(deadline)):
                        raise
                    was_refused = True
            except RcdError:  # some are OSErrors too
                raise
            except OSError as error:
                attempts_left -= 1
                if not (attempts_left and isinstance(error, ConnectionError)):
                    raise self._unavailable(error) from None
            self.state(_Pool).close()  # the other idle connections lead to the same daemon

    def _exchange(self, data: bytes, deadline: float) -> list[Any]:
        pool = self.state(_Pool)
        try:
            channel = pool.pop()
        except IndexError:
            channel = None
        channel = channel or Channel(self._open(deadline))
        try:
            reply = channel.exchange(data, deadline)
        except BaseException:
            channel.close()
            raise
        if len(pool) < _IDLE_CHANNELS:
            pool.append(channel)
        else:
            channel.close()
        return reply


def _not_a_coroutine(value: T) -> T:
    if isinstance(value, CoroutineType):
        value.close()
        raise BadRequest(f"{value.__qualname__} is an async function, which needs an AsyncClient")
    return value


@overload
def blocking(
    call: Callable[Concatenate[Target, P], Steps[T]],
) -> Callable[Concatenate[Facade[Target, BlockingCore], P], T]: ...
@overload
def blocking(
    call: Callable[Concatenate[Target, P], Steps[T] | T],
) -> Callable[Concatenate[Facade[Target, BlockingCore], P], T]: ...
def blocking(call: Callable[..., Any]) -> Callable[..., Any]:
    """The method that runs a call."""
    return method_of(call, is_async=False)
