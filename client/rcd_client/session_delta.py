"""Sends the daemon only what differs from a session's previous request.

Messages and tools are compared in packed form, so one that the host changed in place is seen to
differ.
"""

from collections.abc import Iterable
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from rcd_protocol import limits
from rcd_protocol.edits import packer
from rcd_protocol.errors import BadRequest
from rcd_protocol.methods.sessions import TOOL_FIELDS

_BYTES = 16 * limits.MEBIBYTE
_LEAST_BYTES = _BYTES // 128  # so that tiny sessions are bounded in number too


class Sent(NamedTuple):
    request: int | None
    messages: list[bytes]
    fields: dict[str, bytes]
    size: int


NOTHING = Sent(None, [], {}, 0)


class LastSent(dict[str, Sent]):
    """What each session last sent. An entry is taken while in use, so threads never share one."""

    def take(self, session: str) -> Sent:
        return self.pop(session, NOTHING)

    def put(self, session: str, sent: Sent) -> None:
        self[session] = sent
        if len(self) > 1:
            size = 0
            for name, entry in reversed(list(self.items())):
                size += entry.size
                if size > _BYTES:
                    self.pop(name, None)


class Delta:
    """A body as it stands now. `key` is the field that lists its messages."""

    def __init__(self, body: dict[str, Any], key: str) -> None:
        self._body, self._key, pack = body, key, packer()
        try:
            self._messages = list(map(pack, body[key]))
            self._fields = {name: pack(body[name]) for name in TOOL_FIELDS if name in body}
        except (TypeError, ValueError) as error:
            raise BadRequest(f"cannot send this value: {error}") from None

    def since(self, before: Sent) -> dict[str, Any]:
        """The `body` and `delta` arguments of `prepare_request`."""
        items, keep = self._body[self._key], min(len(before.messages), len(self._messages))
        changed = {n: items[n] for n in compress(count(), map(ne, before.messages, self._messages))}
        same = [name for name, data in before.fields.items() if self._fields.get(name) == data]
        delta = {"base": before.request, "keep": keep, "changed": changed, "added": items[keep:]}
        body = self._body | dict.fromkeys([self._key, *same])
        return {"body": body, "delta": delta | {"same": same}}

    def as_sent(self, request: int, held: Iterable[str]) -> Sent:
        """`held` are the fields that the daemon has kept."""
        fields = {name: self._fields[name] for name in held if name in self._fields}
        size = sum(map(len, self._messages)) + sum(map(len, fields.values())) + _LEAST_BYTES
        return Sent(request, self._messages, fields, size)
