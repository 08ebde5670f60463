"""A second process for the large calls of sessions, which runs only while there are some.

A thread would not do: decoding, splitting and hashing megabytes all keep the interpreter's lock.
The two processes share nothing but the store, as two daemons would.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import IO

import msgpack

from rcd_daemon.config import Config
from rcd_daemon.formats.request import read_call
from rcd_daemon.memory import resident_bytes
from rcd_daemon.server import logs
from rcd_daemon.server.failures import describe, named_arguments
from rcd_daemon.sessions.service import Sessions
from rcd_protocol import errors, limits, messages, methods

LARGE_BYTES = limits.MEBIBYTE  # of a request
SLOW_SECONDS = 0.05  # of processor time
_IDLE_SECONDS = 120
_STOP_SECONDS = 3
_HEAD_BYTES = 64  # of a request, past the end of its method's name
_NAMES = [name for name, method in methods.METHODS.items() if method.area == "sessions"]


def large_call(request: bytearray) -> tuple[int | None, str] | None:
    """The id and the method of a large call to sessions, from its first bytes alone."""
    if len(request) <= LARGE_BYTES:
        return None
    head = msgpack.Unpacker()
    head.feed(request[:_HEAD_BYTES])
    with suppress(ValueError, msgpack.OutOfData):
        match [head.unpack() for _ in range(head.read_array_header() - 1)]:
            case [messages.REQUEST, int(call_id), name] if name in _NAMES:
                return call_id, name
            case [messages.NOTIFICATION, name] if name in _NAMES:
                return None, name
    return None


class Annex:
    """`on_heavy` hears, on the event loop, of each session that had a large or slow call here."""

    def __init__(
        self,
        directory: str,
        config: Config,
        on_heavy: Callable[[str], None],
        was_reinstalled: Callable[[], bool],
    ) -> None:
        self._settings = directory, config
        self._on_heavy, self._was_reinstalled = on_heavy, was_reinstalled
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "annex")
        self._process: subprocess.Popen[bytes] | None = None
        self._idle: asyncio.TimerHandle | None = None

    def call(self, request: bytes | bytearray) -> asyncio.Future[messages.Packed]:
        if self._idle:
            self._idle.cancel()
        self._idle = self._loop.call_later(_IDLE_SECONDS, self._thread.submit, self._end)
        return self._loop.run_in_executor(self._thread, self._exchange, request)

    def memory(self) -> int:
        process = self._process
        return resident_bytes(process.pid) if process else 0

    def close(self) -> None:
        try:
            self._thread.submit(self._end).result(_STOP_SECONDS)
        except TimeoutError:
            if process := self._process:
                process.kill()

    def _exchange(self, request: bytes | bytearray) -> messages.Packed:
        try:
            process = self._process
            if process is None or process.poll() is not None:
                process = self._start()
            assert process.stdin and process.stdout
            _send(process.stdin, request)
            while type(word := messages.unpack(_receive(process.stdout))) is str:
                self._loop.call_soon_threadsafe(self._on_heavy, word)
            if word:
                raise errors.from_wire(word)
            return messages.Packed(_receive(process.stdout))
        except (BrokenPipeError, EOFError):
            self._end()
            raise ChildProcessError("the process for large requests has ended") from None

    def _start(self) -> subprocess.Popen[bytes]:
        import pickle  # not before, since most daemons never need it

        self._end()
        if self._was_reinstalled():
            raise ImportError("the code on disk is not the code that runs")
        process = self._process = subprocess.Popen(
            [sys.executable, f"-Xutf8={sys.flags.utf8_mode}", "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        assert process.stdin
        _send(process.stdin, pickle.dumps(self._settings))
        return process

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:  # it ends with its input
                pass


def _send(pipe: IO[bytes], data: bytes | bytearray) -> None:
    pipe.write(len(data).to_bytes(4))
    pipe.write(data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    size = int.from_bytes(pipe.read(4))
    if not size or len(data := pipe.read(size)) < size:
        raise EOFError
    return data


def _answer(sessions: Sessions, request: bytes, say: Callable[[bytes], None]) -> None:
    """Says the names of heavy sessions, and then an error, or else nil and the result."""
    name, start = "a large call", time.process_time()
    try:
        _, name, given = read_call(bytearray(request))
        args = methods.find(name).check(named_arguments(name, given))
        is_large = len(request) > LARGE_BYTES
        if is_large and "session" in args:
            # At once, or its small calls could go on committing ahead of this one for ever.
            say(messages.pack(args["session"]))
        result = getattr(sessions, name)(**args)
        session = args.get("session") or (type(result) is dict and result.get("session"))
        if session and (is_large or time.process_time() - start > SLOW_SECONDS):
            say(messages.pack(session))
        words = [messages.pack(None), messages.pack(result)]
    except Exception as error:
        words = [messages.pack(describe(name, error))]
    for word in words:
        say(word)


def _main() -> None:
    import pickle

    for stop_signal in (signal.SIGTERM, signal.SIGINT):  # the daemon finishes its calls first
        signal.signal(stop_signal, signal.SIG_IGN)
    logs.start(owns_file=False, escape=str)
    with (
        suppress(EOFError, BrokenPipeError),
        open(0, "rb") as requests,
        open(1, "wb") as replies,
        closing(Sessions(*pickle.loads(_receive(requests)))) as sessions,
    ):
        while True:
            _answer(sessions, _receive(requests), lambda word: _send(replies, word))


if __name__ == "__main__":
    _main()
