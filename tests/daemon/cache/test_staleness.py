"""The ways in which a cache on inotify goes stale. docs/reliability.md lists them by number."""

import mmap
import os
import resource
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rcd_client import BadFile, ForeignView, Jinja, NotFound
from rcd_daemon.cache import observe
from tests.support.daemon import RCD, Daemon, wait_until
from tests.support.files import counting, recomputing, save_by_rename, write_tree
from tests.support.namespace import UNSHARE, in_namespace, mount, require_namespaces

JINJA = Jinja(keep_trailing_newline=True)


@pytest.fixture(scope="module", params=["inotify", "stat"])
def either_daemon(request):
    with Daemon(RCD_INOTIFY=str(int(request.param == "inotify"))) as daemon:
        yield daemon.start()


@pytest.fixture
def read(either_daemon):
    """What a fenced client and a raw one both get for a file, in either template language."""

    def read(path, *dirs):
        name, dirs = path.name, [*map(str, dirs), str(path.parent)]
        try:
            text = rcd.render(name, dirs)
        except NotFound:
            assert raw.error("render", name=name, dirs=dirs)["type"] == "NotFound"
            with pytest.raises(NotFound):
                rcd.render(name, dirs, syntax=JINJA)
            return None
        assert text == rcd.render(name, dirs) == raw.call("render", name=name, dirs=dirs)
        assert text == rcd.render(name, dirs, syntax=JINJA) == rcd.render(name, dirs, syntax=JINJA)
        return text

    with either_daemon.client() as rcd, either_daemon.raw() as raw:
        yield read


@pytest.fixture
def file(tmp_path):
    return write_tree(tmp_path, {"a/b/t.md": "old"}) / "a/b/t.md"


def render(rcd, path, syntax=None):
    return rcd.render(path.name, [path.parent], syntax=syntax)


def test_a_write_is_seen_at_once_in_every_round(daemon, rcd, file, long):
    descriptor, dirs = os.open(file, os.O_WRONLY), [str(file.parent)]
    for number in range(100_000 if long else 10_000):
        os.pwrite(descriptor, b"%06d" % number, 0)
        assert rcd.render("t.md", dirs) == f"{number:06d}"
    os.close(descriptor)


def test_01_the_queue_overflows_while_the_daemon_is_stopped(daemon, rcd, file):
    queue_length = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if queue_length > 1_000_000:
        pytest.skip("the inotify queue is too long to fill")
    assert render(rcd, file) == render(rcd, file, JINJA) == "old"
    noise = [write_tree(file.parent, {name: ""}) / name for name in "xy"]
    with daemon.paused():
        for number in range(queue_length + 10):  # alternating, or the kernel would merge them
            os.utime(noise[number % 2])
        file.write_text("new")
    assert render(rcd, file) == render(rcd, file, JINJA) == "new"
    assert rcd.status()["overflows"] == 1
    file.write_text("newer")
    assert render(rcd, file) == render(rcd, file, JINJA) == "newer"


def assert_checked_by_stat(daemon, path, reason):
    rcd = daemon.start().client()
    for text in ("one", "two"):
        path.write_text(text)
        assert render(rcd, path) == render(rcd, path, JINJA) == text
    assert reason in rcd.status()["degraded"][0]["reason"]
    assert "checked by stat" in daemon.cli("status").stdout


@in_namespace
def test_02_the_kernels_watch_limit_is_reached(tmp_path):
    Path("/proc/sys/user/max_inotify_watches").write_text("2")  # of this namespace alone
    with Daemon() as daemon:
        assert_checked_by_stat(daemon, tmp_path / "t.md", "watch limit")


@in_namespace
def test_02_no_inotify_instance_is_left(tmp_path):
    Path("/proc/sys/user/max_inotify_instances").write_text("0")
    with Daemon() as daemon:
        assert_checked_by_stat(daemon, tmp_path / "t.md", "inotify is not to be had")


