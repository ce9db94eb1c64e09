"""Converts the columns that a row format has read to typed rows, and rejects invalid rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.filters import RowFilter
from tidemill_core.formats.partitions import parse_value
from tidemill_core.formats.rows.batches import (
    ABSENT,
    DTYPE_BY_FIELD_TYPE,
    Column,
    RowBatch,
    TypedColumn,
    compile_row_factory,
    to_list,
)
from tidemill_core.formats.rows.column_parser import convert_column
from tidemill_core.formats.rows.row_filter import match_rows
from tidemill_core.formats.rows.schema import Field
from tidemill_core.formats.rows.value_parser import ParseOptions
from tidemill_core.formats.text.line_splitter import Offsets
from tidemill_core.vectorizer.purity import get_record_fields
from tidemill_core.vectorizer.vectors import Vector

_DTYPE_BY_TYPE_NAME = {each.__name__: dtype for each, dtype in DTYPE_BY_FIELD_TYPE.items()}


@dataclass(frozen=True)
class RowConverter:
    """Converts the columns of one file to typed rows, and rejects the invalid rows."""

    split: FileSplit
    row_class: type | None
    parse_options_by_name: Mapping[str, ParseOptions]
    row_filter: RowFilter | None = None

    def convert(
        self,
        positions: Offsets,
        columns: dict[Field, Column],
        describe_location: Callable[[int], str],
    ) -> Iterator[RowBatch]:
        """Yield the valid rows. `describe_location` maps a row's index to text such as "line 7"."""
        columns = {field: _fill_partition_value(field, c) for field, c in columns.items()}
        if self.row_filter is None:
            return self._convert_rows(positions, columns, describe_location)
        indices = self._find_matching_rows(self.row_filter, columns)
        columns = {
            field: column if len(indices) == len(positions) else _gather_items(column, indices)
            for field, column in columns.items()
            if not field.is_filter_only
        }
        if not len(indices):
            return iter(())
        return self._convert_rows(
            positions[indices], columns, lambda index: describe_location(int(indices[index]))
        )

    def _find_matching_rows(self, row_filter: RowFilter, columns: dict[Field, Column]) -> Offsets:
        """Return their indices, and those of rows whose filtered columns must be rejected."""
        problems: dict[int, str] = {}
        fields = {field.name: field for field in columns}
        mask = match_rows(
            row_filter,
            lambda name: self._convert_column(fields[name], columns[fields[name]], problems),
            self.split.name,
        )
        mask[list(problems)] = True
        return np.flatnonzero(mask)

    def _convert_rows(
        self,
        positions: Offsets,
        columns: dict[Field, Column],
        describe_location: Callable[[int], str],
    ) -> Iterator[RowBatch]:
        problems: dict[int, str] = {}
        typed = {
            field: self._convert_column(field, column, problems)
            for field, column in columns.items()
        }
        # A constructor that only stores its arguments cannot reject a row, so it can run later.
        names = tuple(field.name for field in typed)
        is_lazy = self.row_class is None or get_record_fields(self.row_class) == names
        objects = None if is_lazy else self._build_objects(typed, problems)
        if problems:
            raw = {field.name: to_list(column) for field, column in columns.items()}
            for index, problem in sorted(problems.items()):
                row = {name: c[index] for name, c in raw.items() if c[index] is not ABSENT}
                reject_row(
                    self.split, describe_location(index), int(positions[index]), problem, row
                )
            valid_indices = np.setdiff1d(np.arange(len(positions)), list(problems)).tolist()
            positions = positions[valid_indices]
            typed = {field: _gather_items(column, valid_indices) for field, column in typed.items()}
            objects = objects and [objects[index] for index in valid_indices]
        if len(positions):
            yield RowBatch(positions, typed, self.row_class, objects)

    def _build_objects(
        self, typed: dict[Field, TypedColumn], problems: dict[int, str]
    ) -> list[Any]:
        make_row = compile_row_factory(tuple(field.name for field in typed), self.row_class)
        lists = list(map(to_list, typed.values()))
        if not problems and not hasattr(self.row_class, "__post_init__"):
            return list(map(make_row, *lists, strict=True))
        objects = []
        for index, row in enumerate(zip(*lists, strict=True)):
            try:
                objects.append(None if index in problems else make_row(*row))
            except ValueError as error:
                problems[index] = f"the row was rejected by its dataclass ({error})"
                objects.append(None)
        return objects

    def _convert_column(
        self, field: Field, column: Column, problems: dict[int, str]
    ) -> TypedColumn:
        parse_options = self.parse_options_by_name.get(field.name) or ParseOptions()
        return convert_column(field, column, parse_options, problems)


def reject_row(
    split: FileSplit, location: str, position: int, problem: str, record: object
) -> None:
    message = f"{split.name}, {location}: {problem}."
    split.reject(InputError(message, file=split.name, position=position, record=record))


def _fill_partition_value(field: Field, column: Column) -> Column:
    if field.partition_value is None or not isinstance(column, list):
        return column
    text, type_name = field.partition_value
    if field.value_type is not None and getattr(field.value_type, "__name__", "") != type_name:
        type_name = "str"  # The declared type parses the text.
    value = parse_value(text, type_name)
    if column.count(ABSENT) < len(column):
        return [value if item is ABSENT else item for item in column]
    dtype = _DTYPE_BY_TYPE_NAME[type_name] if value is None else None
    return pl.Series([value], dtype=dtype).new_from_index(0, len(column))


def _gather_items(column: TypedColumn, indices: list[int] | Offsets) -> Any:
    if isinstance(column, Vector):
        return column.take(np.array(indices, np.int64))
    return [column[i] for i in indices] if isinstance(column, list) else column.gather(indices)
