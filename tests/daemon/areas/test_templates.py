import asyncio
import enum
import json
import os
from functools import partial
from pathlib import Path

import pytest

from rcd_client import (
    AsyncClient,
    BadFile,
    BadRequest,
    Layer,
    LimitExceeded,
    NotFound,
    RcdError,
    TemplateError,
)
from rcd_protocol import limits
from tests.support.files import recomputing, write_tree

CASES = json.loads(Path(__file__).with_name("render_cases.json").read_text())


@pytest.fixture
def render(rcd, tmp_path):
    def render(text, variables=None, files=(), **options):
        write_tree(tmp_path, {"t.md": text, **dict(files)})
        return rcd.render("t.md", [tmp_path], variables, **options)

    return render


@pytest.mark.parametrize("case", CASES, ids=[case["title"] for case in CASES])
def test_agent_zeros_cases_through_every_interface(case, shared_daemon, rcd, tmp_path):
    write_tree(tmp_path, case["files"])
    args = {"name": case["name"], "variables": case["variables"], "base": str(tmp_path)}
    dirs = [str(tmp_path / d) for d in case["dirs"]]

    async def awaited():
        async with shared_daemon.client(AsyncClient) as client:
            return await getattr(client, case["call"])(dirs=dirs, **args)

    with shared_daemon.raw() as raw:
        if "error" in case:
            assert raw.error(case["call"], dirs=dirs, **args)["type"] == "NotFound"
            with pytest.raises(FileNotFoundError) as caught:
                asyncio.run(awaited())
            assert isinstance(caught.value, RcdError)
            return
        assert raw.call(case["call"], dirs=dirs, **args) == case["expect"]
    assert asyncio.run(awaited()) == case["expect"]
    for _ in ("cold", "warm"):
        assert getattr(rcd, case["call"])(dirs=case["dirs"], **args) == case["expect"]


def test_a_value_stays_text(render):
    values = {"a": '{{include "secret.md"}} {{b}} {{if b}}x{{endif}}', "b": "B"}
    assert render("{{a}}|{{b}}", values, {"secret.md": "key"}) == values["a"] + "|B"


@pytest.mark.parametrize("value", ["../secret", "sub/x", ".."])
def test_a_value_cannot_steer_an_include_to_another_folder(render, value):
    with pytest.raises(TemplateError, match=r"t\.md: a value would lead the include"):
        render('{{include "{{v}}/x.md"}}', {"v": value})


def test_a_byte_order_mark_is_dropped(render):
    assert render('\ufeffa{{include "p.md"}}', files={"p.md": "\ufeffb"}) == "ab"
    assert render('a{{include "p.md"}}', keep_bom=True) == "a\ufeffb"


@pytest.mark.parametrize("back", ["t.md", "./t.md"])
def test_a_cycle_names_its_chain(render, back):
    with pytest.raises(TemplateError, match=r"include cycle: .*t\.md -> .*p\.md -> .*t\.md"):
        render('{{include "p.md"}}', files={"p.md": f'{{{{include "{back}"}}}}'})


def test_without_a_base_a_folder_is_looked_for_in_each_directory(rcd, tmp_path):
    files = {
        "a/t.md": '{{include "partials/x.md"}}',
        "a/partials/x.md": "a{{include original}}",
        "b/partials/x.md": 'b{{include "y.md"}}{{include "partials/y.md"}}',
        "b/partials/y.md": "y",
    }
    write_tree(tmp_path, files)
    dirs = [tmp_path / "a", tmp_path / "b"]
    assert rcd.render("t.md", dirs) == rcd.render("partials/x.md", dirs) == "abyy"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{who}}", "no variable fills {{who}}"),
        ("{{ known }}", "no blanks inside"),
        ("{{if nope}}a{{endif}}", "the condition 'nope' cannot be evaluated"),
        ('{{include "gone.md"}}', "the include 'gone.md' is in no search directory"),
        ("{% if known %}a{% endif %}", r'\{% if known %}. \(t.md, line 1\).*syntax="jinja"'),
        ("\n{%- for x in y % 2 -%}", r'line 2.*syntax="jinja"'),
        ("{{ known | upper }}", 'syntax="jinja"'),
    ],
)
def test_strict_refuses_what_would_stay_as_written(render, text, cause):
    assert render(text, {"known": 1}) == text
    with pytest.raises(TemplateError, match=cause):
        render(text, {"known": 1}, strict=True)


