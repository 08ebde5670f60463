import pytest

from rcd_client import BadFile, LimitExceeded, NotFound, RcdError
from tests.support.files import recomputing, write_tree

PRESETS = (
    "- &base {name: é, ctx: 8, since: 2025-01-01, 1: on}\n- <<: *base\n  name: >\n    a\n    b\n"
)
BASE = {"name": "é", "ctx": 8, "since": "2025-01-01", 1: True}


@pytest.mark.parametrize(
    "text", [PRESETS, "\ufeff" + PRESETS, PRESETS.replace("\n", "\r\n"), f"---\n{PRESETS}\n...\n"]
)
def test_yaml_as_people_save_it_and_a_copy_for_each_caller(rcd, tmp_path, text):
    write_tree(tmp_path, {"p.yaml": text})
    for _ in range(2):
        presets = rcd.get_presets([tmp_path / "p.yaml"])
        assert presets == [BASE, BASE | {"name": "a b\n"}]
        presets[0].clear()


def test_the_first_file_that_exists_wins_and_the_others_do_not_count(rcd, tmp_path):
    files = [tmp_path / "user.yaml", tmp_path / "bundled.yaml"]
    with pytest.raises(NotFound, match=r"user\.yaml, .*bundled\.yaml"):
        rcd.get_presets(files)
    files[1].write_text("bundled: 1")
    assert rcd.get_presets(files) == {"bundled": 1}
    files[0].write_text("user: 1")
    assert rcd.get_presets(files) == {"user": 1}
    with recomputing(rcd, "presets", misses=0):
        files[1].write_text("bundled: 2")
        assert rcd.get_presets(files) == {"user": 1}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("a: 1\nb: c: hunter2\n", BadFile, r"p\.yaml, line 2: not valid YAML"),
        ("a: !!python/object/apply:os.getpid []", BadFile, "line 1"),
        ("a: !!int hunter2", BadFile, "does not fit its type"),
        ("a: \x01", BadFile, "control characters"),
        ("&a [*a]", BadFile, "inside its own anchor"),
        (BOMB, LimitExceeded, "aliases expanded"),
        (TOWER, LimitExceeded, "nested"),
        ("[" * 200_000, RcdError, "nest"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_yaml_is_named(rcd, tmp_path, text, error, cause):
    write_tree(tmp_path, {"p.yaml": text})
    with pytest.raises(error, match=cause) as caught:
        rcd.get_presets([tmp_path / "p.yaml"])
    assert "hunter2" not in str(caught.value)


FORMATS = {
    "p.toml": 'top = 1e3\n\n[fast]  # cheap\nname = "é"\nsince = 2025-01-01\nnote = """\na\nb"""\n',
    "p.json": '{"top": 1e3,\n\t"fast": {"name": "é", "since": "2025-01-01", "note": "a\\nb"}\n}',
}
RESAVINGS = {
    "clean": lambda text: text,
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: f"\n\n{text}\n  \n",
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("resave", RESAVINGS.values(), ids=list(RESAVINGS))
@pytest.mark.parametrize("name", [*FORMATS, "P.TOML"])
def test_toml_and_json_are_read_by_their_suffix(rcd, tmp_path, name, resave):
    write_tree(tmp_path, {name: resave(FORMATS[name.lower()])})
    fast = {"name": "é", "since": "2025-01-01", "note": "a\nb"}
    assert rcd.get_presets([tmp_path / name]) == {"top": 1000.0, "fast": fast}


def test_dots_in_toml_strings_and_comments_are_no_nesting(rcd, tmp_path):
    dots = "a." * 99
    write_tree(tmp_path, {"p.toml": f'# {dots}\na = ["{dots}", """"\n{dots}""", \'{dots}\']'})
    assert rcd.get_presets([tmp_path / "p.toml"]) == {"a": [dots, f'"\n{dots}', dots]}


@pytest.mark.parametrize(
    ("name", "text", "error", "cause"),
    [
        ("p.toml", "a = 1\nb = hunter2", BadFile, r"p\.toml: not valid TOML: .*line 2"),
        ("p.toml", "a = " + "1" * 9999, BadFile, "too many digits"),
        ("p.toml", "a = " + "[" * 9999, LimitExceeded, "nested"),
        ("p.toml", '"a". ' * 200_000 + "b = 1", LimitExceeded, "nested"),
        ("p.toml", "#" * 2_000_000, LimitExceeded, "characters"),
        ("p.json", '{"a": 1,\n"b": hunter2}', BadFile, r"p\.json, line 2.*not valid JSON"),
        ("p.ini", "key = hunter2\nname = x", BadFile, r"p\.ini: not a YAML map or list"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_is_not_in_its_format_is_named(rcd, tmp_path, name, text, error, cause):
    write_tree(tmp_path, {name: text})
    with pytest.raises(error, match=cause) as caught:
        rcd.get_presets([tmp_path / name])
    assert "hunter2" not in str(caught.value)
