"""Starting a daemon where none runs."""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence

from rcd_client import locks
from rcd_client.channel import time_left
from rcd_protocol import location
from rcd_protocol.errors import Unavailable


def launch(socket_path: str, command: Sequence[str] | None, deadline: float) -> bool:
    """Start a daemon, or return False if another client is at it. Either way, connect again."""
    locks.make_socket_directory(socket_path)
    starter = locks.acquire(socket_path + ".start")
    try:
        if starter is None or locks.daemon_runs(socket_path):
            time.sleep(min(0.01, time_left(deadline)))
            return False
        if not _start_unit(socket_path, deadline):
            serve = [*(command or _own_command()), "serve", "--detach"]
            failure = _run(serve, socket_path, deadline)
            if failure and not locks.daemon_runs(socket_path):
                raise Unavailable(f"the daemon did not start: {failure}")
        return True
    finally:
        if starter is not None:
            locks.release(starter)


def version_to_launch(command: Sequence[str] | None, deadline: float) -> str:
    """The version of the daemon that `launch` would start; empty if it can start none."""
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
        and not _run(["systemctl", "--user", "restart", "rcd.socket"], socket_path, deadline)
    )


def _own_command() -> list[str]:
    if importlib.util.find_spec("rcd_daemon"):
        return [sys.executable, "-P", "-m", "rcd_daemon"]
    if program := shutil.which("rcd"):
        return [program]
    raise Unavailable("no daemon runs, and the rcd command is not on PATH")


def _run(command: list[str], socket_path: str, deadline: float) -> str | None:
    """Why the command failed, or None."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | {"RCD_SOCKET": socket_path},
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
