"""`rcd clear`."""

import argparse

from rcd_daemon.cli.output import add_json_flag, print_json, safe
from rcd_daemon.cli.running import call_if_running, not_running


def configure(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)
    parser.epilog = "An edit needs no clearing: the next call sees it. Sessions are not touched."


def run(args: argparse.Namespace) -> int:
    dropped = call_if_running("clear")
    if args.json:
        print_json({"dropped": dropped or 0})
    else:
        print(safe(not_running()) if dropped is None else f"results dropped: {dropped}")
    return 0
