import asyncio
import enum
import os
import random
import shutil
from collections import UserDict
from decimal import Decimal
from pathlib import Path

import jinja2
import pytest

from rcd_client import (
    AsyncClient,
    BadFile,
    BadRequest,
    Jinja,
    Layer,
    LimitExceeded,
    NotFound,
    Skill,
    TemplateError,
)
from rcd_client.jinja.library import Library
from tests.support.files import recomputing, save_by_rename, write_tree
from tests.support.jinja_corpus import plain_jinja2

FILES = {
    "base/main.j2": (
        "{% extends 'layout.j2' %}{% from 'parts/macros.j2' import item %}\n"
        "{% block rules %}{{ super() }}{% for rule in rules %}{{ item(rule) }}\n"
        "{% endfor %}{% include 'parts/end.j2' %}{% endblock %}\n"
    ),
    "base/layout.j2": "You are {{ name }}.\n{% block rules %}Rules:\n{% endblock %}\n",
    "base/parts/macros.j2": "{% macro item(text) %}- {{ text }}{% endmacro %}\n",
    "base/parts/end.j2": "{% include 'extra.j2' ignore missing %}End.\n",
}
VALUES = {"name": "Scout", "rules": ["Be brief.", "a < b"]}
TEXT = "You are Scout.\nRules:\n- Be brief.\n- a < b\nEnd."


@pytest.fixture
def dirs(tmp_path):
    write_tree(tmp_path, FILES)
    return [tmp_path / "user", tmp_path / "base"]


@pytest.fixture
def render(rcd, tmp_path):
    def render(text, variables=None, files=(), name="t.j2", syntax="jinja", **options):
        write_tree(tmp_path, {name: text, **dict(files)})
        return rcd.render(name, [tmp_path], variables, syntax=syntax, **options)

    return render


@pytest.fixture(params=["MiniJinja", "Jinja2"])
def either_engine(request, monkeypatch):
    if request.param == "MiniJinja":
        monkeypatch.delattr(Library, "render_with_jinja2")
    else:
        monkeypatch.setattr(Library, "render", Library.render_with_jinja2)


def test_inheritance_macros_and_includes_need_no_request_when_warm(
    daemon, rcd, dirs, either_engine
):
    assert rcd.render("main.j2", dirs, VALUES, syntax="jinja") == TEXT
    with daemon.paused():
        values = UserDict(VALUES, name="Sage")
        assert rcd.render("main.j2", dirs, values, syntax="jinja") == TEXT.replace("Scout", "Sage")


def test_the_async_client(shared_daemon, dirs):
    async def calls():
        async with shared_daemon.client(AsyncClient) as rcd:
            layers = [Layer.template("main.j2", dirs, VALUES, syntax="jinja")]
            for _ in ("cold", "warm"):
                assert await rcd.render(Path("main.j2"), dirs, VALUES, syntax="jinja") == TEXT
                assert await rcd.tools_prompt(dirs, "m*.j2", VALUES, syntax="jinja") == TEXT
                assert (await rcd.system_prompt(layers)).sections == {"main": TEXT}

    asyncio.run(calls())


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("layout.j2", "Rules", "Laws"),
        ("parts/macros.j2", "- ", "* "),
        ("parts/end.j2", "End", "Fin"),
    ],
)
def test_an_edit_or_an_override_shows_and_reads_one_file(
    rcd, dirs, tmp_path, either_engine, name, old, new
):
    def text():
        return rcd.render("main.j2", dirs, VALUES, syntax="jinja")

    changed = FILES[f"base/{name}"].replace(old, new)
    assert text() == TEXT
    with recomputing(rcd, "templates", misses=1, reads=1):
        write_tree(tmp_path, {f"user/{name}": changed})
        assert text() == TEXT.replace(old, new)
    shutil.rmtree(tmp_path / "user")
    assert text() == TEXT
    with recomputing(rcd, "templates", misses=1, reads=1):
        (tmp_path / "base" / name).write_text(changed)
        assert text() == TEXT.replace(old, new)


