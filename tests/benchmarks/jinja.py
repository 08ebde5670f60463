"""Templates against Jinja2 and MiniJinja.

With JINJA_CORPUS set (see `tests/support/jinja_corpus.py`), also real agents' templates.
"""

import itertools
import os
import statistics
from functools import partial
from types import SimpleNamespace

import jinja2
import minijinja

from rcd_client import Jinja, Layer
from tests.benchmarks import workloads
from tests.benchmarks.bench import bench
from tests.benchmarks.harness import Row, race, timer
from tests.support import jinja_corpus
from tests.support.files import write_tree

RELOADING = "Jinja2, auto_reload"
TOOLS = "{% for tool in tools %}- {{ tool.name }}: {{ tool.about }}\n{% endfor %}"


def rows():
    with bench() as on:
        for scale in (1, 100):
            yield from _includes(on, scale)
        yield from _loop(on)
        yield from _tools(on)
        if "JINJA_CORPUS" in os.environ:
            yield from _real_templates(on)


def _new_values():
    """Ready made, so that making them is not timed."""
    values = [{"name": f"Agent {n}", "project": "rcd"} for n in range(1000)]
    return itertools.cycle(values).__next__


def _includes(on, scale):
    load = workloads.render(on.new_root(), scale)
    dirs, new, render = load.wire[1]["dirs"], _new_values(), on.rcd.render
    what = f"{7 * scale} includes"

    def new_jinja2():
        return jinja2.Environment(loader=jinja2.FileSystemLoader(dirs), cache_size=-1)

    def jinja(rcd):
        return rcd.render("main.j2", dirs, new(), syntax="jinja")

    reloading = new_jinja2()
    blind = minijinja.Environment(loader=minijinja.load_from_path(dirs))
    values = workloads.VARIABLES
    expected = reloading.get_template("main.j2").render(values)
    assert render("main.j2", dirs, values, syntax="jinja") == expected
    assert blind.render_template("main.j2", **values) == expected

    def peer(environment=reloading):
        return environment.get_template("main.j2").render(new())

    native, ours, awaited, theirs, fastest = race(
        timer(lambda: render("main.md", dirs, new())),
        timer(lambda: render("main.j2", dirs, new(), syntax="jinja")),
        on.awaited(jinja),
        timer(peer),
        timer(lambda: blind.render_template("main.j2", **new())),
        rounds=15,
    )
    never = "MiniJinja, which sees no edit"
    yield Row(f"render, {what}, a new value", "Client", native, never, fastest, 1)
    yield Row(f"Jinja, {what}, a new value", "Client", ours, RELOADING, theirs, 8)
    yield Row(f"Jinja, {what}, a new value", "AsyncClient", awaited, RELOADING, theirs)
    yield Row(f"Jinja, {what}, a new value", "Client", ours, never, fastest)
    ours, theirs = race(on.sync(jinja, load.edit), timer(peer, load.edit), rounds=5)
    yield Row(f"Jinja, {what}, after an edit", "Client", ours, RELOADING, theirs)
    cold = on.sync(jinja, on.rcd.clear), timer(lambda: peer(new_jinja2()))
    ours, theirs = race(*cold, rounds=3)
    yield Row(f"Jinja, {what}, cold daemon", "Client", ours, "a new Jinja2", theirs)


def _loop(on):
    dirs = [str(write_tree(on.new_root(), {"tools.j2": TOOLS}))]
    environment = jinja_corpus.plain_jinja2(dirs)
    for kind, make in (("dicts", dict), ("objects", SimpleNamespace)):
        values = {"tools": [make(name=f"t{n}", about=workloads.prose(200, n)) for n in range(20)]}
        ours, theirs = race(
            timer(partial(on.rcd.render, "tools.j2", dirs, values, syntax="jinja")),
            timer(partial(_with_jinja2, environment, "tools.j2", values)),
        )
        yield Row(f"Jinja, a loop over 20 {kind}", "Client", ours, RELOADING, theirs)


def _tools(on):
    load = workloads.tools_prompt(on.new_root(), 2)
    dirs, values = load.wire[1]["dirs"], workloads.VARIABLES
    environment = jinja_corpus.plain_jinja2(dirs)
    names = environment.list_templates()
    layers = [Layer.tools(dirs, "tool.*.md", values, syntax="jinja")]
    tools, system, theirs = race(
        timer(partial(on.rcd.tools_prompt, dirs, "tool.*.md", values, syntax="jinja")),
        timer(partial(on.rcd.system_prompt, layers)),
        timer(lambda: "\n\n".join(_with_jinja2(environment, name, values) for name in names)),
    )
    yield Row(f"Jinja, tools_prompt of {len(names)} tools", "Client", tools, RELOADING, theirs)
    yield Row(f"Jinja, system_prompt of {len(names)} tools", "Client", system, RELOADING, theirs)


def _with_jinja2(environment, name, values):
    return environment.get_template(name).render(values)


def _real_templates(on):
    syntax, times = Jinja(filters=jinja_corpus.FILTERS), []
    for folder, name, shape in jinja_corpus.templates():
        values = shape.variables(seed=0)
        peer = partial(_with_jinja2, jinja_corpus.plain_jinja2([folder]), name, values)
        call = partial(on.rcd.render, name, [folder], values, syntax=syntax)
        try:
            expected = peer()
        except (jinja2.TemplateError, TypeError):  # the made-up values do not suit it
            continue
        assert call() == expected
        times.append(race(timer(call), timer(peer), rounds=3, seconds=0.001))
    for label, summary in (("median", statistics.median), ("mean", statistics.mean)):
        ours, theirs = map(summary, zip(*times, strict=True))
        yield Row(f"Jinja, {len(times)} real templates, {label}", "Client", ours, RELOADING, theirs)
