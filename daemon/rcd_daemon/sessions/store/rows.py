"""A session as rows of named fields. A field at its default is left out.

Pins, tools, updates and full runs of history are named by their content, so each is written once
and shared by the branches that have it.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import compress
from operator import ne
from typing import Any, NamedTuple, TypeVar

from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from ..engine.conversation import Mark, Tool
from ..engine.hashing import DIGEST_SIZE, digest_bytes
from ..engine.prompt.facts import Trend
from ..engine.prompt.view import Style
from ..engine.state import (
    Branch,
    Estimate,
    Evidence,
    FreezeState,
    Habits,
    Pin,
    Remedy,
    Retry,
    SessionState,
    ToolSet,
    Turn,
    Update,
    Usage,
)
from .contract import HEAD

_RUN = 128 * DIGEST_SIZE
_REQUIRED = object()
_TURN_PARTS = {"usage": Usage, "estimate": Estimate, "remedy": Remedy}
_SQUEEZED = b"\xc1"  # the one byte that opens no MessagePack value
_CHANGING = (HEAD, "branch ")

Fields = dict[str, Any]
T = TypeVar("T")


@cache
def _defaults(kind: type[NamedTuple]) -> list[object]:
    return [kind._field_defaults.get(name, _REQUIRED) for name in kind._fields]


def _fields(record: NamedTuple, **instead: Any) -> Fields:
    """`instead` has the stored form of the fields that hold other records."""
    is_set = map(ne, record, _defaults(type(record)))
    fields = dict(compress(zip(record._fields, record, strict=True), is_set))
    for name in instead.keys() & fields.keys():
        fields[name] = instead[name]
    return fields


def _each(records: Iterable[NamedTuple]) -> list[Fields]:
    return list(map(_fields, records))


def _tool_set_fields(tools: ToolSet) -> Fields:
    return _fields(tools, tools=_each(tools.tools))


def _update_fields(update: Update) -> Fields:
    return _fields(update, added_tools=_each(update.added_tools))


def _pin_fields(pin: Pin) -> Fields:
    return _fields(pin, cuts=_each(pin.cuts), asked=_fields(pin.asked), style=_fields(pin.style))


def pack_turn(turn: Turn) -> bytes:
    parts = {name: _fields(part) for name in _TURN_PARTS if (part := getattr(turn, name))}
    return pack(_fields(turn, kept_warm=_each(turn.kept_warm), **parts))


def unpack_turn(data: bytes) -> Turn:
    fields = unpack(data)
    fields["kept_warm"] = [Usage(**usage) for usage in fields.get("kept_warm", ())]
    parts = {name: kind(**fields[name]) for name, kind in _TURN_PARTS.items() if name in fields}
    return Turn(**fields | parts)


class Rows:
    """Turns a session into rows, and packs only what is not among the `stored` ones."""

    def __init__(self, stored: Mapping[str, int], branches: Mapping[int, tuple[Branch, list[str]]]):
        self._stored, self._known = stored, branches
        self.new: dict[str, bytes] = {}
        self.used: set[str] = {HEAD}
        self.branches: dict[int, tuple[Branch, list[str]]] = {}  # and the rows of each

    def add_session(self, session: SessionState) -> None:
        pin = session.frozen.pin
        frozen = _fields(session.frozen, pin=pin and self._pin(pin))
        turns = [self._branch(branch) for branch in session.branches]
        head = _fields(session, frozen=frozen, retries=_each(session.retries))
        self.new[HEAD] = pack(head | {"branches": turns})

    def _fixed(self, key: str, fields: Callable[[T], object], value: T) -> str:
        if key not in self._stored and key not in self.new:
            self.new[key] = pack(fields(value))
        self.used.add(key)
        return key

    def _pin(self, pin: Pin) -> str:
        return self._fixed(f"pin {pin.id}", _pin_fields, pin)

    def _branch(self, branch: Branch) -> int:
        known, keys = self._known.get(branch.turn, (None, []))
        if known is not branch:
            fixed, history = self._fixed, branch.history
            pin = self._pin(branch.pin)
            tools = fixed(f"tools {branch.tools.id}", _tool_set_fields, branch.tools)
            updates = [f"update {update.id}" for update in branch.updates]
            for key, update in zip(updates, branch.updates, strict=True):
                if key not in self._stored:  # which saves a long session hundreds of calls
                    fixed(key, _update_fields, update)
            runs = [fixed(_run_key(run), bytes, run) for run in _runs(history)]
            keys = [f"branch {branch.turn}", pin, tools, *updates, *runs]
            fields = _fields(
                branch,
                pin=pin,
                tools=tools,
                updates=updates,
                history={"runs": runs, "rest": history[len(runs) * _RUN :]},
                trends={key: _fields(trend) for key, trend in branch.trends.items()},
                habits=_fields(branch.habits),
                evidence=_fields(branch.evidence),
                marks=_each(branch.marks),
            )
            self.new[keys[0]] = pack(fields)
        self.used.update(keys)
        self.branches[branch.turn] = branch, keys
        return branch.turn


def unpack_head(data: bytes) -> SessionState:
    """A session's own fields, without its pins and branches."""
    return SessionState(**unpack(data) | {"branches": (), "frozen": FreezeState(), "retries": ()})


