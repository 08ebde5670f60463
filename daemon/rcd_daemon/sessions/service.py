"""The calls of the sessions area. Each is one commit, and is safe to repeat."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from cachetools import TTLCache

from rcd_daemon.config import Config
from rcd_protocol.edits import edited
from rcd_protocol.methods.sessions import APIS

from . import notes, reports, retries
from .dialects import DIALECTS, NotUnderstood, tool_list
from .dialects.reading import Reading, within_limit
from .dialects.usage import read_usage
from .engine.conversation import Options
from .engine.feedback import after_usage
from .engine.freeze import freeze, pin_of
from .engine.hashing import digest
from .engine.prompt import clocks
from .engine.prompt.outline import normal
from .engine.prompt.view import Prompt, Style
from .engine.state import FreezeState, Pin, Turn, Usage
from .money import books
from .money.report import report
from .money.since import start_of
from .preparing import UNNAMED, Asked, Preparation, Result, learn, new_name, note_success
from .profiles import normal_url
from .recent import Recent
from .store.contract import TURNS_KEPT
from .store.keeper import Keeper, Workspace
from .store.opening import Waiting, open_store

T = TypeVar("T")

_MODEL_CHARACTERS = 200
_JUST_FROZEN, _USE_SECONDS = 1024, 10
_KEPT_WARM = 1000  # requests of one turn


class Sessions:
    """Not safe across threads, except that another call may run while one is `waiting`."""

    def __init__(
        self,
        directory: str,
        config: Config,
        clock: Callable[[], float] = time.time,
        waiting: Waiting = nullcontext,
    ) -> None:
        self._config, self._clock = config, clock
        self._keeper = Keeper(open_store(directory, config, clock, waiting))
        self._recent = Recent(clock)
        # Putting off an expiry takes a write, which an unchanged prompt need not make each time.
        self._just_frozen: TTLCache[str, bool] = TTLCache(_JUST_FROZEN, _USE_SECONDS, clock)
        self._last_turn = 0

    def close(self) -> None:
        self._keeper.store.close()

    def figures(self) -> dict[str, int]:
        """For `rcd status`: the sessions in memory, and how often one had to be read."""
        return self._keeper.figures()

    # Prompts alone

    def freeze_system(
        self,
        session: str,
        prompt: str | dict[str, str],
        refreeze: bool = False,
        call_id: str | None = None,
        confirms: bool = False,
        parent: str | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        given, chosen = within_limit(Prompt.of(prompt)), _options(**options)
        key = notes.frozen_key(session)

        def work(space: Workspace) -> dict[str, Any]:
            self._use(space, parent)
            frozen, now = space.state.frozen, self._clock()
            if refreeze or frozen.pin is None:
                # The host may still hold an update from before this session expired.
                outlived = b"?" if (frozen.update or space.note(key)) and not refreeze else None
                frozen = FreezeState(pin_of(given, chosen), outlived)
            pin = frozen.pin
            if not space.state.enabled:
                frozen = frozen._replace(pin=Pin("", [given.text], [], Style(), Style()))
            frozen, result = freeze(frozen, given, now, call_id, confirms)
            if (result.update is not None) != bool(space.note(key)):
                space.put_note(key, result.update is not None, now + notes.FOR_GOOD)
            if (frozen := frozen._replace(pin=pin)) != space.state.frozen:
                space.state = space.state._replace(frozen=frozen)
            space.is_use = space.state is not space.loaded.state or session not in self._just_frozen
            return result._asdict()

        reply = self._keeper.change(session, work, [key])
        self._just_frozen.setdefault(session, True)
        return reply

    def confirm_update(self, session: str, update: str) -> None:
        def work(space: Workspace) -> None:
            frozen = space.state.frozen
            if frozen.unconfirmed and frozen.update == digest(update):
                space.state = space.state._replace(frozen=frozen._replace(unconfirmed=False))

        self._keeper.change(session, work)

    # Requests

    def prepare_request(
        self,
        body: Any,
        api: str,
        session: str | None = None,
        endpoint: str = "",
        headers: dict[str, str] | None = None,
        takes: dict[str, bool] | None = None,
        parent: str | None = None,
        agent: str | None = None,
        observe: bool = False,
        stream_usage: bool = False,
        edits: bool = False,
        delta: dict[str, Any] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        url, kind, held = normal_url(endpoint), DIALECTS[api], None
        options = self._config.options_of(agent or "", options)
        asked = Asked(session, _options(**options), takes, observe, stream_usage)
        if delta and type(body) is dict:
            if not (held := self._recent.take(session, delta)):
                return {"resend": True}
            body = body | held.fields | {APIS[api]: held.messages}
        model = kind.model_of(body, endpoint)[:_MODEL_CHARACTERS] if type(body) is dict else ""
        lowered = None if headers is None else {name.lower(): v for name, v in headers.items()}
        reading, skipped = None, "the session is disabled"
        try:
            if type(body) is not dict:
                raise NotUnderstood("the body is not a map")
            reading = Reading(
                kind(body, endpoint, lowered), url, model, held.digested if held else None
            )
        except NotUnderstood as reason:
            skipped = str(reason)
        name = session or new_name()
        preparation = reading and Preparation(reading, asked, self._config, name)

        def work(space: Workspace) -> tuple[str, Result]:
            self._use(space, parent)
            if agent is not None:
                space.state = space.state._replace(agent=agent)
            now = self._clock()
            # Never reused, even by a session that was forgotten, and exact in JavaScript.
            self._last_turn = max(self._last_turn + 1, space.state.last_turn + 1, int(now * 1e6))
            turn = Turn(
                self._last_turn, now, url, model, api, is_observed=observe, agent=space.state.agent
            )
            if preparation and space.state.enabled:
                result = preparation.run(space, turn)
            else:
                detail = f"rcd passed the request through, since {skipped}"
                size = reading.size if reading else 0
                turn = turn._replace(cause="skipped", detail=detail, size=size)
                result = Result(turn, skipped=skipped)
            books.put_turn(space, result.turn)
            space.state = space.state._replace(last_turn=turn.id)
            return space.name, result

        name, result = self._keeper.change(
            name,
            work,
            preparation.note_keys if preparation else (),
            index=_index_keys(reading) if reading and not session else (),
            # Of two people who race with one history, the second must hear of the first.
            guarded=[notes.asked_key(session, reading.conversation)] if reading else (),
        )
        request = None if result.turn.inherited else result.turn.id
        reply: dict[str, Any] = {"session": name, "request": request, "skipped": result.skipped}
        reply |= {"headers": dict(result.headers or {}), "cache": result.cache}
        if held and reading and request and not result.skipped:
            held.keep(name, body, reading.digested)
            self._recent.hold(session, request, held)
            reply["holds"] = list(held.fields)
        if request is None:
            reply["warmup"] = result.turn.id
        return reply | (
            {"edits": result.edits} if edits or held else {"body": edited(body, result.edits)}
        )

    def record_usage(
        self,
        session: str,
        request: int | None = None,
        usage: dict[str, Any] | None = None,
        keep_warm: bool = False,
    ) -> dict[str, Any] | None:
        """The turn's figures, or None for a request that the session does not count."""
        counts, response = read_usage(usage), (usage or {}).get("id")

        def work(space: Workspace, before: Turn) -> dict[str, Any] | None:
            if before.inherited:
                return None
            now, state = self._clock(), space.state
            if keep_warm:
                turn = before._replace(kept_warm=_with_renewal(before, counts))
                renewed = (b._replace(time=now) if b.turn == turn.id else b for b in state.branches)
                space.state = state._replace(branches=list(renewed))
            else:
                number = before.number or int(state.totals.get("turns", 0)) + 1
                turn = before._replace(usage=_by_lifetime(counts, before), number=number)
                space.state = state._replace(totals=reports.recounted(state.totals, before, turn))
                if before.usage is None:
                    space.state = after_usage(space.state, turn, counts)
                    note_success(space, turn, self._config, now)
            if type(response) is str and session.startswith(UNNAMED):
                until = now + self._config.sessions.keep_days * notes.DAY
                space.put_note(notes.response_key(response), session, until)
            books.put_turn(space, turn, before)
            return reports.row(turn)

        return self._change_turn(session, request, work)

    def record_error(
        self, session: str, status: int, text: str, request: int | None = None
    ) -> bool:
        def work(space: Workspace, turn: Turn) -> bool:
            now = self._clock()
            books.put_turn(space, turn._replace(failed=True), turn)
            if turn.is_observed:
                return False
            ruling = retries.after_error(space.state, turn, status, text)
            space.state = ruling.session
            learn(
                space,
                turn,
                ruling.lessons,
                now + self._config.sessions.refusal_days * notes.DAY,
                now,
            )
            if ruling.retry and session.startswith(UNNAMED):
                key = notes.retry_key(turn.endpoint, turn.model, turn.history)
                space.put_note(key, session, now + notes.RETRY_SECONDS)
            return ruling.retry

        return bool(self._change_turn(session, request, work))

    def _change_turn(
        self, session: str, request: int | None, work: Callable[[Workspace, Turn], T]
    ) -> T | None:
        def with_turn(space: Workspace) -> T | None:
            turn = space.turn(request) if request else None
            return work(space, turn) if turn else None

        return self._keeper.change(session, with_turn)

    # Statistics and upkeep

    def session_stats(self, session: str, last: int = TURNS_KEPT) -> dict[str, Any]:
        space = self._keeper.open(session)
        turns = space.turns(last := min(max(last, 0), TURNS_KEPT))
        if len(turns) == last < TURNS_KEPT and not all(map(reports.is_counted, turns)):
            turns = list(filter(reports.is_counted, space.turns()))[-last:]
        return reports.stats(session, space.state, turns) | {"exists": space.exists}

    def explain_session(self, session: str) -> dict[str, Any]:
        space = self._keeper.open(session)
        misses = reports.misses(space.turns())
        groups = reports.grouped(misses)
        text = "\n".join(group["text"] for group in groups) or "no misses"
        found = {"session": session, "exists": space.exists}
        return found | {"misses": misses, "groups": groups, "text": text}

    def report(
        self, since: str | float = "7d", by: str = "agent", sessions: list[str] | None = None
    ) -> dict[str, Any]:
        """This may take a while, so the daemon calls it in another process."""
        return report(self._keeper, self._config, start_of(since, self._clock()), by, sessions)

    def list_sessions(self) -> list[dict[str, Any]]:
        return [
            reports.summary(name, state)
            | {"used": used, "agent": state.agent or None}
            | books.input_costs(state)
            for name, used, state in self._keeper.heads()
        ]

    def enable_session(self, session: str, enabled: bool = True) -> None:
        def work(space: Workspace) -> None:
            space.state, space.is_use = space.state._replace(enabled=enabled), True

        self._keeper.change(session, work)

    def reset_session(self, session: str) -> bool:
        """Drops the statistics, and what was learned of the session's endpoints. Pins stay."""

        def work(space: Workspace) -> bool:
            if not space.exists:
                return False
            for endpoint, model in {(turn.endpoint, turn.model) for turn in space.turns()}:
                space.put_note(notes.lessons_key(endpoint, model), {}, 0)
            _inherit_turns(space, space)
            space.state = space.state._replace(totals={}, ledger=(), retries=())
            space.clears_turns = True
            return True

        return self._keeper.change(session, work)

    def forget_session(self, session: str) -> bool:
        self._recent.forget(session)
        tool_list.forget_all()
        clocks.forget_all()
        return self._keeper.forget(session, [notes.frozen_key(session)])

    def _use(self, space: Workspace, parent: str | None) -> None:
        """Puts off the session's expiry. One that has no pin yet starts with its parent's."""
        space.is_use = True
        is_new = not (space.state.branches or space.state.frozen.pin)
        if is_new and parent and (source := self._keeper.open(parent)).exists:
            theirs = source.state
            space.state = space.state._replace(
                branches=theirs.branches,
                frozen=theirs.frozen._replace(
                    changed_calls=(), update=space.state.frozen.update or theirs.frozen.update
                ),
                threads=theirs.threads,
                last_turn=max(theirs.last_turn, space.state.last_turn),
            )
            _inherit_turns(source, space)


