"""JSON's text and types for whole vectors. Only irregular values pass through `json` itself."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from types import NoneType
from typing import Any

import polars as pl

from tidemill_core.columnar.batches import Batch
from tidemill_core.mrjob_adapter.api.protocol import dump_json
from tidemill_core.vectorizer.columns import VectorBatch, from_batch
from tidemill_core.vectorizer.conversion import from_objects, merge_parts
from tidemill_core.vectorizer.operations import json_text
from tidemill_core.vectorizer.vectors import (
    Lists,
    Record,
    Strings,
    Union,
    Vector,
)

_SCALAR_TYPES = frozenset({str, int, float, bool, NoneType})


def convert_pairs(batch: Batch) -> Batch:
    return VectorBatch(*map(convert_vector, from_batch(batch)))


def encode_pairs(batch: Batch, encodes_values: bool) -> Batch:
    keys, values = from_batch(batch)
    return VectorBatch(
        Strings(dump_vector(keys)), Strings(dump_vector(values)) if encodes_values else values
    )


def convert_vector(vector: Vector) -> Vector:
    """Return `json.loads(json.dumps(row))` for each row."""
    if vector.python_type in _SCALAR_TYPES:
        return vector
    match vector:
        case Union():
            parts = [(rows, convert_vector(part)) for rows, part in vector.split_by_type()]
            return merge_parts(parts, len(vector))
        case Record(record_type, fields) if record_type in (tuple, list):
            return Record(list, tuple(map(convert_vector, fields)))
        case Record(record_type, fields, names) if record_type is dict and _are_strings(names):
            return replace(vector, fields=tuple(map(convert_vector, fields)))
        case Lists(container_type) if container_type in (tuple, list) and vector.lengths.any():
            return Lists.from_lengths(list, convert_vector(vector.flat_items), vector.lengths)
    items = vector.to_objects()
    if vector.python_type is list and _SCALAR_TYPES.issuperset(
        map(type, chain.from_iterable(items))
    ):
        return vector
    return from_objects(json.loads(_dump_rows(list(items))))


def _dump_rows(rows: list[Any]) -> str:
    try:
        return json.dumps(rows)
    except TypeError, ValueError:
        # Raises the error for the first invalid row.
        return f"[{', '.join(map(dump_json, rows))}]"


def _are_strings(items: Sequence[Any]) -> bool:
    return all(type(item) is str for item in items)


def dump_vector(vector: Vector) -> pl.Series:
    """Return `json.dumps(row)` for each row."""
    try:
        return json_text.dump_vector(vector)
    except TypeError, ValueError:
        # Raises the error for the first invalid row.
        return pl.Series(list(map(dump_json, vector.to_objects())), dtype=pl.String)


def load_texts(texts: pl.Series) -> Vector:
    """Return `json.loads(text)` for each of `texts`, which `dump_vector` made."""
    if texts.str.starts_with('"').all() and not texts.str.contains("\\", literal=True).any():
        return Strings(texts.str.strip_chars('"'))
    return from_objects(json.loads(f"[{texts.str.join(',').item()}]"))
