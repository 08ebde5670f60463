"""How the request that is not sent would meet the cache, in bytes."""

from collections.abc import Sequence

from ..dialects.reading import Reading
from ..engine.branches import Course
from ..engine.conversation import Area, Mark, Situation
from ..engine.state import Estimate, Turn
from ..engine.step import Outcome
from ..store.keeper import Workspace
from . import sketch
from .estimate import whole_input
from .shadow import Shadow
from .sketch import Place

_NO_MARK = Mark(Area.TOOLS, 0, 0)
_LONGEST_UNPAID = 3600  # seconds that a cache is taken to last, unless more is asked for


class Foresight:
    """`earlier` is the turn that this one follows, if there is one."""

    def __init__(
        self,
        turn: Turn,
        earlier: Turn | None,
        reading: Reading,
        situation: Situation,
        outcome: Outcome,
    ) -> None:
        self._situation, self._outcome = situation, outcome
        conversation, profile = situation.conversation, situation.profile
        self._is_prefix = profile.caches == "prefix"
        self._is_long = situation.options.long_retention and profile.long_retention
        self._ttl = conversation.ttl or profile.ttl
        # With breakpoints, one lifetime is asked for the whole request.
        marks = {
            m.mark: self._ttl if m.ttl == "1h" or profile.caches == "breakpoints" else profile.ttl
            for m in reading.markers
        }
        self._other = sketch.as_written(conversation, profile, marks)
        if turn.is_observed:
            turn = turn._replace(size=self._other.size)
            ttl = max(self._ttl, profile.long_ttl * self._is_long)
            self._other = sketch.as_intended(conversation, profile, marks, outcome.intents, ttl)
        self._turn, self._head = turn, self._other.above(Area.MESSAGES)
        is_comparable = earlier and _setting(earlier) == _setting(turn)
        self._earlier = earlier if is_comparable else None
        self._before = self._earlier.estimate if self._earlier else None

    def turn(self, space: Workspace, keys: Sequence[bytes]) -> Turn:
        """Puts the other request through the shadow cache, and notes how it fared."""
        turn, other, route = self._turn, self._other, self._outcome.route
        layers_alike, ends_alike = self._layers_alike(), self._ends_alike()
        found = Shadow(space, keys, other, self._situation).take(layers_alike, self._left())
        read = other.size_at(found.read)
        is_verbatim = self._is_prefix and layers_alike == len(Area) and found.sent == found.read
        is_alike = is_verbatim or (ends_alike and self._goes_on_alike())
        earlier = self._earlier
        if earlier and self._before and not earlier.usage and (earlier.failed or earlier.repeated):
            # That request was never answered, so it wrote nothing.
            read, is_alike = min(read, self._before.read), self._before.is_alike
        is_paid_for = self._is_prefix and self._is_long and not turn.is_observed
        if is_paid_for and turn.idle > max(self._ttl, _LONGEST_UNPAID):
            read, is_alike = 0, False

        lasting = (p for p, life in other.marks.items() if life > self._situation.profile.ttl)
        end = int(Area.MESSAGES), len(self._situation.conversation.history)
        sign = 1 if turn.is_observed else -1
        estimate = Estimate(
            size=other.size,
            read=read,
            marked=other.size_at(max(other.marks, default=(0, 0))),
            marked_long=other.size_at(max(lasting, default=(0, 0))),
            sent=other.size_at(found.sent) * self._is_prefix,
            update_bytes=sign * route.growth_bytes,
            update_tokens=sign * round(route.growth),
            is_alike=is_alike,
            is_prefix=self._is_prefix,
            scale=self._scale(),
            head=self._head,
            places=[end] if self._is_prefix else sorted(other.marks),
            life=min(other.marks.values(), default=self._ttl),
            ends_alike=ends_alike,
        )
        return turn._replace(estimate=estimate)

    def _is_alive(self) -> bool:
        """Whether what the turn before left is sure to be there, behind the same head."""
        earlier, before = self._earlier, self._before
        if not (earlier and before and before.head == self._head):
            return False
        return self._turn.time - earlier.time <= before.life

    def _left(self) -> list[Place]:
        """The entries of the turn before that this request still opens with."""
        match = self._outcome.match
        if not (match and self._before and self._is_alive()):
            return []
        undone = match.branch.updates[self._outcome.route.kept :] if self._turn.is_observed else ()
        shared = min([match.shared, *(update.position - 1 for update in undone)])
        return [(a, n) for a, n in self._before.places if a != Area.MESSAGES or n <= shared]

    def _layers_alike(self) -> int:
        """How many layers rcd leaves as the host wrote them, from the first on."""
        conversation, intents = self._situation.conversation, self._outcome.intents
        if intents.tools.given != conversation.tools_digest:
            return Area.TOOLS
        if list(intents.pin.parts) != conversation.prompt.parts:
            return Area.PROMPT
        return Area.MESSAGES if intents.updates else len(Area)

    def _ends_alike(self) -> bool:
        """Whether both requests are cached up to the same place, and for the same time."""
        conversation, intents = self._situation.conversation, self._outcome.intents
        if self._is_prefix:
            return True
        hosts = Mark(Area.MESSAGES, conversation.history.end)
        if self._situation.profile.caches == "markers" or conversation.needs_markers:
            hosts = max(conversation.marks, default=_NO_MARK)
        goes_further = max(intents.marks, default=_NO_MARK) > hosts
        return not (goes_further or intents.vacate or intents.explicit or self._is_long)

    def _goes_on_alike(self) -> bool:
        """Whether both requests differ from those before them in the same messages alone."""
        match, route, before = self._outcome.match, self._outcome.route, self._before
        if not (match and route.match is match and before and before.ends_alike):
            return False
        same_updates = route.kept == len(route.updates) == len(match.branch.updates)
        if not (same_updates and match.same_prompt and match.same_tools):
            return False
        # Where a history was rewritten, a marker of rcd's may save the part before.
        may_part = match.course is not Course.EXTENDED and bool(match.branch.marks)
        return self._is_prefix or (self._is_alive() and not may_part)

    def _scale(self) -> Sequence[Sequence[int]]:
        """The bytes and tokens of the conversation's first such request, and of its latest."""
        earlier, before = self._earlier, self._before
        if not (earlier and before):
            return ()
        usage = earlier.usage
        if not (usage and usage.total and usage.context in (None, usage.total)):
            return before.scale
        return [*before.scale[:1], (before.size, whole_input(earlier, before, usage.total))]


def _setting(turn: Turn) -> tuple[str, str, bool]:
    return turn.endpoint, turn.model, turn.is_observed
