"""The options for partition directories and filters, which CSV, JSON Lines and Parquet share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import InputFormat, OutputFormat
from tidemill_core.formats.filters import RowFilter
from tidemill_core.formats.partitions import parse_partition_texts
from tidemill_core.formats.rows.options import check_column_names
from tidemill_core.formats.rows.schema import PartitionValue, RowSchema


@dataclass(kw_only=True)
class TableFormat(InputFormat, OutputFormat):
    columns: Sequence[str] | None = None
    rows: type | None = None
    # For output: the columns that become `name=value` directories.
    partition_by: Sequence[str] | None = None
    # For input: whether `name=value` directories become columns.
    hive_partitioning: bool = True
    # For input: (column, operator, value) conditions, or alternative lists of them.
    filters: Sequence[Any] | None = None

    def check_table_options(self) -> None:
        RowFilter.parse(self.filters)
        if self.partition_by is None:
            return
        check_column_names("partition_by", self.partition_by)
        for name in self.partition_by:
            if not name or name.startswith(("_", ".")):
                raise UsageError(
                    f"partition_by= cannot have {name!r}, as readers skip directories that start "
                    "with _ or a dot. Rename the column."
                )

    def get_declared_schema(self) -> RowSchema:
        return RowSchema(self.columns, getattr(self, "types", None), self.rows)

    def get_input_schema(self, file_name: str, partition_types: Mapping[str, str]) -> RowSchema:
        """Return the declared schema with the partition columns and filters for one file."""
        texts = parse_partition_texts(file_name) if self.hive_partitioning else {}
        values = {n: PartitionValue(t, partition_types.get(n, "str")) for n, t in texts.items()}
        return self.get_declared_schema().bind_file(values, RowFilter.parse(self.filters))

    def get_declared_types(self) -> dict[str, Any]:
        """Return the Python type of each column that the job converts when reading."""
        fields = self.get_declared_schema().fields
        return {field.name: field.value_type for field in fields if field.value_type is not None}

    def get_partition_filter(self) -> str:
        row_filter = RowFilter.parse(self.filters) if self.hive_partitioning else None
        return row_filter.encode(self.get_declared_types()) if row_filter else ""

    def drop_partition_columns(self) -> Self:
        if not self.partition_by:
            return self
        schema = self.get_declared_schema()
        fields = [field for field in schema.fields if field.name not in self.partition_by]
        if not fields and not schema.allows_undeclared_columns:
            raise UsageError("partition_by= names every column. Leave at least one for the files.")
        columns = None if schema.allows_undeclared_columns else [field.name for field in fields]
        types = {field.name: field.value_type for field in fields}
        options: dict[str, Any] = {"types": types} if hasattr(self, "types") else {}
        return replace(self, partition_by=None, rows=None, columns=columns, **options)
