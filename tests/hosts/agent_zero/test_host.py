"""Patching, stepping aside, and living without a daemon."""

import os
import resource
import runpy
import sys
from types import SimpleNamespace

import pytest

from rcd_client import TemplateError
from rcd_hosts.agent_zero import lifecycle
from rcd_hosts.agent_zero.digests import DIGESTS
from rcd_hosts.agent_zero.host import Host, Part, UseStock
from rcd_hosts.agent_zero.link import Link
from rcd_hosts.agent_zero.release import Release
from tests.hosts.agent_zero.sources import SOURCES
from tests.support.daemon import Daemon, wait_until

SOURCE = """
LIMIT = 1

def helper():
    return LIMIT

@staticmethod
def entry():
    return helper()

def unrelated():
    return 2

class Thing:
    def method(self):
        return self.other()

    def other(self):
        return 3
"""


def digest(root, text, source):
    (root / "mod.py").write_text(text)
    return Release(str(root), {}, print).digest(source)


@pytest.mark.parametrize(
    ("source", "old", "new", "matters"),
    [
        ("mod.py:entry", "return helper()", "return -helper()", True),
        ("mod.py:entry", "LIMIT = 1", "LIMIT = 9", True),
        ("mod.py:entry", "@staticmethod", "@extensible", True),
        ("mod.py:entry", "def entry", "def renamed", True),
        ("mod.py:entry", "return 2", "return (", True),
        ("mod.py:entry", "return 2", "return 9", False),
        ("mod.py:entry", "LIMIT = 1", "import os\n\nLIMIT = 1", False),
        ("mod.py:Thing.method", "return 3", "return 9", True),
        ("mod.py:Thing.method", "LIMIT = 1", "LIMIT = 9", False),
        ("mod.py", "return 2", "return 9", True),
    ],
)
def test_a_digest_covers_what_a_function_uses(tmp_path, source, old, new, matters):
    before = digest(tmp_path, SOURCE, source)
    assert before
    assert (digest(tmp_path, SOURCE.replace(old, new), source) != before) == matters


def test_a_function_that_another_plugin_replaced_is_not_known(tmp_path, module):
    release = Release(
        str(tmp_path), {"mod.py:entry": digest(tmp_path, SOURCE, "mod.py:entry")}, print
    )
    loaded = module("mod", **runpy.run_path(str(tmp_path / "mod.py")))
    assert release.knows("mod.py:entry")
    loaded.helper = lambda: 7
    assert not release.knows("mod.py:entry")


def test_every_source_that_is_relied_on_has_a_digest():
    assert list(DIGESTS) == SOURCES


def test_each_part_steps_aside_alone(host, tmp_path, warnings):
    digests = {"mod.py:entry": digest(tmp_path, SOURCE, "mod.py:entry"), "mod.py:helper": "old"}
    host = Host(host.root, host.link, host.warn_once, digests)
    owner = SimpleNamespace(a=str, b=str, c=str)

    def replacing(*names):
        return lambda host: [host.replace(owner, name, repr) for name in names]

    host.apply(
        [
            Part("one", replacing("a"), ("mod.py:helper",)),
            Part("two", replacing("b", "missing"), ()),
            Part("three", replacing("c"), ("mod.py:entry",)),
        ]
    )
    assert vars(owner) == {"a": str, "b": str, "c": repr}
    assert warnings[0] == "leaving one to Agent Zero: mod.py:helper changed"
    assert "leaving two" in warnings[1] and "missing" in warnings[1]
    host.restore()
    assert owner.c is str


def test_a_patch_that_cannot_be_taken_out_goes_idle(host):
    owner = SimpleNamespace(call=lambda: "stock")
    host.patch(owner, "call")(lambda stock: "fast")
    ours = owner.call
    owner.call = lambda: f"another plugin over {ours()}"
    assert owner.call() == "another plugin over fast"
    host.restore()
    assert owner.call() == "another plugin over stock"


@pytest.mark.parametrize(
    ("error", "said"), [(UseStock(), 0), (TemplateError("differs"), 0), (KeyError("sesame"), 1)]
)
def test_any_failure_goes_to_stock(host, warnings, error, said):
    def fast(stock, text):
        raise error

    guarded = host.guard(int, fast)
    with pytest.raises(ValueError):
        guarded("stock's own error")
    assert warnings == []
    assert [guarded("1"), guarded("2")] == [1, 2]
    assert len(warnings) == said and "sesame" not in str(warnings)


