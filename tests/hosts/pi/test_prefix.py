"""Real Pi: the prefix holds, and the model is told of every change."""

import json
import time
from itertools import pairwise

import pytest

from tests.hosts.pi.driver import (
    ANTHROPIC,
    AZURE,
    CHAT,
    MISTRAL,
    OTHER,
    RESPONSES,
    api_of,
    assert_only_grows,
    fresh_values,
    in_force,
    overview,
    text,
    units,
)
from tests.support import reader
from tests.support.provider_rules import markers

both_apis = pytest.mark.parametrize("api", [CHAT, ANTHROPIC])
LATER_SYSTEM_MESSAGES = {"supportsMidConvoSystemMessages": True}


def assert_fresh(request, turn):
    assert overview(turn) in in_force(request)


def assert_said_last(request, turn):
    """For Pi's own updates: the values are there, and none of an earlier turn comes after them."""
    told = text(request)
    for value, stale in zip(fresh_values(turn), fresh_values(turn - 1), strict=True):
        assert told.rfind(value) > told.rfind(stale)


def is_warm_up(request):
    return request.get("max_tokens", request.get("max_output_tokens")) <= 16


def system(request):
    return next(unit for unit in units(request) if unit.startswith(("\n[system]", "\n[developer]")))


@pytest.mark.parametrize(
    ("api", "first"),
    [
        (CHAT, True),
        (CHAT, False),
        (ANTHROPIC, True),
        (RESPONSES, False),
        (AZURE, True),
        (MISTRAL, False),
    ],
)
def test_churn_is_delivered_behind_a_steady_prefix_in_either_load_order(make_home, api, first):
    home = make_home(api)
    descriptions = home.add_skills(31)
    (home.project / "AGENTS.md").write_text("Indent with tabs.")
    pi = home.start(extensions=[home.extension, OTHER] if first else [OTHER, home.extension])
    for turn in (1, 2, 3):
        assert_fresh(pi.work(turn), turn)
    assert len(home.requests) == 6
    assert_only_grows(home.requests)
    assert not pi.notices()

    prompt = system(home.requests[-1])
    assert "<skill>" not in prompt
    for name, description in descriptions.items():
        assert f"{home.agent}/skills/{name}/SKILL.md): {description}" in prompt
    assert prompt.split("\n")[2].startswith("You are a coding assistant")
    inside = prompt.partition("<project_instructions")[2].partition("</project_instructions>")[0]
    assert "Indent with tabs." in inside
    assert prompt.endswith("</project_context>")


@both_apis
def test_no_instruction_is_lost_or_left_in_force(make_home, api):
    home = make_home(api)
    rules = home.project / "AGENTS.md"
    rules.write_text("Indent with tabs.")
    pi = home.start()
    pi.ask()

    home.steer(sections={"plan_mode": "Do not modify files."})
    assert "<plan_mode>\nDo not modify files.\n</plan_mode>" in in_force(pi.ask())
    home.steer(sections={"plan_mode": "Do not modify files."}, append="Answer in French.")
    assert "</plan_mode>\n\nAnswer in French." in in_force(pi.ask())
    assert_only_grows(home.requests)

    home.steer()
    told = text(pi.ask())
    assert "Do not modify files." not in told
    assert "Answer in French." not in told

    rules.write_text("Indent with tabs.\nName every constant.")
    pi.slash("/reload-now")
    assert "Indent with tabs.\nName every constant.\n</project_" in in_force(pi.ask())
    assert_only_grows(home.requests[-2:])

    rules.write_text("Indent with spaces.")
    pi.slash("/reload-now")
    told = text(pi.ask())
    assert "Indent with spaces." in told
    assert "Indent with tabs." not in told

    pi.send("set_model", provider="mock", modelId="two")
    assert "two" in system(pi.ask()).partition("<model>")[2].partition("</model>")[0]


@both_apis
def test_pis_own_section_updates_go_through_untouched(make_home, api):
    def converse(install):
        home = make_home(api, install=install, compat=LATER_SYSTEM_MESSAGES)
        pi = home.start()
        for mode in ("Edit freely.", "Do not modify files.", "Ask before editing."):
            home.steer(sections={"mode": mode})
            pi.ask()
        assert_only_grows(home.requests)
        return home.requests[-1]["messages"][1:]

    ours = converse(install=True)
    assert "Ask before editing." in json.dumps(ours[-2:])
    assert ours == converse(install=False)


@both_apis
def test_churn_in_pis_own_sections_ends_with_the_fresh_values(make_home, api):
    home = make_home(api, compat=LATER_SYSTEM_MESSAGES)
    pi = home.start()
    for turn in (1, 2, 3):
        home.steer(sections={"status": overview(turn)})
        assert_said_last(pi.ask(), turn)
    assert_only_grows(home.requests)


@both_apis
def test_a_withdrawal_keeps_the_prefix_where_pi_says_the_model_takes_it(make_home, api):
    home = make_home(api, compat=LATER_SYSTEM_MESSAGES)
    pi = home.start()
    home.steer(append="Edit freely.")
    pi.ask()
    home.steer(append="Do not modify files.")
    request = pi.ask()
    [update] = reader.read(api_of(request), request).updates
    assert update.channel == "system"
    assert update.after == update.before.replace("Edit freely.", "Do not modify files.")
    assert "[removed: Edit freely.]" in units(request)[-1]
    assert_only_grows(home.requests)


