"""Count one chunk as tiktoken would: with toktok where the two agree, else with tiktoken."""

import os
import re
import threading
from collections.abc import Callable

from rcd_daemon.tokens.encodings import BUILT_IN, built_in_tokenizer
from rcd_protocol.errors import LimitExceeded

# toktok follows Unicode 17 and tiktoken Unicode 16. These ranges cover the letters, marks and
# digits that the newer one added or reclassified; the tests sweep all code points for others.
_DISPUTED = re.compile(
    "[\u0295\u088f\u0c5c\u0cdc\u1acf-\u1aeb\ua7ce-\ua7f1"
    "\U00010940-\U00011de9\U00016ea0-\U00018df2\U0001e6c0-\U0001e6ff"
    "\U0002b73a-\U0002b73f\U0002cea2-\U0002cead\U000323b0-\U00033479]"
)
_ASCII = bytes(range(128))
# In UTF-8, each disputed character begins with one of these.
_DISPUTED_FIRST_BYTES = b"\xca\xe0\xe1\xea\xf0"
_WIDE_BATCH = 32


class NotLoaded(Exception):
    """The count needs a vocabulary to be loaded, and the caller would not wait for that."""


class Tokenizer:
    """One vocabulary. Thread-safe; each library is loaded when it is first needed."""

    def __init__(self, vocabulary: str) -> None:
        self.vocabulary = vocabulary
        forced = os.environ.get("RCD_TOKENIZER") == "tiktoken"
        self.is_fast = vocabulary in BUILT_IN and not forced
        self._counters: dict[str, Callable[[str], int]] = {}
        self._loading = threading.Lock()

    @property
    def loaded(self) -> list[str]:
        return list(self._counters)

    def count(self, text: str, data: bytes, *, may_load: bool = True) -> int:
        """The tokens in `text`, which has no surrogates and is `data` in UTF-8."""
        library = "toktok" if self.is_fast and not _is_disputed(text, data) else "tiktoken"
        if library not in self._counters:
            if not may_load:
                raise NotLoaded
            with self._loading:
                if library not in self._counters:
                    self._counters[library] = _LOADERS[library](self.vocabulary)
        return self._counters[library](text)


def _is_disputed(text: str, data: bytes) -> bool:
    # The search costs about as much as the count, so it is spared whatever can be ruled out.
    if text.isascii() or not any(map(data.__contains__, _DISPUTED_FIRST_BYTES)):
        return False
    return bool(_DISPUTED.search(data.translate(None, _ASCII).decode()))


def _load_toktok(vocabulary: str) -> Callable[[str], int]:
    tokenizer, this_thread = built_in_tokenizer(vocabulary), threading.local()

    def count(text: str) -> int:
        if not hasattr(this_thread, "has_table"):
            # toktok gives the first two threads that count a 16 MB table of common words each, and
            # later ones none. The workers of a wide batch get 1 MB, which measures as fast, and
            # leave their tables for the next thread to take.
            tokenizer.count_batch(["a"] * _WIDE_BATCH, _WIDE_BATCH, False)
            this_thread.has_table = True
        return tokenizer.count(text)  # type: ignore[no-any-return]

    return count


def _load_tiktoken(vocabulary: str) -> Callable[[str], int]:
    import tiktoken.load
    from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS

    from rcd_daemon.tokens import vocabularies

    tiktoken.load.read_file_cached = vocabularies.read  # type: ignore[assignment]
    # Not get_encoding: it holds one lock over all vocabularies, even through a download.
    encoding = tiktoken.Encoding(**ENCODING_CONSTRUCTORS[vocabulary]())

    def count(text: str) -> int:
        try:
            return len(encoding.encode_ordinary(text))
        except BaseException as error:
            # A Rust panic is no Exception, and its class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise LimitExceeded(
                f"tiktoken cannot count a run of {len(text):,} characters in {vocabulary}; "
                "it gives up on about a million spaces in a row"
            ) from None

    return count


_LOADERS = {"toktok": _load_toktok, "tiktoken": _load_tiktoken}
