"""What a call can ask of the client that runs it.

A call is written once, with no I/O of its own. It returns its result at once if it can, and
otherwise a generator that yields the steps below and is sent each one's outcome. `Client` performs
the steps by blocking and `AsyncClient` by awaiting.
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


class Run:
    """Call a function of the host's. Its time does not count against the deadline."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function


Steps: TypeAlias = Generator[Request | Run, Any, T]


def ask(method: str, /, **args: Any) -> Steps[Any]:
    """The steps of a call that is one request."""
    return (yield Request(method, args))
