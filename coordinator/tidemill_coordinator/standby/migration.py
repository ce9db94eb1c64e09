"""Moves a state directory's SQLite journal and keys into a PostgreSQL database."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from tidemill_coordinator import state_directory
from tidemill_coordinator.journal.database import RecordKind, RecordRow, upsert_rows
from tidemill_coordinator.journal.postgres import VARIABLE_LIMIT, set_default_setting
from tidemill_coordinator.journal.sqlite import SqliteDatabase
from tidemill_coordinator.standby.shared_state import KEYS_SETTING, check_same_store, open_database
from tidemill_coordinator.store import Store
from tidemill_core import storage
from tidemill_core.errors import UsageError
from tidemill_core.sizes import MB
from tidemill_core.storage import store_layout as layout
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_core.storage.store_filesystem import StoreFileSystem
from tidemill_proto.credentials import ClusterKeys

BACKUP_FILE_NAME = "journal.sqlite.backup"
_BATCH_BYTES = 16 * MB


def migrate_journal(state: Path, url: str, store_location: str | None) -> int:
    """Copy everything in one transaction, keep the SQLite file as a backup, and count the jobs."""
    path = state / state_directory.JOURNAL_FILE_NAME
    if not path.exists():
        raise UsageError(f"{state} has no {path.name}, so there is nothing to migrate.")
    with state_directory.lock_directory(state), open_database(url) as connection:
        store = _open_existing_store(store_location or state / state_directory.STORE_DIRECTORY_NAME)
        keys = ClusterKeys.read_or_create(state).encode()
        with (
            closing(SqliteDatabase(path, is_durable=True)) as source,
            connection.open_transaction(),
        ):
            # Attempt ids contain the incarnation, so lease numbers continue from it.
            is_unused = connection.execute(
                "UPDATE lease SET number = ? WHERE number = 0 RETURNING 1", [source.incarnation]
            )
            if not is_unused or set_default_setting(connection, KEYS_SETTING, keys) != keys:
                raise UsageError(
                    "The --journal database already belongs to a cluster, so nothing was moved. "
                    "Use an empty database."
                )
            # Otherwise the first coordinator would record its store, even a new and empty one.
            check_same_store(connection, store)
            for rows in _batch_by_size(source.iter_rows()):
                upsert_rows(connection.execute, rows, VARIABLE_LIMIT)
            [(job_count,)] = source.query(
                "SELECT count(*) FROM records WHERE kind = ?", [int(RecordKind.DEFINITION)]
            )
        state_directory.mark_shared_journal(state)
        # Closing the database has merged its write-ahead log into this file.
        path.rename(state / BACKUP_FILE_NAME)
    return int(job_count)


def _open_existing_store(location: str | Path) -> Store:
    with translate_os_errors(f"use {location} as the store", UsageError):
        if not StoreFileSystem(storage.to_url(location)).stat(layout.MARKER):
            raise UsageError(
                f"{location} is not a store, so nothing was moved. "
                "Set --store to the location of this coordinator's store."
            )
    return Store(location)


def _batch_by_size(rows: Iterable[RecordRow]) -> Iterator[list[RecordRow]]:
    batch: list[RecordRow] = []
    batch_bytes = 0
    for row in rows:
        batch.append(row)
        batch_bytes += len(row[-1])
        if batch_bytes >= _BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    yield batch
