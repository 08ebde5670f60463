"""`freeze_system`: the pinned bytes, and one update with all that differs from them."""

from typing import NamedTuple

from .conversation import Options
from .hashing import digest
from .prompt import clocks
from .prompt.change import Change
from .prompt.outline import Outline
from .prompt.quote import SUPERSEDES, WITHDRAWAL, quote
from .prompt.view import Prompt, declared_lines, settle, view, without
from .state import FreezeState, Pin

_CALLS_KEPT = 32


class Freezing(NamedTuple):
    system: str
    update: str | None
    changed: bool


def pin_of(prompt: Prompt, options: Options) -> Pin:
    style, seen = settle(prompt, options.style)
    hollow = declared_lines(seen, options.volatile) if options.churn else ()
    parts = (hollow and without(seen, hollow)) or [seen.text]
    return Pin(digest(["frozen", parts, style]).hex(), parts, [], options.style, style)


def freeze(
    state: FreezeState, prompt: Prompt, now: float, call_id: str | None, confirms: bool
) -> tuple[FreezeState, Freezing]:
    """`state` has a pin. A caller that `confirms` will say when it has received a new update."""
    assert state.pin is not None
    system, seen = state.pin.text, view(prompt, state.pin.style)
    change = Change(Outline(system.split("\n")), seen.outline) if seen.text != system else None
    update = quote(change, _clock_lines(change, now), SUPERSEDES) if change else None
    update = update or (WITHDRAWAL if state.update else None)
    if update and (hashed := digest(update)) != state.update:
        calls = [*state.changed_calls[-_CALLS_KEPT:], call_id] if call_id else state.changed_calls
        return FreezeState(state.pin, hashed, confirms, calls), Freezing(system, update, True)
    # A call is repeated when its reply was lost, and its caller has yet to hear of the change.
    changed = state.unconfirmed or call_id in state.changed_calls
    state = state._replace(unconfirmed=state.unconfirmed and confirms)
    return state, Freezing(system, update, changed and update is not None)


def _clock_lines(change: Change, now: float) -> set[int]:
    old, new = change.old.lines, change.new.lines
    single = (h for h in change.hunks if h.end - h.start == h.new_end - h.new_start == 1)
    return {h.start for h in single if clocks.shape(old[h.start], new[h.new_start], now)}
