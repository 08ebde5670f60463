"""The keys of what is kept outside any one session. No note holds any of a request's text."""

from hashlib import sha256

from rcd_protocol.messages import pack

from .engine.conversation import Conversation, History, Options, Speaker
from .engine.hashing import DIGEST_SIZE
from .engine.sharing import family_of

DAY = 86_400
HISTORY_SECONDS = 90 * DAY  # for which it is remembered that a history was seen
RETRY_SECONDS = 600
FOR_GOOD = 3650 * DAY
_REPLIES_BACK = 3  # over which a conversation is looked for


def _key(*parts: object) -> bytes:
    return sha256(pack(parts)).digest()[:16]


def lessons_key(endpoint: str, model: str) -> bytes:
    """What an endpoint has refused: a map from each feature to the time when it is tried again."""
    return _key("lessons", endpoint, model)


def one_shots_key(conversation: Conversation) -> bytes:
    """How many conversations with tools, or without, have opened since one last went on."""
    return _key("one-shots", conversation.endpoint, conversation.model, bool(conversation.tools))


def family_key(conversation: Conversation, options: Options) -> bytes:
    return _key("family", family_of(conversation, options))


def asked_key(session: str | None, conversation: Conversation) -> bytes:
    """The hash of the prompt that this very history last came with."""
    return _key(
        "asked", session, conversation.endpoint, conversation.model, conversation.history.digests
    )


def shadow_keys(conversation: Conversation, observes: bool) -> list[bytes]:
    """The tools, prompts and histories that the cache would hold. See `money.shadow`."""
    place = "shadow", conversation.endpoint, conversation.model, observes
    first_message = conversation.history.digests[:DIGEST_SIZE]
    return [_key(*place), _key(*place, conversation.tools_digest), _key(*place, 0, first_message)]


def openings_key(conversation: Conversation, agent: str) -> bytes:
    """The line hashes of the prompts that an agent's latest conversations opened with."""
    place = conversation.endpoint, conversation.model
    return _key("openings", *place, conversation.tools_digest, agent)


def frozen_key(session: str) -> bytes:
    """Set once a host has been given an update to keep, which then outlives the session."""
    return _key("frozen", session)


def chain_key(session: str) -> bytes:
    """Set once a provider has been given an update to keep."""
    return _key("chain", session)


def loose_chains_key(conversation: Conversation) -> bytes:
    """Like `chain_key`, for the chains without a name that no response's id leads back from."""
    return _key("loose chains", conversation.endpoint, conversation.model)


def retry_key(endpoint: str, model: str, history: bytes) -> bytes:
    """The session, among those without a name, that waits for this request's second try."""
    return _key("retry", endpoint, model, history)


def response_key(response: str) -> bytes:
    """The session, among those without a name, that a stored response belongs to."""
    return _key("response", response)


def index_keys(history: History, replies: int = _REPLIES_BACK) -> list[bytes]:
    """Where the session of a conversation without a name is noted, the surest first.

    These are the ends of its latest requests, and the places just before, in case the host does
    not keep its last words.
    """
    ends, position = [len(history)], history.end
    for _ in range(replies):
        reply = history.speakers.rfind(Speaker.MODEL, 0, position)
        position = len(history.speakers[: reply + 1].rstrip(bytes([Speaker.MODEL])))
        ends.append(position)
    positions = dict.fromkeys(p for end in ends for p in (end, end - 1) if p > 0)
    return [_key("index", history.digest_of(p)) for p in positions]
