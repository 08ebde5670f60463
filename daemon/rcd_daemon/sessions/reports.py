"""A session's statistics and explanations, as plain data."""

from collections import Counter
from typing import Any

from .explain import judge
from .state import Session, Turn


def contribution(turn: Turn) -> Counter[str]:
    """What a turn adds to its session's totals."""
    counts = Counter(turns=int(turn.reported))
    if turn.total is None or turn.read is None:
        counts["unknown"] = int(turn.reported)
        return counts
    miss = judge(turn)
    counts.update(
        cache_read=turn.read,
        cache_write=turn.written,
        uncached=turn.total - turn.read - turn.written,
        avoidable=miss.tokens or 0 if miss and miss.avoidable else 0,
    )
    return counts


def _figures(counts: Counter[str]) -> dict[str, Any]:
    read = counts["cache_read"]
    total = read + counts["cache_write"] + counts["uncached"]
    figures = {
        name: counts[name] for name in ("cache_read", "cache_write", "uncached", "avoidable")
    }
    return figures | {"hit_rate": read / total if total else None}


def summary(name: str, enabled: bool, totals: Counter[str]) -> dict[str, Any]:
    counts = {"turns": totals["turns"], "unknown": totals["unknown"]}
    return {"session": name, "enabled": enabled} | counts | _figures(totals)


def _numbered(session: Session, turns: list[Turn]) -> list[tuple[int | None, Turn]]:
    """Numbers the turns that have usage. The oldest may no longer be stored."""
    turns = [turn for turn in turns if not turn.inherited]
    number = session.totals["turns"] - sum(turn.reported for turn in turns)
    numbered = []
    for turn in turns:
        number += turn.reported
        numbered.append((number if turn.reported else None, turn))
    return numbered


def stats(session: Session, turns: list[Turn]) -> dict[str, Any]:
    rows = []
    for number, turn in _numbered(session, turns):
        if number:
            miss = judge(turn)
            row = {"turn": number, "time": turn.time, "thread": turn.thread, "model": turn.model}
            figures = _figures(contribution(turn))
            row |= dict.fromkeys(figures) if turn.read is None else figures
            row |= {"prompt_tokens": turn.total, "expected": turn.expected}
            rows.append(row | {"cause": miss and miss.cause})
    return summary(session.name, session.enabled, session.totals) | {"per_turn": rows}


def misses(session: Session, turns: list[Turn]) -> list[dict[str, Any]]:
    rows = []
    for number, turn in _numbered(session, turns):
        abandoned = not turn.reported and (turn.failed or turn.repeated)
        if not abandoned and (miss := judge(turn)):
            cost = "unknown cost" if miss.tokens is None else f"{miss.tokens:,} tokens"
            which = f"turn {number}" if number else "a request without usage"
            text = f"{which}: {miss.detail} ({cost}{', avoidable' if miss.avoidable else ''})"
            row = {"turn": number, "time": turn.time, "thread": turn.thread}
            rows.append(row | miss._asdict() | {"avoidable": miss.avoidable, "text": text})
    return rows
