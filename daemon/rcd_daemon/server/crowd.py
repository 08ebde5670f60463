"""All the connections together, and the memory that they may hold."""

from typing import Generic, Protocol, TypeVar

from rcd_protocol import limits
from rcd_protocol.errors import LimitExceeded

# Adding up the buffers takes a while, so it is done after this much traffic.
_CHECK_BYTES = 16 * limits.MEBIBYTE
# A request this small is taken even while large ones have used up their memory.
_SMALL_BYTES = 16_384


class Member(Protocol):
    def buffered_bytes(self) -> int: ...
    def drop(self, error: LimitExceeded) -> None: ...


M = TypeVar("M", bound=Member)


class Crowd(Generic[M]):
    def __init__(self, descriptors: int) -> None:
        # Some descriptors are for files, and some for connections that are only told of the limit.
        self.spare = min(32, descriptors // 4)
        self.most = min(limits.CONNECTIONS, descriptors - min(64, descriptors // 2) - self.spare)
        self.members: set[M] = set()
        self.in_flight_bytes = 0
        self._unchecked_bytes = 0

    def admit(self, request_bytes: int) -> None:
        total = self.in_flight_bytes + request_bytes
        if total > limits.IN_FLIGHT_BYTES and request_bytes > _SMALL_BYTES:
            raise LimitExceeded(
                f"the daemon is at work on {limits.IN_FLIGHT_BYTES >> 20} MiB of requests, "
                "which is its limit; try again"
            )

    def note_traffic(self, size: int) -> None:
        """Past the limit, those that hold most are dropped. Waiting would let them block all."""
        self._unchecked_bytes += size
        if self._unchecked_bytes < _CHECK_BYTES:
            return
        self._unchecked_bytes = 0
        held = {member: member.buffered_bytes() for member in self.members}
        while sum(held.values()) > limits.BUFFERED_BYTES:
            largest = max(held, key=held.__getitem__)
            del held[largest]
            largest.drop(
                LimitExceeded(
                    f"the daemon holds {limits.BUFFERED_BYTES >> 20} MiB of unfinished requests "
                    "and unread replies, which is its limit; try again"
                )
            )
