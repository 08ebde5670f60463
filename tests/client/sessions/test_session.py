import asyncio
import warnings

import pytest
from openai import omit
from openai.types.chat import ChatCompletionMessage

from rcd_client import AsyncClient, BadRequest, CacheWarning, Unavailable
from tests.daemon.sessions.agent import PROMPT, Agent, name


def test_leaving_the_block_runs_the_guard(rcd):
    agent = Agent(rcd)
    agent.send()
    with (
        pytest.warns(CacheWarning, match="0.0%, below 90%") as caught,
        rcd.session(agent.chat.name),
    ):
        pass
    assert caught[0].filename == __file__
    agent.send()
    with warnings.catch_warnings(action="error"):
        with rcd.session(agent.chat.name, warn_below=0.4), rcd.session(name()):
            pass
        with pytest.raises(KeyError), rcd.session(agent.chat.name):
            raise KeyError


def test_the_async_session_has_the_same_calls(rcd, shared_daemon):
    async def talk():
        client = shared_daemon.client(AsyncClient)
        async with client, client.session(agent.chat.name) as chat:
            request = await chat.prepare_request(agent.body, agent.api)
            assert not await chat.record_error(request, 400, "no")
            await chat.record_usage(request, {"input_tokens": 9, "cache_read_input_tokens": 1})
            return await (await client.session(chat.name)).stats()

    agent = Agent(rcd)
    with pytest.warns(CacheWarning):
        assert asyncio.run(talk()) == agent.chat.stats()


def test_a_body_may_hold_an_sdks_objects(rcd):
    agent = Agent(rcd, volatile=["mode"]).say()
    agent.prompt += "\n<mode>\nPlan\n</mode>"
    agent.messages[1] = ChatCompletionMessage(role="assistant", content="Done.")
    body = agent.chat.prepare_request(agent.body | {"tools": omit}, agent.api).body
    assert body["messages"][0]["content"] == PROMPT and body["tools"] is omit
    assert body["messages"][2] == {"role": "assistant", "content": "Done."}


def test_without_a_daemon_calls_raise_unless_they_may_fall_back(daemon, rcd):
    daemon.kill()
    with pytest.raises(Unavailable):
        Agent(rcd).send()
    agent = Agent(rcd, fallback=True)
    with pytest.warns(CacheWarning, match="as they were written") as caught, agent.chat:
        assert [agent.send(), agent.send()] == [agent.body] * 2
    assert len(caught) == 1
    daemon.start()
    agent.send()
    assert agent.chat.stats()["turns"] == 1


def test_a_hung_daemon_is_waited_for_once(daemon, monkeypatch):
    rcd = daemon.client(timeout=0.3)
    waits = []
    unavailable = rcd._core._unavailable
    monkeypatch.setattr(rcd._core, "_unavailable", lambda e: waits.append(1) or unavailable(e))
    with daemon.paused(), pytest.warns(CacheWarning, match="did not answer"):
        for _ in range(3):
            agent = Agent(rcd, fallback=True)
            with agent.chat:
                assert agent.send() == agent.body
    assert len(waits) == 1


@pytest.mark.parametrize(
    "slip",
    [{"retention": "24h"}, {"trust_user": "yes"}, {"volatile": "memory"}, {"takes": {"x": 1}}],
)
def test_a_wrong_option_is_an_error_where_it_is_given_and_no_outage(rcd, slip):
    with pytest.raises(BadRequest, match=next(iter(slip))):
        rcd.session("s", fallback=True, **slip)
    with pytest.raises(BadRequest, match=next(iter(slip))):
        Agent(rcd, fallback=True).send(**slip)


def test_each_outage_is_warned_of_once(daemon, rcd):
    agent = Agent(rcd, fallback=True)
    with pytest.warns(CacheWarning) as caught:
        for _ in range(2):
            daemon.kill()
            assert agent.send() == agent.send() == agent.body
            daemon.start()
            agent.send()
    assert len(caught) == 2
