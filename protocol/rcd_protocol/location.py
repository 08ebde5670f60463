"""Where the socket, the state and the settings are."""

import os


def default_socket_path() -> str:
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
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(f"~/{default}")
