"""What rcd does to the bill, by the strict provider's caches."""

import json
import random
import zlib

import pytest

from tests.daemon.sessions.agent import ANTHROPIC, OPENAI, PROMPT, Agent, body_of, name, tool
from tests.support import reader
from tests.support.provider import Model
from tests.support.provider_rules import markers

PLACES = {
    "local": ("openai-chat", "http://localhost:1/v1", "qwen3"),
    "gpt-5.5": ("openai-chat", OPENAI, "gpt-5.5"),
    "gpt-6": ("openai-chat", OPENAI, "gpt-6.2-sol"),
    "gpt-6 responses": ("openai-responses", OPENAI, "gpt-6.2-sol"),
    "claude-4": ("anthropic", ANTHROPIC, "claude-sonnet-4-6"),
    "claude-5": ("anthropic", ANTHROPIC, "claude-sonnet-5-6"),
}
everywhere = pytest.mark.parametrize("place", PLACES)
at_markers = pytest.mark.parametrize("place", ["gpt-6", "claude-4"])


def prose(seed, lines):
    pick = random.Random(zlib.crc32(repr(seed).encode()))
    words = ["river", "stone", "garden", "ledger", "basket", "harbor", "meadow", "copper"]
    return "\n".join(" ".join(pick.choices(words, k=12)) + "." for _ in range(lines))


RULES = prose("rules", 100)


def say(role, text):
    return {"role": role, "content": text}


def history(turn, seed=""):
    pairs = [
        (say("user", prose((seed, n), 3)), say("assistant", prose(n, 12))) for n in range(turn + 1)
    ]
    return [message for pair in pairs for message in pair][:-1]


class Run:
    """The same requests, bare and through rcd. `request(turn)` gives a prompt and messages."""

    def __init__(
        self, rcd, place, request, turns=12, apart=False, fields=lambda turn: {}, **options
    ):
        self.api, endpoint, model = PLACES[place]
        self.bare, self.agent = (
            Model(minimum=1024),
            Agent(rcd, self.api, endpoint, Model(minimum=1024), **options),
        )
        self.agent.headers, self.bodies = {}, []
        for turn in range(turns):
            self.agent.chat = rcd.session(name(), **options) if apart else self.agent.chat
            self.bodies.append(body_of(self.api, *request(turn), model=model, **fields(turn)))
            self.bare.usage(self.api, self.bodies[-1])
            self.agent.send(self.bodies[-1])
        assert len(self.agent.model.requests) == turns
        self.ratio = self.agent.model.bill / self.bare.bill
        self.reads = [read for read, _, _ in self.agent.model.counts]
        self.writes = [written for _, written, _ in self.agent.model.counts]

    def reads_grow(self, start=2):
        return self.reads[start:] == sorted(set(self.reads[start:])) and self.reads[start] > 0


@everywhere
@pytest.mark.parametrize("section", ["<documents>\n{}\n</documents>", "## Documents\n{}"])
def test_retrieved_documents_are_sent_once(direct, place, section):
    run = Run(
        direct, place, lambda t: (f"{RULES}\n\n{section.format(prose(('d', t), 60))}", history(t))
    )
    assert run.ratio < 0.7 and run.agent.text.count("<system-update>") == 1
    assert len(run.agent.text) < len(json.dumps(run.bodies[-1])) + 500


@everywhere
def test_what_may_not_go_by_update_costs_no_more_than_it_did(direct, place):
    run = Run(direct, place, lambda t: (f"Balance: {t}\n{RULES}", history(t)))
    assert run.ratio <= 1.02


@everywhere
def test_updates_do_not_pile_up(direct, place):
    def request(turn):
        notes = "\n".join(f"- {prose(('m', n), 1)}" for n in range(turn * 8, turn * 8 + 40))
        return f"<memory>\n{notes}\n</memory>\n{RULES}", history(turn)

    run = Run(direct, place, request, turns=40)
    sizes = zip(run.agent.model.counts, run.bare.counts, strict=True)
    assert run.ratio < 0.7 and max(sum(ours) - sum(bare) for ours, bare in sizes) <= 4000


@everywhere
def test_a_large_edit_is_not_replayed_for_longer_than_it_pays(direct, place):
    run = Run(direct, place, lambda t: (RULES + f"\n{prose(t > 0, 60)}", history(t)), turns=40)
    assert run.ratio <= 1.02


def test_an_endpoint_that_never_reads_its_cache_gets_the_hosts_own_requests(direct):
    agent = Agent(direct, model=Model(minimum=10**6))
    for minute in range(8):
        agent.prompt = f"Current time: 09:0{minute}\n{PROMPT}"
        agent.say().send()
    assert agent.sent[-1] == agent.body


