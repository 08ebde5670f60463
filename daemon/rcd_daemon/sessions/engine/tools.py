"""Keeps the tools at a request's head as they were, and sends changes by the endpoint's channels.

The tools that the model may call are always exactly the host's.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .conversation import Conversation, Situation, Tool, Trait
from .cost import schema_tokens
from .hashing import digest
from .state import ToolSet, Update

_NAMES_SHOWN = 8
_FRAMING = 100  # bytes around each appended or removed tool


class Offer(NamedTuple):
    """How a branch can offer the host's tools."""

    update: Update | None = None
    allowed: list[str] | None = None  # the names to narrow the choice to
    growth_bytes: int = 0  # by definitions that are only narrowed away


def pin(conversation: Conversation) -> ToolSet:
    return ToolSet(conversation.tools_digest.hex(), conversation.tools_digest, conversation.tools)


def told(pinned: ToolSet, updates: Sequence[Update]) -> dict[str, Tool]:
    tools = {tool.name: tool for tool in pinned.tools}
    for update in updates:
        if update.carrier == "tools":
            tools = {name: t for name, t in tools.items() if name not in update.removed_tools}
            tools |= {tool.name: tool for tool in update.added_tools}
    return tools


def offer(pinned: ToolSet, updates: Sequence[Update], situation: Situation) -> Offer | None:
    """None if the endpoint has no way to go from what the model was told to the host's tools."""
    conversation, profile = situation.conversation, situation.profile
    appended = any(update.carrier == "tools" for update in updates)
    if pinned.given == conversation.tools_digest and not appended:
        return Offer()
    known, current = told(pinned, updates), {tool.name: tool for tool in conversation.tools}
    new = [t for name, t in current.items() if name not in known or known[name].digest != t.digest]
    gone = [tool for name, tool in known.items() if name not in current]
    if not (new or gone or appended):
        return Offer()

    edited = [known[tool.name] for tool in new if tool.name in known]
    is_plain = all(tool.definition for tool in (*new, *gone, *edited))
    if not (is_plain and current and pinned.tools) or conversation.history.has(Trait.CHANGES_TOOLS):
        return None
    if profile.inline_tools and conversation.can_append_tools:
        return _appended(situation, new, gone, edited)

    narrows = profile.allowed_tools and conversation.can_narrow_tools
    appends = profile.additional_tools and conversation.can_append_tools
    declared = {tool.name for tool in pinned.tools}
    if ((new or appended) and not appends) or any(tool.name in declared for tool in edited):
        return None
    if gone:
        # Only the models that have breakpoints take a choice among appended tools.
        names_appended = profile.caches == "breakpoints" or current.keys() <= declared
        if not (narrows and names_appended and all(t.definition for t in current.values())):
            return None
    made = _appended(situation, new, [], edited)
    return made and Offer(made.update, list(current) if gone else None, _size(gone))


def _appended(
    situation: Situation, new: list[Tool], gone: list[Tool], edited: list[Tool]
) -> Offer | None:
    if not (new or gone):
        return Offer()
    conversation, history = situation.conversation, situation.conversation.history
    positions = range(history.end, history.last_reply, -1)
    if not (position := next((p for p in positions if conversation.fits(p, "tools")), 0)):
        return None
    names = [tool.name for tool in gone]
    framing = _FRAMING * (len(new) + len(gone))
    update = Update(
        digest([position, [tool.exact for tool in new], names, _size(edited)]).hex(),
        position,
        "tools",
        added_tools=new,
        removed_tools=names,
        size=sum(tool.size for tool in new) + framing,
        growth=schema_tokens(extra := _size([*gone, *edited]) + framing),
        growth_bytes=extra,
        drops_text=bool(gone or edited),
    )
    return Offer(update)


def _size(tools: list[Tool]) -> int:
    return sum(tool.size for tool in tools)


def describe_change(old: dict[str, Tool], current: Sequence[Tool]) -> str:
    new = {tool.name: tool for tool in current}
    edited = [name for name in new if name in old and new[name].exact != old[name].exact]
    kinds = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "edited": [name for name in edited if new[name].words != old[name].words],
        "reordered (same content, different order) inside": [
            name for name in edited if new[name].words == old[name].words
        ],
    }
    said = [f"{kind} {', '.join(names[:_NAMES_SHOWN])}" for kind, names in kinds.items() if names]
    return "; ".join(said) or "pinned afresh, in the host's order"
