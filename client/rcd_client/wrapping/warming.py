"""Keep-warm: repeats a conversation's last request shortly before its cache would expire."""

import os
import threading
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from rcd_client.calls.sessions import Prepared, warn_safely
from rcd_client.wrapping.renewals import MOST_OUTPUT_TOKENS, BilledTokens, renewal, tokens_in
from rcd_client.wrapping.routes import ApiRoute
from rcd_client.wrapping.runners import Runner
from rcd_client.wrapping.usage import Json, UsageTap
from rcd_protocol.limits import MEBIBYTE

RENEW_AT = 0.9  # of a cache's lifetime, which runs from the start of the request
KEPT_REQUESTS = 256
KEPT_BYTES = 64 * MEBIBYTE

# Sends a body and counts its cost. Returns its usage, or None if it was refused.
Renew = Callable[[Json], Awaitable[Json | None]]


def now() -> float:
    """Unlike `time.monotonic`, this runs on while a laptop sleeps, as the cache's age does."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class SentRequest(NamedTuple):
    route: ApiRoute
    prepared: Prepared
    size: int
    started: float
    tap: UsageTap
    renew: Renew

    def is_aside_from(self, other: "SentRequest") -> bool:
        """Whether this is a title's or a subagent's request, which the conversation outlives."""
        body, others = self.prepared.body, other.prepared.body
        return self.size * 2 < other.size and (
            self.route != other.route
            or any(body.get(name) != others.get(name) for name in ("model", "tools", "toolConfig"))
        )


def _do_nothing() -> None:
    pass


class _Vigil:
    """The renewals of one request."""

    def __init__(
        self,
        request: SentRequest,
        body: Json,
        runner: Runner,
        seconds: float,
        end: Callable[[], None],
    ) -> None:
        assert request.prepared.cache
        self.request, self._body, self.runner, self._end = request, body, runner, end
        self._cache = request.prepared.cache
        self._renewed, self._until = request.started, request.started + seconds
        self._latest: BilledTokens | None = None
        self._spent = 0.0  # in plain input tokens
        self._is_stopped = False
        self._cancel: Callable[[], None] = _do_nothing

    def wait(self) -> None:
        if self._is_stopped or self._renewed + self._cache["ttl"] >= self._until:
            self.stop()
            self._end()
            return
        due = self._renewed + self._cache["ttl"] * RENEW_AT
        try:
            self._cancel = self.runner.later(max(due - now(), 0), self._wake)
        except RuntimeError as error:  # the loop is trio's, or no thread can be had
            warn_safely(f"keep-warm cannot set a timer: {error}")
            self._end()

    def stop(self) -> None:
        self._is_stopped = True
        self._cancel()
        self._cancel = _do_nothing  # the timer refers back to this, and so would keep the key

    async def _wake(self) -> None:
        try:
            if not await self._renew():
                self._is_stopped = True
        except Exception as error:  # whatever the SDK raises, nobody is there to catch it
            if not self._is_stopped:
                warn_safely(f"keep-warm stopped at {type(error).__name__}")
            self._is_stopped = True
        self.wait()

    async def _renew(self) -> bool:
        started, tap = now(), self.request.tap
        if self._is_stopped or started >= self._renewed + self._cache["ttl"]:
            return False
        known = self._latest or (tap.report and tokens_in(tap.report["usage"]))
        is_still_answering = not (known or tap.is_final)
        if not (is_still_answering or (known and self._pays(known))):
            return False
        if not (usage := await self.request.renew(self._body)):
            return False
        self._renewed = started
        self._latest = tokens = tokens_in(usage)
        self._spent += self._price(tokens)
        return tokens.read > tokens.written and tokens.output <= MOST_OUTPUT_TOKENS

    def _pays(self, known: BilledTokens) -> bool:
        """Whether the renewals, with one more, still cost less than the miss that they prevent."""
        cached = known.read + known.written
        miss = cached * (self._cache["write"] - self._cache["read"])
        return self._spent + self._price(BilledTokens(cached, 0, known.uncached, 0)) < miss

    def _price(self, tokens: BilledTokens) -> float:
        read, write = self._cache["read"], self._cache["write"]
        return tokens.read * read + tokens.written * write + tokens.uncached


class Warmer:
    """A client's kept requests, one for each session. They exist only here, in memory."""

    def __init__(self) -> None:
        self._vigils: dict[str | None, _Vigil] = {}
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def keep(self, request: SentRequest, runner: Runner, seconds: float) -> None:
        prepared, vigils, lock = request.prepared, self._vigils, self._lock
        session, cache = prepared.session, prepared.cache

        def end() -> None:  # with no reference to `self`, so that closing the client frees it
            with lock:
                if session in vigils and vigils[session].request is request:
                    del vigils[session]

        with lock:
            if kept := vigils.get(session):
                if request.started < kept.request.started or request.is_aside_from(kept.request):
                    return
                vigils.pop(session).stop()
            # A cache that is free to write lasts as long as its provider likes, often for hours.
            is_paid = cache is not None and cache["write"] > 1
            fits = request.size <= KEPT_BYTES
            if is_paid and fits and (body := renewal(request.route, prepared.body)):
                vigils[session] = vigil = _Vigil(request, body, runner, seconds, end)
                vigil.wait()
            while len(vigils) > KEPT_REQUESTS or self._bytes() > KEPT_BYTES:
                vigils.pop(next(iter(vigils))).stop()

    def release(self, runner: Runner | None = None) -> None:
        """Stop renewing what was sent with `runner`, or with None, everything."""
        with self._lock:
            for session, vigil in list(self._vigils.items()):
                if runner in (None, vigil.runner):
                    self._vigils.pop(session).stop()

    def __del__(self) -> None:
        if os.getpid() == self._pid:  # a fork has none of the timers, and perhaps a held lock
            self.release()

    def _bytes(self) -> int:
        return sum(vigil.request.size for vigil in self._vigils.values())
