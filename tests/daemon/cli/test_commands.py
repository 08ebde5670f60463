import json
import os
import pty
import signal
import subprocess

import pytest

from rcd_daemon.cli.main import COMMANDS, main
from tests.support.daemon import RCD, Daemon
from tests.support.files import skill, write_tree


@pytest.fixture
def run(shared_daemon, monkeypatch, capfd, tmp_path):
    """Runs a command in this process, in `tmp_path`."""
    monkeypatch.setenv("RCD_SOCKET", str(shared_daemon.socket))
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        try:
            assert main(list(args)) == status
        except SystemExit as stopped:
            assert stopped.code == status
        return capfd.readouterr()

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(run, command):
    assert command in run("--help").out
    assert run(command, "--help").out.startswith(f"usage: rcd {command}")


def test_status_and_stop_start_no_daemon():
    with Daemon() as daemon:
        assert daemon.cli("status").returncode == daemon.cli("status", "--json").returncode == 3
        assert daemon.cli("stop").returncode == daemon.cli("clear").returncode == 0
        assert not daemon.socket.exists()


def test_status_clear_and_stop(daemon, rcd, tmp_path):
    for _ in range(3):
        rcd.get_settings(tmp_path)
    status = json.loads(daemon.cli("status", "--json").stdout)
    assert (status["pid"], status["clients"], status["degraded"]) == (daemon.process.pid, 2, [])
    assert (status["areas"]["settings"]["hits"], status["areas"]["settings"]["misses"]) == (2, 1)
    assert "66.7%" in daemon.cli("status").stdout
    assert daemon.cli("clear").stdout == "results dropped: 1\n"
    assert daemon.cli("stop").returncode == daemon.process.wait() == 0


def test_a_second_daemon_leaves_the_first_its_socket(shared_daemon, rcd):
    second = shared_daemon.cli("serve")
    assert (second.returncode, "already runs" in second.stderr) == (1, True)
    assert rcd.status()["pid"] == shared_daemon.process.pid


def test_serve_deletes_no_file_that_is_in_the_sockets_place():
    with Daemon() as daemon:
        write_tree(daemon.socket.parent, {daemon.socket.name: "precious"})
        assert "is not a socket" in daemon.cli("serve").stderr
        assert daemon.socket.read_text() == "precious"


def test_render(run, tmp_path):
    files = {"p/t.md": "{{a}} {{if n > 1}}many{{endif}}", "v.json": '\ufeff{"n": 2}'}
    write_tree(tmp_path, files | {"s/x/SKILL.md": skill("x"), "p/tool.a.md": "A tool."})
    base = ("render", "t.md", "-d", "p", "-v", "a=b=c", "--vars", "v.json")
    assert run(*base).out == "b=c many"
    layered = (*base, "--tools", "tool.*.md", "--skills", "s")
    assert json.loads(run(*layered, "--json").out) == "b=c many\n\nA tool.\n\n- x: Does things."
    rows = [line.split() for line in run(*layered, "--sections").out.splitlines()]
    assert rows[2:] == [["tools", "7", "3"], ["skills", "17", "6"], ["total", "36", "13"]]
    assert "not in any search directory" in run("render", "t.md", status=1).err
    assert "expected KEY=TEXT" in run("render", "t.md", "-v", "a", status=2).err
    assert "gone: No such file" in run("render", "t.md", "--vars", "gone", status=1).err


def test_settings(run, tmp_path):
    write_tree(tmp_path, {"settings.json": '{"a": "é"}', ".env": "X_b=2", "d.json": '{"b": 1}'})
    printed = run("settings", "--defaults", "d.json", "--env-prefix", "X_", "--json").out
    assert json.loads(printed) == {"a": "é", "b": 2}
    assert run("settings").out.split() == ["key", "value", "a", '"é"']
    assert "not a directory" in run("settings", "settings.json", status=1).err


def test_skills(run, tmp_path):
    write_tree(tmp_path, {"s/a/SKILL.md": skill("a", "[red]Kept"), "s/b/SKILL.md": ""})
    printed = run("skills", "s", "typo")
    assert printed.out.split() == ["name", "description", "a", "[red]Kept"]
    assert "typo: no such directory" in printed.err
    assert "b/SKILL.md: the front matter is missing" in printed.err
    assert len(json.loads(run("skills", "s", "--json").out)["problems"]) == 1
    assert run("skills", "s", "--prompt", "names").out == "a"


def on_terminal(daemon, *args, until):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*RCD, *map(str, args)], env=daemon.env, stdout=theirs)
    os.close(theirs)
    seen = b""
    while until not in seen:
        seen += os.read(ours, 4096)
    return process, ours, seen


def test_a_files_text_cannot_steer_the_terminal(shared_daemon, tmp_path):
    write_tree(tmp_path, {"t.md": "\x1b]0;title\x07\x9b2J end"})
    process, terminal, seen = on_terminal(
        shared_daemon, "render", "t.md", "-d", tmp_path, until=b"end"
    )
    assert seen.startswith(rb"\x1b]0;title\x07\x9b2J end")
    assert process.wait() == 0
    os.close(terminal)


def test_status_watch_runs_until_interrupted(shared_daemon):
    process, terminal, _ = on_terminal(shared_daemon, "status", "--watch", until=b"templates")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    os.close(terminal)
