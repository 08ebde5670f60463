"""Finds a prompt's sections: XML-style tags, Markdown headings and those the caller named."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

TAG = re.compile(r"<(/?)([A-Za-z][\w.:-]{0,63})(?:\s[^<>]{0,1000})?>")
HEADING = re.compile(r"(#{1,6}) +(\S.*)")
_FENCES = ("```", "~~~")
_SEPARATORS = re.compile(r"[\W_]+")

Spans = Mapping[str, tuple[int, int]]


@dataclass(slots=True)
class Section:
    kind: Literal["tag", "heading", "named"]
    name: str
    start: int
    end: int  # one past its last line
    enclosed: bool = False  # by a tag; or, for a heading, by one that is not the prompt's title


def normal(name: str) -> str:
    """Spells `Session Overview`, `session_overview` and `session-overview` alike."""
    return _SEPARATORS.sub("-", name.lower()).strip("-")


class Outline:
    """The sections of `lines`, outermost first. Nothing inside a code fence counts."""

    def __init__(self, lines: list[str], named: Spans) -> None:
        self.fenced: set[int] = set()
        self.ends_fenced = False
        self.sections = [Section("named", normal(name), *span) for name, span in named.items()]
        self._lines = lines
        self._tags: list[tuple[int, int]] = []
        self._headings: list[tuple[int, int, str]] = []
        self._scan()
        self._close_headings(named)
        self.sections.sort(key=lambda section: (section.start, -section.end))
        self._mark_enclosed()

    def _scan(self) -> None:
        opened: dict[str, list[tuple[int, bool]]] = defaultdict(list)
        fence = ""
        fence_start = 0
        notable = [
            (number, line)
            for number, line in enumerate(self._lines)
            if "<" in line or "#" in line or "```" in line or "~~~" in line
        ]
        for number, line in notable:
            text = line.strip()
            if fence:
                if text.startswith(fence) and not text.strip(fence[0]):
                    self.fenced.update(range(fence_start, number))
                    fence = ""
            elif text.startswith(_FENCES) and text[:3] not in text.lstrip(text[0]):
                fence, fence_start = text[: len(text) - len(text.lstrip(text[0]))], number
            else:
                if line[:1] == "#" and (heading := HEADING.match(text)):
                    self._headings.append((number, len(heading[1]), normal(heading[2])))
                if "<" in text:
                    self._scan_tags(number, text, opened)
        if fence:
            self.ends_fenced = True
            self.fenced.update(range(fence_start, len(self._lines)))

    def _scan_tags(self, number: int, text: str, opened: dict[str, list[tuple[int, bool]]]) -> None:
        for tag in TAG.finditer(text):
            closing, name = tag.groups()
            if not closing:
                opened[name].append((number, tag.start() == 0))
            elif opened[name]:
                start, starts_line = opened[name].pop()
                if start < number:
                    self._tags.append((start, number))
                if starts_line and tag.end() == len(text):
                    self.sections.append(Section("tag", normal(name), start, number + 1))

    def _close_headings(self, named: Spans) -> None:
        """A heading runs to the next of its rank, or to the end of what encloses it."""
        walls = [*self._tags, *named.values()]
        events = [(end, 0, 0, "") for _, end in walls] + [(start, 1, 0, "") for start, _ in walls]
        events += [(number, 2, level, name) for number, level, name in self._headings]
        scopes: list[list[tuple[int, Section]]] = [[]]
        for number, event, level, name in sorted(events):
            if event == 1:
                scopes.append([])
                continue
            scope = scopes[-1]
            while scope and scope[-1][0] >= level:
                scope.pop()[1].end = number
            if event == 2:
                section = Section("heading", name, number, len(self._lines))
                self.sections.append(section)
                scope.append((level, section))
            elif len(scopes) > 1:
                scopes.pop()

    def _mark_enclosed(self) -> None:
        tags = sorted(self._tags, reverse=True)
        tag_reach = heading_reach = -1
        for section in self.sections:
            while tags and tags[-1][0] < section.start:
                tag_reach = max(tag_reach, tags.pop()[1])
            reach = tag_reach if section.kind == "tag" else max(tag_reach, heading_reach)
            section.enclosed = section.start <= reach
            # A tag that opens here and closes later ties the section to what follows.
            for start, end in reversed(tags) if section.kind == "named" else ():
                if start >= section.end:
                    break
                section.enclosed |= end >= section.end
            is_title = section.start == 0 and section.end == len(self._lines)
            if section.kind == "heading" and not is_title:
                heading_reach = max(heading_reach, section.end - 1)
