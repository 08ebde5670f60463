"""Run the benchmarks and write results.md: `python -m tests.benchmarks [NAME ...]`."""

import argparse
import compileall
import importlib

import rcd_client
import rcd_daemon
import rcd_hosts
import rcd_protocol
from tests.benchmarks import results
from tests.benchmarks.harness import HEADER, Skip, as_markdown

BENCHMARKS = (
    "targets",
    "areas",
    "jinja",
    "processes",
    "tokens",
    "fairness",
    "sessions",
    "store",
    "bill",
    "reports",
    "real_edits",
    "proxy",
    "prefix_cache",
    "obedience",
    "pi",
    "agent_zero",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    for package in (rcd_protocol, rcd_client, rcd_hosts, rcd_daemon):  # as an installer would have
        compileall.compile_dir(package.__path__[0], quiet=1)
    for name in parser.parse_args().names or BENCHMARKS:
        module = importlib.import_module(f"tests.benchmarks.{name}")
        title = module.__doc__.splitlines()[0].rstrip(".")
        lines = [f"{title}.\n\n{getattr(module, 'HEADER', HEADER)}"]
        print(f"\n{lines[0]}")
        try:
            for row in module.rows():
                lines.append(row if isinstance(row, str) else as_markdown(row))
                print(lines[-1], flush=True)
        except Skip as reason:
            print(f"\nSkipped: {reason}")
        else:
            sections = results.read() | {name: "\n".join(lines)}
            results.write({name: sections[name] for name in BENCHMARKS if name in sections})


main()
