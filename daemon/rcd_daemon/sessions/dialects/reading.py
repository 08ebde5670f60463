"""From a body to what the engine is told of it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rcd_protocol.errors import LimitExceeded
from rcd_protocol.methods.sessions import PROMPT_CHARACTERS, PROMPT_LINES

from ..engine.conversation import Area, Conversation, Mark, Trait
from ..engine.hashing import digest
from ..engine.prompt.view import Prompt
from .base import Dialect, NotUnderstood, Path
from .history import Hashed
from .tool_list import ToolList

_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
_IS_MARKED = bytes(traits & Trait.MARKED.value for traits in range(256))


class HostMarker(NamedTuple):
    mark: Mark
    block: Path  # empty for the body itself
    key: str
    ttl: object


class Digested(NamedTuple):
    """The parts of a reading that the next request may share. They do not keep the body alive."""

    prompt: Prompt
    hashed: Hashed
    tools: ToolList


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

    def __init__(
        self, dialect: Dialect, endpoint: str, model: str, earlier: Digested | None
    ) -> None:
        """What is the same as in the `earlier` one is not worked out again."""
        self.dialect = self._blank = dialect
        self.holders = list(dialect.holders())
        prompt, known = self._prompt(), earlier.prompt if earlier else Prompt([])
        prompt = known if prompt == known else within_limit(prompt)
        self.hashed = Hashed(dialect, earlier.hashed if earlier else None)
        self.tools = (
            earlier.tools if earlier and earlier.tools.is_of(dialect) else ToolList(dialect)
        )
        self.markers = self._markers_given = list(self._markers())
        body = dialect.body
        settings = filter(self._is_setting, filter(body.__contains__, dialect.settings))
        self.conversation = Conversation(
            dialect.api,
            endpoint,
            model,
            prompt,
            self.hashed.history,
            self.tools.digest,
            self.tools.tools,
            dialect.fits,
            dialect.texts_of,
            [marker.mark for marker in self.markers],
            {name: digest(body[name]) for name in settings},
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

    @property
    def digested(self) -> Digested:
        return Digested(self.conversation.prompt, self.hashed, self.tools)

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

    def _markers(self) -> Iterator[HostMarker]:
        """The host's cache markers, in the order in which a provider reads them."""
        dialect, history = self.dialect, self.hashed.history
        for n, tool in self.tools.marked:
            yield from self._markers_in(tool, [*self.tools.path, n], Mark(Area.TOOLS), 0)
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
