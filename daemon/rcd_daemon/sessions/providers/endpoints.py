"""What an endpoint takes: built-in knowledge, the config file, the caller, then its refusals."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from rcd_protocol import location
from rcd_protocol.errors import BadFile, BadRequest
from rcd_protocol.methods.sessions import ENDPOINT_FEATURES

from ..hashing import digest


@dataclass(slots=True)
class Endpoint:
    refused: Collection[str]
    prompt_cache_key: bool = False
    breakpoints: bool = False
    system_messages: bool = False
    long_retention: bool = False
    ttl: float = 300
    minimum_tokens: int = 0


_OPENAI = {"prompt_cache_key": True, "long_retention": True}

# A host and a model, as patterns, and what holds for them. Later rows win.
_KNOWN: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("", r"gpt-(?!oss)|\bo\d", {"minimum_tokens": 1024}),
    ("", r"gemini-2", {"minimum_tokens": 2048}),
    ("", r"gemini-[3-9]", {"minimum_tokens": 4096}),
    ("", r"claude", {"minimum_tokens": 1024}),
    ("", r"opus-4[-.]7", {"minimum_tokens": 2048}),
    ("", r"opus-4[-.][56]|haiku-4[-.]5", {"minimum_tokens": 4096}),
    ("", r"opus-5|fable|mythos|(sonnet|haiku)-5[-.]5", {"minimum_tokens": 512}),
    (r"(\w+\.)?api\.openai\.com", "", _OPENAI | {"system_messages": True, "minimum_tokens": 1024}),
    (r".+\.openai\.azure\.com", "", _OPENAI),
    (r"api\.anthropic\.com", "", {"breakpoints": True, "long_retention": True}),
    (
        r"api\.anthropic\.com",
        r"opus-(4-8|5)|fable-5|mythos-5|(sonnet|haiku)-5-5",
        {"system_messages": True},
    ),
    (r"openrouter\.ai", r"^anthropic/", {"breakpoints": True, "long_retention": True}),
    (r"api\.mistral\.ai", "", {"prompt_cache_key": True}),
    (r"api\.deepseek\.com", "", {"ttl": 3600}),
    (r"api\.deepseek\.com", r"^deepseek-flash", {"system_messages": True}),
)

_OPERATION = re.compile(r"/(chat/completions|responses|messages)$")
_SETTINGS: dict[str, tuple[type, ...]] = {
    "url": (str,),
    "models": (list,),
    "ttl": (int, float),
    "minimum_tokens": (int,),
    **dict.fromkeys(ENDPOINT_FEATURES, (bool,)),
}


def normal_url(url: str) -> str:
    """An endpoint's name, without the user, query or key-like path steps that may be secret."""
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        host = (parts.hostname or "") + (f":{parts.port}" if parts.port not in (None, 443) else "")
    except ValueError:
        raise BadRequest("the endpoint is not a valid URL") from None
    steps = _OPERATION.sub("", parts.path.rstrip("/")).removesuffix("/v1").split("/")
    return host + "/".join(step if len(step) < 16 else f"~{digest(step).hex()}" for step in steps)


@lru_cache(256)
def _known(url: str, model: str) -> dict[str, Any]:
    host = url.partition("/")[0]
    facts: dict[str, Any] = {}
    for hosts, models, more in _KNOWN:
        if (not hosts or re.fullmatch(hosts, host)) and re.search(models, model):
            facts |= more
    return facts


class Endpoints:
    def __init__(self, config: dict[str, Any]) -> None:
        tables = config.get("endpoints", [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise _bad_config("must be a list of tables")
        self._declared = [_declaration(table) for table in tables]

    def find(
        self, url: str, model: str, takes: dict[str, bool], refused: Collection[str]
    ) -> Endpoint:
        facts = _known(url, model)
        for prefix, models, more in self._declared:
            if f"{url}/".startswith(prefix) and any(fnmatchcase(model, glob) for glob in models):
                facts = facts | more
        facts = facts | takes | {name: False for name in ENDPOINT_FEATURES if name in refused}
        return Endpoint(refused, **facts)


def _declaration(table: dict[str, Any]) -> tuple[str, list[str], dict[str, Any]]:
    for key, value in table.items():
        if key not in _SETTINGS:
            raise _bad_config(f"has no {key!r}; it takes {', '.join(_SETTINGS)}")
        if type(value) not in _SETTINGS[key]:
            raise _bad_config(f"{key} must be a {_SETTINGS[key][-1].__name__}")
    facts = dict(table)
    if "url" not in facts:
        raise _bad_config("needs a url")
    try:
        prefix = normal_url(facts.pop("url")) + "/"
    except BadRequest:
        raise _bad_config("url is not valid") from None
    return prefix, list(map(str, facts.pop("models", ["*"]))), facts


def _bad_config(problem: str) -> BadFile:
    return BadFile(f"{location.config_path()}: [[endpoints]] {problem}")
