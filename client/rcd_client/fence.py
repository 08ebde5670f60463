"""The client's own copies of results, and the one system call that proves them fresh.

A finished write is either still in the daemon's inotify queue or already on the shared page,
because the daemon marks the page busy before it reads the queue. So a copy is fresh if the queue is
empty, then the page is not busy, and then its log does not name the copy's entry.
"""

import ctypes
import os
import select
import socket
import struct
import sys
from _thread import RLock
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from rcd_client.channel import Channel
from rcd_protocol.leases import Lease, Ticket
from rcd_protocol.page import BUSY, STATE, TALLY_COLUMNS, USE_MARKS, Page
from rcd_protocol.retention import Retention
from rcd_protocol.view import View

if sys.platform == "linux":
    # PyDLL keeps the GIL. Giving it up would cost a whole switch interval beside a busy thread.
    _poll = ctypes.PyDLL(None).poll
_POLL_FDS = struct.Struct("ihh" * 3)
_REVENTS = slice(2, None, 3)
_HIDDEN = (FileNotFoundError, PermissionError)

Key = tuple[object, ...]  # a call and its arguments; it is only compared, never taken apart

# Inside a memoised function: the results that its rcd calls have used so far.
dependencies: ContextVar["set[LocalCopy] | None"] = ContextVar("rcd_dependencies", default=None)


class LocalCopy:
    """A result as the daemon leased it."""

    __slots__ = (
        *("area", "cwd", "error", "key", "mark"),
        *("size", "ticket", "trusted", "used", "value"),
    )

    def __init__(self, key: Key, ticket: Ticket, cwd: str | None) -> None:
        self.key = key
        self.ticket = ticket
        self.cwd = cwd  # if the call had a relative path
        self.value: Any = None
        self.error: dict[str, str] | None = None
        self.trusted = False  # whether the fence may vouch for it
        self.used = False  # since eviction last considered it
        self.mark = ticket.entry_id % USE_MARKS  # where the page tells the daemon that it is in use
        self.area = 0  # the page's column that counts its hits
        self.size = 0

    def take_use_mark(self) -> bool:
        used, self.used = self.used, False
        return used


def is_working_directory(directory: str) -> bool:
    try:
        return os.getcwd() == directory
    except FileNotFoundError:
        return False