def test_02_the_daemons_own_watch_limit_is_reached(file):
    with Daemon("[cache]\nmax_watches = 3") as daemon:
        assert_checked_by_stat(daemon, file, "watch limit")
        assert daemon.client().status()["watches"] == 3


def test_03_a_save_by_rename(read, file):
    with file.open():  # keeps the old inode alive
        for text in ("old", "new", "newer"):
            save_by_rename(file, text)
            assert read(file) == text


@pytest.mark.parametrize("ancestor", ["a", "a/b"])
def test_04_an_ancestor_is_renamed(read, file, tmp_path, ancestor):
    assert read(file) == "old"
    (tmp_path / ancestor).rename(tmp_path / "moved")
    assert read(file) is None
    write_tree(tmp_path, {"a/b/t.md": "new"})
    assert read(file) == "new"


def test_05_a_symlink_on_the_way_is_swapped(read, tmp_path):
    write_tree(tmp_path, {"v1/t.md": "old", "v2/t.md": "new"})
    (tmp_path / "..data").symlink_to("v1")
    (tmp_path / "t.md").symlink_to("..data/t.md")
    assert read(tmp_path / "t.md") == "old"
    (tmp_path / "next").symlink_to(tmp_path / "v2")
    (tmp_path / "next").replace(tmp_path / "..data")
    assert read(tmp_path / "t.md") == "new"
    (tmp_path / "v2/t.md").write_text("newer")
    assert read(tmp_path / "t.md") == "newer"


def test_05_dot_dot_is_taken_after_the_symlink(read, file, tmp_path):
    write_tree(tmp_path, {"a/t.md": "inner", "t.md": "outer"})
    (tmp_path / "a/empty").mkdir()
    (tmp_path / "link").symlink_to("a/empty")
    assert read(tmp_path / "link/../t.md") == "inner"
    held = os.open(tmp_path / "a/empty", os.O_RDONLY)
    (tmp_path / "a/empty").rmdir()
    assert read(tmp_path / "link/../t.md") is None
    os.close(held)


def test_06_a_write_through_a_hard_link_made_later(read, file, tmp_path):
    assert read(file) == "old"
    os.link(file, tmp_path / "alias")
    assert read(file) == "old"
    (tmp_path / "alias").write_text("new")
    assert read(file) == "new"


def test_07_a_write_through_mmap_once_the_mapping_is_closed(read, file):
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapping:
        assert read(file) == "old"
        mapping[:] = b"new"
    assert read(file) == "new"


@in_namespace
def test_08_a_mount_over_a_watched_path(tmp_path):
    file = write_tree(tmp_path, {"d/t.md": "under", "other/t.md": "over"}) / "d/t.md"
    with Daemon().start() as daemon, daemon.raw() as raw:
        clients = [daemon.client(), daemon.client()]
        for expected in ("under", "over", "under"):
            assert [render(rcd, file) for rcd in clients * 2] == [expected] * 4
            assert raw.call("render", name="t.md", dirs=[str(file.parent)]) == expected
            if expected == "under":
                mount("--bind", tmp_path / "other", file.parent)
            else:
                subprocess.run(["umount", file.parent], check=True)


@in_namespace
def test_09_a_write_to_the_source_of_a_file_bind_mount(tmp_path):
    write_tree(tmp_path, {"d/t.md": "", "source": "old"})
    mount("--bind", tmp_path / "source", tmp_path / "d/t.md")
    with Daemon().start() as daemon:
        rcd = daemon.client()
        assert render(rcd, tmp_path / "d/t.md") == "old"
        (tmp_path / "source").write_text("new")
        assert render(rcd, tmp_path / "d/t.md") == "new"


