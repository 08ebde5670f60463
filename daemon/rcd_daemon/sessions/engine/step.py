"""One request, from the session as it was to the session as it is after."""

from collections.abc import Sequence
from typing import NamedTuple

from . import branches, cost, feedback, inherited, markers, privacy, sharing
from .branches import Course, Match
from .conversation import WHOLE, Hearsay, Mark, Situation, Trait
from .cost import Spend
from .markers import Marking
from .routes import Route, Router
from .state import NOTHING, Branch, Evidence, Pin, SessionState, ToolSet, Update


class Intents(NamedTuple):
    """What a dialect is to make of the host's body."""

    pin: Pin
    tools: ToolSet
    updates: Sequence[Update]
    cache_key: str
    allowed: list[str] | None = None
    marks: Sequence[Mark] = ()
    vacate: Mark | None = None
    explicit: bool = False


class Outcome(NamedTuple):
    session: SessionState
    intents: Intents
    hearsay: Hearsay
    route: Route
    match: Match | None = None  # the branch that the request comes from, on any endpoint
    is_warmup: bool = False
    is_new: bool = False  # whether it is another conversation than any in the session
    fleeting: int = 0
    thread: int = 0


def step(session: SessionState, situation: Situation) -> Outcome:
    session = inherited.adopt(session, situation)
    matches = branches.find(session.branches, situation)
    if situation.conversation.is_echo and (echo := _echo(session, matches, situation)):
        return echo
    situation = _with_warmup_known(situation, matches)
    own = branches.worth_trying(matches)
    match = own[0] if own else None
    contested = privacy.is_contested(matches, situation)
    drops = min(markers.expected_drops(match)[-2:], default=0)
    router = Router(situation, own, contested, drops)
    route = router.best()

    hearsay, shared = situation.hearsay, None
    if route.match is None:
        shared = sharing.compare(route.pin, situation)
        route = route._replace(pin=_with_cuts(route.pin, shared.cuts, match, situation))
        hearsay = hearsay._replace(family=shared.note)
    whole = (m for m in shared.marks if m.within == WHOLE or m in route.pin.cuts) if shared else ()
    known = list(whole)
    lineage = match if match and _is_lineage(match) else None
    marking = markers.Placer(situation, lineage, route, known, session.branches).place()
    if marking.is_futile:
        before, route = route.pin, router.plain()
        route = route._replace(pin=_cut_at(route.pin, sharing.cuts_kept(before, route.pin)))
    elif marking.cut:
        route = route._replace(pin=_cut_at(route.pin, sorted([*route.pin.cuts, marking.cut])))
    key = (
        match.branch.cache_key if match and (lineage or not shared) else shared and shared.cache_key
    )
    intents = Intents(
        route.pin,
        route.tools,
        route.updates,
        key or "",
        route.allowed,
        marking.marks,
        marking.vacate,
        marking.explicit,
    )
    nearest = route.match or match or next(iter(matches), None)
    if situation.options.warmup:
        return Outcome(
            _renewed(session, route, situation), intents, situation.hearsay, route, nearest, True
        )

    is_new = not (nearest and _is_lineage(nearest)) or contested
    thread = nearest.branch.thread if nearest and _is_lineage(nearest) else session.threads + 1
    branch = _advanced(match, route, intents, marking, situation, thread, contested)
    if match is None:
        branch = branch._replace(evidence=_evidence_nearby(session, branch))
    others = _others(session.branches, matches, match, route, contested, situation)
    session = session._replace(
        branches=branches.bounded([*others, branch], situation.now),
        threads=max(session.threads, thread),
    )
    if lineage is None or (lineage.branch.requests <= 2 and not lineage.is_retry):
        # By its third request, a conversation reads at least the part of its prompt that stays.
        was_read = bool(lineage and lineage.reach and (route.match or lineage.branch.requests == 2))
        hearsay = hearsay._replace(one_shots=sharing.one_shots_after(hearsay.one_shots, was_read))
    hearsay = hearsay._replace(asked_with=situation.conversation.prompt.digest)
    return Outcome(
        session, intents, hearsay, route, nearest, False, is_new, marking.fleeting, thread
    )


def _is_lineage(match: Match) -> bool:
    """Whether a request is from the same conversation, as far as statistics and habits care."""
    opens_alike = match.course is Course.BRANCHED and match.shared <= match.branch.opening
    return not opens_alike and match.course is not Course.REPLACED


def _with_warmup_known(situation: Situation, matches: list[Match]) -> Situation:
    conversation, options = situation.conversation, situation.options
    if options.warmup is not None:
        return situation
    # One token is also what a classifier asks for, but not of a history that it sent before.
    repeats = any(match.shared == len(conversation.history) for match in matches)
    limit = conversation.output_limit
    is_warmup = conversation.is_prewarm or limit == 0 or (limit == 1 and repeats)
    return situation._replace(options=options._replace(warmup=True)) if is_warmup else situation


