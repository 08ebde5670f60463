"""Prices, groups and periods."""

import time
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from pytest import approx

from rcd_client import BadRequest
from rcd_daemon.config import parse
from rcd_protocol.errors import BadFile
from tests.daemon.reports.shop import in_tokens

HOUR, DAY = 3600, 86_400
ANTHROPIC, OPENAI = "https://api.anthropic.com", "https://api.openai.com/v1"
LOCAL = "http://localhost:1/v1"


@pytest.fixture
def rcd(shops):
    return shops("local", config={"prices": []}).client


def turn(rcd, usage, model="gpt-5.5", url=OPENAI, session="s", **options):
    chat = rcd.session(session, **options)
    body = {"model": model, "messages": [{"role": "user", "content": f"At {time.time_ns()}"}]}
    request = chat.prepare_request(body, "openai-chat", url)
    if usage != "never":
        chat.record_usage(request, usage)
    return chat, request


def used(total, read=0, output=0):
    details = {"prompt_tokens_details": {"cached_tokens": read}}
    return {"prompt_tokens": total, "completion_tokens": output} | details


@pytest.mark.parametrize("hour", [0.25, 0.75, 2])
@pytest.mark.parametrize("total", [200_000, 272_000, 272_001])
def test_prices_are_the_librarys_at_every_size_and_hour(rcd, total, hour):
    rcd.now += hour * HOUR - rcd.now % DAY
    places = {
        "gpt-5.5": OPENAI,
        "claude-sonnet-4-5": ANTHROPIC,
        "deepseek-chat": "https://api.deepseek.com/v1",
        "deepseek-v4-pro": "https://api.deepseek.com/v1",
        "anthropic/claude-sonnet-4.5": "https://openrouter.ai/api/v1",
    }
    for model, url in places.items():
        turn(rcd, used(total, 5000, 700), model, url)
    usage = Usage(input_tokens=total, cache_read_tokens=5000, output_tokens=700)
    when = datetime.fromtimestamp(rcd.now, UTC)
    assert {group["name"]: group["spent"] for group in rcd.report(by="model")["groups"]} == {
        model: approx(
            float(
                calc_price(
                    usage, model, provider_api_url=url, genai_request_timestamp=when
                ).total_price
            )
        )
        for model, url in places.items()
    }


def test_output_reads_and_each_lifetime_of_writes_have_their_own_price(rcd):
    prices = {"input": 1, "read": 10, "write": 100, "long_write": 1000, "output": 10_000}
    rcd.restart({"prices": [in_tokens(), prices | {"models": ["claude-*"], "url": ANTHROPIC}]})
    usage = {"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 7}
    usage |= {"cache_creation": {"ephemeral_1h_input_tokens": 4}, "output_tokens": 5}
    turn(rcd, usage, "claude-sonnet-4-6", ANTHROPIC)
    assert rcd.report()["total"]["spent"] == approx(54_321e-6)


def test_writes_that_the_provider_calls_short_are_short_whatever_was_asked(shops):
    shop = shops("sonnet-4.6")
    body = shop.body(0, marks=("system",), ttl="1h")
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 70, "output_tokens": 1}
    for said, long in (({}, 70), ({"cache_creation": {"ephemeral_1h_input_tokens": 0}}, 0)):
        chat = shop.chat(long)
        chat.record_usage(chat.prepare_request(body, "anthropic", ANTHROPIC), usage | said)
        assert shop.report(sessions=[chat.name])["total"]["tokens"]["written_long"] == long


def test_what_has_no_price_or_no_usage_is_never_free(rcd):
    turn(rcd, used(1000, output=10), "deepseek-chat", LOCAL, agent="own machine")
    turn(rcd, used(1000, output=10), "claude-sonnet-4-6", LOCAL, agent="gateway")
    turn(rcd, None, agent="silent")
    turn(rcd, "never", agent="silent")
    turn(rcd, {"prompt_tokens": 1000}, agent="input only")
    report = rcd.report()
    groups = {group["name"]: group for group in report["groups"]}
    assert {name: (g["spent"] > 0, g["unpriced_turns"]) for name, g in groups.items()} == {
        "own machine": (False, 1),
        "gateway": (True, 0),
        "silent": (False, 2),
        "input only": (True, 0),
    }
    assert groups["own machine"]["unpriced_tokens"] == 1010 and groups["silent"]["unpriced_tokens"]
    assert groups["input only"]["turns_without_output"] == 1
    assert report["unpriced_models"] == ["deepseek-chat"]


