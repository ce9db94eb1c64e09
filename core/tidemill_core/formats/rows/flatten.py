"""Flattens key-value pairs into rows and columns, by the same rules for all row formats."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from itertools import chain, repeat
from types import NoneType
from typing import Any

import polars as pl

from tidemill_core.columnar import encoder, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.record_buffer import FieldColumns, ObjectColumn
from tidemill_core.columnar.record_schema import RecordSchema
from tidemill_core.errors import ContractError, TableMismatchError
from tidemill_core.formats.rows.batches import Column, compile_row_factory, to_list
from tidemill_core.formats.text import column_formatter, vector_formatter
from tidemill_core.formats.text.value_formatter import (
    SCALAR_TYPES,
    dump_object,
    format_field,
    get_field_names,
)
from tidemill_core.runtime.task_context import format_short_repr
from tidemill_core.vectorizer.vectors import Record, Union, Vector

KEY, VALUE = "key", "value"
_FIELDLESS_TYPES = SCALAR_TYPES | {list, tuple}
_ONLY_STR = frozenset({str})


class FlatBatch(Batch):
    """Rows that are already flattened to `columns`. Their keys are None."""

    def __init__(self, columns: dict[str, Column], is_from_frame: bool) -> None:
        self.columns = columns
        self.is_from_frame = is_from_frame

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def keys(self) -> list[None]:
        return [None] * len(self)

    def values(self) -> list[Any]:
        make_row = compile_row_factory(tuple(self.columns))
        return list(map(make_row, *map(to_list, self.columns.values()), strict=True))

    def get_key_series(self) -> pl.Series:
        return pl.Series([None]).new_from_index(0, len(self))

    def get_value_series(self) -> pl.Series | None:
        columns = get_series_columns(self) if self.is_from_frame else None
        return pl.DataFrame(columns).to_struct() if columns else None


def is_from_frame(batch: Batch) -> bool:
    """Whether the rows are those of a frame, whose columns have types of their own."""
    if isinstance(batch, FlatBatch):
        return batch.is_from_frame
    values = batch.get_value_series()
    return values is not None and isinstance(values.dtype, pl.Struct)


def get_named_fields(item: Any) -> dict[str, Any] | None:
    """Return the fields of a mapping, record object or named tuple, or None. May not copy."""
    if type(item) in _FIELDLESS_TYPES:
        return None
    if type(item) is dict and _ONLY_STR.issuperset(map(type, item)):
        return item
    item = dump_object(item)
    if isinstance(item, Mapping):
        fields = {format_field(name): value for name, value in item.items()}
        if len(fields) < len(item):
            raise ContractError(
                f"Two keys of {format_short_repr(item)} would name the same column."
            )
        return fields
    return item._asdict() if isinstance(item, tuple) and hasattr(item, "_asdict") else None


def snapshot_row(item: Any, types: frozenset[type], snapshot_cell: Callable[[Any], Any]) -> Any:
    """Return a dict, tuple or cell, with `snapshot_cell` applied to cells not of `types`."""
    if (fields := get_named_fields(item)) is not None:
        if types.issuperset(map(type, fields.values())):
            return fields.copy()
        return {name: c if type(c) in types else snapshot_cell(c) for name, c in fields.items()}
    if isinstance(item, tuple):
        return tuple(cell if type(cell) in types else snapshot_cell(cell) for cell in item)
    return item if type(item) in types else snapshot_cell(item)


def _number_fields(prefix: str, fields: Sequence[Any]) -> dict[str, Any]:
    return {f"{prefix}_{number}": field for number, field in enumerate(fields, 1)}


def flatten_item(prefix: str, item: Any) -> dict[str, Any]:
    if (fields := get_named_fields(item)) is not None:
        return fields
    return _number_fields(prefix, item) if isinstance(item, tuple) else {prefix: item}


def _merge_fields(key: dict[str, Any], value: dict[str, Any]) -> dict[str, Any]:
    row = dict(key)
    for name, cell in value.items():
        if name in key:
            name = f"{VALUE}_{name}"
            while name in key or name in value:
                name = f"{VALUE}_{name}"
        row[name] = cell
    return row


def flatten_pair(key: Any, value: Any) -> dict[str, Any]:
    if key is None and (fields := get_named_fields(value)) is not None:
        return fields
    return _merge_fields(flatten_item(KEY, key), flatten_item(VALUE, value))


def _convert_field_columns(table: FieldColumns) -> dict[str, pl.Series] | None:
    record_type, names, fields = table.schema
    if not names or (record_type is not dict and names != get_field_names(record_type)):
        return None
    columns = {}
    for name, field, items in zip(names, fields, table.columns, strict=False):
        if isinstance(field, RecordSchema):
            return None
        frame = encoder.encode_object_column(ObjectColumn(items, field), union_columns.VALUE)
        if (series := union_columns.get_native_series(frame, union_columns.VALUE)) is None:
            return None
        columns[name] = series
    return columns


def get_series_columns(batch: Batch) -> dict[str, pl.Series] | None:
    """Return the columns of `batch`, or None if that requires Python objects."""
    if isinstance(batch, FlatBatch):
        series = {name: c for name, c in batch.columns.items() if isinstance(c, pl.Series)}
        return series if len(series) == len(batch.columns) else None
    if (table := batch.get_keyless_fields()) and (columns := _convert_field_columns(table)):
        return columns
    if (key_and_value := column_formatter.get_key_value_columns(batch)) is None:
        return None
    key, value = key_and_value
    key_columns = _number_fields(KEY, key) if isinstance(key, list) else {KEY: key}
    if isinstance(value, list):
        return _merge_fields(key_columns, _number_fields(VALUE, value))
    if not isinstance(value.dtype, pl.Struct):
        return _merge_fields(key_columns, {VALUE: value})
    fields = value.struct.unnest().to_dict()
    if value.has_nulls() or not fields:
        return None
    if column_formatter.is_all_null(key):
        return fields
    return (
        None
        if isinstance(key, pl.Series) and key.has_nulls()
        else _merge_fields(key_columns, fields)
    )


def _flatten_vector(prefix: str, vector: Vector) -> dict[str, Vector] | None:
    """Return `flatten_item` by column, or None unless all rows have the same fields."""
    if isinstance(vector, Record) and issubclass(vector.record_type, tuple):
        if names := getattr(vector.record_type, "_fields", None):
            return dict(zip(names, vector.fields, strict=True))
        return _number_fields(prefix, vector.fields)
    parts = vector.parts if isinstance(vector, Union) else [vector]
    if all(part.python_type in SCALAR_TYPES or part.python_type is list for part in parts):
        return {prefix: vector}
    return vector_formatter.get_object_fields(vector)


def get_vector_columns(batch: Batch) -> dict[str, Vector] | None:
    """Return the columns of a batch of vectors, or None if that requires Python objects."""
    if (vectors := vector_formatter.get_vectors(batch)) is None:
        return None
    key, value = vectors
    key_columns, value_columns = _flatten_vector(KEY, key), _flatten_vector(VALUE, value)
    if key_columns is None or value_columns is None:
        return None
    if value.python_type not in (None, *_FIELDLESS_TYPES):
        if key.python_type is NoneType:
            return value_columns
        if isinstance(key, Union) and any(part.python_type is NoneType for part in key.parts):
            return None
    return _merge_fields(key_columns, value_columns)


def _convert_vector(vector: Vector) -> Column:
    if vector.python_type is date:
        return pl.Series(vector.to_objects(), dtype=pl.Date)
    series = vector_formatter.to_native_series(vector)
    return list(vector.to_objects()) if series is None else series


def _transpose_dicts(rows: Sequence[dict[Any, Any]]) -> dict[str, Column] | None:
    names = dict.fromkeys(chain.from_iterable(rows))
    if not _ONLY_STR.issuperset(map(type, names)):
        return None
    return {name: list(map(dict.get, rows, repeat(name))) for name in names}


def _transpose_items(prefix: str, items: Sequence[Any]) -> dict[str, Column] | None:
    types = set(map(type, items))
    if types <= SCALAR_TYPES | {list}:
        return {prefix: list(items)}
    if types == {tuple} and len(set(map(len, items))) == 1:
        return _number_fields(prefix, list(map(list, zip(*items, strict=True))))
    return _transpose_dicts(items) if types == {dict} else None


def flatten_batch(batch: Batch) -> Mapping[str, Column]:
    """Return the columns of `batch`, with None where a row lacks a field."""
    if isinstance(batch, FlatBatch):
        return batch.columns
    if (vectors := get_vector_columns(batch)) is not None:
        return {name: _convert_vector(vector) for name, vector in vectors.items()}
    if (series := get_series_columns(batch)) is not None:
        return series
    keys, values = batch.keys(), batch.values()
    key_types = set(map(type, keys))
    if (value_columns := _transpose_items(VALUE, values)) is not None:
        if type(values[0]) is dict and NoneType in key_types:
            if key_types == {NoneType}:
                return value_columns
        elif (key_columns := _transpose_items(KEY, keys)) is not None:
            return _merge_fields(key_columns, value_columns)
    return _transpose_dicts(list(map(flatten_pair, keys, values, strict=True))) or {}


def check_declared_columns(names: Collection[str], declared: Collection[str]) -> None:
    if extra := [name for name in names if name not in declared]:
        raise TableMismatchError(
            f"A row has the field {extra[0]!r}, which is not among the output's columns "
            f"{format_short_repr(list(declared))}. Add it to them, or remove it from the row."
        )
