"""Text at the end of the last user message that the host will not keep in its history.

It is learned from how lines begin, as hashes. A wrong guess only misplaces a cache marker.
"""

from array import array
from zlib import crc32

from .conversation import Conversation, Speaker
from .state import Habits

_LINES_KEPT = 200
_BEGINNING = 8  # characters by which a line is known
_BLANK = 0


def _beginnings(lines: list[str]) -> "array[int]":
    return array("I", [crc32(line.strip()[:_BEGINNING].encode(errors="replace")) for line in lines])


def last_lines(conversation: Conversation) -> list[str]:
    end = conversation.history.end
    is_users = end and conversation.history.speakers[end - 1] == Speaker.USER
    return conversation.lines_of(end - 1) if is_users else []


def fingerprint(lines: list[str]) -> bytes:
    return _beginnings(lines[-_LINES_KEPT:]).tobytes() if len(lines) > 1 else b""


def dropped_from(habits: Habits, lines: list[str]) -> tuple[int, int] | None:
    """The tail that the previous last message had, if `lines` are that message without one."""
    before = array("I", habits.last_lines)
    skipped = habits.line_count - len(before)
    kept = len(lines) - skipped
    if not (lines and 0 <= kept < len(before)) or before[:kept] != _beginnings(lines[skipped:]):
        return None
    return next(((line, n) for n, line in enumerate(before[kept:]) if line != _BLANK), None)


def start(lines: list[str], learned: tuple[int, int] | None, hint: str | None) -> int | None:
    """How many of the last message's lines come before its tail, if it has one."""
    if learned:
        first, blanks = learned
        recent = _beginnings(lines[-_LINES_KEPT:])[::-1]
        if first in recent:
            return max(len(lines) - 1 - recent.index(first) - blanks, 0)
    backwards = reversed(range(len(lines))) if hint else ()
    return next((n for n in backwards if lines[n].startswith(hint or "")), None)
