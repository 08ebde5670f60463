"""The exact difference between what a model was told and the current prompt."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from .diff import Hunk, diff
from .outline import Outline, is_blank

# Each entry replaces `lines[start:end]`. All of them count lines as they were before any.
Patch = list[tuple[int, int, list[str]]]


def patched(lines: list[str], patches: Iterable[Patch]) -> list[str]:
    lines = list(lines)
    for patch in patches:
        for start, end, replacement in reversed(patch):
            lines[start:end] = replacement
    return lines


class Change:
    def __init__(self, old: Outline, new: Outline) -> None:
        self.old, self.new = old, new
        self.hunks = list(self._joined(diff(old.lines, new.lines)))

    def _joined(self, hunks: list[Hunk]) -> Iterator[Hunk]:
        """Blank lines that happen to match do not part one edit into several."""
        held = None
        for hunk in hunks:
            if held and all(map(is_blank, self.old.lines[held.end : hunk.start])):
                held = Hunk(held.start, hunk.end, held.new_start, hunk.new_end)
                continue
            if held:
                yield held
            held = hunk
        if held:
            yield held

    def __bool__(self) -> bool:
        return bool(self.hunks)

    def removed_at(self, hunk: Hunk) -> list[int]:
        return [n for n in range(hunk.start, hunk.end) if not is_blank(self.old.lines[n])]

    def added_at(self, hunk: Hunk) -> list[int]:
        return [n for n in range(hunk.new_start, hunk.new_end) if not is_blank(self.new.lines[n])]

    @cached_property
    def removed(self) -> list[str]:
        return [self.old.lines[n] for hunk in self.hunks for n in self.removed_at(hunk)]

    @cached_property
    def added(self) -> list[str]:
        return [self.new.lines[n] for hunk in self.hunks for n in self.added_at(hunk)]

    @cached_property
    def kept_size(self) -> int:
        """How many characters of the old prompt are still there, blank lines aside."""
        lines = map(str.strip, self.old.lines)
        return sum(map(len, lines)) - sum(len(line.strip()) for line in self.removed)

    @property
    def keeps_text(self) -> bool:
        """Whether `kept_size` is above zero, which seldom takes more than a line to see."""
        edges = [0, *(edge for hunk in self.hunks for edge in hunk[:2]), len(self.old.lines)]
        kept = (n for run in map(range, edges[::2], edges[1::2]) for n in run)
        return not all(is_blank(self.old.lines[n]) for n in kept)

    @property
    def patch(self) -> Patch:
        return [(h.start, h.end, self.new.lines[h.new_start : h.new_end]) for h in self.hunks]
