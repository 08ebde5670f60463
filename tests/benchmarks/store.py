"""Sessions on a shared store, and small sessions beside large ones."""

import multiprocessing
import os
import random
import statistics
import time
from collections import deque
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from rcd_client import Client
from tests.benchmarks.harness import Skip
from tests.support import valkey
from tests.support.daemon import Daemon
from tests.support.valkey import Server, fleet

HEADER = (
    "| Store | Daemons | A turn goes to | Turns a second | Daemons' CPU a turn "
    "| Store's CPU a turn | Round trips | Bytes to the store | Bytes from it |"
    "\n|---|--:|---|--:|--:|--:|--:|--:|--:|"
)
_NEIGHBOURS_HEADER = (
    "\n| Store | A small turn beside | p99 alone | p99 beside | Ratio | Target |"
    "\n|---|---|--:|--:|--:|---|"
)
_SECONDS = float(os.environ.get("SECONDS_EACH", 3))
_TURNS = 40  # of a conversation
_AT_ONCE = 8  # conversations of one host
_PROMPT = "".join(f"- Rule {n}: keep module {n} tidy, tested and documented.\n" for n in range(360))
_TOOLS = [
    {"name": f"tool_{n}", "description": "Does a thing. " * 30, "input_schema": {"type": "object"}}
    for n in range(20)
]
_URL = "https://api.anthropic.com/v1/messages"
_USAGE = {"input_tokens": 50, "cache_read_input_tokens": 9000, "output_tokens": 200}
_FORK = multiprocessing.get_context("fork")


def rows():
    if not valkey.PROGRAM:
        raise Skip(valkey.MISSING)
    with Server() as server:
        with Daemon() as daemon:
            yield _throughput("SQLite", [daemon.start()], server, roams=False)
        for size, roams in [(1, False), (2, False), (3, False), (4, False), (4, True)]:
            with fleet(server.url, size) as daemons:
                yield _throughput("Valkey", daemons, server, roams)
        yield _NEIGHBOURS_HEADER
        with Daemon() as daemon, fleet(server.url, 1) as [shared]:
            yield from _neighbours("SQLite", daemon.start())
            yield from _neighbours("Valkey", shared)
        yield f"\nA conversation of {_TURNS} turns takes {_memory(server):,.0f} kB in the server."


def _conversation(clients, name):
    """Yields after each turn: a prompt of 20 kB whose clock moves, 20 tools, and 2 kB of talk."""
    messages = []
    for turn in range(_TURNS):
        messages.append({"role": "user", "content": f"{name} {turn}. " + "Some words. " * 120})
        body = {"model": "claude-sonnet-4-6", "max_tokens": 99, "tools": _TOOLS}
        body |= {"system": f"Current time: 09:{turn:02}\n{_PROMPT}", "messages": messages}
        chat = clients[turn % len(clients)].session(name)
        chat.record_usage(chat.prepare_request(body, "anthropic", _URL), _USAGE)
        messages.append({"role": "assistant", "content": "An answer. " * 50})
        yield


def _turns(clients):
    for batch in count():
        names = [f"{os.getpid()} {time.time()} {batch} {n}" for n in range(_AT_ONCE)]
        talks = [_conversation(clients, name) for name in names]
        yield from map(next, talks * _TURNS)


def _host(sockets, start, done):
    turns = _turns([Client(path, autostart=False) for path in sockets])
    for _ in sockets * _AT_ONCE:
        next(turns)
    start.wait()
    end, made = time.monotonic() + _SECONDS, 0
    while time.monotonic() < end:
        next(turns)
        made += 1
    done.put(made)


def _cpu(daemons):
    stats = (Path(f"/proc/{daemon.process.pid}/stat").read_text().split() for daemon in daemons)
    return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def _throughput(store, daemons, server, roams):
    """Each daemon has two busy hosts."""
    sockets = [daemon.socket for daemon in daemons]
    places = [sockets if roams else [path] for path in sockets * 2]
    start, done = _FORK.Barrier(len(places) + 1), _FORK.Queue()
    hosts = [_FORK.Process(target=_host, args=(place, start, done)) for place in places]
    for host in hosts:
        host.start()
    start.wait(60)
    before = _cpu(daemons)
    with server.traffic() as seen:
        turns = sum(done.get(timeout=60) for _ in hosts)
    cells = [store, len(daemons), "the next daemon" if roams else "the same daemon"]
    cells += [f"{turns / _SECONDS:,.0f}", f"{(_cpu(daemons) - before) / turns * 1e6:,.0f} µs"]
    remote = [f"{seen['cpu'] / turns * 1e6:,.0f} µs", f"{seen['trips'] / turns:.2f}"]
    remote += [f"{seen[way] / turns:,.0f}" for way in ("sent", "received")]
    return "| " + " | ".join(map(str, cells + (remote if seen["trips"] else [""] * 4))) + " |"


def _memory(server):
    with fleet(server.url, 1) as [daemon]:
        before = server.admin.info("memory")["used_memory"]
        for n in range(30):
            deque(_conversation([daemon.client()], f"memory {n}"))
    return (server.admin.info("memory")["used_memory"] - before) / 30 / 1000


def _large_prompts(rcd):
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(5000)]
    prompt = "".join(f"- {' '.join(chance.choices(words, k=16))}.\n" for _ in range(50_000))
    messages = [{"role": "user", "content": "Hello"}]
    for n in count():  # every fourth is a new pin, and the others are edits
        body = {"model": "m", "system": f"{n // 4}\n{prompt}Rule {n}.", "messages": messages}
        yield rcd.session(f"large {n // 4}").prepare_request(body, "anthropic", _URL)


def _large_bodies(rcd):
    messages = [{"role": "user", "content": f"{n} " + "Some words. " * 850} for n in range(3000)]
    for n in count():
        body = {"model": "m", "system": _PROMPT, "messages": messages}
        yield rcd.session(f"long {n}").prepare_request(body, "anthropic", _URL)


def _large_pictures(rcd):
    picture = {"type": "image", "source": {"type": "base64", "data": "QUJD" * 7_500_000}}
    for n in count():
        body = {"model": "m", "messages": [{"role": "user", "content": [picture]}]}
        yield rcd.session(f"picture {n}").prepare_request(body, "anthropic", _URL)


_NEIGHBOURS = {
    "5 MB prompts": _large_prompts,
    "30 MB bodies of 3,000 messages": _large_bodies,
    "30 MB bodies of one picture": _large_pictures,
}


@contextmanager
def _beside(path, requests):
    def send():
        for _ in requests(Client(path, autostart=False, timeout=120)):
            ready.set()

    ready = _FORK.Event()
    (neighbour := _FORK.Process(target=send)).start()
    try:
        assert ready.wait(120)
        yield
        assert neighbour.is_alive()
    finally:
        neighbour.kill()


def _p99(turns):
    times, end = [], time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < end or len(times) < 2:
        next(turns)
        times.append(time.perf_counter() - start)
    return statistics.quantiles(times, n=100, method="inclusive")[98]


def _neighbours(store, daemon):
    """The neighbour sends one large request after another."""
    turns = _turns([daemon.client()])
    next(turns)
    for what, requests in _NEIGHBOURS.items():
        alone = _p99(turns)
        with _beside(daemon.socket, requests):
            beside = _p99(turns)
        daemon.client(timeout=120).freeze_system("wait for the last", "x" * 2_000_000)
        verdict = "met" if beside <= 5 * alone else "**missed**"
        times = f"{alone * 1000:.1f} ms | {beside * 1000:.1f} ms | {beside / alone:.1f}x"
        yield f"| {store} | {what} | {times} | 5x, {verdict} |"
