"""The input bill on simulated caches: bare, through rcd, and the floor.

A bill is in plain input tokens (o200k), with each endpoint's prices for reads and writes. At the
floor, each line is paid for once. Real agents' requests come from the folder in AGENT_RECORDINGS.
The second table needs Pydantic AI. After it stands the report that the README shows.
"""

import functools
import importlib.util
import re
from collections import Counter
from typing import NamedTuple

from tests.benchmarks import scenarios
from tests.benchmarks.harness import Skip
from tests.benchmarks.recordings import recordings
from tests.support.daemon import Daemon
from tests.support.endpoints import ENDPOINTS
from tests.support.judge import Relay
from tests.support.provider_caches import longest_prefix
from tests.support.provider_rules import has_breakpoints
from tests.support.provider_units import read
from tests.support.vocabularies import true_count

HEADER = (
    "| What | Endpoint | Bare | rcd | Floor | rcd / bare | rcd / floor | Faults |\n"
    "|---|---|--:|--:|--:|--:|--:|---|"
)
KINDS = ("gpt-5.4", "gpt-6.2", "gpt-5.6-responses", "sonnet-5.6", "sonnet-4.6")
KINDS += ("bedrock", "gemini", "local-responses")
REPORTED = ("opencode", "codex", "aider")


@functools.cache
def _lines(text):
    return re.findall(r"[^\n]+\n*|\n+", text)


_line_tokens = functools.cache(lambda line: true_count(line, "o200k_base"))


@functools.cache
def tokens(text):
    return sum(map(_line_tokens, _lines(text)))


class Bill(NamedTuple):
    bare: float
    rcd: float
    floor: float
    faults: Counter


def floor(requests):
    """A line is new if neither its conversation's previous request nor any prompt held it."""
    bill, previous, heads, ideal = 0, {}, Counter(), {}
    for endpoint, body, conversation, kind, _ in requests:
        units = read(endpoint.api, body)
        now = _bag(units)
        new = now - (previous.get((conversation, kind), Counter()) | heads)
        previous[conversation, kind] = now
        heads |= _bag(u for u in units if u.role in ("tool definition", "system", "developer"))
        total = sum(tokens(unit.text) for unit in units)
        cached = total - sum(_line_tokens(f"{line}\n") * n for line, n in new.items())
        prefix, _ = longest_prefix(ideal, units, tokens, now=0, lifetime=1, minimum=0, step=1)
        cached = max(cached, prefix)
        terms = endpoint.provider()
        cached = cached // terms.step * terms.step if cached >= terms.minimum else 0
        pays_to_write = "claude" in endpoint.model or has_breakpoints(endpoint.model)
        bill += cached * terms.read_price + (total - cached) * (1.25 if pays_to_write else 1)
    return bill


def _bag(units):
    return Counter(line.rstrip("\n") for unit in units for line in _lines(unit.text))


def play(requests, **options):
    """On a daemon of its own, so that no run learns from another."""
    with Daemon() as daemon:
        relay, faults = (
            Relay([daemon.start().client()], terms={"size": tokens}, **options),
            Counter(),
        )
        for endpoint, body, conversation, _, headers in requests:
            request, refusals = relay.relay(endpoint, body, conversation, headers)
            faults += Counter(
                skipped=bool(request.skipped),
                refused=len(refusals),
                oversize=relay.is_oversize(endpoint),
            )
    return Bill(relay.bare_bill, relay.bill, min(floor(requests), relay.bare_bill), faults)


def _row(what, where, bill):
    figures = [f"{figure:,.0f}" for figure in bill[:3]]
    ratios = [f"{bill.rcd / other:.2f}" for other in (bill.bare, bill.floor)]
    faults = ", ".join(f"{count:d} {fault}" for fault, count in bill.faults.items())
    return "| " + " | ".join([what, where, *figures, *ratios, faults]) + " |"


def _recorded(newest):
    bills = []
    for name, requests in recordings(newest).items():
        models = Counter(request.endpoint.model for request in requests)
        bills.append(play(requests, trust_user=newest))
        yield _row(name + ", trusted user" * newest, models.most_common(1)[0][0], bills[-1])
    if bills:
        bare, ours, least = (sum(bill[n] for bill in bills) for n in range(3))
        what = f"All: rcd removes {(bare - ours) / (bare - least):.0%} of the avoidable bill"
        yield _row(what, "", Bill(bare, ours, least, sum((b.faults for b in bills), Counter())))


def _report():
    """The recordings of the agents that have a newer model, as `rcd run` would send them."""
    with Daemon() as daemon:
        relay = Relay([daemon.start().client()], terms={"size": tokens}, trust_user=True)
        for name, requests in recordings(newest=True).items():
            agent = relay.options["agent"] = name.partition("-")[0]
            for endpoint, body, conversation, _, headers in requests if agent in REPORTED else ():
                relay.relay(endpoint, body, f"{name}-{conversation}", headers)
        if relay.bill:
            printed = daemon.cli("report", "--since", "all", check=True).stdout
            yield f"\n`rcd report --since all`, on {', '.join(REPORTED)}:\n\n```\n{printed}```"


def rows():
    for title, scenario in scenarios.SCENARIOS.items():
        for kind in KINDS:
            yield _row(title, kind, play(list(scenarios.requests(scenario, ENDPOINTS[kind]))))
    yield from _recorded(newest=False)
    yield from _recorded(newest=True)
    if not importlib.util.find_spec("pydantic_ai"):
        raise Skip("the comparison with Pydantic AI needs pydantic-ai-slim")
    from tests.benchmarks import memory_peer

    yield from memory_peer.rows(tokens)
    yield from _report()
