"""What authority a change needs. Facts need none, and are known by their place or their habits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..hashing import digest
from . import clocks
from .change import Change
from .clocks import Tick
from .diff import Hunk
from .extents import Hints, fact_lines
from .lead_ins import governors

_ADVANCES = 3  # of a date, after which it is taken for a clock
_ADVANCES_RUNNING = 2  # or this many, if they came one request after another
_IDS_RUNNING = 2
_NEW_CONTENTS_RUNNING = 3  # at one place, after which a trusted user's agent is taken to fill it
_CONTENTS_KEPT = 16
_TRENDS_KEPT = 32
_MOST_HUNKS = 200  # past this, a change is a rewrite, and no habit is looked for in it
_DIGITS = re.compile(r"\d+")
_LABELLED = re.compile(r"\w[^:]*: ")
_LONGEST_ID = 128
_LONG_WORD = re.compile(r"[\w-]{16,}")
_RANDOM_ID = re.compile(r"\D*+\d[^a-zA-Z]*+[a-zA-Z]\D*+\d")  # digits and letters, mixed


class Need(IntEnum):
    """The authority that an update must have."""

    FACT = 0
    ADDITION = 1
    REMOVAL = 2  # or a rewording


class Trend(NamedTuple):
    """How one place in a prompt has been changing."""

    times: int = 0
    running: int = 0  # of those, the latest that came with no turn between
    is_fact: bool = False
    is_clock: bool = False  # it shows the present, so its old values are nobody's secret
    contents: Sequence[bytes] = ()


Trends = Mapping[bytes, Trend]


class Verdict(NamedTuple):
    need: Need
    drops_text: bool  # that the model was told, and that might be private
    replaced: set[int]  # the old lines of clocks, ids and counts, which need no naming
    rules_removed: int  # in characters


class _Pair(NamedTuple):
    old: int
    new: int
    key: bytes
    is_id: bool


def observe(change: Change, trends: Trends, now: float, elapsed: float) -> dict[bytes, Trend]:
    """The trends after one more request, which made this change to the prompt before it."""
    seen: dict[bytes, Trend] = {}
    for hunk in change.hunks[:_MOST_HUNKS]:
        pairs = list(_pairs(change, hunk, now))
        for pair in pairs:
            was = trends.get(pair.key, Trend())
            times, running = was.times + 1, was.running + 1
            if pair.is_id:
                seen[pair.key] = Trend(times, running, running >= _IDS_RUNNING)
                continue
            tick = clocks.tick(change.old.lines[pair.old], change.new.lines[pair.new], now, elapsed)
            present = tick >= Tick.NEAR_THE_PRESENT
            is_clock = tick is Tick.THE_PRESENT or (present and was.is_clock)
            habit = times >= _ADVANCES or running >= _ADVANCES_RUNNING
            seen[pair.key] = Trend(times, running, present or habit, is_clock) if tick else Trend()
        if len(added := change.added_at(hunk)) > sum(seen[pair.key].is_fact for pair in pairs):
            key, content = _place(change, hunk), digest([change.new.lines[n] for n in added])
            was = trends.get(key, Trend())
            running = 0 if content in was.contents else was.running + 1
            first = [digest([change.old.lines[n] for n in change.removed_at(hunk)])]
            contents = [*(was.contents or first)[1 - _CONTENTS_KEPT :], content]
            seen[key] = Trend(
                was.times + 1, running, running >= _NEW_CONTENTS_RUNNING, False, contents
            )
    quiet = {key: trend for key, trend in rested(trends).items() if key not in seen}
    return dict([*quiet.items(), *seen.items()][-_TRENDS_KEPT:])


def rested(trends: Trends) -> dict[bytes, Trend]:
    """The trends after a turn in which their places stayed as they were."""
    return {
        key: Trend(t.times, 0, t.is_fact and not t.contents, t.is_clock, t.contents)
        for key, t in trends.items()
    }


def keeps_changing(change: Change, hunk: Hunk, trends: Trends) -> bool:
    return trends.get(_place(change, hunk), Trend()).running > 1


def judge(change: Change, trends: Trends, hints: Hints, trust_user: bool, now: float) -> Verdict:
    old, new = change.old, change.new
    removed: set[int] = set()
    added: set[int] = set()
    replaced: set[int] = set()
    overwritten: set[int] = set()  # at places that keep getting new content
    private = False
    for index, hunk in enumerate(change.hunks):
        gone, come = set(change.removed_at(hunk)), set(change.added_at(hunk))
        for pair in _pairs(change, hunk, now) if index < _MOST_HUNKS else ():
            if (trend := trends.get(pair.key)) and trend.is_fact:
                private |= not trend.is_clock
                replaced.add(pair.old)
                gone.remove(pair.old)
                come.remove(pair.new)
        private |= bool(gone)
        filled = trust_user and come and trends.get(_place(change, hunk), Trend()).is_fact
        if filled:
            overwritten |= gone
        else:
            removed |= gone
            added |= come
    if removed or overwritten:
        lapsed = fact_lines(old, hints, removed | overwritten)
        removed -= lapsed
        recounted = {_DIGITS.sub("", line) for line in change.added}
        replaced.update(
            n
            for n in lapsed
            if _DIGITS.sub("", old.lines[n]) in recounted and _LABELLED.match(old.lines[n])
        )
    if added:
        added -= fact_lines(new, hints, added)
    need = Need.ADDITION if added else Need.FACT
    is_rewrite = len(change.hunks) > _MOST_HUNKS
    if removed or (added and (is_rewrite or any(_regroups(change, h) for h in change.hunks))):
        need = Need.REMOVAL
    return Verdict(need, private, replaced, sum(len(old.lines[n]) for n in removed))


def _pairs(change: Change, hunk: Hunk, now: float) -> Iterator[_Pair]:
    """The lines at either end of a hunk that differ only in a date, a time or a random id."""
    gone, come = change.removed_at(hunk), change.added_at(hunk)
    for end in (0, -1):
        for _ in range(min(len(gone), len(come), _TRENDS_KEPT)):
            old, new = change.old.lines[gone[end]], change.new.lines[come[end]]
            if (shape := clocks.shape(old, new, now)) is not None:
                key = digest([shape, _heading_of(change, come[end])])
                yield _Pair(gone.pop(end), come.pop(end), key, False)
            elif (masked := _without_ids(new)) == _without_ids(old):
                yield _Pair(gone.pop(end), come.pop(end), digest(masked), True)
            else:
                break


def _without_ids(line: str) -> str:
    def masked(word: re.Match[str]) -> str:
        return "\0" if len(word[0]) <= _LONGEST_ID and _RANDOM_ID.match(word[0]) else word[0]

    return _LONG_WORD.sub(masked, line)


def _heading_of(change: Change, number: int) -> str:
    """Tells apart two lines of one shape, such as a bare date under each of two headings."""
    if clocks.label_of(change.new.lines[number]):
        return ""  # it says what it is, so the prompt need not be scanned
    return next((section.name for section in change.new.around(number)), "")


def _place(change: Change, hunk: Hunk) -> bytes:
    """Names a place by its section and the line after it, which stay while its content changes."""
    new = change.new
    sections = new.around(min(hunk.new_start, len(new.lines) - 1))
    opening = next((s.start for s in sections if s.start < hunk.new_start), None)
    edges = (opening, new.after(hunk.new_end - 1))
    return digest([None if number is None else new.lines[number] for number in edges])


def _regroups(change: Change, hunk: Hunk) -> bool:
    """Whether new lines put the old ones after them under another heading, tag or lead-in."""
    was, now = change.old.after(hunk.end - 1), change.new.after(hunk.new_end - 1)
    if was is None or now is None:
        return False
    return governors(change.old, was) != governors(change.new, now)
