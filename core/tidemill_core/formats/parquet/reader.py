"""Reads the row groups of a Parquet file that belong to a split, with projection pushdown."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, islice
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tidemill_core.columnar.arrow_types import cast_array, find_common_type, normalize_type
from tidemill_core.columnar.arrow_values import convert_to_python, is_polars_compatible
from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.parquet.row_groups import select_row_groups
from tidemill_core.formats.rows.batches import ABSENT, Column, RowBatch
from tidemill_core.formats.rows.converter import RowConverter
from tidemill_core.formats.rows.schema import Field
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import TableLayout

if TYPE_CHECKING:
    from tidemill_core.formats.parquet.format import Parquet

_CELL_BYTES = 16
_FIRST_BATCH_ROWS = 64
_SAMPLE_ROWS = 200
_PARTITION_TYPE_NAMES = (
    (pa.types.is_string, "str"),
    (pa.types.is_large_string, "str"),
    (pa.types.is_string_view, "str"),
    (pa.types.is_integer, "int"),
    (pa.types.is_boolean, "bool"),
    (pa.types.is_date, "date"),
    (pa.types.is_timestamp, "datetime"),
)


@contextmanager
def _translate_arrow_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"{file_name} is truncated or corrupt, or is not a Parquet file "
            f"({str(error).strip().partition('\n')[0][:200]!r}). Copy the file again, or choose "
            "the matching input format.",
            file=file_name,
        ) from None


def _open_file(stream: BinaryIO) -> Any:
    return pq.ParquetFile(  # type: ignore[no-untyped-call]
        stream,
        buffer_size=MB,
        pre_buffer=False,
        page_checksum_verification=True,
        # Nanoseconds would wrap around for years such as 9999.
        coerce_int96_timestamp_unit="us",
    )


def encode_field(name: str, arrow_type: Any) -> bytes:
    """Return a column descriptor for `SchemaWriter`."""
    return pa.schema([(name, arrow_type)]).serialize().to_pybytes()  # type: ignore[no-any-return]


def decode_field(descriptor: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(descriptor)).field(0)


def read_table_layout(stream: BinaryIO, file_name: str, layout: TableLayout) -> None:
    """Add a file's schema to `layout`, and the types of the partition columns that it stores."""
    with _translate_arrow_errors(file_name):
        schema = _open_file(stream).schema_arrow
    fields = []
    for field in schema:
        if field.name not in layout.partition_columns:
            fields.append(field)
        elif type_name := _get_partition_type_name(field.type):
            layout.partition_types[field.name] = type_name
    layout.schema = bytes(pa.schema(fields).serialize())


def list_untyped_columns(layout: TableLayout) -> list[str]:
    """Return the columns of a Parquet table that have the null type, or contain it."""

    def has_null_type(type: Any) -> bool:
        children = (type.field(index).type for index in range(type.num_fields))
        return pa.types.is_null(type) or any(map(has_null_type, children))

    schema = pa.ipc.read_schema(pa.py_buffer(layout.schema))
    return [field.name for field in schema if has_null_type(field.type)]


def read_first_rows(
    stream: BinaryIO, file_name: str, max_rows: int, max_columns: int
) -> tuple[Any, int, list[tuple[Any, ...]]]:
    """Return a file's schema, its row count, and the first columns of its first rows."""
    with _translate_arrow_errors(file_name):
        file = _open_file(stream)
        schema, groups = file.schema_arrow, range(file.metadata.num_row_groups)
        names = schema.names[:max_columns] if len(schema) > max_columns else None
        rows = (
            row
            for group in groups
            for batch in iterate_row_group(file, group, names, MB, first_batch_rows=1)
            for row in zip(*map(convert_to_python, batch.columns), strict=True)
        )
        row_count = sum(file.metadata.row_group(group).num_rows for group in groups)
        return schema, row_count, list(islice(rows, max_rows))


def _get_partition_type_name(arrow_type: Any) -> str | None:
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return next((name for matches, name in _PARTITION_TYPE_NAMES if matches(arrow_type)), None)


def read_columns(
    stream: BinaryIO, file_name: str, partition_types: Mapping[str, str], options: Parquet
) -> list[bytes]:
    """Return descriptors of the columns that `read_parquet` yields for this file."""
    if options.schema is not None:
        return [encode_field(field.name, normalize_type(field.type)) for field in options.schema]
    with _translate_arrow_errors(file_name):
        file = _open_file(stream)
        schema = file.schema_arrow
    schema_spec = options.get_input_schema(file_name, partition_types)
    types = dict(zip(schema.names, map(normalize_type, schema.types), strict=True))
    return [
        encode_field(field.name, pa.null() if source is None else types[source])
        for source, field in schema_spec.match_columns(schema.names, file_name)
        if not field.is_filter_only
    ]


