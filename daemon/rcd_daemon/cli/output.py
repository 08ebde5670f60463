"""Printing. Text from files and prompts must not be able to steer the terminal."""

import argparse
import sys

from rcd_protocol.errors import BadRequest

# Control characters, and those that reverse the direction of the text around them.
_UNSAFE = (*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_VISIBLE = {code: ascii(chr(code))[1:-1] for code in _UNSAFE if chr(code) not in "\n\t"}


def safe(text: object) -> str:
    """The text with its control characters, and what the locale cannot print, spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return str(text).translate(_VISIBLE).encode(encoding, "backslashreplace").decode(encoding)


def add_json_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def print_json(data: object) -> None:
    import json

    print(json.dumps(data, indent=2))


def print_exactly(text: str) -> None:
    """Byte for byte into a pipe or file, and made safe for a terminal."""
    if sys.stdout.isatty():
        print(safe(text), end="" if text.endswith("\n") else "\n")
    else:
        try:
            sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        except UnicodeEncodeError:
            raise BadRequest(
                "the text has a lone surrogate, which is not UTF-8; use --json"
            ) from None


def warn(message: str) -> None:
    print(f"rcd: {safe(message)}", file=sys.stderr)


def fail(message: str, status: int = 1) -> int:
    warn(message)
    return status
