"""`rcd guard`."""

import argparse
from typing import Any

from rcd_client import Client
from rcd_daemon.cli.inputs import whole_number
from rcd_daemon.cli.output import add_json_flag, fail, print_json, safe
from rcd_daemon.cli.sessions import no_such_session, percent
from rcd_protocol.errors import RcdError

_DEFAULT_RATE = 0.9
_CANNOT_TELL = 2
_ALLOWED_LOSS = 0.02


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sessions", nargs="*", metavar="SESSION", help="default: all with turns")
    parser.add_argument(
        "--min-hit-rate",
        "--threshold",
        type=_rate,
        metavar="RATE",
        help="as 0.9, 90 or 90%%; default: 90%%, unless --max-avoidable is given",
    )
    parser.add_argument(
        "--max-avoidable",
        type=whole_number,
        metavar="TOKENS",
        help="fail a session with more avoidable missed tokens than this",
    )
    add_json_flag(parser)
    parser.epilog = (
        "Exits 1 if a session fails, or if rcd made these sessions' input over 2% dearer. Exits 2 "
        "if it cannot tell: a session is missing or has no reported usage, or the daemon cannot "
        "be asked."
    )


def _rate(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        raise argparse.ArgumentTypeError("give a rate such as 0.9 or 90%")
    return number / 100 if number > 1 or text.endswith("%") else number


def run(args: argparse.Namespace) -> int:
    if args.min_hit_rate is None and args.max_avoidable is None:
        args.min_hit_rate = _DEFAULT_RATE
    try:
        with Client() as rcd:
            known = {row["session"]: row for row in rcd.list_sessions()}
    except RcdError as error:
        return fail(str(error), _CANNOT_TELL)
    for name in args.sessions:
        if name not in known:
            return no_such_session(name, _CANNOT_TELL)
    rows = [known[name] for name in args.sessions] or [r for r in known.values() if r["turns"]]
    if not rows:
        return fail("no session has any turns to check", _CANNOT_TELL)
    # One session pays to write what the next one reads, so only their sum can be a loss.
    is_loss = _loss(rows) > _ALLOWED_LOSS
    verdicts: list[dict[str, Any]] = [
        row | {"problems": _problems(row, args, is_loss)} for row in rows
    ]
    if args.json:
        print_json(verdicts)
    else:
        for row in verdicts:
            passed = f"ok, hit rate {percent(row['hit_rate'])}, {row['avoidable']:,} avoidable"
            print(f"{safe(row['session'])}: {'; '.join(row['problems']) or passed}")
    failed = [row for row in verdicts if row["problems"]]
    if any(row["hit_rate"] is not None for row in failed):
        return 1
    return _CANNOT_TELL if failed else 0


def _loss(rows: list[dict[str, Any]]) -> float:
    """By what share rcd raised the cost of these sessions' input."""
    bare: int = sum(row["input_cost_without_rcd"] for row in rows)
    spent: int = sum(row["input_cost"] for row in rows)
    return spent / bare - 1 if bare else 0


def _problems(row: dict[str, Any], args: argparse.Namespace, is_loss: bool) -> list[str]:
    if row["hit_rate"] is None:
        return ["the provider reported no cache usage"]
    problems = []
    if args.min_hit_rate is not None and row["hit_rate"] < args.min_hit_rate:
        problems.append(
            f"hit rate {percent(row['hit_rate'])} is below {percent(args.min_hit_rate)}"
        )
    if args.max_avoidable is not None and row["avoidable"] > args.max_avoidable:
        problems.append(
            f"{row['avoidable']:,} avoidable missed tokens is over {args.max_avoidable:,}"
        )
    if is_loss and (loss := _loss([row])) > _ALLOWED_LOSS:
        problems.append(f"its input cost {percent(loss)} more than it would have without rcd")
    return problems