def test_a_new_rule_goes_into_the_prompt_when_the_tools_have_lost_the_cache_anyway(direct):
    agent = Agent(direct, "anthropic", trust_user=True)
    for agent.prompt, names in ((PROMPT, "bw"), (f"{PROMPT}\n- Never close a ticket.", "bfw")):
        agent.fields["tools"] = [tool("anthropic", name) for name in names]
        sent = agent.say().send()
    assert agent.system == agent.prompt and [entry["name"] for entry in sent["tools"]] == list(
        "bfw"
    )


def test_a_rewritten_first_message_does_not_cost_the_prompt_too(direct):
    agent = Agent(direct, trust_user=True).say()
    agent.send()
    agent.prompt = f"Use tabs.\n{PROMPT}"
    agent.say().send()
    agent.messages[0] = say("user", "Today is Tuesday.")
    agent.say().send()
    assert agent.system == PROMPT and agent.reading.prompt == agent.prompt


def test_a_clock_is_held_beside_the_hosts_own_system_messages(direct):
    def request(turn):
        pairs = ((m, say("system", f"{n} steps are left")) for n, m in enumerate(history(turn)))
        return f"Current time: 09:{turn:02}\n{RULES}", [
            m for p in pairs for m in p[: 1 + (p[0]["role"] == "user")]
        ]

    assert Run(direct, "local", request).reads_grow(1)


# Markers

SHAPES = {
    "a reminder": lambda t: [*history(t), say("user", f"{30 - t} steps are left")],
    "a tail": lambda t: [
        *history(t)[:-1],
        say("user", f"{history(t)[-1]['content']}\n\n[EXTRAS]\n{t}"),
    ],
    "open files": lambda t: [
        *history(t)[:-1],
        say("user", RULES),
        say("assistant", "Ok"),
        history(t)[-1],
    ],
}


@at_markers
@pytest.mark.parametrize("shape", SHAPES)
def test_markers_stay_off_what_the_host_does_not_keep(direct, place, shape):
    run = Run(direct, place, lambda t: (RULES, SHAPES[shape](t)))
    assert run.reads_grow(3) and max(run.writes[4:]) < 400


def test_nor_is_a_prefill_marked(direct):
    assert Run(
        direct, "claude-4", lambda t: (RULES, [*history(t), say("assistant", "{")])
    ).reads_grow(1)


@at_markers
def test_conversations_come_to_share_their_common_text(direct, place):
    run = Run(
        direct, place, lambda t: (f"{RULES}\n{prose(('case', t), 20)}", history(0, t)), apart=True
    )
    assert min(run.reads[2:]) >= len(RULES) // 4 and run.ratio < 0.5


def test_writes_that_nobody_reads_are_given_up_until_conversations_go_on(direct):
    run = Run(direct, "claude-4", lambda t: (prose(t, 90), history(0, t)), turns=20, apart=True)
    assert run.ratio <= 1.05 and not any(run.writes[2:])
    for _ in range(2):
        Run(direct, "claude-4", lambda t: (RULES, history(t)), turns=2)
    assert Run(direct, "claude-4", lambda t: (prose("new", 90), history(t)), turns=2).reads[1]


def test_a_sliding_window_buys_no_writes(direct):
    run = Run(direct, "claude-4", lambda t: (RULES, history(t + 6)[-9:]))
    assert not any(run.writes[3:]) and min(run.reads[1:]) >= len(RULES) // 4


def test_the_hosts_marker_moves_off_empty_text(direct):
    blocks = [
        {"type": "text", "text": "Hi"},
        {"type": "text", "text": "", "cache_control": {"type": "ephemeral"}},
    ]
    body = body_of("anthropic", None, [say("user", blocks)])
    assert markers(direct.session("s").prepare_request(body, "anthropic", ANTHROPIC).body) == [
        ("messages.0.content.0", "5m")
    ]


def test_a_breakpoint_in_a_tools_output_is_no_part_of_the_history(direct):
    agent = Agent(direct, "openai-responses", OPENAI)
    for _ in range(3):
        body = json.loads(json.dumps(agent.use_tool().body)) | {"model": "gpt-6.2-sol"}
        body["input"][-1]["output"] = [
            {
                "type": "input_text",
                "text": body["input"][-1]["output"],
                "prompt_cache_breakpoint": {"mode": "explicit"},
            }
        ]
        agent.chat.record_usage(agent.chat.prepare_request(body, agent.api, OPENAI), None)
    assert agent.misses() == []


# Tools


def tools(api, names):
    return {"tools": [tool(api, name.lower(), prose(name, 5)) for name in names]}


@pytest.mark.parametrize(
    ("place", "sets"),
    [
        ("claude-5", ["ab", "abc", "ac", "Ac", "abc", "b"]),
        ("gpt-6 responses", ["ab", "abc", "ac", "aC", "abc", "b"]),
        ("gpt-5.5", ["abc", "ab", "c", "cba"]),
    ],
)
def test_tools_change_by_the_endpoints_channel(direct, place, sets):
    api = PLACES[place][0]
    run = Run(
        direct,
        place,
        lambda t: (RULES, history(t)),
        len(sets),
        fields=lambda t: tools(api, sets[t]),
    )
    # Anthropic puts text of its own at the head with the first change, which misses once.
    assert run.reads_grow(1 + (api == "anthropic"))
    for body, sent in zip(run.bodies, run.agent.sent, strict=True):
        assert reader.callable_tools(api, sent) == reader.callable_tools(api, body)


