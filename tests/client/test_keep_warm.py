"""Keep-warm, by a clock that the tests move, against a provider whose caches expire by it too."""

import asyncio
import weakref

import pytest

from rcd_client import AsyncClient, BadRequest, CacheWarning
from rcd_client.calls import sessions
from rcd_client.wrapping import exchange, warming
from rcd_client.wrapping.renewals import renewal
from rcd_client.wrapping.routes import ApiRoute
from rcd_client.wrapping.runners import BlockingRunner, run_now
from rcd_hosts.proxy.server import Proxy
from tests.support.chats import PATHS, chat_body, unique
from tests.support.daemon import Daemon, wait_until
from tests.support.provider import Provider
from tests.support.sdks import AWS_ENV, ask, sdk_for

MINUTE = 60
MARKERS = {"takes": {"breakpoints": True}}


class Clock:
    def __init__(self, provider):
        self.provider, self.timers = provider, {}

    def later(self, seconds, job):
        self.timers[job] = self.provider.now + seconds
        return lambda: self.timers.pop(job, None)

    def wait(self, seconds):
        """Returns the times at which requests arrived meanwhile, counted from now."""
        start, times = self.provider.now, []
        while self.timers and min(self.timers.values()) <= start + seconds:
            job, before = min(self.timers, key=self.timers.get), len(self.provider.requests)
            self.provider.now = max(self.provider.now, self.timers.pop(job))
            run_now(job())
            times += [self.provider.now - start] * (len(self.provider.requests) - before)
        self.provider.now = start + seconds
        return times


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def clock(provider, monkeypatch):
    clock = Clock(provider)
    for module in (exchange, warming):
        monkeypatch.setattr(module, "now", lambda: provider.now)
    monkeypatch.setattr(BlockingRunner, "later", clock.later)
    return clock


def claude(rcd, provider, keep_warm, session=None):
    chat = rcd.session(session or unique(), keep_warm=keep_warm, **MARKERS)
    return chat.wrap(sdk_for("anthropic", provider.url))


def say(llm, turn=0, **fields):
    llm.messages.create(**chat_body("anthropic", turn, **fields))


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("anthropic", {}),
        ("bedrock-converse", {}),
        ("openai-responses", {"model": "gpt-5.6"}),
        ("openai-chat", {"model": "gpt-5.6"}),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_it_keeps_a_cache_that_would_have_expired(
    provider, clock, monkeypatch, api, fields, stream
):
    def bill_of_a_pause(keep_warm):
        provider.cache.clear()
        before = provider.bill
        llm = rcd.session(unique(), keep_warm=keep_warm).wrap(sdk_for(api, provider.url))
        asyncio.run(ask(api, llm, chat_body(api, 1, **fields), stream))
        clock.wait(2.4 * ttl)
        asyncio.run(ask(api, llm, chat_body(api, 2, **fields), stream))
        llm.close()
        return provider.bill - before, provider.counts[-1][0]

    ttl = 30 * MINUTE if fields else 5 * MINUTE
    config = f'[[endpoints]]\nurl = "{provider.url}"\nttl = {ttl}\nwrite = 1.25\n'
    config += "" if fields else "breakpoints = true"
    for name, value in AWS_ENV.items():
        monkeypatch.setenv(name, value)
    with Daemon(config).start() as daemon:
        rcd = daemon.client()
        (cold_bill, cold_read), (warm_bill, warm_read) = map(bill_of_a_pause, (None, "2h"))
    assert cold_read == 0 and warm_read > 4000 and warm_bill < 0.7 * cold_bill


def test_a_renewal_is_the_request_without_output(rcd, provider, clock):
    llm = claude(rcd, provider, "6m")
    body = chat_body("anthropic", stream=True)
    list(llm.messages.create(**body, extra_headers={"Idempotency-Key": "1"}))
    assert clock.wait(60 * MINUTE) == [270]
    first, second = provider.requests
    assert second | {"stream": True} == first | {"max_tokens": 0} and "stream" not in second
    assert provider.headers[1]["authorization"] == provider.headers[0]["authorization"]
    assert "idempotency-key" not in provider.headers[1]


@pytest.mark.parametrize(
    ("keep_warm", "count"),
    [(None, 0), (0, 0), ("5m", 0), (301, 1), ("0.25h", 3), ("30m", 6), ("1d", 11)],
)
def test_it_stops_at_the_given_time_or_the_break_even_point(rcd, provider, clock, keep_warm, count):
    say(claude(rcd, provider, keep_warm))
    assert clock.wait(1e6) == [270 * (n + 1) for n in range(count)]
    assert sum(provider.costs[1:]) < provider.costs[0] * (1.25 - 0.1) / 1.25


def test_a_reply_that_is_still_coming_is_kept_warm(rcd, provider, clock):
    with claude(rcd, provider, "1d").messages.create(**chat_body("anthropic"), stream=True):
        assert len(clock.wait(1e6)) == 11


def test_it_stops_after_one_failure(rcd, provider, clock):
    say(claude(rcd, provider, "1h"))
    assert clock.wait(5 * MINUTE) == [270]
    provider.rules["refuses"] = ["max_tokens"]
    with pytest.warns(CacheWarning, match="status 400"):
        assert len(clock.wait(1e6)) == 1 and len(provider.counts) == 2


def test_it_stops_when_the_provider_is_gone(rcd, provider, clock):
    say(claude(rcd, provider, "1h"))
    provider.__exit__()
    with pytest.warns(CacheWarning, match="ConnectError"):
        assert (clock.wait(5 * MINUTE), clock.timers) == ([], {})


def test_it_stops_when_the_client_is_closed_during_a_renewal(rcd, provider, clock):
    llm = claude(rcd, provider, "1h")
    say(llm)
    provider.answer = lambda api, body: llm.close() or "ok"
    assert (clock.wait(5 * MINUTE), clock.timers) == ([270], {})


