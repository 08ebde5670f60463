"""Which conversation a request belongs to. Its prompt and its key never decide that."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from rcd_protocol.errors import BadRequest
from rcd_protocol.methods.sessions import NAME_CHARACTERS

OWN_HEADER = "x-rcd-session"

# The most specific first: Codex's subagents have their own thread, and their parent's session.
_HEADERS = (
    OWN_HEADER,
    "thread-id",
    "x-claude-code-session-id",
    "x-opencode-session-id",
    "x-litellm-session-id",
    "x-session-id",
    "session-id",
    "session_id",
    "x-grok-conv-id",
)


class Labels(NamedTuple):
    name: str | None
    agent: str | None


_NONE = Labels(None, None)
current = ContextVar("rcd_conversation", default=_NONE)


def conversation(name: str | None, *, agent: str | None = None) -> AbstractContextManager[None]:
    """A block whose requests, through any client from `wrap`, belong to the session `name`.

    It holds in this thread or task, and in the tasks that it starts. `agent` labels the session in
    reports; without it, the label of the enclosing block or of `wrap` holds.
    """
    for what, value in (("name", name), ("agent", agent)):
        if value is not None and not _is_name(value):
            raise BadRequest(
                f"conversation: {what} must be a string of 1 to {NAME_CHARACTERS} characters"
            )
    return _labelled(name, agent)


@contextmanager
def _labelled(name: str | None, agent: str | None) -> Iterator[None]:
    token = current.set(Labels(name, agent or current.get().agent))
    try:
        yield
    finally:
        with suppress(ValueError):  # a generator was closed from a context that never had the name
            current.reset(token)


def name_in(headers: Mapping[str, str]) -> str | None:
    """The name that these headers give. Their own names are in lower case."""
    return next((headers[name] for name in _HEADERS if _is_name(headers.get(name))), None)


def _is_name(value: object) -> bool:
    return type(value) is str and 0 < len(value) <= NAME_CHARACTERS
