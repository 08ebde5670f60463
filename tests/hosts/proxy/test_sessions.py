"""Model calls through the proxy, from the real SDKs to a strict provider."""

import asyncio
import gzip
import json

import pytest

from rcd_client import AsyncClient
from rcd_hosts.proxy.server import Proxy
from tests.hosts.proxy.rig import EVENTS, RunningProxy
from tests.support.chats import PATHS, chat_body, counted, unique
from tests.support.daemon import wait_until
from tests.support.provider import Provider
from tests.support.sdks import AWS_ENV, ask, sdk_for

CHAT = "openai-chat"
MARKERS = {"takes": {"breakpoints": True}}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def through_proxy(daemon, provider, api, bodies, stream=False, **options):
    """The proxy, once it has stopped."""

    async def talk():
        async with Proxy(rcd=daemon.client(AsyncClient), **options) as proxy:
            sdk = sdk_for(api, proxy.add(provider.url), is_signed=False)
            for body in bodies:
                assert "ok" in await asyncio.to_thread(asyncio.run, ask(api, sdk, body, stream))
        return proxy

    return asyncio.run(talk())


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("stream", [False, True])
def test_each_api_keeps_its_prefix_and_is_counted(
    shared_daemon, rcd, provider, monkeypatch, api, stream
):
    for name, value in AWS_ENV.items():
        monkeypatch.setenv(name, value)
    topic, options = unique(), MARKERS if api in ("anthropic", "bedrock-converse") else {}
    bodies = [chat_body(api, turn, topic) for turn in range(3)]
    proxy = through_proxy(shared_daemon, provider, api, bodies, stream, **options)
    [session] = proxy.sessions
    assert (proxy.requests, proxy.model_calls) == (3, 3)
    assert counted(rcd, session) == provider.counts
    assert provider.counts[-1][0] > 0.9 * sum(provider.counts[-1])
    assert "09:02" in json.dumps(provider.requests[-1])


def test_a_refusal_of_rcds_work_never_reaches_the_caller(shared_daemon):
    with Provider(refuses=["prompt_cache_key"]) as provider:
        bodies = [chat_body(CHAT, model=unique())]
        through_proxy(shared_daemon, provider, CHAT, bodies, takes={"prompt_cache_key": True})
    assert "prompt_cache_key" in provider.requests[0] and provider.requests[1:] == [
        bodies[0] | {"stream": False}
    ]


def test_observing_changes_no_byte(shared_daemon, rcd, upstream):
    usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}
    event = b"data: %s\n\n" % json.dumps({"choices": [], "usage": usage}).encode()
    upstream.script = lambda call: call.reply(event, headers=EVENTS)
    bodies = [json.dumps(chat_body(CHAT, n, stream=True), indent=1).encode() for n in range(3)]
    session = unique()
    with RunningProxy(shared_daemon, upstream.url, "--observe") as proxy:
        for body in bodies:
            assert proxy.call(PATHS[CHAT], body, {"x-rcd-session": session}).body == event
    assert [call.body for call in upstream.calls] == bodies
    assert counted(rcd, session) == [(4, 0, 5)] * 3


@pytest.mark.parametrize("flags", [[], ["--trust-user"]])
def test_a_new_rule_goes_as_user_text_only_if_the_user_is_trusted(shared_daemon, upstream, flags):
    named, later = {"x-rcd-session": unique()}, chat_body(CHAT, 9)
    later["messages"][0]["content"] += "\n- Never delete files."
    with RunningProxy(shared_daemon, upstream.url, *flags) as proxy:
        for body in (chat_body(CHAT, 8), later):
            proxy.call(PATHS[CHAT], body, named)
    messages = json.loads(upstream.calls[1].body)["messages"]
    roles = [message["role"] for message in messages if "Never delete" in str(message)]
    assert roles == ["user" if flags else "system"]


@pytest.mark.parametrize(
    ("header", "weaker"),
    [
        ("X-Rcd-Session", "thread-id"),
        ("thread-id", "session-id"),
        ("x-claude-code-session-id", "x-session-id"),
        ("x-litellm-session-id", "authorization"),
        ("x-session-id", "x-parent-session-id"),
        ("session-id", "x-api-key"),
    ],
)
def test_a_header_names_the_conversation(proxy, rcd, header, weaker):
    name, other = unique(), unique()
    proxy.call(PATHS[CHAT], chat_body(CHAT), {weaker: other, header: name})
    assert {name, other} & {session["session"] for session in rcd.list_sessions()} == {name}


def test_without_a_header_history_tells_conversations_apart(daemon, provider):
    bodies = [chat_body(CHAT, turn, topic) for turn in range(3) for topic in ("apples", "pears")]
    assert len(through_proxy(daemon, provider, CHAT, bodies).sessions) == 2
    assert all(read > 0.9 * (read + uncached) for read, _, uncached in provider.counts[-2:])


def test_one_proxy_serves_several_upstreams(shared_daemon):
    async def talk():
        async with Proxy(rcd=shared_daemon.client(AsyncClient)) as proxy:
            for model, provider in providers.items():
                async with sdk_for(CHAT, proxy.add(provider.url), is_async=True) as sdk:
                    await ask(CHAT, sdk, chat_body(CHAT, model=model))

    with Provider() as one, Provider() as two:
        providers = {"one": one, "two": two}
        asyncio.run(talk())
    assert [[body["model"] for body in each.requests] for each in (one, two)] == [["one"], ["two"]]


def test_the_usage_chunk_that_rcd_asked_for_is_hidden(proxy, upstream, rcd):
    words, done = b'data: {"choices": [{"delta": {}}], "usage": null}\n\n', b"data: [DONE]\n\n"
    usage = b'{"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}'
    stream = gzip.compress(words + b'data: {"choices": [], "usage": %s}\n\n' % usage + done)
    upstream.script = lambda call: call.reply(stream, headers=EVENTS | {"content-encoding": "gzip"})
    session = unique()
    reply = proxy.call(PATHS[CHAT], chat_body(CHAT, stream=True), {"x-rcd-session": session})
    assert (reply.body, reply.headers["content-encoding"]) == (words + done, None)
    wait_until(lambda: counted(rcd, session) == [(4, 0, 5)])


def test_a_stream_without_a_content_type_is_counted_before_it_ends(proxy, upstream, rcd):
    def script(call):
        call.start_stream(headers={})
        call.chunk(b"data: %s\n\n" % json.dumps(event).encode())
        call.wait_for_hang_up()

    usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 70}
    event = {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}}
    session, upstream.script, api = unique(), script, "openai-responses"
    with proxy.open(PATHS[api], chat_body(api, stream=True), {"x-rcd-session": session}):
        wait_until(lambda: counted(rcd, session) == [(4, 0, 5)])


def test_odd_values_survive_a_change(proxy, upstream):
    odd = {"seed": 2**70, "temperature": 0.1, "user": "Zoë \U0001f600"}
    for half in ("", "\ud83d"):
        named = {"x-rcd-session": unique()}
        for turn in range(2):
            body = chat_body(CHAT, turn, topic=f"this{half}", **odd)
            proxy.call(PATHS[CHAT], body, named)
        sent = json.loads(upstream.calls[-1].body)
        assert "<system-update>" in str(sent) and sent["messages"][1] == body["messages"][1]
        assert {name: sent[name] for name in odd} == odd
