"""`rcd explain`."""

import argparse

from rcd_client import Client
from rcd_daemon.cli.output import add_json_flag, print_json, safe
from rcd_daemon.cli.sessions import no_such_session


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    with Client() as rcd:
        report = rcd.session(args.session).explain()
    if not report["exists"]:
        return no_such_session(args.session)
    if args.json:
        print_json(report)
    else:
        print(safe(report["text"]))
    return 0
