"""Adds the cache fields that an endpoint takes, and mends those that it would refuse."""

from ..engine.conversation import WHOLE, Area, Mark
from ..engine.hashing import digest
from ..engine.markers import SLOTS
from ..engine.step import Intents
from ..profiles import Profile
from .base import Json, Path
from .reading import HostMarker, Reading
from .refusals import FIELDS, HOSTS

_KEY_LENGTH = 64


class CacheFields:
    def __init__(self, reading: Reading, profile: Profile, is_long: bool) -> None:
        self._reading, self._dialect, self._profile = reading, reading.dialect, profile
        self._is_long = is_long and profile.long_retention and profile.long_ttl > 0
        self._theirs: list[tuple[Mark, bool]] = []  # the host's markers, and which are long
        self.tool_markers: list[Json] = []
        self.sent: set[str] = set()  # what rcd added that the endpoint may refuse

    def given(self) -> list[str]:
        """What the host set that the endpoint may refuse."""
        body, markers = self._dialect.body, self._reading.markers
        given = [name for name in FIELDS if body.get(name) is not None]
        given += ["long_cache_key"] * self._has_long_key()
        return (
            given + ["markers"] * bool(markers) + ["long_ttl"] * any(m.ttl == "1h" for m in markers)
        )

    def _has_long_key(self) -> bool:
        key = self._dialect.body.get("prompt_cache_key")
        return type(key) is str and len(key) > _KEY_LENGTH

    def drop_refused(self) -> None:
        """Takes out what the host set, and the endpoint has said that it does not take."""
        dialect, refused = self._dialect, self._profile.refused
        for name in FIELDS:
            if HOSTS + name in refused and name in dialect.body:
                dialect.edit("delete", [name])
        if HOSTS + "long_cache_key" in refused and self._has_long_key():
            key = digest(dialect.body["prompt_cache_key"])
            dialect.edit("set", ["prompt_cache_key"], f"rcd-{key.hex()}")
        if HOSTS + "long_ttl" in refused:
            self._reading.markers = [self._shortened(marker) for marker in self._reading.markers]

    def _shortened(self, marker: HostMarker) -> HostMarker:
        if marker.ttl != "1h":
            return marker
        self._dialect.edit("delete", [*marker.block, marker.key, "ttl"])
        return marker._replace(ttl=None)

    def mend_markers(self, vacate: Mark | None) -> None:
        """`vacate` is the end of what the host will send again, so a marker behind it is lost."""
        dialect, markers = self._dialect, self._reading.markers
        kept = [marker for marker in markers if not (vacate and marker.mark > vacate)]
        if dialect.markers_are_limited:
            # The first covers what conversations share, and the last ones cover the most.
            del kept[1 : 1 - SLOTS]
        # Long lifetimes must come first. Shortening the later ones never raises the price.
        is_short = False
        for marker in markers:
            is_long = marker.ttl == "1h" and not is_short
            if marker in kept:
                is_short = is_short or not is_long
                marker = marker if is_long else self._shortened(marker)
            self._theirs.append((marker.mark, is_long))
            if marker.mark.area == Area.TOOLS:
                self.tool_markers.append({marker.key: dialect.at([*marker.block, marker.key])})
        for marker in reversed(markers):
            block, path = dialect.at(marker.block), [*marker.block, marker.key]
            value = {marker.key: block[marker.key]}
            is_misplaced = dialect.is_text(block) and not block["text"].strip()
            if marker not in kept or is_misplaced:
                dialect.edit("delete", marker.block if dialect.is_marker(block) else path)
            if marker in kept and is_misplaced:
                self.mark(marker.block[:-1], value)

    def marker(self, mark: Mark) -> Json:
        """A marker for this place, whose lifetime is in order with the host's."""
        before = [is_long for theirs, is_long in self._theirs if theirs <= mark]
        after = [is_long for theirs, is_long in self._theirs if theirs > mark]
        is_long = all(before) and (any(after) or self._is_long)
        is_breakpoint = self._profile.caches == "breakpoints"
        if is_long and self._is_long and not is_breakpoint:
            self.sent.add("long_retention")
        return self._dialect.marker(is_breakpoint, is_long)

    def mark(self, path: Path, marker: Json, is_tools: bool = False, within: int = WHOLE) -> bool:
        """Marks the last block at a path that takes a marker, unless it has its own."""
        dialect = self._dialect
        content = dialect.at(path)
        blocks = dialect.blocks(content)
        for n in reversed(range(min(len(blocks), within))):
            is_tool = is_tools and not blocks[n].get("defer_loading")
            if not (is_tool or (not is_tools and dialect.takes_marker(blocks[n], marker))):
                continue
            first, *others = dialect.marked(blocks[n], marker)
            if type(content) is str:
                dialect.edit("set", path, [first, *others])
            elif others:
                dialect.edit("insert", [*path, n + 1], marker)
            elif first is not blocks[n]:
                for key, value in marker.items():
                    dialect.edit("set", [*path, n, key], value)
            self.sent.add("breakpoints")
            return True
        return False

    def add(self, intents: Intents) -> None:
        dialect, profile = self._dialect, self._profile
        if dialect.cache_fields:
            options = {"mode": "explicit"} if intents.explicit else {}
            if self._is_long and profile.caches == "breakpoints":
                options |= {} if self._reading.conversation.has_cache_options else {"ttl": "12h"}
            elif self._is_long and profile.caches == "prefix":
                self.offer("prompt_cache_retention", "24h")
            if options:
                self.offer("prompt_cache_options", options)
            if profile.prompt_cache_key:
                self.offer("prompt_cache_key", intents.cache_key)
        headers = dict([profile.cache_header] if profile.cache_header else [])
        if profile.affinity_header and "session_id" not in dialect.body:
            headers[profile.affinity_header] = intents.cache_key
        if dialect.headers is not None and "headers" not in profile.refused:
            for name in headers.keys() - dialect.headers.keys():
                dialect.new_headers[name] = headers[name]
                self.sent.add("headers")

    def offer(self, name: str, value: object) -> None:
        """Sets a field, unless the host has set it or the endpoint has refused it."""
        refused = self._profile.refused
        if self._dialect.body.get(name) is None and refused.isdisjoint((name, HOSTS + name)):
            self._dialect.edit("set", [name], value)
            self.sent.add(name)
