"""What the engine is told of a request, in terms that no API owns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..profiles import Profile
from .hashing import DIGEST_SIZE, digest_bytes
from .prompt import facts
from .prompt.change import Change
from .prompt.extents import Hints, openings_of
from .prompt.facts import Trends, Verdict
from .prompt.view import Prompt, Style

# How an update travels: as a later system message, before the user's words, at the end of a
# tool's result, or through the API's own channel for tools. Those stored under schema 1 went
# behind the user's words.
Carrier = Literal["system", "user", "result", "tools", "behind"]


class Speaker(IntEnum):
    USER = 0
    MODEL = 1
    TOOL = 2
    SYSTEM = 3


class Trait(IntFlag):
    MARKED = 1  # it has a cache marker
    SIGNED = 2  # it is valid only behind the very prefix that it was made behind
    IMITATES = 4  # it looks like one of rcd's updates
    CALL_ID = 8  # it has an id that a provider drew at random
    CHANGES_TOOLS = 16
    INSTRUCTS = 32  # it is system text


@dataclass
class History:
    """The messages after the system prompt. A position counts the messages before it."""

    digests: bytes
    sizes: list[int]  # in bytes, of the first n messages
    speakers: bytes
    traits: bytes
    blocks: bytes  # how many each has, as a cache counts them

    def __len__(self) -> int:
        return len(self.speakers)

    def has(self, trait: Trait, start: int = 0, end: int | None = None) -> bool:
        return any(traits & trait.value for traits in set(self.traits[start:end]))

    @property
    def digest(self) -> bytes:
        return self.digest_of(len(self))

    def digest_of(self, position: int) -> bytes:
        return digest_bytes(self.digests[: position * DIGEST_SIZE])

    @cached_property
    def end(self) -> int:
        """The position before any prefill."""
        return len(self.speakers.rstrip(bytes([Speaker.MODEL])))

    @cached_property
    def last_reply(self) -> int:
        """The position after the model's last message, a prefill aside."""
        return self.speakers.rfind(Speaker.MODEL, 0, self.end) + 1


class Tool(NamedTuple):
    name: str
    digest: bytes  # whatever the order of its keys
    size: int
    words: bytes  # a hash of its words in any order, to explain a change
    # Only of a plain function. Other tools may carry a server's credentials.
    definition: dict[str, Any] | None = None
    exact: bytes = b""  # a hash of it with its keys as they stand


class Area(IntEnum):
    TOOLS = 0
    PROMPT = 1
    MESSAGES = 2


WHOLE = 1 << 40
BEFORE_UPDATES = WHOLE - 1


class Mark(NamedTuple):
    """A place for a cache marker. Marks sort in the order in which a provider reads them."""

    area: int
    at: int = 0  # a part of the prompt, or a position among the messages
    within: int = WHOLE  # how many tools, characters of that part or lines of that message


@dataclass
class Conversation:
    api: str
    endpoint: str
    model: str
    prompt: Prompt
    history: History
    tools_digest: bytes
    tools: Sequence[Tool]
    # Whether an update may follow this many messages, by this carrier.
    fits: Callable[[int, Carrier], bool]
    texts_of: Callable[[int], list[str]]  # the text blocks of a message
    marks: list[Mark] = field(default_factory=list)  # the host's own
    settings: dict[str, bytes] = field(default_factory=dict)  # that a cache depends on
    ttl: float | None = None  # the longest lifetime that the host asked for
    history_ttl: float | None = None  # and that for its messages, which may be shorter
    output_limit: object = None
    is_prewarm: bool = False
    is_stored: bool = False  # the provider keeps it, and the host may send only what follows
    is_chained: bool = False  # it is such a sequel
    prompt_is_sent_anew: bool = False  # with each sequel
    is_echo: bool = False  # it must be the very request that was sent before
    is_digest: bool = False  # it asks the provider to compact the history
    can_narrow_tools: bool = False
    can_append_tools: bool = False
    needs_markers: bool = False  # nothing is cached without one, whatever the endpoint
    has_cache_options: bool = False  # the host has said how the provider is to cache
    first_message: int = 0  # its index in the body's own list

    def lines_of(self, position: int) -> list[str]:
        return "\n".join(self.texts_of(position)).split("\n")


class Options(NamedTuple):
    style: Style = Style("lines")
    churn: bool = True
    volatile: tuple[str, ...] = ()
    trust_user: bool = False
    append: bool = False
    long_retention: bool = False
    tail: str | None = None
    compacted: bool = False
    warmup: bool | None = None


class Hearsay(NamedTuple):
    """What is known from outside the session, as hashes. The engine may return a newer one."""

    asked_with: bytes | None = None  # the prompt that this very history came with before
    family: dict[str, Any] | None = None  # see `sharing`
    one_shots: int = 0  # see `sharing.one_shots_after`


class Situation(NamedTuple):
    conversation: Conversation
    profile: Profile
    options: Options
    hearsay: Hearsay
    now: float
    turn: int  # the id that this request is to have
    as_written: bool = False  # the provider refused what rcd made of it

    def judge(self, change: Change, trends: Trends, pinned: Sequence[str | None] = ()) -> Verdict:
        """What authority a change to the prompt needs."""
        openings = openings_of(self.conversation.prompt.parts) | openings_of(pinned)
        hints = Hints(self.options.volatile, openings)
        return facts.judge(change, trends, hints, self.options.trust_user, self.now)

    @property
    def lifetime(self) -> float:
        """Of the cache of this request's messages."""
        is_long = self.options.long_retention and self.profile.long_retention
        asked = self.conversation.history_ttl or self.profile.ttl
        return max(asked, self.profile.long_ttl * is_long)

    @property
    def may_mark(self) -> bool:
        """Whether rcd may add markers. A host's own show that an unknown server takes them."""
        allowed = self.profile.breakpoints
        allowed = bool(self.conversation.marks) if allowed is None else allowed
        return allowed and self.profile.caches != "prefix" and not self.as_written