def test_churn_is_held_beside_anthropics_effort_messages(make_home):
    compat = LATER_SYSTEM_MESSAGES | {"supportsMidConvoEffort": True}
    home = make_home(ANTHROPIC, compat=compat, model={"reasoning": True})
    pi = home.start("--thinking", "high")
    for turn in (1, 2, 3):
        assert_fresh(pi.work(turn), turn)
    assert "output_config" in home.requests[-1]["messages"][-1]
    assert not pi.errors()
    assert_only_grows(home.requests)


@both_apis
def test_the_prefix_survives_every_way_of_coming_back(make_home, daemon, api):
    home = make_home(api)
    pi = home.start()
    pi.work(1)
    pi.work(2)
    pi.slash("/reload-now")
    pi.work(3)

    first = pi.send("get_state")
    pi.send("new_session")
    pi.send("switch_session", sessionPath=first["sessionFile"])
    pi.work(4)

    daemon.restart()
    pi.work(5)

    # The first clone makes no request, so the daemon never hears of it.
    pi.send("clone")
    pi.send("clone")
    assert pi.session != "pi-" + first["sessionId"]
    pi.work(6)

    pi.quit()
    daemon.kill()
    pi = home.start("--continue")
    assert_fresh(pi.work(7), 7)
    assert_only_grows(home.requests)

    third_prompt = pi.send("get_fork_messages")["messages"][2]
    pi.send("fork", entryId=third_prompt["entryId"])
    forked = pi.work(8)
    assert_only_grows([home.requests[3], forked])
    assert_fresh(forked, 8)
    assert "note-3" not in text(forked)
    assert not pi.notices("warning")


@both_apis
def test_compaction_pins_afresh_even_across_a_restart(make_home, api):
    home = make_home(api)
    pi = home.start()
    pi.work(1)
    pi.work(2)
    home.steer(append=overview(2) + "\n\nAnswer in French.")
    assert "Answer in French." not in system(pi.ask())
    pi.send("compact")
    pi.quit()

    pi = home.start("--continue")
    compacted = pi.ask()
    assert "Answer in French." in system(compacted)
    assert_fresh(compacted, 2)
    home.steer(append=overview(3) + "\n\nAnswer in French.")
    assert_only_grows([compacted, pi.ask()])
    assert "compact" in pi.slash("/cache-guardian explain")


@pytest.mark.parametrize("api", [RESPONSES, ANTHROPIC])
def test_pis_warm_ups_get_the_same_bytes_and_are_not_counted(make_home, api):
    # Pi warms ten seconds before the cache would expire.
    home = make_home(api, model={"promptCache": {"short": 10.3}})
    home.configure(cacheWarming="idle")
    pi = home.start()
    pi.work(1)
    home.steer(append=overview(2), warm=True)
    for _ in range(10):  # on a busy machine, Pi gives up a warm-up that is late
        pi.ask()
        time.sleep(0.6)
        if is_warm_up(home.requests[-1]):
            break
    home.steer(append=overview(3))
    pi.ask()
    asked, warm_up = next(pair for pair in pairwise(home.requests) if is_warm_up(pair[1]))
    assert units(warm_up) == units(asked)
    assert_only_grows(home.requests)
    answers = [e for e in pi.events if e["type"] == "turn_end"]
    assert f"total of {len(answers)} turns" in pi.slash("/cache-guardian")
    assert "without usage" not in pi.slash("/cache-guardian explain")


def test_a_virtual_model_is_followed_to_the_physical_one(make_home):
    home = make_home(ANTHROPIC)
    pi = home.start()
    pi.send("set_model", provider="router", modelId="auto")
    for turn in (1, 2):
        assert_fresh(pi.work(turn), turn)
    assert home.requests[-1]["model"] == "two"
    assert_only_grows(home.requests)


def test_an_api_that_rcd_does_not_know_is_only_counted(make_home):
    pi = make_home().start()
    pi.send("set_model", provider="homemade", modelId="three")
    assert system(pi.work(1)).endswith(overview(1))
    assert not pi.notices()
    assert "total of 2 turns" in pi.slash("/cache-guardian")


def test_lone_surrogates_and_big_bodies_survive(make_home):
    odd = "\ufeff" + "\ud83d, \udc00, \\ud800, \\\ud800, \ufdd0d800, 😀 and \0. " * 20
    big = "x" * 20_000_000
    messages = [
        {"role": "user", "content": big + odd},
        {"role": "assistant", "content": odd},
        {"role": "user", "content": odd},
    ]
    home = make_home()
    home.steer(append=overview(1), messages=messages)
    pi = home.start(extensions=[OTHER, home.extension])
    *untouched, extended = pi.ask()["messages"][1:]
    assert not pi.notices()
    assert untouched == messages[:2]
    assert extended["content"].partition("</system-update>\n\n")[2] == odd


def test_pis_cache_settings_are_left_as_they_are(make_home, daemon):
    home = make_home(ANTHROPIC)
    assert {ttl for _, ttl in markers(home.start().work(1))} == {"5m"}
    long = home.start(PI_CACHE_RETENTION="long").work(1)
    assert [ttl for _, ttl in markers(long)] == ["1h"] * 3

    # Even where rcd knows that the endpoint takes a key.
    home = make_home(compat={"promptCacheKeyMode": "disabled"}, refuses=["prompt_cache_key"])
    daemon.config.write_text(f'[[endpoints]]\nurl = "{home.provider.url}"\nprompt_cache_key = true')
    daemon.restart()
    pi = home.start()
    pi.work(1)
    assert len(home.requests) == 2
    assert not [key for body in home.requests for key in body if "cache" in key]
