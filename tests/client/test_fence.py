"""The rules of the fence. A paused daemon shows that a call was served without it."""

import ctypes
import itertools
import os
import select
import socket
import sys
import threading
from pathlib import Path

import pytest

from rcd_client import Unavailable, fence
from rcd_daemon.watch.publisher import Publisher
from rcd_protocol.page import BUSY, LOG_WORDS, STATE, Page
from tests.support.daemon import Daemon
from tests.support.files import counting, write_tree
from tests.support.namespace import in_namespace, mount


@pytest.fixture
def file(tmp_path):
    return write_tree(tmp_path, {"a/b/t.md": "old", "a/b/u.md": "other", "a/log": ""}) / "a/b/t.md"


def render(rcd, file):
    return rcd.render(file.name, [file.parent])


def is_local(daemon, rcd, file):
    rcd.status()  # lets the daemon read what is queued
    return is_local_now(daemon, rcd, file)


def is_local_now(daemon, rcd, file, meanwhile=lambda: None):
    timeout, rcd.timeout = rcd.timeout, 0.05
    try:
        with daemon.paused():
            meanwhile()
            render(rcd, file)
    except Unavailable:
        return False
    finally:
        rcd.timeout = timeout
    return True


def test_a_warm_call_is_one_poll_and_is_counted(daemon, rcd, file, monkeypatch):
    render(rcd, file)
    polls, poll = [], fence._poll
    with counting(rcd, "templates") as grown, daemon.paused():
        monkeypatch.setattr(fence, "_poll", lambda *args: polls.append(args[1:]) or poll(*args))
        assert [render(rcd, file) for _ in range(5)] == ["old"] * 5
    assert polls == [(3, 0)] * 5
    assert (grown["hits"], grown["client_hits"]) == (5, 5)


def test_a_write_that_is_still_queued_is_not_missed(daemon, rcd, file):
    render(rcd, file)
    assert not is_local_now(daemon, rcd, file, lambda: file.write_text("new"))
    assert render(rcd, file) == "new"


def test_a_busy_page_vouches_for_nothing(daemon, rcd, file):
    render(rcd, file)

    def mark_busy():
        rcd._core.fence._words[STATE] |= BUSY

    assert not is_local_now(daemon, rcd, file, mark_busy)


def test_another_entrys_end_costs_no_request(daemon, rcd, file):
    other = file.with_name("u.md")
    render(rcd, file), render(rcd, other)
    other.write_text("changed")
    assert is_local(daemon, rcd, file)
    assert not is_local(daemon, rcd, other)


def test_busy_neighbours_make_no_events(daemon, rcd, file, tmp_path):
    render(rcd, file)

    def be_busy():
        for log in (tmp_path / "a/log", file.with_name("log"), tmp_path / "new"):
            with log.open("a") as opened:
                opened.write("line\n")
        (tmp_path / "new").unlink()

    assert is_local_now(daemon, rcd, file, be_busy)


def test_a_watch_keeps_its_events_when_more_are_added(rcd, file):
    listed = file.parent

    def names():
        return rcd.memo("names", lambda: sorted(os.listdir(listed)), dirs=[listed])

    names()
    render(rcd, file)  # watches the folder again, for less
    file.with_name("v.md").touch()
    assert names() == ["t.md", "u.md", "v.md"]


def test_copies_die_with_the_daemon(daemon, rcd, file):
    render(rcd, file)
    daemon.kill()
    with pytest.raises(Unavailable):
        render(rcd, file)
    assert not rcd._core.fence.copies


def test_the_client_holds_inotify_itself_and_no_program_it_runs_does(rcd, file):
    render(rcd, file)
    held = {os.readlink(f"/proc/self/fd/{fd}"): fd for fd in rcd._core.fence._descriptors}
    assert "anon_inode:inotify" in held
    assert not any(map(os.get_inheritable, held.values()))


