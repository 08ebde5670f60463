"""`rcd metrics`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rcd_client import Client
from rcd_daemon.cli.output import fail, safe
from rcd_daemon.extras import how_to_install

if TYPE_CHECKING:
    from prometheus_client import Metric

_AGENTS = 20  # that have a label of their own
_OTHERS = "(other)"
_LABEL_CHARACTERS = 100

# These are gauges, since old sums expire and prices may be changed.
_OF_AGENTS = {
    "spent": ("rcd_spent_dollars", "What was spent."),
    "without_rcd": ("rcd_without_rcd_dollars", "What would have been spent without rcd."),
    "would_save": ("rcd_would_save_dollars", "What rcd would have saved where it only observed."),
    "avoidable": ("rcd_avoidable_dollars", "What could still have been avoided."),
    "turns": ("rcd_turns", "Requests that went through a session."),
    "unpriced_turns": ("rcd_unpriced_turns", "Turns without a price or without usage."),
}
_AREA_COUNTERS = {
    "hits": "Calls that were answered from the cache.",
    "misses": "Calls that were computed.",
    "invalidations": "Results that a change ended.",
}
_AREA_GAUGES = {"entries": "Results in the cache.", "bytes": "Their size."}
_OF_DAEMON = {
    "uptime": ("rcd_uptime_seconds", "For how long the daemon has run."),
    "memory": ("rcd_resident_memory_bytes", "The daemon's memory."),
    "clients": ("rcd_clients", "Processes that are connected."),
    "watches": ("rcd_watches", "Inotify watches in use."),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"The {_AGENTS} agents that spent most have labels, and the rest are summed."


def run(args: argparse.Namespace) -> int:
    try:
        from prometheus_client import generate_latest
    except ImportError:
        return fail(f"metrics need prometheus-client; {how_to_install('metrics')}")
    with Client() as rcd:
        collector = _Collector(rcd.report("all"), rcd.status())
    sys.stdout.buffer.write(generate_latest(collector))
    return 0


class _Collector:
    def __init__(self, report: dict[str, Any], status: dict[str, Any]) -> None:
        self._report, self._status = report, status

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily as Count
        from prometheus_client.core import GaugeMetricFamily as Gauge

        def family(kind: Any, name: str, text: str, labels: list[str], values: Any) -> Any:
            made = kind(name, text, labels=labels)
            for key, value in values.items():
                made.add_metric(key, value)
            return made

        for field, (name, text) in _OF_AGENTS.items():
            yield family(Gauge, name, text, ["agent"], self._by_agent(field))
        tokens: Counter[tuple[str, str]] = Counter()
        for agent, group in self._labelled():
            tokens.update({(agent, kind): count for kind, count in group["tokens"].items()})
        yield family(Gauge, "rcd_tokens", "Tokens, by their price.", ["agent", "kind"], tokens)
        for field, name, text in (
            ("cost", "rcd_missed_dollars", "What cache misses cost."),
            ("tokens", "rcd_missed_tokens", "Tokens that were not read from the cache."),
        ):
            causes = {(cause["cause"],): cause[field] for cause in self._report["causes"]}
            yield family(Gauge, name, text, ["cause"], causes)
        for kind, fields in ((Count, _AREA_COUNTERS), (Gauge, _AREA_GAUGES)):
            for field, text in fields.items():
                areas = {(area,): figures[field] for area, figures in self._status["areas"].items()}
                yield family(kind, f"rcd_cache_{field}", text, ["area"], areas)
        for field, (name, text) in _OF_DAEMON.items():
            yield Gauge(name, text, self._status[field])

    def _labelled(self) -> Iterator[tuple[str, dict[str, Any]]]:
        spent: Counter[str] = Counter()  # an agent's observed turns are a second group
        for group in self._report["groups"]:
            spent[group["name"]] += group["spent"]
        labels = {name: safe(name[:_LABEL_CHARACTERS]) for name, _ in spent.most_common(_AGENTS)}
        for group in self._report["groups"]:
            yield labels.get(group["name"], _OTHERS), group

    def _by_agent(self, field: str) -> Counter[tuple[str]]:
        sums: Counter[tuple[str]] = Counter()
        for agent, group in self._labelled():
            sums[agent,] += group[field]
        return sums
