"""Timing side by side, and the table of ratios.

A benchmark is a module here with `def rows() -> Iterator[Row]`, listed in `__main__.py`. It may
raise `Skip`. Every figure is a ratio of two things measured in turn, since machines are noisy.
One whose table has other columns brings its own `HEADER`, and yields the lines.
"""

import asyncio
import statistics
import time
from typing import NamedTuple


class Skip(Exception):
    """What the benchmark needs is not at hand."""


class Row(NamedTuple):
    what: str
    via: str  # Client, AsyncClient, raw RPC, CLI or an adapter
    ours: float
    peer: str
    theirs: float
    target: float | None = None  # the least acceptable ratio
    unit: str = "s"  # or "B" or "tokens"; less is always better

    @property
    def ratio(self):
        return self.theirs / self.ours


def timer(call, before=None):
    """A function that runs `call` n times and returns the seconds. `before` is not timed."""

    def run(n):
        if before is None:
            start = time.perf_counter()
            for _ in range(n):
                call()
            return time.perf_counter() - start
        total = 0
        for _ in range(n):
            before()
            start = time.perf_counter()
            call()
            total += time.perf_counter() - start
        return total

    return run


def async_timer(runner: asyncio.Runner, call, before=None):
    """`timer` for a function that returns an awaitable. Starting the loop is not timed."""

    async def run(n):
        if before is None:
            start = time.perf_counter()
            for _ in range(n):
                await call()
            return time.perf_counter() - start
        total = 0
        for _ in range(n):
            before()
            start = time.perf_counter()
            await call()
            total += time.perf_counter() - start
        return total

    return lambda n: runner.run(run(n))


def race(*timers, rounds=7, seconds=0.02):
    """Each timer's median seconds a call. They take turns, so noise falls on all alike."""
    counts = []
    for run in timers:
        run(1)  # warm up
        start = time.perf_counter()
        run(2)
        counts.append(max(1, int(2 * seconds / (time.perf_counter() - start))))
    samples = [[run(n) / n for run, n in zip(timers, counts, strict=True)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def show(amount, unit):
    if unit == "B":
        return f"{amount / 1e6:.1f} MB"
    if unit != "s":
        return f"{amount:,.0f} {unit}"
    scale, name = (1e6, "µs") if amount < 1e-3 else (1e3, "ms") if amount < 1 else (1, "s")
    return f"{amount * scale:.3g} {name}"


HEADER = "| What | Through | rcd | Peer | Peer's | Ratio | Target |\n|---|---|--:|---|--:|--:|---|"


def as_markdown(row):
    verdict = ""
    if row.target is not None:
        verdict = f"{row.target:.3g}x, {'met' if row.ratio >= row.target else '**missed**'}"
    ratio = f"{row.ratio:,.0f}x" if row.ratio >= 100 else f"{row.ratio:.3g}x"
    cells = (row.what, row.via, show(row.ours, row.unit), row.peer, show(row.theirs, row.unit))
    return "| " + " | ".join((*cells, ratio, verdict)) + " |"
