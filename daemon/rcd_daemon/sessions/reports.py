"""A session's statistics and explanations, as plain data."""

from collections import Counter
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from .engine.causes import miss_of
from .engine.state import SessionState, Turn, Usage

_COUNTS = ("cache_read", "cache_write", "uncached", "avoidable")


def contribution(turn: Turn) -> dict[str, int]:
    """What a turn adds to its session's totals."""
    usage = turn.usage
    if usage is None:
        return {}
    if usage.total is None or usage.read is None:
        return {"turns": 1, "unknown": 1}
    miss = miss_of(turn)
    return {
        "turns": 1,
        "cache_read": usage.read,
        "cache_write": usage.written,
        "uncached": usage.total - usage.read - usage.written,
        "avoidable": miss.tokens or 0 if miss and miss.avoidable else 0,
    }


def recounted(totals: Mapping[str, float], before: Turn, after: Turn) -> dict[str, float]:
    counts: Counter[str] = Counter(totals)
    counts.subtract(contribution(before))
    counts.update(contribution(after))
    return dict(counts)


def _figures(counts: Mapping[str, float]) -> dict[str, Any]:
    figures = {name: counts.get(name, 0) for name in _COUNTS}
    total = figures["cache_read"] + figures["cache_write"] + figures["uncached"]
    return figures | {"hit_rate": figures["cache_read"] / total if total else None}


def summary(name: str, session: SessionState) -> dict[str, Any]:
    counts = {name: session.totals.get(name, 0) for name in ("turns", "unknown")}
    return {"session": name, "enabled": session.enabled} | counts | _figures(session.totals)


def row(turn: Turn) -> dict[str, Any]:
    usage, miss = turn.usage or Usage(), miss_of(turn)
    figures = _figures(contribution(turn))
    return {
        "turn": turn.number,
        "time": turn.time,
        "thread": turn.thread,
        "model": turn.model,
        **(dict.fromkeys(figures) if usage.read is None else figures),
        "prompt_tokens": usage.total,
        "expected": turn.expected,
        "cause": miss and miss.cause,
    }


def stats(name: str, session: SessionState, turns: list[Turn]) -> dict[str, Any]:
    counted = sorted((t for t in turns if t.number and not t.inherited), key=attrgetter("number"))
    return summary(name, session) | {"per_turn": list(map(row, counted))}


def misses(turns: list[Turn]) -> list[dict[str, Any]]:
    rows = []
    for turn in turns:
        abandoned = turn.usage is None and (turn.failed or turn.repeated)
        if not (abandoned or turn.inherited) and (miss := miss_of(turn)):
            cost = "unknown cost" if miss.tokens is None else f"{miss.tokens:,} tokens"
            which = f"turn {turn.number}" if turn.number else "a request without usage"
            text = f"{which}: {miss.detail} ({cost}{', avoidable' if miss.avoidable else ''})"
            found = {"turn": turn.number or None, "time": turn.time, "thread": turn.thread}
            rows.append(found | miss._asdict() | {"avoidable": miss.avoidable, "text": text})
    return rows
