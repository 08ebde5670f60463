"""The texts that a client has had counted.

There are no locks. Every update is one assignment of something complete, so a race between threads
can only make a text be forgotten.
"""

from sys import getsizeof

from rcd_protocol.limits import MEBIBYTE

# An encoding and a model as the caller named them, and a tokenizer file's path and version.
Tokenizer = tuple[str, str | None, str | None, str | None]

# From this many characters on, comparing with a few texts is quicker than hashing.
LONG_TEXT = 16_384

_SHORT_BYTES = 8 * MEBIBYTE
_SHORT_ENTRY_BYTES = 200
_LONG_BYTES = 64 * MEBIBYTE
_LONG_TEXTS = 128

# How exactly the length of a common opening is found.
_PROBE = 256
# A text takes the place of one that it repeats but for this many final characters.
_REPLACED_TAIL = 8192
# A head is copied afresh when the stable part of a text has outgrown it by this much.
_HEAD_LAG = 16_384


class ShortTexts:
    """Two generations. A text that is not used for a whole one is forgotten."""

    def __init__(self) -> None:
        self._young: dict[tuple[Tokenizer, str], int] = {}
        self._old: dict[tuple[Tokenizer, str], int] = {}
        self._young_bytes = 0

    def get(self, tokenizer: Tokenizer, text: str) -> int | None:
        key = tokenizer, text
        count = self._young.get(key)
        if count is None and (count := self._old.get(key)) is not None:
            self.add(tokenizer, text, count)
        return count

    def add(self, tokenizer: Tokenizer, text: str, count: int) -> None:
        if self._young_bytes > _SHORT_BYTES // 2:
            self._old, self._young, self._young_bytes = self._young, {}, 0
        self._young[tokenizer, text] = count
        self._young_bytes += getsizeof(text) + _SHORT_ENTRY_BYTES


class LongText:
    """The text `head + rest`, whose first `ends[i]` characters are `totals[i]` tokens.

    The head is the part that stayed the same from one call to the next. Kept as one string, it is
    compared by one memcmp, with no copy, and the text's later versions share it.
    """

    __slots__ = ("ends", "head", "rest", "size", "tokenizer", "totals")

    def __init__(
        self, tokenizer: Tokenizer, head: str, rest: str, ends: list[int], totals: list[int]
    ) -> None:
        self.tokenizer = tokenizer
        self.head = head
        self.rest = rest
        self.ends = ends
        self.totals = totals
        self.size = getsizeof(head) + getsizeof(rest) + 80 * len(ends)

    def agrees_at(self, text: str, offset: int) -> bool:
        """A quick test of whether this may have more than `offset` characters in common."""
        start = offset - len(self.head)
        part, start = (self.head, offset) if start < 0 else (self.rest, start)
        return start < len(part) and text.startswith(part[start : start + _PROBE], offset)


_NOTHING = LongText(("", None, None, None), "", "", [0], [0])


class LongTexts:
    def __init__(self) -> None:
        self._texts: list[LongText] = []  # the latest first

    def closest(self, tokenizer: Tokenizer, text: str) -> tuple[LongText, int]:
        """A text that begins like this one, and a length up to which they are certainly equal."""
        closest, shared = _NOTHING, 0
        other_heads = []
        for old in self._texts:
            if old.tokenizer != tokenizer or not old.agrees_at(text, shared):
                continue
            if old.head is closest.head or text.startswith(old.head):
                length = len(old.head) + _common_length(old.rest, text, len(old.head))
                if length > shared:
                    closest, shared = old, length
            else:
                other_heads.append(old)
        # Finding where a head differs takes copies, which pay only if much is still to be sent.
        for old in other_heads:
            if len(text) - shared > _REPLACED_TAIL and old.agrees_at(text, shared):
                length = _common_length(old.head, text, 0)
                if length > shared:
                    closest, shared = old, length
        return closest, shared

    def touch(self, used: LongText) -> None:
        self._put_first(used, used)

    def add(
        self,
        tokenizer: Tokenizer,
        text: str,
        ends: list[int],
        totals: list[int],
        closest: LongText,
        shared: int,
    ) -> None:
        """Remember a text, given what `closest` returned for it."""
        head = closest.head if 0 <= shared - len(closest.head) < _HEAD_LAG else text[:shared]
        new = LongText(tokenizer, head, text[len(head) :], ends, totals)
        if new.size <= _LONG_BYTES:
            self._put_first(new, closest if closest.ends[-1] - shared <= _REPLACED_TAIL else None)

    def _put_first(self, first: LongText, replaced: LongText | None) -> None:
        texts, size = [first], first.size
        for old in self._texts:
            if old is not replaced:
                size += old.size
                if size > _LONG_BYTES or len(texts) == _LONG_TEXTS:
                    break
                texts.append(old)
        self._texts = texts


def _common_length(part: str, text: str, offset: int) -> int:
    """How much of `part` stands in `text` at `offset`, less up to `_PROBE` characters."""
    if text.startswith(part, offset):
        return len(part)
    equal, unequal = 0, len(part)
    while unequal - equal > _PROBE:
        middle = (equal + unequal) // 2
        if text.startswith(part[equal:middle], offset + equal):
            equal = middle
        else:
            unequal = middle
    return equal
