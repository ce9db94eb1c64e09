"""Disk-backed storage for a group whose values do not fit in memory."""

import os
import pickle
import sys
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, overload

from tidemill_core.columnar.block_io import BlockWriter, read_block
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.pickled_value import serialize_value
from tidemill_core.columnar.record_schema import IMMUTABLE_TYPES
from tidemill_core.columnar.union_columns import has_objects


class SpilledGroup:
    """A temporary file of chunks with the same key. It is written once and can be reread."""

    def __init__(self, directory: Path, on_read: Callable[[], None]) -> None:
        descriptor, path = tempfile.mkstemp(dir=directory)
        os.unlink(path)
        self._file = os.fdopen(descriptor, "r+b")
        # A reducer may retain the values after its call, so the file closes on garbage collection.
        weakref.finalize(self, self._file.close)
        self._blocks = BlockWriter(self._file)
        self._on_read = on_read
        self._offsets = [0]
        self.chunk_offsets = [0]
        # The index of the first value of the chunk that was read last.
        self.last_read_offset = 0

    def append(self, chunk: GroupedBatch) -> None:
        self._blocks.write(chunk)
        self._file.flush()
        self._offsets.append(self._file.tell())
        self.chunk_offsets.append(self.chunk_offsets[-1] + chunk.values.height)

    def store_pickle(self, pickled: bytes) -> Callable[[], Any]:
        """Append `pickled` to the file, and return a function that loads it."""
        offset, length = self._file.tell(), self._file.write(pickled)
        self._file.flush()
        return lambda: pickle.loads(os.pread(self._file.fileno(), length, offset))

    @property
    def value_count(self) -> int:
        return self.chunk_offsets[-1]

    def decode_key(self) -> Any:
        return self.read_chunk(0).decode_keys()[0]

    def read_chunk(self, index: int) -> GroupedBatch:
        self._on_read()
        self.last_read_offset = self.chunk_offsets[index]
        return read_block(self._file.fileno(), *self._offsets[index : index + 2])[0]

    def iter_chunks(self) -> Iterator[GroupedBatch]:
        return (self.read_chunk(index) for index in range(len(self.chunk_offsets) - 1))


@dataclass
class _LoadedChunk:
    values: list[Any]
    # The pickle of `values` when they were loaded, or None if all of them are immutable.
    original_pickle: bytes | None
    reader_count: int = 0


def _find_referenced_values(values: list[Any]) -> dict[int, Any]:
    """Return, by row, the `values` that have other references and so may be mutated later."""
    # The appended object has no other reference, so its count is the baseline.
    *counts, baseline_count = map(sys.getrefcount, chain(values, [object()]))
    return {
        row: values[row]
        for row, count in enumerate(counts)
        if count > baseline_count and type(values[row]) not in IMMUTABLE_TYPES
    }


class SpilledValueList(Sequence[Any]):
    """The sequence that a reducer receives instead of a list. It cannot be resized or reordered.

    Mutations of an element persist, as in a list, so that results do not depend on the memory
    budget.
    """

    def __init__(self, group: SpilledGroup) -> None:
        self._group = group
        self._loaded_chunks: dict[int, _LoadedChunk] = {}
        self._indexed_chunk: int | None = None
        # By chunk index: a loader for the modified values, and the values that the reducer
        # references.
        self._modified_chunk_loaders: dict[int, Callable[[], list[Any]]] = {}
        self._referenced_values: dict[int, dict[int, Any]] = {}

    def __len__(self) -> int:
        return self._group.value_count

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._iter_chunk_values())

    def get_current_chunk(self) -> tuple[int, list[Any]]:
        """Return the offset and values of the first chunk in use. Safe in another thread."""
        if chunks := self._loaded_chunks.copy():
            return self._group.chunk_offsets[index := min(chunks)], chunks[index].values
        return self._group.last_read_offset, []

    def _iter_chunk_values(self) -> Iterator[list[Any]]:
        for chunk_index in range(len(self._group.chunk_offsets) - 1):
            try:
                yield self._load_chunk(chunk_index)
            finally:
                self._release_chunk(chunk_index)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        chunk_index = bisect_right(self._group.chunk_offsets, row) - 1
        if chunk_index != self._indexed_chunk:
            if self._indexed_chunk is not None:
                self._release_chunk(self._indexed_chunk)
            self._load_chunk(chunk_index)
            self._indexed_chunk = chunk_index
        return self._loaded_chunks[chunk_index].values[row - self._group.chunk_offsets[chunk_index]]

    def _load_chunk(self, chunk_index: int) -> list[Any]:
        if chunk_index not in self._loaded_chunks:
            stored = self._group.read_chunk(chunk_index)
            values = self._modified_chunk_loaders.get(chunk_index, stored.decode_values)()
            # A large string or bytes value has a pickle column too, and must not be copied.
            is_mutable = has_objects(stored.values) and not all(
                type(value) in (str, bytes) for value in values
            )
            self._loaded_chunks[chunk_index] = _LoadedChunk(
                values, serialize_value(values) if is_mutable else None
            )
            for row, value in self._referenced_values.pop(chunk_index, {}).items():
                values[row] = value
        self._loaded_chunks[chunk_index].reader_count += 1
        return self._loaded_chunks[chunk_index].values

    def _release_chunk(self, chunk_index: int) -> None:
        chunk = self._loaded_chunks[chunk_index]
        chunk.reader_count -= 1
        if chunk.reader_count:
            return
        del self._loaded_chunks[chunk_index]
        if chunk.original_pickle is not None:
            if (current_pickle := serialize_value(chunk.values)) != chunk.original_pickle:
                self._modified_chunk_loaders[chunk_index] = self._group.store_pickle(current_pickle)
            self._referenced_values[chunk_index] = _find_referenced_values(chunk.values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | SpilledValueList):
            return NotImplemented
        return len(self) == len(other) and all(
            a is b or a == b for a, b in zip(self, other, strict=True)
        )

    def sort(self, **options: object) -> None:
        raise TypeError(
            f"This key's {len(self):,} values are on disk, so they cannot be sorted in place. "
            "Set sort_values=True on the job, or use sorted(values) if they fit in memory."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __repr__(self) -> str:
        return f"<{len(self):,} values on disk>"
