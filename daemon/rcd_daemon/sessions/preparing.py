"""One attempt at `prepare_request`: from a body and a session to edits and a turn."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rcd_daemon.config import Config

from . import notes, profiles, retries
from .dialects.reading import Reading
from .dialects.writing import Writer
from .engine import causes, chains
from .engine.conversation import Area, Hearsay, Options, Situation
from .engine.state import SessionState, Turn
from .engine.step import Intents, Outcome, step
from .money import books, remedies
from .money.foresight import Foresight
from .store.keeper import Workspace

UNNAMED = "auto-"  # opens the name of a session that was made for a conversation without one
_CHAINED = "the provider holds this conversation's history"
_SUSPICION_SECONDS = notes.DAY  # for which a feature is given up that no error has named


@dataclass(frozen=True, slots=True)
class Asked:
    """The arguments of a call that are not the engine's."""

    session: str | None
    options: Options
    takes: Mapping[str, bool] | None = None
    observe: bool = False
    stream_usage: bool = False


class Result(NamedTuple):
    turn: Turn
    edits: Sequence[Any] = ()
    headers: Mapping[str, str] | None = None
    skipped: str | None = None
    cache: dict[str, float] | None = None


def new_name() -> str:
    return UNNAMED + os.urandom(8).hex()


def learn(space: Workspace, turn: Turn, lessons: Sequence[str], until: float, now: float) -> None:
    if lessons:
        key = notes.lessons_key(turn.endpoint, turn.model)
        known = {name: time for name, time in (space.note(key) or {}).items() if time > now}
        known |= dict.fromkeys(lessons, until)
        space.put_note(key, known, max(known.values()))


def note_success(space: Workspace, turn: Turn, config: Config, now: float) -> None:
    ruling = retries.after_success(space.state, turn.id)
    space.state = ruling.session
    until = now + min(config.sessions.refusal_days * notes.DAY, _SUSPICION_SECONDS)
    learn(space, turn, ruling.lessons, until, now)