def test_descriptors_come_only_with_a_first_reply(shared_daemon):
    with shared_daemon.raw() as first, shared_daemon.raw() as later:
        later.call("status")
        for raw, expected in ((first, True), (later, False)):
            raw.send("hello")
            # With no room for them, the kernel closes any descriptors and says so.
            assert bool(raw.socket.recvmsg(4096)[2] & socket.MSG_CTRUNC) == expected


def overtaken(rcd, file, meanwhile):
    """Render, with something happening between the daemon's reply and its arrival."""

    def delayed(request, deadline):
        del rcd._core._request
        reply = rcd._core._request(request, deadline)
        meanwhile()
        return reply

    rcd._core._request = delayed
    render(rcd, file)
    assert "_request" not in vars(rcd._core)


def test_a_reply_that_another_thread_has_read_past_is_not_trusted(rcd, file):
    other = file.with_name("u.md")
    render(rcd, other)

    def write_and_catch_up():
        file.write_text("new")
        rcd.status()
        render(rcd, other)

    overtaken(rcd, file, write_and_catch_up)
    assert render(rcd, file) == "new"


@in_namespace
def test_a_reply_from_before_a_mount_is_not_kept(tmp_path):
    write_tree(tmp_path, {"d/t.md": "under", "other/t.md": "over"})
    with Daemon().start() as daemon:
        rcd = daemon.client()

        def mount_and_consume_the_signal():
            mount("--bind", tmp_path / "other", tmp_path / "d")
            rcd._core.fence.is_attached()

        overtaken(rcd, tmp_path / "d/t.md", mount_and_consume_the_signal)
        assert render(rcd, tmp_path / "d/t.md") == "over"


