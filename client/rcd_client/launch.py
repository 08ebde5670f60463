"""Starting a daemon where none runs."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rcd_client import locks, succession
from rcd_client.channel import time_left
from rcd_protocol import location
from rcd_protocol.errors import Unavailable


def launch(socket_path: str, command: Sequence[str] | None, deadline: float) -> bool:
    """Start a daemon, or return False if another client is at it. Either way, connect again."""
    with sole_starter(socket_path) as is_sole:
        return is_sole and start(socket_path, command, deadline, {})


@contextmanager
def sole_starter(socket_path: str, patience: float = 0) -> Iterator[bool]:
    """Keeps other clients from starting a daemon. Gives False if one of them is at it."""
    locks.make_socket_directory(socket_path)
    lock = locks.acquire(location.start_lock_path(socket_path), patience)
    try:
        yield lock is not None
    finally:
        if lock is not None:
            locks.release(lock)


def start(
    socket_path: str, command: Sequence[str] | None, deadline: float, settings: dict[str, str]
) -> bool:
    """For the sole starter. False if a daemon is still starting or stopping."""
    if locks.daemon_runs(socket_path):
        return False
    if not _start_unit(socket_path, deadline):
        own = {"RCD_SOCKET": socket_path, location.STARTER_VARIABLE: succession.own_record()}
        serve = [*(command or _own_command()), "serve", "--detach"]
        failure = _run(serve, settings | own, deadline)
        if failure and not locks.daemon_runs(socket_path):
            raise Unavailable(f"the daemon did not start: {failure}")
    return True


def settings_of(pid: int) -> dict[str, str]:
    """A daemon's own variables. Its successor needs them to find the same sessions."""
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
        entries = os.fsdecode(environment.read()).split("\0")
        return dict(entry.split("=", 1) for entry in entries if entry.startswith("RCD_"))
    return {}


def version_to_launch(socket_path: str, command: Sequence[str] | None, deadline: float) -> str:
    """The version of the daemon that `launch` would start; empty if it can start none."""
    if not os.access(location.lock_path(socket_path), os.W_OK, effective_ids=True):
        return ""  # the socket alone is mounted here, or its folder is read-only
    try:
        done = subprocess.run(
            [*(command or _own_command()), "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=time_left(deadline),
        )
    except (OSError, Unavailable, subprocess.TimeoutExpired):
        return ""
    return done.stdout.strip().rpartition(" ")[2]


def _start_unit(socket_path: str, deadline: float) -> bool:
    return (
        socket_path == location.default_socket_path()
        and os.path.exists(os.path.join(location.unit_directory(), "rcd.socket"))
        and not _run(["systemctl", "--user", "restart", "rcd.socket"], {}, deadline)
    )


def _own_command() -> list[str]:
    if importlib.util.find_spec("rcd_daemon") and os.path.exists(sys.executable):
        return [sys.executable, "-P", "-m", "rcd_daemon"]
    if program := shutil.which("rcd"):
        return [program]
    raise Unavailable("no daemon runs, and the rcd command is not on PATH")


def _run(command: list[str], variables: dict[str, str], deadline: float) -> str | None:
    """Why the command failed, or None."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | variables,
            errors="replace",
            timeout=time_left(deadline),
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except (FileNotFoundError, PermissionError) as error:
        return f"{command[0]}: {error.strerror}"
    if done.returncode == 0:
        return None
    last_line = done.stderr.strip().rpartition("\n")[2]
    return last_line.removeprefix("rcd: ") or f"exit status {done.returncode}"
