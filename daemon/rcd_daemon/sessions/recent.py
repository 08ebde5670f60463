"""Each client's latest messages, in memory only, so that its next request need not repeat them."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from cachetools import LRUCache

from rcd_protocol.errors import BadRequest
from rcd_protocol.limits import MEBIBYTE

from .dialects.history import Hashed

_BYTES = 32 * MEBIBYTE
_MESSAGE_OVERHEAD = 600  # of a decoded message over its packed form
_RESTART_SECONDS = 0.05  # less than any takes


@dataclass(slots=True)
class Held:
    messages: list[Any]
    hashed: Hashed | None = None
    session: str = ""
    size: int = 0


class Recent:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._held: LRUCache[tuple[str | None, int], Held] = LRUCache(_BYTES, attrgetter("size"))

    def take(self, asked: str | None, delta: dict[str, Any]) -> Held | None:
        """The messages that `delta` describes, or None if those it builds on are not held."""
        base = delta["base"]
        held = Held([]) if base is None else self._held.pop((asked, base), None)
        if held is None:
            return None
        del held.messages[delta["keep"] :]
        for index, message in delta["changed"].items():
            if type(index) is not int or not 0 <= index < len(held.messages):
                raise BadRequest("prepare_request: delta changes a message that it does not keep")
            held.messages[index] = message
        held.messages += delta["added"]
        return held

    def hold(self, asked: str | None, request: int, held: Held, size: int) -> None:
        """`asked` is the session that the client named, if it named one."""
        held.size = size + _MESSAGE_OVERHEAD * len(held.messages)
        # An id is a time in microseconds. One that followed a faster clock than this one may have
        # been another conversation's before a restart, whose client would then get these messages.
        is_unique = asked is not None or request < (self._clock() + _RESTART_SECONDS) * 1e6
        if is_unique and held.size <= _BYTES:
            self._held[asked, request] = held

    def forget(self, session: str) -> None:
        for key in [key for key, held in self._held.items() if held.session == session]:
            del self._held[key]
