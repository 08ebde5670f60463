"""What counting needs of a tokenizer, whichever library is behind it."""

from itertools import pairwise
from typing import Any, Protocol

from rcd_daemon.tokens.chunks import Cuts


class Tokenizer(Protocol):
    """Thread-safe."""

    cuts: Cuts

    def count_each(self, texts: list[str]) -> list[int]:
        """The tokens in each text. None has a surrogate."""


def count_flat(library: Any, texts: list[str]) -> list[int]:
    """Count with splintr or fastokens, without the GIL and without an object for each token."""
    _, offsets = library.encode_batch_flat(texts)
    return [end - start for start, end in pairwise(memoryview(offsets).cast("Q"))]
