"""What to do when a provider refuses a request. This is the one place that says so.

Whatever rcd changed, the host's own request goes once. A feature that the error names is given up
at once. Otherwise, those that the request was the first to use are given up if the host's own
request succeeds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .dialects.refusals import HOSTS, is_about_one_request, refused
from .engine.conversation import Conversation
from .engine.state import Retry, SessionState, Turn

_KEPT = 32


class Ruling(NamedTuple):
    session: SessionState
    retry: bool = False
    lessons: Sequence[str] = ()


def after_error(session: SessionState, turn: Turn, status: int, text: str) -> Ruling:
    named = refused(status, text, turn.sent, turn.given)
    if second := _second_try(session, turn.id):
        # The fault was not rcd's, so the branch that was refused is still the one that is cached.
        session = _settled(session, second, lost=turn.id)
        named = [feature for feature in named if feature.startswith(HOSTS)]
        if not named:
            return Ruling(session)
    elif not (named or (turn.is_altered and status in (400, 422))):
        return Ruling(session)
    suspects = () if named or is_about_one_request(text) else turn.untried
    retry = Retry(turn.history, turn.endpoint, turn.model, suspects, turn.id)
    others = [other for other in session.retries if other.request != retry.request]
    return Ruling(session._replace(retries=[*others[-_KEPT:], retry]), True, named)


def after_success(session: SessionState, turn: int) -> Ruling:
    if not (second := _second_try(session, turn)):
        return Ruling(session)
    return Ruling(_settled(session, second, lost=second.refused), False, second.suspects)


def claim(session: SessionState, conversation: Conversation, turn: int) -> SessionState | None:
    """The session with `turn` noted as a second try, if this request is waiting for one."""
    if not session.retries:
        return None
    request = conversation.history.digest, conversation.endpoint, conversation.model
    for retry in session.retries:
        if retry.request == request and not retry.second:
            retries = [r._replace(second=turn) if r is retry else r for r in session.retries]
            return session._replace(retries=retries)
    return None


def _second_try(session: SessionState, turn: int) -> Retry | None:
    return next((retry for retry in session.retries if retry.second == turn), None)


def _settled(session: SessionState, retry: Retry, lost: int) -> SessionState:
    return session._replace(
        retries=[other for other in session.retries if other is not retry],
        branches=[branch for branch in session.branches if branch.turn != lost],
    )