def _index_keys(reading: Reading) -> list[bytes]:
    """The notes that may name the session of a conversation without a name."""
    conversation, history = reading.conversation, reading.conversation.history
    if conversation.is_chained:
        keys = [notes.response_key(reading.dialect.previous_response())]
    else:
        keys = notes.index_keys(history)
    return [*keys, notes.retry_key(conversation.endpoint, conversation.model, history.digest)]


def _inherit_turns(source: Workspace, heir: Workspace) -> None:
    """Each branch's last turn says what the provider has cached, but is not to be counted."""
    for branch in source.state.branches:
        if turn := source.turn(branch.turn):
            heir.put_turn(turn._replace(inherited=True))


def _by_lifetime(usage: Usage, turn: Turn) -> Usage:
    """Where the provider does not say for how long it wrote, that is what the request asked."""
    if usage.written_long is not None:
        return usage
    return usage._replace(written_long=usage.written * turn.is_long)


def _with_renewal(turn: Turn, usage: Usage) -> list[Usage]:
    return [*turn.kept_warm[: _KEPT_WARM - 1], _by_lifetime(usage, turn)]


def _options(
    skills: bool | str = True,
    order: bool = True,
    specific: list[str] | None = None,
    volatile: list[str] | None = None,
    on_change: str = "auto",
    retention: str = "default",
    **others: Any,
) -> Options:
    form = skills if isinstance(skills, str) else "lines" if skills else "keep"
    moved = tuple(sorted(map(normal, specific or ()))) if order else ()
    return Options(
        style=Style(form, moved),
        volatile=tuple(map(normal, volatile or ())),
        append=on_change == "append",
        long_retention=retention == "long",
        **others,
    )
