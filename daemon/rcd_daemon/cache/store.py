"""The cached results, and their life from computation to invalidation or eviction."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from rcd_daemon.cache import graph
from rcd_daemon.cache.disk import Disk
from rcd_daemon.cache.graph import Node, Run
from rcd_daemon.cache.paths import Paths
from rcd_daemon.watch.publisher import Publisher
from rcd_protocol import messages
from rcd_protocol.errors import RcdError
from rcd_protocol.retention import Retention

# What an entry and each of its dependencies cost in memory, beyond the data.
_ENTRY_BYTES = 1000
_DEPENDENCY_BYTES = 300


class AreaStats:
    """Entries, bytes and reads include the parts that results are made of; the rest do not."""

    def __init__(self) -> None:
        self.entries = self.bytes = self.reads = 0
        self.hits = self.misses = self.invalidations = self.evictions = 0


class Entry(Node):
    __slots__ = (
        *("error", "id", "is_part", "key", "leased", "packed"),
        *("size", "stats", "store", "used", "value"),
    )

    def __init__(self, store: "Store", key: Hashable, run: Run, is_part: bool) -> None:
        super().__init__(run)
        self.store = store
        self.key = key
        self.is_part = is_part
        self.id = next(store.ids)
        self.stats = store.areas[run.area]
        self.value: Any = None  # of a part
        self.packed = b""  # of a whole result
        self.error: RcdError | None = None
        self.size = 0  # until it is stored
        self.leased = False
        self.used = False

    def outlives_dependents(self) -> bool:
        return True

    def retire(self) -> None:
        self.store.remove(self)


class Store:
    """`fetch` takes the lock itself, and runs an area's code without it. All else needs it held."""

    def __init__(self, paths: Paths, publisher: Publisher, max_bytes: int) -> None:
        self.lock = threading.Lock()
        self.paths = paths
        self.entries: dict[Hashable, Entry] = {}
        self.leased: dict[int, Entry] = {}
        self.areas: defaultdict[str, AreaStats] = defaultdict(AreaStats)
        self.ids = itertools.count(1)
        self._publisher = publisher
        self._retention = Retention(max_bytes, self._take_use_mark)

    def fetch(
        self,
        key: Hashable,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        run: Run,
        user: Entry | None = None,
    ) -> Entry:
        """The entry under `key`, computed if need be. It is dead if its files changed meanwhile."""
        with self.lock:
            entry = self.entries.get(key)
            if entry and (not entry.checked or graph.verify(entry, run)):
                entry.used = True
                if user:
                    graph.link(user, entry)
                else:
                    entry.stats.hits += 1
                return entry
            entry = Entry(self, key, run, is_part=user is not None)
            entry.held = True
        try:
            run.leave_loop_if_slow()
            size = self._compute(entry, function, args, run)
        except BaseException:
            with self.lock:
                entry.held = False
                graph.invalidate(entry)
                graph.release(entry)
                if user:  # it may keep the error as its result, and would not hear of the causes
                    graph.invalidate(user)
            raise
        with self.lock:
            entry.held = False
            if user:
                graph.link(user, entry)
            else:
                entry.stats.misses += 1
            self.add(entry, size)
        return entry

    def add(self, entry: Entry, data_bytes: int) -> None:
        if not entry.alive:
            graph.release(entry)
            return
        if twin := self.entries.get(entry.key):
            twin.key = twin  # two threads computed it; the other stays valid for its own users
            self.entries[twin] = twin
        self.entries[entry.key] = entry
        entry.size = _ENTRY_BYTES + data_bytes + _DEPENDENCY_BYTES * len(entry.dependencies)
        entry.stats.entries += 1
        entry.stats.bytes += entry.size
        self._publisher.take_use_mark(entry.id)  # an earlier entry's, if it is set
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

    def _compute(
        self, entry: Entry, function: Callable[..., Any], args: tuple[Any, ...], run: Run
    ) -> int:
        """Fill in the entry, and return about how much memory its data takes."""
        key_bytes = len(messages.pack(args if entry.is_part else entry.key))
        try:
            value = function(Disk(self, entry, run), *args)
        except RcdError as error:
            entry.error = type(error)(*error.args)  # without the frames, which hold file contents
            return key_bytes + len(str(error))
        packed = messages.pack(value)
        if entry.is_part:
            entry.value = value
            return key_bytes + 2 * len(packed)
        entry.packed = packed
        return key_bytes + len(packed)

    def _take_use_mark(self, entry: Entry) -> bool:
        used, entry.used = entry.used, False
        used_by_client = entry.leased and self._publisher.take_use_mark(entry.id)
        return used or used_by_client or bool(entry.dependents)
