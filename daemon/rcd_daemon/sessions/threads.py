"""Finds the thread that a request continues, and decides between an update and a fresh pin."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

from .history import History, length
from .prompt.churn import field_shape
from .prompt.pin import Pin, pin
from .prompt.rewrites import VERBATIM, Rewrites, View, rewrite
from .prompt.updates import Difference, Told, nonblank
from .providers.endpoints import Endpoint
from .shapes.base import SYSTEM_ROLES, Body
from .state import Thread, Update

MOST_UPDATES = 2000
MOST_LEARNED = 32
# Retries with a changing prompt add to the same place. From here on they replace the last.
_UPDATES_IN_ONE_PLACE = 3


class Request:
    """A request as threads see it."""

    def __init__(
        self,
        body: Body,
        history: History,
        endpoint: Endpoint,
        rewrites: Rewrites,
        *,
        append: bool,
        compacted: bool,
    ) -> None:
        self.body, self.endpoint, self.rewrites = body, endpoint, rewrites
        self.append, self.compacted = append, compacted
        self.history, self.lead = history, body.lead
        self._views: dict[Rewrites, View] = {}
        self.after_tools = "user_after_tool" not in endpoint.refused
        # Where a new update would go, as near the end as the API allows; 0 if nowhere.
        self.position, self.role = next(
            (
                (position, role)
                for position in range(len(self.history), 0, -1)
                for role in ("system", "user")
                if self.takes(position, role)
            ),
            (0, "user"),
        )

    def takes(self, position: int, role: str) -> bool:
        allowed = role == "user" or self.endpoint.system_messages
        return allowed and self.body.takes_update(position, role, after_tools=self.after_tools)

    def view(self, rewrites: Rewrites) -> View:
        if rewrites not in self._views:
            self._views[rewrites] = rewrite(self.body.prompt, rewrites)
        return self._views[rewrites]

    def update(self, difference: Difference) -> list[Update]:
        if not difference:
            return []
        text = difference.text()
        return [Update(self.position, self.role, text, difference.patch, difference.values)]


class Match:
    """How a request stands to one thread."""

    def __init__(self, thread: Thread, request: Request) -> None:
        self.thread, self._request = thread, request
        self.shared = request.history.shared_with(thread.history)
        self.length = length(thread.history)

    @cached_property
    def updates(self) -> list[Update]:
        """Those to replay: the messages before each are the ones that it was first sent after."""
        request = self._request
        reach = min(self.shared, request.position)
        # Between two shared messages, an update fits as it did when it was last sent.
        settled = reach if request.after_tools else 0
        roles = ("user", "system") if request.endpoint.system_messages else ("user",)

        def fits(update: Update) -> bool:
            if update.position < settled:
                return update.role in roles
            return update.position <= reach and request.takes(update.position, update.role)

        live = list(takewhile(fits, self.thread.updates))
        here = [u for u in live[-_UPDATES_IN_ONE_PLACE:] if u.position == request.position]
        if here and here[-1].role != request.role:
            return live[: -len(here)]  # one place holds one role
        return live[:-1] if len(here) == _UPDATES_IN_ONE_PLACE else live

    @cached_property
    def _latest(self) -> tuple[list[str], Told] | None:
        return self.thread.latest if len(self.updates) == len(self.thread.updates) else None

    @cached_property
    def told(self) -> Told:
        if self._latest:
            return self._latest[1]
        told = Told(nonblank(self.thread.pin.parts))
        for update in self.updates:
            told.apply(update.patch, update.values)
        return told

    @cached_property
    def difference(self) -> Difference | None:
        if self._latest and self._latest[0] == self._request.body.prompt.parts:
            return None
        return Difference(self.told, self._request.view(self.thread.pin.applied)) or None

    @property
    def related(self) -> bool:
        """Whether both are the same agent's. An absent prompt is no edit of a present one."""
        if bool(self.thread.pin.parts) != bool(self._request.body.prompt.parts):
            return False
        return not (self.difference and self.difference.patch) or self.difference.same_prompt

    @cached_property
    def course(self) -> str:
        """What became of the thread's history."""
        history, thread = self._request.history, self.thread
        if self._request.compacted:
            return "compacted"
        if self.shared == self.length:
            return "extended"
        if self.shared == self.length - 1:
            return "rewritten" if len(history) > self.length else "branched"
        kept = history.keeps_end_of(thread.history, self.shared)
        shrank = history.sizes[-1] < 0.9 * thread.history_size
        cache_lost = history.sizes[self.shared] < thread.history_size / 2
        summarised = self.shared == 1 and len(history) > 2
        if shrank and cache_lost and (kept or summarised):
            return "compacted"
        if not (self.shared or kept):
            return "replaced"
        return "rewritten" if kept or len(history) > self.length else "branched"

    @cached_property
    def needs_pin(self) -> bool:
        request, pinned, difference = self._request, self.thread.pin, self.difference
        if self.course == "compacted" or (not self.shared and self.length > 1):
            return True
        if request.body.prompt.layout[: len(pinned.layout)] != pinned.layout:
            return True
        if request.rewrites != pinned.asked:
            asked = replace(request.rewrites, learned=pinned.applied.learned)
            if request.view(asked).parts != request.view(pinned.applied).parts:
                return True
        if not difference:
            return False
        # User text cannot be trusted to revoke a system rule.
        revocable = request.role == "system" or request.append
        full = len(self.updates) >= MOST_UPDATES
        return full or not request.position or (bool(difference.removed) and not revocable)


