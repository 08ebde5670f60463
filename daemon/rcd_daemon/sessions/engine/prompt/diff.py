"""A line diff in near-linear time. difflib is quadratic on repetitive text."""

from bisect import bisect_left
from collections import Counter
from itertools import compress, count
from operator import ne
from typing import NamedTuple

# Each level costs one pass over the lines. Past it, what is left counts as replaced.
_DEPTH = 8


class Hunk(NamedTuple):
    """`old[start:end]` gives way to `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def diff(old: list[str], new: list[str]) -> list[Hunk]:
    """Patience diff. If lines were only added, no hunk removes any."""
    return [] if old == new else _diff(old, new, Hunk(0, len(old), 0, len(new)), _DEPTH)


def _diff(old: list[str], new: list[str], within: Hunk, depth: int) -> list[Hunk]:
    start, end, new_start, new_end = within
    same = _agreeing(old[start:end], new[new_start:new_end])
    start, new_start = start + same, new_start + same
    same = _agreeing(old[start:end][::-1], new[new_start:new_end][::-1])
    end, new_end = end - same, new_end - same
    hunk = Hunk(start, end, new_start, new_end)
    if start == end or new_start == new_end:
        return [hunk] if start < end or new_start < new_end else []
    if end - start == new_end - new_start == 1:
        return [hunk]

    before, after = old[start:end], new[new_start:new_end]
    pairs = (_unique_pairs(before, after) if depth else []) or _subsequence(before, after)
    if not pairs:
        return [hunk]
    hunks = []
    for i, j in [*pairs, (len(before), len(after))]:
        gap = Hunk(start, hunk.start + i, new_start, hunk.new_start + j)
        if gap.start < gap.end or gap.new_start < gap.new_end:
            hunks += _diff(old, new, gap, max(depth - 1, 0))
        start, new_start = gap.end + 1, gap.new_end + 1
    return hunks


def _agreeing(one: list[str], other: list[str]) -> int:
    """How many leading lines two lists have in common."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def _unique_pairs(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest run, in order on both sides, of lines that occur once in each."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(i, places[line]) for i, line in enumerate(old) if line in places]
    tops: list[int] = []
    top_pairs: list[int] = []
    previous: list[int] = []
    for index, (_, j) in enumerate(pairs):
        pile = bisect_left(tops, j)
        previous.append(top_pairs[pile - 1] if pile else -1)
        tops[pile : pile + 1], top_pairs[pile : pile + 1] = [j], [index]
    run = []
    index = top_pairs[-1] if pairs else -1
    while index >= 0:
        run.append(pairs[index])
        index = previous[index]
    return run[::-1]


def _subsequence(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Where each old line sits among the new ones, if all of them do."""
    pairs: list[tuple[int, int]] = []
    for j, line in enumerate(new):
        if line == old[len(pairs)]:
            pairs.append((len(pairs), j))
            if len(pairs) == len(old):
                return pairs
    return []
