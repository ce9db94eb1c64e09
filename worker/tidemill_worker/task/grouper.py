"""Assembles merged chunks into complete groups for a reducer, spilling oversized groups."""

from collections import Counter
from collections.abc import Iterable

from tidemill_core import counters
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.jobs.physical_plan import Ordering
from tidemill_core.runtime.interfaces import GroupSink
from tidemill_core.runtime.task_context import TaskContext, make_key_location
from tidemill_proto.job_pb2 import HeavyKey
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.reduce_progress import ReduceProgress
from tidemill_worker.task.sort_keys import get_map_side_ordering, reset_sort_key
from tidemill_worker.task.value_sort import sort_group_values, sort_spilled_values

HEAVY_KEY_COUNT = 3
MIN_HEAVY_KEY_RECORDS = 1000


class Grouper:
    def __init__(
        self,
        task: TaskContext,
        ordering: Ordering,
        reducer: GroupSink,
        budget: MemoryBudget,
        progress: ReduceProgress,
    ) -> None:
        self._progress = progress
        self._task = task
        self._key_decoder = task.key_decoder
        self._ordering = get_map_side_ordering(ordering)
        self._sorts_values = ordering.sort_values and not self._ordering.sort_values
        self._reducer = reducer
        self._budget = budget
        # A chunk's last group is buffered, because it may continue in the next chunk.
        self._pending_sort_key: bytes | None = None
        self._pending_chunks: list[GroupedBatch] = []
        self._pending_bytes = 0
        self._spilled_group: SpilledGroup | None = None
        self._spilled_key: str | None = None
        # Replaced and never mutated, since the progress thread reads it.
        self._largest_groups: list[tuple[str, int]] = []

    def reduce_chunks(self, chunks: Iterable[GroupedBatch]) -> None:
        for chunk in chunks:
            self._progress.count_selected(chunk)
            self._add_chunk(reset_sort_key(chunk.merge_by_grouping_key(), self._ordering))
            if not self._task.needs_input:
                return
        self._flush_pending_group()

    def get_heavy_keys(self) -> list[HeavyKey]:
        return [
            HeavyKey(key=key, records=record_count) for key, record_count in self._largest_groups
        ]

    def _add_chunk(self, chunk: GroupedBatch) -> None:
        start, last = 0, len(chunk) - 1
        if chunk.sort_keys[0] == self._pending_sort_key:
            self._buffer_group(chunk.slice(0, 1))
            if last == 0:
                return
            start = 1
        self._flush_pending_group()
        if start < last:
            self._send_to_reducer(chunk.slice(start, last))
        self._pending_sort_key = chunk.sort_keys[last]
        self._buffer_group(chunk.slice(last, last + 1))

    def _buffer_group(self, part: GroupedBatch) -> None:
        self._pending_chunks.append(part)
        self._pending_bytes += part.estimated_bytes
        if self._pending_bytes > self._budget.max_group_bytes:
            assert self._task.spill_directory is not None
            self._spilled_group = self._spilled_group or SpilledGroup(
                self._task.spill_directory, self._task.report_progress
            )
            for chunk in self._pending_chunks:
                for block in chunk.split_by_size(self._budget.block_bytes):
                    self._spilled_group.append(block)
            # Spilling a huge group takes long, so its key is reported before its end is known.
            if self._spilled_key is None:
                key = self._spilled_group.decode_key()
                self._spilled_key = make_key_location(key, self._key_decoder).key
            self._record_heavy_key(self._spilled_group.value_count, self._spilled_key)
            self._pending_chunks.clear()

    def _flush_pending_group(self) -> None:
        chunks, spilled_group = self._pending_chunks, self._spilled_group
        self._pending_chunks, self._pending_bytes, self._spilled_group = [], 0, None
        if spilled_group is not None:
            self._spilled_key = None
            self._update_counters(1, spilled_group.value_count)
            if self._sorts_values:
                spilled_group = sort_spilled_values(spilled_group, self._task, self._budget)
            self._progress.start_batch(spilled_group)
            self._reducer.put_spilled_group(spilled_group)
            self._progress.end_batch(spilled_group.value_count)
        elif chunks:
            merged = GroupedBatch.concat(chunks)
            chunks.clear()
            self._send_to_reducer(
                GroupedBatch(merged.keys.head(1), merged.group_offsets[-1:], merged.values)
            )

    def _send_to_reducer(self, groups: GroupedBatch) -> None:
        self._update_counters(len(groups), groups.values.height)
        largest_index = int(groups.counts.argmax())
        if (record_count := int(groups.counts[largest_index])) >= MIN_HEAVY_KEY_RECORDS:
            [key] = groups.slice(largest_index, largest_index + 1).decode_keys()
            self._record_heavy_key(record_count, make_key_location(key, self._key_decoder).key)
        for chunk in groups.split_by_row_count(
            self._task.batch_bytes * self._reducer.batch_size_factor
        ):
            self._progress.start_batch(chunk)
            self._reducer.put(sort_group_values(chunk) if self._sorts_values else chunk)
            self._progress.end_batch(chunk.values.height)

    def _update_counters(self, group_count: int, record_count: int) -> None:
        self._task.counters[counters.REDUCE_INPUT_GROUPS] += group_count
        self._task.counters[counters.REDUCE_INPUT_RECORDS] += record_count

    def _record_heavy_key(self, record_count: int, key_repr: str) -> None:
        candidates = Counter(dict(self._largest_groups)) | Counter({key_repr: record_count})
        self._largest_groups = candidates.most_common(HEAVY_KEY_COUNT)
