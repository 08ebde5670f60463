"""Real agents under `rcd run`, with no network but loopback."""

import json

import pytest

from tests.hosts.run.offline import offline
from tests.hosts.run.real_agents import AGENTS, KEY, Claude, Codex, needs
from tests.support import reader
from tests.support.daemon import Daemon
from tests.support.files import write_tree
from tests.support.provider import Provider

RULE = "Never touch the file zq7.lock."
# Enough history for its cache to be worth keeping.
ANSWER = "First answer. " + " ".join(f"Point {n} holds." for n in range(250))


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in AGENTS])
@offline
def test_a_conversation_keeps_its_prefix_over_a_new_rule(tmp_path, name):
    def answer(api, body):
        text = json.dumps(body)
        if "Second question" in text:
            return "Second answer."
        return ANSWER if "zq42" in text else agent.read_notes()

    with Daemon() as daemon, Provider(answer) as provider:
        daemon.start()
        agent = AGENTS[name](tmp_path, daemon)
        agent.configure(provider.url)
        if agent.read_notes():
            agent.add_rule("Be brief.")
        printed, closing = agent.say("Read notes.txt, please.")
        calls = len(provider.requests)
        assert "First answer." in printed, printed
        assert closing.startswith(f"rcd: {calls} model call"), closing

        agent.add_rule(RULE)
        printed, closing = agent.say("Second question.", resume=True)
        assert "Second answer." in printed, printed
        assert closing.startswith("rcd: 1 model call;"), closing

        assert len(provider.counts) == len(provider.requests), "a request was refused"
        assert all(KEY in str(headers) for headers in provider.headers)
        assert sum(row["turns"] for row in daemon.client().list_sessions()) == calls + 1
        first, *_, last = (reader.read(agent.api, body) for body in provider.requests)
        assert RULE in (str(last.history) if agent.appends_new_rules else last.prompt)
        if agent.keeps_history:
            assert last.pin == first.pin
            assert provider.counts[-1][0] >= len(first.pin) // 4, provider.counts


OWN_PROVIDER = """
    model_provider = "own"
    model_providers.own = {{ name = "Own", base_url = "{url}/v1", env_key = "CODEX_API_KEY" }}
"""


@needs("codex")
@offline
def test_codex_goes_where_its_own_settings_say(tmp_path):
    with Daemon() as daemon, Provider() as usual, Provider() as other:
        daemon.start()
        codex = Codex(tmp_path, daemon)

        def used(*options):
            """Which provider was called, and whether through rcd."""
            usual.requests.clear()
            other.requests.clear()
            _, closing = codex.say("Hello", *options)
            (called,) = (provider for provider in (usual, other) if provider.requests)
            return called, closing.startswith("rcd: 1 model call")

        codex.configure(usual.url)
        codex.env["OPENAI_BASE_URL"] = other.url + "/v1"  # which Codex does not read
        assert used() == (usual, True)
        assert used("-c", f"openai_base_url={other.url}/v1") == (other, True)
        assert used("-c", "model_verbosity=low", "-m", "gpt-5.5") == (usual, True)
        write_tree(codex.home, {".codex/far.config.toml": f'openai_base_url = "{other.url}/v1"'})
        write_tree(codex.home, {".codex/terse.config.toml": 'model_verbosity = "low"'})
        assert used("--profile", "far") == (other, False)
        assert used("--profile", "terse") == (usual, True)
        codex.configure(other.url, f'openai_base_url = "{usual.url}/v1"\n{OWN_PROVIDER}')
        assert used() == (other, True)
        assert used("-c", "model_provider=openai") == (usual, True)


@needs("claude")
@offline
def test_claude_codes_settings_still_come_before_the_variable(tmp_path):
    with Daemon() as daemon, Provider() as in_variable, Provider() as in_settings:
        claude = Claude(tmp_path, daemon.start())
        claude.configure(in_variable.url)
        settings = {"env": {"ANTHROPIC_BASE_URL": in_settings.url}}
        write_tree(claude.home, {".claude/settings.json": json.dumps(settings)})
        _, closing = claude.say("Hello")
        assert in_settings.requests and not in_variable.requests
        assert "Claude Code's settings" in closing, closing
