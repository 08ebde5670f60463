"""A pin: the bytes that open every request, and the rewrites that made them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .rewrites import Prompt, Rewrites, View, rewrite


@dataclass(eq=False, slots=True)
class Pin:
    parts: list[str]
    layout: list[str]
    asked: Rewrites
    applied: Rewrites  # later prompts are read through these, so that only real changes show


def pin(prompt: Prompt, asked: Rewrites, learned: Sequence[str] = ()) -> tuple[Pin, View]:
    applied = replace(asked, learned=tuple(learned))
    view = rewrite(prompt, applied)
    # The skills keep their form for good: a fifth skill is one addition, not a new list.
    applied = replace(applied, few_skills=0) if view.compacted else replace(applied, skills="keep")
    return Pin(view.parts, prompt.layout, asked, applied), view
