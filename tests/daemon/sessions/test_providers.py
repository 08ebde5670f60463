import json
from types import SimpleNamespace

import pytest

from rcd_client import BadFile, BadRequest
from rcd_daemon.sessions.dialects.refusals import refused
from tests.daemon.sessions.agent import OPENAI, PROMPT, Agent, lines, tool
from tests.support.daemon import Daemon
from tests.support.provider import Model
from tests.support.provider_rules import FIELD_REFUSALS, Refusal, markers

SHORT, LONG = ({"cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ("5m", "1h"))


def text(words, marker):
    return [{"type": "text", "text": words} | marker]


@pytest.mark.parametrize(
    ("usage", "written"),
    [
        ({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 70}}, 0),
        (
            {
                "prompt_tokens": 100,
                "prompt_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 20},
            },
            20,
        ),
        (
            {
                "input_tokens": 100,
                "input_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 20},
            },
            20,
        ),
        (
            {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
            20,
        ),
        (
            {
                "prompt_tokens": 100,
                "cache_read_input_tokens": 70,
                "cache_creation_input_tokens": 20,
            },
            20,
        ),
        ({"prompt_tokens": 100, "prompt_cache_hit_tokens": 70, "prompt_cache_miss_tokens": 30}, 0),
        ({"promptTokenCount": 100, "cachedContentTokenCount": 70}, 0),
        ({"usage_metadata": {"prompt_token_count": 100, "cached_content_token_count": 70}}, 0),
        ({"total_input_tokens": 100, "total_cached_tokens": 70}, 0),
        ({"inputTokens": 10, "cacheReadInputTokens": 70, "cacheWriteInputTokens": 20}, 20),
        ({"usage": {"prompt_tokens": 100}, "timings": {"cache_n": 70, "prompt_n": 30}}, 0),
        ({"input": 10, "cacheRead": 70, "cacheWrite": 20, "cost": {"input": 0.1}}, 20),
        (
            SimpleNamespace(
                input_tokens=30, cache_read_input_tokens=70, cache_creation_input_tokens=None
            ),
            0,
        ),
    ],
)
def test_usage_in_every_shape(rcd, usage, written):
    agent = Agent(rcd)
    agent.chat.record_usage(agent.chat.prepare_request(agent.body, agent.api), usage)
    stats = agent.chat.stats()
    names = ("turns", "cache_read", "cache_write", "uncached", "hit_rate")
    assert [stats[key] for key in names] == [1, 70, written, 30 - written, 0.7]


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 9, "prompt_tokens_details": None}])
def test_silence_about_the_cache_is_not_a_miss(rcd, usage):
    agent = Agent(rcd)
    agent.chat.record_usage(agent.chat.prepare_request(agent.body, agent.api), usage)
    stats = agent.chat.stats()
    assert (stats["turns"], stats["unknown"], stats["hit_rate"]) == (1, 1, None)
    assert stats["per_turn"][0]["cache_read"] is None


@pytest.mark.parametrize("count", [-1, "9", float("nan"), 10**30])
def test_a_count_that_is_none_is_refused(rcd, count):
    agent = Agent(rcd)
    with pytest.raises(BadRequest, match="prompt_tokens"):
        agent.chat.record_usage(
            agent.chat.prepare_request(agent.body, agent.api), {"prompt_tokens": count}
        )


@pytest.mark.parametrize(
    ("endpoint", "gets_key"),
    [
        (OPENAI, True),
        ("https://user:pw@API.openai.com:443/v1/chat/completions?x=1", True),
        ("https://mine.openai.azure.com/openai/v1", True),
        ("https://api.openai.com.example.org/v1", False),
        ("https://api.groq.com/openai/v1", False),
    ],
)
def test_the_key_goes_only_where_it_is_known_to_be_taken(direct, endpoint, gets_key):
    agent = Agent(direct, endpoint=endpoint, session="x" * 500)
    first, second = agent.send(), agent.say().send()
    assert first.keys() - agent.body.keys() == ({"prompt_cache_key"} if gets_key else set())
    assert first.get("prompt_cache_key") == second.get("prompt_cache_key")


def test_the_hosts_own_fields_stand(direct):
    agent = Agent(direct, endpoint=OPENAI, retention="long")
    agent.fields = {"prompt_cache_key": "mine", "prompt_cache_retention": "in_memory"}
    assert agent.send() == agent.body


@pytest.mark.parametrize(
    ("api", "model", "field", "value"),
    [
        ("openai-chat", "gpt-5.5", "prompt_cache_retention", "24h"),
        ("openai-responses", "gpt-5.6", "prompt_cache_options", {"ttl": "12h"}),
    ],
)
def test_long_retention_is_opt_in(direct, api, model, field, value):
    agent = Agent(direct, api, OPENAI)
    agent.fields["model"] = model
    assert field not in agent.send()
    assert agent.send(retention="long")[field] == value


