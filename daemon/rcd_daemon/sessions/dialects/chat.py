"""OpenAI chat completions, and the many servers that copy it."""

from collections.abc import Sequence

from ..engine.conversation import Speaker, Trait
from .base import Dialect, Json


class OpenAIDialect(Dialect):
    """What chat completions and Responses share."""

    cache_fields = True
    settings = (
        *("output_config", "prompt_cache_key", "reasoning", "reasoning_effort", "response_format"),
        *("service_tier", "speed", "text", "thinking", "tool_choice", "verbosity"),
    )

    def output_limit(self) -> object:
        keys = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return next((self.body[key] for key in keys if self.body.get(key) is not None), None)

    def flags(self) -> dict[str, bool]:
        options = self.body.get("prompt_cache_options")
        options = options if type(options) is dict else {}
        return {
            "is_prewarm": bool(options.get("prewarm")),
            "needs_markers": options.get("mode") == "explicit",
            "has_cache_options": bool(options or self.body.get("prompt_cache_retention")),
            "can_narrow_tools": True,
        }

    def narrow_tools(self, tools: list[Json]) -> None:
        mode = self.body.get("tool_choice") or "auto"
        if mode in ("auto", "required"):  # any other choice names no tool but the host's
            self.edit("set", ["tool_choice"], self.choice_among(tools, mode))

    def choice_among(self, tools: list[Json], mode: str) -> Json:
        named = [{"type": t["type"], t["type"]: {"name": self.tool_name(t)}} for t in tools]
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": named}}


class Chat(OpenAIDialect):
    api = "openai-chat"
    hides_usage_in_streams = True

    def speaker(self, message: Json) -> Speaker:
        is_result = message.get("role") in ("tool", "function")
        return Speaker.TOOL if is_result else super().speaker(message)

    def traits(self, message: Json) -> Trait:
        signed = Trait.SIGNED if message.get("thinking_blocks") else Trait(0)
        return signed | Trait.CHANGES_TOOLS if message.get("tools") else signed

    def call_ids(self, message: Json) -> Sequence[object]:
        return [message.get("tool_call_id")]
