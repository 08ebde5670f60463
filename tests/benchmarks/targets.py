"""The targets for the file areas and the command line."""

import itertools
import os
import pickle
import statistics
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from tests.benchmarks import workloads
from tests.benchmarks.bench import RCD_COMMAND, bench
from tests.benchmarks.harness import Row, race, timer
from tests.support.agent_zero import stock_files


def rows():
    with bench() as on:
        for group in (_render, _warm_calls, _disturbed, _skills, _new_process, _commands):
            yield from group(on)
            on.rcd.clear()


def _stats(root, count):
    path = str(root / "stat-me")
    Path(path).touch()
    one = timer(partial(os.stat, path))
    return lambda n: count * one(n)


def _bound(rcd, load):
    """The call alone: the workload's own wrapper would add a tenth to it."""
    return partial(rcd.render, *load.wire[1].values())


def _render(on):
    root = on.new_root()
    load = workloads.render(root, 1)
    # As much text as the other, so that only the number of files differs.
    many = workloads.render(on.new_root(), 1, includes=1000, characters=8)
    jinja, numbers = load.new_peer(), itertools.count()
    assert load.call(on.rcd) == jinja()
    sync, awaited, thousand, theirs, stats = race(
        timer(_bound(on.rcd, load)),
        on.awaited(load.call),
        timer(_bound(on.rcd, many)),
        timer(jinja),
        _stats(root, 2),
    )
    yield Row("warm render", "Client", sync, load.peer, theirs, 20)
    yield Row("warm render", "Client", sync, "2 os.stat", stats, 1)
    yield Row("warm render", "AsyncClient", awaited, "Client", sync, 1 / 1.5)
    yield Row("warm render, 1,000 includes", "Client", thousand, "7 includes", sync, 0.95)

    def unseen():
        return {"name": f"Agent {next(numbers)}", "project": "rcd"}

    ours, theirs = race(
        on.sync(lambda rcd: load.call(rcd, unseen())), timer(lambda: jinja(unseen()))
    )
    yield Row("render, a value never seen", "Client", ours, load.peer, theirs, 2)
    if "A0_ROOT" in os.environ:
        stock = partial(stock_files().read_prompt_file, "main.md", load.wire[1]["dirs"])
        uncached = timer(partial(stock, **workloads.VARIABLES), load.edit)
        ours, theirs = race(on.sync(load.call, load.edit), uncached)
        yield Row("first render after an edit", "Client", ours, "Agent Zero's renderer", theirs, 2)
    if on.redis:
        on.redis.set("key", jinja())
        raw = partial(on.raw.call, load.wire[0], **load.wire[1])
        ours, theirs = race(timer(raw), timer(partial(on.redis.get, "key")))
        yield Row("warm render", "raw RPC", ours, "Redis GET", theirs, 1)


def _warm_calls(on):
    texts = (
        workloads.skills_prompt,
        workloads.tools_prompt,
        workloads.system_prompt,
        workloads.memo,
    )
    for make, scale in (
        *((make, 100) for make in texts),
        (workloads.mcp_prompt, 1),
        (workloads.mcp_prompt, 4),
    ):
        root = on.new_root()
        load = make(root, scale)
        ours, stats = race(on.sync(load.call), _stats(root, 3))
        yield Row(f"warm {load.what}", "Client", ours, "3 os.stat", stats, 1)
    for make in (workloads.get_settings, workloads.get_presets):
        load = make(on.new_root(), 1)
        ours, theirs = race(on.sync(load.call), timer(load.new_peer()))
        yield Row(f"warm {load.what}", "Client", ours, "3 os.stat, deepcopy", theirs, 5)


@contextmanager
def _busy_thread():
    def spin():
        while not done.is_set():
            pass

    done = threading.Event()
    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def _busy_log(path):
    code = "import sys\nlog = open(sys.argv[1], 'wb', 0)\nprint(flush=True)\n"
    code += "for _ in range(10**8): log.write(b'line'), log.seek(0)"
    with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        try:
            yield
        finally:
            writer.kill()


def _disturbed(on):
    root = on.new_root()
    calls = on.sync(workloads.render(root, 1).call)

    def typical(disturbance):
        """The median of short runs: a thread that spins has the interpreter half of the time."""

        def run(n):
            with disturbance():
                return n * statistics.median(calls(20) / 20 for _ in range(200))

        return run

    quiet, thread, log, elsewhere = race(
        typical(nullcontext),
        typical(_busy_thread),
        typical(partial(_busy_log, root / "prompts/agent.log")),
        typical(partial(_busy_log, on.new_root() / "agent.log")),
    )
    yield Row("warm render, beside a busy thread", "Client", thread, "undisturbed", quiet, 0.8)
    yield Row(
        "warm render, a busy log beside the prompts",
        "Client",
        log,
        "the log elsewhere",
        elsewhere,
        0.8,
    )


def _skills(on):
    load = workloads.list_skills(on.new_root(), 100)
    edited = on.sync(load.call, lambda: (load.call(on.rcd), load.edit()))
    ours, cold = race(edited, on.sync(load.call, on.rcd.clear), rounds=5)
    yield Row(f"{load.what}, after an edit", "Client", ours, "a cold call", cold, 20)


FIRST_CALL = """
import pickle, sys, time
from rcd_client import Client
layers = pickle.loads(bytes.fromhex(sys.argv[1]))
start = time.perf_counter()
Client().system_prompt(layers)
print(time.perf_counter() - start)
"""


def _new_process(on):
    root = on.new_root()
    workloads.system_prompt(root, 3).call(on.rcd)
    layers = pickle.dumps(workloads.six_layers(root, 3)).hex()

    def first_call(before):
        def run(n):
            return sum(float((before(), on.daemon.python(FIRST_CALL, layers))[1]) for _ in range(n))

        return run

    warm, cold = race(first_call(lambda: None), first_call(on.rcd.clear))
    what = "a new process's first system_prompt, 83 files"
    yield Row(what, "Client", warm, "an empty cache", cold, 10)


def _commands(on):
    bare = on.program(sys.executable, "-c", "pass")
    ours, theirs = race(on.program(RCD_COMMAND, "status", "--json"), bare, rounds=15)
    yield Row("rcd status --json", "CLI", ours, "python -c pass", theirs, 1 / 4)
    for make in (workloads.render, workloads.get_settings, workloads.list_skills):
        for scale in (1, 10, 100):
            load = make(on.new_root(), scale)
            ours, theirs = race(on.program(RCD_COMMAND, *load.cli), bare)
            yield Row(f"warm {load.what}", "CLI", ours, "python -c pass", theirs)
