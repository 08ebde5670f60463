"""`rcd install systemd`: the socket-activated user service."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from rcd_client import locks
from rcd_daemon.cli import stop
from rcd_hosts.installing import Say
from rcd_protocol import location
from rcd_protocol.errors import BadFile, Unavailable

UNITS = ("rcd.socket", "rcd.service")
_MARK = "# Written by `rcd install systemd`. Make changes with `systemctl --user edit`.\n"

# A unit does not get the shell's variables. Without these, the service would not find the sessions
# and settings that a daemon started from the shell has been using.
_PATH_VARIABLES = (
    *("RCD_STATE_DIR", "TIKTOKEN_CACHE_DIR"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"),
)
_OTHER_VARIABLES = ("RCD_INOTIFY", "RCD_TOKENIZER")
_SYSTEMCTL_SECONDS = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Sessions and settings are not touched."


def install(args: argparse.Namespace, say: Say) -> None:
    for path in _own_unit_paths():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(unit_text(path.name, sys.executable), "utf-8")
        draft.replace(path)
        say(f"wrote {path}")
    if failure := systemctl("daemon-reload"):
        say(
            f"The units are not enabled, because the user's systemd cannot be reached: "
            f"{failure}\nRun `rcd install systemd` again from a login session. "
            "Until then, the first call starts a daemon by itself."
        )
        return
    socket = location.default_socket_path()
    if location.socket_path() != socket:
        say("RCD_SOCKET is set: unset it, or clients will not use the service")
        os.environ["RCD_SOCKET"] = socket
    # systemd would take over its socket, and leave it holding the lock where no one can reach it.
    if locks.daemon_runs(socket) and stop.run(args):
        raise Unavailable("rcd.socket is not enabled, because the running daemon did not stop")
    if failure := systemctl("enable", "--now", "rcd.socket"):
        raise Unavailable(f"cannot enable rcd.socket: {failure}")
    say(f"systemd listens at {socket}, and starts the daemon on the first call")


def uninstall(args: argparse.Namespace, say: Say) -> None:
    installed = [path for path in _own_unit_paths() if path.exists()]
    if not installed:
        say("the units are not installed")
        return
    failure = systemctl("disable", "--now", *(path.name for path in installed))
    Path(location.unit_directory(), "sockets.target.wants", "rcd.socket").unlink(missing_ok=True)
    for path in installed:
        path.unlink()
        say(f"removed {path}")
    if failure := failure or systemctl("daemon-reload"):
        say(
            f"systemd was not told: {failure}\n"
            "If the units are running, stop them with `systemctl --user stop rcd.socket`."
        )


def unit_text(name: str, python: str) -> str:
    """The shipped unit, made to run this interpreter with this environment's settings."""
    text = (Path(__file__).parent / "units" / name).read_text("utf-8")
    settings = {v: os.path.abspath(os.environ[v]) for v in _PATH_VARIABLES if os.environ.get(v)}
    settings |= {v: os.environ[v] for v in _OTHER_VARIABLES if os.environ.get(v)}
    lines = [f"Environment={_quoted(f'{v}={value}')}" for v, value in settings.items()]
    lines.append(f"ExecStart={_program(python)}")
    return _MARK + re.sub(r"(?m)^#.*\nExecStart=\S+", lambda _: "\n".join(lines), text)


def _program(path: str) -> str:
    if re.fullmatch(r"[\w/.+@-]+", path, re.ASCII):
        return path
    # systemd refuses quotes and backslashes in a program's name, and has no way to escape a dollar
    # sign there. It takes them all in an argument.
    return '/bin/sh -c \'exec "$$0" "$$@"\' ' + _quoted(path.replace("$", "$$"))


def _quoted(word: str) -> str:
    """One word of a unit file, as in systemd.syntax(7), with no specifier in it."""
    data = os.fsencode(word).replace(b"%", b"%%")
    escaped = re.sub(rb"""[^ -~]|["'\\]""", lambda byte: b"\\x%02x" % ord(byte[0]), data)
    return f'"{escaped.decode()}"'


def _own_unit_paths() -> list[Path]:
    paths = [Path(location.unit_directory(), name) for name in UNITS]
    for path in paths:
        # A masked unit is a link to /dev/null, and so is not ours either.
        if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
            raise BadFile(f"{path} was not written by rcd, so it is left alone; move it away first")
    return paths


def systemctl(*arguments: str) -> str | None:
    """Why the command failed, or None."""
    try:
        done = subprocess.run(
            ["systemctl", "--user", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SYSTEMCTL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip() or f"exit status {done.returncode}") if done.returncode else None
