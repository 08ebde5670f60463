"""Agent Zero with the plugin, beside a stock Agent Zero on the same files."""

import tempfile
from pathlib import Path

from tests.benchmarks.harness import Row, Skip, race
from tests.hosts.agent_zero.checkout import MISSING, Checkout
from tests.support.daemon import RCD, Daemon

SYSTEM = "run(agent.get_system_prompt(agent.loop_data))"
PREPARE = "run(agent.prepare_prompt(agent.loop_data))"
NATIVE_TOOLS = "responses_tools.build_responses_function_tools(agent)"
RENDER = "files.read_prompt_file('agent.system.main.md', dirs, workdir_path='/work')"

SETUP = """
def edit(name):
    with open(name, "a") as file:
        file.write("x")
def grow():
    agent.hist_add_tool_result("code", f"output {time.time_ns()} " * 40)
"""
EDIT_PROMPT = "edit('prompts/agent.system.main.solving.md')"
EDIT_WORKDIR = "edit('usr/workdir/folder49/file49.txt')"


def rows():
    if MISSING:
        raise Skip(MISSING)
    with tempfile.TemporaryDirectory() as scratch, Daemon() as daemon:
        checkout = Checkout(Path(scratch, "a0"))
        daemon.start().cli("install", "agent-zero", checkout.root, check=True)
        with checkout.start(daemon.env) as ours, checkout.start(daemon.env, "stock") as stock:
            yield from _compare(checkout, ours, stock)


def _compare(checkout, ours, stock):
    def both(statements):
        for process in (ours, stock):
            process.run(statements)

    def row(what, call, target=None, before="None"):
        def timer(process):
            return lambda n: process.get(f"seconds(lambda: {call}, {n}, lambda: {before})")

        timer(ours)(3)  # what Agent Zero loads in one call is cached only by the next
        times = race(timer(ours), timer(stock), seconds=0.05)
        return Row(what, "Agent Zero plugin", times[0], "stock Agent Zero", times[1], target)

    both(f"{SETUP}\nagent = new_agent(messages=5)")
    yield row("get_system_prompt", SYSTEM, 85)
    yield row("get_system_prompt, just after an edit", SYSTEM, before=EDIT_PROMPT)
    clear = f"subprocess.run({[*RCD, 'clear']}, stdout=subprocess.DEVNULL)"
    both("import subprocess")
    yield row("get_system_prompt, cold", SYSTEM, before=clear)
    yield row("prepare_prompt, 5 messages", PREPARE, 45)
    yield row("Native tool schemas", NATIVE_TOOLS)

    ours.run("projects.create_project('shop', {'title': 'Shop', 'instructions': 'Sell'})")
    both("agent = new_agent(project='shop', messages=5)")
    yield row("prepare_prompt, in a project", PREPARE)

    both("agent = new_agent(messages=200)")
    yield row("prepare_prompt, 200 messages", PREPARE, 25)
    yield row("prepare_prompt, 200 messages and a new one", PREPARE, before="grow()")

    for index in range(5000):
        checkout.write(f"usr/workdir/folder{index % 50}/file{index}.txt", "")
    both("agent = new_agent(messages=5)")
    yield row("prepare_prompt, 5,000 files in the workdir", PREPARE, 50)
    yield row("prepare_prompt, just after an edit to one of them", PREPARE, before=EDIT_WORKDIR)

    # Stock spends most of this render in the companion, which would hide the templates' own cost.
    (checkout.root / "prompts/agent.system.main.tips.py").unlink()
    both("dirs = subagents.get_paths(agent, 'prompts')")
    yield row("First render after an edit, no companion", RENDER, 2, before=EDIT_PROMPT)
    assert ours.warnings() == []
