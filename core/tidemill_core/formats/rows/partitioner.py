"""Groups rows by their partition directory, for `partition_by=`.

The last computing stage packs the rows of each directory into chunks, and shuffles those by part
name. The stage after it then writes one part at a time, so no task has many writers open, and the
few rows that many tasks have for one directory share a file.
"""

import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.batches import Batch, ObjectBatch
from tidemill_core.columnar.pickled_value import serialize_value
from tidemill_core.columnar.series_values import convert_series
from tidemill_core.errors import ContractError
from tidemill_core.formats.base import OutputFormat
from tidemill_core.formats.partitions import (
    PARSERS_BY_TYPE_NAME,
    format_directory_name,
    format_empty_tag,
)
from tidemill_core.formats.rows import flatten
from tidemill_core.formats.rows.batches import Column, to_series
from tidemill_core.formats.table_checks import merge_partition_types
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext, format_short_repr
from tidemill_core.sizes import MB

# This many tasks share a part for up to this much of each one's rows in a directory. A task's
# further rows get a part of their own, so a large partition is still written in parallel.
TASKS_PER_SHARED_PART = 64
MAX_SHARED_BYTES = 8 * MB
_MAX_NAME_BYTES = 255
_BUFFER_FRACTION = 16
_INDEX = "\0index"


@dataclass
class RowChunk:
    """Rows without their partition columns."""

    # The columns that are Polars series, and those that are Python objects.
    frame: pl.DataFrame
    lists: dict[str, list[Any]]
    # The order of all columns. None if `lists[""]` has whole rows, whose fields may differ.
    names: list[str] | None
    is_from_frame: bool

    def to_batch(self) -> Batch:
        if self.names is None:
            return ObjectBatch([None] * len(self.lists[""]), self.lists[""])
        columns: dict[str, Column] = {**self.frame.to_dict(), **self.lists}
        return flatten.FlatBatch({name: columns[name] for name in self.names}, self.is_from_frame)


def unpack_chunk(data: bytes) -> tuple[Batch, dict[str, str]]:
    """Return the rows of a value that RowPartitioner emitted, and its partition types."""
    chunk, partition_types = pickle.loads(data)
    return chunk.to_batch(), partition_types


