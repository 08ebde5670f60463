"""Running calls on an asyncio event loop."""

import asyncio
import inspect
import itertools
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

from rcd_client.binding import method_of
from rcd_client.channel import READ_BYTES, outcome, time_left
from rcd_client.core import ATTEMPTS, REFUSALS, Core
from rcd_client.facade import Facade, Target
from rcd_client.steps import Request, Steps
from rcd_protocol import errors, messages
from rcd_protocol.errors import RcdError, Unavailable

P = ParamSpec("P")
T = TypeVar("T")

# Connections that a fork inherited. Collecting one would unregister it from the parent's epoll.
_inherited: list[object] = []


class _SharedChannel(asyncio.BufferedProtocol):
    """Carries many calls at once. A reply whose call has given up is dropped."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(READ_BYTES))  # asyncio would allocate one a read
        self._decoder = messages.Decoder()
        self._ids = itertools.count(1)
        self._waiting: dict[int, tuple[asyncio.Future[list[Any]], float]] = {}
        # One timer serves all calls, since a timer for each would add a tenth to their cost.
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._decoder.feed(self._buffer[:nbytes])
            while reply := self._decoder.next():
                if reply[1] is None:  # no call's id: the daemon refuses the whole connection
                    self._fail(errors.from_wire(reply[2]))
                elif (call := self._waiting.get(reply[1])) and not call[0].done():
                    call[0].set_result(reply)
        except RcdError as error:
            self._fail(Unavailable(f"the daemon's reply cannot be read: {error}"))

    def connection_lost(self, error: Exception | None) -> None:
        self._set_timer(math.inf)
        self._fail(ConnectionResetError("the daemon closed the connection"))

    async def exchange(self, request: Request, deadline: float) -> list[Any]:
        call_id = next(self._ids) & 0xFFFFFFFF
        data = messages.request(call_id, request.method, request.args)
        if self.transport.is_closing():
            raise ConnectionResetError("the daemon closed the connection")
        self.transport.write(data)  # first, so that the daemon works while the rest is set up
        future: asyncio.Future[list[Any]] = self._loop.create_future()
        if deadline < self._timer_due:
            self._set_timer(deadline)
        self._waiting[call_id] = future, deadline
        try:
            return await future
        finally:
            del self._waiting[call_id]

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due
        if due < math.inf:
            self._timer = self._loop.call_later(due - time.monotonic(), self._expire)

    def _expire(self) -> None:
        now, next_due = time.monotonic(), math.inf
        for future, deadline in self._waiting.values():
            if deadline > now:
                next_due = min(next_due, deadline)
            elif not future.done():
                future.set_exception(TimeoutError())
                if self.transport.get_write_buffer_size():
                    self.transport.abort()  # a daemon that does not read must not fill this process
        self._set_timer(next_due)

    def _fail(self, error: Exception) -> None:
        self.transport.abort()
        for future, _ in self._waiting.values():
            if not future.done():
                future.set_exception(error)


class _LoopConnection:
    """The connection of one event loop."""

    def __init__(self) -> None:
        self.channel: _SharedChannel | None = None
        self.connecting = asyncio.Lock()


class _LoopConnections(dict[asyncio.AbstractEventLoop, _LoopConnection]):
    def current(self) -> _LoopConnection:
        loop = asyncio.get_running_loop()
        if loop not in self:
            for closed in [other for other in tuple(self) if other.is_closed()]:
                self.pop(closed, None)
            self[loop] = _LoopConnection()
        return self[loop]


class AwaitingCore(Core):
    async def close(self) -> None:
        links = self.state(_LoopConnections)
        self._forget()
        while links:
            loop, link = links.popitem()
            if link.channel and not loop.is_closed():
                loop.call_soon_threadsafe(link.channel.connection_lost, None)
        for _ in range(2):  # one turn of the loop to abort, and one to close the socket
            await asyncio.sleep(0)

    async def drive(self, steps: Steps[T]) -> T:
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
                    value = await self._request(step, deadline)
                else:
                    left = deadline - time.monotonic()
                    value = step.function()
                    if inspect.isawaitable(value):
                        value = await value
                    deadline = time.monotonic() + left
                resume = steps.send
            except BaseException as error:
                resume, value = steps.throw, error

    def _after_fork(self) -> None:
        _inherited.append(self.state(_LoopConnections))
        super()._after_fork()

    async def _request(self, request: Request, deadline: float) -> Any:
        link = self.state(_LoopConnections).current()
        attempts_left, was_refused = ATTEMPTS, False
        while True:
            try:
                channel = link.channel
                if channel is None or channel.transport.is_closing():
                    channel = await self._reconnect(link, deadline)
                try:
                    return outcome(await channel.exchange(request, deadline))
                except REFUSALS:
                    may_leave = self._met_sandbox and not was_refused
                    if not (may_leave and await asyncio.to_thread(self._leave_sandbox, deadline)):
                        raise
                    was_refused = True
            except RcdError:  # some are OSErrors too
                raise
            except OSError as error:
                attempts_left -= 1
                if not (attempts_left and isinstance(error, ConnectionError)):
                    raise self._unavailable(error) from None

    async def _reconnect(self, link: _LoopConnection, deadline: float) -> _SharedChannel:
        async with asyncio.timeout(time_left(deadline)), link.connecting:
            if link.channel is None or link.channel.transport.is_closing():
                sock = await asyncio.to_thread(self._open, deadline)
                loop = asyncio.get_running_loop()
                _, link.channel = await loop.create_unix_connection(_SharedChannel, sock=sock)
            return link.channel


@overload
def awaited(
    call: Callable[Concatenate[Target, P], Steps[T]],
) -> Callable[Concatenate[Facade[Target, AwaitingCore], P], Coroutine[Any, Any, T]]: ...
@overload
def awaited(
    call: Callable[Concatenate[Target, P], Steps[T] | T],
) -> Callable[Concatenate[Facade[Target, AwaitingCore], P], Coroutine[Any, Any, T]]: ...
def awaited(call: Callable[..., Any]) -> Callable[..., Any]:
    """The coroutine method that runs a call."""
    return method_of(call, is_async=True)
