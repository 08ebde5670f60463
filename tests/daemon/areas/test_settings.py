import pytest

from rcd_client import BadFile, BadRequest, LimitExceeded
from tests.support.files import recomputing, save_by_rename, write_tree

DEFAULTS = {"model": "small", "retries": 1, "heat": 0.5, "debug": False, "tags": [], "key": None}


def test_stored_values_beat_the_environment_which_beats_the_defaults(rcd, tmp_path):
    env = 'A_model=medium\nA_RETRIES=3\nA_heat=1\nA_DEBUG=Yes\nA_tags=["x"]\nA_key=k\nA_other=1'
    write_tree(tmp_path, {"settings.json": '{"model": "large", "extra": null}', ".env": env})
    settings = rcd.get_settings(tmp_path, DEFAULTS, env_prefix="A_")
    expected = {"model": "large", "retries": 3, "heat": 1.0, "debug": True, "tags": ["x"]}
    assert repr(settings) == repr(expected | {"key": "k", "extra": None})
    assert rcd.get_settings(tmp_path, DEFAULTS) == DEFAULTS | {"model": "large", "extra": None}


def test_without_a_prefix_nothing_comes_from_the_environment(rcd, tmp_path):
    write_tree(tmp_path, {".env": "model=x", "secrets.env": "model=y\nA_model=z"})
    for prefix in (None, "", "A_"):
        assert rcd.get_settings(tmp_path, DEFAULTS, env_prefix=prefix) == DEFAULTS


def test_the_daemons_environment_is_not_expanded(rcd, tmp_path):
    write_tree(tmp_path, {".env": "A_model=${PATH}"})
    assert rcd.get_settings(tmp_path, DEFAULTS, env_prefix="A_")["model"] == "${PATH}"


def test_each_caller_gets_its_own_copy(rcd, tmp_path):
    write_tree(tmp_path, {"settings.json": '{"a": {"b": [1]}, "big": 123456789012345678901234}'})
    for _ in range(3):
        settings = rcd.get_settings(tmp_path)
        assert settings == {"a": {"b": [1]}, "big": 123456789012345678901234}
        settings["a"]["b"].append(2)
        del settings["big"]


def test_defaults_that_print_differently_are_different(rcd, tmp_path):
    write_tree(tmp_path, {".env": "A_x=1"})
    defaults = {}
    for default, expected in ((0, "1"), (0.0, "1.0"), (False, "True"), ("", "'1'")):
        defaults["x"] = default
        assert repr(rcd.get_settings(tmp_path, defaults, env_prefix="A_")["x"]) == expected


@pytest.mark.parametrize("name", ["settings.json", ".env", "secrets.env"])
def test_each_of_its_files_counts_and_no_other(rcd, tmp_path, name):
    rcd.get_settings(tmp_path)
    for save in (type(tmp_path).write_text, save_by_rename):
        with recomputing(rcd, "settings", misses=0):
            save(tmp_path / "other", "{}")
            rcd.get_settings(tmp_path)
        with recomputing(rcd, "settings", misses=1):
            save(tmp_path / name, "{}")
            rcd.get_settings(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "\ufeffA_retries=3",
        "# note\r\nA_retries=3\r\n",
        "export A_retries=3",
        "  A_retries = 3  # three",
        'A_retries="3"',
        "not a pair\nA_retries=2\nA_retries='3'",
    ],
)
def test_dotenv_as_people_save_it(rcd, tmp_path, line):
    write_tree(tmp_path, {".env": line, "settings.json": '\ufeff{\r\n\t"model": "é"\r\n}\r\n'})
    settings = rcd.get_settings(tmp_path, DEFAULTS, env_prefix="A_")
    assert settings == DEFAULTS | {"retries": 3, "model": "é"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("settings.json", "", r"settings\.json, line 1"),
        ("settings.json", '{\n"a": 1,\n"b": hunter2}', r"settings\.json, line 3"),
        ("settings.json", "{\n// hunter2\n}", r"settings\.json, line 2"),
        ("settings.json", "[]", "must be a JSON object"),
        ("settings.json", '{"a": "hunter2"}'.encode("utf-16"), "line 1: not valid UTF-8"),
        (".env", "\n\nA_retries=hunter2", r"\.env, line 3: A_retries must be a whole number"),
        (".env", "A_debug=hunter2", "A_debug must be true or false"),
        (".env", 'A_tags="hunter2"', "A_tags must be a JSON array"),
        (".env", "A_model: hunter2", "line 1: expected NAME=value"),
        (".env", "X=1\nPW='hunter2\nA_retries=3", "line 2: a quote is not closed"),
    ],
)
def test_a_broken_file_is_an_error_with_its_line_and_no_value(rcd, tmp_path, name, text, cause):
    write_tree(tmp_path, {name: text})
    with pytest.raises(BadFile, match=cause) as caught:
        rcd.get_settings(tmp_path, DEFAULTS, env_prefix="A_")
    assert "hunter2" not in str(caught.value)
    (tmp_path / name).unlink()
    assert rcd.get_settings(tmp_path, DEFAULTS, env_prefix="A_") == DEFAULTS


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_nesting_is_refused(rcd, tmp_path, depth):
    write_tree(tmp_path, {"settings.json": '{"a":' * depth + "1" + "}" * depth})
    with pytest.raises(LimitExceeded, match="nested"):
        rcd.get_settings(tmp_path)


@pytest.mark.parametrize("defaults", [["a"], {1: 2}, {"a": object()}])
def test_defaults_must_be_plain_data(rcd, tmp_path, defaults):
    with pytest.raises(BadRequest):
        rcd.get_settings(tmp_path, defaults)


def test_the_file_in_place_of_its_directory_is_an_error(rcd, tmp_path):
    write_tree(tmp_path, {"settings.json": '{"a": 1}'})
    with pytest.raises(BadFile, match="takes the directory"):
        rcd.get_settings(tmp_path / "settings.json")
    assert rcd.get_settings(tmp_path / "absent", {"a": 0}) == {"a": 0}


@pytest.mark.parametrize("empty", ["", " ", '""', "' '", " # fill in", "\r"])
def test_an_empty_value_leaves_the_default_unless_that_is_a_string(rcd, tmp_path, empty):
    defaults = DEFAULTS | {"verify_tls": True, "headers": {"a": "b"}}
    write_tree(tmp_path, {".env": "".join(f"A_{key.upper()}={empty}\n" for key in defaults)})
    settings = rcd.get_settings(tmp_path, defaults, env_prefix="A_")
    assert not settings["model"].strip()
    assert settings | {"model": "small"} == defaults


def test_a_comment_after_an_empty_value_is_no_value(rcd, tmp_path):
    write_tree(tmp_path, {".env": "APP_NAME= # fill this in\nAPP_COLOUR=#fff\n"})
    settings = rcd.get_settings(tmp_path, {"name": "a", "colour": "b"}, env_prefix="APP_")
    assert settings == {"name": "", "colour": "#fff"}
