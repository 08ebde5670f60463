"""What a command takes from its arguments, and from the files that they name."""

import argparse
import sys
from pathlib import Path
from typing import Any

from rcd_daemon.formats.json_file import load_json
from rcd_protocol.errors import BadFile


def whole_number(argument: str) -> int:
    if not argument.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {argument!r}")
    return int(argument)


def json_object(path: str | None) -> dict[str, Any]:
    """The object in a JSON file; "-" is standard input."""
    if path is None:
        return {}
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    try:
        loaded = load_json(data.decode("utf-8-sig"), path)
    except UnicodeDecodeError:
        raise BadFile(f"{path}: not valid UTF-8; save it as UTF-8") from None
    if not isinstance(loaded, dict):
        raise BadFile(f"{path}: expected a JSON object")
    return loaded
