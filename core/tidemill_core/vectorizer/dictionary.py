"""Dictionary encoding: a vector as its distinct values, and each row's index among them."""

import numpy as np
import polars as pl

from tidemill_core.columnar import sort
from tidemill_core.vectorizer.times import Times
from tidemill_core.vectorizer.vectors import (
    Constant,
    Numbers,
    Objects,
    Record,
    Rows,
    Strings,
    Vector,
)

MIN_ENCODED_ROWS = 512
MAX_DISTINCT_SHARE = 0.6


def get_dictionary(vector: Vector) -> tuple[Vector, Rows] | None:
    """Return (values, indices) such that `values.take(indices)` is `vector`, if it is so stored."""
    match vector:
        case Objects(source, indices) | Strings(source, indices) if indices is not None:
            if len(source) <= MAX_DISTINCT_SHARE * len(indices):
                return type(vector)(source), indices  # type: ignore[arg-type]
    return None


def encode_dictionary(vector: Vector) -> tuple[Vector, Rows] | None:
    """As `get_dictionary`, by hashing the rows. Return None unless many values repeat."""
    if len(vector) < MIN_ENCODED_ROWS:
        return None
    match vector:
        case Strings():
            distinct = find_distinct_rows(vector.series)
        case Numbers(array) if array.dtype.kind != "f":
            distinct = find_distinct_rows(pl.Series(np.ascontiguousarray(array)))
        case Times(_, microseconds, offsets) if offsets is None or not np.ptp(offsets):
            distinct = find_distinct_rows(pl.Series(microseconds))
        case Objects() if vector.python_type is str:
            return _encode_objects(vector.to_objects())
        case Record(record_type, fields) if record_type is tuple:
            distinct = _find_distinct_tuples(fields)
        case _:
            return None
    return None if distinct is None else (vector.take(distinct[0]), distinct[1])


def _find_distinct_tuples(fields: tuple[Vector, ...]) -> tuple[Rows, Rows] | None:
    codes, code_count = np.zeros(len(fields[0]), np.int64), 1
    for field in fields:
        if not isinstance(field, Constant):
            if (encoded := get_dictionary(field) or encode_dictionary(field)) is None:
                return None
            dictionary, indices = encoded
            codes, code_count = codes * len(dictionary) + indices, code_count * len(dictionary)
    return find_distinct_rows(pl.Series(codes)) if code_count < 2**63 else None


def _encode_objects(items: list[str]) -> tuple[Vector, Rows] | None:
    sample = items[:MIN_ENCODED_ROWS]
    if len(set(sample)) > MAX_DISTINCT_SHARE * len(sample):
        return None
    indices_by_item = {item: index for index, item in enumerate(dict.fromkeys(items))}
    indices = np.fromiter(map(indices_by_item.__getitem__, items), np.int64, len(items))
    return None if len(indices_by_item) == len(items) else (Objects([*indices_by_item]), indices)


def find_distinct_rows(series: pl.Series) -> tuple[Rows, Rows] | None:
    """Return a row of each distinct value and each row's index among those, if values repeat."""
    if len(series) < MIN_ENCODED_ROWS:
        return None
    # Sampling by hash keeps a sixteenth of the distinct values, however skewed they are.
    hashes = series.hash().to_numpy()
    sample = hashes[hashes % np.uint64(16) == 0]
    if len(np.unique(sample)) * 16 > MAX_DISTINCT_SHARE * len(series):
        return None
    if (groups := sort.group_duplicates(series)) is None:
        return None
    rows, starts = groups
    if len(starts) > (1 + MAX_DISTINCT_SHARE) / 2 * len(rows):
        return None
    indices = np.empty(len(rows), np.int64)
    indices[rows] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    return rows[starts], indices
