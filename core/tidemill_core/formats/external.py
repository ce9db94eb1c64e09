"""The interfaces of inputs and outputs that are not files, such as database tables."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit, InputFormat, OutputFormat
from tidemill_core.runtime.interfaces import Sink

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext

# Tasks import a job file again, in another working directory.
CLIENT_DIRECTORY_VARIABLE = "TIDEMILL_CLIENT_DIRECTORY"


def get_client_directory() -> str:
    """Return the working directory of the process that submits, or has submitted, the job."""
    return os.environ.get(CLIENT_DIRECTORY_VARIABLE) or os.getcwd()


class ExternalFormat(ABC):
    @property
    @abstractmethod
    def display_name(self) -> str:
        """Names the data in errors and plans. It contains no secret."""

    def list_secrets(self) -> Sequence[str]:
        """Return the strings that must not be displayed or kept, in each of their spellings."""
        return ()


@dataclass(frozen=True)
class ExternalSplit:
    index: int
    count: int
    # The result of `compute_boundaries`, if the format needs a pre-scan.
    boundaries: bytes
    # The target size of a batch, measured as Python objects.
    batch_bytes: int
    # Reports a bad record. Raises the error, unless the job skips bad records.
    reject: Callable[[InputError], None]
    # If set, read a random sample of this many records of the whole input.
    sample_records: int = 0
    # In a stream: the task's entry of `SourceBatch.splits`. Empty in a batch that has no input.
    descriptor: bytes = b""


class ExternalInputFormat(ExternalFormat, InputFormat):
    """An input that takes no path."""

    # Whether it is the source of a stream, which no batch job can read.
    is_unbounded = False

    @property
    def source_name(self) -> str:
        return self.display_name

    @property
    def split_count(self) -> int:
        """The number of map tasks. Zero lets the coordinator choose."""
        return 1

    def compute_boundaries(self) -> bytes:
        """Return what all splits must agree on. Runs once, in a task, if `needs_prescan`."""
        return b""

    @abstractmethod
    def read_split(self, split: ExternalSplit) -> Iterator[Batch]: ...

    def read(self, split: FileSplit) -> Iterator[Batch]:
        raise NotImplementedError("An external input has no files.")


class ExternalWriter(Sink):
    """Writes one attempt's records. The base class discards them."""

    # Identifies the staged records to `publish`. Set by `close`.
    result = b""

    def put(self, batch: Batch) -> None:
        pass


class ExternalOutputFormat(ExternalFormat, OutputFormat):
    """An output that takes no path."""

    def check_writable(self) -> None:
        """Raise UsageError if the options do not suit an output."""

    @abstractmethod
    def open_task_writer(self, task: TaskContext) -> ExternalWriter: ...

    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        raise NotImplementedError("An external output has no files.")


class StagedOutputFormat(ExternalOutputFormat):
    """An output whose tasks stage their records, for one last task to publish.

    Each method runs in a task, so it may be repeated, and may overlap with a lost attempt.
    """

    @abstractmethod
    def prepare(self, job_id: str, mode: str) -> None:
        """Check that the output can be written in `mode`, and allow tasks to stage records."""

    @abstractmethod
    def publish(
        self, job_id: str, mode: str, results: Sequence[bytes], commit_id: str = ""
    ) -> None:
        """Publish the records of the writers' `results` atomically, unless that has been done.

        If the output has an earlier commit with `commit_id`, leave it unchanged.
        """

    @abstractmethod
    def clean_up(self, job_id: str) -> bool | None:
        """Remove the staged records, so that nothing can be published any more.

        Return whether they were published, or None if an earlier call has removed the evidence.
        """


@dataclass(frozen=True)
class NoOutput(ExternalOutputFormat):
    """Discards the job's pairs. For a job that is run for its side effects or its counters."""

    @property
    def display_name(self) -> str:
        return "no output"

    def open_task_writer(self, task: TaskContext) -> ExternalWriter:
        return ExternalWriter()
