"""`rcd install` and `rcd uninstall`."""

import argparse
import importlib

# A target's module in `installers` has `configure(parser)` for its own arguments, and
# `install(args)` and `uninstall(args)`, which return the exit status.
TARGETS = {
    "systemd": ("systemd", "the socket-activated user service"),
    "pi": ("pi", "the extension for the Pi coding agent"),
    "agent-zero": ("agent_zero", "the Agent Zero plugin"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    targets = parser.add_subparsers(metavar="TARGET", required=True)
    for name, (module, summary) in TARGETS.items():
        installer = importlib.import_module(f"rcd_daemon.cli.installers.{module}")
        target = targets.add_parser(name, help=summary, description=summary)
        target.set_defaults(installer=installer)
        installer.configure(target)


def run(args: argparse.Namespace) -> int:
    action = args.installer.install if args.command == "install" else args.installer.uninstall
    status: int = action(args)
    return status
