"""OpenAI Responses."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from ..engine.conversation import Speaker, Trait
from ..engine.state import Update
from .base import Holder, Json, Path
from .chat import OpenAIDialect

_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_TOOL_ITEMS = ("additional_tools", "configuration_update", "tool_search_output")


class Responses(OpenAIDialect):
    api = "openai-responses"
    messages_key = "input"
    text_type = "input_text"

    def __init__(self, original: Json, url: str, headers: Mapping[str, str] | None) -> None:
        # A string `input` is read as one message, and sent as one only if it has to change.
        self._is_string = type(original.get("input")) is str
        if self._is_string:
            original = original | {"input": [{"role": "user", "content": original["input"]}]}
        super().__init__(original, url, headers)
        self._is_chained = bool(
            original.get("previous_response_id") or original.get("conversation")
        )
        if self._is_chained:
            self.lead = 0  # its system messages follow those that the provider holds

    def edit(self, operation: str, path: Sequence[str | int], value: Any = None) -> None:
        if self._is_string and path[0] == "input":
            self._is_string = False
            super().edit("set", ["input"], self.messages)
        super().edit(operation, path, value)

    def holders(self) -> Iterator[Holder]:
        if self.body.get("instructions"):
            yield Holder(["instructions"], "instructions", ["instructions"], takes_blocks=False)
        yield from super().holders()

    def speaker(self, message: Json) -> Speaker:
        kind = str(message.get("type"))
        if kind.endswith(("_output", "_approval_response")):
            return Speaker.TOOL
        return Speaker.SYSTEM if kind in _TOOL_ITEMS else super().speaker(message)

    def traits(self, message: Json) -> Trait:
        changes_tools = message.get("type") in _TOOL_ITEMS and message.get("tools")
        return Trait.CHANGES_TOOLS if changes_tools else Trait(0)

    def call_ids(self, message: Json) -> Sequence[object]:
        return [message.get("call_id")]

    def previous_response(self) -> str:
        return str(self.body.get("previous_response_id") or self.body.get("conversation"))

    def flags(self) -> dict[str, bool]:
        is_digest = urlsplit(self.url).path.rstrip("/").endswith("/compact")
        flags = super().flags()
        return flags | {
            "is_stored": self.body.get("store") is not False and not is_digest,
            "is_chained": self._is_chained,
            "prompt_is_sent_anew": bool(self.body.get("instructions")) or not self.lead,
            "is_digest": is_digest,
            "has_cache_options": flags["has_cache_options"] or is_digest,
            # Most models refuse a choice that names an appended tool.
            "can_append_tools": type(self.body.get("tool_choice")) is not dict,
        }

    def tools_path(self) -> Path:
        """Pi and Codex declare all their tools in one item at the head of the input."""
        items = [n for n, item in enumerate(self.messages[: self.lead]) if item.get("tools")]
        is_only_list = len(items) == 1 and not self.body.get("tools")
        return ["input", items[0], "tools"] if is_only_list else super().tools_path()

    def narrow_tools(self, tools: list[Json]) -> None:
        if not self.flags()["is_digest"]:  # which calls no tool, and takes no choice
            super().narrow_tools(tools)

    def choice_among(self, tools: list[Json], mode: str) -> Json:
        named = [{"type": tool["type"], "name": self.tool_name(tool)} for tool in tools]
        return {"type": "allowed_tools", "mode": mode, "tools": named}

    def result_path(self, index: int) -> Path | None:
        item = self.messages[index]
        is_plain = item.get("type") in _TEXT_OUTPUTS and type(item.get("output")) in (str, list)
        return ["input", index, "output"] if is_plain else None

    def later_messages(self, updates: list[Update]) -> list[Json]:
        added = [tool.definition for update in updates for tool in update.added_tools]
        tools = [{"type": "additional_tools", "role": "developer", "tools": added}]
        said = super().later_messages(updates)
        # The Codex backend takes later instructions only from the developer.
        return tools * bool(added) + (
            said if self.lead else [m | {"role": "developer"} for m in said]
        )

    def takes_marker(self, block: object, marker: Json) -> bool:
        is_file = type(block) is dict and block.get("type") in ("input_image", "input_file")
        return is_file or super().takes_marker(block, marker)

    def markable_path(self, index: int, marker: Json) -> Path | None:
        if self.speaker(self.messages[index]) == Speaker.TOOL:
            return self.result_path(index)
        return super().markable_path(index, marker)
