"""Keys with their values in columnar form: the unit of sorting, spilling, merging and reducing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import frame_ops, key_columns, large_values, union_columns
from tidemill_core.columnar.batches import ColumnBatch
from tidemill_core.columnar.key_columns import GROUPING_KEY_COLUMN, SORT_KEY_COLUMN
from tidemill_core.columnar.pickled_value import UNPICKLED_SIZE_FACTOR
from tidemill_core.columnar.sort import (
    Indices,
    differs_from_previous,
    expand_ranges,
)
from tidemill_core.columnar.union_columns import VALUE


@dataclass(frozen=True)
class GroupedBatch:
    """Row i of `keys` has the next `counts[i]` rows of `values`. Every count is at least 1."""

    keys: pl.DataFrame
    counts: Indices
    values: pl.DataFrame

    @staticmethod
    def from_pairs(keys: pl.DataFrame, values: pl.DataFrame) -> GroupedBatch:
        """Return an unsorted batch with one group per pair."""
        return GroupedBatch(keys, np.broadcast_to(np.int64(1), keys.height), values)

    @staticmethod
    def from_value_slice(
        keys: pl.DataFrame, group_offsets: Indices, first: int, values: pl.DataFrame
    ) -> GroupedBatch:
        """Return the groups of `values`, a slice at row `first` of the batch with these `keys`."""
        last = first + values.height
        start = int(np.searchsorted(group_offsets, first, "right")) - 1
        end = int(np.searchsorted(group_offsets, last, "left"))
        counts = np.diff(group_offsets[start : end + 1].clip(first, last)).astype(np.int64)
        return GroupedBatch(keys.slice(start, end - start), counts, values)

    @staticmethod
    def concat(batches: Sequence[GroupedBatch]) -> GroupedBatch:
        if len(batches) == 1:
            return batches[0]
        return GroupedBatch(
            key_columns.concat_keys([batch.keys for batch in batches]),
            np.concatenate([batch.counts for batch in batches]),
            frame_ops.concat_frames([batch.values for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def group_offsets(self) -> Indices:
        """The start offset of each group in `values`, followed by the total row count."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    @property
    def sort_keys(self) -> pl.Series:
        return self.keys.get_column(SORT_KEY_COLUMN)

    def decode_keys(self) -> list[Any]:
        return key_columns.decode_keys(self.keys)

    def decode_values(self) -> list[Any]:
        """Return the values of all groups as one flat list."""
        return union_columns.decode_objects(self.values, VALUE)

    def iter_value_lists(self) -> Iterator[list[Any]]:
        column = union_columns.get_native_series(self.values, VALUE)
        if (
            column is not None
            and column.dtype == pl.Int64
            and not column.has_nulls()
            and column.min() == column.max()
        ):
            return map([column[0]].__mul__, self.counts.tolist())
        values = self.decode_values()
        if len(values) == len(self):
            return map(list, zip(values, strict=True))
        group_offsets = self.group_offsets.tolist()
        return map(values.__getitem__, map(slice, group_offsets, group_offsets[1:], strict=False))

    def to_pairs(self) -> ColumnBatch:
        """Return the groups flattened to (key, value) pairs."""
        if self.values.height == len(self):
            return ColumnBatch(self.keys, self.values)
        return ColumnBatch(self.keys[np.repeat(np.arange(len(self)), self.counts)], self.values)

    def sort_by_key(self) -> GroupedBatch:
        """Return the batch in sort key order, with equal keys merged. Value order is preserved."""
        rows, starts = key_columns.argsort_keys(self.keys)
        if self.values.height == len(self):
            counts, value_rows = np.diff(starts, append=len(rows)), rows
        else:
            counts_by_row = self.counts[rows]
            counts = np.add.reduceat(counts_by_row, starts)
            value_rows = expand_ranges(self.group_offsets[rows], counts_by_row)
        return GroupedBatch(self.keys[rows[starts]], counts, self.values[value_rows])

    def merge_by_grouping_key(self) -> GroupedBatch:
        """Return the batch with adjacent groups merged if their grouping keys are equal."""
        if GROUPING_KEY_COLUMN not in self.keys.columns:
            return self
        return replace(
            self,
            keys=self.keys.drop(SORT_KEY_COLUMN).rename({GROUPING_KEY_COLUMN: SORT_KEY_COLUMN}),
        ).merge_adjacent_keys()

    def merge_adjacent_keys(self) -> GroupedBatch:
        """Return the batch with adjacent groups merged if their sort keys are equal."""
        starts = np.flatnonzero(differs_from_previous(self.sort_keys))
        return GroupedBatch(self.keys[starts], np.add.reduceat(self.counts, starts), self.values)

    def take(self, indices: Indices) -> GroupedBatch:
        counts = self.counts[indices]
        return GroupedBatch(
            self.keys[indices],
            counts,
            self.values[expand_ranges(self.group_offsets[indices], counts)],
        )

    def replace_values(self, counts: Indices, values: pl.DataFrame) -> GroupedBatch:
        """Return the same keys with new `values`. Keys whose entry in `counts` is 0 are dropped."""
        if counts.all():
            return GroupedBatch(self.keys, counts, values)
        nonempty_indices = np.flatnonzero(counts)
        return GroupedBatch(self.keys[nonempty_indices], counts[nonempty_indices], values)

    def slice(self, start: int, end: int) -> GroupedBatch:
        if start == 0 and end == len(self):
            return self
        first, last = self.group_offsets[start], self.group_offsets[end]
        return GroupedBatch(
            self.keys.slice(start, end - start),
            self.counts[start:end],
            self.values.slice(first, last - first),
        )

    @cached_property
    def _cumulative_sizes(self) -> Indices:
        """The estimated bytes before each group, followed by the total."""
        return frame_ops.compute_cumulative_sizes(self.keys) + frame_ops.compute_cumulative_sizes(
            self.values, self.group_offsets
        )

    @property
    def estimated_bytes(self) -> int:
        """The approximate size in memory, as columns or as Python objects."""
        return int(self._cumulative_sizes[-1])

    @property
    def coarse_estimated_bytes(self) -> int:
        """A cheaper form of `estimated_bytes` that does not scan the rows."""
        frames = (self.keys, self.values)
        fields = sum(frame.height * max(frame.width - 1, 1) for frame in frames)
        column_bytes = int(sum(frame.estimated_size() for frame in frames))
        stored_bytes = sum(
            size for frame in frames for _, _, size in large_values.iter_references(frame)
        )
        return fields * frame_ops.CELL_BYTES + column_bytes + stored_bytes

    def split_at_group_boundaries(self, chunk_bytes: int) -> Iterator[GroupedBatch]:
        """Yield chunks of about `chunk_bytes`, without splitting any group."""
        for start, end in _compute_chunk_ranges(self._cumulative_sizes, chunk_bytes):
            yield self.slice(start, end)

    def split_by_row_count(self, chunk_bytes: int) -> Iterator[GroupedBatch]:
        """Like `split_at_group_boundaries`, but assumes that all values have the same size.

        Use it only for a batch that fits in memory.
        """
        values_per_chunk = chunk_bytes * self.values.height // self.coarse_estimated_bytes
        for start, end in _compute_chunk_ranges(self.group_offsets, values_per_chunk + 1):
            yield self.slice(start, end)

    def split_by_size(self, chunk_bytes: int) -> Iterator[GroupedBatch]:
        """Yield chunks of about `chunk_bytes`. A group that is split repeats its key in each."""
        if not len(self):
            return
        if self.coarse_estimated_bytes * UNPICKLED_SIZE_FACTOR <= chunk_bytes:
            yield self
            return
        cumulative_sizes = frame_ops.compute_cumulative_sizes(self.values)
        # A key's size is attributed to its first value.
        cumulative_sizes[1:] += np.repeat(
            frame_ops.compute_cumulative_sizes(self.keys)[1:], self.counts
        )
        for first, last in _compute_chunk_ranges(cumulative_sizes, chunk_bytes):
            yield GroupedBatch.from_value_slice(
                self.keys, self.group_offsets, first, self.values.slice(first, last - first)
            )


def _compute_chunk_ranges(cumulative_sizes: Indices, chunk_bytes: int) -> Iterator[tuple[int, int]]:
    split_points = np.arange(0, cumulative_sizes[-1], chunk_bytes)
    return pairwise(
        sorted(
            {*np.searchsorted(cumulative_sizes, split_points).tolist(), len(cumulative_sizes) - 1}
        )
    )
