"""Formats the vectorizer's vectors as `value_formatter` formats their rows, a column at a time.

These functions raise UnicodeEncodeError for a lone surrogate, which no Polars column can hold.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.byte_ranges import join_row_groups
from tidemill_core.formats.text import column_formatter
from tidemill_core.formats.text.column_formatter import Fragment
from tidemill_core.formats.text.value_formatter import format_json, get_field_names
from tidemill_core.vectorizer.columns import VectorBatch, from_batch
from tidemill_core.vectorizer.conversion import to_strings
from tidemill_core.vectorizer.decimals import Decimals
from tidemill_core.vectorizer.dictionary import encode_dictionary, get_dictionary
from tidemill_core.vectorizer.time_text import format_iso
from tidemill_core.vectorizer.times import Times
from tidemill_core.vectorizer.vectors import (
    Constant,
    Lists,
    Numbers,
    Record,
    Union,
    Vector,
)

# A smaller batch is faster to format as objects.
MIN_VECTOR_ROWS = 256
_ITEM_SEPARATOR = ", "


def get_vectors(batch: Batch) -> tuple[Vector, Vector] | None:
    """Return the keys and the values of `batch`, or None if its objects are cheaper."""
    if len(batch) < MIN_VECTOR_ROWS or not isinstance(batch, VectorBatch | ColumnBatch):
        return None
    return from_batch(batch)


def get_object_fields(vector: Vector) -> dict[str, Vector] | None:
    """Return the fields by name if the rows are dicts or dataclasses with the same fields."""
    if isinstance(vector, Record) and (
        vector.record_type is dict or vector.names == get_field_names(vector.record_type)
    ):
        return dict(zip(vector.names, vector.fields, strict=True))
    return None


def to_native_series(vector: Vector) -> pl.Series | None:
    if isinstance(vector, Numbers):
        return pl.Series(np.ascontiguousarray(vector.array))
    strings = to_strings(vector)
    return None if strings is None else strings.series


def format_text_fields(
    vector: Vector, format_item: Callable[[Any], str], separator: str
) -> list[pl.Series]:
    """Return columns that give `format_item` of each row when `separator` joins them."""
    format_fields = partial(format_text_fields, format_item=format_item, separator=separator)
    if (series := to_native_series(vector)) is not None:
        return [column_formatter.format_column(series)]
    if isinstance(vector, Decimals):
        return [vector.to_text()]
    if isinstance(vector, Times) and vector.time_type is datetime:
        return [format_iso(vector)]
    if isinstance(vector, Record) and issubclass(vector.record_type, tuple):
        return [column for field in vector.fields for column in format_fields(field)]
    if isinstance(vector, Lists) and vector.container_type is tuple and vector.lengths.all():
        fragments = _interleave(format_fields(items := vector.flat_items), separator)
        texts = column_formatter.concat_fragments(fragments, len(items))
        return [join_row_groups(texts, separator, vector.lengths)]
    if isinstance(vector, Union):
        return [_merge_parts(vector, lambda part: _interleave(format_fields(part), separator))]
    if vector.python_type is list or get_object_fields(vector):
        return [column_formatter.concat_fragments(format_json_values(vector), len(vector))]
    return [_format_objects(vector, format_item)]


def format_json_values(vector: Vector) -> list[Fragment]:
    """Return fragments that concatenate to `format_json` of each row."""
    match vector:
        case Constant(value):
            return [format_json(value)]
        case Union():
            return [_merge_parts(vector, format_json_values)]
        case Lists() if vector.container_type in (list, tuple):
            return ["[", _join_json_items(vector), "]"]
        case Record(record_type, fields) if issubclass(record_type, list | tuple):
            first, *others = map(format_json_values, fields)
            return ["[", *first, *(each for item in others for each in (", ", *item)), "]"]
    if fields_by_name := get_object_fields(vector):
        return format_json_objects(fields_by_name)
    if (series := to_native_series(vector)) is not None:
        return column_formatter.format_json_column(series)
    return [_format_objects(vector, format_json)]


def format_json_objects(fields_by_name: Mapping[str, Vector]) -> list[Fragment]:
    return column_formatter.join_json_members(
        {name: format_json_values(field) for name, field in fields_by_name.items()}
    )


def _join_json_items(lists: Lists) -> Fragment:
    if not lists.lengths.any():
        return ""
    items = lists.flat_items
    texts = column_formatter.concat_fragments(format_json_values(items), len(items))
    return join_row_groups(texts, _ITEM_SEPARATOR, lists.lengths)


def _interleave(columns: Iterable[pl.Series], separator: str) -> list[Fragment]:
    fragments: list[Fragment] = []
    for column in columns:
        fragments += separator, column
    return fragments[1:]


def _merge_parts(union: Union, format_part: Callable[[Vector], list[Fragment]]) -> pl.Series:
    parts = union.split_by_type()
    texts = [column_formatter.concat_fragments(format_part(part), len(part)) for _, part in parts]
    order = np.empty(len(union), np.int64)
    order[np.concatenate([rows for rows, _ in parts])] = np.arange(len(union))
    return pl.concat(texts, rechunk=True).gather(order)


def _format_objects(vector: Vector, format_item: Callable[[Any], str]) -> pl.Series:
    """Return `format_item` of each row. It is called once for each value of a dictionary."""
    if isinstance(vector, Constant):
        return column_formatter.concat_fragments([format_item(vector.value)], len(vector))
    encoded = encode_dictionary(vector) if isinstance(vector, Times) else get_dictionary(vector)
    if encoded is None:
        return pl.Series(list(map(format_item, vector.to_objects())), dtype=pl.String)
    dictionary, indices = encoded
    # A value that no row refers to must not raise an error.
    is_used = np.bincount(indices) > 0
    items = dictionary.take(np.flatnonzero(is_used)).to_objects()
    texts = pl.Series(list(map(format_item, items)), dtype=pl.String)
    return texts.gather((np.cumsum(is_used) - 1).take(indices))
