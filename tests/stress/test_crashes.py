"""A daemon that is killed, stopped or told to end, and a state file that cannot be written."""

import asyncio
import itertools
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from rcd_client import AsyncClient, Layer, StorageError, Unavailable
from tests.stress import versions
from tests.stress.variants import assert_no_error_logged
from tests.support.daemon import Daemon, wait_until
from tests.support.files import write_tree
from tests.support.namespace import in_namespace, mount

PROMPT = "You are a careful assistant.\n\n# Rules\nAnswer briefly.\n"


def rules(count):
    return PROMPT + "".join(f"Keep rule number {number}.\n" for number in range(count))


def until_answered(call, *args, **options):
    while True:
        try:
            return call(*args, **options)
        except Unavailable:
            time.sleep(0.01)


def pin_and_update(rcd, done):
    """Returns the sessions whose pin and update were both acknowledged."""
    names = []
    while not done.wait(0.01):
        names.append(name := f"frozen {len(names)}")
        assert until_answered(rcd.freeze_system, name, PROMPT).system == PROMPT
        assert until_answered(rcd.freeze_system, name, rules(1)).system == PROMPT
    return names


def converse(rcd, done):
    """Adds a rule every turn. A lost pin or update would move or change what was sent before."""
    turns = 0
    while not done.wait(0.002):
        if (turn := turns % 25) == 0:
            chat, history, sent = rcd.session(f"chat {turns}", trust_user=True), [], []
        # With a short history, a new pin would be cheaper than an update.
        history.append({"role": "user", "content": f"Question {turn}. " * (1 if turn else 4000)})
        body = {"model": "m", "messages": [{"role": "system", "content": rules(turn)}, *history]}
        messages = until_answered(chat.prepare_request, body, "openai-chat").body["messages"]
        assert messages[: len(sent)] == sent
        assert messages[0]["content"] == PROMPT
        assert turn == 0 or f"rule number {turn - 1}." in str(messages[-1])
        history.append({"role": "assistant", "content": f"Answer {turn}"})
        sent, turns = messages, turns + 1
    return turns


def test_kills_at_random_moments_leave_nothing_stale_and_lose_nothing(tmp_path, long):
    kills, chance, done = 200 if long else 6, random.Random(0), threading.Event()
    with (
        Daemon("[sessions]\nmax_sessions = 1000000").start() as daemon,
        ThreadPoolExecutor() as pool,
    ):
        with versions.running(daemon, tmp_path) as counts:
            frozen = pool.submit(pin_and_update, daemon.client(), done)
            turns = pool.submit(converse, daemon.client(), done)
            try:
                rcd = daemon.client()
                wait_until(lambda: rcd.status()["clients"] > versions.PROCESSES)
                for _ in range(kills):
                    if chance.random() < 0.8:  # else it dies as it opens the state file
                        rcd.freeze_system("is it up?", PROMPT)
                    time.sleep(chance.uniform(0, 0.4))
                    daemon.restart()
            finally:
                done.set()
            names, turns = frozen.result(), turns.result()
        daemon.restart()
        for name in names:
            # Had the update been lost, the return to the pin would go unsaid.
            system, update, changed = rcd.freeze_system(name, PROMPT)
            assert (system, bool(update), changed) == (PROMPT, True, True), name
        assert_no_error_logged(daemon)
    print(f"\n{kills} kills: {dict(counts)}, {len(names)} pins with an update, {turns} turns")
    assert counts["stale"] == 0, counts
    assert min(counts["reads"], counts["unavailable"], len(names), turns) > 0


def test_a_stopped_daemon_costs_each_call_one_deadline(daemon, tmp_path):
    """A call of several requests gives up with the first, so that their waits cannot add up."""
    file = write_tree(tmp_path, {"t.md": "{{if a}}old{{endif}}"}) / "t.md"
    calls = [
        lambda rcd: rcd.render("t.md", [tmp_path], {"a": 1}),
        lambda rcd: rcd.system_prompt([Layer.template("t.md", [tmp_path])]),
        lambda rcd: rcd.memo("key", file.read_text, files=[file], shared=True),
        lambda rcd: rcd.count_tokens(file.read_text() * 1000),
        lambda rcd: rcd.freeze_system("s", PROMPT),
    ]
    waits = []

    def note_waits(rcd, request):
        rcd._core._request = lambda step, deadline: (
            waits.append(deadline) or request(step, deadline)
        )

    def finish(result):
        return loop.run(result) if asyncio.iscoroutine(result) else result

    with asyncio.Runner() as loop:
        warm = [daemon.client(), daemon.client(AsyncClient)]
        for rcd, call in itertools.product(warm, calls):
            finish(call(rcd))
        clients = [*warm, daemon.client(), daemon.client(AsyncClient)]
        for rcd in clients:
            note_waits(rcd, rcd._core._request)
        with daemon.paused():
            file.write_text("{{if a}}new{{endif}}")
            for rcd, call in itertools.product(clients, calls):
                rcd.timeout = 0.05
                waits.clear()
                with pytest.raises(Unavailable, match="did not answer"):
                    finish(call(rcd))
                assert len(waits) == 1
        for rcd in clients:
            rcd.timeout = 60
            assert finish(calls[0](rcd)) == "new"
            finish(rcd.close())


