"""A session's statistics and explanations, as plain data."""

import re
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from .engine.causes import miss_of
from .engine.state import SessionState, Turn, Usage

_COUNTS = ("cache_read", "cache_write", "uncached", "avoidable")
# What may differ between two misses that are alike: numbers, and all of a quote but its first word.
_PARTICULARS = re.compile(r'(?<=")([^\W\d]*).*"|[\d,.]*\d(?: (?:s|min|h)\b)?')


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
    counts = dict(totals)
    for sign, turn in ((-1, before), (1, after)):
        for name, count in contribution(turn).items():
            counts[name] = counts.get(name, 0) + sign * count
    return counts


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


def is_counted(turn: Turn) -> bool:
    return bool(turn.number) and not turn.inherited


def stats(name: str, session: SessionState, turns: list[Turn]) -> dict[str, Any]:
    counted = sorted(filter(is_counted, turns), key=attrgetter("number"))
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


def grouped(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The misses again, with those that are alike as one, in the order of each first one."""
    alike: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for miss in rows:
        alike.setdefault((miss["cause"], _PARTICULARS.sub(r"\1", miss["detail"])), []).append(miss)
    return [_group(some) for some in alike.values()]


def _group(alike: list[dict[str, Any]]) -> dict[str, Any]:
    first, turns = alike[0], [miss["turn"] for miss in alike if miss["turn"]]
    known = [miss["tokens"] for miss in alike if miss["tokens"] is not None]
    text, tokens = first["text"], sum(known) if known else None
    if len(alike) > 1:
        until = f", up to turn {turns[-1]}" if turns else ""
        cost = "" if tokens is None else f" ({tokens:,} tokens in all)"
        text += f"\n  and {len(alike) - 1:,} more like it{until}{cost}"
    kind = {name: first[name] for name in ("cause", "detail", "avoidable")}
    return kind | {"count": len(alike), "turns": turns, "tokens": tokens, "text": text}
