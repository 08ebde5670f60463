"""How an exchange reaches the daemon and the clock, from blocking code and from an event loop."""

import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from rcd_client.blocking import BlockingCore
from rcd_client.core import Core
from rcd_client.steps import Steps

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, None]]


class Runner(Protocol):
    async def drive(self, steps: Steps[T]) -> T: ...

    def later(self, seconds: float, job: Job) -> Callable[[], None]:
        """Returns a function, for any thread, that cancels the job if it has not begun."""


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that blocks where it would wait, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("a blocking exchange waited for an event loop")


class _Twin:
    """A blocking SDK cannot await, so an `AsyncClient` keeps one blocking client for all such."""

    core: BlockingCore | None = None


class BlockingRunner:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def drive(self, steps: Steps[T]) -> T:
        core = self._core
        if isinstance(core, BlockingCore):
            return core.drive(steps)
        twin = core.state(_Twin)
        # It serves only sessions, which keep no copies.
        twin.core = twin.core or BlockingCore(
            core.socket_path, core.timeout, core._autostart, core._command, max_bytes=0
        )
        return twin.core.drive(steps)

    def later(self, seconds: float, job: Job) -> Callable[[], None]:
        timer = threading.Timer(seconds, lambda: run_now(job()))
        timer.daemon = True
        timer.start()
        return timer.cancel


class AwaitingRunner:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def drive(self, steps: Steps[T]) -> T:
        core: Any = self._core
        if not isinstance(core, BlockingCore):
            return cast(T, await core.drive(steps))
        from anyio import to_thread  # every async SDK depends on it

        return await to_thread.run_sync(core.drive, steps)

    def later(self, seconds: float, job: Job) -> Callable[[], None]:
        import asyncio  # slow to import, and a blocking program has no use for it

        loop = asyncio.get_running_loop()
        timer = loop.call_later(seconds, lambda: in_background(job()))

        def cancel() -> None:
            with suppress(RuntimeError):  # the loop is closed, and the timer went with it
                loop.call_soon_threadsafe(timer.cancel)

        return cancel


_tasks: set[Any] = set()  # a loop holds its tasks only weakly


def in_background(coroutine: Coroutine[Any, Any, None]) -> None:
    import asyncio

    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


async def settled() -> None:
    """Waits for what this event loop runs in the background."""
    import asyncio

    if running := _tasks & asyncio.all_tasks():
        await asyncio.wait(running)
