"""What release 0.1.0 installed, once pip has upgraded rcd under it."""

import json
import re
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.daemon.test_systemd import Login
from tests.hosts.agent_zero.checkout import MISSING, Checkout
from tests.hosts.pi.driver import assert_only_grows, in_force, overview
from tests.support import reader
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
    assert [overview(turn) in in_force(pi.work(turn)) for turn in (1, 2, 3)] == [True] * 3
    assert_only_grows(home.requests)
    assert not pi.notices()
    assert "total of 6 turns" in pi.slash("/cache-guardian")
    assert "turn 1:" in pi.slash("/cache-guardian explain")
    [session] = stopped_daemon.client().list_sessions()
    assert session["turns"] == 6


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


OLD_CALLS = """
import json, sys, warnings
from rcd_client import Client, __version__
warnings.simplefilter("error")
rcd, root = Client(autostart=False), sys.argv[1]
chat = rcd.session("chat", warn_below=None)
history = [dict(role="user", content="Hi")]
usage = dict(prompt_tokens=2000, prompt_tokens_details=dict(cached_tokens=1500))
for n in (0, 1, 2):
    prompt = dict(role="system", content=f"Be brief.\\n## Memory\\n- Note {n}")
    request = chat.prepare_request(dict(model="m", messages=[prompt, *history]), "openai-chat")
    chat.record_usage(request, usage)
    history += [dict(role="assistant", content="Well. " * 999), dict(role="user", content="And?")]
rcd.freeze_system("frozen", "One")
frozen = rcd.freeze_system("frozen", "One\\nTwo")
print(json.dumps(dict(
    version=__version__,
    rendered=[rcd.render("else.md", [root], dict(on=on)) for on in (True, False, True)],
    sent=request.body,
    retries=chat.record_error(request, 500, "Overloaded"),
    hit_rate=chat.stats()["hit_rate"],
    explained=bool(chat.explain()),
    frozen=[frozen.system, frozen.update],
)))
"""


def test_the_released_client_reads_the_new_daemons_plans_and_sessions(release, daemon, tmp_path):
    write_tree(tmp_path, {"else.md": "{{if on}}a{{else}}b{{endif}}"})
    with daemon.raw() as raw:  # a field that the release does not know
        assert raw.call("plan", name="else.md", dirs=[str(tmp_path)])["warning"]
    env = daemon.env | {"PYTHONPATH": f"{release}/client:{release}/protocol"}
    seen = json.loads(subprocess.check_output([sys.executable, "-c", OLD_CALLS, tmp_path], env=env))
    reading = reader.read("openai-chat", seen.pop("sent"))
    # "Hi" is no proof of one conversation, so the first note is not kept.
    assert (reading.pin[-6:], reading.prompt[-6:]) == ("Note 1", "Note 2")
    assert reader.apply(*seen.pop("frozen")) == "One\nTwo"
    assert seen == {
        "version": "0.1.0",
        "rendered": ["a{{else}}b", "", "a{{else}}b"],
        "retries": False,
        "hit_rate": 0.75,
        "explained": True,
    }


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
