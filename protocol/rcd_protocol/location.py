"""Where the socket, the state and the settings are."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from rcd_protocol.errors import Unavailable

# In the environment of a daemon that a client starts: that client's record of itself.
STARTER_VARIABLE = "RCD_STARTER"


def require_linux() -> None:
    if sys.platform != "linux":
        raise Unavailable(f"rcd runs only on Linux, and this system is {sys.platform}")


def default_socket_path() -> str:
    if sys.platform != "linux":  # a client can be made anywhere, and its calls then say why not
        return os.devnull
    uid = os.geteuid()
    # cron and su leave the variable unset, but should still find the session's daemon.
    for runtime in (os.environ.get("XDG_RUNTIME_DIR", ""), f"/run/user/{uid}"):
        if os.path.isabs(runtime) and os.access(runtime, os.W_OK) and _is_own(runtime):
            return os.path.join(runtime, "rcd", "rcd.sock")
    return f"/tmp/rcd-{uid}/rcd.sock"


def _is_own(directory: str) -> bool:
    """After su, root has another user's variable, and must not take that user's socket."""
    return os.stat(directory).st_uid == os.geteuid()


def socket_path() -> str:
    return os.path.abspath(os.environ.get("RCD_SOCKET") or default_socket_path())


def lock_path(socket: str) -> str:
    """The file that the daemon of this socket keeps locked for as long as it runs."""
    return socket + ".lock"


def start_lock_path(socket: str) -> str:
    """The file that a client keeps locked while it starts or replaces the daemon."""
    return socket + ".start"


def log_path(socket: str) -> str:
    """Where a daemon that runs in the background writes its log."""
    return socket + ".log"


def state_directory() -> str:
    default = os.path.join(xdg_home("XDG_STATE_HOME", ".local/state"), "rcd")
    return os.path.abspath(os.environ.get("RCD_STATE_DIR") or default)


def config_path() -> str:
    return os.path.join(xdg_home("XDG_CONFIG_HOME", ".config"), "rcd", "config.toml")


def unit_directory() -> str:
    return os.path.join(xdg_home("XDG_CONFIG_HOME", ".config"), "systemd", "user")


def xdg_home(variable: str, default: str) -> str:
    """A service that drops privileges keeps the variables of a user whose folders it cannot use."""
    access = os.X_OK if variable == "XDG_CONFIG_HOME" else os.X_OK | os.W_OK
    if os.path.isabs(value := os.environ.get(variable, "")) and _is_usable(value, access):
        return value
    folders = (os.path.join(home, default) for home in _homes() if os.path.isabs(home))
    usable = (folder for folder in folders if _is_usable(folder, access))
    return next(usable, os.path.join("/nonexistent", default))


def _homes() -> Iterator[str]:
    yield os.path.expanduser("~")
    import pwd

    with suppress(KeyError):
        yield pwd.getpwuid(os.geteuid()).pw_dir
    beside_socket = os.path.dirname(socket_path())
    with suppress(OSError):
        found = os.lstat(beside_socket)
        if found.st_uid == os.geteuid() and not found.st_mode & 0o022:
            yield beside_socket


def _is_usable(folder: str, access: int) -> bool:
    """A folder of this user's own always counts, so that a fault in it is reported."""
    nearest = os.path.join(folder, "rcd")
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    return os.access(nearest, access, effective_ids=True) or _is_own(nearest)
