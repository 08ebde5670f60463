"""`rcd store`."""

import argparse
import time
from contextlib import closing
from pathlib import Path

from rcd_daemon import config
from rcd_daemon.cli.output import add_json_flag, fail, print_json, safe
from rcd_daemon.sessions.store.opening import open_server
from rcd_daemon.sessions.store.sqlite import FILE, SqliteStore
from rcd_protocol import location


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["copy"], help="copy a SQLite file's sessions, notes and reports")
    add("file", nargs="?", type=Path, metavar="FILE", help="(default: this user's sessions.db)")
    add_json_flag(parser)
    parser.epilog = (
        "The server is the one that RCD_STORE or config.toml names. What it has already is left "
        "as it is, so the command is safe to repeat."
    )


def run(args: argparse.Namespace) -> int:
    settings = config.load()
    if not settings.store.url:
        return fail("no server is named; set RCD_STORE, or url under [store] in config.toml", 2)
    path = (args.file or Path(location.state_directory(), FILE)).resolve()
    if not path.is_file():
        return fail(f"{path} is not a file")
    source = SqliteStore(str(path.parent), settings.sessions, time.time, path.name)
    with closing(source), closing(open_server(settings, time.time)) as target:
        from rcd_daemon.sessions.store.copying import copy  # it needs the extra

        counts = copy(source, target)
    if args.json:
        print_json(counts)
    else:
        print(safe(f"copied from {path} to {target.name}"))
        for name in ("sessions", "notes", "tallies"):
            print(f"{name}: {counts[name]:,}")
        print(f"sessions that were there already: {counts['sessions_there']:,}")
    return 0
