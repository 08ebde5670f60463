"""The daemon's side of the processes that count, one for each vocabulary in use.

Every tokenizer library keeps the GIL while it builds its tables, for up to a second. In a process
of its own that pauses no other call, and a tokenizer that is dropped gives back all its memory.
"""

import asyncio
import itertools
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, cast

from rcd_daemon.memory import resident_bytes
from rcd_daemon.tokens.encodings import vocabulary_for
from rcd_protocol import errors, messages
from rcd_protocol.errors import RcdError, Unavailable

# The count of a text, the counts of a list of them, or a text's running totals.
Job = Literal["one", "each", "running"]

# Tokenizer files that stay loaded. Each takes up to a few hundred megabytes.
MAX_FILES = 6
# The libraries would start a thread for each core, and keep a cache for each thread.
_THREADS = 4
_READ_BYTES = 1 << 16
_FIGURES = "entries", "hits", "misses", "evictions"


class CountingProcess:
    """The event loop talks to it on one socket, and other threads on a second."""

    def __init__(self, *source: str) -> None:
        self.source = source
        self.figures = [0] * len(_FIGURES)
        self.is_usable = True
        self._link: _LoopLink | None = None
        self._threads_turn = threading.Lock()
        self._loop_socket, loop_end = socket.socketpair()
        self._thread_socket, thread_end = socket.socketpair()
        threads = min(_THREADS, len(os.sched_getaffinity(0)))
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "RAYON_NUM_THREADS": str(threads)}
        with loop_end, thread_end:
            ends = loop_end.fileno(), thread_end.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", "rcd_daemon.tokens.worker", *map(str, ends), *source],
                env=os.environ | settings,
                pass_fds=ends,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # a library's panic may quote the text
                process_group=0,  # Ctrl-C is for the daemon, which still has calls to finish
            )
        threading.Thread(target=self._reap, name="rcd-reaper", daemon=True).start()

    def ask(self, job: Job, argument: object) -> Awaitable[Any]:
        """For the event loop."""
        if self._link is None:
            self._link = _LoopLink(self._loop_socket, self._outcome)
        return self._link.ask(job, argument)

    def ask_and_wait(self, job: Job, argument: object) -> Any:
        """For any other thread."""
        decoder, reply = messages.Decoder(), None
        with self._threads_turn, suppress(ConnectionError):
            self._thread_socket.sendall(messages.pack((0, job, argument)))
            while reply is None and (data := self._thread_socket.recv(_READ_BYTES)):
                decoder.feed(data)
                reply = decoder.next()
        return self._outcome(reply)

    def retire(self) -> None:
        """End it once it has answered the event loop's calls."""
        self.is_usable = False
        if self._link:
            self._link.close_when_idle()
        else:
            self._process.kill()

    def memory(self) -> int:
        return resident_bytes(self._process.pid)

    def _outcome(self, reply: list[Any] | None) -> Any:
        if reply is None:
            self.is_usable = False
            raise Unavailable(
                f"the process that counts for {self.source[0]} was killed, or could not start; "
                "the next count starts another"
            )
        _, error, result, figures = reply
        if figures is None:  # it could not load, and the cause may pass
            self.retire()
        else:
            self.figures = figures
        if error:
            raise errors.from_wire(error)
        return result

    def _reap(self) -> None:
        self._process.wait()
        self.is_usable = False


class _LoopLink(asyncio.Protocol):
    def __init__(self, sock: socket.socket, outcome: Callable[[list[Any] | None], Any]) -> None:
        self._outcome = outcome
        self._loop = asyncio.get_running_loop()
        self._decoder = messages.Decoder()
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._unsent: list[bytes] = []
        self._transport: asyncio.Transport | None = None
        self._is_closing = False
        connect = self._loop.create_unix_connection(lambda: self, sock=sock)
        self._connecting = self._loop.create_task(connect)

    def ask(self, job: Job, argument: object) -> Awaitable[Any]:
        call_id = next(self._ids)
        request = messages.pack((call_id, job, argument))
        self._calls[call_id] = future = self._loop.create_future()
        if self._transport is None:
            self._unsent.append(request)
        elif not self._transport.is_closing():  # else `connection_lost` is about to fail it
            self._transport.write(request)
        return future

    def close_when_idle(self) -> None:
        self._is_closing = True
        self._loop.call_soon_threadsafe(self._close_if_done)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.writelines(self._unsent)
        self._unsent = []

    def data_received(self, data: bytes) -> None:
        self._decoder.feed(data)
        while reply := self._decoder.next():
            self._settle(self._calls.pop(reply[0]), reply)
        self._close_if_done()

    def connection_lost(self, error: Exception | None) -> None:
        with suppress(RcdError):
            self._outcome(None)  # so that no call comes after these
        while self._calls:
            self._settle(self._calls.popitem()[1], None)

    def _settle(self, future: asyncio.Future[Any], reply: list[Any] | None) -> None:
        try:
            future.set_result(self._outcome(reply))
        except RcdError as error:
            future.set_exception(error.with_traceback(None))

    def _close_if_done(self) -> None:
        if self._is_closing and not self._calls and self._transport:
            self._transport.close()


class CountingProcesses:
    """Each starts when it is first needed, and again if it has ended. Thread-safe."""

    def __init__(self) -> None:
        self._named: dict[str, CountingProcess] = {}
        self._of_files: dict[str, CountingProcess] = {}  # the latest last
        self._past_figures = [0] * len(_FIGURES)
        self._lock = threading.Lock()

    def count(self, text: str, encoding: str) -> int:
        """The tokens in `text`. It blocks: call it off the event loop."""
        return int(self.named(vocabulary_for(encoding)).ask_and_wait("one", text))

    def named(self, vocabulary: str) -> CountingProcess:
        with self._lock:
            return self._get(self._named, vocabulary)

    def of_file(self, path: str, sha256: str) -> CountingProcess:
        """Ask it at once: the next call may retire it."""
        with self._lock:
            process = self._get(self._of_files, path, sha256)
            if len(self._of_files) > MAX_FILES:
                self._drop(self._of_files.pop(next(iter(self._of_files))))
            return process

    def figures(self) -> dict[str, int]:
        """For `rcd status`. `bytes` is the processes' memory, and the rest are of chunks."""
        with self._lock:
            running = [*self._named.values(), *self._of_files.values()]
            columns = zip(self._past_figures, *(each.figures for each in running), strict=True)
            figures = dict(zip(_FIGURES, map(sum, columns), strict=True))
        return figures | {"bytes": sum(each.memory() for each in running if each.is_usable)}

    def _get(self, processes: dict[str, CountingProcess], *source: str) -> CountingProcess:
        process = processes.pop(source[0], None)
        if process and not (process.is_usable and process.source == source):
            self._drop(process)
            process = None
        try:
            processes[source[0]] = process = process or CountingProcess(*source)
        except OSError as error:
            raise Unavailable(f"cannot start a process to count tokens: {error}") from None
        return process

    def _drop(self, process: CountingProcess) -> None:
        process.retire()
        _, *events = process.figures  # its entries go with it
        past = zip(self._past_figures, [0, *events], strict=True)
        self._past_figures = list(map(sum, past))


# Counts depend on the text alone, so these serve the whole daemon.
COUNTER = CountingProcesses()
