"""Dotenv files. They hold secrets, so no error or result here quotes more than a key's name."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from dotenv.parser import parse_stream

from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded

_NAME = re.compile(r"[^\W\d][\w.-]*")
_OPEN_QUOTE = re.compile(
    r"""(?:export\s+)?[^\s=]+\s*=\s*(["'])(?:\\.|(?!\1)[^\\\n])*+(?:\\?\n|\Z)"""
)
_PADDED_BASE64 = re.compile(r"[\w+/-]+=+")
_NOT_BASE64 = re.compile(r"[^\w+/-]")
# Older versions of python-dotenv, which agents pin, take quadratic time over a run of blanks, and
# read `KEY= # note` as the value "# note".
_MOST_BLANKS = 200
_TOO_MANY_BLANKS = re.compile(rf"(?<![^\S\n])[^\S\n]{{{_MOST_BLANKS + 1}}}")
_ONLY_A_COMMENT = re.compile(r"[^=]*=[^\S\n]+#")


class Assignment(NamedTuple):
    line: int
    key: str | None  # None if the line does not parse
    value: str | None
    written: str


def entries(text: str, path: str) -> Iterator[Assignment]:
    """All but comments and blank lines. `${NAME}` is not expanded: that is for the host."""
    if len(text) > limits.ENV_CHARACTERS or text.count("\n") > limits.ENV_LINES:
        raise LimitExceeded(
            f"{path}: a dotenv file may have {limits.ENV_CHARACTERS:,} characters "
            f"and {limits.ENV_LINES:,} lines at most"
        )
    if _TOO_MANY_BLANKS.search(text):
        raise LimitExceeded(f"{path}: more than {_MOST_BLANKS} blanks in a row")
    in_pem_block = False
    for key, value, (written, line), is_broken in parse_stream(io.StringIO(text)):
        line += written[: len(written) - len(written.lstrip())].count("\n")
        written = written.strip()
        if in_pem_block:  # a private key that was pasted without quotes
            in_pem_block = "-----END" not in written
            continue
        if is_broken and _OPEN_QUOTE.match(written):
            raise BadFile(f"{path}, line {line}: a quote is not closed")
        if key is not None or is_broken:
            in_pem_block = bool(re.search(r"-----BEGIN [\w ]+-----\Z", written[-100:]))
            is_blank = value and _ONLY_A_COMMENT.match(written)
            yield Assignment(line, key, "" if is_blank else value, written)
    if in_pem_block:
        raise BadFile(f"{path}: a -----BEGIN line has no -----END line")


def key_names(text: str, path: str) -> Iterator[str]:
    """The names that are given a value, without what only looks like one."""
    previous: Assignment | None = None
    for entry in entries(text, path):
        is_pair = entry.key is not None and entry.value is not None
        if is_pair and _NAME.fullmatch(entry.key or "") and not _is_value_tail(entry, previous):
            yield entry.key or ""
        previous = entry


def _is_value_tail(entry: Assignment, previous: Assignment | None) -> bool:
    """The last line of an unquoted base64 value, such as `c2VjcmV0IQ==`, parses as a pair."""
    if previous is None or not _PADDED_BASE64.fullmatch(entry.written):
        return False
    if entry.value:
        return True
    # `NAME=` may be an empty key, or the end of a secret. Omitting an empty key's name is harmless
    # and showing a secret is not, so it counts as an end if the line before looks like base64.
    name, run_before = entry.key or "", len(_NOT_BASE64.split(previous.written[-40:])[-1])
    if previous.line != entry.line - 1:
        return False
    if name.isupper() or name.islower():
        return run_before == 40 and "_" not in name and len(entry.written) % 4 == 0
    return run_before >= 8
