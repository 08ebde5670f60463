"""Count whole texts, remembering each chunk's count by its hash."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import accumulate, islice, pairwise

from rcd_daemon.tokens.chunks import UNCUT
from rcd_daemon.tokens.tokenizer import Tokenizer

# Enough for about 100 MB of long texts.
MAX_ENTRIES = 32_768
# Chunks that go to the tokenizer together. It counts them in parallel, and holds all their tokens.
_BATCH = 256


class Counter:
    """Thread-safe. It keeps hashes and counts, never text."""

    def __init__(self, tokenizer: Tokenizer, max_entries: int = MAX_ENTRIES) -> None:
        self.hits = self.misses = self.evictions = 0
        self._tokenizer = tokenizer
        self._max_entries = max_entries
        self._memo: OrderedDict[bytes, int] = OrderedDict()
        self._lock = threading.Lock()

    def figures(self) -> tuple[int, int, int, int]:
        """Entries, hits, misses and evictions, all of chunks."""
        return len(self._memo), self.hits, self.misses, self.evictions

    def count_each(self, texts: list[str]) -> list[int]:
        short = self._count_chunks(text for text in texts if len(text) <= UNCUT)
        return [
            next(short) if len(text) <= UNCUT else self.running_totals(text)[1][-1]
            for text in texts
        ]

    def running_totals(self, text: str) -> tuple[list[int], list[int]]:
        """The offset at which each chunk ends, and the tokens in the chunks up to each."""
        cuts = self._tokenizer.cuts
        ends = list(cuts.chunk_ends(text))
        chunks = (
            text[start : end - cuts.implied] if end < len(text) else text[start:]
            for start, end in pairwise([0, *ends])
        )
        return ends, list(accumulate(self._count_chunks(chunks)))

    def _count_chunks(self, chunks: Iterable[str]) -> Iterator[int]:
        remaining = iter(chunks)
        while batch := list(islice(remaining, _BATCH)):
            yield from self._count_batch(batch)

    def _count_batch(self, chunks: list[str]) -> list[int]:
        try:
            keys = [sha256(chunk.encode()).digest() for chunk in chunks]
        except UnicodeEncodeError:
            return self._count_batch(list(map(_without_surrogates, chunks)))
        counts, unknown = {}, {}
        with self._lock:
            for key, chunk in zip(keys, chunks, strict=True):
                if key in self._memo:
                    counts[key] = self._memo[key]
                    self._memo.move_to_end(key)
                else:
                    unknown[key] = chunk
            self.hits += len(keys) - len(unknown)
        if unknown:
            counted = self._tokenizer.count_each(list(unknown.values()))
            new = dict(zip(unknown, counted, strict=True))
            self._remember(new)
            counts |= new
        return [counts[key] for key in keys]

    def _remember(self, counts: dict[bytes, int]) -> None:
        with self._lock:
            self.misses += len(counts)
            self._memo.update(counts)
            while len(self._memo) > self._max_entries:
                self._memo.popitem(last=False)
                self.evictions += 1


def _without_surrogates(text: str) -> str:
    """As tiktoken does: join surrogate pairs, and replace the lone ones."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
