"""One module for each API's request body."""

from .anthropic import AnthropicBody
from .base import Body, Chained, NotUnderstood
from .chat import ChatBody
from .responses import ResponsesBody

SHAPES: dict[str, type[Body]] = {
    "openai-chat": ChatBody,
    "openai-responses": ResponsesBody,
    "anthropic": AnthropicBody,
}

__all__ = ["SHAPES", "Body", "Chained", "NotUnderstood"]
