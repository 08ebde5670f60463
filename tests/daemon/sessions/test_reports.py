"""Seventeen ways in which real agents broke their caches. rcd prevents the miss, or names it."""

import json
from uuid import NAMESPACE_URL, uuid5

import pytest

from tests.daemon.sessions.agent import (
    APIS,
    OPENAI,
    PROMPT,
    TASK,
    Agent,
    body_of,
    lines,
    skills_block,
    tool,
)
from tests.support.daemon import Daemon
from tests.support.provider import Model


def only_miss(agent):
    (miss,) = agent.misses()
    return miss


def prevented(agent):
    return agent.extended() and not agent.misses() and agent.turn["cache_read"] > 0


def resumed(agent, rcd):
    """The same conversation in another process."""
    agent.chat = rcd.session(agent.chat.name)
    return agent


def test_01_date_and_directory_are_rebuilt_on_resume(daemon, rcd):
    agent = Agent(rcd)
    agent.prompt = f"{PROMPT}\nCurrent date: 2027-01-02\n\n<cwd>\n/src\n</cwd>"
    agent.send()
    daemon.restart()
    agent.prompt = agent.prompt.replace("01-02", "01-05")
    resumed(agent, daemon.client()).say().send()
    assert prevented(agent) and agent.in_force() == lines(agent.prompt)


def test_02_an_instruction_vanishes_in_the_middle_of_a_run(rcd):
    agent = Agent(rcd)
    agent.prompt += "\nAlways answer in French."
    agent.send()
    agent.prompt = PROMPT
    agent.use_tool().send()
    assert only_miss(agent)["detail"] == 'system prompt changed: removed "Always answer in French."'


def test_03_git_status_in_the_prompt_of_each_new_process(shared_daemon, rcd):
    agent = Agent(rcd)
    for status in ("clean", "M parser.py", "M parser.py\nA lexer.py"):
        agent.prompt = f"{PROMPT}\n\n<git_status>\n{status}\n</git_status>"
        with shared_daemon.client() as process:
            resumed(agent, process).use_tool().say(TASK).send()
    assert prevented(agent) and agent.reading.prompt == agent.prompt


def test_04_an_injected_reminder_is_not_saved(direct):
    agent = Agent(direct, trust_user=True)
    agent.send()
    agent.prompt += "\nA new skill is available."
    agent.say().send()
    direct.restart()
    agent.say().send()
    assert prevented(agent) and agent.in_force() == lines(agent.prompt)


def test_05_a_message_id_in_the_prompt(rcd):
    agent = Agent(rcd)
    for number in range(6):
        agent.prompt = (
            f'{PROMPT}\n  "message_id": "{uuid5(NAMESPACE_URL, str(number))}",\nBe brief.'
        )
        agent.use_tool().send()
    first = only_miss(agent)
    assert "message_id" in first["detail"] and first["avoidable"]
    assert agent.extended() and agent.in_force() == lines(agent.prompt)


def test_06_metadata_is_stripped_once_a_message_is_history(rcd):
    agent = Agent(rcd, "anthropic")
    agent.use_tool(8000).say("[sent at 09:00] Go on.").send()
    agent.messages[-1] = {"role": "user", "content": "Go on."}
    agent.say().send()
    miss = only_miss(agent)
    assert (miss["detail"], miss["avoidable"]) == ("history rewritten at message 4", True)
    assert miss["tokens"] == sum(agent.model.counts[0]) - agent.model.counts[1][0] < 20


def test_07_a_list_inside_a_tools_description_changes_order(rcd):
    agent = Agent(rcd)
    for agents in ("build, plan, review", "review, build, plan"):
        agent.fields["tools"] = [tool(agent.api, "task", f"Agents:\n{agents}")]
        agent.say().send()
    assert "(same content, different order) inside task" in only_miss(agent)["detail"]


def test_08_each_worker_lists_the_skills_in_another_order():
    prompt, pins = {}, set()
    for seed, order in enumerate(([0, 1, 2, 3, 4, 5], [4, 2, 5, 0, 3, 1])):
        prompt[seed] = f"{PROMPT}\n\n<cwd>\n/a\n</cwd>\n\n{skills_block(order)}\nToday: 2027-01-02"
        with Daemon(PYTHONHASHSEED=str(seed + 1)) as daemon:
            agent = Agent(daemon.start().client(), endpoint=OPENAI, session="one")
            for agent.prompt in prompt.values():
                pins.add(json.dumps(agent.send()))
    assert len(pins) == 1


def test_09_tools_are_sorted_again_when_one_is_added(rcd):
    with_channel, without = Agent(rcd, "openai-responses", OPENAI), Agent(rcd)
    for names in (["read", "write"], ["edit", "read", "write"]):
        for agent in (with_channel, without):
            agent.prompt = PROMPT * 2
            agent.fields["tools"] = [tool(agent.api, name) for name in names]
            agent.say().send()
    assert prevented(with_channel) and only_miss(without)["detail"] == "tools changed: added edit"


