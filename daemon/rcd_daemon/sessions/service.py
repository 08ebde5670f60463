"""The calls of the sessions area. Each is one transaction, and is safe to repeat."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rcd_protocol import location
from rcd_protocol.edits import edited
from rcd_protocol.errors import BadFile, LimitExceeded
from rcd_protocol.methods.sessions import APIS, PROMPT_CHARACTERS, PROMPT_LINES

from . import reports
from .chains import withdraw_updates
from .freeze import freeze
from .prepare import Options, Preparation
from .prompt.rewrites import Prompt, Rewrites
from .providers.endpoints import Endpoints, normal_url
from .providers.refusals import refused
from .providers.usage import read_usage
from .recent import Recent
from .shapes import SHAPES, Body, Chained, NotUnderstood
from .state import Session, Turn
from .storage.store import TURNS_KEPT, Bounds, Store

_MODEL_CHARACTERS = 200


class Sessions:
    """Not safe across threads."""

    def __init__(
        self, directory: str, config: dict[str, Any], clock: Callable[[], float] = time.time
    ) -> None:
        self._endpoints = Endpoints(config)
        self._store = Store(directory, _bounds(config), clock)
        self._clock = clock
        self._recent = Recent()

    def close(self) -> None:
        self._store.close()

    def figures(self) -> dict[str, int]:
        """For `rcd status`: the sessions in memory, and how often one had to be read from disk."""
        return dict(self._store.figures)

    def freeze_system(
        self,
        session: str,
        prompt: str | dict[str, str],
        refreeze: bool = False,
        call_id: str | None = None,
        parent: str | None = None,
        **rewrites: Any,
    ) -> dict[str, Any]:
        given = _within_limit(Prompt.of(prompt))
        with self._store.transaction():
            state = self._use(session, parent)
            return freeze(state, given, _take_rewrites(rewrites), refreeze, call_id)

    def prepare_request(
        self,
        session: str,
        body: Any,
        api: str,
        endpoint: str = "",
        takes: dict[str, bool] | None = None,
        parent: str | None = None,
        edits: bool = False,
        delta: dict[str, Any] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        url = normal_url(endpoint)
        chosen = Options(_take_rewrites(options), **options)
        held = None
        if delta and type(body) is dict:
            if not (held := self._recent.take(session, delta)):
                return {"resend": True}
            body = body | {APIS[api]: held.messages}
        model = str(body.get("model") or "")[:_MODEL_CHARACTERS] if type(body) is dict else ""
        with self._store.transaction():
            state = self._use(session, parent)
            now = self._clock()
            # Never reused, even by a session that was forgotten, and exact in JavaScript.
            turn = Turn(max(state.last_turn + 1, int(now * 1e6)), now, url, model)
            changes, skipped, turns = [], None, [turn]
            try:
                draft = _read(state, api, body)
            except Chained as reason:
                changes = withdraw_updates(state, body)
                skipped = None if changes else str(reason)
            except NotUnderstood as reason:
                skipped = str(reason)
            else:
                refusals = self._store.refused(url, model)
                known = self._endpoints.find(url, model, takes or {}, refusals)
                work = Preparation(state, draft, known, chosen, held.history if held else None)
                changes = draft.edits
                turns = (
                    [] if work.is_warmup else work.remember(turn, partial(self._store.turn, state))
                )
                if held and turns:
                    self._recent.hold(session, turn.id, held, work.history, work.size)
            if turns:
                state.last_turn, state.requests = turn.id, state.requests + 1
            for changed in turns:
                self._store.put_turn(state, changed)
        reply = {"request": turn.id if turns else None, "skipped": skipped}
        return reply | ({"edits": changes} if edits or held else {"body": edited(body, changes)})

    def record_usage(
        self, session: str, request: int | None = None, usage: dict[str, Any] | None = None
    ) -> dict[str, Any] | None:
        """The turn's figures, or None for a request that the session does not count."""
        counts = read_usage(usage)
        with self._store.transaction():
            if not (found := self._turn(session, request)):
                return None
            state, turn = found
            state.totals.subtract(reports.contribution(turn))
            turn.total, turn.read, turn.written = counts
            turn.reported = True
            state.totals.update(reports.contribution(turn))
            self._store.put_turn(state, turn)
            row: dict[str, Any] = reports.stats(state, [turn])["per_turn"][0]
            return row

    def record_error(
        self, session: str, status: int, text: str, request: int | None = None
    ) -> bool:
        with self._store.transaction():
            if not (found := self._turn(session, request)):
                return False
            state, turn = found
            turn.failed = True
            self._store.put_turn(state, turn)
            features = refused(status, text, turn.sent)
            for feature in features:
                self._store.refuse(turn.endpoint, turn.model, feature)
            return bool(features)

    def session_stats(self, session: str, last: int = TURNS_KEPT) -> dict[str, Any]:
        with self._store.transaction():
            state = self._store.find(session)
            turns = self._store.turns(state, min(max(last, 0), TURNS_KEPT)) if state else []
            return reports.stats(state or Session(session), turns) | {"exists": bool(state)}

    def explain_session(self, session: str) -> dict[str, Any]:
        with self._store.transaction():
            state = self._store.find(session)
            misses = reports.misses(state, self._store.turns(state)) if state else []
        text = "\n".join(miss["text"] for miss in misses) or "no misses"
        return {"session": session, "exists": bool(state), "misses": misses, "text": text}

    def list_sessions(self) -> list[dict[str, Any]]:
        with self._store.transaction():
            return [
                reports.summary(name, head["enabled"], head["totals"]) | {"used": used}
                for name, used, head in self._store.heads()
            ]

    def enable_session(self, session: str, enabled: bool = True) -> None:
        with self._store.transaction():
            self._store.use(session).enabled = enabled

    def reset_session(self, session: str) -> bool:
        """Drops the statistics, and what was learned of the session's endpoints. Pins stay."""
        with self._store.transaction():
            if not (state := self._store.find(session)):
                return False
            for endpoint, model in {(t.endpoint, t.model) for t in self._store.turns(state)}:
                self._store.drop_refusals(endpoint, model)
            latest = self._latest_turns(state)
            self._store.drop_turns(state, keep=0)
            for turn in latest:
                self._store.put_turn(state, turn)
            state.totals = Counter()
            return True

    def forget_session(self, session: str) -> bool:
        self._recent.forget(session)
        with self._store.transaction():
            existed = self._store.forget(session)
        self._store.erase_log()
        return existed

    def _use(self, name: str, parent: str | None) -> Session:
        state = self._store.use(name)
        is_new = not (state.threads or state.frozen_pin)
        if is_new and parent and (source := self._store.find(parent)):
            state.threads, state.left_behind = list(source.threads), list(source.left_behind)
            state.frozen_pin, state.frozen.update = source.frozen_pin, source.frozen.update
            for turn in self._latest_turns(source):
                self._store.put_turn(state, turn)
        return state

    def _latest_turns(self, state: Session) -> list[Turn]:
        """Each thread's last turn, to say what the provider has cached, but not to be counted."""
        turns = (self._store.turn(state, thread.turn) for thread in state.threads)
        return [replace(turn, inherited=True) for turn in turns if turn]

    def _turn(self, session: str, request: int | None) -> tuple[Session, Turn] | None:
        state = self._store.find(session)
        if not (state and request and 0 < request <= state.last_turn):
            return None
        turn = self._store.turn(state, request)
        return (state, turn) if turn and not turn.inherited else None


