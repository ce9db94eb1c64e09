"""Converts one column to the declared type of its field."""

import json
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import EnumType
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.errors import ContractError
from tidemill_core.formats.rows.batches import (
    ABSENT,
    DTYPE_BY_FIELD_TYPE,
    Column,
    TypedColumn,
    to_list,
    to_vector,
)
from tidemill_core.formats.rows.schema import Field
from tidemill_core.formats.rows.value_parser import NULL_TOKENS, ParseOptions
from tidemill_core.runtime.task_context import format_short_repr
from tidemill_core.vectorizer.conversion import Part, from_objects, merge_parts
from tidemill_core.vectorizer.decimals import parse_decimals
from tidemill_core.vectorizer.time_text import ISO_PATTERN, parse_times, translate_format
from tidemill_core.vectorizer.vectors import Strings

# With fewer cells, the fixed cost of Polars exceeds the benefit.
_MIN_SERIES_CELLS = 256


def convert_column(
    field: Field, column: Column, parse_options: ParseOptions, problems: dict[int, str]
) -> TypedColumn:
    """Return the typed column. Add the first error of each row to `problems`, by its index."""
    if isinstance(column, pl.Series):
        if field.value_type is None or _has_declared_type(field, column):
            is_nulled = _is_empty_string_null(field, parse_options)
            return column.replace("", None) if is_nulled else column
        if column.dtype == pl.String and len(column) and _has_shareable_values(field):
            return _parse_strings(field, column, parse_options, problems)
    items = to_list(column)
    types = set(map(type, items))
    if field.value_type is None and object not in types:
        return items
    if types == {field.value_type} and not _is_empty_string_null(field, parse_options):
        return items
    is_parsed = types == {str} and len(items) >= _MIN_SERIES_CELLS and _has_shareable_values(field)
    if is_parsed and (series := build_primitive_series(items, str)) is not None:
        return convert_column(field, series, parse_options, problems)
    values, problems_by_index = _convert_cells(field, items, parse_options)
    for index, problem in problems_by_index.items():
        problems.setdefault(index, problem)
    return values


def _has_declared_type(field: Field, column: pl.Series) -> bool:
    has_dtype = column.dtype == DTYPE_BY_FIELD_TYPE.get(field.value_type) or (
        field.value_type is int and column.dtype.is_integer()
    )
    return has_dtype and (field.is_nullable or not column.has_nulls())


def _has_shareable_values(field: Field) -> bool:
    """Whether cells with equal text may share one value."""
    return _is_scalar(field.value_type) or isinstance(field.value_type, EnumType)


def _convert_cells(
    field: Field, items: list[Any], parse_options: ParseOptions
) -> tuple[list[Any], dict[int, str]]:
    """Return the values, and the errors by index. A cell that has an error gives None."""
    convert = _make_cell_converter(field, parse_options)
    values, problems = [], {}
    for index, item in enumerate(items):
        try:
            values.append(convert(item))
        except ValueError as error:
            display_value = "" if item is ABSENT or item == "" else f" ({format_short_repr(item)})"
            problems[index] = f"{field.name!r}{display_value} {error}"
            values.append(None)
    return values, problems


def _parse_strings(
    field: Field, column: pl.Series, parse_options: ParseOptions, problems: dict[int, str]
) -> TypedColumn:
    """Parse the canonical cells together, and each distinct text of the others in Python."""
    if (typed := _cast_strings(field.value_type, column, parse_options)) is None:
        parts = _parse_to_vectors(field.value_type, column.fill_null(""), parse_options)
    elif not typed.has_nulls() or (
        field.is_nullable and typed.null_count() == (column.fill_null("") == "").sum()
    ):
        return typed
    else:
        parts = [(np.flatnonzero(typed.is_not_null().to_numpy()), to_vector(typed.drop_nulls()))]
    is_unparsed = np.ones(len(column), bool)
    for parsed_rows, _ in parts:
        is_unparsed[parsed_rows] = False
    rows = np.flatnonzero(is_unparsed)
    texts, indices = column.gather(rows).to_list(), np.arange(len(rows))
    # A default factory may return another value each time.
    if field.default is None or field.is_nullable:
        indices_by_text = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        indices = np.fromiter(map(indices_by_text.__getitem__, texts), np.int64, len(texts))
        texts = list(indices_by_text)
    values, problems_by_index = _convert_cells(field, texts, parse_options)
    is_invalid = np.isin(indices, list(problems_by_index))
    for row, index in zip(rows[is_invalid].tolist(), indices[is_invalid].tolist(), strict=True):
        problems.setdefault(row, problems_by_index[index])
    return merge_parts([*parts, (rows, from_objects(values).take(indices))], len(column))


