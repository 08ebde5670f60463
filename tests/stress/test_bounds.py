"""Past a limit, the refusal is typed and cheap. Below it, nothing grows without end."""

import asyncio
import json
import os
import sqlite3
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from rcd_client import AsyncClient, BadRequest, LimitExceeded, Unavailable
from rcd_protocol import limits, messages
from tests.stress.bombs import FILE_BOMBS, MESSAGE_BOMBS, high_water, memory
from tests.support.daemon import RCD, Daemon, wait_until
from tests.support.files import write_tree

MB = 1_000_000


def with_limits(**changed):
    """The command of a daemon whose limits are small enough to reach quickly."""
    code = f"from rcd_protocol import limits; vars(limits).update({changed})\n"
    return [sys.executable, "-c", code + "import rcd_daemon.__main__"]


@pytest.fixture(scope="module")
def target(private_home):
    with Daemon() as daemon:
        daemon.start().client().count_tokens("load the vocabulary")
        yield daemon
        assert "ERROR" not in daemon.log.read_text()


@pytest.mark.parametrize("name", FILE_BOMBS)
def test_a_bomb_is_refused_within_a_cap_on_memory(target, tmp_path, name):
    make, cause = FILE_BOMBS[name]
    with target.client() as rcd:
        call = make(tmp_path)
        with high_water(target) as grown, pytest.raises(LimitExceeded, match=cause):
            call(rcd)
        rcd.clear()
    assert grown[0] < 200 * MB


@pytest.mark.parametrize("name", MESSAGE_BOMBS)
def test_a_message_that_would_expand_is_refused_for_little_more_than_its_bytes(target, name):
    make, cause = MESSAGE_BOMBS[name]
    data = make()
    with target.raw() as raw, high_water(target) as grown:
        raw.socket.sendall(data)
        _, call_id, error, _ = raw.receive()
        assert error["type"] == "LimitExceeded" and cause in error["message"]
        if name.startswith(("endless", "an endless")):
            assert (call_id, raw.receive()) == (None, None)
        else:
            assert call_id == 7 and raw.call("status")
    assert grown[0] < 6 * len(data) + 30 * MB


def test_what_is_just_within_the_limits_is_served(target, tmp_path):
    write_tree(tmp_path, {"t": "{{if len}}{{a}}{{endif}}"})
    keys = dict.fromkeys(range(10_000), 1 << limits.INTEGER_BITS - 1)
    variables = {"len": [0] * (limits.MESSAGE_ITEMS - 30_000), "b": keys, "a": "served"}
    with target.raw() as raw:
        args = {"name": "t", "dirs": [str(tmp_path)], "variables": variables}
        raw.socket.sendall(messages.request(1, "render", args))
        assert raw.receive() == [1, 1, None, "served"]


def test_a_refused_request_is_one_error_to_its_caller_alone(target, tmp_path):
    defaults = {"many": [0] * limits.MESSAGE_ITEMS}
    with pytest.raises(LimitExceeded, match="items"):
        target.client().get_settings(tmp_path, defaults)

    async def main():
        async with target.client(AsyncClient) as rcd:
            calls = (rcd.get_settings(tmp_path, each) for each in (defaults, {"few": 1}))
            return await asyncio.gather(*calls, return_exceptions=True)

    refused, served = asyncio.run(main())
    assert (type(refused), served) == (LimitExceeded, {"few": 1})


def test_a_request_or_reply_past_the_daemons_limit_is_an_error_and_no_retry(tmp_path):
    write_tree(tmp_path, {"large": "x" * 2 * MB, "small": "small"})
    defaults = {"large": "x" * 9 * MB}
    with Daemon().start(with_limits(MESSAGE_BYTES=1 << 20)) as daemon:
        rcd = daemon.client()
        with pytest.raises(LimitExceeded, match="1 MiB"):
            rcd.render("large", [tmp_path])
        with pytest.raises(LimitExceeded, match="1 MiB"):
            rcd.get_settings(tmp_path, defaults)
        assert rcd.render("small", [tmp_path]) == "small"

        async def main():
            async with daemon.client(AsyncClient) as rcd:
                with pytest.raises(LimitExceeded, match="1 MiB"):
                    await rcd.get_settings(tmp_path, defaults)
                assert await rcd.render("small", [tmp_path]) == "small"

        asyncio.run(main())


