"""The map-side sort buffer. It dictionary-encodes keys, to fit more pairs between spills."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, key_columns
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.hash_index import RowIds
from tidemill_core.columnar.hashing import hash_rows
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.sort import Indices, argsort_ranks
from tidemill_core.columnar.string_views import get_buffer_sizes
from tidemill_core.columnar.union_columns import VALUE
from tidemill_core.sizes import KB
from tidemill_worker.task.digest import OutputDigest
from tidemill_worker.task.key_dictionary import KeyDictionary

# Keys are encoded in batches of at least this many. Each batch also copies the dictionary.
MIN_ENCODED_KEYS = 100_000
# Memory for a value's entry id, and for the sort's index of it.
_VALUE_OVERHEAD_BYTES = 16
# A smaller frame is copied without measuring its buffers, so a small job need not import PyArrow.
_MIN_MEASURED_BYTES = 16 * KB


class SortBuffer:
    """Buffers the pairs of one spill, and adds them to `digest`.

    If `constant` is `(value,)`, every pair has that value, and only the keys are counted.
    """

    def __init__(
        self, capacity_bytes: int, digest: OutputDigest, constant: tuple[object] | None
    ) -> None:
        self.constant = constant
        self._capacity_bytes = capacity_bytes
        self._digest = digest
        self._dictionary = KeyDictionary()
        self._pending_keys: list[pl.DataFrame] = []
        self._pending_values: list[pl.DataFrame] = []
        self._pending_count = self._pending_bytes = self._value_bytes = 0
        # The string buffers that the pending frames retain: their sizes by address, and the total.
        self._retained_sizes: dict[int, int] = {}
        self._retained_bytes = 0
        self._entry_ids: list[RowIds] = []
        self._values: list[pl.DataFrame] = []
        # By dictionary entry: the number of its values, and the sum of their hashes.
        self._counts = np.zeros(0, np.int64)
        self._hash_sums = np.zeros(0, np.uint64)

    @property
    def estimated_bytes(self) -> int:
        return self._dictionary.estimated_bytes + self._value_bytes + self._pending_bytes

    def add_pairs(self, keys: pl.DataFrame, values: pl.DataFrame | None) -> None:
        """`keys` may be raw. `values` is None if the buffer has a constant value."""
        if values is not None:
            self._pending_values.append(self._track_buffers(values))
            self._pending_bytes += _estimate_value_bytes(values)
        self._pending_keys.append(self._track_buffers(keys))
        self._pending_count += keys.height
        self._pending_bytes += frame_ops.estimate_sort_bytes(keys)
        if (
            self._pending_count >= max(MIN_ENCODED_KEYS, self._dictionary.entry_count)
            or max(self._pending_bytes, self._retained_bytes) > self._capacity_bytes // 8
        ):
            self._encode_pending()

    def _track_buffers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Count the buffers of `frame`, or return a copy. A substring retains its whole source."""
        columns = [column for column in frame if column.dtype in (pl.String, pl.Binary)]
        if columns and frame.estimated_size() < _MIN_MEASURED_BYTES:
            return frame_ops.copy_frame(frame)
        for column in columns:
            for address, size in get_buffer_sizes(column).items():
                self._retained_bytes += size - self._retained_sizes.get(address, 0)
                self._retained_sizes[address] = size
        return frame

    def _encode_pending(self) -> None:
        should_copy = self._retained_bytes > self._pending_bytes
        keys = key_columns.concat_keys(self._pending_keys)
        entry_ids = self._dictionary.add_keys(keys, should_copy)
        if (missing_count := self._dictionary.entry_count - len(self._counts)) > 0:
            self._counts = np.pad(self._counts, (0, missing_count))
            self._hash_sums = np.pad(self._hash_sums, (0, missing_count * (not self.constant)))
        np.add.at(self._counts, entry_ids, 1)
        if self._pending_values:
            # Rechunking may copy the text, so it is done while only a part of it is pending.
            values = frame_ops.concat_frames(self._pending_values)
            values = frame_ops.copy_frame(values) if should_copy else values
            self._value_bytes += _estimate_value_bytes(values)
            # Hashing is four times as fast before the sort, while strings are contiguous.
            np.add.at(self._hash_sums, entry_ids, hash_rows(values))
            self._entry_ids.append(entry_ids)
            self._values.append(values)
        self._pending_keys, self._pending_values = [], []
        self._pending_count = self._pending_bytes = self._retained_bytes = 0
        self._retained_sizes.clear()

    def drain_sorted(self) -> Iterator[GroupedBatch]:
        """Remove and return all pairs as sorted chunks. A key may span several chunks."""
        if self._pending_keys:
            self._encode_pending()
        entries = self._dictionary.take_entries()
        if self.constant:
            value_hash = hash_rows(encoder.encode_constant(*self.constant, 1, VALUE))
            self._hash_sums = self._counts.view(np.uint64) * value_hash
        self._digest.add_groups(entries.get_column(SORT_KEY_COLUMN), self._hash_sums)
        rows, starts = key_columns.argsort_keys(entries)
        counts = self._counts[rows]
        if len(starts) < len(rows):
            counts = np.add.reduceat(counts, starts)
        keys = entries[rows[starts]]
        del entries
        self._counts, self._hash_sums = np.zeros(0, np.int64), np.zeros(0, np.uint64)
        if self.constant:
            max_values = self._capacity_bytes // 256 + 1
            return _expand_counts(keys, counts, *self.constant, max_values)
        value_rows = self._sort_value_rows(rows, starts)
        values, self._values = frame_ops.concat_frames(self._values).rechunk(), []
        return iter([GroupedBatch(keys, counts, values[value_rows])])

    def _sort_value_rows(self, entry_rows: Indices, starts: Indices) -> Indices:
        """Return the stable order of the values, given the result of sorting the entries."""
        entry_ids, self._entry_ids = np.concatenate(self._entry_ids), []
        if len(entry_ids) == len(entry_rows) and (entry_ids[1:] > entry_ids[:-1]).all():
            return entry_rows
        ranks = np.empty(len(entry_rows), np.min_scalar_type(len(starts)))
        ranks[entry_rows] = np.repeat(
            np.arange(len(starts)), np.diff(starts, append=len(entry_rows))
        )
        return argsort_ranks(ranks[entry_ids])


def _estimate_value_bytes(values: pl.DataFrame) -> int:
    return frame_ops.estimate_sort_bytes(values) + values.height * _VALUE_OVERHEAD_BYTES


def _expand_counts(
    keys: pl.DataFrame, counts: Indices, value: object, max_values: int
) -> Iterator[GroupedBatch]:
    """Yield chunks of up to `max_values` values, with `counts[i]` copies of `value` for key i."""
    group_offsets = np.concatenate([[0], np.cumsum(counts)])
    total = int(group_offsets[-1])
    values = encoder.encode_constant(value, min(total, max_values), VALUE)
    for first in range(0, total, max_values):
        yield GroupedBatch.from_value_slice(keys, group_offsets, first, values.head(total - first))
