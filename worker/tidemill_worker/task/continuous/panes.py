"""Expands panes to sliding windows, after the shuffle has aggregated each pane once.

A pane is an interval in which no window starts or ends.
"""

from collections.abc import Iterator

import polars as pl

from tidemill_core.columnar import key_columns
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.pipelines.continuous.window_keys import WINDOW_START, expand_to_windows
from tidemill_core.pipelines.continuous.windows import WindowGrid
from tidemill_core.runtime.interfaces import Combiner
from tidemill_core.runtime.task_context import TaskContext
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.merger import merge_runs, write_run


def expand_panes(
    chunks: Iterator[GroupedBatch],
    grid: WindowGrid,
    combiner: Combiner,
    task: TaskContext,
    budget: MemoryBudget,
) -> Iterator[GroupedBatch]:
    """Return the sorted windows of the panes in `chunks`. Their values lose their order."""
    assert task.spill_directory is not None
    slice_bytes = max(budget.max_group_bytes // grid.max_windows_per_record, 1)
    runs = []
    for chunk in chunks:
        for panes in combiner.combine(chunk).split_by_size(slice_bytes):
            rows, starts = expand_to_windows(panes.keys.get_column(WINDOW_START).to_numpy(), grid)
            copies = panes.take(rows)
            keys = copies.keys.drop(SORT_KEY_COLUMN).with_columns(pl.Series(WINDOW_START, starts))
            windows = GroupedBatch(key_columns.add_sort_key(keys), copies.counts, copies.values)
            combined = combiner.combine(windows.sort_by_key())
            runs.append(write_run([combined], budget, task.spill_directory))
            task.report_progress()
    return merge_runs(runs, budget, task.spill_directory, lambda *_: task.report_progress())
