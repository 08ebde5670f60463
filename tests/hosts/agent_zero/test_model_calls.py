"""Model calls through a real session, with a stand-in for litellm."""

import asyncio
import hashlib
from types import SimpleNamespace

import pytest

from rcd_hosts.agent_zero.parts import model_calls
from tests.support import reader

AGENT = """
class Agent:
    async def call_chat_model_turn(self, action):
        return await action()

    unified_call = call_chat_model_turn
"""
MARKER = {"cache_control": {"type": "ephemeral"}}
USAGE = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 75}}


def cache_key(model, messages, request):
    return "a0-" + hashlib.sha256(str(messages[0]).encode()).hexdigest()[:32]


@pytest.fixture
def a0(daemon, host, module):
    sent, closed, errors = [], [], []

    async def chunks():
        yield SimpleNamespace(usage=None)
        yield SimpleNamespace(usage=USAGE)

    async def acompletion(**request):
        sent.append(request)
        if errors:
            raise errors.pop()
        return chunks() if request.get("stream") else SimpleNamespace(usage=USAGE)

    async def close(stream):
        closed.append(stream)

    transport = module(
        "helpers.litellm_transport",
        acompletion=acompletion,
        aresponses=acompletion,
        _default_prompt_cache_key=cache_key,
        _close_async_stream=close,
    )
    agent, model = module("agent", AGENT).Agent(), module("models", AGENT).Agent()
    module("models", LiteLLMChatWrapper=type(model))
    chats = module("helpers.persist_chat", remove_chat=str)
    agent.context, agent.number = SimpleNamespace(id="chat"), 0
    model_calls.PARTS[0].install(host)

    def main_call(action):
        return asyncio.run(agent.call_chat_model_turn(action))

    return SimpleNamespace(**locals(), session=host.rcd.session("a0/chat/0"))


def request(system, *said, **more):
    """As Agent Zero builds it: the extras are in the last message, and only there."""
    messages = [{"role": "system", "content": system}]
    for index, text in enumerate(said):
        messages.append({"role": "assistant" if index % 2 else "user", "content": text})
    messages[-1]["content"] += f"\n[EXTRAS]\nturn {len(said)}"
    key = cache_key("", messages, {})
    return {"model": "openai/gpt-4o", "messages": messages, "prompt_cache_key": key} | more


def send(a0, request):
    a0.main_call(lambda: a0.transport.acompletion(**request))
    return a0.sent[-1]


def test_the_prefix_and_its_cache_key_survive_an_addition(a0, daemon):
    secret = {"api_key": "sesame", "api_base": "http://me:sesame@127.0.0.1/v1?key=sesame"}
    first = request("Skills:\n- one\nNow: 2030-01-02 10:00", "hi", **secret)
    assert send(a0, first) == first
    second = send(
        a0, request("Skills:\n- one\n- two\nNow: 2030-01-02 10:00", "hi", "yes", "more", **secret)
    )
    assert second["messages"][0] == first["messages"][0]
    assert second | {"messages": first["messages"]} == first
    [update] = reader.read("openai-chat", second).updates
    assert (update.channel, update.after) == (
        "user",
        "Skills:\n- one\n- two\nNow: 2030-01-02 10:00",
    )
    assert second["messages"][-1]["content"].endswith("\n\nmore\n[EXTRAS]\nturn 3")
    assert a0.session.stats()["hit_rate"] == 0.75
    assert model_calls._endpoint("openai", secret) == "http://127.0.0.1/v1"
    a0.chats.remove_chat("chat")
    assert not a0.session.stats()["exists"]


def test_the_last_marker_moves_off_the_extras(a0):
    marked = request("Rules", "hi", model="anthropic/claude-sonnet-4-5")
    last = marked["messages"][-1]
    last["content"] = [{"type": "text", "text": last["content"], **MARKER}]
    assert send(a0, marked)["messages"][-1]["content"] == [
        {"type": "text", "text": "hi", **MARKER},
        {"type": "text", "text": "\n[EXTRAS]\nturn 1"},
    ]


@pytest.mark.parametrize(("read", "hit_rate"), [(1, None), (3, 0.75)])
def test_a_streams_usage_is_unknown_unless_it_is_read(a0, read, hit_rate):
    async def stream():
        chunks = await a0.transport.acompletion(**request("Rules", "hi", stream=True))
        for _ in range(read):
            await anext(chunks, None)
        await chunks.aclose()

    a0.main_call(stream)
    stats = a0.session.stats()
    assert (stats["turns"], stats["hit_rate"], len(a0.closed)) == (1, hit_rate, 1)


def test_other_calls_have_no_session(a0):
    def side_call():
        return a0.transport.acompletion(**request("Summarise", "this"))

    asyncio.run(side_call())
    a0.main_call(lambda: a0.model.unified_call(side_call))
    assert len(a0.sent) == 2 and not a0.session.stats()["exists"]


def refusal(text, status=400):
    error = RuntimeError(text)
    error.status_code = status
    return error


def test_after_a_refusal_of_an_altered_request_agent_zeros_own_goes_once(a0):
    a0.errors.append(refusal("context too long"))
    with pytest.raises(RuntimeError):
        send(a0, request("Rules", "hi"))
    assert len(a0.sent) == 1  # it was Agent Zero's own

    send(a0, request("Rules", "hi"))
    later = request("Rules\nMore rules", "hi", "yes", "more")
    a0.errors.append(refusal("slow down", 429))
    with pytest.raises(RuntimeError):
        send(a0, later)
    a0.errors += [refusal("context too long")] * 2
    with pytest.raises(RuntimeError):
        send(a0, later)
    assert [each == later for each in a0.sent[2:]] == [False, False, True]


def test_a_refused_system_message_is_not_sent_again(a0):
    def channels(sent):
        return [update.channel for update in reader.read("openai-chat", sent).updates]

    said = ["hi", "yes " * 2000, "more"]
    send(a0, request("Rules", *said[:1]))
    later = request("Rules\nMore rules", *said)
    a0.errors.append(refusal("System message must be at the beginning"))
    assert send(a0, later) == later
    assert channels(a0.sent[-2]) == ["system"]
    assert channels(send(a0, request("Rules\nMore rules\nOne more", *said, "yes", "go"))) == [
        "user"
    ]


def test_without_a_daemon_the_request_is_agent_zeros_own(a0, daemon, warnings):
    send(a0, request("Rules", "hi"))
    daemon.kill()
    later = request("Rules\nMore rules", "hi", "yes", "more")
    assert send(a0, later) == send(a0, later) == later
    assert len(warnings) == 1
