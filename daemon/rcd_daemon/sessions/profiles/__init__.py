"""What an endpoint takes: the table, then the config file, the caller, and its own refusals."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rcd_protocol.errors import BadRequest
from rcd_protocol.messages import pack

from .profile import Profile
from .table import HOST_MARKS, ROWS

__all__ = ["Declaration", "Profile", "find", "normal_url"]

_OPERATION = re.compile(
    r"/(chat/completions|responses(/compact)?|messages|models/[^/]+:\w+|model/.+/converse(-stream)?)$"
)
_SECRET_LENGTH = 16  # a step of a path this long may be a key
_FAMILY = re.compile(
    r"claude-(?P<major>\d)(?:[-.](?P<minor>\d))?-(?P<old>opus|sonnet|haiku)"
    r"|(?P<family>opus|sonnet|haiku|fable|mythos|gpt(?!-oss)|gemini|kimi-k|deepseek-flash|\bo(?=\d))"
    r"-?(?:(?P<version>\d{1,2})(?!\d)(?:[-.](?P<point>\d{1,2})(?!\d))?)?"
)
_NEWEST = (99,)  # the version of an alias such as claude-opus-latest
_SWITCHES = [name for name, kind in Profile.__annotations__.items() if kind in (bool, bool | None)]


class Declaration(NamedTuple):
    """An `[[endpoints]]` or `[[prices]]` table of the config file."""

    url: str  # in normal form
    models: Sequence[str]
    facts: Mapping[str, Any]

    def covers(self, url: str, model: str) -> bool:
        is_under = not self.url or f"{url}/".startswith(f"{self.url}/")
        return is_under and any(fnmatchcase(model, glob) for glob in self.models)


@lru_cache(256)
def normal_url(url: str) -> str:
    """An endpoint's name, without the user, query or key-like path steps that may be secret."""
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        host = (parts.hostname or "") + (f":{parts.port}" if parts.port not in (None, 443) else "")
    except ValueError:
        raise BadRequest("the endpoint is not a valid URL") from None
    steps = _OPERATION.sub("", parts.path.rstrip("/")).removesuffix("/v1").split("/")
    return host + "/".join(step if len(step) < _SECRET_LENGTH else _hidden(step) for step in steps)


def _hidden(step: str) -> str:
    return f"~{sha256(pack(step)).hexdigest()[:16]}"


def _family(model: str) -> tuple[str, tuple[int, ...]]:
    name = model.lower()
    if not (found := _FAMILY.search(name)):
        _, claude, rest = name.partition("claude-")
        version = tuple(map(int, re.findall(r"\b\d\b", rest)))
        return ("claude", version) if claude else ("", ())
    numbers = found.group("major", "minor") if found["old"] else found.group("version", "point")
    family, version = found["old"] or found["family"], tuple(int(n) for n in numbers if n)
    if family == "gpt" and version[:1] == (35,):  # Azure's spelling
        version = (3, 5)
    return family, version or (_NEWEST if "latest" in name else ())


@lru_cache(256)
def _known(api: str, url: str, model: str) -> dict[str, Any]:
    host, (family, version) = url.partition("/")[0], _family(model)
    facts: dict[str, Any] = {}
    for row in ROWS:
        if (
            (not row.hosts or re.fullmatch(row.hosts, host))
            and (not row.family or re.fullmatch(row.family, family))
            and (not row.apis or api in row.apis)
            and version >= row.since
        ):
            facts |= row.facts
    return facts


def find(
    api: str,
    url: str,
    model: str,
    *,
    declared: Sequence[Declaration] = (),
    takes: Mapping[str, bool] | None = None,
    refused: Collection[str] = (),
    host_marks: bool = False,
) -> Profile:
    facts = dict(_known(api, url, model))
    for declaration in declared:
        if declaration.covers(url, model):
            facts |= declaration.facts
    facts |= takes or {}
    if "caches" not in facts and (host_marks or facts.get("breakpoints")):
        facts = HOST_MARKS | facts
    facts |= {name: False for name in refused if name in _SWITCHES}
    if not facts.get("system_messages"):
        facts["inline_tools"] = False  # they ride in a system message
    return Profile(**facts, refused=frozenset(refused))