def test_usage_that_is_recorded_again_replaces_the_first(rcd):
    chat, request = turn(rcd, used(10, output=1))
    for _ in range(2):
        chat.record_usage(request, used(300_000, 7, 50))
    tokens = {"plain": 299_993, "read": 7, "written": 0, "written_long": 0, "output": 50}
    for total in (rcd.report()["total"], rcd.report(sessions=["s"])["total"]):
        assert (total["turns"], total["tokens"]) == (1, tokens)


def test_groups_periods_and_lists_of_sessions(rcd):
    rcd.restart({"prices": [in_tokens()]})
    days = []
    for tokens, agent, model in ((1, "a", "x"), (10, "b", "x"), (100, None, "y")):
        rcd.now += 3 * DAY
        days.append(time.strftime("%F", time.localtime(rcd.now)))
        turn(rcd, used(tokens), model, session=f"s{tokens}", agent=agent)

    def spent(*args, **more):
        return [(g["name"], round(g["spent"])) for g in rcd.report(*args, **more)["groups"]]

    assert spent() == [("(no agent)", 100), ("b", 10), ("a", 1)]
    assert spent(by="model") == [("y", 100), ("x", 11)]
    assert spent(by="day") == list(zip(days, (1, 10, 100), strict=True))
    for since in ("4d", "96h", 4 * DAY, days[1]):
        assert spent(since, "session") == [("s100", 100), ("s10", 10)]
    assert spent(by="session", sessions={"s1", "s10", "absent"}) == [("s10", 10), ("s1", 1)]
    assert spent(sessions=[]) == []


def test_totals_outlive_their_sessions_but_not_for_ever(rcd):
    turn(rcd, used(1000), session="old", agent="a")
    spent = rcd.report()["total"]["spent"]
    rcd.now += 40 * DAY
    turn(rcd, used(3000), session="new", agent="a")
    rcd.restart()
    assert [row["session"] for row in rcd.list_sessions()] == ["new"]
    groups = rcd.report("all", "session")["groups"]
    assert [(g["name"], g["spent"]) for g in groups] == [
        ("new", approx(3 * spent)),
        ("(expired or forgotten)", approx(spent)),
    ]
    rcd.now += 370 * DAY
    turn(rcd, used(1000))
    assert rcd.report("all")["total"]["turns"] == 2


def test_a_long_lived_session_keeps_its_total_in_bounded_room(rcd):
    for _ in range(200):
        rcd.now += HOUR
        chat, _ = turn(rcd, used(1000))
    assert len(rcd.sessions._keeper.open("s").state.ledger) <= 16
    own, everyones = rcd.report("all", sessions=["s"])["total"], rcd.report("all")["total"]
    assert (own["turns"], own["spent"]) == (200, approx(everyones["spent"]))
    assert rcd.report("24h", sessions=["s"])["total"]["turns"] in range(16, 26)
    chat.reset()
    assert [rcd.report("all", sessions=s)["total"]["turns"] for s in (["s"], None)] == [0, 200]


def test_the_sums_leave_room_for_sessions(rcd):
    rcd.restart({"sessions": {"max_megabytes": 0.5}})
    for number in range(700):
        rcd.now += HOUR
        turn(rcd, used(1000), session=f"s{number}", agent=f"{number:0900}")
    assert len(rcd.list_sessions()) > 20
    assert (
        50 < rcd.report("all")["total"]["turns"] < 700 and rcd.report("20h")["total"]["turns"] == 21
    )


@pytest.mark.parametrize("since", ["", "soon", "7", "-1d", "7 days", -5, float("nan"), [1]])
def test_a_bad_period_is_named(rcd, since):
    with pytest.raises(BadRequest, match="since"):
        rcd.report(since)


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"prices": [{"input": 1}]}, "needs an output price"),
        ({"prices": [{"input": -1, "output": 1}]}, "input must be dollars"),
        ({"prices": {"input": 1}}, "list of tables"),
        ({"agents": [{"volatile": "stock"}]}, "volatile must be a list"),
        ({"agents": [{"volatle": []}]}, "has no 'volatle'"),
    ],
)
def test_a_bad_table_is_named(tables, words):
    with pytest.raises(BadFile, match=words):
        parse(tables)


def test_an_agents_options_add_up_and_the_callers_win():
    tables = [{"volatile": ["a"], "trust_user": True}, {"name": "x", "volatile": ["b"]}]
    config = parse({"agents": tables})
    given = {"volatile": ["c"], "trust_user": False}
    assert config.options_of("x", given) == {"volatile": ["a", "b", "c"], "trust_user": False}
    assert config.options_of("y", {}) == tables[0]
