"""The workdir's tree, and its promptinclude files.

Both walks skip what the user's ignore rules name. So Agent Zero's own walk runs, in a private copy
of its module that watches each folder just before it is listed, and nothing else is watched.
"""

import fnmatch
import os
from collections.abc import Callable, Iterator
from functools import partial, wraps
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

from rcd_hosts.agent_zero.host import Function, Host, Part, UseStock

MOST_WATCHED = 20_000  # in one walk

_SCANNER = "plugins/_promptinclude/helpers/scanner.py"
_PLAIN_TREE = frozenset({"max_depth", "max_files", "max_folders", "max_lines", "ignore"})


def with_os(namespace: dict[str, Any], **replaced: Function) -> dict[str, Any]:
    """A module's names, with its functions seeing an `os` in which some are replaced."""
    own = namespace | {"os": SimpleNamespace(**vars(os) | replaced)}
    for name, value in namespace.items():
        if isinstance(value, FunctionType) and value.__globals__ is namespace:
            own[name] = FunctionType(value.__code__, own, name, value.__defaults__)
            own[name].__kwdefaults__ = value.__kwdefaults__
    return own


def _still_modified_at(times: dict[str, int]) -> bool:
    try:
        return all(os.lstat(path).st_mtime_ns == time for path, time in times.items())
    except OSError:
        return False


class _TooLarge(Exception):
    pass


def memo_of_walk(host: Host, key: object, walk: Callable[[Function], Any], copy: bool) -> Any:
    """Keeps `walk(watch)`, unless it would use up the watches that all other results need too."""

    def compute() -> Any:
        left = MOST_WATCHED

        def watch(**paths: Any) -> None:
            nonlocal left
            if (left := left - sum(map(len, paths.values()))) < 0:
                raise _TooLarge
            host.rcd.watch(**paths)

        try:
            return walk(watch)
        except _TooLarge:
            return None

    if (result := host.memo(key, compute, copy=copy)) is None:
        raise UseStock
    return result


def _tree(host: Host) -> None:
    module = import_module("helpers.file_tree")
    files, runtime = import_module("helpers.files"), import_module("helpers.runtime")
    stock_tree = module.file_tree
    reorders = 0

    def build(path: str, options: dict[str, Any], watch: Function) -> tuple[str, dict[str, int]]:
        """The tree, and the times of the folders in it, by which they are sorted."""
        times: dict[str, int] = {}

        def scandir(folder: str) -> Any:
            watch(dirs=[folder])
            return os.scandir(folder)

        def list_children(*args: Any, **kwargs: Any) -> Any:
            folders, others = by_names["_list_directory_children"](*args, **kwargs)
            watch(files=[entry.path for entry in others])
            times.update((f.path, f.stat(follow_symlinks=False).st_mtime_ns) for f in folders)
            return folders, others

        # The walk itself sorts by time. What it calls to count or skip entries needs only names.
        by_names = with_os(vars(module), scandir=scandir)
        by_times = by_names | {"_list_directory_children": list_children}
        watch(exists=[files.get_abs_path(path)])
        walk = FunctionType(stock_tree.__code__, by_times)
        return walk(path, **stock_tree.__kwdefaults__ | options), times

    @host.patch(module, "file_tree")
    def file_tree(_: Function, relative_path: str, **options: Any) -> str:
        nonlocal reorders
        as_text = options.pop("output_mode", "string") == "string"
        ignore_file = (options.get("ignore") or "").startswith("file:")
        if ignore_file or not (as_text and _PLAIN_TREE.issuperset(options)):
            raise UseStock
        for _attempt in range(2):
            key = "tree", relative_path, options, runtime.is_dockerized(), reorders
            text, times = memo_of_walk(host, key, partial(build, relative_path, options), False)
            # inotify cannot report each change of a folder's own time without all its files' too.
            if _still_modified_at(times):
                return str(text)
            reorders += 1
        raise UseStock


def _promptinclude(host: Host) -> None:
    """The extension imports its scanner by name, so the patch is on the way that it calls it."""
    runtime = import_module("helpers.runtime")
    scanner = import_module(_SCANNER.removesuffix(".py").replace("/", "."))
    scan, stock_call = scanner.scan_promptinclude_files, runtime.call_development_function

    def watched_scan(root: str, options: dict[str, Any], watch: Function) -> Any:
        pattern = (scan.__kwdefaults__ | options)["name_pattern"]

        def walk(top: str, topdown: bool) -> Iterator[Any]:
            for folder, folders, names in os.walk(top, topdown):
                yield folder, folders, names  # the scanner takes out the folders that it skips
                watch(
                    dirs=[os.path.join(folder, name) for name in folders],
                    files=[os.path.join(folder, name) for name in fnmatch.filter(names, pattern)],
                )

        watch(dirs=[os.path.abspath(root)])
        return with_os(vars(scanner), walk=walk)[scan.__name__](root, **options)

    def cached_scan(_: Function, root: str, **options: Any) -> Any:
        if not os.path.isabs(root):
            raise UseStock
        key = "promptinclude", root, options
        return memo_of_walk(host, key, partial(watched_scan, root, options), True)

    guarded_scan = host.guard(scan, cached_scan)

    @wraps(stock_call)
    async def call_development_function(func: Function, *args: Any, **kwargs: Any) -> Any:
        here = func is scan and not runtime.is_development()
        return await stock_call(guarded_scan if here else func, *args, **kwargs)

    host.replace(runtime, "call_development_function", call_development_function)


PARTS = (
    Part(
        "the workdir's tree",
        _tree,
        ("helpers/file_tree.py:file_tree", "helpers/files.py:get_abs_path_dockerized"),
    ),
    Part(
        "promptinclude files",
        _promptinclude,
        (
            f"{_SCANNER}:scan_promptinclude_files",
            "helpers/runtime.py:call_development_function",
            "helpers/tokens.py:trim_to_tokens",
        ),
    ),
)
