import json
import random
from itertools import zip_longest

import pytest

from rcd_client import BadRequest
from rcd_daemon.sessions.dialects.usage import read_usage
from tests.benchmarks.scenarios import RULES, prose
from tests.daemon.sessions.agent import ANTHROPIC, OPENAI, PROMPT, Agent, name, tool
from tests.support.provider import Model
from tests.support.provider_rules import Refusal


def causes(agent):
    return [miss["cause"] for miss in agent.misses()]


def test_totals_and_turns_agree_with_the_provider(rcd):
    agent = Agent(rcd, "anthropic")
    for _ in range(3):
        agent.use_tool().send()
    stats, counts = agent.chat.stats(), agent.model.counts
    figures = ("cache_read", "cache_write", "uncached")
    assert [tuple(turn[key] for key in figures) for turn in stats["per_turn"]] == counts
    assert [stats[key] for key in figures] == [sum(column) for column in zip(*counts, strict=True)]
    assert stats["hit_rate"] == stats["cache_read"] / sum(map(sum, counts))
    assert [turn["turn"] for turn in agent.chat.stats(last=2)["per_turn"]] == [2, 3]


def test_a_changed_line_is_quoted_and_priced(rcd):
    agent = Agent(rcd)
    agent.use_tool().send()
    agent.prompt = PROMPT.replace("Rule 7: keep", "Rule 7: leave")
    agent.say().send()
    (miss,) = agent.misses()
    assert '"- Rule 7: keep' in miss["text"] and 'became "- Rule 7: leave' in miss["text"]
    lost = sum(agent.model.counts[0]) - agent.model.counts[1][0]
    assert miss["tokens"] == lost == agent.chat.stats()["avoidable"]


def test_a_change_deep_in_a_long_line_is_shown(rcd):
    agent = Agent(rcd)
    for word in ("apples", "pears"):
        agent.prompt = f"{'x' * 500} {word} {'y' * 500}\n{PROMPT}"
        agent.say().send()
    assert "apples" in (detail := agent.misses()[0]["detail"]) and "pears" in detail


def test_lines_in_another_order_are_named_as_such(rcd):
    agent = Agent(rcd)
    for order in ("One.\nTwo.", "Two.\nOne."):
        agent.prompt = f"{order}\n{PROMPT}"
        agent.say().send()
    assert "same content, different order" in agent.misses()[0]["detail"]


def test_trimmed_tool_results_are_avoidable_and_a_branch_is_not(rcd):
    agent = Agent(rcd)
    for _ in range(4):
        agent.use_tool().send()
    agent.messages[4] = agent.messages[4] | {"content": "[trimmed]"}
    agent.use_tool().send()
    assert [miss["detail"] for miss in agent.misses()] == ["history rewritten at message 5"]
    avoidable = agent.chat.stats()["avoidable"]
    agent.messages = agent.messages[:3]
    agent.say().send()
    assert agent.chat.stats()["avoidable"] == avoidable > 0


def test_rounding_is_no_miss_and_a_short_prompt_is_named(rcd):
    agent = Agent(rcd, endpoint=OPENAI, model=Model(minimum=1024, step=128))
    agent.send()
    agent.say().send()
    assert causes(agent) == ["below_minimum"] * 2
    for _ in range(4):
        agent.use_tool(3000).send()
    assert set(causes(agent)) == {"below_minimum"} and agent.turn["cause"] is None


def test_a_changed_setting_is_blamed_only_if_the_cache_missed(rcd):
    agent = Agent(rcd)
    for agent.fields["tool_choice"] in ("auto", "none"):
        agent.say().send()
    assert causes(agent) == []
    agent.model.cache.clear()
    agent.fields["tool_choice"] = "auto"
    agent.say().send()
    assert agent.misses()[0]["detail"] == "request settings changed: tool_choice"


def test_the_cause_outlives_a_failed_request(rcd):
    agent = Agent(rcd)
    agent.send()
    agent.say().prompt = PROMPT.replace("Rule 0", "Rule zero")
    with pytest.raises(Refusal):
        agent.send(agent.body | {"temperature": 3})
    agent.send()
    assert causes(agent) == ["system"] and agent.chat.stats()["avoidable"] > 0


