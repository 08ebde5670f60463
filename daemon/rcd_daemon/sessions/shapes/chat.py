"""OpenAI chat completions, and the many servers that copy it."""

from .base import Body, Json


class ChatBody(Body):
    api = "openai-chat"

    def is_tool_result(self, message: Json) -> bool:
        return message.get("role") in ("tool", "function")