@pytest.mark.parametrize("dialect", FIELD_REFUSALS)
@pytest.mark.parametrize(
    "field", ["prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"]
)
def test_a_refused_field_is_dropped_and_the_others_stay(direct, dialect, field):
    agent = Agent(direct, endpoint=OPENAI, model=Model(refuses=[field], dialect=dialect))
    agent.fields = {"prompt_cache_retention": "24h", "prompt_cache_options": {"ttl": "30m"}}
    assert agent.send() == {name: value for name, value in agent.body.items() if name != field}
    assert agent.model.requests[0].keys() - agent.say().send().keys() == {field}
    assert (len(agent.model.requests), agent.chat.stats()["turns"]) == (3, 2)


def test_a_refusal_holds_for_its_endpoint_and_model_until_it_expires_or_is_reset(direct):
    def gets_key(endpoint=OPENAI, **fields):
        other = Agent(direct, endpoint=endpoint)
        return "prompt_cache_key" in other.send(other.body | fields)

    agent = Agent(direct, endpoint=OPENAI, model=Model(refuses=["prompt_cache_key"]))
    agent.send()
    direct.restart()
    assert not gets_key() and gets_key(model="other") and gets_key("https://api.mistral.ai/v1")
    agent.chat.reset()
    assert gets_key()
    agent.send()
    assert not gets_key()
    direct.now += 8 * 86_400
    assert gets_key()


def test_an_overlong_key_is_shortened_without_blaming_keys(direct):
    agent = Agent(direct, endpoint=OPENAI)
    agent.fields["prompt_cache_key"] = "k" * 65
    assert len(agent.send()["prompt_cache_key"]) <= 64
    assert "prompt_cache_key" in Agent(direct, endpoint=OPENAI).send()


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "Unsupported value: 'temperature' does not support 0.2 with this model."),
        (400, "Unknown parameter 'foo'. Supported parameters are: model, prompt_cache_key."),
        (422, json.dumps({"msg": "unknown field", "input": {"prompt_cache_key": "k"}})),
        (400, json.dumps(json.dumps({"msg": "must be text", "input": LONG}))),
        (400, "A maximum of 4 blocks with cache_control may be provided. Found 5."),
        (400, "messages.1: The block is bound to a different conversation"),
        (429, "Rate limit for this prompt_cache_key: you must wait"),
        (500, "unexpected failure near prompt_cache_key"),
    ],
)
def test_an_unrelated_error_teaches_nothing(status, error):
    sent = ["prompt_cache_key", "breakpoints", "long_retention", "system_messages"]
    assert refused(status, error, sent, []) == []


def test_an_error_about_what_was_not_sent_is_not_worth_a_retry(direct):
    agent = Agent(direct)
    request = agent.chat.prepare_request(agent.body, agent.api)
    assert not agent.chat.record_error(request, 400, b"property 'prompt_cache_key' is unsupported")


@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
@pytest.mark.parametrize(
    "change", [PROMPT + "\nMore.", PROMPT.replace("Rule 7", "Rule seven")], ids=len
)
def test_a_refused_system_message_is_delivered_another_way(direct, api, change):
    agent = Agent(direct, api, model=Model(system_messages=False), takes={"system_messages": True})
    agent.send()
    agent.prompt = change
    assert agent.use_tool().send() == agent.body and len(agent.model.requests) == 3
    agent.prompt += "\nAnd more."
    agent.say().send()
    assert agent.system == agent.prompt and len(agent.model.requests) == 4


@pytest.mark.parametrize(
    ("model", "role"),
    [
        *((model, "user") for model in ("claude-sonnet-5", "claude-3-5-sonnet-20241022")),
        *((model, "user") for model in ("claude-opus-4-20250514", "claude-haiku-4-5")),
        *((model, "system") for model in ("claude-opus-4-8", "claude-sonnet-5-6")),
        *((model, "system") for model in ("claude-sonnet-7", "claude-haiku-6-1", "claude-fable-5")),
    ],
)
def test_anthropic_gets_a_system_message_only_on_models_known_to_take_it(direct, model, role):
    agent = Agent(direct, "anthropic")
    agent.fields["model"] = model
    for day in (2, 3):
        agent.prompt = f"{PROMPT * 4}\nCurrent date: 2027-01-0{day}"
        agent.say().send()
    assert agent.channels == [role]


def test_breakpoints_are_added_and_reach_back_past_twenty_blocks(direct):
    agent = Agent(direct, "anthropic")
    assert markers(agent.send()) == [("system.0", "5m"), ("messages.0.content.0", "5m")]
    agent.say([{"type": "text", "text": f"Part {n}"} for n in range(30)]).send()
    assert agent.turn["cache_read"] == sum(agent.model.counts[0])


def test_the_hosts_markers_stay_and_a_free_slot_goes_to_the_messages(direct):
    agent = Agent(direct, "anthropic")
    agent.prompt = text(PROMPT, LONG)
    assert markers(agent.send()) == [("system.0", "1h"), ("messages.0.content.0", "5m")]


def test_ttls_are_put_in_a_legal_order_before_sending(direct):
    agent = Agent(direct, "anthropic")
    agent.fields = {"tools": [tool("anthropic", "read") | LONG]} | LONG
    agent.prompt, agent.messages = (
        text(PROMPT, SHORT),
        [{"role": "user", "content": text("Hi", LONG)}],
    )
    assert [ttl for _, ttl in markers(agent.send())] == ["1h", "5m", "5m", "5m"]
    assert len(agent.model.requests) == 1