def test_without_usage_causes_are_still_named(rcd):
    agent = Agent(rcd)
    for agent.prompt in (PROMPT, PROMPT.replace("Rule 0", "Rule zero")):
        agent.chat.prepare_request(agent.say().body, agent.api)
    assert [(miss["cause"], miss["tokens"]) for miss in agent.misses()] == [("system", None)]


def test_the_commands(daemon, rcd):
    steady, drifting = Agent(rcd, session="steady"), Agent(rcd, session="[red]drift\x1b[2J")
    for turn in range(14):
        steady.use_tool(20).send()
        drifting.prompt = f"Mood \x1b]0;{'abcdefghijklmn'[turn]}\x07\n{PROMPT}"
        drifting.use_tool().send()
    drift = drifting.chat.name

    listing, shown = daemon.cli("sessions").stdout, daemon.cli("sessions", "show", drift).stdout
    explained = daemon.cli("explain", drift).stdout
    assert "[red]drift\\x1b[2J" in listing and "steady" in listing
    assert "░░░" in shown and "system" in shown
    assert "turn 2: system prompt changed" in explained and "avoidable" in explained
    assert "\x1b" not in listing + shown + explained
    assert (
        json.loads(daemon.cli("sessions", "show", "steady", "--json").stdout) == steady.chat.stats()
    )

    assert daemon.cli("guard", "steady").returncode == 0
    assert daemon.cli("guard", "steady", "--min-hit-rate", "99%").returncode == 1
    failed = daemon.cli("guard", "--max-avoidable", "0", "--json")
    verdicts = {row["session"]: bool(row["problems"]) for row in json.loads(failed.stdout)}
    assert (failed.returncode, verdicts) == (1, {"steady": False, drift: True})

    assert daemon.cli("sessions", "disable", "steady").returncode == 0
    assert daemon.cli("sessions", "reset", "steady").returncode == 0
    assert [steady.chat.stats()[key] for key in ("enabled", "turns")] == [False, 0]
    assert daemon.cli("guard", "steady").returncode == 2
    assert daemon.cli("sessions", "forget", "steady").returncode == 0
    for command in (["sessions", "show"], ["sessions", "forget"], ["explain"], ["guard"]):
        missing = daemon.cli(*command, "steady")
        assert missing.returncode and "no session is named 'steady'" in missing.stderr


def test_looking_at_a_session_does_not_make_one(rcd):
    chat = rcd.session(name())
    assert (chat.stats()["turns"], chat.explain()["text"], chat.reset()) == (0, "no misses", False)
    assert chat.name not in [row["session"] for row in rcd.list_sessions()]


def test_a_reset_does_not_make_the_next_request_cold(rcd):
    agent = Agent(rcd)
    agent.send()
    agent.chat.reset()
    agent.use_tool().send()
    assert (agent.chat.stats()["turns"], agent.chat.explain()["misses"]) == (1, [])


def test_usage_belongs_to_a_prepared_request(rcd):
    with pytest.raises(BadRequest, match="what prepare_request returned"):
        rcd.session("no request").record_usage(None, {})


def test_repeats_are_grouped(direct):
    agent = Agent(direct)
    for turn in range(9):
        agent.prompt = f"Mood: {'calm' if turn < 8 else 'stern'} {turn}\n{PROMPT}"
        agent.fields = {"tools": [tool(agent.api, "read")]} if turn >= 4 else {}
        agent.say().send()
    explained = agent.chat.explain()
    groups = [(group["cause"], group["turns"]) for group in explained["groups"]]
    assert groups == [("cold", [1]), ("system", [2, 3, 4, 6, 7, 8, 9]), ("tools", [5])]
    assert sum(g["tokens"] for g in explained["groups"]) == sum(
        miss["tokens"] for miss in explained["misses"]
    )
    assert "and 6 more like it, up to turn 9" in explained["text"]


def later_causes(client, api, url, model, usages, fields=(), pause=0):
    chat, messages = client.session(name()), [{"role": "user", "content": "Hi"}]
    for usage, more in zip_longest(usages, fields, fillvalue={}):
        request = chat.prepare_request({"model": model, "messages": messages} | more, api, url)
        chat.record_usage(request, usage)
        messages = [*messages, {"role": "assistant", "content": "Yes?"}, messages[0]]
        client.now += pause
    return [miss["cause"] for miss in chat.explain()["misses"][1:]]


