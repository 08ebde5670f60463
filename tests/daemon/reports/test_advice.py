"""Each kind of advice is followed, and must bring at least 80% of what it promised."""

import tomllib

import pytest

from tests.benchmarks.scenarios import RULES, prose
from tests.daemon.reports.shop import history

MARKED = {"marks": ("system", "last")}


def advised(shop, kind):
    (piece,) = shop.report()["advice"]
    assert piece["kind"] == kind
    assert piece["saves"] <= shop.total["avoidable"] * 1.05
    return piece


def keeps_its_promise(piece, before, after):
    # The upper bound keeps a promise of next to nothing from passing.
    assert 0.8 <= (before.bill - after.bill) / piece["saves"] <= 1.7
    assert piece["kind"] not in [later["kind"] for later in after.report()["advice"]]


def following(shops, kind, piece):
    """A shop that takes the advice as the proxy's user would, where the config file takes it."""
    if piece["config"]:
        assert tomllib.loads(piece["config"])["agents"] == [{"name": "wren"} | piece["options"]]
        return shops(kind, config=tomllib.loads(piece["config"]), agent="wren")
    return shops(kind, agent="wren", **piece["options"])


def a_section_changes(shop):
    for turn in range(20):
        shop.send(turn, f"You sell.\n\n## Stock\n{prose(('stock', turn), 3, '- ')}\n\n{RULES}")


def rules_are_added(shop):
    for turn in range(20):
        shop.send(turn, f"You sell.\n\n## Duties\n{prose('more', turn // 2 + 1, '- ')}\n\n{RULES}")


def a_profile_comes_first(shop):
    for name in range(12):
        profile = f"<customer>\n{prose(('who', name), 3)}\n</customer>"
        shop.send(0, f"You serve one customer.\n\n{profile}\n\n{RULES}", name)


@pytest.mark.parametrize("endpoint", ["local", "sonnet-4.6"])
@pytest.mark.parametrize(
    ("story", "kind", "options"),
    [
        (a_section_changes, "volatile", {"volatile": ["stock"]}),
        (rules_are_added, "trust_user", {"trust_user": True}),
        (a_profile_comes_first, "specific", {"specific": ["customer"]}),
    ],
)
def test_an_option(shops, endpoint, story, kind, options):
    story(before := shops(endpoint, agent="wren"))
    piece = advised(before, kind)
    assert piece["options"] == options and piece["agent"] == "wren"
    story(after := following(shops, endpoint, piece))
    keeps_its_promise(piece, before, after)


@pytest.mark.parametrize("endpoint", ["local", "gpt-5.4", "gpt-6.2", "sonnet-4.6"])
def test_moving_a_line_behind_the_shared_text(shops, endpoint):
    before, after = shops(endpoint), shops(endpoint)
    for name in range(12):
        before.send(0, f"You work for a larger agent.\nWorker id: {name}\n\n{RULES}", name)
        after.send(0, f"You work for a larger agent.\n\n{RULES}\nWorker id: {name}", name)
    piece = advised(before, "move")
    assert piece["text"].startswith("Line 2 ") and before.chat(11).stats()["avoidable"] > 2000
    keeps_its_promise(piece, before, after)


@pytest.mark.parametrize("endpoint", ["local", "gpt-6.2", "sonnet-4.6"])
def test_trimming_in_larger_steps(shops, endpoint):
    before, after, start = shops(endpoint), shops(endpoint), 0
    for turn in range(40):
        whole = history(turn)
        start += 12 * (len(whole) - start > 25)
        before.send(whole[-25:])
        after.send(whole[start:])
    keeps_its_promise(advised(before, "trim"), before, after)


def with_pauses(shop, pauses, warm_for=0, **habits):
    """Renews as the client does: at nine tenths of the lifetime, until the time is covered."""
    for turn, pause in enumerate(pauses):
        shop.send(turn, **habits)
        idle = 0
        while idle + 270 < pause and idle + 300 < warm_for:
            shop.wait(270)
            shop.renew()
            idle += 270
        shop.wait(pause - idle)


