"""The test provider caches, bills and refuses as the providers' documentation says."""

import boto3
import pytest
from anthropic import Anthropic
from botocore.exceptions import ClientError
from google import genai
from openai import OpenAI

from tests.support.endpoints import ENDPOINTS, Calls, Habits, Said, signed, spell
from tests.support.provider import Model, Provider
from tests.support.provider_rules import INLINE_TOOLS, Refusal

RULES, MARK = "Be kind. " * 1000, {"cache_control": {"type": "ephemeral"}}
CLAUDE, GPT = ENDPOINTS["sonnet-5.6"], ENDPOINTS["gpt-5.6-responses"]
LAST = Habits(marks=("last",))


def talk(turns):
    pairs = [
        (Said("assistant", f"Answer {n}"), Said("user", f"Question {n}")) for n in range(turns)
    ]
    return [Said("user", "Hello"), *(said for pair in pairs for said in pair)]


def counts(model, endpoint, body):
    model.usage(endpoint.api, body, {"anthropic-beta": INLINE_TOOLS}, endpoint.url)
    return model.counts[-1]


def test_a_prefix_is_read_in_steps_from_the_minimum_on_until_it_expires():
    endpoint = ENDPOINTS["gpt-5.4"]
    model = endpoint.provider()
    reads = [
        counts(model, endpoint, spell(endpoint, prompt, talk(0)))[0]
        for prompt in (RULES, RULES[:6000] + "!", RULES[:4000] + "!")
    ]
    assert reads == [0, 1408, 0]
    assert not counts(model, endpoint, model.requests[0] | {"prompt_cache_key": "other"})[0]
    model.now += 86_401
    assert not counts(model, endpoint, model.requests[0])[0]


@pytest.mark.parametrize("endpoint", [CLAUDE, ENDPOINTS["bedrock"]], ids=["anthropic", "bedrock"])
@pytest.mark.parametrize(("turns", "found"), [(9, True), (11, False)])
def test_a_marker_looks_back_twenty_blocks(endpoint, turns, found):
    model = endpoint.provider()
    assert counts(model, endpoint, spell(endpoint, RULES, talk(0)))[:2] == (0, 0)
    written = counts(model, endpoint, spell(endpoint, RULES, talk(0), habits=LAST))[1]
    read = counts(model, endpoint, spell(endpoint, RULES, talk(turns), habits=LAST))[0]
    assert written > 2000 and read == written * found


def test_parallel_tool_calls_are_one_position():
    model, calls = Model(), Calls({f"call_{n}": "ok" for n in range(30)})
    written = counts(model, CLAUDE, spell(CLAUDE, RULES, talk(0), habits=LAST))[1]
    assert counts(model, CLAUDE, spell(CLAUDE, RULES, [*talk(0), calls], habits=LAST))[0] == written


def test_writes_are_priced_and_kept_by_their_lifetime_which_a_read_renews():
    model, body = Model(), spell(CLAUDE, RULES, talk(0), habits=Habits(marks=("system", "last")))
    body["system"][0]["cache_control"]["ttl"] = "1h"
    written = model.usage("anthropic", body)["cache_creation"]
    hour, minutes = written["ephemeral_1h_input_tokens"], written["ephemeral_5m_input_tokens"]
    assert hour > 2000 > minutes > 0 and model.bill == 2 * hour + 1.25 * minutes
    for pause, read in (299, hour + minutes), (299, hour + minutes), (301, hour), (3601, 0):
        model.now += pause
        assert counts(model, CLAUDE, body)[0] == read


@pytest.mark.parametrize("deferred", [False, True])
def test_the_first_tool_change_is_a_miss_unless_a_tool_was_deferred(deferred):
    model, body = Model(), spell(CLAUDE, RULES, talk(0), {"read": "", "write": ""}, LAST)
    body["tools"] += [{"name": "never", "defer_loading": True}] * deferred
    counts(model, CLAUDE, body)
    assert bool(counts(model, CLAUDE, _plus(body, "system", [_REMOVAL]))[0]) == deferred


def test_from_gpt_5_6_on_only_a_breakpoint_is_found():
    def body(question, marked):
        body = spell(GPT, RULES, [Said("user", question)], habits=Habits(blocks=True))
        if marked:
            body["input"][0]["content"][0]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        return body

    model = Model()
    assert [counts(model, GPT, body(question, False))[0] for question in "ab"] == [0, 0]
    assert counts(model, GPT, body("c", True))[0] == 0 < counts(model, GPT, body("d", False))[0]
    assert counts(model, GPT, spell(GPT, RULES, [Said("user", "a"), *talk(3)[1:]]))[0]
    explicit = body("a", False) | {"prompt_cache_options": {"mode": "explicit"}}
    assert counts(model, GPT, explicit)[:2] == (0, 0)


_REMOVAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}}
_TEXT = {"type": "text", "text": "Hi"}
_PLAIN = spell(CLAUDE, RULES, talk(0), {"read": ""})
_OPEN = spell(CLAUDE, RULES, [*talk(0), Calls({"toolu_1": "12"}, server_tool="srvtoolu_1")])
_OPEN["messages"][-1]["content"].append(_TEXT)


def _plus(body, role, content):
    return body | {"messages": [*body["messages"], {"role": role, "content": content}]}


REFUSED = {
    "server_tool_use": _OPEN,
    "defer_loading=true": _PLAIN
    | {"tools": [{"name": "a"}, {"name": "b", "defer_loading": 1} | MARK]},
    "non-empty": _plus(_PLAIN, "assistant", [_TEXT | {"text": "\n"}]),
    "cache_control: Extra": _plus(
        _PLAIN, "assistant", [{"type": "thinking", "signature": "s"} | MARK]
    ),
    "Found 5": _PLAIN | MARK | {"system": [_TEXT | MARK] * 4},
    "must not come after": _PLAIN
    | {"system": [_TEXT | MARK], "cache_control": {"type": "ephemeral", "ttl": "1h"}},
    "out of place": _plus(_plus(_PLAIN, "system", "Be brief."), "user", "Go on."),
    "without the beta": _plus(_PLAIN, "system", [_REMOVAL]),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_anthropic_refuses(reason):
    with pytest.raises(Refusal, match=reason):
        Model().usage("anthropic", REFUSED[reason])


def test_a_signed_block_is_bound_to_its_prefix_unless_it_may_be_dropped():
    model = Model(bind_thinking=True)
    history = [*talk(0), signed(Said("assistant", "Hi"), spell(CLAUDE, RULES, talk(0))), *talk(0)]
    model.usage("anthropic", spell(CLAUDE, RULES, history, habits=LAST))
    with pytest.raises(Refusal, match="bound to a different conversation"):
        model.usage("anthropic", changed := spell(CLAUDE, "Be rude.", history))
    lenient = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    model.usage("anthropic", changed | {"thinking": lenient})


def test_chains_and_threads_carry_on_from_the_reply():
    with Provider() as provider:
        create = OpenAI(base_url=provider.url, api_key="none").responses.create
        first = create(model="gpt-5.6", input=RULES)
        second = create(model="gpt-5.6", input="Go on.", previous_response_id=first.id)
        assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens
        create = Anthropic(base_url=provider.url, api_key="none").beta.messages.create
        fixed = {"model": "claude", "max_tokens": 9, "messages": _PLAIN["messages"]} | MARK
        first = create(**fixed, system=RULES, thread={"type": "create"})
        second = create(**fixed, thread={"type": "continue", "previous_message_id": first.id})
        assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 0


def test_googles_sdk_understands_it():
    with Provider() as provider:
        client = genai.Client(api_key="none", http_options={"base_url": provider.url})
        request = {"model": "gemini-2.5-pro", "contents": RULES}
        first = client.models.generate_content(**request)
        (second,) = client.models.generate_content_stream(**request)
    assert first.text == second.text == "ok"
    cached = second.usage_metadata.cached_content_token_count
    assert cached == first.usage_metadata.prompt_token_count


def test_boto3_understands_it():
    endpoint = ENDPOINTS["bedrock"]
    request = spell(endpoint, RULES, talk(0), habits=LAST) | {"modelId": endpoint.model}
    with Provider(lambda api, body: {"name": "read", "arguments": {"path": "a"}}) as provider:
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=provider.url, **keys)
        first = client.converse(**request)
        *_, last = client.converse_stream(**request)["stream"]
        with pytest.raises(ClientError, match=r"ValidationException.*alternate"):
            client.converse(**request | {"messages": request["messages"] * 2})
    assert first["output"]["message"]["content"][0]["toolUse"]["input"] == {"path": "a"}
    written = first["usage"]["cacheWriteInputTokens"]
    assert last["metadata"]["usage"]["cacheReadInputTokens"] == written > 0
