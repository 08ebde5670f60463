"""Each API's way to read a request's cache without having it answered."""

from typing import NamedTuple

from rcd_client.wrapping.routes import ApiRoute
from rcd_client.wrapping.usage import Json

# The least that Responses takes. It bounds the bill on a server that ignores `prewarm`.
MOST_OUTPUT_TOKENS = 16

_STREAMING = ("stream", "stream_options")


class BilledTokens(NamedTuple):
    read: int
    written: int
    uncached: int
    output: int


def renewal(route: ApiRoute, body: Json) -> Json | None:
    """The body that renews the cache of `body`, or None if no harmless one would."""
    plain = {name: value for name, value in body.items() if name not in _STREAMING}
    if route.api == "anthropic":
        # The API refuses these without output, and without them the cache would be another.
        refused = (
            _field(body, "thinking", "type") == "enabled"
            or _field(body, "tool_choice", "type") in ("any", "tool")
            or _field(body, "output_config", "format")
        )
        changes_state = body.get("thread") or body.get("fallback_credit_token")
        return None if refused or changes_state else plain | {"max_tokens": 0}
    if route.api == "openai-responses":
        if body.get("conversation") or body.get("background") or route.endpoint.endswith("compact"):
            return None
        options = (body.get("prompt_cache_options") or {}) | {"prewarm": True}
        bounds = {"max_output_tokens": MOST_OUTPUT_TOKENS, "store": False}
        return plain | bounds | {"prompt_cache_options": options}
    # The others always answer, so they get one token. A budget for thinking would not fit in it.
    if route.api == "openai-chat" and not (body.get("reasoning") or body.get("thinking")):
        limits = [name for name in ("max_tokens", "max_completion_tokens") if name in body]
        return plain | dict.fromkeys(limits or ["max_completion_tokens"], 1)
    thinking = _field(body, "additionalModelRequestFields", "thinking", "type")
    if route.api == "bedrock-converse" and thinking != "enabled":
        return body | {"inferenceConfig": (body.get("inferenceConfig") or {}) | {"maxTokens": 1}}
    return None


def tokens_in(usage: Json) -> BilledTokens:
    """The counts in a usage of one of the APIs that `renewal` serves."""

    def count(*path: str) -> int:
        value = _field(usage, *path)
        return value if type(value) is int else 0

    for prompt, output in (("prompt", "completion"), ("input", "output")):
        if f"{prompt}_tokens_details" in usage:  # OpenAI's total includes the cache's share
            read = count(f"{prompt}_tokens_details", "cached_tokens")
            written = count(f"{prompt}_tokens_details", "cache_write_tokens")
            uncached = count(f"{prompt}_tokens") - read - written
            return BilledTokens(read, written, uncached, count(f"{output}_tokens"))
    return BilledTokens(
        count("cache_read_input_tokens") + count("cacheReadInputTokens"),
        count("cache_creation_input_tokens") + count("cacheWriteInputTokens"),
        count("input_tokens") + count("inputTokens"),
        count("output_tokens") + count("outputTokens"),
    )


def _field(value: object, *path: str) -> object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
