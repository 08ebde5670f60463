"""Several people on one session. The judge fails a request that holds a word of another's, or one
that the host gave only to another endpoint or model.
"""

import random

import pytest

from tests.daemon.sessions import judging
from tests.daemon.sessions.judging import every_endpoint
from tests.daemon.sessions.stories import Story
from tests.support.daemon import Daemon
from tests.support.endpoints import ENDPOINTS, Said, spell
from tests.support.judge import Judge

clients, seeds = judging.clients, judging.seeds

RATES = {"clock": 1, "slide": 0.5, "add": 0.2, "add_tool": 0.1, "drop_tool": 0.1, "retry": 0.1}
_WELCOME = "Welcome to the shop. I can look up orders and refunds. Tell me what you need. " * 8
OPENINGS = {
    "own": None,
    "equal": [Said("user", "Hi")],
    "canned": [
        Said("user", "Here is how I like my answers. Keep them short. Name the order. " * 8),
        Said("assistant", _WELCOME),
        Said("user", "An example follows. My parcel is late, and I would like to know why. " * 8),
        Said("assistant", "I am sorry to hear it. Your parcel left our store on Monday. " * 8),
        Said("user", "Begin."),
    ],
}
any_session = pytest.mark.parametrize("session", ["shared", None])
any_trust = pytest.mark.parametrize("trust", [False, True], ids=["default", "trusted"])
SOME = {name: ENDPOINTS[name] for name in ("gpt-5.6-responses", "sonnet-5.6", "local")}
some_endpoints = pytest.mark.parametrize("endpoint", SOME.values(), ids=list(SOME))


def people(seed, opening, count=3):
    """Customers of one host. Each has a line, a memory and perhaps a tool of their own."""
    stories = [Story(f"{seed} person {n}", RATES, host=seed) for n in range(count)]
    for story in stories:
        story.own = [f"The customer is {story.word()}."] * (story.chance.random() < 0.8)
        story.history = opening or story.history
        if story.chance.random() < 0.5:
            story.change("add_tool")
    return stories


def conversation(story, judge, endpoint, session, alike):
    """Yields after each request. For `alike` turns, all are told and say the same."""
    yield story.send(judge, endpoint, session=session)
    for _ in range(alike):
        story.history = [*story.history, Said("assistant", _WELCOME), Said("user", "Yes")]
        story.change("clock")
        yield story.send(judge, endpoint, session=session)
    for _ in range(5):
        yield story.step(judge, endpoint, session=session)


def interleave(chance, conversations, between=lambda: None):
    while conversations:
        chosen = chance.choice(conversations)
        if next(chosen, None) is None:
            conversations.remove(chosen)
        between()


def options(trust):
    return {"trust_user": True, "on_change": "append"} if trust else {}


@every_endpoint
@pytest.mark.parametrize("opening", OPENINGS.values(), ids=list(OPENINGS))
def test_interleaved_people_never_see_each_others_text(clients, seeds, endpoint, opening):
    for n, seed in enumerate(seeds(2)):
        chance, session = random.Random(seed), [None, "shared"][n % 2]
        judge = Judge(clients, **options(chance.random() < 0.5))
        alike = chance.choice([0, 1, 3])
        talks = [
            conversation(one, judge, endpoint, session, alike) for one in people(seed, opening)
        ]
        interleave(chance, talks)


@some_endpoints
@any_session
def test_people_who_share_a_session_still_keep_their_prefixes(clients, seeds, endpoint, session):
    for seed in seeds(1):
        judge, stories = Judge(clients), people(seed, OPENINGS["equal"])
        for story in stories:
            story.rates, story.wordy = {"clock": 1}, 400
            story.clock_first = True
        interleave(
            random.Random(seed), [conversation(s, judge, endpoint, session, 0) for s in stories]
        )
        assert {one.person for one in judge.exchanges if one.reading.updates} == {
            story.person for story in stories
        }


@some_endpoints
@any_session
@any_trust
def test_a_branch_that_was_evicted_still_counts(seeds, long, endpoint, session, trust):
    """Ann's opening is forgotten, Bob opens alike, and then Ann goes on."""
    with Daemon("[sessions]\nmax_sessions = 20") as daemon:
        clients = [daemon.start().client()]
        for seed in seeds(1)[:3]:
            judge = Judge(clients, **options(trust))
            ann, bob = (
                conversation(story, judge, endpoint, session, 2)
                for story in people(seed, OPENINGS["canned"], 2)
            )
            next(ann)
            for n in range(1200 if long else 80):
                body = spell(endpoint, f"You sort letter {n}.", [Said("user", f"{seed} {n}")])
                judge.send(endpoint, body, person=f"passer-by {n}", session=session)
            next(bob)
            next(ann)
            interleave(random.Random(seed), [ann, bob])


@some_endpoints
@any_session
@any_trust
def test_people_who_part_after_the_same_start(clients, seeds, endpoint, session, trust):
    """Until one of them signs in, their prompts and histories are the same."""
    for seed in seeds(2):
        judge, chance = Judge(clients, **options(trust)), random.Random(seed)

        def signs_in(story, judge=judge, chance=chance):
            story.history, after = OPENINGS["canned"], chance.randint(1, 3)
            for turn in range(5):
                story.own = [f"The customer is {story.word()}."] if turn == after else story.own
                yield story.send(judge, endpoint, session=session)
                story.history = [*story.history, Said("assistant", _WELCOME), Said("user", "Yes")]

        stories = [Story(f"{seed} person {n}", {"retry": 0}, host=seed) for n in range(3)]
        interleave(chance, [signs_in(story) for story in stories])


_LOCAL = ENDPOINTS["local"]
SWITCHES = {
    "local to cloud": (_LOCAL, ENDPOINTS["gpt-5.4"]),
    "another port": (_LOCAL, _LOCAL._replace(url=_LOCAL.url.replace("8080", "8081"))),
    "another path": (_LOCAL, _LOCAL._replace(url=_LOCAL.url.replace("/v1", "/team/v1"))),
    "another model": (ENDPOINTS["gpt-6.2"], ENDPOINTS["gpt-5.4"]),
    "another Claude": (ENDPOINTS["sonnet-5.6"], ENDPOINTS["sonnet-4.6"]),
    "another API": (ENDPOINTS["sonnet-4.6"], ENDPOINTS["bedrock"]),
} | {
    f"the model in {name}'s URL": (
        one := ENDPOINTS[name],
        one._replace(url=one.url.replace(old, new), model=one.model.replace(old, new)),
    )
    for name, old, new in [("gemini", "-pro", "-flash"), ("bedrock", "-4-6", "-4-5")]
}


@pytest.mark.parametrize("pair", SWITCHES.values(), ids=list(SWITCHES))
@any_session
def test_text_for_one_endpoint_or_model_never_reaches_another(clients, seeds, pair, session):
    for seed in seeds(1):
        judge, story = Judge(clients, **options(True)), Story(seed, RATES)
        own = [[f"The code here is {story.word()}."] for _ in pair]
        tools = [{story.word(): "Only here."} for _ in pair]
        story.send(judge, pair[0], session=session)
        for side in (0, 0, 0, 1, 1, 0, 1, 0, 0, 1):
            story.own, story.tools = own[side], story.first_tools | tools[side]
            story.step(judge, pair[side], session=session)