@in_namespace
def test_10_a_copy_up_on_overlayfs(tmp_path):
    mount("-t", "tmpfs", "none", tmp_path)
    write_tree(tmp_path, dict.fromkeys(["lower/d/t.md", "lower/linked.md"], "old"))
    os.link(tmp_path / "lower/linked.md", tmp_path / "lower/alias")
    for name in ("upper", "work", "merged"):
        (tmp_path / name).mkdir()
    layers = f"lowerdir={tmp_path}/lower,upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    mount("-t", "overlay", "-o", layers, "none", tmp_path / "merged")
    with Daemon().start() as daemon:
        rcd = daemon.client()
        for file in (tmp_path / "merged/d/t.md", tmp_path / "merged/linked.md"):
            assert render(rcd, file) == render(rcd, file, JINJA) == "old"
            assert len(rcd.status()["degraded"]) == (file.name == "linked.md")
            file.write_text("new")
            assert render(rcd, file) == render(rcd, file, JINJA) == "new"


def test_11_stat_sees_an_edit_that_keeps_size_and_mtime_and_spares_a_settled_file(file):
    with Daemon(RCD_INOTIFY="0").start() as daemon:
        rcd, before = daemon.client(), file.stat()
        render(rcd, file)
        with recomputing(rcd, "templates", reads=1):  # its timestamps are too young to trust
            render(rcd, file)
        wait_until(lambda: observe.version(str(file)))
        render(rcd, file)
        with counting(rcd, "templates") as grown:
            assert render(rcd, file) == "old"
        assert (grown["reads"], grown["hits"], grown["client_hits"]) == (0, 1, 0)
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert render(rcd, file) == "new"


@pytest.mark.parametrize("is_held_open", [False, True])
def test_12_a_directory_is_deleted_and_made_again(read, file, is_held_open):
    high = file.parent.with_name("high")
    high.mkdir()
    held = os.open(high if is_held_open else "/", os.O_RDONLY)  # delays IN_DELETE_SELF
    assert read(file, high) == "old"
    high.rmdir()
    write_tree(high, {"t.md": "new"})
    assert read(file, high) == "new"
    shutil.rmtree(high)
    assert read(file, high) == "old"
    os.close(held)


def test_13_one_inode_under_two_paths_keeps_its_watch_for_the_other(read, file, tmp_path):
    alias = write_tree(tmp_path, {"c/x": ""}) / "c/t.md"
    os.link(file, alias)
    assert read(file) == read(alias) == "old"
    alias.parent.rename(tmp_path / "moved")
    assert read(alias) is None
    file.write_text("new")
    assert read(file) == "new"


def test_14_a_write_while_a_slow_result_is_computed(either_daemon, file):
    """These presets take long enough to parse, off the loop, for the write to land meanwhile."""
    rcd, watcher = either_daemon.client(), either_daemon.client()
    file.write_text("- old\n" * 60_000)
    reads = watcher.status()["areas"]["presets"]["reads"]
    slow = threading.Thread(target=rcd.get_presets, args=([file],))
    slow.start()
    wait_until(lambda: watcher.status()["areas"]["presets"]["reads"] > reads + 1)
    save_by_rename(file, "new")
    assert rcd.get_presets([file]) == "new"
    slow.join()
    assert rcd.get_presets([file]) == "new"


def test_15_an_absent_file_appears_earlier_in_the_search_path(read, file, tmp_path):
    high = tmp_path / "not/there/yet"
    assert read(file, high) == "old"
    (tmp_path / "not").write_text("a file is in the way")
    assert read(file, high) == "old"
    (tmp_path / "not").unlink()
    high.mkdir(parents=True)
    assert read(file, high) == "old"
    (high / "t.md").symlink_to("target")
    assert read(file, high) == "old"
    (high / "target").write_text("new")
    assert read(file, high) == "new"


