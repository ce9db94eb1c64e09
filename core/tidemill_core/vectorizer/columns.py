"""Converts between vectors and the engine's batches and union columns."""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, key_columns, record_schema, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.flat_containers import copy_objects
from tidemill_core.columnar.record_buffer import SERIALIZED_TYPES
from tidemill_core.columnar.text_scalars import TEXT_CODECS_BY_TYPE
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.vectorizer.conversion import (
    from_array,
    from_objects,
    merge_parts,
)
from tidemill_core.vectorizer.decimals import Decimals, parse_decimals
from tidemill_core.vectorizer.dictionary import find_distinct_rows
from tidemill_core.vectorizer.purity import get_record_fields
from tidemill_core.vectorizer.time_text import ISO_PATTERN, format_iso, parse_times
from tidemill_core.vectorizer.times import DAY, EPOCH, MAX_DURATION, Times
from tidemill_core.vectorizer.vectors import (
    Constant,
    Lists,
    Numbers,
    Objects,
    Record,
    Strings,
    Union,
    Vector,
)

# The fixed cost of a batch and its vectors, which adds up if files are tiny.
VECTOR_BYTES = 2048
MEAN_OBJECT_BYTES = 80
# For a vector of unknown structure, such as undecoded JSON.
ROW_BYTES_PER_OBJECT = 256
_DECIMAL_TAG = TEXT_CODECS_BY_TYPE[Decimal].tag
_AWARE_DATETIME_TAG = TEXT_CODECS_BY_TYPE[datetime].tag
_DURATION_TAG = TEXT_CODECS_BY_TYPE[timedelta].tag
_SCALAR_OBJECT_TAGS = (
    "date",
    union_columns.PICKLE,
    *(codec.tag for codec in TEXT_CODECS_BY_TYPE.values()),
)
_NATIVE_TYPES = (str, int, float, bool, bytes, NoneType)
_SIGNED_DTYPES = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
_NAIVE_DATETIME = pl.Datetime("us")
_VECTOR_DTYPES = (pl.String, pl.Float64, pl.Float32, pl.Boolean, _NAIVE_DATETIME, *_SIGNED_DTYPES)


class VectorBatch(Batch):
    """Pairs that stay vectors until the next step asks for columns or objects."""

    def __init__(self, keys: Vector, values: Vector) -> None:
        self.vectors = keys, values

    def __len__(self) -> int:
        return len(self.vectors[0])

    def keys(self) -> Sequence[Any]:
        return to_distinct_objects(self.vectors[0])

    def values(self) -> Sequence[Any]:
        return to_distinct_objects(self.vectors[1])

    def get_key_series(self) -> pl.Series | None:
        return _to_series(self.vectors[0])

    def get_value_series(self) -> pl.Series | None:
        return _to_series(self.vectors[1])

    def get_key_columns(self) -> pl.DataFrame:
        return key_columns.add_sort_key(encode_vector(self.vectors[0], KEY))

    def get_raw_key_columns(self) -> pl.DataFrame:
        return encode_vector(self.vectors[0], KEY)

    def get_constant_value(self) -> tuple[object] | None:
        match self.vectors[1]:
            case Constant(value) if type(value) in (int, float, bool, NoneType):
                return (value,)
            case Numbers():
                return super().get_constant_value()
        return None

    def get_value_columns(self) -> pl.DataFrame:
        return encode_vector(self.vectors[1], VALUE)

    def estimate_object_bytes(self) -> int:
        values = self.vectors[1]
        if not _has_serialized_values(values):
            return 0
        return estimate_bytes(values) + count_objects(values) * MEAN_OBJECT_BYTES

    def get_union_frames(self) -> tuple[pl.DataFrame, pl.DataFrame] | None:
        if not all(map(_has_native_columns, self.vectors)):
            return None
        return encode_vector(self.vectors[0], KEY), self.get_value_columns()


class VectorSource(Batch):
    """A batch whose reader builds the vector of its values, without the objects if it can."""

    @abstractmethod
    def get_value_vector(self, field_names: tuple[str, ...]) -> Vector:
        """`field_names` are the dict keys that the caller expects to read."""


def _iter_leaves(vector: Vector) -> Iterator[Vector]:
    match vector:
        case Record(_, parts) | Union(parts):
            for part in parts:
                yield from _iter_leaves(part)
        case _:
            yield vector


def _has_serialized_values(vector: Vector) -> bool:
    match vector:
        case Record(_, parts) | Union(parts) if vector.python_type is not list:
            return any(map(_has_serialized_values, parts))
    return vector.python_type in SERIALIZED_TYPES and not isinstance(vector, Decimals | Times)


def _has_native_columns(vector: Vector) -> bool:
    return all(leaf.python_type in _NATIVE_TYPES for leaf in _iter_leaves(vector))


