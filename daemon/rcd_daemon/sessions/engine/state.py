"""What a session remembers. Nothing here is changed once it is made."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from .conversation import Carrier, Mark, Tool
from .prompt.change import Patch, patched
from .prompt.facts import Need, Trends
from .prompt.view import Style

NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Pin(NamedTuple):
    id: str
    parts: Sequence[str | None]  # None where the host's block is left out
    layout: Sequence[str]
    asked: Style
    style: Style
    is_hollow: bool = False  # it lacks text that comes by update
    cuts: Sequence[Mark] = ()  # where its blocks are split, so that a marker can go there

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if part is not None)


class ToolSet(NamedTuple):
    """The tools at the head of a branch's requests."""

    id: str
    given: bytes  # a hash of the host's list, as it was when they were pinned
    tools: Sequence[Tool]


class Update(NamedTuple):
    id: str
    position: int  # it follows this many messages
    carrier: Carrier
    need: int = Need.FACT
    text: str = ""
    patch: Patch | None = None
    added_tools: Sequence[Tool] = ()
    removed_tools: Sequence[str] = ()
    size: int = 0  # in bytes
    growth: float = 0  # tokens by which it makes the request larger than the host's, by its words
    growth_bytes: int = 0
    drops_text: bool = False
    is_bulk: bool = False
    is_partial: bool = False  # what it told is known only together with the updates after it


class Habits(NamedTuple):
    """What a branch's requests have kept of the one before."""

    prompt_odds: float = 0.5
    history_odds: float = 0.5
    drops: Sequence[int] = ()  # how many messages each of the last few left out
    seams: Sequence[int] = ()  # where the history has been rewritten
    replaced: bool = True  # the last request brought a new bulk of text
    last_lines: bytes = b""  # hashes of how the last message's last lines begin
    line_count: int = 0
    tail: tuple[int, int] | None = None  # the hash of its first line, and the blanks before it
    # The conversation's account, in tokens. See `stakes`.
    account: int = 0  # the turn that opened it
    winnings: float = 0  # of rcd's markers, before the latest request
    bet: Sequence[int] = ()  # that request's, which its usage may yet correct
    has_lost: bool = False  # a bet, or the cache
    bill: float = 0  # what the host's own requests would have cost, at best
    billed: int = 0  # how many they were
    cheapest: float = 0  # and what the cheapest of them cost
    heads: Sequence[int] = ()  # hashes of the last few tools and prompts that the host marked


class Evidence(NamedTuple):
    """What the provider's usage has shown."""

    bytes_per_token: float = 4
    was_cached: bool = False  # however short the request may look
    too_short: int = 0  # the size in bytes below which nothing is cached
    step: int = 0  # in tokens, where hits have been rounded down by more than usual
    unread: int = 0  # requests in a row that should have hit the cache, and read nothing
    lapses: bool = False  # the cache did not outlast the latest pause beyond its promised life


class Branch(NamedTuple):
    """One line of conversation on one endpoint and model, as of its latest request."""

    turn: int
    thread: int  # a number for people, kept across fresh pins
    api: str
    endpoint: str
    model: str
    pin: Pin
    tools: ToolSet
    updates: Sequence[Update]
    history: bytes  # a hash for each message
    history_size: int
    prompt: bytes  # a hash of the host's
    given_tools: bytes
    cache_key: str
    time: float
    ttl: float
    requests: int = 1
    opening: int = 0  # the messages before this may be anybody's
    pinned_at: int = 0  # the length of the history that its pin came with
    contested: int = 0  # the messages before this came with another prompt too
    is_superseded: bool = False
    is_stored: bool = False
    trends: Trends = NOTHING
    habits: Habits = Habits()
    marks: Sequence[Mark] = ()
    unwritten: int | None = None  # the position from which its last request was not cached
    saved: float = 0  # tokens' worth, against the host's own requests
    replayed: float = 0  # what its updates have cost to replay
    evidence: Evidence = Evidence()
    inherited: Mapping[str, str] | None = None  # see `inherited`

    def told(self, updates: Sequence[Update]) -> list[str]:
        """The prompt that the pin and these updates add up to."""
        return patched(self.pin.text.split("\n"), (u.patch for u in updates if u.patch))


