"""`rcd status`."""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rcd_daemon.cli.output import add_json_flag, fail, print_json, safe
from rcd_daemon.cli.running import call_if_running, not_running
from rcd_daemon.cli.tables import format_table

NOT_RUNNING = 3  # as with systemctl
_REFRESH_SECONDS = 1


def configure(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    add_json_flag(form)
    form.add_argument("--watch", action="store_true", help="refresh every second until Ctrl-C")
    parser.epilog = "These hits are rcd's own. For the provider's prompt cache, see `rcd sessions`."


def run(args: argparse.Namespace) -> int:
    if args.watch:
        return _watch()
    status = call_if_running("status")
    if status is None:
        return fail(not_running(), NOT_RUNNING)
    if args.json:
        print_json(status)
    else:
        print(_view(status))
    return 0


def _watch() -> int:
    with suppress(KeyboardInterrupt):
        if sys.stdout.isatty():
            from rich.live import Live
            from rich.text import Text

            with Live(auto_refresh=False, redirect_stdout=False) as live:
                for view in _views():
                    live.update(Text.from_ansi(view), refresh=True)
        else:  # a live display would print nothing until it ends, and exit 1 on a closed pipe
            for view in _views():
                print(view, end="\n\n", flush=True)
    return 0


def _views() -> Iterator[str]:
    while True:
        yield _view(call_if_running("status"))
        time.sleep(_REFRESH_SECONDS)


def _view(status: dict[str, Any] | None) -> str:
    from datetime import timedelta

    from rich.filesize import decimal

    if status is None:
        return safe(not_running())
    memory = decimal(status["memory"])
    if annex := status.get("annex_memory"):  # an older daemon does not say
        memory += f" ({decimal(annex)} of it for large requests)"
    lines = [
        f"rcd {status['version']}, pid {status['pid']}, "
        f"up {timedelta(seconds=int(status['uptime']))}, at {status['socket']}",
        f"clients: {status['clients']}, memory: {memory}, "
        f"watches: {status['watches']:,}, queue overflows: {status['overflows']}",
        *(f"checked by stat: {each['path']} ({each['reason']})" for each in status["degraded"]),
        "",
    ]
    rows = [
        (name, area["entries"], decimal(area["bytes"]), *_traffic(area))
        for name, area in status["areas"].items()
    ]
    columns = ("area", ">entries", ">size", ">hits", ">misses", ">hit rate", ">invalidations")
    return "\n".join([*map(safe, lines), format_table(columns, rows)])


def _traffic(area: dict[str, int]) -> tuple[int, int, str, int]:
    calls = area["hits"] + area["misses"]
    rate = f"{area['hits'] / calls:.1%}" if calls else "-"
    return area["hits"], area["misses"], rate, area["invalidations"]
