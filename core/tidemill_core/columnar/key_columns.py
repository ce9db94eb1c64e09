"""The columnar layout of keys, and the vectorized form of `key_encoding`.

A key frame has the sort keys in the column "order", and the keys as union columns under "k". A
string is normally its own sort key, so a frame of only strings omits the union columns. If there is
a column "group", it is the grouping key, which determines the partition and the reducer call. A
raw key frame has only the union columns, as its sort keys have yet to be encoded.
"""

import pickle
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar import encoder, frame_ops, key_encoding, union_columns
from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.columnar.sort import Indices, sort_ints, sort_rows
from tidemill_core.columnar.text_scalars import TEXT_CODECS_BY_TYPE
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.errors import ContractError

SORT_KEY_COLUMN = "order"
GROUPING_KEY_COLUMN = "group"

type BytesOperand = pl.Series | bytes


def add_sort_key(encoded: pl.DataFrame) -> pl.DataFrame:
    """Return the key frame for the raw key frame `encoded`."""
    if SORT_KEY_COLUMN in (compact := to_compact_keys(encoded)).columns:
        return compact
    variant_sort_keys = [
        _encode_top_level_variant(encoded, *variant)
        for variant in union_columns.iter_variants(encoded, KEY)
    ]
    return encoded.hstack(
        [_coalesce_sort_keys(variant_sort_keys, b"", encoded.height).alias(SORT_KEY_COLUMN)]
    )


def ensure_sort_key(keys: pl.DataFrame) -> pl.DataFrame:
    return keys if SORT_KEY_COLUMN in keys.columns else add_sort_key(keys)


def to_compact_keys(keys: pl.DataFrame) -> pl.DataFrame:
    """Return `keys` as sort keys alone if they are raw strings that allow it, or else unchanged."""
    texts = None if SORT_KEY_COLUMN in keys.columns else union_columns.get_native_series(keys, KEY)
    if texts is not None and texts.dtype == pl.String and not texts.has_nulls():
        sort_keys = texts.cast(pl.Binary).alias(SORT_KEY_COLUMN)
        if not _needs_prefix(sort_keys).any():
            return sort_keys.to_frame()
    return keys


def _encode_top_level_variant(frame: pl.DataFrame, tag: str, column: pl.Series) -> pl.Series:
    if tag == union_columns.PICKLE:
        return _map_distinct_rows(
            column, lambda row: key_encoding.encode_sort_key(pickle.loads(row))
        )
    if tag != "str":
        return _encode_variant(frame, tag, column)
    raw = column.cast(pl.Binary)
    return concat_bytes(b"\0", raw).zip_with(_needs_prefix(raw).fill_null(False), raw)


def _needs_prefix(texts: pl.Series) -> pl.Series:
    """Return a mask of the `texts` that are empty or start with NUL, and so collide with None."""
    return texts < pl.Series([b"\1"])


def expand_key_columns(keys: pl.DataFrame) -> pl.DataFrame:
    """Return `keys` with union columns, which a frame of only strings omits."""
    if KEY in keys.columns:
        return keys
    return keys.hstack(encoder.encode_series(keys.get_column(SORT_KEY_COLUMN).cast(pl.String), KEY))


def decode_keys(keys: pl.DataFrame) -> list[Any]:
    return union_columns.decode_objects(expand_key_columns(keys), KEY)


def concat_keys(frames: Sequence[pl.DataFrame], rechunk: bool = True) -> pl.DataFrame:
    if any(SORT_KEY_COLUMN in frame.columns for frame in frames):
        frames = list(map(ensure_sort_key, frames))
    if any(KEY in frame.columns for frame in frames):
        frames = [expand_key_columns(frame) for frame in frames]
    return frame_ops.concat_frames(frames, rechunk)


def argsort_keys(keys: pl.DataFrame) -> tuple[Indices, Indices]:
    """Return the stable order of `keys`, and the offset in it of each run of equal keys."""
    return sort_ints(_get_integer_keys(keys)) or sort_rows(keys.get_column(SORT_KEY_COLUMN))


