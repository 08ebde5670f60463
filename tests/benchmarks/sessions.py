"""Sessions."""

import asyncio
import itertools
import json

from rcd_client import AsyncClient
from tests.benchmarks.harness import Row, async_timer, race, timer
from tests.daemon.sessions.agent import (
    ANTHROPIC,
    APIS,
    OPENAI,
    PROMPT,
    body_of,
    name,
    tool,
    tool_round,
)
from tests.support.daemon import Daemon

SOURCE = 'def load(path):\n    """Read the "settings" file."""\n    return json.loads(read(path))\n'


class Conversation:
    """Grows by one tool round a call, around a size. `changing` puts the time in its prompt."""

    def __init__(self, api, size, result_size, changing=False):
        self.api, self._changing = api, changing
        self.endpoint = ANTHROPIC if api == "anthropic" else OPENAI
        self._rounds = [
            tool_round(api, f"call_{n}", (f"# {n}\n" + SOURCE * 1000)[:result_size])
            for n in range(size // (result_size + 350) + 1)
        ]
        self._tools = [tool(api, f"tool_{n}", "Does a thing. " * 20) for n in range(12)]
        self._calls = itertools.count()
        self.advance()

    def advance(self):
        call = next(self._calls)
        prompt = PROMPT + "".join(f"\n- Habit {n}: explain what you changed." for n in range(200))
        prompt += f"\nCurrent time: {call}" if self._changing else ""
        # Every twentieth call goes back, so that the size stays near the stated one.
        extra = [tool_round(self.api, f"more_{n}", "ok") for n in range(call % 20)]
        messages = [
            {"role": "user", "content": "Tidy up."},
            *itertools.chain(*self._rounds, *extra),
        ]
        self.body = body_of(self.api, prompt, messages, tools=self._tools)

    def prepare(self, chat):
        return lambda: chat.prepare_request(self.body, self.api, self.endpoint)


def against_dumps(what, via, talk, ours, target=None):
    times = race(ours, timer(lambda: json.dumps(talk.body), talk.advance), rounds=11)
    size = len(json.dumps(talk.body)) // 1000
    return Row(
        f"prepare_request, {size:,} KB, {what}", via, times[0], "json.dumps", times[1], target
    )


def rows():
    with Daemon() as daemon, asyncio.Runner() as runner:
        rcd = daemon.start().client()
        cases = [(api, 400_000, 3400, False, 0.5) for api in APIS]
        cases += [
            ("openai-chat", 400_000, 3400, True, 0.5),
            ("openai-chat", 400_000, 300, False, 0.5),
            ("openai-chat", 400_000, 40_000, False, 0.5),
            ("openai-chat", 20_000, 3400, False, None),
            ("openai-chat", 4_000_000, 3400, False, None),
        ]
        for api, size, result_size, changing, target in cases:
            talk = Conversation(api, size, result_size, changing)
            what = f"{api}, {result_size:,} B results" + ", changing prompt" * changing
            ours = timer(talk.prepare(rcd.session(name())), talk.advance)
            yield against_dumps(what, "Client", talk, ours, target)

        talk, chat = Conversation("openai-chat", 400_000, 3400, changing=True), rcd.session(name())
        messages = talk.body["messages"]
        for end in range(2, len(messages), 2):
            talk.advance()
            chat.prepare_request(
                talk.body | {"messages": talk.body["messages"][:end]}, talk.api, talk.endpoint
            )
        ours = timer(talk.prepare(chat), talk.advance)
        yield against_dumps("an update after every result", "Client", talk, ours, 0.5)

        talk = Conversation("openai-chat", 400_000, 3400)
        ours = timer(lambda: talk.prepare(rcd.session(name()))(), talk.advance)
        yield against_dumps("first of a session", "Client", talk, ours, 0.5)

        client = daemon.client(AsyncClient)
        ours = async_timer(runner, talk.prepare(client.session(name())), talk.advance)
        yield against_dumps("openai-chat", "AsyncClient", talk, ours, 0.5)
        runner.run(client.close())

        with daemon.raw() as raw:
            args = {"session": name(), "api": talk.api, "edits": True}
            ours = timer(lambda: raw.call("prepare_request", body=talk.body, **args), talk.advance)
            yield against_dumps("openai-chat", "raw RPC", talk, ours)

        chat, prompt, calls = rcd.session(name()), PROMPT * 15, itertools.count()
        request = chat.prepare_request(talk.body, talk.api)
        usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}}
        others = {
            "freeze_system, 40 KB, unchanged": lambda: rcd.freeze_system("a", prompt),
            "freeze_system, 40 KB, changed": lambda: rcd.freeze_system(
                "b", f"{prompt}\n{next(calls)}"
            ),
            "record_usage": lambda: chat.record_usage(request, usage),
            "stats": chat.stats,
        }
        for what, call in others.items():
            ours, theirs = race(timer(call), timer(rcd.status))
            yield Row(what, "Client", ours, "a status call", theirs)
