"""`rcd skills`."""

import argparse
import os
import textwrap

from rcd_client import Client, Problem, Skill
from rcd_daemon.cli.output import add_json_flag, fail, print_exactly, print_json, warn
from rcd_daemon.cli.tables import format_table

_DESCRIPTION_WIDTH = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "roots",
        nargs="+",
        metavar="ROOT",
        help="a folder with SKILL.md files under it; of one name, the first skill wins",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--prompt",
        nargs="?",
        const="lines",
        choices=("lines", "names", "xml"),
        help="print the catalog that a model gets (default: lines)",
    )
    add_json_flag(form)


def run(args: argparse.Namespace) -> int:
    if not any(map(os.path.isdir, args.roots)):
        return fail(f"no such directory: {', '.join(args.roots)}")
    with Client() as rcd:
        skills, problems = rcd.list_skills(args.roots)
        if args.json:
            print_json(
                {
                    "skills": [skill._asdict() for skill in skills],
                    "problems": [problem._asdict() for problem in problems],
                }
            )
        elif args.prompt:
            print_exactly(rcd.skills_prompt(args.roots, style=args.prompt))
        elif skills:
            print(format_table(("name", "description"), [*map(_row, skills)], ends_in_prose=True))
        else:
            print("no skills")
    warn_of_skipped(args.roots, [] if args.json else problems)
    return 0


def warn_of_skipped(roots: list[str], problems: list[Problem]) -> None:
    absent = [(root, "no such directory") for root in roots if not os.path.lexists(root)]
    for path, reason in (*absent, *problems):
        warn(f"skipped {path}: {reason}")


def _row(skill: Skill) -> tuple[str, str]:
    name = f"{skill.name} (hidden)" if skill.hidden else skill.name
    return name, textwrap.shorten(skill.description, _DESCRIPTION_WIDTH)
