"""Clients under gevent and eventlet, whenever those patch the standard library."""

import importlib.util

import pytest

from tests.support.daemon import Daemon

PATCHES = {
    "gevent": "from gevent import monkey, spawn; monkey.patch_all()\nwait = lambda job: job.get()",
    "eventlet": "from eventlet import monkey_patch, spawn; monkey_patch()\n"
    "wait = lambda job: job.wait()",
}
CLIENT = "from rcd_client import AsyncClient, Client; rcd = Client(timeout=30)"
ORDERS = {
    "before the import": ["{patch}", CLIENT],
    "after the client is made": [CLIENT, "{patch}"],
    "after it has connected": [CLIENT, "rcd.status()", "{patch}"],
    "in a forked worker": [
        *(CLIENT, "rcd.status()"),
        "if os.fork(): sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))",
        "{patch}",
    ],
}
WORK = """
import asyncio, pathlib, signal, time
folder = pathlib.Path(sys.argv[1])

def work(n):
    file = folder / f"{n}.md"
    for turn in range(5):
        file.write_text(f"{n} {turn}")
        assert rcd.render(file.name, [folder]) == rcd.render(file.name, [folder]) == f"{n} {turn}"
    rcd.freeze_system(f"s{n}", "A rule.\\n" * 50_000)  # more than a socket holds
    return rcd.count_tokens(f"hello {n}")

assert [wait(job) for job in [spawn(work, n) for n in range(8)]] == [3] * 8

# A call that waits lets others run: only this green thread can wake the daemon.
pid = rcd.status()["pid"]
os.kill(pid, signal.SIGSTOP)
try:
    waiting = spawn(rcd.status)
    time.sleep(0.05)
finally:
    os.kill(pid, signal.SIGCONT)
assert wait(waiting)["pid"] == pid

os.kill(pid, signal.SIGKILL)
assert [wait(job) for job in [spawn(work, n) for n in range(8, 12)]] == [3] * 4
assert asyncio.run(AsyncClient(timeout=30).count_tokens("hello world")) == 2

# The fence still knows a signal handler that has interrupted it.
with rcd._core.fence._lock:
    assert rcd._core.fence._is_interrupted()
print("done")
"""


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("library", PATCHES)
def test_green_threads_start_share_and_restart_a_daemon(library, order, tmp_path):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    opening = "\n".join(["import os, sys", *ORDERS[order]]).format(patch=PATCHES[library])
    with Daemon() as daemon:
        assert daemon.python(opening + WORK, tmp_path, timeout=100) == "done\n"
