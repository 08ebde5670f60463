"""`freeze_system`: the pinned bytes, and one update with all that differs from them."""

from typing import Any

from .hashing import digest
from .prompt.pin import pin
from .prompt.rewrites import Prompt, Rewrites, View, rewrite
from .prompt.updates import BACK_TO_PIN, SUPERSEDES, Difference, Told, nonblank
from .state import Session

_CALLS_KEPT = 32


def freeze(
    session: Session, prompt: Prompt, rewrites: Rewrites, refreeze: bool, call_id: str | None
) -> dict[str, Any]:
    frozen = session.frozen
    if not session.enabled:
        pinned, view = prompt.parts, View(prompt.parts)
    elif refreeze or session.frozen_pin is None:
        session.frozen_pin, view = pin(prompt, rewrites)
        pinned, frozen.update = view.parts, None
    else:
        pinned, view = session.frozen_pin.parts, rewrite(prompt, session.frozen_pin.applied)

    update = Difference(Told(nonblank(pinned)), view).text(SUPERSEDES)
    update = update or (BACK_TO_PIN if frozen.update else "")
    changed = False
    if update and (hashed := digest(update)) != frozen.update:
        frozen.update, changed = hashed, True
        if call_id:
            frozen.changed_calls = [*frozen.changed_calls[-_CALLS_KEPT:], call_id]
    # A call is repeated when its reply was lost, and its caller has yet to hear of the change.
    changed |= call_id in frozen.changed_calls
    return {"system": pinned[0], "update": update or None, "changed": changed}
