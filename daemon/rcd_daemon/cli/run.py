"""`rcd run`: a command, with its model calls sent through sessions."""

import argparse
from contextlib import suppress

from rcd_daemon.cli.output import fail, warn
from rcd_daemon.cli.proxy import proxy_class
from rcd_hosts.run.child import end_like, run_child
from rcd_hosts.run.companion import companion


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--observe] [--keep-warm TIME] -- COMMAND ..."
    parser.add_argument("--observe", action="store_true", help="count requests, and change none")
    parser.add_argument(
        "--keep-warm", metavar="TIME", help="pay to keep an idle cache for this long, such as 30m"
    )
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="the agent")
    parser.epilog = "The exit status is the command's. One closing line goes to standard error."


def run(args: argparse.Namespace) -> int:
    command = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not (command and command[0]):
        return fail("give a command, as in `rcd run -- opencode`", 2)
    with companion(command, proxy_class, observe=args.observe, keep_warm=args.keep_warm) as proxy:
        try:
            status = run_child(proxy.launch.command, proxy.launch.env)
        except OSError as error:  # a shell's statuses
            missing = isinstance(error, FileNotFoundError)
            return fail(f"{command[0]}: {error.strerror}", 127 if missing else 126)
        with suppress(OSError, KeyboardInterrupt):  # the terminal has gone, or nobody will wait
            warn(proxy.finish())
    return end_like(status)
