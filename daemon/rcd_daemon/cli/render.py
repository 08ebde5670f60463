"""`rcd render`."""

import argparse
import os

from rcd_client import Client, Layer
from rcd_daemon.cli.inputs import json_object
from rcd_daemon.cli.output import add_json_flag, print_exactly, print_json, print_table


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="a template; several become a layer each")
    add("-d", "--dir", action="append", help="a search directory; the first wins (default: .)")
    add("-v", "--var", action="append", type=_assignment, metavar="KEY=TEXT", help="a variable")
    add("--vars", metavar="FILE", help="variables of any type, as a JSON object; - is stdin")
    add("--base", metavar="DIR", help="what relative directories and folders in names start from")
    add("--strict", action="store_true", help="fail on a placeholder that nothing fills")
    add_json_flag(parser)
    add = parser.add_argument_group("layers of a system prompt, after the templates").add_argument
    add("--tools", metavar="PATTERN", help="tool templates in the search directories: 'tool.*.md'")
    add("--mcp", metavar="FILE", help="a JSON object of MCP servers and their tool lists")
    add("--secrets", action="append", metavar="FILE", help="a dotenv file, for its key names")
    add("--skills", action="append", metavar="ROOT", help="a root of skills")
    add("--sections", action="store_true", help="show each layer's tokens instead of the text")
    add("--encoding", default="cl100k_base", help="for --sections (default: %(default)s)")


def run(args: argparse.Namespace) -> int:
    dirs = args.dir or [os.curdir]
    variables = json_object(args.vars) | dict(args.var or ())
    options = {"base": args.base, "strict": args.strict}
    layers = [Layer.template(name, dirs, variables, **options) for name in args.names]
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
            text = rcd.render(args.names[0], dirs, variables, **options)
        else:
            prompt = rcd.system_prompt(layers, encoding=args.encoding)
            text = prompt.text
    if not args.sections:
        (print_json if args.json else print_exactly)(text)
    elif args.json:
        sections, tokens = dict(prompt.sections), dict(prompt.tokens)
        print_json(prompt._asdict() | {"sections": sections, "tokens": tokens})
    else:
        rows = [(name, len(part), prompt.tokens[name]) for name, part in prompt.sections.items()]
        rows.append(("total", len(text), prompt.total_tokens))
        print_table(("layer", ">characters", ">tokens"), rows)
    return 0


def _assignment(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=TEXT, not {argument!r}")
    return key, text