def test_10_schema_keys_change_order_and_the_models_arguments_must_not(rcd):
    agent = Agent(rcd, "anthropic")
    agent.use_tool().messages[1]["content"][0]["input"] = {"z": 1, "a": 2}
    for keys in ("za", "az"):
        agent.fields["tools"] = [tool(agent.api, "read", properties={key: {} for key in keys})]
        agent.say().send()
    assert prevented(agent) and '{"z": 1, "a": 2}' in agent.text


def test_11_a_model_switch_is_a_cold_start_that_is_expected(rcd):
    agent = Agent(rcd)
    agent.send()
    agent.prompt += "\nMore."
    agent.fields["model"] = "other"
    agent.say().send()
    miss = only_miss(agent)
    assert agent.sent[-1] == agent.body and (miss["cause"], miss["avoidable"]) == ("model", False)
    assert "from local to other" in miss["detail"]


def test_12_a_compaction_request_is_accounted_apart_with_its_own_key(rcd):
    agent = Agent(rcd, endpoint=OPENAI)
    key = agent.send()["prompt_cache_key"]
    side = body_of(agent.api, "Summarise.", [{"role": "user", "content": str(agent.messages)}])
    assert agent.send(side)["prompt_cache_key"] != key
    assert agent.say().send()["prompt_cache_key"] == key and agent.extended(0)
    stats = agent.chat.stats()
    assert ([turn["thread"] for turn in stats["per_turn"]], stats["avoidable"]) == ([1, 2, 1], 0)


def test_13_a_turn_outlasts_the_ttl(direct):
    agent = Agent(direct, "anthropic")
    agent.send()
    direct.now += 420
    agent.model.cache.clear()
    agent.say().send()
    miss = only_miss(agent)
    assert (
        miss["detail"] == 'idle for 7 min, past the TTL of 5 min; retention="long" would cover it'
    )
    assert (miss["tokens"], miss["avoidable"]) == (sum(agent.model.counts[0]), False)


def test_14_a_load_balancer_picks_another_backend(rcd):
    agent = Agent(rcd)
    agent.send()
    agent.model = Model()
    agent.say().send()
    assert "provider's side" in (detail := only_miss(agent)["detail"]) and "affinity" in detail


def test_15_a_bridge_drops_the_breakpoints(rcd):
    class Bridge(Model):
        def usage(self, api, body, headers):
            return super().usage(api, json.loads(json.dumps(body).replace("cache_control", "_")))

    agent = Agent(rcd, "anthropic", model=Bridge())
    agent.use_tool(4000).send()
    agent.say().send()
    assert "drops the cache markers" in only_miss(agent)["detail"]
    assert agent.turn["cache_read"] == 0 < agent.turn["expected"]


def test_15_explicit_mode_without_a_breakpoint(rcd):
    agent = Agent(rcd)
    agent.fields["prompt_cache_options"] = {"mode": "explicit"}
    for _ in range(2):
        agent.model.cache.clear()
        agent.say().send()
    assert only_miss(agent)["cause"] == "no_breakpoint"


def test_16_an_outage_does_not_change_bytes_that_thinking_is_bound_to(daemon):
    agent = Agent(daemon.client(autostart=True), "anthropic")
    agent.prompt += "\nCurrent date: 2027-01-02"
    agent.send()
    agent.use_tool().messages[1]["content"].insert(0, {"type": "thinking", "signature": "s"})
    daemon.kill()
    agent.prompt = agent.prompt.replace("01-02", "01-03")
    agent.send()
    assert prevented(agent)


def test_16_a_conversation_signed_before_rcd_joined_keeps_its_prompt(rcd):
    agent = Agent(rcd, "anthropic")
    agent.prompt += "\nCurrent date: 2027-01-02\n" + skills_block(range(6))
    agent.use_tool().messages[1]["content"].insert(0, {"type": "thinking", "signature": "s"})
    for _ in range(2):
        agent.say().send()
        assert agent.system == agent.prompt


@pytest.mark.parametrize("api", APIS)
def test_17_midnight(rcd, api):
    agent = Agent(rcd, api)
    for day in (2, 2, 3):
        agent.prompt = f"Today's date: 2027-01-0{day}\n{PROMPT}"
        agent.use_tool().send()
    assert prevented(agent) and agent.in_force() == lines(agent.prompt)


def test_the_last_turns_are_those_that_count(direct):
    agent = Agent(direct)
    agent.say().send(), agent.say().send()
    agent.chat.prepare_request(agent.body, agent.api, warmup=True)
    assert [row["turn"] for row in agent.chat.stats(last=1)["per_turn"]] == [2]
