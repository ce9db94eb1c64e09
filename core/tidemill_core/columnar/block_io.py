"""The block format of shuffle and spill files: a checksummed header and two Arrow IPC streams.

An IPC stream has a fixed cost of about 50 microseconds, which a shuffle with many partitions would
pay for every few rows. A list block therefore has pickled lists instead, and no second stream.

The values that a block has out of line precede it. Each has a header with no key stream, then its
digest and its content.
"""

import os
import pickle
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl
import xxhash

from tidemill_core.columnar import large_values
from tidemill_core.columnar.frame_ops import serialize_ipc
from tidemill_core.columnar.grouped_batch import GroupedBatch

# The byte lengths of the key stream and the value stream, and a checksum of both.
_HEADER = struct.Struct("<QQQ")
_COUNT = "count"
# Compressing a block takes up to ten times as long as serializing it.
_MIN_TRIAL_INTERVAL, _MAX_TRIAL_INTERVAL = 15, 120


class CorruptBlockError(Exception):
    pass


class ListBlock(NamedTuple):
    """A GroupedBatch with a list for each column."""

    # The pickled schemas of the keys and the values.
    schemas: bytes
    keys: list[list[Any]]
    counts: list[int]
    values: list[list[Any]]


def split_into_list_blocks(groups: GroupedBatch, bounds: Sequence[int]) -> Iterator[ListBlock]:
    """Yield a block with the groups between each two consecutive `bounds`."""
    schemas = pickle.dumps([dict(frame.schema) for frame in (groups.keys, groups.values)])
    keys, values = (
        [column.to_list() for column in frame] for frame in (groups.keys, groups.values)
    )
    counts, offsets = groups.counts.tolist(), groups.group_offsets.tolist()
    for start, end in pairwise(bounds):
        yield ListBlock(
            schemas,
            [column[start:end] for column in keys],
            counts[start:end],
            [column[offsets[start] : offsets[end]] for column in values],
        )


def concat_list_blocks(blocks: Iterable[ListBlock]) -> GroupedBatch:
    batches = []
    for schemas, similar_blocks in groupby(blocks, lambda block: block.schemas):
        _, keys, counts, values = zip(*similar_blocks, strict=True)
        key_frame, value_frame = map(
            _concat_lists, (keys, values), pickle.loads(schemas), strict=True
        )
        batches.append(GroupedBatch(key_frame, np.array([*chain(*counts)], np.int64), value_frame))
    return GroupedBatch.concat(batches)


def _concat_lists(parts: Sequence[list[list[Any]]], schema: dict[str, pl.DataType]) -> pl.DataFrame:
    columns = zip(schema.items(), zip(*parts, strict=True), strict=True)
    return pl.DataFrame(
        [pl.Series(name, [*chain(*lists)], dtype) for (name, dtype), lists in columns]
    )


