"""Operators that count or select records by their index, without looking at their content."""

import posixpath
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.batches import Batch, ObjectBatch
from tidemill_core.columnar.sort import Indices
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.parquet.format import Parquet
from tidemill_core.operators.internal_exec import ForwardingSink
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.vectorizer import columns
from tidemill_core.vectorizer.vectors import Vector


class _SelectedRows(columns.VectorSource):
    """Some rows of a batch, in whichever of its representations the consumer asks for."""

    def __init__(self, batch: Batch, rows: Indices) -> None:
        self._batch = batch
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def keys(self) -> Sequence[Any]:
        return list(map(self._batch.keys().__getitem__, self._rows.tolist()))

    def values(self) -> Sequence[Any]:
        return list(map(self._batch.values().__getitem__, self._rows.tolist()))

    def get_position(self, index: int) -> object:
        return self._batch.get_position(int(self._rows[index]))

    def get_key_columns(self) -> pl.DataFrame:
        return self._batch.get_key_columns()[self._rows]

    def get_value_columns(self) -> pl.DataFrame:
        return self._batch.get_value_columns()[self._rows]

    def get_key_series(self) -> pl.Series | None:
        series = self._batch.get_key_series()
        return None if series is None else series.gather(self._rows)

    def get_value_series(self) -> pl.Series | None:
        series = self._batch.get_value_series()
        return None if series is None else series.gather(self._rows)

    def get_union_frames(self) -> tuple[pl.DataFrame, pl.DataFrame] | None:
        frames = self._batch.get_union_frames()
        return frames and (frames[0][self._rows], frames[1][self._rows])

    def get_value_vector(self, field_names: tuple[str, ...]) -> Vector:
        return columns.from_batch(self._batch, field_names)[1].take(self._rows)


def put_rows(sink: Sink, batch: Batch, rows: Indices) -> None:
    """Pass the `rows` of `batch`, which are ascending and distinct, to `sink`."""
    if len(rows) == len(batch):
        sink.put(batch)
    elif len(rows) and isinstance(batch, columns.VectorBatch):
        sink.put(columns.VectorBatch(*(vector.take(rows) for vector in batch.vectors)))
    elif len(rows):
        sink.put(_SelectedRows(batch, rows))


@dataclass(frozen=True)
class _UndecodedRows(Batch):
    """The input of `CountRecordsExec`, which uses only its length."""

    row_count: int

    def __len__(self) -> int:
        return self.row_count

    def keys(self) -> Sequence[None]:
        return [None] * self.row_count

    values = keys


def count_parquet_rows(split: FileSplit) -> Iterator[Batch]:
    """Yield the row count of the whole file if `split` is its first, and otherwise nothing."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if split.start:
        return
    with suppress(pa.ArrowException, OSError):
        metadata = pq.read_metadata(split.stream)  # type: ignore[no-untyped-call]
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if metadata.num_rows == sum(group.num_rows for group in groups) >= 0:
            yield _UndecodedRows(metadata.num_rows)
            return
    # The full reader reports what is wrong with the footer.
    yield from Parquet().read(replace(split, end=split.size))


class CountRecordsExec(Sink):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._record_count = 0

    def snapshot_value(self, value: object) -> object:
        return None

    def put(self, batch: Batch) -> None:
        self._record_count += len(batch)

    def close(self) -> None:
        self._sink.put(ObjectBatch([None], [self._record_count]))


class SampleExec(ForwardingSink):
    """Draws one random number per record, from a stream that `seed` and the split determine.

    The task's index is not used, since it differs between two uses of one pipeline.
    """

    def __init__(self, task: TaskContext, sink: Sink, fraction: float, seed: int) -> None:
        super().__init__(sink)
        self._fraction = fraction
        split = [task.assignment.read.partition, task.assignment.split_index]
        for file_range in task.assignment.ranges[:1]:
            name = posixpath.basename(file_range.file.name)
            split = [zlib.crc32(name.encode()), file_range.file.size, file_range.start]
        if batch_index := task.assignment.batch.index:
            split.append(batch_index)
        self._generator = np.random.default_rng([seed, *split])

    def put(self, batch: Batch) -> None:
        is_kept = self._generator.random(len(batch)) < self._fraction
        put_rows(self.sink, batch, np.flatnonzero(is_kept))


class StopAfterExec(ForwardingSink):
    def __init__(self, task: TaskContext, sink: Sink, count: int) -> None:
        super().__init__(sink)
        self._task = task
        self._remaining_count = count

    def put(self, batch: Batch) -> None:
        count = min(len(batch), self._remaining_count)
        put_rows(self.sink, batch, np.arange(count))
        self._remaining_count -= count
        self._task.needs_input = self._remaining_count > 0
