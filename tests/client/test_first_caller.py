"""Whoever starts the daemon does not spoil it for the others."""

import asyncio
import os
import pwd
import resource
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import rcd_client
import rcd_daemon
import rcd_protocol
from rcd_client import AsyncClient, Client, Unavailable
from rcd_protocol import location
from rcd_protocol.view import shares_view
from tests.support.daemon import RCD, Daemon
from tests.support.files import write_tree
from tests.support.namespace import UNSHARE, in_namespace, require_namespaces

# Prints the outcome of each line of its input.
CALLER = """
import sys
from rcd_client import Client, RcdError
rcd = Client(timeout=60)
for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except RcdError as error:
        print(type(error).__name__, flush=True)
"""
PACKAGES = [Path(each.__file__).parent for each in (rcd_protocol, rcd_client, rcd_daemon)]
PID = "rcd.status()['pid']"
MOUNTS = ["unshare", "--mount"]
PROCESSES = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]


@contextmanager
def caller(daemon, *wrapper, python=sys.executable):
    """A live process with a client, as a function from an expression to what it printed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*wrapper, python, "-c", CALLER], env=daemon.env, **pipes) as process:

        def ask(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield ask


def pid_for(daemon, *wrapper):
    with caller(daemon, *wrapper) as ask:
        return int(ask(PID))


def covering(folder, option="rw"):
    """A sandbox in which a folder is empty."""
    script = f'mount -t tmpfs -o {option} none "$0" && exec "$@"'
    return [*MOUNTS, "sh", "-c", script, str(folder)]


def render(folder):
    return f"rcd.render('t.md', [{str(folder)!r}])"


@pytest.fixture
def unstarted():
    with Daemon() as daemon:
        yield daemon


@pytest.mark.parametrize(
    "handicap",
    [
        "prlimit --nofile=64",
        "prlimit --fsize=1000000",
        "prlimit --cpu=100",
        "prlimit --as=4000000000",
        "prlimit --data=4000000000",
        "prlimit --stack=1000000",
        "setpriv --no-new-privs",
        "unshare --user --map-current-user",
        "nice -n 1",
        "taskset -c 0",
    ],
)
def test_a_freer_caller_replaces_the_daemon_and_the_first_does_not_take_it_back(
    unstarted, handicap
):
    if subprocess.run([*handicap.split(), "true"]).returncode or _is_in_force(handicap):
        pytest.skip("this machine does not allow that restriction, or has it already")
    with caller(unstarted, *handicap.split()) as first:
        impaired = int(first(PID))
        rcd = unstarted.client(autostart=True)
        rcd.freeze_system("s", "A rule.\n" * 150_000)
        sound = rcd.status()["pid"]
        assert sound != impaired
        for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE, resource.RLIMIT_AS):
            assert resource.prlimit(sound, kind)[1] == resource.getrlimit(kind)[1]
        assert int(first(PID)) == pid_for(unstarted, *handicap.split()) == sound


def _is_in_force(handicap):
    return {
        "setpriv": "NoNewPrivs:\t1" in Path("/proc/self/status").read_text(),
        "unshare": "4294967295" not in Path("/proc/self/uid_map").read_text(),
        "nice": not 0 <= os.nice(0) < 19,
        "taskset": len(os.sched_getaffinity(0)) == 1,
    }.get(handicap.split()[0], False)


def test_the_new_daemon_has_the_old_ones_sessions(unstarted, tmp_path):
    with caller(unstarted, "env", f"RCD_STATE_DIR={tmp_path}", "prlimit", "--cpu=100") as first:
        first("rcd.freeze_system('s', 'rule')")
        impaired = first(PID)
    with caller(unstarted) as second:
        assert second(PID) != impaired
        assert second("len(rcd.list_sessions())") == "1"


def test_callers_that_are_each_worse_in_something_do_not_take_turns(unstarted):
    first = pid_for(unstarted, "prlimit", "--nofile=200")
    assert pid_for(unstarted, "prlimit", "--cpu=100") == first


def test_limits_that_a_person_or_the_command_chose_are_kept(unstarted):
    limited = ["prlimit", "--nofile=200", *RCD]
    subprocess.run([*limited, "serve", "--detach"], env=unstarted.env, check=True)
    assert unstarted.client().status()["pid"] == pid_for(unstarted)
    unstarted.cli("stop")
    command = ["env", *map("=".join, unstarted.settings.items()), *limited]
    assert unstarted.client(autostart=True, command=command).status()["pid"] == pid_for(unstarted)


def test_a_caller_that_can_start_no_daemon_stops_none(unstarted):
    impaired = pid_for(unstarted, "prlimit", "--nofile=200")
    assert unstarted.client(autostart=True, command=["false"]).status()["pid"] == impaired


@pytest.mark.parametrize("way_out", ["stop", "replace"])
def test_a_full_daemon_can_be_seen_stopped_and_replaced(unstarted, way_out):
    with caller(unstarted, "prlimit", "--nofile=64") as first, ExitStack() as stack:
        assert first("rcd.count_tokens('hello world')") == "2"
        for _ in range(14):
            stack.enter_context(unstarted.raw()).call("status")
        with pytest.raises(Unavailable, match="has its 16 connections"):
            unstarted.client().count_tokens("hello world")
        assert unstarted.cli("status").returncode == 0
        if way_out == "stop":
            assert "stopped the daemon" in unstarted.cli("stop").stdout
        else:
            assert unstarted.client(autostart=True).count_tokens("hello world") == 2


def test_with_too_few_descriptors_no_daemon_starts(unstarted):
    command = ["prlimit", "--nofile=30", *RCD, "start"]
    done = subprocess.run(command, env=unstarted.env, capture_output=True, text=True)
    assert "needs 64 open files, and `ulimit -Hn` is 30" in done.stderr
    assert unstarted.cli("status").returncode == 3


@in_namespace
def test_a_sandbox_that_has_ended_loses_the_daemon_to_the_next_caller(tmp_path):
    write_tree(tmp_path, {"t.md": "outside"})
    with Daemon() as daemon:
        first = pid_for(daemon, *covering(tmp_path))
        second = pid_for(daemon, *covering(tmp_path))
        rcd = daemon.client(autostart=True)
        assert len({first, second, rcd.status()["pid"]}) == 3
        assert rcd.render("t.md", [tmp_path]) == "outside"


def test_a_live_sandbox_keeps_the_daemon_until_a_caller_outside_is_refused(unstarted, tmp_path):
    require_namespaces()
    if not shares_view(1):
        pytest.skip("the tests themselves run in a sandbox")
    write_tree(tmp_path, {"t.md": "outside"})

    async def render_many():
        async with unstarted.client(AsyncClient, autostart=True) as rcd:
            return {*await asyncio.gather(*(rcd.render("t.md", [tmp_path]) for _ in range(9)))}

    def render_once():
        return {unstarted.client(autostart=True).render("t.md", [tmp_path])}

    for sandbox, from_outside in (
        (covering(tmp_path), render_once),
        ([*PROCESSES, *covering(tmp_path)], lambda: asyncio.run(render_many())),
    ):
        with caller(unstarted, *UNSHARE, *sandbox) as inside:
            assert inside(render(tmp_path)) == "NotFound"
            theirs = int(inside(PID))
            assert unstarted.client(autostart=True).status()["pid"] == theirs
            assert from_outside() == {"outside"}
            assert inside(render(tmp_path)) == "ForeignView"
            assert inside("rcd.count_tokens('hello world')") == "2"
            assert from_outside() == {"outside"}
        unstarted.cli("stop")


@in_namespace
def test_one_sandbox_takes_the_daemon_from_another_only_if_that_reads_no_files(tmp_path):
    with Daemon() as daemon, caller(daemon, *covering(tmp_path)) as first:
        first(PID)
        with caller(daemon, *covering(tmp_path)) as second:
            assert second(render(tmp_path)) == "NotFound"
            assert first(render(tmp_path)) == "ForeignView"
        assert first(render(tmp_path)) == "NotFound"


@in_namespace
def test_a_sandbox_that_cannot_write_the_state_costs_the_others_no_session(tmp_path):
    with Daemon(RCD_STATE_DIR=str(tmp_path)) as daemon:
        with caller(daemon, *covering(tmp_path, "ro")) as inside:
            assert inside("rcd.freeze_system('s', 'rule')") == "StorageError"
            daemon.client(autostart=True).freeze_system("s", "rule")
            assert inside("len(rcd.list_sessions())") == "1"
        assert (tmp_path / "sessions.db").exists()


@in_namespace
def test_a_command_that_leads_into_a_sandbox_is_not_run_again_and_again(tmp_path):
    with Daemon() as daemon:
        command = ["env", *map("=".join, daemon.settings.items()), *MOUNTS, *RCD]
        clients = [daemon.client(autostart=True, command=command) for _ in range(2)]
        assert len({rcd.status()["pid"] for rcd in clients}) == 1


STRANGER = 54_321  # a uid with no account


@pytest.fixture
def roots_home():
    """A stranger's environment, as a service has it after it has dropped privileges."""
    if os.geteuid() != 0 or "4294967295" not in Path("/proc/self/uid_map").read_text():
        pytest.skip("only root can act as another user")
    with tempfile.TemporaryDirectory(prefix="rcd-") as name:
        top = Path(name)
        top.chmod(0o755)
        (top / "home").mkdir(0o700)
        (top / "run").mkdir(0o700)
        os.chown(top / "run", STRANGER, STRANGER)
        yield top, {"HOME": f"{top}/home", "RCD_SOCKET": f"{top}/run/rcd/s"}


