"""What a conversation's markers have won and lost, and how far the next one may go.

Until a conversation has lost, it stakes what it likes, since each win has paid for the stake before
it. From then on, a stake must be one that it can lose too and still be within its allowance.
"""

from collections.abc import Iterator, Sequence
from zlib import crc32

from ..profiles import Profile
from . import cost
from .bets import DOUBT, Bet
from .branches import Match
from .conversation import BEFORE_UPDATES, WHOLE, Area, Mark, Situation, Trait
from .routes import Route, has_expired
from .sharing import cut_before, reads_alike
from .state import Branch, Evidence, Habits, Pin

_ALLOWANCE = 0.018  # of the host's own bill. The rest of the 2% is for errors in these estimates
_HORIZON = 20  # requests on whose allowance a younger conversation may draw
_MOST_CUTS = 4
_CUT_TOKENS = 3  # that one more block adds to a request
_HEADS_KEPT = 8


def payer(branches: Sequence[Branch], lineage: Match | None, situation: Situation) -> Branch | None:
    """The last to use this request's account. Forks share one, so that no win is staked twice."""
    if lineage:
        account = lineage.branch.habits.account
        sharers = (branch for branch in reversed(branches) if branch.habits.account == account)
        return next(sharers) if account else lineage.branch
    # A history that was summed up looks like another conversation, and must not shed its debt.
    conversation = situation.conversation
    kind = conversation.endpoint, conversation.model, bool(conversation.tools)
    for branch in reversed(branches):
        is_alike = (branch.endpoint, branch.model, bool(branch.tools.tools)) == kind
        if is_alike and (winnings := _winnings(branch.habits, situation.profile)):
            has_lost = branch.habits.has_lost or has_expired(branch, situation)
            return branch if has_lost and winnings < 0 else None
    return None


def _winnings(habits: Habits, profile: Profile) -> float:
    if not habits.bet:
        return habits.winnings
    bet = Bet(*habits.bet)
    return habits.winnings + bet.win(profile) - bet.stake(profile)


def settled(habits: Habits, profile: Profile) -> Habits:
    """For a request that stakes nothing, whose usage says nothing of the bet before it."""
    return habits._replace(winnings=_winnings(habits, profile), bet=()) if habits.bet else habits


