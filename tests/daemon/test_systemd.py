"""The units and their installer, against systemd's own tools but never its running manager."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rcd_client import locks
from rcd_daemon.cli.systemd.installer import UNITS, unit_text
from tests.support.daemon import RCD, Daemon, wait_until

SHIPPED = Path(__file__).parents[2] / "systemd"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


class Login(Daemon):
    """A user's session on the default socket, whose systemctl only writes down its arguments."""

    def __init__(self):
        super().__init__(RCD_SOCKET="")
        self.socket = self.home / "rcd" / "rcd.sock"
        self.units = self.home / "config" / "systemd" / "user"
        self.systemctl = self.home / "bin" / "systemctl"
        self.systemctl.parent.mkdir()
        self.settings |= {"XDG_RUNTIME_DIR": str(self.home), "PATH": str(self.systemctl.parent)}
        self.systemctl_does("")

    def systemctl_does(self, script):
        self.systemctl.write_text(f'#!/bin/sh\necho "$*" >> "$0.log"\n{script}\n')
        self.systemctl.chmod(0o755)

    def systemctl_calls(self):
        return self.systemctl.with_suffix(".log").read_text().splitlines()


@pytest.fixture
def login():
    with Login() as login:
        yield login


def verify(directory, **env):
    command = ["systemd-analyze", "--user", "verify", *(str(directory / unit) for unit in UNITS)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_install_writes_and_enables_the_units_and_uninstall_takes_them_away(login):
    for _ in range(2):
        assert login.cli("install", "systemd").returncode == 0
    service = (login.units / "rcd.service").read_text()
    assert f'\nEnvironment="RCD_STATE_DIR={login.state}"\n' in service
    assert sorted(os.listdir(login.units)) == sorted(UNITS)
    assert login.cli("uninstall", "systemd").returncode == 0
    assert os.listdir(login.units) == []
    assert "not installed" in login.cli("uninstall", "systemd").stdout
    assert login.systemctl_calls() == [
        *["--user daemon-reload", "--user enable --now rcd.socket"] * 2,
        *["--user disable --now rcd.socket rcd.service", "--user daemon-reload"],
    ]


def test_install_stops_a_running_daemon_before_systemd_takes_its_socket(login):
    status = shlex.join([*RCD, "status"])
    login.systemctl_does(f'[ "$2" != enable ] || {{ {status}; [ $? = 3 ]; }}')
    login.start()
    assert login.cli("install", "systemd").returncode == 0
    assert login.process.wait(30) == 0


@pytest.mark.parametrize("systemctl", ["missing", "failing"])
def test_without_a_user_manager_it_says_what_to_do_and_calls_still_work(login, systemctl):
    login.systemctl_does("echo 'Failed to connect to bus' >&2; exit 1")
    if systemctl == "missing":
        login.systemctl.unlink()
    installed = login.cli("install", "systemd")
    assert installed.returncode == 0
    assert "not enabled" in installed.stdout
    assert "again from a login session" in installed.stdout
    assert login.cli("tokens", input="hello world").stdout == "2\n"
    assert "systemd was not told" in login.cli("uninstall", "systemd").stdout
    assert os.listdir(login.units) == []


def test_a_socket_that_cannot_be_enabled_is_an_error(login):
    login.systemctl_does("[ $2 != enable ] || { echo 'Job failed' >&2; exit 1; }")
    failed = login.cli("install", "systemd")
    assert (failed.returncode, failed.stderr) == (1, "rcd: cannot enable rcd.socket: Job failed\n")


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_unit_of_the_users_own_is_left_alone(login, command):
    login.units.mkdir(parents=True)
    (login.units / "rcd.service").write_text("[Service]\n")
    refused = login.cli(command, "systemd")
    assert refused.returncode == 1
    assert "not written by rcd" in refused.stderr
    assert [path.read_text() for path in login.units.iterdir()] == ["[Service]\n"]


@needs("systemd-analyze")
def test_the_installed_units_pass_verification(login):
    login.cli("install", "systemd")
    verified = verify(login.units)
    assert verified.returncode == 0
    assert "rcd." not in verified.stdout + verified.stderr


def test_no_setting_of_the_service_hides_files():
    settings = [line for line in (SHIPPED / "rcd.service").read_text().splitlines() if "=" in line]
    hiding = ("Private", "Protect", "Read", "Inaccessible", "Bind", "Root", "Temporary", "Runtime")
    assert not [line for line in settings if line.startswith(hiding)]


@needs("systemd-analyze")
@pytest.mark.parametrize("name", ["my env", "100%h", "$HOME ${X}", 'it\'s "a" \\n;', "é\nUser=x"])
def test_systemd_reads_odd_paths_as_they_are(tmp_path, monkeypatch, name):
    python = tmp_path / name / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\nprintf "%s|" "$0" "$@"')
    python.chmod(0o755)
    monkeypatch.setenv("RCD_STATE_DIR", str(python.parent))
    for unit in UNITS:
        (tmp_path / unit).write_text(unit_text(unit, str(python)))
    verified = verify(tmp_path, SYSTEMD_LOG_LEVEL="debug")  # prints the units as it parsed them
    assert verified.returncode == 0
    assert f"Environment: RCD_STATE_DIR={python.parent}\n" in verified.stdout
    parsed = verified.stdout.split("Command Line: ")[1].splitlines()[0]
    # The dump quotes as a shell does, but for line breaks. `$$` becomes `$` only at the start.
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {parsed}"], text=True)
    argv = [word.replace("$$", "$") for word in words.split("\0")[:-1]]
    if "\n" in name:
        argv = [word.replace("\\n", "\n") for word in argv]
    assert subprocess.check_output(argv, text=True) == f"{python}|-P|-m|rcd_daemon|serve|"


@needs("systemd-socket-activate")
def test_the_daemon_serves_under_socket_activation_and_notifies(login):
    login.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(login.home / "notify"))
        manager.settimeout(30)
        env = login.settings | {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "200000"}
        exec_start = unit_text("rcd.service", sys.executable).split("ExecStart=")[1].splitlines()[0]
        activate = ["systemd-socket-activate", "--listen", login.socket]
        activate += [f"--setenv={name}={value}" for name, value in env.items()]
        login.process = subprocess.Popen([*activate, *shlex.split(exec_start.replace("$$", "$"))])
        wait_until(login.socket.exists)
        inode = login.socket.stat().st_ino

        assert login.cli("status").returncode == 3
        assert not locks.daemon_runs(str(login.socket))
        rcd = login.client()
        assert rcd.count_tokens("hello world") == 2
        assert rcd.status()["pid"] == login.process.pid
        assert [manager.recv(100) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]

        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:  # the queue is short, so make room
                manager.recv(100)
        manager.settimeout(30)
        login.process.send_signal(signal.SIGTERM)
        wait_until(lambda: manager.recv(100) == b"STOPPING=1")
        assert login.process.wait(30) == 0
    assert login.socket.stat().st_ino == inode
