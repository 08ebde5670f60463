"""What the provider's cache would hold if the other request had been sent each time.

Each layer has a note, shared by all sessions, that lists its latest *strands*: the hashes of that
layer in one request, and the places in it that have an entry. The three keys follow from the host's
request alone, so they are read with the session, and a request that goes on writes only the last.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..engine.conversation import Area, Situation
from ..engine.hashing import common_length
from ..notes import DAY
from ..store.keeper import Workspace
from .sketch import WIDTH, Place, Sketch

_STRANDS = 12
_NOTE_BYTES = 16_384  # past which older strands go sooner
_ENTRIES = 24  # of one strand
_LOOK_BACK = 20  # blocks within which a marker finds an entry
# Entries that conversations share get this much more life, so that few requests must renew them.
_SLACK = 1.05


class Strand(NamedTuple):
    above: bytes  # the names of the layers before it
    hashes: bytes
    entries: dict[int, float]  # when each expires, by the number of items that it covers
    was_sent: bool  # the provider got the same bytes up to its end


class Found(NamedTuple):
    read: Place
    sent: Place  # how much of that the request that is really sent should read too


class Shadow:
    def __init__(
        self, space: Workspace, keys: Sequence[bytes], sketch: Sketch, situation: Situation
    ) -> None:
        self._space, self._keys, self._sketch, self._now = space, keys, sketch, situation.now
        self._blocks = situation.conversation.history.blocks
        self._is_prefix = situation.profile.caches == "prefix"

    def take(self, alike: int, known: Sequence[Place]) -> Found:
        """Reads and writes as a provider would.

        The first `alike` layers are the same in both requests. `known` are entries that this very
        conversation left, which busier ones may have pushed out of the notes.
        """
        noted = list(map(self._strands, self._keys))
        read = max(filter(self._is_findable, known), default=(0, 0))
        sent = (0, 0)
        for area, strands in enumerate(noted):
            above = self._sketch.above(area)
            for strand in strands:
                if strand.above == above and (items := self._readable(area, strand)):
                    read = max(read, (area, items))
                    if strand.was_sent and area < alike:
                        sent = max(sent, (area, items))
        for area, strands in enumerate(noted):
            if written := self._written(area, read):
                self._keep(area, strands, written, area < alike)
        return Found(read, sent)

    def _strands(self, key: bytes) -> list[Strand]:
        strands = map(Strand._make, self._space.note(key) or ())
        return [strand for strand in strands if max(strand.entries.values()) >= self._now]

    def _readable(self, area: int, strand: Strand) -> int:
        common = common_length(strand.hashes, self._sketch.layers[area].hashes, WIDTH)
        if self._is_prefix:
            return common
        for items, until in sorted(strand.entries.items(), reverse=True):
            if items <= common and until >= self._now and self._is_findable((area, items)):
                return items
        return 0

    def _is_findable(self, place: Place) -> bool:
        start = place[1] if place[0] == Area.MESSAGES else 0
        return self._is_prefix or any(
            mark >= place
            and (mark[0] != Area.MESSAGES or sum(self._blocks[start : mark[1]]) <= _LOOK_BACK)
            for mark in self._sketch.marks
        )

    def _written(self, area: int, read: Place) -> dict[int, float]:
        """The lifetimes of the entries that the request makes or renews in one layer."""
        if self._is_prefix:
            # Such a cache lasts as long as its provider likes, which only the real usage shows.
            items = len(self._sketch.layers[area].sizes) - 1
            return {items: DAY} if items else {}
        marks = self._sketch.marks
        renewed = {read: max(marks.values())} if read[1] else {}
        return {items: life for (at, items), life in (renewed | marks).items() if at == area}

    def _keep(
        self, area: int, strands: list[Strand], lives: dict[int, float], was_sent: bool
    ) -> None:
        now, above, hashes = self._now, self._sketch.above(area), self._sketch.layers[area].hashes
        entries: dict[int, float] = {}
        others = []
        for strand in strands:
            if strand.above == above and hashes.startswith(strand.hashes):
                is_same = strand.hashes == hashes
                is_fresh = all(strand.entries.get(n, 0) >= now + life for n, life in lives.items())
                if is_same and is_fresh and strand.was_sent >= was_sent:
                    return
                was_sent |= is_same and strand.was_sent
                entries |= {} if self._is_prefix else strand.entries
            else:
                others.append(strand)
        slack = 1 if area == Area.MESSAGES else _SLACK
        entries |= {n: max(now + life * slack, entries.get(n, 0)) for n, life in lives.items()}
        alive = sorted(entry for entry in entries.items() if entry[1] >= now)
        kept, size = [Strand(above, hashes, dict(alive[-_ENTRIES:]), was_sent)], len(hashes)
        for strand in others[: _STRANDS - 1]:
            if (size := size + len(strand.hashes)) <= _NOTE_BYTES:
                kept.append(strand)
        until = max([until for strand in kept for until in strand.entries.values()])
        self._space.put_note(self._keys[area], kept, until + 1)
