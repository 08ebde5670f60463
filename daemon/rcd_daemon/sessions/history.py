"""A conversation's messages as hashes and sizes, which is all that rcd keeps of them."""

from hashlib import sha256
from itertools import accumulate, chain, compress, count
from operator import is_not, itemgetter
from typing import Any

from rcd_protocol.edits import packer

from .hashing import DIGEST_SIZE
from .shapes.base import Json, unmarked

_TEXT_TYPES = ("text", "input_text", "output_text")


class History:
    """Hashes leave out cache markers, and take a string and one text block to be the same."""

    def __init__(self, messages: list[Json], earlier: "History | None" = None) -> None:
        """Messages that are the very objects in an `earlier` history are not hashed again."""
        self._messages = messages
        known: list[Json] = earlier._messages[: len(messages)] if earlier else []
        new = len(messages) - len(known)
        self._digests: list[bytes] = (earlier._digests[: len(known)] if earlier else []) + [
            b""
        ] * new
        self._sizes: list[int] = (earlier._sizes[: len(known)] if earlier else []) + [0] * new
        marked = {n for n in earlier.marked if n < len(known)} if earlier else set()
        changed = compress(count(), map(is_not, known, messages))
        pack = packer()
        for position in chain(changed, range(len(known), len(messages))):
            plain, has_markers = _canonical(messages[position])
            (marked.add if has_markers else marked.discard)(position)
            packed = pack(plain)
            self._digests[position] = sha256(packed).digest()[:DIGEST_SIZE]
            self._sizes[position] = len(packed)
        self.marked: list[int] = sorted(marked)  # positions of the messages that carry markers
        self.digests = b"".join(self._digests)
        self.sizes = list(accumulate(self._sizes, initial=0))  # of the first n messages

    def __len__(self) -> int:
        return len(self.sizes) - 1

    def shared_with(self, digests: bytes) -> int:
        """How many leading messages this history has in common with another."""
        low, high = 0, min(len(self), length(digests))
        if self.digests[: high * DIGEST_SIZE] == digests[: high * DIGEST_SIZE]:
            return high
        while low < high:
            middle = (low + high + 1) // 2
            if digests.startswith(self.digests[: middle * DIGEST_SIZE]):
                low = middle
            else:
                high = middle - 1
        return low

    def keeps_end_of(self, digests: bytes, shared: int) -> bool:
        """Whether another history's last messages turn up again after the two have parted."""
        theirs, ours = digests[shared * DIGEST_SIZE :], self.digests[shared * DIGEST_SIZE :]
        last, before = theirs[-DIGEST_SIZE:], theirs[-2 * DIGEST_SIZE : -DIGEST_SIZE]
        return length(ours) > 1 and any(digest and digest in ours for digest in (last, before))


def length(digests: bytes) -> int:
    return len(digests) // DIGEST_SIZE


def _canonical(message: Json) -> tuple[object, bool]:
    content, marked = message.get("content"), False
    if type(content) is list:
        content, marked = _plain(content)
    if "cache_control" in message:
        message, marked = unmarked(message), True
    if len(message) == 2 and content is not None and "role" in message:
        return (message["role"], content), marked
    fields = {**message, "content": content}
    keys = sorted(fields, key=str)
    return (keys, itemgetter(*keys)(fields)), marked


def _plain(blocks: list[Any], nested: bool = False) -> tuple[Any, bool]:
    """Blocks without markers, and whether they had any."""
    plain, marked = blocks, False
    for n, block in enumerate(blocks):
        if type(block) is not dict:
            continue
        if "cache_control" in block or "prompt_cache_breakpoint" in block:
            block, marked = unmarked(block), True
        if not nested and type(block.get("content")) is list:
            inner, marked_inside = _plain(block["content"], nested=True)
            block, marked = block | {"content": inner}, marked or marked_inside
        if block is not blocks[n]:
            plain = list(blocks) if plain is blocks else plain
            plain[n] = block
    if len(plain) == 1 and type(only := plain[0]) is dict and len(only) == 2:
        return (
            only["text"] if only.get("type") in _TEXT_TYPES and "text" in only else plain
        ), marked
    return plain, marked
