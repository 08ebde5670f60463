"""Which branch a request continues: retries, compaction, side requests and warm-ups."""

import pytest

from tests.daemon.sessions.agent import (
    APIS,
    OPENAI,
    PLAN,
    PROMPT,
    TASK,
    Agent,
    body_of,
    lines,
    name,
    trusted,
    updates_in,
)

every_api = pytest.mark.parametrize("api", APIS)


def test_a_pin_belongs_to_one_endpoint_and_is_there_on_the_way_back(rcd):
    agent = Agent(rcd, endpoint=OPENAI)
    agent.send()
    agent.prompt = PROMPT.replace("Rule 7", "Rule seven")
    agent.say().send()
    agent.endpoint = "http://localhost:1"
    assert agent.say().send() == agent.body
    agent.endpoint = OPENAI
    agent.say().send()
    assert agent.extended(-3)


@every_api
def test_retry_undo_and_branch(rcd, api):
    agent = trusted(rcd, api)
    agent.send()
    early = agent.say().messages
    agent.send()
    agent.prompt += PLAN
    first = agent.say().send()
    assert agent.send() == first
    trunk = agent.say().messages
    agent.send()

    agent.messages = early
    agent.say("Try another way.").send()
    assert agent.extended(1) and agent.in_force() == lines(agent.prompt)

    agent.messages = trunk
    agent.say().send()
    assert agent.extended(-3)


def test_endless_retries_do_not_pile_up_updates(rcd):
    agent = Agent(rcd)
    for minute in range(10, 20):
        agent.prompt = f"Current time: 09:{minute}\n{PROMPT}"
        agent.send()
        assert agent.in_force() == lines(agent.prompt)
    assert len(updates_in(agent.api, agent.sent[-1])) == 1


@pytest.mark.parametrize("kept_first", [0, 1])
@pytest.mark.parametrize("kept_last", [0, 2])
def test_compaction_pins_afresh(rcd, kept_first, kept_last):
    agent = trusted(rcd)
    agent.send()
    agent.prompt += PLAN
    agent.say().send()
    for _ in range(6):
        agent.use_tool().send()
    old = agent.messages
    summary = {"role": "user", "content": "Summary of the work so far."}
    agent.messages = [*old[:kept_first], summary, *old[len(old) - kept_last :]]
    agent.say().send()
    assert agent.system == agent.prompt and "system-update" not in agent.text
    assert agent.chat.stats()["avoidable"] == 0


def test_the_host_can_declare_a_compaction(rcd):
    agent = trusted(rcd)
    agent.send()
    agent.prompt += PLAN
    agent.say().send(compacted=True)
    assert agent.system == agent.prompt
    agent.say().send()
    assert agent.extended()


@every_api
@pytest.mark.parametrize("same_history", [False, True])
def test_a_side_request_gets_its_own_pin(rcd, api, same_history):
    agent = Agent(rcd, api, takes={"system_messages": True})
    agent.send()
    agent.prompt += PLAN
    agent.say().send()
    history = agent.messages if same_history else [{"role": "user", "content": "Name this chat."}]
    agent.send(body_of(api, "You write titles.", history))
    assert agent.system == "You write titles." and "system-update" not in agent.text
    agent.say().send()
    assert agent.extended(-3)


def test_subagents_with_one_prompt_keep_their_own_updates(rcd):
    session = name()
    agents = [Agent(rcd, session=session) for _ in range(5)]
    for n, agent in enumerate(agents):
        agent.messages = [{"role": "user", "content": f"Task {n}. {TASK}"}]
    for minute in range(10, 50):
        agent = agents[minute % 5]
        agent.prompt = f"Current time: 09:{minute}\n{PROMPT}"
        (agent.say() if agent.sent else agent).send()
        assert len(agent.sent) == 1 or agent.extended()
        assert agent.in_force() == lines(agent.prompt)


def test_the_main_thread_outlives_many_fresh_pins_of_another(rcd):
    main = trusted(rcd)
    main.send()
    main.prompt += PLAN
    main.say().send()
    other = trusted(rcd, session=main.chat.name)
    other.messages = [{"role": "user", "content": "Review it."}]
    for n in range(40):
        other.prompt = f"You review code.\nBe thorough, in {n} ways."
        other.say().send()
    main.say().send()
    assert main.extended()


def test_a_warm_up_gets_the_same_bytes_and_changes_nothing(rcd):
    agent = trusted(rcd)
    agent.send()
    agent.prompt += PLAN
    real = agent.say().send()
    assert agent.send(agent.body | {"max_tokens": 1})["messages"] == real["messages"]
    agent.send(body_of(agent.api, PROMPT + PLAN + "\nWarm.", agent.messages, max_tokens=0))
    assert agent.request.id is None
    agent.say().send()
    assert agent.extended(1) and agent.chat.stats()["turns"] == 3


def test_a_new_request_for_one_token_is_no_warm_up(rcd):
    agent = Agent(rcd)
    agent.send(agent.body | {"max_tokens": 1})
    assert agent.chat.stats()["turns"] == 1
