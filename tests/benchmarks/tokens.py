"""Token counts, against tiktoken and toktok in the caller's process.

The text is the standard library's source, on which nothing was tuned. An "unseen" text is a fresh
shuffle of its lines. Each call gets a new string, made outside the timing.
"""

import asyncio
import base64
import itertools
import os
import random
import statistics
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

from rcd_client import AsyncClient
from rcd_daemon.tokens.encodings import built_in_tokenizer
from tests.benchmarks.harness import Row, async_timer, race, timer
from tests.support.daemon import Daemon
from tests.support.vocabularies import oracle, vocabulary_directory

KB = 1000
_random = random.Random(0)


@cache
def _lines():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text("ascii", "ignore") for path in files)
    return text.splitlines(keepends=True)


def source(size):
    return "".join(_random.choices(_lines(), k=size // 25 + 10))[:size]


def chinese(size):
    return "".join(_random.choices([*map(chr, range(0x4E00, 0x5200)), *"，。" * 50], k=size // 3))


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
        "toktok": built_in_tokenizer("cl100k_base").count,
    }
    with Daemon() as daemon, asyncio.Runner() as runner, daemon.start().raw() as raw:
        rcd, async_rcd = daemon.client(), daemon.client(AsyncClient)

        def awaiting(call, before):
            return async_timer(runner, call, before)

        interfaces = {
            "Client": (timer, rcd.count_tokens),
            "AsyncClient": (awaiting, async_rcd.count_tokens),
            "raw RPC": (timer, lambda text: raw.call("count_tokens", text=text)),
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
        runner.run(async_rcd.close())
        yield from _new_processes(daemon)
    yield from _daemon_memory()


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
            memory = rcd.status()["memory"]
        yield Row(f"daemon after 8 MB in {encoding}", "Client", memory, "the limit", 1e8, 1, "B")
