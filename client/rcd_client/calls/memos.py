"""Caching a function that only the host can run, against files that the daemon watches."""

import marshal
from collections.abc import Callable, Iterable
from typing import Any

from rcd_client.arguments import Path, Paths, as_key
from rcd_client.copying import copier, weigh
from rcd_client.core import Core
from rcd_client.fence import Copy, Key, dependencies, is_working_directory
from rcd_client.leasing import UNKNOWN, accept, lease, record, warm
from rcd_client.steps import Request, Run, Steps
from rcd_protocol import values
from rcd_protocol.errors import BadRequest, Unavailable

_PATH_ARGUMENTS = ("files", "dirs", "trees", "exists")
_NO_FILTER = ("*", (), None)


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
    key = (
        "watch",
        _places(files, dirs, trees, exists),
        (pattern, as_key("exclude", exclude), depth),
    )
    return None if warm(core, key) else core.settle(_watch(core, key[1], key[2]))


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
    if found := warm(core, local_key):
        return found.value()
    return core.settle(_find_or_run(core, local_key, key, function))


def _places(*given: Iterable[Path]) -> tuple[tuple[Path, ...], ...]:
    return tuple(map(as_key, _PATH_ARGUMENTS, given))


def _absolute(places: tuple[tuple[Path, ...], ...], paths: Paths) -> dict[str, Any]:
    return {
        name: paths.many(name, each) for name, each in zip(_PATH_ARGUMENTS, places, strict=False)
    }


def _watch(
    core: Core, places: tuple[tuple[Path, ...], ...], wanted: tuple[Any, ...]
) -> Steps[None]:
    paths = Paths()
    args = _absolute(places, paths)
    args |= {"pattern": wanted[0], "exclude": list(wanted[1]), "depth": wanted[2]}
    yield from lease(core, ("watch", places, wanted), "watch", args, paths.cwd, bool)


def _find_or_run(
    core: Core, local_key: tuple[Any, ...], key: object, function: Callable[[], Any]
) -> Steps[Any]:
    _, _, places, shared, copy = local_key
    paths = Paths()
    absolute = _absolute(places, paths)
    shared_key = values.pack_exact([key, absolute]) if shared else None
    keep = copier if copy else _as_it_is
    used: set[Copy] = set()
    try:
        if found := (yield from _find(core, local_key, shared_key, paths.cwd, keep)):
            return found.value()
        outer = dependencies.set(used)
        try:
            if places:
                yield from _watch(core, _places(*absolute.values()), _NO_FILTER)
            value = yield Run(function)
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
) -> Steps[Copy | None]:
    """Ask about a copy that the fence could not vouch for, or for another process's value."""
    held = core.fence.copies.get(local_key)
    if held and held.cwd:
        held, cwd = (held, held.cwd) if is_working_directory(held.cwd) else (None, cwd)
    if not (held or shared_key):
        return None
    epoch = core.fence.epoch
    reply = yield Request("memo_find", {"key": shared_key, "held": held and held.ticket})
    if reply is None:
        return None

    def build(data: bytes) -> Callable[[], Any]:
        return keep(values.unpack_exact(data))

    return accept(core, local_key, "memo", reply, held, cwd, epoch, build)


def _as_it_is(value: object) -> Callable[[], Any]:
    return lambda: value
