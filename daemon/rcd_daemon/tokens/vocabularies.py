"""Find the vocabulary files that tiktoken asks for.

tiktoken's own reader keeps them in a world-writable directory and downloads with no timeout, so
`read` takes its place. Every source is checked against the hash that tiktoken expects.
"""

import base64
import contextlib
import hashlib
import os
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from rcd_daemon.tokens.encodings import BUILT_IN, built_in_tokenizer
from rcd_protocol.errors import NotFound
from rcd_protocol.location import xdg_home

# Seconds that callers wait for a download. A slower one goes on without them.
PATIENCE = 3.0
# Seconds of silence after which a download is given up.
_SOCKET_TIMEOUT = 20.0
_MAX_BYTES = 32 << 20


def cache_directory() -> Path:
    """Where downloaded vocabularies are kept."""
    return Path(xdg_home("XDG_CACHE_HOME", ".cache"), "rcd", "vocabularies")


def read(url: str, sha256: str) -> bytes:
    with contextlib.suppress(LookupError):
        return _read_local(url, sha256)
    download = _downloads.get(url)
    if download is None or download.should_be_retried():
        download = _downloads[url] = _Download(url, sha256)
    data = download.wait()
    del _downloads[url]
    return data


def is_at_hand(vocabulary: str) -> bool:
    """Whether it loads without a download. Not for use beside threads that load one."""
    import tiktoken.load
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    tiktoken.load.read_file_cached = _read_local  # type: ignore[assignment]
    try:
        return bool(ENCODING_CONSTRUCTORS[vocabulary]())
    except LookupError:
        return False


def _read_local(url: str, sha256: str) -> bytes:
    for data in _local_copies(url):
        if hashlib.sha256(data).hexdigest() == sha256:
            return data
    raise LookupError(url)


def _file_name(url: str) -> str:
    """tiktoken's name for the file, so that its cache directories can be used as they are."""
    return hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()


def _local_copies(url: str) -> Iterator[bytes]:
    for directory in (os.environ.get("TIKTOKEN_CACHE_DIR"), cache_directory()):
        if directory:
            with contextlib.suppress(OSError):
                yield Path(directory, _file_name(url)).read_bytes()
    name = Path(url).stem
    if name in BUILT_IN:
        tokens = built_in_tokenizer(name).token_byte_values()
        yield b"".join(b"%s %d\n" % (base64.b64encode(t), rank) for rank, t in enumerate(tokens))


class _Download:
    """One attempt, on a thread of its own because a name lookup takes no timeout."""

    def __init__(self, url: str, sha256: str) -> None:
        self._url = url
        self._sha256 = sha256
        self._path = cache_directory() / _file_name(url)
        self._deadline = time.monotonic() + PATIENCE
        self._data: Future[bytes] = Future()
        threading.Thread(target=self._run, name="rcd-download", daemon=True).start()

    def should_be_retried(self) -> bool:
        # Not at once, or callers that queued behind this attempt would each wait for another.
        failed = self._data.done() and self._data.exception() is not None
        return failed and time.monotonic() > self._deadline

    def wait(self) -> bytes:
        try:
            error = self._data.exception(max(0.0, self._deadline - time.monotonic()))
        except TimeoutError:
            cause = f"it has not arrived within {PATIENCE:g} s and is still being tried"
        else:
            if error is None:
                return self._data.result()
            cause = str(error)
        raise NotFound(
            f"cannot get the vocabulary {self._url}: {cause}. "
            f"Try again, or save that file as {self._path}"
        )

    def _run(self) -> None:
        try:
            with urllib.request.urlopen(self._url, timeout=_SOCKET_TIMEOUT) as response:
                data = response.read(_MAX_BYTES)
            if hashlib.sha256(data).hexdigest() != self._sha256:
                raise ValueError("the download does not have the expected SHA-256")
        except Exception as error:
            self._data.set_exception(error)
            return
        with contextlib.suppress(OSError):  # a full disk only costs another download
            self._save(data)
        self._data.set_result(data)

    def _save(self, data: bytes) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # `read` rejects a partial file by its hash.
        self._path.write_bytes(data)


# By URL. Each is read by one vocabulary, under that vocabulary's lock.
_downloads: dict[str, _Download] = {}