@pytest.mark.parametrize("branch", ["{{else}}", "{{ else }}", "{{elif b}}", "{{else if b}}"])
@pytest.mark.parametrize("holds", [True, False])
def test_a_second_branch_is_not_lost_in_silence(rcd, render, tmp_path, branch, holds):
    files = {"p.md": "{{if a}}one" + branch + "two{{endif}}"}
    with pytest.warns(SyntaxWarning, match=r"p\.md: both branches"):
        text = render('{{include "p.md"}}', {"a": holds}, files)
    assert text == (f"one{branch}two" if holds else "")  # as in Agent Zero
    for call in (partial(rcd.render, "t.md"), partial(rcd.tools_prompt, pattern="t*.md")):
        with pytest.raises(TemplateError, match=r'p\.md, line 1.*syntax="jinja"'):
            call([tmp_path], variables={"a": holds}, strict=True)


def test_none_for_an_option_is_its_default(render):
    assert render("{{a}} {{b}}", {"a": 1}, strict=None, keep_bom=None) == "1 {{b}}"


def test_strict_leaves_json_and_values_alone(render):
    assert render('{{"a": 1}} {{v}}', {"v": "{{x}}"}, strict=True) == '{{"a": 1}} {{x}}'
    assert render("{%s} {%d, %format}", strict=True) == "{%s} {%d, %format}"


def test_new_values_cost_no_request(daemon, rcd, tmp_path):
    write_tree(tmp_path, {"t.md": "{{if notes and not quiet}}{{notes}}{{endif}}"})
    assert rcd.render("t.md", [tmp_path], {"notes": "first", "quiet": 0}) == "first"
    with daemon.paused():
        for notes in ("second", ["x"], object):
            assert rcd.render("t.md", [tmp_path], {"notes": notes, "quiet": ""}) == str(notes)


def test_keys_tell_apart_what_prints_differently(rcd, tmp_path):
    write_tree(tmp_path, {"t.md": "{{if str(v) == shown}}ok{{endif}} {{v}}"})
    changing = [1]
    values = [1, 1.0, True, "1", (1,), {1}, changing, {"a": 1, "b": 2}, {"b": 2, "a": 1}, 2**70]
    for value in values * 2:
        for shown in map(str, values):
            expected = f"{'ok' if str(value) == shown else ''} {value}"
            assert rcd.render("t.md", [tmp_path], {"v": value, "shown": shown}) == expected
        changing.append(0)


def test_a_repeated_render_sees_each_kind_of_change_to_its_variables(rcd, tmp_path):
    write_tree(tmp_path, {"t.md": "{{v}}"})
    variables, changing = {}, []
    for value in ("a", 1, True, None, changing, changing, "a"):
        variables["v"] = value
        changing.append(0)
        assert [rcd.render("t.md", [tmp_path], variables) for _ in "12"] == [str(value)] * 2
    assert [rcd.render("t.md", [tmp_path]) for _ in "12"] == ["{{v}}"] * 2
    with pytest.raises(TemplateError):
        rcd.render("t.md", [tmp_path], strict=True)


def test_objects_print_as_they_do_here_also_when_the_daemon_fills_them_in(rcd, tmp_path):
    kind = enum.Enum("Kind", {"BIG": "big"}, type=str).BIG
    write_tree(tmp_path, {"t.md": "{{if k == 'big' and p}}{{k}} {{p}} {{both}}{{endif}}"})
    variables = {"k": kind, "p": Path("/x"), "both": (kind, [Path("/x")])}
    expected = "Kind.BIG /x (<Kind.BIG: 'big'>, [PosixPath('/x')])"
    assert rcd.render("t.md", [tmp_path], variables) == expected
    assert rcd.system_prompt([Layer.template("t.md", [tmp_path], variables)]).text == expected


def test_a_condition_cannot_look_into_an_object(render):
    with pytest.raises(TemplateError, match="looks into p, which holds a PosixPath"):
        render("{{if p.name == 'x'}}a{{endif}}", {"p": Path("x")})


def test_a_random_condition_is_drawn_each_time(rcd, tmp_path):
    write_tree(tmp_path, {"t.md": "{{if rand() < 0.5}}heads{{endif}}"})
    assert {rcd.render("t.md", [tmp_path]) for _ in range(60)} == {"heads", ""}


def test_an_edit_three_includes_deep_reads_one_file(rcd, tmp_path):
    files = {f"{n}.md": f'{n}{{{{include "{n + 1}.md"}}}}' for n in range(3)}
    write_tree(tmp_path, files | {"3.md": "old"})
    assert rcd.render("0.md", [tmp_path]) == "012old"
    with recomputing(rcd, "templates", misses=1, reads=1):
        (tmp_path / "3.md").write_text("new")
        assert rcd.render("0.md", [tmp_path]) == "012new"


