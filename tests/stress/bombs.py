"""Input that is past a limit, and input that can be made at any size, for tests and benchmarks."""

import json
import os
import random
import re
import struct
from contextlib import contextmanager
from pathlib import Path

from rcd_client import Layer
from rcd_protocol import limits, messages
from tests.support.files import skill, write_tree


def memory(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024


@contextmanager
def high_water(daemon):
    """Yields a list that afterwards holds how far the daemon's memory rose meanwhile."""
    pid = daemon.process.pid
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before, grown = memory(pid), []
    yield grown
    grown.append(memory(pid, "VmHWM") - before)


# Each of these takes a folder, writes its files there, and returns a function of a client.


def _template(files, variables=None, dirs=1):
    def make(root):
        made = files() if callable(files) else files
        write_tree(root, {"t": made} if isinstance(made, str) else made)
        return lambda rcd: rcd.render("t", [root] * dirs, variables)

    return make


def _condition(expression, times=1, **variables):
    return _template(f"{{{{if {expression}}}}}x{{{{endif}}}}" * times, variables)


def _doubling(leaf):
    files = {str(n): f'{{{{include "{n + 1}"}}}}' * 10 for n in range(30)}
    return files | {"t": '{{include "0"}}', "30": leaf}


def _file(name, text, call):
    def make(root):
        write_tree(root, {name: text()})
        return lambda rcd: call(rcd, root / name)

    return make


def _yaml(text):
    return _file("p.yaml", text, lambda rcd, path: rcd.get_presets([path]))


def _json(text):
    return _file("settings.json", text, lambda rcd, path: rcd.get_settings(path.parent))


def _env(text):
    return _file(".env", text, lambda rcd, path: rcd.secret_keys([path]))


def _aliases(first, line):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} " + line % ", ".join([f"*a{n}"] * 9) + "\n" for n in range(12)
    )


def _large_tools(root):
    write_tree(root, {"large": "x" * 8_000_000})
    write_tree(root, {f"tool.{n}": '{{include "large"}}' for n in range(500)})
    return lambda rcd: rcd.tools_prompt([root], "tool.*")


def _large_skills(root):
    write_tree(root, {"one": f"---\ndescription: {'x' * 60_000}\n---\n"})
    for n in range(2000):
        (root / str(n)).mkdir()
        os.link(root / "one", root / str(n) / "SKILL.md")
    return lambda rcd: rcd.skills_prompt([root])


def _layers(make):
    return lambda root: lambda rcd: rcd.system_prompt(make(root))


_TEXT = "a" * 3_000_000

# By name: the maker, and what its LimitExceeded says.
FILE_BOMBS = {
    "includes that multiply": (_template(_doubling("lol")), "renders to more"),
    "a chain of includes": (
        _template(
            {"t": '{{include "0"}}'} | {str(n): f'{{{{include "{n + 1}"}}}}' for n in range(99)}
        ),
        "nested more than 64",
    ),
    "many empty includes": (
        _template(lambda: {"t": '{{include "e"}}' * 500_000, "e": ""}, dirs=4),
        "look-ups",
    ),
    "many missing includes": (
        _template(lambda: "".join(f'{{{{include "{n}"}}}}' for n in range(9999)), dirs=1000),
        "look-ups",
    ),
    "many placeholders": (_template(lambda: "{{a}}" * 1_500_000), "placeholders"),
    "one value in many places": (
        _file(
            "t",
            lambda: "{{a}}" * 9999,
            lambda rcd, t: rcd.tools_prompt([t.parent], "t*", {"a": _TEXT}),
        ),
        "renders to more",
    ),
    "a file that is too large": (_template(lambda: "x" * (limits.FILE_BYTES + 1)), "8 MiB"),
    "many conditions": (_condition("a", 20_000), "10,000 conditions"),
    "a long condition": (_condition("a or " * 1000 + "a"), "4096 characters"),
    "many long conditions": (_condition("a or " * 800 + "a", 1000), "conditions have over"),
    "nested conditions": (_template("{{if 1}}" * 99 + "{{endif}}" * 99), "nested more than 64"),
    "a huge power": (_condition("3999999 ** 3999999"), "too large"),
    "tools that add up": (_large_tools, "renders to more"),
    "skills that add up": (_large_skills, "renders to more"),
    "a name before many tools": (
        lambda _: (
            lambda rcd: rcd.mcp_prompt({"s" * 999_999: [{"name": str(n)} for n in range(9999)]})
        ),
        "renders to more",
    ),
    "many layers": (_layers(lambda _: [Layer.text(str(n), "x") for n in range(2000)]), "layers"),
    "YAML aliases": (_yaml(lambda: _aliases("lol", "[%s]")), "aliases expanded"),
    "YAML merges": (_yaml(lambda: _aliases("{k: v}", "{<<: [%s]}")), "aliases expanded"),
    "deep YAML": (_yaml(lambda: "[\n" * 1_000_000), "nested"),
    "long YAML": (_yaml(lambda: "- 1\n" * 2_000_000), "too large"),
    "a long YAML number": (_yaml(lambda: "1:" * 4_000_000), "needs quotes"),
    "deep JSON": (_json(lambda: "[" * 100_000), "nested"),
    "long JSON": (_json(lambda: json.dumps({"k": [[0] * 1000] * 2000})), "items"),
    "a long dotenv file": (_env(lambda: "a\n" * 400_000), "lines"),
    "blanks in a dotenv value": (_env(lambda: "A=x" + " " * 1_000_000 + "y"), "blanks"),
    "a long dotenv value": (_env(lambda: 'A="' + "x" * 8_000_000), "characters"),
    "a run without a word's end": (
        lambda _: lambda rcd: rcd.count_tokens("=" * 3_000_000),
        "run of over",
    ),
    "a long system prompt": (
        lambda _: lambda rcd: rcd.freeze_system("bomb", "\n" * 300_000),
        "200,000 lines",
    ),
}