def is_immutable(vector: Vector) -> bool:
    """Whether no two rows of `vector.to_objects()` can share a mutable object."""
    return all(
        is_immutable(leaf.items)
        if isinstance(leaf, Lists)
        else leaf.python_type in _NATIVE_TYPES or leaf.python_type in record_schema.IMMUTABLE_TYPES
        for leaf in _iter_leaves(vector)
    )


def to_distinct_objects(vector: Vector) -> Sequence[Any]:
    """Return the rows as objects that share nothing mutable, with each other or with `vector`."""
    if is_immutable(vector):
        return vector.to_objects()
    match vector:
        case Record(_, fields):
            copies = tuple(Objects(to_distinct_objects(field)) for field in fields)
            return replace(vector, fields=copies).to_objects()
        case Lists(container_type, _, _, lengths) if lengths.any():
            items = Objects(to_distinct_objects(vector.flat_items))
            return Lists.from_lengths(container_type, items, lengths).to_objects()
    return copy_objects(vector.to_objects())


def _to_series(vector: Vector) -> pl.Series | None:
    if isinstance(vector, Record) or not _has_native_columns(vector):
        return None
    return union_columns.get_native_series(encode_vector(vector, VALUE), VALUE)


def from_batch(batch: Batch, field_names: tuple[str, ...] = ()) -> tuple[Vector, Vector]:
    """Return the keys and the values of `batch`."""
    if isinstance(batch, VectorBatch):
        return batch.vectors
    if (frames := batch.get_union_frames()) is not None:
        return decode_vector(frames[0], KEY), decode_vector(frames[1], VALUE)
    key_vector = from_series(batch.get_key_series()) or from_objects(batch.keys())
    if isinstance(batch, VectorSource):
        return key_vector, batch.get_value_vector(field_names)
    return key_vector, from_series(batch.get_value_series()) or from_objects(batch.values())


def from_series(series: pl.Series | None) -> Vector | None:
    """Return None unless `series` has a primitive type. Nulls become None."""
    if series is None:
        return None
    if series.dtype == pl.Null:
        return Constant(None, len(series))
    if series.dtype not in _VECTOR_DTYPES:
        return None
    present = series.drop_nulls() if series.has_nulls() else series
    if series.dtype == pl.String:
        vector: Vector = Strings(present.rechunk())
    elif series.dtype == _NAIVE_DATETIME:
        vector = times = Times(datetime, present.cast(pl.Int64).to_numpy())
        if not times.is_in_range.all():
            return None
    else:
        dtype = pl.Int64 if series.dtype.is_integer() else pl.Float64
        vector = from_array(
            (present if series.dtype == pl.Boolean else present.cast(dtype)).to_numpy()
        )
    if not series.has_nulls():
        return vector
    null_rows = np.flatnonzero(is_null := series.is_null().to_numpy())
    parts = [(np.flatnonzero(~is_null), vector), (null_rows, Constant(None, len(null_rows)))]
    return merge_parts(parts, len(series))


def decode_vector(frame: pl.DataFrame, prefix: str) -> Vector:
    found = list(union_columns.iter_variants(frame, prefix))
    if len(found) == 1 and not found[0][1].has_nulls():
        return _decode_variant(frame, *found[0])
    parts = []
    is_none = np.ones(frame.height, bool)
    for kind, column in found:
        rows = np.flatnonzero(column.is_not_null().to_numpy())
        is_none[rows] = False
        present = frame[[n for n in frame.columns if f"{n}.".startswith(f"{column.name}.")]][rows]
        parts.append((rows, _decode_variant(present, kind, present.get_column(column.name))))
    none_rows = np.flatnonzero(is_none)
    return merge_parts([*parts, (none_rows, Constant(None, len(none_rows)))], frame.height)


def _decode_variant(frame: pl.DataFrame, kind: str, column: pl.Series) -> Vector:
    if kind in ("int", "float", "bool", "str", "datetime") and (vector := from_series(column)):
        return vector
    if (prefixes := union_columns.get_field_prefixes(kind, column)) is not None:
        return Record(tuple, tuple(decode_vector(frame, prefix) for prefix in prefixes))
    if (shape := union_columns.get_serialized_schema(kind)) is not None:
        record_type, names = record_schema.deserialize_schema(shape)
        is_plain = record_type is dict or get_record_fields(record_type) == (
            names or getattr(record_type, "_fields", None)
        )
        if is_plain and isinstance(fields := decode_vector(frame, column.name), Record):
            return Record(record_type, fields.fields, names)
    if kind == _DECIMAL_TAG and (parsed := parse_decimals(column))[1].all():
        return parsed[0]
    if kind == _AWARE_DATETIME_TAG:
        parts = parse_times(Strings(column), ISO_PATTERN)
        if parts and sum(len(rows) for rows, _ in parts) == len(column):
            return merge_parts(parts, len(column))
    if kind == _DURATION_TAG:
        microseconds = column.cast(pl.Int64, strict=False).fill_null(MAX_DURATION).to_numpy()
        if (durations := Times(timedelta, microseconds)).is_in_range.all():
            return durations
    if kind in _SCALAR_OBJECT_TAGS and (distinct := find_distinct_rows(column)):
        rows, indices = distinct
        items = union_columns.decode_variant(frame.clear(), kind, column.gather(rows))
        # The interpreter may mutate a value, so only immutable ones are shared between rows.
        if all(map(record_schema.is_immutable_type, set(map(type, items)))):
            return from_objects(items).take(indices)
    return from_objects(union_columns.decode_variant(frame, kind, column))


