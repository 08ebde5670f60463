"""What is still safe to believe of a session whose latest commits a store may have lost."""

from ..engine.hashing import DIGEST_SIZE
from ..engine.state import SessionState

_UNKNOWN = b"?"  # the hash of no update


def doubted(state: SessionState) -> SessionState:
    """A pin that holds nothing but the host's current text stays, and so does its cache.

    A lost request may have shown that another person has a branch's history, so no history counts
    as proof. A lost call may have given the host an update, so the next one says all again.
    """
    return state._replace(
        branches=[b._replace(contested=len(b.history) // DIGEST_SIZE) for b in state.branches],
        frozen=state.frozen._replace(update=_UNKNOWN),
    )


def may_have_chain(before: SessionState, after: SessionState) -> bool:
    """Whether a provider may hold a chain of it. One that opens with a whole request is new."""
    return any(branch.is_stored for branch in before.branches) or not after.branches
