"""Random conversations against a real daemon, and random bodies against the rewriter."""

import copy
import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_protocol.messages import pack
from tests.daemon.sessions.agent import (
    ANTHROPIC,
    APIS,
    OPENAI,
    Agent,
    body_of,
    lines,
    name,
    text_of,
    tool,
)
from tests.support.provider import Model

SEEDS = int(os.environ.get("CONVERSATIONS", 6))


class Conversation:
    """Changes at random, and knows from the documented rules when its prefix may break."""

    def __init__(self, daemon, api, seed):
        self.random = chance = random.Random(f"{api} {seed}")
        self.daemon = daemon
        takes, append = [(False, False), (True, False), (False, True)][seed % 3]
        self.revocable = takes or append
        self.agent = Agent(
            daemon.client(),
            api,
            model=Model(system_messages=takes),
            takes={"system_messages": takes},
            on_change="append" if append else "auto",
        )
        self.rules = [f"Rule {self.word()} {self.word()}." for _ in range(30)]
        self.minute = chance.choice([None, 0])
        self.tools = [tool(api, title) for title in ("read", "write", "edit")]
        self.latest = None  # the request that the next must extend, if there is one
        self.earlier = []  # the messages of earlier requests
        self.extensions = 0

    def word(self):
        return "".join(self.random.choices("abcdefgh", k=8))

    def add(self):
        self.rules.insert(self.random.randint(0, len(self.rules)), f"Also {self.word()}.")

    def remove(self):
        self.rules.pop(self.random.randrange(len(self.rules)))
        self.latest = self.latest if self.revocable else None

    def reword(self):
        self.remove()
        self.add()

    def tick(self):
        self.minute = (self.minute or 0) + 1

    def shuffle_tools(self):
        self.random.shuffle(self.tools)

    def side_request(self):
        agent = self.agent
        history = self.random.choice([agent.messages, [{"role": "user", "content": self.word()}]])
        agent.send(body_of(agent.api, prompt := f"Summarise {self.word()}.", history))
        assert agent.in_force() == lines(prompt)

    def kill(self):
        self.daemon.restart()

    def talk(self):
        self.agent.say(self.word())

    def use_tool(self):
        self.agent.use_tool(60)

    def branch(self):
        self.agent.messages = self.random.choice(self.earlier or [self.agent.messages])
        self.latest = None
        if self.random.random() < 0.7:
            self.talk()

    def compact(self):
        self.agent.messages = [
            {"role": "user", "content": self.word()},
            *self.agent.messages[1:][-2:],
        ]
        self.latest = None

    def step(self):
        chance, agent = self.random, self.agent
        edits = [
            self.add,
            self.remove,
            self.reword,
            self.tick,
            self.shuffle_tools,
            self.side_request,
        ]
        for edit in chance.choices(
            [*edits, self.kill], [6, 2, 2, 8, 3, 2, 0.3], k=chance.randint(0, 2)
        ):
            edit()
        moves = [self.talk, self.use_tool, None, self.branch, self.compact]
        if move := chance.choices(moves, [8, 8, 3, 2, 1])[0]:
            move()
        clock = [] if self.minute is None else [f"Current time: 09:{self.minute:02}"]
        agent.prompt, agent.fields["tools"] = "\n".join(self.rules + clock), list(self.tools)
        agent.send()  # the model refuses a body that is not valid for its API

        assert agent.in_force() == lines(agent.prompt)
        if self.latest:
            kept = text_of(agent.api, self.latest)
            if not move:  # a retry may replace its own last update
                kept = kept.rpartition("<system-update>")[0].rpartition("\n[")[0]
            assert agent.text.startswith(kept)
            self.extensions += 1
        self.latest = agent.sent[-1]
        self.earlier.append(agent.messages)


@pytest.mark.parametrize("api", APIS)
def test_random_conversations(daemon, api):
    for seed in range(SEEDS):
        conversation = Conversation(daemon, api, seed)
        for _ in range(40):
            conversation.step()
        assert conversation.extensions > 10


_WORDS = st.sampled_from(
    ["user", "system", "assistant", "tool", "text", "input_text", "tool_result", "1h", "", "a\n[X]"]
)
_KEYS = st.sampled_from(
    ["role", "content", "type", "text", "cache_control", "ttl", "name", "function", "caller", 7]
)
_JUNK = st.recursive(
    st.none() | st.integers(0, 2) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=8,
)
_PROMPTS = st.sampled_from(["A.", "A.\nB.", "A.\nToday: 2027-01-02", "Today: 2027-01-03", ""])
_MARKERS = {"cache_control": st.just({"ttl": "1h"}) | _JUNK}
_BLOCKS = st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "input_text"]), "text": _PROMPTS | _WORDS}, optional=_MARKERS
)
_CONTENT = (
    _PROMPTS
    | _WORDS
    | st.lists(_BLOCKS, max_size=3)
    | st.lists(_BLOCKS | _JUNK, max_size=2)
    | _JUNK
)
_ROLES = st.sampled_from(["user", "user", "system", "assistant", "tool"])
_MESSAGES = st.lists(
    st.fixed_dictionaries({"role": _ROLES, "content": _CONTENT}, optional=_MARKERS)
    | st.dictionaries(_KEYS, _JUNK, max_size=3),
    max_size=4,
)
_FIELDS = (
    "tools",
    "model",
    "cache_control",
    "prompt_cache_key",
    "prompt_cache_options",
    "max_tokens",
)
_BODIES = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(_FIELDS, _JUNK) | dict.fromkeys(("system", "instructions"), _CONTENT)
)


@settings(max_examples=50 * SEEDS)
@given(
    st.lists(st.tuples(_BODIES, _MESSAGES), min_size=1, max_size=3),
    st.sampled_from(APIS),
    st.booleans(),
)
def test_no_body_makes_the_rewriter_fail_or_touch_the_original(rcd, requests, api, known):
    chat, history = rcd.session(name(), tail="[X]", retention="long"), []
    for fields, messages in requests:
        history += messages
        body = fields | {"input" if api == "openai-responses" else "messages": history}
        before = copy.deepcopy(body)
        request = chat.prepare_request(
            body, api, known and (ANTHROPIC if api == "anthropic" else OPENAI)
        )
        assert pack(body) == pack(before)
        assert not request.skipped or request.body == body