def _get_integer_keys(keys: pl.DataFrame) -> NDArray[np.int64] | None:
    """Return the keys as an array if all are ints in the default ascending ordering, or None."""
    if GROUPING_KEY_COLUMN in keys.columns or f"{KEY}.int" not in keys.columns:
        return None
    column = keys.get_column(f"{KEY}.int")
    is_ascending = not column.has_nulls() and keys.get_column(SORT_KEY_COLUMN)[0].startswith(
        key_encoding.NUMBER
    )
    return column.to_numpy() if is_ascending else None


def get_grouping_keys(keys: pl.DataFrame) -> pl.Series:
    return keys.get_column(
        GROUPING_KEY_COLUMN if GROUPING_KEY_COLUMN in keys.columns else SORT_KEY_COLUMN
    )


def encode_nested_sort_keys(frame: pl.DataFrame, prefix: str) -> pl.Series:
    """Return `encode_nested_sort_key` of each row under `prefix`, computed column-wise."""
    variant_sort_keys = [
        _encode_variant(frame, *variant) for variant in union_columns.iter_variants(frame, prefix)
    ]
    return _coalesce_sort_keys(variant_sort_keys, key_encoding.NONE, frame.height)


def encode_value_sort_keys(values: pl.DataFrame, error_prefix: str) -> pl.Series:
    """Return sort keys for `values`. `error_prefix` explains why they must be valid keys."""
    try:
        return encode_nested_sort_keys(values, VALUE)
    except ContractError as error:
        raise ContractError(f"{error_prefix} {error}") from None


def _coalesce_sort_keys(
    variant_sort_keys: list[pl.Series], none_sort_key: bytes, row_count: int
) -> pl.Series:
    sort_keys = (
        variant_sort_keys[0] if variant_sort_keys else pl.Series(dtype=pl.Binary).clear(row_count)
    )
    for other in [*variant_sort_keys[1:], pl.Series([none_sort_key])]:
        if sort_keys.has_nulls():
            sort_keys = sort_keys.zip_with(sort_keys.is_not_null(), other)
    return sort_keys


def concat_bytes(*parts: BytesOperand) -> pl.Series:
    """Concatenate `parts` row by row. A null in any part gives a null."""
    columns: list[pl.Series] = []
    for is_constant, run in groupby(parts, lambda part: isinstance(part, bytes)):
        operands: list[Any] = list(run)
        columns += [pl.Series([b"".join(operands)])] if is_constant else operands
    # Fold from the right, so that a long constant prefix is copied only once.
    return reduce(lambda rest, column: column + rest, reversed(columns))


def invert_bytes(sort_keys: pl.Series) -> pl.Series:
    """Return bytes that sort in reverse order. No row may be null or another's prefix."""
    rows = ByteRanges.from_column(sort_keys)
    return rows.translate_bytes(key_encoding.INVERSION_TABLE).to_column()


def _encode_variant(frame: pl.DataFrame, tag: str, column: pl.Series) -> pl.Series:
    sort_keys = concat_bytes(*_get_variant_operands(frame, tag, column))
    if len(sort_keys) != frame.height:
        sort_keys = sort_keys.new_from_index(0, frame.height)
    return sort_keys.set(column.is_null(), None) if column.has_nulls() else sort_keys


