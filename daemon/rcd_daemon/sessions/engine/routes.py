"""The ways to send a request: along a branch, with updates, or behind a fresh pin."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from . import cost, feedback, privacy, tools
from .branches import Course, Match
from .conversation import Carrier, Situation, Trait
from .cost import Spend
from .feedback import has_no_cache
from .hashing import common_length, digest
from .prompt import facts
from .prompt.change import Change
from .prompt.facts import Need, Trends, Verdict
from .prompt.outline import Outline
from .prompt.quote import quote
from .prompt.view import Prompt, Style, declared_lines, settle, view, without
from .state import NOTHING, Branch, Evidence, Pin, ToolSet, Update

MOST_UPDATES = 2000
BULK = 800  # characters, from which a text is worth taking back once it is replaced
_SAME_START = 0.1  # of a replaced bulk, at most, that the host's own request would have kept
_EXIT_MARGIN = 1.5  # times the cost of a fresh pin, which savings must cover to count as enough


class Route(NamedTuple):
    pin: Pin
    tools: ToolSet
    updates: Sequence[Update]
    spend: Spend
    match: Match | None = None  # the branch whose pin it keeps
    kept: int = 0  # how many of the updates were sent before
    allowed: list[str] | None = None
    growth: float = 0  # in tokens
    growth_bytes: int = 0


def has_expired(branch: Branch, situation: Situation) -> bool:
    expires = situation.profile.expires or branch.evidence.lapses
    return expires and situation.now - branch.time > branch.ttl


def is_wholesale(change: Change | None) -> bool:
    """Whether a bulk of text gave way to another, and not only the end of a long line."""
    if change is None:
        return False
    old, new = ("".join(lines).encode(errors="replace") for lines in (change.removed, change.added))
    size = min(len(old), len(new))
    return size >= BULK and common_length(old, new, 1) < size * _SAME_START


class Router:
    """Weighs the routes of one request. `matches` are one agent's, the likeliest first."""

    def __init__(
        self, situation: Situation, matches: list[Match], contested: bool, drops: int
    ) -> None:
        """`drops` is how many of its last messages the host is expected not to keep."""
        self._situation, self._matches = situation, matches
        self._contested, self._drops = contested, drops
        self._conversation, self._profile = situation.conversation, situation.profile
        self._options, self._history = situation.options, situation.conversation.history
        self._trends: Trends = matches[0].trends if matches else NOTHING
        self._is_signed = self._history.has(Trait.SIGNED)
        self._as_written = situation.as_written or (
            not self._options.trust_user and self._history.has(Trait.IMITATES)
        )

    def best(self) -> Route:
        routes = []
        is_compacted = self._matches and self._matches[0].course is Course.COMPACTED
        for match in () if self._as_written or is_compacted else self._matches:
            for route in self._along(match):
                if match is self._matches[0] and self._is_steady(route, match):
                    return self._fresh if self._is_time_to_leave(route, match.branch) else route
                if self._pays(route, match):
                    routes.append(route)
        return (
            min(routes, key=lambda route: route.spend.cost(self._profile), default=None)
            or self._fresh
        )

    def plain(self) -> Route:
        """A fresh pin that leaves nothing to an update."""
        style, seen = settle(self._conversation.prompt, self._options.style)
        return self._pinned(seen.parts, style, [])

    # Along a branch

    def _along(self, match: Match) -> Iterator[Route]:
        if not self._may_keep_pin(match):
            return
        kept = list(takewhile(lambda u: self._can_replay(u, match), match.branch.updates))
        choices = [kept]
        if is_wholesale(match.change) and any(update.is_bulk for update in kept):
            choices.append(list(takewhile(lambda update: not update.is_bulk, kept)))
        for updates in choices:
            route = self._brought_up_to_date(match, updates)
            if route and self._is_private(route, match) and self._is_in_bounds(route, match):
                yield route

    def _may_keep_pin(self, match: Match) -> bool:
        pin, prompt, asked = match.branch.pin, self._conversation.prompt, self._options.style
        if prompt.layout[: len(pin.layout)] != list(pin.layout):
            return False
        if not self._can_be_withdrawn(pin.parts, match.view):
            return False
        if pin.is_hollow and not self._options.churn:
            return False
        if asked != pin.asked and settle(prompt, asked)[1].parts != match.view.parts:
            return False
        is_lost = has_expired(match.branch, self._situation) or has_no_cache(match.branch)
        return self._is_signed or self._options.warmup is True or not is_lost

    def _can_be_withdrawn(self, pinned: Sequence[str | None], seen: Prompt) -> bool:
        """A chain keeps its messages, and gets only the prompt's first part anew.

        Its updates are then withdrawn, which is right only if none was to a part that it kept.
        """
        may_be_chained = self._conversation.is_stored and self._conversation.prompt_is_sent_anew
        return not may_be_chained or list(pinned[1:]) == seen.parts[1:]

    def _can_replay(self, update: Update, match: Match) -> bool:
        if update.position > match.reach or not self._may_carry(update.carrier, update.need):
            return False
        # Between two shared messages, an update fits as it did when it was last sent.
        is_settled = update.position < match.shared
        return is_settled or self._conversation.fits(update.position, update.carrier)

    def _may_carry(self, carrier: Carrier, need: int) -> bool:
        """The rule of rank."""
        if carrier in ("system", "tools"):
            return carrier == "tools" or self._profile.system_messages
        if f"{carrier}_updates" in self._profile.refused:
            return False
        if need == Need.FACT or carrier == "result":
            return need == Need.FACT
        return self._options.trust_user and (need == Need.ADDITION or self._options.append)

    def _brought_up_to_date(self, match: Match, kept: list[Update]) -> Route | None:
        branch = match.branch
        if kept and kept[-1].is_partial:
            return None
        change, offer = (
            self._change_since(match, kept),
            tools.offer(branch.tools, kept, self._situation),
        )
        if offer and (change or offer.update):
            # What the model has not yet answered is said again, so that retries pile up nothing.
            answered = [u for u in kept if u.position <= self._history.last_reply]
            if len(answered) < len(kept):
                return self._brought_up_to_date(match, answered)
        if offer is None:
            return None
        updates = list(kept)
        if change:
            is_latest = change is match.change and match.trends is self._trends
            verdict = (is_latest and match.verdict) or match.judge(change, self._trends)
            is_other_prompt = verdict.rules_removed and verdict.rules_removed > change.kept_size
            if is_other_prompt or not (update := self._update(change, verdict)):
                return None
            updates.append(update)
        updates += [offer.update] if offer.update else []
        updates[len(kept) :] = sorted(updates[len(kept) :], key=lambda update: update.position)

        unsettled = [*branch.updates[len(kept) :][:1], *updates[len(kept) :][:1]]
        intact = min([match.shared, *(u.position - (u.carrier in _INSIDE) for u in unsettled)])
        cached = kept
        if branch.unwritten is not None:
            intact = min(intact, branch.unwritten)
            cached = [update for update in kept if update.position < branch.unwritten]
        head = self._head_size(branch.pin, branch.tools)
        spend = feedback.spend(
            head + self._history.sizes[-1] + sum(update.size for update in updates),
            head + self._history.sizes[intact] + sum(update.size for update in cached),
            branch.evidence,
        )
        extra = offer.growth_bytes + sum(update.growth_bytes for update in updates)
        by_words = cost.schema_tokens(offer.growth_bytes) + sum(update.growth for update in updates)
        growth = max(by_words, extra / branch.evidence.bytes_per_token)
        return Route(
            branch.pin, branch.tools, updates, spend, match, len(kept), offer.allowed, growth, extra
        )

    def _change_since(self, match: Match, kept: list[Update]) -> Change | None:
        if not any(update.patch for update in match.branch.updates[len(kept) :]):
            return match.change
        return Change(Outline(match.branch.told(kept)), match.view.outline) or None

    def _update(self, change: Change, verdict: Verdict) -> Update | None:
        history, fits = self._history, self._conversation.fits
        # A rule that it quotes may be one that the host's own later message has overruled.
        if verdict.need != Need.FACT and history.has(Trait.INSTRUCTS, 0, history.last_reply):
            return None
        last = history.end - self._drops
        # As near the end as may be, but not behind messages that the host will drop.
        positions = sorted(range(history.end, history.last_reply, -1), key=lambda p: p > last)
        carriers = [c for c in _TEXT_CARRIERS if self._may_carry(c, verdict.need)]
        places = ((p, carrier) for carrier in carriers for p in positions if fits(p, carrier))
        if not (place := next(places, None)):
            return None
        text = quote(change, unnamed=verdict.replaced)
        added, removed = "\n".join(change.added), "\n".join(change.removed)
        return Update(
            digest([*place, text, change.patch, verdict.need, verdict.drops_text]).hex(),
            *place,
            need=int(verdict.need),
            text=text,
            patch=change.patch,
            size=cost.size_of(text),
            growth_bytes=cost.size_of(text) - cost.size_of(added) + cost.size_of(removed),
            growth=cost.tokens_in(text) - cost.tokens_in(added) + cost.tokens_in(removed),
            drops_text=verdict.drops_text,
            is_bulk=len(added) >= BULK,
        )

    def _is_private(self, route: Route, match: Match) -> bool:
        drops_text = route.allowed is not None or any(u.drops_text for u in route.updates)
        return not drops_text or privacy.is_proven(match, self._situation, self._contested)

    def _is_in_bounds(self, route: Route, match: Match) -> bool:
        if self._conversation.is_digest and any(u.carrier in _INSIDE for u in route.updates):
            return False  # the provider would hand the update back as the user's own words
        host_size = route.spend.total - route.growth_bytes
        too_much = cost.is_oversize(route.growth, host_size) or len(route.updates) > MOST_UPDATES
        return not too_much or (self._is_signed and self._is_steady(route, match))

    @staticmethod
    def _is_steady(route: Route, match: Match) -> bool:
        """Whether the request is the branch's last one, with more messages and nothing else."""
        unchanged = route.kept == len(route.updates) == len(match.branch.updates)
        return unchanged and match.same_tools and match.goes_on

    def _pays(self, route: Route, match: Match) -> bool:
        branch, size = match.branch, route.spend.total - route.growth_bytes
        if not route.updates and route.allowed is None:
            return True
        looks_short = cost.is_too_short_to_cache(size, self._profile)
        is_short = size < branch.evidence.too_short or (
            looks_short and not branch.evidence.was_cached
        )
        if is_short and not self._is_signed:
            return False
        gain = self._gain(route) + cost.rounding(self._profile) * (not branch.evidence.step)
        if self._is_signed and gain >= 0:
            return True  # a fresh pin would cost the model its reasoning too
        # Savings must cover either replaying for good, or a fresh pin later on.
        owed = min(self._liability(route, branch), _EXIT_MARGIN * gain) - max(branch.saved, 0)
        return gain >= max(owed, branch.replayed)

    def _is_time_to_leave(self, route: Route, branch: Branch) -> bool:
        """Whether a fresh pin is free, or is all that the branch's savings still cover."""
        if self._is_signed or self._options.warmup or not route.growth_bytes:
            return False
        if (branch.evidence.step or branch.evidence.too_short) and self._gain(route) < 0:
            return True
        if self._liability(route, branch) <= max(branch.saved, 0):
            return False
        return (price := self._gain(route)) <= branch.saved < _EXIT_MARGIN * price

    def _gain(self, route: Route) -> float:
        return self._fresh.spend.cost(self._profile) - route.spend.cost(self._profile)

    def _liability(self, route: Route, branch: Branch) -> float:
        pace = self._history.sizes[-1] / (branch.requests + 1)
        return cost.liability(route.growth, route.spend.total, pace, self._profile)

    # Behind a fresh pin

    @cached_property
    def _fresh(self) -> Route:
        prompt, asked = self._conversation.prompt, self._options.style
        # The provider signed this history behind the host's own prompt.
        if self._as_written or (self._is_signed and not self._matches):
            return self._pinned(prompt.parts, Style(), [])
        style, seen = settle(prompt, asked)
        for numbers in self._hollows(seen, style):
            if (
                numbers
                and (parts := without(seen, numbers))
                and self._can_be_withdrawn(parts, seen)
            ):
                told = "\n".join(part for part in parts if part is not None).split("\n")
                change = Change(Outline(told), seen.outline)
                verdict = self._situation.judge(change, self._trends)
                if not verdict.drops_text and (update := self._update(change, verdict)):
                    return self._pinned(parts, style, [update])
        return self.plain()

    def _hollows(self, seen: Prompt, style: Style) -> Iterator[set[int]]:
        """Sets of lines that a pin would be better without, the larger first."""
        conversation = self._conversation
        # An update would outlive its prompt in a history that the provider keeps.
        may_be_chained = conversation.is_stored and not self._history.last_reply
        # And the host's own later system messages may have replaced what it would quote.
        if not self._options.churn or may_be_chained or self._history.has(Trait.INSTRUCTS):
            return
        declared = declared_lines(seen, self._options.volatile)
        match = self._matches[0] if self._matches else None
        is_alive = match and not has_expired(match.branch, self._situation)
        if is_alive and match and match.verdict and match.change and is_wholesale(match.change):
            change, is_fact = match.change, match.verdict.need == Need.FACT
            hunks = [
                h for h in change.hunks if is_fact or facts.keeps_changing(change, h, self._trends)
            ]
            lines = {n for hunk in hunks for n in range(hunk.new_start, hunk.new_end)}
            if match.view.parts == view(conversation.prompt, style).parts and match.shared:
                yield declared | lines
        yield declared

    def _pinned(self, parts: Sequence[str | None], style: Style, updates: list[Update]) -> Route:
        conversation, asked = self._conversation, self._options.style
        layout = conversation.prompt.layout
        name = digest([parts, layout, asked, style, bool(updates)]).hex()
        pin, toolset = (
            Pin(name, parts, layout, asked, style, bool(updates)),
            tools.pin(conversation),
        )
        total = (
            self._head_size(pin, toolset) + self._history.sizes[-1] + sum(u.size for u in updates)
        )
        reused = max((self._reused_of(match, pin, toolset) for match in self._matches), default=0)
        evidence = self._matches[0].branch.evidence if self._matches else Evidence()
        spend = feedback.spend(total, reused, evidence)
        growth, extra = sum(u.growth for u in updates), sum(u.growth_bytes for u in updates)
        return Route(pin, toolset, updates, spend, growth=growth, growth_bytes=extra)

    def _reused_of(self, match: Match, pin: Pin, toolset: ToolSet) -> int:
        branch = match.branch
        if branch.tools.given != toolset.given:
            return 0
        if list(branch.pin.parts) == list(pin.parts):
            first = [u.position - (u.carrier in _INSIDE) for u in branch.updates[:1]]
            return self._head_size(pin, toolset) + self._history.sizes[min([match.shared, *first])]
        old, new = (text.encode(errors="replace") for text in (branch.pin.text, pin.text))
        shared = common_length(old, new, 1) if self._profile.caches == "prefix" else 0
        return sum(tool.size for tool in toolset.tools) + shared

    @staticmethod
    def _head_size(pin: Pin, toolset: ToolSet) -> int:
        prompt = sum(cost.size_of(part) for part in pin.parts if part)
        return prompt + sum(tool.size for tool in toolset.tools)


_TEXT_CARRIERS: tuple[Carrier, ...] = ("system", "user", "result")
_INSIDE = ("user", "result", "behind")  # the carriers that are part of a message of the host's
