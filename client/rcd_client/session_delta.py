"""Sends the daemon only the messages that differ from a session's previous request.

Messages are compared in packed form, so one that the host changed in place is seen to differ.
"""

from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from rcd_protocol import limits
from rcd_protocol.edits import packer
from rcd_protocol.errors import BadRequest

_BYTES = 16 * limits.MEBIBYTE
_LEAST_BYTES = _BYTES // 128  # so that tiny sessions are bounded in number too


class Sent(NamedTuple):
    request: int | None
    packed: list[bytes]
    size: int


NOTHING = Sent(None, [], 0)


class LastSent(dict[str, Sent]):
    """What each session last sent. An entry is taken while in use, so threads never share one."""

    def take(self, session: str) -> Sent:
        return self.pop(session, NOTHING)

    def put(self, session: str, request: int, packed: list[bytes]) -> None:
        self[session] = Sent(request, packed, sum(map(len, packed)) + _LEAST_BYTES)
        if len(self) > 1:
            size = 0
            for name, entry in reversed(list(self.items())):
                size += entry.size
                if size > _BYTES:
                    self.pop(name, None)


def delta(before: Sent, items: list[Any]) -> tuple[dict[str, Any], list[bytes]]:
    """The `delta` argument of `prepare_request`, and `items` packed."""
    try:
        packed = list(map(packer(), items))
    except (TypeError, ValueError) as error:
        raise BadRequest(f"cannot send this value: {error}") from None
    keep = min(len(before.packed), len(packed))
    changed = {n: items[n] for n in compress(count(), map(ne, before.packed, packed))}
    return {"base": before.request, "keep": keep, "changed": changed, "added": items[keep:]}, packed