def test_sigterm_finishes_the_requests_in_flight(daemon, rcd, tmp_path):
    slow = write_tree(tmp_path, {"slow.yaml": "- item\n" * 60_000}) / "slow.yaml"
    with daemon.raw() as raw, daemon.raw() as idle:
        raw.send("get_presets", 0, files=[str(slow)])
        wait_until(lambda: rcd.status()["areas"]["presets"]["reads"])
        with daemon.paused():  # these have been sent and not yet read when the signal comes
            for number in range(1, 50):
                raw.send("freeze_system", number, session=f"s{number}", prompt=PROMPT)
            daemon.process.send_signal(signal.SIGTERM)
        replies = {reply[1]: reply[2:] for reply in iter(raw.receive, None)}
        assert idle.receive() is None
    assert daemon.process.wait(30) == 0
    assert replies.pop(0) == [None, ["item"] * 60_000]
    assert [error for error, _ in replies.values()] == [None] * 49
    daemon.start()
    assert rcd.freeze_system("s49", "Other.").system == PROMPT


def assert_only_sessions_fail(daemon, tmp_path, cause):
    rcd = daemon.client()
    for _ in range(2):
        with pytest.raises(StorageError, match=f"sessions.db.*{cause}"):
            rcd.freeze_system("kept", rules(5000), refreeze=True)
    write_tree(tmp_path, {"t.md": "served"})
    assert (rcd.render("t.md", [tmp_path]), rcd.count_tokens("hello world")) == ("served", 2)
    assert rcd.status()["pid"] == daemon.process.pid


@contextmanager
def small_disk(tmp_path):
    """A daemon that has one session, and its state on a file system of one megabyte."""
    (state := tmp_path / "state").mkdir()
    mount("-t", "tmpfs", "-o", "size=1m,mode=700", "none", state)
    with Daemon(RCD_STATE_DIR=str(state)) as daemon:
        daemon.state = state
        daemon.start().client().freeze_system("kept", PROMPT)
        yield daemon


@in_namespace
def test_a_full_disk(tmp_path):
    with small_disk(tmp_path) as daemon:
        for is_restarted in (False, True):  # SQLite needs room even to open the file
            if is_restarted:
                daemon.kill(signal.SIGTERM)
                daemon.start()
            with suppress(OSError):
                (daemon.state / "filler").write_bytes(bytes(2 << 20))
            assert_only_sessions_fail(daemon, tmp_path, "(disk is full|disk I/O error)")
            (daemon.state / "filler").unlink()
            assert daemon.client().freeze_system("kept", PROMPT) == (PROMPT, None, False)


@in_namespace
def test_a_read_only_disk(tmp_path):
    with small_disk(tmp_path) as daemon:
        daemon.kill(signal.SIGTERM)
        mount("-o", "remount,ro", daemon.state)
        assert_only_sessions_fail(daemon.start(), tmp_path, "read-only")
        mount("-o", "remount,rw", daemon.state)
        assert daemon.client().freeze_system("kept", PROMPT) == (PROMPT, None, False)


@pytest.mark.parametrize("damage", ["overwritten", "cut short"])
def test_a_state_file_that_is_damaged_past_its_header(daemon, rcd, tmp_path, damage):
    rcd.freeze_system("kept", PROMPT)
    daemon.kill(signal.SIGTERM)
    path = daemon.state / "sessions.db"
    whole = path.read_bytes()
    damaged = whole[:4096] + b"\xaa" * (len(whole) - 4096) * (damage == "overwritten")
    path.write_bytes(damaged)
    assert_only_sessions_fail(daemon.start(), tmp_path, "malformed")
    assert path.read_bytes() == damaged
    path.write_bytes(whole)
    assert rcd.freeze_system("kept", "Other.").system == PROMPT