class Purse:
    """A conversation's account, as one request finds it."""

    def __init__(
        self, situation: Situation, match: Match | None, route: Route, payer: Branch | None
    ) -> None:
        self._situation, self._route, self._profile = situation, route, situation.profile
        self._conversation, self._history = situation.conversation, situation.conversation.history
        self._updates = sum(update.size for update in route.updates)
        self._head = route.spend.total - self._history.sizes[-1] - self._updates
        self._growth = max(route.growth_bytes, 0) / cost.BYTES_PER_TOKEN
        self._evidence = match.branch.evidence if match else Evidence()
        self._payer, self._before = payer, payer.habits if payer else Habits()

        last = Bet(*self._before.bet) if self._before.bet else None
        least = int(self._profile.minimum_tokens * self._evidence.bytes_per_token)
        self._heads, host_read, host_end = self._without_rcd(match)
        source = route.match or match
        read = self._readable(source) if source else 0
        self._bet = Bet(last.least if last else least, host_read, host_end, read, read)
        self._win = self._bet.win(self._profile)
        self._winnings = _winnings(self._before, self._profile) - _CUT_TOKENS * len(route.pin.cuts)
        if last and match and match.is_retry:
            self._winnings -= last.win(self._profile)  # the first try may never have been answered
        host_cost = self._host_cost()
        self._bill = self._before.bill + host_cost
        self._cheapest = min(host_cost, self._before.cheapest or host_cost)
        self._has_lost = self._before.has_lost or self._loses(last)

    def has_won(self, mark: Mark) -> bool:
        """Whether winnings alone cover a marker there."""
        return self._stake(mark) <= max(self._winnings + self._win - self._growth, 0)

    def covers(self, mark: Mark) -> bool:
        return not self._has_lost or self._size(mark) <= self._limit()

    def furthest(self, wanted: Mark) -> Mark | None:
        """The last place before `wanted` that is covered. What is won there pays for the rest."""
        pin, limit = self._route.pin, self._limit()
        place = next((m for m in self._places() if m < wanted and self._size(m) <= limit), None)
        size = self._size(place) if place else 0
        may_cut = len(pin.cuts) < _MOST_CUTS and not self._history.has(Trait.SIGNED)
        if may_cut and 2 * size < limit < self._head:
            cut = cut_before(pin, limit - self._size(Mark(Area.TOOLS)))
            if cut < wanted and self._size(cut) >= max(self._bet.least * DOUBT, size):
                return cut
        return place if size >= self._bet.least else None

    def is_futile(self, last: Mark) -> bool:
        """Whether the updates cost more than they let be read, with nothing being written."""
        route, bet, conversation = self._route, self._bet, self._conversation
        if self._win >= self._growth or self._stake(last) or self._situation.options.warmup:
            return False
        if self._history.has(Trait.SIGNED):
            return False  # a fresh pin would cost the model its reasoning
        if route.spend.total < bet.least:
            return not self._evidence.was_cached  # which shows that its minimum may be lower
        if bet.host_end < bet.least:
            return True
        # The host's own marker gains by the pin only if it lies behind a change.
        mark = max(conversation.marks, default=last)
        as_written = route.pin._replace(parts=conversation.prompt.parts)
        same_tools = route.tools.given == conversation.tools_digest
        return (
            same_tools and mark.area != Area.MESSAGES and reads_alike(route.pin, as_written, mark)
        )

    def after(self, habits: Habits, last: Mark | None) -> Habits:
        """The habits with this account. `last` is None if the route was given up."""
        return habits._replace(
            account=self._before.account or self._situation.turn,
            winnings=self._winnings - (self._growth if last else 0),
            bet=self._up_to(last) if last else (),
            has_lost=self._has_lost,
            bill=self._bill,
            billed=self._before.billed + 1,
            cheapest=self._cheapest,
            heads=self._heads,
        )

    def _loses(self, last: Bet | None) -> bool:
        if self._payer is None:
            return False
        if has_expired(self._payer, self._situation):
            return True
        if last and (stake := last.stake(self._profile)):
            return self._win < stake
        # A bet that it sat out, and would have lost, is no reason for a free one later.
        was_long_enough = self._head + self._payer.history_size >= self._bet.least
        return self._route.match is None and was_long_enough

    def _limit(self) -> int:
        """The bytes up to which a marker is covered."""
        to_come = max(_HORIZON - self._before.billed - 1, 0) * self._cheapest
        allowance = _ALLOWANCE * (self._bill + to_come)
        funds = max(self._winnings + self._win - self._growth + allowance, 0)
        limit = self._bet.paid_for + int(funds * cost.BYTES_PER_TOKEN / (self._profile.write - 1))
        return max(limit, self._bet.host_end, int(self._bet.least / DOUBT))

    def _up_to(self, mark: Mark) -> Bet:
        least, host_read, host_end, read, _ = self._bet
        return Bet(least, host_read, host_end, read, max(self._size(mark), host_end))

    def _stake(self, mark: Mark) -> float:
        return self._up_to(mark).stake(self._profile)

    def _without_rcd(self, match: Match | None) -> tuple[Sequence[int], int, int]:
        """The heads that the host has marked, and how far its own request would read and write."""
        conversation, heads = self._conversation, self._before.heads
        if not conversation.marks:
            return heads, 0, 0
        *others, mark = sorted(conversation.marks)
        end = self._size(mark)
        if mark.area != Area.PROMPT or (match and match.same_prompt and match.same_tools):
            return heads, end, end
        text = "".join(filter(None, conversation.prompt.parts[: mark.at + 1]))
        head = crc32(text.encode(errors="replace"), crc32(conversation.tools_digest))
        if head in heads:
            return heads, end, end
        read = (self._size(others[-1]) if others else 0) if heads else end
        return [*heads[1 - _HEADS_KEPT :], head], read, end

    def _host_cost(self) -> float:
        profile, bet, payer = self._profile, self._bet, self._payer
        lifetime = self._conversation.ttl or profile.ttl
        is_gone = payer and profile.expires and self._situation.now - payer.time > lifetime
        read = 0 if is_gone or bet.host_read < bet.least else bet.host_read
        size = self._route.spend.total - self._route.growth_bytes
        return max(size - read * (1 - profile.read), 0) / cost.BYTES_PER_TOKEN

    def _readable(self, match: Match) -> int:
        """The size of the last entry of the branch's that this request still opens with."""
        branch, route = match.branch, self._route
        if has_expired(branch, self._situation) or branch.tools.given != route.tools.given:
            return 0
        for mark in reversed(branch.marks):
            if mark.area != Area.MESSAGES:
                if _open_alike(branch.pin, route.pin, mark):
                    return self._size(mark)
            elif mark.at <= match.reach:
                has_tail = mark.within < BEFORE_UPDATES
                size = self._size(Mark(Area.MESSAGES, mark.at - 1) if has_tail else mark)
                if size <= route.spend.reused:
                    return size
        return 0

    def _places(self) -> Iterator[Mark]:
        """Where a marker can go as the request stands, the last first."""
        pin = self._route.pin
        yield from (Mark(Area.MESSAGES, at) for at in range(self._history.end, 0, -1))
        ends = (Mark(Area.PROMPT, n) for n, part in enumerate(pin.parts) if part)
        yield from sorted({*ends, *pin.cuts}, reverse=True)
        yield Mark(Area.TOOLS)

    def _size(self, mark: Mark) -> int:
        """The bytes before a mark. Part of a message counts as all of it."""
        route = self._route
        if mark.area == Area.MESSAGES:
            last, updates = mark.at - (mark.within <= BEFORE_UPDATES), self._updates
            for update in reversed(route.updates):
                if update.position <= last:
                    break
                updates -= update.size
            return self._head + self._history.sizes[mark.at] + updates
        if mark.area == Area.TOOLS:
            return sum(tool.size for tool in route.tools.tools[: mark.within])
        if mark.within == WHOLE and mark.at == len(route.pin.parts) - 1:
            return self._head
        own, *later = (*route.pin.parts[mark.at :], None)
        behind = filter(None, [own and own[mark.within :], *later])
        return self._head - sum(map(cost.size_of, behind))


def _open_alike(old: Pin, new: Pin, mark: Mark) -> bool:
    """Whether two pins have the same blocks up to a mark."""
    if old is new:
        return True
    was, now = ([c for c in pin.cuts if c <= mark and c.within != WHOLE] for pin in (old, new))
    return was == now and reads_alike(old, new, mark)