@pytest.mark.parametrize("mode", [0o700, 0o755])
def test_a_service_that_keeps_roots_home_has_a_daemon_with_sessions(roots_home, mode):
    top, env = roots_home
    (top / "home").chmod(mode)
    paths = [*site.getsitepackages(), *(str(package.parent) for package in PACKAGES)]
    env |= {"XDG_STATE_HOME": f"{top}/home/state", "PYTHONPATH": ":".join(paths)}

    def as_stranger(*command):
        ids = {"user": STRANGER, "group": STRANGER, "extra_groups": []}
        return subprocess.run(["env", *command], env=env, cwd="/", **ids).returncode == 0

    pythons = (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info))
    python = next((each for each in pythons if as_stranger(each, "-c", "import rcd_daemon")), None)
    if not python:
        pytest.skip("another user can run no Python that has rcd")
    code = "from rcd_client import Client; Client(timeout=60).freeze_system('s', 'rule')"
    try:
        assert as_stranger(python, "-c", code)
    finally:
        as_stranger(python, "-m", "rcd_daemon", "stop")
    assert (top / "run/rcd/.local/state/rcd/sessions.db").exists()


def test_the_accounts_own_home_comes_before_any_other_place(roots_home, monkeypatch):
    top, env = roots_home
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "HOME"):
        monkeypatch.setenv(name, env["HOME"])
    account = pwd.struct_passwd(("", "", STRANGER, STRANGER, "", f"{top}/run", ""))
    monkeypatch.setattr(pwd, "getpwuid", {STRANGER: account}.get)
    os.seteuid(STRANGER)
    try:
        found = location.config_path(), location.state_directory()
    finally:
        os.seteuid(0)
    assert found == (f"{top}/run/.config/rcd/config.toml", f"{top}/run/.local/state/rcd")


