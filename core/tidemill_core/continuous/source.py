"""The interface of a stream's source, which the driver polls for each micro-batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tidemill_core.formats.external import ExternalInputFormat
from tidemill_proto.job_pb2 import InputFile


@dataclass(frozen=True)
class SourceBatch:
    """The input of one batch: either `files` or `splits`."""

    # The source's position after this batch. It is stored, so it must have a version.
    offsets: bytes
    files: Sequence[InputFile] = ()
    # One per map task, which gets it as `ExternalSplit.descriptor`.
    splits: Sequence[bytes] = ()
    # The input in this batch and after it, in the source's `backlog_unit`.
    size: int = 0
    backlog: int = 0


class StreamSource(ABC):
    """Runs in the driver. A TidemillError from any method fails the job with its message."""

    backlog_unit = "records"

    @abstractmethod
    def plan_batch(self, offsets: bytes, slot_count: int) -> SourceBatch | None:
        """Return a bounded batch of the input after `offsets`, or None if there is none now.

        `offsets` are those of the last committed batch, or empty for a new stream. A batch with
        no input commits only its offsets.
        """

    @abstractmethod
    def fix_end(self, offsets: bytes) -> None:
        """Make `plan_batch` ignore the input that arrives after this call, for `--once`."""

    def close(self) -> None:  # noqa: B027 (most sources have no resources)
        pass


class StreamFormat(ExternalInputFormat):
    """A source that has no files. `read_split` must yield nothing for an empty descriptor."""

    is_unbounded = True

    @property
    @abstractmethod
    def source_id(self) -> str:
        """Identifies the source in the checkpoint, which no other source can resume. No secrets."""

    @abstractmethod
    def open_source(self) -> StreamSource: ...