class FreezeState(NamedTuple):
    pin: Pin | None = None
    update: bytes | None = None  # a hash of the last update, once there has been one
    unconfirmed: bool = False  # no caller is known to have received it
    changed_calls: Sequence[str] = ()


class Retry(NamedTuple):
    """A refused request, which is to go again as the host wrote it."""

    history: bytes
    endpoint: str
    model: str
    suspects: Sequence[str]  # what to go without if that succeeds
    refused: int  # the turn of the first try
    second: int = 0  # and of the second, once there is one

    @property
    def request(self) -> tuple[bytes, str, str]:
        return self.history, self.endpoint, self.model


class SessionState(NamedTuple):
    enabled: bool = True
    agent: str = ""
    branches: Sequence[Branch] = ()  # the latest comes last
    frozen: FreezeState = FreezeState()
    retries: Sequence[Retry] = ()
    last_turn: int = 0
    threads: int = 0
    totals: Mapping[str, float] = NOTHING
    ledger: Sequence[Any] = ()  # see `money.books`
    sections: Sequence[str] = ()  # those of its prompt that advice may name


class Usage(NamedTuple):
    total: int | None = None  # of input, over all of the provider's iterations
    read: int | None = None  # None where the provider says nothing of its cache
    written: int = 0
    written_long: int | None = None  # of those, the ones for the longer lifetime, if that is said
    output: int | None = None
    context: int | None = None  # the size of the prompt, where that is not `total`; 0 if unknown


class Estimate(NamedTuple):
    """How the request that was not sent would have met the cache, in bytes from its start."""

    size: int
    read: int = 0
    marked: int = 0
    marked_long: int = 0
    sent: int = 0  # of what it reads, the part that the real request should read too
    update_bytes: int = 0  # by which updates make it larger than the real one
    update_tokens: int = 0
    is_alike: bool = False  # both requests fare alike, but for their sizes
    is_prefix: bool = False
    scale: Sequence[Sequence[int]] = ()  # the bytes and tokens of earlier such requests
    # What it leaves for the conversation's next request.
    head: bytes = b""
    places: Sequence[Sequence[int]] = ()
    life: float = 0
    ends_alike: bool = True  # both leave the cache at the same place, for the same time


class Remedy(NamedTuple):
    """A change that would have prevented a miss, and the request that it would give, in bytes."""

    kind: str
    subject: str = ""
    rest: int = 0  # that would still not be read
    added: int = 0
    replayed: int = 0


class Turn(NamedTuple):
    """One prepared request, and what came of it."""

    id: int
    time: float
    endpoint: str
    model: str
    api: str = ""
    thread: int = 0
    number: int = 0  # given when its usage is first recorded
    history: bytes = b""  # one hash of it all
    is_observed: bool = False  # it went as the host wrote it, whatever rcd would have sent
    is_altered: bool = False
    sent: Sequence[str] = ()  # what rcd added that an endpoint may refuse
    untried: Sequence[str] = ()  # of those, what the request before did not have
    given: Sequence[str] = ()  # the host's own cache fields
    settings: Mapping[str, bytes] = NOTHING
    size: int = 0  # in bytes
    tail: int = 0  # the bytes at its end that the next request is not expected to have
    ttl: float = 0
    longest_ttl: float = 0  # that it could have asked for
    is_long: bool = False  # its writes are for the longer lifetime
    minimum: int = 0
    step: int = 128
    # Why the cache may miss, as far as is known before sending.
    cause: str = ""
    detail: str = ""
    hint: str = ""  # a cause to give only if nothing else explains a miss
    expected: int | None = None  # tokens that an earlier request left in the cache
    idle: float = 0
    idle_limit: float = 0
    failed: bool = False
    repeated: bool = False  # the same request was prepared again
    inherited: bool = False  # not counted: a warm-up, or from before a reset or a fork
    usage: Usage | None = None
    kept_warm: Sequence[Usage] = ()
    # For the books.
    agent: str | None = None  # None for a turn from before there were any
    prices: Sequence[float] = (0.1, 1, 1)  # of a read, a write and a long one, in plain tokens
    left_warm: int = 0  # tokens that the turn before left in the cache, and that nobody renewed
    estimate: Estimate | None = None
    remedy: Remedy | None = None
