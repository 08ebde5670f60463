"""Each client's latest messages, in memory only, so that its next request need not repeat them."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from rcd_protocol.errors import BadRequest
from rcd_protocol.limits import MEBIBYTE

from .history import History

_BYTES = 32 * MEBIBYTE
_MESSAGE_OVERHEAD = 600  # of a decoded message over its packed form


@dataclass(slots=True)
class Held:
    messages: list[Any]
    history: History | None = None
    size: int = 0


class Recent:
    def __init__(self) -> None:
        self._held: OrderedDict[tuple[str, int], Held] = OrderedDict()
        self._size = 0

    def take(self, session: str, delta: dict[str, Any]) -> Held | None:
        """The messages that `delta` describes, or None if those it builds on are not held."""
        base = delta["base"]
        held = Held([]) if base is None else self._held.pop((session, base), None)
        if held is None:
            return None
        self._size -= held.size
        del held.messages[delta["keep"] :]
        for index, message in delta["changed"].items():
            if type(index) is not int or not 0 <= index < len(held.messages):
                raise BadRequest("prepare_request: delta changes a message that it does not keep")
            held.messages[index] = message
        held.messages += delta["added"]
        return held

    def hold(self, session: str, request: int, held: Held, history: History, size: int) -> None:
        held.history, held.size = history, size + _MESSAGE_OVERHEAD * len(held.messages)
        self._held[session, request] = held
        self._size += held.size
        while self._size > _BYTES:
            self._size -= self._held.popitem(last=False)[1].size

    def forget(self, session: str) -> None:
        for key in [key for key in self._held if key[0] == session]:
            self._size -= self._held.pop(key).size
