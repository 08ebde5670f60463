"""What `rcd doctor` checks of the daemon and of the machine."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any

from inotify_simple import INotify

from rcd_daemon import config
from rcd_daemon.cli.running import call_if_running
from rcd_daemon.tokens import vocabularies
from rcd_daemon.tokens.encodings import BUILT_IN, VOCABULARY_OF
from rcd_daemon.tokens.processes import COUNTER
from rcd_daemon.watch.mounts import LOCAL_FILE_SYSTEMS, MountTable
from rcd_hosts.installing import FAULT, NOTE, OK, Finding
from rcd_protocol import PROTOCOL, __version__, location
from rcd_protocol.errors import BadFile, StorageError, Unavailable

_LONGEST_SOCKET_PATH = 107
_INOTIFY = Path("/proc/sys/fs/inotify")
_ENOUGH_WATCHES = 16_384


def socket() -> Iterator[Finding]:
    path, elsewhere = location.socket_path(), "set RCD_SOCKET to another path"
    directory = os.path.dirname(path)
    existing = next(each for each in Path(path).parents if each.exists())
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        yield Finding(FAULT, f"{path} is too long for a socket", elsewhere)
    elif os.path.lexists(path) and not stat.S_ISSOCK(os.lstat(path).st_mode):
        yield Finding(FAULT, f"{path} is not a socket", f"remove it, or {elsewhere}")
    elif not (existing.is_dir() and os.access(existing, os.W_OK)):
        yield Finding(FAULT, f"nothing can be made in {existing}", elsewhere)
    elif exposed := list(_exposed(path, location.lock_path(path), location.log_path(path))):
        yield from exposed
    elif any(_exposed(directory, bits=0o022)):
        yield Finding(NOTE, f"another user could take names in {directory}", elsewhere)
    else:
        yield Finding(OK, f"{path} is private")


def daemon() -> Iterator[Finding]:
    try:
        hello, status = call_if_running("hello"), call_if_running("status")
    except Unavailable as error:
        lock = quote(location.lock_path(location.socket_path()))
        yield Finding(FAULT, str(error), f"`fuser {lock}` names the process; end it")
        return
    if not (hello and status):
        if os.environ.get("RCD_AUTOSTART") == "0":
            yield Finding(NOTE, "none runs, and RCD_AUTOSTART=0", "run `rcd serve`")
        else:
            yield Finding(OK, f"none runs; the first call starts rcd {__version__}")
        return
    runs, restart = f"rcd {hello['version']} runs as pid {status['pid']}", "then run `rcd stop`"
    if hello["version"] != __version__ or hello["protocol"] != PROTOCOL:
        level = NOTE if hello["protocol"] == PROTOCOL else FAULT
        yield Finding(level, f"{runs}, and this is {__version__}", f"upgrade the older, {restart}")
    elif hello["reinstalled"]:
        yield Finding(NOTE, f"{runs}, but was installed again since", "run `rcd stop`")
    else:
        yield Finding(OK, runs)
    call_if_running("watch")  # which it refuses if it sees other files than this process


def settings() -> Iterator[Finding]:
    path = location.config_path()
    try:
        config.load()
    except BadFile as error:
        yield Finding(FAULT, str(error), "correct the file, then run `rcd stop`")
    else:
        yield Finding(OK, f"{path} is valid" if os.path.exists(path) else "the defaults apply")


def state() -> Iterator[Finding]:
    with suppress(BadFile):
        if config.load().store.url:
            return
    directory = Path(location.state_directory())
    files = sorted(directory.glob("sessions.db*"))
    faults = list(_exposed(*files))
    existing = next(each for each in (directory, *directory.parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        faults.append(Finding(FAULT, f"nothing can be made in {existing}", "set RCD_STATE_DIR"))
    try:
        if files and not (ask("hello") or {}).get("store"):
            ask("list_sessions")
    except StorageError as error:
        faults.append(Finding(FAULT, str(error), "free some space, or move the file away"))
    yield from faults or [Finding(OK, f"sessions are kept privately in {directory}")]


def watches() -> Iterator[Finding]:
    status = ask("status")
    most = int((_INOTIFY / "max_user_watches").read_text())
    used = f"the daemon has {status['watches']:,} watches; " if status else ""
    allowed = f"{used}the kernel allows each user {most:,} watches"
    if most < _ENOUGH_WATCHES or (status and status["watches"] > 0.8 * most):
        yield Finding(NOTE, allowed, _raise("max_user_watches", max(4 * most, 524_288)))
    else:
        yield Finding(OK, allowed)
    try:
        INotify().close()
    except OSError as error:
        mend = _raise("max_user_instances", 1024)
        yield Finding(NOTE, f"no further inotify instance is to be had: {error.strerror}", mend)
    if status and status["overflows"]:
        overflows = f"the queue of events overflowed {status['overflows']:,} times"
        yield Finding(NOTE, overflows, _raise("max_queued_events", 131_072))


def file_systems(paths: list[str]) -> Iterator[Finding]:
    mounts, move = MountTable(), "keep these files on a local file system"
    for path in paths:
        real = Path(os.path.realpath(path))
        kinds = (mounts.by_path.get(str(each)) for each in (real, *real.parents))
        kind = next(filter(None, kinds), "an unknown file system")
        if not real.exists():
            yield Finding(FAULT, f"{path} does not exist", "check the path")
        elif kind in LOCAL_FILE_SYSTEMS:
            yield Finding(OK, f"{real} is on {kind}, which is watched")
        else:
            yield Finding(NOTE, f"{real} is on {kind}, so every call checks it by stat", move)
    for each in (ask("status") or {}).get("degraded", ()):
        mend = "remove that cause for quicker calls; the answers are fresh either way"
        yield Finding(NOTE, f"the daemon checks {each['path']} by stat: {each['reason']}", mend)


def tokenizers() -> Iterator[Finding]:
    at_hand: list[str] = []
    absent: list[str] = []
    for name in dict.fromkeys(VOCABULARY_OF.values()):
        if name in BUILT_IN:
            COUNTER.count("hello", name)
        (at_hand if name in BUILT_IN or vocabularies.is_at_hand(name) else absent).append(name)
    yield Finding(OK, f"counted offline: {', '.join(at_hand) or 'none'}")
    if absent:
        mend = f"to use one offline, first run `echo x | rcd tokens --encoding {absent[0]}` online"
        yield Finding(OK, f"downloaded when first used: {', '.join(absent)}", mend)


def ask(method: str) -> Any:
    """None also if the daemon does not answer, which `daemon` reports."""
    try:
        return call_if_running(method, seconds=1)
    except Unavailable:
        return None


def _exposed(*paths: str | Path, bits: int = 0o077) -> Iterator[Finding]:
    for path in filter(os.path.exists, paths):
        found = os.stat(path)
        if found.st_uid != os.geteuid():
            yield Finding(FAULT, f"{path} belongs to uid {found.st_uid}", "have it removed")
        elif found.st_mode & bits:
            yield Finding(FAULT, f"{path} is open to others", f"chmod go= {quote(str(path))}")


def _raise(setting: str, value: int) -> str:
    return f"sudo sysctl fs.inotify.{setting}={value}, and put that in /etc/sysctl.d"