@dataclass(slots=True)
class Plan:
    pin: Pin
    updates: list[Update]
    told: Told
    match: Match | None = None  # the thread that the request carries on
    neighbour: Match | None = None  # failing that, one with its history but another prompt
    suspects: list[str] = field(default_factory=list)


def follow(threads: list[Thread], request: Request) -> Plan:
    matches = [Match(t, request) for t in reversed(threads) if t.api == request.body.api]
    matches.sort(key=lambda match: -match.shared)
    related = _related(matches)
    best = next(related, None)
    if best is None:
        plan = _pin_afresh(request, None)
        plan.neighbour = next((match for match in matches if match.shared == match.length), None)
        return plan
    if best.needs_pin and best.shared and best.course != "compacted":
        # After a side request, or an edit that was undone, an earlier pin may fit exactly.
        sharing = takewhile(lambda match: match.shared, related)
        exact = (m for m in sharing if not (m.difference and m.difference.patch))
        best = next((m for m in exact if m.shared >= m.length - 1 and not m.needs_pin), best)
    if best.needs_pin:
        return _pin_afresh(request, best)
    updates, told = best.updates, best.told
    if best.difference:
        updates = updates + request.update(best.difference)
        told = best.difference.told
    return Plan(best.thread.pin, updates, told, best, suspects=best.thread.suspects)


def _related(matches: list[Match]) -> Iterator[Match]:
    unrelated: set[Pin] = set()
    for match in matches:
        if match.thread.pin not in unrelated and match.related:
            yield match
        else:
            unrelated.add(match.thread.pin)


def _pin_afresh(request: Request, match: Match | None) -> Plan:
    body, rewrites = request.body, request.rewrites
    learned = list(match.thread.pin.applied.learned) if match else []
    suspects = []
    if match and match.difference:
        # A field whose value alone breaks the pin twice running is churn, whatever its label.
        shapes = {field_shape(line) for line in match.difference.removed}
        suspects = [s for s in map(field_shape, match.difference.added) if s and s in shapes]
        learned += [shape for shape in suspects if shape in match.thread.suspects]

    if not match and body.has_signed_history():
        rewrites = VERBATIM  # the provider has signed this history behind the host's own prompt
    elif not request.position or any(
        message.get("role") in SYSTEM_ROLES and message.get("content")
        for message in body.messages[body.lead :]
    ):
        # The host's own later system messages may have replaced the values in its prompt.
        rewrites = replace(rewrites, churn=False)
    fresh, view = pin(body.prompt, rewrites, learned[-MOST_LEARNED:])
    fresh.asked = request.rewrites
    difference = Difference(Told(nonblank(view.parts)), view)
    return Plan(
        fresh, request.update(difference), difference.told, match, suspects=suspects[:MOST_LEARNED]
    )
