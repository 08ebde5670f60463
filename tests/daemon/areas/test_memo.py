import asyncio
import os
import shutil
from contextlib import suppress

import pytest

from rcd_client import AsyncClient, BadRequest, NotFound
from tests.support.files import save_by_rename, write_tree


class Counted:
    def __init__(self, function=lambda: None):
        self.function, self.runs = function, 0

    def __call__(self):
        self.runs += 1
        return self.function()


CHANGES = {
    "edit": lambda root: (root / "d/f").write_text("new"),
    "replace": lambda root: save_by_rename(root / "d/f", "new"),
    "add": lambda root: (root / "d/new").write_text(""),
    "deep edit": lambda root: (root / "d/sub/g").write_text("new"),
    "deep add": lambda root: (root / "d/sub/more").mkdir(),
    "remove": lambda root: shutil.rmtree(root / "d"),
    "outside": lambda root: (root / "other").write_text(""),
}
SEEN = {
    ("files", "d/f"): {"edit", "replace", "remove"},
    ("exists", "d/f"): {"replace", "remove"},
    ("files", "d/new"): {"add", "remove"},
    ("dirs", "d"): {"replace", "add", "remove"},
    ("trees", "d"): set(CHANGES) - {"outside"},
}


@pytest.mark.parametrize(("kind", "path"), SEEN)
def test_each_kind_of_path_sees_its_changes_and_no_others(rcd, tmp_path, kind, path):
    seen = set()
    for name, change in CHANGES.items():
        root, function = write_tree(tmp_path / name, {"d/f": "", "d/sub/g": ""}), Counted()
        rcd.memo("k", function, **{kind: [root / path]})
        change(root)
        for _ in range(2):
            rcd.memo("k", function, **{kind: [root / path]})
        assert function.runs <= 2
        seen |= {name} if function.runs == 2 else set()
    assert seen == SEEN[kind, path]


def test_a_tree_can_be_narrowed(rcd, tmp_path):
    names = ("a.md", "a.log", "skip/b.md", "one/b.md", "one/two/c.md")
    write_tree(tmp_path, dict.fromkeys(names, ""))
    function = Counted(
        lambda: rcd.watch(trees=[tmp_path], pattern="*.md", exclude=["skip"], depth=1)
    )
    seen = []
    for name in names:
        rcd.memo(str(tmp_path), function)
        (tmp_path / name).write_text("edited")
        runs = function.runs
        rcd.memo(str(tmp_path), function)
        seen += [name] * (function.runs - runs)
    assert seen == ["a.md", "one/b.md"]


def test_calls_inside_are_dependencies_whether_cold_warm_nested_or_failing(rcd, tmp_path):
    write_tree(tmp_path, {"warm.md": "1", "cold.md": "2", "nested": "3"})
    rcd.render("warm.md", [tmp_path])

    def absent():
        with suppress(NotFound):
            return rcd.memo("absent", lambda: rcd.render("absent.md", [tmp_path]))

    def build():
        nested = rcd.memo("inner", (tmp_path / "nested").read_text, files=[tmp_path / "nested"])
        return (
            rcd.render("warm.md", [tmp_path]),
            rcd.render("cold.md", [tmp_path]),
            nested,
            absent(),
        )

    function, expected = Counted(build), ["1", "2", "3", None]
    for index, name in enumerate(("warm.md", "cold.md", "nested", "absent.md")):
        assert rcd.memo("outer", function) == rcd.memo("outer", function) == tuple(expected)
        assert function.runs == index + 1
        (tmp_path / name).write_text("new")
        expected[index] = "new"
    assert rcd.memo("outer", function) == ("new",) * 4


def test_an_edit_to_a_companion_reaches_a_memo_that_rendered_with_it(rcd, tmp_path):
    write_tree(tmp_path, {"t.md": "{{v}}", "t.py": "old"})

    def build():
        return rcd.render(
            "t.md", [tmp_path], companion=lambda c: {"v": (tmp_path / c.path).read_text()}
        )

    assert rcd.memo("k", build) == "old"
    (tmp_path / "t.py").write_text("new")
    assert rcd.memo("k", build) == "new"


