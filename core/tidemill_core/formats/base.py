"""The interfaces of input and output formats. Job files import this, so it loads no Polars."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tidemill_core.errors import InputError
from tidemill_core.runtime.interfaces import Sink

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext


@dataclass(frozen=True)
class FileSplit:
    """An input split: the records of one file that start in the byte range [start, end)."""

    name: str
    # The size at listing time. Bytes appended since then are not read.
    size: int
    start: int
    end: int
    # The stored bytes of the whole file. Seekable, and not decompressed.
    stream: BinaryIO
    # The target size of a batch, measured as Python objects.
    batch_bytes: int
    # Reports a bad record. Raises the error, unless the job skips bad records.
    reject: Callable[[InputError], None]
    # The `prescan` results of the file's earlier splits, in order. None if the split is read only
    # to sample keys, in which case the reader guesses the first record boundary.
    earlier_prescans: Sequence[bytes] | None = ()
    # The path of a local file, and a directory for downloading a remote one.
    local_path: Path | None = None
    scratch_directory: Path | None = None
    # The task's counters, for rows that a reader omits.
    counters: Counter[str] = field(default_factory=Counter)
    # Whether the manifest of a Tidemill job's output lists this file.
    is_job_output: bool = False
    # The type names of the `name=value` directories in `name`. The default is "str".
    partition_types: Mapping[str, str] = field(default_factory=dict)
    # What the reader keeps between the files of one task.
    reader_state: dict[str, Any] = field(default_factory=dict)

    @property
    def is_sample(self) -> bool:
        return self.earlier_prescans is None


class InputFormat(ABC):
    # Whether a task can start in the middle of a file, and the file suffixes for which it cannot.
    splittable: bool = False
    unsplittable_suffixes: tuple[str, ...] = ()
    # Whether finding a split's first record requires a pre-scan of the earlier splits.
    needs_prescan: bool = False
    # Whether keys are only record positions, so that a pipeline may drop them.
    keys_are_positions: bool = False
    # See the fields of these names in `job_pb2.FileInput`.
    min_split_count: int = 0
    max_split_count: int = 0

    @abstractmethod
    def read(self, split: FileSplit) -> Iterator[Batch]: ...

    def prescan(self, split: FileSplit) -> bytes:
        """Return a short summary of `split` for later splits. Not called on the last split."""
        return b""

    def get_partition_filter(self) -> str:
        """Return an encoded `RowFilter` that excludes partition directories, or ""."""
        return ""


class OutputFormat(ABC):
    # Appended to "part-00000", such as ".csv.gz".
    suffix: str = ""
    # False if a part with no records would break other programs that read the directory.
    keeps_empty_parts: bool = True
    # The columns that become `name=value` directories.
    partition_by: Sequence[str] | None = None
    # Whether a row that lacks a field is written differently from one that has None in it.
    keeps_absent_fields: bool = False

    def drop_partition_columns(self) -> OutputFormat:
        """Return the format of the files inside the partition directories."""
        return self

    def adopt_table_schema(self, schema: bytes) -> OutputFormat:
        """Return a format whose files have `TableLayout.schema`, and that rejects other rows."""
        return self

    @abstractmethod
    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        """Return a sink that writes to `stream`. Closing the sink leaves `stream` open."""


class SchemaWriter(Sink):
    """A writer of parts that must all have the same columns. See `part_schemas`.

    Each column is described by bytes that only the writer's class interprets.
    """

    def set_input_columns(self, columns: Sequence[bytes], *, is_copy: bool) -> None:
        """Receive the columns of the job's Parquet inputs, before any batch.

        `is_copy` is true if rows reach the writer exactly as they were read.
        """

    @abstractmethod
    def get_columns(self) -> list[bytes]:
        """Return the columns of the part. Called after `close`."""

    def unify_columns(self, columns: Sequence[bytes]) -> list[bytes]:
        """Return the output's columns, given the distinct columns of all of its parts."""
        return list(columns)

    @abstractmethod
    def copy_part(
        self, source: BinaryIO, source_columns: Sequence[bytes], columns: Sequence[bytes]
    ) -> None:
        """Write the rows of the part `source` with the unified `columns`. Replaces `put`."""
