"""FUSE, overlayfs and other views of the files. Each test mounts in a namespace of its own."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from rcd_client import BadFile, NotFound, Unavailable
from rcd_daemon.cache import observe
from tests.stress.mounting import fuse, needs_fuse, overlay
from tests.support.daemon import Daemon, wait_until
from tests.support.files import recomputing, save_by_rename, write_tree
from tests.support.namespace import in_namespace, mount

SLOW_YAML = "- item\n" * 12_000  # too large to be parsed on the event loop


@needs_fuse
@in_namespace
def test_an_edit_behind_fuse_is_seen_although_the_kernel_caches_attributes(tmp_path):
    """As when the host edits a file that it shares with a container."""
    back = write_tree(tmp_path / "back", {"t.md": "old", "u.md": "old"})
    with fuse(back, tmp_path / "front", cache_seconds=3600), Daemon().start() as daemon:
        rcd, dirs = daemon.client(), [tmp_path / "front"]
        wait_until(lambda: observe.version(str(back / "u.md")))
        assert rcd.tools_prompt(dirs, "*.md") == "old\n\nold"
        with recomputing(rcd, "tools", misses=0, reads=0):
            rcd.tools_prompt(dirs, "*.md")
        assert "cannot be trusted on fuse" in rcd.status()["degraded"][0]["reason"]
        (back / "t.md").write_text("new")
        assert rcd.tools_prompt(dirs, "*.md") == "new\n\nold"
        save_by_rename(back / "u.md", "a longer text")
        (back / "v.md").write_text("added")
        assert rcd.tools_prompt(dirs, "*.md") == "new\n\na longer text\n\nadded"


@needs_fuse
@in_namespace
def test_a_hung_fuse_server_stalls_only_the_calls_that_need_it(tmp_path):
    write_tree(tmp_path, {"back/t.md": "far", "back/inner/x": "", "local/t.md": "near"})
    hung, healthy, local = tmp_path / "hung", tmp_path / "healthy", tmp_path / "local"
    with ExitStack() as stack:
        server = stack.enter_context(fuse(tmp_path / "back", hung))
        stack.enter_context(fuse(tmp_path / "back", healthy))
        mount("--bind", local, hung / "inner")
        daemon = stack.enter_context(Daemon().start())
        rcd, waiting = daemon.client(timeout=20), stack.enter_context(daemon.raw())
        assert rcd.render("t.md", [hung]) == "far"
        assert rcd.render("t.md", [hung / "inner"]) == "near"

        server.send_signal(signal.SIGSTOP)
        os.waitpid(server.pid, os.WUNTRACED)
        stack.callback(server.send_signal, signal.SIGCONT)
        for number in range(8):
            args = {"name": "t.md", "dirs": [str(hung)], "variables": {"n": number}}
            waiting.send("render", **args)
            # This one is in a thread already when it comes upon the file server.
            waiting.send("system_prompt", layers=[{"name": "a", "method": "render", "args": args}])
        waiting.send("render", name="t.md", dirs=[str(hung / "inner")])
        with pytest.raises(Unavailable, match="did not answer"):
            daemon.client(timeout=0.5).render("t.md", [hung])
        (local / "t.md").write_text("edited")
        (local / "slow.yaml").write_text(SLOW_YAML)
        assert rcd.render("t.md", [local]) == "edited"
        assert len(rcd.get_presets([local / "slow.yaml"])) == 12_000
        assert rcd.render("t.md", [healthy]) == "far"

        server.send_signal(signal.SIGCONT)
        assert [waiting.receive()[2] for _ in range(17)] == [None] * 17


@needs_fuse
@in_namespace
def test_a_dead_fuse_server_gives_an_error_and_never_its_last_answer(tmp_path):
    back, front = write_tree(tmp_path / "back", {"t.md": "old"}), tmp_path / "front"
    with Daemon().start() as daemon:
        rcd = daemon.client()
        with fuse(back, front):
            assert rcd.render("t.md", [front]) == "old"
        (back / "t.md").write_text("new")
        with pytest.raises(BadFile, match="not connected"):
            rcd.render("t.md", [front])
        subprocess.run(["umount", "--lazy", front], check=True)
        with fuse(back, front):
            assert rcd.render("t.md", [front]) == "new"


@needs_fuse
@in_namespace
def test_fuse_is_still_known_after_a_folder_above_it_is_renamed(tmp_path):
    back = write_tree(tmp_path / "back", {"t.md": "old"})
    with fuse(back, tmp_path / "a/front"), Daemon().start() as daemon:
        rcd = daemon.client()
        (tmp_path / "a").rename(tmp_path / "b")
        for text in ("one", "two"):
            (back / "t.md").write_text(text)
            assert rcd.render("t.md", [tmp_path / "b/front"]) == text


@in_namespace
def test_a_mount_point_is_renamed_from_another_namespace(tmp_path):
    """As when the host renames a folder on which a container has a volume."""
    point = write_tree(tmp_path, {"point/x": "", "volume/t.md": "old"}) / "point"
    mount("--bind", tmp_path / "volume", point)
    with Daemon().start() as daemon:
        rcd = daemon.client()
        assert rcd.render("t.md", [point]) == "old"
        script = 'umount "$0" && mv "$0" "$0.moved"'
        subprocess.run(["unshare", "--mount", "sh", "-c", script, point], check=True)
        with pytest.raises(NotFound):
            rcd.render("t.md", [point])


@in_namespace
def test_a_hard_linked_symlink_in_a_lower_layer_is_not_left_to_inotify(tmp_path):
    """Its watch is lost whenever the kernel forgets the name, and makes a new inode for it."""
    mount("-t", "tmpfs", "none", tmp_path)
    lower = write_tree(tmp_path / "lower", {"old": "old"})
    (lower / "t.md").symlink_to("old")
    os.link(lower / "t.md", lower / "alias", follow_symlinks=False)
    merged = overlay(lower)
    with Daemon().start() as daemon:
        rcd = daemon.client()
        assert rcd.render("t.md", [merged]) == "old"
        assert [each["path"] for each in rcd.status()["degraded"]] == [str(merged / "t.md")]
        save_by_rename(merged / "t.md", "new")
        assert rcd.render("t.md", [merged]) == "new"


ELSEWHERE = """
import asyncio, os, subprocess, sys
from rcd_client import AsyncClient, Client, ForeignView, Layer
how, jail, folder = sys.argv[1:]
rcd, awaited = Client(autostart=False), AsyncClient(autostart=False)
if how == "fork":  # with warm copies from before
    assert rcd.render("t.md", [folder]) == "the daemon's"
    if pid := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
