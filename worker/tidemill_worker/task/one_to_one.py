"""Writes and reads one-to-one shuffles, which store a task's pairs in the order it emitted them.

A block of a keyed shuffle has sort keys, as in any shuffle. Other keys need not be sortable, so
such a block has one group whose values are the pairs.
"""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, frame_ops, key_columns
from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.block_io import BlockWriter
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.hashing import hash_rows
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.jobs.physical_plan import OneToOneShuffle
from tidemill_core.operators.internal_exec import zip_pairs
from tidemill_core.runtime.interfaces import Sink
from tidemill_worker.shuffle import index
from tidemill_worker.task.digest import OutputDigest
from tidemill_worker.task.partitioners import HashPartitioner
from tidemill_worker.task.shuffle_writer import KeyValidatingSink


class OneToOneWriter(Sink):
    """Writes a shuffle file with one run. Small batches are concatenated into one block."""

    def __init__(self, file: BinaryIO, shuffle: OneToOneShuffle, block_bytes: int) -> None:
        self._file = file
        self._shuffle = shuffle
        self._block_bytes = block_bytes
        self._block_writer = BlockWriter(file)
        self._buffered_batches: list[GroupedBatch] = []
        self._buffered_bytes = 0
        self._last_sort_key = b""
        self.digest = OutputDigest()

    def put(self, batch: Batch) -> None:
        self._buffered_batches.append(groups := self._encode_batch(batch))
        self._buffered_bytes += groups.coarse_estimated_bytes
        if self._buffered_bytes > self._block_bytes // 2:
            self._flush_buffer()

    def close(self) -> None:
        if self._buffered_batches:
            self._flush_buffer()

    def write_index(self) -> list[int]:
        """Append the index to the file, and return the size of its one partition."""
        index.write_index(self._file, [0, size := self._file.tell()], 1)
        return [size]

    def _encode_batch(self, batch: Batch) -> GroupedBatch:
        keys = key_columns.add_sort_key(encoder.encode_objects([0], KEY))
        values = zip_pairs(batch)
        self.digest.add_groups(
            keys.get_column(key_columns.SORT_KEY_COLUMN), hash_rows(values).sum(keepdims=True)
        )
        return GroupedBatch(keys, np.array([len(batch)]), values)

    def _flush_buffer(self) -> None:
        groups = GroupedBatch.concat(self._buffered_batches)
        self._buffered_batches, self._buffered_bytes = [], 0
        if self._shuffle.is_partitioned:
            groups = groups.merge_adjacent_keys()
            sort_keys = groups.sort_keys
            # A reducer would silently miss the matches of a run that is out of order.
            assert self._last_sort_key <= sort_keys[0] and sort_keys.is_sorted()
            self._last_sort_key = sort_keys[-1]
        for block in groups.split_by_size(2 * self._block_bytes):
            self._block_writer.write(block)


class KeyedOneToOneWriter(OneToOneWriter, KeyValidatingSink):
    def _encode_batch(self, batch: Batch) -> GroupedBatch:
        groups = GroupedBatch.from_pairs(batch.get_key_columns(), batch.get_value_columns())
        self.digest.add_groups(groups.sort_keys, hash_rows(groups.values))
        return groups


def create_writer(file: BinaryIO, shuffle: OneToOneShuffle, block_bytes: int) -> OneToOneWriter:
    writer_class = KeyedOneToOneWriter if shuffle.is_keyed else OneToOneWriter
    return writer_class(file, shuffle, block_bytes)


class _RowBatch(ColumnBatch):
    """Records as a format read them. A batch UDF gets the columns of rows, as from the file."""

    def to_frame(self) -> pl.DataFrame:
        frame = super().to_frame()
        values = frame.get_column("value")
        return values.struct.unnest() if values.dtype == pl.Struct else frame


def decode_block(block: GroupedBatch, shuffle: OneToOneShuffle) -> Batch:
    if shuffle.is_keyed:
        return block.to_pairs()
    batch_class = _RowBatch if shuffle.has_input_rows else ColumnBatch
    keys, values = frame_ops.unzip_columns(block.values, 2)
    return batch_class(frame_ops.rename_prefix(keys, VALUE, KEY), values)


def select_partition(
    chunks: Iterable[GroupedBatch], partition: int, partition_count: int
) -> Iterator[GroupedBatch]:
    """Yield the groups of `chunks` whose keys hash to `partition`."""
    for chunk in chunks:
        partition_ids = HashPartitioner().assign_partitions(chunk.keys, partition_count)
        if len(rows := np.flatnonzero(partition_ids == partition)):
            yield chunk.take(rows)
