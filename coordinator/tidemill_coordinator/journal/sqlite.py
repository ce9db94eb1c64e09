"""The journal's default back end: a SQLite file in the state directory."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tidemill_coordinator.journal.database import (
    SCHEMA_VERSION,
    Database,
    Execute,
    JournalUnavailableError,
    RecordRow,
)
from tidemill_core.errors import UsageError


class SqliteDatabase(Database):
    def __init__(self, path: Path, *, is_durable: bool) -> None:
        self._is_durable = self.has_blocking_writes = is_durable
        try:
            self._writer = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            self.incarnation = self._initialize_database(path)
        except sqlite3.DatabaseError as error:
            raise UsageError(
                f"Cannot open the journal {path}: {error}. If it is damaged, removing it deletes "
                "all jobs and keeps the token and the store."
            ) from None
        self._reader = sqlite3.connect(path, check_same_thread=False)

    def _initialize_database(self, path: Path) -> int:
        """Check the schema version, create the tables, and return the new incarnation number."""
        (version,) = self._writer.execute("PRAGMA user_version").fetchone()
        if version not in (0, SCHEMA_VERSION):
            self._writer.close()
            raise UsageError(
                f"{path.parent} is the state of another version of Tidemill. "
                "Use that version, or pass another --state directory."
            )
        self._writer.executescript(f"""
            PRAGMA fullfsync = ON; -- On macOS, fsync() does not flush the drive's cache.
            PRAGMA synchronous = {"FULL" if self._is_durable else "OFF"};
            PRAGMA journal_mode = WAL;
            PRAGMA secure_delete = ON;
            BEGIN;
            CREATE TABLE IF NOT EXISTS records (
                kind INTEGER, job TEXT, number INTEGER, body BLOB, PRIMARY KEY (kind, job, number)
            );
            CREATE TABLE IF NOT EXISTS starts (incarnation INTEGER PRIMARY KEY);
            INSERT INTO starts DEFAULT VALUES;
            PRAGMA user_version = {SCHEMA_VERSION};
            COMMIT;
        """)
        return int(self._writer.execute("SELECT max(incarnation) FROM starts").fetchone()[0])

    def get_variable_limit(self) -> int:
        # The default is 999 before SQLite 3.32.
        return self._writer.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)

    @contextmanager
    def open_transaction(self, *, sync: bool) -> Iterator[Execute]:
        try:
            if self._is_durable:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with self._writer:
                self._writer.execute("BEGIN")
                yield self._writer.execute
        except sqlite3.OperationalError as error:
            raise JournalUnavailableError(str(error)) from error

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._reader.execute(statement, parameters).fetchall()

    def iter_rows(self) -> Iterator[RecordRow]:
        return self._reader.execute("SELECT kind, job, number, body FROM records")

    def truncate_wal(self) -> None:
        # If the disk is full, the records remain until the log is next reused.
        with suppress(sqlite3.OperationalError):
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