def test_never_more_than_four_breakpoints(direct):
    agent = Agent(direct, "anthropic")
    agent.prompt = text(PROMPT, SHORT)
    for n in range(5):
        agent.say(text(f"Step {n}", SHORT))
    assert [place.split(".")[1] for place, _ in markers(agent.send())] == ["0", "6", "8", "10"]


def test_ttls_are_downgraded_after_a_rejection_but_not_after_another_error(direct):
    agent = Agent(direct, "anthropic", retention="long")
    with pytest.raises(Refusal, match="temperature"):
        agent.send(agent.body | {"temperature": 3})
    assert {ttl for _, ttl in markers(agent.send())} == {"1h"}
    agent.model.rules["long_ttl"] = False
    assert agent.say().send() == agent.body
    for agent.prompt in (PROMPT, text(PROMPT, LONG)):
        assert {ttl for _, ttl in markers(agent.say().send())} == {"5m"}


def test_endpoints_can_be_declared():
    config = '[[endpoints]]\nurl = "http://box:8080/v1"\nmodels = ["loc*"]\nprompt_cache_key = true'
    with Daemon(config) as daemon:
        rcd = daemon.start().client()
        agent = Agent(rcd, endpoint="http://box:8080/v1/chat/completions")
        assert "prompt_cache_key" in agent.send()
        assert "prompt_cache_key" not in agent.send(agent.body | {"model": "other"})
        assert "prompt_cache_key" not in agent.send(takes={"prompt_cache_key": False})
        assert "prompt_cache_key" not in Agent(rcd, endpoint="http://box:808/v1").send()


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"endpoints": {"url": "x"}}, "list of tables"),
        ({"endpoints": [{"ttl": 5}]}, "needs a url"),
        ({"endpoints": [{"url": "x", "key": True}]}, "has no 'key'"),
        ({"endpoints": [{"url": "x", "breakpoints": "yes"}]}, "must be true or false"),
        ({"sessions": {"keep_days": 0}}, "above zero"),
    ],
)
def test_a_bad_declaration_is_named(direct, config, problem):
    with pytest.raises(BadFile, match=problem):
        direct.restart(config)


def test_a_hosts_slip_does_not_cost_everyone_their_markers_or_usage(direct):
    agent = Agent(direct, "anthropic")
    with pytest.raises(Refusal, match="stream_options"):
        agent.send(agent.body | {"stream_options": {}})
    assert markers(agent.send())
    request = agent.chat.prepare_request(agent.body, agent.api, agent.endpoint)
    assert agent.chat.record_error(request, 400, "cache_control: Extra inputs are not permitted")
    assert not markers(agent.send()) and not markers(agent.say().send())


@pytest.mark.parametrize("as_blocks", [False, True])
def test_sessions_with_the_same_stable_text_share_a_breakpoint(direct, as_blocks):
    model = Model()
    for project in "ab":
        agent, parts = (
            Agent(direct, "anthropic", model=model),
            [PROMPT * 3, f"<cwd>\n/{project}\n</cwd>"],
        )
        agent.prompt = [text(part, {})[0] for part in parts] if as_blocks else "\n\n".join(parts)
        agent.send()
        assert lines(agent.system) == lines("\n".join(parts))
    assert agent.turn["hit_rate"] > 0.95
    agent.say([{"type": "text", "text": f"Part {n}"} for n in range(30)]).send()
    assert agent.extended() and agent.turn["cache_read"] == sum(model.counts[-2])


def test_sessions_with_the_same_stable_text_share_a_key(direct):
    def key(prompt):
        agent = Agent(direct, endpoint=OPENAI)
        agent.prompt = prompt
        return agent.send()["prompt_cache_key"]

    assert key("Hi.\n\n<cwd>\n/a\n</cwd>") == key("Hi.\n\n<cwd>\n/b\n</cwd>") != key("Sum up.")


def test_no_marker_goes_on_empty_text(direct):
    agent = Agent(direct, takes={"breakpoints": True})
    agent.messages = [{"role": "user", "content": text("Hi", {}) + text("", {})}]
    blocks = agent.chat.prepare_request(agent.body, agent.api).body["messages"][1]["content"]
    assert ["cache_control" in block for block in blocks] == [True, False]


def test_of_the_headers_only_names_and_betas_reach_the_daemon(direct, monkeypatch):
    def spy(**args):
        told.append(args["headers"])
        return prepare(**args)

    prepare, told = direct.sessions.prepare_request, []
    monkeypatch.setattr(direct.sessions, "prepare_request", spy)
    agent = Agent(direct, endpoint="https://openrouter.ai/api/v1")
    agent.headers = {"Authorization": "Bearer SECRET", "Anthropic-Beta": "one"}
    agent.send()
    assert told == [{"authorization": "", "anthropic-beta": "one"}]
    assert agent.request.headers.items() > agent.headers.items()
