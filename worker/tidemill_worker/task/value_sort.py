"""Secondary sort on the reduce side, where values are compared only within their group."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from tidemill_core.columnar import frame_ops, key_columns, union_columns
from tidemill_core.columnar.block_io import BlockWriter
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.sort import Indices, expand_ranges, sort_ints, sort_rows
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.columnar.union_columns import VALUE
from tidemill_core.runtime.task_context import TaskContext
from tidemill_proto.task_pb2 import Run
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.merger import merge_runs
from tidemill_worker.task.sort_keys import encode_value_sort_key


def sort_group_values(groups: GroupedBatch) -> GroupedBatch:
    values = groups.values
    group_ids = np.repeat(np.arange(len(groups)), groups.counts)
    if (ranks := _rank_leading_numbers(values)) is None or (
        by_rank := _sort_by_group_and_rank(group_ids, ranks)
    ) is None:
        return groups.replace_values(groups.counts, values[_argsort_values(group_ids, values)])
    rows, starts = by_rank
    if len(starts) < len(rows) and union_columns.get_native_series(values, VALUE) is None:
        # Only tuples with equal first fields need sort keys.
        run_lengths = np.diff(starts, append=len(rows))
        tied_runs = np.flatnonzero(run_lengths > 1)
        tied = expand_ranges(starts[tied_runs], run_lengths[tied_runs])
        run_ids = np.repeat(tied_runs, run_lengths[tied_runs])
        rows[tied] = rows[tied[_argsort_values(run_ids, values[rows[tied]])]]
    return groups.replace_values(groups.counts, values[rows])


def _rank_leading_numbers(values: pl.DataFrame) -> Indices | None:
    """Return ints that sort as the values or their first fields do, if those are numbers."""
    if union_columns.has_objects(values):
        # They may be invalid as keys, which only encoding all of them would report.
        return None
    prefix = VALUE
    while len(variants := list(union_columns.iter_variants(values, prefix))) == 1:
        [(tag, column)] = variants
        if column.has_nulls():
            return None
        if tag in ("int", "date"):
            return column.to_numpy()
        if tag == "float":
            return np.unique(column.to_numpy(), return_inverse=True)[1]
        if (microseconds := key_columns.get_microseconds(tag, column)) is not None:
            return microseconds
        if not (fields := union_columns.get_field_prefixes(tag, column)):
            return None
        prefix = fields[0]
    return None


def _sort_by_group_and_rank(group_ids: Indices, ranks: Indices) -> tuple[Indices, Indices] | None:
    """Return the stable order of the rows and the offset of each run, as `sort_ints` does."""
    minimum = int(ranks.min())
    rank_count = int(ranks.max()) - minimum + 1
    if (rank_count * (int(group_ids[-1]) + 1)).bit_length() + len(ranks).bit_length() < 63:
        return sort_ints(group_ids * rank_count + (ranks - minimum))
    distinct, dense_ranks = np.unique(ranks, return_inverse=True)
    return sort_ints(group_ids * len(distinct) + dense_ranks)


def _argsort_values(group_ids: Indices, values: pl.DataFrame) -> Indices:
    group_sort_keys = key_columns.to_binary_column(group_ids.astype(">u4"))
    return sort_rows(key_columns.concat_bytes(group_sort_keys, encode_value_sort_key(values)))[0]


def sort_spilled_values(
    group: SpilledGroup, task: TaskContext, budget: MemoryBudget
) -> SpilledGroup:
    """Return `group` with its values sorted by an external merge sort."""
    assert task.spill_directory is not None
    key = group.read_chunk(0).keys
    sorted_group = SpilledGroup(task.spill_directory, task.report_progress)
    with tempfile.TemporaryDirectory(dir=task.spill_directory) as directory:
        runs = []
        for run_index, values in enumerate(_split_values_by_size(group, budget.max_group_bytes)):
            by_value = GroupedBatch.from_pairs(
                encode_value_sort_key(values).to_frame(key_columns.SORT_KEY_COLUMN), values
            ).sort_by_key()
            with Path(directory, str(run_index)).open("wb") as file:
                block_writer = BlockWriter(file)
                for block in by_value.split_by_size(budget.block_bytes):
                    block_writer.write(block)
                runs.append(Run(path=file.name, length=file.tell()))
        for merged in merge_runs(runs, budget, Path(directory), lambda *_: task.report_progress()):
            single_group = GroupedBatch(key, merged.group_offsets[-1:], merged.values)
            for block in single_group.split_by_size(budget.block_bytes):
                sorted_group.append(block)
    return sorted_group


def _split_values_by_size(group: SpilledGroup, max_bytes: int) -> Iterator[pl.DataFrame]:
    frames, estimated_bytes = [], 0
    for chunk in group.iter_chunks():
        frames.append(chunk.values)
        estimated_bytes += chunk.coarse_estimated_bytes
        if estimated_bytes > max_bytes:
            yield frame_ops.concat_frames(frames)
            frames, estimated_bytes = [], 0
    if frames:
        yield frame_ops.concat_frames(frames)