def _read(session: Session, api: str, body: Any) -> Body:
    if not session.enabled:
        raise NotUnderstood("the session is disabled")
    if type(body) is not dict:
        raise NotUnderstood("the body is not a map")
    draft = SHAPES[api](body)
    _within_limit(draft.prompt)
    return draft


def _within_limit(prompt: Prompt) -> Prompt:
    characters = sum(map(len, prompt.parts))
    lines = len(prompt.parts) + sum(part.count("\n") for part in prompt.parts)
    if characters > PROMPT_CHARACTERS or lines > PROMPT_LINES:
        raise LimitExceeded(
            f"a system prompt may have {PROMPT_CHARACTERS:,} characters "
            f"and {PROMPT_LINES:,} lines at most"
        )
    return prompt


def _take_rewrites(options: dict[str, Any]) -> Rewrites:
    skills = options.pop("skills", True)
    return Rewrites(
        churn=options.pop("churn", True),
        skills={True: "lines", False: "keep"}.get(skills, skills),
        order=options.pop("order", True),
        volatile=tuple(sorted(options.pop("volatile", ()))),
        specific=tuple(sorted(options.pop("specific", ()))),
    )


def _bounds(config: dict[str, Any]) -> Bounds:
    path, table = location.config_path(), config.get("sessions", {})
    if not isinstance(table, dict):
        raise BadFile(f"{path}: sessions must be a table")
    for key, value in table.items():
        if key not in Bounds._fields:
            raise BadFile(
                f"{path}: [sessions] has no {key!r}; it takes {', '.join(Bounds._fields)}"
            )
        if type(value) not in (int, float) or not value > 0:
            raise BadFile(f"{path}: [sessions] {key} must be a number above zero")
    return Bounds(**table)
