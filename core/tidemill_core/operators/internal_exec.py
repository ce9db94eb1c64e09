"""Task-side implementations of the operators in `internal`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, key_columns, union_columns
from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.key_encoding import encode_nested_sort_key
from tidemill_core.columnar.sort import sort_rows
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.errors import ContractError
from tidemill_core.operators.internal import LoopCounterCheck
from tidemill_core.runtime.interfaces import Combiner, ObjectCombiner, Sink
from tidemill_core.runtime.task_context import TaskContext


class _CounterChecker:
    def __init__(self, check: LoopCounterCheck, task: TaskContext) -> None:
        self._check = check
        self._task = task

    @contextmanager
    def _check_counter_unchanged(self) -> Iterator[None]:
        counter = self._check.counter
        before = self._task.merge_thread_counters()[counter]
        yield
        if self._task.merge_thread_counters()[counter] != before:
            raise ContractError(
                f"A mapper or combiner incremented the loop counter {counter!r}. "
                "Count it in the reducer, or in a mapper that follows the reducer."
            )


class CounterCheckMapper(_CounterChecker, Sink):
    def __init__(self, check: LoopCounterCheck, task: TaskContext, sink: Sink) -> None:
        super().__init__(check, task)
        with self._check_counter_unchanged():
            self._mapper = check.operator.open_mapper(task, sink)
        self.needs_file_boundaries = self._mapper.needs_file_boundaries

    def put(self, batch: Batch) -> None:
        with self._check_counter_unchanged():
            self._mapper.put(batch)

    def end_file(self) -> None:
        with self._check_counter_unchanged():
            self._mapper.end_file()

    def close(self) -> None:
        with self._check_counter_unchanged():
            self._mapper.close()

    def abort(self) -> None:
        self._mapper.abort()


class CounterCheckCombiner(_CounterChecker, Combiner):
    def __init__(self, check: LoopCounterCheck, task: TaskContext) -> None:
        super().__init__(check, task)
        with self._check_counter_unchanged():
            self._combiner = check.operator.open_combiner(task)

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        with self._check_counter_unchanged():
            return self._combiner.combine(groups)

    def get_object_combiner(self) -> ObjectCombiner | None:
        combine_objects = self._combiner.get_object_combiner()
        return combine_objects and self._check_counter_unchanged()(combine_objects)

    def close(self) -> None:
        with self._check_counter_unchanged():
            self._combiner.close()

    def abort(self) -> None:
        self._combiner.abort()


class ForwardingSink(Sink):
    """An operator that buffers nothing, and so forwards file boundaries to `sink`."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.needs_file_boundaries = sink.needs_file_boundaries

    def end_file(self) -> None:
        self.sink.end_file()


def _to_pair_batch(keys: pl.DataFrame, values: pl.DataFrame) -> ColumnBatch:
    """Both arguments are value frames. The keys stay raw, so they need not be sortable."""
    return ColumnBatch(frame_ops.rename_prefix(keys, VALUE, KEY), values)


def zip_pairs(batch: Batch) -> pl.DataFrame:
    """Return a value frame with each pair of `batch` as a tuple."""
    if (frames := batch.get_union_frames()) is not None:
        return frame_ops.zip_columns(frame_ops.rename_prefix(frames[0], KEY, VALUE), frames[1])
    if (series := batch.get_key_series()) is not None and not isinstance(series.dtype, pl.Struct):
        as_values = encoder.encode_series(series, VALUE)
    else:
        as_values = encoder.encode_objects(batch.keys(), VALUE)
    return frame_ops.zip_columns(as_values, batch.get_value_columns())


class KeyByIndexExec(ForwardingSink):
    def __init__(self, task: TaskContext, sink: Sink) -> None:
        super().__init__(sink)
        self._next_index = task.get_task_index() << 32

    def put(self, batch: Batch) -> None:
        # One key per batch is sufficient, because the shuffle preserves the order of values.
        index_key = key_columns.add_sort_key(encoder.encode_objects([self._next_index], KEY))
        self._next_index += 1
        self.sink.put(GroupedBatch(index_key, np.array([len(batch)]), zip_pairs(batch)).to_pairs())


class UnwrapPairsExec(ForwardingSink):
    def put(self, batch: Batch) -> None:
        values = batch.get_value_columns()
        if [tag for tag, _ in union_columns.iter_variants(values, VALUE)] == ["t2"]:
            self.sink.put(_to_pair_batch(*frame_ops.unzip_columns(values, 2)))
        else:
            columns = zip(*union_columns.decode_objects(values, VALUE), strict=True)
            self.sink.put(
                _to_pair_batch(*(encoder.encode_objects(column, VALUE) for column in columns))
            )


class _ContainerTag(Enum):
    DICT = auto()
    LIST = auto()
    SET = auto()
    OBJECT = auto()


