"""The store's settings, `rcd store copy` and `rcd doctor`."""

import json
import shutil
import sys
import time
from contextlib import closing

import pytest

from rcd_client import StorageError
from rcd_daemon.config import Config, parse
from rcd_daemon.sessions.store.contract import Commit, Known, Tally
from rcd_daemon.sessions.store.opening import open_store
from rcd_protocol.errors import BadFile
from tests.daemon.sessions.agent import PROMPT, Agent
from tests.support.daemon import Daemon
from tests.support.valkey import settings


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://:SECRET@host", "redis://host"),
        ("valkeys://me:SECRET@[::1]:1/2?ssl_password=SECRET", "valkeys://[::1]:1/2"),
        ("unix://:SECRET@/run/v.sock?db=3&password=SECRET", "unix:///run/v.sock?db=3"),
    ],
)
def test_an_address_is_shown_without_its_password(url, shown):
    assert parse(settings(url)).store.address == shown


@pytest.mark.parametrize(
    "url",
    [
        *(f"redis://me:1{mark}SECRET@host" for mark in "/?#@"),
        *("redis://me:SECRET", "redis://host:99999", "redis://host/SECRET", "redis://[SECRET"),
        *("SECRET", "http://me:SECRET@host", "unix://SECRET", "redis://host?SECRET"),
        *("redis://host?db=SECRET", "redis://host?ssl_ca_certs=SECRET"),
    ],
)
def test_a_wrong_url_is_refused_and_not_quoted(url):
    with pytest.raises(BadFile, match=r"\[store\] url") as refusal:
        parse(settings(url))
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize("env", [{"RCD_STORE": "host:6379"}, {"RCD_STORE_PREFIX": "a}b"}])
def test_a_wrong_variable_stops_the_start(env):
    with Daemon(**env) as daemon:
        done = daemon.cli("serve")
    assert done.returncode and f"{next(iter(env))} must" in done.stderr


def test_without_the_extra_only_sessions_fail(tmp_path):
    (tmp_path / "valkey.py").write_text("raise ModuleNotFoundError('valkey')")
    with Daemon(RCD_STORE=f"unix://{tmp_path}/none", PYTHONPATH=str(tmp_path)) as daemon:
        rcd = daemon.start().client()
        with pytest.raises(StorageError, match=r"pip install 'runtime-cache-daemon\[valkey\]'"):
            rcd.freeze_system("s", PROMPT)
        assert rcd.count_tokens("hello world") == 2


def test_a_daemon_on_sqlite_never_loads_the_client():
    with Daemon(PYTHONPROFILEIMPORTTIME="1") as daemon:
        daemon.start([sys.executable, "-m", "rcd_daemon"]).client().freeze_system("s", PROMPT)
        imports = daemon.log.read_text()
    assert "store.sqlite" in imports and "valkey" not in imports


def test_a_copy_carries_on_where_the_file_left_off_and_is_safe_to_repeat(daemon, rcd, server, join):
    agent, period = Agent(rcd, session="chat"), int(time.time())
    for minute in range(4):
        agent.prompt = f"Current time: 09:0{minute}\n{PROMPT * 3}"
        agent.say().send()
    for name in ("frozen", "both"):
        rcd.freeze_system(name, "From the file.")
    with closing(open_store(str(daemon.state), Config(), time.time)) as file:
        tallies = [Tally("b", period, b"k", {"n": 5})]
        known = Known(file.read("frozen", Known()).version)
        file.commit("frozen", known, Commit({}, (), (), (), False, tallies=tallies))
    listed, stats = rcd.list_sessions(), agent.chat.stats()
    daemon.cli("stop")
    shutil.copy(daemon.state / "sessions.db", moved := daemon.home / "moved.db")
    (shared := join(settings(server.url))).now = time.time()
    shared.freeze_system("both", "From the server.")

    env = daemon.env | {"RCD_STORE": server.url}
    first, *again = (
        json.loads(daemon.cli("store", "copy", *file, "--json", env=env).stdout)
        for file in ([], [], [moved])
    )
    assert (first["sessions"], first["sessions_there"]) == (2, 1) and first["notes"] > 0
    assert again == [{"sessions": 0, "sessions_there": 3, "notes": 0, "tallies": 0}] * 2
    assert list(shared.sessions._keeper.store.tallies("b", 0)) == tallies
    assert shared.list_sessions()[1:] == listed[1:]
    agent.chat = shared.session("chat")
    assert agent.chat.stats() == stats
    agent.say().send()
    assert agent.extended() and "<system-update>" in agent.text
    assert shared.freeze_system("frozen", "New.").system == "From the file."
    assert shared.freeze_system("both", "New.").system == "From the server."


def test_a_copy_says_what_it_lacks(daemon, server):
    assert "RCD_STORE" in daemon.cli("store", "copy").stderr
    done = daemon.cli("store", "copy", env=daemon.env | {"RCD_STORE": server.url})
    assert done.returncode and "is not a file" in done.stderr and not server.admin.keys()


def findings(daemon):
    found = json.loads(daemon.cli("doctor", "--json").stdout)
    return [f"{each['level']} {each['message']}" for each in found if each["check"] == "store"]


def test_the_doctor_checks_the_server(server):
    with Daemon(f"[store]\nurl = '{server.url}'") as daemon:
        well, alone = findings(daemon)
        assert well.startswith(f"ok {server.url} is ") and "no replica" in alone
        server.admin.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
        assert ["100 MiB" in (found := findings(daemon))[1], "evict" in found[2]] == [True, True]
        server.admin.config_set("maxmemory", 1, "maxmemory-policy", "noeviction")
        assert "full" in findings(daemon)[0]
        server.kill()
        assert "refused" in findings(daemon)[0]


def test_the_doctor_sees_a_daemon_on_another_store_and_a_readable_password(daemon, server):
    daemon.config.write_text(f"[store]\nurl = '{server.url.replace('//', '//:x@')}'")
    daemon.config.chmod(0o644)
    other, readable, *_ = findings(daemon)
    assert "the daemon uses SQLite" in other and "open to others" in readable
