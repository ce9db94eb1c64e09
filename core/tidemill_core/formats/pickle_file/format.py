"""`tm.Pickle`, which stores pairs with their exact Python types.

A file is `MAGIC` and then blocks. Each block is its length and CRC-32, then a pickle of a list of
keys and a list of values. A block of length zero ends the file.
"""

from __future__ import annotations

import pickle
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tidemill_core.columnar.pickled_value import serialize_value
from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit, InputFormat, OutputFormat
from tidemill_core.runtime.interfaces import Sink

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext

# The last byte is the version.
MAGIC = b"\0tidemill-pickle\x01"
_BLOCK_HEADER = struct.Struct("<QI")


@dataclass
class Pickle(InputFormat, OutputFormat):
    """Any picklable pairs. Reading a file runs code that its writer chose."""

    splittable = True
    suffix = ".pickle"

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.columnar.batches import ObjectBatch

        # A sampled range is too short to contain the start of a block.
        for block in _read_blocks(
            split.stream,
            split.name,
            split.size,
            split.start,
            split.end,
            includes_overlap=split.is_sample,
        ):
            try:
                keys, values = pickle.loads(block)
            except (ImportError, AttributeError) as error:
                raise InputError(
                    f"{split.name} has objects of a class that this job cannot import ({error}). "
                    "Import the module that defines it in the job's file.",
                    file=split.name,
                ) from None
            yield ObjectBatch(keys, values)

    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        return _PickleWriter(stream)


def load_pairs(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the pairs of a local file, outside of any job."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        for block in _read_blocks(stream, str(path), size, 0, size):
            yield from zip(*pickle.loads(block), strict=True)


def _read_blocks(
    stream: BinaryIO, name: str, size: int, start: int, end: int, *, includes_overlap: bool = False
) -> Iterator[bytes]:
    """Yield the blocks that begin in [start, end), or with `includes_overlap` that overlap it."""
    stream.seek(0)
    if stream.read(len(MAGIC)) != MAGIC:
        raise InputError(
            f"{name} was not written by tm.Pickle(), or is from a later release. To load other "
            "pickle files, read them with tm.WholeFiles().",
            file=name,
        )
    damage = InputError(f"{name} is truncated or corrupt. Copy the file again.", file=name)
    offset = len(MAGIC)
    while offset < end or end >= size:
        stream.seek(offset)
        if len(header := stream.read(_BLOCK_HEADER.size)) < _BLOCK_HEADER.size:
            raise damage
        length, checksum = _BLOCK_HEADER.unpack(header)
        next_offset = offset + len(header) + length
        if next_offset > size or (not length and next_offset < size):
            raise damage
        if not length:
            return
        if offset >= start or (includes_overlap and next_offset > start):
            if zlib.crc32(block := stream.read(length)) != checksum:
                raise damage
            yield block
        offset = next_offset


class _PickleWriter(Sink):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        stream.write(MAGIC)

    def put(self, batch: Batch) -> None:
        self._write_block(serialize_value((list(batch.keys()), list(batch.values()))))

    def close(self) -> None:
        self._write_block(b"")

    def _write_block(self, block: bytes) -> None:
        self._stream.write(_BLOCK_HEADER.pack(len(block), zlib.crc32(block)))
        self._stream.write(block)
