"""What a call can ask of the client that runs it.

A call is a function that is written once, with no I/O of its own. It returns its result if it has
that at hand, and otherwise a generator that yields the steps below and is sent each one's outcome:

    def shout(core: Core, text: str) -> Steps[str] | str:
        return ask("shout", text=text) if text else ""

`blocking(shout)` makes that a method of `Client`, and `awaited(shout)` one of `AsyncClient`. Both
return the `str`. A warm call returns at once, without the cost of a generator.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


class Request:
    """Call a method of the daemon. It may be sent twice, if a connection breaks."""

    __slots__ = ("args", "method")

    def __init__(self, method: str, args: dict[str, Any]) -> None:
        self.method = method
        self.args = args


class Callback:
    """Call a function of the host's. Its time does not count against the deadline."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function


Steps: TypeAlias = Generator[Request | Callback, Any, T]


def ask(method: str, /, **args: Any) -> Steps[Any]:
    """The steps of a call that is one request."""
    return (yield Request(method, args))


def finished(result: T) -> Steps[T]:
    """No steps, for a result that is itself a generator and would be taken for them."""
    yield from ()
    return result
