"""The real SDKs, wrapped, against a provider on loopback that enforces the documented rules."""

import asyncio
import gc
import warnings

import anthropic
import openai
import pytest

from rcd_client import AsyncClient, BadRequest, CacheWarning
from rcd_client.calls.sessions import RETRIES
from rcd_client.wrapping import exchange
from tests.daemon.sessions.agent import APIS, PROMPT, Agent, name, text_of
from tests.support import reader
from tests.support.provider import Provider
from tests.support.provider_rules import markers
from tests.support.sdks import resource, sdk_for, settled

TAKES = {"prompt_cache_key": True}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def arguments(agent):
    return agent.body | ({"max_tokens": 50} if agent.api == "anthropic" else {})


async def call(api, sdk, how, body):
    """Makes one call in the given style, and returns what the caller got, as data."""
    calls = resource(api, sdk)
    if how == "plain":
        return (await settled(calls.create(**body))).model_dump()
    if how == "raw":
        response = await settled(calls.with_raw_response.create(**body))
        return (await settled(response.parse())).model_dump()
    stream = (
        calls.stream(**body)
        if how == "helper"
        else await settled(calls.create(**body, stream=True))
    )
    if hasattr(stream, "__aenter__"):
        async with stream as events:
            return [event.model_dump(warnings=False) async for event in events]
    with stream as events:
        return [event.model_dump(warnings=False) for event in events]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("how", ["plain", "raw", "stream", "helper"])
def test_a_conversation_holds_its_prefix_and_is_counted(rcd, provider, api, is_async, how):
    async def talk():
        llm = agent.chat.wrap(sdk_for(api, provider.url, is_async))
        for minute in range(3):
            agent.use_tool().prompt = f"{PROMPT}\nCurrent time: 09:0{minute}"
            answer = await call(api, llm, how, arguments(agent))
            assert "ok" in str(answer)
        await settled(llm.close())

    agent = Agent(rcd, api, takes={"breakpoints": api == "anthropic"})
    asyncio.run(talk())
    *_, before, last = provider.requests
    assert text_of(api, last).startswith(text_of(api, before))
    assert reader.read(api, last, expected=agent.prompt).prompt == agent.prompt
    turns = agent.chat.stats()["per_turn"]
    assert [(t["cache_read"], t["cache_write"], t["uncached"]) for t in turns] == provider.counts
    assert turns[-1]["hit_rate"] > 0.7


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": True}}])
def test_a_stream_shows_the_chunks_that_it_would_without_rcd(rcd, provider, options):
    agent, sdk = Agent(rcd), sdk_for("openai-chat", provider.url)
    seen = [
        [
            chunk.choices
            for chunk in llm.chat.completions.create(**agent.body, **options, stream=True)
        ]
        for llm in (sdk, agent.chat.wrap(sdk))
    ]
    assert seen[0] == seen[1] and agent.chat.stats()["cache_read"] > 0


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("how", "field"), [("plain", "prompt_cache_key"), ("stream", "stream_options")]
)
def test_a_refused_field_is_retried_once_and_remembered(rcd, is_async, how, field):
    async def talk():
        llm = agent.chat.wrap(sdk_for(agent.api, provider.url, is_async))
        for _ in range(2):
            assert "ok" in str(await call(agent.api, llm, how, agent.say().body))

    agent = Agent(rcd, takes=TAKES)
    agent.fields["model"] = name()
    with Provider(refuses=[field], dialect="gemini") as provider:
        asyncio.run(talk())
    assert [field in body for body in provider.requests] == [True, False, False]
    assert agent.chat.stats()["turns"] == 2


def test_a_rejected_ttl_is_downgraded(rcd):
    agent = Agent(
        rcd, "anthropic", takes={"breakpoints": True, "long_retention": True}, retention="long"
    )
    with Provider(long_ttl=False) as provider:
        llm = agent.chat.wrap(sdk_for("anthropic", provider.url))
        for _ in range(2):
            llm.messages.create(**arguments(agent.say()))
    lifetimes = [{ttl for _, ttl in markers(body)} for body in provider.requests]
    assert lifetimes == [{"1h"}, set(), {"5m"}]


