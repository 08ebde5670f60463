import contextlib
import io
import json
import os
import sys

import pytest

from rcd_client import locks
from rcd_daemon.cli import doctor_checks
from rcd_daemon.cli.main import main
from tests.client.test_connecting import other_install
from tests.daemon.test_systemd import Login
from tests.support.files import write_tree
from tests.support.vocabularies import vocabulary_directory


@pytest.fixture
def login(monkeypatch):
    """The commands run in this process, which spares each the loading of two vocabularies."""
    with Login() as login, monkeypatch.context() as patch:
        login.settings |= {"PI_CODING_AGENT_DIR": str(login.home / "pi"), "TIKTOKEN_CACHE_DIR": ""}
        for name, value in login.settings.items():
            patch.setenv(name, value)
        yield login


def doctor(*args):
    """The exit status, and by check and level, what was said."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main(["doctor", "--json", *map(str, args)])
    said = {}
    for each in json.loads(printed.getvalue()):
        key = each["check"], each["level"]
        said[key] = said.get(key, "") + f"{each['message']} -> {each['mend']}\n"
    assert status == any(level == "fault" for _, level in said)
    return said


def faults(*args):
    return {check: text for (check, level), text in doctor(*args).items() if level == "fault"}


def test_a_fresh_installation_has_no_fault_and_is_left_as_it_was(login):
    before = sorted(login.home.rglob("*"))
    done = login.cli("doctor", cwd=login.home)
    assert done.returncode == 0, done.stdout
    assert "none runs" in done.stdout and "offline: cl100k_base, o200k_base\n" in done.stdout
    assert "downloaded when first used: p50k_base" in done.stdout
    assert sorted(login.home.rglob("*")) == before
    assert not locks.daemon_runs(str(login.socket))


def test_a_vocabulary_on_disk_counts_as_offline(login, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(vocabulary_directory()))
    assert "offline: cl100k_base, o200k_base, p50k_base" in doctor()["tokens", "ok"]


def test_a_running_daemon_its_modes_and_its_state(login):
    login.start().client().freeze_system("s", "p")
    assert f"pid {login.process.pid}" in doctor()["daemon", "ok"]
    state = login.state / "sessions.db"
    for path, check in ((login.socket, "socket"), (state, "state")):
        path.chmod(0o666)
        assert faults() == {check: f"{path} is open to others -> chmod go= {path}\n"}
        path.chmod(0o600)
    login.cli("stop")
    state.write_bytes(b"damaged" * 999)
    login.start()
    assert "move the file away" in faults()["state"]


def test_a_daemon_that_does_not_answer(login, monkeypatch):
    call = doctor_checks.call_if_running
    monkeypatch.setattr(doctor_checks, "call_if_running", lambda name, **_: call(name, 0.05))
    with login.start().paused():
        assert "did not answer" in faults()["daemon"]


@pytest.mark.parametrize(("protocol", "level"), [({}, "note"), ({"protocol": 99}, "fault")])
def test_a_daemon_of_another_version(login, tmp_path, protocol, level):
    command = other_install(tmp_path, "99.0", **protocol)
    login.start(["/usr/bin/env", *command[1:]])
    assert "rcd 99.0 runs" in doctor()["daemon", level]


def test_bad_settings_and_paths_are_each_reported(login, monkeypatch):
    login.config.write_text("[sessions]\nkeep_days = 0")
    monkeypatch.setenv("RCD_SOCKET", str(login.home / ("x" * 120)))
    monkeypatch.setenv("RCD_STATE_DIR", str(login.config / "below a file"))
    found = faults(login.home / "absent")
    assert found.keys() == {"socket", "config", "state", "files"}
    assert "too long" in found["socket"] and "keep_days" in found["config"]
    monkeypatch.setenv("RCD_SOCKET", str(login.config))
    assert "not a socket" in faults()["socket"]


def test_file_systems_and_the_watch_limit(login, monkeypatch, tmp_path):
    write_tree(tmp_path, {"max_user_watches": "8192\n"})
    monkeypatch.setattr(doctor_checks, "_INOTIFY", tmp_path)
    login.config.write_text("[cache]\ninotify = false")
    login.start().client().get_settings(tmp_path)
    said = doctor("/proc/self")
    assert "is on proc" in said["files", "note"] and "checks / by stat" in said["files", "note"]
    assert "sysctl fs.inotify.max_user_watches=524288" in said["watches", "note"]


def test_the_units(login):
    login.cli("install", "systemd")
    said = doctor()
    assert "is active" in said["units", "ok"] and ("units", "note") not in said
    login.systemctl_does('[ "$2" != is-active ]')
    assert "not active" in faults()["units"]
    login.systemctl_does("echo no bus >&2; exit 1")
    assert "no bus" in doctor()["units", "note"]
    service = login.units / "rcd.service"
    service.write_text(service.read_text().replace(sys.executable, "/gone/python"))
    assert "/gone/python, which is gone -> run `rcd install systemd`" in faults()["units"]
    service.unlink()
    assert "rcd.service is missing" in faults()["units"]


def test_the_pi_extension(login):
    login.cli("install", "pi")
    folder = login.home / "pi/extensions/rcd"
    assert "is current" in doctor()["pi", "ok"]
    (folder / "index.ts").write_text("// of another release")
    assert "rcd install pi" in doctor()["pi", "note"]
    (folder / "command.json").write_text('["/gone/python"]')
    assert "/gone/python" in faults()["pi"]
    os.unlink(folder / "index.ts")
    assert "index.ts is missing" in faults()["pi"]


def test_the_agent_zero_plugin(login, tmp_path):
    assert "not Agent Zero's folder" in faults("--agent-zero", tmp_path)["agent-zero"]
    write_tree(tmp_path, {"usr/settings.json": "{}", "agent.py": "# of another release"})
    assert "rcd install agent-zero" in faults("--agent-zero", tmp_path)["agent-zero"]
    login.cli("install", "agent-zero", tmp_path)
    said = doctor("--agent-zero", tmp_path)
    assert "is current" in said["agent-zero", "ok"]
    assert "run uncached" in said["agent-zero", "note"]
    (tmp_path / "usr/plugins/rcd/lib/rcd_protocol/limits.py").unlink()
    write_tree(tmp_path, {"usr/plugins/rcd/.toggle-0": ""})
    notes = doctor("--agent-zero", tmp_path)["agent-zero", "note"]
    assert "not a whole copy" in notes and "switched off" in notes
