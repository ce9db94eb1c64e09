"""How much of its partition a reducer has consumed, which may be far less than has been read.

The task's thread updates it once per batch. The progress thread does the rest.
"""

import gc
import time
from collections.abc import Iterator
from operator import length_hint
from typing import Any

from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.spilled_group import SpilledGroup, SpilledValueList
from tidemill_core.runtime.task_context import TaskContext

# The greatest share of the time that is spent searching for a list's iterators.
MAX_SEARCH_TIME_SHARE = 0.01

_LIST_ITERATOR: type[Iterator[Any]] = type(iter([]))


class ReduceProgress:
    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self.loaded_record_count = 0
        # The merged records that belong to other tasks, as for a slice.
        self._filtered_records = 0
        # The records of all finished batches, the reducer's current batch, and the task's
        # `udf_record_count` when that began. One tuple, so that another thread reads it atomically.
        self._position: tuple[int, GroupedBatch | SpilledGroup | None, int] = (0, None, 0)
        self._list_probe = _ListProbe()

    def count_merged(self, chunk: GroupedBatch) -> GroupedBatch:
        """Return `chunk`. Its records count as consumed unless they reach `count_selected`."""
        self._filtered_records += chunk.values.height
        return chunk

    def count_selected(self, chunk: GroupedBatch) -> None:
        self._filtered_records -= chunk.values.height

    def start_batch(self, batch: GroupedBatch | SpilledGroup) -> None:
        self._position = (self._position[0], batch, self._task.udf_record_count)

    def end_batch(self, record_count: int) -> None:
        self._position = (self._position[0] + record_count, None, 0)

    def measure_records(self, loaded_bytes: int, total_bytes: int) -> tuple[int, int]:
        """Return the consumed records, and the estimated records of an input of `total_bytes`."""
        finished_count, batch, first_udf_record = self._position
        consumed_count = finished_count + self._filtered_records
        if batch is not None:
            consumed_count += self._measure_batch(batch, finished_count, first_udf_record)
        total_count = self.loaded_record_count * total_bytes // max(loaded_bytes, 1)
        return min(max(consumed_count, 0), total_count), total_count

    def _measure_batch(
        self, batch: GroupedBatch | SpilledGroup, finished_count: int, first_udf_record: int
    ) -> int:
        udf_record, values = self._task.get_udf_position()
        if isinstance(batch, GroupedBatch):
            group_index = min(max(udf_record - first_udf_record, 0), len(batch) - 1)
            offset, value_count = int(batch.counts[:group_index].sum()), batch.counts[group_index]
            is_group = type(values) is list and len(values) == value_count
        elif isinstance(values, SpilledValueList):
            offset, values = values.get_current_chunk()
            is_group = True
        else:
            is_group = type(values) is list and len(values) == batch.value_count
            offset = 0 if is_group else batch.last_read_offset
        if is_group:
            offset += self._list_probe.find_index(values, finished_count + offset)
        return offset


class _ListProbe:
    """Finds the position of user code in a plain list, at no cost to the loop over it."""

    def __init__(self) -> None:
        self._list_id = -1
        self._iterators: list[Iterator[Any]] = []
        self._next_search_at = 0.0

    def find_index(self, values: list[Any], list_id: int) -> int:
        """Return the index of the slowest iterator over `values`, or 0 if none is known."""
        if list_id != self._list_id:
            # Only a list that outlasts a progress interval is worth a search.
            self._list_id, self._iterators = list_id, []
        elif time.monotonic() >= self._next_search_at:
            started_at = time.thread_time()
            iterators = [each for each in gc.get_referrers(values) if type(each) is _LIST_ITERATOR]
            self._iterators = iterators or self._iterators
            search_seconds = time.thread_time() - started_at
            self._next_search_at = time.monotonic() + search_seconds / MAX_SEARCH_TIME_SHARE
        remaining_count = max(map(length_hint, self._iterators), default=len(values))
        return max(len(values) - remaining_count - 1, 0)
