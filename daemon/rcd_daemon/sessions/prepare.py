"""`prepare_request`: one request, from the host's body to the provider's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

from . import explain, tools
from .hashing import digest
from .history import History
from .prompt.pin import Pin
from .prompt.rewrites import Rewrites
from .providers.cache_fields import CacheFields
from .providers.endpoints import Endpoint
from .shapes.base import Body
from .shapes.tail import Tail
from .state import Session, Thread, Turn
from .threads import Plan, Request, follow

MOST_THREADS = 32
_ROUTED_CHARACTERS = 1024  # about as much as providers route a request by
_THREADS_AT_HAND = 4  # that keep their latest prompt in memory

# Fields outside the prompt whose change also costs the cache.
_SETTINGS = (
    "output_config",
    "prompt_cache_key",
    "reasoning",
    "reasoning_effort",
    "response_format",
    "service_tier",
    "text",
    "thinking",
    "tool_choice",
    "verbosity",
)


@dataclass(slots=True)
class Options:
    rewrites: Rewrites = field(default_factory=Rewrites)
    on_change: str = "auto"
    retention: str = "default"
    tail: str | None = None
    compacted: bool = False
    warmup: bool | None = None
    stream_usage: bool = False


class Preparation:
    """Edits `body`. The session learns of the request only through `remember`."""

    def __init__(
        self,
        session: Session,
        body: Body,
        endpoint: Endpoint,
        options: Options,
        earlier: History | None,
    ) -> None:
        self._session, self._body, self._options = session, body, options
        self._tail = Tail(body, options.tail)
        self.history = History(body.messages[body.lead :], earlier)
        append = options.on_change == "append"
        self._request = Request(
            body,
            self.history,
            endpoint,
            options.rewrites,
            append=append,
            compacted=options.compacted,
        )
        self._plan = plan = follow(session.threads, self._request)
        self._before = before = plan.match.thread if plan.match else None
        self._tools = tools.arrange(body, before.tools if before else tools.Tools())
        body.set_system(plan.pin.parts)

        self._fields = fields = CacheFields(body, endpoint, options.retention == "long")
        fields.mend(self.history.marked)
        fields.sent += _insert_updates(body, plan)
        self._key = before.cache_key if before else _cache_key(session, plan.pin)
        fields.add(self._key, plan.pin)
        if options.stream_usage and body.api == "openai-chat" and body.body.get("stream"):
            fields.offer("stream_options", {"include_usage": True})
        self._tail.restore()

    @property
    def size(self) -> int:
        """Of the host's prompt and messages, in bytes."""
        return self.history.sizes[-1] + self._tail.size + sum(map(len, self._body.prompt.parts))

    @property
    def is_warmup(self) -> bool:
        if self._options.warmup is not None:
            return self._options.warmup
        options, match = self._body.body.get("prompt_cache_options"), self._plan.match
        limit = self._body.output_limit()
        # One token is also what a classifier asks for, but not of a history that it sent before.
        repeats = match is not None and match.shared == len(self.history)
        prewarm = isinstance(options, dict) and bool(options.get("prewarm"))
        return prewarm or limit == 0 or (limit == 1 and repeats)

    def remember(self, turn: Turn, find_turn: Callable[[int], Turn | None]) -> list[Turn]:
        """Moves the session on to this request. Returns the turns to store."""
        plan, history, body = self._plan, self.history, self._body
        turn.sent, turn.ttl = self._fields.features(), self._fields.ttl()
        turn.minimum, turn.tail = self._request.endpoint.minimum_tokens, self._tail.size
        turn.settings = {n: digest(body.body[n]) for n in _SETTINGS if body.body.get(n) is not None}
        texts = (*plan.pin.parts, *(update.text for update in plan.updates))
        turn.size = history.sizes[-1] + self._tools.size + sum(map(len, texts))
        turn.size += 0 if self._tail.whole else turn.tail

        match = plan.match or plan.neighbour
        earlier = find_turn(match.thread.turn) if match else None
        changed = [turn]
        if match and earlier and not earlier.reported and match.thread.history == history.digests:
            earlier.repeated = True
            changed.append(earlier)
        explain.foresee(turn, earlier, self._request, plan, self._tools)
        if not turn.cause and self._fields.lacks_breakpoint():
            turn.cause, turn.detail = "no_breakpoint", "no cache breakpoint covers the messages"

        threads = self._session.threads
        if self._before and plan.match and plan.match.course != "replaced":
            turn.thread = self._before.number
        else:
            turn.thread = max((thread.number for thread in threads), default=0) + 1
        thread = Thread(
            plan.pin,
            self._tools,
            plan.updates,
            turn.thread,
            body.api,
            self._key,
            history.digests,
            history.sizes[-1],
            plan.suspects,
            turn.id,
            (body.prompt.parts, plan.told),
        )
        self._keep(thread)
        return changed

    def _keep(self, thread: Thread) -> None:
        """The old thread stays if a later request could still have use for it."""
        session, match, before = self._session, self._plan.match, self._before
        if before and match:
            intact = before.pin is thread.pin and len(match.updates) == len(before.updates)
            if intact and match.shared >= max(match.length - 1, 1):
                session.threads.remove(before)
            elif match.shared or match.course == "compacted":
                before.latest = None
                session.left_behind.append(before.turn)
        session.threads.append(thread)
        for older in session.threads[:-_THREADS_AT_HAND]:
            older.latest = None
        session.left_behind = [t.turn for t in session.threads if t.turn in session.left_behind]
        if len(session.threads) > MOST_THREADS:
            spare = (t for t in session.threads if t.turn in session.left_behind)
            session.threads.remove(next(spare, session.threads[0]))


def _cache_key(session: Session, pin: Pin) -> str:
    """The key picks the provider's cache, so conversations that share an opening must share it."""
    opening = "".join(pin.parts).removesuffix(pin.specific)[:_ROUTED_CHARACTERS]
    return f"rcd-{digest(opening or [session.name]).hex()}"


def _insert_updates(body: Body, plan: Plan) -> list[str]:
    """Returns the features that the updates rely on."""
    places = [
        (position, role, "\n\n".join(update.text for update in updates))
        for (position, role), updates in groupby(
            (update for update in plan.updates if update.text), lambda u: (u.position, u.role)
        )
    ]
    features = set()
    for position, role, text in reversed(places):  # from the end, so that positions stay valid
        if role == "system":
            features.add("system_messages")
        elif body.is_tool_result(body.messages[body.lead + position - 1]):
            features.add("user_after_tool")
        body.add_update(position, role, text)
    return list(features)
