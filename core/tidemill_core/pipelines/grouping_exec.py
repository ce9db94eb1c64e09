"""Task-side implementations of `cogroup`, `aggregate_by_key` and `repartition`."""

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, key_columns, union_columns
from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.sort import Indices
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.operators.internal_exec import ForwardingSink, zip_pairs
from tidemill_core.runtime.interfaces import GroupSink, Sink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.vectorizer.columns import VECTOR_BYTES, VectorBatch, decode_vector
from tidemill_core.vectorizer.merging import BATCH_SIZE_FACTOR
from tidemill_core.vectorizer.vectors import Constant, Lists, Record

# A record's number has its task in the bits above these, and its index in the task in these.
_INDEX_BITS = 40


class CoGroupExec(GroupSink):
    batch_size_factor = BATCH_SIZE_FACTOR

    def __init__(self, sink: Sink, input_count: int) -> None:
        self._sink = sink
        self._input_count = input_count

    def put(self, groups: GroupedBatch) -> None:
        tags, values = frame_ops.unzip_columns(groups.values, 2)
        input_indices = tags.get_column(f"{VALUE}.int").to_numpy()
        group_ids = np.repeat(np.arange(len(groups)), groups.counts)
        fields = []
        for index in range(self._input_count):
            rows = np.flatnonzero(input_indices == index)
            items = decode_vector(values[rows], VALUE) if len(rows) else Constant(None, 0)
            fields.append(Lists.from_parents(list, items, group_ids[rows], len(groups)))
        keys = decode_vector(key_columns.expand_key_columns(groups.keys), KEY)
        self._sink.put(VectorBatch(keys, Record(tuple, tuple(fields))))

    def put_spilled_group(self, group: SpilledGroup) -> None:
        self.put(GroupedBatch.concat(list(group.iter_chunks())).merge_adjacent_keys())


class ReduceBatchesExec(Sink):
    """Groups consecutive batches by key, and passes them to `reducer`, which it owns."""

    def __init__(self, task: TaskContext, reducer: GroupSink) -> None:
        self._reducer = reducer
        self._max_pending_bytes = BATCH_SIZE_FACTOR * task.batch_bytes
        self._pending: list[GroupedBatch] = []
        self._pending_bytes = 0

    def put(self, batch: Batch) -> None:
        # Without a copy, a few short strings could keep a whole input block alive.
        keys, values = map(
            frame_ops.copy_frame, (batch.get_key_columns(), batch.get_value_columns())
        )
        self._pending.append(pairs := GroupedBatch.from_pairs(keys, values))
        self._pending_bytes += pairs.estimated_bytes + VECTOR_BYTES
        if self._pending_bytes >= self._max_pending_bytes:
            self._flush()

    def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if pending:
            self._reducer.put(GroupedBatch.concat(pending).sort_by_key())

    def close(self) -> None:
        try:
            self._flush()
        except BaseException:
            self.abort()
            raise
        self._reducer.close()

    def abort(self) -> None:
        self._reducer.abort()


class NumberRecordsExec(ForwardingSink):
    def __init__(self, task: TaskContext, sink: Sink) -> None:
        super().__init__(sink)
        self._next_number = task.get_task_index() << _INDEX_BITS

    def put(self, batch: Batch) -> None:
        numbers = pl.Series(np.arange(len(batch)) + self._next_number)
        self._next_number += len(batch)
        self.sink.put(ColumnBatch(encoder.encode_series(numbers, KEY), zip_pairs(batch)))


def assign_round_robin(key_frame: pl.DataFrame, count: int) -> Indices:
    """Each task starts at another partition, so that small tasks do not all fill the first."""
    numbers = union_columns.get_native_series(key_columns.expand_key_columns(key_frame), KEY)
    assert numbers is not None
    tasks, indices = np.divmod(numbers.to_numpy(), 1 << _INDEX_BITS)
    partitions: Indices = (tasks + indices) % count
    return partitions
