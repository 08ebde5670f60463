"""Changes at the worst moment. The cache runs in this process, so that a test picks the moment."""

import asyncio
import inspect
import itertools
import os
import resource
import shutil
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from inotify_simple import Event, flags

from rcd_daemon.cache import graph, observe
from rcd_daemon.cache.cache import Cache
from rcd_daemon.config import CacheConfig
from rcd_daemon.server.dispatch import dispatch
from rcd_daemon.watch import inotify
from rcd_protocol import messages, methods
from rcd_protocol.errors import BadFile, RcdError
from tests.support.daemon import Daemon
from tests.support.files import exchange, write_tree
from tests.support.namespace import in_namespace, mount


class Local:
    def __init__(self, watching):
        self.cache = Cache(CacheConfig(inotify=watching))
        self.services = SimpleNamespace(cache=self.cache)

    async def ask(self, method, /, **args):
        result = dispatch(self.services, methods.find(method), args)
        result = await result if inspect.isawaitable(result) else result
        return result and messages.unpack(messages.response(0, None, result))[3]

    def call(self, method, /, **args):
        return asyncio.run(self.ask(method, **args))

    def render(self, *dirs):
        return self.call("render", name="t.md", dirs=list(map(str, dirs)))

    def watch(self, **paths):
        """The ticket that a client takes before it runs a memoised function."""
        args = {kind: [str(path)] for kind, path in paths.items()}
        return self.call("lease", method="watch", args=args)[:2]

    def keep(self, ticket):
        self.call("memo_keep", tickets=[ticket], key=b"key", value=b"value")

    def is_kept(self):
        return self.call("memo_find", key=b"key") is not None


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Every timestamp counts as settled, and no job is started again for being slow."""
    monkeypatch.setattr(observe, "_RACY_NANOSECONDS", 0)
    monkeypatch.setattr(graph, "_LOOP_SECONDS", 3600)


@pytest.fixture(params=["inotify", "stat"])
def local(request):
    return Local(watching=request.param == "inotify")


@contextmanager
def at_the_read(path, before, after=lambda: None):
    """Act just before and just after the cache opens a path to read it."""
    happened = []

    def intercepting(real):
        def opening(opened, *args):
            caller = inspect.currentframe().f_back.f_globals["__name__"]
            if happened or opened != str(path) or not caller.endswith(".disk"):
                return real(opened, *args)
            happened.append(before())
            try:
                return real(opened, *args)
            finally:
                after()

        return opening

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", intercepting(os.open))
        patch.setattr(os, "scandir", intercepting(os.scandir))
        yield
    assert happened


def test_a_folder_swapped_for_the_moment_of_the_read_leaves_no_trace(local, tmp_path):
    write_tree(tmp_path, {"a/t.md": "a", "b/t.md": "b", "b/u.md": "u"})

    def swap():
        exchange(tmp_path / "a", tmp_path / "b")

    with at_the_read(tmp_path / "a/t.md", swap, swap):
        local.render(tmp_path / "a")
    assert local.render(tmp_path / "a") == "a"


def test_nor_does_one_swapped_for_the_moment_of_a_listing(local, tmp_path):
    write_tree(tmp_path, {"a/d/t.md": "t", "a/d/u.md": "u", "b/d/t.md": "t"})
    args = {"dirs": [str(tmp_path / "a/d")], "pattern": "*.md"}

    def swap():
        exchange(tmp_path / "a", tmp_path / "b")

    with at_the_read(tmp_path / "a/d", swap, swap):
        local.call("tools_prompt", **args)
    assert local.call("tools_prompt", **args) == "t\n\nu"


def test_an_override_removed_just_before_the_read_gives_way_to_the_next(local, tmp_path):
    high = write_tree(tmp_path, {"high/t.md": "high", "low/t.md": "low"}) / "high/t.md"
    with at_the_read(high, high.unlink):
        assert local.render(high.parent, tmp_path / "low") == "low"


def test_a_file_replaced_by_a_symlink_just_before_the_read(local, tmp_path):
    write_tree(tmp_path, {"t.md": "old", "target": "new"})
    (tmp_path / "link").symlink_to("target")
    with at_the_read(tmp_path / "t.md", lambda: (tmp_path / "link").replace(tmp_path / "t.md")):
        assert local.render(tmp_path) == "new"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_a_file_replaced_by_something_else_just_before_the_read(local, tmp_path, make):
    write_tree(tmp_path, {"t.md": "old"})
    make(tmp_path / "other")
    with (
        at_the_read(tmp_path / "t.md", lambda: exchange(tmp_path / "other", tmp_path / "t.md")),
        pytest.raises(BadFile, match="not a regular file"),
    ):
        local.render(tmp_path)
    still_open = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    assert str(tmp_path / "t.md") not in still_open


@contextmanager
def kernel_calls(before):
    """Call `before` with the number of each watch or look, just before the cache makes it."""
    calls = []

    def intercepting(real):
        def call(*args):
            before(len(calls))
            calls.append(real.__name__)
            return real(*args)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(observe, "identify", intercepting(observe.identify))
        patch.setattr(inotify.Watcher, "watch", intercepting(inotify.Watcher.watch))
        yield calls


def search_path(root, plugins):
    """Folders that could override a template, and the last, which has it."""
    dirs = [root / f"plugins/{n}/prompts" for n in range(plugins)] + [root / "prompts"]
    for folder in dirs:
        folder.mkdir(parents=True, exist_ok=True)
    write_tree(root, {"prompts/t.md": "bundled"})
    return dirs


OVERRIDING = ["plugins", "plugins/1", "plugins/1/prompts"]


@pytest.mark.parametrize("moved", [*OVERRIDING, None])
@pytest.mark.parametrize("remade", OVERRIDING)
@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_folder_remade_at_any_moment_of_a_search_is_watched(tmp_path, is_emptied, remade, moved):
    """The old folders are held open, so their own watches say nothing of their removal."""
    local = Local(watching=True)
    for moment in itertools.count():
        root = tmp_path / str(moment)
        dirs = search_path(root, 2)
        if is_emptied:  # or the removal of what is inside would give it away
            for inside in (root / remade).iterdir():
                shutil.rmtree(inside)

        def remake(number, root=root, moment=moment):
            if number == moment:
                shutil.rmtree(root / remade)
                search_path(root, 2)

        with ExitStack() as held:
            for folder in (root / "plugins", *(root / "plugins").rglob("*")):
                held.callback(os.close, os.open(folder, os.O_RDONLY))
            with kernel_calls(remake) as calls:
                assert local.render(*dirs) == "bundled"
            if moment == len(calls):
                assert moment > 10
                return
            assert local.render(*dirs) == "bundled"
            if moved:
                (root / moved).rename(root / "away")
            write_tree(dirs[1], {"t.md": "override"})
            assert local.render(*dirs) == "override", moment


def test_each_folder_that_a_search_misses_costs_four_watches_and_three_looks(tmp_path):
    local, counts = Local(watching=True), []
    for plugins in (2, 3):
        local.cache.clear()
        with kernel_calls(lambda number: None) as calls:
            local.render(*search_path(tmp_path, plugins))
        counts.append(Counter(calls))
    assert counts[1] - counts[0] == {"watch": 4, "identify": 3}


def test_a_part_that_cannot_be_stored_does_not_leave_its_error_behind(local, tmp_path):
    def part(disk):
        return object() if disk.exists(str(tmp_path / "bad")) else "good"

    def call():
        method = methods.find("watch")
        return local.cache.call(method, lambda disk: disk.use(part), {}, lambda entry: entry.error)

    (tmp_path / "bad").touch()
    assert isinstance(call(), RcdError)
    (tmp_path / "bad").unlink()
    assert call() is None


@pytest.mark.parametrize("kind", ["files", "dirs", "trees", "exists"])
def test_a_path_that_came_and_went_while_a_memo_ran_voids_it(local, tmp_path, kind):
    os.utime(tmp_path, (0, 0))
    local.keep(local.watch(**{kind: tmp_path / "x"}))
    assert local.is_kept()
    ticket = local.watch(**{kind: tmp_path / "x"})
    (tmp_path / "x").mkdir()
    (tmp_path / "x").rmdir()
    local.keep(ticket)
    assert not local.is_kept()


@pytest.mark.parametrize("kind", ["files", "dirs", "trees", "exists"])
def test_a_memo_of_what_cannot_be_followed_is_not_kept(local, kind):
    local.keep(local.watch(**{kind: "/proc/uptime"}))
    assert not local.is_kept()


def test_a_shared_memo_is_checked_for_a_call_that_began_before_it_was_kept(tmp_path, monkeypatch):
    local, file = Local(watching=False), write_tree(tmp_path, {"f": "old"}) / "f"
    ticket = local.watch(files=file)
    file.write_text("newer")
    earlier = graph.Attempt("memo", local.cache.store.lock, on_loop=False)  # waits for a thread
    local.keep(ticket)

    async def work(area, key, job):
        return job(earlier)

    monkeypatch.setattr(local.cache, "work", work)
    assert not local.is_kept()


FAILING_ON_EVENTS = """
import runpy
from rcd_daemon.watch.inotify import Watcher
read = Watcher.read
Watcher.read = lambda self: read(self) and 1 / 0
runpy.run_module("rcd_daemon", run_name="__main__")
"""


def test_a_daemon_that_read_events_and_failed_to_apply_them_makes_way(tmp_path):
    with Daemon().start([sys.executable, "-c", FAILING_ON_EVENTS]) as daemon:
        rcd = daemon.client(autostart=True)
        for text in ("old", "new"):
            write_tree(tmp_path, {"t.md": text})
            assert rcd.render("t.md", [tmp_path]) == text
        assert daemon.process.wait(30) == 1
        assert "events were lost" in daemon.log.read_text()


@in_namespace
def test_a_mount_is_noted_when_no_descriptor_is_left(tmp_path):
    cache = Local(watching=True).cache
    mount("-t", "tmpfs", "none", tmp_path)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, most[1]))
    try:
        cache.drain()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, most)
    assert cache.paths.mounts.by_path[str(tmp_path)] == "tmpfs"


@pytest.mark.parametrize(
    ("subject", "mask", "name"),
    [
        ("Caf\xe9.md", flags.CREATE, "cafe\u0301.MD"),  # one name to ext4's casefold and to ZFS
        (inotify.IDENTITY, flags.MODIFY | flags.ATTRIB, ""),  # one call can set size and mode
    ],
)
def test_an_event_reaches_all_whom_it_concerns(tmp_path, monkeypatch, subject, mask, name):
    watcher = inotify.Watcher(1)
    wd = watcher.watch(str(tmp_path), inotify.IDENTITY_EVENTS)
    watcher.subscribe("me", wd, subject)
    monkeypatch.setattr(watcher._inotify, "read", lambda timeout: [Event(wd, mask, 0, name)])
    assert watcher.read() == {"me"}


def test_a_file_renamed_after_it_was_listed_is_found_under_its_new_name(local, tmp_path):
    write_tree(tmp_path, {"a.md": "a", "b.md": "b"})
    with at_the_read(tmp_path / "a.md", lambda: (tmp_path / "b.md").rename(tmp_path / "c.md")):
        assert local.call("tools_prompt", dirs=[str(tmp_path)], pattern="*.md") == "a\n\nb"
