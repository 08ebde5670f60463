"""What the markers of one request stake and win, against the host's own markers."""

from typing import NamedTuple

from ..profiles import Profile
from .cost import BYTES_PER_TOKEN
from .state import Habits, Usage

DOUBT = 1.15  # the factor by which bytes may mislead about tokens


class Bet(NamedTuple):
    """Places in one request, in bytes from its start."""

    least: int  # nothing shorter is cached
    host_read: int  # what the host's own request would read, at best
    host_end: int  # the host's last marker
    read: int
    end: int  # the last marker of all

    @property
    def paid_for(self) -> int:
        """What is read, or is written without rcd too."""
        return self._cached(max(self.read, self.host_end))

    def stake(self, profile: Profile) -> float:
        written = max(self._cached(self.end) - self.paid_for, 0)
        return written * (profile.write - 1) / BYTES_PER_TOKEN

    def win(self, profile: Profile) -> float:
        read = self._cached(min(self.read, self.end)) - self._cached(self.host_read)
        return max(read, 0) * (1 - profile.read) / BYTES_PER_TOKEN

    def _cached(self, size: int) -> int:
        return size if size >= self.least else 0


def corrected(habits: Habits, usage: Usage, minimum: int, bytes_per_token: float) -> Habits:
    """The habits, with the latest bet as it was billed. A near guess is not worth storing again."""
    if not habits.bet or usage.read is None:
        return habits
    guess = bet = Bet(*habits.bet)
    read, least = int(usage.read * bytes_per_token), int(minimum * bytes_per_token)
    is_lost = bet.read >= bet.least and read * DOUBT < bet.read
    if is_lost or read > bet.read * DOUBT:
        bet = bet._replace(read=read)
    if (usage.read or usage.written) and bet.end < least < bet.end * DOUBT:
        least = bet.end
    if any((size >= least) != (size >= bet.least) for size in (bet.host_end, bet.end)):
        bet = bet._replace(least=least)
    return habits if bet is guess else habits._replace(bet=bet, has_lost=habits.has_lost or is_lost)
