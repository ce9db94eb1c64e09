"""The format of a state file: a header, a sorted run of shuffle blocks, and an index of them.

The index has each block's checksum and its range of window ends, so a batch reads only the blocks
that it needs. The checkpoint has the file's `Metadata`, and with it the checksum of the index.

Session fragments are sorted by key and not by time. So their file also has timer blocks, which list
the fragments' keys by their end, and its index has each block's range of keys.
"""

import io
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl
import xxhash

from tidemill_core.columnar import frame_ops
from tidemill_core.columnar.block_io import BlockWriter
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.continuous.task_state import open_state_file
from tidemill_core.errors import InputError
from tidemill_core.pipelines.continuous import window_keys
from tidemill_core.pipelines.continuous.windows import SessionGap, WindowSpec
from tidemill_core.sizes import KB
from tidemill_proto.job_pb2 import StateFile
from tidemill_proto.task_pb2 import Run
from tidemill_worker.task.memory_budget import MemoryBudget

FORMAT_VERSION = 1
# Sessions are looked up by key, which reads a whole block.
SESSION_BLOCK_BYTES = 512 * KB
TIMERS_PER_BLOCK = 2048

_HEADER = f"tidemill window state {FORMAT_VERSION}\n".encode()
_METADATA = struct.Struct("<BqqQQ")
_INDEX_SCHEMA = pl.Schema(
    {
        "offset": pl.Int64,
        "length": pl.Int64,
        "checksum": pl.UInt64,
        "min_end": pl.Int64,
        "max_end": pl.Int64,
        "is_timer": pl.Boolean,
        "first_key": pl.Binary,
        "last_key": pl.Binary,
    }
)


class Metadata(NamedTuple):
    version: int
    # Of the windows or fragments in the file, in microseconds.
    min_end: int
    max_end: int
    index_offset: int
    index_checksum: int

    def serialize(self) -> bytes:
        return _METADATA.pack(*self)


@dataclass
class StateReader:
    name: str
    size: int
    metadata: Metadata
    open_stream: Callable[[], BinaryIO]
    # None if this attempt has written it, to its spill directory.
    committed_file: StateFile | None = None

    @staticmethod
    def from_committed_file(file: StateFile) -> StateReader:
        if (version := file.metadata[0]) != FORMAT_VERSION:
            raise InputError(
                f"The state file {file.url} has format version {version}, but this release of "
                f"Tidemill reads version {FORMAT_VERSION}. Upgrade Tidemill."
            )
        metadata = Metadata(*_METADATA.unpack(file.metadata))
        return StateReader(file.url, file.size, metadata, partial(open_state_file, file), file)

    @cached_property
    def index(self) -> pl.DataFrame:
        """A row for each block, in file order."""
        offset = self.metadata.index_offset
        with self.open_stream() as stream:
            data = self._read(stream, offset, self.size - offset, self.metadata.index_checksum)
        return pl.read_ipc_stream(data)

    def copy_blocks(self, blocks: pl.DataFrame, directory: Path) -> Run:
        """Return a local run with `blocks`, which are rows of `index`."""
        with (
            self.open_stream() as stream,
            tempfile.NamedTemporaryFile(dir=directory, delete=False) as copy,
        ):
            for offset, length, checksum in blocks[["offset", "length", "checksum"]].iter_rows():
                copy.write(self._read(stream, offset, length, checksum))
            return Run(path=copy.name, length=copy.tell())

    def _read(self, stream: BinaryIO, offset: int, length: int, checksum: int) -> bytes:
        stream.seek(offset)
        if xxhash.xxh3_64_intdigest(data := stream.read(length)) != checksum:
            raise InputError(
                f"The state file {self.name} is corrupt: checksum mismatch at offset {offset}. "
                "Restore it from a backup, or start a new stream with another output."
            )
        return data


class _StateWriter:
    def __init__(self, file: BinaryIO, spec: WindowSpec, budget: MemoryBudget) -> None:
        self._file = file
        self._spec = spec
        self._budget = budget
        self._buffer = io.BytesIO()
        self._block_writer = BlockWriter(self._buffer)
        self._index_rows: list[tuple[object, ...]] = []
        self._timers: list[pl.DataFrame] = []
        self._timer_bytes = 0
        file.write(_HEADER)

    def write_chunk(self, chunk: GroupedBatch) -> None:
        if not isinstance(self._spec, SessionGap):
            for block in chunk.split_by_size(self._budget.block_bytes):
                self._write_block(block, window_keys.get_ends(block.keys, self._spec))
            return
        for block in chunk.split_by_size(min(self._budget.block_bytes, SESSION_BLOCK_BYTES)):
            ends = window_keys.get_ends(block.keys, self._spec)
            keys = window_keys.encode_fragment_keys(block.keys)
            self._write_block(block, ends, (keys[0], keys[-1]))
            self._timers.append(pl.DataFrame({"end": ends, "key": keys}))
            self._timer_bytes += frame_ops.estimate_sort_bytes(self._timers[-1])
            if self._timer_bytes > self._budget.max_group_bytes:
                self._flush_timers()

    def _flush_timers(self) -> None:
        if self._timers:
            for timers in pl.concat(self._timers).sort("end").iter_slices(TIMERS_PER_BLOCK):
                block = GroupedBatch.from_pairs(timers[["end"]], timers[["key"]])
                self._write_block(block, timers.get_column("end").to_numpy(), is_timer=True)
        self._timers, self._timer_bytes = [], 0

    def _write_block(
        self,
        block: GroupedBatch,
        ends: np.typing.NDArray[np.int64],
        key_range: tuple[bytes | None, bytes | None] = (None, None),
        is_timer: bool = False,
    ) -> None:
        self._buffer.seek(0)
        self._buffer.truncate()
        self._block_writer.write(block)
        data = self._buffer.getvalue()
        location = self._file.tell(), len(data), xxhash.xxh3_64_intdigest(data)
        self._index_rows.append((*location, int(ends.min()), int(ends.max()), is_timer, *key_range))
        self._file.write(data)

    def write_index(self) -> Metadata | None:
        """Return None if the file has no blocks."""
        self._flush_timers()
        if not self._index_rows:
            return None
        index = pl.DataFrame(self._index_rows, _INDEX_SCHEMA, orient="row")
        offset, data = self._file.tell(), frame_ops.serialize_ipc(index, "lz4")
        self._file.write(data)
        min_end, max_end = index["min_end"].to_numpy().min(), index["max_end"].to_numpy().max()
        checksum = xxhash.xxh3_64_intdigest(data)
        return Metadata(FORMAT_VERSION, int(min_end), int(max_end), offset, checksum)


def write_local_state(
    chunks: Iterable[GroupedBatch], spec: WindowSpec, budget: MemoryBudget, directory: Path
) -> StateReader | None:
    """Write the sorted `chunks` to a file in `directory`. Return None if there are none."""
    path = Path(tempfile.mkdtemp(dir=directory), "state")
    with path.open("wb") as file:
        writer = _StateWriter(file, spec, budget)
        for chunk in chunks:
            writer.write_chunk(chunk)
        metadata = writer.write_index()
        return metadata and StateReader(str(path), file.tell(), metadata, lambda: path.open("rb"))


def iter_due_keys(blocks: Iterable[GroupedBatch], after: int, until: int) -> Iterator[pl.Series]:
    """Yield the keys of the timer `blocks` that end in the interval (`after`, `until`]."""
    for block in blocks:
        ends = block.keys.get_column("end")
        yield block.values.get_column("key").filter((ends > after) & (ends <= until))
