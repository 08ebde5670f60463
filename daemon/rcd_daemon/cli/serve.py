"""`rcd serve`: take the socket's lock, bind it, and run the daemon."""

import argparse
import logging
import os
import socket
import stat
import sys

from rcd_client import locks
from rcd_daemon import config
from rcd_daemon.cli.output import safe
from rcd_daemon.server import server, systemd
from rcd_daemon.server.services import Services
from rcd_protocol import limits, location
from rcd_protocol.errors import Unavailable

# Long enough for a daemon that is stopping, or for a client that only tests the lock.
_LOCK_PATIENCE_SECONDS = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detach", action="store_true", help="go to the background, and log beside the socket"
    )


def run(args: argparse.Namespace) -> int:
    os.umask(0o077)
    settings = config.load()
    listener = systemd.inherited_listener()
    path = listener.getsockname() if listener else location.socket_path()
    locks.make_socket_directory(path)
    if locks.acquire(location.lock_path(path), _LOCK_PATIENCE_SECONDS) is None:
        raise Unavailable(f"a daemon already runs at {path}")
    services = Services(settings, path)
    listener = listener or _bind(path)
    if args.detach:
        _detach(path)
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    server.run(listener, services)
    logging.shutdown()
    os._exit(0)  # a normal exit would wait for threads that may be stuck on a dead file server


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


def _bind(path: str) -> socket.socket:
    if os.path.lexists(path):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise Unavailable(f"{path} exists and is not a socket; set RCD_SOCKET to another path")
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                raise Unavailable(f"another program listens at {path}; is rcd.socket active?")
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    os.umask(0o177)
    try:
        listener.bind(path)
    except OSError as error:
        raise Unavailable(f"cannot listen at {path}: {error}") from None
    finally:
        os.umask(0o077)
    listener.listen(limits.CONNECTIONS)
    return listener


def _detach(path: str) -> None:
    """The socket listens already, so the parent's exit tells its caller to connect."""
    log = locks.open_private(location.log_path(path), os.O_WRONLY | os.O_TRUNC | os.O_APPEND)
    os.environ["RCD_STATE_DIR"] = location.state_directory()  # it may be relative
    for inherited in ("NOTIFY_SOCKET", "WATCHDOG_USEC"):  # those are the client's supervisor's
        os.environ.pop(inherited, None)
    sys.stderr.flush()
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((null, 0), (log, 1), (log, 2)):
        os.dup2(source, target)
    os.close(null)
    os.close(log)
