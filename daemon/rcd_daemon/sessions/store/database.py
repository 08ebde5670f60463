"""The state file: opening it safely, its schema and its transactions."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rcd_protocol.errors import StorageError

from . import schema_1

VERSION = 2

# Another daemon may share the file. Its transactions are short, so a longer wait is a fault.
_BUSY_SECONDS = 3
_FAILURES = (sqlite3.Error, OSError)

_SCHEMA = (
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL UNIQUE,
        version INTEGER NOT NULL, used REAL NOT NULL)""",
    """CREATE TABLE rows (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, key TEXT NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (session, key))""",
    """CREATE TABLE turns (
        session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE, id INTEGER NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (session, id)) WITHOUT ROWID""",
    """CREATE TABLE notes (
        key BLOB PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE tallies (
        book TEXT NOT NULL, period INTEGER NOT NULL, key BLOB NOT NULL, counts BLOB NOT NULL,
        PRIMARY KEY (book, period, key)) WITHOUT ROWID""",
    "CREATE INDEX notes_by_expiry ON notes (expires)",
    f"PRAGMA user_version = {VERSION}",
)


class Database:
    """Opens on first use, and again after a failure, so that a mended file serves at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[sqlite3.Connection]:
        try:
            with self._connect() as connection:
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                self._check_version(connection)
                yield connection
        except _FAILURES as error:
            raise self._failed(error) from None

    def erase_log(self) -> None:
        """Deleted rows are zeroed in the file, but the write-ahead log still holds their past."""
        try:
            is_busy = self._connect().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except _FAILURES as error:
            raise self._failed(error) from None
        if is_busy:
            raise StorageError(f"{self.path}: another process keeps the log from being erased")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _failed(self, error: Exception) -> StorageError:
        self.close()
        cause = error.strerror if isinstance(error, OSError) else error
        return StorageError(f"{self.path}: {cause}; the file is left as it is")

    def _connect(self) -> sqlite3.Connection:
        # Writing on to a file that was deleted or replaced would lose what is acknowledged.
        with suppress(FileNotFoundError):
            if self._connection and os.stat(self.path).st_ino == self._inode:
                return self._connection
        self.close()
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not os.access(self.path.parent, os.W_OK):  # SQLite would only say that it cannot open it
            raise StorageError(f"{self.path}: its folder is read-only; the file is left as it is")
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        # A connection that can write may checkpoint, so look first with one that cannot.
        with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as reader:
            reader.execute("BEGIN")
            self._check_version(reader)
        self._inode = os.stat(self.path).st_ino
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        self._connection = connection
        # In WAL mode, NORMAL survives the death of the process; a power cut may undo a commit.
        for pragma in (
            "journal_mode=WAL",
            "synchronous=NORMAL",
            "secure_delete=1",
            "foreign_keys=1",
            "journal_size_limit=8388608",  # or one large write would leave the log large for good
        ):
            connection.execute(f"PRAGMA {pragma}")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if (version := self._check_version(connection)) < VERSION:
                self._upgrade(connection, version)
        return connection

    @staticmethod
    def _upgrade(connection: sqlite3.Connection, version: int) -> None:
        """In the caller's one transaction, so that a failure leaves the file as it was."""
        old_tables = schema_1.TABLES if version else ()
        for table in old_tables:
            connection.execute(f"ALTER TABLE {table} RENAME TO {table}_1")
        for statement in _SCHEMA:
            connection.execute(statement)
        if old_tables:
            schema_1.convert(connection)
        # The notes that schema 1 leaves have no time of writing, so they rank by their end.
        connection.execute("ALTER TABLE notes ADD COLUMN rank REAL NOT NULL DEFAULT 0")
        connection.execute("UPDATE notes SET rank = expires")
        for table in old_tables:
            connection.execute(f"DROP TABLE {table}_1")

    def _check_version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise StorageError(
                f"{self.path} was written by a newer rcd (schema {version}; this one reads "
                f"{VERSION}); upgrade rcd, or set RCD_STATE_DIR"
            )
        if not version and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise StorageError(f"{self.path} is not an rcd state file; move it away")
        return version
