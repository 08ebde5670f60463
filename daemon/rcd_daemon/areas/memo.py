"""The daemon's half of `memo`: what a host's function depends on, and its value if it is shared.

The client leases `watch` before it runs the function, and afterwards hands `memo_keep` the tickets
of all the leases that it used. If each of those is still valid, so is the function's result.
"""

import os
from collections.abc import Hashable, Sequence

from rcd_daemon.cache import graph, tree
from rcd_daemon.cache.disk import Disk
from rcd_daemon.cache.eager import eager
from rcd_daemon.cache.graph import Attempt
from rcd_daemon.cache.store import CallKey, Entry
from rcd_daemon.server.services import Services
from rcd_protocol import limits, messages
from rcd_protocol.errors import LimitExceeded
from rcd_protocol.leases import Ticket
from rcd_protocol.messages import Packed

_AREA = "memo"


def watch(
    disk: Disk,
    files: Sequence[str] = (),
    dirs: Sequence[str] = (),
    trees: Sequence[str] = (),
    exists: Sequence[str] = (),
    pattern: str = "*",
    exclude: Sequence[str] = (),
    depth: int | None = None,
) -> None:
    if any(len(glob) > limits.PATTERN_CHARACTERS for glob in (pattern, *exclude)):
        raise LimitExceeded(f"watch: a glob of over {limits.PATTERN_CHARACTERS} characters")
    # Each path is a part of its own, so that one change leaves the others' watches in place.
    for path in exists:
        disk.use(Disk.follow, path, False)
    for path in (*files, *dirs):
        disk.use(Disk.follow, path)
    for root in trees:
        disk.use(Disk.follow, root)
        prefix = os.path.join(root, "")
        for relative in tree.walk(disk, root, tree.Filter(pattern, tuple(exclude), depth))[0]:
            disk.use(Disk.follow, prefix + relative)


@eager
async def memo_find(
    services: Services, key: bytes | None = None, held: list[int] | None = None
) -> Packed | None:
    """A lease on the entry that the client holds, or else on a shared one; or None."""
    cache, store = services.cache, services.cache.store
    ticket = Ticket(*held) if held else None

    def find(attempt: Attempt) -> Entry | None:
        with store.lock:
            own = cache.leased(ticket) if ticket else None
            shared = store.entries.get(CallKey(_AREA, key)) if key else None
            for entry in (own, shared):
                if entry and graph.verify(entry, attempt):
                    entry.used = True
                    entry.stats.hits += 1
                    return entry
        return None

    cache.drain()
    entry = await cache.work(_AREA, (_AREA, key, ticket), find)
    return cache.lease(entry, ticket) if entry else None


def memo_keep(
    services: Services, tickets: list[list[int]], key: bytes | None = None, value: bytes = b""
) -> Packed:
    """A lease on a new entry that depends on these. It is void if one of them has ended."""
    cache, store = services.cache, services.cache.store
    cache.drain()
    with store.lock:
        own_key: Hashable = CallKey(_AREA, key) if key else object()
        entry = Entry(store, own_key, Attempt(_AREA, store.lock, on_loop=True), is_part=False)
        entry.packed = messages.pack(value)
        entry.verified_at = 0  # the client read the files earlier, so no call may skip their stat
        entry.stats.misses += 1
        for ticket in tickets:
            used = cache.leased(Ticket(*ticket))
            if used is None:
                graph.invalidate(entry)
                break
            graph.link(entry, used)
        store.add(entry, len(key or b"") + len(value))
    cache.sweep()
    return cache.lease(entry, held=Ticket(cache.instance, entry.id))  # it has the value