def test_an_interrupt_just_after_the_poll_drops_all_copies(rcd, file, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    render(rcd, file)
    monkeypatch.setattr(fence, "_poll", interrupted)
    with pytest.raises(KeyboardInterrupt):
        render(rcd, file)
    assert not rcd._core.fence.copies


def test_the_poll_keeps_the_gil():
    assert fence._poll._flags_ & ctypes._FUNCFLAG_PYTHONAPI


def test_the_log_tells_what_was_dropped_or_that_it_cannot():
    publisher = Publisher()
    page = Page(publisher.descriptor)
    for entry_id in range(1, LOG_WORDS + 3):
        publisher.publish_drop(entry_id)
    end = page.words[STATE] >> 1
    assert page.dropped(end - 3, end) == [LOG_WORDS, LOG_WORDS + 1, LOG_WORDS + 2]
    assert page.dropped(0, end) is None
    assert page.dropped(1, 5) is None  # overwritten while the reader looked away
    assert page.dropped(end, end + 1) is None  # counted, but not visible yet


def test_a_client_that_slept_through_the_whole_log_starts_over(daemon, rcd, file):
    render(rcd, file)
    file.write_text("new")
    with daemon.raw() as raw:
        for number in range(LOG_WORDS + 1):
            raw.call("lease", method="mcp_prompt", args={"servers": [{"name": str(number)}]})
        raw.call("clear")
    assert not select.select([rcd._core.fence._descriptors[1]], [], [], 0)[0]
    assert render(rcd, file) == "new"


def test_copies_are_bounded_and_the_hot_one_stays(daemon, file):
    rcd = daemon.client(max_bytes=200_000)
    render(rcd, file), render(rcd, file)
    for number in range(300):
        rcd.memo(number, lambda: "x" * 5000)
    assert len(rcd._core.fence.copies) < 40
    assert is_local(daemon, rcd, file)


def test_threads_that_share_a_client_never_read_stale(rcd, tmp_path):
    finished = dict.fromkeys("ab", 0)
    write_tree(tmp_path, dict.fromkeys(finished, "0000"))
    stale, done = [], threading.Event()

    def write(name):
        with Path(tmp_path, name).open("r+b", buffering=0) as file:
            for number in range(1, 300):
                os.pwrite(file.fileno(), b"%04d" % number, 0)
                finished[name] = number
                read_once(name)

    def read_once(name):
        least = finished[name]
        if int(rcd.render(name, [tmp_path])) < least:
            stale.append((name, least))

    def read(name):
        while not done.wait(0.0001):
            read_once(name)

    readers = [threading.Thread(target=read, args=name) for name in "abab"]
    writers = [threading.Thread(target=write, args=name) for name in "ab"]
    for thread in readers + writers:
        thread.start()
    for thread in writers:
        thread.join()
    done.set()
    for thread in readers:
        thread.join()
    assert (stale, finished) == ([], {"a": 299, "b": 299})


def at_every_step(call, intrude):
    """Make `call` again and again, with `intrude` run at the next line of the fence each time.

    That is how a signal handler comes in. Yields after each round.
    """
    for target in itertools.count():
        steps = itertools.count()

        def trace(frame, event, _, steps=steps, target=target):
            if frame.f_code.co_filename != fence.__file__:
                return None
            if event == "line" and next(steps) == target:
                intrude()
            return trace

        yield lambda trace=trace: traced(call, trace)
        if next(steps) <= target:
            assert target > 10
            return


def traced(call, trace):
    sys.settrace(trace)
    try:
        return call()
    finally:
        sys.settrace(None)


@pytest.mark.parametrize("handler", ["writes and reads", "closes"])
def test_a_signal_handler_may_use_the_client_at_any_moment(rcd, file, handler):
    other, versions = file.with_name("u.md"), itertools.count()

    def write():
        file.write_text(str(next(versions)))
        rcd.status()

    def intrude():
        if handler == "closes":
            rcd.close()
        else:
            write()
            assert render(rcd, other) == "other"

    for interrupted in at_every_step(lambda: render(rcd, file), intrude):
        render(rcd, other), render(rcd, file), render(rcd, file)
        write()
        interrupted()
        assert render(rcd, file) == file.read_text()
        write()
        assert render(rcd, file) == file.read_text()


@in_namespace
def test_a_signal_handler_neither_misses_nor_swallows_a_mount(tmp_path):
    file = write_tree(tmp_path, {"t.md": "0"}) / "t.md"
    with Daemon().start() as daemon:
        rcd, seen = daemon.client(), []
        rounds = at_every_step(lambda: render(rcd, file), lambda: seen.append(render(rcd, file)))
        for number, interrupted in enumerate(rounds):
            render(rcd, file), render(rcd, file)
            seen.clear()
            mount("-t", "tmpfs", "none", tmp_path)
            file.write_text(f"mount {number}")
            assert {interrupted(), render(rcd, file), *seen} == {f"mount {number}"}


def test_an_interrupt_while_a_copy_is_stored_leaves_the_fence_whole(rcd, file, monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    render(rcd, file.with_name("u.md"))
    monkeypatch.setattr(fence.Retention, "add", interrupted)
    with pytest.raises(KeyboardInterrupt):
        render(rcd, file)
    for text in ("new", "newer"):
        file.write_text(text)
        assert render(rcd, file) == render(rcd, file) == text


FORK_BESIDE_A_THREAD = """
import os, pathlib, sys, threading
from rcd_client import Client
rcd, file = Client(), pathlib.Path(sys.argv[1])
rcd.render(file.name, [file.parent])
core = rcd._core
holder = threading.Thread(target=lambda: (core.fence._lock.acquire(), core._attaching.acquire()))
holder.start(), holder.join()
if not os.fork():
    file.write_text("new")
    print(rcd.render(file.name, [file.parent]), flush=True)
    os._exit(0)
os.wait()
os._exit(0)
"""


def test_a_child_is_not_held_up_by_the_locks_of_a_thread_that_it_lacks(shared_daemon, file):
    assert shared_daemon.python(FORK_BESIDE_A_THREAD, file, timeout=60) == "new\n"
