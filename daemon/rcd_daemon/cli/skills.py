"""`rcd skills`."""

import argparse
import os
import sys
import textwrap

from rcd_client import Client
from rcd_daemon.cli.output import add_json_flag, print_exactly, print_json, print_table, safe

_DESCRIPTION_WIDTH = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "roots", nargs="+", metavar="ROOT", help="of one name, the first skill wins"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--prompt", choices=("lines", "names", "xml"), help="print the catalog")
    add_json_flag(form)


def run(args: argparse.Namespace) -> int:
    with Client() as rcd:
        skills, problems = rcd.list_skills(args.roots)
        if args.json:
            print_json(
                {
                    "skills": [skill._asdict() for skill in skills],
                    "problems": [problem._asdict() for problem in problems],
                }
            )
            return 0
        if args.prompt:
            print_exactly(rcd.skills_prompt(args.roots, style=args.prompt))
        else:
            rows = ((s.name, textwrap.shorten(s.description, _DESCRIPTION_WIDTH)) for s in skills)
            print_table(("name", "description"), rows)
    absent = [(root, "no such directory") for root in args.roots if not os.path.lexists(root)]
    for path, reason in (*absent, *problems):
        print(safe(f"skipped {path}: {reason}"), file=sys.stderr)
    return 0
