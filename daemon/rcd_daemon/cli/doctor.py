"""`rcd doctor`."""

import argparse
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from rcd_daemon.cli import doctor_checks as checks
from rcd_daemon.cli import doctor_store
from rcd_daemon.cli.output import add_json_flag, print_json, safe
from rcd_daemon.cli.systemd import doctor as units
from rcd_hosts.agent_zero import doctor as agent_zero
from rcd_hosts.installing import FAULT, OK, Finding
from rcd_hosts.pi import doctor as pi
from rcd_hosts.pi import installer as pi_installer
from rcd_protocol.errors import RcdError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", default=[os.curdir], metavar="PATH", help="to be cached (default: .)")
    add("--agent-zero", type=Path, metavar="ROOT", help="check the plugin in this Agent Zero")
    pi_installer.configure(parser)
    add_json_flag(parser)
    parser.epilog = "Changes nothing and starts no daemon. Exits 1 on a fault, but not on a note."


def run(args: argparse.Namespace) -> int:
    subjects: dict[str, Callable[[], Iterator[Finding]]] = {
        "socket": checks.socket,
        "daemon": checks.daemon,
        "config": checks.settings,
        "state": checks.state,
        "store": doctor_store.check,
        "units": units.check,
        "watches": checks.watches,
        "files": partial(checks.file_systems, args.paths),
        "tokens": checks.tokenizers,
        "pi": partial(pi.check, args),
    }
    if args.agent_zero:
        subjects["agent-zero"] = partial(agent_zero.check, args.agent_zero)
    found = [(name, each) for name, check in subjects.items() for each in _findings(check)]
    if args.json:
        print_json([{"check": name, **finding._asdict()} for name, finding in found])
    else:
        for name, (level, message, mend) in found:
            print(f"{level:5}  {name:10}  {safe(message)}")
            if mend:
                print(f"{'':19}{'tip' if level == OK else 'mend'}: {safe(mend)}")
    return int(any(finding.level == FAULT for _, finding in found))


def _findings(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    """What stops one check must not stop the others."""
    try:
        yield from check()
    except RcdError as error:  # these say what to do
        yield Finding(FAULT, str(error))
    except OSError as error:
        yield Finding(FAULT, str(error), "make that file readable, or remove it")