class RowPartitioner(Sink):
    """Emits pairs of a part's name, without a suffix, and a packed chunk of its rows."""

    def __init__(self, task: TaskContext, format: OutputFormat, sink: Sink) -> None:
        self._task, self._sink = task, sink
        self._partition_by = list(format.partition_by or ())
        self._keeps_absent_fields = format.keeps_absent_fields
        # Consecutive batches with the same columns, and the values of their partition columns.
        self._chunks: list[RowChunk] = []
        self._partition_frames: list[pl.DataFrame] = []
        self._signature: object = None
        self._buffered_bytes = 0
        self._emitted_bytes_by_directory: Counter[str] = Counter()
        self._partition_types: dict[str, str] = {}

    def put(self, batch: Batch) -> None:
        partitions, chunk = self._split_columns(batch)
        signature = (partitions.schema, chunk.frame.schema, chunk.names, chunk.is_from_frame)
        if signature != self._signature:
            self._flush()
            self._signature = signature
        self._chunks.append(chunk)
        self._partition_frames.append(partitions)
        self._buffered_bytes += int(partitions.estimated_size() + chunk.frame.estimated_size())
        if chunk.lists:
            self._buffered_bytes += self._task.batch_bytes
        if self._buffered_bytes >= self._task.memory_bytes // _BUFFER_FRACTION:
            self._flush()

    def close(self) -> None:
        self._flush()

    def _split_columns(self, batch: Batch) -> tuple[pl.DataFrame, RowChunk]:
        columns = flatten.flatten_batch(batch)
        if missing := [name for name in self._partition_by if name not in columns]:
            raise ContractError(
                f"partition_by= has {missing[0]!r}, but the rows have the fields "
                f"{format_short_repr(list(columns))}. Emit it in every row, even as None."
            )
        partitions = pl.DataFrame([to_series(name, columns[name]) for name in self._partition_by])
        data = {name: c for name, c in columns.items() if name not in self._partition_by}
        if not data:
            raise ContractError("partition_by= names every column. Emit at least one other field.")
        lists = {name: column for name, column in data.items() if isinstance(column, list)}
        if lists and self._keeps_absent_fields:
            rows = [
                {name: cell for name, cell in row.items() if name in data}
                for row in map(flatten.flatten_pair, batch.keys(), batch.values(), strict=True)
            ]
            return partitions, RowChunk(pl.DataFrame(), {"": rows}, None, False)
        frame = pl.DataFrame(
            [c.alias(name) for name, c in data.items() if isinstance(c, pl.Series)]
        )
        return partitions, RowChunk(frame, lists, list(data), flatten.is_from_frame(batch))

    def _flush(self) -> None:
        if not self._chunks:
            return
        chunks, partitions = self._chunks, pl.concat(self._partition_frames)
        row_bytes = self._buffered_bytes / len(partitions)
        self._chunks, self._partition_frames, self._buffered_bytes = [], [], 0
        for name, dtype in partitions.schema.items():
            if dtype.is_nested() or dtype == pl.Object:
                raise _make_type_error(name, str(dtype))
        groups = (
            partitions.with_row_index(_INDEX)
            .group_by(map(pl.nth, range(1, partitions.width + 1)), maintain_order=True)
            .agg(_INDEX)
        )
        frame = pl.concat([chunk.frame for chunk in chunks], rechunk=True)
        lists = {n: [cell for chunk in chunks for cell in chunk.lists[n]] for n in chunks[0].lists}
        names, is_from_frame = chunks[0].names, chunks[0].is_from_frame
        del chunks
        order = groups[_INDEX].explode(empty_as_null=False).to_numpy()
        ends = np.cumsum(groups[_INDEX].list.len().to_numpy()).tolist()
        frame = frame[order] if frame.width else frame
        max_rows = max(int(self._task.batch_bytes / max(row_bytes, 1)), 1)
        keys, values, pending_bytes = [], [], 0
        value_rows = zip(
            *(convert_series(groups[name]) for name in self._partition_by), strict=True
        )
        for partition, start, end in zip(value_rows, [0, *ends], ends, strict=False):
            directory, types = self._describe_partition(partition)
            for first in range(start, end, max_rows):
                last = min(first + max_rows, end)
                indices = order[first:last].tolist() if lists else ()
                selected = {name: [cells[i] for i in indices] for name, cells in lists.items()}
                chunk = RowChunk(frame.slice(first, last - first), selected, names, is_from_frame)
                values.append(bytes(serialize_value((chunk, types))))
                part_id = self._choose_part_id(directory, len(values[-1]))
                keys.append(f"{directory}/part-{part_id}{format_empty_tag(partition)}")
                if (pending_bytes := pending_bytes + len(values[-1])) >= self._task.batch_bytes:
                    self._sink.put(ObjectBatch(keys, values))
                    keys, values, pending_bytes = [], [], 0
        if keys:
            self._sink.put(ObjectBatch(keys, values))

    def _choose_part_id(self, directory: str, chunk_bytes: int) -> str:
        self._emitted_bytes_by_directory[directory] += chunk_bytes
        task_index = self._task.get_task_index()
        shared_id = f"{task_index // TASKS_PER_SHARED_PART:05}"
        is_shared = self._emitted_bytes_by_directory[directory] <= MAX_SHARED_BYTES
        # With "_", the part sorts after the shared one.
        return shared_id if is_shared else f"{shared_id}_{task_index:05}"

    def _describe_partition(self, values: Sequence[Any]) -> tuple[str, Mapping[str, str]]:
        """Return the directory for the `values` of the partition columns, and their type names."""
        names, types = [], {}
        for column, value in zip(self._partition_by, values, strict=True):
            if value is not None:
                types[column] = type(value).__name__
                if types[column] not in PARSERS_BY_TYPE_NAME:
                    raise _make_type_error(column, types[column])
            names.append(format_directory_name(column, value))
            if len(names[-1].encode()) > _MAX_NAME_BYTES:
                raise ContractError(
                    f"The value {format_short_repr(value)} of the partition column {column!r} is "
                    f"too long for a directory name of {_MAX_NAME_BYTES} bytes. Shorten or hash it."
                )
        self._partition_types = merge_partition_types([self._partition_types, types])
        return "/".join(names), types


def _make_type_error(column: str, type_name: str) -> ContractError:
    return ContractError(
        f"The partition column {column!r} has the type {type_name}. Convert it to one of "
        f"{', '.join(PARSERS_BY_TYPE_NAME)}."
    )