def test_a_cache_that_is_free_to_write_is_left_alone(rcd, provider, clock):
    llm = rcd.wrap(sdk_for("openai-chat", provider.url), keep_warm="1h")
    for turn in range(2):
        llm.chat.completions.create(**chat_body("openai-chat", turn))
    assert clock.timers == {}


def test_it_stops_when_the_cache_was_lost_anyway(rcd, provider, clock):
    say(claude(rcd, provider, "1h"))
    provider.cache.clear()
    assert clock.wait(1e6) == [270]


def test_it_stops_when_a_renewal_is_answered_at_length(rcd, provider, clock, monkeypatch):
    say(claude(rcd, provider, "1h"))
    usage = provider._usage
    monkeypatch.setattr(provider, "_usage", lambda api, taken, _: usage(api, taken, 500))
    assert clock.wait(1e6) == [270]


def test_nothing_is_sent_after_a_sleep_or_where_nothing_was_cached(rcd, provider, clock):
    say(claude(rcd, provider, "1h"))
    provider.now += 6 * MINUTE
    assert clock.wait(1e6) == []
    provider.minimum = 1e6
    say(claude(rcd, provider, "1h"))
    assert clock.wait(1e6) == []


def test_the_next_request_takes_over_but_a_side_request_does_not(rcd, provider, clock):
    session, tools = unique(), [{"name": "read", "input_schema": {"type": "object"}}]
    say(claude(rcd, provider, "6m", session), tools=tools)
    clock.wait(MINUTE)
    llm = claude(rcd, provider, "6m", session)
    say(llm, 1, tools=tools)
    clock.wait(MINUTE)
    say(llm, system="Write a title.")
    assert clock.wait(1e6) == [210]
    assert provider.requests[-1]["messages"] == provider.requests[1]["messages"]


def test_renewals_are_counted_and_are_no_turns(rcd, provider, clock, monkeypatch):
    def record_usage(chat, request, report, keep_warm=False):
        recorded.append((report["usage"]["cache_read_input_tokens"], keep_warm))
        return sessions.record_usage(chat, request, report, keep_warm=keep_warm)

    session, recorded = unique(), []
    monkeypatch.setattr(exchange, "record_usage", record_usage)
    say(claude(rcd, provider, "15m", session))
    clock.wait(1e6)
    stats = rcd.session(session).stats()
    assert (stats["turns"], stats["cache_read"]) == (1, 0)
    assert recorded == [(0, False)] + [(provider.counts[0][1], True)] * 3


@pytest.mark.parametrize("closed", ["the wrapped client", "rcd's client", "nothing"])
def test_its_end_frees_the_request(rcd, provider, clock, closed):
    llm = claude(rcd, provider, "1h")
    say(llm)
    kept = weakref.ref(next(iter(clock.timers)).__self__)
    if closed == "nothing":
        clock.wait(1e6)
    else:
        (llm if closed == "the wrapped client" else rcd).close()
    assert (clock.timers, kept()) == ({}, None)


@pytest.mark.parametrize(("limit", "value"), [("KEPT_REQUESTS", 2), ("KEPT_BYTES", 50_000)])
def test_the_oldest_request_makes_room(rcd, provider, clock, monkeypatch, limit, value):
    monkeypatch.setattr(warming, limit, value)
    for topic in ("apples", "pears", "plums"):
        say(claude(rcd, provider, "6m"), topic=topic)
    assert len(clock.wait(1e6)) == 2 and "apples" not in str(provider.requests[3:])


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ("anthropic", {"tool_choice": {"type": "any"}}),
        ("anthropic", {"output_config": {"format": {"type": "json_schema"}}}),
        ("anthropic", {"thread": {"type": "create"}}),
        ("openai-responses", {"conversation": "conv_1"}),
        ("openai-responses", {"background": True}),
        ("openai-chat", {"reasoning": {"effort": "high"}}),
        ("bedrock-converse", {"additionalModelRequestFields": {"thinking": {"type": "enabled"}}}),
    ],
)
def test_a_request_that_cannot_be_repeated_harmlessly_is_not(api, fields):
    route = ApiRoute(api, PATHS[api])
    assert renewal(route, chat_body(api))
    assert renewal(route, chat_body(api, **fields)) is None


@pytest.mark.parametrize("value", [True, -1, "", "30 minutes", "1e3", float("nan"), [30]])
def test_a_wrong_time_is_an_error(rcd, provider, value):
    with pytest.raises(BadRequest, match="keep_warm"):
        claude(rcd, provider, value)


@pytest.mark.parametrize("way", ["blocking", "async", "proxy"])
def test_by_the_real_clock(shared_daemon, provider, monkeypatch, way):
    async def talk():
        async with (
            shared_daemon.client(AsyncClient) as rcd,
            Proxy(rcd=shared_daemon.client(AsyncClient), **options) as proxy,
        ):
            if way == "proxy":
                llm = sdk_for("anthropic", proxy.add(provider.url), is_async=True)
            else:
                llm = rcd.wrap(sdk_for("anthropic", provider.url, way == "async"), **options)
            await ask(
                "anthropic", llm, chat_body("anthropic", topic=unique()), False, way != "blocking"
            )
            await asyncio.to_thread(wait_until, lambda: len(provider.counts) == 12)
            await asyncio.sleep(0.1)

    options = {"keep_warm": "1d"} | MARKERS
    monkeypatch.setattr(warming, "RENEW_AT", 0.00003)
    asyncio.run(talk())
    assert [body["max_tokens"] for body in provider.requests] == [50] + [0] * 11
    assert {headers["authorization"] for headers in provider.headers} == {"Bearer none"}
