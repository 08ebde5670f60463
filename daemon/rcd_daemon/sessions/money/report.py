"""From the books' sums of tokens to a report in dollars."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from rcd_daemon.config import Config
from rcd_protocol.messages import unpack

from ..engine.causes import AVOIDABLE
from ..engine.state import SessionState
from ..store.contract import Tally
from ..store.keeper import Keeper
from . import advice
from .books import BOOK, PERIOD, ledger_of
from .columns import OBSERVED, Line, section_code
from .estimate import Tokens
from .prices import Prices, Rates

NO_AGENT = "(no agent)"
GONE = "(expired or forgotten)"

Figures = dict[str, float]  # dollars by column, and counts by their whole name
# Advice on a model without a price is weighed in plain input tokens, at the usual multiples.
_UNPRICED, _IN_PLAIN_TOKENS = "unpriced ", (1, 0.1, 1.25, 2, 0)
_KINDS = {kind: number for number, kind in enumerate(Tokens._fields)}


class Cell(NamedTuple):
    """What a report keeps apart."""

    agent: str
    model: str
    day: str
    session: str
    rates: Rates | None
    is_observed: bool = False


def report(
    keeper: Keeper, config: Config, start: float, by: str, sessions: Sequence[str] | None
) -> dict[str, Any]:
    """With `sessions`, it covers only those, and reads nothing else."""
    since, prices = int(start // PERIOD * PERIOD), Prices(config)

    @cache
    def states() -> dict[str, SessionState]:
        if sessions is None:
            return {name: state for name, _, state in keeper.heads()}
        return {name: keeper.open(name).state for name in sessions}

    def ledgers() -> Iterable[tuple[str, Tally]]:
        return ((n, t) for n, s in states().items() for t in ledger_of(s) if t.period >= since)

    everything = (("", tally) for tally in keeper.store.tallies(BOOK, since))
    cells = _priced(everything if sessions is None else ledgers(), prices)
    agents = _summed(cells, "agent")
    advised = {agent: _worthwhile(figures) for agent, figures in agents.items()}
    shares = _avoidable_shares_of_pauses(cells, advised)
    _add_avoidable(cells, shares)
    total = _sum(cells.values())
    if by == "session" and sessions is None:
        own = _priced(ledgers(), prices)
        _add_avoidable(own, shares)
        rest = _sum([total, {name: -figure for name, figure in _sum(own.values()).items()}])
        groups = [*_summed(own, by).items(), (GONE, rest)]
    elif by == "agent":
        groups = [
            *_summed(_only(cells, False), by).items(),
            *_summed(_only(cells, True), by).items(),
        ]
    else:
        groups = [*_summed(cells, by).items()]

    return {
        "since": since or None,
        "by": by,
        "total": _group("total", total),
        "groups": _groups(groups, by),
        "days": _groups(_summed(cells, "day").items(), "day"),
        "causes": _causes(total),
        "advice": _advice(agents, advised, states),
        "unpriced_models": sorted(
            {c.model for c, f in cells.items() if c.rates is None and "count:unpriced_tokens" in f}
        ),
    }


def _worthwhile(figures: Figures, unit: str = "") -> Figures:
    return advice.worthwhile(_under(unit + "advice ", figures), figures.get(unit + "spent", 0))


def _advice(
    agents: dict[str, Figures],
    advised: dict[str, Figures],
    states: Callable[[], dict[str, SessionState]],
) -> list[dict[str, Any]]:
    @cache
    def sections() -> dict[str, str]:
        return {section_code(name): name for s in states().values() for name in s.sections}

    pieces = []
    for agent, figures in agents.items():
        dollars, tokens = advised[agent], _worthwhile(figures, _UNPRICED)
        for name in dollars | tokens:
            if piece := advice.worded(agent, name, sections):
                saves = {
                    "saves": dollars.get(name, 0.0),
                    "saves_tokens": round(tokens.get(name, 0)),
                }
                pieces.append(piece | saves)
    return sorted(pieces, key=lambda piece: (-piece["saves"], -piece["saves_tokens"]))


def _causes(total: Figures) -> list[dict[str, Any]]:
    costs, avoidable = _under("miss ", total), _under("avoidable ", total)
    tokens = {cause: -int(total.get(f"miss {cause}:read", 0)) for cause in costs}
    return [
        {
            "cause": c,
            "cost": costs[c],
            "tokens": tokens[c],
            "avoidable": c in AVOIDABLE,
            "avoidable_cost": avoidable.get(c, 0.0),
        }
        for c in sorted(costs, key=lambda cause: (-costs[cause], -tokens[cause]))
    ]


def _priced(tallies: Iterable[tuple[str, Tally]], prices: Prices) -> dict[Cell, Figures]:
    """Sums tokens for as long as their price is the same, since there are far fewer prices."""
    line_of = cache(lambda key: Line(*unpack(key)))
    day_of = cache(lambda period: time.strftime("%Y-%m-%d", time.localtime(period)))
    sums: dict[Cell, dict[str, int]] = {}
    for session, (_, period, key, counts) in tallies:
        line = line_of(key)
        cell = Cell(line.agent, line.model, day_of(period), session, prices.rates(line, period))
        if (known := sums.get(cell)) is None:
            sums[cell] = dict(counts)
        else:
            for name, count in counts.items():
                known[name] = known.get(name, 0) + count
    return dict(part for cell, counts in sums.items() for part in _parted(cell, counts))


def _parted(cell: Cell, counts: dict[str, int]) -> Iterator[tuple[Cell, Figures]]:
    """The figures of the turns that rcd only observed, and those of the others."""
    if counts.get(OBSERVED + "count:turns", 0) > 0:
        observed = {n.removeprefix(OBSERVED): counts[n] for n in counts if n.startswith(OBSERVED)}
        figures = _figures(observed, cell.rates)
        figures["count:observed"] = observed["count:turns"]
        figures["spent observing"] = figures.get("spent", 0)
        yield cell._replace(is_observed=True), figures
        rest = ((n, counts[n] - observed.get(n, 0)) for n in counts if not n.startswith(OBSERVED))
        counts = {name: count for name, count in rest if count}
    yield cell, _figures(counts, cell.rates)


@cache
def _parts(name: str) -> tuple[str, int | None]:
    column, _, kind = name.rpartition(":")
    return column, _KINDS.get(kind)


def _figures(counts: dict[str, int], rates: Rates | None) -> Figures:
    figures: Figures = {}
    for name, count in counts.items():
        column, kind = _parts(name)
        if kind is None or column == "spent" or (column[0] == "m" and kind == _KINDS["read"]):
            figures[name] = count
        if kind is not None:
            figures[column] = figures.get(column, 0) + (count * rates[kind] if rates else 0)
            if not rates:
                plain = _UNPRICED + column
                figures[plain] = figures.get(plain, 0) + count * _IN_PLAIN_TOKENS[kind]
    unpriced = "count:unreported" if rates else "count:turns"
    figures["count:unpriced"] = counts.get(unpriced, 0)
    if not rates and (tokens := sum(counts.get(f"spent:{kind}", 0) for kind in _KINDS)):
        figures["count:unpriced_tokens"] = tokens
    return figures


def _avoidable_shares_of_pauses(cells: dict[Cell, Figures], advised: dict[str, Figures]) -> Figures:
    """By agent. A cache that expires is avoidable only as far as keeping it would pay."""
    shares = {}
    for agent, figures in _summed(_only(cells, False), "agent").items():
        saves = sum(s for name, s in advised[agent].items() if advice.is_about_pauses(name))
        if (lost := figures.get("miss idle", 0)) > 0:
            shares[agent] = min(saves / lost, 1)
    return shares


def _add_avoidable(cells: dict[Cell, Figures], shares: Figures) -> None:
    """Each is a fixed share of a miss's cost, so that rows add up however they are grouped."""
    for cell, figures in cells.items():
        for cause in AVOIDABLE:
            if cost := figures.get(f"miss {cause}"):
                figures[f"avoidable {cause}"] = cost
        if not cell.is_observed and (share := shares.get(cell.agent)):
            figures["avoidable idle"] = share * figures.get("miss idle", 0)


