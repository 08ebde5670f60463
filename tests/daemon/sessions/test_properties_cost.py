"""Never dearer: over a conversation, the bill is at most 2% above the host's own."""

import random
from datetime import datetime

import pytest

from tests.benchmarks.scenarios import RULES, prose
from tests.daemon.sessions import judging
from tests.daemon.sessions.judging import every_endpoint, told
from tests.daemon.sessions.stories import Story
from tests.support.endpoints import ENDPOINTS, Habits, Said, spell
from tests.support.judge import Judge

clients, seeds = judging.clients, judging.seeds

TURNS = 20


def assert_at_most(times, judge):
    assert judge.bill <= times * judge.bare_bill, f"dearer: {judge.bill / judge.bare_bill:.3f}x"


@every_endpoint
@pytest.mark.parametrize("trust", [False, True], ids=["default", "trusted"])
def test_no_conversation_is_dearer(clients, seeds, endpoint, trust):
    for seed in seeds(2):
        judge = Judge(clients, trust_user=trust)
        with told(Story(seed)) as story:
            story.play(judge, endpoint, TURNS)
            assert_at_most(1.02, judge)


def assert_not_dearer_with_pauses(direct, endpoint, seed):
    judge, chance = Judge([direct]), random.Random(seed)
    pauses = chance.choice([[5, 5, 5, 400], [5, 2000, 4000], [400], [4000]])
    with told(Story(seed)) as story:
        story.now = datetime.fromtimestamp(direct.now)
        story.send(judge, endpoint)
        for _ in range(TURNS):
            judge.wait(chance.choice(pauses))
            story.now = max(story.now, datetime.fromtimestamp(direct.now))
            story.step(judge, endpoint)
        assert_at_most(1.02, judge)


@every_endpoint
def test_no_conversation_with_pauses_is_dearer(direct, seeds, endpoint):
    for seed in seeds(2):
        assert_not_dearer_with_pauses(direct, endpoint, seed)


def long_run(name, *numbers):
    return [(name, f"test_no_conversation_with_pauses_is_dearer[{name}] {n}") for n in numbers]


HARD_STORIES = {
    "a second bet after a pause": [*long_run("sonnet-4.6", 2, 6, 9), *long_run("bedrock", 5)],
    "reads that win nothing": [*long_run("sonnet-5.6", 12, 20), *long_run("sonnet-4.6", 23)],
    "bets on the prompt alone": [*long_run("sonnet-4.6", 25, 26), *long_run("haiku-4.5", 20)],
    "a history that looks new": [
        *long_run("sonnet-5.6", 9),
        *long_run("sonnet-4.6", 22),
        *long_run("bedrock", 34),
    ],
    "updates where nothing is cached": [("sonnet-4.6", "a sonnet-4.6 91")],
    "side requests": [("bedrock", "a bedrock 88")],
    "requests that shrink": [("sonnet-4.6", "b sonnet-4.6 178")],
    "sizes near the minimum": [*long_run("sonnet-4.6", 16), ("sonnet-4.6", "b sonnet-4.6 143")],
    "a tail without which nothing is cached": [("haiku-4.5", "b haiku-4.5 40")],
    "a prompt that comes back": [("sonnet-4.6", "b sonnet-4.6 226")],
    "cuts that move before the host's marker": [("sonnet-4.6", "last sonnet-4.6 168")],
    "a refused request": [("sonnet-5.6", "end sonnet-5.6 93")],
}


@pytest.mark.parametrize(
    ("name", "seed"),
    [pytest.param(*story, id=kind) for kind, stories in HARD_STORIES.items() for story in stories],
)
def test_nor_is_a_story_that_is_hard_on_markers(direct, name, seed):
    assert_not_dearer_with_pauses(direct, ENDPOINTS[name], seed)


@every_endpoint
def test_many_conversations_of_one_host_are_not_dearer(clients, seeds, endpoint):
    """Without rcd they would share their rules and tools in the cache."""
    for seed in seeds(1):
        judge = Judge(clients)
        for n in range(8):
            story = Story(f"{seed} person {n}", host=seed)
            story.own = [f"The customer is {story.word()}."]
            story.play(judge, endpoint, story.chance.randint(1, 4), session=n)
        with told(story):
            assert_at_most(1.02, judge)


@every_endpoint
def test_one_shots_that_share_nothing_stop_buying_writes(clients, seeds, endpoint):
    judge = Judge(clients)
    for seed in seeds(TURNS):
        story = Story(seed)
        story.habits = Habits()
        story.send(judge, endpoint, session=seed)
    assert_at_most(1.05, judge)


@every_endpoint
def test_a_clock_no_longer_costs_the_prefix(clients, seeds, endpoint):
    """The bound above would also hold if rcd did nothing."""
    for seed in seeds(1):
        judge = Judge(clients)
        with told(Story(seed, {"clock": 1})) as story:
            story.wordy, story.clock_first = 400, True
            story.play(judge, endpoint, TURNS)
            assert_at_most(0.6, judge)


@every_endpoint
@pytest.mark.parametrize(
    ("turns_a_prompt", "pause", "habits"),
    [
        (2, 7200, Habits()),
        (TURNS, 7200, Habits()),
        (TURNS, 400, Habits(marks=("system",), ttl="1h")),
    ],
)
def test_no_cache_is_paid_for_that_every_pause_outlasts(
    direct, endpoint, turns_a_prompt, pause, habits
):
    judge, history = Judge([direct]), []
    for turn in range(TURNS):
        history.append(Said("user", prose(("question", turn), 10)))
        found = prose(("found", turn // turns_a_prompt), 30)
        prompt = f"{RULES}\n\n<documents>\n{found}\n</documents>"
        judge.send(endpoint, spell(endpoint, prompt, history, {}, habits))
        history.append(Said("assistant", prose(("answer", turn), 10)))
        judge.wait(pause)
    assert_at_most(1.02, judge)
