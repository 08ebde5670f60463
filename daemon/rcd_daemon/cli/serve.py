"""`rcd serve`: take the socket's lock, bind it, and run the daemon."""

import argparse
import errno
import os
import re
import resource
import signal
import socket
import stat
import sys

from rcd_client import locks
from rcd_daemon.cli.output import safe
from rcd_protocol import limits, location
from rcd_protocol.errors import Unavailable

# Long enough for a daemon that is stopping, or for a client that only tests the lock.
_LOCK_PATIENCE_SECONDS = 1
_FEWEST_DESCRIPTORS = 64
_STACK_BYTES = 8 * limits.MEBIBYTE

# What a detached daemon keeps of its starter's environment, which may well hold API keys: where
# things are, and how to download a vocabulary.
_PATH_VARIABLES = ("RCD_SOCKET", "RCD_STATE_DIR", "TIKTOKEN_CACHE_DIR", "SSL_CERT_FILE")
_KEPT_VARIABLES = re.compile(
    r"RCD_\w+|XDG_(\w+_HOME|RUNTIME_DIR)|HOME|TZ|LD_LIBRARY_PATH|SSL_CERT_DIR|(?i:(https?|no)_proxy)"
    r"|PYTHON(HOME|PATH|USERBASE|NOUSERSITE|DONTWRITEBYTECODE|PYCACHEPREFIX)"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detach", action="store_true", help="go to the background, and log beside the socket"
    )
    parser.add_argument("--afresh", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    location.require_linux()
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors < _FEWEST_DESCRIPTORS:
        raise Unavailable(
            f"the daemon needs {_FEWEST_DESCRIPTORS} open files, and `ulimit -Hn` is {descriptors}"
        )
    if args.detach and not args.afresh:
        _start_afresh()
    # Not before: the process would load all of this twice.
    from rcd_daemon import config
    from rcd_daemon.server import logs, server, systemd
    from rcd_daemon.server.services import Services

    os.umask(0o077)
    listener = systemd.inherited_listener()
    path = listener.getsockname() if listener else location.socket_path()
    locks.make_socket_directory(path)
    settings = config.load()
    if locks.acquire(location.lock_path(path), _LOCK_PATIENCE_SECONDS) is None:
        raise Unavailable(f"a daemon already runs at {path}")
    services = Services(settings, path, is_supervised=listener is not None)
    listener = listener or _bind(path)
    if args.detach:
        _detach(path)
    logs.start(owns_file=args.detach, escape=safe)
    server.run(listener, services)
    os._exit(0)  # a normal exit would wait for threads that may be stuck on a dead file server


def _start_afresh() -> None:
    """Shed what was inherited. Only an exec takes variables out of /proc/PID/environ."""
    kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.fullmatch(name)}
    kept |= {v: os.path.abspath(os.environ[v]) for v in _PATH_VARIABLES if os.environ.get(v)}
    for kind in ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC"):
        limit = getattr(resource, f"RLIMIT_{kind}")
        resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    # A thread's stack is as large as this limit, so the most is not the best.
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    stack = _STACK_BYTES if most == resource.RLIM_INFINITY else min(most, _STACK_BYTES)
    resource.setrlimit(resource.RLIMIT_STACK, (stack, most))
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    command = [sys.executable, "-Xutf8", *sys.orig_argv[1:], "--afresh"]
    os.execve(sys.executable, command, kept)


def _bind(path: str) -> socket.socket:
    if os.path.lexists(path):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise Unavailable(f"{path} exists and is not a socket; set RCD_SOCKET to another path")
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            if probe.connect_ex(path) in (0, errno.EAGAIN):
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
    log = locks.open_private(location.log_path(path), os.O_WRONLY | os.O_APPEND)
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
