"""The built distribution, as a user gets it."""

import configparser
import os
import site
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.daemon import Daemon

CHECKOUT = Path(__file__).parents[1]
PACKAGES = ("rcd_protocol", "rcd_client", "rcd_hosts", "rcd_daemon")
UNITS = ("rcd.socket", "rcd.service")

MAIN_JOB = """
import sys, rcd_client
assert rcd_client.__file__.startswith(sys.prefix), rcd_client.__file__
with rcd_client.Client(timeout=60) as rcd:
    prompt = rcd.render("greeting.md", ["."], {"name": "world"})
    print(prompt, rcd.count_tokens(prompt), rcd.get_settings(".", {"a": 1, "b": 2}))
    assert rcd.freeze_system("chat", prompt).system == prompt
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel built from it, which shows that the sdist is complete."""
    directory = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, CHECKOUT]
    subprocess.run(build, check=True)
    return next(directory.glob("*.tar.gz")), next(directory.glob("*.whl"))


def test_both_archives_hold_the_units_and_the_type_markers(dist):
    with tarfile.open(dist[0]) as sdist, zipfile.ZipFile(dist[1]) as wheel:
        root = sdist.getnames()[0].split("/")[0]
        for unit in UNITS:
            original = (CHECKOUT / "systemd" / unit).read_bytes()
            assert sdist.extractfile(f"{root}/systemd/{unit}").read() == original
            assert wheel.read(f"rcd_daemon/cli/systemd/units/{unit}") == original
        assert {f"{package}/py.typed" for package in PACKAGES} <= set(wheel.namelist())
        assert sum(name.endswith("/py.typed") for name in sdist.getnames()) == len(PACKAGES)


def test_the_wheel_holds_every_source_file_and_nothing_else(dist):
    with zipfile.ZipFile(dist[1]) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    source = {
        str(path.relative_to(root.parent))
        for root in (CHECKOUT / package.removeprefix("rcd_") / package for package in PACKAGES)
        for path in root.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert packed == source
    tooling = {".npmrc", "biome.json", "package.json", "package-lock.json", "tsconfig.json"}
    assert [name for name in packed if Path(name).name in tooling] == []


def test_the_wheel_runs_the_main_job_outside_the_checkout(dist, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    site_packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    with zipfile.ZipFile(dist[1]) as wheel:
        wheel.extractall(site_packages)
    # The dependencies come from here. A directory added this way has its own .pth files ignored,
    # so the editable install of the checkout stays out of sight.
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    (tmp_path / "greeting.md").write_text("hello {{name}}")
    (tmp_path / "settings.json").write_text('{"b": 3}')
    entry_points = configparser.ConfigParser()
    entry_points.read(next(site_packages.glob("*.dist-info/entry_points.txt")))
    module, function = entry_points["console_scripts"]["rcd"].split(":")

    with Daemon(PYTHONPATH="", PATH=os.devnull) as daemon:

        def run(*args):
            return subprocess.check_output([python, *args], cwd=tmp_path, env=daemon.env, text=True)

        assert run("-c", MAIN_JOB) == "hello world 2 {'a': 1, 'b': 3}\n"
        run("-c", f"import {module}; {module}.{function}()", "install", "systemd")
        assert str(tmp_path.name) in (daemon.home / "config/systemd/user/rcd.service").read_text()