@pytest.mark.parametrize("hoard", ["unfinished requests", "unread replies"])
def test_connections_share_one_limit_on_memory(tmp_path, hoard):
    write_tree(tmp_path, {"t": "x" * 8 * MB})
    data = messages.request(1, "render", {"name": "t", "dirs": [str(tmp_path)]})
    if hoard == "unfinished requests":
        data = messages.request(1, "count_tokens", {"text": "x" * 8 * MB})[:-1]
    with Daemon().start(with_limits(BUFFERED_BYTES=32 << 20)) as daemon, ExitStack() as stack:
        modest = stack.enter_context(daemon.raw())
        modest.call("render", name="t", dirs=[str(tmp_path)])
        with high_water(daemon) as grown:
            hoarders = [stack.enter_context(daemon.raw()) for _ in range(50)]
            for raw in hoarders:
                raw.socket.sendall(data)
                assert modest.call("status")
        assert grown[0] < 200 * MB  # of the 400 MB that they would have it hold


def test_large_requests_in_flight_share_one_limit_and_small_ones_still_pass():
    with Daemon().start(with_limits(IN_FLIGHT_BYTES=1 << 20)) as daemon, daemon.raw() as raw:
        raw.call("freeze_system", session="s", prompt="first")
        [state] = (path for path in daemon.state.iterdir() if path.suffix in (".db", ".sqlite3"))
        blocker = sqlite3.connect(state, isolation_level=None)
        blocker.execute("BEGIN IMMEDIATE")  # so that the first request stays in flight
        for call_id in (1, 2):
            raw.send("freeze_system", call_id, session="s", prompt="rule\n" * 150_000)
        _, call_id, error, _ = raw.receive()
        assert (call_id, error["type"]) == (2, "LimitExceeded")
        assert raw.call("status")
        blocker.close()
        assert raw.receive()[1:3] == [1, None]
        assert raw.call("count_tokens", text="word " * 150_000)


def test_a_connection_does_not_keep_the_memory_of_its_largest_message(target):
    before = memory(target.process.pid)
    with ExitStack() as stack:
        for _ in range(4):
            raw = stack.enter_context(target.raw())
            assert raw.error("status", unknown=bytes(40 * MB))["type"] == "BadRequest"
            raw.call("status")
        assert memory(target.process.pid) < before + 40 * MB


def test_with_few_descriptors_further_connections_are_told_and_files_are_still_read(tmp_path):
    write_tree(tmp_path, {"t": "read"})
    with Daemon().start(["prlimit", "--nofile=128", *RCD]) as daemon:
        rcd = daemon.client()
        rcd.status()
        with ExitStack() as stack:
            for _ in range(40):
                stack.enter_context(daemon.raw())
            with pytest.raises(Unavailable, match="has its 32 connections"):
                daemon.client().status()
            with daemon.paused():  # more at once than it has descriptors
                for _ in range(300):
                    stack.enter_context(daemon.raw())
            wait_until(lambda: rcd.status()["connections"] <= 64)
            with daemon.raw() as last, suppress(ConnectionError):
                last.receive()  # those before it have been dealt with
            assert rcd.render("t", [tmp_path]) == "read"
        wait_until(lambda: rcd.status()["connections"] == 2)
        assert daemon.client().status()


