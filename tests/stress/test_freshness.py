"""Random changes to a small tree, and after them every area against an uncached computation."""

import asyncio
import ctypes
import os
import time
from contextlib import contextmanager
from functools import partial

import pytest

from rcd_client import AsyncClient, Layer, RcdError
from rcd_protocol import errors, messages
from tests.stress import uncached
from tests.stress.changes import Changes, attempt, plant
from tests.stress.mounting import fuse, needs_fuse, overlay
from tests.stress.variants import SETTLING_SECONDS, VARIANTS, assert_no_error_logged, started
from tests.support.namespace import in_namespace, mount


@contextmanager
def without_overrides():
    """File permissions apply to this thread meanwhile, even if it is root's."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
    capabilities = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    effective = capabilities[0]
    capabilities[0] &= ~0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
    assert libc.capset(header, capabilities) == 0
    try:
        yield
    finally:
        capabilities[0] = effective
        libc.capset(header, capabilities)


def outcome(call):
    try:
        return call()
    except RcdError as error:
        return type(error).__name__, str(error)


def text_of(path):
    with open(path) as file:
        return file.read()


def texts_under(root):
    found = (os.path.join(top, name) for top, _, files in os.walk(root) for name in files)
    return sorted([path, attempt(text_of, path)] for path in found if os.path.isfile(path))


def as_on_the_wire(result):
    if not hasattr(result, "_asdict"):
        return result
    return {
        name: list(map(as_on_the_wire, value)) if type(value) is list else value
        for name, value in result._asdict().items()
    }


class Checker:
    """Asks about the tree at `front` through both clients and the bare wire."""

    def __init__(self, rcd, awaited, raw, loop, front):
        self.rcd, self.awaited, self.raw, self.loop, self.front = rcd, awaited, raw, loop, front

    def assert_all_fresh(self):
        for method, args, wire in self.calls():
            expected = outcome(partial(uncached.compute, method, **args | wire))
            assert outcome(partial(self.over_the_wire, method, **args | wire)) == expected
            self.assert_both_clients_get(expected, method, **args)
        for number, (function, args) in enumerate(self.memos()):
            given = {"key": [str(self.front), number], "function": function}
            for shared in (False, True):
                self.assert_both_clients_get(
                    outcome(function), "memo", shared=shared, **args | given
                )

    def assert_both_clients_get(self, expected, method, /, **args):
        blocking = outcome(lambda: getattr(self.rcd, method)(**args))
        awaited = outcome(lambda: self.loop.run(getattr(self.awaited, method)(**args)))
        assert as_on_the_wire(blocking) == as_on_the_wire(awaited) == expected, (method, args)

    def over_the_wire(self, method, /, **args):
        self.raw.send(method, **args)
        _, _, error, result = self.raw.receive()
        if error:
            raise errors.from_wire(error)
        return result

    def calls(self):
        """A method, its arguments, and those that take another form on the wire."""
        a, b, link, back_up = (f"{self.front}/{each}" for each in ("a", "b", "link", "link/.."))
        dirs, secrets = [a, link, b], [f"{a}/secrets.env", f"{link}/secrets.env"]
        yield "render", {"name": "t.md", "dirs": dirs, "variables": {"v": 1}}, {}
        yield "render", {"name": "s/t.md", "dirs": [back_up, b], "variables": {"v": 0}}, {}
        yield "parse", {"name": "t.md", "dirs": [a, b]}, {}
        for directory in (b, link):
            env = {"defaults": {"level": 0}, "env_prefix": "APP_"}
            yield "get_settings", {"directory": directory, **env}, {}
        yield "get_presets", {"files": [f"{each}/p.yaml" for each in dirs]}, {}
        yield "secret_keys", {"files": secrets}, {}
        yield "list_skills", {"roots": [a, b]}, {}
        yield "skills_prompt", {"roots": [link]}, {}
        yield "tools_prompt", {"dirs": dirs, "pattern": "tool.*.md"}, {}
        layers = [Layer.template("t.md", [b]), Layer.skills([a]), Layer.secret_keys(secrets)]
        wire = {"layers": [messages.unpack(layer.packed) for layer in layers]}
        yield "system_prompt", {"layers": layers}, wire

    def memos(self):
        a, b, link = (f"{self.front}/{each}" for each in ("a", "b", "link"))
        yield partial(attempt, text_of, f"{link}/t.md"), {"files": [f"{link}/t.md"]}
        yield partial(attempt, lambda: sorted(os.listdir(a))), {"dirs": [a]}
        yield partial(os.path.isdir, f"{b}/s"), {"exists": [f"{b}/s"]}
        yield partial(texts_under, b), {"trees": [b]}
        yield lambda: self.rcd.render("inc.md", [a, link]), {}
        yield lambda: self.rcd.memo(a, lambda: self.rcd.get_settings(a)), {}


def explore(daemon, new_tree, trees):
    """`new_tree` takes a seed, and returns where to change the files and where to read them."""
    with daemon.client() as rcd, daemon.raw() as raw, asyncio.Runner() as loop:
        awaited = daemon.client(AsyncClient)
        for seed in range(trees):
            back, front = new_tree(seed)
            checker = Checker(rcd, awaited, raw, loop, front)
            with Changes(back, front, seed) as changes:
                for step in range(12):
                    if step % 2:  # the other checks come while the timestamps are young
                        time.sleep(SETTLING_SECONDS)
                    with without_overrides():
                        checker.assert_all_fresh()
                    changes.make_some()
        loop.run(awaited.close())
        assert_no_error_logged(daemon)
        return rcd.status()["areas"].values()


def planted(back, front, seed):
    plant(back / str(seed))
    return back / str(seed), front / str(seed)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_area_follows_random_changes(tmp_path, long, variant):
    with started(variant) as daemon:
        trees = 40 if long else 5 if variant == "inotify" else 2
        areas = explore(daemon, partial(planted, tmp_path, tmp_path), trees)
    if variant != "stat":  # where files are always too young to be trusted
        assert any(area["hits"] for area in areas)
    assert any(area["client_hits"] for area in areas) != variant.startswith("stat")
    assert any(area["evictions"] for area in areas) == (variant == "little memory")


@in_namespace
def test_and_does_on_overlayfs(tmp_path, long):
    def new_tree(seed):
        plant(tmp_path / f"{seed}/lower")
        return (overlay(tmp_path / f"{seed}/lower"),) * 2

    mount("-t", "tmpfs", "none", tmp_path)
    with started("inotify") as daemon:
        assert any(area["client_hits"] for area in explore(daemon, new_tree, 40 if long else 2))


@needs_fuse
@in_namespace
def test_and_does_when_they_are_made_behind_a_fuse_mount(tmp_path, long):
    back, front = tmp_path / "back", tmp_path / "front"
    back.mkdir()
    with fuse(back, front), started("stat, settling quickly") as daemon:
        assert any(
            area["hits"]
            for area in explore(daemon, partial(planted, back, front), 10 if long else 1)
        )


ENDS_WHILE_LEASED = """
from rcd_daemon.cache.cache import Cache
lease = Cache.lease
def late(self, entry, held):  # as when another client's call notices an edit just now
    if held and entry.leased and entry.packed == b"\\xc4\\x00":
        graph.invalidate(entry)
    return lease(self, entry, held)
Cache.lease = late
"""


def test_a_private_memo_that_ends_while_it_is_leased_is_computed_again():
    with started("stat, settling quickly", ENDS_WHILE_LEASED) as daemon:
        (file := daemon.home / "file").write_text("1")
        time.sleep(0.1)  # until its timestamps are trusted
        rcd, run = daemon.client(), iter(range(3)).__next__
        assert [rcd.memo("key", run, files=[file]) for _ in range(3)] == [0, 1, 2]
