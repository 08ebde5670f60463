"""A memory that grows or slides, through rcd and through Pydantic AI's `on_change="append"`.

One real Pydantic AI agent makes both sets of requests: 8 KB of rules, a clock, a memory that gains
a fact each turn, and 1 KB from the user. For rcd it is a plain agent, and rcd has default options.
"""

import json
import os

from pydantic_ai import Agent
from pydantic_ai.capabilities import Caching
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.benchmarks.scenarios import TURNS, clock, notes, prose
from tests.support.daemon import Daemon
from tests.support.endpoints import ENDPOINTS
from tests.support.judge import Judge
from tests.support.provider import Provider

HEADER = (
    "\n| Tokens not read from the cache | Endpoint | Bare | rcd | Pydantic AI | rcd has fewer |\n"
    "|---|---|--:|--:|--:|---|"
)
RULES = "You are Wren, a helper for a small shop.\n\n## Rules\n" + prose("rules", 58, "- ")
MEMORIES = {"Memory grows": lambda t: range(t + 1), "Memory slides": lambda t: range(t, t + 20)}


def _model(endpoint, url):
    if endpoint.api == "anthropic":
        return AnthropicModel(
            endpoint.model, provider=AnthropicProvider(base_url=url, api_key="none")
        )
    kind = OpenAIChatModel if endpoint.api == "openai-chat" else OpenAIResponsesModel
    return kind(endpoint.model, provider=OpenAIProvider(base_url=f"{url}/v1", api_key="none"))


def _run(endpoint, memory, size, append):
    """The provider, after the agent's conversation with it."""
    with Provider(**endpoint.terms, size=size) as provider:
        capabilities = [Caching()] * append
        agent = Agent(_model(endpoint, provider.url), instructions=RULES, capabilities=capabilities)
        state, history = {}, []
        for name in ("clock", "memory"):
            register = agent.instructions(name=name, on_change="append" if append else "rewrite")
            register(_getter(state, name))
        for turn in range(TURNS):
            state["clock"] = f"Current time: {clock(turn):%Y-%m-%d %H:%M}"
            state["memory"] = f"<memory>\n{notes(memory(turn))}\n</memory>"
            history = agent.run_sync(
                prose(("user", turn), 7), message_history=history
            ).all_messages()
            told = json.dumps(provider.requests[-1])
            assert state["clock"] in told and notes(memory(turn)[-1:])[2:] in told
    return provider


def _getter(state, name):
    return lambda: state[name]


def _not_read(provider):
    return sum(written + uncached for _, written, uncached in provider.counts)


def rows(size):
    os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
    yield HEADER
    for title, memory in MEMORIES.items():
        for name in ("sonnet-4.6", "sonnet-5.6", "gpt-5.4", "gpt-5.6-responses"):
            endpoint = ENDPOINTS[name]
            with Daemon() as daemon:
                judge = Judge([daemon.start().client()], terms={"size": size})
                for body in _run(endpoint, memory, size, append=False).requests:
                    judge.send(endpoint, body, headers={})
            ours, bare = map(_not_read, judge.providers(endpoint))
            theirs = _not_read(_run(endpoint, memory, size, append=True))
            verdict = "yes" if ours < theirs else "**no**"
            yield f"| {title} | {name} | {bare:,} | {ours:,} | {theirs:,} | {verdict} |"
