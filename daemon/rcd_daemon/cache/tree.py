"""Walking a tree through the cache, so that one change lists one directory again."""

import os
from fnmatch import fnmatchcase
from typing import NamedTuple

from rcd_daemon.cache.disk import Disk
from rcd_daemon.cache.observe import DIRECTORY, LINK, MISSING
from rcd_protocol import limits
from rcd_protocol.errors import BadFile, LimitExceeded, NotFound


class Filter(NamedTuple):
    pattern: str  # of the files' names
    exclude: tuple[str, ...]  # patterns of the names of files and folders
    depth: int | None = None  # how many levels of folders to enter


class Subtree(NamedTuple):
    """Paths are relative to where the walk began."""

    files: list[str]
    links: list[str]
    problems: list[tuple[str, str]]
    names: int


def walk(disk: Disk, root: str, wanted: Filter) -> tuple[list[str], list[tuple[str, str]]]:
    """The matching files under a root, and what could not be entered and why; both sorted.

    Symlinks are followed, each folder's once. A root that does not exist is empty.
    """
    files: list[str] = []
    problems: list[tuple[str, str]] = []
    entered: set[str] = set()
    pending, names = [""], 0
    for start in pending:
        prefix = start and start + "/"
        try:
            real = _folder_behind(disk, root, start, entered)
        except (BadFile, NotFound) as error:
            problems.append((start, cause(error, os.path.join(root, start) if start else root)))
            continue
        level = prefix.count("/")
        if real is None or (wanted.depth is not None and level > wanted.depth):
            continue
        found = disk.use(_scan, real, wanted, level)
        names = _within_limit(names + found.names, root)
        files += (prefix + path for path in found.files)
        pending += (prefix + path for path in found.links)
        problems += ((os.path.normpath(prefix + path), why) for path, why in found.problems)
    return sorted(files), sorted(problems)


def _folder_behind(disk: Disk, root: str, link: str, entered: set[str]) -> str | None:
    path = os.path.join(root, link) if link else root
    kind, real = disk.locate(path)
    if kind == MISSING and link:
        raise NotFound(f"{path}: the symlink leads nowhere")
    if kind not in (MISSING, DIRECTORY) and not link:
        raise BadFile(f"{path}: not a directory")
    if kind != DIRECTORY:
        return None
    if link and (disk.locate(os.path.dirname(path))[1] + "/").startswith(real.rstrip("/") + "/"):
        raise BadFile(f"{path}: the symlink leads to a folder above it")
    if real in entered:
        raise BadFile(f"{path}: the symlink leads to {real}, which was entered already")
    entered.add(real)
    return real


def _scan(disk: Disk, directory: str, wanted: Filter, level: int) -> Subtree:
    """All under a directory that can be reached without following a symlink."""
    if level > limits.NESTING:
        raise LimitExceeded(f"{directory}: folders nested more than {limits.NESTING} deep")
    try:
        children = disk.use(Disk.list, directory)
    except (BadFile, NotFound) as error:
        return Subtree([], [], [("", cause(error, directory))], 0)
    problems: list[tuple[str, str]] = []
    files, links, names = [], [], len(children)
    for name, kind in children:
        if any(fnmatchcase(name, pattern) for pattern in wanted.exclude):
            continue
        if kind != DIRECTORY:
            if fnmatchcase(name, wanted.pattern):
                files.append(name)
            if kind == LINK:
                links.append(name)
        elif wanted.depth is None or level < wanted.depth:
            below = disk.use(_scan, os.path.join(directory, name), wanted, level + 1)
            names = _within_limit(names + below.names, directory)
            files += (f"{name}/{path}" for path in below.files)
            links += (f"{name}/{path}" for path in below.links)
            problems += ((f"{name}/{path}", why) for path, why in below.problems)
    return Subtree(files, links, problems, names)


def _within_limit(names: int, directory: str) -> int:
    if names > limits.SCAN_NAMES:
        raise LimitExceeded(f"{directory}: more than {limits.SCAN_NAMES:,} files and folders")
    return names


def cause(error: Exception, path: str) -> str:
    """An error's message without the path that it starts with."""
    return str(error).removeprefix(path).lstrip(":, ")
