"""Builds vectors from Python objects and from other vectors."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from itertools import chain, compress, repeat
from operator import is_
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.vectorizer.decimals import Decimals, concat_decimals, to_decimals
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.purity import DICT_VIEW_TYPES, get_record_fields
from tidemill_core.vectorizer.times import Times, concat_times
from tidemill_core.vectorizer.vectors import (
    HASHED_TYPES,
    ConcatenableVector,
    Constant,
    Lists,
    Mask,
    Numbers,
    Objects,
    OpaqueObjects,
    Record,
    Rows,
    Strings,
    Unbound,
    Union,
    Vector,
    check_size,
    make_constants,
)

type Part = tuple[Rows, Vector]

MAX_UNION_PARTS = 32
MAX_RECORD_FIELDS = 48

_DTYPE_BY_TYPE: dict[type, Any] = {int: np.int64, float: np.float64, bool: np.bool_}


def from_objects(items: Sequence[Any]) -> Vector:
    """Return a vector of `items`, with numbers in arrays and each type in its own part."""
    types = set(map(type, items))
    if len(types) <= 1:
        return _from_objects_of_type(items, types.pop() if types else NoneType)
    if len(types) > MAX_UNION_PARTS:
        return OpaqueObjects(items)
    item_types = list(map(type, items))
    masks = {
        t: bytes(map(is_, item_types, repeat(t), strict=False)) for t in dict.fromkeys(item_types)
    }
    return merge_parts([_select_objects(items, mask, t) for t, mask in masks.items()], len(items))


def _select_objects(items: Sequence[Any], mask: bytes, item_type: type) -> Part:
    rows = np.flatnonzero(np.frombuffer(mask, bool))
    return rows, _from_objects_of_type(list(compress(items, mask)), item_type)


def _from_objects_of_type(items: Sequence[Any], item_type: type) -> Vector:
    if item_type is NoneType:
        return Constant(None, len(items))
    if item_type not in _DTYPE_BY_TYPE:
        return Objects(items)
    try:
        return from_array(np.fromiter(items, _DTYPE_BY_TYPE[item_type], len(items)), items)
    except OverflowError:
        is_int64 = np.array([-(2**63) <= item < 2**63 for item in items])
    large_rows = np.flatnonzero(~is_int64)
    parts = [
        _select_objects(items, is_int64.tobytes(), int),
        (large_rows, Objects(list(compress(items, ~is_int64)))),
    ]
    return merge_parts(parts, len(items))


def from_array(array: Any, items: Sequence[Any] | None = None) -> Vector:
    """Return a vector of `array`. Its NaNs stay Python objects, taken from `items` if given."""
    if array.dtype.kind != "f" or not (is_nan := np.isnan(array)).any():
        return Numbers(array)
    nan_rows, other_rows = np.flatnonzero(is_nan), np.flatnonzero(~is_nan)
    nans = array[nan_rows].tolist() if items is None else [items[row] for row in nan_rows.tolist()]
    parts = [(nan_rows, Objects(nans)), (other_rows, Numbers(array[other_rows]))]
    return merge_parts(parts, len(array))


def to_numbers(vector: Vector) -> Numbers | None:
    if isinstance(vector, Constant) and (dtype := _DTYPE_BY_TYPE.get(vector.python_type)):
        value = vector.value
        if value == value and (dtype is not np.int64 or -(2**63) <= value < 2**63):
            return Numbers(np.broadcast_to(dtype(value), len(vector)))
    return vector if isinstance(vector, Numbers) else None


def to_strings(vector: Vector) -> Strings | None:
    try:
        match vector:
            case Strings():
                return vector
            case Constant(value) if type(value) is str:
                series = pl.Series([value], dtype=pl.String)
                return Strings(series, np.zeros(len(vector), np.int64))
            case Objects(items, indices) if vector.python_type is str:
                return Strings(pl.Series(items, dtype=pl.String), indices)
    except UnicodeEncodeError, TypeError:
        pass  # A lone surrogate.
    return None


def to_record(vector: Vector) -> Record | None:
    """Return `vector` field by field, or None unless all rows have the same fields."""
    record_type = vector.python_type
    match vector:
        case Record():
            return vector
        case Constant(value) if _is_sequence_type(record_type) or record_type is dict:
            names = tuple(value) if record_type is dict else ()
            if 0 < len(value) <= MAX_RECORD_FIELDS and all(type(name) is str for name in names):
                fields = make_constants([*value.values()] if names else value, len(vector))
                return Record(record_type, fields, names)
        case Objects(items, indices) if _is_sequence_type(record_type):
            if len(set(map(len, items))) == 1 and 0 < len(items[0]) <= MAX_RECORD_FIELDS:
                record = Record(record_type, tuple(map(from_objects, zip(*items, strict=True))))
                return record if indices is None else record.take(indices)
    return None


def _is_sequence_type(python_type: Any) -> bool:
    if python_type is tuple or python_type is list:
        return True
    return get_record_fields(python_type) is not None and issubclass(python_type, tuple)


def to_lists(vector: Vector) -> Lists | None:
    """Return the items that iterating over each row yields, or None if no row is iterable."""
    row_count = len(vector)
    match vector:
        case Lists() if vector.container_type not in HASHED_TYPES:
            return vector
        case Record(record_type, fields, names) if not names or record_type is dict:
            fields = make_constants(names, row_count) or fields
            starts = np.arange(row_count) * len(fields)
            parts = [(starts + index, field) for index, field in enumerate(fields)]
            items = merge_parts(parts, row_count * len(fields))
            return Lists(list, items, starts, np.full(row_count, len(fields)))
        case Constant(value):
            vector = Objects([value], np.zeros(row_count, np.int64))
        case Objects(items, indices) if indices is None or len(items) < row_count:
            pass
        case _:
            vector = Objects(vector.to_objects())
    if not hasattr(vector.python_type, "__iter__") or not hasattr(vector.python_type, "__len__"):
        return None
    lengths = np.fromiter(map(len, vector.items), np.int64, len(vector.items))
    check_size(row_count=int(lengths.sum(dtype=np.float64)))
    lists = Lists.from_lengths(list, from_objects([*chain.from_iterable(vector.items)]), lengths)
    return lists if vector.indices is None else lists.take(vector.indices)


def merge_parts(parts: Sequence[Part], row_count: int) -> Vector:
    """Return the vector that has each part's values at that part's rows.

    A row that no part covers belongs to a failed record. It gets a copy of another row, so that
    it adds no type to the vector.
    """
    parts = [part for part in parts if len(part[0])]
    if not parts:
        raise UnsupportedError("fails for every record")
    offsets = np.zeros(row_count, np.int64)
    start = 0
    for rows, _ in parts:
        offsets[rows] = np.arange(start, start + len(rows))
        start += len(rows)
    return concat_vectors([vector for _, vector in parts]).take(offsets)


def select_rows(mask: Mask, if_true: Vector, if_false: Vector) -> Vector:
    """Return the rows of `if_true` where `mask` is set, and those of `if_false` elsewhere."""
    true_rows, false_rows = np.flatnonzero(mask), np.flatnonzero(~mask)
    parts = [(true_rows, if_true.take(true_rows)), (false_rows, if_false.take(false_rows))]
    return merge_parts(parts, len(mask))


def concat_vectors(vectors: Sequence[Vector]) -> Vector:
    vectors = [vector for vector in vectors if len(vector)] or vectors[:1]
    if len(vectors) == 1:
        return vectors[0]
    parts_by_key: dict[Hashable, list[Part]] = {}
    row_count = 0
    for vector in vectors:
        for rows, part in vector.split_by_type():
            key, part = _normalize_part(part)
            parts_by_key.setdefault(key, []).append((rows + row_count, part))
        row_count += len(vector)
    if len(parts_by_key) > MAX_UNION_PARTS:
        return OpaqueObjects([*chain.from_iterable(vector.to_objects() for vector in vectors)])
    merged = [_concat_alike([part for _, part in parts]) for parts in parts_by_key.values()]
    if len(merged) == 1 and not any(isinstance(vector, Union) for vector in vectors):
        return merged[0]
    tags, offsets = np.empty(row_count, np.uint8), np.empty(row_count, np.int64)
    for tag, parts in enumerate(parts_by_key.values()):
        rows = np.concatenate([rows for rows, _ in parts])
        tags[rows], offsets[rows] = tag, np.arange(len(rows))
    return Union(tuple(merged), tags, offsets).take(np.arange(row_count))


def _normalize_part(vector: Vector) -> tuple[Hashable, Vector]:
    """Return a key that is equal for vectors that `_concat_alike` can join, and the vector."""
    if isinstance(vector, Constant) and vector.python_type in (tuple, dict):
        vector = to_record(vector) or vector
    match vector:
        case Record():
            return vector.schema, vector
        case Lists():
            return (Lists, vector.container_type), vector
        case Strings():
            return str, vector
        case Unbound():
            return Unbound, vector
        case Decimals():
            return Decimals, vector
        case Times() | ConcatenableVector():
            return vector.schema, vector
        case Constant(value) if type(value) is Decimal and (decimals := to_decimals(vector)):
            return Decimals, decimals
        case Numbers() | Constant() if to_numbers(vector) is not None:
            return (Numbers, vector.python_type), vector
        case Constant() | Objects() if vector.python_type:
            return vector.python_type, vector
    return id(vector), vector


def _concat_alike(vectors: list[Any]) -> Vector:
    first: Vector = vectors[0]
    row_count = sum(map(len, vectors))
    if len(vectors) == 1:
        return first
    if isinstance(first, Constant) and all(
        isinstance(vector, Constant) and vector.value is first.value for vector in vectors
    ):
        return Constant(first.value, row_count)
    match first:
        case Unbound():
            return Unbound(row_count)
        case Decimals():
            return concat_decimals(vectors)
        case Times():
            return concat_times(vectors)
        case ConcatenableVector():
            return first.concat(vectors[1:])
        case Record():
            fields = zip(*(vector.fields for vector in vectors), strict=True)
            return replace(first, fields=tuple(map(concat_vectors, fields)))
        case Lists():
            items = concat_vectors([vector.flat_items for vector in vectors])
            lengths = np.concatenate([vector.lengths for vector in vectors])
            return Lists.from_lengths(first.container_type, items, lengths)
    if to_numbers(first) is not None:
        return Numbers(np.concatenate([to_numbers(vector).array for vector in vectors]))  # type: ignore[union-attr]
    if first.python_type is str and None not in (strings := list(map(to_strings, vectors))):
        return _concat_strings(strings)  # type: ignore[arg-type]
    return Objects([*chain.from_iterable(vector.to_objects() for vector in vectors)])


def _concat_strings(vectors: list[Strings]) -> Strings:
    """Vectors that repeat a few strings, as constants do, stay dictionary-encoded."""
    source_lengths = [len(vector.source) for vector in vectors]
    if 2 * sum(source_lengths) > sum(map(len, vectors)):
        return Strings(pl.concat([vector.series for vector in vectors], rechunk=True))
    indices = [
        offset + (np.arange(len(vector)) if vector.indices is None else vector.indices)
        for vector, offset in zip(vectors, np.cumsum([0, *source_lengths]), strict=False)
    ]
    source = pl.concat([vector.source for vector in vectors], rechunk=True)
    return Strings(source, np.concatenate(indices))


def is_iterator(vector: Vector) -> bool:
    """Whether some row is an iterator or a dict view, which depend on when they are read."""
    parts = vector.parts if isinstance(vector, Union) else [vector]
    return any(part.python_type in (Iterator, *DICT_VIEW_TYPES) for part in parts)


def is_hashable(vector: Vector) -> bool:
    """Whether every row is certain to be hashable."""
    if isinstance(vector, Record) and vector.record_type is tuple:
        return all(map(is_hashable, vector.fields))
    return vector.python_type in (str, int, float, bool, date) or isinstance(vector, Times)