def test_a_change_while_the_function_runs_discards_its_result(rcd, tmp_path):
    path = write_tree(tmp_path, {"f": "old"}) / "f"

    def read_then_get_overtaken():
        text = path.read_text()
        path.write_text("new")
        return text

    assert rcd.memo("k", read_then_get_overtaken, files=[path]) == "old"
    assert rcd.memo("k", path.read_text, files=[path]) == "new"


def test_the_working_directory_of_an_inner_call_counts(rcd, tmp_path, monkeypatch):
    write_tree(tmp_path, {"a/t.md": "a", "b/t.md": "b"})
    for shared in (False, True):
        for name in "abab":
            monkeypatch.chdir(tmp_path / name)
            assert rcd.memo("cwd", lambda: rcd.render("t.md", ["."]), shared=shared) == name


def test_only_a_shared_value_reaches_another_client(daemon, rcd, tmp_path):
    path, other = write_tree(tmp_path, {"f": ""}) / "f", daemon.client()
    value = {"t": (1, {2}), 3: [b"x", 2**80]}
    assert rcd.memo("k", lambda: value, files=[path], shared=True) == value
    assert other.memo("k", pytest.fail, files=[path], shared=True) == value
    assert other.memo("k", lambda: "other paths", shared=True) == "other paths"
    path.write_text("changed")
    assert other.memo("k", lambda: 2, files=[path], shared=True) == 2
    assert rcd.memo("k", pytest.fail, files=[path], shared=True) == 2

    size = rcd.status()["areas"]["memo"]["bytes"]
    rcd.memo("private" * 10_000, lambda: "private" * 10_000, files=[path])
    assert rcd.status()["areas"]["memo"]["bytes"] < size + 10_000
    assert other.memo("private" * 10_000, lambda: "mine", files=[path]) == "mine"


def test_keys_are_exact_and_values_are_copied(rcd):
    for key in (1, 1.0, True, "1", (1,), [1]):
        assert rcd.memo(key, lambda: repr(key)) == repr(key)  # noqa: B023
    twice = [1]
    for value in ({"a": [1]}, [twice, twice], ([1],), Counted(None)):
        first, second = (rcd.memo(("copy", id(value)), lambda: value) for _ in "12")  # noqa: B023
        assert first is not second
        assert type(first) is type(value)
    aliased = rcd.memo("aliased", lambda: [twice, twice])
    assert aliased[0] is aliased[1] is not twice
    assert (
        rcd.memo("same", lambda: twice, copy=False) is rcd.memo("same", list, copy=False) is twice
    )
    with pytest.raises(BadRequest, match="key must be plain data"):
        rcd.memo(object(), list)
    with pytest.raises(BadRequest, match="not plain data"):
        rcd.memo("object", object, shared=True)


def test_an_exception_is_not_cached(rcd):
    with pytest.raises(ZeroDivisionError):
        rcd.memo("fails", lambda: 1 / 0)
    assert rcd.memo("fails", lambda: 1) == 1


def test_coroutines_keep_their_dependencies_apart(shared_daemon, tmp_path):
    write_tree(tmp_path, {"a.md": "a", "b.md": "b"})
    runs = []

    async def main():
        async with shared_daemon.client(AsyncClient) as rcd:

            def memoised(name):
                async def build():
                    runs.append(name)
                    return await rcd.render(name, [tmp_path])

                return rcd.memo(name, build)

            assert await asyncio.gather(memoised("a.md"), memoised("b.md")) == ["a", "b"]
            os.truncate(tmp_path / "b.md", 0)
            assert await asyncio.gather(memoised("a.md"), memoised("b.md")) == ["a", ""]

    asyncio.run(main())
    assert sorted(runs) == ["a.md", "b.md", "b.md"]