class BlockWriter:
    """Compresses blocks while that halves their size, and otherwise retries with backoff."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._blocks_until_trial = 0
        self._trial_interval = _MIN_TRIAL_INTERVAL

    def write(self, groups: GroupedBatch) -> None:
        counts = pl.Series(_COUNT, np.ascontiguousarray(groups.counts))
        frames = (groups.keys.hstack([counts]), groups.values)
        for frame in frames:
            self._write_large_values(frame)
        if self._blocks_until_trial:
            self._blocks_until_trial -= 1
            keys, values = (serialize_ipc(frame, "uncompressed") for frame in frames)
        else:
            keys, values = (serialize_ipc(frame, "lz4") for frame in frames)
            if 2 * (len(keys) + len(values)) > sum(frame.estimated_size() for frame in frames):
                self._blocks_until_trial = self._trial_interval
                self._trial_interval = min(2 * self._trial_interval, _MAX_TRIAL_INTERVAL)
            else:
                self._trial_interval = _MIN_TRIAL_INTERVAL
        self._write_streams(keys, values)

    def write_lists(self, block: ListBlock) -> None:
        self._write_streams(pickle.dumps(tuple(block)), b"")

    def _write_large_values(self, frame: pl.DataFrame) -> None:
        sizes = {digest: size for _, digest, size in large_values.iter_references(frame)}
        for digest, size in sizes.items():
            self._file.writelines([_HEADER.pack(0, len(digest) + size, 0), digest])
            with large_values.get_path(digest).open("rb") as stored:
                shutil.copyfileobj(stored, self._file, large_values.CHUNK_LENGTH)

    def _write_streams(self, keys: bytes, values: bytes) -> None:
        checksum = _compute_checksum(keys, values)
        self._file.writelines([_HEADER.pack(len(keys), len(values), checksum), keys, values])


def read_block(descriptor: int, offset: int, limit: int) -> tuple[GroupedBatch, int]:
    """Return the block at `offset` and its end offset, which must not exceed `limit`."""
    keys, values, end = _read_streams(descriptor, offset, limit)
    if not values:
        return concat_list_blocks([ListBlock(*pickle.loads(keys))]), end
    key_frame = pl.read_ipc_stream(keys)
    counts = key_frame.drop_in_place(_COUNT).to_numpy()
    return GroupedBatch(key_frame, counts, pl.read_ipc_stream(values)), end


def read_sole_list_block(descriptor: int, offset: int, limit: int) -> ListBlock | None:
    """Return the list block from `offset` to `limit`, or None if that range has other blocks."""
    keys, values, end = _read_streams(descriptor, offset, limit)
    return None if values or end < limit else ListBlock(*pickle.loads(keys))


def _read_streams(descriptor: int, offset: int, limit: int) -> tuple[bytes, bytes, int]:
    keys_bytes, checksum, end = _read_header(descriptor, offset, limit)
    while not keys_bytes:
        _read_large_value(descriptor, offset + _HEADER.size, end)
        offset = end
        keys_bytes, checksum, end = _read_header(descriptor, offset, limit)
    values_offset = offset + _HEADER.size + keys_bytes
    keys = os.pread(descriptor, keys_bytes, offset + _HEADER.size)
    values = os.pread(descriptor, end - values_offset, values_offset)
    if _compute_checksum(keys, values) != checksum:
        raise CorruptBlockError(f"Checksum mismatch in the shuffle block at offset {offset}.")
    return keys, values, end


def _read_large_value(descriptor: int, start: int, end: int) -> None:
    if end - start < large_values.DIGEST_BYTES + large_values.MIN_LENGTH:
        raise CorruptBlockError(f"Corrupt header before the large value at offset {start}.")
    digest = os.pread(descriptor, large_values.DIGEST_BYTES, start)
    chunks = (
        os.pread(descriptor, min(large_values.CHUNK_LENGTH, end - offset), offset)
        for offset in range(start + len(digest), end, large_values.CHUNK_LENGTH)
    )
    if not large_values.is_stored(digest) and large_values.store_chunks(chunks) != digest:
        raise CorruptBlockError(f"Checksum mismatch in the large value at offset {start}.")


def _read_header(descriptor: int, offset: int, limit: int) -> tuple[int, int, int]:
    """Return the length of the key stream, the checksum and the end offset."""
    header = os.pread(descriptor, _HEADER.size, offset)
    if len(header) < _HEADER.size:
        raise CorruptBlockError(
            f"Truncated shuffle block at offset {offset}: expected a {_HEADER.size}-byte header, "
            f"read {len(header)} bytes."
        )
    keys_bytes, values_bytes, checksum = _HEADER.unpack(header)
    end = offset + _HEADER.size + keys_bytes + values_bytes
    if end > limit:
        raise CorruptBlockError(
            f"Corrupt header in the shuffle block at offset {offset}: its end offset {end} "
            f"exceeds the limit {limit}."
        )
    return keys_bytes, checksum, end


def _compute_checksum(keys: bytes, values: bytes) -> int:
    return xxhash.xxh3_64_intdigest(values, xxhash.xxh3_64_intdigest(keys))
