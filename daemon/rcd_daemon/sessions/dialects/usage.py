"""Reads each provider's usage into one form."""

from typing import Any

from rcd_protocol.errors import BadRequest

from ..engine.state import Usage

_MOST_TOKENS = 1 << 40
_OUTPUT = (
    *("completion_tokens", "output_tokens", "outputTokens", "output", "predicted_n"),
    "completionTokens",
    *("candidatesTokenCount", "candidates_token_count", "total_output_tokens"),
)
_SUMMED = ("total", "read", "written", "written_long", "output")
_THOUGHTS = ("thoughtsTokenCount", "thoughts_token_count", "total_thought_tokens")
_WRITTEN_LONG = (
    "cache_creation.ephemeral_1h_input_tokens",
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
    "input_token_details.ephemeral_1h_input_tokens",
    "cacheWrite1h",
)


def read_usage(usage: dict[str, Any] | None) -> Usage:
    """Takes the usage object, or a whole response that holds one."""
    found = Usage()
    for key in ("usage", "usageMetadata", "usage_metadata", None, "timings"):
        candidate = usage and (usage.get(key) if key else usage)
        if isinstance(candidate, dict):
            parsed = _with_iterations(candidate)
            if parsed.read is not None:
                return parsed
            found = found if found.total is not None else parsed
    return found


def _with_iterations(usage: dict[str, Any]) -> Usage:
    """With server tools, Anthropic's counts cover several calls, but not those that compact."""
    whole = _parse(usage)
    listed, served = usage.get("iterations"), usage.get("server_tool_use")
    if whole.total is not None and isinstance(served, dict) and any(served.values()):
        whole = whole._replace(context=0)
    for iteration in listed if isinstance(listed, list) else ():
        if not isinstance(iteration, dict) or (one := _parse(iteration)).total is None:
            continue
        if iteration.get("type") == "compaction":
            sums = {n: (getattr(whole, n) or 0) + (getattr(one, n) or 0) for n in _SUMMED}
            whole = Usage(**sums, context=whole.context)
        else:
            whole = whole._replace(context=one.total)
    return whole


def _count(usage: dict[str, Any], *names: str) -> int | None:
    for name in names:
        value: Any = usage.get(name) if "." not in name else _nested(usage, name)
        if value is None or (name == "output" and isinstance(value, list | dict)):
            continue  # a whole response has its messages under that name
        if type(value) not in (int, float) or not 0 <= value < _MOST_TOKENS:
            raise BadRequest(f"record_usage: {name} is not a count of tokens")
        return int(value)
    return None


def _nested(usage: Any, name: str) -> Any:
    for key in name.split("."):
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage


def _parse(usage: dict[str, Any]) -> Usage:
    total, read, written = _input(usage)
    if total is None:
        return Usage()
    if read is None and written:
        read = 0
    output = _count(usage, *_OUTPUT)
    if (thoughts := _count(usage, *_THOUGHTS)) is not None:  # Gemini counts them apart
        output = (output or 0) + thoughts
    details = usage.get("cacheDetails")
    hours = (
        (d for d in details if isinstance(d, dict) and d.get("ttl") == "1h")
        if isinstance(details, list)
        else ()
    )
    long = _count(usage, *_WRITTEN_LONG)
    if long is None and details:
        long = sum(_count(d, "inputTokens") or 0 for d in hours)
    written = max(written or 0, long or 0)
    return Usage(max(total, (read or 0) + written), read, written, long, output)


def _input(usage: dict[str, Any]) -> tuple[int | None, int | None, int | None]:
    """The whole input, and the parts of it that were read and written."""

    def count(*names: str) -> int | None:
        return _count(usage, *names)

    # Gemini leaves out a count that is zero.
    if (total := count("promptTokenCount", "prompt_token_count", "total_input_tokens")) is not None:
        names = ("cachedContentTokenCount", "cached_content_token_count", "total_cached_tokens")
        return total, count(*names) or 0, 0

    # OpenAI and those that follow it count cached tokens as part of the input.
    total = count("prompt_tokens", "promptTokens")
    hit, miss = count("prompt_cache_hit_tokens"), count("prompt_cache_miss_tokens")
    if hit is not None and (total is not None or miss is not None):
        return hit + miss if miss is not None else total, hit, 0
    if total is not None:
        read = count(
            *("prompt_tokens_details.cached_tokens", "prompt_token_details.cached_tokens"),
            *("promptTokensDetails.cachedTokens", "cache_read_input_tokens"),
            *("cached_tokens", "num_cached_tokens", "numCachedTokens"),  # Kimi and Mistral
        )
        return (
            total,
            read,
            count("prompt_tokens_details.cache_write_tokens", "cache_creation_input_tokens"),
        )
    if usage.get("input_tokens_details") and (total := count("input_tokens")) is not None:
        details = "input_tokens_details."
        return total, count(details + "cached_tokens"), count(details + "cache_write_tokens")
    if usage.get("input_token_details") and (total := count("input_tokens")) is not None:
        details = "input_token_details."  # LangChain's
        lifetimes = sum(count(f"{details}ephemeral_{t}_input_tokens") or 0 for t in ("5m", "1h"))
        return total, count(details + "cache_read"), count(details + "cache_creation") or lifetimes

    # Anthropic, Bedrock, Pi and llama.cpp's timings count them apart.
    for names in (
        ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"),
        ("input", "cacheRead", "cacheWrite"),
        ("prompt_n", "cache_n", ""),
    ):
        if isinstance(usage.get(names[0]), int | float):
            uncached, read, written = map(count, names)
            return (uncached or 0) + (read or 0) + (written or 0), read, written
    return None, None, None
