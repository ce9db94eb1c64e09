from tidemill_proto import cluster_pb2 as _cluster_pb2
from tidemill_proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobDefinition(_message.Message):
    __slots__ = ("id", "submitted_at", "spec", "stages")
    ID_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    id: str
    submitted_at: float
    spec: _job_pb2.JobSpec
    stages: _containers.RepeatedCompositeFieldContainer[StageSplits]
    def __init__(self, id: _Optional[str] = ..., submitted_at: _Optional[float] = ..., spec: _Optional[_Union[_job_pb2.JobSpec, _Mapping]] = ..., stages: _Optional[_Iterable[_Union[StageSplits, _Mapping]]] = ...) -> None: ...

class StageSplits(_message.Message):
    __slots__ = ("inputs",)
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[InputSplits]
    def __init__(self, inputs: _Optional[_Iterable[_Union[InputSplits, _Mapping]]] = ...) -> None: ...

class InputSplits(_message.Message):
    __slots__ = ("splits",)
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    splits: _containers.RepeatedCompositeFieldContainer[Split]
    def __init__(self, splits: _Optional[_Iterable[_Union[Split, _Mapping]]] = ...) -> None: ...

class Split(_message.Message):
    __slots__ = ("files", "starts", "ends", "hosts", "memo_name")
    FILES_FIELD_NUMBER: _ClassVar[int]
    STARTS_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    MEMO_NAME_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedScalarFieldContainer[int]
    starts: _containers.RepeatedScalarFieldContainer[int]
    ends: _containers.RepeatedScalarFieldContainer[int]
    hosts: _containers.RepeatedScalarFieldContainer[str]
    memo_name: str
    def __init__(self, files: _Optional[_Iterable[int]] = ..., starts: _Optional[_Iterable[int]] = ..., ends: _Optional[_Iterable[int]] = ..., hosts: _Optional[_Iterable[str]] = ..., memo_name: _Optional[str] = ...) -> None: ...

class JobRecord(_message.Message):
    __slots__ = ("id", "phase", "stages", "partitions", "failure", "failed_attempt_id", "is_aborted", "notes")
    class Phase(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RUNNING: _ClassVar[JobRecord.Phase]
        CHECKING: _ClassVar[JobRecord.Phase]
        COMMITTING: _ClassVar[JobRecord.Phase]
        ABORTING: _ClassVar[JobRecord.Phase]
        PUBLISHING: _ClassVar[JobRecord.Phase]
        CLEANING_UP: _ClassVar[JobRecord.Phase]
    RUNNING: JobRecord.Phase
    CHECKING: JobRecord.Phase
    COMMITTING: JobRecord.Phase
    ABORTING: JobRecord.Phase
    PUBLISHING: JobRecord.Phase
    CLEANING_UP: JobRecord.Phase
    ID_FIELD_NUMBER: _ClassVar[int]
    PHASE_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    FAILED_ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    IS_ABORTED_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    id: str
    phase: JobRecord.Phase
    stages: _containers.RepeatedCompositeFieldContainer[StageRecord]
    partitions: _containers.RepeatedScalarFieldContainer[int]
    failure: _job_pb2.Failure
    failed_attempt_id: str
    is_aborted: bool
    notes: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., phase: _Optional[_Union[JobRecord.Phase, str]] = ..., stages: _Optional[_Iterable[_Union[StageRecord, _Mapping]]] = ..., partitions: _Optional[_Iterable[int]] = ..., failure: _Optional[_Union[_job_pb2.Failure, _Mapping]] = ..., failed_attempt_id: _Optional[str] = ..., is_aborted: _Optional[bool] = ..., notes: _Optional[_Iterable[str]] = ...) -> None: ...

class StageRecord(_message.Message):
    __slots__ = ("epoch", "tasks_by_input", "first_part", "converged", "partition_bytes", "started_at", "ended_at", "slices")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    TASKS_BY_INPUT_FIELD_NUMBER: _ClassVar[int]
    FIRST_PART_FIELD_NUMBER: _ClassVar[int]
    CONVERGED_FIELD_NUMBER: _ClassVar[int]
    PARTITION_BYTES_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    tasks_by_input: _containers.RepeatedScalarFieldContainer[int]
    first_part: int
    converged: bool
    partition_bytes: _containers.RepeatedScalarFieldContainer[int]
    started_at: float
    ended_at: float
    slices: _containers.RepeatedCompositeFieldContainer[SliceRecord]
    def __init__(self, epoch: _Optional[int] = ..., tasks_by_input: _Optional[_Iterable[int]] = ..., first_part: _Optional[int] = ..., converged: _Optional[bool] = ..., partition_bytes: _Optional[_Iterable[int]] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., slices: _Optional[_Iterable[_Union[SliceRecord, _Mapping]]] = ...) -> None: ...

class SliceRecord(_message.Message):
    __slots__ = ("input", "partition", "slice", "input_bytes")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    input: int
    partition: int
    slice: _job_pb2.PartitionSlice
    input_bytes: int
    def __init__(self, input: _Optional[int] = ..., partition: _Optional[int] = ..., slice: _Optional[_Union[_job_pb2.PartitionSlice, _Mapping]] = ..., input_bytes: _Optional[int] = ...) -> None: ...

class AttemptRecord(_message.Message):
    __slots__ = ("sequence", "epoch", "status", "assignment", "success", "shuffle_bytes", "split", "profile")
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    epoch: int
    status: _cluster_pb2.AttemptStatus
    assignment: _job_pb2.Assignment
    success: bytes
    shuffle_bytes: int
    split: int
    profile: _containers.ScalarMap[str, float]
    def __init__(self, sequence: _Optional[int] = ..., epoch: _Optional[int] = ..., status: _Optional[_Union[_cluster_pb2.AttemptStatus, _Mapping]] = ..., assignment: _Optional[_Union[_job_pb2.Assignment, _Mapping]] = ..., success: _Optional[bytes] = ..., shuffle_bytes: _Optional[int] = ..., split: _Optional[int] = ..., profile: _Optional[_Mapping[str, float]] = ...) -> None: ...

class PartitionSums(_message.Message):
    __slots__ = ("stage", "epoch", "sizes")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    stage: int
    epoch: int
    sizes: bytes
    def __init__(self, stage: _Optional[int] = ..., epoch: _Optional[int] = ..., sizes: _Optional[bytes] = ...) -> None: ...

class ArchivedJob(_message.Message):
    __slots__ = ("status", "journal_bytes")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    JOURNAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    status: _cluster_pb2.JobStatus
    journal_bytes: int
    def __init__(self, status: _Optional[_Union[_cluster_pb2.JobStatus, _Mapping]] = ..., journal_bytes: _Optional[int] = ...) -> None: ...
