"""The map output that a merge stage reads. Each sort key has its partition as a prefix.

One run then has all partitions in order, in blocks of full size, and the usual merge applies.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from tidemill_core.columnar import key_columns
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.sort import Indices

# Big-endian. The first byte is zero, so `argsort_keys` never takes such a key for a number.
_PREFIX_BYTES = 4


def add_partition_prefix(groups: GroupedBatch, partition_ids: Indices) -> GroupedBatch:
    prefixes = key_columns.to_binary_column(partition_ids.astype(f">u{_PREFIX_BYTES}"))
    sort_keys = key_columns.concat_bytes(prefixes, groups.sort_keys).alias(SORT_KEY_COLUMN)
    # A string can no longer be decoded from its sort key.
    keys = key_columns.expand_key_columns(groups.keys)
    return replace(groups, keys=keys.with_columns(sort_keys))


def remove_partition_prefix(groups: GroupedBatch) -> tuple[GroupedBatch, Indices]:
    """Return the arguments of `add_partition_prefix`."""
    prefixes = groups.sort_keys.bin.head(_PREFIX_BYTES)
    partition_ids = prefixes.bin.reinterpret(dtype=pl.UInt32, endianness="big").to_numpy()
    sort_keys = groups.sort_keys.bin.slice(_PREFIX_BYTES)
    keys = groups.keys.with_columns(sort_keys)
    if key_columns.GROUPING_KEY_COLUMN not in keys.columns:
        compact_keys = key_columns.to_compact_keys(keys.drop(SORT_KEY_COLUMN))
        if compact_keys.equals(sort_keys.to_frame()):
            keys = compact_keys
    return replace(groups, keys=keys), partition_ids.astype(np.int64)
