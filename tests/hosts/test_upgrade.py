"""What release 0.1.0 installed, once pip has upgraded rcd under it."""

import json
import re
import shlex
import shutil
import site
import subprocess
import venv
from pathlib import Path

import pytest

from tests.daemon.test_systemd import Login
from tests.hosts.agent_zero.checkout import MISSING, Checkout
from tests.hosts.pi.driver import text
from tests.support.daemon import wait_until
from tests.support.files import write_tree

CHECKOUT = Path(__file__).parents[2]
RELEASE = "949c6bc"
LOAD_PLUGIN = """
import sys, types
style = types.SimpleNamespace(warning=print)
sys.modules["helpers.print_style"] = types.SimpleNamespace(PrintStyle=style)
from usr.plugins.rcd import hooks, loader
"""


class Environment:
    """A virtual environment that has rcd's dependencies, and cannot see the checkout."""

    def __init__(self, root):
        venv.create(root, symlinks=True)
        self.python, self.rcd = root / "bin/python", root / "bin/rcd"
        [self.packages] = root.glob("lib/*/site-packages")
        (self.packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    def install(self, source):
        options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
        pip = [self.python, "-m", "pip", "install", "-q", "--force-reinstall", *options, source]
        subprocess.run(pip, check=True)
        return self


def run(login, *command, **options):
    return subprocess.check_output(command, env=login.env, text=True, **options)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the history that holds release 0.1.0")
    source = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    return source


@pytest.fixture(scope="module")
def upgraded(release, tmp_path_factory, private_home):
    """The environment, and a login whose home has the units, `pi/` and `a0/` of the release."""
    environment = Environment(tmp_path_factory.mktemp("env")).install(release)
    with Login() as login:
        login.settings |= {"PI_CODING_AGENT_DIR": str(login.home / "pi"), "PYTHONPATH": ""}
        (login.home / "a0/usr/plugins").mkdir(parents=True)
        for target in (["systemd"], ["pi"], ["agent-zero", login.home / "a0"]):
            run(login, environment.rcd, "install", *target)
        assert (login.home / "a0/usr/plugins/rcd/lib/rcd_client/hosts").is_dir()
        environment.install(CHECKOUT)
        assert (environment.packages / "rcd_hosts").is_dir()
        yield environment, login


def test_the_unit_starts_the_new_daemon(upgraded):
    _, login = upgraded
    service = (login.units / "rcd.service").read_text()
    *command, verb = shlex.split(re.search(r"(?m)^ExecStart=(.*)", service)[1])
    assert verb == "serve"
    assert login.start(command).client().status()["pid"] == login.process.pid
    login.kill()


def test_the_extension_works_in_pi(upgraded, make_home, stopped_daemon):
    home = make_home(install=False)
    shutil.copytree(upgraded[1].home / "pi/extensions/rcd", home.extension)
    pi = home.start()
    first, second = text(pi.work(1)), text(pi.work(2))
    assert second.startswith(first) and "2 uncommitted changes" in second
    [session] = stopped_daemon.client().list_sessions()
    assert session["turns"] > 0


def test_the_plugins_own_client_works_with_the_new_daemon(upgraded, daemon, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    write_tree(tmp_path, {"a.md": "Hello {{name}}"})
    code = f"""{LOAD_PLUGIN}
print(loader.adapter().__name__)
from rcd_client import Client
rcd = Client(autostart=False)
prompt = rcd.render("a.md", [{str(tmp_path)!r}], dict(name="you"))
messages = [dict(role="system", content=prompt), dict(role="user", content="Hi")]
request = rcd.session("chat").prepare_request(dict(model="m", messages=messages), "openai-chat")
print(request.body["messages"][0]["content"], rcd.count_tokens(prompt))
"""
    printed = run(daemon, tmp_path / "env/bin/python", "-c", code, cwd=upgraded[1].home / "a0")
    assert printed == "rcd_client.hosts.agent_zero\nHello you 2\n"


@pytest.mark.parametrize("leftover", [False, True])
def test_a_plugin_that_finds_the_new_rcd_first_steps_aside_and_says_why(upgraded, leftover):
    environment, login = upgraded
    if leftover:  # as bytecode leaves it in an editable install
        (environment.packages / "rcd_client/hosts/agent_zero/__pycache__").mkdir(parents=True)
    code = f"{LOAD_PLUGIN}hooks.install(); hooks.uninstall()"
    printed = run(login, environment.python, "-c", code, cwd=login.home / "a0")
    assert "the plugin is off" in printed and "rcd install agent-zero" in printed


def test_the_doctors_advice_mends_all_that_it_finds(upgraded, tmp_path):
    environment, login = upgraded
    root = shutil.copytree(login.home / "a0", tmp_path / "a0")
    agent = shutil.copytree(login.home / "pi", tmp_path / "pi")

    def complaints():
        options = ["--json", "--agent-zero", root, "--agent-dir", agent]
        found = json.loads(run(login, environment.rcd, "doctor", *options))
        installs = [each for each in found if each["check"] in ("units", "pi", "agent-zero")]
        return {each["check"]: each["mend"] for each in installs if each["level"] != "ok"}

    mends = complaints()
    assert "restart Agent Zero" in mends["agent-zero"]
    for mend in mends.values():
        run(login, environment.rcd, *shlex.split(re.search("`rcd (.*)`", mend)[1]))
    assert complaints() == {}


@pytest.mark.skipif(bool(MISSING), reason=str(MISSING))
@pytest.mark.timeout(600)
def test_a_real_agent_zero_keeps_the_old_plugin_until_it_restarts(upgraded, daemon, tmp_path):
    checkout = Checkout(tmp_path / "a0")
    shutil.copytree(upgraded[1].home / "a0/usr/plugins/rcd", checkout.root / "usr/plugins/rcd")
    setup = "stop_clock(); agent = new_agent()"
    with checkout.start(daemon.env) as a0:
        a0.run(f"{setup}; from usr.plugins.rcd.loader import adapter as old_loader")
        before = a0.get("observe(agent)")
        assert a0.get("sys.modules['rcd_client.hosts.agent_zero.lifecycle']._host.link.up")
        daemon.cli("install", "agent-zero", checkout.root, check=True)
        a0.run("plugins.after_plugin_change(['rcd'], python_change=True)")
        a0.run("from usr.plugins.rcd.loader import adapter; adapter().sync()")
        assert a0.get("adapter is not old_loader")
        assert a0.get("observe(agent)") == before
        assert a0.get("patched()") == a0.warnings() == []  # nothing of the new adapter
    with checkout.start(daemon.env) as a0:
        a0.run(setup)
        wait_until(lambda: "remove_chat" in a0.get("patched()"))
        assert a0.get("observe(agent)") == before
        assert a0.warnings() == []
