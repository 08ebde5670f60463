"""The lines above a line that may give it its meaning, such as "Never do any of these:".

Nothing marks such a line for sure, so this does not pick one. Going up, it passes over only what
cannot be one: closed blocks, lines indented more deeply, and the like items or inner lines of a
list or paragraph. It takes the rest, the nearest first, so no farther line hides a nearer one.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .outline import Outline, is_blank, is_label

_MARKER = re.compile(r"\s*([-*+](?= )|[•·▪◦‣・|>]|\(?(?:\d{1,3}|[a-zA-Z])[.)](?= )|\d{1,3}[、）])")
_COUNTER = re.compile(r"\d+|[a-zA-Z]")
_RULER = re.compile(r"[-=*_~|:+ ]{3,}")
_NEAREST = 4  # that are taken whatever they look like
_LONG = 200  # characters, from which a paragraph beyond the nearest two is taken to be no lead-in


class _Shape(NamedTuple):
    indent: int
    marker: str  # empty for a line that is no item


def _shape(line: str) -> _Shape:
    marker = None if _RULER.fullmatch(line.strip()) else _MARKER.match(line)
    return _Shape(len(line) - len(line.lstrip()), _COUNTER.sub("0", marker[1]) if marker else "")


class LeadIns:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._lines = outline, outline.lines
        self._walked: set[tuple[int, _Shape]] = set()

    def above(self, number: int, nearest: int = _NEAREST) -> list[int]:
        """Within the line's section. Those that an earlier call has given may be left out."""
        found: list[int] = []
        plain: list[int] = []  # taken only if something above them says what they are
        has_label = False
        for above, is_sure in self._candidates(number):
            line = self._lines[above]
            if nearest > 0 and not is_sure and len(found) > 1 and len(line) > _LONG:
                nearest = 0
            is_near = nearest > 0
            nearest -= 1
            if (
                is_sure
                or (is_near and not found)
                or (is_label(line) and (is_near or not has_label))
            ):
                found += [*plain, above]
                plain, has_label = [], has_label or is_label(line)
            elif is_near:
                plain.append(above)
                if self._leads(above):
                    found += plain
                    plain = []
        return found

    def _leads(self, number: int) -> bool:
        """Whether a line stands alone or before a list or label, and so is not one of several."""
        following = self._lines[number + 1]
        return is_blank(following) or bool(_shape(following).marker) or is_label(following)

    def _candidates(self, number: int) -> Iterator[tuple[int, bool]]:
        """Each line that may lead in, and whether its indentation shows that it does."""
        outline, lines = self._outline, self._lines
        scope = next((s for s in outline.around(number) if s.start < number), None)
        own = below = _shape(lines[number])
        floor, above = own.indent, number - 1
        while above >= (scope.start + (scope.kind != "named") if scope else 0):
            if (above, own) in self._walked:
                return
            self._walked.add((above, own))
            line = lines[above]
            if block := outline.closed_before(above, scope) if not is_blank(line) else None:
                above = block.start
            elif not is_blank(line):
                shape = _shape(line)
                if shape.indent < floor:
                    floor = shape.indent
                    yield above, True
                elif self._may_lead(above, shape, below, own, floor):
                    yield above, False
                below = shape
            above -= 1

    def _may_lead(self, number: int, shape: _Shape, below: _Shape, own: _Shape, floor: int) -> bool:
        line, following = self._lines[number], self._lines[number + 1]
        if _RULER.fullmatch(following.strip()):
            return True  # a heading's or a table's first line
        if shape.indent > floor:
            return not shape.marker and below == own and own.marker != ""
        if shape.marker:
            return shape != own and below == own and own.marker != ""
        previous = self._lines[number - 1] if number else ""
        opens = is_blank(previous) or _shape(previous) != shape
        return opens or is_label(line) or below.marker != ""


def governors(outline: Outline, number: int) -> list[str]:
    """The headings, tags and label that a line stands under, or else what leads its list."""
    lines = outline.lines
    above = {s.start for s in outline.around(number) if s.kind != "named" and s.start < number}
    if not any(section.start == number for section in outline.around(number)):
        leads = LeadIns(outline).above(number)
        if _shape(lines[number]).marker:
            above.update(leads[:1])
        if not is_label(lines[number]):
            above.update([n for n in leads if is_label(lines[n])][:1])
    return [lines[n] for n in sorted(above)]
