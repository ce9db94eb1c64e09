"""Evaluates `filters=` on the columns of a batch."""

from collections.abc import Callable
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar.series_values import convert_series
from tidemill_core.errors import InputError
from tidemill_core.formats.filters import COMPARISON_ERRORS, COMPARISONS, Condition, RowFilter
from tidemill_core.formats.rows.batches import TypedColumn, to_list
from tidemill_core.runtime.task_context import format_short_repr

type Mask = NDArray[np.bool_]

# Ints beyond this do not convert to floats exactly.
_MAX_EXACT_INTEGER = 2**53


def match_rows(
    row_filter: RowFilter, get_column: Callable[[str], TypedColumn], file_name: str
) -> Mask:
    columns = {name: get_column(name) for name in row_filter.columns}
    masks = [
        np.logical_and.reduce([_match_column(c, columns[c.column], file_name) for c in conjunction])
        for conjunction in row_filter.conjunctions
    ]
    return np.logical_or.reduce(masks)  # type: ignore[no-any-return]


def _match_column(condition: Condition, column: TypedColumn, file_name: str) -> Mask:
    def match_cell(cell: Any) -> bool:
        try:
            return condition.matches(cell)
        except COMPARISON_ERRORS as error:
            raise InputError(
                f"filters= cannot compare {format_short_repr(cell)} in the column "
                f"{condition.column!r} of {file_name} with {condition.literals[0]!r} ({error}). "
                "Give the filter a value of the column's type, or declare that type.",
                file=file_name,
            ) from None

    if isinstance(column, pl.Series):
        if (result := _match_series(condition, column)) is not None:
            return result.fill_null(condition.matches_null).to_numpy()
        if len(column) and not column.dtype.is_nested() and column.n_unique() == 1:
            return np.full(len(column), match_cell(convert_series(column.head(1))[0]))
    return np.fromiter(map(match_cell, to_list(column)), np.bool_, len(column))


def _match_series(condition: Condition, column: pl.Series) -> pl.Series | None:
    """Return null for null cells, or return None unless Polars compares as Python does."""
    literals, dtype = list(condition.literals), column.dtype
    types = set(map(type, literals))
    is_number = types <= {int, float} and all(abs(each) < _MAX_EXACT_INTEGER for each in literals)
    if dtype.is_float() and is_number:
        column, literals = column.cast(pl.Float64), list(map(float, literals))
    elif (
        dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128) and is_number and types == {int}
    ):
        column = column.cast(pl.Int64)
    elif dtype == pl.Boolean and types == {bool}:
        column, literals = column.cast(pl.Int64), list(map(int, literals))
    elif not ((dtype == pl.String and types == {str}) or (dtype == pl.Date and types == {date})):
        return None
    if condition.operator not in COMPARISONS:
        is_member = column.is_in(pl.Series(literals, dtype=column.dtype).implode())
        return is_member if condition.operator == "in" else ~is_member
    result: pl.Series = COMPARISONS[condition.operator](column, literals[0])
    # Polars orders NaN above every number.
    return result & column.is_not_nan() if dtype.is_float() else result