def _cast_strings(
    value_type: Any, column: pl.Series, parse_options: ParseOptions
) -> pl.Series | None:
    """Return `column` as Polars parses it, with nulls in the cells that it rejects, or None."""
    if value_type is int:
        return column.cast(pl.Int64, strict=False)
    if value_type is float and parse_options.decimal == ",":
        return column.str.replace_many([",", "."], [".", ","]).cast(pl.Float64, strict=False)
    if value_type is float and _is_point_decimal(parse_options):
        return column.cast(pl.Float64, strict=False)
    if value_type is date and parse_options.date_format is None:
        is_iso = column.str.contains(r"^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}$")
        return column.set(~is_iso.fill_null(False), None).str.to_date("%F", strict=False)
    return None


def _parse_to_vectors(
    value_type: Any, column: pl.Series, parse_options: ParseOptions
) -> list[Part]:
    """Return the cells that the vectorizer's parsers accept."""
    if value_type is datetime:
        date_format = parse_options.date_format
        pattern = ISO_PATTERN if date_format is None else translate_format(date_format)
        return parse_times(Strings(column), pattern) if pattern else []
    if value_type is Decimal and _is_point_decimal(parse_options):
        decimals, is_exact = parse_decimals(column)
        return [(rows := np.flatnonzero(is_exact), decimals.take(rows))]
    return []


def _is_empty_string_null(field: Field, parse_options: ParseOptions) -> bool:
    return field.value_type is str and field.is_optional and parse_options.empty_is_none


def _is_scalar(value_type: Any) -> bool:
    return value_type in DTYPE_BY_FIELD_TYPE or value_type is Decimal


def _is_point_decimal(parse_options: ParseOptions) -> bool:
    mark = parse_options.decimal
    return mark == "." or (mark is None and not parse_options.is_point_ambiguous)


def _make_cell_converter(field: Field, parse_options: ParseOptions) -> Callable[[Any], Any]:
    value_type = field.value_type
    is_nested = bool(typing.get_origin(value_type)) or value_type in (list, dict, set, tuple)
    is_nested = is_nested or is_dataclass(value_type)
    parse = None if is_nested else parse_options.get_parser(value_type)

    def convert(item: Any) -> Any:
        if type(item) is str and value_type is not None:
            if value_type is str:
                return item if item or not _is_empty_string_null(field, parse_options) else None
            text = item.strip()
            if text and (text.lower() not in NULL_TOKENS or not _is_scalar(value_type)):
                return _parse_nested(text, value_type) if parse is None else parse(text)
            item = None
        if item is not None and item is not ABSENT:
            return (
                item
                if value_type is None or type(item) is value_type
                else _coerce_value(item, value_type)
            )
        if field.default is not None and (item is ABSENT or not field.is_nullable):
            return field.default()
        if field.is_nullable:
            return None
        raise ValueError("has no value: give the field a default, or add `| None` to its type")

    return convert


def _parse_nested(text: str, value_type: Any) -> Any:
    """Return `text` as a `value_type`. The writers format a list or a dict as JSON."""
    with suppress(ValueError, RecursionError):
        if text.startswith(("[", "{")):
            return _coerce_value(json.loads(text), value_type)
    return _coerce_value(text, value_type)


def _coerce_value(item: Any, value_type: Any) -> Any:
    import msgspec

    if value_type is str and type(item) is int:
        return str(item)
    if value_type is float and type(item) is Decimal:
        return float(item)
    if not isinstance(value_type, type) and not typing.get_origin(value_type):
        return ParseOptions().get_parser(value_type)(item)
    try:
        return msgspec.convert(item, value_type, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"has the wrong type ({error})") from None
    except TypeError as error:
        raise ContractError(f"Rows cannot be loaded into the type {value_type}: {error}") from None