@pytest.mark.parametrize("api", APIS)
def test_an_unrelated_error_reaches_the_caller_and_teaches_nothing(rcd, provider, api):
    agent = Agent(rcd, api, takes=TAKES)
    calls = resource(api, agent.chat.wrap(sdk_for(api, provider.url)))
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="temperature"):
        calls.create(**arguments(agent), extra_body={"temperature": 3})
    calls.create(**arguments(agent))
    keyed = ["prompt_cache_key" in body for body in provider.requests]
    assert keyed == ([False, False] if api == "anthropic" else [True, False, True])


def test_retries_are_bounded_whatever_the_daemon_says(rcd, monkeypatch):
    def always_retry(*_):
        yield from ()
        return True

    agent = Agent(rcd)
    monkeypatch.setattr(exchange, "record_error", always_retry)
    with Provider(refuses=["seed"]) as provider:
        calls = agent.chat.wrap(sdk_for(agent.api, provider.url)).chat.completions
        with pytest.raises(openai.BadRequestError, match="seed"):
            calls.create(**agent.body, seed=1)
    assert len(provider.requests) == 1 + RETRIES


@pytest.mark.parametrize("failure", ["killed", "corrupt state"])
def test_if_rcd_fails_the_request_goes_out_as_written(daemon, rcd, provider, failure):
    if failure == "killed":
        daemon.kill()
    else:
        daemon.state.mkdir(exist_ok=True)
        (daemon.state / "sessions.db").write_text("damaged" * 100)
    agent = Agent(rcd, takes=TAKES)
    agent.prompt += "\nCurrent date: 2027-01-02"
    calls = agent.chat.wrap(sdk_for(agent.api, provider.url)).chat.completions
    with warnings.catch_warnings(record=True, action="error", category=CacheWarning) as caught:
        for _ in range(2):
            assert calls.create(**agent.body).choices[0].message.content == "ok"
    assert provider.requests == [agent.body] * 2
    assert [warning.category for warning in caught].count(CacheWarning) == 1


def test_the_original_client_is_untouched_and_copies_stay_wrapped(rcd, provider):
    agent, other, sdk = Agent(rcd), rcd.session(name()), sdk_for("openai-chat", provider.url)
    llm = agent.chat.wrap(other.wrap(sdk)).with_options(timeout=30)
    assert type(llm) is openai.OpenAI
    sdk.chat.completions.create(**agent.body)
    del sdk
    gc.collect()
    llm.chat.completions.create(**agent.body)
    with pytest.raises(openai.NotFoundError):
        llm.embeddings.create(model="m", input="Hi")
    assert (agent.chat.stats()["turns"], other.stats()["turns"]) == (1, 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_async_session_wraps_either_kind(shared_daemon, rcd, provider, is_async):
    async def talk():
        async with shared_daemon.client(AsyncClient) as client:
            llm = client.session(agent.chat.name).wrap(sdk_for(agent.api, provider.url, is_async))
            await call(agent.api, llm, "stream", agent.body)

    agent = Agent(rcd)
    asyncio.run(talk())
    assert agent.chat.stats()["turns"] == 1


def test_wrap_names_what_it_cannot_wrap(rcd):
    with pytest.raises(BadRequest, match="and got str"):
        rcd.session(name()).wrap("client")


def test_if_rcd_dies_before_a_refusal_arrives_the_request_goes_out_as_written(daemon, rcd):
    agent = Agent(rcd, takes=TAKES)
    with Provider(refuses=["prompt_cache_key"]) as provider:
        sdk = sdk_for(agent.api, provider.url)
        hooks = sdk._client.event_hooks["response"]
        hooks.append(lambda _: (hooks.clear(), daemon.kill()))
        with pytest.warns(CacheWarning):
            agent.chat.wrap(sdk).chat.completions.create(**agent.body)
    assert ["prompt_cache_key" in body for body in provider.requests] == [True, False]
