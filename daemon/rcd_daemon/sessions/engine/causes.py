"""Why a request misses the cache: foreseen from its bytes, then priced from its usage."""

from collections.abc import Sequence
from typing import NamedTuple

from ..profiles import Profile
from . import tools
from .branches import Course, Match
from .conversation import Area, Situation, Trait
from .prompt.change import Change
from .routes import Route, has_expired
from .state import Turn, Update
from .step import Outcome

# Misses that a change to the host would prevent.
AVOIDABLE = ("system", "tools", "history", "settings", "no_breakpoint", "unshared")

_QUOTED = 120
_WARINESS = 1.25  # a part of a request is known only by its bytes, so it is taken to be this large
_HOUR = 3600
_COLD = "first request of a thread"
_HOISTED = (
    "the history has later system messages, which some servers move to the top; "
    "send them as user text"
)


class Miss(NamedTuple):
    cause: str
    detail: str
    tokens: int | None  # None where the provider reported no usage

    @property
    def avoidable(self) -> bool:
        return self.cause in AVOIDABLE


def foresee(turn: Turn, earlier: Turn | None, situation: Situation, outcome: Outcome) -> Turn:
    """Notes on `turn` what sets it apart from the `earlier` one, whose cache it could use."""
    match, conversation = outcome.match, situation.conversation
    if not (match and earlier) or earlier.thread != turn.thread:
        return turn._replace(cause="cold", detail=_COLD)
    cause, detail = _drift(turn, earlier, situation, outcome, match)
    if not cause and _lacks_breakpoint(turn, situation, outcome):
        cause, detail = "no_breakpoint", "no cache breakpoint covers the messages"
    if not situation.profile.system_messages and conversation.history.has(Trait.INSTRUCTS):
        turn = turn._replace(hint=_HOISTED)
    dropped = earlier.tail
    if match.course is Course.BRANCHED:
        dropped += match.branch.history_size - conversation.history.sizes[match.shared]
    idle = turn.time - match.branch.time
    return follow(turn._replace(cause=cause, detail=detail, idle=idle), earlier, dropped)


def follow(turn: Turn, earlier: Turn, dropped: int = 0) -> Turn:
    """Notes what the `earlier` turn left in the cache, less `dropped` bytes at its end."""
    usage, cached, warm = earlier.usage, None, 0
    if usage:
        # Counts that are summed over a server tool's calls say nothing of the prompt's size.
        cached = usage.total if usage.context is None else usage.context or earlier.expected
        warm = min((usage.read or 0) + usage.written, cached or 0) * (not earlier.kept_warm)
    turn = turn._replace(idle_limit=earlier.ttl, left_warm=warm)
    if not earlier.usage and (earlier.failed or earlier.repeated):
        # A request that was never answered left the cache as it found it.
        cached, idle = earlier.expected, turn.idle + earlier.idle
        turn = turn._replace(idle_limit=earlier.idle_limit, idle=idle, left_warm=earlier.left_warm)
        if earlier.cause:
            turn = turn._replace(cause=earlier.cause, detail=earlier.detail, remedy=earlier.remedy)
    if cached is None:
        return turn
    return turn._replace(
        expected=int(cached * max(0, 1 - _WARINESS * dropped / max(earlier.size, 1)))
    )


def _drift(
    turn: Turn, earlier: Turn, situation: Situation, outcome: Outcome, match: Match
) -> tuple[str, str]:
    """The first difference, in the order in which a provider reads a request."""
    branch, route, conversation = match.branch, outcome.route, situation.conversation
    if turn.model != earlier.model:
        return "model", f"model switched from {earlier.model} to {turn.model}"
    if turn.endpoint != earlier.endpoint:
        return "model", f"endpoint switched from {earlier.endpoint} to {turn.endpoint}"
    index = conversation.first_message + match.shared
    if match.course is Course.COMPACTED:
        return "compaction", f"history rewritten at message {index} by compaction"
    if route.match is None and has_expired(branch, situation) and not _is_handoff(match):
        return "", ""  # the cache was gone, whatever else changed
    if found := _head_drift(turn, situation, route, match):
        return found
    if match.course is Course.SLID:
        return (
            "history",
            f"the oldest messages were dropped, from message {index}; trim in larger steps",
        )
    is_foreseen = match.course is Course.TRIMMED and earlier.tail
    if is_foreseen and turn.is_observed and situation.profile.caches != "prefix":
        return "no_breakpoint", "the last cache breakpoint was on text that the host did not keep"
    if match.course in (Course.REWRITTEN, Course.TRIMMED) and not is_foreseen:
        return "history", f"history rewritten at message {index}"
    names = {**turn.settings, **earlier.settings}
    if differing := [n for n in names if turn.settings.get(n) != earlier.settings.get(n)]:
        return "settings", f"request settings changed: {', '.join(differing)}"
    if match.course is Course.BRANCHED and match.shared < len(conversation.history):
        return "branch", f"history rewritten at message {index} by an edit or a branch"
    return "", ""


def _is_handoff(match: Match) -> bool:
    change, verdict = match.change, match.verdict
    is_other = change and verdict and verdict.rules_removed > change.kept_size
    return not match.is_related or bool(is_other and not match.same_tools)


