"""`json.dumps` of whole vectors. Only irregular values pass through `json` itself."""

import json
import secrets
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.byte_ranges import join_row_groups
from tidemill_core.vectorizer.conversion import to_record, to_strings
from tidemill_core.vectorizer.dispatch import Result, kernel
from tidemill_core.vectorizer.purity import is_pure_type
from tidemill_core.vectorizer.vectors import (
    Constant,
    Lists,
    Numbers,
    Record,
    Strings,
    Union,
    Vector,
)

_DEFAULT_ENCODER = json.JSONEncoder()
# By `ensure_ascii`, the characters that need an escape sequence.
_ESCAPED_CHARACTERS = {True: r"[^ !#-\[\]-~]", False: r'["\\\x00-\x1f]'}
_SEPARATORS = ((", ", ": "), (",", ":"))
# Random, so that no data contains it.
_ROW_DELIMITER = secrets.token_hex(16)


@kernel(json.dumps)
def dump_rows(
    vector: Vector,
    /,
    *,
    ensure_ascii: bool = True,
    sort_keys: bool = False,
    separators: tuple[Any, ...] = _SEPARATORS[0],
) -> Result:
    if separators not in _SEPARATORS or not is_pure_type(vector.python_type):
        return None
    options: Any = {"ensure_ascii": ensure_ascii, "sort_keys": sort_keys, "separators": separators}
    try:
        return Strings(dump_vector(vector, json.JSONEncoder(**options)))
    except TypeError, ValueError, RecursionError:
        return None


def dump_vector(vector: Vector, encoder: json.JSONEncoder = _DEFAULT_ENCODER) -> pl.Series:
    """Return `encoder.encode(row)` for each row, or raise what it raises for one of them."""
    separator = encoder.item_separator
    if not isinstance(vector, Constant):
        vector = to_strings(vector) or to_record(vector) or vector
    match vector:
        case Constant(value):
            return pl.Series([encoder.encode(value)]).new_from_index(0, len(vector))
        case Numbers(array) if vector.python_type is not float:
            return pl.Series(np.ascontiguousarray(array)).cast(pl.String)
        case Strings(source, indices) if indices is not None and len(source) < len(indices):
            return dump_vector(Strings(source), encoder).gather(indices)
        case Strings(_):
            texts = concat_texts('"', vector.series, '"')
            is_escaped = vector.series.str.contains(_ESCAPED_CHARACTERS[encoder.ensure_ascii])
            if len(rows := is_escaped.arg_true()):
                escaped = list(map(encoder.encode, vector.series[rows].to_list()))
                texts = texts.scatter(rows, pl.Series(escaped, dtype=pl.String))
            return texts
        case Record(record_type, fields) if record_type in (tuple, list):
            items = [part for field in fields for part in (separator, dump_vector(field, encoder))]
            return concat_texts("[", *items[1:], "]")
        case Record(record_type, fields, names) if record_type is dict:
            members: list[pl.Series | str] = []
            for name in sorted(names) if encoder.sort_keys else names:
                label = dump_vector(Constant(name, 1), encoder).item() + encoder.key_separator
                members += separator, label, dump_vector(fields[names.index(name)], encoder)
            return concat_texts("{", *members[1:], "}")
        case Lists(container_type) if container_type in (tuple, list) and vector.lengths.any():
            texts = dump_vector(vector.flat_items, encoder)
            return concat_texts("[", join_row_groups(texts, separator, vector.lengths), "]")
        case Union():
            rows_by_part, parts = zip(*vector.split_by_type(), strict=True)
            order = np.argsort(np.concatenate(rows_by_part))
            return pl.concat([dump_vector(part, encoder) for part in parts]).gather(order)
    # Each call of `encode` has a fixed cost, so all rows share one call.
    delimited = [_ROW_DELIMITER] * (2 * len(vector) - 1)
    delimited[::2] = vector.to_objects()
    joined = encoder.encode(delimited)[1:-1]
    return pl.Series(joined.split(f'{separator}"{_ROW_DELIMITER}"{separator}'), dtype=pl.String)


def concat_texts(*parts: pl.Series | str) -> pl.Series:
    return pl.select(pl.concat_str([pl.lit(part) for part in parts])).to_series()