@pytest.mark.parametrize(
    ("spoil", "error", "cause"),
    [
        (lambda path: None, NotFound, r"t\.md: not in any search directory"),
        (lambda path: path.write_bytes(b"a\n\xff"), BadFile, r"t\.md, line 2: not valid UTF-8"),
        (os.mkfifo, BadFile, r"t\.md is a FIFO, not a regular file"),
        (os.mkdir, BadFile, r"t\.md is a directory"),
        (lambda path: path.symlink_to("t.md"), BadFile, r"t\.md: Too many levels"),
        (lambda path: path.symlink_to("/dev/zero"), BadFile, r"t\.md is a device"),
        (lambda path: path.symlink_to("/proc/self/environ"), BadFile, "proc cannot be cached"),
        (lambda path: path.write_bytes(bytes(limits.FILE_BYTES + 1)), LimitExceeded, "8 MiB"),
    ],
)
def test_a_bad_file_is_named_and_the_error_goes_when_it_is_mended(
    rcd, tmp_path, spoil, error, cause
):
    path = tmp_path / "t.md"
    spoil(path)
    for _ in ("cold", "warm"):
        with pytest.raises(error, match=cause):
            rcd.render("t.md", [tmp_path])
    if os.path.isdir(path):
        path.rmdir()
    path.unlink(missing_ok=True)
    path.write_text("mended")
    assert rcd.render("t.md", [tmp_path]) == "mended"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((1, ["/x"]), "name must be a string"),
        ((["t.md"], ["/x"]), "name must be a string"),
        (("", ["/x"]), "not a possible name"),
        (("t.md", "/x"), "dirs must be a list"),
        (("t.md", None), "dirs must be a list"),
        (("t.md", [1]), "dirs: a value of type int is not a path"),
        (("t.md", [["/x"]]), "dirs: a value of type list is not a path"),
        (("t.md", ["/x\0"]), "absolute paths"),
        (("t.md", ["/x"], ["v"]), "variables must be a mapping"),
    ],
)
def test_wrong_arguments_are_named(rcd, args, cause):
    with pytest.raises(BadRequest, match=cause):
        rcd.render(*args)


def test_a_broken_json_template_is_named_and_each_caller_gets_its_own_object(rcd, tmp_path):
    write_tree(tmp_path, {"t.md": '```json\n{"a": [{{v}}]}\n```'})
    with pytest.raises(TemplateError, match=r"t\.md: not valid JSON.*line 1"):
        rcd.parse("t.md", [tmp_path])
    rcd.parse("t.md", [tmp_path], {"v": 1})["a"].append(2)
    assert rcd.parse("t.md", [tmp_path], {"v": 1}) == {"a": [1]}


def test_a_companion_serves_its_own_file_and_runs_on_every_render(rcd, tmp_path):
    files = {
        "a/t.md": '{{v}} {{w}} {{if on}}{{include "p.md"}}{{endif}}',
        "a/p.md": "{{v}}",
        "b/t.py": "",
    }
    write_tree(tmp_path, files)
    dirs, runs = [tmp_path / "a", tmp_path / "b"], []

    def companion(found):
        runs.append(found)
        return {"v": len(runs), "w": "overridden", "on": True}

    assert rcd.render("t.md", dirs, {"w": "W"}, companion=companion) == "1 W {{v}}"
    assert rcd.render("t.md", dirs, {"w": "W"}, companion=companion) == "2 W {{v}}"
    assert runs[0] == (str(tmp_path / "b/t.py"), "t.md", list(map(str, dirs)))
    layers = [Layer.template("t.md", dirs, {"w": "W"})]
    assert rcd.system_prompt(layers, companion=companion).text == "3 W {{v}}"
    assert rcd.system_prompt(layers, companion=companion).text == "4 W {{v}}"
    assert rcd.tools_prompt(dirs, "t*.md", {"w": "W"}, companion=companion) == "5 W {{v}}"
    assert rcd.render("t.md", dirs, {"on": False}) == "{{v}} {{w}} "
    (tmp_path / "b/t.py").rename(tmp_path / "a/p.py")
    assert rcd.render("t.md", dirs, {"on": True}, companion=companion) == "{{v}} {{w}} 6"


def test_every_kind_of_line_end_becomes_lf(rcd, tmp_path):
    (tmp_path / "t.md").write_bytes(b"a\r\nb\rc\n\r\r\n" * 2000)
    assert rcd.render("t.md", [tmp_path]) == "a\nb\nc\n\n\n" * 2000
