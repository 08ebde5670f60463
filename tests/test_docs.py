"""The manual's code runs, its links lead somewhere, and the examples do what they say."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rcd_protocol.methods import METHODS
from tests.benchmarks import results
from tests.benchmarks.chart import chart
from tests.benchmarks.harness import HEADER
from tests.support import reader
from tests.support.files import skill, write_tree
from tests.support.provider import Provider

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# What the examples take for granted.
PRELUDE = """
import os, httpx2
post, url = httpx2.post, os.environ["OPENAI_BASE_URL"] + "/chat/completions"
messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
body, rules, memory = {"model": "m", "messages": messages}, "Be brief.", "Nothing yet."
from rcd_client import Client
rcd = Client()
"""
# The other commands install things, or are about a session that the reader has.
RUNNABLE = re.compile(r"^(?:cat \S+ \| )?rcd (?:render|tokens|settings|skills|status)\b.*", re.M)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")


def environment(daemon, provider):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    model = {"OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": "none"}
    return daemon.env | model | {"PATH": path, "NO_PROXY": "127.0.0.1"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, daemon, examples):
    (examples / "notes.md").write_text("Some notes.")
    with Provider() as provider:
        options = {"env": environment(daemon, provider), "cwd": examples}
        daemon.python(PRELUDE + "\n".join(blocks(page, "python")), **options)
        for command in RUNNABLE.findall("".join(blocks(page, "sh"))):
            assert subprocess.check_output(command, shell=True, **options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page_and_the_pages_every_wire_method():
    readme, manual = PAGES[0].read_text(), "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in METHODS if f"`{name}`" not in manual] == []


def test_the_chart_and_the_tables_show_the_benchmarks_results():
    measured = results.FILE.read_text().splitlines()
    assert chart(measured) == (ROOT / "docs/performance.svg").read_text()
    page = (ROOT / "docs/performance.md").read_text().splitlines()
    rows = [line for line in page if line.count("|") == HEADER.count("|") // 2]
    assert len(rows) > 20 and [row for row in rows if row not in measured] == []


def test_the_readmes_report_is_how_the_benchmarks_begins():
    [shown] = re.findall(r"it begins:\n\n(```\n.*?)```", PAGES[0].read_text(), re.S)
    assert "rcd saved" in shown and shown + "\n" in results.read()["bill"]


def test_the_tour(daemon):
    printed = subprocess.check_output([sys.executable, ROOT / "examples/tour.py"], env=daemon.env)
    assert printed.startswith(b"You are Scout")
    assert b"- Do not modify files." in printed.partition(b"<system-update>")[2]
    assert daemon.client().list_sessions() == []


def test_the_agent_has_each_change_and_keeps_its_prefix_over_a_new_skill(daemon, rcd, examples):
    long_answer = "Some words. " * 1000

    def answer(api, body):
        if len(provider.requests) == 1:
            with (examples / "prompts/rules.md").open("a") as rules:
                rules.write("- Came mid-question.\n")
            return {"name": "read_skill", "arguments": {"name": "triage"}}
        write_tree(examples, {"skills/new/SKILL.md": skill("new", "Came between questions.")})
        return long_answer

    with Provider(answer) as provider:
        command = [sys.executable, examples / "agent.py", "demo"]
        env = environment(daemon, provider)
        printed = subprocess.check_output(command, input="One\nTwo\nMore\n", text=True, env=env)
    first, second, third, fourth = (body["messages"] for body in provider.requests)
    assert printed == f"{long_answer}\n" * 3
    assert "- triage: Sort" in first[0]["content"] and "screenshot" not in first[0]["content"]
    assert "Came mid-question." in second[0]["content"] and "Data loss" in second[3]["content"]
    assert third[: len(second)] == second and fourth[: len(third)] == third
    [update] = reader.read("openai-chat", provider.requests[-1]).updates
    assert update.after.replace("- new: Came between questions.\n", "") == update.before
    assert (update.channel, update.message) == ("user", 4) and update.after != update.before
    assert rcd.session("demo").stats()["turns"] == 4
