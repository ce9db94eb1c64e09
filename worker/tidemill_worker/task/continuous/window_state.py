"""The state of one partition of a windowed aggregation, as a log-structured merge tree.

A batch writes its input as a new run, and merges the blocks of all runs whose windows close. Runs
are immutable, and the watermark tells which of their windows have been emitted. A run is removed
when all of them have been, or when size-tiered compaction rewrites it. Only the newest runs are
merged with each other, so each key's values stay in input order.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import polars as pl

from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.continuous import task_state
from tidemill_core.jobs.physical_plan import Shuffle
from tidemill_core.pipelines.continuous import window_keys
from tidemill_core.pipelines.continuous.operators import WindowReducer
from tidemill_core.pipelines.continuous.sessions_exec import select_sessions
from tidemill_core.pipelines.continuous.window_keys import MAX_MICROS, MIN_MICROS
from tidemill_core.pipelines.continuous.windows import SessionGap, WindowSpec
from tidemill_core.runtime.interfaces import Combiner
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.sizes import KB
from tidemill_worker.task.continuous.panes import expand_panes
from tidemill_worker.task.continuous.state_file import (
    StateReader,
    iter_due_keys,
    write_local_state,
)
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.merger import merge_runs, read_runs
from tidemill_worker.task.sinks import register_close

# A run is rewritten once the runs after it have this multiple of its size.
COMPACTION_RATIO = 3
# Smaller runs count as this size, so that they form one tier.
MIN_TIER_BYTES = 32 * KB

type Chunks = Iterator[GroupedBatch]


def select_complete_windows(
    chunks: Chunks,
    reducer: WindowReducer,
    shuffle: Shuffle,
    task: TaskContext,
    budget: MemoryBudget,
) -> Chunks:
    """Yield the windows that the task must reduce, given the merged `chunks` of its partition."""
    spec = reducer.spec
    with ExitStack() as stack:
        combiner = None
        if shuffle.combiner is not None:
            with task.use_key_decoder(shuffle.key_decoder):
                combiner = register_close(stack, shuffle.combiner.open_combiner(task))
        if reducer.uses_panes:
            assert combiner is not None and not isinstance(spec, SessionGap)
            chunks = expand_panes(chunks, spec, combiner, task, budget)
        # `tidemill check` and `run_job` run a stream as a batch job.
        if shuffle.is_stateful and task.assignment.HasField("batch"):
            yield from _WindowState(spec, combiner, task, budget).process_batch(chunks)
        else:
            yield from _select_windows(chunks, spec, MIN_MICROS, MAX_MICROS, task)


def _select_windows(
    chunks: Chunks, spec: WindowSpec, after: int, until: int, task: TaskContext
) -> Chunks:
    """Yield the windows or sessions of `chunks` that end in the interval (`after`, `until`]."""
    if isinstance(spec, SessionGap):
        for sessions in select_sessions(chunks, spec.gap, after, until, task):
            yield sessions.to_windows()
        return
    for chunk in chunks:
        ends = window_keys.get_ends(chunk.keys, spec)
        start, end = np.searchsorted(ends, [after, until], "right").tolist()
        if start < end:
            yield chunk.slice(start, end)


def find_compaction_start(sizes: Sequence[int]) -> int:
    """Return the index from which runs of `sizes` are merged. The last index merges nothing."""
    start, later_bytes = len(sizes) - 1, 0
    for index in reversed(range(len(sizes))):
        size = max(sizes[index], MIN_TIER_BYTES)
        if later_bytes >= COMPACTION_RATIO * size:
            start = index
        later_bytes += size
    return start


class _WindowState:
    def __init__(
        self, spec: WindowSpec, combiner: Combiner | None, task: TaskContext, budget: MemoryBudget
    ) -> None:
        assert task.spill_directory is not None
        self._spec = spec
        self._combiner = combiner
        self._task = task
        self._budget = budget
        self._directory = task.spill_directory
        batch = task.assignment.batch
        # This batch emits the windows that end in the interval (`_after`, `_until`].
        self._after = self._until = MIN_MICROS
        if batch.HasField("watermark"):
            self._after = self._until = window_keys.seconds_to_micros(batch.watermark)
        if batch.HasField("next_watermark"):
            self._until = window_keys.seconds_to_micros(batch.next_watermark)

    def process_batch(self, chunks: Chunks) -> Chunks:
        runs = list(map(StateReader.from_committed_file, task_state.list_state_files(self._task)))
        runs += self._write_run(chunks)
        if self._spec.has_end_between(self._after, self._until):
            closing = self._merge_blocks(self._find_closing_blocks(runs))
            yield from _select_windows(closing, self._spec, self._after, self._until, self._task)
        runs = self._remove_closed_runs(runs)
        if runs and runs[-1].committed_file is None:
            self._publish_runs(self._compact_runs(runs))

    def _write_run(self, chunks: Iterable[GroupedBatch]) -> list[StateReader]:
        """Return the local run of `chunks`, unless they are empty."""
        if self._combiner is not None:
            chunks = map(self._combiner.combine, chunks)
        run = write_local_state(chunks, self._spec, self._budget, self._directory)
        return [run] if run else []

    def _is_due(self, run: StateReader) -> bool:
        return self._after < run.metadata.max_end and run.metadata.min_end <= self._until

    def _select_due_blocks(self, index: pl.DataFrame) -> pl.DataFrame:
        return index.filter((index["max_end"] > self._after) & (index["min_end"] <= self._until))

    def _find_closing_blocks(
        self, runs: list[StateReader]
    ) -> list[tuple[StateReader, pl.DataFrame]]:
        due_runs = list(filter(self._is_due, runs))
        if not due_runs or not isinstance(self._spec, SessionGap):
            return [(run, self._select_due_blocks(run.index)) for run in due_runs]
        # A session ends with one of its fragments, so every key with a closing session has a due
        # timer. The blocks also have parts of other keys, none of which ends in this interval.
        indexes = [run.index.filter(~run.index["is_timer"]) for run in runs]
        # The number of key ranges that start at each block, less those that end before it.
        deltas = [np.zeros(index.height + 1, np.int64) for index in indexes]
        for keys in self._read_due_keys(due_runs):
            for index, delta in zip(indexes, deltas, strict=True):
                np.add.at(delta, index["last_key"].search_sorted(keys, "left").to_numpy(), 1)
                np.add.at(delta, index["first_key"].search_sorted(keys, "right").to_numpy(), -1)
        return [
            (run, index.filter(np.cumsum(delta[:-1]) > 0))
            for run, index, delta in zip(runs, indexes, deltas, strict=True)
        ]

    def _read_due_keys(self, runs: list[StateReader]) -> Iterator[pl.Series]:
        for run in runs:
            timers = self._select_due_blocks(run.index.filter(run.index["is_timer"]))
            blocks = read_runs([run.copy_blocks(timers, self._directory)], self._record_read)
            yield from iter_due_keys(blocks, self._after, self._until)

    def _merge_blocks(self, blocks_by_run: list[tuple[StateReader, pl.DataFrame]]) -> Chunks:
        copies = []
        for run, blocks in blocks_by_run:
            if blocks.height:
                copies.append(run.copy_blocks(blocks, self._directory))
                self._task.report_progress()
        return merge_runs(copies, self._budget, self._directory, self._record_read)

    def _record_read(self, *counts: int) -> None:
        self._task.report_progress()

    def _remove_closed_runs(self, runs: list[StateReader]) -> list[StateReader]:
        open_runs = [run for run in runs if run.metadata.max_end > self._until]
        # A fragment that has ended may be part of a session that a fragment in another run extends.
        if open_runs and isinstance(self._spec, SessionGap):
            return runs
        self._remove_runs(run for run in runs if run.metadata.max_end <= self._until)
        return open_runs

    def _remove_runs(self, runs: Iterable[StateReader]) -> None:
        for run in runs:
            if run.committed_file is not None:
                task_state.remove_state_file(self._task, run.committed_file)

    def _compact_runs(self, runs: list[StateReader]) -> list[StateReader]:
        """Return what replaces the last of `runs`, which is new, and any that it is merged with."""
        merged = runs[find_compaction_start([run.size for run in runs]) :]
        can_drop_closed = len(merged) == len(runs) or not isinstance(self._spec, SessionGap)
        if len(merged) == 1 and not (can_drop_closed and merged[0].metadata.min_end <= self._until):
            return merged
        self._remove_runs(merged)
        if isinstance(self._spec, SessionGap):
            chunks = self._merge_blocks([(r, r.index.filter(~r.index["is_timer"])) for r in merged])
            if can_drop_closed:
                gap = self._spec.gap
                open_sessions = select_sessions(chunks, gap, self._until, MAX_MICROS, self._task)
                chunks = (sessions.fragments for sessions in open_sessions)
            return self._write_run(chunks)
        chunks = self._merge_blocks(
            [(run, run.index.filter(run.index["max_end"] > self._until)) for run in merged]
        )
        open_windows = _select_windows(chunks, self._spec, self._until, MAX_MICROS, self._task)
        return self._write_run(open_windows)

    def _publish_runs(self, runs: list[StateReader]) -> None:
        for run in runs:
            with (
                run.open_stream() as source,
                task_state.create_state_file(self._task) as (target, file),
            ):
                shutil.copyfileobj(source, target)
                file.metadata = run.metadata.serialize()
