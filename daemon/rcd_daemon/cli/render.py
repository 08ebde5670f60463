"""`rcd render`."""

import argparse
import os

from rcd_client import Client, Jinja, Layer, SystemPrompt
from rcd_daemon.cli.inputs import json_object
from rcd_daemon.cli.output import add_json_flag, fail, print_exactly, print_json, warn
from rcd_daemon.cli.skills import warn_of_skipped
from rcd_daemon.cli.tables import format_table


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="a template's name or path; several are layers")
    add("-d", "--dir", action="append", help="a search directory; the first wins (default: .)")
    add("-v", "--var", action="append", type=_assignment, metavar="KEY=TEXT", help="a variable")
    add("--vars", metavar="FILE", help="variables of any type, as a JSON object; - is stdin")
    add("--base", metavar="DIR", help="what relative directories and folders in names start from")
    add("--strict", action="store_true", help="fail on a placeholder that nothing fills")
    add("--syntax", choices=["jinja"], help="the templates' language (default: Agent Zero's)")
    add("--trim-blocks", action="store_true", help="Jinja's trim_blocks and lstrip_blocks")
    add_json_flag(parser)
    add = parser.add_argument_group("layers of a system prompt, after the templates").add_argument
    add("--tools", metavar="PATTERN", help="tool templates in the search directories: 'tool.*.md'")
    add("--mcp", metavar="FILE", help="a JSON object of MCP servers and their tool lists")
    add("--secrets", action="append", metavar="FILE", help="a dotenv file, for its key names")
    add("--skills", action="append", metavar="ROOT", help="a root of skills")
    add("--sections", action="store_true", help="show each layer's tokens instead of the text")
    add("--encoding", default="cl100k_base", help="for --sections (default: %(default)s)")
    parser.epilog = "For example: rcd render main.md -d overrides -d prompts -v name=Scout"


def run(args: argparse.Namespace) -> int:
    for name in args.names:
        if not args.dir and os.path.isdir(os.path.join(args.base or "", name)):
            return fail(f"{name} is a directory; to search it for templates, write -d {name}")
    if args.trim_blocks and not args.syntax:
        return fail("--trim-blocks needs --syntax jinja", 2)
    dirs = args.dir or [os.path.abspath(args.base or os.curdir)]
    variables = json_object(args.vars) | dict(args.var or ())
    syntax = Jinja(trim_blocks=True, lstrip_blocks=True) if args.trim_blocks else args.syntax
    options = {"base": args.base, "strict": args.strict, "syntax": syntax}
    places = [
        _beside(name, dirs) if syntax and not args.dir else (name, dirs) for name in args.names
    ]
    # Two files of one name, from different folders, must not give their layers the same.
    layers = [
        Layer.template(name, where, variables, name=None if name == given else given, **options)
        for given, (name, where) in zip(args.names, places, strict=True)
    ]
    if args.tools:
        layers.append(Layer.tools(dirs, args.tools, variables, **options))
    if args.mcp:
        layers.append(Layer.mcp(json_object(args.mcp)))
    if args.secrets:
        layers.append(Layer.secret_keys(args.secrets))
    if args.skills:
        layers.append(Layer.skills(args.skills))
    with Client() as rcd:
        if len(layers) == 1 and not args.sections:
            text = rcd.render(places[0][0], places[0][1], variables, **options)
        else:
            prompt = rcd.system_prompt(layers, encoding=args.encoding)
            text = prompt.text
            _warn_of_left_out(rcd, args, prompt)
    if not args.sections:
        (print_json if args.json else print_exactly)(text)
    elif args.json:
        sections, tokens = dict(prompt.sections), dict(prompt.tokens)
        print_json(prompt._asdict() | {"sections": sections, "tokens": tokens})
    else:
        rows = [(name, len(part), prompt.tokens[name]) for name, part in prompt.sections.items()]
        rows.append(("total", len(text), prompt.total_tokens))
        print(format_table(("layer", ">characters", ">tokens"), rows))
    return 0


def _beside(path: str, dirs: list[str]) -> tuple[str, list[str]]:
    """Jinja finds names only in the search directories, so a file's own folder becomes one."""
    folder, name = os.path.split(path)
    return name, [os.path.join(dirs[0], folder), *dirs] if folder else dirs


def _warn_of_left_out(rcd: Client, args: argparse.Namespace, prompt: SystemPrompt) -> None:
    """The calls skip what is missing, which on a command line is most likely a typo."""
    if args.tools and "tools" not in prompt.sections:
        warn(f"no tools: nothing in the search directories matches {args.tools}")
    for path in args.secrets or ():
        if not os.path.lexists(path):
            warn(f"skipped {path}: no such file")
    if args.skills:
        warn_of_skipped(args.skills, rcd.list_skills(args.skills).problems)


def _assignment(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=TEXT, not {argument!r}")
    return key, text
