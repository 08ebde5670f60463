"""A container uses the host's daemon for sessions and token counts, through a mounted socket."""

import json
import subprocess
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.files import write_tree
from tests.support.namespace import UNSHARE, require_namespaces

CONTAINER = [*UNSHARE, "--pid", "--fork", "--mount-proc", "--net", "--ipc", "--uts"]
# The host's socket is then reached only through the mount, and its state not at all.
MOUNTS = {
    "folder": 'mount --bind -o ro "$HOST/run" "$RUN"',
    "socket": 'touch "$RCD_SOCKET" && mount --bind "$HOST/run/rcd.sock" "$RCD_SOCKET"',
    "no /proc": 'mount --bind "$HOST/run" "$RUN" && mount -t tmpfs none /proc',
}
INSIDE = """
import asyncio, json, os, sys
import rcd_protocol
from rcd_client import AsyncClient, Client, ForeignView
rcd_protocol.__version__ = "99.0"  # no reason to stop the host's daemon
rcd = Client(timeout=60, command=["sh", "-c", "echo rcd 99.0"])
def body(rule):
    system = {"role": "system", "content": rule}
    return {"model": "m", "messages": [system, {"role": "user", "content": "Hi"}]}
async def awaited():
    async with AsyncClient(timeout=60) as client:
        await client.session("awaited").prepare_request(body("Be kind."), "openai-chat")
        return await client.count_tokens("one two three")
seen = [rcd.count_tokens("hello world"), rcd.count_tokens("hello world"), asyncio.run(awaited())]
chat = rcd.session("blocking")
request = chat.prepare_request(body("Be brief."), "openai-chat")
chat.record_usage(request, {"prompt_tokens": 20, "prompt_tokens_details": {"cached_tokens": 0}})
seen.append(request.body["messages"][0]["content"])
try:
    rcd.render("t.md", sys.argv[1:])
except ForeignView:
    seen.append("refused")
print(json.dumps(seen))
"""


def in_container(daemon, folder, how, code):
    require_namespaces()
    env = daemon.env | {"HOST": str(daemon.home), "RUN": str(folder)}
    env["RCD_SOCKET"] = str(folder / "rcd.sock")
    script = f'{MOUNTS[how]} && mount -t tmpfs none "$HOST" && exec "$@"'
    command = [*CONTAINER, "sh", "-c", script, "sh", sys.executable, "-c", code, folder.parent]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture
def run(tmp_path_factory):
    folder = write_tree(tmp_path_factory.mktemp("c"), {"t.md": "the host's"}) / "run"
    folder.mkdir()
    return folder


@pytest.mark.parametrize("how", MOUNTS)
def test_sessions_and_counts_are_served_and_files_are_not(run, how):
    with Daemon() as daemon:
        host = daemon.client(autostart=True)
        pid = host.status()["pid"]
        seen = json.loads(in_container(daemon, run, how, INSIDE))
        assert seen == [2, 2, 3, "Be brief.", "refused"]
        assert {each["session"] for each in host.list_sessions()} == {"awaited", "blocking"}
        assert host.status()["pid"] == pid


def test_a_container_gets_no_descriptor_of_the_fence(shared_daemon, run):
    code = """
import os, time
from rcd_client.channel import Channel, connect
deadline = time.monotonic() + 60
print(Channel(connect(os.environ["RCD_SOCKET"], deadline)).greet(deadline)[1])
"""
    assert in_container(shared_daemon, run, "folder", code) == b"[]\n"


def test_a_container_counts_by_model_but_not_with_the_hosts_tokenizer_file(shared_daemon, run):
    code = """
import os, sys
from rcd_client import Client, ForeignView
from tests.support.daemon import Raw
rcd, file = Client(timeout=60), sys.argv[1] + "/t.md"
print(rcd.count_tokens("hello world", model="qwen3"))
print(Raw(os.environ["RCD_SOCKET"]).error("count_tokens", text="x", tokenizer=file)["type"])
try:
    rcd.count_tokens("x", tokenizer=file)
except ForeignView:
    print("ForeignView")
"""
    assert in_container(shared_daemon, run, "folder", code) == b"2\nForeignView\nForeignView\n"
