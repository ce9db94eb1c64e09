"""Encodes Python objects and native Polars columns in the layout of `union_columns`."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import large_values, record_schema
from tidemill_core.columnar.flat_containers import ContainerCodec, get_codecs_by_type
from tidemill_core.columnar.pickled_value import PickledValue, serialize_value
from tidemill_core.columnar.record_buffer import FieldBuffer, ObjectColumn, SchemaCache
from tidemill_core.columnar.record_schema import RecordSchema
from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.columnar.series_values import convert_series
from tidemill_core.columnar.text_scalars import TEXT_CODECS_BY_TYPE
from tidemill_core.columnar.union_columns import DTYPE_BY_TYPE, KEY, PICKLE, RECORD

# Each tuple length adds columns. Longer tuples are pickled, so that variable-length tuples do not
# produce a wide, sparse frame.
MAX_TUPLE_FIELDS = 16


def encode_objects(items: Sequence[Any], prefix: str) -> pl.DataFrame:
    return encode_object_column(ObjectColumn(items), prefix)


def encode_object_column(column: ObjectColumn, prefix: str) -> pl.DataFrame:
    return _build_frame(prefix, len(column.items), _encode_buffered_items(column, prefix))


def encode_constant(item: object, row_count: int, prefix: str) -> pl.DataFrame:
    columns = encode_objects([item], prefix).get_columns()
    return pl.DataFrame([column.new_from_index(0, row_count) for column in columns])


def encode_series(series: pl.Series, prefix: str) -> pl.DataFrame:
    """Return `encode_objects(series.to_list(), prefix)`, avoiding Python objects if possible."""
    if series.dtype.is_integer() and series.dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        series = series.cast(pl.Int64)
    for item_type, dtype in DTYPE_BY_TYPE.items():
        if series.dtype == dtype:
            return _build_frame(
                prefix, len(series), [series.alias(f"{prefix}.{item_type.__name__}")]
            )
    return encode_objects([] if series.is_empty() else convert_series(series), prefix)


def _build_frame(prefix: str, row_count: int, columns: list[pl.Series]) -> pl.DataFrame:
    # The column named `prefix` is all null. It preserves the row count if every item is None.
    return pl.DataFrame([pl.Series(prefix, [None]).new_from_index(0, row_count), *columns])


def _encode_buffered_items(
    column: ObjectColumn, prefix: str, infer_schemas: bool = True
) -> list[pl.Series]:
    items, columns_by_buffer = column.items, column.columns_by_buffer
    if not columns_by_buffer:
        return _encode_items(items, prefix, column.item_type, infer_schemas)
    parts = [
        _encode_record_fields(t.schema, iter(t.columns), prefix) for t in columns_by_buffer.values()
    ]
    if len(parts[0][0]) == len(items):
        return parts[0]
    others = [item for item in items if type(item) is not FieldBuffer]
    frames = [
        *map(pl.DataFrame, parts),
        _build_frame(prefix, len(others), _encode_items(others, prefix, None, False)),
    ]
    index_by_buffer = {buffer: index for index, buffer in enumerate(columns_by_buffer)}
    frame_indices = [
        index_by_buffer[item] if type(item) is FieldBuffer else len(index_by_buffer)
        for item in items
    ]
    rows = np.empty(len(items), np.int64)
    rows[np.argsort(np.array(frame_indices, np.uint8), stable=True)] = np.arange(len(items))
    return pl.concat(frames, how="diagonal").drop(prefix)[rows].get_columns()


def get_marker_names(
    prefix: str, record_type: type, names: tuple[str, ...], field_count: int
) -> list[str]:
    """Return the names of a record's marker columns. The last is the prefix of its fields."""
    if record_type is tuple:
        return [f"{prefix}.t{field_count}"]
    record = f"{prefix}.{RECORD}{RecordSchema(record_type, names, ()).serialized_schema.hex()}"
    return [record, f"{record}.t{field_count}"]


def _encode_record_fields(
    schema: RecordSchema, leaf_columns: Iterator[list[Any]], prefix: str
) -> list[pl.Series]:
    marker_names = get_marker_names(prefix, schema.record_type, schema.names, len(schema.fields))
    columns: list[pl.Series] = []
    for index, field in enumerate(schema.fields):
        name = f"{marker_names[-1]}.{index}"
        if isinstance(field, RecordSchema):
            columns += _encode_record_fields(field, leaf_columns, name)
            row_count = len(columns[-1])
        else:
            items = next(leaf_columns)
            columns += _encode_items(items, name, field, infer_schemas=field is not dict)
            row_count = len(items)
    return [*(_build_marker_column(name, row_count) for name in marker_names), *columns]


