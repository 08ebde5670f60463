"""The cache as the server sees it: read the events first, then answer."""

import asyncio
import logging
import os
import select
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from rcd_daemon.cache import graph
from rcd_daemon.cache.graph import Defer, Node, Run
from rcd_daemon.cache.paths import Paths
from rcd_daemon.cache.store import Entry, Store
from rcd_daemon.config import CacheConfig
from rcd_daemon.watch.inotify import Watcher
from rcd_daemon.watch.mounts import MountTable
from rcd_daemon.watch.publisher import Publisher
from rcd_protocol import errors, limits, messages
from rcd_protocol.messages import Packed
from rcd_protocol.methods.declaration import Method

log = logging.getLogger(__name__)

T = TypeVar("T")

_NIL = messages.pack(None)
# Calls stuck on a dead file server leave the local ones their threads, and other servers' a share.
_LOCAL_THREADS, _REMOTE_THREADS = 4, 64
_RETRIES = 3


class Cache:
    def __init__(self, config: CacheConfig) -> None:
        self.instance = int.from_bytes(os.urandom(6)) + 1  # exact in a JavaScript number too
        self.publisher = Publisher()
        self.watcher = Watcher[Node](config.max_watches)
        self._mounts = MountTable()
        self.paths = Paths(self.watcher, self._mounts, config.inotify)
        self.store = Store(self.paths, self.publisher, config.max_megabytes * limits.MEBIBYTE)
        self.overflows = 0
        self._signals = select.poll()
        self._signals.register(self._mounts.signal, select.POLLPRI)
        if (queue := self.watcher.fileno()) is not None:
            self._signals.register(queue, select.POLLIN)
        self._local_threads = ThreadPoolExecutor(_LOCAL_THREADS, "rcd-cache")
        self._remote_threads = ThreadPoolExecutor(_REMOTE_THREADS, "rcd-remote")
        self._computing: dict[Hashable, asyncio.Future[Any]] = {}

    def drain(self) -> None:
        """Apply every change that has finished by now."""
        ready = self._signals.poll(0)
        if not ready:
            return
        with self.store.lock:
            # Once read, an event is in neither the queue nor the log, so the mark must come first.
            self.publisher.set_busy(True)
            try:
                for descriptor, _ in ready:
                    self._apply(descriptor)
            except Exception:  # nothing can be vouched for now, and clients start a new daemon
                log.exception("file events were lost, so the daemon ends")
                os._exit(1)
            self.publisher.set_busy(False)
        self.sweep()

    def sweep(self) -> None:
        """Release the watches that nothing needs any more."""
        with self.store.lock:
            any_removed = self.watcher.sweep()
        if any_removed:
            self.drain()  # each removal is itself an event, which would send clients here

    def hit(self, key: tuple[str, bytes]) -> Entry | None:
        """The entry of a method and its packed arguments, if it is fresh without a stat."""
        self.drain()
        entry = self.store.entries.get(key)
        if entry is None or entry.checked:
            return None
        entry.used = True
        entry.stats.hits += 1
        return entry

    def call(
        self,
        method: Method,
        function: Callable[..., Any],
        args: dict[str, Any],
        reply: Callable[[Entry], Any],
    ) -> Any:
        """The reply to a cached method, or an awaitable of it."""
        key = method.name, messages.pack(args)
        if entry := self.hit(key):
            return reply(entry)
        checked = method.check(args)

        def fetch(run: Run) -> Entry:
            return self.store.fetch(key, lambda disk: function(disk, **checked), (), run)

        def settle(attempts_left: int, last: Entry | None, entry: Entry) -> Any:
            # A file that goes between being listed or found and being read must not fail the call.
            may_have_gone = isinstance(entry.error, errors.NotFound | errors.BadFile)
            if may_have_gone and attempts_left and entry is not last:
                self.drain()
                if entry.checked or not entry.alive:
                    again = partial(settle, attempts_left - 1, entry)
                    return self.work(method.area, key, fetch, again)
            return reply(entry)

        return self.work(method.area, key, fetch, partial(settle, _RETRIES, None))

    def work(
        self, area: str, key: Hashable, job: Callable[[Run], T], reply: Callable[[T], Any]
    ) -> Any:
        """Do a job on the event loop if it proves quick, and in a thread if not.

        Jobs with one key take turns, so that the later ones find the first one's result cached.
        """
        if key in self._computing:
            return self._work_in_turn(area, key, job, reply)
        return self._start(area, key, job, reply)

    def lease(self, entry: Entry, held: list[int] | None = None) -> Packed:
        """An entry as a client may copy it. From here on its end is published.

        The value is left out if the client says that it holds this very entry.
        """
        with self.store.lock:
            if entry.alive:
                entry.leased = True
                self.store.leased[entry.id] = entry
            entry_id = entry.id if entry.alive else 0
            generation = self.publisher.generation
        error = errors.to_wire(entry.error) if entry.error else None
        head = self.instance, entry_id, generation, not entry.checked, entry.size, error
        known = entry_id and held == [self.instance, entry_id]
        value = _NIL if known or error else entry.packed
        return Packed(messages.pack_with_tail(head, value))

    def clear(self) -> int:
        with self.store.lock:
            entries = list(self.store.entries.values())
            graph.invalidate(*entries)
            self.paths.forget_all()  # results still being computed, too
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

    def _start(
        self, area: str, key: Hashable, job: Callable[[Run], T], reply: Callable[[T], Any]
    ) -> Any:
        try:
            outcome = job(Run(area, self.store.lock, on_loop=True))
        except Defer as defer:
            future = asyncio.ensure_future(self._in_thread(area, job, defer.may_hang))
            self._computing[key] = future
            future.add_done_callback(lambda _: self._computing.pop(key, None))
            return self._finish(future, reply)
        finally:
            self.sweep()
        return reply(outcome)

    async def _in_thread(self, area: str, job: Callable[[Run], T], may_hang: bool) -> T:
        run = Run(area, self.store.lock, on_loop=False, may_hang=may_hang)
        threads = self._remote_threads if may_hang else self._local_threads
        try:
            return await asyncio.wrap_future(threads.submit(job, run))
        except Defer:
            return await self._in_thread(area, job, may_hang=True)

    async def _finish(self, future: asyncio.Future[T], reply: Callable[[T], Any]) -> Any:
        try:
            return await _settled(reply(await asyncio.shield(future)))
        finally:
            self.sweep()

    async def _work_in_turn(
        self, area: str, key: Hashable, job: Callable[[Run], T], reply: Callable[[T], Any]
    ) -> Any:
        # The running job began before this call, so its result counts only if it is still alive.
        if running := self._computing.get(key):
            await asyncio.wait([running])
        return await _settled(self._start(area, key, job, reply))


async def _settled(outcome: Any) -> Any:
    return await outcome if asyncio.iscoroutine(outcome) else outcome
