"""Skips the row groups whose statistics show that no row can match `filters=`."""

from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tidemill_core.formats.filters import Condition, RowFilter

if TYPE_CHECKING:
    from tidemill_core.formats.parquet.format import Parquet

_ORDERED_TYPES = (str, int, float, bool, date, datetime, Decimal)


def select_row_groups(
    file: Any, groups: list[int], row_filter: RowFilter, options: Parquet
) -> list[int]:
    declared_types = options.get_declared_types() if options.schema is None else {}
    schema, arrow_schema = file.schema, file.schema_arrow
    indices_by_name = {}
    for index in range(len(schema)):
        name = (column := schema.column(index)).name
        if column.path == name and name in row_filter.columns:
            arrow_type = arrow_schema.field(name).type
            # These types have no defined order, or decode to other values than their statistics.
            is_opaque = isinstance(arrow_type, pa.BaseExtensionType | pa.DurationType)
            is_cast = (
                name in getattr(options.schema, "names", ())
                and options.schema.field(name).type != arrow_type
            )
            if not (
                is_cast
                or is_opaque
                or column.physical_type == "INT96"
                or column.max_repetition_level
            ):
                indices_by_name[name] = index

    def may_match_group(group: Any) -> bool:
        def may_match(condition: Condition) -> bool:
            if condition.column not in indices_by_name:
                return True
            statistics = group.column(indices_by_name[condition.column]).statistics
            return _may_match(condition, statistics, declared_types.get(condition.column))

        return row_filter.evaluate(may_match)

    return [group for group in groups if may_match_group(file.metadata.row_group(group))]


def _may_match(condition: Condition, statistics: Any, declared_type: Any) -> bool:
    if statistics is None:
        return True
    may_have_nulls = not statistics.has_null_count or statistics.null_count > 0
    if condition.matches_null and may_have_nulls:
        return True
    # A declared field may turn null into its default, and "" into null.
    if declared_type is not None and (may_have_nulls or condition.has_null):
        return True
    # A truncated string need not be UTF-8, and a date need not be in Python's range.
    with suppress(ValueError, OverflowError, pa.ArrowException):
        if statistics.has_min_max and type(minimum := statistics.min) in _ORDERED_TYPES:
            if declared_type not in (None, type(minimum)):
                return True
            maximum = statistics.max
            # The comparison is false for the NaN bounds of old writers.
            return not minimum <= maximum or condition.may_match_range(minimum, maximum)
    return True
