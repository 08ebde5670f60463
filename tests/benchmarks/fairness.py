"""One client beside others, growth at ten times the size, and how quickly bombs are refused."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

from rcd_client import RcdError
from tests.benchmarks import workloads
from tests.benchmarks.bench import bench
from tests.benchmarks.harness import Row, race, timer
from tests.stress.bombs import FILE_BOMBS, MESSAGE_BOMBS, SIZED, high_water
from tests.support.daemon import Daemon

_PREPARE = """
import itertools, random, socket, sys, threading, time, msgpack
from rcd_client import Client
path, directory = sys.argv[1:]
sock = socket.socket(socket.AF_UNIX)
sock.connect(path)
def calls(numbers):
    args = ({"name": "flood.md", "dirs": [directory], "variables": {"n": n}} for n in numbers)
    return b"".join(msgpack.packb([0, 1, "render", [each]]) for each in args)
def discard():
    while sock.recv(1 << 20):
        time.sleep(0.001)
def flood(batches):
    print(flush=True)
    for batch in batches:
        sock.sendall(batch)
def count(how):
    words = ["".join(random.choices("etaoinshrdlu", k=6)) for _ in range(50_000)]
    text = " ".join(random.choices(words, k=200_000))
    texts = [text.replace(" e", f" {n} e") for n in range(72)]  # more than the daemon remembers
    texts = "".join(texts[:36])[:50_000_000], "".join(texts[36:])[:50_000_000]
    how("warm up")
    print(flush=True)
    for encoding, text in itertools.cycle(itertools.product(("cl100k_base", "o200k_base"), texts)):
        how(text, encoding)
def count_raw(text, encoding="o200k_base"):
    sock.sendall(msgpack.packb([0, 1, "count_tokens", [{"text": text, "encoding": encoding}]]))
    sock.recv(100)
"""
_READ = "threading.Thread(target=discard).start()\n"
NEIGHBOURS = {
    "floods with hits": _READ + "flood(itertools.repeat(calls([0] * 2000)))",
    "floods with misses": _READ
    + "flood(calls(range(n, n + 500)) for n in itertools.count(0, 500))",
    "never reads": "flood(itertools.repeat(calls([0] * 2000)))",
    "counts 50 MB": "count(Client(path, timeout=60).count_tokens)",
    "counts 50 MB in one request": "count(count_raw)",
}


def rows():
    yield from _neighbours()
    yield from _growth()
    yield from _bombs()


def _neighbours():
    with bench() as on:
        root = on.new_root()
        load = workloads.render(root, 1)
        (root / "flood.md").write_text("Number {{n}}. " * 20)
        call = partial(on.raw.call, load.wire[0], **load.wire[1])

        @contextmanager
        def beside(code):
            command = [sys.executable, "-c", _PREPARE + code, on.daemon.socket, root]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as neighbour:
                try:
                    assert neighbour.stdout.readline()
                    time.sleep(0.2)
                    yield
                    assert neighbour.poll() is None
                finally:
                    neighbour.kill()

        for what, code in NEIGHBOURS.items():
            alone = _p99(call)
            with beside(code):
                disturbed = _p99(call)
            what = f"99th percentile, beside a client that {what}"
            yield Row(what, "raw RPC", disturbed, "alone", alone, 1 / 5)


def _p99(call, seconds=1.5):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.quantiles(times, n=100)[98]


def _growth():
    """A ratio of 1 is linear."""
    with bench() as on:
        for what, make in SIZED.items():
            calls = [make(on.new_root(), scale) for scale in (1, 10)]
            small, large = race(*(on.sync(call, on.rcd.clear) for call in calls), rounds=3)
            yield Row(f"cold {what}, 10x", "Client", large, "10 of 1x", 10 * small, 0.5)
    for what, make in SIZED.items():
        small, large = (_memory_for(partial(make, scale=scale)) for scale in (1, 10))
        peer = "10 of 1x, or 1 MB"
        yield Row(f"{what}, 10x", "Client", max(large, 1), peer, max(10 * small, 1e6), 0.5, "B")


def _memory_for(make):
    with Daemon() as daemon:
        rcd = daemon.start().client()
        rcd.count_tokens("load the vocabulary")
        (daemon.home / "files").mkdir()
        call = make(daemon.home / "files")
        with high_water(daemon) as grown:
            call(rcd)
        return grown[0]


def _bombs():
    with bench() as on:
        root = on.new_root()
        (root / "large.md").write_text("An ordinary line, with {{name}}.\n".ljust(100) * 80_000)
        [ordinary] = race(on.sync(lambda rcd: rcd.render("large.md", [root]), on.rcd.clear))
        peer = "a cold render of 8 MB"

        def refused(call):
            with suppress(RcdError):
                call(on.rcd)

        for what, (make, _) in FILE_BOMBS.items():
            on.rcd.clear()
            seconds = timer(partial(refused, make(on.new_root())))(1)
            yield Row(f"refusing {what}", "Client", seconds, peer, ordinary)
        for what, (make, _) in MESSAGE_BOMBS.items():
            data = make()
            with on.daemon.raw() as raw:
                start = time.perf_counter()
                raw.socket.sendall(data)
                assert raw.receive()[2]
                seconds = time.perf_counter() - start
            yield Row(f"refusing {what}", "raw RPC", seconds, peer, ordinary)
