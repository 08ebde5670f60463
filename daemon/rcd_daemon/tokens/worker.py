"""The process that counts for one vocabulary.

Its arguments are two sockets' descriptors, and a vocabulary's name or a file's path and SHA-256.
A request is `[id, job, argument]`, and its reply `[id, error, result, figures]`. The process ends
when the daemon closes the first socket, or dies.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from rcd_daemon.tokens import files
from rcd_daemon.tokens.counter import Counter
from rcd_daemon.tokens.encodings import BUILT_IN
from rcd_daemon.tokens.tokenizer import Tokenizer
from rcd_protocol import errors, messages
from rcd_protocol.errors import BadFile, InternalError, RcdError
from rcd_protocol.methods.tokens import CHANGED

# A request of up to this many bytes takes about as long as handing it to a thread and back.
_AT_ONCE = 12_000
# Larger ones queue apart, so that no ordinary count waits behind a huge one.
_BULK = 1_500_000
_SWITCH_SECONDS = 0.0002
_READ_BYTES = 1 << 18


def main(loop_descriptor: str, thread_descriptor: str, *source: str) -> None:
    os.umask(0o077)
    sys.setswitchinterval(_SWITCH_SECONDS)
    counter: Counter | RcdError
    try:
        counter = Counter(_load(*source))
    except Exception as error:
        counter = _describe(error, f"{source[0]} cannot be loaded", quote=True)
    threading.Thread(target=_Service(int(thread_descriptor), counter).run).start()
    try:
        _Service(int(loop_descriptor), counter).run()
    finally:
        os._exit(0)  # without waiting for a download, or for counts that nobody wants


def _load(name: str, sha256: str | None = None) -> Tokenizer:
    """Only the library that is needed is imported."""
    if sha256:
        from rcd_daemon.tokens.huggingface import FileTokenizer

        data, found = files.read(name)
        if found != sha256:
            raise BadFile(f"{name}: {CHANGED}")
        return FileTokenizer(name, data)

    from rcd_daemon.tokens.bundled import RECIPES, BundledTokenizer

    if name in RECIPES and not (name in BUILT_IN and os.environ.get("RCD_TOKENIZER") == "tiktoken"):
        return BundledTokenizer(name)

    from rcd_daemon.tokens.vocabularies import TiktokenTokenizer

    return TiktokenTokenizer(name)


class _Service:
    """Answers the requests on one socket. Without a counter, each gets the reason for that."""

    def __init__(self, descriptor: int, counter: Counter | RcdError) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._counter = counter
        self._writing = threading.Lock()

    def run(self) -> None:
        ordinary, bulk = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        for frame in self._frames():
            if len(frame) <= _AT_ONCE:
                self._answer(frame)
            else:
                (bulk if len(frame) > _BULK else ordinary).submit(self._answer, frame)

    def _frames(self) -> Iterator[bytearray]:
        decoder, buffer = messages.Decoder(), memoryview(bytearray(_READ_BYTES))
        while size := self._socket.recv_into(buffer):
            decoder.feed(buffer[:size])
            yield from iter(decoder.next_frame, None)

    def _answer(self, frame: bytearray) -> None:
        call_id, job, argument = messages.unpack(frame)
        reply = messages.pack((call_id, *self._run(job, argument)))
        with self._writing, suppress(ConnectionError):
            self._socket.sendall(reply)

    def _run(self, job: str, argument: Any) -> tuple[dict[str, str] | None, object, object]:
        if isinstance(counter := self._counter, RcdError):
            return errors.to_wire(counter), None, None
        result: object
        try:
            match job:
                case "one":
                    [result] = counter.count_each([argument])
                case "each":
                    result = counter.count_each(argument)
                case _:
                    result = counter.running_totals(argument)
        except BaseException as error:  # a Rust panic is no Exception
            return errors.to_wire(_describe(error, "counting failed")), None, counter.figures()
        return None, result, counter.figures()


def _describe(error: BaseException, what: str, quote: bool = False) -> RcdError:
    """An error of a count is not quoted, since it may quote the text."""
    if isinstance(error, RcdError):
        return type(error)(*error.args)  # without the frames, which hold a whole file
    return InternalError(f"{what}: {type(error).__name__}" + (f": {error}" if quote else ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
