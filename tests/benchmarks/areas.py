"""Each file area: warm, just after an edit and cold, at 1, 10 and 100 times the usual size."""

from functools import partial

import msgpack

from tests.benchmarks import workloads
from tests.benchmarks.bench import bench
from tests.benchmarks.harness import Row, race, timer


def rows():
    with bench() as on:
        for make in workloads.ALL:
            for scale in (1, 10, 100):
                yield from _rows(on, make(on.new_root(), scale))
                on.rcd.clear()


def _rows(on, load):
    peer = load.new_peer()
    sync, awaited, theirs = race(on.sync(load.call), on.awaited(load.call), timer(peer))
    yield Row(f"{load.what}, warm", "Client", sync, load.peer, theirs)
    yield Row(f"{load.what}, warm", "AsyncClient", awaited, load.peer, theirs)
    if load.wire and on.redis:
        method, args = load.wire
        call = partial(on.raw.call, method, **args)
        on.redis.set("key", msgpack.packb(result := call()))
        # Redis returns bytes, so its side decodes them as the raw client does.
        get = partial(on.redis.get, "key")
        decoded = (lambda: get().decode(errors="ignore")) if type(result) is str else None
        ours, theirs = race(timer(call), timer(decoded or (lambda: msgpack.unpackb(get()))))
        yield Row(f"{load.what}, warm", "raw RPC", ours, "Redis GET", theirs)

    ours, theirs = race(on.sync(load.call, load.edit), timer(peer, load.edit), rounds=5)
    yield Row(f"{load.what}, after an edit", "Client", ours, load.peer, theirs)

    cold = on.sync(load.call, on.rcd.clear), timer(lambda: load.new_peer()())
    ours, theirs = race(*cold, rounds=3)
    yield Row(f"{load.what}, cold", "Client", ours, load.peer, theirs)
