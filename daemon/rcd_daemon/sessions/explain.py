"""Why a request misses the cache: foreseen from its bytes, then priced from its usage."""

from itertools import zip_longest
from typing import NamedTuple

from . import tools
from .prompt.updates import Difference
from .state import Turn
from .threads import Match, Plan, Request

# Misses that a change to the host would prevent.
AVOIDABLE = ("system", "tools", "history", "settings", "no_breakpoint")

# Providers cache in steps of up to this many tokens.
_ROUNDING = 128
_QUOTED = 120


class Miss(NamedTuple):
    cause: str
    detail: str
    tokens: int | None  # None where the provider reported no usage

    @property
    def avoidable(self) -> bool:
        return self.cause in AVOIDABLE


def foresee(
    turn: Turn, earlier: Turn | None, request: Request, plan: Plan, now: tools.Tools
) -> None:
    """Notes on `turn` what sets it apart from the `earlier` one, whose cache it could use."""
    match = plan.match or plan.neighbour
    if not (match and earlier) or match.course == "replaced":
        turn.cause, turn.detail = "cold", "first request of a thread"
        if match and match.course == "replaced":
            turn.detail = (
                "no message is shared with an earlier request: compaction, or a new thread"
            )
        return

    turn.cause, turn.detail = _drift(turn, earlier, request, plan, match, now)
    turn.idle, turn.idle_limit = turn.time - earlier.time, earlier.ttl
    cached = earlier.total
    if not earlier.reported and (earlier.failed or earlier.repeated):
        # A request that was never answered left the cache as it found it.
        cached, turn.idle_limit = earlier.expected, earlier.idle_limit
        turn.idle += earlier.idle
        if earlier.cause:
            turn.cause, turn.detail = earlier.cause, earlier.detail
    if cached is not None:
        # Tokens are known only for whole requests, so a part is priced by its bytes, warily.
        dropped = earlier.tail
        if match.course == "branched":
            dropped += match.thread.history_size - request.history.sizes[match.shared]
        turn.expected = int(cached * max(0, 1 - 1.25 * dropped / max(earlier.size, 1)))


def _drift(
    turn: Turn, earlier: Turn, request: Request, plan: Plan, match: Match, now: tools.Tools
) -> tuple[str, str]:
    """The first difference, in the order in which a provider reads a request."""
    if turn.model != earlier.model:
        return "model", f"model switched from {earlier.model} to {turn.model}"
    if turn.endpoint != earlier.endpoint:
        return "model", f"endpoint switched from {earlier.endpoint} to {turn.endpoint}"
    index = request.lead + match.shared
    if match.course == "compacted":
        return "compaction", f"history rewritten at message {index} by compaction"
    if changed := tools.change(match.thread.tools, now):
        return "tools", f"tools changed: {changed}"
    if plan.pin is not match.thread.pin and (
        plan.pin.parts != match.thread.pin.parts or (match.shared and match.updates)
    ):
        if match.difference and match.difference.patch and request.body.prompt.parts:
            return "system", f"system prompt changed: {_changed_line(match.difference)}"
        if match.shared:
            return "system", "system prompt pinned afresh: it is absent, or laid out differently"
    pairs = zip_longest(match.thread.updates, plan.updates)
    altered = [u.position for pair in pairs if pair[0] is not pair[1] for u in pair if u and u.text]
    if altered and min(altered) < match.shared:
        at = request.lead + min(altered) - 1
        return "system", f"the endpoint takes no update at the end, so one changed at message {at}"
    own_tail = earlier.tail and match.shared == match.length - 1
    if match.course == "rewritten" and not own_tail:
        return "history", f"history rewritten at message {index}"
    names = turn.settings | earlier.settings
    if differing := [n for n in names if turn.settings.get(n) != earlier.settings.get(n)]:
        return "settings", f"request settings changed: {', '.join(differing)}"
    if match.course == "branched" and match.shared < len(request.history):
        return "branch", f"history rewritten at message {index} by an edit or a branch"
    return "", ""


def _changed_line(difference: Difference) -> str:
    removed, added = difference.removed, difference.added
    if sorted(removed) == sorted(added):
        return f"same content, different order, at {_quote(added[0])}"
    more = max(len(removed), len(added)) - 1
    others = f" (and {more} more)" if more else ""
    if not removed:
        return f"added {_quote(added[0])}{others}"
    replacement = next(lines for start, end, lines in difference.patch if start < end)
    if not replacement:
        return f"removed {_quote(removed[0])}{others}"
    pairs = enumerate(zip(removed[0], replacement[0], strict=False))
    shorter = min(len(removed[0]), len(replacement[0]))
    skip = max(0, next((n for n, (old, new) in pairs if old != new), shorter) - _QUOTED // 2)
    return f"{_quote(removed[0], skip)} became {_quote(replacement[0], skip)}{others}"


def _quote(line: str, skip: int = 0) -> str:
    skip = skip if len(line) > _QUOTED else 0
    end = skip + _QUOTED
    return '"' + "..." * bool(skip) + line[skip:end].strip() + "..." * (len(line) > end) + '"'


def judge(turn: Turn) -> Miss | None:
    """The turn's miss, if it had one."""
    if turn.total is None or turn.read is None:
        return Miss(turn.cause, turn.detail, None) if turn.cause else None
    reusable = turn.total if turn.cause == "cold" else min(turn.expected or 0, turn.total)
    missed = reusable - turn.read
    if turn.expected is None and turn.cause not in ("", "cold"):
        return Miss(turn.cause, turn.detail, None)
    if missed <= 0:
        return None
    if not (turn.read or turn.written) and reusable < turn.minimum:
        detail = f"{reusable:,} tokens is below the provider's minimum of {turn.minimum:,}"
        return Miss("below_minimum", detail, missed)
    if turn.cause:
        return Miss(turn.cause, turn.detail, missed)
    if turn.read and missed <= _ROUNDING:
        return None
    if turn.idle > turn.idle_limit:
        detail = f"idle for {_span(turn.idle)}, past the TTL of {_span(turn.idle_limit)}"
        advice = '; retention="long" would cover it' if turn.idle_limit < turn.idle <= 3600 else ""
        return Miss("idle", detail + advice, missed)
    detail = (
        "bytes identical and within the TTL, so the miss is on the provider's side: check that a "
        "load balancer keeps session affinity"
    )
    if not turn.read and "markers" in turn.sent:
        detail += ", and that no proxy drops the cache markers"
    return Miss("provider", detail, missed)


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