@pytest.mark.parametrize("seed", range(4))
def test_after_any_change_every_call_gives_what_a_new_jinja2_would(rcd, tmp_path, seed):
    chance, dirs = random.Random(seed), [tmp_path / "a", tmp_path / "b"]
    forms = [
        "{%% include '%s' ignore missing %%}",
        "{%% include ['gone', '%s'] ignore missing %%}",
        "{%% include '%s' ~ suffix ignore missing %%}",
        "{%% extends '%s' %%}",
        "{%% import '%s' as other %%}{{ other.m() }}",
        "{%% import '%s' ~ '' as other %%}{{ other.m() }}",
    ]
    variables = {"suffix": ""}
    layers = [Layer.template("t0", dirs, variables, syntax="jinja")]
    calls = [
        lambda: rcd.render("t0", dirs, variables, syntax="jinja"),
        lambda: rcd.tools_prompt(dirs, "t*", variables, allow=["0"], syntax="jinja"),
        lambda: rcd.system_prompt(layers).text,
        lambda: rcd.memo("text", calls[0]),
    ]
    write_tree(tmp_path, {f"b/t{n}": "{% macro m() %}{% endmacro %}x" for n in range(4)})
    dirs[0].mkdir()
    for step in range(60):
        level = chance.randrange(4)
        path = chance.choice(dirs) / f"t{level}"
        below = chance.choice(forms) % f"t{level + 1}" if level < 3 else ""
        text = f"{step}{below}{{% macro m() %}}m{step}{{% endmacro %}}"
        if path.parent == dirs[0] and chance.random() < 0.4:
            path.unlink(missing_ok=True)
        else:
            chance.choice([Path.write_text, save_by_rename])(path, text)
        try:
            expected = plain_jinja2(dirs).get_template("t0").render(variables)
        except jinja2.TemplateError:
            with pytest.raises(TemplateError):
                calls[0]()
        else:
            assert [call() for call in calls * 2] == [expected] * 8


def test_a_computed_name_is_rendered_once_and_watched_from_the_next_call(daemon, rcd, tmp_path):
    files = {"t": "{% for n in names %}{% include 'p/' ~ n %}{% endfor %}", "p/a": "A", "p/b": "B"}
    write_tree(tmp_path, files)

    def text(*names):
        return rcd.render("t", [tmp_path], {"names": iter(names)}, syntax="jinja")

    assert text("a", "b") == text("a", "b") == "AB"
    with daemon.paused(), pytest.MonkeyPatch.context() as patch:
        patch.delattr(Path, "read_text")
        assert text("b", "a") == "BA"
    (tmp_path / "p/a").write_text("new")
    assert text("a") == "new"
    os.mkfifo(tmp_path / "p/fifo")
    for _ in ("read here", "read by the daemon"):
        with pytest.raises(BadFile, match="not a regular file"):
            text("fifo")


@pytest.mark.parametrize("name", ["../secret", "x/../../secret", "{root}/secret", "\0"])
def test_a_value_cannot_lead_an_include_out_of_the_search_directories(rcd, tmp_path, name):
    write_tree(tmp_path, {"secret": "key", "p/t": "{% include name %}", "p/x/y": ""})
    for _ in ("read here", "read by the daemon"):
        with pytest.raises(TemplateError, match="in no search directory"):
            rcd.render("t", [tmp_path / "p"], {"name": name.format(root=tmp_path)}, syntax="jinja")


@pytest.mark.parametrize("name", ["t.html", "t.xml", "t.json", "t.yaml", "t.html.j2"])
def test_a_value_stays_text_and_is_not_escaped(render, either_engine, name):
    value = "<a b='c'>&\" {{ other }} {% include 'secret' %} {# x #}"
    assert render("{{ v }}", {"v": value, "other": 1}, {"secret": "key"}, name) == value


Status = enum.StrEnum("Status", ["DONE"])


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("{{ v[0].name }}", [Skill("pdf", "", "", False)], "pdf"),
        (
            "{{ v.s.name }} {{ v.s.value }} {{ v.s == 'done' }}",
            {"s": Status.DONE},
            "DONE done True",
        ),
        ("{{ v }}", Decimal("1.10"), "1.10"),
        ("{{ v }}", 1e-7, "1e-07"),
        ("{{ v }}", "\ud800", "\ud800"),
        ("{% if items or values or debug %}set{% endif %}", None, ""),
        ("{% set a = [] %}{% do a.append(v) %}{{ a }} {{ '%s!' % v }}", 1, "[1] 1!"),
        ("{{ v | truncate(8, leeway=0) }} {{ v | wordcount }}", "three four five", "three... 3"),
        ("{% for c in v %}{{ loop.last }}{% endfor %}", "ab", "FalseTrue"),
        ("{{ v | tojson }}", {"b": 1, "a": None}, '{"a": null, "b": 1}'),
    ],
)
def test_where_minijinja_alone_would_differ(render, text, value, expected):
    assert render(text, {"v": value}) == expected