def test_an_outage_is_one_warning_and_no_attempts_until_it_ends(daemon, host, warnings, tmp_path):
    attempts = []

    def fast(stock):
        attempts.append(1)
        return host.memo("key", lambda: "fast", files=[tmp_path / "file"])

    guarded = host.guard(lambda: "stock", fast)
    assert guarded() == "fast"
    daemon.kill()
    assert {guarded() for _ in range(100)} == {"stock"}
    assert (len(attempts), len(warnings)) == (2, 1)
    daemon.start()
    wait_until(lambda: guarded() == "fast")
    assert len(warnings) == 1


def test_the_link_knows_whether_hits_need_stat(host, tmp_path):
    assert host.link.watches_root and host.link.watches_usr
    with Daemon(RCD_INOTIFY="0") as daemon:
        link = Link(daemon.start().client(), str(tmp_path), print)
        link.start()
        assert (link.up, link.watches_root, link.watches_usr) == (True, False, False)


def test_a_value_is_not_kept_if_the_state_moved_under_it(host):
    state = ["old"]

    def compute():
        state[0] = "new"
        return "made of both"

    with pytest.raises(UseStock):
        host.memo(lambda: state[0], compute)
    state[0] = "old"
    assert host.memo(lambda: state[0], lambda: "right") == "right"
    assert host.memo(lambda: state[0], lambda: "computed again") == "right"


def test_a_value_is_not_kept_if_no_file_could_be_opened(host):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def starved():
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        return "no secrets"

    try:
        with pytest.raises(UseStock):
            host.memo("listing", starved)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert host.memo("listing", lambda: "DOOR") == "DOOR"


def test_the_environment_is_numbered(host, monkeypatch):
    before = host.environment()
    assert host.environment() == before
    monkeypatch.setenv("A0_SET_anything", "1")
    assert host.environment() != before


def test_hooks_run_around_the_fast_form(host, module, extension):
    hooks, calls = {}, []

    def extensible(function):
        def hooked(*args):
            calls.append("hooks")
            return function(*args)

        vars(hooked).update(__wrapped__=function)
        hooked.__module__, hooked.__qualname__ = "helpers.plugins", "config"
        return hooked

    def classes(point, agent):
        return hooks.get((point, agent), [])

    extension.extensible, extension._get_extension_classes = extensible, classes
    agent_class = module("agent", "class Agent:\n def __init__(self): self.number = 0").Agent
    owner, hooked_agent = SimpleNamespace(config=extensible(lambda *_: "stock")), agent_class()
    host.patch_extensible(owner, "config", lambda *_: "fast")
    hooks["_functions/helpers/plugins/config/end", hooked_agent] = [object]
    assert (owner.config("name", agent_class()), calls) == ("fast", [])
    assert (owner.config("name", hooked_agent), calls) == ("fast", ["hooks"])


@pytest.fixture
def plugins(module, monkeypatch, daemon, warnings, tmp_path):
    monkeypatch.setenv("RCD_SOCKET", str(daemon.socket))
    module("helpers.print_style", PrintStyle=SimpleNamespace(warning=warnings.append))
    module("helpers.files", get_base_dir=lambda: str(tmp_path))
    module("helpers.runtime", is_dockerized=lambda: True)
    lifecycle._warn_once.cache_clear()
    yield module(
        "helpers.plugins",
        "def after_plugin_change(): pass\ndef get_enabled_plugins(agent): return enabled",
        enabled=["rcd"],
        find_plugin_dir=lambda name: "/plugin",
    )
    lifecycle.stop()


def test_it_follows_the_toggle_and_says_each_thing_once(plugins, warnings):
    stock = plugins.after_plugin_change
    lifecycle.sync()
    assert plugins.after_plugin_change is not stock
    assert len(warnings) == len(lifecycle.PARTS)  # this host has none of their sources
    plugins.after_plugin_change()
    assert len(warnings) == len(lifecycle.PARTS)
    plugins.enabled.clear()
    plugins.after_plugin_change()
    assert plugins.after_plugin_change is stock


def test_an_agent_zero_that_it_does_not_fit_still_starts(plugins, warnings):
    del plugins.after_plugin_change
    lifecycle.sync()
    lifecycle.sync()
    [warning] = warnings
    assert "the plugin is off" in warning


def test_the_daemon_gets_no_keys_and_keeps_its_state_under_usr(plugins, monkeypatch):
    monkeypatch.setenv("API_KEY_OPENAI", "sesame")
    monkeypatch.setenv("PATH", os.devnull)
    command = lifecycle._daemon_command("/a0", "/plugin")
    assert command[:3] == ["env", "-i", "RCD_STATE_DIR=/a0/usr/.cache/rcd"]
    assert command[-2:] == [sys.executable, "/plugin/rcd.py"]
    assert "sesame" not in str(command)
