"""Adds the cache fields that an endpoint takes, and mends those that it would refuse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..hashing import digest
from ..prompt.pin import Pin
from ..shapes.base import Body, Path
from .endpoints import Endpoint
from .refusals import FIELDS

_KEY_LENGTH = 64
_BREAKPOINTS = 4
_LOOKBACK_BLOCKS = 20
_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200, "24h": 86_400}
_TAKES_OPTIONS = re.compile(r"gpt-(5\.[6-9]|5\.\d\d|[6-9])")


@dataclass(slots=True)
class CacheFields:
    """Works on one request: `mend` before the updates go in, and `add` after."""

    body: Body
    endpoint: Endpoint
    long: bool
    sent: list[str] = field(default_factory=list)  # features that the endpoint may refuse
    history_marked: bool = False
    _host_marks: bool = False
    _ttl: object = None

    def mend(self, marked: list[int]) -> None:
        """`marked` has the positions of the messages that carry markers."""
        body, refused = self.body, self.endpoint.refused
        for name in FIELDS:
            if name in refused and name in body.body:
                body.edit("delete", [name])
        key = body.body.get("prompt_cache_key")
        if isinstance(key, str) and len(key) > _KEY_LENGTH:
            if "long_cache_key" in refused:
                body.edit("set", ["prompt_cache_key"], f"rcd-{digest(key).hex()}")
            else:
                self.sent.append("long_cache_key")

        paths = list(self._markers(marked))
        self._host_marks = bool(paths)
        if body.api == "anthropic":
            # The first covers what conversations share, and the last ones cover the most.
            for path in paths[1 : 1 - _BREAKPOINTS]:
                body.edit("delete", path)
            del paths[1 : 1 - _BREAKPOINTS]
        self.history_marked = bool(marked) or ["cache_control"] in paths

        # Long TTLs must come first. Shortening the later ones never raises the price.
        short = "long_retention" in refused
        for path in paths:
            self._ttl = body.at(path).get("ttl")
            if self._ttl != "1h":
                short = True
            elif short:
                self._ttl = None
                body.edit("delete", [*path, "ttl"])
            else:
                self.sent.append("long_retention")
        self.sent += ["markers"] if paths else []

    def _markers(self, marked: list[int]) -> Iterator[Path]:
        """Every `cache_control`, in the order in which the provider reads them."""
        body = self.body
        yield from _markers_in(["tools"], body.body.get("tools"), 1)
        yield from _markers_in(["system"], body.body.get("system"), 1)
        for index in (*range(body.lead), *(body.lead + position for position in marked)):
            yield from _markers_in([body.messages_key, index], body.messages[index], 4)
        yield from _markers_in([], body.body, 0)

    def add(self, key: str, pin: Pin) -> None:
        body, endpoint = self.body, self.endpoint
        long = self.long and endpoint.long_retention
        if endpoint.breakpoints:
            if not self._host_marks and body.api != "openai-responses":
                self._add_breakpoints({"type": "ephemeral"} | ({"ttl": "1h"} if long else {}), pin)
        elif long and body.api != "anthropic":
            if not _TAKES_OPTIONS.search(body.model):
                self.offer("prompt_cache_retention", "24h")
            elif body.body.get("prompt_cache_retention") is None:
                ttl = "12h" if body.api == "openai-responses" else "30m"
                self.offer("prompt_cache_options", {"ttl": ttl})
        if endpoint.prompt_cache_key and body.api != "anthropic":
            self.offer("prompt_cache_key", key)

    def offer(self, name: str, value: object) -> None:
        """Sets a field, unless the host has set it or the endpoint has refused it."""
        if self.body.body.get(name) is None and name not in self.endpoint.refused:
            self.body.edit("set", [name], value)
            self.sent.append(name)

    def _add_breakpoints(self, marker: dict[str, str], pin: Pin) -> None:
        body = self.body
        key, messages = body.messages_key, body.messages
        places: list[Path] = []
        if body.prompt_key and body.body.get(body.prompt_key):
            places.append([body.prompt_key])
        elif body.lead:
            places.append([key, body.lead - 1, "content"])
        if places and pin.specific:
            self._mark_stable(places[0], pin.specific, marker)
        turns = [n for n in range(body.lead, len(messages)) if messages[n].get("role") != "system"]
        answer = next((n for n in reversed(turns) if messages[n].get("role") == "assistant"), 0)
        # A breakpoint finds the previous request's entry only if that is near enough.
        if answer in turns[1:] and sum(map(_block_count, messages[answer:])) >= _LOOKBACK_BLOCKS:
            places.append([key, turns[turns.index(answer) - 1], "content"])
        places += [[key, n, "content"] for n in turns[-1:] if "content" in messages[n]]
        for place in places:
            body.mark(place, {"cache_control": marker})
        self.history_marked, self._ttl = True, marker.get("ttl")
        self.sent += ["markers", "breakpoints"] + (["long_retention"] if self._ttl else [])

    def _mark_stable(self, place: Path, specific: str, marker: dict[str, str]) -> None:
        """Ends a block where the shared text ends: only there can another conversation hit."""
        body, content = self.body, self.body.at(place)
        *blocks, last = [body.block(content)] if isinstance(content, str) else content or [{}]
        if not last.get("text", "").endswith(specific):
            return
        if (stable := last["text"].removesuffix(specific)).strip():
            blocks, last = [*blocks, last | {"text": stable}], body.block(specific)
        if blocks:
            body.edit("set", place, blocks)
            body.mark(place, {"cache_control": marker})
            body.edit("insert", [*place, len(blocks)], last)

    def features(self) -> list[str]:
        return sorted({*self.sent, *(n for n in FIELDS if self.body.body.get(n) is not None)})

    def ttl(self) -> float:
        """For how many idle seconds the provider can be expected to keep this request."""
        asked = self._ttl or self._options().get("ttl")
        asked = asked or self.body.body.get("prompt_cache_retention")
        return _SECONDS.get(str(asked), self.endpoint.ttl)

    def lacks_breakpoint(self) -> bool:
        explicit = self._options().get("mode") == "explicit"
        anthropic = self.body.api == "anthropic" or self.endpoint.breakpoints
        return not self.history_marked and (explicit or (anthropic and "claude" in self.body.model))

    def _options(self) -> dict[str, Any]:
        options = self.body.body.get("prompt_cache_options")
        return options if isinstance(options, dict) else {}


def _block_count(message: dict[str, Any]) -> int:
    content = message.get("content")
    return len(content) if isinstance(content, list) else 1


def _markers_in(path: Path, value: object, depth: int) -> Iterator[Path]:
    if isinstance(value, list) and depth:
        for n, item in enumerate(value):
            yield from _markers_in([*path, n], item, depth - 1)
    elif isinstance(value, dict):
        if depth:
            yield from _markers_in([*path, "content"], value.get("content"), depth - 1)
        if isinstance(value.get("cache_control"), dict):
            yield [*path, "cache_control"]
