"""The one scanner of a prompt's structure: its tags, headings and fences."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Literal

_TAG = re.compile(r"<(/?)([^\W\d][\w.:-]{0,63})(?:\s[^<>]{0,1000})?>")
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_FENCES = ("```", "~~~", '"""', "'''")
_SEPARATORS = re.compile(r"[\W_]+")
_ITEM = re.compile(r"[ \t]+\S|[-*+] |[•·▪◦‣・|>]|\(?(?:\d{1,3}|[a-zA-Z])[.)] |\d{1,3}[、）]")
_LABEL = re.compile(
    r".*[:：][*_]{0,3}|(\*\*|__).*\1|\[.*\]|【.*】|[^a-z]*[A-Z]{3}[^a-z]*|[-=*#~<>_]{3}.*"
)

Spans = Mapping[str, tuple[int, int]]


@dataclass(slots=True, eq=False)
class Section:
    kind: Literal["tag", "heading", "fence", "named"]
    name: str
    start: int
    end: int  # one past its last line
    rank: int = 0  # of a heading: how many # it has
    whole_lines: bool = True  # False for a tag that shares a line with other text
    parent: "Section | None" = None


def normal(name: str) -> str:
    """Spells `Session Overview`, `session_overview` and `session-overview` alike."""
    return _SEPARATORS.sub("-", name.lower()).strip("-")


def is_blank(line: str) -> bool:
    return not line or line.isspace()


def is_item(line: str) -> bool:
    """Whether a line belongs to a list, a table or something indented."""
    return bool(_ITEM.match(line))


def heading_rank(line: str) -> int:
    heading = _HEADING.match(line)
    return len(heading[1]) if heading else 0


def is_tag(line: str) -> bool:
    return bool(_TAG.fullmatch(line.strip()))


def is_label(line: str) -> bool:
    """Whether a line looks as if it introduces the lines after it."""
    return bool(_LABEL.fullmatch(line.strip()[-200:]))


class Outline:
    """A prompt's lines. They are scanned only once their structure is asked for."""

    def __init__(self, lines: list[str], named: Spans | None = None) -> None:
        self.lines, self.named = lines, named or {}

    @cached_property
    def sections(self) -> list[Section]:
        """In order of their first lines, the outermost first."""
        sections = [Section("named", normal(name), *span) for name, span in self.named.items()]
        headings = self._scan(sections)
        sections += self._close(headings, [s for s in sections if s.end - s.start > 1])
        sections.sort(key=lambda section: (section.start, -section.end))
        return sections

    def _scan(self, sections: list[Section]) -> list[Section]:
        """Adds the tags and fences, and returns the headings. Nothing inside a fence counts."""
        notable = [
            (number, line.strip())
            for number, line in enumerate(self.lines)
            if "<" in line or "#" in line or line.lstrip().startswith(_FENCES)
        ]
        closers: dict[str, list[int]] = defaultdict(list)
        for number, text in reversed(notable):
            if text.startswith(_FENCES) and not text.strip(text[0]):
                closers[text].append(number)
        opened: dict[str, list[tuple[int, bool]]] = defaultdict(list)
        headings, resume = [], 0
        for number, text in notable:
            if number < resume:
                continue
            if text.startswith(_FENCES) and text[:3] not in text.lstrip(text[0]):
                later = closers[text[: len(text) - len(text.lstrip(text[0]))]]
                while later and later[-1] <= number:
                    later.pop()
                if later:  # a fence that never closes is stray text
                    resume = later[-1] + 1
                    sections.append(Section("fence", "", number, resume))
                continue
            if heading := _HEADING.match(self.lines[number]):
                name, rank = normal(heading[2]), len(heading[1])
                headings.append(Section("heading", name, number, len(self.lines), rank))
            for tag in _TAG.finditer(text):
                closing, name = tag.groups()
                if not closing:
                    opened[name].append((number, tag.start() == 0))
                elif opened[name]:
                    start, starts_line = opened[name].pop()
                    whole = starts_line and tag.end() == len(text)
                    if whole or start < number:
                        sections.append(Section("tag", normal(name), start, number + 1, 0, whole))
        return headings

    @staticmethod
    def _close(headings: list[Section], walls: list[Section]) -> list[Section]:
        """A heading runs to the next of its rank, or to the end of what encloses it."""
        leave, enter, heading = range(3)
        events = [(w.end - (w.kind != "named"), leave, 0) for w in walls]
        events += [(w.start, enter, 0) for w in walls]
        events += [(h.start, heading, index) for index, h in enumerate(headings)]
        scopes: list[list[Section]] = [[]]
        for number, event, index in sorted(events):
            if event == enter:
                scopes.append([])
                continue
            scope, rank = scopes[-1], headings[index].rank if event == heading else 0
            while scope and scope[-1].rank >= rank:
                scope.pop().end = number
            if event == heading:
                scope.append(headings[index])
            elif len(scopes) > 1:
                scopes.pop()
        return headings

    @cached_property
    def _innermost(self) -> list[Section | None]:
        owners: list[Section | None] = []
        current = None
        for section in (*self.sections, None):
            until = section.start if section else len(self.lines)
            while current and current.end <= until:
                owners += [current] * (current.end - len(owners))
                current = current.parent
            owners += [current] * (until - len(owners))
            if section:
                section.parent, current = current, section
        return owners

    def around(self, number: int) -> Iterator[Section]:
        """The sections that hold a line, the innermost first."""
        section = self._innermost[number]
        while section:
            yield section
            section = section.parent

    def before(self, number: int) -> int | None:
        """The nearest line above that is not blank."""
        return next((n for n in range(number - 1, -1, -1) if not is_blank(self.lines[n])), None)

    def after(self, number: int) -> int | None:
        below = range(number + 1, len(self.lines))
        return next((n for n in below if not is_blank(self.lines[n])), None)

    def closed_before(self, number: int, within: Section | None) -> Section | None:
        """The outermost tag or fence inside `within` that ends with this line."""
        inner = takewhile(lambda section: section is not within, self.around(number))
        blocks = [s for s in inner if s.kind in ("tag", "fence") and s.end == number + 1]
        return blocks[-1] if blocks else None
