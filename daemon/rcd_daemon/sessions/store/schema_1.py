"""Reads the tables of schema 1, whose records were lists of fields, into today's."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rcd_protocol.errors import BadRequest
from rcd_protocol.messages import pack, unpack

from .. import notes
from ..dialects.refusals import FIELDS, HOSTS
from ..engine.conversation import Tool
from ..engine.cost import tokens_in
from ..engine.prompt.facts import Need
from ..engine.prompt.outline import normal
from ..engine.prompt.view import Style
from ..engine.state import (
    Branch,
    Evidence,
    FreezeState,
    Pin,
    SessionState,
    ToolSet,
    Turn,
    Update,
    Usage,
)
from .contract import HEAD, Note
from .rows import Rows, pack_turn

TABLES = ("records", "turns", "refusals", "sessions")

_TURN = (
    *("id", "time", "endpoint", "model", "thread", "sent", "settings", "size", "tail", "ttl"),
    *("minimum", "cause", "detail", "expected", "idle", "idle_limit", "failed", "repeated"),
    *("inherited", "reported", "total", "read", "written"),
)
# The sections that its pins had moved to their ends, unasked.
_MOVED = (
    *("cwd", "env", "environment", "environment-context", "environment-details", "git-status"),
    *("project-context", "session-overview", "user-info", "working-directory"),
)
_HOSTS_TOO = {name: name for name in (*FIELDS, "long_cache_key")} | {"long_retention": "long_ttl"}


def convert(old: sqlite3.Connection) -> None:
    """Fills today's tables from the old ones, whose names end in _1."""
    for row, name, version, used, head in old.execute("SELECT * FROM sessions_1").fetchall():
        old.execute("INSERT INTO sessions VALUES (?, ?, ?, ?)", (row, name, version or 1, used))
        records, turns = (
            old.execute(
                f"SELECT id, data FROM {table} WHERE session = ? ORDER BY id", (row,)
            ).fetchall()
            for table in ("records_1", "turns_1")
        )
        try:
            session, log = _session(unpack(head), dict(records), [data for _, data in turns])
            rows = Rows({}, {})
            rows.add_session(session)
            data, turns = rows.new, [(turn.id, pack_turn(turn)) for turn in log]
            old.executemany(
                "REPLACE INTO notes VALUES (?, ?, ?)", _traces(unpack(name), session, used)
            )
        except (BadRequest, AttributeError, LookupError, TypeError, ValueError):
            # It stays as damaged as it was, and holds up no other.
            data = {HEAD: head} | {f"record {number}": record for number, record in records}
        old.executemany(
            "INSERT INTO rows VALUES (?, ?, ?)", [(row, *item) for item in data.items()]
        )
        old.executemany("INSERT INTO turns VALUES (?, ?, ?)", [(row, *turn) for turn in turns])
    old.executemany("REPLACE INTO notes VALUES (?, ?, ?)", _lessons(old))


def _session(
    head: dict[str, Any], records: dict[int, bytes], turns: list[bytes]
) -> tuple[SessionState, list[Turn]]:
    values = {number: unpack(data)[1] for number, data in records.items()}
    log = _turns(turns, head["totals"].get("turns", 0))
    by_id = {turn.id: turn for turn in log}
    branches = [_branch(values[number], values, by_id, head) for number in head["threads"]]
    number = head["frozen_pin"]
    update, calls = head["frozen"]
    pin = _pin(number, values[number], moved=()) if number else None
    session = SessionState(
        enabled=head["enabled"],
        branches=branches,
        frozen=FreezeState(pin, update, False, calls),
        last_turn=head["last_turn"],
        threads=max((branch.thread for branch in branches), default=0),
        totals=head["totals"],
    )
    return session, log


def _turns(packed: list[bytes], counted: int) -> list[Turn]:
    turns = []
    for data in reversed(packed):
        fields = dict(zip(_TURN, unpack(data), strict=True))
        usage = Usage(fields.pop("total"), fields.pop("read"), fields.pop("written"))
        if fields.pop("reported"):
            fields |= {"usage": usage, "number": 0 if fields["inherited"] else counted}
            counted -= not fields["inherited"]
        turns.append(Turn(**fields, given=[name for name in fields["sent"] if name == "markers"]))
    return turns[::-1]


def _pin(number: int, values: list[Any], moved: tuple[str, ...]) -> Pin:
    parts, layout, _, (_, skills, order, _, specific, _, few_skills) = values
    style = Style(
        skills, tuple(sorted({*moved, *map(normal, specific)})) if order else (), few_skills
    )
    return Pin(f"first-{number}", parts, layout, style, style)


def _branch(
    thread: list[Any], values: dict[int, Any], turns: dict[int, Turn], head: dict[str, Any]
) -> Branch:
    pin, tools, numbers, thread_number, api, key, history, size, _, turn_id = thread
    turn = turns.get(turn_id) or Turn(turn_id, 0, "", "")
    taken_out: dict[str, str | None] = {}
    for number in numbers:
        taken_out |= values[number][4]
    given, _, _, sent, tools_size = values[tools]
    pinned = [
        Tool(n, exact, tools_size // len(sent), words, None, exact)
        for n, (exact, words) in sent.items()
    ]
    return Branch(
        turn=turn_id,
        thread=thread_number,
        api=api,
        endpoint=turn.endpoint,
        model=turn.model,
        pin=_pin(pin, values[pin], _MOVED),
        tools=ToolSet(f"first-{tools}", given, pinned),
        updates=[_update(number, *values[number]) for number in numbers],
        history=history,
        history_size=size,
        prompt=b"",
        given_tools=given,
        cache_key=key,
        time=turn.time,
        ttl=turn.ttl,
        is_superseded=turn_id in head["left_behind"],
        evidence=Evidence(was_cached=bool(turn.usage and (turn.usage.total or 0) >= turn.minimum)),
        is_stored=api == "openai-responses",
        inherited={name: text for name, text in taken_out.items() if text is not None},
    )


def _update(number: int, position: int, role: str, text: str, patch: Any, _: object) -> Update:
    removes = any(start < end for start, end, _ in patch)
    return Update(
        f"first-{number}",
        position,
        "system" if role == "system" else "behind",
        need=int(Need.REMOVAL if removes else Need.ADDITION if patch else Need.FACT),
        text=text,
        patch=patch,
        size=len(text),
        growth=tokens_in(text),
        growth_bytes=len(text),
        drops_text=removes,
    )


def _traces(name: str, session: SessionState, used: float) -> Iterator[Note]:
    if session.frozen.update:
        yield Note(notes.frozen_key(name), pack(True), used + notes.FOR_GOOD)
    if any(b.updates and b.pin.layout == ["instructions"] for b in session.branches):
        yield Note(notes.chain_key(name), pack(True), used + notes.FOR_GOOD)


def _lessons(old: sqlite3.Connection) -> Iterator[Note]:
    lessons: dict[bytes, dict[str, float]] = defaultdict(dict)
    for place, feature, expires in old.execute("SELECT * FROM refusals_1").fetchall():
        learned = lessons[notes.lessons_key(*unpack(place))]
        learned[feature] = expires
        if feature in _HOSTS_TOO:
            learned[HOSTS + _HOSTS_TOO[feature]] = expires
    return (Note(key, pack(learned), max(learned.values())) for key, learned in lessons.items())
