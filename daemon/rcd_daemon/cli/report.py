"""`rcd report`."""

import argparse
import textwrap
from pathlib import Path
from typing import Any

from rcd_client import Client
from rcd_daemon.cli import report_words as words
from rcd_daemon.cli.output import add_json_flag, print_json, safe
from rcd_daemon.cli.tables import format_table
from rcd_protocol.methods.sessions import GROUPINGS

_ROWS = 40
_WIDTH = 80
_SECONDS = 60  # a store on another machine may have a year of sums to send


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since", default="7d", metavar="TIME", help="as 12h, 2027-01-31 or all; default: 7d"
    )
    parser.add_argument("--by", choices=GROUPINGS, default="agent", help="default: agent")
    form = parser.add_mutually_exclusive_group()
    add_json_flag(form)
    form.add_argument("--html", metavar="FILE", help="write one page that needs no other file")
    parser.epilog = words.ESTIMATES


def run(args: argparse.Namespace) -> int:
    with Client(timeout=_SECONDS) as rcd:
        report = rcd.report(args.since, args.by)
    for group in (report["total"], *report["groups"]):  # a daemon of 0.2.0 does not say these
        group.setdefault("observed_turns", 0)
        group.setdefault("observed_spent", 0)
    for cause in report["causes"]:
        cause.setdefault("avoidable_cost", cause["cost"] * cause["avoidable"])
    if args.json:
        print_json(report)
    elif args.html is not None:
        from rcd_daemon.cli.report_page import page

        Path(args.html).write_text(page(report), "utf-8", "backslashreplace")
    elif not report["total"]["turns"]:
        print(words.NOTHING)
    else:
        print("\n\n".join(filter(None, _paragraphs(report))))
    return 0


def _paragraphs(report: dict[str, Any]) -> list[str]:
    groups, by = report["groups"], report["by"]
    shown = groups[-_ROWS:] if by == "day" else groups[:_ROWS]
    rows = [words.cells(group, report) for group in shown]
    table = format_table([by.capitalize(), *(f">{title}" for title in words.titles(report))], rows)
    if len(shown) < len(groups):
        table += f"\nand {len(groups) - len(shown):,} more, which --json and --html list"
    causes = [words.cause_cells(cause) for cause in report["causes"]]
    return [
        _wrapped(f"{words.period(report)}, {words.summary(report['total'])}"),
        table,
        format_table(("Cache misses", ">Tokens", ">Cost", ">Avoidable"), causes) if causes else "",
        *map(_advice, report["advice"]),
        _wrapped(" ".join([*words.caveats(report), words.ESTIMATES])),
    ]


def _advice(piece: dict[str, Any]) -> str:
    whose = f" for {piece['agent']}" if piece["agent"] else ""
    lines = [
        safe(f"To save {words.saving(piece)}{whose}:"),
        _wrapped(piece["text"], "  "),
    ]
    if piece["config"]:
        lines += ["  Or in config.toml:", textwrap.indent(safe(piece["config"]), "    ")]
    return "\n".join(lines)


def _wrapped(text: str, indent: str = "") -> str:
    """An option is never broken, since it is there to be copied."""
    return textwrap.fill(
        safe(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
