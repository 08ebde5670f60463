"""What the three APIs share: a system prompt, then a list of messages made of blocks."""

from collections.abc import Iterator
from typing import Any, ClassVar

from rcd_protocol.edits import Draft

from ..prompt.rewrites import Prompt

Json = dict[str, Any]
Path = list[str | int]

MARKERS = ("cache_control", "prompt_cache_breakpoint")
SYSTEM_ROLES = ("system", "developer")


class NotUnderstood(Exception):
    """The body is to pass through as it is. The message says why."""


class Chained(NotUnderstood):
    """The provider holds the conversation's history."""


def markers_of(holder: Json) -> Json:
    return {key: holder[key] for key in MARKERS if holder.get(key) is not None}


def unmarked(holder: Json) -> Json:
    return {key: value for key, value in holder.items() if key not in MARKERS}


class Body(Draft):
    """A request under edit. A position counts the messages that follow the system prompt."""

    api: ClassVar[str]
    messages_key: ClassVar[str] = "messages"
    prompt_key: ClassVar[str | None] = None  # a top-level field that holds system text
    text_type: ClassVar[str] = "text"

    def __init__(self, original: Json) -> None:
        super().__init__(original)
        self.model = str(original.get("model") or "")
        messages = self._read_messages()
        if not isinstance(messages, list) or set(map(type, messages)) != {dict}:
            raise NotUnderstood(f"{self.messages_key} is not a list of messages")
        self.lead = next(
            (n for n, message in enumerate(messages) if message.get("role") not in SYSTEM_ROLES),
            len(messages),
        )
        self.system_role = messages[0]["role"] if self.lead else "system"
        slots = list(self._system_slots())
        self._slots = [path for path, _, _ in slots]
        self.prompt = Prompt([text for _, text, _ in slots], [place for _, _, place in slots])

    def _read_messages(self) -> Any:
        return self.body.get(self.messages_key)

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = self.body[self.messages_key]
        return messages

    def at(self, path: Path) -> Any:
        value: Any = self.body
        for step in path:
            value = value[step]
        return value

    def block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def is_text(self, block: object) -> bool:
        return (
            isinstance(block, dict)
            and block.get("type") == self.text_type
            and isinstance(block.get("text"), str)
        )

    # The system prompt

    def _system_slots(self) -> Iterator[tuple[Path, str, str]]:
        """Each piece of system text: its string or block, its text, and the place it fills."""
        holders: list[tuple[Path, Any, str]] = [
            ([self.messages_key, n, "content"], message.get("content"), f"{message['role']} {n}")
            for n, message in enumerate(self.messages[: self.lead])
        ]
        if self.prompt_key and self.body.get(self.prompt_key):
            holders.insert(0, ([self.prompt_key], self.body[self.prompt_key], self.prompt_key))
        for path, content, place in holders:
            if isinstance(content, str):
                yield path, content, place
            elif isinstance(content, list) and all(map(self.is_text, content)):
                yield from (([*path, n], block["text"], place) for n, block in enumerate(content))
            else:
                raise NotUnderstood("the system prompt is not text")

    def set_system(self, parts: list[str]) -> None:
        """Puts `parts` in the prompt's places, and removes the places that they leave empty."""
        carried: Json = {}
        for n, path in reversed(list(enumerate(self._slots))):
            text = parts[n] if n < len(parts) else None
            is_block = isinstance(path[-1], int)
            if text is None or (not text.strip() and text != self.prompt.parts[n]):
                carried = carried or (markers_of(self.at(path)) if is_block else {})
                self._remove_slot(path)
                continue
            if text != self.prompt.parts[n]:
                self.edit("set", [*path, "text"] if is_block else path, text)
            if carried and path != ["instructions"]:
                self.mark(path[:-1] if is_block else path, carried)
                carried = {}

    def _remove_slot(self, path: Path) -> None:
        if isinstance(path[-1], int):
            if len(self.at(path[:-1])) > 1:
                self.edit("delete", path)
                return
            path = path[:-1]
        self.edit("delete", path[:2])
        if path[0] == self.messages_key:
            self.lead -= 1

    def mark(self, content_path: Path, markers: Json) -> bool:
        """Puts cache markers on the last block that can carry one, unless it has its own."""
        content = self.at(content_path)
        if isinstance(content, str) and content:
            self.edit("set", content_path, [self.block(content) | markers])
            return True
        for n, block in reversed(list(enumerate(content if isinstance(content, list) else []))):
            if not isinstance(block, dict) or block.get("text") == "":
                continue
            if "thinking" not in str(block.get("type")):
                if not markers_of(block):
                    for key, marker in markers.items():
                        self.edit("set", [*content_path, n, key], marker)
                return True
        return False

    # Updates

    def is_tool_result(self, message: Json) -> bool:
        """Whether a message is a tool's result, which no user text may be put into."""
        return False

    def takes_update(self, position: int, role: str, *, after_tools: bool) -> bool:
        """Whether an update in this role may follow the first `position` messages."""
        index = self.lead + position
        message = self.messages[index - 1]
        if any(map(self.is_tool_result, self.messages[index : index + 1])):
            return False
        if self.is_tool_result(message):
            return after_tools or role != "user"
        return message.get("role") == "user" and isinstance(message.get("content"), str | list)

    def add_update(self, position: int, role: str, text: str) -> None:
        index = self.lead + position
        if role == "user" and not self.is_tool_result(self.messages[index - 1]):
            self.append_text(index - 1, text)
        else:
            role = role if role == "user" else self.system_role
            self.edit("insert", [self.messages_key, index], {"role": role, "content": text})

    def append_text(self, index: int, text: str, separator: str = "\n\n") -> None:
        """Adds to a message's text.

        Some endpoints take only strings, and hosts switch a message between a string and one
        block as their cache markers move. Both forms must grow into the same text.
        """
        path: Path = [self.messages_key, index, "content"]
        content = self.messages[index]["content"]
        if isinstance(content, str):
            self.edit("set", path, content + separator + text)
        elif len(content) == 1 and self.is_text(content[0]):
            self.edit("set", [*path, 0, "text"], content[0]["text"] + separator + text)
        else:
            self.edit("insert", [*path, len(content)], self.block(text))

    # What kind of request this is

    def output_limit(self) -> object:
        keys = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[key] for key in keys if self.body.get(key) is not None), None)

    def has_signed_history(self) -> bool:
        """Whether the history holds blocks that are valid only behind the same prefix."""
        return any(message.get("thinking_blocks") for message in self.messages)
