"""Getting a result from the daemon, and keeping a copy of it behind the fence."""

from collections.abc import Callable
from typing import Any

from rcd_client.core import Core
from rcd_client.fence import Key, LocalCopy, dependencies
from rcd_client.steps import Request, Steps
from rcd_protocol import errors, methods
from rcd_protocol.leases import Lease, Ticket

# Stands for a dependency that cannot be tracked. A memoised function that used it is not kept.
UNKNOWN = LocalCopy((), Ticket(0, 0), None)


def fresh_copy(core: Core, key: Key) -> LocalCopy | None:
    """The copy under this key, if it is a result and certainly fresh."""
    try:
        copy = core.fence.copies.get(key)
    except TypeError:  # an argument of the wrong type, which the slow path will name
        return None
    return copy if copy and not copy.error and core.fence.vouches_for(copy) else None


def lease(
    core: Core,
    key: Key,
    method: str,
    args: dict[str, Any],
    cwd: str | None,
    build: Callable[[Any], Any],
) -> Steps[Any]:
    """A cached method's result, as `build` makes it from its wire form."""
    declared = methods.find(method)
    args = declared.check(args)
    copy = held = core.fence.copies.get(key)
    if copy is None or not core.fence.vouches_for(copy):
        epoch = core.fence.epoch
        try:
            asked = {"method": method, "args": args, "held": held and held.ticket}
            reply = yield Request("lease", asked)
        except BaseException:
            record(UNKNOWN)
            raise
        copy = accept(core, key, declared.area, reply, held, cwd, epoch, build)
    if copy.error:
        raise errors.from_wire(copy.error)
    return copy.value


def accept(
    core: Core,
    key: Key,
    area: str,
    reply: list[Any],
    held: LocalCopy | None,
    cwd: str | None,
    epoch: int,
    build: Callable[[Any], Any],
    private_bytes: int = 0,
) -> LocalCopy:
    """Keep what the daemon leased."""
    leased = Lease._make(reply)
    copy = LocalCopy(key, leased.ticket, cwd)
    copy.size = 2 * leased.size + private_bytes  # as objects, data takes more than it does packed
    copy.error = leased.error
    if held and held.ticket == copy.ticket:  # the daemon has left the value out
        copy.value, copy.size, copy.used = held.value, held.size, True
    elif not leased.error:
        copy.value = build(leased.value)
    core.fence.keep(copy, area, leased, epoch)
    record(copy)
    return copy


def record(*copies: LocalCopy) -> None:
    """Tell the memoised function that is running, if any, what it has used."""
    if (recorded := dependencies.get()) is not None:
        recorded.update(copies)
