"""Which lines of a prompt lie in a section that holds facts.

A name only permits. A tag or a mapping's key has a sure end. A heading has none, since rules may
follow its text with no heading of their own, so it covers its first list or paragraph and, past
that, only what changed along with them.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from .outline import Outline, Section, heading_rank, is_blank, is_item, is_label, is_tag

_FACT_NAME = re.compile(
    r"\b(?:memory|memories|todos?|to-do|documents|git-status|recent-commits)"
    r"(?:-(?:list|items?|context|bank|store|entries|snapshot|notes|facts|index|summary|md|\d+))*"
    r"(?:$|-(?:about|from|of|for|on|in|so|retrieved|recalled|found|relevant)\b)"
)
# "Guidelines for memory" are the host's rules about it.
RULE_NAME = re.compile(
    r"\b(?:rules?|guidelines?|guidance|instructions?|polic(?:y|ies)|usage|us(?:e|ing)|tools?|how"
    r"|when|manag\w+|handling|limits?|protocol|safety|security|permissions?|access|never|required"
    r"|must|not|only|forbidden|allowed|restricted|confidential)\b"
)
_OVERVIEW = "session-overview"
_OVERVIEW_FIELDS = ("Working directory:", "Line count:")
_WORD = re.compile(r"[^\W\d_]")

Span = tuple[int, int]


class Hints(NamedTuple):
    """What the host has said of its prompt's sections."""

    volatile: Collection[str] = ()
    block_openings: Collection[str] = ()  # no heading reaches into another system block


def openings_of(parts: Iterable[str | None]) -> set[str]:
    return {part.lstrip("\r\n").partition("\n")[0] for part in list(parts)[1:] if part} - {""}


def declared(outline: Outline, hints: Hints) -> Iterator[Span]:
    """The sections that the host named, and the changing fields of `<session-overview>`."""
    sections = outline.sections
    times = Counter(section.name for section in sections if section.name in hints.volatile)
    for section in sections:
        if section.name in hints.volatile and section.kind != "fence":
            # A second heading of this name may be retrieved text, with the host's rules under it.
            yield _extent(outline, section, hints, (), trusted=times[section.name] == 1)
        elif section.name == _OVERVIEW and section.kind == "tag":
            for number in range(section.start + 1, section.end - 1):
                inner = next(outline.around(number))
                if outline.lines[number].startswith(_OVERVIEW_FIELDS):
                    yield number, number + 1
                elif inner.name == "recent-commits" and inner.start == number:
                    yield _extent(outline, inner, hints, (), trusted=True)


def fact_lines(outline: Outline, hints: Hints, changed: Collection[int]) -> set[int]:
    """Those of the `changed` lines that need no authority."""
    spans = list(declared(outline, hints))
    for section in outline.sections:
        named = _FACT_NAME.search(section.name) and not RULE_NAME.search(section.name)
        if named or section.name in hints.volatile:
            spans.append(_extent(outline, section, hints, changed, trusted=False))
    return covered(spans).intersection(changed)


def covered(spans: Iterable[Span]) -> set[int]:
    lines: set[int] = set()
    reach = 0
    for start, end in sorted(spans):
        lines.update(range(max(start, reach), end))
        reach = max(reach, end)
    return lines


def _extent(
    outline: Outline, section: Section, hints: Hints, changed: Collection[int], trusted: bool
) -> Span:
    lines, start, end = outline.lines, section.start, section.end
    if section.kind == "named":
        return start, end
    if section.kind == "tag":
        if not section.whole_lines:
            return start + 1, end - 1
        # A stray fence may have hidden the real end from the outline.
        closer = lines[end - 1].strip()
        return start, next(
            (n + 1 for n in range(start + 1, end) if lines[n].strip() == closer), end
        )
    inside = range(start + 1, end)
    stops = (
        n
        for n in inside
        if lines[n] in hints.block_openings or 0 < heading_rank(lines[n]) <= section.rank
    )
    end = next(stops, end)
    is_closed = end < len(lines) and (heading_rank(lines[end]) or is_tag(lines[end]))
    return start, end if trusted and is_closed else _first_run(
        outline, range(start + 1, end), changed
    )


def _first_run(outline: Outline, inside: range, changed: Collection[int]) -> int:
    """The end of a heading's first list or paragraph, and of what was replaced with it."""
    lines = outline.lines
    listed = None  # unknown until the first line that is more than a lead-in
    replacing = False
    if len(inside) > 1 and all(is_blank(lines[number]) for number in inside[:2]):
        return inside.start  # it is empty, and what follows is the host's next paragraph
    for number in inside:
        line, rank = lines[number], heading_rank(lines[number])
        if not _WORD.search(line) and number not in changed:
            continue
        if rank or is_tag(line):
            if listed is not None and not replacing:
                return number
        elif listed is None:
            below = outline.after(number)
            leads = is_label(line) or (below is not None and is_item(lines[below]))
            if is_item(line) or not leads or number in changed:
                listed = is_item(line)
                replacing = not listed and number in changed
        elif is_blank(line):
            continue
        elif listed:
            if not is_item(line):
                return number
        elif is_blank(lines[number - 1]) and not (replacing and number in changed):
            return number
        else:
            replacing = replacing and number in changed
    return inside.stop
