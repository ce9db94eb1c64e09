"""SQLite, through the standard library.

ADBC's driver infers a column's type from its first rows, so it rounds integers that share a column
with floats, and fails on a column that starts with nulls.
"""

import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.formats.rows.batches import Column, to_list
from tidemill_core.formats.sql.column_types import ColumnType, format_json, map_cells
from tidemill_core.formats.sql.database import Database, Selection, qualify_column
from tidemill_core.formats.sql.format import Sql
from tidemill_core.formats.sql.urls import SqliteUrl

# SQLite has one writer at a time, and tasks take turns.
_BUSY_TIMEOUT_SECONDS = 24 * 3600
_FIRST_BATCH_ROWS = 64
_SIZE_SAMPLE_ROWS = 8
_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_PROTOCOL")
# A NUMERIC column would round a Decimal to a float.
_TYPE_NAMES = {
    ColumnType.NULL: "",
    ColumnType.BOOLEAN: "BOOLEAN",
    ColumnType.INTEGER: "INTEGER",
    ColumnType.FLOAT: "REAL",
    ColumnType.BINARY: "BLOB",
    ColumnType.DATE: "DATE",
    ColumnType.TIMESTAMP: "TIMESTAMP",
    ColumnType.ZONED_TIMESTAMP: "TIMESTAMP",
    ColumnType.INTERVAL: "REAL",
}
_ENCODER_BY_TYPE: dict[ColumnType, Callable[[Any], Any]] = {
    **{
        ColumnType[name]: str
        for name in ("DECIMAL", "DATE", "TIME", "TIMESTAMP", "ZONED_TIMESTAMP", "UUID")
    },
    ColumnType.INTERVAL: timedelta.total_seconds,
    ColumnType.JSON: format_json,
}


def _to_column(cells: Sequence[Any]) -> Column:
    has_values = any(cell is not None for cell in cells)
    series = build_primitive_series(cells) if has_values else None
    return list(cells) if series is None else series


class SqliteDatabase(Database):
    placeholder = "?"

    def __init__(self, options: Sql, url: SqliteUrl, is_writer: bool) -> None:
        super().__init__(options, is_writer)
        self._path = Path(url.path)
        self._parameters = [
            str(value) if isinstance(value, date | datetime | time | Decimal | UUID) else value
            for value in options.parameters
        ]

    def _open(self) -> None:
        # A reader needs write access to roll back the journal of a writer that was killed.
        uri = f"{self._path.as_uri()}?mode={'rwc' if self._is_writer else 'rw'}"
        self._connection = sqlite3.connect(
            uri, timeout=_BUSY_TIMEOUT_SECONDS, uri=True, autocommit=True
        )

    def _close(self) -> None:
        self._connection.close()

    def _describe_error(self, error: BaseException) -> tuple[str, bool] | None:
        if not isinstance(error, sqlite3.Error):
            return None
        is_transient = getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS)
        return f"{error} ({self._path}).", is_transient

    def execute(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(statement, parameters).fetchall()

    def list_source_columns(self) -> list[str]:
        cursor = self._connection.execute(f"SELECT * FROM {self.source} LIMIT 0", self._parameters)
        return [column[0] for column in cursor.description]

    def sample_column(self, name: str, row_count: int) -> list[Any]:
        sample = f"SELECT {qualify_column(name)} FROM {self.source} ORDER BY random() LIMIT ?"
        rows = self.execute(f"SELECT * FROM ({sample}) ORDER BY 1", *self._parameters, row_count)
        return [value for (value,) in rows]

    def read_columns(
        self, names: Sequence[str], selection: Selection, batch_bytes: int
    ) -> Iterator[list[Column]]:
        statement = f"SELECT {', '.join(map(qualify_column, names))} FROM {self.source}"
        parameters = list(self._parameters)
        if selection.sample_rows:
            statement += f" ORDER BY random() LIMIT {selection.sample_rows:d}"
        elif selection.condition:
            column = qualify_column(self.options.partition_column or "")
            statement += " WHERE " + selection.condition.format(column=column, lower="?", upper="?")
            parameters += [each for each in (selection.lower, selection.upper) if each is not None]
        cursor = self._connection.execute(statement, parameters)
        row_count = _FIRST_BATCH_ROWS
        while rows := cursor.fetchmany(row_count):
            yield list(map(_to_column, zip(*rows, strict=True)))
            sample = rows[:: -(-len(rows) // _SIZE_SAMPLE_ROWS)]
            sample_bytes = sum(sys.getsizeof(cell) for row in sample for cell in row)
            row_count = max(batch_bytes * len(sample) // sample_bytes, 1)

    def begin(self, session_name: str, *, is_exclusive: bool) -> None:
        self.execute("BEGIN IMMEDIATE")

    def commit(self) -> None:
        self.execute("COMMIT")

    def terminate_sessions(self, session_name: str) -> None:
        """SQLite's locks end with the processes that hold them."""

    def list_tables(self, prefix: str) -> list[str]:
        statement = "SELECT name FROM sqlite_master WHERE type = 'table' AND instr(name, ?) = 1"
        return [name for (name,) in self.execute(statement, prefix)]

    def lock_output_table(self) -> bool:
        return bool(self.execute("SELECT 1 FROM pragma_table_info(?)", self.options.table))

    def get_type_name(self, column_type: ColumnType, *, is_staging: bool) -> str:
        return "" if is_staging else _TYPE_NAMES.get(column_type, "TEXT")

    def insert_columns(self, table: str, columns: Mapping[str, tuple[ColumnType, Column]]) -> None:
        lists = (
            map_cells(encode, column)
            if (encode := _ENCODER_BY_TYPE.get(column_type))
            else to_list(column)
            for column_type, column in columns.values()
        )
        self._connection.executemany(
            f"INSERT INTO {self.qualify_table(table)} VALUES ({', '.join('?' * len(columns))})",
            zip(*lists, strict=True),
        )

    def build_conversion(
        self, name: str, expression: str, staged_type: ColumnType, output_type: ColumnType
    ) -> str:
        if output_type == ColumnType.JSON != staged_type:
            return f"nullif(json_quote({expression}), 'null')"
        return expression

    def check_can_create_table(self) -> None:
        """SQLite has no schemas, and ignores the case of names."""

    def check_can_delete_rows(self) -> None:
        """Foreign keys are off by default, so no deletion cascades."""
