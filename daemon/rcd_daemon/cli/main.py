"""The `rcd` command line."""

import argparse
import importlib
import os
import sys

from rcd_daemon.cli.output import fail
from rcd_protocol import __version__
from rcd_protocol.errors import RcdError
from rcd_protocol.location import require_linux

# A command's module has `configure(parser)`, and `run(args)`, which returns the exit status. Only
# the chosen one is imported, which keeps the commands quick to start.
COMMANDS = {
    "run": ("run", "run an agent, with its model calls sent through sessions"),
    "serve": ("serve", "run the daemon in the foreground"),
    "start": ("start", "start a daemon unless one runs, and print its socket's path"),
    "status": ("status", "show what the daemon holds; exit 3 if none runs"),
    "stop": ("stop", "stop the daemon"),
    "tokens": ("tokens", "count the tokens in files or standard input"),
    "render": ("render", "render a template, or a system prompt by its layers"),
    "settings": ("settings", "show the settings in a directory"),
    "skills": ("skills", "list the skills under some roots, and those that were skipped"),
    "clear": ("clear", "drop the cached file results"),
    "sessions": ("sessions", "list, show, reset, forget, disable or enable sessions"),
    "explain": ("explain", "give the cause and cost of each of a session's cache misses"),
    "proxy": ("proxy", "give any agent sessions, through a base URL on loopback"),
    "report": ("report", "show what was spent, what rcd saved, and what to change"),
    "metrics": ("metrics", "print the figures of sessions and the file cache for Prometheus"),
    "guard": ("guard", "exit non-zero on a low hit rate, avoidable misses, or a loss by rcd"),
    "store": ("store", "copy a SQLite file into a Valkey or Redis server"),
    "doctor": ("doctor", "check the installation, and say how to mend it"),
    "install": ("install", "set up the systemd service or an adapter"),
    "uninstall": ("install", "take away what `rcd install` set up"),
}


def _formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.HelpFormatter(prog, width=80)  # to measure the terminal it would load shutil


def _no_such_command(name: str) -> int:
    import difflib

    close = difflib.get_close_matches(name, COMMANDS, n=1)
    hint = f"did you mean `rcd {close[0]}`?" if close else "`rcd --help` lists them"
    return fail(f"no command is named {name!r}; {hint}", 2)


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller, as in `rcd stop >&-`
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    if argv and argv[0] in COMMANDS:
        module, summary = COMMANDS[argv[0]]
        try:
            require_linux()
        except RcdError as error:
            return fail(str(error))
        command = importlib.import_module(f"rcd_daemon.cli.{module}")
        parser = argparse.ArgumentParser(
            f"rcd {argv[0]}", description=summary, formatter_class=_formatter
        )
        parser.set_defaults(command=argv[0])
        command.configure(parser)
        try:
            status: int = command.run(parser.parse_args(argv[1:]))
            sys.stdout.flush()
        except RcdError as error:
            return fail(str(error))
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # as in `rcd ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except OSError as error:
            return fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return status
    if argv and not argv[0].startswith("-"):
        return _no_such_command(argv[0])
    parser = argparse.ArgumentParser("rcd", description="The runtime cache daemon for LLM agents.")
    parser.add_argument("--version", action="version", version=f"rcd {__version__}")
    parser.epilog = "The first call starts the daemon. `rcd COMMAND --help` tells more."
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.print_help()
    return 2
