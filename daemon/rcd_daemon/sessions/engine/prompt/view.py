"""A prompt as rcd reads it: the host's own, but for compacted skills and sections that it named."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..hashing import digest
from . import skills
from .extents import Hints, covered, declared, openings_of
from .outline import Outline, Section, heading_rank, is_blank, is_label, is_tag, normal

_POINTS_BACK = re.compile(
    r"\b(?:above|preceding|previous|this|that|these|those|it)\b|上", re.IGNORECASE
)

_VIEWS_KEPT = 4
FEW_SKILLS = 4  # a list of up to this many is left as it is


class Style(NamedTuple):
    """The rewrites that a pin was made with. Later prompts get the same, so only edits show."""

    skills: str = "keep"  # or "lines" or "names"
    specific: tuple[str, ...] = ()
    few_skills: int = FEW_SKILLS


@dataclass
class Prompt:
    parts: list[str]  # a text for each block or message
    layout: list[str] = field(default_factory=list)  # where each part sits in the body
    names: list[str] = field(default_factory=list)  # of the parts, if they came as a mapping
    compacted: bool = False
    # What each style makes of it, or None where that is the prompt itself.
    views: "dict[Style, Prompt | None]" = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, prompt: str | dict[str, str]) -> "Prompt":
        if isinstance(prompt, str):
            return cls([prompt])
        return cls(list(prompt.values()), names=[normal(name) for name in prompt])

    @cached_property
    def text(self) -> str:
        return ("\n\n" if self.names else "\n").join(self.parts)

    @cached_property
    def digest(self) -> bytes:
        return digest([self.parts, self.layout])

    @cached_property
    def part_lines(self) -> list[tuple[int, int]]:
        """The lines of each named part."""
        spans, start = [], 0
        for part in self.parts[: len(self.names)]:
            spans.append((start, end := start + part.count("\n") + 1))
            start = end + 1
        return spans

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.text.split("\n"), dict(zip(self.names, self.part_lines, strict=True)))


def view(prompt: Prompt, style: Style) -> Prompt:
    if style not in prompt.views:
        if len(prompt.views) >= _VIEWS_KEPT:
            prompt.views.clear()
        prompt.views[style] = _rewritten(prompt, style)
    return prompt.views[style] or prompt


def _rewritten(prompt: Prompt, style: Style) -> Prompt | None:
    parts, names = prompt.parts, prompt.names
    if style.skills != "keep":
        parts = [_compacted(part, style) if "<skill>" in part else part for part in parts]
    compacted = parts != prompt.parts
    if style.specific:
        parts = [_reordered(part, style.specific) for part in parts]
        moving = _free_parts(prompt, style.specific)
        order = sorted(range(len(names)), key=lambda n: n in moving)
        parts, names = [parts[n] for n in order] or parts, [names[n] for n in order]
    return None if parts == prompt.parts else Prompt(parts, prompt.layout, names, compacted)


def settle(prompt: Prompt, asked: Style) -> tuple[Style, Prompt]:
    """The style for a new pin. Skills keep their form for good: a fifth is not a new list."""
    if not (seen := view(prompt, asked)).compacted:
        return Style("keep", asked.specific), seen
    style = Style(asked.skills, asked.specific, few_skills=0)
    return style, view(prompt, style)


def declared_lines(prompt: Prompt, volatile: Collection[str]) -> set[int]:
    """The lines that the host says keep changing, and that a pin is better without."""
    if not volatile and "overview" not in prompt.text.lower():
        return set()
    return covered(declared(prompt.outline, Hints(volatile, openings_of(prompt.parts))))


def without(prompt: Prompt, numbers: Collection[int]) -> list[str | None] | None:
    """The parts, less these lines. A part left blank is None, and so is the whole if all are."""
    lines = prompt.outline.lines
    parts: list[str | None] = []
    start = 0
    for part in [prompt.text] if prompt.names else prompt.parts:
        end = start + part.count("\n") + 1
        kept = _rest(lines, range(start, end), numbers)
        parts.append(
            None if len(kept) < end - start and all(map(is_blank, kept)) else "\n".join(kept)
        )
        start = end
    return parts if any(part and not part.isspace() for part in parts) else None


def _rest(lines: list[str], within: range, numbers: Collection[int]) -> list[str]:
    """Leaves out a blank line too, where a gap would otherwise be doubled."""
    kept: list[str] = []
    for number in within:
        doubled = number - 1 in numbers and not lines[number] and not (kept and kept[-1])
        if number not in numbers and not doubled:
            kept.append(lines[number])
    return kept[:-1] if within[-1] in numbers and kept[-1:] == [""] else kept


def _compacted(text: str, style: Style) -> str:
    lines = text.split("\n")
    lists = (
        section
        for section in Outline(lines).sections
        if section.kind == "tag"
        and section.end - section.start > 2
        and lines[section.start + 1].lstrip().startswith("<skill>")
    )
    for section in reversed(_outermost(lists)):
        inside = slice(section.start + 1, section.end - 1)
        found = skills.parse("\n".join(lines[inside]))
        if len(found) > style.few_skills:
            lines[inside] = (skills.as_names if style.skills == "names" else skills.as_lines)(found)
    return "\n".join(lines)


def _reordered(text: str, names: Sequence[str]) -> str:
    """Moves the named sections to the end, if nothing ties them to their places."""
    outline = Outline(lines := text.split("\n"))
    named = _outermost(section for section in outline.sections if section.name in names)
    times = Counter(section.name for section in named)
    moving = [s for s in named if times[s.name] == 1 and _stands_alone(outline, s)]
    numbers = covered((section.start, section.end) for section in moving)
    last = outline.before(len(lines))
    if not moving or last is None or is_label(lines[last]) or text.count("```") % 2:
        return text  # what is put behind such an ending would be read as its sequel
    if all(n in numbers or is_blank(lines[n]) for n in range(moving[0].start, len(lines))):
        return text
    rest = "\n".join(_rest(lines, range(len(lines)), numbers)).rstrip("\n")
    return "\n\n".join([rest, *("\n".join(lines[s.start : s.end]).strip("\n") for s in moving)])


def _free_parts(prompt: Prompt, specific: Sequence[str]) -> set[int]:
    """The named parts to move: not the first, and none that a tag or fence ties to another."""
    blocks = (
        [s for s in prompt.outline.sections if s.kind in ("tag", "fence")] if prompt.names else []
    )
    return {
        number
        for number, (name, (start, end)) in enumerate(
            zip(prompt.names, prompt.part_lines, strict=True)
        )
        if number
        and name in specific
        and not any(block.start < edge < block.end for block in blocks for edge in (start, end))
    }


def _stands_alone(outline: Outline, section: Section) -> bool:
    lines, above = outline.lines, outline.before(section.start)
    outer = [s for s in outline.around(section.start) if s is not section]
    if above is None or not section.whole_lines or any(s.kind != "heading" for s in outer):
        return False
    if section.kind == "heading":
        # A file quoted under it may have headings of its own, which end it too early.
        inner = lines[section.start + 1 : section.end]
        last = lines[outline.before(section.end) or 0]
        next_rank = heading_rank(lines[section.end]) if section.end < len(lines) else section.rank
        plain = not any(map(heading_rank, [*inner, last])) and not is_label(last)
        return plain and next_rank == section.rank and all(s.start == 0 for s in outer)
    below = outline.after(section.end - 1)
    if below is not None and _POINTS_BACK.search(lines[below]) and not is_tag(lines[below]):
        return False
    if is_tag(lines[above]):
        return True
    introduced = is_label(lines[above]) or (above > 0 and heading_rank(lines[above]) > 0)
    return above < section.start - 1 and not introduced


def _outermost(sections: Iterable[Section]) -> list[Section]:
    found: list[Section] = []
    for section in sections:
        if not found or section.start >= found[-1].end:
            found.append(section)
    return found
