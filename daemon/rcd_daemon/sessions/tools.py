"""Keeps tools in their first-seen order and key order. The schemas sent are the current ones."""

import re
from dataclasses import dataclass, field
from typing import Any

from rcd_protocol.messages import pack

from .hashing import digest
from .shapes.base import Body, Json, markers_of, unmarked

# Tools that have left keep their place in case they return, up to this many.
_ABSENT = 256
_DEPTH = 32
_WORDS = re.compile(rb"[A-Za-z0-9_]+")


@dataclass(eq=False, slots=True)
class Tools:
    """Holds names, keys and hashes but no values: a tool may carry a server's credentials."""

    given: bytes = b""  # hash of the host's own list
    rearranged: bool = False
    keys: dict[str, Any] = field(default_factory=dict)  # each tool's keys, in first-seen order
    sent: dict[str, list[bytes]] = field(default_factory=dict)  # hashes: exact, and of the words
    size: int = 0


def arrange(body: Body, before: Tools) -> Tools:
    """Puts the body's tools in order. Returns `before` itself if they are as they were."""
    tools = body.body.get("tools") or []
    given = digest(tools)
    if given == before.given and not before.rearranged:
        return before
    listed = isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)
    by_name = {_name(tool): unmarked(tool) for tool in tools} if listed else {}
    if not listed or len(by_name) < len(tools):
        return Tools(given, False, before.keys, {"tools": [given, given]})

    keys = dict(before.keys)
    for name in [name for name in keys if name not in by_name][_ABSENT:]:
        del keys[name]
    names = [name for name in keys | by_name if name in by_name]
    ordered = [_in_order(by_name[name], keys.get(name)) for name in names]
    packed = [pack(tool) for tool in ordered]
    rearranged = packed != [pack(tool) for tool in by_name.values()]
    if rearranged:
        # A marker closes the tools before it, so it stays at its position.
        marked = [tool | markers_of(was) for tool, was in zip(ordered, tools, strict=True)]
        body.edit("set", ["tools"], marked)
    if given == before.given:
        return before
    sent = {}
    for name, tool, data in zip(names, ordered, packed, strict=True):
        keys[name] = _keys(tool, _DEPTH)
        sent[name] = [digest(data), digest(sorted(_WORDS.findall(data)))]
    return Tools(given, rearranged, keys, sent, sum(map(len, packed)))


def change(before: Tools, after: Tools) -> str:
    """What a provider sees changed, in words; empty if nothing."""
    if before is after:
        return ""
    old, new = before.sent, after.sent
    edited = [name for name in new if name in old and new[name][0] != old[name][0]]
    kinds = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "edited": [name for name in edited if new[name][1] != old[name][1]],
        "reordered (same content, different order) inside": [
            name for name in edited if new[name][1] == old[name][1]
        ],
    }
    return "; ".join(f"{kind} {', '.join(names[:8])}" for kind, names in kinds.items() if names)


def _name(tool: Json) -> str:
    inner = tool.get(str(tool.get("type")))
    name = inner.get("name") if isinstance(inner, dict) else None
    return str(name or tool.get("name") or tool.get("server_label") or tool.get("type"))


def _keys(value: Any, depth: int) -> Any:
    if depth and isinstance(value, dict):
        return {key: _keys(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list):
        return [_keys(item, depth - 1) for item in value]
    return None


def _in_order(value: Any, keys: Any) -> Any:
    if isinstance(value, dict) and isinstance(keys, dict):
        return {k: _in_order(value[k], keys.get(k)) for k in keys | value if k in value}
    if isinstance(value, list) and isinstance(keys, list):
        paired = [_in_order(item, key) for item, key in zip(value, keys, strict=False)]
        return paired + value[len(keys) :]
    return value
