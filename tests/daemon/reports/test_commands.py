"""Reports through a real daemon."""

import asyncio
import json
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from rcd_client import AsyncClient
from rcd_client.money_words import dollars, saved
from tests.benchmarks.scenarios import RULES, prose
from tests.daemon.reports.shop import history
from tests.support.daemon import Daemon, wait_until
from tests.support.endpoints import ENDPOINTS, spell
from tests.support.judge import Relay

CLAUDE = ENDPOINTS["sonnet-4.6"]
MARKUP = '</td><script>alert("x")</script>\x1b[2J\n\\'


def talk(rcd, turns, prompt=lambda turn: RULES, endpoint=CLAUDE, **options):
    relay = Relay([rcd], **options)
    for turn in range(turns):
        request, _ = relay.relay(endpoint, spell(endpoint, prompt(turn), history(turn, relay.name)))
    return request.session


def stocked(turn):
    return f"You sell.\n\n## Stock\n{prose(turn, 3, '- ')}\n\n{RULES}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_report_in_each_form(daemon, rcd, tmp_path):
    file = tmp_path / "report.html"
    assert daemon.cli("report").stdout.startswith("No turns")
    assert daemon.cli("report", "--html", file).returncode == 0 and "No turns" in Page(file).text

    talk(rcd, 8, agent="steady")
    talk(rcd, 8, stocked, agent=MARKUP)
    talk(rcd, 1, endpoint=ENDPOINTS["local"], agent="local")
    report = rcd.report("all")
    assert json.loads(daemon.cli("report", "--since", "all", "--json").stdout) == report

    async def awaited():
        async with daemon.client(AsyncClient) as client:
            return await client.report("all")

    assert asyncio.run(awaited()) == report
    printed = daemon.cli("report").stdout
    daemon.cli("report", "--html", file)
    page = Page(file)
    for text in (printed, page.text):
        assert f"${report['total']['spent']:.2f}" in text and 'volatile=["stock"]' in text
        assert "unknown" in text and "No price is known for gemma-3" in " ".join(text.split())
    assert "\x1b" not in printed and MARKUP in page.text
    assert not page.tags & {"script", "link", "img"} and not page.attributes & {"src", "href"}

    refused = daemon.cli("report", "--since", "soon")
    assert refused.returncode == 1 and refused.stderr.startswith("rcd: since takes")


def test_what_was_saved_is_shown_apart_from_what_would_have_been(daemon, rcd, tmp_path):
    talk(rcd, 8, agent="wren")
    share = re.search(r"rcd saved \S+ \(\d+%(?=\))", daemon.cli("report").stdout)[0]
    talk(rcd, 9, agent="wren", observe=True)
    observed, real = rcd.report()["groups"]
    summary, table, *_ = daemon.cli("report").stdout.split("\n\n")
    assert f"{share} of the turns that it could change)" in " ".join(summary.split())
    titles, *rows = table.splitlines()

    def under(title):
        end = titles.index(title) + len(title)
        return [row.ljust(end)[:end].rpartition(" ")[2] for row in rows]

    assert [row.partition("  ")[0] for row in rows] == ["wren (observed)", "wren"]
    assert under("Saved") == ["", dollars(saved(real))]
    assert under("Would save") == [dollars(observed["would_save"]), ""]
    daemon.cli("report", "--html", tmp_path / "report.html")
    assert "wren (observed)" in Page(tmp_path / "report.html").text


def test_a_loss_is_said_and_fails_the_guard(daemon, rcd):
    lone = talk(rcd, 1)
    assert "more than it saved" in " ".join(daemon.cli("report").stdout.split())
    failed = daemon.cli("guard", "--max-avoidable", "0")
    assert failed.returncode == 1 and "25.0% more than it would have" in failed.stdout
    talk(rcd, 3)
    assert daemon.cli("guard", "--max-avoidable", "0").returncode == 0
    assert daemon.cli("guard", "--max-avoidable", "0", lone).returncode == 1


def test_metrics_have_bounded_labels_that_add_up(daemon, rcd, tmp_path):
    for number in range(25):
        talk(rcd, 1, agent=f"agent {number}")
    talk(rcd, 4, agent=MARKUP)
    talk(rcd, 4, agent=MARKUP, observe=True)
    (tmp_path / "a.md").write_text("A")
    rcd.render("a.md", [tmp_path])
    families = text_string_to_metric_families(daemon.cli("metrics").stdout)
    samples = {family.name: family.samples for family in families}
    spent = {sample.labels["agent"]: sample.value for sample in samples["rcd_spent_dollars"]}
    assert len(spent) == 21 and {MARKUP.replace("\x1b", "\\x1b"), "(other)"} <= spent.keys()
    assert sum(spent.values()) == approx(rcd.report()["total"]["spent"])
    misses = {sample.labels["area"]: sample.value for sample in samples["rcd_cache_misses"]}
    assert misses["templates"] == rcd.status()["areas"]["templates"]["misses"] > 0


def test_requests_are_served_while_a_report_is_made(tmp_path):
    """This table of prices stops whichever process loads it."""
    (tmp_path / "genai_prices.py").write_text(
        f"import os, signal\nopen({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))\n"
        "os.kill(os.getpid(), signal.SIGSTOP)"
    )
    with Daemon(PYTHONPATH=str(tmp_path)) as daemon, ThreadPoolExecutor() as pool:
        rcd = daemon.start().client()
        talk(rcd, 1)
        report = pool.submit(daemon.cli, "report")
        pid = int(
            wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        )
        try:
            wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
            assert rcd.session(talk(rcd, 2)).stats()["turns"] == 2 and not report.done()
        finally:
            os.kill(pid, signal.SIGCONT)
        # It is no package, so the import fails as it does where the extra is missing.
        assert report.result().stderr == (
            "rcd: for a report the daemon needs genai-prices; "
            f"run `{sys.executable} -m pip install 'runtime-cache-daemon[report]'`\n"
        )


def test_a_new_price_needs_no_restart(daemon, rcd):
    talk(rcd, 1, endpoint=ENDPOINTS["local"])
    daemon.config.write_text('[[prices]]\nmodels = ["gemma-*"]\ninput = 1\noutput = 1\n')
    total = rcd.report()["total"]
    assert (total["unpriced_turns"], total["spent"]) == (
        0,
        approx(sum(total["tokens"].values()) / 1e6),
    )
