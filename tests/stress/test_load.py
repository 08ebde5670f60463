"""Many clients, greedy clients, calls that are cut short, and daemons that come and go."""

import asyncio
import os
import random
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import uvloop

import rcd_protocol
from rcd_client import AsyncClient, Unavailable
from rcd_protocol import messages
from tests.client.test_connecting import other_install
from tests.stress.bombs import high_water
from tests.support.daemon import Daemon, wait_until
from tests.support.files import skill, write_tree

# Forked, since starting as many interpreters would take most of the test's time.
CROWD = """
import os, sys, traceback
from rcd_client import Client
root, count, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
(ready, say_ready), (go, say_go) = os.pipe(), os.pipe()

def work(n):
    os.close(say_go)
    rcd = Client()
    try:
        rcd.status()
    finally:
        os.write(say_ready, b".")
    os.read(go, 1)
    for round in range(rounds):
        with open(f"{root}/own{n}", "w") as own:
            own.write(f"{n}.{round} {{{{include 'shared'}}}}")
        assert rcd.render(f"own{n}", [root], {"who": n}) == f"{n}.{round} for {n}"
        assert rcd.get_settings(root, {"n": n}) == {"n": n, "stored": 1}
        assert rcd.skills_prompt([root + "/skills"]) == "- s: Does things."
        assert rcd.count_tokens(" word" * (n * 20 + round)) == n * 20 + round
        frozen = rcd.freeze_system(f"agent {n}", f"You are {n}.\\nThis is round {round}.")
        assert frozen.system == f"You are {n}.\\nThis is round 0."

for n in range(count):
    if not os.fork():
        try:
            work(n)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
for _ in range(count):
    os.read(ready, 1)
print(Client().status()["clients"] - 1)
os.close(say_go)
print(sum(os.wait()[1] != 0 for _ in range(count)))
"""


def test_256_client_processes_get_their_own_answers_and_no_error(daemon, tmp_path, long):
    files = {"shared": "for {{who}}", "settings.json": '{"stored": 1}'}
    write_tree(tmp_path, files | {"skills/s/SKILL.md": skill("s")})
    connected, failed = daemon.python(CROWD, tmp_path, 256, 30 if long else 3).split()
    assert (connected, failed) == ("256", "0")
    rcd = daemon.client()
    wait_until(lambda: rcd.status()["clients"] == 1)


def test_a_client_that_never_reads_is_not_read_either_and_loses_nothing(daemon, rcd, tmp_path):
    write_tree(tmp_path, {"t": "x" * 1000})
    call = messages.request(1, "render", {"name": "t", "dirs": [str(tmp_path)]})
    with daemon.raw() as raw:
        raw.call("status")  # it listens before it has finished starting, and growing
        raw.socket.settimeout(0.3)
        sent = 0
        with high_water(daemon) as grown, pytest.raises(TimeoutError):
            while sent < 1_000_000:
                raw.socket.sendall(call)
                sent += 1
        assert grown[0] < 5_000_000
        assert rcd.render("t", [tmp_path]) == "x" * 1000
        raw.socket.settimeout(None)
        raw.socket.shutdown(socket.SHUT_WR)
        assert sum(reply[2] is None for reply in iter(raw.receive, None)) == sent


def test_another_clients_call_does_not_wait_for_a_flood_to_end(daemon, tmp_path):
    args = {"directory": str(tmp_path)}
    flood = (
        messages.pack([2, "get_settings", [args | {"defaults": {"n": n}}]]) for n in range(900)
    )
    with daemon.raw() as flooder, daemon.raw() as other:
        flooder.call("status"), other.call("status")
        with daemon.paused():
            flooder.socket.sendall(b"".join(flood))
            other.send("status")
        assert other.receive()[3]["areas"]["settings"]["misses"] < 20
        assert flooder.call("status")["areas"]["settings"]["misses"] == 900


def test_calls_are_answered_while_50_megabytes_are_counted(daemon, rcd, long):
    words = 10_000_000 if long else 3_000_000
    rcd.count_tokens("load the vocabulary")
    with daemon.raw() as raw:
        raw.send("count_tokens", text=" word" * words)
        raw.socket.setblocking(False)
        meanwhile = 0
        while True:
            assert rcd.count_tokens_batch([" word" * (meanwhile % 999)]) == [meanwhile % 999]
            meanwhile += 1
            with suppress(BlockingIOError):
                assert raw.receive() == [1, 1, None, words]
                break
    assert meanwhile > 20