def _to_canonical_key(item: Any) -> Any:
    """Return a valid key that is equal for equal items."""
    if isinstance(item, str | int | float):
        return item
    if isinstance(item, tuple):
        return tuple(map(_to_canonical_key, item))
    if isinstance(item, list):
        return _ContainerTag.LIST, *map(_to_canonical_key, item)
    if isinstance(item, Mapping):
        return _ContainerTag.DICT, *sorted(
            map(_to_canonical_key, item.items()), key=encode_nested_sort_key
        )
    if isinstance(item, Set):
        return _ContainerTag.SET, *sorted(map(_to_canonical_key, item), key=encode_nested_sort_key)
    if dataclasses.is_dataclass(item):
        fields = (getattr(item, field.name) for field in dataclasses.fields(item) if field.compare)
        return _ContainerTag.OBJECT, type(item).__qualname__, *map(_to_canonical_key, fields)
    return item


class KeyByRecordExec(ForwardingSink):
    def put(self, batch: Batch) -> None:
        pairs = zip_pairs(batch)
        if union_columns.has_objects(pairs):
            as_keys = encoder.encode_objects(
                list(map(_to_canonical_key, union_columns.decode_objects(pairs, VALUE))), KEY
            )
        else:
            as_keys = frame_ops.rename_prefix(pairs, VALUE, KEY)
        self.sink.put(ColumnBatch(key_columns.add_sort_key(as_keys), pairs))


class _KeylessBatch(Batch):
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return len(self._batch)

    def keys(self) -> list[None]:
        return [None] * len(self)

    def values(self) -> Sequence[Any]:
        return self._batch.values()

    def get_position(self, index: int) -> object:
        return self._batch.get_position(index)

    def get_key_series(self) -> pl.Series:
        return pl.Series(dtype=pl.Null).clear(len(self))

    def get_value_series(self) -> pl.Series | None:
        return self._batch.get_value_series()

    def get_value_columns(self) -> pl.DataFrame:
        return self._batch.get_value_columns()


class DropKeysExec(ForwardingSink):
    def put(self, batch: Batch) -> None:
        self.sink.put(_KeylessBatch(batch))


class LocalLimitExec(ForwardingSink):
    def __init__(self, sink: Sink, count: int) -> None:
        super().__init__(sink)
        self._remaining_count = count

    def put(self, batch: Batch) -> None:
        if len(batch) <= self._remaining_count:
            self.sink.put(batch)
        elif self._remaining_count > 0:
            self.sink.put(
                _to_pair_batch(
                    *frame_ops.unzip_columns(zip_pairs(batch).head(self._remaining_count), 2)
                )
            )
        self._remaining_count -= len(batch)


class LocalTopKExec(Sink):
    def __init__(self, task: TaskContext, sink: Sink, count: int, descending: bool) -> None:
        self._sink = sink
        self._count = count
        self._descending = descending
        self._max_buffered_bytes = 16 * task.batch_bytes
        self._buffered_batches: list[ColumnBatch] = []
        # The sort key of the `count`-th pair so far. A later pair must sort strictly before it.
        self._cutoff: pl.Series | None = None

    def snapshot_key(self, key: object) -> object:
        return self._sink.snapshot_key(key)

    def put(self, batch: Batch) -> None:
        key_frame = batch.get_key_columns()
        if self._cutoff is None:
            self._buffered_batches.append(ColumnBatch(key_frame, batch.get_value_columns()))
        else:
            sort_keys = key_frame.get_column(SORT_KEY_COLUMN)
            is_candidate = (
                sort_keys > self._cutoff if self._descending else sort_keys < self._cutoff
            )
            if not is_candidate.any():
                return
            self._buffered_batches.append(
                ColumnBatch(
                    key_frame.filter(is_candidate), batch.get_value_columns().filter(is_candidate)
                )
            )
        is_over_budget = (
            sum(map(_estimate_batch_size, self._buffered_batches)) > self._max_buffered_bytes
        )
        if is_over_budget or sum(map(len, self._buffered_batches)) > 2 * self._count:
            self._truncate_buffer()
            if _estimate_batch_size(self._buffered_batches[0]) > self._max_buffered_bytes // 2:
                # Over the memory limit. The shuffle sorts the pairs, and the reducer applies the
                # limit.
                self._sink.put(self._buffered_batches.pop())

    def _truncate_buffer(self) -> None:
        key_frame = key_columns.concat_keys(
            [batch.get_key_columns() for batch in self._buffered_batches]
        )
        values = frame_ops.concat_frames(
            [batch.get_value_columns() for batch in self._buffered_batches]
        )
        sort_keys = key_frame.get_column(SORT_KEY_COLUMN)
        if self._descending:
            # Reverse the input and the output, to keep the descending sort stable.
            rows = len(sort_keys) - 1 - sort_rows(sort_keys.reverse())[0][::-1]
        else:
            rows = sort_rows(sort_keys)[0]
        rows = rows[: self._count]
        if len(rows) == self._count:
            self._cutoff = pl.Series([sort_keys[int(rows[-1])]])
        self._buffered_batches = [
            ColumnBatch(frame_ops.copy_frame(key_frame[rows]), frame_ops.copy_frame(values[rows]))
        ]

    def close(self) -> None:
        if self._buffered_batches:
            self._truncate_buffer()
            self._sink.put(self._buffered_batches.pop())


def _estimate_batch_size(batch: ColumnBatch) -> float:
    return batch.get_key_columns().estimated_size() + batch.get_value_columns().estimated_size()
