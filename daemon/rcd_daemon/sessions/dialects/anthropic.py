"""Anthropic Messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from rcd_protocol.methods.sessions import BETA_HEADER

from ..engine.conversation import Carrier, Speaker, Trait
from ..engine.state import Update
from .base import Dialect, Holder, Json, Path

_INLINE_TOOLS = "inline-tools-2026-09-15"
_SIGNED = ("thinking", "redacted_thinking")
_UNMARKABLE = (*_SIGNED, "fallback", "mcp_tool_listing")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")


class Anthropic(Dialect):
    api = "anthropic"
    joins_text = False  # the cache matches whole blocks, so the host's stay as they are
    markers_are_limited = True
    settings = ("output_config", "service_tier", "speed", "thinking", "tool_choice")

    def holders(self) -> Iterator[Holder]:
        if self.body.get("system"):
            yield Holder(["system"], "system", ["system"])
        yield from super().holders()

    def _kinds(self, message: Json) -> list[object]:
        return [block.get("type") for block in self.parts_of(message)]

    def speaker(self, message: Json) -> Speaker:
        speaker = super().speaker(message)
        only_results = self._kinds(message)[-1:] == ["tool_result"]
        return Speaker.TOOL if speaker == Speaker.USER and only_results else speaker

    def traits(self, message: Json) -> Trait:
        kinds, traits = self._kinds(message), Trait(0)
        if any(kind in _SIGNED for kind in kinds):
            traits |= Trait.SIGNED
        if "tool_addition" in kinds or "tool_removal" in kinds:
            traits |= Trait.CHANGES_TOOLS
        return traits

    def call_ids(self, message: Json) -> Sequence[object]:
        return [block.get("tool_use_id") for block in self.parts_of(message)]

    def previous_response(self) -> str:
        return str(self.at(["thread", "previous_message_id"]))

    def flags(self) -> dict[str, bool]:
        thread, choice = self.at(["thread", "type"]), self.at(["tool_choice", "type"])
        return {
            "is_stored": thread is not None,
            "is_chained": thread == "continue",
            "is_echo": bool(self.body.get("fallback_credit_token")),
            "needs_markers": "claude" in str(self.body.get("model")),
            "can_append_tools": self.headers is not None and choice != "tool",
        }

    def is_function(self, tool: Json) -> bool:
        return tool.get("type") in (None, "custom") and not tool.get("defer_loading")

    def fits(self, position: int, carrier: Carrier) -> bool:
        if not super().fits(position, carrier):
            return False
        index = self.lead + position
        calls = self.parts_of(self.messages[index - 2]) if position > 1 else []
        # The result of a call that the provider's own code made is read by that code.
        if any(self._caller(block) not in (None, "direct") for block in calls):
            return False
        if carrier in ("user", "result"):
            return True
        answered = [block.get("tool_use_id") for block in calls]
        is_open = any(b.get("type") in _SERVER_CALLS and b.get("id") not in answered for b in calls)
        following = (self.speaker(message) for message in self.messages[index:])
        is_answered = next((s for s in following if s != Speaker.SYSTEM), Speaker.MODEL)
        return is_answered == Speaker.MODEL and not is_open

    @staticmethod
    def _caller(block: Json) -> object:
        caller = block.get("caller")
        return caller.get("type") if type(caller) is dict else None

    def result_path(self, index: int) -> Path | None:
        blocks = self.messages[index]["content"]
        is_plain = type(blocks[-1]) is dict and type(blocks[-1].get("content")) in (str, list)
        # Search results and tool references may not be mixed with text.
        if not is_plain or set(map(str, self._kinds(blocks[-1]))) - {"text", "image", "document"}:
            return None
        return [*self.content_path(index), len(blocks) - 1, "content"]

    def first_words(self, blocks: list[Any]) -> int:
        results = [type(block) is dict and block.get("type") == "tool_result" for block in blocks]
        return len(blocks) - results[::-1].index(True) if any(results) else 0

    def later_messages(self, updates: list[Update]) -> list[Json]:
        said = super().later_messages(updates)
        changes = [
            {"type": "tool_removal", "tool": {"type": "tool_reference", "name": name}}
            for update in updates
            for name in update.removed_tools
        ] + [
            {
                "type": "tool_addition",
                "tool": {"type": "tool_definition", "definition": t.definition},
            }
            for update in updates
            for t in update.added_tools
        ]
        if not changes:
            return said
        betas = (self.headers or {}).get(BETA_HEADER, "")
        if _INLINE_TOOLS not in betas:
            self.new_headers[BETA_HEADER] = f"{betas},{_INLINE_TOOLS}".lstrip(",")
        return [
            {"role": "system", "content": [*(self.block(m["content"]) for m in said), *changes]}
        ]

    def takes_marker(self, block: object, marker: Json) -> bool:
        if (
            type(block) is not dict
            or block.get("type") in _UNMARKABLE
            or block.get("defer_loading")
        ):
            return False
        return not self.is_text(block) or bool(block["text"].strip())