def environment(folder, editable):
    """A virtual environment whose libraries go when it does."""
    venv.create(folder, symlinks=True)
    libraries = next(folder.glob("lib/*/site-packages"))
    for each in Path(site.getsitepackages()[0]).iterdir():
        if each.suffix != ".pth" and not each.name.startswith("rcd_"):
            (libraries / each.name).symlink_to(each)
    if editable:
        (libraries / "rcd.pth").write_text("\n".join(str(each.parent) for each in PACKAGES))
    else:
        for package in PACKAGES:
            (libraries / package.name).symlink_to(package)
    return folder / "bin/python"


@pytest.mark.parametrize("editable", [False, True])
def test_a_deleted_environment_costs_a_connected_client_nothing(unstarted, tmp_path, editable):
    with caller(unstarted, python=environment(tmp_path / "venv", editable)) as first:
        orphan = int(first(PID))
    rcd = unstarted.client(autostart=True)
    assert rcd.status()["pid"] == orphan
    shutil.rmtree(tmp_path / "venv")
    assert rcd.count_tokens("hello world") == 2  # the tokenizer is loaded on first use
    assert rcd.status()["pid"] != orphan


def test_a_daemon_that_only_its_owner_can_restart_says_so(unstarted, tmp_path):
    unstarted.start([environment(tmp_path / "venv", editable=False), "-m", "rcd_daemon"])
    rcd = unstarted.client()
    rcd.status()
    shutil.rmtree(tmp_path / "venv")
    with pytest.raises(Unavailable, match="installation was removed"):
        rcd.count_tokens("hello world")
    assert Client(unstarted.socket, command=["false"]).status()["pid"] == unstarted.process.pid
