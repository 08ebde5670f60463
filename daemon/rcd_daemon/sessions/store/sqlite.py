"""The default store: one SQLite file, which several daemons may share."""

import random
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rcd_daemon.config import SessionsConfig
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from . import contract
from .contract import ABSENT, HEAD, Commit, Snapshot, Tally
from .database import Database

DAY = 86_400

# Upkeep rides on writes, since an idle daemon has no timers.
_SWEEP_WRITES = 256
_SWEEP_BYTES = 4 * MEBIBYTE
_TRIM_TURNS = 64  # a session's turns are trimmed once in about this many, since it walks them all
_NOTES_SHARE = 0.25  # of the file, which notes may keep when it is full
_TALLIES_SHARE = 0.25
_NOTE_BYTES = 60  # that a note takes beyond its value


class SqliteStore:
    def __init__(self, directory: str, bounds: SessionsConfig, clock: Callable[[], float]) -> None:
        self._file = Database(Path(directory, "sessions.db"))
        self.name = str(self._file.path)
        self._bounds, self._clock = bounds, clock
        self._until_sweep = 0

    def close(self) -> None:
        self._file.close()

    def _find(self, db: sqlite3.Connection, session: str) -> tuple[int, int]:
        """A live session's row and version."""
        query = "SELECT id, version FROM sessions WHERE name = ? AND used >= ?"
        return db.execute(query, (pack(session), self._oldest_kept())).fetchone() or (0, ABSENT)

    def read(self, session: str, known: int, notes: Sequence[bytes]) -> Snapshot:
        with self._file.transaction(writes=False) as db:
            row, version = self._find(db, session)
            query = "SELECT key, data FROM rows WHERE session = ?"
            rows = dict(db.execute(query, (row,))) if version not in (known, ABSENT) else None
            return Snapshot(version, rows, self._notes(db, notes))

    def notes(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._file.transaction(writes=False) as db:
            return self._notes(db, keys)

    def _notes(self, db: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        slots = ",".join("?" * len(keys))
        query = f"SELECT key, value FROM notes WHERE expires > ? AND key IN ({slots})"
        return dict(db.execute(query, (self._clock(), *keys))) if keys else {}

    def commit(self, session: str, version: int, commit: Commit) -> int | None:
        new_version, now = random.getrandbits(62) + 1, self._clock()
        with self._file.transaction() as db:
            row, current = self._find(db, session)
            if current != version:
                return None
            if current == ABSENT:
                db.execute(
                    "DELETE FROM sessions WHERE name = ?", (pack(session),)
                )  # it has expired
                query = "INSERT INTO sessions (name, version, used) VALUES (?, ?, ?)"
                row = db.execute(query, (pack(session), new_version, now)).lastrowid or 0
            else:
                query = "UPDATE sessions SET version = ?, used = max(used, ?) WHERE id = ?"
                db.execute(query, (new_version, now * commit.is_use, row))
            dropped = [(row, key) for key in commit.dropped_rows]
            db.executemany("DELETE FROM rows WHERE session = ? AND key = ?", dropped)
            db.executemany(
                "REPLACE INTO rows VALUES (?, ?, ?)", [(row, *r) for r in commit.rows.items()]
            )
            if commit.clears_turns or (commit.turns and new_version % _TRIM_TURNS == 0):
                db.execute(
                    "DELETE FROM turns WHERE session = ?1 AND id <= "
                    "(SELECT id FROM turns WHERE session = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                    (row, 0 if commit.clears_turns else contract.TURNS_KEPT),
                )
            db.executemany("REPLACE INTO turns VALUES (?, ?, ?)", [(row, *t) for t in commit.turns])
            db.executemany("REPLACE INTO notes VALUES (?, ?, ?)", commit.notes)
            for tally in commit.tallies:
                self._add(db, tally)
            self._until_sweep -= sum(map(len, commit.rows.values())) + _SWEEP_BYTES // _SWEEP_WRITES
            if self._until_sweep <= 0:
                self._sweep(db, row)
        return new_version

    @staticmethod
    def _add(db: sqlite3.Connection, tally: Tally) -> None:
        query = "SELECT counts FROM tallies WHERE book = ? AND period = ? AND key = ?"
        found = db.execute(query, tally[:3]).fetchone()
        if not found:
            oldest = tally.period - contract.TALLY_SECONDS
            db.execute("DELETE FROM tallies WHERE book = ? AND period < ?", (tally.book, oldest))
        sums = unpack(found[0]) if found else {}
        sums |= {name: sums.get(name, 0) + count for name, count in tally.counts.items()}
        db.execute("REPLACE INTO tallies VALUES (?, ?, ?, ?)", (*tally[:3], pack(sums)))

    def tallies(self, book: str, since: int) -> Iterator[Tally]:
        with self._file.transaction(writes=False) as db:
            query = "SELECT period, key, counts FROM tallies WHERE book = ? AND period >= ?"
            found = db.execute(query, (book, since)).fetchall()
        return (Tally(book, period, key, unpack(counts)) for period, key, counts in found)

    def turn(self, session: str, number: int) -> bytes | None:
        return next(iter(self._turns(session, "AND id = ?", number)), None)

    def turns(self, session: str, last: int) -> list[bytes]:
        return self._turns(session, "ORDER BY id DESC LIMIT ?", last)[::-1]

    def _turns(self, session: str, clause: str, value: int) -> list[bytes]:
        with self._file.transaction(writes=False) as db:
            query = f"SELECT data FROM turns WHERE session = ? {clause}"
            return [data for (data,) in db.execute(query, (self._find(db, session)[0], value))]

    def heads(self) -> Iterator[tuple[str, float, bytes]]:
        query = (
            "SELECT name, used, data FROM sessions JOIN rows ON session = id AND key = ? "
            "WHERE used >= ? ORDER BY used DESC"
        )
        with self._file.transaction(writes=False) as db:
            found = db.execute(query, (HEAD, self._oldest_kept())).fetchall()
        return ((unpack(name), used, head) for name, used, head in found)

    def forget(self, session: str, notes: Sequence[bytes]) -> bool:
        with self._file.transaction() as db:
            db.executemany("DELETE FROM notes WHERE key = ?", [(key,) for key in notes])
            existed = (
                db.execute("DELETE FROM sessions WHERE name = ?", (pack(session),)).rowcount > 0
            )
        self._file.erase_log()
        return existed

    # Bounds

    def _oldest_kept(self) -> float:
        return self._clock() - self._bounds.keep_days * DAY

    def _sweep(self, db: sqlite3.Connection, in_use: int) -> None:
        self._until_sweep, bounds = _SWEEP_BYTES, self._bounds
        db.execute("DELETE FROM notes WHERE expires <= ?", (self._clock(),))
        db.execute("DELETE FROM sessions WHERE used < ?", (self._oldest_kept(),))
        if self._is_too_large(db):
            self._trim_notes(db)
            self._trim_tallies(db)
        (count,) = db.execute("SELECT count(*) FROM sessions").fetchone()
        if count > bounds.max_sessions or self._is_too_large(db):
            for (row,) in db.execute("SELECT id FROM sessions ORDER BY used, id").fetchall():
                if row != in_use and (count > bounds.max_sessions or self._is_too_large(db)):
                    db.execute("DELETE FROM sessions WHERE id = ?", (row,))
                    count -= 1

    def _trim_notes(self, db: sqlite3.Connection) -> None:
        """Keeps those that would last longest."""
        db.execute(
            "DELETE FROM notes WHERE key IN (SELECT key FROM (SELECT key, sum(length(value) + ?) "
            "OVER (ORDER BY expires DESC ROWS UNBOUNDED PRECEDING) AS size FROM notes) "
            "WHERE size > ?)",
            (_NOTE_BYTES, self._bounds.max_megabytes * MEBIBYTE * _NOTES_SHARE),
        )

    def _trim_tallies(self, db: sqlite3.Connection) -> None:
        """Keeps the latest periods, or the sums would in time leave no room for sessions."""
        db.execute(
            "DELETE FROM tallies WHERE period <= (SELECT max(period) FROM (SELECT period, "
            "sum(length(key) + length(counts)) OVER (ORDER BY period DESC) AS size FROM tallies) "
            "WHERE size > ?)",
            (self._bounds.max_megabytes * MEBIBYTE * _TALLIES_SHARE,),
        )

    def _is_too_large(self, db: sqlite3.Connection) -> bool:
        pages, free, size = (
            int(db.execute(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size > self._bounds.max_megabytes * MEBIBYTE
