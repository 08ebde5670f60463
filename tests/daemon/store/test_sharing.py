"""Several daemons on one store behave as one would."""

import copy
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon.sessions.agent import PROMPT, Agent, lines
from tests.daemon.sessions.stories import Story
from tests.daemon.sessions.test_properties_private import OPENINGS, options, people
from tests.support.daemon import Daemon
from tests.support.endpoints import ENDPOINTS
from tests.support.judge import Judge
from tests.support.provider import Model
from tests.support.valkey import fleet, new_prefix, settings

any_session = pytest.mark.parametrize("session", ["shared", None])


@any_session
@pytest.mark.parametrize("name", ["gpt-5.6-responses", "sonnet-5.6", "bedrock", "local"])
def test_any_of_three_daemons_gives_the_bytes_that_one_would(join, shared_server, name, session):
    tables = settings(shared_server.url, new_prefix())
    one, three = [join({})], [join(tables) for _ in range(3)]
    cast, sent = [Story(f"{name} {n}", host=n // 2) for n in range(4)], []
    for clients in (one, three):
        stories = copy.deepcopy(cast)
        judge = Judge(random.Random(name).choices(clients, k=97), trust_user=True)
        for turn, story in itertools.product(range(8), stories):
            (story.step if turn else story.send)(judge, ENDPOINTS[name], session=session)
            for client in clients:
                client.now += 1
        sent.append([exchange.sent for exchange in judge.exchanges])
    assert sent[0] == sent[1]


def meanwhile(client, interrupt):
    """Runs `interrupt` between the client's next read and its commit."""
    store = client.sessions._keeper.store

    def commit(*args):
        del store.commit
        interrupt()
        return store.commit(*args)

    store.commit = commit


@any_session
@pytest.mark.parametrize("is_warm", [False, True], ids=["first", "repeated"])
@pytest.mark.parametrize("last", [0, 1])
def test_two_people_who_race_with_one_history_are_told_apart(join, tables, session, is_warm, last):
    endpoint, clients = ENDPOINTS["sonnet-5.6"], [join(tables), join(tables)]
    judges = [Judge([client], **options(True)) for client in clients]
    judges[1].name, stories = judges[0].name, people("race", OPENINGS["canned"], 2)
    for story in stories:
        story.own, story.rates = [f"The customer is {story.word()}."], {"retry": 0}
    if is_warm:
        stories[0].send(judges[0], endpoint, session=session)
    meanwhile(clients[0], lambda: stories[1].send(judges[1], endpoint, session=session))
    stories[0].send(judges[0], endpoint, session=session)
    assert len(judges[1].exchanges) == 1
    for n in (last, 1 - last):
        stories[n].step(judges[n], endpoint, session=session)  # the judge looks for a leak


def test_racing_requests_lose_no_update_and_no_turn(shared_server):
    def converse(n):
        agent = Agent(rcd := daemons[n % 3].client(), session="shared", trust_user=True)
        agent.messages = [{"role": "user", "content": f"Task {n}"}]
        for turn in range(12):
            agent.prompt += f"\nRule {n}.{turn}."
            agent.say().use_tool(3000).say().send()
            assert agent.in_force() == lines(agent.prompt)
            assert turn < 3 or agent.extended()
            assert rcd.freeze_system("shared", PROMPT + f"\n{n}.{turn}").changed
        return agent.chat

    with fleet(shared_server.url) as daemons, ThreadPoolExecutor(6) as pool:
        daemons[0].client().freeze_system("shared", PROMPT)
        stats = [*pool.map(converse, range(6))].pop().stats()
    assert sorted(turn["turn"] for turn in stats["per_turn"]) == list(range(1, 73))


@pytest.mark.parametrize("session", ["s", None])
def test_a_continuing_turn_takes_two_round_trips_and_sends_what_changed(join, server, session):
    agent = Agent(rcd := join(settings(server.url)))
    agent.chat = rcd.session(session)
    for turn in range(12):
        agent.prompt = f"Current time: 09:{turn:02}\n" + f"{PROMPT}\n" * 40
        with server.traffic() as seen:
            agent.say().send()  # which prepares it, and records its usage
        if turn > 3:
            assert seen["trips"] == 2 and agent.extended()
            assert seen["sent"] + seen["received"] < len(agent.prompt) / 4


@pytest.mark.parametrize("session", ["s", None])
def test_a_daemon_that_takes_over_reads_only_what_it_lacks(join, server, session):
    clients = [join(settings(server.url)) for _ in range(2)]
    agent = Agent(clients[0])
    for turn in range(12):
        agent.chat = clients[turn % 2].session(session)
        agent.prompt = f"Current time: 09:{turn:02}\n" + f"{PROMPT}\n" * 40
        with server.traffic() as seen:
            agent.say().send()
        if turn > 3:
            assert seen["trips"] == 3 and agent.extended()
            assert seen["sent"] + seen["received"] < len(agent.prompt) / 2


def test_what_one_daemon_learns_of_an_endpoint_serves_the_others(join, tables):
    first, second = join(tables), join(tables)
    model = Model(system_messages=False)
    agents = [
        Agent(rcd, "openai-chat", "https://api.openai.com/v1", model) for rcd in (first, second)
    ]
    for agent in agents:
        agent.fields = {"model": "gpt-5.4"}
        agent.prompt = f"Current time: 09:00\n{PROMPT * 3}"
        agent.use_tool(9000).say().send()
    refused = []
    for agent in agents:
        agent.prompt = f"Current time: 09:01\n{PROMPT * 3}"
        request = agent.chat.prepare_request(agent.say().body, agent.api, agent.endpoint)
        refused.append(request.body["messages"][-1]["role"] in ("system", "developer"))
        agent.send()
    assert refused == [True, False]


def test_a_report_covers_every_daemon(shared_server):
    def totals(clients, agent_name):
        agent = Agent(clients[0], "anthropic")
        for turn in range(6):
            agent.chat = clients[turn % len(clients)].session(agent_name, agent=agent_name)
            agent.prompt = f"Current time: 09:0{turn}\n{PROMPT * 3}"
            agent.say().send()
        agent.chat.forget()  # the sums outlive it
        [group] = (g for g in clients[0].report()["groups"] if g["name"] == agent_name)
        return group["spent"]

    with fleet(shared_server.url, 2) as daemons:
        spent = totals([daemon.client() for daemon in daemons], new_prefix())
    with Daemon() as daemon:
        assert spent == totals([daemon.start().client()], new_prefix()) > 0


def test_forget_reaches_every_daemon_and_leaves_no_text(join, server):
    first, second = join(settings(server.url)), join(settings(server.url))
    first.freeze_system("other", "Stays.")
    agent = Agent(first, session="s", trust_user=True)
    for n in range(3):
        agent.prompt += f"\nPRIVATE {n}"
        agent.use_tool(9000).say().send()
        first.freeze_system("s", agent.prompt)
    assert b"PRIVATE" in server.contents()
    assert second.session("s").forget()
    assert b"PRIVATE" not in server.contents()
    assert agent.chat.record_usage(agent.request, None) is None
    assert first.freeze_system("s", "New.") == ("New.", None, False)
    assert b"PRIVATE" not in server.contents()
    assert second.freeze_system("other", "Changed.").system == "Stays."


def test_prefixes_keep_data_apart(join, server):
    ours, theirs = (join(settings(server.url, prefix)) for prefix in ("team", ""))
    ours.freeze_system("s", "Ours.")
    assert not theirs.list_sessions() and theirs.freeze_system("s", "Theirs.").system == "Theirs."
    assert theirs.session("s").forget() and ours.freeze_system("s", "New.").system == "Ours."
    assert {key.partition(b"}")[0] for key in server.admin.keys("*")} == {b"rcd:{team", b"rcd:{-"}


def test_an_id_that_followed_a_fast_clock_never_brings_anothers_messages(join, tables):
    fast, slow = join(tables), join(tables)
    fast.now += 3600
    ann, bob = Agent(fast), Agent(slow)
    ann.chat, bob.chat = fast.session(None), slow.session(None)
    bob.messages = [{"role": "user", "content": "I am Bob."}]
    ann.send()
    other = join(tables)
    other.sessions, ann.chat = slow.sessions, other.session(None)
    ann.say().send()
    bob.send()
    slow.restart(tables)
    other.sessions = slow.sessions
    ann.say().send()
    assert ann.request.id == bob.request.id
    bob.say().send()
    assert bob.request.session != ann.request.session
