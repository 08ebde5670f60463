"""On a system other than Linux. The program hides what that system's Python lacks."""

import subprocess
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.provider import Provider

LACKS = {
    "darwin": "del select.epoll, select.POLLRDHUP, socket.SO_PEERCRED, os.sched_getaffinity",
    "win32": """
for name in [name for name in dir(select) if "poll" in name.lower()]:
    delattr(select, name)
del os.geteuid, os.register_at_fork, os.fork, os.readv, socket.AF_UNIX, socket.SO_PEERCRED
sys.modules.update(fcntl=None, pwd=None, resource=None)
ctypes.PyDLL = None  # it takes no None there
""",
}
PROGRAM = """
import asyncio, ctypes, os, select, selectors, socket, sys, warnings
import openai
loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
loop.run_until_complete(asyncio.to_thread(str))  # a pool is sized by this system's own call
sdk = openai.OpenAI(api_key="made-up", base_url=sys.argv[2], max_retries=0)
messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
sdk.chat.completions.create(model="m", messages=messages)  # it imports what it needs
sys.platform = sys.argv[1]
LACKS
from rcd_client import AsyncClient, Client, Unavailable
rcd, body = Client(), {"model": "m", "messages": messages}
for call in (
    rcd.status,
    lambda: rcd.count_tokens("hello"),
    lambda: rcd.render("t.md", ["."]),
    lambda: rcd.memo("key", str, files=["t.md"]),
    lambda: rcd.session("s").prepare_request(body, "openai-chat"),
    lambda: Client("named.sock", autostart=False).status(),
    lambda: loop.run_until_complete(AsyncClient().count_tokens("hello")),
):
    try:
        call()
    except Unavailable as error:
        print(error)
with warnings.catch_warnings(record=True) as warned:
    assert rcd.session("s", fallback=True).prepare_request(body, "openai-chat").body == body
    assert rcd.session("s").wrap(sdk).chat.completions.create(**body).choices
print(*(each.message for each in warned), sep="\\n")
rcd.close()
"""


@pytest.mark.parametrize("system", LACKS)
def test_every_call_gives_one_error_and_sessions_fall_back(system):
    with Daemon(RCD_SOCKET="") as daemon, Provider() as provider:
        program = PROGRAM.replace("LACKS", LACKS[system])
        *errors, warning = daemon.python(program, system, provider.url + "/v1").splitlines()
    assert errors == [f"rcd runs only on Linux, and this system is {system}"] * 7
    assert warning.endswith(errors[0])
    assert provider.requests[1] == provider.requests[0]


@pytest.mark.parametrize("command", ["serve", "start", "status", "stop"])
def test_so_does_a_command(command):
    code = "import sys; sys.platform = 'darwin'; import rcd_daemon.__main__"
    done = subprocess.run([sys.executable, "-c", code, command], capture_output=True, text=True)
    assert done.stderr == "rcd: rcd runs only on Linux, and this system is darwin\n"
