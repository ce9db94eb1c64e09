"""Batches of rows that are stored by column."""

import re
from collections.abc import Callable
from datetime import date, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.columnar.series_values import convert_series
from tidemill_core.columnar.union_columns import DTYPE_BY_TYPE
from tidemill_core.errors import InputError
from tidemill_core.formats.rows.schema import Field
from tidemill_core.formats.text.line_splitter import Offsets
from tidemill_core.formats.text.reader import InputBatch
from tidemill_core.vectorizer.columns import VectorSource, from_series
from tidemill_core.vectorizer.conversion import from_objects
from tidemill_core.vectorizer.vectors import Record, Vector

type Column = pl.Series | list[Any]
# A column that has been converted to the type of its field.
type TypedColumn = Column | Vector

# The sentinel for a missing field, which is distinct from null.
ABSENT = object()
DTYPE_BY_FIELD_TYPE: dict[Any, type[pl.DataType]] = {
    **DTYPE_BY_TYPE,
    date: pl.Date,
    datetime: pl.Datetime,
}


def to_list(column: TypedColumn) -> list[Any]:
    if isinstance(column, list):
        return column
    if isinstance(column, Vector):
        return list(column.to_objects())
    if column.dtype in (pl.Int64, pl.Float64) and not column.has_nulls():
        return column.to_numpy().tolist()  # type: ignore[no-any-return]
    try:
        return convert_series(column)
    except (ValueError, OverflowError, pl.exceptions.PanicException) as error:
        if not re.search("Date|Duration", str(column.dtype)):
            raise
        raise InputError(
            "A column has a date outside the years 1 to 9999, which Python cannot represent. "
            "Exclude it with columns=, or process it in a batch function."
        ) from error


def to_series(name: str, column: TypedColumn, value_type: Any = None) -> pl.Series:
    if isinstance(column, pl.Series):
        return column.alias(name)
    column = to_list(column)
    if all(item is None for item in column):
        return pl.Series(name, column, DTYPE_BY_FIELD_TYPE.get(value_type, pl.Null))
    if (series := build_primitive_series(column)) is not None:
        return series.alias(name)
    # Polars would convert mixed types silently, whereas this rejects lossy conversions.
    from tidemill_core.formats.rows.arrow_conversion import build_polars_array

    return pl.Series(name, build_polars_array(name, column))


@lru_cache(maxsize=64)
def compile_row_factory(
    names: tuple[str, ...], row_class: type | None = None
) -> Callable[..., Any]:
    """Return a function from field values to a row. It is three times as fast as `dict(zip)`."""
    # A dataclass's names are identifiers. A file's names never enter the source.
    scope: dict[str, Any] = {f"name{index}": name for index, name in enumerate(names)}
    parameters = ", ".join(f"field{index}" for index in range(len(names)))
    if row_class is None:
        body = "{" + ", ".join(f"name{i}: field{i}" for i in range(len(names))) + "}"
    else:
        body = "make(" + ", ".join(f"{name}=field{i}" for i, name in enumerate(names)) + ")"
    return eval(f"lambda {parameters}: {body}", {**scope, "make": row_class})  # type: ignore[no-any-return]


class PositionedBatch(InputBatch):
    def __init__(self, positions: Offsets) -> None:
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    def get_position(self, index: int) -> int:
        return int(self._positions[index])

    def keys(self) -> list[int]:
        return self._positions.tolist()  # type: ignore[no-any-return]

    def get_key_series(self) -> pl.Series:
        return pl.Series(self._positions)


def to_vector(column: TypedColumn) -> Vector:
    if isinstance(column, list):
        return from_objects(column)
    if isinstance(column, Vector):
        return column
    if (vector := from_series(column)) is not None:
        return vector
    if column.dtype == pl.Date and not column.has_nulls():
        days, indices = np.unique(column.to_physical().to_numpy(), return_inverse=True)
        return from_objects(to_list(pl.Series(days).cast(pl.Date))).take(indices)
    return from_objects(to_list(column))


class RowBatch(PositionedBatch, VectorSource):
    """Rows by column. `objects` has the instances of `row_class` if they were built eagerly."""

    def __init__(
        self,
        positions: Offsets,
        columns: dict[Field, TypedColumn],
        row_class: type | None = None,
        objects: list[Any] | None = None,
    ) -> None:
        super().__init__(positions)
        self._columns = columns
        self._names = tuple(field.name for field in columns)
        self._row_class = row_class
        self._objects = objects

    def values(self) -> list[Any]:
        if self._objects is not None:
            return self._objects
        make_row = compile_row_factory(self._names, self._row_class)
        return list(map(make_row, *map(to_list, self._columns.values()), strict=True))

    def get_value_vector(self, field_names: tuple[str, ...]) -> Vector:
        if self._objects is not None or not self._columns:
            return from_objects(self.values())
        fields = tuple(map(to_vector, self._columns.values()))
        return Record(self._row_class or dict, fields, self._names)

    def get_value_series(self) -> pl.Series | None:
        if not self._row_class and all(isinstance(c, pl.Series) for c in self._columns.values()):
            return self.to_frame().to_struct()
        return None

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame([to_series(f.name, c, f.value_type) for f, c in self._columns.items()])
