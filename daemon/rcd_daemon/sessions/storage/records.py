"""A session as rows. Its pins, updates and tools are written once, and shared by its threads."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from rcd_protocol.messages import pack, unpack

from ..prompt.pin import Pin
from ..prompt.rewrites import Rewrites
from ..state import Frozen, Session, Thread, Turn, Update
from ..tools import Tools

Record = Pin | Tools | Update | Thread

_FIELDS: dict[type, list[str]] = {
    kind: [field.name for field in fields(kind) if field.name != "latest"]
    for kind in (Pin, Rewrites, Tools, Update, Thread, Frozen, Turn)
}


def _values(item: object) -> list[Any]:
    return [getattr(item, name) for name in _FIELDS[type(item)]]


def pack_turn(turn: Turn) -> bytes:
    return pack(_values(turn))


def unpack_turn(data: bytes) -> Turn:
    return Turn(*unpack(data))


def unpack_head(data: bytes) -> dict[str, Any]:
    head: dict[str, Any] = unpack(data)
    return head | {"totals": Counter(head["totals"])}


def _rewrites(values: list[Any]) -> Rewrites:
    hashable: list[Any] = [tuple(value) if type(value) is list else value for value in values]
    return Rewrites(*hashable)


class Stored:
    """A session, and which of its records are on disk."""

    def __init__(self, session: Session, row: int) -> None:
        self.session, self.row = session, row
        self.version = 0
        self.head = b""
        self.size = 0
        self._ids: dict[Record, int] = {}
        self._sizes: dict[int, int] = {}
        self._next_id = 1

    @classmethod
    def load(cls, name: str, row: int, head: bytes, rows: list[tuple[int, bytes]]) -> "Stored":
        """`rows` come in order of id, so each refers only to earlier ones."""
        records: dict[int, Any] = {}
        for number, data in rows:
            kind, values = unpack(data)
            if kind == "Pin":
                values[2:] = map(_rewrites, values[2:])
            elif kind == "Thread":
                values[:3] = records[values[0]], records[values[1]], [records[n] for n in values[2]]
            kinds = {"Pin": Pin, "Tools": Tools, "Update": Update, "Thread": Thread}
            records[number] = kinds[kind](*values)
        state = unpack_head(head)
        state["threads"] = [records[number] for number in state["threads"]]
        state["frozen_pin"] = state["frozen_pin"] and records[state["frozen_pin"]]
        state["frozen"] = Frozen(*state["frozen"])
        stored = cls(Session(name, **state), row)
        stored.head = head
        stored._ids = {record: number for number, record in records.items()}
        stored._sizes = {number: len(data) for number, data in rows}
        stored.size = sum(stored._sizes.values())
        stored._next_id = max(records, default=0) + 1
        return stored

    def dump(self) -> tuple[bytes, list[tuple[int, bytes]]]:
        """The session's own row, and the records that are not yet on disk."""
        session = self.session
        new: list[tuple[int, bytes]] = []
        head = {
            "enabled": session.enabled,
            "threads": [self._id(thread, new) for thread in session.threads],
            "left_behind": session.left_behind,
            "frozen_pin": session.frozen_pin and self._id(session.frozen_pin, new),
            "frozen": _values(session.frozen),
            "last_turn": session.last_turn,
            "requests": session.requests,
            "withdrawn": session.withdrawn,
            "totals": dict(session.totals),
        }
        return pack(head), new

    def _id(self, record: Record, new: list[tuple[int, bytes]]) -> int:
        if record in self._ids:
            return self._ids[record]
        values = _values(record)
        if isinstance(record, Pin):
            values[2:] = map(_values, values[2:])
        elif isinstance(record, Thread):
            updates = [self._ids.get(update) or self._id(update, new) for update in record.updates]
            values[:3] = self._id(record.pin, new), self._id(record.tools, new), updates
        number = self._ids[record] = self._next_id
        self._next_id += 1
        new.append((number, data := pack([type(record).__name__, values])))
        self._sizes[number] = len(data)
        self.size += len(data)
        return number

    def drop_unused(self) -> Iterator[int]:
        """The ids of records that nothing refers to any more."""
        used: set[object] = {self.session.frozen_pin}
        for thread in self.session.threads:
            used.update((thread, thread.pin, thread.tools), thread.updates)
        for record in self._ids.keys() - used:
            number = self._ids.pop(record)
            self.size -= self._sizes.pop(number)
            yield number
