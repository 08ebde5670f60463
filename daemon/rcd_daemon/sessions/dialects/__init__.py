"""A module for each API: it reads a body, writes the engine's intents, and reads the answer."""

from .anthropic import Anthropic
from .base import Dialect, NotUnderstood
from .bedrock import Bedrock
from .chat import Chat
from .gemini import Gemini
from .responses import Responses

DIALECTS: dict[str, type[Dialect]] = {
    dialect.api: dialect for dialect in (Chat, Responses, Anthropic, Gemini, Bedrock)
}

__all__ = ["DIALECTS", "Dialect", "NotUnderstood"]
