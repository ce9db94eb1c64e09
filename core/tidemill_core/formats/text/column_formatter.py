"""Formats Polars columns as `value_formatter` formats their values, without Python objects."""

import io
import json
from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar import polars_conversion, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.byte_ranges import concat_rows, join_terminated
from tidemill_core.columnar.string_views import flatten_bytes
from tidemill_core.formats.text.value_formatter import format_json

# Outside this range Python uses an exponent, which each library formats differently.
_MIN_POSITIONAL_FLOAT, _MAX_POSITIONAL_FLOAT = 1e-4, 1e15
# Polars' CSV writer is faster than `concat_rows` for fields of a smaller mean size.
_MIN_LONG_FIELD_BYTES = 48
_JSON_ESCAPED = ['"', "\\", *map(chr, range(0x20))]
_JSON_ESCAPES = [json.dumps(character)[1:-1] for character in _JSON_ESCAPED]

# Part of each row's text: a literal, or a result of `format_column` that has no nulls.
type Fragment = str | pl.Series


def _flatten_union_columns(frame: pl.DataFrame, prefix: str) -> pl.Series | list[pl.Series] | None:
    """Return union columns as one column, or one per field of flat tuples, or else None."""
    if (series := union_columns.get_native_series(frame, prefix)) is not None:
        return series
    match list(union_columns.iter_variants(frame, prefix)):
        case [(variant, variant_column)] if not variant_column.has_nulls():
            nulls = pl.Series(dtype=pl.Null).clear(frame.height)
            fields = [
                union_columns.get_native_series(frame, field)
                if any(union_columns.iter_variants(frame, field))
                else nulls
                for field in union_columns.get_field_prefixes(variant, variant_column) or ()
            ]
            found = [field for field in fields if field is not None]
            if found and len(found) == len(fields):
                return found
    return None


def get_key_value_columns(
    batch: Batch,
) -> tuple[pl.Series | list[pl.Series], pl.Series | list[pl.Series]] | None:
    """Return the keys and the values as columns, or None. Tuples give a list of columns."""
    key: pl.Series | list[pl.Series] | None
    value: pl.Series | list[pl.Series] | None
    if (frames := batch.get_union_frames()) is not None:
        key = _flatten_union_columns(frames[0], union_columns.KEY)
        value = None if key is None else _flatten_union_columns(frames[1], union_columns.VALUE)
    else:
        key = _unnest_tuples(batch.get_key_series(), as_keys=True)
        value = None if key is None else _unnest_tuples(batch.get_value_series(), as_keys=False)
    return None if key is None or value is None else (key, value)


def _unnest_tuples(column: pl.Series | None, as_keys: bool) -> pl.Series | list[pl.Series] | None:
    if column is None or not polars_conversion.is_tuple_dtype(column.dtype, as_keys):
        return column
    return None if column.has_nulls() else column.struct.unnest().get_columns()


def is_all_null(columns: pl.Series | list[pl.Series]) -> bool:
    return isinstance(columns, pl.Series) and columns.null_count() == len(columns)


def is_primitive(column: pl.Series) -> bool:
    dtype = column.dtype
    return (
        dtype in (pl.String, pl.Boolean, pl.Null, pl.Date)
        or dtype.is_integer()
        or dtype.is_float()
        or isinstance(dtype, pl.Categorical | pl.Enum)
    )


def format_column(column: pl.Series) -> pl.Series:
    """Return a primitive `column` as strings or numbers that Polars writes as Python would."""
    dtype = column.dtype
    if dtype == pl.String or dtype.is_integer():
        return column
    if dtype == pl.Boolean:
        return pl.Series(["False", "True"]).gather(column.cast(pl.UInt32))
    return _format_floats(column) if dtype.is_float() else column.cast(pl.String)


