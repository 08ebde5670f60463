"""What `rcd doctor` checks of a Valkey or Redis server."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from shlex import quote
from typing import Any
from urllib.parse import urlsplit

from rcd_daemon import config
from rcd_daemon.cli.doctor_checks import ask
from rcd_daemon.sessions.store.opening import open_server
from rcd_hosts.installing import FAULT, NOTE, OK, Finding
from rcd_protocol import location
from rcd_protocol.errors import BadFile, StorageError
from rcd_protocol.limits import MEBIBYTE

_OLDEST_SERVER = (7, 0)
_NEARLY_FULL = 0.9
_CLOCK_SECONDS = 30  # by which two clocks may differ, before a cache's age is misjudged


def check() -> Iterator[Finding]:
    try:
        settings = config.load()
    except BadFile:  # the check of the settings reports it
        return
    ours = settings.store.address
    if (theirs := (ask("hello") or {}).get("store", ours)) != ours:
        differs = f"the daemon uses {theirs or 'SQLite'}, and these settings {ours or 'SQLite'}"
        yield Finding(FAULT, differs, "name the store in config.toml, then run `rcd stop`")
    if not ours:
        return
    yield from _password(settings.store.url)
    with closing(open_server(settings, time.time)) as store:
        try:
            faults = list(_judge(facts := store.server_facts(), settings))
            start = time.perf_counter()
            store.notes([])  # which runs the script
        except StorageError as error:
            yield Finding(FAULT, str(error), "check the server, and the URL that names it")
            return
    milliseconds = (time.perf_counter() - start) * 1000
    if all(finding.level != FAULT for finding in faults):
        kind = "Valkey" if "valkey_version" in facts else "Redis"
        server = f"{kind} {facts[f'{kind.lower()}_version']}"
        yield Finding(OK, f"{ours} is {server}, and answered in {milliseconds:.1f} ms")
    yield from faults


def _password(url: str) -> Iterator[Finding]:
    path, has_one = location.config_path(), urlsplit(url).password or "password=" in url
    if has_one and not os.environ.get("RCD_STORE") and os.stat(path).st_mode & 0o044:
        exposed = f"{path} holds the store's password, and is open to others"
        yield Finding(FAULT, exposed, f"chmod go= {quote(path)}")


def _judge(facts: dict[str, Any], settings: config.Config) -> Iterator[Finding]:
    if tuple(map(int, str(facts["redis_version"]).split(".")[:2])) < _OLDEST_SERVER:
        yield Finding(FAULT, "the server is too old", "use Valkey, or Redis 7 or newer")
    most, policy = facts.get("maxmemory", 0), facts.get("maxmemory_policy", "")
    if most and facts["used_memory"] > most * _NEARLY_FULL and policy == "noeviction":
        yield Finding(FAULT, "the server is full, or nearly", "raise its maxmemory")
    elif most and most < 2 * settings.sessions.max_megabytes * MEBIBYTE:
        small = f"the server may take {most >> 20:,} MiB, which sessions could fill"
        yield Finding(NOTE, small, "set [sessions] max_megabytes to half of that")
    if most and policy.startswith("allkeys"):
        evicts = f"under {policy}, the server may evict what rcd knows of all sessions"
        yield Finding(NOTE, evicts, "set its maxmemory-policy to volatile-lru")
    if not (facts.get("aof_enabled") or facts.get("connected_slaves")):
        alone = "the server has no append-only file and no replica, so a crash loses recent pins"
        yield Finding(NOTE, alone, "set `appendonly yes` for it")
    skew = abs(facts["server_time_usec"] / 1e6 - time.time()) if "server_time_usec" in facts else 0
    if skew > _CLOCK_SECONDS:
        clocks = f"the server's clock and this machine's differ by {skew:,.0f} s"
        yield Finding(NOTE, clocks, "keep all machines' clocks in step, as with NTP")
