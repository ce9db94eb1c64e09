"""Columnar sort-merge and broadcast joins. A sort-merge join's groups need not fit in memory."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, large_values
from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.hash_index import ABSENT, HashIndex, RowIds
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.sort import Indices, expand_ranges
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.columnar.union_columns import VALUE
from tidemill_core.errors import ContractError
from tidemill_core.operators.internal_exec import ForwardingSink
from tidemill_core.pipelines.selection_exec import put_rows
from tidemill_core.runtime.interfaces import GroupSink, Sink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.sizes import format_size
from tidemill_core.vectorizer import columns
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.merging import BATCH_SIZE_FACTOR
from tidemill_core.vectorizer.vectors import Mask, Record, Vector


@dataclass(frozen=True)
class _JoinSide:
    """One side of a join. Key i has `counts[i]` rows of `values`, starting at `starts[i]`."""

    values: pl.DataFrame
    cumulative_sizes: Indices
    starts: Indices
    counts: Indices

    def gather_rows(self, group_ids: Indices, offsets: Indices) -> pl.DataFrame:
        """Return the value at each of `offsets` in its group, or None for an empty group."""
        indices = pl.Series(self.starts[group_ids] + offsets)
        if not (is_missing := self.counts[group_ids] == 0).any():
            return self.values[indices]
        return self.values.select(pl.all().gather(indices.set(pl.Series(is_missing), None)))

    def compute_mean_sizes(self) -> Indices:
        """Return the mean estimated bytes per value of each group."""
        total: Indices = (
            self.cumulative_sizes[self.starts + self.counts] - self.cumulative_sizes[self.starts]
        )
        return total // np.maximum(self.counts, 1)


class _JoinBase:
    def __init__(self, task: TaskContext, sink: Sink, how: str) -> None:
        self._task = task
        self._output = sink
        self._keeps_left = how in ("left", "outer")
        self._keeps_right = how in ("right", "outer")

    def _emit_product(self, keys: pl.DataFrame, left: _JoinSide, right: _JoinSide) -> None:
        """Emit the cross product of `left` and `right` for each key, in bounded batches."""
        sizes = (
            left.compute_mean_sizes()
            + right.compute_mean_sizes()
            + np.diff(frame_ops.compute_cumulative_sizes(keys))
        )
        for group_ids, left_offsets, right_offsets in self._iter_product(
            left.counts, right.counts, sizes
        ):
            values = frame_ops.zip_columns(
                left.gather_rows(group_ids, left_offsets),
                right.gather_rows(group_ids, right_offsets),
            )
            self._output.put(ColumnBatch(keys[group_ids], values))

    def _iter_product(
        self, left_counts: Indices, right_counts: Indices, sizes: Indices
    ) -> Iterator[tuple[Indices, Indices, Indices]]:
        """Yield batches of output rows, as each row's group and its offset in both sides.

        `sizes` has the estimated bytes of one output row of each group.
        """
        right_counts = np.maximum(right_counts, self._keeps_left)
        counts = np.maximum(left_counts, self._keeps_right) * right_counts
        output_offsets = np.concatenate([[0], np.cumsum(counts)])
        cumulative_sizes = np.concatenate([[0], np.cumsum(counts * sizes.astype(float))])
        byte_offsets = np.arange(0, cumulative_sizes[-1], 4 * self._task.batch_bytes)
        split_points = np.interp(byte_offsets, cumulative_sizes, output_offsets).astype(np.int64)
        for first, last in pairwise([*split_points.tolist(), int(output_offsets[-1])]):
            if first < last:
                start, end = np.searchsorted(output_offsets, [first, last - 1], "right")
                batch_counts = np.diff(output_offsets[start - 1 : end + 1].clip(first, last))
                group_ids = np.repeat(np.arange(start - 1, end), batch_counts)
                offsets = np.arange(first, last) - output_offsets.take(group_ids)
                yield group_ids, *np.divmod(offsets, right_counts.take(group_ids))
            self._task.report_progress()


class TagValuesExec(ForwardingSink):
    """Replaces each value by `(tag, value)`, or by `(tag, None)` unless `keeps_values`."""

    def __init__(self, sink: Sink, tag: int, keeps_values: bool = True) -> None:
        super().__init__(sink)
        self._tag = tag
        self._keeps_values = keeps_values

    def snapshot_key(self, key: object) -> object:
        return self.sink.snapshot_key(key)

    def put(self, batch: Batch) -> None:
        values = batch.get_value_columns() if self._keeps_values else None
        tagged_values = tag_values(self._tag, values, len(batch))
        self.sink.put(ColumnBatch(batch.get_raw_key_columns(), tagged_values))


def tag_values(tag: int, values: pl.DataFrame | None, row_count: int) -> pl.DataFrame:
    tags = encoder.encode_constant(tag, row_count, VALUE)
    return frame_ops.zip_columns(tags, tags[[VALUE]] if values is None else values)


def count_side_values(groups: GroupedBatch, is_right: bool) -> int:
    """Return the number of values of one side in `groups`, which is the input of a join."""
    tags = frame_ops.unzip_columns(groups.values, 2)[0].get_column(f"{VALUE}.bool")
    return int((tags == is_right).sum())


def _split_sides(groups: GroupedBatch) -> tuple[_JoinSide, _JoinSide]:
    tags, values = frame_ops.unzip_columns(groups.values, 2)
    is_right = tags.get_column(f"{VALUE}.bool").to_numpy()
    starts = groups.group_offsets[:-1]
    right_counts = np.add.reduceat(is_right, starts, dtype=np.int64)
    sizes = frame_ops.compute_cumulative_sizes(values)
    return (
        _JoinSide(values, sizes, starts + right_counts, groups.counts - right_counts),
        _JoinSide(values, sizes, starts, right_counts),
    )


class SortMergeJoinExec(_JoinBase, GroupSink):
    batch_size_factor = BATCH_SIZE_FACTOR

    def put(self, groups: GroupedBatch) -> None:
        self._emit_product(groups.keys, *_split_sides(groups))

    def put_spilled_group(self, group: SpilledGroup) -> None:
        counts = [[side.counts[0] for side in _split_sides(chunk)] for chunk in group.iter_chunks()]
        left_chunks, right_chunks = (np.flatnonzero(side).tolist() for side in np.transpose(counts))
        if not left_chunks or not right_chunks:
            for chunk in group.iter_chunks():
                self.put(chunk)
            return
        # Both sides are non-empty, so use a block nested-loop join over the chunks.
        for left_index in left_chunks:
            chunk = group.read_chunk(left_index)
            left = _split_sides(chunk)[0]
            for right_index in right_chunks:
                self._emit_product(chunk.keys, left, _split_sides(group.read_chunk(right_index))[1])


class SemiJoinExec(GroupSink):
    """Emits the left records whose key has a right record, or else those whose key has none."""

    def __init__(self, sink: Sink, keeps_matches: bool) -> None:
        self._sink = sink
        self._keeps_matches = keeps_matches

    def put(self, groups: GroupedBatch) -> None:
        left, right = _split_sides(groups)
        self._emit_side(groups.keys, left, right.counts > 0)

    def put_spilled_group(self, group: SpilledGroup) -> None:
        has_match = _split_sides(group.read_chunk(0))[1].counts > 0
        for chunk in group.iter_chunks():
            self._emit_side(chunk.keys, _split_sides(chunk)[0], has_match)

    def _emit_side(self, keys: pl.DataFrame, left: _JoinSide, has_match: Mask) -> None:
        counts = left.counts * (has_match == self._keeps_matches)
        if len(kept := np.flatnonzero(counts)):
            values = left.values[expand_ranges(left.starts[kept], counts[kept])]
            self._sink.put(GroupedBatch(keys[kept], counts[kept], values).to_pairs())


class _SortKeyIndex:
    """An exact index of `sort_keys`, which must be distinct and not empty."""

    def __init__(self, sort_keys: pl.Series) -> None:
        self._sort_keys = sort_keys.rechunk()
        self._seed = next(seed for seed in count() if sort_keys.hash(seed).is_unique().all())
        self._index = HashIndex()
        self._index.append_rows(sort_keys.hash(self._seed).to_numpy())

    def find_rows(self, probes: pl.Series) -> RowIds:
        """Return the row of each of `probes`, or ABSENT."""
        rows = self._index.find_rows(probes.hash(self._seed).to_numpy())
        found = self._sort_keys.gather(np.maximum(rows, 0).view(np.uint32))
        return np.where((found == probes).to_numpy(), rows, ABSENT)


@dataclass(frozen=True)
class _BroadcastTable:
    index: _SortKeyIndex | None
    size_bytes: int
    # Unset for a semi or anti join.
    side: _JoinSide | None = None
    mean_sizes: np.ndarray | None = None
    vector: Vector | None = None


# In a stream's task process: by shuffle, its entry of `broadcast_versions` and its table.
_cached_tables: dict[int, tuple[str, _BroadcastTable]] = {}


def _load_table(
    task: TaskContext,
    input_index: int,
    build_table: Callable[[TaskContext, list[GroupedBatch]], _BroadcastTable],
) -> _BroadcastTable:
    """Return the table of a broadcast input. A stream reuses it in later batches if it is small."""

    def read_table() -> _BroadcastTable:
        chunks = task.broadcast_inputs[input_index]()
        return build_table(task, list(_check_broadcast_size(chunks, task.memory_bytes)))

    if not task.broadcast_versions:
        return read_table()
    shuffle = task.assignment.broadcast_reads[input_index].shuffle
    version = task.broadcast_versions[input_index]
    cached = _cached_tables.pop(shuffle, None)
    table = cached[1] if cached and cached[0] == version else read_table()
    total_bytes = table.size_bytes + sum(each.size_bytes for _, each in _cached_tables.values())
    # The files of large values are removed with the attempt.
    has_large_values = table.side and any(large_values.iter_references(table.side.values))
    if total_bytes <= task.memory_bytes // 4 and not has_large_values:
        _cached_tables[shuffle] = version, table
    return table


def _build_key_table(task: TaskContext, chunks: list[GroupedBatch]) -> _BroadcastTable:
    if not chunks:
        return _BroadcastTable(None, 0)
    sort_keys = pl.concat([chunk.sort_keys for chunk in chunks]).unique()
    return _BroadcastTable(_SortKeyIndex(sort_keys), sum(each.estimated_bytes for each in chunks))


def _build_value_table(task: TaskContext, chunks: list[GroupedBatch]) -> _BroadcastTable:
    index, size_bytes = None, sum(chunk.estimated_bytes for chunk in chunks)
    # The last group is empty. It is the match of absent keys, and starts at a value of None.
    values, offsets = encoder.encode_objects([None], VALUE), np.zeros(1, np.int64)
    if chunks:
        table = GroupedBatch.concat(chunks).merge_adjacent_keys()
        chunks.clear()
        index = _SortKeyIndex(table.sort_keys)
        values, offsets = frame_ops.concat_frames([table.values, values]), table.group_offsets
    sizes = frame_ops.compute_cumulative_sizes(values)
    side = _JoinSide(values, sizes, offsets, np.diff(offsets, append=offsets[-1]))
    vector = _decode_immutable_values(values) if task.vectorize else None
    return _BroadcastTable(index, size_bytes, side, side.compute_mean_sizes(), vector)


class BroadcastSemiJoinExec(ForwardingSink):
    def __init__(
        self, task: TaskContext, sink: Sink, input_index: int, keeps_matches: bool
    ) -> None:
        super().__init__(sink)
        self._keeps_matches = keeps_matches
        self._index = _load_table(task, input_index, _build_key_table).index

    def put(self, batch: Batch) -> None:
        has_match = np.zeros(len(batch), bool)
        if self._index is not None:
            probes = batch.get_key_columns().get_column(SORT_KEY_COLUMN)
            has_match = self._index.find_rows(probes) != ABSENT
        put_rows(self.sink, batch, np.flatnonzero(has_match == self._keeps_matches))


class BroadcastJoinExec(_JoinBase, ForwardingSink):
    """A hash join with the broadcast side. It emits vectors if the values are immutable."""

    def __init__(self, task: TaskContext, sink: Sink, how: str, input_index: int) -> None:
        _JoinBase.__init__(self, task, sink, how)
        ForwardingSink.__init__(self, sink)
        table = _load_table(task, input_index, _build_value_table)
        assert table.side is not None and table.mean_sizes is not None
        self._index, self._table = table.index, table.side
        self._mean_sizes, self._right_vector = table.mean_sizes, table.vector

    def put(self, batch: Batch) -> None:
        keys = batch.get_key_columns()
        matches = np.full(len(batch), ABSENT, np.int32)
        if self._index is not None:
            matches = self._index.find_rows(keys.get_column(SORT_KEY_COLUMN))
        table = self._table
        right = replace(table, starts=table.starts.take(matches), counts=table.counts.take(matches))
        left_counts = np.ones(len(batch), np.int64)
        if (vectors := self._get_vectors(batch)) is None:
            values = batch.get_value_columns()
            sizes = frame_ops.compute_cumulative_sizes(values)
            left = _JoinSide(values, sizes, np.arange(len(batch)), left_counts)
            self._emit_product(keys, left, right)
            return
        key_vector, left_vector, right_vector = vectors
        left_bytes = columns.estimate_bytes(key_vector) + columns.estimate_bytes(left_vector)
        sizes = self._mean_sizes.take(matches) + (left_bytes // len(batch) + frame_ops.CELL_BYTES)
        for rows, _, offsets in self._iter_product(left_counts, right.counts, sizes):
            fields = left_vector.take(rows), right_vector.take(right.starts.take(rows) + offsets)
            self._output.put(columns.VectorBatch(key_vector.take(rows), Record(tuple, fields)))

    def _get_vectors(self, batch: Batch) -> tuple[Vector, Vector, Vector] | None:
        """Return the keys and values of `batch` and the table's values, if rows may share them."""
        if self._right_vector is not None:
            with suppress(UnsupportedError):
                keys, values = columns.from_batch(batch)
                if columns.is_immutable(values):
                    return keys, values, self._right_vector
            self._right_vector = None
        return None


def _decode_immutable_values(values: pl.DataFrame) -> Vector | None:
    try:
        vector = columns.decode_vector(values, VALUE)
    except UnsupportedError:
        return None
    return vector if columns.is_immutable(vector) else None


def _check_broadcast_size(
    chunks: Iterator[GroupedBatch], memory_bytes: int
) -> Iterator[GroupedBatch]:
    remaining_bytes = max_bytes = memory_bytes // 2
    for chunk in chunks:
        remaining_bytes -= chunk.estimated_bytes
        if remaining_bytes < 0:
            raise ContractError(
                f"The broadcast side of a join exceeds {format_size(max_bytes)}, half of a task's "
                "memory. Remove broadcast=True, or increase the workers' --memory."
            )
        yield chunk
