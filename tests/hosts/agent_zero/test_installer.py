import json
import os
import subprocess
import venv
from pathlib import Path

import pytest
import yaml

from rcd_daemon.cli.main import main
from tests.support.daemon import Daemon


@pytest.fixture
def root(tmp_path):
    (tmp_path / "a0" / "usr").mkdir(parents=True)
    (tmp_path / "a0" / "agent.py").touch()
    return tmp_path / "a0"


def rcd(verb, root):
    return main([verb, "agent-zero", str(root)])


def test_install_again_and_uninstall(root):
    plugin = root / "usr/plugins/rcd"
    assert rcd("install", root) == 0
    assert yaml.safe_load((plugin / "plugin.yaml").read_text())["name"] == "rcd"
    assert (plugin / "extensions/python/startup_migration/_90_rcd.py").is_file()
    for name in (".toggle-0", "left-by-an-older-version.py"):
        (plugin / name).touch()
    assert rcd("install", root) == 0
    assert (plugin / ".toggle-0").exists()
    assert not (plugin / "left-by-an-older-version.py").exists()
    assert rcd("uninstall", root) == rcd("uninstall", root) == 0
    assert os.listdir(plugin.parent) == []


@pytest.mark.parametrize("verb", ["install", "uninstall"])
def test_it_touches_nothing_that_is_not_its_own(root, tmp_path, capsys, verb):
    assert rcd(verb, tmp_path) == 1
    assert "is not Agent Zero's folder" in capsys.readouterr().err
    manifest = root / "usr/plugins/rcd/plugin.yaml"
    manifest.parent.mkdir(parents=True)
    manifest.write_text("name: rcd")
    assert rcd(verb, root) == 1
    assert "left alone" in capsys.readouterr().err
    assert manifest.read_text() == "name: rcd"


def test_the_plugin_runs_a_daemon_under_a_python_without_rcd(root, tmp_path):
    rcd("install", root)
    venv.create(tmp_path / "env", symlinks=True)
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "yaml").symlink_to(Path(yaml.__file__).parent)  # as Agent Zero has
    python, command = tmp_path / "env/bin/python", root / "usr/plugins/rcd/rcd.py"
    (root / "a.md").write_text("Hello {{if name}}{{name}}{{endif}}")
    code = f"""if True:
        import importlib.util, sys
        assert not importlib.util.find_spec("rcd_client")
        from usr.plugins.rcd.loader import adapter
        before = sys.path.copy()
        assert adapter().sync and sys.path == before
        from rcd_client import Client
        rcd = Client(command=[sys.executable, {str(command)!r}])
        print(rcd.render("a.md", ["."], dict(name="you")), rcd.count_tokens("two words"))
        print(rcd.session("chat").stats()["turns"])
    """
    with Daemon() as daemon:
        options = {"env": daemon.settings, "cwd": root, "text": True}
        assert subprocess.check_output([python, "-c", code], **options) == "Hello you 2\n0\n"
        status = json.loads(
            subprocess.check_output([python, command, "status", "--json"], **options)
        )
        assert status["pid"] == json.loads(daemon.cli("status", "--json").stdout)["pid"]
        daemon.cli("stop")
        assert subprocess.check_output([python, command, "start"], **options).endswith(".sock\n")
        report = subprocess.run([python, command, "report"], capture_output=True, **options)
        assert report.stdout.startswith("No turns"), report
