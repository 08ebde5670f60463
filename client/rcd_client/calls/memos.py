"""Caching a function that only the host can run, against files that the daemon watches."""

import marshal
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Any, NamedTuple

from rcd_client.arguments import Path, Paths, as_key
from rcd_client.copying import copier, weigh
from rcd_client.core import Core
from rcd_client.fence import Key, LocalCopy, dependencies, is_working_directory
from rcd_client.leasing import UNKNOWN, accept, fresh_copy, lease, record
from rcd_client.steps import Callback, Request, Steps, finished
from rcd_protocol import values
from rcd_protocol.errors import BadRequest, Unavailable
from rcd_protocol.leases import Lease

_PATH_ARGUMENTS = ("files", "dirs", "trees", "exists")
_Places = tuple[tuple[Path, ...], ...]  # the paths that were given for each of those


class _MemoKey(NamedTuple):
    """A warm call uses the equal plain tuple, which is quicker to make."""

    call: str
    key: str | bytes
    places: _Places
    shared: bool
    copy: bool


def watch(
    core: Core,
    *,
    files: Iterable[Path] = (),
    dirs: Iterable[Path] = (),
    trees: Iterable[Path] = (),
    exists: Iterable[Path] = (),
    pattern: str = "*",
    exclude: Iterable[str] = (),
    depth: int | None = None,
) -> Steps[None] | None:
    """Make the memoised function that is running depend on more paths. Call it before you read.

    `files` count by their content, `dirs` by the names in them, and `exists` by what the path
    leads to. `trees` count by all names under them, down `depth` levels of folders and outside
    those that match `exclude`, and by the content of the files that match `pattern`.
    """
    places, exclude = _places(files, dirs, trees, exists), as_key("exclude", exclude)
    if fresh_copy(core, ("watch", places, pattern, exclude, depth)):
        return None
    return _watch(core, places, pattern, exclude, depth)


def memo(
    core: Core,
    key: object,
    function: Callable[[], Any],
    *,
    files: Iterable[Path] = (),
    dirs: Iterable[Path] = (),
    trees: Iterable[Path] = (),
    exists: Iterable[Path] = (),
    shared: bool = False,
    copy: bool = True,
) -> Any:
    """What `function()` returns, computed again only after a change to what it depends on.

    That is the given paths (see `watch`) and whatever its own rcd calls read. All else that it
    depends on belongs in `key`, which is plain data. With `shared`, the value must be plain data
    too, and other processes get it from the daemon; otherwise neither leaves this process. Without
    `copy`, all callers get the one object.
    """
    try:
        exact = key if type(key) is str else marshal.dumps(key, 2)  # type: ignore[arg-type]
    except ValueError:
        raise BadRequest("memo: the key must be plain data, such as a tuple of strings") from None
    places = () if files == dirs == trees == exists == () else _places(files, dirs, trees, exists)
    local_key = ("memo", exact, places, shared, copy)
    if found := fresh_copy(core, local_key):
        value = found.value()
        return finished(value) if type(value) is GeneratorType else value
    return _find_or_run(core, _MemoKey(*local_key), key, function)


def _places(*given: Iterable[Path]) -> _Places:
    return tuple(map(as_key, _PATH_ARGUMENTS, given))


def _absolute(places: _Places, paths: Paths) -> dict[str, Any]:
    return {
        name: paths.many(name, each) for name, each in zip(_PATH_ARGUMENTS, places, strict=False)
    }


def _watch(
    core: Core,
    places: _Places,
    pattern: str = "*",
    exclude: tuple[str, ...] = (),
    depth: int | None = None,
) -> Steps[None]:
    paths, key = Paths(), ("watch", places, pattern, exclude, depth)
    args = _absolute(places, paths) | {"pattern": pattern, "exclude": list(exclude), "depth": depth}
    yield from lease(core, key, "watch", args, paths.cwd, bool)


def _find_or_run(
    core: Core, local_key: _MemoKey, key: object, function: Callable[[], Any]
) -> Steps[Any]:
    paths = Paths()
    absolute = _absolute(local_key.places, paths)
    shared_key = values.pack_exact([key, absolute]) if local_key.shared else None
    keep = copier if local_key.copy else _as_it_is
    used: set[LocalCopy] = set()
    try:
        if found := (yield from _find(core, local_key, shared_key, paths.cwd, keep)):
            return found.value()
        outer = dependencies.set(used)
        try:
            if local_key.places:
                yield from _watch(core, _places(*absolute.values()))
            value = yield Callback(function)
        finally:
            dependencies.reset(outer)
    except BaseException:
        record(*used or [UNKNOWN])  # a memoised caller may catch this, and depends on its causes
        raise
    give = keep(value)
    args: dict[str, Any] = {"tickets": list({each.ticket for each in used})}
    # The shared key does not tell which working directory the function's own calls were made in.
    inner_cwd = next((each.cwd for each in used if each.cwd), None)
    if shared_key and not inner_cwd:
        args |= {"key": shared_key, "value": values.pack_exact(value)}
    epoch = core.fence.epoch
    try:
        reply = yield Request("memo_keep", args)
    except Unavailable:
        record(UNKNOWN)
    else:
        cwd, size = paths.cwd or inner_cwd, weigh((local_key, value))
        accept(core, local_key, "memo", reply, None, cwd, epoch, lambda _: give, size)
    return give()


def _find(
    core: Core,
    local_key: Key,
    shared_key: bytes | None,
    cwd: str | None,
    keep: Callable[[Any], Callable[[], Any]],
) -> Steps[LocalCopy | None]:
    """Ask about a copy that the fence could not vouch for, or for another process's value."""
    held = core.fence.copies.get(local_key)
    if held and held.cwd:
        held, cwd = (held, held.cwd) if is_working_directory(held.cwd) else (None, cwd)
    if not (held or shared_key):
        return None
    epoch = core.fence.epoch
    reply = yield Request("memo_find", {"key": shared_key, "held": held and held.ticket})
    # An entry that ended while it was being leased comes whole, and a private one has no value.
    if reply is None or Lease(*reply).value == b"":
        return None

    def build(data: bytes) -> Callable[[], Any]:
        return keep(values.unpack_exact(data))

    return accept(core, local_key, "memo", reply, held, cwd, epoch, build)


def _as_it_is(value: object) -> Callable[[], Any]:
    return lambda: value
