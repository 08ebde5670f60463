"""The three rewrites that make a prompt fit to pin: churn, skills and order."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, count

from . import churn, skills
from .outline import HEADING, Outline, Section, Spans, normal

FEW_SKILLS = 4
_EXAMPLE = re.compile(r"(?:\w+-)?examples?(?:-|$)")

# Sections that describe one conversation's surroundings, by their normal names.
SPECIFIC = frozenset(
    {
        "cwd",
        "env",
        "environment",
        "environment-context",
        "environment-details",
        "git-status",
        "project-context",
        "session-overview",
        "user-info",
        "working-directory",
    }
)


@dataclass(frozen=True, slots=True)
class Rewrites:
    churn: bool = True
    skills: str = "lines"  # or "names", or "keep"
    order: bool = True
    volatile: Sequence[str] = ()
    specific: Sequence[str] = ()
    learned: Sequence[str] = ()  # shapes of lines that were seen to keep changing
    few_skills: int = FEW_SKILLS

    def specific_names(self) -> frozenset[str]:
        return SPECIFIC.union(map(normal, self.specific))


VERBATIM = Rewrites(churn=False, skills="keep", order=False)


@dataclass(frozen=True, slots=True)
class Prompt:
    """A system prompt as the host gave it: a text for each block or message."""

    parts: list[str]
    layout: list[str] = field(default_factory=list)  # where each part sits in the body
    named: Spans = field(default_factory=dict)  # the lines of each named section

    @classmethod
    def of(cls, prompt: str | dict[str, str]) -> "Prompt":
        if isinstance(prompt, str):
            return cls([prompt])
        named, start = {}, 0
        for name, text in prompt.items():
            end = start + text.count("\n") + 1
            named[name], start = (start, end), end + 1
        return cls(["\n\n".join(prompt.values())], named=named)


@dataclass(slots=True)
class View:
    """A prompt after the rewrites."""

    parts: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)  # the churn that was taken out, by name
    compacted: bool = False


def rewrite(prompt: Prompt, rewrites: Rewrites) -> View:
    if not (rewrites.churn or rewrites.order or rewrites.skills != "keep"):
        return View(prompt.parts)
    view = View()
    values: dict[str, list[str]] = {}
    parts = [_Part(text, prompt.named, rewrites) for text in prompt.parts]
    for name, value in _take_churn(parts) if rewrites.churn else ():
        values.setdefault(name, []).append(value)
    for part in parts:
        if rewrites.skills != "keep":
            view.compacted |= part.compact_skills()
        view.parts.append(part.text(part.specific_sections() if rewrites.order else []))
    if values and not any(map(str.strip, view.parts)):
        return View(prompt.parts)  # providers refuse an empty system prompt
    view.values = {name: "\n".join(texts) for name, texts in values.items()}
    return view


def _take_churn(parts: list["_Part"]) -> Iterator[tuple[str, str]]:
    for part in parts:
        yield from part.take_volatile_sections()
    found = [(part, *line) for part in parts for line in part.changing_lines()]
    # Where one label has several values, only each line's place says what it means.
    readings = Counter(name for name, _ in {(name, line) for _, _, name, line in found})
    for part, number, name, _ in found:
        if readings[name] == 1:
            yield name, part.take(number, number + 1)


def stable_length(text: str, rewrites: Rewrites) -> int:
    """How many characters precede the first section that is specific to one conversation."""
    lines = text.split("\n")
    sections = Outline(lines, {}).sections if rewrites.order else []
    names = rewrites.specific_names()
    first = next((s for s in sections if s.name in names and not s.enclosed), None)
    return sum(len(line) + 1 for line in lines[: first.start]) if first else len(text)


class _Part:
    """One text under rewrite. A line that is taken out becomes None, so numbers stay valid."""

    def __init__(self, text: str, named: Spans, rewrites: Rewrites) -> None:
        self._source = text.split("\n")
        self._lines: list[str | None] = list(self._source)
        self._outline = Outline(self._source, named)
        self._rewrites = rewrites
        self._overview = self._lines_of(lambda section: section.name == "session-overview")

    def take_volatile_sections(self) -> Iterator[tuple[str, str]]:
        volatile, overview = set(map(normal, self._rewrites.volatile)), self._overview
        for section in self._outermost(
            lambda s: s.name in volatile or (s.name == "recent-commits" and s.start in overview)
        ):
            if text := self.take(section.start, section.end).strip("\n"):
                yield section.name, text

    def changing_lines(self) -> Iterator[tuple[int, str, str]]:
        """The number, name and text of each line that only reports a changing value."""
        quoted = self._outline.fenced | self._lines_of(lambda s: bool(_EXAMPLE.match(s.name)))
        surroundings = self._lines_of(lambda section: section.name in SPECIFIC)
        learned = set(self._rewrites.learned)
        labels = tuple(shape.partition("\0")[0] for shape in learned)
        notable = surroundings.union(compress(count(), map(churn.may_be_clock, self._source)))
        if labels:
            notable.update(n for n, line in enumerate(self._source) if line.startswith(labels))
        for number in sorted(notable):
            line = self._lines[number]
            if not line or len(line) > churn.LONGEST_LINE:
                continue
            if number in self._overview and line.startswith(churn.OVERVIEW_FIELDS):
                yield number, normal(line.partition(":")[0]), line
            elif number in quoted:
                continue
            elif line.startswith(labels) and churn.field_shape(line) in learned:
                yield number, normal(line.replace("=", ":").partition(":")[0]), line
            elif name := churn.clock_label(line, bare=number in surroundings):
                yield number, normal(name), line

    def compact_skills(self) -> bool:
        compacted = False
        for section in self._outermost(self._lists_skills):
            start, end = section.start + 1, section.end - 1
            found = skills.parse("\n".join(filter(None, self._lines[start:end])))
            if len(found) > self._rewrites.few_skills:
                style = skills.as_names if self._rewrites.skills == "names" else skills.as_lines
                self._lines[start:end] = ["\n".join(style(found))] + [None] * (end - start - 1)
                compacted = True
        return compacted

    def _lists_skills(self, section: Section) -> bool:
        if section.kind != "tag" or section.end - section.start < 3:
            return False
        return self._source[section.start + 1].lstrip().startswith("<skill>")

    def specific_sections(self) -> list[Section]:
        """The sections to move behind the stable ones; none if they are there already."""
        if self._outline.ends_fenced or "".join(self._source[-3:]).rstrip().endswith(":"):
            return []  # what is put behind this ending would be read as its sequel
        names = self._rewrites.specific_names()
        opening = next((n for n, line in enumerate(self._lines) if line and line.strip()), 0)
        # Two sections of one name are told apart only by their places.
        times = Counter(s.name for s in self._outermost(lambda s: s.name in names))
        moving = self._outermost(
            lambda s: times[s.name] == 1 and s.start > opening and self._stands_alone(s)
        )
        ends = [section.end for section in moving]
        starts = [section.start for section in moving[1:]] + [len(self._lines)]
        between = (line for gap in zip(ends, starts, strict=False) for line in self._span(*gap))
        return moving if any(map(str.strip, between)) else []

    def _stands_alone(self, section: Section) -> bool:
        """Whether no tag, and no sentence or heading before it, holds a section in its place."""
        if section.enclosed or section.kind != "tag":
            return not section.enclosed
        before = self._source[section.start - 1].strip()
        if before:
            return before.startswith("</")
        before = self._source[max(section.start - 2, 0)].rstrip()
        return not (before.endswith(":") or (section.start > 2 and HEADING.match(before)))

    def text(self, moving: list[Section]) -> str:
        moved = [self.take(section.start, section.end).strip("\n") for section in moving]
        text = "\n".join(self._span(0, len(self._lines)))
        return "\n\n".join([text.rstrip("\n"), *filter(None, moved)]) if moved else text

    def _span(self, start: int, end: int) -> list[str]:
        return [line for line in self._lines[start:end] if line is not None]

    def take(self, start: int, end: int) -> str:
        """Takes lines out, with the blank line that would otherwise be left doubled."""
        text = "\n".join(self._span(start, end))
        if start == 0 or not self._source[start - 1]:
            if end < len(self._lines) and self._lines[end] == "" and self._source[end - 1]:
                end += 1
            elif end == len(self._lines) and start > 0:
                start -= 1
        self._lines[start:end] = [None] * (end - start)
        return text

    def _outermost(self, wanted: Callable[[Section], bool]) -> list[Section]:
        found: list[Section] = []
        for section in self._outline.sections:
            if (not found or section.start >= found[-1].end) and wanted(section):
                found.append(section)
        return found

    def _lines_of(self, wanted: Callable[[Section], bool]) -> set[int]:
        return {n for section in self._outermost(wanted) for n in range(section.start, section.end)}
