"""The commit protocol of a database table. Every step runs in a task, and may be repeated.

1. `prepare` creates the job's control table. No step stages or publishes rows without it.
2. `stage` adds an attempt's rows, tagged with its key, to the staging table for its column types.
3. `publish` copies the rows of the accepted attempts to the output, and adds a row to the control
   table in the same transaction. A repeated call finds that row, and does nothing.
4. `clean_up` drops all of these tables, which fences off any attempt that is still running.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Self

import msgspec
import xxhash

from tidemill_core.errors import ContractError, UsageError
from tidemill_core.formats.rows.batches import Column
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.sql.column_types import ColumnType, unify_types
from tidemill_core.formats.sql.commit_ids import CommitIdTable
from tidemill_core.formats.sql.database import Database, quote_name
from tidemill_core.formats.sql.format import Sql


class StagedRows(msgspec.Struct):
    """The rows of one attempt."""

    attempt_key: int
    row_count: int
    types: dict[str, ColumnType]

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, result: bytes) -> Self:
        return msgspec.json.decode(result, type=cls)


class SqlCommitter:
    def __init__(self, options: Sql, job_id: str) -> None:
        assert options.table is not None
        self._options = options
        self._table = options.table
        self._control_table = f"_tidemill_{job_id}"

    @contextmanager
    def _lock_job(self, *, is_final: bool = False) -> Iterator[Database]:
        with self._options.connect(is_writer=True) as database:
            if is_final:
                # Any other attempt is cancelled or lost, but its session may still hold locks.
                database.terminate_sessions(self._control_table)
            database.begin(self._control_table, is_exclusive=True)
            yield database
            database.commit()

    def prepare(self, mode: str) -> None:
        with self._lock_job() as database:
            database.check_name(self._table)
            self._check_mode(database, mode)
            control_table = database.qualify_table(self._control_table)
            database.execute(f"CREATE TABLE IF NOT EXISTS {control_table} (is_published integer)")

    def _check_mode(self, database: Database, mode: str) -> bool:
        """Raise UsageError unless `mode` may change the table. Return whether the table exists."""
        exists = database.lock_output_table()
        if exists and mode == "error":
            raise UsageError(
                f"The {self._options.display_name} already exists. Pass the mode append or "
                "overwrite, or name another table."
            )
        if exists and mode == "overwrite":
            database.check_can_delete_rows()
        if not exists:
            database.check_can_create_table()
        return exists

    def _read_is_published(self, database: Database) -> bool:
        if self._control_table not in database.list_tables(self._control_table):
            raise UsageError(
                f"The database has no table {self._control_table}, which this job created. Do not "
                "drop it while the job runs, and check that all workers use the same database."
            )
        return bool(
            database.execute(f"SELECT 1 FROM {database.qualify_table(self._control_table)}")
        )

    def _get_staging_table(self, staged: StagedRows) -> str:
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode(staged.types))
        return f"{self._control_table}_{digest}"

    def stage(self, staged: StagedRows, batches: Iterable[list[Column]]) -> None:
        """Insert `batches`, each of which has the attempt key and then the columns of `staged`."""
        table = self._get_staging_table(staged)
        types = {"attempt_key": ColumnType.INTEGER} | {
            f"column_{index}": column_type
            for index, column_type in enumerate(staged.types.values())
        }
        with self._lock_job() as database:
            self._read_is_published(database)
            _create_table(database, table, types, is_staging=True)
            database.commit()
            database.begin(self._control_table, is_exclusive=False)
            for columns in batches:
                typed_columns = zip(types.values(), columns, strict=True)
                database.insert_columns(table, dict(zip(types, typed_columns, strict=True)))

    def publish(self, mode: str, results: Sequence[bytes], commit_id: str) -> None:
        attempts = list(map(StagedRows.decode, results))
        with self._lock_job(is_final=True) as database:
            if self._read_is_published(database):
                return
            exists = self._check_mode(database, mode)
            commit_ids = CommitIdTable(database, self._table)
            if not exists or mode == "overwrite":
                commit_ids.drop()
            if commit_id and not commit_ids.add(commit_id):
                print(
                    f"The {self._options.display_name} already has the commit {commit_id!r}, so "
                    "this job's rows were not added."
                )
            else:
                self._write_output(database, mode, attempts, exists=exists)
            database.execute(
                f"INSERT INTO {database.qualify_table(self._control_table)} VALUES (1)"
            )

    def _write_output(
        self, database: Database, mode: str, attempts: Sequence[StagedRows], *, exists: bool
    ) -> None:
        types = self._unify_columns(attempts)
        attempts_by_table = defaultdict(list)
        for staged in attempts:
            if staged.row_count:
                attempts_by_table[self._get_staging_table(staged)].append(staged)
        if attempts_by_table and not types:
            raise ContractError("A table cannot store rows with no fields. Emit at least one.")
        for name in types:
            database.check_name(name)
        if exists:
            if mode == "overwrite":
                # Unlike TRUNCATE, this lets readers see the old rows until the commit.
                database.execute(f"DELETE FROM {database.qualify_table(self._table)}")
        elif types:
            _create_table(database, self._table, types, is_staging=False)
        else:
            print(f"The job has no rows, so {self._options.display_name} was not created.")
        for staging_table, table_attempts in attempts_by_table.items():
            self._copy_rows(database, staging_table, table_attempts, types)

    def _unify_columns(self, attempts: Sequence[StagedRows]) -> dict[str, ColumnType]:
        types: dict[str, ColumnType] = {}
        for staged in attempts:
            for name, column_type in staged.types.items():
                types[name] = unify_types(name, [types.get(name, column_type), column_type])
        options = self._options
        for field in RowSchema(options.columns, options.types, options.rows).fields:
            if field.value_type is datetime and types[field.name] == ColumnType.NULL:
                types[field.name] = ColumnType.TIMESTAMP
        return types

    def _copy_rows(
        self,
        database: Database,
        staging_table: str,
        attempts: Sequence[StagedRows],
        types: dict[str, ColumnType],
    ) -> None:
        keys = ", ".join(f"{staged.attempt_key:d}" for staged in attempts)
        rows = f"{database.qualify_table(staging_table)} WHERE attempt_key IN ({keys})"
        [(row_count,)] = database.execute(f"SELECT count(*) FROM {rows}")
        if row_count != (expected_count := sum(staged.row_count for staged in attempts)):
            raise UsageError(
                f"The staging table {staging_table} has {row_count:,} of the job's "
                f"{expected_count:,} rows, as after a failover. Run the job again."
            )
        staged_columns = {
            name: (f"column_{index}", column_type)
            for index, (name, column_type) in enumerate(attempts[0].types.items())
            if column_type != ColumnType.NULL
        }
        expressions = (
            database.build_conversion(
                name, *staged_columns.get(name, ("NULL", ColumnType.NULL)), output_type
            )
            for name, output_type in types.items()
        )
        database.execute(
            f"INSERT INTO {database.qualify_table(self._table)} "
            f"({', '.join(map(quote_name, types))}) SELECT {', '.join(expressions)} FROM {rows}"
        )

    def clean_up(self) -> bool | None:
        with self._lock_job(is_final=True) as database:
            tables = database.list_tables(self._control_table)
            is_published = (
                self._read_is_published(database) if self._control_table in tables else None
            )
            for table in tables:
                database.execute(f"DROP TABLE {database.qualify_table(table)}")
            return is_published


def _create_table(
    database: Database, table: str, types: dict[str, ColumnType], *, is_staging: bool
) -> None:
    columns = ", ".join(
        f"{quote_name(name)} {database.get_type_name(column_type, is_staging=is_staging)}"
        for name, column_type in types.items()
    )
    condition = "IF NOT EXISTS " * is_staging
    database.execute(f"CREATE TABLE {condition}{database.qualify_table(table)} ({columns})")