def _get_variant_operands(frame: pl.DataFrame, tag: str, column: pl.Series) -> list[BytesOperand]:
    """Return the operands of `concat_bytes` that form the sort keys of one variant."""
    if tag == "str":
        if _has_escaped_characters(column):
            column = column.str.replace_many(["\0", "\1"], ["\1\1", "\1\2"])
        return [key_encoding.STR, column.cast(pl.Binary), key_encoding.END]
    if tag in ("int", "float", "bool"):
        return [_encode_numbers(column.fill_null(0 if tag != "bool" else False))]
    if tag == "date":
        return [key_encoding.DATE, to_binary_column(column.fill_null(0).to_numpy().astype(">u4"))]
    if (micros := get_microseconds(tag, column)) is not None:
        fields_by_row = np.zeros(len(micros), [("microseconds", ">i8"), ("nanoseconds", ">u2")])
        fields_by_row["microseconds"] = micros ^ np.int64(-key_encoding.SIGN_BIT)
        awareness = key_encoding.NAIVE if tag == "datetime" else key_encoding.AWARE
        return [key_encoding.DATETIME + awareness, to_binary_column(fields_by_row)]
    if (fields := union_columns.get_field_prefixes(tag, column)) is not None:
        inner = [part for field in fields for part in _get_field_operands(frame, field)]
        return [key_encoding.TUPLE, *inner, key_encoding.END]
    if (serialized_schema := union_columns.get_serialized_schema(tag)) is not None:
        if (schema_prefix := key_encoding.encode_schema_prefix(serialized_schema)) is None:
            # This record type is not a valid key. The scalar encoder raises the error.
            key_encoding.encode_nested_sort_key(
                union_columns.decode_objects(frame.filter(column), column.name.rpartition(".")[0])[
                    0
                ]
            )
        return [schema_prefix or b"", *_get_field_operands(frame, column.name)]
    if (deserialize := union_columns.DESERIALIZER_BY_TAG.get(tag)) is not None:
        return [
            _map_distinct_rows(
                column, lambda row: key_encoding.encode_nested_sort_key(deserialize(row))
            )
        ]
    return [_map_distinct_rows(column, key_encoding.encode_nested_sort_key)]


def get_microseconds(tag: str, column: pl.Series) -> NDArray[np.int64] | None:
    """Return the time since 1970 of each row if the variant has datetimes. A null gives 0."""
    if tag == TEXT_CODECS_BY_TYPE[datetime].tag:
        column = column.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", cache=False)
    elif tag != "datetime":
        return None
    return column.to_physical().fill_null(0).to_numpy()


def _has_escaped_characters(texts: pl.Series) -> bool:
    # One search of the joined text takes half as long as a search of each row.
    joined = texts.str.join("").cast(pl.Binary)[0]
    return b"\0" in joined or b"\1" in joined


def _get_field_operands(frame: pl.DataFrame, prefix: str) -> list[BytesOperand]:
    match list(union_columns.iter_variants(frame, prefix)):
        case [(tag, column)] if not column.has_nulls():
            return _get_variant_operands(frame, tag, column)
    return [encode_nested_sort_keys(frame, prefix)]


def _map_distinct_rows(column: pl.Series, encode_row: Callable[[bytes], bytes]) -> pl.Series:
    rows = column.to_list()
    sort_key_by_row = {row: encode_row(row) for row in set(rows) - {None}}
    return pl.Series(list(map(sort_key_by_row.get, rows)), dtype=pl.Binary)


def _encode_numbers(column: pl.Series) -> pl.Series:
    numbers = column.to_numpy()
    with np.errstate(invalid="ignore"):
        nearest = numbers.astype(np.float64) + 0.0
    nearest[np.isnan(nearest)] = np.nan
    bits = nearest.view(np.int64)
    fields = np.empty(len(numbers), [("tag", "S1"), ("nearest", ">i8"), ("rest", ">u2")])
    fields["tag"] = key_encoding.NUMBER
    fields["nearest"] = bits ^ ((bits >> 63) | np.int64(-key_encoding.SIGN_BIT))
    fields["rest"] = key_encoding.REMAINDER_BIAS
    if column.dtype == pl.Int64 and np.abs(nearest).max(initial=0) >= 2**53:
        # Subtract two halves, because the float nearest to a large int can overflow int64.
        half = (nearest / 2).astype(np.int64)
        remainders = np.where(np.abs(nearest) < 2**53, 0, numbers - half - half)
        fields["rest"] = key_encoding.REMAINDER_BIAS + remainders
    return to_binary_column(fields)


def to_binary_column(array: NDArray[Any]) -> pl.Series:
    rows = pl.Series(array.view(np.uint8)).reshape((len(array), array.itemsize))
    return rows.cast(pl.List(pl.UInt8)).cast(pl.Binary)
