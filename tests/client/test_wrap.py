"""`rcd.wrap` and `rcd.conversation`: one client of any SDK for all conversations."""

import asyncio
import contextvars
import gc
import json
import os
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from rcd_client import AsyncClient, BadRequest
from rcd_client.calls import sessions
from rcd_client.wrapping import exchange
from rcd_daemon.sessions.dialects.usage import read_usage
from tests.hosts.proxy.rig import ScriptedUpstream
from tests.support.chats import BEDROCK_CLAUDE, PATHS, chat_body, counted, unique
from tests.support.provider import Provider
from tests.support.sdks import AWS_ENV, AWS_KEYS, ask, sdk_for, settled

CHAT, BEDROCK = "openai-chat", "bedrock-converse"
KINDS = [(api, is_async) for api in PATHS for is_async in (False, True)[: 1 + (api != BEDROCK)]]
MARKERS = {"takes": {"breakpoints": True}}


@pytest.fixture(autouse=True)
def no_real_aws(monkeypatch):
    for name, value in AWS_ENV.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def turns(rcd, session):
    return rcd.session(session).stats()["turns"]


@pytest.mark.parametrize(("api", "is_async"), KINDS)
@pytest.mark.parametrize("stream", [False, True])
def test_each_sdk_keeps_its_prefix_and_is_counted(
    rcd, provider, monkeypatch, api, is_async, stream
):
    def record_usage(chat, request, report):
        reports[request.id] = report
        return sessions.record_usage(chat, request, report)

    async def talk():
        options = MARKERS if api in ("anthropic", BEDROCK) else {}
        llm = rcd.wrap(sdk_for(api, provider.url, is_async), **options)
        gc.collect()  # nobody else holds the original
        with rcd.conversation(session):
            for turn in range(3):
                assert "ok" in await ask(api, llm, chat_body(api, turn), stream, is_async)

    session, reports = unique(), {}
    monkeypatch.setattr(exchange, "record_usage", record_usage)
    asyncio.run(talk())
    assert counted(rcd, session) == provider.counts
    assert sum(read_usage(report).output for report in reports.values()) == provider.output_tokens
    assert provider.counts[-1][0] > 0.9 * sum(provider.counts[-1])
    assert "09:02" in json.dumps(provider.requests[-1])


def test_tasks_and_threads_each_have_their_own_conversation(shared_daemon, rcd, provider):
    async def customer(client, llm, name, count):
        async with client.conversation(name):
            for turn in range(count):
                await ask(CHAT, llm, chat_body(CHAT, turn, topic=name), is_async=True)

    async def in_tasks():
        async with shared_daemon.client(AsyncClient) as client:
            llm = client.wrap(sdk_for(CHAT, provider.url, is_async=True))
            await asyncio.gather(*(customer(client, llm, *each) for each in counts.items()))

    counts = {unique(): count for count in (1, 2, 3)}
    asyncio.run(in_tasks())
    assert {name: turns(rcd, name) for name in counts} == counts
    counts, llm = {unique(): count for count in (1, 2, 3)}, rcd.wrap(sdk_for(CHAT, provider.url))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: asyncio.run(customer(rcd, llm, *each)), counts.items()))
    assert {name: turns(rcd, name) for name in counts} == counts


def test_a_name_comes_from_the_session_the_block_or_a_header(rcd, provider):
    def say(llm):
        llm.chat.completions.create(**chat_body(CHAT), extra_headers={"X-Rcd-Session": header})

    own, outer, inner, header = names = [unique() for _ in range(4)]
    sdk = sdk_for(CHAT, provider.url)
    with rcd.conversation(outer):
        with rcd.conversation(inner):
            say(rcd.wrap(sdk))
            say(rcd.session(own).wrap(sdk))
        say(rcd.wrap(sdk))
    say(rcd.wrap(sdk))
    assert [turns(rcd, name) for name in names] == [1, 1, 1, 1]
    assert not any("x-rcd-session" in headers for headers in provider.headers)


def test_a_generator_that_is_closed_elsewhere_leaves_that_name_alone(rcd, provider):
    def answer():
        with rcd.conversation(unique()):
            yield

    session, abandoned = unique(), answer()
    contextvars.copy_context().run(next, abandoned)
    with rcd.conversation(session):
        abandoned.close()
        rcd.wrap(sdk_for(CHAT, provider.url)).chat.completions.create(**chat_body(CHAT))
    assert turns(rcd, session) == 1


def test_without_a_name_conversations_are_told_apart_by_their_history(daemon, rcd, provider):
    llm = rcd.wrap(sdk_for(CHAT, provider.url))
    for turn in range(3):
        for topic in ("apples", "pears"):
            llm.chat.completions.create(**chat_body(CHAT, turn, topic))
    assert [session["turns"] for session in rcd.list_sessions()] == [3, 3]
    assert all(read > 0.9 * (read + uncached) for read, _, uncached in provider.counts[-2:])


def test_the_innermost_agent_labels_the_session(daemon, rcd, provider):
    llm = rcd.wrap(sdk_for(CHAT, provider.url), agent="shop")
    with rcd.conversation("one"):
        llm.chat.completions.create(**chat_body(CHAT))
    with rcd.conversation(None, agent="billing"), rcd.conversation("two"):
        llm.chat.completions.create(**chat_body(CHAT))
    agents = {session["session"]: session["agent"] for session in rcd.list_sessions()}
    assert agents == {"one": "shop", "two": "billing"}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda rcd, sdk: rcd.conversation(42), "name must be a string"),
        (lambda rcd, sdk: rcd.conversation("a", agent=""), "agent must be a string"),
        (lambda rcd, sdk: rcd.wrap(sdk, trust=True), "trust"),
        (lambda rcd, sdk: rcd.wrap(sdk, keep_warm="a while"), "keep_warm takes seconds"),
        (lambda rcd, sdk: rcd.wrap(sdk.chat), "and got Chat"),
    ],
)
def test_a_slip_is_an_error_where_it_is_made(rcd, provider, slip, message):
    with pytest.raises(BadRequest, match=message):
        slip(rcd, sdk_for(CHAT, provider.url))


