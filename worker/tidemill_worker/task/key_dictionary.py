"""Dictionary encoding of a sort buffer's keys, so that only distinct keys get sort keys."""

import numpy as np
import polars as pl

from tidemill_core.columnar import frame_ops, key_columns
from tidemill_core.columnar.hash_index import ABSENT, HashIndex, RowIds
from tidemill_core.columnar.hashing import Hashes, hash_rows
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.sort import BooleanMask, Indices, group_hashes

# Below this many keys, the fixed cost of a lookup exceeds its benefit.
MIN_LOOKUP_ROWS = 2048
# Lookups start if a sample of the first keys suggests fewer distinct keys than this.
MAX_DISTINCT_KEYS = 1_000_000
SAMPLE_ROWS = 8192
# They stop once this many keys have been added, if more than this share of them were new.
MIN_TRIAL_ROWS = 400_000
MAX_DISTINCT_SHARE = 0.85

# Memory for the sort's indices and ranks.
_KEY_OVERHEAD_BYTES = 64


class KeyDictionary:
    """Gives each key the id of an entry with an equal key. Ids are in order of first occurrence.

    Equal keys may have several entries, as 1 and 1.0 do. Sorting the entries merges those.
    """

    def __init__(self) -> None:
        self.entry_count = 0
        self._entries: list[pl.DataFrame] = []
        self._entry_bytes = 0
        self._key_count = 0
        self._has_duplicates = False
        self._index: HashIndex | None = HashIndex()

    @property
    def estimated_bytes(self) -> int:
        return self._entry_bytes + (self._index.estimated_bytes if self._index else 0)

    def add_keys(self, keys: pl.DataFrame, should_copy: bool) -> RowIds:
        """Return the entry id of each of `keys`, a key frame that may be raw.

        With `should_copy`, the entries do not retain the string buffers of `keys`.
        """
        self._key_count += keys.height
        if self._index is not None and not self._has_duplicates and keys.height >= SAMPLE_ROWS:
            self._has_duplicates = _has_few_distinct_keys(keys)
            self._index = self._index if self._has_duplicates else None
        if should_copy and (self._index is None or self._key_count < MIN_LOOKUP_ROWS):
            keys = frame_ops.copy_frame(keys)
        if self._index is None:
            return self._append_entries(keys)
        if self._key_count < MIN_LOOKUP_ROWS:
            return self._append_unindexed(self._index, keys)
        entry_ids = self._find_or_append(self._index, keys)
        if self._key_count >= MIN_TRIAL_ROWS and (
            self.entry_count > MAX_DISTINCT_SHARE * self._key_count
        ):
            self._index = None
        return entry_ids

    def take_entries(self) -> pl.DataFrame:
        """Return the key frame of all entries. The dictionary is unusable afterwards."""
        entries, self._entries, self._index = self._entries, [], None
        return key_columns.concat_keys(entries)

    def _find_or_append(self, index: HashIndex, keys: pl.DataFrame) -> RowIds:
        keys = key_columns.to_compact_keys(keys)
        hashes = _hash_keys(keys)
        entry_ids = index.find_rows(hashes)
        if len(absent := np.flatnonzero(entry_ids == ABSENT)):
            first_rows, group_ids = _find_first_occurrences(hashes[absent])
            new_rows = absent[first_rows]
            index.append_rows(hashes[new_rows])
            entry_ids[absent] = self._append_entries(frame_ops.copy_frame(keys[new_rows]))[
                group_ids
            ]
        self._entries = [key_columns.concat_keys(self._entries)]
        if len(collisions := np.flatnonzero(~_compare_keys(keys, self._entries[0], entry_ids))):
            entry_ids[collisions] = self._append_unindexed(index, keys[collisions])
        return entry_ids

    def _append_unindexed(self, index: HashIndex, keys: pl.DataFrame) -> RowIds:
        """Append entries that no lookup will find. They get arbitrary hashes in `index`."""
        entry_ids = self._append_entries(keys)
        index.append_rows(hash_rows(pl.DataFrame({"entry_id": entry_ids.astype(np.int64)})))
        return entry_ids

    def _append_entries(self, keys: pl.DataFrame) -> RowIds:
        keys = key_columns.ensure_sort_key(keys)
        self._entries.append(keys)
        self._entry_bytes += frame_ops.estimate_sort_bytes(keys) + keys.height * _KEY_OVERHEAD_BYTES
        self.entry_count += keys.height
        return np.arange(self.entry_count - keys.height, self.entry_count, dtype=np.int32)


def _hash_keys(keys: pl.DataFrame) -> Hashes:
    if SORT_KEY_COLUMN in keys.columns:
        return keys.get_column(SORT_KEY_COLUMN).hash().to_numpy()
    return hash_rows(keys)


def _has_few_distinct_keys(keys: pl.DataFrame) -> bool:
    sample = keys.sample(SAMPLE_ROWS, seed=0)
    duplicate_count = np.count_nonzero(~group_hashes(_hash_keys(sample))[1])
    # By the birthday problem, a sample of n from d distinct keys has about n * n / 2d duplicates.
    return bool(2 * duplicate_count * MAX_DISTINCT_KEYS > SAMPLE_ROWS**2)


def _find_first_occurrences(hashes: Hashes) -> tuple[Indices, Indices]:
    """Return the first row of each distinct hash in row order, and each row's index in those."""
    rows, is_first = group_hashes(hashes)
    leaders = np.empty(len(rows), np.int64)
    leaders[rows] = rows[is_first][np.cumsum(is_first) - 1]
    is_leader = leaders == np.arange(len(rows))
    return np.flatnonzero(is_leader), (np.cumsum(is_leader) - 1)[leaders]


def _compare_keys(keys: pl.DataFrame, entries: pl.DataFrame, entry_ids: RowIds) -> BooleanMask:
    """Return a mask of the `keys` that are known to equal the entry at their id."""
    if SORT_KEY_COLUMN in keys.columns:
        keys, entries = keys[[SORT_KEY_COLUMN]], entries[[SORT_KEY_COLUMN]]
    else:
        entries = key_columns.expand_key_columns(entries).drop(SORT_KEY_COLUMN)
    indices = pl.Series(entry_ids.view(np.uint32))
    is_equal = np.ones(keys.height, bool)
    for name in {*keys.columns, *entries.columns}:
        column, stored = keys.get_column(name, default=None), entries.get_column(name, default=None)
        if stored is None:
            is_equal &= keys.get_column(name).is_null().to_numpy()
        elif column is None:
            is_equal &= stored.is_null().to_numpy().take(entry_ids)
        elif column.has_nulls() or stored.has_nulls():
            if column.dtype != pl.Null:
                is_equal &= stored.gather(indices).eq_missing(column).to_numpy()
        elif not (column.dtype == pl.Boolean and column.all() and stored.all()):
            is_equal &= (stored.gather(indices) == column).to_numpy()
    return is_equal
