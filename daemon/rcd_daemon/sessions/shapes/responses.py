"""OpenAI Responses."""

from typing import Any

from .base import Body, Chained, Json, Path


class ResponsesBody(Body):
    api = "openai-responses"
    messages_key = "input"
    prompt_key = "instructions"
    text_type = "input_text"

    def _read_messages(self) -> Any:
        if self.body.get("previous_response_id") or self.body.get("conversation"):
            raise Chained("the provider holds this conversation's history")
        self._is_string = isinstance(self.body.get("input"), str)
        if self._is_string:
            self.body["input"] = [{"role": "user", "content": self.body["input"]}]
        return self.body.get("input")

    def edit(self, operation: str, path: Any, value: Any = None) -> None:
        # A string `input` is read as one message, and sent as one only if it has to change.
        if self._is_string and path[0] == "input":
            self._is_string = False
            whole: Path = ["input"]
            super().edit("set", whole, self.messages)
        super().edit(operation, path, value)

    def is_tool_result(self, message: Json) -> bool:
        return str(message.get("type")).endswith(("_output", "_approval_response"))
