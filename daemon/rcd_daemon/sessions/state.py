"""What a session remembers. Pins, updates, tools and threads never change once they are made."""

from collections import Counter
from dataclasses import dataclass, field

from .prompt.pin import Pin
from .prompt.updates import Patch, Told
from .tools import Tools


@dataclass(eq=False, slots=True)
class Update:
    position: int  # it follows this many messages
    role: str
    text: str
    patch: Patch
    values: dict[str, str | None]


@dataclass(eq=False, slots=True)
class Thread:
    """One line of conversation, as of its latest request."""

    pin: Pin
    tools: Tools
    updates: list[Update]
    number: int  # kept across fresh pins and branches
    api: str
    cache_key: str
    history: bytes  # a hash for each message; these anchor the updates
    history_size: int
    suspects: list[str]  # shapes of the lines whose change caused this pin
    turn: int
    # Not stored: the latest prompt and what the model knows of it, to save working them out.
    latest: tuple[list[str], Told] | None = None


@dataclass(slots=True)
class Frozen:
    """The state of `freeze_system`."""

    update: bytes | None = None  # hash of the last update, once there has been one
    changed_calls: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Turn:
    """One prepared request, and what came of it."""

    id: int
    time: float
    endpoint: str
    model: str
    thread: int = 0
    sent: list[str] = field(default_factory=list)  # features that an endpoint may refuse
    settings: dict[str, bytes] = field(default_factory=dict)
    size: int = 0  # bytes of prompt
    tail: int = 0  # of which the host will not send these again
    ttl: float = 0
    minimum: int = 0
    # Why the cache may miss, as far as is known before sending.
    cause: str = ""
    detail: str = ""
    expected: int | None = None  # tokens that an earlier request left in the cache
    idle: float = 0
    idle_limit: float = 0
    failed: bool = False
    repeated: bool = False  # the same request was prepared again
    inherited: bool = False  # from before a reset, or from the session that was forked
    reported: bool = False
    total: int | None = None
    read: int | None = None
    written: int = 0


@dataclass(eq=False, slots=True)
class Session:
    name: str
    enabled: bool = True
    threads: list[Thread] = field(default_factory=list)  # the latest comes last
    left_behind: list[int] = field(default_factory=list)  # turns whose threads were branched from
    frozen_pin: Pin | None = None
    frozen: Frozen = field(default_factory=Frozen)
    withdrawn: list[object] = field(default_factory=list)  # see `chains`
    last_turn: int = 0
    requests: int = 0
    totals: Counter[str] = field(default_factory=Counter)