def test_a_genai_client_with_its_own_aiohttp_session_is_not_rerouted(rcd, provider):
    async def wrap():
        async with aiohttp.ClientSession() as session:
            rcd.wrap(sdk_for("gemini", provider.url, aiohttp_client=session))

    with pytest.raises(BadRequest, match="sends with httpx"):
        asyncio.run(wrap())


@pytest.mark.parametrize(("api", "is_async"), KINDS)
def test_closing_a_copy_leaves_the_original_open_and_unwrapped(rcd, provider, api, is_async):
    async def talk():
        sdk = sdk_for(api, provider.url, is_async)
        llm = rcd.session(session).wrap(rcd.wrap(sdk))
        assert type(llm) is type(sdk)
        await ask(api, llm, chat_body(api), is_async=is_async)
        await settled(llm.aio.aclose() if api == "gemini" and is_async else llm.close())
        del llm
        gc.collect()
        assert "ok" in await ask(api, sdk, chat_body(api, 1), is_async=is_async)
        if api == "gemini":
            await sdk.aio.aclose()

    session = unique()
    asyncio.run(talk())
    assert turns(rcd, session) == 1


def test_a_closed_copy_says_so(rcd, provider):
    with rcd.wrap(sdk_for(CHAT, provider.url)) as llm:
        assert not llm.is_closed()
    assert llm.is_closed()
    with pytest.raises(RuntimeError, match="has been closed"):
        llm.chat.completions.create(**chat_body(CHAT))


@pytest.mark.parametrize("api", [CHAT, "gemini", BEDROCK])
def test_wrapping_leaks_no_descriptors(shared_daemon, provider, api):
    async def talk():
        async with shared_daemon.client(AsyncClient) as client:
            copies, counts = [], []
            for _ in range(5):
                copies.append(client.wrap(sdk))
                await ask(api, copies[-1], chat_body(api))
                counts.append(len(os.listdir("/proc/self/fd")))
        return counts, len(os.listdir("/proc/self/fd"))

    sdk = sdk_for(api, provider.url)
    gc.collect()
    counts, after = asyncio.run(talk())
    assert max(counts) - min(counts) <= 1  # the provider may still be closing its end
    assert after < min(counts) - 1


def test_boto_signs_what_rcd_made_and_raises_its_own_errors(rcd):
    with ScriptedUpstream() as upstream:
        llm = rcd.session(unique(), **MARKERS).wrap(sdk_for(BEDROCK, upstream.url))
        llm.converse(modelId=BEDROCK_CLAUDE, **chat_body(BEDROCK))
        refusal = b'{"message": "No."}', 400, {"x-amzn-errortype": "ValidationException"}
        upstream.script = lambda call: call.reply(*refusal)
        with pytest.raises(ClientError, match="ValidationException"):
            llm.converse(modelId=BEDROCK_CLAUDE, **chat_body(BEDROCK, 1))
    assert [b"cachePoint" in call.body for call in upstream.calls] == [True, True, False]
    for call in upstream.calls:
        names = call.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        headers = {name: call.headers[name] for name in names}
        request = AWSRequest("POST", upstream.url + call.path, headers, call.body)
        request.context["timestamp"] = call.headers["x-amz-date"]
        auth = SigV4Auth(Credentials(*AWS_KEYS.values()), "bedrock", "us-east-1")
        text = auth.string_to_sign(request, auth.canonical_request(request))
        assert call.headers["authorization"].endswith(auth.signature(text, request))


def test_a_compaction_gets_the_conversations_pin(rcd):
    with ScriptedUpstream() as upstream:
        upstream.script = lambda call: call.reply(
            b"{}", headers={"content-type": "application/json"}
        )
        responses = (
            rcd.session(unique(), takes={"system_messages": True})
            .wrap(sdk_for(CHAT, upstream.url))
            .responses
        )
        responses.create(**chat_body("openai-responses", 1))
        responses.compact(**chat_body("openai-responses", 2))
    first, second = (json.loads(call.body) for call in upstream.calls)
    assert upstream.calls[1].path == "/v1/responses/compact"
    assert first["instructions"] == second["instructions"] and "09:02" in str(second["input"])


def test_a_new_tool_goes_with_its_beta_header_beside_the_callers(rcd, provider):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in "ab"]
    sdk = sdk_for("anthropic", provider.url, default_headers={"anthropic-beta": "mine-2026-01-01"})
    takes = {"breakpoints": True, "system_messages": True, "inline_tools": True}
    llm = rcd.session(unique(), takes=takes).wrap(sdk)
    for turn in (1, 2):
        body = chat_body("anthropic", turn, model="claude-opus-5-5", tools=tools[:turn])
        llm.messages.create(**body)
    assert len(provider.requests) == 2 and "tool_addition" in str(provider.requests[1])
    betas = provider.headers[1]["anthropic-beta"].replace(" ", "").split(",")
    assert betas == ["mine-2026-01-01", "inline-tools-2026-09-15"]


def test_a_stream_that_is_left_early_is_counted(rcd, provider):
    session = unique()
    llm = rcd.session(session, **MARKERS).wrap(sdk_for("anthropic", provider.url))
    with llm.messages.create(**chat_body("anthropic"), stream=True) as events:
        next(events)
    assert counted(rcd, session) == provider.counts
