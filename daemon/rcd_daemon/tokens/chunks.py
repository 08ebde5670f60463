"""Cut text into chunks whose token counts add up to the count of the whole.

Every encoding first splits text into pieces with a regular expression, and no token spans two
pieces. A *cut* is a place where all of those expressions end a piece, and would split each side in
the same way if the other were missing. Whether a place is a cut depends only on the two characters
before it and the one after it.

Which cuts end a chunk is decided by the text around them, not by their offset, so the chunks after
an edit are soon the same as before it.
"""

import re
import zlib
from collections.abc import Iterator

from rcd_protocol import limits
from rcd_protocol.errors import LimitExceeded

_MIN_CHUNK = 2048
_USUAL_CHUNK = 3072
_LAST_CHUNK = 64
# A text of up to this many characters is one chunk.
UNCUT = 1200

# Letters in every version of Unicode: Latin, Cyrillic, kana, ideographs and Hangul.
_LETTER = r"A-Za-z\u0410-\u044f\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fa5\uac00-\ud7a3"
# ASCII but for letters and the apostrophe (which may begin a contraction), and CJK punctuation.
_ENDS_WORD = r"\x00-&(-@\[-`{-\x7f\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f"
_BEFORE_CUT = re.compile(
    rf"""
      [{_LETTER}] (?=[{_ENDS_WORD}])
    | [0-9] (?=[\x00-/:-\x7f])
    | \S (?=[ \t])
    | \S \n (?=[^\s/])  # one line break only; o200k_base joins a slash to the break before it
    """,
    re.VERBOSE,
)
# The regular expression engine keeps the GIL, so it is given this many characters at a time.
_SEARCH_STEP = 8192

# An anchor is five bytes with certain two-bit hashes: one place in 1,024. They span several words,
# so that text made of only a few different words has anchors too.
_BYTE_HASHES = bytes(zlib.crc32(bytes([byte])) >> 11 & 3 for byte in range(256))
_ANCHOR = re.compile(rb"\x00\x01.{5}\x02.{8}\x03.{11}\x01")
_ANCHOR_WINDOW = 3072


def chunk_ends(text: str) -> Iterator[int]:
    """The offset at which each chunk ends. All are cuts but the last, which is `len(text)`."""
    end = 0
    while len(text) - end > _USUAL_CHUNK:
        cut = next_cut(text, _next_anchor(text, end + _MIN_CHUNK))
        if cut == len(text):
            break
        end = cut
        yield end
    # Most texts grow at the end, and what stands before this cut need not be counted again then.
    if len(text) - end > UNCUT and (cut := next_cut(text, len(text) - _LAST_CHUNK)) < len(text):
        yield cut
    if text:
        yield len(text)


def next_cut(text: str, start: int) -> int:
    """The first cut after `start`, or the end of the text."""
    for offset in range(start, len(text), _SEARCH_STEP):
        if offset - start > limits.TOKEN_RUN:
            raise LimitExceeded(
                f"cannot count tokens: the text has a run of over {limits.TOKEN_RUN:,} characters "
                "with no end of a word or number in it"
            )
        if match := _BEFORE_CUT.search(text, offset, offset + _SEARCH_STEP + 2):
            return match.end()
    return len(text)


def _next_anchor(text: str, start: int) -> int:
    window = text[start : start + _ANCHOR_WINDOW]
    data = window.encode("utf-8", "ignore")
    anchor = _ANCHOR.search(data.translate(_BYTE_HASHES))
    return start + len(data[: anchor.start()].decode("utf-8", "ignore") if anchor else window)
