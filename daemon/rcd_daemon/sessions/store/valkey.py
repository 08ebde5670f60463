"""A store that daemons on several machines share: a Valkey or Redis server.

Every key opens with `rcd:{PREFIX}:`, so all are in one hash slot, and a commit is one atomic script
over a session, its notes and its tallies.

    session:NAME        hash: the version, era and last use, and each row
    turns:NAME          sorted set: each turn, by its number
    used, sizes         each session's last use, and its bytes
    notes               hash: the era, and each note
    expiries, ranks     sorted sets: the notes, by when they end and by which go first
    tally:PERIOD:BOOK   hash: each sum
    periods             sorted set: the tallies' keys, by period
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from hashlib import sha1
from importlib.resources import files
from typing import Any

import msgpack

from rcd_daemon.config import Config
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from . import contract
from .contract import DAY, HEAD, Commit, Known, Snapshot, Tally
from .link import ServerLink
from .rows import is_fixed

NO_SESSION = ""  # a commit to it stores only notes and tallies

_SCRIPT = files(__package__).joinpath("valkey.lua").read_text("utf-8")
_TEXT = "surrogatepass"
_BATCH = 256  # keys asked for in one round trip


class ValkeyStore:
    is_remote = True

    def __init__(
        self,
        config: Config,
        clock: Callable[[], float],
        waiting: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._link = ServerLink(config.store, self._probe, waiting)
        self.name = self._link.name
        self._bounds, self._clock = config.sessions, clock
        self._base = f"rcd:{{{config.store.prefix or '-'}}}:".encode()
        self._script = self._link.client.register_script(_SCRIPT)
        self._era = 0  # the last one seen, by which an emptied server is told from a new one

    def close(self) -> None:
        self._link.close()

    def _probe(self) -> None:
        self._run("read", NO_SESSION, **_knowing(Known()))

    def _run(self, call: str, session: str, **args: Any) -> Any:
        now = self._clock()
        args |= {"session": session, "now": now, "seen": str(self._era)}
        args["oldest"] = now - self._bounds.keep_days * DAY
        # The server's MessagePack has one type for both text and bytes.
        packed = msgpack.packb(args, use_bin_type=False, unicode_errors=_TEXT)
        return msgpack.unpackb(self._script([self._base], [call, packed]), raw=True)

    def _call(self, call: str, session: str, **args: Any) -> Any:
        with self._link.asking():
            return self._run(call, session, **args)

    def read(self, session: str, known: Known) -> Snapshot:
        return self._snapshot(self._call("read", session, **_knowing(known)), known)

    def _snapshot(self, found: dict[bytes, Any], known: Known) -> Snapshot:
        self._era = int(found[b"era"])
        notes = {**known.notes, **dict(found[b"notes"])}
        return Snapshot(
            int(found[b"version"]),
            {key.decode(): data for key, data in found[b"rows"]} or None,
            {key: value for key, value in notes.items() if type(value) is bytes},
            list(map(_turn_data, found[b"turns"])),
            self._era,
            found[b"lost"],
        )

    def notes(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        return self.read(NO_SESSION, Known(notes=dict.fromkeys(keys))).notes

    def commit(
        self, session: str, known: Known, commit: Commit, used: float | None = None
    ) -> int | Snapshot:
        """`used` is the last use of a session that is copied from elsewhere."""
        version, now, bounds = random.getrandbits(62) + 1, self._clock(), self._bounds
        found = self._call(
            "commit",
            session,
            **_knowing(known),
            version=str(version),
            used=used or now,
            is_use=commit.is_use,
            rows=list(commit.rows.items()),
            dropped_rows=commit.dropped_rows,
            turns=[(str(number), data) for number, data in commit.turns],
            clears_turns=commit.clears_turns,
            notes=[(*note, note.rank(now)) for note in commit.notes],
            tallies=list(map(_increments, commit.tallies)),
            turns_kept=contract.TURNS_KEPT,
            oldest_period=now - contract.TALLY_SECONDS,
            most_sessions=bounds.max_sessions,
            most_bytes=bounds.max_megabytes * MEBIBYTE,
            share=bounds.max_megabytes * MEBIBYTE * contract.SHARE,
        )
        return version if found is True else self._snapshot(found, known)

    def turn(self, session: str, number: int) -> bytes | None:
        found = self._call("turns", session, range=[str(number), str(number), "BYSCORE"])
        return _turn_data(found[0]) if found else None

    def turns(self, session: str, last: int) -> list[bytes]:
        found = self._call("turns", session, range=[-last, -1]) if last else []
        return list(map(_turn_data, found))

    def heads(self) -> Iterator[tuple[str, float, bytes]]:
        oldest = self._clock() - self._bounds.keep_days * DAY
        used = self._since(b"used", oldest)[::-1]
        commands = [("HGET", self._base + b"session:" + name, f":{HEAD}") for name, _ in used]
        for (name, time), head in zip(used, self._each(commands), strict=True):
            if head:
                yield name.decode(errors=_TEXT), time, head

    def tallies(self, book: str, since: int) -> Iterator[Tally]:
        oldest = max(since, self._clock() - contract.TALLY_SECONDS)
        periods = [
            (name, int(period))
            for name, period in self._since(b"periods", oldest)
            if name == _tally_name(book, int(period))
        ]
        found = self._each([("HGETALL", self._base + name) for name, _ in periods])
        for (_, period), fields in zip(periods, found, strict=True):
            sums: dict[bytes, dict[str, int]] = defaultdict(dict)
            for field, count in fields.items():
                key, name = unpack(field)
                sums[key][name] = int(count)
            yield from (Tally(book, period, key, counts) for key, counts in sums.items())

    def _since(self, key: bytes, score: float) -> list[tuple[bytes, float]]:
        with self._link.asking():
            client = self._link.client
            return list(client.zrangebyscore(self._base + key, score, "+inf", withscores=True))

    def _each(self, commands: Sequence[tuple[object, ...]]) -> Iterator[Any]:
        for start in range(0, len(commands), _BATCH):
            with self._link.asking():
                pipeline = self._link.client.pipeline(transaction=False)
                for command in commands[start : start + _BATCH]:
                    pipeline.execute_command(*command)
                replies = pipeline.execute()
            yield from replies

    def forget(self, session: str, notes: Sequence[bytes]) -> bool:
        return bool(self._call("forget", session, notes=notes))

    def server_facts(self) -> dict[str, Any]:
        """What the server says of itself, for `rcd doctor`."""
        with self._link.asking():
            return dict(self._link.client.info())


def _knowing(known: Known) -> dict[str, Any]:
    notes = known.notes.items()
    return {
        "known_version": str(known.version),
        "known_era": str(known.era),
        "known_rows": list(filter(is_fixed, known.rows)),
        "known_notes": [(key, "" if v is None else sha1(v).hexdigest()) for key, v in notes],
        "latest_turns": contract.LATEST_TURNS,
    }


def _turn_data(member: bytes) -> bytes:
    return member.partition(b" ")[2]


def _tally_name(book: str, period: int) -> bytes:
    return f"tally:{period}:{book}".encode()


def _increments(tally: Tally) -> tuple[bytes, int, bytes, list[tuple[bytes, str]]]:
    """A sum's field is its packed key and name. The key is long, so it is sent only once."""
    opening = pack((tally.key, None))[:-1]
    counts = [(pack(name), str(count)) for name, count in tally.counts.items()]
    return _tally_name(tally.book, tally.period), tally.period, opening, counts
