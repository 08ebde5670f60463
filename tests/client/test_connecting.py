"""Finding, starting, replacing and losing the daemon."""

import asyncio
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rcd_daemon
import rcd_protocol
from rcd_client import AsyncClient, Client, Unavailable
from tests.support.daemon import Daemon
from tests.support.files import write_tree

PRINT_PID = "from rcd_client import Client; print(Client(timeout=60).status()['pid'])"


def test_importing_the_client_loads_nothing_else_and_no_asyncio(shared_daemon):
    code = "import sys; old = {*sys.modules}; from rcd_client import Client\n"
    code += "print(*{*sys.modules} - old)"
    loaded = {name.partition(".")[0] for name in shared_daemon.python(code).split()}
    ours = {name for name in loaded - sys.stdlib_module_names if "cython" not in name}
    assert ours == {"msgpack", "rcd_client", "rcd_protocol"}
    assert not loaded & {"asyncio", "dataclasses", "inspect", "logging", "subprocess"}


def test_both_clients_have_the_same_methods():
    def methods(kind):
        public = (each for each in inspect.getmembers(kind, callable) if each[0][0] != "_")
        return {name: list(inspect.signature(method).parameters) for name, method in public}

    assert methods(Client) == methods(AsyncClient)


def test_twenty_clients_at_once_get_one_daemon():
    with Daemon() as daemon:
        command = [sys.executable, "-c", PRINT_PID]
        started = [
            subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) for _ in range(20)
        ]
        pids = {int(client.communicate()[0]) for client in started}
        assert pids == {daemon.client().status()["pid"]}
        assert daemon.socket.stat().st_mode & 0o777 == 0o600
        assert daemon.socket.parent.stat().st_mode & 0o777 == 0o700


def test_both_clients_replace_a_killed_daemon_by_themselves(daemon, tmp_path):
    write_tree(tmp_path, {"t.md": "text"})
    rcd = daemon.client(autostart=True)
    rcd.render("t.md", [tmp_path])
    daemon.kill()
    assert rcd.render("t.md", [tmp_path]) == "text"

    async def main():
        async with daemon.client(AsyncClient, autostart=True) as client:
            first = (await client.status())["pid"]
            daemon.cli("stop")
            assert await client.render("t.md", [tmp_path]) == "text"
            assert (await client.status())["pid"] != first

    asyncio.run(main())


def test_without_autostart_there_is_no_daemon(monkeypatch, tmp_path):
    monkeypatch.setenv("RCD_AUTOSTART", "0")
    monkeypatch.setenv("RCD_SOCKET", str(tmp_path / "s"))
    with pytest.raises(Unavailable, match="autostart is off"):
        Client().status()
    with pytest.raises(Unavailable, match="autostart is off"):
        asyncio.run(AsyncClient().status())


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[cache", r"config\.toml.*Expected"),
        ("[cache]\nsize = 1", "'size'"),
        ("[cach]", "no table is named 'cach'"),
    ],
)
def test_a_daemon_that_cannot_start_says_why(config, cause):
    with Daemon(config) as daemon, pytest.raises(Unavailable, match=cause):
        daemon.client(autostart=True).status()


def test_a_socket_path_that_is_too_long_is_named(tmp_path):
    with pytest.raises(Unavailable, match="too long"):
        Client(tmp_path / ("x" * 120)).status()


def test_a_late_reply_reaches_no_later_call(daemon, tmp_path):
    write_tree(tmp_path, {"a": "a", "b": "b", "c": "c"})

    async def main():
        async with daemon.client(AsyncClient) as client:
            await client.status()
            with daemon.paused():
                cancelled = asyncio.create_task(client.render("c", [tmp_path]))
                client.timeout = 0.05
                with pytest.raises(Unavailable, match=r"within 0\.05 s"):
                    await client.render("a", [tmp_path])
                cancelled.cancel()
            client.timeout = 60
            assert await client.render("b", [tmp_path]) == "b"

    asyncio.run(main())
    rcd = daemon.client()
    rcd.status()
    rcd.timeout = 0.05
    with daemon.paused(), pytest.raises(Unavailable, match=r"within 0\.05 s"):
        rcd.render("a", [tmp_path])
    rcd.timeout = 60
    assert rcd.render("b", [tmp_path]) == "b"


def test_one_async_client_serves_many_calls_and_loops(shared_daemon, tmp_path):
    write_tree(tmp_path, {str(n): str(n) for n in range(400)})
    client = shared_daemon.client(AsyncClient)

    async def render_all(names):
        texts = await asyncio.gather(*(client.render(name, [tmp_path]) for name in names))
        assert texts == names

    with asyncio.Runner() as first, asyncio.Runner() as second:
        first.run(render_all([str(n) for n in range(200)]))
        second.run(render_all([str(n) for n in range(100, 400)]))
        first.run(client.close())
        second.run(asyncio.sleep(0.01))


def other_install(tmp_path, version=rcd_protocol.__version__, protocol=rcd_protocol.PROTOCOL):
    for package in (rcd_protocol, rcd_daemon):
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__)
    with (tmp_path / "rcd_protocol/__init__.py").open("a") as module:
        module.write(f"__version__, PROTOCOL = {version!r}, {protocol}\n")
    return ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-m", "rcd_daemon"]


def test_a_daemon_of_an_older_release_is_replaced(tmp_path):
    with Daemon().start(other_install(tmp_path, "0.0.9")) as daemon:
        with pytest.raises(Unavailable, match=r"is rcd 0\.0\.9.*upgrade the older one"):
            daemon.client().status()  # it may not replace it
        assert daemon.client(autostart=True).status()["version"] == rcd_protocol.__version__
        assert daemon.process.wait() == 0


def test_a_daemon_whose_code_was_reinstalled_is_replaced(tmp_path):
    with Daemon().start(other_install(tmp_path)) as daemon:
        assert daemon.client(autostart=True).status()["pid"] == daemon.process.pid
        os.utime(tmp_path / "rcd_daemon/__init__.py")
        assert daemon.client(autostart=True).status()["pid"] != daemon.process.pid


def test_a_newer_daemon_that_speaks_another_protocol_is_left_alone(tmp_path):
    with Daemon().start(other_install(tmp_path, "99.0", protocol=99)) as daemon:
        with pytest.raises(Unavailable, match=r"is rcd 99\.0"):
            daemon.client(autostart=True).status()
        assert daemon.process.poll() is None


def test_closing_or_dropping_a_client_leaves_no_descriptor(shared_daemon, tmp_path):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    before = descriptors()
    with Client(shared_daemon.socket) as closed:
        closed.get_settings(tmp_path)
    Client(shared_daemon.socket).get_settings(tmp_path)
    assert descriptors() <= before
