"""The scheduler's inputs (events) and outputs (effects)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tidemill_coordinator.planning.batch_inputs import StageInputs
from tidemill_proto import partition_sizes
from tidemill_proto.cluster_pb2 import (
    AttemptReport,
    CoordinatorMessage,
    Heartbeat,
    JobStatus,
    MapOutputsCopied,
    RegisterWorker,
)
from tidemill_proto.continuous_pb2 import StreamUpdate
from tidemill_proto.job_pb2 import BatchInput, Failure, StagedFile
from tidemill_proto.journal_pb2 import AttemptRecord, JobDefinition, JobRecord, PartitionSums


@dataclass(frozen=True, slots=True)
class JobAccepted:
    definition: JobDefinition


@dataclass(frozen=True, slots=True)
class JobRecovered:
    """An unfinished job was read from the journal. These events precede all others.

    A cache job precedes the jobs that read it.
    """

    definition: JobDefinition
    record: JobRecord
    attempts: Iterable[AttemptRecord]
    partition_sums: Iterable[PartitionSums]


@dataclass(frozen=True, slots=True)
class KillRequested:
    job_id: str


@dataclass(frozen=True, slots=True)
class CacheLeasesUpdated:
    renewed_job_ids: Sequence[str] = ()
    released_job_ids: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class BatchStarted:
    """The driver of a running continuous job has sent its next batch."""

    job_id: str
    batch: BatchInput
    inputs_by_stage: Mapping[int, StageInputs]


@dataclass(frozen=True, slots=True)
class StreamUpdated:
    update: StreamUpdate


@dataclass(frozen=True, slots=True)
class StorageStepEnded:
    """The result of CheckInputs, CommitOutput or AbortOutput."""

    step: StorageStep
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class WorkerJoined:
    registration: RegisterWorker


@dataclass(frozen=True, slots=True)
class WorkerLost:
    worker_id: str


@dataclass(frozen=True, slots=True)
class DrainRequested:
    worker_id: str


@dataclass(frozen=True, slots=True)
class CopyReported:
    worker_id: str
    copied: MapOutputsCopied


@dataclass(frozen=True, slots=True)
class AttemptRevoked:
    worker_id: str
    attempt_id: str


@dataclass(frozen=True, slots=True)
class HeartbeatReceived:
    worker_id: str
    heartbeat: Heartbeat


@dataclass(frozen=True, slots=True)
class AttemptReported:
    worker_id: str
    report: AttemptReport


@dataclass(frozen=True, slots=True)
class Tick:
    """Sent every TICK_SECONDS. Ticks missed during a pause are not made up."""


type Event = (
    JobAccepted
    | JobRecovered
    | KillRequested
    | CacheLeasesUpdated
    | BatchStarted
    | StreamUpdated
    | StorageStepEnded
    | WorkerJoined
    | WorkerLost
    | DrainRequested
    | CopyReported
    | HeartbeatReceived
    | AttemptReported
    | AttemptRevoked
    | Tick
)


@dataclass(frozen=True, slots=True)
class SaveJob:
    record: JobRecord


@dataclass(frozen=True, slots=True)
class SaveAttempt:
    record: AttemptRecord


@dataclass(slots=True)
class SavePartitionSums:
    """Only a stage's last one in each transaction is needed, so its record is built on demand."""

    job_id: str
    stage_index: int
    epoch: int
    vector: int

    def to_record(self) -> PartitionSums:
        sizes = partition_sizes.pack_vector(self.vector)
        return PartitionSums(stage=self.stage_index, epoch=self.epoch, sizes=sizes)


@dataclass(frozen=True, slots=True)
class ArchiveJob:
    """Journal a job's final status, then notify its watchers."""

    status: JobStatus


@dataclass(frozen=True, slots=True)
class BatchEnded:
    job_id: str


@dataclass(frozen=True, slots=True)
class SendMessage:
    worker_id: str
    message: CoordinatorMessage


@dataclass(frozen=True, slots=True)
class DisconnectWorker:
    worker_id: str


@dataclass(frozen=True, slots=True)
class CheckInputs:
    job_id: str


@dataclass(frozen=True, slots=True)
class CommitOutput:
    job_id: str
    files: Sequence[StagedFile]


@dataclass(frozen=True, slots=True)
class AbortOutput:
    job_id: str


type StorageStep = CheckInputs | CommitOutput | AbortOutput

# One event's records are committed in one transaction, before its other effects are executed.
type Effect = (
    SaveJob
    | SaveAttempt
    | SavePartitionSums
    | ArchiveJob
    | BatchEnded
    | SendMessage
    | DisconnectWorker
    | StorageStep
)
