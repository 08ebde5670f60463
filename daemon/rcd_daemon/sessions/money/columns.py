"""What one turn adds to the books.

A line of the books is one agent on one model, and its sums are named `column:kind`. A kind is a
field of `Tokens`, so each column has a price once the model's is known. The columns are:

    spent, bare       what was used, and what would have been without rcd
    miss CAUSE        what the misses of one cause have cost
    advice KIND WHAT  what following that advice would have saved, which may be less than nothing
    count             turns and the like, which have no price

An observed turn is entered twice: in these columns, and in each with `OBSERVED` before its name.
So an older daemon on the same store still finds the whole bill where it looks.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..engine.causes import Miss, miss_of
from ..engine.cost import BYTES_PER_TOKEN
from ..engine.hashing import digest
from ..engine.state import Turn, Usage
from .estimate import Tokens, other_tokens

# The sizes of a prompt above which some model costs more.
TIERS = (0, 32_000, 100_000, 128_000, 200_000, 256_000, 272_000, 512_000, 524_288)
NAMES_SECTION = ("volatile", "specific")
OBSERVED = "observed "
_WARM_LIFETIMES = (3, 6, 12)  # for which keeping a cache warm is weighed
_HOUR = 3600
_RENEW_AT = 0.9  # of a lifetime, as the client does


class Line(NamedTuple):
    agent: str
    api: str
    endpoint: str
    model: str
    tier: int


Sums = dict[Line, dict[str, int]]


def section_code(name: str) -> str:
    """The books outlive a session, so they hold no word of its prompt."""
    return digest(name).hex()


def sums_of(turn: Turn | None) -> Sums:
    """Nothing for a request that was refused, or that was prepared again before it was answered."""
    if turn is None or turn.agent is None or turn.inherited:
        return {}
    if turn.usage is None and (turn.failed or turn.repeated):
        return {}
    sums: Sums = defaultdict(dict)

    def line(tokens: int) -> dict[str, int]:
        tier = TIERS[max(bisect_left(TIERS, tokens) - 1, 0)]
        return sums[Line(turn.agent or "", turn.api, turn.endpoint, turn.model, tier)]

    usage = turn.usage
    if usage is None or usage.total is None:
        guess = turn.size // BYTES_PER_TOKEN
        line(guess).update({"count:turns": 1, "count:unreported": 1, "count:guessed": guess})
    else:
        size = usage.context or usage.total
        counts = line(size)
        counts["count:turns"] = 1
        if usage.output is None:
            counts["count:without_output"] = 1
        for column, tokens in _columns(turn, usage):
            tier = line(size + tokens.input - usage.total) if column == "bare" else counts
            _add(tier, column, tokens)
    for renewal in turn.kept_warm:
        _add(line(renewal.total or 0), "spent", Tokens.of(renewal))
    if turn.is_observed:
        for counts in sums.values():
            counts |= {OBSERVED + name: count for name, count in counts.items()}
    return sums


def _add(counts: dict[str, int], column: str, tokens: Tokens) -> None:
    for kind, count in zip(Tokens._fields, tokens, strict=True):
        if count:
            name = f"{column}:{kind}"
            counts[name] = counts.get(name, 0) + count


def _columns(turn: Turn, usage: Usage) -> Iterator[tuple[str, Tokens]]:
    real, miss = Tokens.of(usage), miss_of(turn)
    other = other_tokens(turn, real, usage, miss.cause if miss else "")
    yield "spent", real
    yield "bare", real if turn.is_observed else other
    if miss and miss.tokens:
        yield f"miss {miss.cause}", real.plus(real.reading(miss.tokens), -1)
        yield from _remedied(turn, real, miss)
    if turn.is_observed:
        yield "advice observe", real.plus(other, -1)
    elif usage.read is not None:
        # Pauses also make rcd stop marking, which a longer life would undo.
        causes = ("idle", "no_breakpoint") if turn.idle > turn.idle_limit else ()
        yield from _lifetimes(turn, real, miss.tokens or 0 if miss and miss.cause in causes else 0)


def _remedied(turn: Turn, real: Tokens, miss: Miss) -> Iterator[tuple[str, Tokens]]:
    if not ((remedy := turn.remedy) and miss.avoidable):
        return
    sizes = remedy.rest, remedy.added, remedy.replayed
    rest, added, replayed = (round(size * real.input / max(turn.size, 1)) for size in sizes)
    read = min(real.input + added - rest, real.read + (miss.tokens or 0))
    fresh = real.input + added - read
    # A request that reads its history also pays to write what is new in it.
    writes = turn.prices[1] > 1 and remedy.kind not in ("specific", "move")
    kind = ("written_long" if turn.is_long else "written") if writes else "plain"
    after = Tokens(read=read + replayed, output=real.output)._replace(**{kind: fresh})
    subject = section_code(remedy.subject) if remedy.kind in NAMES_SECTION else remedy.subject
    yield f"advice {remedy.kind} {subject}".rstrip(), real.plus(after, -1)


def _lifetimes(turn: Turn, real: Tokens, expired: int) -> Iterator[tuple[str, Tokens]]:
    """What a longer life for the cache would have saved, after all that it would have cost."""
    read_price, write_price, _ = turn.prices
    if turn.longest_ttl > turn.ttl:
        after = real.reading(expired) if turn.idle <= turn.longest_ttl else real
        after = after._replace(written=0, written_long=after.written_long + after.written)
        kind = (
            "marker_ttl" if "markers" in turn.given and turn.longest_ttl == _HOUR else "retention"
        )
        yield f"advice {kind}", real.plus(after, -1)
    if write_price <= 1:
        return
    # Each turn is charged for renewals to the end, and the next takes back those it made needless.
    cached, pace = real.input - real.plain, turn.ttl * _RENEW_AT
    for lifetimes in _WARM_LIFETIMES:
        most = min(math.ceil((lifetimes - 1) / _RENEW_AT), math.ceil(write_price / read_price) - 2)
        needless = max(most - int(turn.idle // pace), 0) * turn.left_warm
        saving = Tokens(read=needless - most * cached)
        if expired and turn.left_warm and turn.idle <= turn.ttl + most * pace:
            saving = saving.plus(real).plus(real.reading(expired), -1)
        yield f"advice keep_warm {lifetimes * turn.ttl:.0f}", saving