@pytest.mark.parametrize("locked", ["a", "a/b/t.md"])
def test_16_a_chmod_of_the_file_or_an_ancestor(file, tmp_path, locked):
    without_overrides = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    with Daemon().start([*without_overrides, *RCD] if os.geteuid() == 0 else RCD) as daemon:
        rcd = daemon.client()
        assert render(rcd, file) == render(rcd, file, JINJA) == "old"
        (tmp_path / locked).chmod(0)
        with pytest.raises(BadFile, match=r"t\.md: Permission denied"):
            render(rcd, file)
        # A folder that can be entered but not read cannot be watched.
        (tmp_path / locked).chmod(0o300 if locked == "a" else 0o600)
        for text in ("new", "newer"):
            file.write_text(text)
            assert render(rcd, file) == render(rcd, file, JINJA) == text
        (tmp_path / locked).chmod(0o700)


def test_16_a_passing_error_is_not_cached(daemon, rcd, file):
    rcd.get_settings(file.parent)
    pid = daemon.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with pytest.raises(BadFile, match="Too many open files"):
        render(rcd, file)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert render(rcd, file) == render(rcd, file, JINJA) == "old"


def test_17_a_half_written_file(either_daemon, tmp_path):
    rcd = either_daemon.client()
    with (tmp_path / "settings.json").open("wb", buffering=0) as half:
        half.write(b'{"a": ')
        with pytest.raises(BadFile):
            rcd.get_settings(tmp_path)
        half.write(b"1}")
        assert rcd.get_settings(tmp_path) == {"a": 1}


FORKING = """
import os, pathlib, sys
from rcd_client import Client
rcd, root = Client(), pathlib.Path(sys.argv[1])
rcd.render("t.md", [root])
children = []
for name in "abc":
    if not (pid := os.fork()):
        assert not rcd._core.fence.copies
        children = None
        break
    children.append(pid)
else:
    name = "parent"
for number in range(200):
    (root / name).write_text(f"{name}{number}")
    assert rcd.render(name, [root]) == f"{name}{number}"
if children is None:
    os._exit(0)
print([os.waitpid(pid, 0)[1] for pid in children], rcd.render("t.md", [root]))
"""


def test_18_forked_children_and_their_parent_get_their_own_answers(shared_daemon, file):
    assert shared_daemon.python(FORKING, file.parent) == "[0, 0, 0] old\n"


def test_19_a_change_while_no_daemon_ran(daemon, rcd, file):
    assert (render(rcd, file), rcd.memo("k", file.read_text, files=[file])) == ("old", "old")
    daemon.kill()
    file.write_text("new")
    daemon.start()
    # The new daemon gives out the same entry ids as the old one did.
    other = daemon.client()
    assert (render(other, file), other.memo("j", str, files=[file])) == ("new", "")
    assert (render(rcd, file), rcd.memo("k", file.read_text, files=[file])) == ("new", "new")


def test_20_a_relative_path_follows_the_working_directory(rcd, tmp_path, monkeypatch):
    write_tree(tmp_path, {"a/p/t.md": "{{if x}}a{{endif}}", "b/p/t.md": "{{if y}}b{{endif}}"})
    for name in "aabba":
        monkeypatch.chdir(tmp_path / name)
        assert rcd.render("t.md", ["p"], {"x": 1, "y": 1}) == name


FOREIGN = """
import subprocess, sys
from rcd_client import Client, ForeignView
subprocess.run(["mount", "-t", "tmpfs", "none", sys.argv[1]], check=True)
rcd = Client()
for call in (lambda: rcd.render("t.md", sys.argv[1:]), lambda: rcd.memo("k", str, shared=True)):
    try:
        print(call())
    except ForeignView as error:
        print(type(error).__name__)
print(rcd.count_tokens("hello world"))
"""


def test_20_a_client_in_another_mount_namespace_gets_no_files(shared_daemon, rcd, file):
    require_namespaces()
    assert render(rcd, file) == render(rcd, file, JINJA) == "old"
    command = [*UNSHARE, sys.executable, "-c", FOREIGN, file.parent]
    done = subprocess.run(command, env=shared_daemon.env, capture_output=True, text=True)
    assert done.stdout.split() == [ForeignView.__name__] * 2 + ["2"], done.stderr
