"""Whether a request is surely from a branch's own conversation.

A session's name is no proof, since a service may send all its users through one. Nor is a history
that others may have too: the examples and greetings that a branch opened with, or messages that
have also come with another prompt.
"""

from .branches import Match
from .conversation import Situation, Speaker, Trait

_SENTENCES = 200  # bytes of history that no second person is taken to have
_FRAMING = 16  # bytes of a message that are not its words


def is_contested(matches: list[Match], situation: Situation) -> bool:
    """Whether this very history has come with another prompt, which may be another person's."""
    prompt = situation.conversation.prompt.digest
    earlier = {situation.hearsay.asked_with, prompt}
    for match in matches:
        if match.is_retry and match.same_place:
            earlier.add(match.branch.prompt)
    for match in matches:
        if match.is_retry and match.same_place and match.branch.prompt != prompt:
            change, verdict = match.change, match.verdict
            only_clocks = not (change and verdict) or (
                not verdict.drops_text and len(verdict.replaced) == len(change.added)
            )
            # An unrelated prompt is a side request's, whose branch is never offered this pin.
            if only_clocks or not match.is_related:
                earlier.discard(match.branch.prompt)
    return bool(earlier - {None, prompt})


def is_proven(match: Match, situation: Situation, contested: bool) -> bool:
    history, branch = situation.conversation.history, match.branch
    # What was given after the two histories parted may have been given for another person.
    if contested or not (match.goes_on or match.shared >= branch.pinned_at):
        return False
    trusted = situation.options.trust_user
    start = branch.contested if trusted else max(branch.contested, branch.opening)
    # A reply that nothing shared follows may be what the model tells everyone.
    shared = history.speakers[: match.reach if trusted else match.shared]
    end = len(shared.rstrip(bytes([Speaker.MODEL])))
    if end <= start or trusted:
        return end > start
    words = history.sizes[end] - history.sizes[start] - _FRAMING * (end - start)
    return words >= _SENTENCES or history.has(Trait.CALL_ID, start, end)
