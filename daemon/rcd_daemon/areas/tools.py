"""The prompt that describes an agent's tools, from a template each."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.cache.observe import DIRECTORY
from rcd_daemon.templates import jinja_files
from rcd_daemon.templates.compiler import Template
from rcd_daemon.templates.filling import Companions, SentVariables, fill, received, within_limit
from rcd_daemon.templates.lookup import Dirs, check_call
from rcd_daemon.watch.inotify import folded
from rcd_protocol import limits
from rcd_protocol.errors import BadRequest, LimitExceeded
from rcd_protocol.plan import join_tools


def tools_prompt(
    disk: Disk,
    dirs: list[str],
    pattern: str,
    variables: SentVariables = None,
    tool_variables: dict[str, SentVariables] | None = None,
    requires: dict[str, str] | None = None,
    allow: list[str] | None = None,
    block: list[str] | None = None,
    base: str | None = None,
    strict: bool = False,
    companions: Companions | None = None,
) -> str:
    shared, texts, size = received(variables), [], 0
    for tool, file_name, holders in _offered(disk, dirs, pattern, allow, block):
        own = shared | received((tool_variables or {}).get(tool))
        if requires and tool in requires and not own.get(requires[tool]):
            continue
        template = Template(
            file_name,
            tuple(dirs),
            base,
            parsing=False,
            companions=bool(companions),
            holders=holders,
        )
        texts.append(fill(disk, template, own, strict, companions))
        size = within_limit(size + len(texts[-1]), "tools_prompt")
    return join_tools(texts)


def jinja_tools(
    disk: Disk,
    dirs: list[str],
    pattern: str,
    allow: list[str] | None = None,
    block: list[str] | None = None,
    more: list[str] | None = None,
) -> dict[str, Any]:
    check_call(pattern, tuple(dirs))
    offered = list(_offered(disk, dirs, pattern, allow, block))
    names = {name: holders for _, name, holders in offered} | dict.fromkeys(more or (), tuple(dirs))
    files = jinja_files.collect(disk, names, tuple(dirs))
    return {"tools": {tool: name for tool, name, _ in offered}, "files": files}


def _offered(
    disk: Disk, dirs: list[str], pattern: str, allow: list[str] | None, block: list[str] | None
) -> Iterator[tuple[str, str, Dirs]]:
    """Each tool's name, its file's name, and the directories that have that file."""
    if pattern.count("*") != 1 or "/" in pattern:
        raise BadRequest(
            "tools_prompt: the pattern must be a file name with one *, as in tool.*.md"
        )
    before, after = pattern.split("*")
    if any(len(each) > limits.PATTERN_CHARACTERS for each in (*(allow or ()), *(block or ()))):
        raise LimitExceeded(f"tools_prompt: a glob of over {limits.PATTERN_CHARACTERS} characters")
    for file_name, holders in disk.use(_file_names, tuple(dirs), before, after).items():
        disk.leave_loop_if_slow()
        tool = file_name[len(before) : len(file_name) - len(after)]
        if not _matches(tool, block or ()) and (allow is None or _matches(tool, allow)):
            yield tool, file_name, holders


def _matches(tool: str, patterns: Iterable[str]) -> bool:
    return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)


def _file_names(disk: Disk, dirs: Dirs, before: str, after: str) -> dict[str, Dirs]:
    """The matching names, each with the directories that have it. Only those need be searched."""
    listings = {each: disk.use(Disk.list, each) for each in dirs if disk.exists(each)}
    names = {
        name
        for listing in listings.values()
        for name, kind in listing
        if kind != DIRECTORY
        and name.startswith(before)
        and name.endswith(after, len(before))
        # As in a shell, * matches no leading dot: editors keep their locks and swap files so.
        and (before or not name.startswith("."))
    }
    if len(names) > limits.INCLUDES:
        raise LimitExceeded(f"tools_prompt: more than {limits.INCLUDES:,} templates match")
    holders: dict[str, list[str]] = {folded(name): [] for name in names}
    for directory, listing in listings.items():
        for name in holders.keys() & (folded(name) for name, _ in listing):
            holders[name].append(directory)
    return {name: tuple(holders[folded(name)]) for name in sorted(names)}
