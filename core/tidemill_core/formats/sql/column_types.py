"""Infers the type of each output column, and converts its values for a staging table."""

from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import polars as pl

from tidemill_core.columnar.series_builder import get_item_types
from tidemill_core.errors import ContractError
from tidemill_core.formats.rows.arrow_conversion import to_arrow_compatible
from tidemill_core.formats.rows.batches import Column, to_list
from tidemill_core.formats.text.value_formatter import to_json_compatible


class ColumnType(StrEnum):
    """The values are PostgreSQL's names."""

    NULL = "unknown"
    BOOLEAN = "boolean"
    INTEGER = "bigint"
    FLOAT = "double precision"
    DECIMAL = "numeric"
    TEXT = "text"
    BINARY = "bytea"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    ZONED_TIMESTAMP = "timestamptz"
    INTERVAL = "interval"
    UUID = "uuid"
    JSON = "jsonb"


class JsonText(str):
    """A list or a dict, encoded."""


TYPE_BY_CLASS: dict[Any, ColumnType] = {
    bool: ColumnType.BOOLEAN,
    int: ColumnType.INTEGER,
    float: ColumnType.FLOAT,
    Decimal: ColumnType.DECIMAL,
    str: ColumnType.TEXT,
    bytes: ColumnType.BINARY,
    date: ColumnType.DATE,
    time: ColumnType.TIME,
    datetime: ColumnType.TIMESTAMP,
    timedelta: ColumnType.INTERVAL,
    UUID: ColumnType.UUID,
    JsonText: ColumnType.JSON,
}
CELL_CLASSES = frozenset({*TYPE_BY_CLASS, NoneType})
DTYPE_BY_COLUMN_TYPE: dict[ColumnType, Any] = {
    ColumnType.BOOLEAN: pl.Boolean,
    ColumnType.INTEGER: pl.Int64,
    ColumnType.FLOAT: pl.Float64,
    ColumnType.TEXT: pl.String,
    ColumnType.BINARY: pl.Binary,
    ColumnType.DATE: pl.Date,
    ColumnType.TIMESTAMP: pl.Datetime("us"),
    ColumnType.ZONED_TIMESTAMP: pl.Datetime("us", "UTC"),
}
_TYPE_BY_DTYPE: dict[Any, ColumnType] = {
    **{dtype: column_type for column_type, dtype in DTYPE_BY_COLUMN_TYPE.items()},
    **dict.fromkeys([pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt32], ColumnType.INTEGER),
    pl.Float32: ColumnType.FLOAT,
}
_JSON_TYPES = {ColumnType[name] for name in ("JSON", "TEXT", "INTEGER", "FLOAT", "BOOLEAN")}
_INT64_RANGE = range(-(2**63), 2**63)
_json_encoder = msgspec.json.Encoder(enc_hook=to_json_compatible, decimal_format="number")


def to_cell(item: Any) -> Any:
    """Return `item` as an immutable instance of one of `CELL_CLASSES`."""
    if type(item) in CELL_CLASSES:
        return item
    try:
        if type(item) not in (dict, list, tuple):
            item = to_arrow_compatible(item)
        if isinstance(item, dict | list | tuple):
            return JsonText(_json_encoder.encode(item).decode())
    except (TypeError, ValueError, RecursionError) as error:
        raise ContractError(f"A {type(item).__name__} cannot be stored as JSON: {error}") from None
    return item if type(item) in CELL_CLASSES else item.truncate_nanoseconds()


def unify_types(name: str, column_types: Iterable[ColumnType]) -> ColumnType:
    """Return the type that holds all of `column_types`, which the column `name` has."""
    distinct = set(column_types) - {ColumnType.NULL}
    if len(distinct) <= 1:
        return next(iter(distinct), ColumnType.NULL)
    for number_type in (ColumnType.FLOAT, ColumnType.DECIMAL):
        if distinct == {ColumnType.INTEGER, number_type}:
            return number_type
    if ColumnType.JSON in distinct and distinct <= _JSON_TYPES:
        return ColumnType.JSON
    alternative = f", or store JSON with types={{{name!r}: dict}}" * (distinct <= _JSON_TYPES)
    raise ContractError(
        f"The column {name!r} mixes {' and '.join(sorted(distinct))}. Emit values of one "
        f"type{alternative}."
    )


def infer_type(name: str, column: Column, known_type: ColumnType) -> tuple[ColumnType, Column]:
    """Widen `known_type` for `column`, and return its values as a primitive Series or as cells."""
    if isinstance(column, pl.Series):
        if column.null_count() == len(column):
            return known_type, [None] * len(column)
        if column_type := _TYPE_BY_DTYPE.get(column.dtype):
            return unify_types(name, [known_type, column_type]), column
    cells = to_list(column)
    if not (classes := get_item_types(cells)) <= CELL_CLASSES:
        classes = get_item_types(cells := list(map(to_cell, cells)))
    column_types = {TYPE_BY_CLASS[each] for each in classes - {datetime}}
    if int in classes and not all(cell in _INT64_RANGE for cell in cells if type(cell) is int):
        column_types.add(ColumnType.DECIMAL)
    if datetime in classes:
        column_types |= {
            ColumnType.TIMESTAMP if cell.utcoffset() is None else ColumnType.ZONED_TIMESTAMP
            for cell in cells
            if type(cell) is datetime
        }
    if time in classes and any(type(cell) is time and cell.tzinfo for cell in cells):
        raise ContractError(f"The column {name!r} has a time with a zone. Emit a datetime.")
    return unify_types(name, [known_type, *column_types]), cells


def map_cells(function: Callable[[Any], Any], column: Column) -> list[Any]:
    return [None if cell is None else function(cell) for cell in to_list(column)]


def format_json(cell: Any) -> str:
    return str(cell) if type(cell) is JsonText else _json_encoder.encode(cell).decode()
