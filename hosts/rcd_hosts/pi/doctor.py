"""What `rcd doctor` checks of the extension."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from rcd_hosts.installing import FAULT, NOTE, OK, Finding, is_copy
from rcd_hosts.pi.installer import SOURCE, extension_folder, own_files


def check(args: argparse.Namespace) -> Iterator[Finding]:
    folder = extension_folder(args)
    install = f"run `rcd install pi --agent-dir {quote(str(folder.parents[1]))}`"
    if not (files := own_files(folder)):
        yield Finding(OK, f"the extension is not installed in {folder.parent}")
    elif missing := sorted(name for name in files if not (folder / name).is_file()):
        yield Finding(FAULT, f"{folder / missing[0]} is missing", install)
    elif not os.access(python := _first_word(folder / "command.json"), os.X_OK):
        yield Finding(FAULT, f"the extension starts rcd with {python!r}, which is gone", install)
    elif not is_copy(SOURCE, folder, "*.ts"):
        yield Finding(NOTE, f"{folder} is not this release's extension", install)
    else:
        yield Finding(OK, f"the extension in {folder} is current")


def _first_word(command_file: Path) -> str:
    try:
        return str(json.loads(command_file.read_bytes())[0])
    except (ValueError, LookupError, TypeError):
        return ""
