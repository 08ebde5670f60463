"""Real Pi, with the flags that its catalog gives each provider's default model."""

import threading

import pytest

from tests.hosts.pi.driver import (
    OTHER,
    api_of,
    assert_only_grows,
    default_models,
    in_force,
    overview,
    text,
)
from tests.support import reader
from tests.support.daemon import wait_until
from tests.support.provider_rules import INLINE_TOOLS

MORE_TOOLS, FEWER_TOOLS = ["read", "bash", "edit", "write", "grep"], ["read", "grep"]
RULE = "Never push to main."
PICTURE = (  # a PNG of one pixel
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.fixture
def start(make_home):
    """Takes all of a model but its address, which stays on loopback."""

    def start(provider, headers=None, **flags):
        model = default_models()[provider]
        traits = {key: model[key] for key in ("id", "reasoning", "thinkingLevelMap", "input")}
        traits["headers"] = headers or {}
        home = make_home(model["api"], compat=model["compat"] | flags, model=traits)
        return home, home.start("--model", model["id"], extensions=[OTHER, home.extension])

    return start


def forced(words):
    """An extension returns a whole prompt, so Pi puts all its changes at the request's head."""
    return {"append": words}


def in_a_section(words):
    """Pi sends the changes in later messages of its own."""
    return {"sections": {"status": words}}


def assert_says_what_pi_does(home):
    api, sent, own = api_of(home.payload), home.answered[-1], home.payload
    ours, theirs = reader.read(api, sent), reader.as_written(api, own)
    assert ours.prompt == theirs.prompt
    assert {update.channel for update in ours.updates} == {"system"}
    assert reader.callable_tools(api, sent) == reader.callable_tools(api, own)


def assert_all_taken_and_cached(home, pi):
    assert (pi.errors(), pi.notices(), home.requests[len(home.answered) :]) == ([], [], [])
    assert_only_grows(home.answered)
    reads = [read for read, _, _ in home.provider.counts]
    assert reads == sorted(set(reads))


@pytest.mark.parametrize(
    ("provider", "changing", "toolsets"),
    [
        ("anthropic", forced, [MORE_TOOLS, FEWER_TOOLS]),
        ("anthropic", in_a_section, [MORE_TOOLS, FEWER_TOOLS]),
        ("openai", in_a_section, [MORE_TOOLS, FEWER_TOOLS]),
        ("openai", forced, []),
        ("openai", forced, [MORE_TOOLS]),
    ],
)
def test_the_prefix_holds_over_an_overview_a_rule_and_a_tool(start, provider, changing, toolsets):
    # Pi turns threads on by the address, for Anthropic's own.
    threads = {"supportsMessageThreads": True} if provider == "anthropic" else {}
    home, pi = start(provider, **threads)
    for turn, rule in enumerate(["", "", RULE, RULE.replace("main", "any branch")]):
        pi.work(turn, **changing(f"{overview(turn)}\n\n{rule}".strip()))
        assert_says_what_pi_does(home)
        assert rule in text(home.answered[-1])
    assert_all_taken_and_cached(home, pi)

    for turn, tools in enumerate(toolsets, 4):
        pi.work(turn, **changing(overview(turn)), tools=tools)
        assert_says_what_pi_does(home)
        assert "grep" in reader.callable_tools(api_of(home.payload), home.payload)
    if provider == "anthropic":
        assert [body["thread"]["type"] for body in home.requests] == ["create", *["continue"] * 11]
        assert "output_config" in home.requests[-1]["messages"][-1]
    else:
        assert home.requests[-1]["input"][0]["type"] == "additional_tools"
        assert home.requests[-1]["input"][-1]["type"] == "configuration_update"
    assert_all_taken_and_cached(home, pi)


def test_a_tool_change_adds_its_beta_to_those_that_the_user_chose(start):
    chosen = "mid-conversation-output-config-2026-07-01"
    home, pi = start("anthropic", {"anthropic-beta": chosen})
    pi.work(1)
    pi.work(2, **forced(overview(2)), tools=MORE_TOOLS)
    assert_says_what_pi_does(home)
    assert_all_taken_and_cached(home, pi)
    betas = [headers["anthropic-beta"] for headers in home.provider.headers]
    assert betas == [chosen] * 2 + [f"{chosen},{INLINE_TOOLS}"] * 2


def pictures(body):
    if "contents" in body:
        parts = (part for content in body["contents"] for part in content["parts"])
        return [part["inlineData"]["data"] for part in parts if "inlineData" in part]
    blocks = (block for message in body["messages"] for block in message["content"])
    return [block["image"]["source"]["bytes"] for block in blocks if "image" in block]


@pytest.mark.parametrize("provider", ["google", "amazon-bedrock"])
def test_gemini_and_bedrock_are_rewritten_and_keep_pictures_and_aborts(start, provider):
    home, pi = start(provider)
    home.add_skills(31)  # past the least that these models cache
    pi.slash("/reload-now")
    pi.work(1)
    home.steer(append=f"{overview(2)}\n\n{RULE}")
    picture = {"type": "image", "mimeType": "image/png", "data": PICTURE}
    shown = pi.ask("What is this?", images=[picture])
    assert f"{overview(2)}\n\n{RULE}" in in_force(shown)
    assert [update.channel for update in reader.read(api_of(shown), shown).updates] == ["user"] * 2
    assert pictures(shown) == [PICTURE]
    assert_all_taken_and_cached(home, pi)
    cached = sum(read for read, _, _ in home.provider.counts)
    assert f"{cached:,} read" in pi.slash("/cache-guardian")

    # The answer never comes, so only the signal can end this request.
    aborted = threading.Event()
    home.callback(aborted.set)
    home.provider.answer = lambda api, body: aborted.wait() and "Too late."
    pi.send("prompt", message="Go on.")
    wait_until(lambda: len(home.requests) == 4)
    pi.send("abort")
    assert_only_grows(home.requests)
    assert pictures(home.requests[-1]) == [PICTURE]
    assert pi.send("get_messages")["messages"][-1]["stopReason"] == "aborted"
