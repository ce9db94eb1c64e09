"""`tm.Parquet` and its options. The reader and the writer are imported on first use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Any, BinaryIO

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.rows.options import check_column_names, check_schema_options
from tidemill_core.formats.rows.schema import Field, RowSchema
from tidemill_core.formats.rows.table_format import TableFormat
from tidemill_core.formats.table_checks import make_mismatch_error
from tidemill_core.runtime.interfaces import Sink

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext

PARQUET_COMPRESSIONS = ("snappy", "zstd", "gzip", "lz4", "brotli")
# The Arrow types whose partition values filters can compare without importing PyArrow.
_TYPES_BY_ARROW_NAME = {"string": str, "int32": int, "int64": int, "date32[day]": date}


@dataclass(kw_only=True)
class Parquet(TableFormat):
    types: Mapping[str, Any] | None = None
    # A `pyarrow.Schema`: the exact columns of the rows that are read or written.
    schema: Any = None
    compression: str | None = "snappy"

    splittable = True
    keys_are_positions = True
    suffix = ".parquet"
    # An empty part has no inferred columns, so its schema would differ from the other parts'.
    keeps_empty_parts = False

    def __post_init__(self) -> None:
        check_schema_options(self.columns, self.types, self.rows)
        self.check_table_options()
        if self.schema is not None:
            self._check_schema()
        if self.compression not in (None, *PARQUET_COMPRESSIONS):
            raise UsageError(
                f"Unknown Parquet compression {self.compression!r}. "
                f"Choose None or one of {', '.join(PARQUET_COMPRESSIONS)}."
            )

    def _check_schema(self) -> None:
        import pyarrow as pa

        if not isinstance(self.schema, pa.Schema):
            raise UsageError(
                'schema= must be a PyArrow schema, like pa.schema({"id": pa.int32()}), '
                f"not a {type(self.schema).__name__}."
            )
        check_column_names("schema", self.schema.names)
        if self.columns or self.types or self.rows:
            raise UsageError("schema= defines the columns. Remove columns=, types= and rows=.")

    def get_declared_schema(self) -> RowSchema:
        if self.schema is None:
            return super().get_declared_schema()
        declared = RowSchema(self.schema.names, None, None)
        # A file from before a column was added does not have it.
        declared.fields = [Field(name, default=lambda: None) for name in self.schema.names]
        return declared

    def get_declared_types(self) -> dict[str, Any]:
        if self.schema is None:
            return super().get_declared_types()
        return {field.name: _TYPES_BY_ARROW_NAME.get(str(field.type)) for field in self.schema}

    def drop_partition_columns(self) -> Parquet:
        if self.schema is None:
            return super().drop_partition_columns()
        schema = self.schema
        for name in set(self.partition_by or ()).intersection(schema.names):
            schema = schema.remove(schema.get_field_index(name))
        return replace(self, partition_by=None, schema=schema)

    def adopt_table_schema(self, schema: bytes) -> Parquet:
        import pyarrow as pa

        table_schema = pa.ipc.read_schema(pa.py_buffer(schema))
        for field in self.drop_partition_columns().get_declared_schema().fields:
            if field.name not in table_schema.names:
                raise make_mismatch_error(
                    f"its columns are {table_schema.names}, and the job has {field.name!r}"
                )
        return replace(self, columns=None, types=None, rows=None, schema=table_schema)

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.formats.parquet.reader import read_parquet

        return read_parquet(split, self)

    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        from tidemill_core.formats.parquet.writer import ParquetWriter

        return ParquetWriter(stream, self, task)
