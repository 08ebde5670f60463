"""Where a provider that caches only at markers should write.

A write costs more than plain input, so the last marker of a request is a bet that the next one
will agree up to there. The odds say whether to bet, and `stakes` how much. Markers before the last
cost nothing, and go wherever one might be read.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import NamedTuple

from . import cost, tail
from .bets import DOUBT
from .branches import Course, Match
from .conversation import BEFORE_UPDATES, WHOLE, Area, Mark, Situation, Speaker
from .feedback import has_no_cache
from .prompt.change import Change
from .routes import Route, has_expired, is_wholesale
from .sharing import ONE_SHOTS, end_of
from .stakes import Purse, payer, settled
from .state import Branch, Habits

SLOTS = 4
_LOOK_BACK = 18  # blocks within which a marker finds an earlier entry; providers allow 20
_MEMORY = 6  # requests over which odds are averaged
_SAFE_ODDS, _FAIR_ODDS = 0.5, 0.25  # a write at 1.25 that is read at 0.1 breaks even at 0.22
_SMALL_STAKE = 0.02  # of a request's cost
_SAVINGS_AT_STAKE = 0.05  # of a head that is read, where it would have been paid in full
_START = Mark(Area.TOOLS, 0, 0)
_DIGITS = re.compile(r"\d+")


class Marking(NamedTuple):
    habits: Habits
    marks: Sequence[Mark] = ()
    vacate: Mark | None = None  # the host's markers behind this are on text that will not stay
    explicit: bool = False  # the provider is not to mark the end by itself
    fleeting: int = 0  # bytes at the end that the next request is not expected to have
    unwritten: int | None = None  # the position from which nothing is cached
    cut: Mark | None = None  # one more place where the pin is to be split
    is_futile: bool = False  # no marker makes the route's updates worth their size


def expected_drops(match: Match | None) -> Sequence[int]:
    """How many messages each of the last few requests left out of the one before."""
    if match is None:
        return ()
    if match.is_retry or match.course is Course.BRANCHED:
        return match.branch.habits.drops
    at_the_end = match.course in (Course.TRIMMED, Course.REWRITTEN) and match.shared
    dropped = match.length - match.reach if at_the_end else 0
    return [*match.branch.habits.drops[1 - _MEMORY :], dropped]


def learn(match: Match | None, route: Route, situation: Situation, lines: list[str]) -> Habits:
    """The branch's habits, with this request taken in. `lines` are its last message's."""
    last_lines = tail.fingerprint(lines)
    if match is None:
        return Habits(last_lines=last_lines, line_count=len(lines))
    branch, habits = match.branch, match.branch.habits
    if match.is_retry:
        return habits
    is_cached = not (has_expired(branch, situation) or has_no_cache(branch))
    same_head = route.match is not None or (
        list(route.pin.parts) == list(branch.pin.parts) and route.tools.given == branch.tools.given
    )
    # A pin without the text that keeps changing has put the cause of its miss behind it.
    replaced = is_wholesale(match.change)
    is_mended = route.match is None and route.pin.is_hollow and replaced
    prompt_held = is_cached and (same_head or is_mended or match.course is Course.COMPACTED)
    history_held = prompt_held and (match.shared > 0 or match.course not in _LOSES_ITS_START)
    drops = expected_drops(match)
    is_seam = match.course is Course.REWRITTEN and drops[-1] > min(drops)
    weight = 1 / min(branch.requests + 1, _MEMORY)
    return habits._replace(
        prompt_odds=habits.prompt_odds + (prompt_held - habits.prompt_odds) * weight,
        history_odds=habits.history_odds + (history_held - habits.history_odds) * weight,
        drops=drops,
        seams=[*dict.fromkeys([match.shared, *habits.seams])][:SLOTS] if is_seam else habits.seams,
        replaced=replaced,
        tail=match.dropped_tail or (habits.tail if not habits.last_lines else None),
        last_lines=last_lines,
        line_count=len(lines),
    )


_LOSES_ITS_START = (Course.SLID, Course.REWRITTEN, Course.REPLACED)


class Placer:
    def __init__(
        self,
        situation: Situation,
        lineage: Match | None,
        route: Route,
        shared: Sequence[Mark],
        branches: Sequence[Branch],
    ) -> None:
        """`shared` has the ends of what other conversations are known to have too."""
        match = lineage or route.match
        self._situation, self._match, self._route, self._shared = situation, match, route, shared
        self._conversation, self._profile = situation.conversation, situation.profile
        self._history = situation.conversation.history
        self._lineage, self._branches = lineage, branches
        self._lines = tail.last_lines(situation.conversation)
        self._habits = learn(match, route, situation, self._lines)

    def place(self) -> Marking:
        conversation, profile, habits = self._conversation, self._profile, self._habits
        end = Mark(Area.MESSAGES, self._history.end)
        stable, is_sure = self._stable(end)
        fleeting = self._size_behind(stable) if is_sure else 0
        if profile.caches == "prefix":
            return Marking(habits, fleeting=fleeting)

        has_tail = is_sure and stable < end and not self._may_cost_all(fleeting)
        theirs = [mark for mark in conversation.marks if not (has_tail and mark > stable)]
        vacate = stable if len(theirs) < len(conversation.marks) else None
        if not self._situation.may_mark:
            marks = [stable] if vacate else []
            if self._situation.as_written:  # the refused request neither won nor lost
                habits = habits._replace(bet=())
            return Marking(settled(habits, profile), marks, vacate, fleeting=fleeting)

        marks_itself = profile.caches == "breakpoints" and not conversation.needs_markers
        purse = None if marks_itself else self._purse(stable if is_sure else end)
        bets = bool(vacate) or marks_itself or self._bets(habits.history_odds, stable, purse, True)
        may_choose = not (
            conversation.has_cache_options or "prompt_cache_options" in profile.refused
        )
        explicit = marks_itself and has_tail and may_choose
        implicit = marks_itself and not explicit
        wanted = [stable, *([] if is_sure else [end])] if bets else []
        if implicit and not self._trails(end):
            wanted = [mark for mark in wanted if mark != end]
        given = [*theirs, end] if implicit else theirs
        wanted += self._read_point([*wanted, *given], explicit)
        # What a conversation shares only with its own first request is a bet on a third.
        is_second = self._match is not None and self._match.branch.requests == 1
        if not is_second or self._situation.hearsay.one_shots <= ONE_SHOTS:
            wanted += [min(mark, stable) for mark in self._shared[:1]]
        head = end_of(self._route.pin)
        if self._route.match or self._bets(habits.prompt_odds, head, purse, False):
            wanted.append(head)
        if purse and wanted and not purse.covers(max(wanted)):
            wanted = self._covered(wanted, given, purse)
        last = max([*wanted, *given], default=None)
        spare = (mark for mark in self._spare(end, head) if last and mark < last)
        marks = self._first(chain(wanted, spare), theirs, SLOTS - implicit - len(theirs))
        unwritten = None if implicit or not has_tail else stable.at + (stable.within == WHOLE)
        if purse is None:
            return Marking(settled(habits, profile), marks, vacate, explicit, fleeting, unwritten)

        last = max(marks, default=_START)
        if self._match and purse.is_futile(last):
            return Marking(purse.after(habits, None), fleeting=fleeting, is_futile=True)
        is_inside = last.area == Area.PROMPT and last.within != WHOLE
        cut = last if is_inside and last not in self._route.pin.cuts else None
        return Marking(purse.after(habits, last), marks, vacate, explicit, fleeting, unwritten, cut)

    def _purse(self, furthest: Mark) -> Purse | None:
        """None where no marker of rcd's can cost more than the host's own."""
        if self._profile.write <= 1 or max(self._conversation.marks, default=_START) >= furthest:
            return None
        account = payer(self._branches, self._lineage, self._situation)
        return Purse(self._situation, self._match, self._route, account)

    def _covered(self, wanted: list[Mark], given: list[Mark], purse: Purse) -> list[Mark]:
        if (furthest := purse.furthest(max(wanted))) is None:
            return []
        marks = [furthest, *self._read_point([furthest, *given], explicit=False), *wanted]
        return [mark for mark in marks if mark <= furthest]

    def _first(self, candidates: Iterable[Mark], theirs: list[Mark], slots: int) -> list[Mark]:
        marks: list[Mark] = []
        for mark in candidates if slots > 0 else ():
            if mark not in marks and mark not in theirs and self._exists(mark):
                marks.append(mark)
                if len(marks) == slots:
                    break
        return marks

    def _stable(self, end: Mark) -> tuple[Mark, bool]:
        """The end of what the next request should still have, and whether that is sure."""
        habits, match, route = self._habits, self._match, self._route
        stable, is_sure = end, True
        if habits.drops and habits.drops[-1]:
            is_sure = all(habits.drops[-2:])
            stable = Mark(Area.MESSAGES, len(self._history) - min(filter(None, habits.drops)))
        lines = tail.start(self._lines, habits.tail, self._situation.options.tail)
        if lines is not None:
            before = (
                Mark(Area.MESSAGES, end.at, lines) if lines else Mark(Area.MESSAGES, end.at - 1)
            )
            stable, is_sure = (before, True) if before <= stable else (stable, is_sure)
        if bulk := next((update for update in route.updates if update.is_bulk), None):
            inside = bulk.carrier != "system"
            before = (
                Mark(Area.MESSAGES, bulk.position - 1)
                if inside
                else Mark(Area.MESSAGES, bulk.position, BEFORE_UPDATES)
            )
            if match and habits.replaced and before < stable:
                stable, is_sure = before, match.branch.habits.replaced
        if stable.area == Area.MESSAGES and stable.at <= 0:
            stable = end_of(route.pin)
        return min(stable, end), is_sure

    def _may_cost_all(self, fleeting: int) -> bool:
        """Whether the host sometimes keeps its end, without which nothing would be cached."""
        least, total = self._profile.minimum_tokens * cost.BYTES_PER_TOKEN, self._route.spend.total
        return total - fleeting < least <= total * DOUBT and not all(self._habits.drops)

    def _size_behind(self, mark: Mark) -> int:
        position = mark.at if mark.area == Area.MESSAGES else 0
        size = self._history.sizes[-1] - self._history.sizes[position]
        if mark.area == Area.MESSAGES and mark.within < BEFORE_UPDATES:
            size += sum(
                len(line.encode(errors="replace")) + 1 for line in self._lines[mark.within :]
            )
        behind = position - (mark.within <= BEFORE_UPDATES)
        return size + sum(u.size for u in self._route.updates if u.position > behind)

    def _bets(self, odds: float, mark: Mark, purse: Purse | None, on_history: bool) -> bool:
        spend, profile, match = self._route.spend, self._profile, self._match
        if cost.is_too_short_to_cache(spend.total, profile):
            return True  # nothing is written, so nothing is lost
        if match is None:
            is_under_way = Speaker.TOOL in self._history.speakers
            if is_under_way or self._situation.hearsay.one_shots < ONE_SHOTS:
                return True
            knows_head = end_of(self._route.pin) in self._shared
            messages = self._history.sizes[-1]
            stake, head = messages * (profile.write - 1), spend.total - messages
            # The host's own markers would have read the head, so only rcd's can pay for the bet.
            bill = head * profile.read + messages
            most = _SMALL_STAKE * bill if self._conversation.marks else _SAVINGS_AT_STAKE * head
            return knows_head and (not on_history or stake <= most)
        if not _FAIR_ODDS <= odds < _SAFE_ODDS:
            return odds >= _SAFE_ODDS
        is_early = match.branch.requests == 1 and self._situation.hearsay.one_shots <= ONE_SHOTS
        is_alive = not has_expired(match.branch, self._situation)
        is_one_off = is_early and is_alive and not _looks_recurring(match.change)
        if purse is None:
            return is_one_off or bool(self._route.match)
        return purse.has_won(mark) or (is_one_off and purse.covers(mark))

    def _trails(self, end: Mark) -> bool:
        """Whether an update follows the last message, where no provider marks by itself."""
        return any(u.position == end.at and u.carrier == "system" for u in self._route.updates[-2:])

    def _read_point(self, marks: list[Mark], explicit: bool) -> list[Mark]:
        """The last entry that this request can read, if no marker of its own would find it."""
        match = self._route.match
        if match is None:
            return []
        for area, position, _ in reversed(match.branch.marks):
            if area == Area.MESSAGES and position <= match.reach:
                break
        else:
            return []
        for area, at, _ in () if explicit else marks:
            is_behind = area == Area.MESSAGES and at >= position
            if is_behind and sum(self._history.blocks[position:at]) <= _LOOK_BACK:
                return []
        return [Mark(Area.MESSAGES, position)]

    def _spare(self, end: Mark, head: Mark) -> Iterator[Mark]:
        """Places where this conversation or another may one day part, the likeliest first."""
        pin = self._route.pin
        yield head
        if self._route.tools.given != self._conversation.tools_digest:
            # The host's new conversations have its present tools, and so only these in common.
            pairs = zip(self._route.tools.tools, self._conversation.tools, strict=False)
            if same := sum(1 for _ in takewhile(lambda p: p[0].exact == p[1].exact, pairs)):
                yield Mark(Area.TOOLS, 0, same)
        yield from self._shared
        yield from (Mark(Area.MESSAGES, seam) for seam in self._habits.seams)
        if (
            self._lines
            and self._match
            and len(texts := self._conversation.texts_of(end.at - 1)) > 1
        ):
            # A block behind the user's words is often a reminder, which is dropped in time.
            yield Mark(Area.MESSAGES, end.at, len(self._lines) - texts[-1].count("\n") - 1)
        yield from reversed(pin.cuts)
        if len(pin.parts) > 1:
            yield Mark(Area.PROMPT, 0)
        yield Mark(Area.TOOLS)
        if self._match is None:
            # The last words may be all that differs, or may not be kept.
            yield Mark(Area.MESSAGES, end.at - 1)
            asked = self._history.speakers.rfind(
                Speaker.USER, 0, max(self._history.last_reply - 1, 0)
            )
            yield Mark(Area.MESSAGES, asked)

    def _exists(self, mark: Mark) -> bool:
        if mark.area == Area.TOOLS:
            return self._profile.caches == "markers" and bool(self._route.tools.tools)
        return mark.at > 0 if mark.area == Area.MESSAGES else bool(self._route.pin.parts[mark.at])


def _looks_recurring(change: Change | None) -> bool:
    """Whether a change is of a kind that comes with every request: a number, or found text."""
    if change is None:
        return False
    was, now = (_DIGITS.sub("", "".join(lines)) for lines in (change.removed, change.added))
    return was == now or is_wholesale(change)
