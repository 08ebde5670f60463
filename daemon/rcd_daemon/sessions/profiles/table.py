"""Every fact about endpoints and models, with its source. Later rows win.

A model is known by its family and its version, and a row holds from a version on. So a model
that is newer than this table is taken to be like the newest of its family.

Sources: the types of the openai 3.77 and anthropic 2.25 SDKs; the model map of litellm 1.115;
the catalog and code of Pi 1.11; the profiles of Pydantic AI 2.85; botocore 1.45; each
provider's guide to prompt caching. No request was sent to a provider.
"""

from typing import Any, NamedTuple


class Row(NamedTuple):
    facts: dict[str, Any]
    hosts: str = ""  # a pattern for the whole host name; empty for any
    family: str = ""  # a pattern for the model's family; empty for any
    since: tuple[int, ...] = ()
    apis: tuple[str, ...] = ()


_OPENAI = r"(\w+\.)?api\.openai\.com"
_AZURE = r".+\.(openai|services\.ai|cognitiveservices)\.azure\.com"
_ANTHROPIC = r"api\.anthropic\.com"
_FOUNDRY = r".+\.services\.ai\.azure\.com"
_CLAUDE_ON_AWS = r"aws-external-anthropic\..+\.api\.aws"
_BEDROCK = r"bedrock-mantle\..+\.api\.aws|bedrock-runtime(-fips)?\..+\.amazonaws\.com"
_VERTEX = r"(.+-)?aiplatform\.googleapis\.com"
_OPENROUTER = r"(\w+\.)?openrouter\.ai"
_QWEN = r"dashscope(-\w+)?\.aliyuncs\.com"
_MOONSHOT = r"api\.moonshot\.(ai|cn)"

_CLAUDE = "opus|sonnet|haiku|fable|mythos|claude"
_FIRST_PARTY = f"{_ANTHROPIC}|{_FOUNDRY}|{_CLAUDE_ON_AWS}"
_MESSAGES, _CHAT, _RESPONSES = ("anthropic",), ("openai-chat",), ("openai-responses",)

_MARKED = {"caches": "markers", "breakpoints": True, "write": 1.25, "expires": True}
_MARKED_FOR_AN_HOUR = _MARKED | {"long_retention": True, "long_ttl": 3600, "long_write": 2}
_KEYED = {"prompt_cache_key": True, "key_scope": "conversation"}
_GPT_5_6 = {
    "caches": "breakpoints",
    "breakpoints": True,
    "step_tokens": 128,
    "ttl": 1800,
    "write": 1.25,
    "long_ttl": 0,
    "key_scope": "shared",
}

# From these on, Claude takes later system messages and tool changes (Pi, Pydantic AI).
_CLAUDE_CHANNELS = (("opus", (4, 8)), ("sonnet|haiku", (5, 5)), ("fable|mythos|claude", (5,)))

ROWS = (
    # Minimums and read prices, wherever the model runs (litellm).
    Row({"minimum_tokens": 1024}, family="gpt|o"),
    Row({"step_tokens": 2048}, family="gpt", since=(5, 5)),
    Row({"step_tokens": 128}, family="gpt", since=(5, 6)),
    Row({"read": 0.05}, family="gpt", since=(6, 1)),
    Row({"minimum_tokens": 2048}, family="gemini"),
    Row({"minimum_tokens": 4096}, family="gemini", since=(3,)),
    Row({"minimum_tokens": 1024}, family=_CLAUDE),
    Row({"minimum_tokens": 4096}, family="opus|haiku", since=(4, 5)),
    Row({"minimum_tokens": 2048}, family="opus", since=(4, 7)),
    Row({"minimum_tokens": 1024}, family="opus", since=(4, 8)),
    Row({"minimum_tokens": 512}, family="opus|fable|mythos", since=(5,)),
    Row({"minimum_tokens": 512}, family="sonnet|haiku", since=(5, 5)),
    Row({"read": 0.05}, family="opus|sonnet", since=(5, 5)),
    Row({"read": 0.025}, family="fable|mythos", since=(5, 1)),
    # OpenAI (its SDK and guide; Pydantic AI for which models take each channel).
    Row(
        {
            "prompt_cache_key": True,
            "key_scope": "spread",
            "long_retention": True,
            "long_ttl": 86_400,
        },
        f"{_OPENAI}|{_AZURE}",
        apis=_CHAT + _RESPONSES,
    ),
    Row({"system_messages": True, "allowed_tools": True, "minimum_tokens": 1024}, _OPENAI),
    Row({"additional_tools": True}, _OPENAI, apis=_RESPONSES),
    Row(_GPT_5_6, f"{_OPENAI}|{_AZURE}", "gpt", (5, 6)),
    Row({"long_ttl": 43_200, "long_write": 2.5}, f"{_OPENAI}|{_AZURE}", "gpt", (5, 6), _RESPONSES),
    # Claude (Anthropic's SDK and guide; botocore).
    Row(_MARKED_FOR_AN_HOUR, f"{_FIRST_PARTY}|{_BEDROCK}|{_VERTEX}", apis=_MESSAGES),
    Row(_MARKED_FOR_AN_HOUR, _BEDROCK, _CLAUDE, (3, 5), ("bedrock-converse",)),
    *(
        Row({"system_messages": True}, _FIRST_PARTY, family, since, _MESSAGES)
        for family, since in _CLAUDE_CHANNELS
    ),
    *(
        Row({"inline_tools": True}, _ANTHROPIC, family, since, _MESSAGES)
        for family, since in _CLAUDE_CHANNELS
    ),
    # OpenRouter (its SDK and guide).
    Row({"affinity_header": "x-session-id"}, _OPENROUTER),
    Row(_MARKED_FOR_AN_HOUR, _OPENROUTER, _CLAUDE, apis=_CHAT + _MESSAGES),
    Row(_GPT_5_6, _OPENROUTER, "gpt", (5, 6)),
    # The others (their guides; Pi; litellm for prices).
    Row(_KEYED | {"affinity_header": "x-affinity"}, r"api\.mistral\.ai"),
    Row({"ttl": 3600, "read": 0.03}, r"api\.deepseek\.com"),
    Row({"system_messages": True}, r"api\.deepseek\.com", "deepseek-flash"),
    Row({"read": 0.25, "affinity_header": "x-grok-conv-id"}, r"(.+\.)?api\.x\.ai", apis=_CHAT),
    Row(_KEYED | {"read": 0.25}, r"(.+\.)?api\.x\.ai", apis=_RESPONSES),
    Row(_KEYED, _MOONSHOT, apis=_CHAT),
    Row({"system_messages": True}, _MOONSHOT, "kimi-k", (3,), _CHAT),
    Row(_KEYED | {"read": 0.5}, r"api\.fireworks\.ai"),
    Row({"read": 0.25}, r"api\.z\.ai|open\.bigmodel\.cn"),
    # Markers would replace Qwen's own cache, which takes no fee for writes. So rcd adds none.
    Row({"read": 0.2}, _QWEN),
    Row({"cache_header": ("x-dashscope-session-cache", "enable")}, _QWEN, apis=_RESPONSES),
)

# Where nothing is known but that the host sends markers, which shows that they are taken.
HOST_MARKS = {"caches": "markers", "write": 1.25, "long_ttl": 3600, "long_write": 2}
