"""`rcd install` and `rcd uninstall`."""

import argparse

from rcd_daemon.cli.output import safe
from rcd_daemon.cli.systemd import installer as systemd
from rcd_hosts.agent_zero import installer as agent_zero
from rcd_hosts.pi import installer as pi

# An installer has `configure(parser)` for its own arguments, and `install(args, say)` and
# `uninstall(args, say)`, which raise if they fail.
TARGETS = {
    "systemd": (systemd, "the socket-activated user service"),
    "pi": (pi, "the extension for the Pi coding agent"),
    "agent-zero": (agent_zero, "the Agent Zero plugin"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    targets = parser.add_subparsers(metavar="TARGET", required=True)
    for name, (installer, summary) in TARGETS.items():
        target = targets.add_parser(name, help=summary, description=summary)
        target.set_defaults(installer=installer)
        installer.configure(target)


def run(args: argparse.Namespace) -> int:
    action = args.installer.install if args.command == "install" else args.installer.uninstall
    action(args, lambda message: print(safe(message)))
    return 0
