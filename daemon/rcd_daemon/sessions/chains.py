"""Responses requests that continue from `previous_response_id`. They nearly always pass through.

The provider keeps a chain's input but not its `instructions`. An update in the request that began
the chain would thus outlive the prompt that it was part of, and has to be withdrawn.
"""

from typing import Any

from rcd_protocol.edits import Draft

from .hashing import digest
from .prompt.updates import BACK_TO_PIN, nonblank
from .state import Session, Update


def withdraw_updates(session: Session, body: dict[str, Any]) -> list[list[Any]]:
    """The edits, if any, that withdraw updates which `instructions` no longer bears out."""
    given, instructions = body.get("input"), body.get("instructions")
    threads = [t for t in reversed(session.threads) if t.pin.layout == ["instructions"]]
    if not (threads and isinstance(instructions, str)):
        return []
    current = set(nonblank([instructions]))
    # The latest thread may be a side request's, so take the one whose prompt is most like this.
    thread = max(threads, key=lambda t: len(current.intersection(nonblank(t.pin.parts))))
    if not isinstance(given, str | list) or all(_holds(u, current) for u in thread.updates):
        return []
    # The chain keeps the withdrawal too, so only a retry of that one request needs it again.
    link = [
        thread.turn,
        digest([body.get("previous_response_id"), body.get("conversation"), given]),
    ]
    if session.withdrawn[:1] == link[:1] and session.withdrawn != link:
        return []
    session.withdrawn = link

    draft = Draft(body)
    if isinstance(given, str):
        draft.edit("set", ["input"], [{"role": "user", "content": given}])
    note = {"role": thread.updates[-1].role, "content": BACK_TO_PIN}
    draft.edit("insert", ["input", len(draft.body["input"])], note)
    return draft.edits


def _holds(update: Update, current: set[str]) -> bool:
    values = update.values.values()
    if None in values or any(start < end for start, end, _ in update.patch):
        return False
    added = (line for _, _, lines in update.patch for line in lines)
    return current.issuperset(added) and current.issuperset(nonblank(filter(None, values)))
