"""Reports: their speed, what the bookkeeping adds to a turn, and how near the estimates come.

Real agents' requests come from the folder in AGENT_RECORDINGS.
"""

import os
import random
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

from rcd_daemon.config import Config
from rcd_daemon.sessions.engine.state import Estimate, Turn, Usage
from rcd_daemon.sessions.money import books
from rcd_daemon.sessions.money.foresight import Foresight
from rcd_daemon.sessions.store.keeper import Keeper
from rcd_daemon.sessions.store.sqlite import SqliteStore
from tests.benchmarks.bill import tokens
from tests.benchmarks.harness import Skip, show
from tests.benchmarks.recordings import recordings
from tests.daemon.reports.shop import Shop, history
from tests.support.daemon import Daemon

HEADER = "| What | Measured | Target |\n|---|---|---|"

TURNS, SESSIONS, AGENTS, DAYS = 1_000_000, 10_000, 10, 30
MODELS = (
    ("api.anthropic.com", "claude-sonnet-4-6", "anthropic"),
    ("api.openai.com", "gpt-5.5", "openai-chat"),
)
_STRETCH = 20  # turns that are entered at once, as one turn's sums times this


def fill(folder, sessions=SESSIONS, turns=TURNS):
    """A month of conversations at all hours, each growing from 10,000 tokens to 110,000."""
    chance, now, length = random.Random(1), time.time(), turns // sessions
    sums_of = books.sums_of

    def stretched(turn):
        return {
            line: {name: count * _STRETCH for name, count in counts.items()}
            for line, counts in sums_of(turn).items()
        }

    def converse(space):
        start, (url, model, api) = now - chance.uniform(1, DAYS * 24) * 3600, chance.choice(MODELS)
        space.is_use, agent, is_claude = (
            True,
            f"agent {chance.randrange(AGENTS)}",
            "claude" in model,
        )
        for number in range(0, length, _STRETCH):
            size = 10_000 + 1000 * number
            cause = chance.choice(["", "", "", "system", "tools"]) if number else "cold"
            read = 0 if cause else size - 1000
            turn = Turn(1, start + 30 * number, url, model, api, size=4 * size, agent=agent)
            turn = turn._replace(cause=cause, expected=size - 1000, ttl=300, longest_ttl=3600)
            turn = turn._replace(
                prices=(0.1, 1.25, 2) if is_claude else (0.1, 1, 1),
                estimate=Estimate(4 * size, 2 * read, 4 * size * is_claude),
                usage=Usage(size, read, (size - read) * is_claude, 0, 300),
                left_warm=size - 1000,
            )
            books.put_turn(space, turn)

    store = SqliteStore(str(folder), Config().sessions, time.time)
    with closing(store), patch.object(books, "sums_of", stretched):
        keeper = Keeper(store)
        for number in range(sessions):
            keeper.change(f"session {number}", converse)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _cpu_of_reports(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")  # of its children


def _speed():
    with Daemon() as daemon:
        fill(daemon.state)
        rcd = daemon.start().client()
        assert rcd.report("all")["total"]["turns"] == TURNS
        asked = {f"by {by}": {"by": by} for by in ("agent", "model", "day", "session")}
        for what, args in (asked | {"of one session": {"sessions": ["session 1"]}}).items():
            before = _cpu_of_reports(daemon)
            took = min(_seconds(lambda a=args: rcd.report("all", **a)) for _ in range(3))
            figures = (
                f"{show(took, 's')} ({show((_cpu_of_reports(daemon) - before) / 3, 's')} of CPU)"
            )
            verdict = "1 s, " + ("met" if took < 1 else "**missed**")
            yield f"| A report {what}, with a million turns | {figures} | {verdict} |"

        chat = daemon.client().session("live")
        body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}

        def waits(while_):
            (thread := threading.Thread(target=while_)).start()
            found = []
            while thread.is_alive():
                found.append(_seconds(lambda: chat.prepare_request(body, "openai-chat")))
                time.sleep(0.002)
            return found

        calm, busy = waits(lambda: time.sleep(1)), waits(lambda: rcd.report("all"))
        for what, pick in (("median", statistics.median), ("longest", max)):
            figures = f"{show(pick(busy), 's')}, and {show(pick(calm), 's')} without"
            yield f"| The {what} request during a report | {figures} | |"


