"""Cut text into chunks whose token counts add up to the count of the whole.

A *cut* is a place that no token spans, and where each side would be split in the same way if the
other were missing. Where those are depends on the tokenizer. Whether a place is a cut depends only
on the two characters before it and the one after it.

Which cuts end a chunk is decided by the text around them, not by their offset, so the chunks after
an edit are soon the same as before it.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from rcd_protocol import limits
from rcd_protocol.errors import LimitExceeded

_MIN_CHUNK = 2048
_USUAL_CHUNK = 3072
_LAST_CHUNK = 64, 256, 1024  # the shortest that begins at a cut
# A text of up to this many characters is one chunk.
UNCUT = 1200

# Letters in every version of Unicode: Latin, Cyrillic, kana, ideographs and Hangul.
_LETTER = r"A-Za-z\u0410-\u044f\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fa5\uac00-\ud7a3"
# ASCII but for letters and the apostrophe (which may begin a contraction), and CJK punctuation.
_ENDS_WORD = r"\x00-&(-@\[-`{-\x7f\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f"
_BEFORE_END_OF_PIECE = rf"""
      [{_LETTER}] (?=[{_ENDS_WORD}])
    | [0-9] (?=[\x00-/:-\x7f])
    | \S (?=[ \t])
    | \S \n (?=[^\s/])  # one line break only; o200k_base joins a slash to the break before it
"""
# The regular expression engine keeps the GIL, so it is given this many characters at a time.
_SEARCH_STEP = 8192

# An anchor is five bytes with certain two-bit hashes: one place in 1,024. They span several words,
# so that text made of only a few different words has anchors too.
_BYTE_HASHES = bytes(zlib.crc32(bytes([byte])) >> 11 & 3 for byte in range(256))
_ANCHOR = re.compile(rb"\x00\x01.{5}\x02.{8}\x03.{11}\x01")
_ANCHOR_WINDOW = 3072


class Cuts(NamedTuple):
    """Where one tokenizer's texts may be cut."""

    before_cut: re.Pattern[str]
    # Characters before a cut that are not counted, as the tokenizer puts them before any text.
    implied: int = 0
    # Two characters between which there is no cut.
    joined: frozenset[str] = frozenset()

    def outside(self, tokens: Iterable[str]) -> Self:
        """These cuts, less any that might fall inside one of the tokens."""
        pairs = (token[at : at + 2] for token in tokens for at in range(len(token) - 1))
        return self._replace(joined=frozenset(pairs))

    def chunk_ends(self, text: str) -> Iterator[int]:
        """The offset at which each chunk ends. All are cuts but the last, which is `len(text)`."""
        end, size = 0, len(text)
        while size - end > _USUAL_CHUNK:
            cut = self.next_cut(text, _next_anchor(text, end + _MIN_CHUNK))
            if cut == size:
                break
            end = cut
            yield end
        # Most texts grow at the end, and what stands before this cut need not be counted again.
        for length in _LAST_CHUNK if size - end > UNCUT else ():
            if (cut := self.next_cut(text, size - length)) < size:
                yield cut
                break
        if text:
            yield size

    def next_cut(self, text: str, start: int) -> int:
        """The first cut after `start`, or the end of the text."""
        for offset in range(start, len(text), _SEARCH_STEP):
            if offset - start > limits.TOKEN_RUN:
                raise LimitExceeded(
                    f"cannot count tokens: the text has a run of over {limits.TOKEN_RUN:,} "
                    "characters that this tokenizer must take whole"
                )
            for match in self.before_cut.finditer(text, offset, offset + _SEARCH_STEP + 2):
                cut = match.end()
                if text[cut - 1 : cut + 1] not in self.joined:
                    return cut
        return len(text)


# For byte-level BPE, where a regular expression splits the text into pieces first. These are the
# ends of a piece in tiktoken's expressions, and in those that `pipeline` lists.
BETWEEN_PIECES = Cuts(re.compile(_BEFORE_END_OF_PIECE, re.VERBOSE))
# For tokenizers that only keep words apart.
BEFORE_SPACE = Cuts(re.compile("[A-Za-z](?= )"))
AFTER_SPACE = Cuts(re.compile("[A-Za-z] (?=[A-Za-z])"), implied=1)
NOWHERE = Cuts(re.compile("(?!)"))


def _next_anchor(text: str, start: int) -> int:
    window = text[start : start + _ANCHOR_WINDOW]
    data = window.encode("utf-8", "ignore")
    anchor = _ANCHOR.search(data.translate(_BYTE_HASHES))
    return start + len(data[: anchor.start()].decode("utf-8", "ignore") if anchor else window)
