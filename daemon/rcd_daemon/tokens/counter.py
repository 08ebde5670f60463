"""Count whole texts, remembering each chunk's count by its hash."""

import hashlib
import threading
from collections import OrderedDict

from rcd_daemon.tokens.chunks import UNCUT, chunk_ends
from rcd_daemon.tokens.encodings import VOCABULARY_OF
from rcd_daemon.tokens.tokenizer import Tokenizer

# Enough for about 100 MB of long texts.
MAX_ENTRIES = 32_768
# An entry's key, its count and its share of the table.
_ENTRY_BYTES = 240


class Counter:
    """Thread-safe. It keeps hashes and counts, never text.

    Unless `may_load`, a count that would have to wait for a vocabulary raises `NotLoaded`.
    """

    def __init__(self, max_entries: int = MAX_ENTRIES) -> None:
        self.tokenizers = {name: Tokenizer(name) for name in dict.fromkeys(VOCABULARY_OF.values())}
        self.hits = self.misses = self.evictions = 0
        self._max_entries = max_entries
        self._memo: OrderedDict[tuple[str, bytes], int] = OrderedDict()
        self._lock = threading.Lock()

    def figures(self) -> dict[str, int]:
        """For `rcd status`. Hits and misses are of chunks."""
        entries = len(self._memo)
        return {
            "entries": entries,
            "bytes": entries * _ENTRY_BYTES,
            "hits": self.hits,
            "misses": self.misses,
            "evictions": self.evictions,
        }

    def count(self, text: str, vocabulary: str, may_load: bool = True) -> int:
        if len(text) <= UNCUT:
            return self._count_chunk(text, vocabulary, may_load)
        return self.running_totals(text, vocabulary, may_load)[1][-1]

    def count_each(self, texts: list[str], vocabulary: str, may_load: bool = True) -> list[int]:
        return [self.count(text, vocabulary, may_load) for text in texts]

    def running_totals(
        self, text: str, vocabulary: str, may_load: bool = True
    ) -> tuple[list[int], list[int]]:
        """The offset at which each chunk ends, and the count of the text up to each."""
        ends, totals = [], []
        start = total = 0
        for end in chunk_ends(text):
            total += self._count_chunk(text[start:end], vocabulary, may_load)
            ends.append(end)
            totals.append(total)
            start = end
        return ends, totals

    def _count_chunk(self, chunk: str, vocabulary: str, may_load: bool) -> int:
        try:
            data = chunk.encode()
        except UnicodeEncodeError:
            # As tiktoken does: join surrogate pairs, and replace the lone ones.
            chunk = chunk.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            data = chunk.encode()
        key = vocabulary, hashlib.sha256(data).digest()
        with self._lock:
            count = self._memo.get(key)
            if count is not None:
                self._memo.move_to_end(key)
                self.hits += 1
                return count
        count = self.tokenizers[vocabulary].count(chunk, data, may_load=may_load)
        with self._lock:
            self.misses += 1
            self._memo[key] = count
            if len(self._memo) > self._max_entries:
                self._memo.popitem(last=False)
                self.evictions += 1
        return count