def claude(read, written, **more):
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": 3} | counts | more


def gpt(total, read):
    return {"prompt_tokens": total, "prompt_tokens_details": {"cached_tokens": read}}


@pytest.mark.parametrize(
    "summed",
    [
        {"iterations": [claude(0, 5000, type="message"), claude(5000, 2000, type="message")]},
        {"server_tool_use": {"web_search_requests": 1}},
    ],
)
def test_a_server_tools_summed_usage_is_no_miss(direct, summed):
    usages = [claude(5000, 7000, **summed), claude(7000, 900)]
    assert later_causes(direct, "anthropic", ANTHROPIC, "claude-opus-5-5", usages) == []


def test_a_change_of_speed_is_a_setting(direct):
    usages, fields = [claude(0, 5000), claude(0, 5100)], [{}, {"speed": "fast"}]
    found = later_causes(direct, "anthropic", ANTHROPIC, "claude-opus-5-5", usages, fields)
    assert found == ["settings"]


@pytest.mark.parametrize(
    ("model", "read", "pause", "wanted"),
    [
        ("gpt-5.5", 8192, 0, []),
        ("gpt-5.4", 9856, 0, []),
        ("gpt-5.4", 8192, 0, ["provider"]),
        ("gpt-6.2-sol", 0, 600, ["provider"]),
        ("gpt-6.2-sol", 0, 2000, ["idle"]),
    ],
)
def test_each_model_has_its_own_steps_and_lifetime(direct, model, read, pause, wanted):
    usages = [gpt(9900, 0), gpt(10_000, read)]
    assert later_causes(direct, "openai-chat", OPENAI, model, usages, pause=pause) == wanted


def test_a_sliding_window_is_no_compaction(direct):
    agent, chance = Agent(direct), random.Random(1)
    for turn in range(20):
        agent.say().messages[-2]["content"] = f"Answer {turn}. " * chance.choice([20, 120, 400])
        agent.messages = agent.messages[-13:]
        agent.send()
    assert causes(agent) == ["history"] * 14


def test_a_handoff_is_no_fault(direct):
    agent = Agent(direct)
    agent.use_tool().send()
    agent.prompt = "You handle refunds.\n" + "Ask for the number of the order.\n" * 40
    agent.say().send()
    assert causes(agent) == ["handoff"] and agent.chat.stats()["avoidable"] == 0


def test_a_skipped_request_is_said_to_be_skipped(direct):
    chat = direct.session(name())
    body = {"system": [{"text": PROMPT}], "messages": [{"role": "user", "content": "Hello"}]}
    chat.record_usage(chat.prepare_request(body, "anthropic", ANTHROPIC), claude(0, 0))
    assert "passed the request through, since the system prompt" in chat.explain()["text"]


def test_rcds_own_update_is_not_blamed_on_the_provider(direct):
    agent = Agent(direct)
    for turn in range(8):
        agent.prompt = f"{RULES}\n\n<documents>\n{prose(turn // 2, 80)}\n</documents>"
        agent.say(prose(("question", turn), 20)).send()
    assert "update" in causes(agent) and "provider" not in causes(agent)


def test_an_observer_is_told_why_the_hosts_own_request_missed(direct):
    agent = Agent(direct, endpoint=OPENAI, observe=True)
    for turn in range(3):
        agent.prompt = f"<memory>\n{prose(turn)}\n</memory>\n\n{PROMPT}"
        agent.use_tool(4000).send()
    agent.fields["tools"] = [tool(agent.api, "read")]
    agent.use_tool().send()
    agent.use_tool().send()
    assert causes(agent) == ["system", "system", "tools"]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 5000, "completion_tokens": 9, "cached_tokens": 4800},
        {"prompt_tokens": 5000, "completion_tokens": 9, "num_cached_tokens": 4800},
        {"promptTokens": 5000, "completionTokens": 9, "numCachedTokens": 4800},
        {"input_tokens": 5000, "output_tokens": 9, "input_token_details": {"cache_read": 4800}},
    ],
    ids=["Kimi", "Mistral", "Mistral's SDK", "LangChain"],
)
def test_usage_shapes(usage):
    found = read_usage(usage)
    assert (found.total, found.read, found.output) == (5000, 4800, 9)
