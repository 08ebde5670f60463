"""How much a conversation can lose on markers, and how it comes back from a loss."""

import itertools

import pytest

from rcd_client import Session
from tests.benchmarks.scenarios import prose
from tests.support.endpoints import ENDPOINTS, Habits, Said, spell
from tests.support.judge import Judge

CLAUDE = ENDPOINTS["sonnet-4.6"]
SOON, LATE = 5, 400
RULES = "\n".join(prose(("rule", n), 1) for n in range(300))


def play(direct, pauses, prompt=lambda turn: RULES, habits=Habits()):  # noqa: B008 (immutable)
    """A long prompt and short messages, so that the bill grows as slowly as it can."""
    judge, history = Judge([direct]), []
    for turn, pause in enumerate([0, *pauses]):
        judge.wait(pause)
        history.append(Said("user", prose(("question", judge.name, turn), 1)))
        judge.send(CLAUDE, spell(CLAUDE, f"{judge.name}\n{prompt(turn)}", history, {}, habits))
        history.append(Said("assistant", prose(("answer", turn), 1)))
    return judge


def shares_read(judge):
    return [counts[0] / sum(counts) for counts in judge.providers(CLAUDE)[0].counts]


@pytest.fixture(params=["with usage", "without usage"])
def either_way(request, monkeypatch):
    if request.param == "without usage":
        monkeypatch.setattr(Session, "record_usage", lambda *_: None)


@pytest.mark.parametrize("start", list(itertools.product([SOON, LATE], repeat=4)), ids=str)
def test_the_loss_is_bounded_after_every_request(direct, start):
    judge = play(direct, [*start, *[LATE, SOON] * 10])
    ours, bare = (provider.costs for provider in judge.providers(CLAUDE))
    for n in range(1, len(bare) + 1):
        to_come = max(20 - n, 0) * min(bare)
        assert sum(ours[:n]) - sum(bare[:n]) <= 0.02 * (sum(bare[:n]) + to_come)


def test_pauses_that_come_just_after_each_bet_cost_no_more(direct, either_way):
    judge = play(direct, [LATE, SOON] * 20)
    assert judge.bill <= 1.02 * judge.bare_bill


def test_a_part_of_the_prompt_wins_back_a_lost_first_bet(direct, either_way):
    shares = shares_read(play(direct, [LATE, *[SOON] * 6]))
    assert 0.2 < shares[3] < 0.5 and min(shares[4:]) > 0.95


def test_so_it_does_where_the_end_of_the_prompt_keeps_changing(direct, either_way):
    judge = play(direct, [SOON] * 8, lambda turn: f"{RULES}\nBalance: {turn}")
    assert min(shares_read(judge)[3:]) > 0.9


def test_and_behind_a_clock(direct, either_way):
    judge = play(direct, [LATE, *[SOON] * 8], lambda turn: f"Current time: 09:{turn:02}\n{RULES}")
    assert min(shares_read(judge)[6:]) > 0.9


def test_winnings_pay_for_writing_again_after_a_pause(direct, either_way):
    assert shares_read(play(direct, [SOON, SOON, LATE, SOON]))[-1] > 0.95


def test_what_the_pin_saves_the_hosts_marker_is_won_too(direct, either_way):
    def prompt(turn):
        return f"Current time: 09:{turn:02}\n{RULES}"

    judge = play(direct, [LATE, *[SOON] * 12], prompt, Habits(marks=("system",)))
    assert [plain for _, _, plain in judge.providers(CLAUDE)[0].counts[4:]] == [0] * 10


def test_a_conversation_that_has_yet_to_go_on_holds_back_no_other_in_its_session(direct):
    judge = Judge([direct])
    for person in ("Ann", "Bob"):
        judge.send(CLAUDE, spell(CLAUDE, f"{person}\n{RULES}", [Said("user", person)]))
    assert [plain for _, _, plain in judge.providers(CLAUDE)[0].counts] == [0, 0]


def test_requests_too_short_to_cache_lose_nothing(direct, either_way):
    judge, history, haiku = Judge([direct]), [], ENDPOINTS["haiku-4.5"]
    for turn in range(12):
        history.append(Said("user", prose(("question", turn), 15)))
        judge.send(haiku, spell(haiku, "Be brief.", history))
        history.append(Said("assistant", "Yes."))
    counts = judge.providers(haiku)[0].counts
    assert counts[-1][0] and all(plain < 4096 for _, _, plain in counts)
