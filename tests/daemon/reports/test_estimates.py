"""`spent` and `without_rcd`, against the bills of simulated providers."""

import random

import pytest
from pytest import approx

from tests.benchmarks import scenarios
from tests.benchmarks.scenarios import RULES, prose
from tests.daemon.reports.shop import history
from tests.support.endpoints import Said

KINDS = ("gpt-5.4", "gpt-6.2", "sonnet-5.6", "bedrock")
MARKED = {"marks": ("system", "last")}


def holds(shop, within=0.1):
    total = shop.total
    assert total["spent"] == approx(shop.bill, rel=1e-6)
    assert total["without_rcd"] == approx(shop.bare_bill, rel=within)
    return total


def play(shop, title):
    for request in list(scenarios.requests(scenarios.SCENARIOS[title], shop.endpoint))[:9]:
        sent, _ = shop.relay(shop.endpoint, request.body, request.conversation, {})
        yield request.body, sent


@pytest.mark.parametrize("title", scenarios.SCENARIOS)
@pytest.mark.parametrize("kind", KINDS)
def test_both_bills_are_right_and_an_observer_foretells_the_saving(shops, kind, title):
    shop, observer = shops(kind), shops(kind, observe=True)
    list(play(shop, title))
    holds(shop)
    assert all(sent.body is body and not sent.headers for body, sent in play(observer, title))
    seen = observer.total
    assert seen["spent"] == seen["without_rcd"] == approx(shop.bare_bill, rel=1e-6)
    assert seen["would_save"] == approx(shop.bare_bill - shop.bill, abs=0.1 * shop.bare_bill)
    assert "provider" not in [cause["cause"] for cause in observer.report()["causes"]]


@pytest.mark.parametrize("kind", ["local", "gemini", "sonnet-4.6"])
@pytest.mark.parametrize("seed", range(3))
def test_conversations_that_pause_branch_and_change_their_prompts(shops, kind, seed):
    chance, shop = random.Random(seed), shops(kind, trust_user=True, terms={"lifetime": 300})
    talks = {name: history(0, name) for name in "abc"}
    notes, habits = [prose("first")], MARKED if kind == "sonnet-4.6" else {}
    for number in range(30):
        name, event = chance.choice("aaabc"), chance.random()
        if event < 0.2:
            notes.append(prose((seed, number)))
        elif event < 0.3:
            talks[name] = [*talks[name][: -3 if talks[name][1:] else 0], Said("user", str(number))]
        shop.wait(chance.choice([1, 1, 1, 20, 20, 100, 400]))
        shop.send(talks[name], f"{RULES}\n\n## Notes\n" + "\n".join(notes), name, **habits)
        talks[name] = [*talks[name], *history(1, (seed, number))[1:]]
    holds(shop)


@pytest.mark.parametrize(("kind", "habits"), [("gpt-5.4", {}), ("sonnet-4.6", MARKED)])
def test_where_rcd_has_nothing_to_do_it_claims_nothing(shops, kind, habits):
    shop = shops(kind)
    for turn in range(8):
        for session in "ab":
            shop.send(turn, session=session, **habits)
    total = holds(shop, within=0.002)
    assert shop.bill == shop.bare_bill and total["avoidable"] == 0
    assert shop.report()["advice"] == []


def test_text_that_the_first_messages_share_is_not_put_down_to_rcd(shops):
    shop = shops("local")
    for number in range(6):
        shop.send([Said("user", f"{prose('a contract', 300)}\nQuestion {number}?")], session=number)
    holds(shop, within=1e-6)


def test_a_cache_that_the_provider_lost_would_have_been_lost_without_rcd(shops):
    shop = shops("local")
    for turn in range(10):
        for provider in shop.providers(shop.endpoint) if turn % 3 == 2 else ():
            provider.cache.clear()
        shop.send(turn, f"{RULES}\n\n<memory>\n{scenarios.notes(range(turn + 1))}\n</memory>")
    holds(shop, within=0.03)


def test_a_write_that_nobody_reads_is_a_loss(shops):
    shop = shops("sonnet-4.6")
    shop.send(0)
    total = holds(shop, within=1e-6)
    assert total["spent"] > 1.2 * total["without_rcd"]


@pytest.mark.parametrize("comes_back", [False, True])
def test_keeping_warm_counts_against_rcd(shops, comes_back):
    shop = shops("sonnet-4.6")
    shop.send(0, **MARKED)
    for _ in range(2):
        shop.wait(270)
        shop.renew()
    if comes_back:
        shop.send(1, **MARKED)
    total = holds(shop, within=0.01)
    assert (total["spent"] < total["without_rcd"]) == comes_back


def test_long_retention_is_credited_to_rcd_and_charged_at_its_own_price(shops):
    shop = shops("sonnet-4.6", retention="long")
    for turn in range(4):
        shop.send(turn)
        shop.wait(1000)
    tokens = holds(shop, within=0.01)["tokens"]
    assert tokens["written_long"] > 0 == tokens["written"]


def test_a_request_that_failed_left_nothing_in_either_cache(shops):
    shop = shops("sonnet-4.6")
    for turn in range(4):
        prompt = f"{RULES}\n\n<memory>\n{scenarios.notes(range(turn + 1))}\n</memory>"
        body = shop.body(turn, prompt, **MARKED)
        request = shop.chat().prepare_request(body, "anthropic", shop.endpoint.url)
        shop.chat().record_error(request, 529, "Overloaded")
        shop.send(turn, prompt, **MARKED)
    assert [holds(shop, 0.03)[key] for key in ("turns", "unpriced_turns")] == [4, 0]


def test_many_conversations_with_one_opening_do_not_push_each_other_out(shops):
    shop = shops("sonnet-4.6")
    for turn in range(3):
        for name in range(30):
            said = [Said("user", "Hello"), *history(turn + 1, name)[1:]]
            shop.send(said, f"{RULES}\nYou serve customer {name}.", name, marks=("system",))
    holds(shop, within=0.03)


@pytest.mark.parametrize("observe", [False, True])
def test_a_turn_that_goes_on_reads_the_store_once(shops, monkeypatch, observe):
    shop = shops("sonnet-5.6", observe=observe)
    prompts = [f"{RULES}\n\n<memory>\n{scenarios.notes(range(n + 1))}\n</memory>" for n in range(6)]
    shop.send(0, prompts[0], **MARKED)
    for name in ("notes", "turn", "tallies"):
        monkeypatch.delattr(type(shop.client.sessions._keeper.store), name)
    for turn, prompt in enumerate(prompts[1:], 1):
        shop.send(turn, prompt, **MARKED)
    assert shop.chat().stats(last=0)["turns"] == 6


def test_an_observer_promises_no_sharing_across_the_hosts_own_cache_keys(shops):
    shop, observer = shops("gpt-6.2"), shops("gpt-6.2", observe=True)
    for each in (shop, observer):
        for name in "abcdef":
            each.relay(each.endpoint, each.body(0, seed=name) | {"prompt_cache_key": name}, name)
    assert observer.total["would_save"] == approx(shop.bare_bill - shop.bill, abs=0.02 * shop.bill)