@pytest.mark.parametrize("text", ["{{ who }}", "{% if who %}{% endif %}", "{{ who | length }}"])
def test_strict_makes_an_undefined_name_an_error(render, text):
    files = {"p.j2": "\n" + text}
    assert render("{% include 'p.j2' %}", files=files) in ("\n", "\n0")
    with pytest.raises(TemplateError, match=r"/p\.j2, line 2: 'who' is undefined"):
        render("{% include 'p.j2' %}", strict=True)
    assert render("{{ who | default('x') }}{{ who is defined }}", strict=True) == "xFalse"


def test_options(render):
    text = "  {% if true %}\n{{ 'a' | upper }}\n  {% endif %}\nb\n"
    assert render(text) == "  \nA\n  \nb"
    trimmed = Jinja(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    assert render(text, syntax=trimmed) == "A\nb\n"
    for mark in "!?":
        syntax = Jinja(filters={"upper": lambda text, mark=mark: text + mark})
        assert render("{{ v | upper }}", {"v": "a"}, syntax=syntax) == "a" + mark


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.removesuffix("\n"),
        lambda text: text.replace("{% ", "{%\t").replace(" }}", "}}").replace("'", '"'),
    ],
    ids=["BOM", "CRLF", "CR", "no last newline", "odd spacing"],
)
def test_templates_as_people_save_them(rcd, tmp_path, either_engine, resave):
    write_tree(tmp_path, {name: resave(text) for name, text in FILES.items()})
    assert rcd.render("main.j2", [tmp_path / "base"], VALUES, syntax="jinja") == TEXT


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("\n{% if %}", TemplateError, r"/p\.j2, line 2: Expected an expression"),
        ("{{ 1 | nope }}", TemplateError, r"/p\.j2, line 1: No filter named 'nope'"),
        ("{{ 1 + 'a' }}", TemplateError, r"/p\.j2, line 1: TypeError"),
        ("{% include 'gone' %}", TemplateError, r"/p\.j2, line 1: .*'gone' is in no search dir"),
        ("{% include 't.j2' %}", TemplateError, "cycle"),
        ("{% extends 'p.j2' %}", TemplateError, "cycle"),
        ("{{ ''.__class__ }}", TemplateError, r"may not use str\.__class__"),
        ("{{ " + "(" * 9999, TemplateError, r"t\.j2.*too deep"),
        (b"a\n\xff", BadFile, r"/p\.j2, line 2: not valid UTF-8"),
        (bytes(9_000_000), LimitExceeded, "8 MiB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_fault_is_named_only_where_a_render_gets_to_it(render, text, error, cause):
    main = "{% if on %}{% include 'p.j2' %}{% endif %}"
    assert render(main, files={"p.j2": text}) == ""
    with pytest.raises(error, match=cause):
        render(main, {"on": True})
    assert render(main, {"on": True}, {"p.j2": "mended"}) == "mended"


def test_too_many_includes_are_refused(render):
    with pytest.raises(LimitExceeded, match="10,000 includes"):
        render("".join(f"{{% include '{n}' %}}" for n in range(20_000)))


@pytest.mark.parametrize(
    ("args", "options", "error", "cause"),
    [
        (("gone", ["/x"]), {}, NotFound, r"gone: not in any search directory \(/x\)"),
        (("t", ["/x"]), {"syntax": "jinja2"}, BadRequest, "syntax must be"),
        (("t", ["/x"]), {"syntax": ["jinja"]}, BadRequest, "syntax must be"),
        (("t", ["/x"]), {"companion": print}, BadRequest, "companion"),
        ((["t"], ["/x"]), {}, BadRequest, "name must be a string"),
        (("", ["/x"]), {}, BadRequest, "not a possible name"),
        (("t", [["/x"]]), {}, BadRequest, "not a path"),
        (("t", ["/x"], ["v"]), {}, BadRequest, "variables must be a mapping"),
    ],
)
def test_wrong_arguments_are_named(rcd, args, options, error, cause):
    with pytest.raises(error, match=cause):
        rcd.render(*args, **{"syntax": "jinja"} | options)


def test_without_the_extra_the_error_says_how_to_get_it(shared_daemon, dirs):
    program = """
import sys
sys.modules["minijinja"] = None
from rcd_client import Client, Jinja, RcdError
try:
    Client().render("main.j2", sys.argv[1:], syntax=Jinja())
except RcdError as error:
    print(error)
"""
    assert shared_daemon.python(program, *dirs).endswith("'runtime-cache-daemon[jinja]'\n")


def test_tools(rcd, tmp_path):
    files = {
        "tool.shell.j2": "shell {{ limit }}\n\n",
        "tool.look.j2": "look",
        "tool.off.j2": "{% if never %}off{% endif %}\n",
        "tool.web.j2": "{% broken",
    }
    write_tree(tmp_path, files)
    variables = UserDict(limit=1, vision=True)
    args = [tmp_path], "tool.*.j2", variables
    options = {"requires": {"look": "vision"}, "block": ["w*"], "syntax": "jinja"}
    assert rcd.tools_prompt(*args, **options) == "look\n\nshell 1"
    variables["vision"] = False
    assert rcd.tools_prompt(*args, **options) == "shell 1"
    layer = Layer.tools(*args, **options, tool_variables={"shell": {"limit": 2}}, heading="# T")
    assert rcd.system_prompt([layer]).text == "# T\nshell 2"
    write_tree(tmp_path, {"tool.new.j2": "new"})
    assert rcd.system_prompt([layer]).text == "# T\nnew\n\nshell 2"
    with pytest.raises(TemplateError, match=r"tool\.web\.j2, line 1"):
        rcd.tools_prompt(*args, syntax="jinja")


def test_a_layer_takes_plain_values_as_they_are_and_objects_stay_live(daemon, rcd, tmp_path):
    files = {"a.j2": "{% do rows.append(0) %}{{ rows }}", "b.j2": "{{ live }}{{ once | join }}"}
    write_tree(tmp_path, files | {"c.md": "{{n}}"})
    rows, live = [1], UserDict()
    layers = [
        Layer.template("a.j2", [tmp_path], {"rows": rows}, syntax="jinja"),
        Layer.template("b.j2", [tmp_path], {"live": live, "once": iter("xy")}, syntax="jinja"),
        Layer.template("c.md", [tmp_path], {"n": 3}),
    ]
    rows.append(2)
    assert rcd.system_prompt(layers).sections == {"a": "[1, 0]", "b": "{}xy", "c": "3"}
    live["k"] = 1
    assert rcd.system_prompt(layers).sections == {"a": "[1, 0]", "b": "{'k': 1}xy", "c": "3"}
    with daemon.paused():
        assert rcd.system_prompt(layers).total_tokens > 0


def test_a_random_text_is_drawn_each_time(rcd, tmp_path):
    write_tree(tmp_path, {"t.j2": "{{ ['heads', 'tails'] | random }}"})
    layers = [Layer.template("t.j2", [tmp_path], syntax="jinja")]
    assert len({rcd.system_prompt(layers).text for _ in range(40)}) == 2
    assert len({rcd.tools_prompt([tmp_path], "*.j2", syntax="jinja") for _ in range(40)}) == 2


def test_the_command(shared_daemon, dirs, tmp_path):
    def run(*args):
        return shared_daemon.cli("render", *args, "-v", "name=Scout", cwd=tmp_path)

    text = "You are Scout.\nRules:\nEnd."
    assert run("main.j2", "-d", "base", "--syntax", "jinja").stdout == text
    assert run(dirs[1] / "main.j2", "--syntax", "jinja", "--trim-blocks").stdout == text
    both = run("base/main.j2", "base/parts/end.j2", "--syntax", "jinja")
    assert both.stdout == text + "\n\nEnd."
    assert "'rules' is undefined" in run("base/main.j2", "--syntax", "jinja", "--strict").stderr
    assert 'syntax="jinja"' in run("base/main.j2", "--strict").stderr
