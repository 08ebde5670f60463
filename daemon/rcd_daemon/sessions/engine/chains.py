"""Requests that carry only their newest messages, since the provider holds the rest.

Nothing can be taken back out of such a chain, so no update is put into one. Its requests get the
key and the rewrites of the request that began it. If that one had updates, the chain keeps them
while its prompt is sent anew each time, so each request withdraws them.
"""

from .conversation import Area, Carrier, Mark, Situation
from .prompt.quote import WITHDRAWAL
from .prompt.view import settle, view
from .sharing import family_key
from .state import Branch, Pin, SessionState, Update
from .step import Intents
from .tools import pin as pin_tools


def origin(session: SessionState, situation: Situation) -> Branch | None:
    """The branch that a chain most likely began from."""
    conversation = situation.conversation
    place = conversation.api, conversation.endpoint, conversation.model
    stored = [b for b in session.branches if b.is_stored and (b.api, b.endpoint, b.model) == place]
    return max(reversed(stored), key=lambda b: b.prompt == conversation.prompt.digest, default=None)


def outlives_its_prompt(intents: Intents, situation: Situation) -> bool:
    """Whether a chain from this request would keep an update, but not the prompt that it is to."""
    conversation = situation.conversation
    is_sent_anew = conversation.is_stored and conversation.prompt_is_sent_anew
    return is_sent_anew and any(update.text for update in intents.updates)


def follow(branch: Branch | None, situation: Situation, holds_updates: bool) -> Intents:
    conversation, profile, asked = (
        situation.conversation,
        situation.profile,
        situation.options.style,
    )
    prompt, end = conversation.prompt, conversation.history.end
    seen = view(prompt, branch.pin.style) if branch else settle(prompt, asked)[1]
    updates = []
    if holds_updates:
        carriers: list[Carrier] = ["system"] if profile.system_messages else ["user", "result"]
        places = ((p, c) for p in range(end, 0, -1) for c in carriers if conversation.fits(p, c))
        position, carrier = next(places, (end, "system"))
        updates.append(Update("", position, carrier, text=WITHDRAWAL))
    # The chain keeps the tools that were appended to it, too.
    appended = branch and any(update.added_tools for update in branch.updates)
    narrows = appended and conversation.can_narrow_tools and conversation.tools
    is_marked = branch and branch.marks and profile.caches == "markers" and not conversation.marks
    return Intents(
        Pin("", seen.parts, prompt.layout, asked, asked),
        pin_tools(conversation),
        updates,
        branch.cache_key if branch else family_key(situation),
        allowed=[tool.name for tool in conversation.tools] if narrows else None,
        marks=[Mark(Area.MESSAGES, end)] if is_marked and end and profile.breakpoints else [],
    )
