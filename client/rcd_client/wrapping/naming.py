"""Which conversation a request belongs to. Its prompt and its key never decide that."""

from collections.abc import Mapping
from contextvars import ContextVar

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


class Labels:
    def __init__(
        self, name: str | None, agent: str | None, block: object, outer: "Labels | None"
    ) -> None:
        self.name, self.agent, self.block, self.outer = name, agent, block, outer


_NONE = Labels(None, None, None, None)
current = ContextVar("rcd_conversation", default=_NONE)


class ConversationBlock:
    """Within it, the requests of every client from `wrap` belong to the session `name`.

    It holds in this thread or task, and in the tasks that it starts. `agent` labels the session in
    reports; without it, the label of the enclosing block or of `wrap` holds.
    """

    def __init__(self, name: str | None, *, agent: str | None = None) -> None:
        for what, value in (("name", name), ("agent", agent)):
            if value is not None and not _is_name(value):
                raise BadRequest(
                    f"conversation: {what} must be a string of 1 to {NAME_CHARACTERS} characters"
                )
        self._name, self._agent = name, agent

    def __enter__(self) -> None:
        outer = current.get()
        current.set(Labels(self._name, self._agent or outer.agent, self, outer))

    def __exit__(self, *_: object) -> None:
        # A generator may be closed from a context that never entered its block.
        labels: Labels | None = current.get()
        while labels and labels.block is not self:
            labels = labels.outer
        if labels and labels.outer:
            current.set(labels.outer)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


def name_in(headers: Mapping[str, str]) -> str | None:
    """The name that these headers give. Their own names are in lower case."""
    return next((headers[name] for name in _HEADERS if _is_name(headers.get(name))), None)


def _is_name(value: object) -> bool:
    return type(value) is str and 0 < len(value) <= NAME_CHARACTERS
