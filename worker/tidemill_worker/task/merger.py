"""An external k-way merge of sorted runs. It is stable: equal keys keep their run order."""

import heapq
import os
import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tidemill_core.columnar.block_io import (
    BlockWriter,
    CorruptBlockError,
    ListBlock,
    concat_list_blocks,
    read_block,
    read_sole_list_block,
)
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.sizes import KB
from tidemill_proto.task_pb2 import Run
from tidemill_worker.failures import FetchFailedError
from tidemill_worker.task.memory_budget import MemoryBudget

MAX_COALESCED_RUN_BYTES = 32 * KB
# The greatest size of a list block in memory, relative to its size on disk.
_LIST_BLOCK_SIZE_FACTOR = 16


# By attempt id: a function that is applied to each block of that attempt's runs.
type BlockTransforms = Mapping[str, Callable[[GroupedBatch], GroupedBatch]]


# Receives the size on disk and the record count of a block.
type ReadCallback = Callable[[int, int], None]


def read_runs(runs: Sequence[Run], on_consumed: Callable[[int], None]) -> Iterator[GroupedBatch]:
    """Yield the blocks of `runs` in order. After each, call `on_consumed` with its size on disk."""
    sizes: list[int] = []
    for run in runs:
        with ExitStack() as files:
            cursor = _RunCursor(run, files, lambda size, _: sizes.append(size))
            while cursor.has_more:
                cursor.load_block()
                yield cursor.blocks.pop()
                on_consumed(sizes.pop())


def merge_runs(
    runs: Sequence[Run],
    budget: MemoryBudget,
    spill_directory: Path,
    on_read: ReadCallback,
    transforms: BlockTransforms | None = None,
) -> Iterator[GroupedBatch]:
    """Return the sorted chunks of the merged `runs`. A key may span consecutive chunks.

    `on_read` is called with the bytes and records of `runs` that each block accounts for.
    """
    input_bytes = sum(run.length for run in runs)
    runs = list(_coalesce_small_runs(runs, budget, spill_directory))
    runs = _merge_intermediate_runs(
        runs, budget, spill_directory, lambda *_: on_read(0, 0), transforms
    )
    scale = input_bytes / max(sum(run.length for run in runs), 1)
    return _merge_single_pass(
        runs, budget, lambda size, count: on_read(round(size * scale), count), transforms
    )


def _coalesce_small_runs(
    runs: Sequence[Run], budget: MemoryBudget, spill_directory: Path
) -> Iterator[Run]:
    """Yield `runs`, with adjacent runs of one list block merged. That builds one frame for all."""
    blocks: list[ListBlock] = []
    block_bytes = 0

    def flush_blocks() -> Run:
        merged = concat_list_blocks(blocks).sort_by_key()
        blocks.clear()
        return write_run([merged], budget, spill_directory)

    for run in runs:
        block = None
        if run.length <= MAX_COALESCED_RUN_BYTES:
            with ExitStack() as files:
                block = _RunCursor(run, files, lambda *_: None).read_sole_list_block()
        if blocks and (block is None or block_bytes > budget.merge_chunk_bytes):
            yield flush_blocks()
            block_bytes = 0
        if block is None:
            yield run
        else:
            blocks.append(block)
            block_bytes += run.length * _LIST_BLOCK_SIZE_FACTOR
    if blocks:
        yield flush_blocks()


def write_run(chunks: Iterable[GroupedBatch], budget: MemoryBudget, spill_directory: Path) -> Run:
    descriptor, path = tempfile.mkstemp(dir=spill_directory)
    with os.fdopen(descriptor, "wb") as file:
        block_writer = BlockWriter(file)
        for chunk in chunks:
            for block in chunk.split_by_size(budget.block_bytes):
                block_writer.write(block)
        return Run(path=path, length=file.tell())


def _merge_intermediate_runs(
    runs: list[Run],
    budget: MemoryBudget,
    spill_directory: Path,
    on_read: ReadCallback,
    transforms: BlockTransforms | None,
) -> list[Run]:
    """Return at most `budget.fan_in` runs. Merging only adjacent runs preserves value order."""
    start = 0
    while (excess := len(runs) - budget.fan_in) > 0:
        if start >= len(runs) - 1:
            start = 0
        adjacent = slice(start, start + min(budget.fan_in, excess + 1))
        merged = write_run(
            _merge_single_pass(runs[adjacent], budget, on_read, transforms), budget, spill_directory
        )
        for run in runs[adjacent]:
            if not run.attempt_id:
                os.unlink(run.path)
        runs[adjacent] = [merged]
        start += 1
    return runs


