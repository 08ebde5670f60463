"""Coroutines that become tasks only if they have to wait.

Most misses are answered without waiting, and a task would cost each two turns of the event loop.
It would also let a connection's misses run outside that connection's share of the loop.
Python has this built in from 3.12 on.
"""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def eager(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T | asyncio.Task[T]]:
    """Calling the function gives its result, or a task once it awaits `become_task`."""

    @wraps(function)
    def start(*args: P.args, **kwargs: P.kwargs) -> T | asyncio.Task[T]:
        coroutine = function(*args, **kwargs)
        try:
            awaited = coroutine.send(None)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        assert awaited is None, "an eager function must await become_task before anything else"
        return asyncio.create_task(coroutine)

    return start


async def become_task() -> None:
    await asyncio.sleep(0)
