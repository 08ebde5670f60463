"""Where a provider that caches only at markers should write.

A write costs more than plain input, so the last marker of a request is a bet that the next one
will agree up to there. Markers before the last cost nothing, and go wherever one might be read.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from . import cost, tail
from .branches import Course, Match
from .conversation import BEFORE_UPDATES, WHOLE, Area, Mark, Situation, Speaker
from .feedback import has_no_cache
from .prompt.change import Change
from .routes import Route, has_expired, is_wholesale
from .sharing import ONE_SHOTS, end_of
from .state import Habits

SLOTS = 4
_LOOK_BACK = 18  # blocks within which a marker finds an earlier entry; providers allow 20
_MEMORY = 6  # requests over which odds are averaged
_SAFE_ODDS, _FAIR_ODDS = 0.5, 0.25  # a write at 1.25 that is read at 0.1 breaks even at 0.22
_SMALL_STAKE = 0.02  # of a request's cost
_SAVINGS_AT_STAKE = 0.05  # of a head that is read, where it would have been paid in full
_DIGITS = re.compile(r"\d+")


class Marking(NamedTuple):
    habits: Habits
    marks: Sequence[Mark] = ()
    vacate: Mark | None = None  # the host's markers behind this are on text that will not stay
    explicit: bool = False  # the provider is not to mark the end by itself
    fleeting: int = 0  # bytes at the end that the next request is not expected to have
    unwritten: int | None = None  # the position from which nothing is cached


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
    fingerprint = {"last_lines": tail.fingerprint(lines), "line_count": len(lines)}
    if match is None:
        return Habits(**fingerprint)  # type: ignore[arg-type]
    branch, habits = match.branch, match.branch.habits
    if match.is_retry:
        return habits
    is_cached = not (has_expired(branch, situation) or has_no_cache(branch))
    same_head = route.match is not None or (
        list(route.pin.parts) == list(branch.pin.parts) and route.tools.given == branch.tools.given
    )
    # A pin without the text that keeps changing has put the cause of its miss behind it.
    is_mended = route.match is None and route.pin.is_hollow and is_wholesale(match.change)
    prompt_held = is_cached and (same_head or is_mended or match.course is Course.COMPACTED)
    history_held = prompt_held and (match.shared > 0 or match.course not in _LOSES_ITS_START)
    drops = expected_drops(match)
    is_seam = match.course is Course.REWRITTEN and drops[-1] > min(drops)
    weight = 1 / min(branch.requests + 1, _MEMORY)
    return habits._replace(
        prompt_odds=habits.prompt_odds + (prompt_held - habits.prompt_odds) * weight,
        history_odds=habits.history_odds + (history_held - habits.history_odds) * weight,
        drops=drops,
        seams=[*dict.fromkeys([match.shared] * is_seam + [*habits.seams])][:SLOTS],
        replaced=is_wholesale(match.change),
        tail=match.dropped_tail or (habits.tail if not habits.last_lines else None),
        **fingerprint,  # type: ignore[arg-type]
    )


_LOSES_ITS_START = (Course.SLID, Course.REWRITTEN, Course.REPLACED)


class Placer:
    def __init__(
        self, situation: Situation, match: Match | None, route: Route, shared: Sequence[Mark]
    ) -> None:
        """`shared` has the ends of what other conversations are known to have too."""
        self._situation, self._match, self._route, self._shared = situation, match, route, shared
        self._conversation, self._profile = situation.conversation, situation.profile
        self._history = situation.conversation.history
        self._lines = tail.last_lines(situation.conversation)
        self._habits = learn(match, route, situation, self._lines)

    def place(self) -> Marking:
        conversation, profile, habits = self._conversation, self._profile, self._habits
        end = Mark(Area.MESSAGES, self._history.end)
        stable, is_sure = self._stable(end)
        fleeting = self._size_behind(stable) if is_sure else 0
        if profile.caches == "prefix":
            return Marking(habits, fleeting=fleeting)

        has_tail = is_sure and stable < end
        theirs = [mark for mark in conversation.marks if not (has_tail and mark > stable)]
        vacate = stable if len(theirs) < len(conversation.marks) else None
        if not self._situation.may_mark:
            return Marking(habits, [stable] if vacate else [], vacate, fleeting=fleeting)

        marks_itself = profile.caches == "breakpoints" and not conversation.needs_markers
        bets = bool(vacate) or marks_itself or self._bets(habits.history_odds, on_history=True)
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
        if self._bets(habits.prompt_odds, on_history=False) or self._route.match:
            wanted.append(end_of(self._route.pin))
        last = max([*wanted, *given], default=None)
        spare = [mark for mark in self._spare(end) if last and mark < last]

        candidates = dict.fromkeys(
            m for m in (*wanted, *spare) if m not in theirs and self._exists(m)
        )
        marks = list(candidates)[: max(SLOTS - implicit - len(theirs), 0)]
        unwritten = None if implicit or not has_tail else stable.at + (stable.within == WHOLE)
        return Marking(self._settled(bets), marks, vacate, explicit, fleeting, unwritten)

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

    def _size_behind(self, mark: Mark) -> int:
        position = mark.at if mark.area == Area.MESSAGES else 0
        size = self._history.sizes[-1] - self._history.sizes[position]
        if mark.area == Area.MESSAGES and mark.within < BEFORE_UPDATES:
            size += sum(
                len(line.encode(errors="replace")) + 1 for line in self._lines[mark.within :]
            )
        behind = position - (mark.within <= BEFORE_UPDATES)
        return size + sum(u.size for u in self._route.updates if u.position > behind)

    def _bets(self, odds: float, on_history: bool) -> bool:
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
            purse = _SMALL_STAKE * bill if self._conversation.marks else _SAVINGS_AT_STAKE * head
            return knows_head and (not on_history or stake <= purse)
        is_covered = self._habits.winnings >= self._premium()
        is_early = match.branch.requests == 1 and self._situation.hearsay.one_shots <= ONE_SHOTS
        is_one_off = is_early and not _looks_recurring(match.change)
        return odds >= _SAFE_ODDS or (odds >= _FAIR_ODDS and (is_covered or is_one_off))

    def _premium(self) -> float:
        spend = self._route.spend
        return (spend.total - spend.reused) * (self._profile.write - 1) / cost.BYTES_PER_TOKEN

    def _settled(self, bets: bool) -> Habits:
        match = self._route.match
        was_marked = match is not None and bool(match.branch.marks)
        read = self._route.spend.reused * (1 - self._profile.read) / cost.BYTES_PER_TOKEN
        won = read * was_marked - self._premium() * bets
        return self._habits._replace(winnings=self._habits.winnings + won)

    def _trails(self, end: Mark) -> bool:
        """Whether an update follows the last message, where no provider marks by itself."""
        return any(u.position == end.at and u.carrier == "system" for u in self._route.updates[-2:])

    def _read_point(self, marks: list[Mark], explicit: bool) -> list[Mark]:
        """The last entry that this request can read, if no marker of its own would find it."""
        match = self._route.match
        earlier = (m for m in match.branch.marks if m.area == Area.MESSAGES) if match else ()
        position = max((m.at for m in earlier if match and m.at <= match.reach), default=0)
        near = (m.at for m in marks if m.area == Area.MESSAGES and m.at >= position)
        is_found = any(sum(self._history.blocks[position:at]) <= _LOOK_BACK for at in near)
        return [Mark(Area.MESSAGES, position)] if position and (explicit or not is_found) else []

    def _spare(self, end: Mark) -> Iterator[Mark]:
        """Places where this conversation or another may one day part, the likeliest first."""
        pin = self._route.pin
        yield end_of(pin)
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
