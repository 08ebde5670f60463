"""A real Agent Zero's loop, against a model on loopback; and the plugin's life inside it."""

import json
import os
import signal
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from tests.hosts.agent_zero.checkout import MISSING, PYTHON, Checkout, Pair
from tests.hosts.agent_zero.model_server import ModelServer
from tests.support import reader
from tests.support.daemon import Daemon, wait_until

pytestmark = [pytest.mark.skipif(bool(MISSING), reason=str(MISSING)), pytest.mark.timeout(600)]

KEY = "planted-key-31415"
KEYS = {f"API_KEY_{provider}": KEY for provider in ("OTHER", "OPENAI", "ANTHROPIC")}
# By provider; one for each of chat completions, Responses and Messages.
MODELS = {"other": "test", "openai": "gpt-4o", "anthropic": "claude-sonnet-4-5"}
APIS = {"other": "openai-chat", "openai": "openai-responses", "anthropic": "anthropic"}
CHANGES = {
    3: ("usr/skills/brew/SKILL.md", "---\nname: brew\ndescription: makes tea\n---\n", "makes tea"),
    5: ("usr/secrets.env", f"DOOR={KEY}\n", "secret(DOOR)"),
    7: ("usr/workdir/memory.promptinclude.md", "Remember the milk", "Remember the milk"),
}


@pytest.fixture(scope="module")
def running(tmp_path_factory, private_home):
    checkout = Checkout(tmp_path_factory.mktemp("real") / "a0")
    with Daemon() as daemon:
        daemon.start().cli("install", "agent-zero", checkout.root, check=True)
        env = daemon.env | KEYS
        with checkout.start(env) as ours, checkout.start(env, "stock") as stock:
            yield checkout, Pair(ours, stock), daemon
            assert ours.warnings() == []


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


def blocks(body):
    """A request as the model reads it: each message's role and text, and whether it is marked."""
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    return [
        (message["role"], block["text"], "cache_control" in block)
        for message in system + (body.get("messages") or body["input"])
        for content in [message["content"]]
        for block in ([{"text": content}] if isinstance(content, str) else content)
    ]


def before_extras(body):
    text = "\n".join(f"{role}: {text}" for role, text, _ in blocks(body))
    return json.dumps(body.get("tools")) + text.removesuffix("\n").rpartition("[EXTRAS]")[0]


def held(earlier, later):
    return before_extras(later).startswith(before_extras(earlier).removesuffix("user: \n"))


def wait_for_turns(chat, turns):
    """A turn counts once its stream is closed, which Agent Zero leaves to its event loop."""
    wait_until(lambda: chat.stats()["turns"] == turns)


def converse(process, checkout, model, chat):
    model.bodies = []
    for path, _, _ in CHANGES.values():
        (checkout.root / path).unlink(missing_ok=True)
    process.run(f"stop_clock(); agent = new_agent(messages=0, chat={chat!r})")
    for turn in range(10):
        if turn in CHANGES:
            checkout.write(*CHANGES[turn][:2])
        assert process.get(f"say(agent, 'question {turn}')") == f"answer {turn + 1}"
    return model.bodies


@pytest.mark.parametrize("provider", MODELS)
def test_ten_turns_hold_the_prefix(running, model, provider):
    checkout, pair, daemon = running
    checkout.use_model(model.url, provider, name=MODELS[provider])
    stock = converse(pair.stock, checkout, model, f"stock-{provider}")
    ours = converse(pair.ours, checkout, model, provider)

    assert [turn + 1 for turn, two in enumerate(pairwise(stock)) if not held(*two)] == [*CHANGES]
    assert all(held(*two) for two in pairwise(ours))
    api = APIS[provider]
    prompts = [reader.as_written(api, body).prompt for body in stock]
    assert [reader.read(api, body).prompt for body in ours] == prompts
    for turn, (_, _, told) in CHANGES.items():
        assert [told in before_extras(body) for body in ours] == [n >= turn for n in range(10)]
    if provider == "anthropic":
        assert all(blocks(body)[-1][2] for body in stock)
        for *_, (_, _, is_marked), (_, extras, extras_marked) in map(blocks, ours):
            assert extras.startswith("\n[EXTRAS]") and is_marked and not extras_marked
    else:
        assert ours[:3] == stock[:3]

    chat = daemon.client().session(f"a0/{provider}/0")
    wait_for_turns(chat, 10)
    assert (chat.stats()["unknown"], chat.stats()["hit_rate"]) == (10, None)
    assert not any(KEY.encode() in path.read_bytes() for path in daemon.state.iterdir())

    pair.ours.run(
        "agent.history = type(agent.history)(agent); agent.hist_add_ai_response('Summary')"
    )
    pair.ours.get("say(agent, 'after compaction')")
    assert reader.read(api, model.bodies[-1]).prompt == prompts[-1]
    assert "<system-update>" not in before_extras(model.bodies[-1])

    pair.ours.run(f"persist_chat.remove_chat({provider!r})")
    assert not chat.stats()["exists"]


def test_usage_is_recorded_where_agent_zero_reads_it(running, model):
    checkout, pair, daemon = running
    checkout.use_model(model.url, "openai", name=MODELS["openai"])
    model.calls_natively = True
    pair.ours.run("agent = new_agent(messages=0, chat='native')")
    assert [pair.ours.get("say(agent, 'hello')") for _ in "12"] == ["answer 1", "answer 2"]
    wait_for_turns(chat := daemon.client().session("a0/native/0"), 2)
    stats = chat.stats()
    assert (stats["turns"], stats["cache_read"], stats["hit_rate"]) == (2, 1800, 0.9)


