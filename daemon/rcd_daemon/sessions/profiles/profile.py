"""What rcd knows of one model on one endpoint."""

from typing import Literal, NamedTuple


class Profile(NamedTuple):
    """The defaults are those of an unknown server, which is sent nothing of rcd's but text."""

    # "prefix" reuses the longest prefix that it has seen. "markers" keeps only what a request
    # marks. "breakpoints" is like that, and also marks the last user message by itself.
    caches: Literal["prefix", "markers", "breakpoints"] = "prefix"
    minimum_tokens: int = 0
    step_tokens: int = 128  # a hit may be rounded down by this much
    ttl: float = 300  # idle seconds for which an entry is promised
    long_ttl: float = 0  # and for which, if the longer lifetime is asked for
    expires: bool = False  # whether it is surely gone after that

    # Prices, as multiples of plain input.
    read: float = 0.1
    write: float = 1
    long_write: float = 1

    # What rcd may add to a request.
    breakpoints: bool | None = None  # None: only where the host has markers of its own
    long_retention: bool = False
    prompt_cache_key: bool = False
    # "shared" by conversations that open alike; "spread" over several when they are many; or
    # one for each "conversation".
    key_scope: Literal["shared", "spread", "conversation"] = "shared"
    affinity_header: str = ""  # that keeps a conversation on one machine
    cache_header: tuple[str, str] | None = None  # that switches caching on

    # The channels for changes.
    system_messages: bool = False
    inline_tools: bool = False
    allowed_tools: bool = False
    additional_tools: bool = False

    refused: frozenset[str] = frozenset()  # what it has been seen to refuse
