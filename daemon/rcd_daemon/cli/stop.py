"""`rcd stop`."""

import argparse
import os
import time

from rcd_client import locks
from rcd_daemon.cli.output import fail
from rcd_daemon.cli.running import call_if_running, not_running
from rcd_protocol import location

_PATIENCE_SECONDS = 15


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Requests in flight are answered first. The next call starts a new daemon."


def run(args: argparse.Namespace) -> int:
    pid = call_if_running("stop")
    if pid is None:
        print(not_running())
        return 0
    give_up = time.monotonic() + _PATIENCE_SECONDS
    # A client may start the next daemon at once, so the lock alone does not tell.
    while locks.daemon_runs(location.socket_path()) and os.path.exists(f"/proc/{pid}/exe"):
        if time.monotonic() > give_up:
            return fail(f"the daemon (pid {pid}) has not stopped after {_PATIENCE_SECONDS} s")
        time.sleep(0.005)
    print(f"stopped the daemon (pid {pid})")
    return 0
