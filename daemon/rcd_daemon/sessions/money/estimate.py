"""The request that was not sent, in tokens.

Only sizes are known of it, so it is measured against the real usage. Wherever both requests must
fare alike, the real figures are taken as they are.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..engine.state import Estimate, Turn, Usage

# Misses that the other request would have had too.
_SHARED_MISSES = ("provider", "settings", "below_minimum")
_SURELY_LOST = 0.7  # of what was there to read, below which a read shows that the cache was lost


class Tokens(NamedTuple):
    """Tokens by their price."""

    plain: int = 0
    read: int = 0
    written: int = 0
    written_long: int = 0
    output: int = 0

    @classmethod
    def of(cls, usage: Usage) -> "Tokens":
        read, long = usage.read or 0, usage.written_long or 0
        plain = (usage.total or 0) - read - usage.written
        return cls(plain, read, usage.written - long, long, usage.output or 0)

    @property
    def input(self) -> int:
        return self.plain + self.read + self.written + self.written_long

    def plus(self, other: "Tokens", times: int = 1) -> "Tokens":
        return Tokens(*[one + times * more for one, more in zip(self, other, strict=True)])

    def reading(self, more: int) -> "Tokens":
        """The same request, had it read this many more of its tokens."""
        if (fresh := self.input - self.read) <= 0:
            return self
        left = 1 - min(more, fresh) / fresh
        plain, short, long = (
            round(n * left) for n in (self.plain, self.written, self.written_long)
        )
        return Tokens(plain, self.input - plain - short - long, short, long, self.output)


def whole_input(turn: Turn, estimate: Estimate, real: int) -> int:
    """The first request's scale holds for good, or a drift in it would pass for new text."""
    rest = turn.size + estimate.update_bytes
    size, tokens = estimate.scale[0] if estimate.scale else (turn.size, real)
    rewritten = round((estimate.size - rest) * tokens / max(size, 1))
    return max(real + estimate.update_tokens + rewritten, min(real, 1))


def other_tokens(turn: Turn, real: Tokens, usage: Usage, cause: str) -> Tokens:
    """What the request that was not sent would have used. `cause` is that of the real miss."""
    if (estimate := turn.estimate) is None:
        return real
    total = whole_input(turn, estimate, real.input)
    is_summed = usage.context not in (None, usage.total)  # over the calls of a server's tool
    if estimate.is_alike or is_summed or usage.read is None:
        return _resized(real, total - real.input)

    known = sorted((n, tokens) for n, tokens in estimate.scale if n < estimate.size)
    points = [*(point for point in known if point[1] <= total), (estimate.size, total)]
    read, marked, marked_long, sent = (
        _tokens_in(size, points)
        for size in (estimate.read, estimate.marked, estimate.marked_long, estimate.sent)
    )
    is_lost = real.read < sent * _SURELY_LOST or (estimate.is_prefix and cause == "idle")
    if is_lost or cause in _SHARED_MISSES:
        read = min(read, real.read)
    if estimate.is_prefix and real.read % turn.step == 0:  # for all that shows, it keeps steps
        read -= read % turn.step
    minimum = min(turn.minimum, real.read or turn.minimum)
    read, marked, marked_long = (n * (n >= minimum) for n in (read, marked, marked_long))
    written, long = max(marked - read, 0), max(marked_long - read, 0)
    return Tokens(total - read - written, read, written - long, long, real.output)


def _resized(real: Tokens, more: int) -> Tokens:
    """The two differ in what was sent before, so that is read if most of the request is."""
    if not more:
        return real
    kind = max(Tokens._fields[:-1], key=lambda name: getattr(real, name))
    kind = "read" if real.read > abs(more) else kind
    return real._replace(**{kind: max(getattr(real, kind) + more, 0)})


def _tokens_in(size: int, points: Sequence[tuple[int, int]]) -> int:
    """The tokens in a request's first bytes, along a line through what is known."""
    for (start, low), (end, high) in pairwise([(0, 0), *points]) if size else ():
        if start < size <= end:
            return round(low + (high - low) * (size - start) / (end - start))
    return 0
