"""Many processes at once: the time that the machine takes for one call."""

import multiprocessing
import statistics
import time
from functools import partial

import msgpack
import redis

from tests.benchmarks import workloads
from tests.benchmarks.bench import bench
from tests.benchmarks.harness import Row

SECONDS = 0.3


def _worker(new_call, ready, counts):
    call, count = new_call(), 0
    call()
    ready.wait()
    start = time.monotonic()
    while time.monotonic() < start + SECONDS:
        for _ in range(20):
            call()
        count += 20
    counts.put((count, start, time.monotonic()))


def seconds_a_call(new_call, processes):
    context = multiprocessing.get_context("fork")
    ready, counts = context.Barrier(processes), context.SimpleQueue()
    workers = [
        context.Process(target=_worker, args=(new_call, ready, counts)) for _ in range(processes)
    ]
    for worker in workers:
        worker.start()
    calls, starts, ends = zip(*(counts.get() for _ in workers), strict=True)
    for worker in workers:
        worker.join()
    return (max(ends) - min(starts)) / sum(calls)


def _side_by_side(processes, *new_calls):
    rounds = [[seconds_a_call(each, processes) for each in new_calls] for _ in range(3)]
    return map(statistics.median, zip(*rounds, strict=True))


def rows():
    with bench() as on:
        for make in (workloads.render, workloads.system_prompt):
            yield from _rows(on, make(on.new_root(), 1))


def _rows(on, load):
    def raw():
        return partial(on.daemon.raw().call, load.wire[0], **load.wire[1])

    def get():
        return partial(redis.Redis(unix_socket_path=str(on.redis_socket)).get, "key")

    for processes in (1, 8, 64):
        what = f"warm {load.what}, in {processes} at once"
        ours, theirs = _side_by_side(processes, lambda: partial(load.call, on.rcd), load.new_peer)
        yield Row(what, "Client", ours, load.peer, theirs)
        if on.redis:
            on.redis.set("key", msgpack.packb(raw()()))
            ours, theirs = _side_by_side(processes, raw, get)
            yield Row(what, "raw RPC", ours, "Redis GET", theirs)
