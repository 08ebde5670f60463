"""`rcd start`: what a client does before its first call, for clients in other languages."""

import argparse

from rcd_client import Client
from rcd_daemon.cli.output import print_exactly


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "An installed systemd unit is preferred, and an outdated daemon is replaced. "
        "With RCD_AUTOSTART=0, this only checks that a daemon answers."
    )


def run(args: argparse.Namespace) -> int:
    with Client() as rcd:
        rcd.status()
        print_exactly(rcd.socket_path + "\n")
    return 0
