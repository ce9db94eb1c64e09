"""Selects the keys of a task's slice from the merged runs of a join's partition."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from tidemill_core import counters
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.pipelines.join_exec import count_side_values
from tidemill_core.runtime.task_context import TaskContext
from tidemill_proto.job_pb2 import PartitionSlice


def select_slice(
    chunks: Iterable[GroupedBatch], partition_slice: PartitionSlice, task: TaskContext
) -> Iterator[GroupedBatch]:
    """Yield the groups in the key range. What an earlier slice has counted is not counted again."""
    key_range, repeated_side = partition_slice.key_range, partition_slice.repeated_side
    if repeated_side:
        task.counters[counters.REDUCE_INPUT_GROUPS] -= 1
    for chunk in chunks:
        start, end = bisect_left(chunk.sort_keys, key_range.start), len(chunk)
        if key_range.HasField("end"):
            end = bisect_left(chunk.sort_keys, key_range.end)
        if start < end:
            selected = chunk.slice(start, end)
            if repeated_side:
                is_right = repeated_side == PartitionSlice.RIGHT
                record_count = count_side_values(selected, is_right)
                task.counters[counters.REDUCE_INPUT_RECORDS] -= record_count
            yield selected
        if end < len(chunk):
            return
