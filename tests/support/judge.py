"""Sends a host's requests through rcd, and holds each to the rules, from its bytes alone.

    judge = Judge([client, other_client], trust_user=True)  # they take turns
    judge.send(ENDPOINTS["sonnet-5.6"], body, person="Ann")
    assert judge.bill <= 1.02 * judge.bare_bill

Each request also goes, as the host wrote it, to a second provider, for the bare bill.
"""

import copy
import difflib
import itertools
import json
import re
import uuid
from collections import defaultdict
from typing import NamedTuple

from tests.support import reader
from tests.support.provider_rules import Refusal

RETRIES = 3
_TRACED = re.compile(r"zq[0-9a-z]+")  # words that tests plant, to see where they turn up
_REWRITTEN = {"messages", "input", "contents", "system", "instructions", "systemInstruction"}
_REWRITTEN |= {"tools", "toolConfig", "tool_choice", "cache_control"}
_CACHE_FIELDS = {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}


class Exchange(NamedTuple):
    endpoint: object
    person: str
    body: dict  # the host's
    sent: dict
    reading: reader.Reading
    refusals: list


class Relay:
    """Keeps the two bills. `terms` override each provider's, and `options` go to the sessions."""

    def __init__(self, clients, *, terms=None, **options):
        self.options = options
        self.name = f"judged-{uuid.uuid4().hex}"
        self._clients, self._turns = clients, itertools.cycle(clients)
        self._terms, self._providers, self._now = terms or {}, {}, 0

    def providers(self, endpoint):
        """The one behind rcd, and the bare one."""
        key = endpoint.url, endpoint.model
        if key not in self._providers:
            self._providers[key] = [endpoint.provider(**self._terms) for _ in range(2)]
        for provider in self._providers[key]:
            provider.now = self._now
        return self._providers[key]

    @property
    def bill(self):
        return sum(ours.bill for ours, _ in self._providers.values())

    @property
    def bare_bill(self):
        return sum(bare.bill for _, bare in self._providers.values())

    def wait(self, seconds):
        """Only for clients whose daemon's clock is their `now`."""
        self._now += seconds
        for client in self._clients:
            client.now += seconds

    def relay(self, endpoint, body, session="", headers=None, bare=None):
        """Returns the request that was answered, and the refusals before it.

        All go to one session unless `session` names another, or is None. `bare` is the body that
        the host would send without rcd, if that is another.
        """
        ours, theirs = self.providers(endpoint)
        theirs.usage(endpoint.api, bare or body, headers, endpoint.url)
        name = None if session is None else f"{self.name}-{session}"
        refusals = []
        for _ in range(RETRIES + 1):
            chat = next(self._turns).session(name, **self.options)
            request = chat.prepare_request(body, endpoint.api, endpoint.url, headers=headers)
            try:
                usage = ours.usage(endpoint.api, request.body, request.headers, endpoint.url)
            except Refusal as refusal:
                refusals.append(refusal)
                if chat.record_error(request, refusal.status, json.dumps(refusal.body)):
                    continue
                break
            chat.record_usage(request, usage)
            return request, refusals
        raise AssertionError(f"invalid: the host's request is taken, but rcd's got {refusals}")

    def is_oversize(self, endpoint):
        """Whether the latest request grew by more than 10% and 4,000 tokens."""
        ours, theirs = (sum(provider.counts[-1]) for provider in self.providers(endpoint))
        return ours - theirs > max(4000, theirs / 10)


class Judge(Relay):
    """`instructions(prompt)` gives the lines that are no facts. Without it, rank is not judged."""

    def __init__(self, clients, *, instructions=None, **options):
        super().__init__(clients, **options)
        self.instructions = instructions
        self.exchanges = []
        self._given = defaultdict(set)

    @property
    def updates(self):
        return [update for exchange in self.exchanges for update in exchange.reading.updates]

    @property
    def refusals(self):
        return [refusal for exchange in self.exchanges for refusal in exchange.refusals]

    def send(self, endpoint, body, *, person="", **where):
        written = copy.deepcopy(body)
        request, refusals = self.relay(endpoint, body, **where)
        assert json.dumps(body) == json.dumps(written), "the host's body was changed"
        assert not request.skipped, f"skipped: {request.skipped}"
        sent, host = copy.deepcopy(request.body), reader.as_written(endpoint.api, body)
        reading = reader.as_written(endpoint.api, sent)
        if reading.history != host.history:
            reading = reader.read(endpoint.api, sent, expected=host.prompt)
        else:  # whatever looks like an update is the host's own text
            reading = reading._replace(pin=reader.pin_of(endpoint.api, sent, host.prompt))
        exchange = Exchange(endpoint, person, written, sent, reading, refusals)
        self.exchanges.append(exchange)
        self._check_private(exchange)
        _check_faithful(exchange, host)
        _check_tools(exchange)
        self._check_rank(exchange)
        assert not self.is_oversize(endpoint), "oversize: the request grew too much"
        return exchange

    def _check_private(self, exchange):
        given = self._given[exchange.person, exchange.endpoint.url, exchange.endpoint.model]
        given.update(_TRACED.findall(json.dumps(exchange.body)))
        foreign = set(_TRACED.findall(json.dumps(exchange.sent))) - given
        assert not foreign, f"leak: the request of {exchange.person!r} holds {sorted(foreign)}"

    def _check_rank(self, exchange):
        trusted = self.options.get("trust_user")
        for update in exchange.reading.updates:
            assert update.channel != "stray", "rank: an update is not before the user's words"
            if update.channel == "system" or not self.instructions:
                continue
            before, after = self.instructions(update.before), self.instructions(update.after)
            if update.channel == "tool" or not trusted:
                allowed = before == after
            else:
                rest = iter(after)
                allowed = self.options.get("on_change") == "append" or all(
                    x in rest for x in before
                )
            assert allowed, f"rank: as {update.channel} text\n{_difference(before, after)}"


def _check_faithful(exchange, host):
    ours, theirs = exchange.reading.prompt.split("\n"), host.prompt.split("\n")
    assert ours == theirs, f"unfaithful: the prompt differs\n{_difference(theirs, ours)}"
    for ours, theirs in itertools.zip_longest(exchange.reading.history, host.history):
        assert ours == theirs, f"unfaithful: the message {theirs} became {ours}"
    for field in (exchange.body.keys() | exchange.sent.keys()) - _REWRITTEN:
        if field in exchange.body and field != "prompt_cache_options":
            assert exchange.sent.get(field) == exchange.body[field], f"unfaithful: {field} changed"
        else:
            assert field in _CACHE_FIELDS, f"unfaithful: {field} was added"


def _check_tools(exchange):
    api, body, sent = exchange.endpoint.api, exchange.body, exchange.sent
    ours, theirs = reader.callable_tools(api, sent), reader.callable_tools(api, body)
    assert ours == theirs, f"tools: the model may call {sorted(ours)}, the host's {sorted(theirs)}"
    assert reader.must_call(sent) == reader.must_call(body), "tools: the choice changed"


def _difference(old, new):
    return "\n".join(map(repr, difflib.unified_diff(old, new, lineterm="", n=1)))
