"""The index at the end of a map output file, which has the offsets of each partition's runs.

A map spills one sorted run per partition each time its buffer fills, and all go in one file:

    spill 0: run of partition 0, run of partition 1, ...   spill 1: ...   index   trailer

The index has the offsets, and then the extents of frequent keys, which a fetch can omit.

`columnar.block_io` defines the contents of a run. This module imports no Polars, so that the daemon
can use it.
"""

import os
import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import xxhash

from tidemill_proto.job_pb2 import KeyRange
from tidemill_proto.task_pb2 import KeyExtent, KeyExtents

# The size of the key extents, the offset count, the partition count, and a checksum of the index.
_TRAILER = struct.Struct("<QQQQ")
_OFFSET_BYTES = 8


class Extent(NamedTuple):
    offset: int
    length: int


class CorruptShuffleFileError(Exception):
    pass


def write_index(
    file: BinaryIO,
    offsets: Sequence[int],
    partition_count: int,
    key_extents: Sequence[KeyExtent] = (),
) -> None:
    """Append the index. `offsets` has the start of each run, then the end of the last."""
    encoded_extents = KeyExtents(extents=key_extents).SerializeToString()
    index = struct.pack(f"<{len(offsets)}Q", *offsets) + encoded_extents
    checksum = xxhash.xxh3_64_intdigest(index, partition_count)
    file.write(index + _TRAILER.pack(len(encoded_extents), len(offsets), partition_count, checksum))


def read_data_size(file: BinaryIO) -> int:
    """Return the total size of the runs, which is the offset of the index."""
    trailer_offset = file.seek(-_TRAILER.size, os.SEEK_END)
    extent_bytes, offset_count, _, _ = _TRAILER.unpack(file.read(_TRAILER.size))
    return int(trailer_offset - offset_count * _OFFSET_BYTES - extent_bytes)


def find_runs(file: BinaryIO, partition: int, key_range: KeyRange | None = None) -> list[Extent]:
    """Return the non-empty runs of `partition`, in spill order.

    With `key_range`, each is trimmed at the frequent keys outside of that range.
    """
    trailer_offset = file.seek(0, os.SEEK_END) - _TRAILER.size
    if trailer_offset < 0:
        raise CorruptShuffleFileError(f"the file is shorter than its {_TRAILER.size}-byte trailer")
    file.seek(trailer_offset)
    extent_bytes, offset_count, partition_count, checksum = _TRAILER.unpack(
        file.read(_TRAILER.size)
    )
    index_bytes = offset_count * _OFFSET_BYTES + extent_bytes
    if index_bytes > trailer_offset or not 0 <= partition < partition_count:
        raise CorruptShuffleFileError(f"invalid trailer: {index_bytes=}, {partition_count=}")
    file.seek(trailer_offset - index_bytes)
    index = file.read(index_bytes)
    if xxhash.xxh3_64_intdigest(index, partition_count) != checksum:
        raise CorruptShuffleFileError("checksum mismatch in the index")
    run_ranges: list[tuple[int, ...]] = [
        struct.unpack_from("<2Q", index, run * _OFFSET_BYTES)
        for run in range(partition, offset_count - 1, partition_count)
    ]
    if key_range is not None:
        key_extents = KeyExtents.FromString(index[offset_count * _OFFSET_BYTES :]).extents
        run_ranges = [_trim_run(start, end, key_extents, key_range) for start, end in run_ranges]
    return [Extent(start, end - start) for start, end in run_ranges if end > start]


def _trim_run(
    start: int, end: int, key_extents: Sequence[KeyExtent], key_range: KeyRange
) -> tuple[int, int]:
    for extent in key_extents:
        if start <= extent.start < end:
            if extent.sort_key < key_range.start:
                start = extent.end
            elif key_range.HasField("end") and extent.sort_key >= key_range.end:
                end = extent.start
    return start, end
