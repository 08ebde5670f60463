"""Each client's latest request, in memory only, so that its next need not repeat what stays."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from cachetools import LRUCache

from rcd_protocol.errors import BadRequest
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.methods.sessions import TOOL_FIELDS

from .dialects.reading import Digested

_BYTES = 32 * MEBIBYTE
_MESSAGE_OVERHEAD = 600  # of a decoded message over its packed form
_PROMPT_COPIES = 4  # its lines and its compacted form are kept with it
_TOOL_OVERHEAD = 8  # times their packed form
_OWN_BYTES = 4096  # of an entry that holds next to nothing
_RESTART_SECONDS = 0.05  # less than any takes


@dataclass(slots=True)
class Held:
    messages: list[Any]
    fields: dict[str, Any] = field(default_factory=dict)  # the body's tools, under their own key
    digested: Digested | None = None
    session: str = ""
    size: int = 0

    def keep(self, session: str, body: dict[str, Any], digested: Digested) -> None:
        """Takes in the request that these messages went into."""
        key = digested.tools.path[0]
        self.fields = {name: body[name] for name in TOOL_FIELDS if name == key and name in body}
        self.session, self.digested = session, digested
        self.size = (
            digested.hashed.bytes
            + _MESSAGE_OVERHEAD * len(self.messages)
            + _PROMPT_COPIES * sum(map(len, digested.prompt.parts))
            + _TOOL_OVERHEAD * digested.tools.bytes
            + _OWN_BYTES
        )


class Recent:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._held: LRUCache[tuple[str | None, int], Held] = LRUCache(_BYTES, attrgetter("size"))

    def take(self, asked: str | None, delta: dict[str, Any]) -> Held | None:
        """What `delta` describes, or None if the request that it builds on is not held."""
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
        same = delta.get("same", ())
        if not held.fields.keys() >= set(same):
            raise BadRequest("prepare_request: delta names a field that the daemon does not hold")
        held.fields = {name: held.fields[name] for name in same}
        return held

    def hold(self, asked: str | None, request: int, held: Held) -> None:
        """`asked` is the session that the client named, if it named one."""
        # An id is a time in microseconds. One that followed a faster clock than this one may have
        # been another conversation's before a restart, whose client would then get these messages.
        is_unique = asked is not None or request < (self._clock() + _RESTART_SECONDS) * 1e6
        if is_unique and held.size <= _BYTES:
            self._held[asked, request] = held

    def forget(self, session: str) -> None:
        for key in [key for key, held in self._held.items() if held.session == session]:
            del self._held[key]
