"""The encodings that tiktoken counts, and whose vocabularies it downloads."""

import hashlib
import os
import ssl
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import tiktoken
from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

from rcd_daemon.tokens import chunks
from rcd_protocol.errors import LimitExceeded, NotFound
from rcd_protocol.location import xdg_home

# Seconds that callers wait for a download. A slower one goes on without them.
PATIENCE = 3.0
# tiktoken downloads with no timeout, so after this many seconds another attempt is made.
_STALLED_SECONDS = 60.0

_SITE = "https://openaipublic.blob.core.windows.net"


def cache_directory() -> Path:
    """Where vocabularies are kept. tiktoken's own choice would be a world-writable directory."""
    chosen = os.environ.get("TIKTOKEN_CACHE_DIR")
    return Path(chosen or Path(xdg_home("XDG_CACHE_HOME", ".cache"), "rcd", "vocabularies"))


def files_of(vocabulary: str) -> dict[str, Path]:
    """Each address that tiktoken reads, and where it keeps that file."""
    urls = [f"{_SITE}/encodings/{vocabulary}.tiktoken"]
    if vocabulary == "gpt2":
        urls = [f"{_SITE}/gpt-2/encodings/main/{name}" for name in ("vocab.bpe", "encoder.json")]
    names = (hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest() for url in urls)
    return {url: cache_directory() / name for url, name in zip(urls, names, strict=True)}


def is_at_hand(vocabulary: str) -> bool:
    """Whether it loads without a download."""
    return all(map(os.path.isfile, files_of(vocabulary).values()))


class TiktokenTokenizer:
    cuts = chunks.BETWEEN_PIECES

    def __init__(self, vocabulary: str) -> None:
        os.environ["TIKTOKEN_CACHE_DIR"] = str(cache_directory())
        # Or its downloads would trust neither the system's certificates nor SSL_CERT_FILE.
        if certificates := ssl.get_default_verify_paths().cafile:
            os.environ.setdefault("REQUESTS_CA_BUNDLE", certificates)
        self._vocabulary = vocabulary
        self._start_loading()

    def count_each(self, texts: list[str]) -> list[int]:
        encode = self._encoding().encode_ordinary
        try:
            return [len(encode(text)) for text in texts]
        except BaseException as error:
            # A Rust panic is no Exception, and its class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise LimitExceeded(
                f"tiktoken cannot count a run of {max(map(len, texts)):,} characters in "
                f"{self._vocabulary}; it gives up on about a million spaces in a row"
            ) from None

    def _start_loading(self) -> None:
        # Not get_encoding: a stalled download would keep its lock from the next attempt.
        constructor = ENCODING_CONSTRUCTORS[self._vocabulary]
        self._began, self._downloads = time.monotonic(), not is_at_hand(self._vocabulary)
        thread = ThreadPoolExecutor(1)
        self._attempt: Future[tiktoken.Encoding] = thread.submit(
            lambda: tiktoken.Encoding(**constructor())
        )

    def _encoding(self) -> tiktoken.Encoding:
        if self._should_try_again():
            self._start_loading()
        attempt = self._attempt
        # A file at hand may prove damaged, and is then downloaded after all.
        patience = PATIENCE if self._downloads else _STALLED_SECONDS
        try:
            error = attempt.exception(max(0.0, self._began + patience - time.monotonic()))
        except TimeoutError:
            cause = f"it has not arrived within {patience:g} s and is still being tried"
        else:
            if error is None:
                return attempt.result()
            cause = str(error)
        files = " and ".join(f"{url} as {path}" for url, path in files_of(self._vocabulary).items())
        raise NotFound(
            f"cannot get the vocabulary {self._vocabulary}: {cause}. Try again, or save {files}"
        )

    def _should_try_again(self) -> bool:
        age, has_ended = time.monotonic() - self._began, self._attempt.done()
        if has_ended and self._attempt.exception() is None:
            return False
        was_saved = self._downloads and is_at_hand(self._vocabulary)
        # Not at once, or callers that queued behind this attempt would each wait for another.
        return was_saved or age > (PATIENCE if has_ended else _STALLED_SECONDS)
