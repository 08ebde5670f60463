"""If the provider would take the host's request, the caller gets an answer."""

import pytest

from tests.daemon.sessions import judging
from tests.daemon.sessions.judging import told
from tests.daemon.sessions.stories import Story, instructions
from tests.support.endpoints import ENDPOINTS, Calls, signed
from tests.support.judge import Judge

clients, seeds = judging.clients, judging.seeds

RATES = {"clock": 1, "add": 0.3, "add_tool": 0.15, "drop_tool": 0.15}
CLAUDES = {name: ENDPOINTS[name] for name in ("sonnet-5.6", "sonnet-4.6")}
each_claude = pytest.mark.parametrize("endpoint", CLAUDES.values(), ids=list(CLAUDES))
SURPRISES = [
    ("gpt-5.4", {"refuses": ["prompt_cache_key"]}),
    ("gpt-6.2", {"refuses": ["prompt_cache_breakpoint", "prompt_cache_options", "tool_choice"]}),
    ("gpt-5.6-responses", {"refuses": ["prompt_cache_key", "additional_tools", "tool_choice"]}),
    ("gpt-5.4", {"system_messages": False}),
    ("sonnet-5.6", {"system_messages": False}),
    ("sonnet-5.6", {"refuses": ["tool_addition", "tool_removal", "defer_loading"]}),
    ("sonnet-4.6", {"refuses": ["cache_control"]}),
    ("bedrock", {"refuses": ["cachePoint"]}),
]


@pytest.mark.parametrize(("name", "terms"), SURPRISES)
@pytest.mark.parametrize("dialect", ["openai", None], ids=["named", "unnamed"])
def test_an_endpoint_that_takes_less_than_its_profile_says(rcd, daemon, name, terms, dialect):
    judge = Judge([rcd], instructions=instructions, terms=terms | {"dialect": dialect})
    story = Story(f"surprise {name}", RATES)
    story.habits, story.headers, story.wordy = story.habits._replace(marks=()), {}, 400
    story.play(judge, ENDPOINTS[name], 24)
    assert 1 <= len(judge.refusals) <= 5  # it learns


@each_claude
@pytest.mark.parametrize("trust", [False, True], ids=["default", "trusted"])
def test_nothing_follows_the_results_while_a_server_tool_is_open(clients, seeds, endpoint, trust):
    for seed in seeds(2):
        judge = Judge(clients, trust_user=trust)
        with told(Story(seed, RATES)) as story:
            story.wordy = 400
            story.play(judge, endpoint, 5)
            for kind in story.chance.sample(list(RATES), 2):
                story.change(kind)
            story.history = [*story.history, Calls({"toolu_9": "12"}, server_tool="srvtoolu_1")]
            story.send(judge, endpoint)
            assert not judge.refusals


@each_claude
def test_a_deferred_tool_gets_no_marker(clients, seeds, endpoint):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    for seed in seeds(2):
        judge, story = Judge(clients), Story(seed, RATES)
        story.habits = story.habits._replace(marks=())
        for _ in range(8):
            body = story.body(endpoint)
            body["tools"] = [search, *(tool | {"defer_loading": True} for tool in body["tools"])]
            assert not judge.send(endpoint, body, headers={}).refusals
            story.change(story.chance.choice([*RATES, "edit"]))
            story.talk()


@each_claude
@pytest.mark.parametrize("joins_at", [0, 3])
@pytest.mark.parametrize("volatile", [[], ["memory"]], ids=["default", "volatile"])
def test_thinking_stays_bound_to_its_prefix(clients, seeds, endpoint, joins_at, volatile):
    """The host changes nothing that is signed, so without rcd every request would be taken."""
    for seed in seeds(2):
        judge = Judge(clients, terms={"bind_thinking": True}, volatile=volatile)
        with told(Story(seed, {"memory": 0, "clock": 0})) as story:
            story.frames["memory"] = "<memory>", "</memory>"
            story.habits = story.habits._replace(blocks=True)
            ours = bare = story.history
            for turn in range(10):
                story.history = bare
                sent = bare_body = story.body(endpoint)
                story.history = ours
                if turn >= joins_at:
                    sent = judge.send(endpoint, story.body(endpoint), bare=bare_body).sent
                story.talk() if story.chance.random() < 0.5 else story.use_tools()
                thought, *rest = story.history[len(ours) :]
                ours = [*ours, signed(thought, sent), *rest]
                bare = [*bare, signed(thought, bare_body), *rest]
            assert not judge.refusals
