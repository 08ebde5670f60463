"""Token counts, against tokenizer libraries in the caller's process.

The text is the standard library's source, on which nothing was tuned. An "unseen" text is a fresh
shuffle of its lines. English is from Python's reference manual, and Chinese is words drawn from
DeepSeek's vocabulary by how common they are. Each call gets a new string, made outside the timing.
"""

import asyncio
import base64
import importlib.util
import itertools
import json
import os
import random
import re
import select
import statistics
import subprocess
import sys
import sysconfig
import time
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics

import fastokens
import tokenizers
import toktok

from rcd_client import AsyncClient
from tests.benchmarks.harness import Row, async_timer, race, timer
from tests.support.daemon import Daemon
from tests.support.vocabularies import (
    every_word,
    file_name,
    installed_apart,
    oracle,
    tokenizer_file,
    vocabulary_directory,
)

KB = 1000
_random = random.Random(0)


@cache
def _lines():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text("ascii", "ignore") for path in files)
    return text.splitlines(keepends=True)


def source(size):
    return "".join(_random.choices(_lines(), k=size // 25 + 10))[:size]


def english(size):
    return "\n".join(_random.choices(_manual(), k=size // 30))[:size]


@cache
def _manual():
    return [line for line in "".join(topics.values()).splitlines() if line[:1].isalpha()]


def records(size):
    rows = [
        {"id": _random.randrange(10**6), "ok": n % 3 > 0, "title": _random.choice(_manual())[:40]}
        for n in range(size // 60)
    ]
    return json.dumps(rows, indent=1)[:size]


def chinese(size):
    words, weights = _chinese_words()
    return "".join(_random.choices(words, cum_weights=weights, k=size // 3))[: size // 3]


@cache
def _chinese_words():
    words = [*"，。", *filter(re.compile("[\u4e00-\u9fa5]+").fullmatch, every_word())]
    return words, list(itertools.accumulate(1 / (rank + 2) for rank in range(len(words))))


def encoded(size):
    return base64.b64encode(_random.randbytes(size))[:size].decode()


# Each of these gives an endless series of texts.


def unseen(size, kind=source):
    return (kind(size) for _ in itertools.count())


def repeated(size):
    data = source(size).encode()
    return (data.decode() for _ in itertools.count())


def growing(size, conversations=1, opening=0, tail=0, first=""):
    start = first + source(opening)
    histories = [start + source(size - opening) for _ in range(conversations)]
    for n in itertools.cycle(range(conversations)):
        histories[n] += source(2 * KB)
        yield histories[n] + source(tail)


def scenarios():
    """What is counted, a function that makes the series, and the peers with their targets."""
    for size in (4 * KB, 40 * KB, 400 * KB, 4000 * KB):
        at_target = size == 400 * KB
        fast = {"tiktoken": 100 if at_target else None, "toktok": 10 if at_target else None}
        name = f"{size // KB:,} KB"
        yield f"{name} that grew by 2 KB", lambda size=size: growing(size), fast
        yield f"{name} again", lambda size=size: repeated(size), {"toktok": None}
    size, fast = 400 * KB, {"toktok": 10}
    yield "400 KB growing, 2 KB tail replaced", lambda: growing(size, tail=2 * KB), fast
    yield "400 KB growing, with an emoji", lambda: growing(size, first="😀"), fast
    yield "20 of 400 KB growing", lambda: growing(size, 20), fast
    yield (
        "20 of 400 KB growing, 300 KB in common, tails replaced",
        lambda: growing(size, 20, 300 * KB, 2 * KB),
        fast,
    )
    for size, target in ((1, 1), (10, None), (400, 3), (4000, None)):
        peers = {"tiktoken": target, "toktok": None}
        yield f"{size:,} KB unseen", lambda size=size: unseen(size * KB), peers
    yield "400 KB of unseen Chinese", lambda: unseen(400 * KB, chinese), {"tiktoken": 3}
    yield "400 KB of unseen base64", lambda: unseen(400 * KB, encoded), {"tiktoken": 3}


def fed(make_timer, count, series, warm_up=0):
    """A timer of `count` on each next text of a series."""
    current = [None]

    def advance():
        current[0] = next(series)

    run = make_timer(lambda: count(current[0]), advance)
    run(warm_up)
    return run


def rows():
    encode = oracle("cl100k_base").encode_ordinary
    peers = {
        "tiktoken": lambda text: len(encode(text)),
        "toktok": toktok._encoding("cl100k_base").count,
    }
    with Daemon() as daemon, asyncio.Runner() as runner, daemon.start().raw() as raw:
        rcd, async_rcd = daemon.client(), daemon.client(AsyncClient)

        def awaiting(call, before):
            return async_timer(runner, call, before)

        interfaces = {
            "Client": (timer, rcd.count_tokens),
            "AsyncClient": (awaiting, async_rcd.count_tokens),
            "raw RPC": (timer, lambda text, **how: raw.call("count_tokens", text=text, **how)),
        }
        for what, series, targets in scenarios():
            sample = next(series())
            assert rcd.count_tokens(sample) == peers["tiktoken"](sample)
            warm_up = 40 if what.startswith("20 ") else 2
            timers = [fed(*how, series(), warm_up) for how in interfaces.values()]
            timers += [fed(timer, peers[peer], series()) for peer in targets]
            # Short rounds, so that a growing text stays near its size.
            times = race(*timers, rounds=9, seconds=0.003 if "gr" in what else 0.02)
            for via, ours in zip(interfaces, times, strict=False):
                for (peer, target), theirs in zip(targets.items(), times[3:], strict=True):
                    # Without a client's memory, the whole text crosses the socket every time.
                    aims = via != "raw RPC" or "unseen" in what
                    yield Row(what, via, ours, peer, theirs, target if aims else None)

        batches = ([source(100) for _ in range(200)] for _ in itertools.count())
        *times, theirs = race(
            fed(timer, rcd.count_tokens_batch, batches),
            fed(awaiting, async_rcd.count_tokens_batch, batches),
            fed(timer, lambda texts: raw.call("count_tokens_batch", texts=texts), batches),
            fed(timer, lambda texts: list(map(peers["tiktoken"], texts)), batches),
        )
        for via, ours in zip(interfaces, times, strict=True):
            yield Row("batch of 200 unseen texts of 100 B", via, ours, "tiktoken", theirs, 1)
        yield from _other_tokenizers(interfaces)
        runner.run(async_rcd.close())
        yield from _new_processes(daemon)
    yield from _pauses()
    yield from _daemon_memory()


def _other_tokenizers(interfaces):
    deepseek, t5 = str(tokenizer_file("deepseek-v4")), str(tokenizer_file("t5"))
    by_name, by_file = {"model": "deepseek-chat"}, {"tokenizer": deepseek}
    clients = {via: interfaces[via] for via in ("Client", "AsyncClient")}

    def compare(what, how, series, peers, target, among=interfaces, **pace):
        sample = next(series()).replace("<", "")  # by name, control tokens are ordinary text
        assert {interfaces["Client"][1](sample, **how)} == {peer(sample) for peer in peers.values()}
        timers = [fed(make, partial(count, **how), series(), 2) for make, count in among.values()]
        times = race(*timers, *(fed(timer, peer, series(), 2) for peer in peers.values()), **pace)
        theirs, peer = min(zip(times[len(among) :], peers, strict=True))
        return [
            Row(what, via, t, peer, theirs, target) for via, t in zip(among, times, strict=False)
        ]

    for name, how, path in (
        ("deepseek-chat", by_name, deepseek),
        ("DeepSeek's file", by_file, deepseek),
        ("T5's file", {"tokenizer": t5}, t5),
    ):
        peer = {"tokenizers 0.23": _counting(tokenizers.Tokenizer.from_file(path))}
        what, series = f"{name}: 400 KB that grew by 2 KB", partial(growing, 400 * KB)
        yield from compare(what, how, series, peer, 100, clients, seconds=0.003)

    quickest = {
        "fastokens": _counting(fastokens.Tokenizer.from_file(deepseek)),
        "tokenizers 1.0": _counting(_tokenizers_1().Tokenizer.from_file(deepseek).compile()),
    }
    ranks = str(vocabulary_directory() / file_name("o200k_base"))
    o200k = _counting(fastokens.Tokenizer.from_tiktoken(ranks, encoding="o200k_base"))
    kinds = {"English": english, "code": source, "JSON": records, "Chinese": chinese}
    for name, how, peers in (
        ("gpt-4o", {"model": "gpt-4o"}, {"fastokens": o200k}),
        ("deepseek-chat", by_name, quickest),
        ("DeepSeek's file", by_file, quickest),
    ):
        for kind, make in kinds.items():
            series = partial(unseen, 400 * KB, make)
            yield from compare(f"{name}: 400 KB of unseen {kind}", how, series, peers, 1 / 1.5)


def _counting(tokenizer):
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _tokenizers_1():
    """Its extension module alone, which can be loaded beside the installed version's."""
    [path] = installed_apart("tokenizers==1.0.1").glob("tokenizers/*.so")
    spec = importlib.util.spec_from_file_location("apart.tokenizers", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def _pauses():
    """Any library would hold up the daemon for as long as it takes to load."""
    deepseek = str(tokenizer_file("deepseek-v4"))
    for name, how in (
        ("gpt-4o", {"model": "gpt-4o"}),
        ("DeepSeek's file", {"tokenizer": deepseek}),
    ):
        with Daemon() as daemon, daemon.start().raw() as counting, daemon.raw() as other:
            other.call("hello")  # a new daemon listens before it has finished starting
            began, waits = time.perf_counter(), []
            counting.send("count_tokens", text="héllo", **how)
            while not select.select([counting.socket], [], [], 0.001)[0]:
                waits.append(timer(lambda: other.call("hello"))(1))
            load = time.perf_counter() - began
        yield Row(f"slowest other call while {name} loads", "raw RPC", max(waits), "the load", load)


_FIRST_COUNT = """
import time
def memory(): return int(open("/proc/self/statm").read().split()[1]) * {page}
before, start = memory(), time.perf_counter()
{code}
print(time.perf_counter() - start, memory() - before)
"""
_TIKTOKEN = "import tiktoken; len(tiktoken.get_encoding('cl100k_base').encode_ordinary({}))"


def _new_processes(daemon):
    env = daemon.env | {"TIKTOKEN_CACHE_DIR": str(vocabulary_directory())}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled

    def first_count(code):
        program = _FIRST_COUNT.format(code=code, page=os.sysconf("SC_PAGE_SIZE"))
        runs = [daemon.python(program, env=env).split() for _ in range(7)]
        return [statistics.median(map(float, column)) for column in zip(*runs, strict=True)]

    ours = first_count("import rcd_client; rcd_client.Client().count_tokens('hello')")
    theirs = first_count(_TIKTOKEN.format("'hello'"))
    yield Row("new process: import and first count", "Client", ours[0], "tiktoken", theirs[0], 10)
    yield Row("new process: memory added", "Client", ours[1], "tiktoken", theirs[1], None, "B")
    yield Row("new process: memory added", "Client", ours[1], "the limit", 5e6, 1, "B")

    script = [sys.executable, "-c", "import sys; " + _TIKTOKEN.format("sys.stdin.read()")]
    for size in (40, 400, 4000):
        ours, theirs = race(
            fed(timer, lambda t: daemon.cli("tokens", input=t, env=env), unseen(size * KB)),
            fed(
                timer,
                lambda t: subprocess.run(script, input=t.encode(), env=env),
                unseen(size * KB),
            ),
            rounds=3,
        )
        yield Row(f"{size:,} KB unseen", "CLI", ours, "a tiktoken script", theirs)


def _daemon_memory():
    for encoding in ("cl100k_base", "o200k_base"):
        with Daemon() as daemon:
            rcd = daemon.start().client()
            for text in itertools.islice(unseen(400 * KB), 20):
                rcd.count_tokens(text, encoding)
            status = rcd.status()
        memory = status["memory"] + status["areas"]["tokens"]["bytes"]
        what = f"daemon and its counting process after 8 MB in {encoding}"
        yield Row(what, "Client", memory, "the limit", 1e8, 1, "B")
