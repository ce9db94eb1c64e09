"""`tm.Sql` and its options. The drivers, the reader and the writer are imported on first use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field
from typing import TYPE_CHECKING, Any

from tidemill_core.errors import UsageError
from tidemill_core.formats.external import (
    ExternalInputFormat,
    ExternalSplit,
    ExternalWriter,
    StagedOutputFormat,
)
from tidemill_core.formats.rows.options import check_schema_options
from tidemill_core.formats.sql.urls import PostgresUrl, SqliteUrl, parse_url
from tidemill_core.validation import check_count, check_type, make_argument_error

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.formats.sql.database import Database
    from tidemill_core.runtime.task_context import TaskContext

MAX_PARTITIONS = 10_000


@dataclass
class Sql(ExternalInputFormat, StagedOutputFormat):
    """A `table` or a `query` of the PostgreSQL or SQLite database at `url`."""

    url: InitVar[str]
    _: KW_ONLY
    table: str | None = None
    schema: str | None = None
    query: str | None = None
    parameters: Sequence[Any] = ()
    partition_column: str | None = None
    partitions: int | None = None
    columns: Sequence[str] | None = None
    types: Mapping[str, Any] | None = None
    rows: type | None = None
    location: PostgresUrl | SqliteUrl = field(init=False, repr=False)

    keys_are_positions = True

    def __post_init__(self, url: str) -> None:
        self.location = parse_url(url)
        check_schema_options(self.columns, self.types, self.rows)
        for option in ("table", "schema", "query", "partition_column"):
            value = getattr(self, option)
            if value is not None and (not isinstance(value, str) or not value or "\0" in value):
                raise make_argument_error(f"{option}=", value, "a non-empty string with no NUL")
        check_type("parameters=", self.parameters, list | tuple, "a list of values")
        if (self.table is None) == (self.query is None):
            raise UsageError("tm.Sql needs either table= or query=.")
        if self.parameters and not self.query:
            raise UsageError("parameters= are the values of a query's placeholders. Add query=.")
        if self.schema and (self.query or isinstance(self.location, SqliteUrl)):
            raise UsageError("schema= is for a table= in PostgreSQL. Remove it.")
        if self.partitions is not None:
            check_count("partitions=", self.partitions, minimum=1)
            if self.partitions > MAX_PARTITIONS:
                raise make_argument_error(
                    "partitions=", self.partitions, f"{MAX_PARTITIONS:,} or fewer"
                )
            if self.partitions > 1 and not self.partition_column:
                raise UsageError("partitions= needs a partition_column= to divide the rows by.")
        self.needs_prescan = self.split_count != 1

    @property
    def display_name(self) -> str:
        if self.query:
            return "the query"
        return f"table {'.'.join(filter(None, [self.schema, self.table]))}"

    @property
    def split_count(self) -> int:
        return (self.partitions or 0) if self.partition_column else 1

    def list_secrets(self) -> Sequence[str]:
        return self.location.secrets

    def check_writable(self) -> None:
        if self.query:
            raise UsageError("A query cannot be an output. Give tm.Sql a table=.")

    def connect(self, *, is_writer: bool) -> Database:
        if isinstance(self.location, SqliteUrl):
            from tidemill_core.formats.sql.sqlite import SqliteDatabase

            return SqliteDatabase(self, self.location, is_writer)
        from tidemill_core.formats.sql.postgres import PostgresDatabase

        return PostgresDatabase(self, self.location, is_writer)

    def compute_boundaries(self) -> bytes:
        from tidemill_core.formats.sql.reader import compute_boundaries

        return compute_boundaries(self)

    def read_split(self, split: ExternalSplit) -> Iterator[Batch]:
        from tidemill_core.formats.sql.reader import read_split

        return read_split(self, split)

    def open_task_writer(self, task: TaskContext) -> ExternalWriter:
        from tidemill_core.formats.sql.writer import SqlWriter

        return SqlWriter(self, task)

    def prepare(self, job_id: str, mode: str) -> None:
        from tidemill_core.formats.sql.committer import SqlCommitter

        SqlCommitter(self, job_id).prepare(mode)

    def publish(
        self, job_id: str, mode: str, results: Sequence[bytes], commit_id: str = ""
    ) -> None:
        from tidemill_core.formats.sql.committer import SqlCommitter

        SqlCommitter(self, job_id).publish(mode, results, commit_id)

    def clean_up(self, job_id: str) -> bool | None:
        from tidemill_core.formats.sql.committer import SqlCommitter

        return SqlCommitter(self, job_id).clean_up()
