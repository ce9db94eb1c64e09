"""A database connection, with the operations that differ between PostgreSQL and SQLite."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tidemill_core.errors import ContractError, StorageError, UsageError
from tidemill_core.runtime.task_context import format_short_repr

if TYPE_CHECKING:
    from tidemill_core.formats.rows.batches import Column
    from tidemill_core.formats.sql.column_types import ColumnType
    from tidemill_core.formats.sql.format import Sql


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualify_column(name: str) -> str:
    # SQLite would take an unknown, unqualified name for a string.
    return f"source.{quote_name(name)}"


@dataclass(frozen=True)
class Selection:
    """A subset of the rows of the source."""

    # A condition on the partition column, in which {lower} and {upper} stand for bound values.
    condition: str = ""
    lower: Any = None
    upper: Any = None
    # If set, select this many rows at random instead.
    sample_rows: int = 0


class Database(ABC):
    """A context manager that closes the connection, and translates the driver's errors."""

    # Stands for the first parameter of a statement.
    placeholder: ClassVar[str]

    def __init__(self, options: Sql, is_writer: bool) -> None:
        self.options = options
        self._is_writer = is_writer

    def __enter__(self) -> Self:
        try:
            self._open()
        except Exception as error:
            self._raise_translated(error)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._close()
        if error is not None:
            self._raise_translated(error)

    def _raise_translated(self, error: BaseException) -> None:
        if isinstance(error, UnicodeEncodeError):
            raise ContractError(
                f"The string {format_short_repr(error.object)} has a lone surrogate, which a "
                "database cannot store. Emit bytes instead."
            ) from None
        if (description := self._describe_error(error)) is None:
            return
        reason, is_transient = description
        for secret in self.options.list_secrets():
            reason = reason.replace(secret, "***")
        action = "write" if self._is_writer else "read"
        message = f"Cannot {action} {self.options.display_name}: {reason}"
        raise (StorageError if is_transient else UsageError)(message) from None

    def qualify_table(self, table: str) -> str:
        return ".".join(map(quote_name, filter(None, [self.options.schema, table])))

    @property
    def source(self) -> str:
        """The table or query to read, as an item of a FROM clause named `source`."""
        if self.options.query is None:
            return f"{self.qualify_table(self.options.table or '')} AS source"
        # The newline ends a trailing comment.
        return f"({self.options.query.strip().rstrip(';')}\n) AS source"

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _close(self) -> None:
        """Close the connection, which rolls back its transaction."""

    @abstractmethod
    def _describe_error(self, error: BaseException) -> tuple[str, bool] | None:
        """Return the message of a driver's error and whether a retry may succeed, or None."""

    @abstractmethod
    def execute(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run `statement`, whose result is small, and return its rows."""

    @abstractmethod
    def list_source_columns(self) -> list[str]: ...

    @abstractmethod
    def sample_column(self, name: str, row_count: int) -> list[Any]:
        """Return about `row_count` random values, in the database's order with nulls first."""

    @abstractmethod
    def read_columns(
        self, names: Sequence[str], selection: Selection, batch_bytes: int
    ) -> Iterator[list[Column]]:
        """Yield the columns `names` of the selected rows, a non-empty batch at a time."""

    @abstractmethod
    def begin(self, session_name: str, *, is_exclusive: bool) -> None:
        """Begin a transaction. Exclusive ones with the same `session_name` are serialized."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def terminate_sessions(self, session_name: str) -> None:
        """End other connections' transactions named `session_name`, where that is possible."""

    @abstractmethod
    def list_tables(self, prefix: str) -> list[str]:
        """Return the names that start with `prefix` in the output's schema."""

    @abstractmethod
    def lock_output_table(self) -> bool:
        """Exclude other jobs' publish transactions, and return whether the table exists."""

    @abstractmethod
    def get_type_name(self, column_type: ColumnType, *, is_staging: bool) -> str: ...

    @abstractmethod
    def insert_columns(self, table: str, columns: Mapping[str, tuple[ColumnType, Column]]) -> None:
        """Append rows to the staging table `table`."""

    @abstractmethod
    def build_conversion(
        self, name: str, expression: str, staged_type: ColumnType, output_type: ColumnType
    ) -> str:
        """Return the SQL that converts the staged `expression` for the output's column `name`."""

    def check_name(self, name: str) -> None:
        """Raise UsageError unless a table or a column can be named `name`."""
        if not name or "\0" in name:
            raise UsageError(f"A column cannot be named {name!r}. Rename that field.")

    @abstractmethod
    def check_can_create_table(self) -> None:
        """Raise UsageError if the missing output table is probably named by mistake."""

    @abstractmethod
    def check_can_delete_rows(self) -> None:
        """Raise UsageError if deleting the output's rows would change another table."""
