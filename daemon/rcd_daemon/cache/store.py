"""The cached results, and their life until invalidation or eviction."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from rcd_daemon.cache import graph
from rcd_daemon.cache.graph import Attempt, Node
from rcd_daemon.watch.publisher import Publisher
from rcd_protocol.errors import RcdError
from rcd_protocol.retention import Retention

# What an entry and each of its dependencies cost in memory, beyond the data.
_ENTRY_BYTES = 1000
_DEPENDENCY_BYTES = 300


class CallKey(NamedTuple):
    """What a whole result is stored under."""

    method: str
    packed_args: bytes


class AreaStats:
    """`entries`, `bytes` and `reads` count parts too. The other figures count whole results."""

    def __init__(self) -> None:
        self.entries = self.bytes = self.reads = 0
        self.hits = self.misses = self.invalidations = self.evictions = 0


class Entry(Node):
    """A cached value or error: a whole result, or a part that results are made from."""

    __slots__ = (
        *("error", "id", "is_part", "key", "leased", "packed"),
        *("size", "stats", "store", "used", "value"),
    )

    def __init__(self, store: "EntryStore", key: Hashable, attempt: Attempt, is_part: bool) -> None:
        super().__init__(attempt)
        self.store = store
        self.key = key
        self.is_part = is_part
        self.id = next(store.ids)
        self.stats = store.areas[attempt.area]
        self.value: Any = None  # of a part
        self.packed = b""  # of a whole result
        self.error: RcdError | None = None
        self.size = 0  # stays 0 until it is stored
        self.leased = False  # a client may have a copy, so its end must be published
        self.used = False  # since eviction last considered it

    def outlives_dependents(self) -> bool:
        return True

    def retire(self) -> None:
        self.store.remove(self)


class EntryStore:
    """The entries, within a bound on their memory. Every method needs `lock` held."""

    def __init__(self, publisher: Publisher, max_bytes: int) -> None:
        self.lock = threading.Lock()
        self.entries: dict[Hashable, Entry] = {}
        self.leased: dict[int, Entry] = {}
        self.areas: defaultdict[str, AreaStats] = defaultdict(AreaStats)
        self.ids = itertools.count(1)
        self._publisher = publisher
        self._retention = Retention(max_bytes, self._take_use_mark)

    def find(self, key: Hashable, attempt: Attempt) -> Entry | None:
        """The entry under `key`, if it still holds. The lock may be let go of meanwhile."""
        entry = self.entries.get(key)
        if entry is None or not graph.verify(entry, attempt):
            return None
        entry.used = True
        return entry

    def add(self, entry: Entry, data_bytes: int) -> None:
        if not entry.alive:
            graph.release(entry)
            return
        if twin := self.entries.get(entry.key):
            # Two threads computed it. The first moves to a key of its own, for those who use it.
            twin.key = twin
            self.entries[twin] = twin
        self.entries[entry.key] = entry
        entry.size = _ENTRY_BYTES + data_bytes + _DEPENDENCY_BYTES * len(entry.dependencies)
        entry.stats.entries += 1
        entry.stats.bytes += entry.size
        self._publisher.take_use_mark(entry.id)  # ids share marks, so clear what another left
        self._retention.add(entry, entry.size)
        for victim in self._retention.victims():
            if not victim.is_part:
                victim.stats.evictions += 1
                victim.stats.invalidations -= 1  # `remove` counts it as one
            graph.invalidate(victim)

    def remove(self, entry: Entry) -> None:
        if entry.leased:
            self._publisher.publish_drop(entry.id)
            del self.leased[entry.id]
        if entry.size:
            del self.entries[entry.key]
            self._retention.discard(entry)
            entry.stats.entries -= 1
            entry.stats.bytes -= entry.size
            entry.stats.invalidations += not entry.is_part

    def _take_use_mark(self, entry: Entry) -> bool:
        used, entry.used = entry.used, False
        used_by_client = entry.leased and self._publisher.take_use_mark(entry.id)
        return used or used_by_client or bool(entry.dependents)
