"""What would have kept a request from missing the cache: an option, or a small change."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate
from zlib import crc32

from ..engine import cost
from ..engine.branches import Course
from ..engine.conversation import Options, Situation
from ..engine.hashing import common_length
from ..engine.prompt.change import Change
from ..engine.prompt.extents import RULE_NAME
from ..engine.prompt.facts import Need
from ..engine.prompt.outline import Outline
from ..engine.state import Remedy, SessionState, Turn
from ..engine.step import Outcome, step
from ..notes import DAY
from ..store.keeper import Workspace

_NAME_CHARACTERS = 80
_LINES_KEPT = 2048
_PROMPTS_KEPT = 4
_WORTH_MOVING = 1024  # bytes of shared text behind a conversation's own


def of_miss(
    turn: Turn, before: SessionState, situation: Situation, outcome: Outcome
) -> Remedy | None:
    """`before` is the session as the engine found it, so that other options can be tried on it."""
    match = outcome.match
    if match and turn.cause == "history" and match.course is Course.SLID:
        # Cut by half at a time, a history loses about as much as it drops, beside what is new.
        history = situation.conversation.history
        new = history.sizes[-1] - history.sizes[max(history.last_reply - 1, 0)]
        dropped = max(match.branch.history_size + new - history.sizes[-1], 0)
        return Remedy("trim", rest=new + dropped) if dropped < history.sizes[-1] / 2 else None
    if not (match and match.change and match.verdict and turn.cause == "system"):
        return None
    for kind, subject, options in _trials(match.change, match.verdict.need, situation.options):
        route = step(before, situation._replace(options=options)).route
        if route.match and route.spend.reused > outcome.route.spend.reused:
            added = max(route.spend.total - outcome.route.spend.total, 0)
            replays = not any(update.is_bulk for update in route.updates)
            fresh = route.spend.total - route.spend.reused
            if not any(trend.running and trend.times > 1 for trend in match.trends.values()):
                # A change that stays is only put off: the next conversation must cache it.
                head = outcome.route.spend.total - situation.conversation.history.sizes[-1]
                fresh += max(head - outcome.route.spend.reused, 0)
            return Remedy(kind, subject, fresh, added, added * match.branch.requests * replays)
    return None


def _trials(change: Change, need: Need, options: Options) -> Iterator[tuple[str, str, Options]]:
    if need == Need.ADDITION and not options.trust_user:
        yield "trust_user", "", options._replace(trust_user=True)
    if need != Need.FACT:
        old = _sections(change.old, (n for h in change.hunks for n in change.removed_at(h)))
        new = _sections(change.new, (n for h in change.hunks for n in change.added_at(h)))
        # A section of rules is never advised, since it would lose its rank.
        for name in dict.fromkeys([*new, *old]):
            if name and name not in options.volatile and not RULE_NAME.search(name):
                yield "volatile", name, options._replace(volatile=(*options.volatile, name))
                return


def _sections(outline: Outline, numbers: Iterable[int]) -> list[str]:
    """The name of the innermost section around each line, or an empty one."""
    around = ((s.name for s in outline.around(n) if s.kind != "fence") for n in numbers)
    names = dict.fromkeys(next(sections, "") for sections in around)
    return [name * (len(name) <= _NAME_CHARACTERS) for name in names]


def of_opening(
    space: Workspace, key: bytes, turn: Turn, situation: Situation, outcome: Outcome
) -> Turn:
    """Notes on a conversation's first turn if its own lines hide text that others have too."""
    profile, lines = situation.profile, outcome.intents.pin.text.split("\n")[:_LINES_KEPT]
    hashes = array("I", [crc32(line.encode(errors="replace")) for line in lines])
    ours, sizes = hashes.tobytes(), list(accumulate((len(line) + 1 for line in lines), initial=0))
    others: list[tuple[bytes, bool]] = space.note(key) or []
    parted = max((common_length(ours, theirs, hashes.itemsize) for theirs, _ in others), default=0)
    hidden, own, is_habit = 0, [], False
    for theirs, had_hidden in others if parted < len(lines) else ():
        known = set(array("I", theirs))
        differing = [n for n in range(parted, len(lines)) if hashes[n] not in known]
        shared = sizes[-1] - sizes[parted] - sum(len(lines[n]) + 1 for n in differing)
        if differing and shared > max(hidden, _WORTH_MOVING, sizes[-1] / 4):
            hidden, own, is_habit = shared, differing, had_hidden
    kept = [(ours, bool(hidden)), *(other for other in others if other[0] != ours)]
    space.put_note(key, kept[:_PROMPTS_KEPT], turn.time + (turn.ttl if profile.expires else DAY))

    front = sum(tool.size for tool in outcome.intents.tools.tools) + sizes[parted] + hidden
    # Where a cache needs markers, rcd learns from two conversations where the third can read.
    is_readable = profile.caches == "prefix" or (is_habit and situation.may_mark)
    if not (hidden and is_readable) or front < profile.minimum_tokens * cost.BYTES_PER_TOKEN:
        return turn
    names = _sections(Outline(lines), own)
    section = _movable(names[0], Outline(lines), hidden) if len(names) == 1 else ""
    remedy = Remedy("specific", section) if section else Remedy("move", str(own[0] + 1))
    return turn._replace(
        cause="unshared",
        detail=f"line {own[0] + 1} of the system prompt differs between conversations, "
        "and hides the text that they share behind it",
        remedy=remedy._replace(rest=turn.size - front),
    )


def _movable(name: str, outline: Outline, hidden: int) -> str:
    """The section's name, unless moving it would take the shared text along."""
    spans = [outline.lines[s.start : s.end] for s in outline.sections if s.name == name]
    return name if len(spans) == 1 and sum(map(len, spans[0])) < hidden / 8 else ""
