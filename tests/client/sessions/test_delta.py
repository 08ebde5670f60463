"""A request sends only what differs from the one before, and is read as if it had come whole."""

import random
import tracemalloc

import pytest

from rcd_client.calls import sessions
from rcd_daemon.config import Config
from rcd_daemon.sessions.dialects import reading
from rcd_daemon.sessions.engine.prompt import view
from rcd_daemon.sessions.service import Sessions
from rcd_protocol import messages
from tests.daemon.sessions.agent import APIS, PROMPT, Agent, lines, skills_block, tool
from tests.daemon.sessions.direct import Direct


@pytest.fixture
def direct(tmp_path):
    client = Direct(lambda clock, config: Sessions(str(tmp_path / "deltas"), config, clock))
    yield client
    client.sessions.close()


def test_only_changed_messages_cross_the_socket(daemon, rcd, monkeypatch):
    deltas = []
    request = sessions.Request
    monkeypatch.setattr(
        sessions, "Request", lambda m, a: deltas.append(a["delta"]) or request(m, a)
    )

    def sent():
        deltas.clear()
        agent.send()
        return [len(delta["changed"]) + len(delta["added"]) for delta in deltas if delta]

    agent = Agent(rcd, trust_user=True).say().say()
    assert sent() == [6]
    agent.say().prompt += "\nMore."
    assert sent() == [3]
    daemon.restart()
    agent.say()
    assert sent() == [2, 10] and agent.extended()


def test_a_message_changed_in_place_is_seen(rcd):
    agent = Agent(rcd, trust_user=True)
    agent.send()
    agent.prompt += "\nMore."
    agent.say().send()
    agent.messages[-1]["content"] = "Changed in place."
    agent.send()
    assert "</system-update>\n\nChanged in place." in agent.text
    assert agent.in_force() == lines(agent.prompt)


def test_tools_cross_the_socket_only_when_they_change(daemon, rcd, monkeypatch):
    crossed = []
    request = sessions.Request
    monkeypatch.setattr(
        sessions, "Request", lambda m, a: crossed.append(a["body"]["tools"]) or request(m, a)
    )

    def sent():
        crossed.clear()
        assert agent.say().send()["tools"] == tools
        return [each is not None for each in crossed]

    agent, tools = Agent(rcd), [tool("openai-chat", "read")]
    agent.fields = {"tools": tools}
    assert [sent(), sent()] == [[True], [False]]
    tools[0]["function"]["description"] = "Changed in place."
    assert [sent(), sent()] == [[True], [False]]
    daemon.restart()
    assert [sent(), sent()] == [[False, True], [False]]


def test_the_same_tools_and_prompt_are_read_once(direct, monkeypatch):
    read, make, compact = [], reading.ToolList, view._compacted
    monkeypatch.setattr(reading, "ToolList", lambda *a: read.append("tools") or make(*a))
    monkeypatch.setattr(view, "_compacted", lambda *a: read.append("skills") or compact(*a))

    def redone():
        read.clear()
        agent.say().send()
        return set(read)

    agent = Agent(direct)
    agent.prompt += "\n" + skills_block(range(9))
    agent.fields = {"tools": [tool(agent.api, "read")]}
    assert [redone(), redone()] == [{"tools", "skills"}, set()]
    agent.prompt = f"New rule.\n{agent.prompt}"
    assert redone() == {"skills"} and "New rule." in agent.system
    agent.fields["tools"].append(tool(agent.api, "write"))
    assert redone() == {"tools"} and len(agent.sent[-1]["tools"]) == 2


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("seed", range(4))
def test_a_delta_gives_what_the_whole_body_would(direct, tmp_path, api, seed):
    chance, tools = random.Random(seed), [tool(api, "read")]
    whole = Sessions(str(tmp_path / "whole"), Config(), lambda: direct.now)
    agent = Agent(direct, api, trust_user=True)

    def reorder():
        tools[0] = dict(reversed(tools[0].items()))

    def mark():
        tools[-1]["cache_control"] = {"type": "ephemeral"}

    changes = [
        lambda: None,
        lambda: tools.append(tool(api, f"tool_{chance.randrange(10**6)}")),
        lambda: len(tools) > 1 and tools.pop(),
        lambda: tools[0].update(strict=chance.choice([True, 1, False, 0])),
        lambda: agent.fields.pop("tools", None),
        lambda: agent.fields.update(tools=tools),
        lambda: setattr(agent, "prompt", PROMPT + chance.choice(["", "\nOne.", "\nTwo."])),
        reorder,
        mark,
    ]
    agent.fields["tools"] = tools
    for _ in range(40):
        chance.choice(changes)()
        agent.use_tool(3000)
        direct.now += 1
        body = messages.unpack(messages.pack(agent.body))
        expected = whole.prepare_request(body, api, "s", agent.endpoint, trust_user=True)["body"]
        found = agent.chat.prepare_request(agent.body, api, agent.endpoint).body
        assert messages.pack(found) == messages.pack(expected)
    whole.close()


def test_a_held_request_keeps_nothing_else_of_its_body(direct):
    agent = Agent(direct)
    agent.fields = {"tools": [tool(agent.api, "read")], "prediction": "x" * 1_000_000}
    tracemalloc.start()
    try:
        for number in range(20):
            direct.session(f"s{number}").prepare_request(agent.body, agent.api)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2_000_000


def test_a_field_that_the_daemon_does_not_hold_is_refused(daemon):
    delta = {"base": None, "keep": 0, "changed": {}, "added": [], "same": ["tools"]}
    with daemon.raw() as raw:
        error = raw.error("prepare_request", api="anthropic", body={"tools": None}, delta=delta)
    assert "does not hold" in error["message"]
