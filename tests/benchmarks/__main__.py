"""Run the benchmarks and print their tables: `python -m tests.benchmarks [NAME ...]`."""

import argparse
import importlib

from tests.benchmarks.harness import HEADER, Skip, as_markdown

BENCHMARKS = ("targets", "areas", "processes", "tokens", "sessions", "prefix_cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    for name in parser.parse_args().names or BENCHMARKS:
        module = importlib.import_module(f"tests.benchmarks.{name}")
        print(f"\n### {module.__doc__.splitlines()[0].rstrip('.')}\n\n{HEADER}")
        try:
            for row in module.rows():
                print(as_markdown(row), flush=True)
        except Skip as reason:
            print(f"\nSkipped: {reason}")


main()
