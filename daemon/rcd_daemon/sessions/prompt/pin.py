"""A pin: the bytes that open every request, and the rewrites that made them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .rewrites import Prompt, Rewrites, View, rewrite, stable_length


@dataclass(eq=False)
class Pin:
    parts: list[str]
    layout: list[str]
    asked: Rewrites
    applied: Rewrites  # later prompts are read through these, so that only real changes show

    @cached_property
    def specific(self) -> str:
        """The end of the last part, which other conversations are not expected to share."""
        last = "".join(self.parts[-1:])
        return last[stable_length(last, self.applied) :]


def pin(prompt: Prompt, asked: Rewrites, learned: Sequence[str] = ()) -> tuple[Pin, View]:
    applied = replace(asked, learned=tuple(learned))
    view = rewrite(prompt, applied)
    # The skills keep their form for good: a fifth skill is one addition, not a new list.
    if view.compacted:
        applied = replace(applied, few_skills=0)
        view = rewrite(prompt, applied)  # a second, shorter list now takes that form too
    else:
        applied = replace(applied, skills="keep")
    return Pin(view.parts, prompt.layout, asked, applied), view
