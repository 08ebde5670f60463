"""`rcd tokens`."""

import argparse
import sys

from rcd_client import Client
from rcd_daemon.cli.output import add_json_flag, print_json, safe
from rcd_protocol.errors import BadFile
from rcd_protocol.methods.tokens import DEFAULT_ENCODING

# Someone at a terminal would rather wait for a huge file than be told that it took too long.
_TIMEOUT_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", default=["-"], metavar="FILE", help="UTF-8 text; - is standard input"
    )
    tokenizer = parser.add_mutually_exclusive_group()
    tokenizer.add_argument("--encoding", default=DEFAULT_ENCODING, help="default: %(default)s")
    tokenizer.add_argument("--model", help="such as gpt-4o, deepseek-chat or qwen3-32b")
    tokenizer.add_argument("--tokenizer", metavar="PATH", help="a Hugging Face tokenizer.json")
    add_json_flag(parser)
    parser.epilog = "One input prints a bare number. Several print a line each, and their total."


def run(args: argparse.Namespace) -> int:
    texts = [_read(name) for name in args.files]
    with Client(timeout=_TIMEOUT_SECONDS) as rcd:
        counts = rcd.count_tokens_batch(
            texts, args.encoding, model=args.model, tokenizer=args.tokenizer
        )
    rows, total = list(zip(args.files, counts, strict=True)), sum(counts)
    if args.json:
        print_json({"tokens": total, "files": [{"file": name, "tokens": n} for name, n in rows]})
    elif len(rows) == 1:
        print(total)
    else:
        for name, count in [*rows, ("total", total)]:
            print(f"{count:{len(str(total))}} {safe(name)}")
    return 0


def _read(name: str) -> str:
    try:
        # As bytes, so that line endings are counted as they are.
        if name == "-":
            return sys.stdin.buffer.read().decode()
        with open(name, "rb") as file:
            return file.read().decode()
    except UnicodeDecodeError as error:
        source = "standard input" if name == "-" else name
        raise BadFile(f"{source}: not UTF-8 at byte {error.start}") from None
