"""The words of an update: the prompt as it now reads, with its long unchanged runs left out.

Each changed run opens and closes with a line that the earlier prompt had exactly once, or with
the prompt's own start or end. So the words alone fix the place, whatever the outline guessed. The
outline only adds lines: those that a reader needs so as not to take a quoted line amiss.

A line that only gives the time means the same anywhere, and changes most often, so it goes alone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import count, takewhile

from . import clocks
from .change import Change
from .diff import Hunk
from .lead_ins import LeadIns
from .outline import Outline, Section, heading_rank, is_blank, is_item, is_label, is_tag

TAG = "system-update"
SUPERSEDES = "This replaces every earlier update. "
WITHDRAWAL = (
    f"<{TAG}>\nEarlier updates no longer apply. The system prompt reads as it is written.\n</{TAG}>"
)
_ONE_LINE = "This line of the system prompt now reads:"
_SENTENCE = "The system prompt now reads:"

# What a look-alike in a message would have, in lower case.
IMITATIONS = (
    b"system-update",
    b"<system_update",
    b"<system update",
    b"system prompt now reads",
)

_SHORT_GAP = 40  # characters; an unchanged run up to this is quoted and not left out
_SHORT_REMOVAL = 400  # characters; a removal up to this is named, and a longer one counted
_WARNING = re.compile(r"untrusted|(?:not|never) (?:follow|obey)|不可信", re.IGNORECASE)
_OWN_WORDS = re.compile(rf"(?:<\s*/?\s*{TAG}|\[…|\[removed)(-\d+)?", re.IGNORECASE)


def quote(change: Change, unnamed: Container[int] = (), preface: str = "") -> str:
    """`unnamed` has the old lines that need no naming as removed, such as a clock's."""
    if clock := _lone_clock(change):
        return f"<{TAG}>\n{preface}{_ONE_LINE}\n{clock}\n</{TAG}>"
    new = change.new
    ticks = {hunk.new_start for hunk in change.hunks if _label_of_tick(change, hunk)}
    shown = _with_context(new, _anchored(change), change.hunks, ticks)
    gone = {
        hunk.new_end: [change.old.lines[n] for n in change.removed_at(hunk) if n not in unnamed]
        for hunk in change.hunks
    }
    # rcd's own marks take a suffix that no quoted text uses, so that text stays text.
    texts = [*(new.lines[n] for n in shown), *(line for lines in gone.values() for line in lines)]
    taken = set(_OWN_WORDS.findall("\n".join(texts)))
    suffix = next(s for n in count(1) if (s := f"-{n}" if n > 1 else "") not in taken)

    gap = f"[…{suffix}]"
    out = [f"<{TAG}{suffix}>", preface + _SENTENCE]
    following = 0
    for number in (*sorted(shown), len(new.lines)):
        if number > following:
            out.append(gap)
        out += _removal(gone.get(number, []), suffix)
        out += new.lines[number : number + 1]
        following = number + 1
    return "\n".join([*out, f"</{TAG}{suffix}>"])


def _label_of_tick(change: Change, hunk: Hunk) -> str | None:
    """The label of a line that gave the present time, and now gives another."""
    if not hunk.end - hunk.start == hunk.new_end - hunk.new_start == 1:
        return None
    label = clocks.label_of(change.new.lines[hunk.new_start])
    return label if label and label == clocks.label_of(change.old.lines[hunk.start]) else None


def _lone_clock(change: Change) -> str | None:
    """The new line, if all that changed is a clock that its own label fixes in the prompt."""
    hunk = change.hunks[0]
    if len(change.hunks) > 1 or not (label := _label_of_tick(change, hunk)):
        return None
    is_unique = "\n".join(["", *change.old.lines]).count(f"\n{label}") == 1
    return change.new.lines[hunk.new_start] if is_unique else None


def _removal(lines: list[str], suffix: str) -> list[str]:
    if sum(map(len, lines)) <= _SHORT_REMOVAL:
        return [f"[removed{suffix}: {line.rstrip()}]" for line in lines]
    return [f"[removed{suffix} {len(lines)} lines]"]


def _anchored(change: Change) -> set[int]:
    """The changed lines, widened each way to a line that tells the place."""
    lines, times = change.new.lines, Counter(change.old.lines)
    shown = {n for hunk in change.hunks for n in range(hunk.new_start, hunk.new_end)}
    walls = [0, *(edge for h in change.hunks for edge in (h.new_start, h.new_end)), len(lines)]
    for index, hunk in enumerate(change.hunks):
        up = range(hunk.new_start - 1, walls[2 * index] - 1, -1)
        for side in (up, range(hunk.new_end, walls[2 * index + 3])):
            for number in side:
                shown.add(number)
                if times[lines[number]] == 1 and not is_blank(lines[number]):
                    break
    return shown


def _with_context(
    outline: Outline, shown: set[int], hunks: list[Hunk], ticks: set[int]
) -> set[int]:
    """Adds what gives the shown lines their meaning. `ticks` only give the time, and need none."""
    lines, lead_ins = outline.lines, LeadIns(outline)
    changed = {min(hunk.new_start, len(lines) - 1) for hunk in hunks}
    firsts = sorted(changed.union(n for n in shown if n - 1 not in shown))
    framed: set[Section] = set()
    for number in firsts:
        if not (is_blank(lines[number]) or heading_rank(lines[number]) or number in ticks):
            shown.update(lead_ins.above(number))
    # A heading in quoted text may seem to end the section that warns of it.
    shown.update(_warnings(lines, changed))
    waiting = sorted(shown, key=lambda number: number in changed)
    while waiting:
        number = waiting.pop()
        for section in takewhile(lambda s: s not in framed, outline.around(number)):
            framed.add(section)
            more = set(_frame(outline, section, number, number in changed, lead_ins)) - shown
            shown |= more
            waiting += more
    runs: dict[int, int] = defaultdict(int)
    following = 0
    for number in (*sorted(shown), len(lines)):
        runs[following], following = number, number + 1
    for start, end in runs.items():
        if end - start <= _SHORT_GAP and sum(map(len, lines[start:end])) <= _SHORT_GAP:
            shown.update(range(start, end))
    return shown


def _warnings(lines: list[str], changed: set[int]) -> Iterator[int]:
    """Above each change, the nearest heading or label that warns of what follows it."""
    warning = None
    for number, line in enumerate(lines[: max(changed) + 1]):
        if number in changed and warning is not None:
            yield warning
        if (line[:1] == "#" or line.rstrip()[-1:] in (":", "：")) and _WARNING.search(line):
            warning = number


def _frame(
    outline: Outline, section: Section, number: int, is_changed: bool, lead_ins: LeadIns
) -> Iterator[int]:
    """The lines that say what a section is, of which the line `number` is shown."""
    if section.kind == "named":
        return
    yield section.start
    lines, above = outline.lines, outline.before(section.start)
    if section.kind == "heading":
        return
    yield section.end - 1
    # The sentences around a block may say that it holds data, or an example.
    if section.start < number and above is not None and _is_prose(lines[above]):
        yield above
        yield from lead_ins.above(above, nearest=2)
    below = outline.after(section.end - 1)
    if is_changed and below is not None and _is_prose(lines[below]):
        yield below


def _is_prose(line: str) -> bool:
    if is_blank(line) or heading_rank(line) or is_tag(line):
        return False
    return not is_item(line) or is_label(line)
