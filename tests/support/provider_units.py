"""A request in any of the five APIs, as the row of blocks that a provider reads and caches."""

import json
from typing import NamedTuple

MARKERS = ("cache_control", "prompt_cache_breakpoint")
HISTORY = {
    "openai-chat": "messages",
    "openai-responses": "input",
    "anthropic": "messages",
    "gemini": "contents",
    "bedrock-converse": "messages",
}
_UNREAD = {"role", "content", "parts", "output", "id", "status", "type"}
_UNREAD |= {"internal_chat_message_metadata_passthrough"}


class Unit(NamedTuple):
    place: str
    role: str
    block: dict
    marker: dict | None
    message: int | None = None  # None for tools and the system prompt

    @property
    def text(self):
        """Without its marker, which is no part of a prefix."""
        if isinstance(self.block.get("text"), str):
            return f"\n[{self.role}]\n{self.block['text']}"
        plain = {key: value for key, value in self.block.items() if key not in MARKERS}
        return f"\n[{self.role}]\n{json.dumps(plain, ensure_ascii=False)}"


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def messages_of(api, body):
    messages = body[HISTORY[api]]
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def tools_of(body):
    return body.get("tools") or body.get("toolConfig", {}).get("tools") or []


def read(api, body):
    """Tools, then the system prompt, then the messages."""
    found = []

    def add(place, role, content, message=None):
        for n, block in enumerate(blocks(content)):
            here = f"{place}.{n}"
            if "cachePoint" in block:
                found[-1:] = [unit._replace(marker=block["cachePoint"]) for unit in found[-1:]]
                continue
            if block.get("type") == "tool_result":
                add(f"{here}.content", "tool", block.get("content") or None, message)
                block = {key: value for key, value in block.items() if key != "content"}
            marker = next((block[key] for key in MARKERS if block.get(key)), None)
            found.append(Unit(here, role, block, marker, message))

    add("tools", "tool definition", tools_of(body))
    gemini = body.get("systemInstruction") or body.get("system_instruction") or {}
    add("system", "system", body.get("system") or body.get("instructions") or gemini.get("parts"))
    for m, message in enumerate(messages_of(api, body)):
        place, role = f"messages.{m}", message.get("role", "item")
        role = "assistant" if role == "model" else role
        add(f"{place}.content", role, message.get("content", message.get("parts")), m)
        if rest := {k: v for k, v in message.items() if k not in _UNREAD and v is not None}:
            found.append(Unit(place, role, rest, None, m))
        output = message.get("output")
        add(f"{place}.output", "tool", [output] if isinstance(output, dict) else output, m)
    return found
