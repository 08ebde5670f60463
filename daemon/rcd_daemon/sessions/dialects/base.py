"""What all APIs share: tools, a system prompt, then messages made of blocks.

The defaults spell things as OpenAI's chat API does, and each dialect overrides what it spells
otherwise.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from rcd_protocol.edits import Draft

from ..engine.conversation import Carrier, Speaker, Trait
from ..engine.state import Update

Json = dict[str, Any]
Path = list[str | int]

MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint")
SYSTEM_ROLES = ("system", "developer")


class NotUnderstood(Exception):
    """The body is to pass through as it is. The message says why."""


class Holder(NamedTuple):
    """A place in the body that holds system text, as a string or as blocks."""

    path: Path
    place: str  # its name in a prompt's layout
    whole: Path  # what to delete if no text is left in it
    takes_blocks: bool = True


def markers_of(block: Json) -> Json:
    return {key: block[key] for key in MARKER_KEYS if block.get(key) is not None}


def unmarked(block: Json) -> Json:
    return {key: value for key, value in block.items() if key not in MARKER_KEYS}


class Dialect(Draft):
    """A request under edit. A position counts the messages that follow the system prompt."""

    api: ClassVar[str]
    messages_key: ClassVar[str] = "messages"
    content_key: ClassVar[str] = "content"
    text_type: ClassVar[str | None] = "text"
    # Whether rcd's text joins the host's block. Some servers take only strings, and hosts switch
    # a message between a string and one block, so both forms must grow into the same text.
    joins_text: ClassVar[bool] = True
    cache_fields: ClassVar[bool] = False  # whether it has OpenAI's prompt_cache_* fields
    hides_usage_in_streams: ClassVar[bool] = False  # unless it is asked for
    markers_are_limited: ClassVar[bool] = False  # whether a fifth marker is refused
    settings: ClassVar[tuple[str, ...]] = ()  # fields whose change also costs the cache

    def __init__(self, original: Json, url: str, headers: Mapping[str, str] | None) -> None:
        super().__init__(original)
        self.url, self.headers = url, headers
        self.new_headers: dict[str, str] = {}
        messages = self.messages if self.messages_key in self.body else None
        if not isinstance(messages, list) or set(map(type, messages)) != {dict}:
            raise NotUnderstood(f"{self.messages_key} is not a list of messages")
        others = (
            n for n, message in enumerate(messages) if message.get("role") not in SYSTEM_ROLES
        )
        self.lead = next(others, len(messages))

    def copy(self) -> Self:
        """A draft of the same body, so that this one stays as it is."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        Draft.__init__(twin, self.body)
        twin.new_headers = {}
        return twin

    @classmethod
    def model_of(cls, body: Json, url: str) -> str:
        return str(body.get("model") or "")

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = self.body[self.messages_key]
        return messages

    def at(self, path: Sequence[str | int]) -> Any:
        """The value at a path, or None if a map on the way lacks it."""
        value: Any = self.body
        for step in path:
            if type(step) is int:
                value = value[step]
            elif type(value) is dict:
                value = value.get(step)
            else:
                return None
        return value

    # Blocks

    def block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text} if self.text_type else {"text": text}

    def is_text(self, block: object) -> bool:
        return (
            type(block) is dict
            and type(block.get("text")) is str
            and block.get("type") == self.text_type
        )

    def blocks(self, content: object) -> list[Any]:
        return (
            [self.block(content)]
            if type(content) is str
            else content
            if type(content) is list
            else []
        )

    def splice(self, path: Path, index: int, blocks: list[Json]) -> None:
        """Puts blocks in the place of one. Its neighbours, which may be pictures, are not sent."""
        if type(self.at(path)) is str:
            self.edit("set", path, blocks)
            return
        self.edit("set", [*path, index], blocks[0])
        for offset, block in enumerate(blocks[1:], 1):
            self.edit("insert", [*path, index + offset], block)

    def parts_of(self, message: Json) -> list[Json]:
        content = message.get(self.content_key)
        return [block for block in content if type(block) is dict] if type(content) is list else []

    def content_path(self, index: int) -> Path:
        return [self.messages_key, index, self.content_key]

    # What the body says

    def holders(self) -> Iterator[Holder]:
        for n, message in enumerate(self.messages[: self.lead]):
            if message.get(self.content_key) is not None:
                yield Holder(self.content_path(n), f"{message['role']} {n}", [self.messages_key, n])

    def texts_of(self, position: int) -> list[str]:
        content = self.messages[self.lead + position].get(self.content_key)
        return [block["text"] for block in self.blocks(content) if self.is_text(block)]

    def speaker(self, message: Json) -> Speaker:
        role = message.get("role")
        if role in SYSTEM_ROLES:
            return Speaker.SYSTEM
        return Speaker.USER if role == "user" else Speaker.MODEL

    def traits(self, message: Json) -> Trait:
        return Trait(0)

    def call_ids(self, message: Json) -> Sequence[object]:
        """The ids of the calls that a tool's message answers."""
        return ()

    def output_limit(self) -> object:
        return self.body.get("max_tokens")

    def previous_response(self) -> str:
        """The id of the response that a chained request follows."""
        return ""

    def flags(self) -> dict[str, bool]:
        """Those of a `Conversation`'s flags that hold."""
        return {}

    # Tools

    def tools_path(self) -> Path:
        return ["tools"]

    def tool_name(self, tool: Json) -> str:
        inner = tool.get(str(tool.get("type")))
        name = inner.get("name") if isinstance(inner, dict) else None
        return str(name or tool.get("name") or tool.get("server_label") or tool.get("type"))

    def is_function(self, tool: Json) -> bool:
        """Whether a tool is only a description, which the model always sees."""
        return tool.get("type") in ("function", "custom") and not tool.get("defer_loading")

    def narrow_tools(self, tools: list[Json]) -> None:
        """Lets the model call only these. Asked only of a body whose flags allow it."""
        raise NotImplementedError

    # Updates

    def fits(self, position: int, carrier: Carrier) -> bool:
        """Whether an update may follow the first `position` messages."""
        index = self.lead + position
        message, following = self.messages[index - 1], self.messages[index : index + 1]
        speaker = self.speaker(message)
        if speaker not in (Speaker.USER, Speaker.TOOL):
            return False
        if carrier == "user":
            return speaker == Speaker.USER and bool(
                self.blocks(message.get(self.content_key) or None)
            )
        if carrier == "result":
            return speaker == Speaker.TOOL and self.result_path(index - 1) is not None
        return not any(self.speaker(later) == Speaker.TOOL for later in following)

    def result_path(self, index: int) -> Path | None:
        """The text or blocks of a tool's result, if rcd's text may follow them."""
        is_plain = type(self.messages[index].get(self.content_key)) in (str, list)
        return self.content_path(index) if is_plain else None

    def first_words(self, blocks: list[Any]) -> int:
        """Where the user's own blocks begin."""
        return 0

    def later_messages(self, updates: list[Update]) -> list[Json]:
        """The messages that carry the system and tool updates of one position."""
        role = self.messages[0]["role"] if self.lead else "system"
        text = "\n\n".join(update.text for update in updates if update.text)
        return [{"role": role, self.content_key: text}] if text else []

    # Cache markers

    def is_marker(self, block: object) -> bool:
        """Whether a block is nothing but a cache marker."""
        return False

    def marker_in(self, block: object) -> tuple[str, Json] | None:
        if type(block) is dict:
            for key in MARKER_KEYS:
                if type(block.get(key)) is dict:
                    return key, block[key]
        return None

    def marker(self, is_breakpoint: bool, is_long: bool) -> Json:
        if is_breakpoint:
            return {"prompt_cache_breakpoint": {"mode": "explicit"}}
        return {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if is_long else {})}

    def marked(self, block: Json, marker: Json) -> list[Json]:
        """What stands for a block once it is marked."""
        return [block if markers_of(block) else block | marker]

    def takes_marker(self, block: object, marker: Json) -> bool:
        return self.is_text(block) and bool(block["text"].strip())  # type: ignore[index]

    def markable_path(self, index: int, marker: Json) -> Path | None:
        is_output = self.speaker(self.messages[index]) == Speaker.MODEL
        return (
            None if is_output and "prompt_cache_breakpoint" in marker else self.content_path(index)
        )