def _call(variables):
    """A request with id 7, and these bytes for its variables."""
    args = {"name": "t", "dirs": [], "variables": None}
    return messages.request(7, "render", args)[:-1] + variables


def _array(count):
    return struct.pack(">BI", 0xDD, count)


# By name: what makes the bytes, and what their LimitExceeded says.
MESSAGE_BOMBS = {
    "millions of empty arrays": (
        lambda: _call(_array(30) + (_array(900_000) + b"\x90" * 900_000) * 30),
        "items",
    ),
    "arrays that end in arrays": (
        lambda: _call((_array(900_001) + b"\x80" * 900_000) * 30 + b"\xc0"),
        "items",
    ),
    "empty arrays in exact values": (
        lambda: _call(messages.pack(_array(20_000_000) + b"\x90" * 20_000_000)),
        "items",
    ),
    "a huge integer": (lambda: _call(messages.pack({"n": 1 << 10_000_000})), "bits"),
    "an endless string": (
        lambda: _call(b"\xdb\xff\xff\xff\xff") + bytes(limits.MESSAGE_BYTES + 9_000_000),
        "128 MiB",
    ),
    "endless array headers": (
        lambda: _call(_array(1_000_000) * 1000) + bytes(limits.MESSAGE_BYTES + 9_000_000),
        "128 MiB",
    ),
}


# Each of these takes a folder and a scale, and returns a function of a client.


def _scaled(make, unit):
    return lambda root, scale: make(lambda: unit(scale))(root)


def _includes(scale):
    files = {str(n): f"Part {n}: {{{{name}}}}\n" * 10 for n in range(100 * scale)}
    return files | {"t": "".join(f'{{{{include "{name}"}}}}' for name in files)}


def _skills(root, scale):
    write_tree(root, {f"{n}/SKILL.md": skill(f"s{n}") for n in range(100 * scale)})
    return lambda rcd: rcd.skills_prompt([root])


def _tools(root, scale):
    write_tree(root, {f"tool.{n}": "Does {{what}}.\n" * 20 for n in range(50 * scale)})
    return lambda rcd: rcd.tools_prompt([root], "tool.*", {"what": "things"})


def _tokens(root, scale):
    numbers = random.Random(scale)
    lines = [f"Line {numbers.random()} of a text.\n" for _ in range(10_000 * scale)]
    return lambda rcd: rcd.count_tokens(f"{numbers.random()}".join(lines))


def _history(root, scale):
    roles, numbers = ("user", "assistant"), random.Random(scale)
    history = [{"role": roles[n % 2], "content": f"Step {n}. " * 50} for n in range(400 * scale)]
    prompt = "\n".join(f"- Rule {n}." for n in range(400 * scale))
    body = {"model": "m", "messages": [{"role": "system", "content": prompt}, *history]}
    return lambda rcd: rcd.session(str(numbers.random())).prepare_request(body, "openai-chat")


SIZED = {
    "includes": _scaled(_template, _includes),
    "conditions": _scaled(_template, lambda n: "{{if 1 < 2}}{{a}}{{endif}}\n" * 500 * n),
    "unclosed directives": _scaled(_template, lambda n: '{{include " {{ ``` {{\n' * 20_000 * n),
    "tools": _tools,
    "skills": _skills,
    "YAML": _scaled(_yaml, lambda n: "- {name: x, size: 1}\n" * 1000 * n),
    "JSON": _scaled(_json, lambda n: json.dumps({str(k): [k, "x"] for k in range(5000 * n)})),
    "dotenv": _scaled(_env, lambda n: "".join(f'K{k}="v" # c\n' for k in range(1000 * n))),
    "token count": _tokens,
    "prepare_request": _history,
}
