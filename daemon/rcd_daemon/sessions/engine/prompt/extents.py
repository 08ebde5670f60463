"""Which lines of a prompt lie in a section that holds facts.

A name only permits. A tag or a mapping's key has a sure end. A heading has none, since rules may
follow its text with no heading of their own, so it covers its first list or paragraph and, past
that, only what changed along with them.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from .outline import Outline, Section, heading_rank, is_blank, is_item, is_label, is_tag

_FACT_NAME = re.compile(r"\b(?:memory|memories|todos?|to-do|documents|git-status|recent-commits)\b")
# "Memory guidelines" are the host's rules about memory.
_RULE_NAME = re.compile(
    r"\b(?:rules?|guidelines?|guidance|instructions?|polic(?:y|ies)|usage|us(?:e|ing)|tools?|how"
    r"|when|manag\w+|handling|limits?|protocol|safety|security|permissions?|access|never|required)\b"
)
_OVERVIEW = "session-overview"
_OVERVIEW_FIELDS = ("Working directory:", "Line count:")
_WORD = re.compile(r"[^\W\d_]")

Span = tuple[int, int]


def declared(outline: Outline, volatile: Collection[str]) -> Iterator[Span]:
    """The sections that the host named, and the changing fields of `<session-overview>`."""
    sections = outline.sections
    times = Counter(section.name for section in sections if section.name in volatile)
    for section in sections:
        if section.name in volatile and section.kind != "fence":
            # A second heading of this name may be retrieved text, with the host's rules under it.
            yield _extent(outline, section, (), trusted=times[section.name] == 1)
        elif section.name == _OVERVIEW and section.kind == "tag":
            for number in range(section.start + 1, section.end - 1):
                inner = next(outline.around(number))
                if outline.lines[number].startswith(_OVERVIEW_FIELDS):
                    yield number, number + 1
                elif inner.name == "recent-commits" and inner.start == number:
                    yield _extent(outline, inner, (), trusted=True)


def fact_lines(outline: Outline, volatile: Collection[str], changed: Collection[int]) -> set[int]:
    """Those of the `changed` lines that need no authority."""
    spans = list(declared(outline, volatile))
    for section in outline.sections:
        named = _FACT_NAME.search(section.name) and not _RULE_NAME.search(section.name)
        if named or section.name in volatile:
            spans.append(_extent(outline, section, changed, trusted=False))
    return covered(spans).intersection(changed)


def covered(spans: Iterable[Span]) -> set[int]:
    lines: set[int] = set()
    reach = 0
    for start, end in sorted(spans):
        lines.update(range(max(start, reach), end))
        reach = max(reach, end)
    return lines


def _extent(outline: Outline, section: Section, changed: Collection[int], trusted: bool) -> Span:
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
    ranks = ((n, heading_rank(lines[n])) for n in range(start + 1, end))
    if trusted:
        return start, next((n for n, rank in ranks if 0 < rank <= section.rank), end)
    return start, _first_run(outline, section, changed)


def _first_run(outline: Outline, section: Section, changed: Collection[int]) -> int:
    """The end of a heading's first list or paragraph, and of what was replaced with it."""
    lines = outline.lines
    listed = None  # unknown until the first line that is more than a lead-in
    replacing = False
    for number in range(section.start + 1, section.end):
        line, rank = lines[number], heading_rank(lines[number])
        if not _WORD.search(line) and number not in changed:
            continue
        if 0 < rank <= section.rank:
            return number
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
    return section.end
