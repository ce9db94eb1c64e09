"""Reads one range of the partition column. The ranges come from a sample, so skew is balanced."""

import io
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.external import ExternalSplit
from tidemill_core.formats.rows.batches import ABSENT, RowBatch
from tidemill_core.formats.rows.converter import RowConverter
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.sql.database import Selection
from tidemill_core.formats.sql.format import Sql
from tidemill_core.runtime.task_context import format_short_repr

_SAMPLE_ROWS = 4000
# Every map task is sent this many values if the coordinator chooses the number of splits.
_DEFAULT_QUANTILE_COUNT = 480


def compute_boundaries(options: Sql) -> bytes:
    """Return evenly spaced quantiles of the partition column, starting with its minimum."""
    count = options.partitions or _DEFAULT_QUANTILE_COUNT
    with options.connect(is_writer=False) as database:
        if options.partition_column not in (names := database.list_source_columns()):
            raise UsageError(
                f"The partition_column {options.partition_column!r} is not in "
                f"{options.display_name}, whose columns are {format_short_repr(names)}."
            )
        values = database.sample_column(options.partition_column, max(_SAMPLE_ROWS, 10 * count))
    return pickle.dumps(
        [values[len(values) * index // count] if values else None for index in range(count)]
    )


def select_range(quantiles: Sequence[Any], index: int, count: int) -> Selection | None:
    """Return the rows of split `index` of `count`, or None if it has none.

    Null sorts first. The first and last ranges are open, so every value is in exactly one range.
    """
    lower = quantiles[len(quantiles) * index // count] if index else None
    if index == count - 1:
        return Selection() if lower is None else Selection("{column} >= {lower}", lower)
    upper = quantiles[len(quantiles) * (index + 1) // count]
    if upper is None or upper == lower:
        return None
    if lower is None:
        return Selection("{column} < {upper} OR {column} IS NULL", upper=upper)
    return Selection("{column} >= {lower} AND {column} < {upper}", lower, upper)


def read_split(options: Sql, split: ExternalSplit) -> Iterator[RowBatch]:
    selection: Selection | None = Selection(sample_rows=split.sample_records)
    if split.count > 1:
        selection = select_range(pickle.loads(split.boundaries), split.index, split.count)
    if selection is None:
        return
    name = options.display_name
    row_schema = RowSchema(options.columns, options.types, options.rows)
    converter = RowConverter(
        FileSplit(name, 0, 0, 0, io.BytesIO(), split.batch_bytes, split.reject), options.rows, {}
    )
    with options.connect(is_writer=False) as database:
        names = database.list_source_columns()
        pairs = row_schema.match_columns(names, name)
        sources = [source for source, _ in pairs if source is not None] or names[:1]
        row_number = 0
        for batch in database.read_columns(sources, selection, split.batch_bytes):
            row_count, columns_by_source = len(batch[0]), dict(zip(sources, batch, strict=True))
            columns = {
                field: [ABSENT] * row_count if source is None else columns_by_source[source]
                for source, field in pairs
            }
            positions = np.arange(row_number, row_number := row_number + row_count)
            yield from converter.convert(positions, columns, lambda _: "a row")