class Fence:
    def __init__(self, max_bytes: int) -> None:
        self.copies: dict[Key, LocalCopy] = {}
        self.instance = 0  # of the daemon; 0 while detached
        self.epoch = 0  # how often all copies were dropped; a reply asked for earlier is void
        self._lock: Any = RLock()  # eventlet swaps it, so never keep its bound methods
        self._max_bytes = max_bytes
        self._retention = Retention(max_bytes, LocalCopy.take_use_mark)
        self._by_entry: dict[int, set[LocalCopy]] = {}
        self._channel: Channel | None = None
        self._page: Page | None = None
        self._descriptors: list[int] = []
        self._columns: dict[str, int] = {}
        self._unmap()

    def attach(self, channel: Channel, hello: dict[str, Any], descriptors: list[int]) -> None:
        """Take over a greeted connection and its descriptors: the page, then inotify's.

        A container is given none, and a sandbox may hide /proc. The fence then stays detached, and
        every call goes to the daemon.
        """
        with self._lock:
            self._channel, self._descriptors = channel, descriptors
            try:
                self._page = page = Page(descriptors[0])
                queue = descriptors[1] if hello["inotify"] else -1
                mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
            except (IndexError, OSError) as error:
                self._detach()
                if hello.get("view", View.SAME) != View.SAME or isinstance(error, _HIDDEN):
                    return
                raise OSError(f"cannot set up the fence: {error}") from None
            descriptors.append(mounts)
            self._poll_fds = ctypes.create_string_buffer(
                _POLL_FDS.pack(
                    *(queue, select.POLLIN, 0),
                    *(channel.socket.fileno(), select.POLLRDHUP, 0),
                    *(mounts, select.POLLPRI, 0),
                )
            )
            self._words, self._use_marks = page.words, page.use_marks
            self._tally = page.tally(hello["row"])
            self._columns = {area: column for column, area in enumerate(hello["areas"])}
            self._seen = self._words[STATE] & ~BUSY
            self.instance = hello["instance"]

    def detach(self) -> None:
        if not self._is_interrupted():
            with self._lock:
                self._detach()
        elif self._channel and self.instance:
            self._channel.socket.shutdown(socket.SHUT_RDWR)  # the next poll sees that, and detaches

    def after_fork(self) -> None:
        self._lock = RLock()
        self.detach()

    def is_attached(self) -> bool:
        self._change(lambda: self.instance and self._catch_up(_poll(self._poll_fds, 3, 0)))
        # A signal handler must not attach while the code that it interrupted is using the fence.
        return bool(self.instance) or self._is_interrupted()

    def vouches_for(self, copy: LocalCopy) -> bool:
        """Whether a copy is certainly fresh. This is the whole of a warm call."""
        lock = self._lock
        if lock._is_owned() or (copy.cwd and not is_working_directory(copy.cwd)):
            return False
        # Polling consumes the mount signal, so no other thread may poll until it is acted on.
        try:
            lock.acquire()  # `with` would add a twentieth to a warm call
            fresh = copy.trusted
            if fresh and (
                (ready := _poll(self._poll_fds, 3, 0)) or self._words[STATE] != self._seen
            ):
                fresh = self._catch_up(ready) and copy.trusted
            if fresh:
                self._tally[copy.area] += 1
                self._use_marks[copy.mark] = copy.used = True
            lock.release()
        except BaseException:  # such as KeyboardInterrupt, which may have lost a mount signal
            if self._is_interrupted():
                try:
                    self._drop_all()
                finally:
                    lock.release()
            raise
        if fresh and (recorded := dependencies.get()) is not None:
            recorded.add(copy)
        return fresh

    def count_hit(self, area: str) -> None:
        """Count a hit that needed no fence, for `rcd status`."""
        self._tally[self._columns.get(area, -1)] += 1

    def keep(self, copy: LocalCopy, area: str, lease: Lease, epoch: int) -> None:
        """Store a copy, unless all were dropped since `epoch`, when it was asked for."""

        def store() -> None:
            if old := self.copies.get(copy.key):
                self._drop(old)
            if not lease.entry_id or lease.instance != self.instance or epoch != self.epoch:
                return
            # Another thread may have read the log past this reply's generation: read it again.
            self._seen = min(self._seen, lease.generation << 1)
            copy.area, copy.trusted = self._columns.get(area, -1), lease.fenced
            self._by_entry.setdefault(lease.entry_id, set()).add(copy)
            self._retention.add(copy, copy.size)
            self.copies[copy.key] = copy
            for victim in self._retention.victims():
                self._drop(victim)

        self._change(store)

    def _is_interrupted(self) -> bool:
        """True in a signal handler that interrupted the lock's holder, and must leave all as is."""
        return self._lock._is_owned()  # type: ignore[no-any-return]

    def _change(self, change: Callable[[], object]) -> None:
        if self._is_interrupted():
            return
        with self._lock:
            try:
                change()
            except BaseException:  # an interrupt has left it half done
                self._drop_all()
                raise

    def _detach(self) -> None:
        self._drop_all()
        self.instance = 0
        self._unmap()
        if self._channel:
            self._channel.close()
            self._channel = None
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _unmap(self) -> None:
        self._page = None
        self._words = self._use_marks = memoryview(b"")
        self._tally = memoryview(bytearray(8 * TALLY_COLUMNS)).cast("Q")

    def _catch_up(self, ready: int) -> bool:
        """Act on a poll, and drop what the log names. True if the copies that remain are fresh."""
        if ready > 0:
            _, hung_up, mounts_changed = _POLL_FDS.unpack_from(self._poll_fds)[_REVENTS]
            if hung_up:
                self._detach()
            elif mounts_changed:
                self._drop_all()
        if ready or self._page is None:
            return False
        state = self._words[STATE]
        if state & BUSY:
            return False
        dropped = self._page.dropped(self._seen >> 1, state >> 1)
        if dropped is None:
            self._drop_all()
        for entry_id in dropped or ():
            for copy in tuple(self._by_entry.get(entry_id, ())):
                self._drop(copy)
        self._seen = state
        return True

    def _drop(self, copy: LocalCopy) -> None:
        copy.trusted = False
        del self.copies[copy.key]
        self._retention.discard(copy)
        siblings = self._by_entry[copy.ticket.entry_id]
        siblings.discard(copy)
        if not siblings:
            del self._by_entry[copy.ticket.entry_id]

    def _drop_all(self) -> None:
        self.epoch += 1
        for copy in self.copies.values():
            copy.trusted = False
        self.copies.clear()
        self._by_entry.clear()
        self._retention = Retention(self._max_bytes, LocalCopy.take_use_mark)

    def __del__(self) -> None:
        self.detach()
