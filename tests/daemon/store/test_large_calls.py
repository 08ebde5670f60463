"""Large calls go to a second process, so that small sessions do not wait for them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import pytest

from rcd_client import InternalError, LimitExceeded
from tests.daemon.sessions.agent import PROMPT, Agent
from tests.stress.bombs import memory
from tests.support.daemon import Daemon, wait_until

LARGE = "".join(f"Rule {n}: {'keep it tidy ' * 20}\n" for n in range(5000))


def children(daemon):
    lists = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    return [int(pid) for listed in lists for pid in listed.read_text().split()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def daemon(tables):
    table = "".join(f"{key} = {value!r}\n" for key, value in tables.get("store", {}).items())
    with Daemon(f"[store]\n{table}") as daemon:
        yield daemon.start()


def test_small_sessions_are_answered_while_a_large_call_is_at_work(daemon, rcd):
    Agent(rcd).send()
    assert not children(daemon)
    rcd.freeze_system("large", LARGE)
    [annex] = children(daemon)
    with ThreadPoolExecutor() as pool:
        os.kill(annex, signal.SIGSTOP)
        try:
            large = pool.submit(daemon.client().freeze_system, "large", LARGE + "More.")
            agent = Agent(rcd)
            for _ in range(20):
                agent.say().send()
            assert agent.chat.stats()["turns"] == 20 and not large.done()
        finally:
            os.kill(annex, signal.SIGCONT)
        assert large.result().system == LARGE and "More." in large.result().update


@pytest.mark.parametrize("session", ["s", None])
def test_a_conversation_keeps_its_prefix_as_it_grows_large(daemon, rcd, session):
    agent = Agent(rcd)
    agent.chat = rcd.session(session, fallback=False)
    for turn, size in enumerate((9000, 100, 1_100_000, 100, 100)):
        agent.prompt = f"Current time: 09:0{turn}\n{PROMPT}"
        agent.use_tool(size).say().send()
        assert not turn or agent.extended()
    chat = rcd.session(agent.request.session)
    assert children(daemon) and chat.stats()["turns"] == 5
    assert chat.forget() and not chat.forget() and not rcd.list_sessions()


def test_status_counts_the_second_process_for_as_long_as_it_runs(daemon, rcd):
    Agent(rcd).send()
    assert rcd.status()["annex_memory"] == 0 and "large" not in daemon.cli("status").stdout
    rcd.freeze_system("large", LARGE)
    [annex] = children(daemon)
    rcd.session("large").stats()  # by then, it has freed what the large call took
    status = rcd.status()
    assert status["annex_memory"] == pytest.approx(memory(annex), rel=0.1)
    assert status["memory"] == pytest.approx(memory(annex) + memory(status["pid"]), rel=0.1)
    assert "MB of it for large requests" in daemon.cli("status").stdout
    os.kill(annex, signal.SIGKILL)
    wait_until(lambda: has_ended(annex))
    assert rcd.status()["annex_memory"] == 0


def test_large_calls_fail_as_small_ones_do(daemon, rcd):
    with pytest.raises(LimitExceeded, match="lines at most"):
        rcd.freeze_system("s", "line\n" * 300_000)
    with daemon.raw() as raw:
        assert "session is missing" in raw.error("freeze_system", prompt=LARGE)["message"]
        raw.socket.sendall(msgpack.packb([0, 7, "freeze_system", [LARGE]]))
        assert "one map" in raw.receive()[2]["message"]
        raw.socket.sendall(msgpack.packb([2, "freeze_system", [{"session": "n", "prompt": LARGE}]]))
        assert raw.call("freeze_system", session="n", prompt=LARGE + "x")["system"] == LARGE


def test_the_second_process_is_replaced_if_it_dies_and_ends_with_the_daemon(daemon, rcd):
    rcd.freeze_system("s", LARGE)
    [first] = children(daemon)
    os.kill(first, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        doomed = pool.submit(daemon.client().freeze_system, "s", LARGE)
        threads = Path(f"/proc/{daemon.process.pid}/task")
        wait_until(lambda: any("pipe_write" in w.read_text() for w in threads.glob("*/wchan")))
        os.kill(first, signal.SIGKILL)
        assert type(doomed.exception()) is InternalError
    assert rcd.freeze_system("s", "Other.").system == LARGE
    [second] = children(daemon)
    daemon.kill()
    wait_until(lambda: has_ended(second))


def test_requests_around_a_huge_string_are_all_answered(daemon):
    prompts = ["a", "b" * 3_000_000, "c", "d" * 2_100_000, "e"]
    calls = [
        [0, n, "freeze_system", [{"session": p[0], "prompt": p}]] for n, p in enumerate(prompts)
    ]
    with daemon.raw() as raw, ThreadPoolExecutor() as pool:
        pool.submit(raw.socket.sendall, b"".join(map(msgpack.packb, calls)))
        replies = sorted(raw.receive() for _ in prompts)
    assert [reply[3]["system"] for reply in replies] == prompts
