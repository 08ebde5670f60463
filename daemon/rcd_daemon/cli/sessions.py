"""`rcd sessions`."""

import argparse
import time
from typing import Any

from rcd_client import Client
from rcd_daemon.cli.inputs import whole_number
from rcd_daemon.cli.output import add_json_flag, fail, print_json, safe
from rcd_daemon.cli.tables import format_table, room_beside

_ACTIONS = {
    "list": "list all sessions (the default)",
    "show": "show a session's totals and turns",
    "reset": "drop its statistics, and what was learned of its endpoints",
    "forget": "erase it, with its text",
    "disable": "pass its requests through unchanged",
    "enable": "undo disable",
}
_DONE = {"reset": "reset", "forget": "forgotten", "disable": "disabled", "enable": "enabled"}
_FIGURES = (">Read", ">Written", ">Uncached", ">Avoidable", ">Hit rate")
_NARROWEST_BAR, _WIDEST_BAR = 4, 24


def configure(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary)
        if name != "list":
            action.add_argument("session", metavar="SESSION")
        # Left unset unless given, so that `--json` before the action counts too.
        action.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )
        if name == "show":
            action.add_argument(
                "--last", type=whole_number, metavar="N", help="only the last N turns"
            )


def run(args: argparse.Namespace) -> int:
    with Client() as rcd:
        if args.action in (None, "list"):
            (print_json if args.json else _print_list)(rcd.list_sessions())
            return 0
        chat = rcd.session(args.session)
        if args.action == "show":
            stats = chat.stats(last=args.last)
            if not stats["exists"]:
                return no_such_session(args.session)
            (print_json if args.json else _print_session)(stats)
            return 0
        # A damaged session cannot be read, but can be forgotten.
        exists = chat.forget() if args.action == "forget" else chat.stats(last=0)["exists"]
        if not exists:
            return no_such_session(args.session)
        if args.action != "forget":
            getattr(chat, args.action)()
    if args.json:
        print_json({"session": args.session, _DONE[args.action]: True})
    else:
        print(f"{safe(args.session)}: {_DONE[args.action]}")
    return 0


def no_such_session(name: str, status: int = 1) -> int:
    return fail(f"no session is named {name!r}; `rcd sessions` lists them", status)


def percent(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.1%}"


def _figures(row: dict[str, Any]) -> list[object]:
    counts = [row[name] for name in ("cache_read", "cache_write", "uncached", "avoidable")]
    return [*("" if row["hit_rate"] is None else n for n in counts), percent(row["hit_rate"])]


def _print_list(sessions: list[dict[str, Any]]) -> None:
    if not sessions:
        print("no sessions")
        return
    rows = [
        [
            row["session"] + ("" if row["enabled"] else " (disabled)"),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(row["used"])),
            row["turns"],
            *_figures(row),
        ]
        for row in sessions
    ]
    print(format_table(("Session", "Last used", ">Turns", *_FIGURES), rows))


def _print_session(stats: dict[str, Any]) -> None:
    count, turns = stats["turns"], stats["per_turn"]
    state = "" if stats["enabled"] else " (disabled)"
    print(f"{safe(stats['session'])}{state}: {count:,} {'turn' if count == 1 else 'turns'}")
    if not count:
        print("A turn is a request whose usage was recorded, by `wrap` or `record_usage`.")
        return
    columns = [">Turn", *_FIGURES, "Miss"]
    rows = [[turn["turn"], *_figures(turn), turn["cause"] or ""] for turn in turns]
    rows.append(["all", *_figures(stats), ""])
    width = min(room_beside(columns, rows), _WIDEST_BAR)
    largest = max((t["prompt_tokens"] for t in turns if t["hit_rate"] is not None), default=0)
    if width < _NARROWEST_BAR or not largest:
        print(format_table(columns, rows))
        return
    bars = [*(_bar(turn, width / largest) for turn in turns), ""]
    print(format_table([*columns, ""], [[*row, bar] for row, bar in zip(rows, bars, strict=True)]))
    print(safe("█ read  ▒ written  ░ uncached"))


def _bar(turn: dict[str, Any], scale: float) -> str:
    if turn["hit_rate"] is None:
        return ""
    read: int = round(turn["cache_read"] * scale)
    cached: int = round((turn["cache_read"] + turn["cache_write"]) * scale)
    whole: int = round(turn["prompt_tokens"] * scale)
    return "█" * read + "▒" * (cached - read) + "░" * (whole - cached)