if how == "covered root":  # as switch_root does it: both processes list this mount at /
    os.chdir(jail)
    subprocess.run(["mount", "--no-canonicalize", "--move", ".", "/"], check=True)
    jail = "."
os.chroot(jail)
assert open(folder + "/t.md").read() == "the client's"
file = folder + "/t.md"
for call in (
    lambda: rcd.render("t.md", [folder]),
    lambda: rcd.parse("t.md", [folder]),
    lambda: rcd.get_settings(folder),
    lambda: rcd.get_presets([file]),
    lambda: rcd.secret_keys([file]),
    lambda: rcd.list_skills([folder]),
    lambda: rcd.skills_prompt([folder]),
    lambda: rcd.tools_prompt([folder], "*.md"),
    lambda: rcd.system_prompt([Layer.template("t.md", [folder])]),
    lambda: rcd.memo("key", str, files=[file]),
    lambda: rcd.memo("key", str, shared=True),
    lambda: asyncio.run(awaited.render("t.md", [folder])),
):
    try:
        print(call())
    except ForeignView:
        print("refused")
"""


def assert_refused_in_a_chroot(tmp_path, how):
    folder, jail = write_tree(tmp_path / "folder", {"t.md": "the daemon's"}), tmp_path / "jail"
    jail.mkdir()
    mount("--rbind", "/", jail)
    mount("-t", "tmpfs", "none", f"{jail}{folder}")
    write_tree(jail / folder.relative_to("/"), {"t.md": "the client's"})
    with Daemon().start() as daemon:
        assert daemon.client().render("t.md", [folder]) == "the daemon's"
        assert daemon.python(ELSEWHERE, how, jail, folder).splitlines() == ["refused"] * 12


@in_namespace
def test_a_client_in_a_chroot_gets_no_files(tmp_path):
    assert_refused_in_a_chroot(tmp_path, "chroot")


@in_namespace
def test_nor_does_a_child_that_enters_one_after_a_fork(tmp_path):
    assert_refused_in_a_chroot(tmp_path, "fork")


@in_namespace
def test_nor_does_a_client_whose_root_is_mounted_over_the_daemons(tmp_path):
    assert_refused_in_a_chroot(tmp_path, "covered root")
