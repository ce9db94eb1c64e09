"""Writes pairs as Parquet.

A file has one schema, and a later row may add a column or widen a type. Batches are therefore
spooled to disk, and written once the common type of each column is known.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tidemill_core.columnar.arrow_types import (
    cast_array,
    find_common_type,
    is_same_family,
    normalize_type,
    replace_empty_structs,
)
from tidemill_core.columnar.arrow_values import is_polars_compatible
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.errors import ContractError, TableMismatchError
from tidemill_core.formats.base import SchemaWriter
from tidemill_core.formats.parquet.reader import (
    decode_field,
    encode_field,
    import_array,
    iterate_row_group,
)
from tidemill_core.formats.rows import flatten
from tidemill_core.formats.rows.arrow_conversion import (
    ARROW_COMPATIBLE_TYPES,
    ARROW_ERRORS,
    build_array,
    get_arrow_type,
    to_arrow_compatible,
)
from tidemill_core.formats.rows.batches import Column
from tidemill_core.formats.rows.wide_rows import WideRowCoalescer
from tidemill_core.formats.spool import BatchSpool
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.sizes import KB

if TYPE_CHECKING:
    from tidemill_core.formats.parquet.format import Parquet

# A row group is buffered in memory while it is written.
_BATCHES_PER_ROW_GROUP = 32
# A column of distinct values is hashed in vain until its dictionary reaches this size.
_MAX_DICTIONARY_BYTES = 256 * KB


def _snapshot_cell(item: Any) -> Any:
    try:
        return to_arrow_compatible(item)
    except RecursionError:
        raise ContractError(
            f"A {type(item).__name__} contains itself, or is nested too deeply for Parquet."
        ) from None


def _convert_column(name: str, column: Column) -> Any:
    # Polars converts what it can, because the first call of `pa.array` imports pandas.
    if isinstance(column, list) and any(item is not None for item in column):
        series = build_primitive_series(column)
        column = column if series is None else series
    if isinstance(column, list) or column.dtype == pl.Object:
        return build_array(name, list(column))
    array = column.rechunk().to_arrow()
    return cast_array(array, normalize_type(array.type, narrow=True))


def _restore_empty_structs(array: Any, data_type: Any) -> Any:
    return array if replace_empty_structs(data_type) == data_type else cast_array(array, data_type)


def _make_column_error(name: str, problem: object) -> ContractError:
    return ContractError(
        f"The column {name!r} cannot be written as Parquet: {problem}. "
        "Emit values of one type, or write JSON Lines."
    )


def _merge_type(types: dict[str, Any], name: str, data_type: Any) -> None:
    try:
        types[name] = find_common_type(types.get(name, pa.null()), data_type)
    except ValueError as error:
        raise _make_column_error(name, error) from None


def _merge_columns(columns: Iterable[bytes]) -> dict[str, Any]:
    types: dict[str, Any] = {}
    for field in map(decode_field, columns):
        _merge_type(types, field.name, field.type)
    return types


def _fits_input_type(array: Any, input_type: Any, is_from_frame: bool) -> bool:
    if array.type == input_type:
        return True
    if is_from_frame and is_polars_compatible(input_type):
        # A frame's columns have types, so any other than this one is a function's deliberate cast.
        exported_type = import_array(pa.nulls(0, input_type)).to_arrow().type
        if array.type not in (normalize_type(exported_type, narrow=True), pa.null()):
            return False
    with suppress(*ARROW_ERRORS, ValueError):
        if is_same_family(array.type, input_type):
            cast_array(array, input_type, exact_floats=True)
            return True
    return False


def _fit_field(array: Any, field: Any, row_count: int) -> Any:
    """Return `array`, or nulls for None, with the type of `field`. No value may change its kind."""
    try:
        array = pa.nulls(row_count) if array is None else array
        if array.null_count and not field.nullable:
            raise ValueError("it is not nullable, and a row has no value")
        if array.null_count < row_count:
            if pa.types.is_null(field.type):
                raise ContractError(
                    f"The column {field.name!r} has no type, as it had only None when the table "
                    "was created. Rewrite the table with schema= or types= to give it one."
                )
            find_common_type(field.type, array.type)
        return cast_array(array, field.type)
    except (*ARROW_ERRORS, ValueError) as error:
        raise TableMismatchError(
            f"The column {field.name!r} does not fit its type {field.type} in the output's schema: "
            f"{error}. Emit values of that type, or write a new table with a wider schema=."
        ) from None


class ParquetWriter(SchemaWriter):
    def __init__(self, stream: BinaryIO, options: Parquet, task: TaskContext) -> None:
        self._stream = stream
        self._compression = options.compression or "none"
        self._batch_bytes = task.batch_bytes
        self._schema = options.schema
        row_schema = options.get_declared_schema()
        self._allows_undeclared_columns = row_schema.allows_undeclared_columns
        self._declared_types = {
            field.name: get_arrow_type(field.value_type) for field in row_schema.fields
        } | {field.name: field.type for field in self._schema or ()}
        self._types = (
            {}
            if self._allows_undeclared_columns
            else dict.fromkeys(self._declared_types, pa.null())
        )
        # The types of the input's columns. An entry is removed once a value does not fit it.
        self._input_types: dict[str, Any] = {}
        # The columns to write if there are no rows.
        self._default_names: list[str] = []
        self._coalescer = WideRowCoalescer(self._write_batch)
        self._spool: BatchSpool[tuple[int, dict[str, Any]]] = BatchSpool(task)

    def set_input_columns(self, columns: Sequence[bytes], *, is_copy: bool) -> None:
        for field in map(decode_field, columns):
            # If input files conflict, the first file's type applies to the values that fit it.
            with suppress(ContractError):
                _merge_type(self._input_types, field.name, field.type)
        if is_copy and self._allows_undeclared_columns:
            self._default_names = list(self._input_types)

    def snapshot_value(self, value: object) -> object:
        return flatten.snapshot_row(value, ARROW_COMPATIBLE_TYPES, _snapshot_cell)

    def put(self, batch: Batch) -> None:
        self._coalescer.put(batch)

    def _write_batch(self, batch: Batch) -> None:
        columns = flatten.flatten_batch(batch)
        if not self._allows_undeclared_columns:
            flatten.check_declared_columns(columns, self._declared_types)
        arrays = {name: _convert_column(name, column) for name, column in columns.items()}
        if self._schema is not None:
            fitted = {f.name: _fit_field(arrays.get(f.name), f, len(batch)) for f in self._schema}
            self._spool.add((len(batch), fitted))
            return
        is_from_frame = bool(self._input_types) and flatten.is_from_frame(batch)
        for name, array in arrays.items():
            _merge_type(self._types, name, array.type)
            input_type = self._input_types.get(name)
            if input_type is not None and not _fits_input_type(array, input_type, is_from_frame):
                del self._input_types[name]
        self._spool.add((len(batch), arrays))

    def _resolve_types(self) -> dict[str, Any]:
        inferred = self._types or dict.fromkeys(self._default_names, pa.null())
        types = {
            name: self._input_types.get(name, data_type) for name, data_type in inferred.items()
        }
        return types | {
            n: data_type for n, data_type in self._declared_types.items() if data_type is not None
        }

    def get_columns(self) -> list[bytes]:
        return [encode_field(name, data_type) for name, data_type in self._resolve_types().items()]

    def unify_columns(self, columns: Sequence[bytes]) -> list[bytes]:
        return [
            encode_field(name, data_type) for name, data_type in _merge_columns(columns).items()
        ]

    def copy_part(
        self, source: BinaryIO, source_columns: Sequence[bytes], columns: Sequence[bytes]
    ) -> None:
        self._types = _merge_columns(columns)
        file = pq.ParquetFile(source, page_checksum_verification=True)  # type: ignore[no-untyped-call]
        types = _merge_columns(source_columns)
        for group in range(file.num_row_groups):
            for batch in iterate_row_group(file, group, None, self._batch_bytes):
                arrays = {name: _restore_empty_structs(batch[name], t) for name, t in types.items()}
                self._spool.add((len(batch), arrays))

    def close(self) -> None:
        self._coalescer.flush()
        # `get_columns` still reports an empty struct, which unifies with another part's fields.
        types = self._resolve_types()
        schema = self._schema or pa.schema(
            {name: replace_empty_structs(each) for name, each in types.items()}
        )
        group_bytes = _BATCHES_PER_ROW_GROUP * self._batch_bytes
        # Checksums let a reader detect corruption.
        with pq.ParquetWriter(  # type: ignore[no-untyped-call]
            self._stream,
            schema,
            compression=self._compression,
            write_page_checksum=True,
            dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
        ) as writer:
            tables, buffered_bytes = [], 0
            for row_count, arrays in self._spool.drain():
                tables.append(_cast_to_schema(schema, row_count, arrays))
                if (buffered_bytes := buffered_bytes + tables[-1].nbytes) >= group_bytes:
                    writer.write_table(pa.concat_tables(tables))
                    tables, buffered_bytes = [], 0
            if tables:
                writer.write_table(pa.concat_tables(tables))

    def abort(self) -> None:
        self._spool.discard()


def _cast_to_schema(schema: Any, row_count: int, arrays: dict[str, Any]) -> Any:
    if not schema.names:
        raise ContractError("Parquet cannot store rows with no fields. Emit at least one field.")
    columns = []
    missing = pa.nulls(row_count)
    for field in schema:
        try:
            columns.append(cast_array(arrays.get(field.name, missing), field.type))
        except (*ARROW_ERRORS, ValueError) as error:
            raise _make_column_error(field.name, error) from None
    return pa.Table.from_arrays(columns, schema=schema)