def _only(cells: dict[Cell, Figures], observed: bool) -> dict[Cell, Figures]:
    return {cell: figures for cell, figures in cells.items() if cell.is_observed == observed}


def _under(prefix: str, figures: Figures) -> Figures:
    """The columns whose names open with this, by the rest of their names."""
    columns = (name for name in figures if name.startswith(prefix) and ":" not in name)
    return {name.removeprefix(prefix): figures[name] for name in columns}


def _sum(several: Iterable[Figures]) -> Figures:
    total: Figures = defaultdict(float)
    for figures in several:
        for name, figure in figures.items():
            total[name] += figure
    return dict(total)


def _summed(cells: dict[Cell, Figures], by: str) -> dict[str, Figures]:
    groups = defaultdict(list)
    for cell, figures in cells.items():
        groups[getattr(cell, by)].append(figures)
    return {name: some[0] if len(some) == 1 else _sum(some) for name, some in groups.items()}


def _groups(groups: Iterable[tuple[str, Figures]], by: str) -> list[dict[str, Any]]:
    unnamed = NO_AGENT if by == "agent" else "(no model)"
    rows = [_group(name or unnamed, f) for name, f in groups if f.get("count:turns", 0) > 0]
    return sorted(rows, key=lambda row: (0 if by == "day" else -row["spent"], row["name"]))


def _group(name: str, figures: Figures) -> dict[str, Any]:
    def count(what: str) -> int:
        return int(figures.get(what, 0))

    return {
        "name": name,
        "turns": count("count:turns"),
        "spent": figures.get("spent", 0.0),
        "without_rcd": figures.get("bare", 0.0),
        "would_save": figures.get("advice observe", 0.0),
        "observed_turns": count("count:observed"),
        "observed_spent": figures.get("spent observing", 0.0),
        "avoidable": max(sum(_under("avoidable ", figures).values()), 0.0),
        "unpriced_turns": count("count:unpriced"),
        "unpriced_tokens": count("count:unpriced_tokens") + count("count:guessed"),
        "turns_without_usage": count("count:unreported"),
        "turns_without_output": count("count:without_output"),
        "tokens": {kind: count(f"spent:{kind}") for kind in _KINDS},
    }
