"""The map side of a shuffle: buffers pairs, then sorts, combines, partitions and spills them."""

from collections.abc import Iterable, Iterator

from tidemill_core import counters
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_encoding import convert_numpy_key, encode_nested_sort_key
from tidemill_core.jobs.physical_plan import Ordering
from tidemill_core.runtime.interfaces import Combiner, Sink
from tidemill_core.runtime.optimizations import Optimization
from tidemill_core.runtime.task_context import TaskContext, TaskProperty
from tidemill_worker.task.sort_buffer import SortBuffer
from tidemill_worker.task.sort_keys import build_sort_columns
from tidemill_worker.task.spill_writer import SpillWriter


def _is_same(constant: tuple[object], other: tuple[object] | None) -> bool:
    """Return whether two constant values are interchangeable. Equal floats may differ in sign."""
    if other is None:
        return False
    return constant[0] is other[0] or (
        type(constant[0]) is type(other[0]) is int and constant == other
    )


class KeyValidatingSink(Sink):
    """Validates each key when it is emitted, so that the error names the current record."""

    def snapshot_key(self, key: object) -> object:
        encode_nested_sort_key(key)
        return convert_numpy_key(key)


class SortShuffleWriter(KeyValidatingSink):
    """Buffers pairs, and spills them sorted and combined when they exceed `buffer_bytes`."""

    def __init__(
        self,
        task: TaskContext,
        ordering: Ordering,
        combiner: Combiner | None,
        spill_writer: SpillWriter,
        buffer_bytes: int,
    ) -> None:
        self._task = task
        self._ordering = ordering
        self._combiner = combiner
        self._spill_writer = spill_writer
        self._buffer_bytes = buffer_bytes
        self._buffer: SortBuffer | None = None
        self._counts_keys = (
            combiner is not None and Optimization.CONSTANT_VALUES in task.optimizations
        )
        self._combines_by_partition = spill_writer.partition_count == 1
        self.early_spill_count = 0

    def put(self, batch: Batch) -> None:
        constant = batch.get_constant_value() if self._counts_keys else None
        if self._buffer and self._buffer.constant and not _is_same(self._buffer.constant, constant):
            # A key's values must stay in order, so the counted pairs are spilled first.
            self._spill_buffer()
            constant = None
        if self._buffer is None:
            self._counts_keys = constant is not None
            self._buffer = SortBuffer(self._buffer_bytes, self._spill_writer.digest, constant)
        if constant:
            self._buffer.add_pairs(batch.get_raw_key_columns(), None)
        elif self._combiner is not None or self._ordering == Ordering():
            # A combiner groups by the full key and replaces values, so `ordering` applies after it.
            self._buffer.add_pairs(batch.get_raw_key_columns(), batch.get_value_columns())
        else:
            self._buffer.add_pairs(*build_sort_columns(batch, self._ordering, self._task))
        if self._buffer.estimated_bytes > self._buffer_bytes:
            self.early_spill_count += 1
            self._spill_buffer()

    def close(self) -> None:
        self._spill_buffer()

    def _spill_buffer(self) -> None:
        if self._buffer is None:
            return
        chunks, self._buffer = self._buffer.drain_sorted(), None
        if self._combiner is not None and self._combiner.may_change_keys:
            for groups in chunks:
                self._spill_with_changing_keys(self._combiner, groups)
            return
        parts: list[GroupedBatch] = []
        estimated_bytes = 0
        # Counted keys may expand beyond the buffer's size, and the combiner may not reduce them.
        for part in self._apply_combiner(chunks):
            estimated_bytes += part.coarse_estimated_bytes
            parts.append(part)
            del part
            if estimated_bytes > self._buffer_bytes // 2:
                self._write_spill(parts)
                estimated_bytes = 0
        if parts:
            self._write_spill(parts)

    def _spill_with_changing_keys(self, combiner: Combiner, groups: GroupedBatch) -> None:
        def count_records(combined: GroupedBatch) -> GroupedBatch:
            self._task.counters[counters.COMBINE_OUTPUT_RECORDS] += combined.values.height
            self._task.counters[counters.SPILLED_RECORDS] += combined.values.height
            return combined

        self._task.counters[counters.COMBINE_INPUT_RECORDS] += groups.values.height
        # A changed key stays in the partition of its input, so the output cannot be repartitioned.
        self._task.used_properties.add(TaskProperty.PARTITIONING)
        # Each call starts a process, so one call serves all partitions until it changes the keys.
        if not self._combines_by_partition:
            if (combined := combiner.combine(groups)).sort_keys.equals(groups.sort_keys):
                self._spill_writer.write_spill(count_records(combined))
                return
            self._combines_by_partition = True
        self._spill_writer.write_spill(groups, lambda run: count_records(combiner.combine(run)))

    def _write_spill(self, parts: list[GroupedBatch]) -> None:
        """Write `parts` as one spill, and clear the list to free its memory."""
        is_sorted = len(parts) == 1
        groups = GroupedBatch.concat(parts)
        parts.clear()
        if self._combiner is not None and self._ordering != Ordering():
            groups = GroupedBatch.from_pairs(
                *build_sort_columns(groups.to_pairs(), self._ordering, self._task)
            )
            groups = groups.sort_by_key()
        elif not is_sorted:
            groups = groups.merge_adjacent_keys()
        self._task.counters[counters.SPILLED_RECORDS] += groups.values.height
        self._spill_writer.write_spill(groups)

    def _apply_combiner(self, chunks: Iterable[GroupedBatch]) -> Iterator[GroupedBatch]:
        for groups in chunks:
            self._task.report_progress()
            if self._combiner is not None:
                self._task.counters[counters.COMBINE_INPUT_RECORDS] += groups.values.height
                groups = self._combiner.combine(groups)
                self._task.counters[counters.COMBINE_OUTPUT_RECORDS] += groups.values.height
            if len(groups):
                yield groups