def encode_vector(vector: Vector, prefix: str) -> pl.DataFrame:
    marker = pl.Series(prefix, [None]).new_from_index(0, len(vector))
    return pl.DataFrame([marker, *_encode_columns(vector, prefix)])


def _encode_columns(vector: Vector, prefix: str, depth: int = 0) -> Sequence[pl.Series]:
    match vector:
        case Numbers(array):
            return [
                pl.Series(f"{prefix}.{vector.python_type.__name__}", np.ascontiguousarray(array))
            ]
        case Strings():
            return [vector.series.alias(f"{prefix}.str")]
        case Decimals():
            return [vector.to_text().alias(f"{prefix}.{_DECIMAL_TAG}")]
        case Times():
            return [_encode_times(vector, prefix)]
        case Constant(value):
            return encoder.encode_constant(value, len(vector), prefix).get_columns()[1:]
        case Record(record_type, fields, names) if record_type is not list and _has_schema(
            vector, depth
        ):
            markers = encoder.get_marker_names(prefix, record_type, names, len(fields))
            columns = [pl.Series(name, [True]).new_from_index(0, len(vector)) for name in markers]
            for index, field in enumerate(fields):
                columns += _encode_columns(field, f"{markers[-1]}.{index}", depth + 1)
            return columns
        case Union():
            parts = vector.split_by_type()
            frame = pl.concat([encode_vector(part, prefix) for _, part in parts], how="diagonal")
            order = np.empty(len(vector), np.int64)
            order[np.concatenate([rows for rows, _ in parts])] = np.arange(len(vector))
            return frame[order].get_columns()[1:]
        case Objects(items, indices) if indices is not None and len(items) < len(indices):
            return encoder.encode_objects(items, prefix)[indices].get_columns()[1:]
    return encoder.encode_objects(vector.to_objects(), prefix).get_columns()[1:]


def _encode_times(times: Times, prefix: str) -> pl.Series:
    if times.time_type is date:
        return pl.Series(f"{prefix}.date", times.microseconds // DAY + EPOCH.toordinal())
    if times.time_type is timedelta:
        return pl.Series(f"{prefix}.{_DURATION_TAG}", times.microseconds).cast(pl.String)
    if times.utc_offsets is None:
        return pl.Series(f"{prefix}.datetime", times.microseconds).cast(_NAIVE_DATETIME)
    return format_iso(times, utc_suffix="Z").alias(f"{prefix}.{_AWARE_DATETIME_TAG}")


def _has_schema(record: Record, depth: int) -> bool:
    """Whether the record is within the limits for which the engine uses a column per field."""
    is_named_briefly = sum(map(len, record.names)) <= record_schema.MAX_NAME_CHARACTERS
    return (
        depth < record_schema.MAX_DEPTH
        and len(record.fields) <= record_schema.MAX_FIELDS
        and is_named_briefly
    )


def count_objects(vector: Vector) -> int:
    """Return about how many Python objects `vector.to_objects()` would make."""
    match vector:
        case Record(_, fields):
            return len(vector) + sum(map(count_objects, fields))
        case Lists(_, items, _, lengths):
            return len(vector) + count_objects(items) * int(lengths.sum()) // max(len(items), 1)
    return len(vector) * max(vector.estimate_row_bytes() // ROW_BYTES_PER_OBJECT, 1)


def estimate_bytes(vector: Vector) -> int:
    """Return about how much memory the vector's rows take."""
    match vector:
        case Strings(source):
            return len(vector) * (16 + int(source.estimated_size()) // max(len(source), 1))
        case Objects(items):
            return len(vector) * estimate_object_bytes(items) // len(items)
        case Record(_, fields):
            return sum(map(estimate_bytes, fields))
        case Union(parts):
            return sum(map(estimate_bytes, parts)) * len(vector) // sum(map(len, parts))
        case Lists(_, items, _, lengths):
            return estimate_bytes(items) * int(lengths.sum()) // max(len(items), 1)
    return len(vector) * vector.estimate_row_bytes()


def estimate_object_bytes(items: Sequence[Any]) -> int:
    sample = items[:: len(items) // 8 + 1]
    return len(items) * sum(map(_estimate_item_bytes, sample)) // max(len(sample), 1)


def _estimate_item_bytes(item: Any) -> int:
    if type(item) in _NATIVE_TYPES:
        return sys.getsizeof(item)
    fields = item.values() if isinstance(item, dict) else getattr(item, "__dict__", {}).values()
    return sys.getsizeof(item) + sum(
        map(sys.getsizeof, item if isinstance(item, tuple) else fields)
    )
