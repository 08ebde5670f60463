"""When a client should replace the daemon that it finds.

A daemon inherits the sandbox and the hard limits of the client that starts it, and cannot shed
them. So it carries a record of that client, and gives way to one that would start a better daemon.
"""

import os
from contextlib import suppress
from typing import Any

from rcd_protocol import limits
from rcd_protocol.view import View, shares_view, view_of

_OVERRIDES_PERMISSIONS = 0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH


def own_record() -> str:
    import json

    return json.dumps({"place": _place(), "freedom": _freedom()})


def is_better_placed(hello: dict[str, Any], sees_daemon: bool, was_refused: bool) -> bool:
    """Whether this process should take a daemon's place, given what its starter handed down."""
    if not hello.get("starter") or hello["view"] == View.FIXED:
        return False
    import json

    starter = json.loads(hello["starter"])
    if hello["view"] == View.SAME:
        # Only if better in something and worse in nothing. Otherwise two clients could go on
        # replacing each other's daemon.
        own, theirs = _freedom(), starter["freedom"]
        gains: list[int] = [own[name] - theirs[name] for name in own.keys() & theirs.keys()]
        return min(gains) >= 0 and max(gains) > 0
    # A process like this one started it, so `command` would put the next one in the sandbox too.
    if starter["place"] == _place():
        return False
    if hello["view"] == View.DESERTED:
        return True
    # A daemon outside could not serve the sandbox's file calls. So the one inside stays until it
    # has refused this process.
    is_outside = sees_daemon and shares_view(1)
    return was_refused and (is_outside or hello["view"] == View.IDLE)


def _place() -> list[str | None]:
    with suppress(OSError):
        return [view_of("self"), os.readlink("/proc/self/ns/pid")]
    return []


def _freedom() -> dict[str, int]:
    """The limits that a child would inherit and could not raise. In each, more is better."""
    import resource

    def hard_limit(name: str, enough: int = 1 << 63) -> int:
        _, limit = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
        return enough if limit == resource.RLIM_INFINITY else min(limit, enough)

    status = {fields[0]: fields[1] for fields in _table("status") if len(fields) > 1}
    users = sum(int(count) for _, _, count in _table("uid_map"))
    overrides = int(status.get(b"CapEff:", b"0"), 16) & _OVERRIDES_PERMISSIONS
    return {
        **{name: hard_limit(name) for name in ("AS", "CPU", "DATA", "FSIZE")},
        # Logins, cron and services differ in these, far above what the daemon needs.
        "NOFILE": hard_limit("NOFILE", enough=limits.CONNECTIONS),
        "NPROC": hard_limit("NPROC", enough=4096),
        "STACK": hard_limit("STACK", enough=8 * limits.MEBIBYTE),
        "priority": -max(os.getpriority(os.PRIO_PROCESS, 0), 0),
        "processors": len(os.sched_getaffinity(0)),
        "groups": len(os.getgroups()),
        "users": users,  # a user namespace maps fewer
        "others' files": users - 1 if overrides else 0,
        "system calls": -int(status.get(b"Seccomp_filters:", 0)),
        # Landlock does not show in /proc, but an unprivileged process must set this flag to use it.
        "privileges": -int(status.get(b"NoNewPrivs:", 1)),
    }


def _table(name: str) -> list[list[bytes]]:
    with suppress(OSError), open(f"/proc/self/{name}", "rb") as table:  # a sandbox may hide it
        return [line.split() for line in table]
    return []
