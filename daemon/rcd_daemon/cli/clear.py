"""`rcd clear`."""

import argparse

from rcd_daemon.cli.running import call_if_running, not_running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "This only frees memory: results are never stale. Sessions are not touched."


def run(args: argparse.Namespace) -> int:
    dropped = call_if_running("clear")
    print(not_running() if dropped is None else f"results dropped: {dropped}")
    return 0
