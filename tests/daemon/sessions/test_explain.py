import json

import pytest

from rcd_client import BadRequest
from tests.daemon.sessions.agent import OPENAI, PROMPT, Agent, name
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
