"""`rcd settings`."""

import argparse
import json
import os

from rcd_client import Client
from rcd_daemon.cli.inputs import json_object
from rcd_daemon.cli.output import add_json_flag, fail, print_json, safe
from rcd_daemon.cli.tables import format_table


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", nargs="?", default=os.curdir, help="holds settings.json and .env (default: .)")
    add("--defaults", metavar="FILE", help="a JSON object of defaults; - is stdin")
    add(
        "--env-prefix", metavar="PREFIX", help="take PREFIX + key from .env, for keys in --defaults"
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if not os.path.isdir(args.directory):
        return fail(f"{args.directory} is not a directory")
    if args.env_prefix is not None and args.defaults is None:
        return fail("--env-prefix needs --defaults, which names the keys to take from .env", 2)
    with Client() as rcd:
        defaults = json_object(args.defaults)
        settings = rcd.get_settings(args.directory, defaults, env_prefix=args.env_prefix)
    if args.json:
        print_json(settings)
    elif settings:
        rows = [(key, json.dumps(value, ensure_ascii=False)) for key, value in settings.items()]
        print(format_table(("key", "value"), rows, ends_in_prose=True))
    else:
        print(safe(f"no settings in {os.path.join(args.directory, 'settings.json')}"))
    return 0
