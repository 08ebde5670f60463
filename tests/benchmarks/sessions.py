"""Sessions."""

import asyncio
import itertools
import json
import math
import subprocess
import sys
from datetime import datetime, timedelta
from functools import partial

import httpx2
from openai import OpenAI

from rcd_client import AsyncClient
from tests.benchmarks.bench import RCD_COMMAND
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
from tests.support import reader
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
        clock = datetime.now() + timedelta(seconds=call)
        prompt = PROMPT + "".join(f"\n- Habit {n}: explain what you changed." for n in range(200))
        prompt += f"\nCurrent time: {clock:%Y-%m-%d %H:%M:%S}" if self._changing else ""
        # Every twentieth call goes back, so that the size stays near the stated one.
        extra = [tool_round(self.api, f"more_{n}", "ok") for n in range(call % 20)]
        messages = [
            {"role": "user", "content": "Tidy up."},
            *itertools.chain(*self._rounds, *extra),
        ]
        self.body = body_of(self.api, prompt, messages, tools=self._tools)

    def prepare(self, chat):
        return lambda: chat.prepare_request(self.body, self.api, self.endpoint)


def against_dumps(what, via, talk, ours, target=None, call="prepare_request"):
    times = race(ours, timer(lambda: json.dumps(talk.body), talk.advance), rounds=11)
    size = len(json.dumps(talk.body)) // 1000
    return Row(f"{call}, {size:,} KB, {what}", via, times[0], "json.dumps", times[1], target)


def rows():
    with Daemon() as daemon, asyncio.Runner() as runner:
        rcd = daemon.start().client()
        yield from _turns(daemon, runner)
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
            request = chat.prepare_request(
                talk.body | {"messages": talk.body["messages"][:end]}, talk.api, talk.endpoint
            )
        # A fresh pin drops the updates, and would leave nothing to measure.
        assert len(reader.read(talk.api, request.body).updates) > len(messages) // 4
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

        yield from _other_calls(daemon, runner)
        yield from _wrapped(rcd)


class Continuing:
    """A conversation that only grows. Where it would go back, a new session takes it up."""

    def __init__(self, rcd, size):
        self.talk, self._rcd = Conversation("openai-chat", size, 3400, changing=True), rcd
        tokens = len(json.dumps(self.talk.body)) // 4
        self.usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": tokens}}
        self.name, self._length = None, math.inf

    def advance(self):
        self.talk.advance()
        if len(self.talk.body["messages"]) < self._length:
            self.name = name()
            self.turn()
            self.talk.advance()
        self._length = len(self.talk.body["messages"])

    def turn(self):
        chat = self._rcd.session(self.name)
        chat.record_usage(self.talk.prepare(chat)(), self.usage)

    async def async_turn(self, rcd):
        chat = rcd.session(self.name)
        await chat.record_usage(await self.talk.prepare(chat)(), self.usage)


def _turns(daemon, runner):
    """`prepare_request` and `record_usage`, with a clock in the prompt."""
    rcd, later = daemon.client(), daemon.client(AsyncClient)
    for size, target in ((20_000, 0.2), (400_000, 1.2)):
        for via in ("Client", "AsyncClient"):
            run = Continuing(rcd, size)
            ours = timer(run.turn, run.advance)
            if via == "AsyncClient":
                ours = async_timer(runner, partial(run.async_turn, later), run.advance)
            body = Conversation("openai-chat", size, 3400, changing=True)
            yield against_dumps("a clock changes", via, body, ours, target, "A whole turn")
    runner.run(later.close())
    # What a turn would take if rcd read nothing, decided nothing and kept no books.
    chat, body = rcd.session(name()), Conversation("openai-chat", 20_000, 3400, changing=True)
    ours = timer(lambda: (chat.enable(), chat.enable()), body.advance)
    yield against_dumps("and no other work", "Client", body, ours, call="Two commits")


def _other_calls(daemon, runner):
    """They have no peer, so each stands beside a round trip that does nothing."""
    rcd, later, session = daemon.client(), daemon.client(AsyncClient), name()
    talk, numbers = Conversation("openai-chat", 20_000, 3400), itertools.count()
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}}
    for _ in range(10):
        talk.advance()
        request = rcd.session(session).prepare_request(talk.body, talk.api)

    def calls(client):
        chat = client.session(session)
        return {
            "record_usage": lambda: chat.record_usage(request, usage),
            "record_error": lambda: chat.record_error(request, 400, "unrelated"),
            "stats, 10 turns": chat.stats,
            "explain, 10 turns": chat.explain,
        }

    with daemon.raw() as raw:
        on_wire = partial(raw.call, session=session)
        raw_calls = (
            partial(on_wire, "record_usage", request=request.id, usage=usage),
            partial(on_wire, "record_error", request=request.id, status=400, text="unrelated"),
            partial(on_wire, "session_stats"),
            partial(on_wire, "explain_session"),
        )
        cases = {
            what: (call, calls(later)[what], raw_call)
            for (what, call), raw_call in zip(calls(rcd).items(), raw_calls, strict=True)
        }
        freezers = (
            rcd.freeze_system,
            later.freeze_system,
            lambda session, prompt: raw.call("freeze_system", session=session, prompt=prompt),
        )
        for size, changes in itertools.product((4000, 40_000, 400_000), (False, True)):
            prompt = "".join(f"- Habit {n}: explain what you changed.\n" for n in range(size // 39))

            def freeze(how, session, prompt=prompt, changes=changes):
                return how(session, f"{prompt}- Rule {next(numbers)}" if changes else prompt)

            what = f"freeze_system, {size // 1000} KB, {'changed' if changes else 'unchanged'}"
            cases[what] = [partial(freeze, how, name()) for how in freezers]
        empty = timer(partial(raw.call, "secret_keys", files=[]))
        for what, (sync, awaited, wire) in cases.items():
            *times, theirs = race(timer(sync), async_timer(runner, awaited), timer(wire), empty)
            for via, ours in zip(("Client", "AsyncClient", "raw RPC"), times, strict=True):
                yield Row(what, via, ours, "an empty round trip", theirs)
    runner.run(later.close())

    def program(*command):
        return timer(partial(subprocess.run, command, env=daemon.env, capture_output=True))

    for command in ("sessions", "sessions show", "explain", "guard"):
        args = [*command.split(), *[session] * (command != "sessions"), "--json"]
        ours, theirs = race(program(RCD_COMMAND, *args), program(sys.executable, "-c", "pass"))
        yield Row(f"rcd {command} --json", "CLI", ours, "python -c pass", theirs)


def _wrapped(rcd):
    """A whole call of the SDK, to a transport that answers at once."""
    reply = {"choices": [], "usage": {"prompt_tokens": 1000}}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply))
    bare = OpenAI(
        api_key="none",
        base_url="http://127.0.0.1/v1",
        http_client=httpx2.Client(transport=transport),
    )
    for size in (20_000, 400_000, 4_000_000):
        talk = Conversation("openai-chat", size, 3400)

        def create(sdk, talk=talk):
            return timer(lambda: sdk.chat.completions.create(**talk.body), talk.advance)

        ours, theirs = race(create(rcd.session(name()).wrap(bare)), create(bare), rounds=5)
        what = f"A model call of {len(json.dumps(talk.body)) // 1000:,} KB, with no model"
        yield Row(what, "wrap", ours, "the bare openai SDK", theirs, 2 / 3)
