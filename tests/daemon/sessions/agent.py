"""A host that holds a conversation in any of the three APIs, and a model's reading of it."""

import copy
import json
import os
import re
import uuid
from collections import Counter
from zlib import crc32

from tests.support import reader
from tests.support.provider import Model
from tests.support.provider_rules import Refusal, flatten, units

APIS = ("openai-chat", "openai-responses", "anthropic")
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"

PROMPT = "You are a careful coding agent.\n\n## Rules\n" + "\n".join(
    f"- Rule {n}: keep module number {n} tidy, tested and documented." for n in range(40)
)


# Long enough to tell one conversation from another.
PLAN = "\n\n## Plan mode\nDo not modify files."
TASK = (
    "Tidy the project. Start with the modules that have no tests, and write down what each is for. "
    "Then remove what nothing calls, and run the tests after each step. Tell me when you are done, "
    "and say what you left."
)


def name():
    return f"test-{uuid.uuid4().hex}"


def tool(api, title, description="Does a thing.", properties=None):
    schema = {"type": "object", "properties": properties or {"path": {"type": "string"}}}
    named = {"name": title, "description": description}
    if api == "anthropic":
        return named | {"input_schema": schema}
    function = named | {"parameters": schema}
    return {"type": "function"} | ({"function": function} if api == "openai-chat" else function)


def tool_round(api, call, result):
    if api == "openai-chat":
        calls = [{"id": call, "type": "function", "function": {"name": "read", "arguments": "{}"}}]
        return [
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": call, "content": result},
        ]
    if api == "openai-responses":
        return [
            {"type": "function_call", "call_id": call, "name": "read", "arguments": "{}"},
            {"type": "function_call_output", "call_id": call, "output": result},
        ]
    use = {"type": "tool_use", "id": call, "name": "read", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": call, "content": result}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]


def body_of(api, prompt, messages, **fields):
    body = {"model": "claude-sonnet-4-6" if api == "anthropic" else "local"} | fields
    if api == "openai-chat":
        system = [{"role": "system", "content": prompt}] if prompt is not None else []
        return body | {"messages": [*system, *messages]}
    keys = ("system", "messages") if api == "anthropic" else ("instructions", "input")
    return body | ({keys[0]: prompt} if prompt is not None else {}) | {keys[1]: list(messages)}


def system_of(api, body):
    if api == "openai-chat":
        content = body["messages"][0]["content"]
    else:
        content = body["system" if api == "anthropic" else "instructions"]
    texts = [content] if isinstance(content, str) else [block["text"] for block in content]
    return "".join(text if text.endswith("\n") else text + "\n" for text in texts[:-1]) + texts[-1]


def text_of(api, body):
    return "".join(flatten(api, body))


def own_endpoint(api):
    """Each test's own, since a shared daemon learns from all the traffic to an endpoint."""
    test = crc32(os.environ.get("PYTEST_CURRENT_TEST", "").encode())
    return f"{ANTHROPIC if api == 'anthropic' else 'http://localhost:1'}/{test}/v1"


class Agent:
    """Sends its requests through a session to a strict model, as a real host would."""

    def __init__(self, rcd, api="openai-chat", endpoint=None, model=None, session=None, **options):
        self.api, self.model = api, model or Model()
        self.endpoint = endpoint or own_endpoint(api)
        self.chat = rcd.session(session or name(), **options)
        self.prompt, self.fields, self.headers = PROMPT, {}, None
        self.messages = [{"role": "user", "content": TASK}]
        self.sent = []
        self._count = 0

    @property
    def body(self):
        return body_of(self.api, self.prompt, self.messages, **self.fields)

    def send(self, body=None, **options):
        body = body or self.body
        untouched = copy.deepcopy(body)
        for last_try in (False, True):
            self.request = self.chat.prepare_request(
                body, self.api, self.endpoint, self.headers, **options
            )
            assert json.dumps(body) == json.dumps(untouched)
            try:
                usage = self.model.usage(self.api, self.request.body, self.request.headers)
                break
            except Refusal as refusal:
                retry = self.chat.record_error(
                    self.request, refusal.status, json.dumps(refusal.body)
                )
                if last_try or not retry:
                    raise
        self.turn = self.chat.record_usage(self.request, usage)
        self.sent.append(self.request.body)
        return self.request.body

    def say(self, text=None):
        self._count += 1
        self.messages = [
            *self.messages,
            {"role": "assistant", "content": f"Done with step {self._count}. " * 10},
            {"role": "user", "content": text or f"Now do step {self._count + 1}."},
        ]
        return self

    def use_tool(self, size=800):
        self._count += 1
        result = (f"line {self._count} of a file\n" * size)[:size]
        self.messages = self.messages + tool_round(self.api, f"call_{self._count}", result)
        return self

    @property
    def system(self):
        return system_of(self.api, self.sent[-1])

    @property
    def text(self):
        return text_of(self.api, self.sent[-1])

    def extended(self, earlier=-2):
        return self.text.startswith(text_of(self.api, self.sent[earlier]))

    @property
    def reading(self):
        return reader.read(self.api, self.sent[-1])

    @property
    def channels(self):
        return [update.channel for update in self.reading.updates]

    def in_force(self):
        return lines(self.reading.prompt)

    def misses(self):
        return [
            miss
            for miss in self.chat.explain()["misses"]
            if miss["cause"] not in ("cold", "unshared")
        ]


_UPDATE = re.compile(r"<system-update(-\d+|)>\n.*?\n</system-update\1>", re.DOTALL)


def updates_in(api, body):
    texts = (block.get("text", "") for _, _, block in units(api, body))
    return [found[0] for text in texts for found in _UPDATE.finditer(text)]


def lines(text):
    return Counter(line for line in text.split("\n") if line.strip())


def in_force(system, updates):
    """The lines that a model is left with, having read the updates by their words alone."""
    return lines(reader.apply(system, *updates))


def skills_block(numbers):
    skills = "".join(
        f"  <skill>\n    <name>skill-{n}</name>\n    <description>Does thing {n}.</description>\n"
        f"    <location>/skills/skill-{n}/SKILL.md</location>\n  </skill>\n"
        for n in numbers
    )
    return f"<available_skills>\n{skills}</available_skills>"


def trusted(rcd, *args, **options):
    return Agent(rcd, *args, trust_user=True, **options)