def _merge_single_pass(
    runs: Sequence[Run],
    budget: MemoryBudget,
    on_read: ReadCallback,
    transforms: BlockTransforms | None,
) -> Iterator[GroupedBatch]:
    with ExitStack() as files:
        cursors = [_RunCursor(run, files, on_read, transforms) for run in runs]
        # A min-heap of (last loaded key, run index) for the runs with unread blocks. No unread
        # record sorts before its minimum, so all records up to that key can be emitted.
        frontier: list[tuple[bytes, int]] = []

        def load_block(run_index: int) -> int:
            estimated_bytes = cursors[run_index].load_block()
            if cursors[run_index].has_more:
                heapq.heappush(frontier, (cursors[run_index].blocks[-1].sort_keys[-1], run_index))
            return estimated_bytes

        for run_index in range(len(cursors)):
            load_block(run_index)
        while frontier:
            last_key, last_run = frontier[0]
            parts = [
                part
                for run_index, cursor in enumerate(cursors)
                for part in cursor.take_until(last_key, inclusive=run_index <= last_run)
            ]
            yield _concat_and_sort(parts, len(cursors))
            remaining_bytes = budget.merge_chunk_bytes
            while frontier and remaining_bytes > 0:
                remaining_bytes -= load_block(heapq.heappop(frontier)[1])
        if remaining_blocks := [part for cursor in cursors for part in cursor.blocks]:
            yield _concat_and_sort(remaining_blocks, len(cursors))


def _concat_and_sort(parts: list[GroupedBatch], run_count: int) -> GroupedBatch:
    if run_count == len(parts) == 1:
        return parts.pop()
    merged = GroupedBatch.concat(parts)
    parts.clear()
    return merged.merge_adjacent_keys() if run_count == 1 else merged.sort_by_key()


class _RunCursor:
    def __init__(
        self,
        run: Run,
        files: ExitStack,
        on_read: ReadCallback,
        transforms: BlockTransforms | None = None,
    ) -> None:
        self._transform = transforms.get(run.attempt_id) if transforms else None
        self.blocks: list[GroupedBatch] = []
        self._run = run
        self._offset = run.offset
        self._end = run.offset + run.length
        self._on_read = on_read
        try:
            self._descriptor = os.open(run.path, os.O_RDONLY)
        except FileNotFoundError as error:
            raise self._make_fetch_error(error.strerror) from None
        files.callback(os.close, self._descriptor)

    @property
    def has_more(self) -> bool:
        return self._offset < self._end

    def load_block(self) -> int:
        """Load the next block, and return its estimated size in bytes."""
        with self._report_corruption():
            block, end = read_block(self._descriptor, self._offset, self._end)
        self.blocks.append(self._transform(block) if self._transform else block)
        self._on_read(end - self._offset, self.blocks[-1].values.height)
        self._offset = end
        return block.coarse_estimated_bytes

    def read_sole_list_block(self) -> ListBlock | None:
        with self._report_corruption():
            return read_sole_list_block(self._descriptor, self._offset, self._end)

    @contextmanager
    def _report_corruption(self) -> Iterator[None]:
        try:
            yield
        except CorruptBlockError as error:
            if not self._run.attempt_id:
                raise
            raise self._make_fetch_error(error) from None

    def _make_fetch_error(self, reason: object) -> FetchFailedError:
        attempt_id = self._run.attempt_id
        message = f"The output of attempt {attempt_id} is missing or corrupt: {reason}"
        return FetchFailedError([attempt_id], message)

    def take_until(self, key: bytes, inclusive: bool) -> list[GroupedBatch]:
        # A block is loaded only once the frontier has passed the one before it.
        if not self.blocks:
            return []
        *complete_blocks, last = self.blocks
        split_index = (bisect_right if inclusive else bisect_left)(last.sort_keys, key)
        self.blocks = [last.slice(split_index, len(last))] if split_index < len(last) else []
        return [*complete_blocks, last.slice(0, split_index)] if split_index else complete_blocks
