"""The parts' own logic, around small stand-ins for Agent Zero's functions."""

import asyncio
import os
import re
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rcd_hosts.agent_zero.parts import PARTS, texts, workdir


def install(host, name):
    next(part for part in PARTS if part.name == name).install(host)


PIECES = ("{", "}", "{{", "}}", "a", "b", "{{a}}", "{{b}}", " ", "include 'in'")
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


def test_a_result_that_is_let_through_is_what_rescanning_gives(rcd, tmp_path):
    (tmp_path / "in").write_text("included")

    @settings(max_examples=400)
    @given(TEXTS, TEXTS, TEXTS)
    @example("{{a}}", "{{b}}", "later")
    @example("{{{a}}}", "{b}", "joined")
    @example("{{ {{a}} }}", "include 'in'", "")
    def check(template, a, b):
        (tmp_path / "case").write_text(template)
        once = rcd.render("case", [tmp_path], {"a": a, "b": b})
        rescanned = template.replace("{{a}}", a).replace("{{b}}", b)
        rescanned = re.sub(r"{{ *include 'in' *}}", "included", rescanned)
        assert texts.would_expand(once, "ab") or once == rescanned

    check()
    assert not texts.would_expand("{{ jinja }} and {{unfilled}}", "ab")


def test_templates_go_to_stock_where_rcd_differs(host, module, tmp_path):
    module("helpers.modules")
    files = module(
        "helpers.files", "def read_prompt_file(*_, **__): return 'stock'", parse_file=str
    )
    install(host, "prompt templates")
    for name, text in {"a.md": "\ufeff{{x}}", "cycle.md": "{{include 'cycle.md'}}"}.items():
        (tmp_path / name).write_text(text)

    def read(name, **variables):
        return files.read_prompt_file(name, _directories=["."], **variables)

    assert read("a.md", x=1, stock=2) == "\ufeff1"
    assert read("a.md", x="{{include 'secrets.env'}}") == "stock"
    assert read("a.md", x=1, _encoding="latin-1") == "stock"
    assert read("cycle.md") == read("absent.md") == "stock"
    (tmp_path / "a.py").write_text("raise SystemExit('only Agent Zero may run this')")
    assert read("a.md", x=1) == "stock"


TREE = """
import os

def _list_directory_children(folder):
    listed.append(folder)
    entries = [entry for entry in os.scandir(folder) if entry.name != "ignored"]
    return [e for e in entries if e.is_dir()], [e for e in entries if not e.is_dir()]

def file_tree(path, *, max_depth=0):
    folders, files = _list_directory_children(path)
    return " ".join(e.name for e in sorted(folders + files, key=lambda e: e.stat().st_mtime))
"""


@pytest.fixture
def tree(host, module, tmp_path):
    module("helpers.files", get_abs_path=str)
    module("helpers.runtime", is_dockerized=bool)
    made = module("helpers.file_tree", TREE, listed=[])
    install(host, "the workdir's tree")
    (tmp_path / "folder").mkdir()
    for age, name in enumerate(("folder", "a", "b", "ignored")):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    return made


def test_the_tree_follows_times_and_not_what_it_skips(tree, tmp_path):
    root = str(tmp_path)
    assert tree.file_tree(root) == "folder a b"
    (tmp_path / "ignored").write_text("a busy log")
    assert (tree.file_tree(root), len(tree.listed)) == ("folder a b", 1)
    os.utime(tmp_path / "a", (9, 9))
    assert tree.file_tree(root) == "folder b a"
    (tmp_path / "folder" / "new").touch()
    assert tree.file_tree(root) == "b a folder"
    (tmp_path / "b").unlink()
    assert [tree.file_tree(root), tree.file_tree(root)] == ["a folder"] * 2
    assert len(tree.listed) == 4


def test_a_tree_that_needs_too_many_watches_is_walked_by_stock(tree, tmp_path, monkeypatch):
    monkeypatch.setattr(workdir, "MOST_WATCHED", 3)
    assert [tree.file_tree(str(tmp_path)) for _ in range(3)] == ["folder a b"] * 3
    assert len(tree.listed) == 1 + 3


SCANNER = """
import os

def scan_promptinclude_files(root, *, name_pattern="*.md"):
    scans.append(root)
    found = []
    for folder, folders, names in os.walk(root, topdown=True):
        folders[:] = [name for name in folders if name != "ignored"]
        found += [Path(folder, name).read_text() for name in names if name.endswith(".md")]
    return sorted(found)
"""


def test_the_scan_follows_the_folders_that_it_enters(host, module, tmp_path):
    name = "plugins._promptinclude.helpers.scanner"
    scanner = module(name, SCANNER, scans=[], Path=type(tmp_path))
    call = "async def call_development_function(func, *args): return func(*args)"
    runtime = module("helpers.runtime", call, is_development=bool)
    install(host, "promptinclude files")

    def scan_after(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        function = scanner.scan_promptinclude_files
        return asyncio.run(runtime.call_development_function(function, str(tmp_path)))

    assert scan_after("a/b/ignored/x.md", "skipped") == []
    assert scan_after("a/b/x.md", "one") == ["one"]
    assert scan_after("a/b/x.md", "two") == ["two"]
    assert scan_after("a/b/ignored/y.md", "skipped") == ["two"]
    assert len(scanner.scans) == 3


SETTINGS = """
def _load_sensitive_settings(settings):
    settings["api_keys"] = "loaded"

def get_settings():
    settings = {}
    _load_sensitive_settings(settings)
    return settings
"""


def test_keys_are_skipped_only_where_nothing_could_tell(host, module, extension, monkeypatch):
    hooks = []
    extension._get_extension_classes = lambda *_: hooks
    module("models", get_api_key=str)
    module("helpers.plugins", get_plugin_config=str)
    stock = module("helpers.settings", SETTINGS, get_default_secrets_manager=str)
    host.release.knows_code = lambda code, among: code is known_reader.__code__
    install(host, "the credentials in settings")

    def known_reader():
        return stock.get_settings()

    assert (known_reader(), stock.get_settings()) == ({}, {"api_keys": "loaded"})
    monkeypatch.setenv("API_KEY_OPENAI", "one,two")
    assert known_reader() == {"api_keys": "loaded"}
    monkeypatch.setenv("API_KEY_OPENAI", "one")
    assert known_reader() == {}
    hooks.append(SimpleNamespace(execute=lambda: None))
    assert known_reader() == {"api_keys": "loaded"}
