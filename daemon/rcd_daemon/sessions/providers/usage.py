"""Reads each provider's usage into one form."""

from typing import Any, NamedTuple

from rcd_protocol.errors import BadRequest

_MOST_TOKENS = 1 << 40


class Usage(NamedTuple):
    total: int | None = None  # of the whole prompt
    read: int | None = None  # None where the provider says nothing of its cache
    written: int = 0


def read_usage(usage: dict[str, Any] | None) -> Usage:
    """Takes the usage object, or a whole response that holds one."""
    found = Usage()
    for key in ("usage", "usageMetadata", "usage_metadata", None, "timings"):
        candidate = usage and (usage.get(key) if key else usage)
        if isinstance(candidate, dict):
            parsed = _parse(candidate)
            if parsed.read is not None:
                return parsed
            found = found if found.total is not None else parsed
    return found


def _parse(usage: dict[str, Any]) -> Usage:
    def count(*names: str) -> int | None:
        for name in names:
            holder, _, key = name.rpartition(".")
            within = usage.get(holder) if holder else usage
            value = within.get(key) if isinstance(within, dict) else None
            if value is not None:
                if type(value) not in (int, float) or not 0 <= value < _MOST_TOKENS:
                    raise BadRequest(f"record_usage: {name} is not a count of tokens")
                return int(value)
        return None

    # Gemini leaves out a count that is zero.
    if (total := count("promptTokenCount", "prompt_token_count", "total_input_tokens")) is not None:
        names = ("cachedContentTokenCount", "cached_content_token_count", "total_cached_tokens")
        return _inclusive(total, count(*names) or 0, 0)

    # OpenAI and those that follow it count cached tokens as part of the input.
    total = count("prompt_tokens")
    hit, miss = count("prompt_cache_hit_tokens"), count("prompt_cache_miss_tokens")
    if hit is not None and (total is not None or miss is not None):
        return _inclusive(hit + miss if miss is not None else total or 0, hit, 0)
    if total is not None:
        read = count("prompt_tokens_details.cached_tokens", "cache_read_input_tokens")
        written = count("prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens")
        return _inclusive(total, read, written)
    if usage.get("input_tokens_details") and (total := count("input_tokens")) is not None:
        read = count("input_tokens_details.cached_tokens")
        return _inclusive(total, read, count("input_tokens_details.cache_write_tokens"))

    # Anthropic, Bedrock, Pi and llama.cpp's timings count them apart.
    for names in (
        ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"),
        ("input", "cacheRead", "cacheWrite"),
        ("prompt_n", "cache_n", ""),
    ):
        if isinstance(usage.get(names[0]), int | float):
            uncached, read, written = map(count, names)
            return _inclusive((uncached or 0) + (read or 0) + (written or 0), read, written)
    return Usage()


def _inclusive(total: int, read: int | None, written: int | None) -> Usage:
    if read is None and written:
        read = 0
    return Usage(max(total, (read or 0) + (written or 0)), read, written or 0)