def squeezed(row: bytes) -> bytes:
    """A store serves nobody else while it writes, so a huge row is first made smaller."""
    return _SQUEEZED + zlib.compress(row, 1) if len(row) > MEBIBYTE else row


def expanded(row: bytes) -> bytes:
    return zlib.decompress(row[1:]) if row.startswith(_SQUEEZED) else row


def is_fixed(key: str) -> bool:
    return not key.startswith(_CHANGING)


def fixed_rows(session: SessionState) -> dict[str, object]:
    """The rows that are named by their content, as they are when unpacked."""
    pins = [branch.pin for branch in session.branches] + [session.frozen.pin]
    rows: dict[str, object] = {f"pin {pin.id}": pin for pin in pins if pin}
    for branch in session.branches:
        rows[f"tools {branch.tools.id}"] = branch.tools
        rows |= {f"update {update.id}": update for update in branch.updates}
        rows |= {_run_key(run): run for run in _runs(branch.history)}
    return rows


def _runs(history: bytes) -> list[bytes]:
    return [history[at : at + _RUN] for at in range(0, len(history) - _RUN + 1, _RUN)]


def _run_key(digests: bytes) -> str:
    return f"history {digest_bytes(digests).hex()}"


def unpack_session(rows: Mapping[str, bytes], fixed: Mapping[str, object]) -> SessionState:
    made: dict[str, Any] = dict(fixed)

    def row(key: str) -> Any:
        if key not in made:
            made[key] = _READERS[key.partition(" ")[0]](unpack(rows[key]))
        return made[key]

    def branch(fields: Fields) -> Branch:
        history = fields["history"]
        parts = {
            "pin": row(fields["pin"]),
            "tools": row(fields["tools"]),
            "updates": [row(key) for key in fields["updates"]],
            "history": b"".join(map(row, history["runs"])) + history["rest"],
            "trends": {key: Trend(**trend) for key, trend in fields.get("trends", {}).items()},
            "habits": Habits(**fields.get("habits", {})),
            "evidence": Evidence(**fields.get("evidence", {})),
            "marks": [Mark(**mark) for mark in fields.get("marks", ())],
        }
        return Branch(**fields | parts)

    head = unpack(rows[HEAD])
    frozen = head.get("frozen", {})
    parts = {
        "branches": [branch(unpack(rows[f"branch {turn}"])) for turn in head["branches"]],
        "frozen": FreezeState(**frozen | {"pin": frozen.get("pin") and row(frozen["pin"])}),
        "retries": [Retry(**retry) for retry in head.get("retries", ())],
    }
    return SessionState(**head | parts)


def _style(fields: Fields) -> Style:
    return Style(**fields)._replace(specific=tuple(fields.get("specific", ())))


def _pin(fields: Fields) -> Pin:
    cuts = [Mark(**cut) for cut in fields.get("cuts", ())]
    return Pin(**fields)._replace(
        asked=_style(fields["asked"]), style=_style(fields["style"]), cuts=cuts
    )


def _tools(fields: Fields, name: str) -> Fields:
    return fields | {name: [Tool(**tool) for tool in fields.get(name, ())]}


_READERS: dict[str, Callable[[Any], object]] = {
    "pin": _pin,
    "tools": lambda fields: ToolSet(**_tools(fields, "tools")),
    "update": lambda fields: Update(**_tools(fields, "added_tools")),
    "history": bytes,
}
