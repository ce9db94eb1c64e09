"""PostgreSQL, through ADBC's driver, which converts between COPY streams and Arrow batches.

It uses the low-level API, since importing the DB-API one imports pandas.
"""

import atexit
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import time, timedelta
from decimal import Decimal
from functools import cache, cached_property
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa

from tidemill_core.errors import InputError, MissingDependency, StorageError, UsageError
from tidemill_core.formats.parquet.reader import import_array
from tidemill_core.formats.rows.batches import Column
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.sql.column_types import (
    DTYPE_BY_COLUMN_TYPE,
    ColumnType,
    format_json,
    map_cells,
)
from tidemill_core.formats.sql.database import Database, Selection, qualify_column
from tidemill_core.formats.sql.format import Sql
from tidemill_core.formats.sql.postgres_types import plan_projection
from tidemill_core.formats.sql.urls import PostgresUrl
from tidemill_core.retry import RetryPolicy, call_with_retry

try:
    import adbc_driver_manager as adbc
    import adbc_driver_postgresql
except ModuleNotFoundError:
    raise MissingDependency(
        "PostgreSQL needs the extra `sql`. In Tidemill's clone, run: pip install '.[sql]'"
    ) from None

MAX_NAME_BYTES = 63
# With a task's four attempts, this outlasts a restart of the server.
_CONNECT_RETRY_POLICY = RetryPolicy(
    retry_on=StorageError, initial_delay_seconds=0.2, max_delay_seconds=1, max_attempts=6
)
# SQLSTATE classes: connection, rollback, resources, object state, operator action, system error.
_TRANSIENT_STATES = ("08", "25P03", "40", "53", "55P03", "57", "58")
# A failed connection has no SQLSTATE.
_PERMANENT_CONNECT_ERROR = re.compile(
    r"authentication failed|does not exist|no password|pg_hba|invalid |permission denied"
)
# A row as Python objects is about this many times its size on the wire.
_OBJECT_SIZE_RATIO = 2
_FIRST_FETCH_ROWS = 256
# A table is sampled by page once it has this many, so that the bounds do not cost a full scan.
_MIN_BLOCK_SAMPLE_PAGES = 1000
_SAMPLE_PAGES = 500
# These are staged as text. The driver writes wrong digits for some decimals.
_FORMATTER_BY_TYPE: dict[ColumnType, Callable[[Any], str]] = {
    ColumnType.DECIMAL: str,
    ColumnType.TIME: str,
    ColumnType.UUID: str,
    ColumnType.JSON: format_json,
    ColumnType.INTERVAL: lambda span: f"{span.days}d {span.seconds}.{span.microseconds:06}s",
}


def _to_parameter(value: Any) -> Any:
    if isinstance(value, timedelta):
        return _FORMATTER_BY_TYPE[ColumnType.INTERVAL](value)
    return str(value) if isinstance(value, Decimal | UUID | time) else value


def _to_record_batch(columns: Mapping[str, pl.Series]) -> Any:
    arrays = [column.rechunk().to_arrow() for column in columns.values()]
    return pa.RecordBatch.from_arrays(arrays, names=list(columns))


@cache
def _open_database(url: str) -> adbc.AdbcDatabase:
    """Return a handle that holds no connection. Making one loads the server's type catalog."""
    database: adbc.AdbcDatabase = adbc_driver_postgresql.connect(url)
    atexit.register(database.close)
    return database


