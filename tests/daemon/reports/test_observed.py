"""What rcd only observed stays apart from what it changed, and every table adds up."""

import pytest
from pytest import approx

from rcd_daemon.sessions.money import books
from rcd_daemon.sessions.money.columns import OBSERVED
from rcd_protocol.methods.sessions import GROUPINGS
from tests.benchmarks.scenarios import RULES

MARKED = {"marks": ("system", "last")}
DAY = 86_400


def talk(shop, session, turns, pause=20, ticks=True, marks=MARKED["marks"], **options):
    shop.options = {"agent": "wren", "trust_user": True} | options
    for turn in range(turns):
        clock = f"Current time: 09:{turn:02}\n" * ticks
        shop.send(turn, f"{session}.\n{clock}{RULES}", session, marks=marks)
        shop.wait(pause)


def test_an_agents_observed_turns_have_a_row_of_their_own(shops):
    shop = shops("sonnet-4.6")
    talk(shop, "trial", 6, observe=True)
    trial = shop.total
    talk(shop, "real", 8)
    real = shop.report(sessions=[shop.chat("real").name])["total"]
    assert trial["would_save"] > 0 and real["without_rcd"] > real["spent"]
    assert (trial["observed_turns"], trial["observed_spent"]) == (6, approx(trial["spent"]))
    assert (real["observed_turns"], real["observed_spent"], real["would_save"]) == (0, 0, 0)
    for group, alone in zip(shop.report()["groups"], (trial, real), strict=True):
        assert group.pop("tokens") == alone.pop("tokens")
        assert group == approx(alone | {"name": "wren"})


@pytest.mark.parametrize("by", GROUPINGS)
def test_what_is_avoidable_is_the_sum_of_each_tables_rows(shops, by):
    shop = shops("sonnet-4.6")
    talk(shop, "trial", 6, observe=True)
    talk(shop, "paused", 20, pause=400, ticks=False, agent="finch")
    talk(shop, "gone", 9, pause=400, ticks=False, agent="finch")
    shop.chat("gone").forget()
    shop.wait(DAY)
    # In these two, rcd's marker or a longer life for the cache would have lost money.
    talk(shop, "lone", 1, marks=(), observe=True, agent="lark")
    talk(shop, "brief", 2, ticks=False, agent="finch")
    report = shop.report(by=by)
    total = report["total"]["avoidable"]
    for table, field in (
        ("groups", "avoidable"),
        ("days", "avoidable"),
        ("causes", "avoidable_cost"),
    ):
        amounts = [row[field] for row in report[table]]
        assert min(amounts) >= 0 and sum(amounts) == approx(total), table
    causes = {cause["cause"]: cause for cause in report["causes"]}
    [warming] = (piece for piece in report["advice"] if piece["cause"] == "idle")
    assert causes["idle"]["avoidable_cost"] == approx(warming["saves"])
    assert total == approx(causes["system"]["cost"] + warming["saves"])


def as_in_0_2(patch):
    """Its sums did not say which turns were observed."""
    sums_of = books.sums_of

    def unmarked(turn):
        return {
            line: {name: n for name, n in counts.items() if not name.startswith(OBSERVED)}
            for line, counts in sums_of(turn).items()
        }

    patch.setattr(books, "sums_of", unmarked)


def test_sums_that_do_not_mark_observed_turns_are_reported_whole(shops, monkeypatch):
    old, new = shops("sonnet-4.6"), shops("sonnet-4.6")
    talk(new, "trial", 6, observe=True)
    with monkeypatch.context() as patch:
        as_in_0_2(patch)
        talk(old, "trial", 6, observe=True)
    [group] = old.report()["groups"]
    assert group["would_save"] > 0 and group["avoidable"] > 0
    assert group == new.report()["groups"][0] | {"observed_turns": 0, "observed_spent": 0}


def test_a_turn_that_is_answered_after_an_upgrade_is_counted_once(shops, monkeypatch):
    shop = shops("sonnet-4.6", observe=True)
    with monkeypatch.context() as patch:
        as_in_0_2(patch)
        request = shop.chat().prepare_request(shop.body(0), "anthropic", shop.endpoint.url)
    shop.chat().record_usage(request, {"input_tokens": 700, "output_tokens": 1})
    [group] = shop.report()["groups"]
    assert (group["turns"], group["spent"], group["unpriced_turns"]) == (1, approx(700), 0)