def _build_marker_column(name: str, row_count: int) -> pl.Series:
    return pl.Series(name, [True]).new_from_index(0, row_count)


def _encode_items(
    items: Sequence[Any],
    prefix: str,
    known_type: type | None = None,
    infer_schemas: bool = True,
) -> list[pl.Series]:
    if large_values.has_large_item(items) and not prefix.startswith(KEY):
        items, known_type = large_values.replace_by_references(items), None
    item_types = {known_type} if known_type else set(map(type, items))
    has_nulls = NoneType in item_types or len(item_types) > 1
    item_types.discard(NoneType)
    is_uniform = len(item_types) == 1

    def select_type(item_type: type) -> Sequence[Any]:
        return (
            items if is_uniform else [item if type(item) is item_type else None for item in items]
        )

    columns = []
    for item_type in (*DTYPE_BY_TYPE, date, datetime):
        if (
            item_type in item_types
            and (column := _encode_primitive_column(select_type(item_type), item_type, has_nulls))
            is not None
        ):
            columns.append(column.alias(f"{prefix}.{item_type.__name__}"))
            item_types.remove(item_type)
    for item_type, text_codec in TEXT_CODECS_BY_TYPE.items():
        if item_type in item_types and text_codec.are_exact(scalars := select_type(item_type)):
            texts = text_codec.serialize_all(scalars)
            columns.append(pl.Series(f"{prefix}.{text_codec.tag}", texts, pl.String))
            item_types.remove(item_type)
    for item_type, codec in get_codecs_by_type().items():
        # A dict with a schema is better stored as a record.
        if item_type in item_types and not (item_type is dict and infer_schemas):
            column = _encode_container_column(select_type(item_type), codec, has_nulls)
            if column is not None:
                columns.append(column.alias(f"{prefix}.{codec.tag}"))
                item_types.remove(item_type)
    if item_types:
        if item_types == {PickledValue}:
            return [*columns, pl.Series(f"{prefix}.{PICKLE}", select_type(PickledValue), pl.Binary)]
        remaining_items = (
            items if is_uniform else [item if type(item) in item_types else None for item in items]
        )
        if infer_schemas and any(map(record_schema.is_record_type, item_types)):
            return columns + _encode_buffered_items(
                _extract_records(remaining_items), prefix, infer_schemas=False
            )
        columns.append(pickle_objects(remaining_items, prefix))
    return columns


def _encode_primitive_column(
    items: Sequence[Any], item_type: type, has_nulls: bool
) -> pl.Series | None:
    """Return a column of `items`, or None if they would not round-trip exactly."""
    if item_type is date:
        ordinals = (
            [day and day.toordinal() for day in items]
            if has_nulls
            else list(map(date.toordinal, items))
        )
        return pl.Series(ordinals, dtype=pl.Int64)
    if item_type is datetime:
        is_naive = all(m is None or (m.tzinfo is None and not m.fold) for m in items)
        return pl.Series(items, dtype=pl.Datetime("us")) if is_naive else None
    return build_primitive_series(items, item_type)


def _encode_container_column(
    items: Sequence[Any], codec: ContainerCodec, has_nulls: bool
) -> pl.Series | None:
    """Return `items`, which are containers or None, serialized. Return None unless all are flat."""
    if not codec.are_flat([item for item in items if item is not None] if has_nulls else items):
        return None
    serialize = codec.serialize
    return pl.Series([None if item is None else serialize(item) for item in items], dtype=pl.Binary)


def _extract_records(items: Sequence[Any]) -> ObjectColumn:
    schema_cache = SchemaCache(validate_item=serialize_value, max_tuple_fields=MAX_TUPLE_FIELDS)

    def snapshot_item(item: Any) -> object:
        if schema_cache.extract_fields(item) or schema_cache.extract_after_schema_miss(item):
            return schema_cache.current_buffer
        return item if item is None or type(item) is dict else serialize_value(item)

    return schema_cache.finish_column([snapshot_item(item) for item in items])


def pickle_objects(items: Sequence[Any], prefix: str) -> pl.Series:
    # Pickle each object once, as every row may be the same Enum member.
    distinct = dict(zip(map(id, items), items, strict=True))
    pickle_by_id = {
        object_id: None if item is None else serialize_value(item)
        for object_id, item in distinct.items()
    }
    return pl.Series(f"{prefix}.{PICKLE}", list(map(pickle_by_id.get, map(id, items))), pl.Binary)
