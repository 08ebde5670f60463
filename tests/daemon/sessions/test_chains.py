"""Requests whose history the provider holds."""

import json

import pytest

from tests.daemon.sessions.agent import OPENAI, PROMPT, Agent, body_of, name, skills_block, tool

API = "openai-responses"


def chained(agent, after="resp_1", text="Go on."):
    return agent.send(
        body_of(API, agent.prompt, [], previous_response_id=after, **agent.fields) | {"input": text}
    )


@pytest.mark.parametrize("named", [True, False])
def test_a_chain_keeps_the_key_and_the_prompt_that_it_began_with(direct, named):
    agent = Agent(direct, API, OPENAI)
    agent.chat = direct.session(name() if named else None, volatile=["mode"])
    agent.prompt = f"{PROMPT}\n{skills_block(range(6))}\n<mode>\nPlan\n</mode>"
    first = agent.send()
    agent.chat.record_usage(agent.request, {"id": "resp_1"})
    session, second = agent.request.session, chained(agent)
    assert [first[key] == second[key] for key in ("instructions", "prompt_cache_key")] == [True] * 2
    assert "<skill>" not in second["instructions"] and "system-update" not in json.dumps(first)
    assert (second["input"], agent.request.session) == ("Go on.", session)


def test_every_sequel_withdraws_the_updates_that_the_chain_has_kept(direct):
    agent = Agent(direct, API, OPENAI)
    for day in (1, 2):
        agent.prompt = f"Current date: 2027-03-0{day}\n{PROMPT}"
        agent.say().send()
    assert agent.channels == ["system"]
    agent.send(body_of(API, "Write a title.", agent.messages[:1]))
    agent.prompt = f"Current date: 2027-03-09\n{PROMPT}"
    for text, days in (("What day is it?", 0), ("What is the date?", 0), ("And now?", 99)):
        direct.now += days * 86_400
        sent = chained(agent, text=text)
        assert (
            sent["instructions"] == agent.prompt
            and "no longer apply" in sent["input"][-1]["content"]
        )


def test_a_sequel_may_call_only_the_hosts_present_tools(direct):
    agent = Agent(direct, API, OPENAI)
    for names in ("a", "ab"):
        agent.fields = {"model": "gpt-6.2-sol", "tools": [tool(API, name) for name in names]}
        agent.say().send()
    agent.fields["tools"].pop()
    assert chained(agent)["tool_choice"]["tools"] == [{"type": "function", "name": "a"}]


def test_compaction_by_the_provider_gets_the_same_prefix_and_key(direct):
    agent = Agent(direct, API, OPENAI)
    for minute in (0, 1):
        agent.prompt = f"Current time: 09:0{minute}\n{PROMPT}"
        last = agent.say().send()
    agent.endpoint = f"{OPENAI}/responses/compact"
    assert agent.send() == last and agent.channels == ["system"]


def test_the_sequels_of_a_thread_are_no_new_conversations(direct):
    agent = Agent(direct, "anthropic")
    agent.headers = {"anthropic-beta": "message-threads-2026-08-12"}
    agent.send(agent.body | {"thread": {"type": "create"}})
    for n in range(3):
        thread = {"type": "continue", "previous_message_id": f"msg_{n}"}
        sent = agent.send(
            body_of("anthropic", None, [{"role": "user", "content": "Go."}], thread=thread)
        )
        assert sent["messages"][0]["content"][0]["cache_control"] and "system" not in sent
    assert [miss["cause"] for miss in agent.chat.explain()["misses"]] == ["cold"]


def test_a_chain_that_cannot_be_traced_withdraws_what_any_may_have_kept(direct):
    agent = Agent(direct, API, OPENAI)
    agent.chat = direct.session()
    assert "no longer apply" not in json.dumps(chained(agent))
    for day in (1, 2):
        agent.prompt = f"Current date: 2027-03-0{day}\n{PROMPT}"
        agent.say().send()
    assert agent.channels == ["system"]
    assert "no longer apply" in json.dumps(chained(agent, "resp_7"))
    agent.chat.record_usage(agent.request, {"id": "resp_8"})
    assert "no longer apply" in json.dumps(chained(agent, "resp_8"))
