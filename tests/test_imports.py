"""The import contracts in pyproject.toml hold, and each of them can fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = {f"rcd_{name}": ROOT / name for name in ("protocol", "client", "hosts", "daemon")}


def lint(**env):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    env = os.environ | {"COLUMNS": "200"} | env
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def test_the_contracts_hold():
    done = lint()
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_linter_sees_every_source_file():
    """It passes over a folder that has no `__init__.py`."""
    modules = {
        ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
        for package, folder in PACKAGES.items()
        for path in (folder / package).rglob("*.py")
    }
    assert modules == grimp.build_graph(*PACKAGES, cache_dir=None).modules


@pytest.mark.parametrize(
    ("package", "statement", "contract"),
    [
        ("rcd_daemon/sessions", "from ..server import server", "nothing of the server"),
        ("rcd_daemon/cache", "from .. import areas", "nothing of the server"),
        ("rcd_daemon/server", "from ..cli import output", "uses the command line"),
        ("rcd_daemon/areas", "import rcd_client", "the client nor the hosts"),
        ("rcd_daemon", "import rcd_hosts.pi", "the client nor the hosts"),
        ("rcd_hosts/agent_zero/plugin", "import rcd_daemon.config", "go one way"),
        ("rcd_protocol", "import rcd_client", "go one way"),
        ("rcd_client", "import anyio", "only msgpack"),
        ("rcd_client/wrapping", "import yaml", "only msgpack"),
    ],
)
def test_a_wrong_import_breaks_its_contract(tmp_path, package, statement, contract):
    for name, folder in PACKAGES.items():
        shutil.copytree(folder / name, tmp_path / name, ignore=shutil.ignore_patterns("*.pyc"))
    (tmp_path / package / "wrong.py").write_text(f"def late():\n    {statement}\n")
    done = lint(PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert f"{contract} BROKEN" in done.stdout
    assert f"{package.replace('/', '.')}.wrong" in done.stdout