@pytest.mark.parametrize("headers", [None, {"Anthropic-Beta": "other"}], ids=str)
def test_a_beta_is_used_only_where_the_caller_sends_the_headers(direct, headers):
    agent = Agent(direct, "anthropic")
    for names in ("a", "ab"):
        agent.headers, agent.fields = (
            headers,
            {"model": "claude-opus-5"} | tools("anthropic", names),
        )
        sent = agent.say().send()
    assert len(sent["tools"]) == (1 if headers else 2)
    assert agent.request.headers == (
        {"anthropic-beta": "other,inline-tools-2026-09-15"} if headers else {}
    )


def test_no_marker_lands_on_a_deferred_tool(direct):
    agent, mark = Agent(direct, "anthropic"), {"cache_control": {"type": "ephemeral"}}
    count, order, rare = (tool("anthropic", name) for name in ("count", "order", "rare"))
    for listed in (
        [count, order | mark, rare | {"defer_loading": True}],
        [rare | {"defer_loading": True}, order, count | mark],
    ):
        agent.fields["tools"] = listed
        assert "cache_control" not in agent.say().send()["tools"][-1]
    assert agent.extended()


def test_tools_among_the_leading_messages_do_not_hide_the_prompt(direct):
    agent = Agent(direct, "openai-responses", OPENAI)
    item = {"type": "additional_tools", "role": "developer"} | tools(agent.api, "a")
    for minute in (0, 1):
        prompt = say("developer", f"Current time: 09:0{minute}\n{PROMPT}")
        agent.send({"model": "gpt-6.2-sol", "input": [item, prompt, *agent.say().messages]})
    assert agent.extended() and agent.channels == ["system"]


# Profiles


@pytest.mark.parametrize(
    ("api", "url", "model", "added"),
    [
        ("anthropic", "shop.services.ai.azure.com/anthropic", "claude-opus-5-5", "cache_control"),
        (
            "anthropic",
            "bedrock-mantle.us-east-1.api.aws/anthropic",
            "anthropic.claude-opus-5",
            "cache_control",
        ),
        ("anthropic", "aws-external-anthropic.us-east-1.api.aws", "claude-opus-9", "cache_control"),
        ("openai-chat", "eu.openrouter.ai/api/v1", "anthropic/claude-opus-5.5", "cache_control"),
        ("openai-chat", "openrouter.ai/api/v1", "~anthropic/claude-opus-latest", "cache_control"),
        ("openai-chat", "openrouter.ai/api/v1", "qwen/qwen3", "x-session-id"),
        (
            "openai-chat",
            "shop.cognitiveservices.azure.com/openai/v1",
            "gpt-5.5",
            "prompt_cache_key",
        ),
        ("openai-chat", "shop.services.ai.azure.com/openai/v1", "gpt-9", "prompt_cache_breakpoint"),
        ("openai-chat", "api.x.ai/v1", "grok-5", "x-grok-conv-id"),
        ("openai-chat", "api.mistral.ai/v1", "mistral-large-latest", "x-affinity"),
        ("openai-chat", "api.moonshot.ai/v1", "kimi-k3", "prompt_cache_key"),
    ],
)
def test_each_known_host_gets_what_it_takes(direct, api, url, model, added):
    body = body_of(api, RULES, history(0), model=model)
    request = direct.session("s").prepare_request(body, api, f"https://{url}", {})
    assert added in json.dumps([request.body, request.headers])


def test_conversations_that_keep_coming_are_spread_over_several_keys(direct):
    def keys_in_a_minute(count):
        direct.now += 60
        return {Agent(direct, endpoint=OPENAI).send()["prompt_cache_key"] for _ in range(count)}

    burst, sustained = keys_in_a_minute(45), keys_in_a_minute(45)
    assert len(burst) == 1 and len(sustained) == 3 and keys_in_a_minute(15) == burst < sustained


def test_a_counter_at_the_end_of_a_long_line_is_no_bulk_to_send_once(direct):
    line = prose("line", 80).replace("\n", " ")
    run = Run(direct, "gpt-5.5", lambda t: (f"{RULES}\n{line} {t}", [say("user", "Go.")] * (t + 1)))
    assert run.ratio <= 1.02


def test_writes_are_given_up_where_conversations_end_before_they_read(direct):
    def chat(who):
        return Run(direct, "claude-4", lambda t: (f"{who}\n{RULES}\nStep {t}", history(t, who)), 2)

    assert max([chat(who).ratio for who in range(6)][3:]) < 1.01