def test_cancelled_calls_never_get_or_leave_anothers_reply(daemon, long):
    chance = random.Random(7)

    async def one(rcd, n):
        # The longer ones go to threads, so replies come out of order.
        text = f"{n:03}" + " word" * (size := chance.choice((1, 50, 3000)) + n // 1000)
        task = asyncio.create_task(rcd.count_tokens(text[-5 * size - 3 :]))
        for _ in range(chance.randrange(6)):
            await asyncio.sleep(chance.choice((0, 0, 0.001)))
        if chance.random() < 0.5 and task.cancel():
            return False
        assert await task == size + 1
        return True

    async def main():
        async with daemon.client(AsyncClient) as rcd:
            finished = []
            for start in range(0, 20_000 if long else 2000, 20):
                finished += await asyncio.gather(*(one(rcd, n) for n in range(start, start + 20)))
            return finished

    finished = asyncio.run(main())
    assert 100 < sum(finished) < len(finished) - 100


def test_a_task_that_calls_without_pause_lets_others_run(daemon):
    async def main():
        async with daemon.client(AsyncClient) as rcd:
            await rcd.count_tokens("connect")
            for n in range(20):
                other = asyncio.create_task(asyncio.sleep(0))
                for call in range(60):
                    await rcd.count_tokens(f"{n} {call}")
                assert other.done()

    asyncio.run(main())
    uvloop.run(main())


def test_each_async_call_keeps_its_own_deadline(daemon):
    async def main():
        async with daemon.client(AsyncClient) as rcd:
            await rcd.status()
            with daemon.paused():
                patient = asyncio.create_task(rcd.status())
                await asyncio.sleep(0)
                hasty = []
                for rcd.timeout in (0.1, 0.02):
                    hasty.append(asyncio.create_task(rcd.status()))
                    await asyncio.sleep(0)
                for outcome in await asyncio.gather(*hasty, return_exceptions=True):
                    assert type(outcome) is Unavailable
            assert (await patient)["pid"] == daemon.process.pid

    asyncio.run(main())


INTERRUPTED = """
import random, signal, sys
from rcd_client import Client
rcd, chance, cut_short = Client(timeout=20), random.Random(7), 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda _: None  # an interrupt that meets a finaliser
def check(n):
    assert rcd.get_settings(sys.argv[1], {"n": n}) == {"n": n}
for n in range(0, int(sys.argv[2]), 2):
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, chance.choice((1e-4, 1e-3))))
        check(n)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        cut_short += 1
    check(n + 1)
print(cut_short)
"""


def test_interrupted_calls_never_leave_their_reply_to_the_next(daemon, tmp_path, long):
    assert int(daemon.python(INTERRUPTED, tmp_path, 40_000 if long else 3000)) > 100


def test_twenty_clients_replace_an_outdated_daemon_once(tmp_path):
    code = "import os; from rcd_client import Client\n"
    code += "for _ in range(19):\n    if not os.fork(): break\n"
    code += "os.write(1, b'%d ' % Client(timeout=60).status()['pid'])"
    with Daemon().start(other_install(tmp_path, "0.0.9")) as daemon:
        seen = daemon.python(code).split()
        status = daemon.client().status()
        assert (seen, status["version"]) == ([str(status["pid"])] * 20, rcd_protocol.__version__)
        assert Path(f"{daemon.socket}.log").read_text().count("listens at") == 1


def test_a_daemon_is_not_replaced_by_one_that_is_as_old(tmp_path):
    old = other_install(tmp_path, "0.0.9")
    with Daemon().start(old) as daemon:
        with pytest.raises(Unavailable, match=r"is rcd 0\.0\.9"):
            daemon.client(autostart=True, command=old).status()
        assert daemon.process.poll() is None


def test_a_daemon_that_ends_at_once_is_started_only_a_few_times(tmp_path):
    command = ["sh", "-c", 'echo >> "$0"', tmp_path / "starts"]
    with Daemon() as daemon, pytest.raises(Unavailable, match=r"ends as soon.*rcd\.sock\.log"):
        daemon.client(autostart=True, command=command).status()
    assert (tmp_path / "starts").read_text() == "\n" * 3


def test_a_second_daemon_leaves_the_first_alone(daemon, rcd):
    second = daemon.cli("serve")
    assert (second.returncode, "already runs" in second.stderr) == (1, True)
    assert rcd.status()["pid"] == daemon.process.pid


@pytest.mark.parametrize("suffix", ["", ".lock"])
def test_a_daemon_that_lost_its_socket_or_lock_makes_way(daemon, rcd, suffix):
    rcd.status()
    os.unlink(f"{daemon.socket}{suffix}")
    assert daemon.process.wait(30) == 0
    assert daemon.client(autostart=True).status()["pid"] != daemon.process.pid


def test_a_socket_unit_that_takes_the_socket_gets_the_lock_too(daemon, tmp_path):
    """As when rcd.socket is enabled by hand. Its daemon is older, and yet not restarted."""
    daemon.socket.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.socket))
        listener.listen()
        assert daemon.process.wait(30) == 0
        activate = ["sh", "-c", 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0', "sh"]
        command = [*activate, *other_install(tmp_path, "0.0.9"), "serve"]
        daemon.process = subprocess.Popen(command, stdin=listener, env=daemon.env)
    with pytest.raises(Unavailable, match=r"is rcd 0\.0\.9"):
        daemon.client(autostart=True).status()
    assert daemon.process.poll() is None
