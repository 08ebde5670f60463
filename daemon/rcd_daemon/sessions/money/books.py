"""Adds turns to the sums: the store's, which outlive sessions, and each session's own."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import Any

from rcd_protocol.messages import pack, unpack

from .. import profiles
from ..engine.state import SessionState, Turn
from ..store.contract import Tally
from ..store.keeper import Workspace
from .columns import NAMES_SECTION, Line, sums_of
from .estimate import Tokens

BOOK = "bills"
PERIOD = 1800  # seconds. Some days, and some prices of the night, begin on the half hour.
_LEDGER_LINES = 16  # past which a session's older periods are joined
_MOST_LINES = 64
_SECTIONS_KEPT = 8


def put_turn(space: Workspace, turn: Turn, before: Turn | None = None) -> None:
    """Stores a turn, and enters what it adds to the one that it replaces."""
    space.put_turn(turn)
    if turn.inherited:
        return
    changes, state = sums_of(turn), space.state
    for line, counts in sums_of(before).items():
        changes[line] = _added(changes.get(line, {}), counts, -1)
    period, ledger = int(turn.time // PERIOD * PERIOD), list(state.ledger)
    for line, counts in changes.items():
        if counts:
            space.new_tallies.append(tally := Tally(BOOK, period, pack(line), counts))
            _enter(ledger, tally, is_new=before is None)
    sections = state.sections
    if turn.remedy and turn.remedy.kind in NAMES_SECTION and turn.remedy.subject not in sections:
        sections = [*sections[1 - _SECTIONS_KEPT :], turn.remedy.subject]
    space.state = state._replace(ledger=ledger, sections=sections)


def ledger_of(session: SessionState) -> Iterator[Tally]:
    return (Tally(BOOK, period, key, unpack(counts)) for period, key, counts in session.ledger)


def input_costs(session: SessionState) -> dict[str, int]:
    """A session's bill for input, with rcd and without, in plain tokens, which needs no prices."""
    costs = {"spent": 0.0, "bare": 0.0}
    for _, _, key, counts in ledger_of(session):
        line = Line(*unpack(key))
        profile = profiles.find(line.api, line.endpoint, line.model, host_marks=True)
        rates = 1, profile.read, profile.write, profile.long_write
        for column, (kind, rate) in product(costs, zip(Tokens._fields, rates, strict=False)):
            costs[column] += counts.get(f"{column}:{kind}", 0) * rate
    return {"input_cost": round(costs["spent"]), "input_cost_without_rcd": round(costs["bare"])}


def _added(sums: Mapping[str, int], counts: Mapping[str, int], times: int = 1) -> dict[str, int]:
    added = dict(sums)
    for name, count in counts.items():
        if total := added.pop(name, 0) + times * count:
            added[name] = total
    return added


def _enter(ledger: list[Any], tally: Tally, is_new: bool) -> None:
    """A ledger is in order of time, and its sums stay packed, since few of them change."""
    for number in reversed(range(len(ledger))):
        period, key, counts = ledger[number]
        # Several periods may have been joined into an earlier one since the turn was entered.
        is_joined = not is_new and period < tally.period and len(ledger) >= _LEDGER_LINES
        if key == tally.key and (period == tally.period or is_joined):
            ledger[number] = period, key, pack(_added(unpack(counts), tally.counts))
            return
    ledger.append((tally.period, tally.key, pack(tally.counts)))
    ledger.sort(key=lambda entry: entry[0])
    if len(ledger) > _LEDGER_LINES:
        _join(ledger)
    del ledger[:-_MOST_LINES]


def _join(ledger: list[Any]) -> None:
    """Joins the two periods that are closest for their age, so that recent ones stay apart."""
    latest, by_line = ledger[-1][0], sorted(range(len(ledger)), key=lambda n: ledger[n][1])
    pairs = [(a, b) for a, b in pairwise(by_line) if ledger[a][1] == ledger[b][1]]
    if pairs:
        old, new = min(
            pairs, key=lambda p: (latest - ledger[p[0]][0]) / (latest - ledger[p[1]][0] + 1)
        )
        period, key, counts = ledger[old]
        ledger[old] = period, key, pack(_added(unpack(counts), unpack(ledger[new][2])))
        del ledger[new]
