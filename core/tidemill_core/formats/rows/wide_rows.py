"""Coalesces batches of wide rows for the writers that work column by column.

A batch has a fixed byte size, so the number of batches grows with the width of a row, as does the
per-column overhead of each batch. Without coalescing, time is quadratic in the width.
"""

from collections.abc import Callable

import polars as pl

from tidemill_core.columnar.batches import Batch, ObjectBatch, SeriesBatch
from tidemill_core.formats.rows.flatten import FlatBatch, flatten_pair

_WIDE_COLUMN_COUNT = 64
# With this many rows, the per-column overhead is small beside the cost of the cells.
_TARGET_ROW_COUNT = 256
# Bounds the memory, as for a Parquet row group.
_MAX_PENDING_BATCHES = 32


def _is_narrow(batch: Batch) -> bool:
    if isinstance(batch, FlatBatch):
        return len(batch.columns) < _WIDE_COLUMN_COUNT
    values = batch.get_value_series()
    return values is not None and not isinstance(values.dtype, pl.Struct)


def _get_frame_types(batch: Batch) -> tuple[object, object] | None:
    """Return the key and value types if the batch contains the rows of a frame."""
    values = batch.get_value_series()
    if values is None or not isinstance(values.dtype, pl.Struct):
        return None
    return None if (keys := batch.get_key_series()) is None else (keys.dtype, values.dtype)


class WideRowCoalescer:
    def __init__(self, write_batch: Callable[[Batch], None]) -> None:
        self._write_batch = write_batch
        self._pending: list[Batch] = []
        self._frame_types: tuple[object, object] | None = None

    def put(self, batch: Batch) -> None:
        if len(batch) >= _TARGET_ROW_COUNT or _is_narrow(batch):
            self.flush()
            self._write_batch(batch)
            return
        frame_types = _get_frame_types(batch)
        if frame_types != self._frame_types:
            self.flush()
            self._frame_types = frame_types
        if frame_types is None:
            objects = ObjectBatch(list(batch.keys()), list(batch.values()))
            column_count = len(flatten_pair(objects.keys()[0], objects.values()[0]))
            batch = objects if column_count >= _WIDE_COLUMN_COUNT else batch
        else:
            column_count = len(frame_types[1].fields)  # type: ignore[attr-defined]
        self._pending.append(batch)
        if (
            column_count < _WIDE_COLUMN_COUNT
            or len(self._pending) == _MAX_PENDING_BATCHES
            or sum(map(len, self._pending)) >= _TARGET_ROW_COUNT
        ):
            self.flush()

    def flush(self) -> None:
        batches, self._pending = self._pending, []
        if len(batches) == 1:
            self._write_batch(batches[0])
        elif batches and self._frame_types is None:
            keys = [key for batch in batches for key in batch.keys()]  # noqa: SIM118
            values = [value for batch in batches for value in batch.values()]
            self._write_batch(ObjectBatch(keys, values))
        elif batches:
            key_series = [s for batch in batches if (s := batch.get_key_series()) is not None]
            value_series = [s for batch in batches if (s := batch.get_value_series()) is not None]
            self._write_batch(SeriesBatch(pl.concat(key_series), pl.concat(value_series)))