class PostgresDatabase(Database):
    placeholder = "$1"

    def __init__(self, options: Sql, url: PostgresUrl, is_writer: bool) -> None:
        super().__init__(options, is_writer)
        self._url = url
        self._resources = ExitStack()

    def _open(self) -> None:
        call_with_retry(self._connect, _CONNECT_RETRY_POLICY)
        self._connection.set_autocommit(False)
        if not self._is_writer:
            self.execute("SET TRANSACTION READ ONLY")
            # Values are selected, and boundaries are passed between sessions, as text.
            self.execute(
                "SELECT set_config('DateStyle', 'ISO', true), "
                "set_config('bytea_output', 'hex', true), "
                "set_config('extra_float_digits', '3', true)"
            )

    def _connect(self) -> None:
        try:
            database = _open_database(self._url.text)
            self._connection = self._resources.enter_context(adbc.AdbcConnection(database))
        except adbc.Error as error:
            self._close()
            self._raise_translated(error)

    def _close(self) -> None:
        with suppress(adbc.Error):
            self._resources.close()

    def _describe_error(self, error: BaseException) -> tuple[str, bool] | None:
        if not isinstance(error, adbc.Error | pa.ArrowException | OSError):
            return None
        text = str(error)
        state = getattr(error, "sqlstate", None) or "".join(re.findall(r"SQLSTATE: (\w+)", text))
        is_transient = (
            state.startswith(_TRANSIENT_STATES)
            if state
            else not _PERMANENT_CONNECT_ERROR.search(text)
        )
        # The statement is Tidemill's, so it would only confuse.
        text = re.sub(r"(?s)\s*(Query was:|\. SQLSTATE: ).*", "", text)
        text = re.sub(r"(?s)\A.*?(ERROR|FATAL): +|\nLINE \d+: [^\n]*\n *\^", "", text)
        text = re.sub(r"\A\w+: (\[libpq\] )?", "", text).strip()
        if state == "42P01" and "." in (self.options.table or ""):
            text += ". Pass a schema's name as schema=, not as part of table=."
        return text, is_transient

    @contextmanager
    def _open_result(
        self, statement: str, parameters: Sequence[Any] = (), **options: str
    ) -> Iterator[Any]:
        with adbc.AdbcStatement(self._connection) as handle:
            handle.set_options(**{f"adbc.postgresql.{name}": v for name, v in options.items()})
            handle.set_sql_query(statement)
            if parameters:
                values = map(_to_parameter, parameters)
                handle.bind(
                    _to_record_batch({str(i): pl.Series([v]) for i, v in enumerate(values)})
                )
            stream, _ = handle.execute_query()
            with pa.RecordBatchReader._import_from_c(stream.address) as reader:
                yield reader

    def execute(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self._open_result(statement, parameters, use_copy="false") as reader:
            columns = reader.read_all().columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def list_source_columns(self) -> list[str]:
        statement = f"SELECT * FROM {self.source} LIMIT 0"
        with self._open_result(statement, self.options.parameters, use_copy="false") as reader:
            reader.read_all()
            return list(reader.schema.names)

    def _get_source_types(self, names: Sequence[str]) -> Sequence[str]:
        # COALESCE resolves a domain to its base type.
        types = (f"pg_typeof(coalesce({qualify_column(name)}, NULL))::text" for name in names)
        [row] = self.execute(
            f"SELECT {', '.join(types)} FROM (SELECT) AS one_row "
            f"LEFT JOIN (SELECT * FROM {self.source} LIMIT 0) AS source ON true",
            *self.options.parameters,
        )
        return row

    def _build_sample(self, expressions: str, row_count: int) -> str:
        source = self.source
        if self.options.table:
            [(page_count,)] = self.execute(
                "SELECT pg_relation_size($1::regclass) / current_setting('block_size')::bigint",
                self.qualify_table(self.options.table),
            )
            if page_count > _MIN_BLOCK_SAMPLE_PAGES:
                source += f" TABLESAMPLE SYSTEM ({100 * _SAMPLE_PAGES / page_count})"
        return f"SELECT {expressions} FROM {source} ORDER BY random() LIMIT {row_count:d}"

    def sample_column(self, name: str, row_count: int) -> list[Any]:
        sample = self._build_sample(f"{qualify_column(name)} AS value", row_count)
        rows = self.execute(
            f"SELECT value::text FROM ({sample}) AS sample ORDER BY sample.value NULLS FIRST",
            *self.options.parameters,
        )
        return [value for (value,) in rows]

    def read_columns(
        self, names: Sequence[str], selection: Selection, batch_bytes: int
    ) -> Iterator[list[Column]]:
        projections = list(
            map(
                plan_projection,
                map(qualify_column, names),
                self._get_source_types(names),
                strict=True,
            )
        )
        expressions = ", ".join(expression for expression, _ in projections)
        if selection.sample_rows:
            statement = self._build_sample(expressions, selection.sample_rows)
        else:
            statement = f"SELECT {expressions} FROM {self.source}"
            statement += self._build_where_clause(selection)
        for batch in self._stream_batches(statement, batch_bytes // _OBJECT_SIZE_RATIO):
            yield [
                _convert_array(name, array, parse)
                for name, array, (_, parse) in zip(names, batch.columns, projections, strict=True)
            ]

    def _build_where_clause(self, selection: Selection) -> str:
        if not selection.condition:
            return ""
        # COPY takes no parameters, so the server quotes the bounds, which it has sampled itself.
        [(lower, upper)] = self.execute(
            "SELECT quote_literal($1), quote_literal($2)",
            selection.lower or "",
            selection.upper or "",
        )
        column = qualify_column(self.options.partition_column or "")
        return " WHERE " + selection.condition.format(column=column, lower=lower, upper=upper)

    def _stream_batches(self, statement: str, batch_bytes: int) -> Iterator[Any]:
        if not self.options.parameters:
            with self._open_result(statement, batch_size_hint_bytes=str(batch_bytes)) as reader:
                yield from filter(len, reader)
            return
        # The driver holds the whole result of a statement with parameters in memory.
        self.execute(f"DECLARE rows NO SCROLL CURSOR FOR {statement}", *self.options.parameters)
        row_count = _FIRST_FETCH_ROWS
        while True:
            with self._open_result(f"FETCH {row_count} FROM rows", use_copy="false") as reader:
                table = reader.read_all()
            if not len(table):
                return
            yield from filter(len, table.to_batches())
            row_count = max(batch_bytes * len(table) // max(table.nbytes, len(table)), 1)

    def begin(self, session_name: str, *, is_exclusive: bool) -> None:
        # Each statement must see what the previous holder of a lock has committed.
        self.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute(
            "SELECT set_config('application_name', $1, true), "
            "set_config('client_min_messages', 'error', true)",
            session_name,
        )
        if is_exclusive:
            # A frozen worker must not hold the lock for ever.
            self.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            self._lock_name(session_name)

    def _lock_name(self, name: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))::text", name)

    def commit(self) -> None:
        self._connection.commit()

    def terminate_sessions(self, session_name: str) -> None:
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 "
            "AND usename = session_user AND datname = current_database()",
            session_name,
        )
        self.commit()

    def list_tables(self, prefix: str) -> list[str]:
        rows = self.execute(
            "SELECT tablename::text FROM pg_tables WHERE starts_with(tablename, $1) "
            "AND schemaname = coalesce(nullif($2, ''), current_schema())",
            prefix,
            self.options.schema or "",
        )
        return [name for (name,) in rows]

    @property
    def _output_table(self) -> str:
        return self.qualify_table(self.options.table or "")

    def lock_output_table(self) -> bool:
        self._lock_name(f"tidemill table {self.options.table}")
        return bool(self.execute("SELECT to_regclass($1) IS NOT NULL", self._output_table)[0][0])

    def get_type_name(self, column_type: ColumnType, *, is_staging: bool) -> str:
        is_text = column_type == ColumnType.NULL or (
            is_staging and column_type in _FORMATTER_BY_TYPE
        )
        return "text" if is_text else column_type

    def insert_columns(self, table: str, columns: Mapping[str, tuple[ColumnType, Column]]) -> None:
        series_by_name = {}
        for name, (column_type, column) in columns.items():
            if formatter := _FORMATTER_BY_TYPE.get(column_type):
                column = map_cells(formatter, column)
            dtype = DTYPE_BY_COLUMN_TYPE.get(column_type, pl.String)
            if column_type == ColumnType.FLOAT and isinstance(column, list):
                column = map_cells(float, column)
            series_by_name[name] = (
                column.cast(dtype)
                if isinstance(column, pl.Series)
                else pl.Series(column, dtype=dtype)
            )
        options = {"target_table": table, "mode": "adbc.ingest.mode.append"}
        if self.options.schema:
            options["target_db_schema"] = self.options.schema
        with adbc.AdbcStatement(self._connection) as handle:
            handle.set_options(**{f"adbc.ingest.{name}": v for name, v in options.items()})
            handle.bind(_to_record_batch(series_by_name))
            handle.execute_update()

    @cached_property
    def _output_columns(self) -> dict[str, tuple[str, str]]:
        """The base type and its category by column, with no length, as a cast would truncate."""
        rows = self.execute(
            "WITH RECURSIVE typed AS (SELECT attnum, attname, atttypid FROM pg_attribute "
            "WHERE attrelid = $1::regclass AND attnum > 0 UNION ALL "
            "SELECT attnum, attname, typbasetype FROM typed JOIN pg_type ON oid = atttypid) "
            "SELECT attname::text, format_type(atttypid, -1), typcategory::text FROM typed "
            "JOIN pg_type ON oid = atttypid WHERE typbasetype = 0 ORDER BY attnum",
            self._output_table,
        )
        return {name: (type_name, category) for name, type_name, category in rows}

    def build_conversion(
        self, name: str, expression: str, staged_type: ColumnType, output_type: ColumnType
    ) -> str:
        if name not in self._output_columns:
            raise UsageError(
                f"The {self.options.display_name} has no column {name!r}. Its columns are "
                f"{', '.join(self._output_columns)}. Rename the field, or alter or drop the table."
            )
        type_name, category = self._output_columns[name]
        is_json = output_type == ColumnType.JSON or type_name in ("json", "jsonb")
        if staged_type == ColumnType.NULL:
            return expression
        if is_json and output_type == ColumnType.TEXT and not self._is_declared_text(name):
            raise UsageError(
                f"The column {name!r} has the type {type_name}, and all of the job's values for it "
                "are strings, so '123' could be a JSON string or a JSON number. Pass "
                f"types={{{name!r}: dict}} to store them as JSON strings, or "
                f"types={{{name!r}: str}} to parse them as JSON text."
            )
        if is_json and staged_type != ColumnType.JSON and output_type != ColumnType.TEXT:
            expression = f"to_jsonb({expression}::{staged_type})::text"
            staged_type = ColumnType.JSON
        if category == "S":
            return expression
        if category == "A" and staged_type == ColumnType.JSON:
            record = f"jsonb_build_object('items', {expression}::jsonb)"
            return f"(SELECT items FROM jsonb_to_record({record}) AS record(items {type_name}))"
        # A cast through text fails on a fraction, which an assignment would round.
        if type_name in ("smallint", "integer", "bigint"):
            if staged_type == ColumnType.DECIMAL:
                return f"trim_scale({expression}::numeric)::text::{type_name}"
            if staged_type == ColumnType.FLOAT:
                return f"{expression}::text::{type_name}"
        if staged_type == ColumnType.TEXT or staged_type in _FORMATTER_BY_TYPE:
            return f"{expression}::{type_name}"
        return expression

    def _is_declared_text(self, name: str) -> bool:
        fields = RowSchema(self.options.columns, self.options.types, self.options.rows).fields
        return any(field.name == name and field.value_type is str for field in fields)

    def check_name(self, name: str) -> None:
        super().check_name(name)
        if len(name.encode()) > MAX_NAME_BYTES:
            raise UsageError(
                f"The name {name!r} is too long: PostgreSQL truncates to {MAX_NAME_BYTES} bytes."
            )

    def check_can_create_table(self) -> None:
        table = self.options.table or ""
        schema, dot, name = table.partition(".")
        if dot and not self.options.schema:
            raise UsageError(
                f"table={table!r} would create a table with a dot in its name. Pass "
                f"schema={schema!r} and table={name!r}. To keep the dot, pass any schema=."
            )
        lowercase_table = self.qualify_table(table.lower())
        if self.execute("SELECT 1 WHERE to_regclass($1) IS NOT NULL", lowercase_table):
            raise UsageError(
                f"table={table!r} would create a second table beside {table.lower()!r}, as names "
                f"are case-sensitive. Pass table={table.lower()!r}, or create the table first."
            )

    def check_can_delete_rows(self) -> None:
        for (table,) in self.execute(
            "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = $1::regclass "
            "AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')",
            self._output_table,
        ):
            raise UsageError(
                f"Overwriting {self.options.display_name} would change the table {table}, whose "
                "foreign key has an ON DELETE action. Write another table, and merge it with SQL."
            )


def _convert_array(name: str, array: Any, parse: Callable[[str], Any] | None) -> Column:
    series = import_array(array)
    try:
        return series if parse is None else map_cells(parse, series)
    except (ValueError, ArithmeticError) as error:
        raise InputError(
            f"The column {name!r} has a value that Python cannot represent: {error}. Cast it to "
            "text in a query=."
        ) from None