def _echo(session: SessionState, matches: list[Match], situation: Situation) -> Outcome | None:
    """The bytes of the request that this one repeats, on whichever of the endpoint's models."""
    for match in matches:
        branch = match.branch
        is_same = match.same_prompt and match.same_tools and match.shared == match.length
        is_whole = situation.conversation.history.end <= match.length
        if is_same and is_whole and branch.endpoint == situation.conversation.endpoint:
            ours = [mark for mark in branch.marks if mark not in situation.conversation.marks]
            intents = Intents(
                branch.pin, branch.tools, branch.updates, branch.cache_key, None, ours
            )
            route = Route(branch.pin, branch.tools, branch.updates, Spend(0, 0), match)
            return Outcome(session, intents, situation.hearsay, route, match, thread=branch.thread)
    return None


def _with_cuts(pin: Pin, cuts: list[Mark], match: Match | None, situation: Situation) -> Pin:
    if match and list(match.branch.pin.parts) == list(pin.parts):
        cuts = list(match.branch.pin.cuts)  # other blocks would be another prefix
    elif situation.conversation.history.has(Trait.SIGNED):
        cuts = []
    elif match:
        cuts = sharing.cuts_after(match.branch, pin, cuts, situation)
    return _cut_at(pin, cuts)


def _cut_at(pin: Pin, cuts: list[Mark]) -> Pin:
    return pin._replace(id="-".join([pin.id, *(f"{c.at}.{c.within}" for c in cuts)]), cuts=cuts)


def _renewed(session: SessionState, route: Route, situation: Situation) -> SessionState:
    """A warm-up changes nothing but the age of what it reads."""
    read = route.match and route.match.branch
    return session._replace(
        branches=[b._replace(time=situation.now) if b is read else b for b in session.branches]
    )


def _advanced(
    match: Match | None,
    route: Route,
    intents: Intents,
    marking: Marking,
    situation: Situation,
    thread: int,
    contested: bool,
) -> Branch:
    conversation, profile = situation.conversation, situation.profile
    history = conversation.history
    branch = Branch(
        turn=situation.turn,
        thread=thread,
        api=conversation.api,
        endpoint=conversation.endpoint,
        model=conversation.model,
        pin=route.pin,
        tools=route.tools,
        updates=route.updates,
        history=history.digests,
        history_size=history.sizes[-1],
        prompt=conversation.prompt.digest,
        given_tools=conversation.tools_digest,
        cache_key=intents.cache_key,
        time=situation.now,
        ttl=situation.lifetime,
        opening=max(history.end - 1, 0),
        pinned_at=route.match.branch.pinned_at if route.match else len(history),
        contested=len(history) * contested,
        is_stored=conversation.is_stored,
        trends=match.trends if match else NOTHING,
        habits=marking.habits,
        unwritten=marking.unwritten,
        marks=sorted([*marking.marks, *conversation.marks]),
    )
    if match is None:
        return branch
    followed = route.match or match
    before = followed.branch
    if followed.goes_on or privacy.is_proven(followed, situation, contested):
        branch = branch._replace(opening=before.opening)
    replay = route.growth_bytes / cost.BYTES_PER_TOKEN * profile.read
    return branch._replace(
        requests=match.branch.requests + (not match.is_retry) if _is_lineage(match) else 1,
        contested=max(branch.contested, min(before.contested, len(history))),
        saved=match.branch.saved + _as_host(match, route).cost(profile) - route.spend.cost(profile),
        replayed=before.replayed + replay if route.match else 0,
        evidence=match.branch.evidence,
    )


def _evidence_nearby(session: SessionState, new: Branch) -> Evidence:
    here = (
        b for b in reversed(session.branches) if (b.endpoint, b.model) == (new.endpoint, new.model)
    )
    return next((branch.evidence for branch in here), Evidence())


def _as_host(match: Match, route: Route) -> Spend:
    """How the host's own request would have met the cache, at best."""
    growth = route.growth_bytes
    total = route.spend.total - growth
    if not match.same_tools:
        return Spend(total, 0)
    if match.change is None:
        return Spend(total, max(route.spend.reused - growth, 0) if route.match else total)
    before = match.change.new.lines[: match.change.hunks[0].new_start]
    agreeing = sum(tool.size for tool in route.tools.tools) + sum(map(len, before))
    return feedback.spend(total, agreeing, match.branch.evidence)


def _others(
    kept: Sequence[Branch],
    matches: list[Match],
    match: Match | None,
    route: Route,
    contested: bool,
    situation: Situation,
) -> list[Branch]:
    """The session's other branches, after this request."""
    length = len(situation.conversation.history)
    changed: dict[int, Branch | None] = {}
    if contested:
        rivals = (m.branch for m in matches if m.shared == length and m.same_place)
        changed = {b.turn: b._replace(contested=max(b.contested, length)) for b in rivals}
    elif match:
        if match.goes_on or (match.course is not Course.BRANCHED and _is_lineage(match)):
            changed[match.branch.turn] = match.branch._replace(is_superseded=True)
        if route.match and route.match.goes_on:
            changed[route.match.branch.turn] = None
    return [now for branch in kept if (now := changed.get(branch.turn, branch))]
