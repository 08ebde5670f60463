"""The results file: a table for each benchmark, which its next run replaces."""

import re
from pathlib import Path

FILE = Path(__file__).with_name("results.md")
_HEAD = """# Benchmark results

Written by `python -m tests.benchmarks`. [Performance](../../docs/performance.md) has the method.
"""


def read():
    """Each benchmark's section, by its name."""
    return dict(re.findall(r"^## (\w+)\n\n(.*?)\n*(?=^## |\Z)", FILE.read_text(), re.M | re.S))


def write(sections):
    FILE.write_text(_HEAD + "".join(f"\n## {name}\n\n{text}\n" for name, text in sections.items()))