def test_disabling_restores_the_originals_even_after_a_purge(running):
    _, pair, _ = running
    all_of_them = pair.ours.get("patched()")
    assert {"read_prompt", "get_paths", "get_presets", "acompletion"} < set(all_of_them)
    pair.ours.run("plugins.after_plugin_change(python_change=True)")
    assert pair.ours.get("patched()") == all_of_them
    pair.ours.run("plugins.refresh_plugin_modules(); plugins.toggle_plugin('rcd', False)")
    assert pair.ours.get("patched()") == []
    pair.ours.run("plugins.toggle_plugin('rcd', True)")
    assert pair.ours.get("patched()") == all_of_them


def test_installing_and_uninstalling_while_it_runs(tmp_path, daemon):
    checkout = Checkout(tmp_path / "a0")
    with checkout.start(daemon.env) as a0:
        a0.run("plugins.register_watchdogs(); stop_clock(); agent = new_agent()")
        stock = a0.get("observe(agent)")
        for uninstall in (
            lambda: daemon.cli("uninstall", "agent-zero", checkout.root, check=True),
            lambda: a0.run("plugins.uninstall_plugin('rcd')"),
        ):
            assert a0.get("patched()") == []
            daemon.cli("install", "agent-zero", checkout.root, check=True)
            wait_until(lambda: "remove_chat" in a0.get("patched()"))
            assert a0.get("observe(agent)") == stock
            uninstall()
            wait_until(lambda: a0.get("patched()") == [])
            assert a0.get("observe(agent)") == stock


def test_with_no_daemon_it_is_stock_warns_once_and_recovers(tmp_path, model):
    checkout = Checkout(tmp_path / "a0")
    checkout.use_model(model.url)
    with Daemon(RCD_AUTOSTART="0") as daemon:
        daemon.cli("install", "agent-zero", checkout.root, check=True)
        env = daemon.env | KEYS
        with checkout.start(env) as ours, checkout.start(env, "stock") as stock:
            pair = Pair(ours, stock)
            pair.ask("stop_clock(); agent = new_agent()")
            pair.same()
            assert ours.get("say(new_agent(messages=0), 'hello')") == "answer 1"
            assert len(ours.warnings()) == 1

            daemon.start()
            wait_until(
                lambda: ours.get("files_touched(lambda: agent.read_prompt('fw.error.md'))") == []
            )
            daemon.kill()
            checkout.write("usr/prompts/agent.system.main.solving.md", "CHANGED")
            assert "CHANGED" in str(pair.same())
            assert len(ours.warnings()) == 2


def test_a_changed_function_is_left_alone(tmp_path, daemon):
    checkout = Checkout(tmp_path / "a0")
    skills = checkout.root / "helpers/skills.py"
    skills.write_text(skills.read_text().replace('rglob("SKILL.md")', 'rglob("*.skill")'))
    daemon.cli("install", "agent-zero", checkout.root, check=True)
    with checkout.start(daemon.env) as a0:
        a0.run("agent = new_agent(); observe(agent); plugins.after_plugin_change(); observe(agent)")
        checkout.write("usr/skills/brew.skill", CHANGES[3][1])
        assert "makes tea" in str(a0.get("observe(agent)"))
        assert {"list_skills", "get_paths"} & set(a0.get("patched()")) == {"get_paths"}
        [warning] = a0.warnings()
        assert "leaving skills to Agent Zero: helpers/skills.py:list_skills changed" in warning


def test_a_recreated_container_needs_only_usr(tmp_path, model):
    """Neither Agent Zero's Python nor its PATH has rcd, and only usr/ is carried over."""
    first, second = Checkout(tmp_path / "old"), Checkout(tmp_path / "new")
    first.use_model(model.url)
    with Daemon() as daemon:
        daemon.cli("install", "agent-zero", first.root, check=True)
        kept = {name: daemon.settings[name] for name in ("RCD_SOCKET", "XDG_CONFIG_HOME")}
        kept |= {name: os.environ[name] for name in ["TIKTOKEN_CACHE_DIR"] if name in os.environ}
        env = kept | KEYS | {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path / "home")}
        assert subprocess.run([PYTHON, "-c", "import rcd_client"], env=env).returncode

        def rcd(checkout, *args):
            command = [PYTHON, checkout.root / "usr/plugins/rcd/rcd.py", *args]
            return subprocess.run(command, env=env, check=True, capture_output=True).stdout

        for turns, checkout in enumerate((first, second), 1):
            with checkout.start(env) as a0:
                assert a0.get(f"say(new_agent(messages=0, chat='kept'), 'hello {turns}')")
                assert a0.warnings() == []
                wait_for_turns(daemon.client().session("a0/kept/0"), turns)
            status = json.loads(rcd(checkout, "status", "--json"))
            assert status["areas"]["templates"]["hits"] > 0
            assert b"templates" in rcd(checkout, "status")
            process = Path(f"/proc/{status['pid']}")
            assert KEY.encode() not in (process / "environ").read_bytes()
            assert str(checkout.root).encode() in (process / "cmdline").read_bytes()
            os.kill(status["pid"], signal.SIGKILL)
            if checkout is first:
                (second.root / "usr").rename(tmp_path / "unused")
                (first.root / "usr").rename(second.root / "usr")
                first.root.rename(tmp_path / "gone")
