"""The cost model. Costs are in plain input tokens, and sizes in bytes until they are priced."""

import re
from typing import NamedTuple

from ..profiles import Profile

BYTES_PER_TOKEN = 4
USUAL_STEP = Profile().step_tokens
_FEWEST_BYTES_PER_TOKEN = 2
_MOST_BYTES_PER_TOKEN = 6

# Hosts trim their history by their own count, so a request grows by at most 10% or 4,000 tokens.
# Both are estimates here, and leave a margin.
_GROWTH_SHARE, _GROWTH_TOKENS = 0.09, 3600
# A conversation may cost 2% more than the host's own. Replaying updates may take this much of it.
_REPLAY_SHARE = 0.015
_SLOWEST_PACE = 100  # tokens that a request is taken to add, at least
_NEGLIGIBLE = 400  # tokens that take so many requests to lose that the rest of the 2% covers them

_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,2}|\S")


class Spend(NamedTuple):
    """How a request meets the cache, in bytes."""

    total: int
    reused: int

    def cost(self, profile: Profile) -> float:
        fresh = self.total - self.reused
        return (self.reused * profile.read + fresh * profile.write) / BYTES_PER_TOKEN


def tokens_in(text: str) -> int:
    """An estimate that errs high, also for ids, numbers and Chinese."""
    return len(_TOKEN.findall(text))


def schema_tokens(size: int) -> float:
    return size / (BYTES_PER_TOKEN - 1)


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def is_too_short_to_cache(size: int, profile: Profile) -> bool:
    return size < profile.minimum_tokens * _FEWEST_BYTES_PER_TOKEN


def is_oversize(growth: float, host_size: int) -> bool:
    return growth > max(_GROWTH_TOKENS, _GROWTH_SHARE * host_size / _MOST_BYTES_PER_TOKEN)


def rounding(profile: Profile) -> float:
    """What a miss costs beyond its bytes, since caches keep whole steps."""
    return USUAL_STEP * (profile.write - profile.read)


def liability(growth: float, size: int, pace: float, profile: Profile) -> float:
    """By how much replaying would overrun its share of the bill if nothing ever changed again.

    The history grows by `pace` bytes a request, so the share grows until it covers the replay.
    """
    step = max(pace / BYTES_PER_TOKEN, _SLOWEST_PACE)
    bill = profile.read * size / BYTES_PER_TOKEN + profile.write * step
    overrun = profile.read * growth - _REPLAY_SHARE * bill
    if overrun <= 0:
        return 0
    requests = overrun / (_REPLAY_SHARE * profile.read * step)
    return max(overrun * requests / 2 - _NEGLIGIBLE, 0)