def _head_drift(
    turn: Turn, situation: Situation, route: Route, match: Match
) -> tuple[str, str] | None:
    """What differs in the tools, the prompt or the updates, as they are really sent."""
    branch, conversation = match.branch, situation.conversation
    if route.match is None and _is_handoff(match):
        return "handoff", "another agent took over the conversation, with its own prompt"
    if turn.is_observed:
        new_tools, new_prompt = not match.same_tools, not match.same_prompt
    elif route.match is None:
        new_tools = route.tools.given != branch.tools.given
        same_pin = list(route.pin.parts) == list(branch.pin.parts)
        new_prompt = not same_pin or bool(match.shared and branch.updates)
    else:
        was, now = (changes_front(u, situation.profile) for u in (branch.updates, route.updates))
        new_tools, new_prompt = now and not was, False
    if new_tools:
        told = tools.told(branch.tools, branch.updates)
        return "tools", f"tools changed: {tools.describe_change(told, conversation.tools)}"
    if new_prompt and match.change:
        return "system", f"system prompt changed: {_changed_line(match.change)}"
    if new_prompt and turn.is_observed:
        return "system", "system prompt changed: the same text, in another form"
    if new_prompt:
        return "system", "the system prompt was pinned afresh, to stay within rcd's rules"
    taken_back = [u for u in branch.updates[route.kept :] if u.position < match.shared]
    if taken_back and not turn.is_observed:
        at = conversation.first_message + taken_back[0].position - 1
        return (
            "update",
            f"rcd took back the text that it had sent at message {at}, as it was replaced",
        )
    return None


def changes_front(updates: Sequence[Update], profile: Profile) -> bool:
    """Anthropic puts hidden text before a request that changes tools, so the first one misses."""
    return profile.inline_tools and any(update.carrier == "tools" for update in updates)


def _lacks_breakpoint(turn: Turn, situation: Situation, outcome: Outcome) -> bool:
    conversation = situation.conversation
    needs_one = situation.profile.caches == "markers" or conversation.needs_markers
    ours = outcome.match.branch.marks if outcome.match and not turn.is_observed else ()
    marks = (*conversation.marks, *ours)
    return needs_one and not any(mark.area == Area.MESSAGES for mark in marks)


def _changed_line(change: Change) -> str:
    removed, added = change.removed, change.added
    if sorted(removed) == sorted(added):
        return f"same content, different order, at {_quote(added[0])}" if added else "blank lines"
    more = max(len(removed), len(added)) - 1
    others = f" (and {more} more)" if more else ""
    if not removed:
        return f"added {_quote(added[0])}{others}"
    hunk = next(hunk for hunk in change.hunks if change.removed_at(hunk))
    if not (numbers := change.added_at(hunk)):
        return f"removed {_quote(removed[0])}{others}"
    old, new = removed[0], change.new.lines[numbers[0]]
    differs = (n for n, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    skip = max(0, next(differs, min(len(old), len(new))) - _QUOTED // 2)
    return f"{_quote(old, skip)} became {_quote(new, skip)}{others}"


def _quote(line: str, skip: int = 0) -> str:
    skip = skip if len(line) > _QUOTED else 0
    end = skip + _QUOTED
    return '"' + "..." * bool(skip) + line[skip:end].strip() + "..." * (len(line) > end) + '"'


def miss_of(turn: Turn) -> Miss | None:
    """The turn's miss, if it had one. The provider is blamed only when nothing else fits."""
    usage = turn.usage
    if usage is None or usage.total is None or usage.read is None:
        return Miss(turn.cause, turn.detail, None) if turn.cause else None
    is_first = turn.cause in ("cold", "skipped", "unshared")
    reusable = usage.total if is_first else min(turn.expected or 0, usage.total)
    if turn.cause == "unshared" and turn.remedy:
        shared = int(usage.total * (1 - turn.remedy.rest / max(turn.size, 1)))
        if shared - usage.read <= turn.step:
            return miss_of(turn._replace(cause="cold", detail=_COLD))
        reusable = shared
    missed = reusable - usage.read
    if turn.expected is None and turn.cause and not is_first:
        return Miss(turn.cause, turn.detail, None)
    if missed <= 0 or (usage.read and not turn.cause and missed <= turn.step):
        return None
    if not (usage.read or usage.written) and reusable < turn.minimum:
        detail = f"{reusable:,} tokens is below the provider's minimum of {turn.minimum:,}"
        return Miss("below_minimum", detail, missed)
    if turn.cause:
        return Miss(turn.cause, turn.detail, missed)
    if turn.idle > turn.idle_limit:
        detail = f"idle for {_span(turn.idle)}, past the TTL of {_span(turn.idle_limit)}"
        advice = '; retention="long" would cover it' if turn.idle <= turn.longest_ttl else ""
        return Miss("idle", detail + advice, missed)
    if missed <= turn.step and turn.step > turn.minimum:
        return None
    if turn.hint:
        return Miss("history", turn.hint, missed)
    detail = (
        "bytes identical and within the TTL, so the miss is on the provider's side: check that a "
        "load balancer keeps session affinity"
    )
    if not usage.read and ("breakpoints" in turn.sent or "markers" in turn.given):
        detail += ", and that no proxy drops the cache markers"
    return Miss("provider", detail, missed)


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * _HOUR else f"{seconds / _HOUR:.0f} h"
