"""Compare with Agent Zero's own renderer. Set A0_ROOT to a checkout of v2.6."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_client import NotFound, TemplateError
from tests.support.agent_zero import stock_files
from tests.support.files import write_tree

ROOT = Path(os.environ.get("A0_ROOT", ""))
pytestmark = pytest.mark.skipif("A0_ROOT" not in os.environ, reason="A0_ROOT is not set")


@pytest.fixture(scope="module")
def stock():
    module = stock_files()
    # Real companions need the whole application. The plugin's tests cover them.
    module.load_plugin_variables = lambda *args, **kwargs: {}
    return module


def outcome(call):
    try:
        return call()
    except FileNotFoundError as error:
        assert type(error) in (FileNotFoundError, NotFound)
        return FileNotFoundError
    except (RecursionError, ValueError, TemplateError):  # a cycle, or broken JSON
        return TemplateError


def assert_same(rcd, stock, name, dirs, variables, base):
    stock._base_dir = str(base)
    for ours, theirs in ((rcd.render, stock.read_prompt_file), (rcd.parse, stock.parse_file)):
        got = outcome(lambda: ours(name, dirs, variables, base=base))  # noqa: B023
        assert got == outcome(lambda: theirs(name, dirs, **variables)), (name, ours)  # noqa: B023


def test_every_real_prompt(rcd, stock):
    plugins = sorted(str(path) for path in ROOT.glob("plugins/*/prompts"))
    files = sorted(ROOT.glob("**/prompts/**/*.md"))
    assert len(files) > 150
    for path in files:
        dirs = list(dict.fromkeys([str(path.parent), *plugins, str(ROOT / "prompts")]))
        names = re.findall(r"{{\s*(?:if\s+)?(\w+)\s*}}", path.read_text())
        for value in (None, "", 'text "quoted"\n\\1 é', {"k": [1.5]}):
            variables = {} if value is None else dict.fromkeys(names, value)
            assert_same(rcd, stock, path.name, dirs, variables, ROOT)


FRAGMENTS = [
    *("text ", "\n", "\r\n", " ", "\t", "é", "{", "}", "{{", "}}", '"', "'", "if ", "include "),
    *("{{a}}", "{{b}}", "{{ a }}", "{{n}}", "{{nope}}", "{{else}}", "{{if}}", "{{if }}"),
    *("{{if a}}", "{{ if not b }}", "{{if\ta}}", "{{if\nb}}", "{{if nope}}", "{{if a or nope}}"),
    *("{{if a == 1}}", "{{if 'Q' in b}}", "{{if (a and b) == 1}}", "{{if a.upper()}}", "{{if (}}"),
    *("{{if a if b else 0}}", "{{if str}}", "{{if b[0] > 0}}", "{{if {{a}} }}", "{{if a = b}}"),
    *("{{endif}}",) * 6,
    *("{{ endif }}", "{{include original}}", "{{ include\noriginal }}", "{{include\n'q.md'}}"),
    *('{{include "p.md"}}', "{{ include 'q.md\" }}", '{{include "{{n}}.md"}}', '{{include "'),
    *('{{include "x/p.md"}}', '{{include "./q.md"}}', '{{include "/q.md"}}', 'q.md"}}'),
    *('{{include "no.md"}}', "```", "~~~", "```json\n", "\n```", "[{{a}}]"),
]
TEXT = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join)
JSON = st.sampled_from(["[{{a}}, {{b}}]", '{"k": {{n}}}']).map(" ```json \n{}\n```\n".format)
NAMES = [f"{d}/{name}.md" for d in "abx" for name in "tpq"]
# No value here spells a directive or a variable's name: rescanning values is a listed difference.
VALUES = st.sampled_from([0, 1, 1.5, True, None, "Q", "\\1", [2], (0,)])


@settings(max_examples=int(os.environ.get("A0_TEMPLATES", 500)))
@given(
    files=st.dictionaries(st.sampled_from(NAMES), TEXT | TEXT | JSON, min_size=3),
    name=st.sampled_from(["t.md", "p.md", "x/t.md"]),
    dirs=st.lists(st.sampled_from(["a", "b", "x", "a/", "gone"]), min_size=1, max_size=4),
    variables=st.fixed_dictionaries({}, optional={"a": VALUES, "b": VALUES, "n": st.just("q")}),
)
def test_generated_templates(shared_daemon, stock, files, name, dirs, variables):
    with tempfile.TemporaryDirectory() as root, shared_daemon.client() as rcd:
        write_tree(Path(root), files)
        assert_same(rcd, stock, name, dirs, variables, root)
