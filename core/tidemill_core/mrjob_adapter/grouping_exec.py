"""Groups a map task's pairs for its combiner, in windows of bounded size."""

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, key_columns, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.runtime.interfaces import GroupSink, Sink
from tidemill_core.runtime.task_context import TaskContext

# A window takes this share of the task's memory, and several times as much while it is grouped.
_MEMORY_DIVISOR = 8
# A string view and a row index.
_ROW_BYTES = 24


class LocalGrouper(Sink):
    """Keys must be all str or all bytes, and so must values if `sort_values` is set."""

    def __init__(self, reducer: GroupSink, sort_values: bool, task: TaskContext) -> None:
        self._reducer = reducer
        self._sort_values = sort_values
        self._task = task
        self._keys: list[pl.Series] = []
        self._values: list[pl.DataFrame] = []
        self._buffered_bytes = 0

    def put(self, batch: Batch) -> None:
        keys, values = batch.get_key_series(), batch.get_value_columns()
        assert keys is not None
        self._keys.append(keys)
        self._values.append(values)
        self._buffered_bytes += int(keys.estimated_size() + values.estimated_size())
        self._buffered_bytes += _ROW_BYTES * len(keys)
        if self._buffered_bytes >= self._task.memory_bytes // _MEMORY_DIVISOR:
            self._reduce_window()

    def _reduce_window(self) -> None:
        if not self._keys:
            return
        frame = pl.concat(self._keys).to_frame("key").with_row_index("row")
        values = frame_ops.concat_frames(self._values)
        self._keys, self._values, self._buffered_bytes = [], [], 0
        if self._sort_values:
            frame = frame.sort(pl.lit(union_columns.get_native_series(values, VALUE)))
        grouped = frame.group_by("key").agg("row").sort("key")
        groups = GroupedBatch(
            key_columns.add_sort_key(encoder.encode_series(grouped["key"], KEY)),
            grouped["row"].list.len().to_numpy().astype(np.int64),
            values[grouped["row"].explode(empty_as_null=False)],
        )
        chunk_bytes = self._reducer.batch_size_factor * self._task.batch_bytes
        for chunk in groups.split_by_row_count(chunk_bytes):
            self._reducer.put(chunk)

    def close(self) -> None:
        try:
            self._reduce_window()
        except BaseException:
            self.abort()
            raise
        self._reducer.close()

    def abort(self) -> None:
        self._reducer.abort()