MANY_KEYS = """
import json, os, sys
from rcd_client import Client
from tests.stress.bombs import memory
root, calls = sys.argv[1], int(sys.argv[2])
rcd = Client(max_bytes=500_000, timeout=60)
kinds = (
    lambda n: rcd.render("t", [f"{root}/{n % 500}", f"{root}/absent{n}", root], {"n": n}),
    lambda n: rcd.render("if", [root], {"n": n}),
    lambda n: rcd.get_settings(f"{root}/{n % 500}", {"n": n}),
    lambda n: rcd.memo(("key", n), lambda: n, exists=[f"{root}/absent{n}"], shared=n % 2 == 0),
    lambda n: rcd.count_tokens(f"{n} " + "long enough to fill the memo soon " * 100),
)
for quarter in range(4):
    for n in range(quarter * calls // 4, (quarter + 1) * calls // 4):
        kinds[n % len(kinds)](n)
    status = rcd.status()
    descriptors = [len(os.listdir(f"/proc/{pid}/fd")) for pid in (status["pid"], "self")]
    print(json.dumps([status["memory"], memory("self"), status["watches"], *descriptors]))
"""


def test_with_ever_new_keys_memory_descriptors_and_watches_level_off(tmp_path, long):
    write_tree(tmp_path, {"t": "{{n}}", "if": "{{if n > 5}}more{{endif}}"})
    write_tree(tmp_path, {f"{n}/settings.json": "{}" for n in range(500)})
    calls = 1_000_000 if long else 16_000
    with Daemon("[cache]\nmax_megabytes = 1").start() as daemon:
        printed = daemon.python(MANY_KEYS, tmp_path, calls, cwd=Path(__file__).parents[2])
    print(printed)
    _, half, _, end = map(json.loads, printed.splitlines())
    # The client's memory of counted texts is still filling in the short run.
    assert end[0] < half[0] + 2 * MB and end[1] < half[1] + (2 if long else 6) * MB
    assert end[2] < 1.2 * half[2] + 10
    assert end[3:] == half[3:]


def wakeups(pid):
    statuses = (task.joinpath("status").read_text() for task in Path(f"/proc/{pid}/task").iterdir())
    lines = (line for status in statuses for line in status.splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt"))


def test_an_idle_daemon_never_wakes(long):
    with Daemon().start() as daemon:
        rcd = daemon.client()
        write_tree(daemon.home, {"files/t": "x" * 100_000})
        rcd.count_tokens(rcd.render("t", [daemon.home / "files"]))
        rcd.freeze_system("idle", "Be brief.")
        rcd.clear()  # or what other programs do in /tmp would be events for it

        def sleeps_through():
            before = wakeups(daemon.process.pid)
            time.sleep(30 if long else 1.2)
            return wakeups(daemon.process.pid) == before

        # Its threads may take a moment to settle, and a mount elsewhere may wake it.
        assert any(sleeps_through() for _ in range(3))


def test_closing_a_client_lets_go_of_the_texts_that_it_counted(target):
    rcd, text = target.client(), f"{os.getpid()} private"
    unheld = sys.getrefcount(text)
    rcd.count_tokens(text)
    assert sys.getrefcount(text) > unheld
    rcd.close()
    assert sys.getrefcount(text) == unheld


@pytest.mark.filterwarnings("error")
def test_the_blocking_client_refuses_an_async_function(target, tmp_path):
    async def later(*_):
        return {}

    write_tree(tmp_path, {"t.md": "", "t.py": ""})
    rcd = target.client()
    with pytest.raises(BadRequest, match=r"later is an async function.*AsyncClient"):
        rcd.memo("key", later)
    with pytest.raises(BadRequest, match="AsyncClient"):
        rcd.render("t.md", [tmp_path], companion=later)


def test_a_detached_daemons_log_is_kept_over_a_restart_until_it_is_full():
    with Daemon() as daemon:
        log = Path(f"{daemon.socket}.log")
        for starts in (1, 2):
            daemon.client(autostart=True).status()
            assert log.read_text().count("listens at") == starts
            daemon.cli("stop")
        daemon.client(autostart=True).status()
        os.truncate(log, limits.LOG_BYTES + 1)
        daemon.cli("stop")
        assert log.read_text().endswith("stopped\n") and log.stat().st_size < 100