def format_json_column(column: pl.Series) -> list[Fragment]:
    """Return fragments that concatenate to the JSON of each row of a primitive `column`."""
    texts = column.cast(pl.String) if column.dtype == pl.Boolean else format_column(column)
    fragments: list[Fragment] = [texts]
    if column.dtype.is_float():
        if texts.dtype == pl.String:
            fragments = [texts.replace({"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"})]
    elif not (column.dtype.is_integer() or column.dtype == pl.Boolean):
        # One scan of the joined text is much faster than a regular expression on each row.
        units = flatten_bytes(texts.drop_nulls() if texts.has_nulls() else texts)
        if ((units < ord(" ")) | (units == ord('"')) | (units == ord("\\"))).any():
            texts = texts.str.replace_many(_JSON_ESCAPED, _JSON_ESCAPES)
        fragments = ['"', texts, '"']
    if column.has_nulls():
        return [concat_fragments(fragments, len(column)).fill_null("null")]
    return fragments


def join_json_members(members: Mapping[str, Sequence[Fragment]]) -> list[Fragment]:
    """Return the fragments of JSON objects, given those of each member. There must be one."""
    fragments: list[Fragment] = []
    for name, member in members.items():
        fragments += f"{', ' if fragments else '{'}{format_json(name)}: ", *member
    return [*fragments, "}"]


def concat_fragments(fragments: Sequence[Fragment], row_count: int) -> pl.Series:
    """Return a String column, which is null in the rows where any fragment is null."""
    for fragment in fragments:
        if isinstance(fragment, str):
            fragment.encode()  # Raises for a lone surrogate, which `pl.lit` would replace.
    if not any(isinstance(fragment, pl.Series) for fragment in fragments):
        return pl.Series(["".join(map(str, fragments))]).new_from_index(0, row_count)
    if len(fragments) == 1:
        return pl.Series(fragments[0]).cast(pl.String)
    parts: list[pl.Expr] = []
    for is_literal, group in groupby(fragments, lambda fragment: isinstance(fragment, str)):
        run = list(group)
        parts += map(pl.lit, ["".join(map(str, run))] if is_literal else run)
    return pl.select(pl.format("{}" * len(parts), *parts).alias("")).to_series()


def is_positional(floats: NDArray[np.float64]) -> NDArray[np.bool_]:
    magnitudes = np.abs(floats)
    mask: NDArray[np.bool_] = (magnitudes >= _MIN_POSITIONAL_FLOAT) & (
        magnitudes < _MAX_POSITIONAL_FLOAT
    )
    mask[magnitudes == 0] = True
    return mask


def _format_floats(column: pl.Series) -> pl.Series:
    column = column.cast(pl.Float64)
    mask = is_positional((column.fill_null(0.0) if column.has_nulls() else column).to_numpy())
    if not len(exponent_indices := np.flatnonzero(~mask)):
        return column
    texts = list(map(repr, column.gather(exponent_indices).to_list()))
    return column.cast(pl.String).scatter(exponent_indices, texts)


def count_lines(data: bytes) -> int:
    """Return the number of LF bytes in `data`. Ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _to_texts(column: pl.Series) -> pl.Series:
    texts = column.cast(pl.String)
    return texts.fill_null("") if texts.has_nulls() else texts


def join_lines(columns: Sequence[pl.Series], separator: str, quote: str | None = None) -> bytes:
    """Return the rows as UTF-8 lines, with nulls as empty fields.

    `quote` encloses each string that is empty, or has a line break, `separator` or `quote`.
    """
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    if quote is None and frame.width == 1:
        return join_terminated(_to_texts(columns[0]), "\n")
    has_long_fields = frame.estimated_size() > _MIN_LONG_FIELD_BYTES * frame.width * frame.height
    if quote is None and (has_long_fields or len(separator.encode()) != 1):
        parts = [part for column in columns for part in (separator.encode(), _to_texts(column))]
        return concat_rows(*parts[1:], b"\n").tobytes()
    written = io.BytesIO()
    frame.write_csv(
        written,
        include_header=False,
        separator=separator,
        quote_char=quote or '"',
        quote_style="necessary" if quote else "never",
    )
    return written.getvalue()
