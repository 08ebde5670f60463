"""`rcd install pi` and `rcd start`. Most of this needs no Pi."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rcd_client import locks
from rcd_hosts.pi.installer import SOURCE
from tests.hosts.pi.driver import MODULES, TOOLS, text

VENDORED = SOURCE / "vendor" / "msgpack"


@pytest.fixture
def cli(stopped_daemon, tmp_path):
    env = stopped_daemon.env | {"HOME": str(tmp_path), "PI_CODING_AGENT_DIR": ""}
    return lambda *args, **more: stopped_daemon.cli(*args, env=env | more)


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("variable", "agent"), [("", ".pi/agent"), ("~/my agent", "my agent")])
def test_install_and_uninstall_touch_only_their_own_folder(cli, tmp_path, variable, agent):
    assert cli("install", "pi", PI_CODING_AGENT_DIR=variable).returncode == 0
    folder = tmp_path / agent / "extensions" / "rcd"
    assert files(folder) == files(SOURCE) | {".installed-by-rcd"}
    assert len(files(tmp_path)) == len(files(folder))
    assert json.loads((folder / "command.json").read_text())[0] == sys.executable
    assert cli("uninstall", "pi", PI_CODING_AGENT_DIR=variable).returncode == 0
    assert list(folder.parent.iterdir()) == []
    assert "not installed" in cli("uninstall", "pi", PI_CODING_AGENT_DIR=variable).stdout


def test_an_upgrade_drops_old_files_and_keeps_the_users(cli, tmp_path):
    folder = tmp_path / "extensions" / "rcd"
    cli("install", "pi", "--agent-dir", tmp_path)
    (folder / "mine.txt").write_text("mine")
    (folder / "retired.ts").write_text("old")
    (folder / "index.ts").write_text("old")
    with (folder / ".installed-by-rcd").open("a") as manifest:
        manifest.write("\nretired.ts")
    cli("install", "pi", "--agent-dir", tmp_path)
    assert not (folder / "retired.ts").exists()
    assert (folder / "index.ts").read_text() == (SOURCE / "index.ts").read_text()
    assert "kept" in cli("uninstall", "pi", "--agent-dir", tmp_path).stdout
    assert files(tmp_path) == {"extensions/rcd/mine.txt"}


def test_what_rcd_did_not_write_is_left_alone(cli, tmp_path):
    folder = tmp_path / "extensions" / "rcd"
    folder.mkdir(parents=True)
    (folder / "index.ts").write_text("mine")
    assert "not written by rcd" in cli("install", "pi", "--agent-dir", tmp_path).stderr
    cli("uninstall", "pi", "--agent-dir", tmp_path)
    assert files(tmp_path) == {"extensions/rcd/index.ts"}

    (tmp_path / "settings.json").write_text("{}")
    (folder / ".installed-by-rcd").write_text("../../settings.json")
    assert "outside its folder" in cli("uninstall", "pi", "--agent-dir", tmp_path).stderr
    assert (tmp_path / "settings.json").exists()


def test_start_prints_the_socket_of_a_daemon_that_answers(cli, stopped_daemon):
    refused = cli("start", RCD_AUTOSTART="0")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert cli("start").stdout == f"{stopped_daemon.socket}\n"
    assert locks.daemon_runs(str(stopped_daemon.socket))
    assert cli("start", RCD_AUTOSTART="0").stdout == f"{stopped_daemon.socket}\n"


def test_pi_loads_it_from_any_python_path_until_it_is_uninstalled(make_home, tmp_path):
    home = make_home(install=False)
    prefix = tmp_path / """a "b" 'c' $(d) `e` \\ é"""
    prefix.symlink_to(sys.prefix)
    python = prefix / Path(sys.executable).relative_to(sys.prefix)
    subprocess.run([python, "-m", "rcd_daemon", "install", "pi"], env=home.env, check=True)
    assert json.loads((home.extension / "command.json").read_text())[0] == str(python)
    pi = home.start()
    assert "<system-update>" in text(pi.work(1))
    home.daemon.cli("uninstall", "pi", env=home.env, check=True)
    pi.slash("/reload-now")
    assert "<system-update>" not in text(pi.work(2))


def test_the_vendored_library_is_the_pinned_packages_own(make_home):
    package = MODULES / "@msgpack" / "msgpack"
    version = json.loads((TOOLS / "package.json").read_text())["devDependencies"][
        "@msgpack/msgpack"
    ]
    assert json.loads((package / "package.json").read_text())["version"] == version
    assert version in (VENDORED / "index.d.mts").read_text()
    assert {"LICENSE", "index.mjs"} <= files(VENDORED)
    for name in files(VENDORED) - {"index.d.mts"}:
        original = package / name if name == "LICENSE" else package / "dist.esm" / name
        assert (VENDORED / name).read_bytes() == original.read_bytes(), name
