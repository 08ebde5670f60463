"""From a body to what the engine is told of it."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from cachetools import LRUCache

from rcd_protocol.errors import LimitExceeded
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack
from rcd_protocol.methods.sessions import PROMPT_CHARACTERS, PROMPT_LINES

from ..engine.conversation import Area, Conversation, Mark, Tool, Trait
from ..engine.hashing import digest, digest_bytes
from ..engine.prompt.view import Prompt
from ..record import Record
from .base import Dialect, Json, NotUnderstood, Path, unmarked
from .history import Hashed

_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
_WORDS = re.compile(rb"[A-Za-z0-9_]+")
_IS_MARKED = bytes(traits & Trait.MARKED.value for traits in range(256))


def _size_of(tools: list[Tool]) -> int:
    return sum(tool.size for tool in tools) + 1000


# A host sends the same list on every request.
_described: LRUCache[tuple[str, bytes], list[Tool]] = LRUCache(2 * MEBIBYTE, _size_of)


class HostMarker(Record):
    mark: Mark
    block: Path  # empty for the body itself
    key: str
    ttl: object


def within_limit(prompt: Prompt) -> Prompt:
    characters = sum(map(len, prompt.parts))
    lines = len(prompt.parts) + sum(part.count("\n") for part in prompt.parts)
    if characters > PROMPT_CHARACTERS or lines > PROMPT_LINES:
        raise LimitExceeded(
            f"a system prompt may have {PROMPT_CHARACTERS:,} characters "
            f"and {PROMPT_LINES:,} lines at most"
        )
    return prompt


class Reading:
    """A body, as it was before any edit."""

    def __init__(self, dialect: Dialect, endpoint: str, model: str, earlier: Hashed | None) -> None:
        self.dialect = self._blank = dialect
        self.holders = list(dialect.holders())
        prompt = within_limit(self._prompt())
        self.hashed = Hashed(dialect, earlier)
        self.tools_path = dialect.tools_path()
        listed = dialect.at(self.tools_path) or []
        if type(listed) is not list or any(type(tool) is not dict for tool in listed):
            raise NotUnderstood("the tools are not a list of tools")
        self.listed_tools: list[Json] = [unmarked(t) for t in listed if not dialect.is_marker(t)]
        # Some APIs take tools in items among the leading system messages too.
        items = [message.get("tools") for message in dialect.messages[: dialect.lead]]
        self._leading_tools = [tools for tools in items if tools and tools is not listed]
        self._tools_digest = digest([self.listed_tools, self._leading_tools])
        self.markers = self._markers_given = list(self._markers(listed))
        body = dialect.body
        self.conversation = Conversation(
            dialect.api,
            endpoint,
            model,
            prompt,
            self.hashed.history,
            self._tools_digest,
            lambda: self.tools,
            dialect.fits,
            self._texts_of,
            [marker.mark for marker in self.markers],
            {name: digest(body[name]) for name in dialect.settings if self._is_setting(name)},
            self._ttl(self.markers),
            self._ttl([m for m in self.markers[-1:] if m.mark.area == Area.MESSAGES]),
            dialect.output_limit(),
            first_message=dialect.lead,
            **dialect.flags(),
        )

    @property
    def size(self) -> int:
        """Of the messages and the prompt, in bytes."""
        return self.hashed.bytes + sum(map(len, self.conversation.prompt.parts))

    def start_again(self) -> None:
        """Forgets all edits."""
        self.dialect = self._blank.copy()
        self.markers = self._markers_given

    def _prompt(self) -> Prompt:
        dialect, prompt = self.dialect, Prompt([], [])
        for holder in self.holders:
            content = dialect.at(holder.path)
            blocks = [block for block in dialect.blocks(content) if not dialect.is_marker(block)]
            if type(content) not in (str, list) or not all(map(dialect.is_text, blocks)):
                raise NotUnderstood("the system prompt is not text")
            prompt.parts += [block["text"] for block in blocks]
            prompt.layout += [holder.place] * len(blocks)
        return prompt

    def _is_setting(self, name: str) -> bool:
        value = self.dialect.body.get(name)
        # A choice among the same tools is made for keeping the cache.
        is_narrowing = type(value) is dict and value.get("type") == "allowed_tools"
        return value is not None and not is_narrowing and (name, value) != ("tool_choice", "auto")

    def _ttl(self, markers: list[HostMarker]) -> float | None:
        asked = [marker.ttl for marker in markers]
        asked += map(self.dialect.at, (["prompt_cache_options", "ttl"], ["prompt_cache_retention"]))
        return max((_SECONDS[ttl] for ttl in map(str, asked) if ttl in _SECONDS), default=None)

    def _texts_of(self, position: int) -> list[str]:
        dialect = self._blank
        content = dialect.messages[dialect.lead + position].get(dialect.content_key)
        return [block["text"] for block in dialect.blocks(content) if dialect.is_text(block)]

    @cached_property
    def tools(self) -> list[Tool]:
        key = self.dialect.api, self._tools_digest
        if (tools := _described.get(key)) is None:
            tools = list(self._describe_tools())
            if _size_of(tools) < _described.maxsize:
                _described[key] = tools
        return tools

    def _describe_tools(self) -> Iterator[Tool]:
        dialect, names = self.dialect, set()
        for number, tool in enumerate([*self.listed_tools, *self._leading_tools]):
            is_listed = number < len(self.listed_tools)
            name = dialect.tool_name(tool) if is_listed else "the tools among the messages"
            is_function = is_listed and name not in names and dialect.is_function(tool)
            name += f" ({number})" * (name in names)
            names.add(name)
            packed = pack(tool)
            words = digest(sorted(_WORDS.findall(packed)))
            definition = tool if is_function else None
            yield Tool(
                name,
                _digest_in_any_order(tool),
                len(packed),
                words,
                definition,
                digest(packed),
            )

    def _markers(self, tools: list[Any]) -> Iterator[HostMarker]:
        """The host's cache markers, in the order in which a provider reads them."""
        dialect, history = self.dialect, self.hashed.history
        for n, tool in enumerate(tools):
            yield from self._markers_in(tool, [*self.tools_path, n], Mark(Area.TOOLS), 0)
        part = -1
        for holder in self.holders:
            for n, block in enumerate(dialect.blocks(dialect.at(holder.path))):
                part += not dialect.is_marker(block)
                yield from self._markers_in(block, [*holder.path, n], Mark(Area.PROMPT, part), 0)
            if len(holder.whole) == 2:
                message = dialect.at(holder.whole)
                yield from self._markers_in(message, holder.whole, Mark(Area.PROMPT, part), 0)
        marked, position = history.traits.translate(_IS_MARKED), 0
        while position := marked.find(Trait.MARKED.value, position) + 1:
            index = dialect.lead + position - 1
            path: Path = [dialect.messages_key, index]
            yield from self._markers_in(
                dialect.messages[index], path, Mark(Area.MESSAGES, position), 2
            )
        yield from self._markers_in(dialect.body, [], Mark(Area.MESSAGES, len(history)), 0)

    def _markers_in(self, block: Any, path: Path, mark: Mark, depth: int) -> Iterator[HostMarker]:
        for key in ("content", "output") if depth and type(block) is dict else ():
            for n, inner in enumerate(block[key] if type(block.get(key)) is list else ()):
                yield from self._markers_in(inner, [*path, key, n], mark, depth - 1)
        if found := self.dialect.marker_in(block):
            yield HostMarker(mark, path, found[0], found[1].get("ttl"))


def _digest_in_any_order(tool: object) -> bytes:
    try:
        return digest_bytes(json.dumps(tool, sort_keys=True).encode())
    except (TypeError, ValueError, RecursionError):  # not JSON, so its order is left to count
        return digest(tool)