class Preparation:
    def __init__(self, reading: Reading, asked: Asked, config: Config, name: str) -> None:
        self._reading, self._asked, self._config = reading, asked, config
        self._conversation = conversation = reading.conversation
        self._lessons = notes.lessons_key(conversation.endpoint, conversation.model)
        self._hearsay = (  # a key for each field of `Hearsay`
            notes.asked_key(asked.session, conversation),
            notes.family_key(conversation, asked.options),
            notes.one_shots_key(conversation),
        )
        self._loose = notes.loose_chains_key(conversation) if asked.session is None else None
        chain = [notes.chain_key(name), self._loose] if conversation.is_chained else []
        self._shadow = notes.shadow_keys(conversation, asked.observe)
        self.note_keys = [self._lessons, *self._hearsay, *filter(None, chain or self._shadow)]

    def run(self, space: Workspace, turn: Turn) -> Result:
        self._reading.start_again()
        conversation = self._conversation
        claimed = retries.claim(space.state, conversation, turn.id)
        space.state = claimed or space.state
        situation = self._situation(space, turn, as_written=claimed is not None)
        if conversation.is_chained:
            return self._follow_chain(space, turn, situation)

        before = space.state
        outcome = step(before, situation)
        earlier = space.turn(outcome.match.branch.turn) if outcome.match else None
        if outcome.is_warmup:
            space.state = outcome.session
            # The host would have sent it without rcd too, and so renewed that cache.
            Foresight(turn, earlier, self._reading, situation, outcome).turn(space, self._shadow)
            return self._write(outcome.intents, situation, turn._replace(inherited=True), earlier)
        if self._asked.session is None and outcome.is_new and space.exists:
            latest = outcome.session.branches[-1]
            state = SessionState(agent=space.state.agent, branches=[latest], threads=latest.thread)
            space.start_anew(new_name(), state)
        else:
            space.state = outcome.session
            if earlier and outcome.match and outcome.match.is_retry and earlier.usage is None:
                first, earlier = earlier, earlier._replace(repeated=True)
                books.put_turn(space, earlier, first)
            elif earlier and outcome.match and outcome.match.goes_on:
                note_success(space, earlier, self._config, turn.time)
        self._put_notes(space, outcome, situation)
        turn = turn._replace(
            thread=outcome.thread,
            settings=conversation.settings,
            size=outcome.route.spend.total,
            tail=outcome.fleeting,
        )
        turn = causes.foresee(turn, earlier, situation, outcome)
        result = self._write(outcome.intents, situation, turn, earlier)
        foresight = Foresight(result.turn, earlier, self._reading, situation, outcome)
        turn = foresight.turn(space, self._shadow)
        if turn.cause == "cold":
            key = notes.openings_key(conversation, turn.agent or "")
            turn = remedies.of_opening(space, key, turn, situation, outcome)
        elif turn.cause and not turn.remedy:
            turn = turn._replace(remedy=remedies.of_miss(turn, before, situation, outcome))
        return result._replace(turn=turn)

    def _situation(self, space: Workspace, turn: Turn, as_written: bool) -> Situation:
        conversation = self._conversation
        lessons = space.note(self._lessons) or {}
        profile = profiles.find(
            conversation.api,
            conversation.endpoint,
            conversation.model,
            declared=self._config.endpoints,
            takes=self._asked.takes,
            refused=[feature for feature, until in lessons.items() if until > turn.time],
            host_marks=any(
                marker.key != "prompt_cache_breakpoint" for marker in self._reading.markers
            ),
        )
        asked_with, family, one_shots = (space.note(key) for key in self._hearsay)
        hearsay = Hearsay(asked_with, family, one_shots or 0)
        return Situation(
            conversation, profile, self._asked.options, hearsay, turn.time, turn.id, as_written
        )

    def _put_notes(self, space: Workspace, outcome: Outcome, situation: Situation) -> None:
        now, lives = situation.now, (notes.HISTORY_SECONDS, notes.DAY, notes.DAY)
        for key, old, new, life in zip(
            self._hearsay, situation.hearsay, outcome.hearsay, lives, strict=True
        ):
            if new != old:
                space.put_note(key, new, now + life)
        if self._asked.session is None:
            for key in notes.index_keys(self._conversation.history, replies=1):
                space.put_note(key, space.name, now + self._config.sessions.keep_days * notes.DAY)
        if chains.outlives_its_prompt(outcome.intents, situation) and not self._asked.observe:
            for key in filter(None, (notes.chain_key(space.name), self._loose)):
                space.put_note(key, True, now + notes.FOR_GOOD)

    def _follow_chain(self, space: Workspace, turn: Turn, situation: Situation) -> Result:
        branch = chains.origin(space.state, situation)
        key = notes.chain_key(space.name)
        may_be_any = bool(self._loose and not space.exists and space.note(self._loose))
        if may_be_any:
            space.put_note(key, True, turn.time + notes.FOR_GOOD)
        intents = chains.follow(branch, situation, may_be_any or bool(space.note(key)))
        result = self._write(
            intents, situation, turn._replace(thread=branch.thread if branch else 0), None
        )
        return result if result.edits else result._replace(skipped=_CHAINED)

    def _write(
        self, intents: Intents, situation: Situation, turn: Turn, earlier: Turn | None
    ) -> Result:
        conversation, profile, asked = self._conversation, situation.profile, self._asked
        dialect, wants_long = self._reading.dialect, asked.options.long_retention
        writer = Writer(self._reading, intents, profile, wants_long)
        if not asked.observe:
            writer.fields.drop_refused()
        given = writer.fields.given()
        if situation.as_written:
            writer.fields.mend_markers(None)  # only what no provider takes
        elif not asked.observe:
            writer.write()
            if asked.stream_usage and dialect.hides_usage_in_streams and dialect.body.get("stream"):
                writer.fields.offer("stream_options", {"include_usage": True})
        is_long = wants_long and profile.long_retention and bool(writer.sent)
        ttl = max(conversation.ttl or profile.ttl, profile.long_ttl * is_long)
        writes_long = 0 < profile.long_ttl <= ttl
        if any(mark.area == Area.MESSAGES for mark in intents.marks) and not asked.observe:
            ttl = min(ttl, situation.lifetime)  # the host's longer one may cover only its prompt
        tried = earlier.sent if earlier and earlier.usage and earlier.model == turn.model else ()
        turn = turn._replace(
            history=conversation.history.digest,
            is_altered=bool(dialect.edits or dialect.new_headers),
            sent=sorted(writer.sent),
            untried=sorted(writer.sent.difference(tried)),
            given=given,
            ttl=ttl,
            longest_ttl=profile.long_ttl if profile.long_retention else 0,
            is_long=writes_long,
            minimum=profile.minimum_tokens,
            step=profile.step_tokens,
            prices=(profile.read, profile.write, profile.long_write),
        )
        write = profile.long_write if turn.is_long else profile.write
        cache = {"ttl": ttl, "read": profile.read, "write": write}
        return Result(turn, dialect.edits, dialect.new_headers, None, cache)
