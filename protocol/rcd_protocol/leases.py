"""How a client comes to hold a copy of a cached result. Both types travel as arrays."""

from typing import Any, NamedTuple


class Ticket(NamedTuple):
    """Names one entry of one daemon's cache."""

    instance: int  # of the daemon
    entry_id: int  # 0 if the entry had ended by the time that it was leased


class Lease(NamedTuple):
    """A result, with the daemon's promise to publish its end on the shared page."""

    instance: int
    entry_id: int
    generation: int  # how many ends had been published when the entry still held
    fenced: bool  # False if only stat can check it, so that each use must ask the daemon
    size: int  # in the daemon's memory
    error: dict[str, str] | None
    value: Any = None  # left out if there is an error, or if the client holds this entry already

    @property
    def ticket(self) -> Ticket:
        return Ticket(self.instance, self.entry_id)
