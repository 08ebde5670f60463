"""The default store: one SQLite file, which several daemons may share."""

import random
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rcd_daemon.config import SessionsConfig
from rcd_protocol.limits import MEBIBYTE
from rcd_protocol.messages import pack, unpack

from . import contract
from .contract import ABSENT, DAY, HEAD, SHARE, TALLY_SECONDS, Commit, Known, Snapshot, Tally
from .database import Database

FILE = "sessions.db"

# Upkeep rides on writes, since an idle daemon has no timers.
_SWEEP_WRITES = 256
_SWEEP_BYTES = 4 * MEBIBYTE
_TRIM_TURNS = 64  # a session's turns are trimmed once in about this many, since it walks them all
_ENTRY_BYTES = 60  # that a note or a tally takes beyond its value

# REPLACE would delete first, and so write the pages of the index and of a new place too.
_PUT_ROW = "INSERT INTO rows VALUES (?1, ?2, ?3) ON CONFLICT (session, key) DO UPDATE SET data = ?3"


class SqliteStore:
    is_remote = False

    def __init__(
        self, directory: str, bounds: SessionsConfig, clock: Callable[[], float], file: str = FILE
    ) -> None:
        self._file = Database(Path(directory, file))
        self.name = str(self._file.path)
        self._bounds, self._clock = bounds, clock
        self._until_sweep = 0
        self._tallies_swept = 0.0

    def close(self) -> None:
        self._file.close()

    def _find(self, db: sqlite3.Connection, session: str) -> tuple[int, int]:
        """A live session's row and version."""
        query = "SELECT id, version FROM sessions WHERE name = ? AND used >= ?"
        return db.execute(query, (pack(session), self._oldest_kept())).fetchone() or (0, ABSENT)

    def read(self, session: str, known: Known) -> Snapshot:
        with self._file.transaction(writes=False) as db:
            return self._read(db, session, known)

    def _read(self, db: sqlite3.Connection, session: str, known: Known) -> Snapshot:
        row, version = self._find(db, session)
        query = "SELECT key, data FROM rows WHERE session = ?"
        rows = dict(db.execute(query, (row,))) if version not in (known.version, ABSENT) else None
        return Snapshot(version, rows, self._notes(db, list(known.notes)))

    def notes(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._file.transaction(writes=False) as db:
            return self._notes(db, keys)

    def _notes(self, db: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        if not keys:
            return {}
        wanted = ",".join(["(?)"] * len(keys))  # IN would build an index of them each time
        query = f"SELECT key, value FROM (VALUES {wanted}) CROSS JOIN notes ON key = column1"
        return dict(db.execute(f"{query} WHERE expires > ?", (*keys, self._clock())))

    def commit(self, session: str, known: Known, commit: Commit) -> int | Snapshot:
        new_version, now = random.getrandbits(62) + 1, self._clock()
        with self._file.transaction() as db:
            row, current = self._find(db, session)
            expected = {key: value for key, value in known.notes.items() if value is not None}
            if current != known.version or self._notes(db, list(known.notes)) != expected:
                return self._read(db, session, known)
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
            db.executemany(_PUT_ROW, [(row, *r) for r in commit.rows.items()])
            if commit.clears_turns or (commit.turns and new_version % _TRIM_TURNS == 0):
                db.execute(
                    "DELETE FROM turns WHERE session = ?1 AND id <= "
                    "(SELECT id FROM turns WHERE session = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                    (row, 0 if commit.clears_turns else contract.TURNS_KEPT),
                )
            db.executemany("REPLACE INTO turns VALUES (?, ?, ?)", [(row, *t) for t in commit.turns])
            notes = [(*note, note.rank(now)) for note in commit.notes]
            db.executemany("REPLACE INTO notes VALUES (?, ?, ?, ?)", notes)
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
        sums = unpack(found[0]) if found else {}
        sums |= {name: sums.get(name, 0) + count for name, count in tally.counts.items()}
        db.execute("REPLACE INTO tallies VALUES (?, ?, ?, ?)", (*tally[:3], pack(sums)))

    def tallies(self, book: str, since: int) -> Iterator[Tally]:
        with self._file.transaction(writes=False) as db:
            query = "SELECT period, key, counts FROM tallies WHERE book = ? AND period >= ?"
            oldest = max(since, self._clock() - TALLY_SECONDS)
            found = db.execute(query, (book, oldest)).fetchall()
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

    # For a copy to another store

    def all_notes(self) -> list[contract.Note]:
        with self._file.transaction(writes=False) as db:
            query = "SELECT key, value, expires FROM notes WHERE expires > ? ORDER BY rank"
            return [contract.Note(*note) for note in db.execute(query, (self._clock(),))]

    def books(self) -> list[str]:
        with self._file.transaction(writes=False) as db:
            return [book for (book,) in db.execute("SELECT DISTINCT book FROM tallies")]

    # Bounds

    def _oldest_kept(self) -> float:
        return self._clock() - self._bounds.keep_days * DAY

    def _sweep(self, db: sqlite3.Connection, in_use: int) -> None:
        self._until_sweep, bounds = _SWEEP_BYTES, self._bounds
        db.execute("DELETE FROM notes WHERE expires <= ?", (self._clock(),))
        db.execute("DELETE FROM sessions WHERE used < ?", (self._oldest_kept(),))
        if self._clock() >= self._tallies_swept + DAY:  # since it walks them all
            self._tallies_swept = self._clock()
            db.execute("DELETE FROM tallies WHERE period < ?", (self._clock() - TALLY_SECONDS,))
        if self._is_too_large(db):
            self._trim_to_shares(db)
        (count,) = db.execute("SELECT count(*) FROM sessions").fetchone()
        if count > bounds.max_sessions or self._is_too_large(db):
            for (row,) in db.execute("SELECT id FROM sessions ORDER BY used, id").fetchall():
                if row != in_use and (count > bounds.max_sessions or self._is_too_large(db)):
                    db.execute("DELETE FROM sessions WHERE id = ?", (row,))
                    count -= 1

    def _trim_to_shares(self, db: sqlite3.Connection) -> None:
        """Keeps the notes of highest rank, and the latest periods of the tallies."""
        limits = (_ENTRY_BYTES, self._bounds.max_megabytes * MEBIBYTE * SHARE)
        db.execute(
            "DELETE FROM notes WHERE key IN (SELECT key FROM (SELECT key, sum(length(value) + ?) "
            "OVER (ORDER BY rank DESC ROWS UNBOUNDED PRECEDING) AS size FROM notes) "
            "WHERE size > ?)",
            limits,
        )
        db.execute(
            "DELETE FROM tallies WHERE period <= (SELECT max(period) FROM (SELECT period, "
            "sum(length(key) + length(counts) + ?) OVER (ORDER BY period DESC) AS size "
            "FROM tallies) WHERE size > ?)",
            limits,
        )

    def _is_too_large(self, db: sqlite3.Connection) -> bool:
        pages, free, size = (
            int(db.execute(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size > self._bounds.max_megabytes * MEBIBYTE
