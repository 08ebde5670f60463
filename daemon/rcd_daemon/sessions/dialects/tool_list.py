"""A request's tools, as the engine is told of them."""

import json
import re
from collections.abc import Iterator
from operator import is_

from cachetools import LRUCache

from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack

from ..engine.conversation import Tool
from ..engine.hashing import digest, digest_bytes
from .base import Dialect, Json, NotUnderstood, unmarked

_WORDS = re.compile(rb"[A-Za-z0-9_]+")


def _size_of(tools: list[Tool]) -> int:
    return sum(tool.size for tool in tools) + 1000


# A host's conversations all have the same list.
_described: LRUCache[tuple[str, bytes], list[Tool]] = LRUCache(2 * MEBIBYTE, _size_of)


class ToolList:
    def __init__(self, dialect: Dialect) -> None:
        self._api, self._sources = dialect.api, _sources(dialect)
        self.path = dialect.tools_path()
        given, *items = self._sources
        given = given or []
        if type(given) is not list or any(type(tool) is not dict for tool in given):
            raise NotUnderstood("the tools are not a list of tools")
        self.listed: list[Json] = [unmarked(t) for t in given if not dialect.is_marker(t)]
        self.marked = [(n, tool) for n, tool in enumerate(given) if dialect.marker_in(tool)]
        leading = [tools for tools in items if tools and tools is not given]
        packed = pack([self.listed, leading])
        self.digest, self.bytes = digest_bytes(packed), len(packed)
        key = dialect.api, self.digest
        self.tools = _described.get(key) or list(_describe(dialect, self.listed, leading))
        if key not in _described and _size_of(self.tools) < _described.maxsize:
            _described[key] = self.tools

    def is_of(self, dialect: Dialect) -> bool:
        """Whether a body has the very objects that this was read from."""
        sources = _sources(dialect)
        is_alike = (self._api, self.path) == (dialect.api, dialect.tools_path())
        same_number = len(sources) == len(self._sources)
        return is_alike and same_number and all(map(is_, sources, self._sources))


def forget_all() -> None:
    _described.clear()


def _sources(dialect: Dialect) -> list[object]:
    """Some APIs take tools in items among the leading system messages too."""
    items = [message.get("tools") for message in dialect.messages[: dialect.lead]]
    return [dialect.at(dialect.tools_path()), *items]


def _describe(dialect: Dialect, listed: list[Json], leading: list[object]) -> Iterator[Tool]:
    names = set()
    for number, tool in enumerate([*listed, *leading]):
        own = listed[number] if number < len(listed) else None
        name = "the tools among the messages" if own is None else dialect.tool_name(own)
        is_function = own is not None and name not in names and dialect.is_function(own)
        name += f" ({number})" * (name in names)
        names.add(name)
        packed = pack(tool)
        words = digest(sorted(_WORDS.findall(packed)))
        definition = own if is_function else None
        yield Tool(name, _digest_in_any_order(tool), len(packed), words, definition, digest(packed))


def _digest_in_any_order(tool: object) -> bytes:
    try:
        return digest_bytes(json.dumps(tool, sort_keys=True).encode())
    except (TypeError, ValueError, RecursionError):  # not JSON, so its order is left to count
        return digest(tool)
