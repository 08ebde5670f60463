"""`rcd stop`."""

import argparse
import os
import select
from contextlib import suppress

from rcd_daemon.cli.output import fail
from rcd_daemon.cli.running import call_if_running, not_running

_PATIENCE_SECONDS = 15


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Requests in flight are answered first. The next call starts a new daemon."


def run(args: argparse.Namespace) -> int:
    pid = call_if_running("stop")
    if pid is None:
        print(not_running())
        return 0
    with suppress(ProcessLookupError):
        exited, _, _ = select.select([os.pidfd_open(pid)], [], [], _PATIENCE_SECONDS)
        if not exited:
            return fail(f"the daemon (pid {pid}) has not stopped after {_PATIENCE_SECONDS} s")
    print(f"stopped the daemon (pid {pid})")
    return 0
