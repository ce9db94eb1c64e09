"""Writes sorted groups to an attempt's shuffle file, as runs with an index."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import BinaryIO

import numpy as np

from tidemill_core.columnar.block_io import BlockWriter, split_into_list_blocks
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.sort import Indices
from tidemill_core.runtime.interfaces import Partitioner
from tidemill_core.sizes import KB
from tidemill_proto import partition_sizes
from tidemill_proto.job_pb2 import Success
from tidemill_proto.task_pb2 import KeyExtent
from tidemill_worker.shuffle import index
from tidemill_worker.task.digest import OutputDigest
from tidemill_worker.task.frequent_keys import FrequentKeyCounter
from tidemill_worker.task.merge_input import add_partition_prefix

# The runs of this many partitions become list blocks if they average at most MAX_LIST_RUN_BYTES.
MIN_LIST_RUNS, MAX_LIST_RUNS = 8, 64
MAX_LIST_RUN_BYTES = 32 * KB


class RunWriter:
    """Writes a run for each partition in each spill."""

    def __init__(
        self,
        file: BinaryIO,
        partition_count: int,
        block_bytes: int,
        reports_frequent_keys: bool = False,
    ) -> None:
        self._file = file
        self._block_writer = BlockWriter(file)
        self._partition_count = partition_count
        self._block_bytes = block_bytes
        self._offsets = [0]
        # The number of partitions of the current spill that have an end offset.
        self._ended_run_count = 0
        self._key_extents: list[KeyExtent] = []
        self.frequent_keys = FrequentKeyCounter() if reports_frequent_keys else None

    def append_groups(self, groups: GroupedBatch, partition_ids: Indices) -> None:
        """Continue the current spill with `groups`, which are sorted by partition and key."""
        if not len(groups):
            return
        first, last = int(partition_ids[0]), int(partition_ids[-1])
        self._end_runs(first)
        frequent_rows = (
            self.frequent_keys.add_groups(groups, partition_ids) if self.frequent_keys else []
        )
        starts = np.searchsorted(partition_ids, np.arange(first, last + 2)).tolist()
        for position in range(0, len(starts) - 1, MAX_LIST_RUNS):
            bounds = starts[position : position + MAX_LIST_RUNS + 1]
            self._write_runs(
                groups.slice(bounds[0], bounds[-1]),
                [bound - bounds[0] for bound in bounds],
                [row - bounds[0] for row in frequent_rows if bounds[0] <= row < bounds[-1]],
            )
        # The next groups may continue the last run.
        self._offsets.pop()
        self._ended_run_count = last

    def end_spill(self) -> None:
        self._end_runs(self._partition_count)
        self._ended_run_count = 0

    def write_index(self) -> list[int]:
        """Append the index to the file, and return each partition's size in bytes."""
        index.write_index(self._file, self._offsets, self._partition_count, self._key_extents)
        sizes: list[int] = np.diff(self._offsets).reshape(-1, self._partition_count).sum(0).tolist()
        return sizes

    def finish_file(self, success: Success) -> None:
        """Append the index to the file, and describe the file in `success`."""
        success.partition_sizes = partition_sizes.pack_sizes(self.write_index())
        del success.frequent_keys[:]
        if self.frequent_keys is not None:
            success.frequent_keys.extend(self.frequent_keys.list_keys())
            success.shuffle_records = self.frequent_keys.record_count

    def _end_runs(self, run_count: int) -> None:
        self._offsets += [self._file.tell()] * (run_count - self._ended_run_count)

    def _write_runs(
        self, groups: GroupedBatch, bounds: list[int], frequent_rows: Sequence[int]
    ) -> None:
        """Write a run with the groups between each two consecutive `bounds`."""
        run_count = len(set(bounds)) - 1
        max_list_bytes = min(run_count * MAX_LIST_RUN_BYTES, self._block_bytes)
        if (
            not frequent_rows
            and run_count >= MIN_LIST_RUNS
            and groups.coarse_estimated_bytes <= max_list_bytes
        ):
            for list_block in split_into_list_blocks(groups, bounds):
                if list_block.counts:
                    self._block_writer.write_lists(list_block)
                self._offsets.append(self._file.tell())
            return
        for start, end in pairwise(bounds):
            next_row = start
            for row in frequent_rows:
                if start <= row < end:
                    self._write_blocks(groups, next_row, row)
                    extent = KeyExtent(sort_key=groups.sort_keys[row], start=self._file.tell())
                    self._write_blocks(groups, row, next_row := row + 1)
                    extent.end = self._file.tell()
                    self._key_extents.append(extent)
            self._write_blocks(groups, next_row, end)
            self._offsets.append(self._file.tell())

    def _write_blocks(self, groups: GroupedBatch, start: int, end: int) -> None:
        if start < end:
            for block in groups.slice(start, end).split_by_size(self._block_bytes):
                self._block_writer.write(block)


class SpillWriter:
    """Partitions each spill of a map, and appends it to the attempt's one shuffle file."""

    def __init__(
        self,
        file: BinaryIO,
        partitioner: Partitioner,
        partition_count: int,
        block_bytes: int,
        *,
        is_merge_input: bool = False,
        reports_frequent_keys: bool = False,
    ) -> None:
        self._partitioner = partitioner
        self.partition_count = partition_count
        self._is_merge_input = is_merge_input
        run_count = 1 if is_merge_input else partition_count
        self.run_writer = RunWriter(file, run_count, block_bytes, reports_frequent_keys)
        self.digest = OutputDigest()

    def write_spill(
        self,
        groups: GroupedBatch,
        transform_run: Callable[[GroupedBatch], GroupedBatch] | None = None,
    ) -> None:
        """`transform_run` maps a partition's sorted groups to those written for that partition."""
        partition_ids = self._partitioner.assign_partitions(groups.keys, self.partition_count)
        if not self._partitioner.is_deterministic:
            self.digest.add_partitions(groups, partition_ids)
        if (np.diff(partition_ids) < 0).any():
            # NumPy's stable sort is a radix sort on narrow integer types.
            narrow_ids = partition_ids.astype(np.min_scalar_type(self.partition_count))
            rows = np.argsort(narrow_ids, kind="stable")
            groups, partition_ids = groups.take(rows), partition_ids[rows]
        if transform_run is None:
            self._append_groups(groups, partition_ids)
        else:
            starts = np.flatnonzero(np.diff(partition_ids, prepend=-1)).tolist()
            for start, end in pairwise([*starts, len(groups)]):
                run = transform_run(groups.slice(start, end))
                self._append_groups(run, np.full(len(run), partition_ids[start]))
        self.run_writer.end_spill()

    def _append_groups(self, groups: GroupedBatch, partition_ids: Indices) -> None:
        if self._is_merge_input and len(groups):
            groups = add_partition_prefix(groups, partition_ids)
            partition_ids = np.zeros_like(partition_ids)
        self.run_writer.append_groups(groups, partition_ids)
