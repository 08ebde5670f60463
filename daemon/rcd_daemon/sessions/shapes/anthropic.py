"""Anthropic Messages."""

from .base import Body, Json, Path


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


class AnthropicBody(Body):
    api = "anthropic"
    prompt_key = "system"

    def takes_update(self, position: int, role: str, *, after_tools: bool) -> bool:
        if not super().takes_update(position, role, after_tools=after_tools):
            return False
        index = self.lead + position
        following = self.messages[index] if index < len(self.messages) else {"role": "assistant"}
        if following.get("role") != "assistant":
            # A system message must be last or answered, and tool results must come first.
            results = any(block.get("type") == "tool_result" for block in _blocks(following))
            if results or role == "system":
                return False
        # The answer to a tool call made by the provider's own code may hold only results.
        callers = (block.get("caller") for block in _blocks(self.messages[max(index - 2, 0)]))
        return not any(isinstance(c, dict) and c.get("type") != "direct" for c in callers)

    def append_text(self, index: int, text: str, separator: str = "\n\n") -> None:
        """Adds a block: the cache matches whole blocks, so those before it stay as they are."""
        path: Path = ["messages", index, "content"]
        content = self.messages[index]["content"]
        if isinstance(content, str):
            self.edit("set", path, [self.block(part) for part in (content, text) if part])
        else:
            self.edit("insert", [*path, len(content)], self.block(text))

    def has_signed_history(self) -> bool:
        return any(
            block.get("type") in ("thinking", "redacted_thinking")
            for message in self.messages
            for block in _blocks(message)
        )
