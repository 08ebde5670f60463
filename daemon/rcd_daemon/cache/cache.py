"""The cache as the server sees it: read the events first, then answer."""

import asyncio
import logging
import os
import select
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from rcd_daemon.cache import disk, graph
from rcd_daemon.cache.eager import become_task, eager
from rcd_daemon.cache.graph import Attempt, MoveToThread, Node
from rcd_daemon.cache.paths import PathResolver
from rcd_daemon.cache.store import CallKey, Entry, EntryStore
from rcd_daemon.config import CacheConfig
from rcd_daemon.watch.inotify import Watcher
from rcd_daemon.watch.mounts import MountTable
from rcd_daemon.watch.publisher import Publisher
from rcd_protocol import errors, limits, messages
from rcd_protocol.leases import Lease, Ticket
from rcd_protocol.messages import Packed
from rcd_protocol.methods.declaration import Method

log = logging.getLogger(__name__)

T = TypeVar("T")

# Two pools, so that calls stuck on a dead file server cannot hold up those on local files. The
# remote one is large, so that calls to other servers still find a thread.
_LOCAL_THREADS, _REMOTE_THREADS = 4, 64
_RETRIES = 3


class Cache:
    def __init__(self, config: CacheConfig) -> None:
        self.instance = int.from_bytes(os.urandom(6)) + 1  # exact in a JavaScript number too
        self.publisher = Publisher()
        self.watcher = Watcher[Node](config.max_watches)
        self._mounts = MountTable()
        self.paths = PathResolver(self.watcher, self._mounts, config.inotify)
        self.store = EntryStore(self.publisher, config.max_megabytes * limits.MEBIBYTE)
        self.overflows = 0
        self._signals = select.poll()
        self._signals.register(self._mounts.signal, select.POLLPRI)
        if (queue := self.watcher.fileno()) is not None:
            self._signals.register(queue, select.POLLIN)
        self._local_threads = ThreadPoolExecutor(_LOCAL_THREADS, "rcd-cache")
        self._remote_threads = ThreadPoolExecutor(_REMOTE_THREADS, "rcd-remote")
        self._in_threads: dict[Hashable, asyncio.Event] = {}  # each is set when its job ends

    def drain(self) -> None:
        """Apply every change that has finished by now."""
        ready = self._signals.poll(0)
        if not ready:
            return
        with self.store.lock:
            # Once read and until applied, an event shows in neither the queue nor the page.
            self.publisher.set_busy(True)
            try:
                for descriptor, _ in ready:
                    self._apply(descriptor)
            except Exception:  # any result may be stale now; clients will start a new daemon
                log.exception("file events were lost, so the daemon ends")
                os._exit(1)
            self.publisher.set_busy(False)
        self.sweep()

    def sweep(self) -> None:
        """Release the watches that nothing needs any more."""
        with self.store.lock:
            any_removed = self.watcher.sweep()
        if any_removed:
            self.drain()  # each removal queues an event, and clients trust only an empty queue

    def hit(self, key: CallKey) -> Entry | None:
        """The entry of a method and its packed arguments, if it is fresh without a stat."""
        self.drain()
        entry = self.store.entries.get(key)
        if entry is None or entry.needs_stat:
            return None
        entry.used = True
        entry.stats.hits += 1
        return entry

    @eager
    async def call(
        self,
        method: Method,
        function: Callable[..., Any],
        args: dict[str, Any],
        reply: Callable[[Entry], Packed],
    ) -> Packed:
        """The reply to a cached method."""
        return reply(await self.entry(method, function, args))

    async def entry(
        self, method: Method, function: Callable[..., Any], args: dict[str, Any]
    ) -> Entry:
        """A cached method's entry, which `function` computes on a miss."""
        key = CallKey(method.name, messages.pack(args))
        if entry := self.hit(key):
            return entry
        compute = partial(function, **method.check(args))
        job = partial(disk.fetch, self.store, self.paths, key=key, compute=compute)
        entry, previous = await self.work(method.area, key, job), None
        # A file that goes between being listed or found and being read must not fail the call.
        for _ in range(_RETRIES):
            if entry is previous or not isinstance(entry.error, errors.NotFound | errors.BadFile):
                break
            self.drain()
            if entry.alive and not entry.needs_stat:  # nothing has changed, so the error stands
                break
            entry, previous = await self.work(method.area, key, job), entry
        return entry

    async def work(self, area: str, key: Hashable, job: Callable[[Attempt], T]) -> T:
        """Do a job on the event loop if it proves quick, and in a thread if not."""
        if other := self._in_threads.get(key):
            # That job began before this call, so this one cannot just take its result. It runs
            # afterwards, and finds the result in the store if it is still fresh.
            await become_task()
            await other.wait()
        try:
            return job(Attempt(area, self.store.lock, on_loop=True))
        except MoveToThread as moved:
            may_hang = moved.may_hang
        finally:
            self.sweep()
        finished = self._in_threads[key] = asyncio.Event()
        try:
            await become_task()
            while True:
                attempt = Attempt(area, self.store.lock, on_loop=False, may_hang=may_hang)
                threads = self._remote_threads if may_hang else self._local_threads
                try:
                    return await asyncio.wrap_future(threads.submit(job, attempt))
                except MoveToThread:  # it has met a remote file system
                    may_hang = True
        finally:
            self._in_threads.pop(key, None)
            finished.set()
            self.sweep()

    def lease(self, entry: Entry, held: Ticket | None = None) -> Packed:
        """An entry as a client may copy it. From here on its end is published.

        The value is left out if the client says that it holds this very entry.
        """
        with self.store.lock:
            if entry.alive:
                entry.leased = True
                self.store.leased[entry.id] = entry
            lease = Lease(
                instance=self.instance,
                entry_id=entry.id if entry.alive else 0,
                generation=self.publisher.generation,
                fenced=not entry.needs_stat,
                size=entry.size,
                error=errors.to_wire(entry.error) if entry.error else None,
            )
        if lease.error or (lease.entry_id and held == lease.ticket):
            return Packed(messages.pack(lease))
        return Packed(messages.pack_with_tail(lease[:-1], entry.packed))

    def leased(self, ticket: Ticket) -> Entry | None:
        """The entry that a client's ticket names, unless it has ended. This needs the lock."""
        return self.store.leased.get(ticket.entry_id) if ticket.instance == self.instance else None

    def clear(self) -> int:
        with self.store.lock:
            entries = list(self.store.entries.values())
            graph.invalidate(*entries)
            self.paths.forget_all()  # which also ends the results that are being computed
        self.sweep()
        return sum(not entry.is_part for entry in entries)

    def _apply(self, descriptor: int) -> None:
        if descriptor == self._mounts.signal:
            self.paths.forget_all()
            self._mounts.reload()
        elif (concerned := self.watcher.read()) is not None:
            graph.invalidate(*concerned)
        else:
            log.warning("the inotify queue overflowed; all file results are dropped")
            self.overflows += 1
            self.paths.forget_all()