def test_retaining_longer(shops):
    pauses = [2000, 30, 3000, 2500, 30, 2000, 3000, 30]
    with_pauses(before := shops("sonnet-4.6", agent="wren"), pauses)
    piece = advised(before, "retention")
    with_pauses(after := following(shops, "sonnet-4.6", piece), pauses)
    keeps_its_promise(piece, before, after)


def test_a_host_with_its_own_markers_is_told_to_lengthen_them(shops):
    pauses = [2000, 30, 3000, 2500, 30, 2000, 3000, 30]
    with_pauses(before := shops("sonnet-4.6"), pauses, **MARKED)
    with_pauses(after := shops("sonnet-4.6"), pauses, **MARKED, ttl="1h")
    keeps_its_promise(advised(before, "marker_ttl"), before, after)


def test_keeping_warm(shops):
    pauses = [*[20] * 12, 400, *[20] * 6, 500, 20, 20, 100_000]
    with_pauses(before := shops("sonnet-4.6"), pauses)
    piece = advised(before, "keep_warm")
    assert piece["options"] == {"keep_warm": "15m"} and "--keep-warm 15m" in piece["text"]
    with_pauses(after := shops("sonnet-4.6"), pauses, warm_for=900)
    keeps_its_promise(piece, before, after)


@pytest.mark.parametrize("pause", [20, 50_000])
def test_a_longer_life_is_not_advised_where_it_would_not_pay(shops, pause):
    with_pauses(shop := shops("sonnet-4.6"), [20, 20, pause] * 3, **MARKED)
    assert (shop.report()["advice"], shop.total["avoidable"]) == ([], 0)


def test_an_observer_is_told_to_let_rcd_work(shops):
    before, after = shops("sonnet-4.6", observe=True), shops("sonnet-4.6")
    for turn in range(10):
        before.send(turn)
        after.send(turn)
    keeps_its_promise(advised(before, "observe"), before, after)


def test_a_change_that_the_next_conversation_must_cache_is_no_saving(shops):
    before, after = shops("local"), shops("local", trust_user=True)
    for shop in (before, after):
        for turn in range(12):
            shop.send(turn, "You sell.\n" + "Be kind.\n" * (turn > 9) + RULES)
        shop.send(0, f"You sell.\nBe kind.\n{RULES}", "next")
    keeps_its_promise(advised(before, "trust_user"), before, after)


def test_a_section_of_rules_is_never_called_volatile(shops):
    shop = shops("local")
    for turn in range(8):
        shop.send(turn, f"## Safety rules\n{prose(turn, 2, '- ')}\n\n{RULES}")
    assert shop.total["avoidable"] > 0 and shop.report()["advice"] == []


def test_advice_is_ranked_by_money(shops):
    shop = shops("local", agent="small")
    a_profile_comes_first(shop)
    shop.options["agent"] = "large"
    a_section_changes(shop)
    advice = shop.report()["advice"]
    assert [(p["agent"], p["cause"]) for p in advice] == [
        ("large", "system"),
        ("small", "unshared"),
    ]


def test_forgetting_a_session_erases_its_names_but_not_its_bill(shops, tmp_path):
    shop = shops("local")
    for turn in range(8):
        shop.send(turn, f"## Zqannsbasket\n{prose(turn, 3, '- ')}\n\n{RULES}", "zqann")
    assert advised(shop, "volatile")["options"] == {"volatile": ["zqannsbasket"]}
    total = shop.total
    shop.chat("zqann").forget()
    assert (shop.total, shop.report()["advice"]) == (total, [])
    assert not any(b"zqann" in path.read_bytes().lower() for path in tmp_path.glob("*/*"))


def test_a_model_without_a_price_gets_its_advice_in_tokens(shops):
    a_section_changes(priced := shops("local"))
    a_section_changes(unpriced := shops("local", config={"prices": []}))
    (piece,) = unpriced.report()["advice"]
    assert (piece["saves"], piece["saves_tokens"]) == (
        0,
        round(advised(priced, "volatile")["saves"]),
    )