def _bookkeeping(kind, length, turns=150):
    """CPU time of `prepare_request` and `record_usage`, taking turns with and without the books."""
    with tempfile.TemporaryDirectory() as folder:
        shops = [Shop(Path(folder, side), kind) for side in "ab"]
        said, times = history(length // 2 + turns), ([], [])
        for number in range(turns):
            body = shops[0].body(said[: length + 2 * number + 1], marks=("system", "last"))
            size = 150 * (length + 2 * number) + 2500
            usage = {"input_tokens": 3, "cache_read_input_tokens": size - 300, "output_tokens": 9}
            sides = list(zip(shops, times, (True, False), strict=True))
            for shop, taken, keeps_books in sides[:: 1 if number % 2 else -1]:
                with ExitStack() as stack:
                    if not keeps_books:
                        stack.enter_context(patch.object(books, "put_turn", _only_store))
                        stack.enter_context(patch.object(Foresight, "__init__", _only_remember))
                        stack.enter_context(patch.object(Foresight, "turn", lambda f, *_: f.given))
                    chat, start = shop.chat(), time.process_time()
                    request = chat.prepare_request(body, shop.endpoint.api, shop.endpoint.url)
                    chat.record_usage(request, usage | {"cache_creation_input_tokens": 300})
                    taken.append(time.process_time() - start)
    ours, bare = map(statistics.median, times)
    figures = f"{show(ours - bare, 's')} of {show(ours, 's')}"
    return f"| The books' share of a turn, {kind}, from {length:,} messages | {figures} | |"


def _only_store(space, turn, before=None):
    space.put_turn(turn)


def _only_remember(foresight, turn, *_):
    foresight.given = turn


def _errors(requests, **options):
    """Of `spent`, `without_rcd`, and an observer's estimate of the bill with rcd."""
    with tempfile.TemporaryDirectory() as folder:
        prices = [
            {"models": [e.model], "input": 1e6, "output": 0, "write": 1.25e6, "long_write": 2e6}
            | {"read": e.provider().read_price * 1e6}
            for e in {request.endpoint.model: request.endpoint for request in requests}.values()
        ]
        given = {"config": {"prices": prices}, "terms": {"size": tokens}} | options
        shop, observer = (Shop(Path(folder, str(o)), "local", observe=o, **given) for o in _BOTH)
        for endpoint, body, conversation, _, headers in requests:
            for each in (shop, observer):
                each.relay(endpoint, body, conversation, headers)
        total, seen = shop.total, observer.total
    foretold = seen["spent"] - seen["would_save"]
    return total["spent"] / shop.bill, total["without_rcd"] / shop.bare_bill, foretold / shop.bill


_BOTH = (False, True)


def _accuracy():
    ratios = [
        _errors(requests, trust_user=newest)
        for newest in _BOTH
        for requests in recordings(newest).values()
    ]
    if not ratios:
        raise Skip("the estimates are checked on the recordings in AGENT_RECORDINGS")
    targets = (("`spent`", 0.01), ("`without_rcd`", 0.1), ("an observer's bill with rcd", None))
    for (what, target), found in zip(targets, zip(*ratios, strict=True), strict=True):
        worst = max(abs(ratio - 1) for ratio in found)
        verdict = f"{target:.0%}, {'met' if worst <= target else '**missed**'}" if target else ""
        yield f"| The worst error of {what}, in {len(found)} replays | {worst:.1%} | {verdict} |"


def rows():
    yield from _speed()
    for kind, length in (("sonnet-4.6", 10), ("sonnet-4.6", 1000), ("gpt-5.4", 10)):
        yield _bookkeeping(kind, length)
    yield from _accuracy()
