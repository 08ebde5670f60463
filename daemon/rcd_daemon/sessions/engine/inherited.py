"""Branches that were stored under schema 1.

Their pins lack the lines that were taken for clocks, and blank lines did not count. So what the
model was told is known only roughly until the host's next prompt shows where those lines stood.
Such a branch holds those lines, by name, in `inherited`.
"""

import re

from .branches import Match
from .conversation import Conversation, Situation, Speaker
from .prompt.change import patched
from .prompt.outline import is_blank
from .prompt.view import view
from .state import Branch, SessionState, ToolSet

_VALUE = re.compile(r"\d.*\d|\d")


def adopt(session: SessionState, situation: Situation) -> SessionState:
    """Brings the inherited branches that this request continues into today's form."""
    if all(branch.inherited is None for branch in session.branches):
        return session
    adopted = (b if b.inherited is None else _adopted(b, situation) for b in session.branches)
    return session._replace(branches=list(adopted))


def _adopted(branch: Branch, situation: Situation) -> Branch:
    conversation, match = situation.conversation, Match(branch, situation)
    if branch.api != conversation.api or not (match.same_place and match.goes_on):
        return branch
    # An update that removes text before the model has spoken was made from another person's pin.
    first_reply = conversation.history.speakers.find(Speaker.MODEL) % (
        len(conversation.history) + 1
    )
    if any(update.drops_text and update.position <= first_reply for update in branch.updates):
        return branch
    if (lines := _latest_prompt(branch, conversation)) is None:
        return branch
    if not branch.updates and lines != branch.pin.text.split("\n"):
        return branch
    # Only all of the updates together add up to a known prompt, so the last one takes that step.
    updates = [u._replace(id=f"{u.id}+", patch=None, is_partial=True) for u in branch.updates]
    whole = [(0, branch.pin.text.count("\n") + 1, lines)]
    updates[-1:] = [last._replace(patch=whole, is_partial=False) for last in updates[-1:]]
    return branch._replace(
        pin=branch.pin._replace(id=f"{branch.pin.id}+", asked=situation.options.style),
        tools=(tools := _tools(branch.tools, conversation)),
        given_tools=conversation.tools_digest if _are_the_same(tools, conversation) else b"",
        updates=updates,
        inherited=None,
    )


def _latest_prompt(branch: Branch, conversation: Conversation) -> list[str] | None:
    """The current prompt with the old values in their places, if nothing else has changed."""
    lines = list(view(conversation.prompt, branch.pin.style).outline.lines)
    places: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        places.setdefault(_VALUE.sub("", line), []).append(number)
    taken = set()
    for value in (line for text in (branch.inherited or {}).values() for line in text.split("\n")):
        if not is_blank(value):
            found = places.get(_VALUE.sub("", value), [])
            if len(found) != 1:
                return None
            lines[found[0]] = value
            taken.add(found[0])
    told = [line for line in branch.pin.text.split("\n") if not is_blank(line)]
    rest = [line for n, line in enumerate(lines) if n not in taken and not is_blank(line)]
    return lines if rest == patched(told, (u.patch or [] for u in branch.updates)) else None


def _tools(pinned: ToolSet, conversation: Conversation) -> ToolSet:
    """Their order and their exact hashes were stored, but not their definitions."""
    current = {tool.exact: tool for tool in conversation.tools}
    tools = [current.get(tool.exact, tool) for tool in pinned.tools]
    return ToolSet(f"{pinned.id}+", pinned.given, tools)


def _are_the_same(pinned: ToolSet, conversation: Conversation) -> bool:
    return {tool.exact for tool in pinned.tools} == {tool.exact for tool in conversation.tools}
