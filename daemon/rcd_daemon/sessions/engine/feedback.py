"""What a provider's usage says of a branch: whether anything is cached, and what a token is."""

from .bets import corrected
from .cost import BYTES_PER_TOKEN, USUAL_STEP, Spend
from .state import Branch, Evidence, SessionState, Turn, Usage

_UNREAD_LIMIT = 3  # requests in a row that miss for no reason, after which no cache is assumed
_UNREAD_PERIOD = 20  # and after this many, it is tried again
_DENSEST, _SPARSEST = 2, 8  # bytes a token
_MOST = 0.9  # of what was expected, which a cache that is still there gives
_DRIFT = 0.1  # by which that must move before it is worth storing again


def has_no_cache(branch: Branch) -> bool:
    return branch.evidence.unread % _UNREAD_PERIOD >= _UNREAD_LIMIT


def spend(total: int, agreeing: int, evidence: Evidence) -> Spend:
    """What a cache has been seen to make of a request whose first bytes agree with an earlier."""
    if agreeing < evidence.too_short:
        return Spend(total, 0)
    step = int(evidence.step * evidence.bytes_per_token) or 1
    return Spend(total, agreeing - agreeing % step)


def after_usage(session: SessionState, turn: Turn, usage: Usage) -> SessionState:
    branch = next((branch for branch in session.branches if branch.turn == turn.id), None)
    if branch is None:
        return session
    evidence, habits = _evidence(branch, turn, usage), branch.habits
    if usage.total and usage.context in (None, usage.total) and not turn.is_observed:
        habits = corrected(habits, usage, turn.minimum, turn.size / usage.total)
    if evidence == branch.evidence and habits is branch.habits:
        return session
    noted = branch._replace(evidence=evidence, habits=habits)
    return session._replace(branches=[noted if b is branch else b for b in session.branches])


def _evidence(branch: Branch, turn: Turn, usage: Usage) -> Evidence:
    known, tokens = branch.evidence, usage.context or usage.total
    if not tokens or turn.is_observed:
        return known
    ratio = min(max(turn.size / tokens, _DENSEST), _SPARSEST)
    if abs(ratio - known.bytes_per_token) > _DRIFT * BYTES_PER_TOKEN:
        known = known._replace(bytes_per_token=ratio)
    if usage.read is None:
        return known
    if not known.was_cached and (usage.read or usage.written):
        known = known._replace(was_cached=True)
    if turn.expected and turn.idle > turn.idle_limit:
        fell_short = usage.read + turn.step < _MOST * turn.expected
        if not fell_short or not turn.cause:
            known = known._replace(lapses=fell_short)
    if usage.read:
        is_rounded = turn.step > USUAL_STEP and usage.read % turn.step == 0
        return known._replace(unread=0, too_short=0, step=turn.step * is_rounded)
    should_have = not turn.cause and turn.idle <= turn.idle_limit
    least = max(turn.step, turn.minimum)
    if should_have and tokens < least and not usage.written:
        return known._replace(too_short=turn.size * least // tokens)
    is_unread = should_have and (turn.expected or 0) > least
    return known._replace(unread=known.unread + (is_unread or has_no_cache(branch)))