def read_parquet(split: FileSplit, options: Parquet) -> Iterator[RowBatch]:
    schema_spec = options.get_input_schema(split.name, split.partition_types)
    with _translate_arrow_errors(split.name):
        file = _open_file(split.stream)
        metadata, names = file.metadata, file.schema_arrow.names
        row_counts = [
            metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)
        ]
        row_count = sum(row_counts)
        # Old versions of parquet-rs leave the file's own row count at zero.
        if metadata.num_rows not in (0, row_count) or min(row_counts, default=0) < 0:
            raise ValueError("the row counts of its row groups do not sum to its row count")
    if not row_count:
        return
    first_rows = list(accumulate(row_counts, initial=0))
    # Assign by row number: writers disagree on byte offsets, and PyArrow aborts on corrupt ones.
    starts = [first * split.size // row_count for first in first_rows[:-1]]
    pairs = schema_spec.match_columns(names, split.name)
    sources = [source for source, _ in pairs if source is not None]
    name_counts = Counter(names)
    if duplicate_names := [name for name in sources if name_counts[name] > 1]:
        raise InputError(
            f"{split.name} has two columns named {duplicate_names[0]!r}. Exclude it with columns=.",
            file=split.name,
        )
    groups = [index for index, start in enumerate(starts) if split.start <= start < split.end]
    if split.is_sample and not groups:
        groups = [index for index, start in enumerate(starts) if start < split.start][-1:]
    if schema_spec.row_filter is not None:
        with _translate_arrow_errors(split.name):
            groups = select_row_groups(file, groups, schema_spec.row_filter, options)
    converter = RowConverter(split, schema_spec.row_class, {}, schema_spec.row_filter)
    for group in groups:
        row = first_rows[group]
        batches = _read_row_group(split, file, group, sources)
        for batch in islice(batches, 1 if split.is_sample else None):
            with _translate_arrow_errors(split.name):
                columns = {
                    field: _read_column(batch, source, field, options.schema, split.name)
                    for source, field in pairs
                }
            describe_row = partial(_describe_row, row)
            row_numbers = np.arange(row, row := row + len(batch))
            yield from converter.convert(row_numbers, columns, describe_row)
        if row != first_rows[group + 1] and not split.is_sample:
            with _translate_arrow_errors(split.name):
                raise ValueError(f"row group {group} does not have the rows that it declares")


def _read_column(batch: Any, source: str | None, field: Field, schema: Any, file: str) -> Column:
    if schema is None or field.is_filter_only:
        return [ABSENT] * len(batch) if source is None else _convert_array(batch[source])
    data_type = schema.field(field.name).type
    try:
        if source is not None:
            find_common_type(batch[source].type, data_type)
            return _convert_array(cast_array(batch[source], data_type))
        text = field.partition_value and field.partition_value.text
        value = cast_array(pa.array([text], pa.string()), data_type)
        return _convert_array(value.take(np.zeros(len(batch), np.int32)))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"The column {field.name!r} of {file} does not fit the type {data_type} in schema=: "
            f"{error}.",
            file=file,
        ) from None


def _describe_row(first_row: int, index: int) -> str:
    return f"row {first_row + index:,}"


def _read_row_group(split: FileSplit, file: Any, group: int, columns: list[str]) -> Iterator[Any]:
    first_rows = _SAMPLE_ROWS if split.is_sample else _FIRST_BATCH_ROWS
    with _translate_arrow_errors(split.name):
        yield from iterate_row_group(file, group, columns, split.batch_bytes, first_rows)


def iterate_row_group(
    file: Any,
    group: int,
    columns: list[str] | None,
    batch_bytes: int,
    first_batch_rows: int = _FIRST_BATCH_ROWS,
) -> Iterator[Any]:
    """Yield record batches of about `batch_bytes`. None for `columns` selects all."""
    for batch in file.iter_batches(
        first_batch_rows, row_groups=[group], columns=columns, use_threads=False
    ):
        batch.validate(full=True)
        yield batch
        # Use the decoded size, because dictionary encoding makes the stored size much smaller.
        row_bytes = batch.nbytes // max(len(batch), 1) + _CELL_BYTES * batch.num_columns + 1
        file.reader.set_batch_size(max(min(batch_bytes // row_bytes, 16 * len(batch)), 1))


def _convert_array(array: Any) -> Column:
    return import_array(array) if is_polars_compatible(array.type) else convert_to_python(array)


def import_array(array: Any) -> pl.Series:
    # A large list that `pl.Series` imports directly makes Polars panic in `to_struct`.
    is_nested = array.type.num_fields and not pa.types.is_large_list(array.type)
    if is_nested or pa.types.is_dictionary(array.type):
        return pl.Series(array)
    # Given the array itself, Polars would spend 40 ms on importing `pyarrow.compute`.
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__))
