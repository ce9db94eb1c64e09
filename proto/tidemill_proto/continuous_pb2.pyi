from tidemill_proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Checkpoint(_message.Message):
    __slots__ = ("version", "stream_id", "batch_count", "signature", "source_offsets", "watermark", "properties", "state_partitions", "state_files", "counters", "table", "job_id", "staged_files")
    class SignatureEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class CountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    BATCH_COUNT_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    STATE_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    STATE_FILES_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    STAGED_FILES_FIELD_NUMBER: _ClassVar[int]
    version: int
    stream_id: str
    batch_count: int
    signature: _containers.ScalarMap[str, str]
    source_offsets: bytes
    watermark: float
    properties: _containers.ScalarMap[str, str]
    state_partitions: int
    state_files: _containers.RepeatedCompositeFieldContainer[_job_pb2.StateFile]
    counters: _containers.ScalarMap[str, int]
    table: _job_pb2.TableLayout
    job_id: str
    staged_files: _containers.RepeatedCompositeFieldContainer[_job_pb2.StagedFile]
    def __init__(self, version: _Optional[int] = ..., stream_id: _Optional[str] = ..., batch_count: _Optional[int] = ..., signature: _Optional[_Mapping[str, str]] = ..., source_offsets: _Optional[bytes] = ..., watermark: _Optional[float] = ..., properties: _Optional[_Mapping[str, str]] = ..., state_partitions: _Optional[int] = ..., state_files: _Optional[_Iterable[_Union[_job_pb2.StateFile, _Mapping]]] = ..., counters: _Optional[_Mapping[str, int]] = ..., table: _Optional[_Union[_job_pb2.TableLayout, _Mapping]] = ..., job_id: _Optional[str] = ..., staged_files: _Optional[_Iterable[_Union[_job_pb2.StagedFile, _Mapping]]] = ...) -> None: ...

class BatchRequest(_message.Message):
    __slots__ = ("job_id", "input", "files")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    input: _job_pb2.BatchInput
    files: _containers.RepeatedCompositeFieldContainer[_job_pb2.InputFile]
    def __init__(self, job_id: _Optional[str] = ..., input: _Optional[_Union[_job_pb2.BatchInput, _Mapping]] = ..., files: _Optional[_Iterable[_Union[_job_pb2.InputFile, _Mapping]]] = ...) -> None: ...

class BatchResult(_message.Message):
    __slots__ = ("has_job_ended", "files", "outputs", "counters")
    class CountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    HAS_JOB_ENDED_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    has_job_ended: bool
    files: _containers.RepeatedCompositeFieldContainer[_job_pb2.StagedFile]
    outputs: _containers.RepeatedCompositeFieldContainer[_job_pb2.BatchOutput]
    counters: _containers.ScalarMap[str, int]
    def __init__(self, has_job_ended: _Optional[bool] = ..., files: _Optional[_Iterable[_Union[_job_pb2.StagedFile, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[_job_pb2.BatchOutput, _Mapping]]] = ..., counters: _Optional[_Mapping[str, int]] = ...) -> None: ...

class CommitRequest(_message.Message):
    __slots__ = ("job_id", "checkpoint", "opens_stream")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    OPENS_STREAM_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    checkpoint: Checkpoint
    opens_stream: bool
    def __init__(self, job_id: _Optional[str] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., opens_stream: _Optional[bool] = ...) -> None: ...

class CommitResult(_message.Message):
    __slots__ = ("has_job_ended", "checkpoint", "state_directory")
    HAS_JOB_ENDED_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    STATE_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    has_job_ended: bool
    checkpoint: Checkpoint
    state_directory: str
    def __init__(self, has_job_ended: _Optional[bool] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., state_directory: _Optional[str] = ...) -> None: ...

class StreamUpdate(_message.Message):
    __slots__ = ("job_id", "progress", "is_finished", "failure")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    IS_FINISHED_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    progress: StreamProgress
    is_finished: bool
    failure: _job_pb2.Failure
    def __init__(self, job_id: _Optional[str] = ..., progress: _Optional[_Union[StreamProgress, _Mapping]] = ..., is_finished: _Optional[bool] = ..., failure: _Optional[_Union[_job_pb2.Failure, _Mapping]] = ...) -> None: ...

class StreamUpdateResult(_message.Message):
    __slots__ = ("has_job_ended", "slot_count")
    HAS_JOB_ENDED_FIELD_NUMBER: _ClassVar[int]
    SLOT_COUNT_FIELD_NUMBER: _ClassVar[int]
    has_job_ended: bool
    slot_count: int
    def __init__(self, has_job_ended: _Optional[bool] = ..., slot_count: _Optional[int] = ...) -> None: ...

class StreamProgress(_message.Message):
    __slots__ = ("batch_count", "total_counters", "job_counters", "watermark", "backlog", "backlog_unit", "batch_records", "batch_seconds", "records_per_second", "committed_at", "state_file_count", "state_bytes")
    class TotalCountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class JobCountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    BATCH_COUNT_FIELD_NUMBER: _ClassVar[int]
    TOTAL_COUNTERS_FIELD_NUMBER: _ClassVar[int]
    JOB_COUNTERS_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_UNIT_FIELD_NUMBER: _ClassVar[int]
    BATCH_RECORDS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RECORDS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    COMMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    STATE_FILE_COUNT_FIELD_NUMBER: _ClassVar[int]
    STATE_BYTES_FIELD_NUMBER: _ClassVar[int]
    batch_count: int
    total_counters: _containers.ScalarMap[str, int]
    job_counters: _containers.ScalarMap[str, int]
    watermark: float
    backlog: int
    backlog_unit: str
    batch_records: int
    batch_seconds: float
    records_per_second: float
    committed_at: float
    state_file_count: int
    state_bytes: int
    def __init__(self, batch_count: _Optional[int] = ..., total_counters: _Optional[_Mapping[str, int]] = ..., job_counters: _Optional[_Mapping[str, int]] = ..., watermark: _Optional[float] = ..., backlog: _Optional[int] = ..., backlog_unit: _Optional[str] = ..., batch_records: _Optional[int] = ..., batch_seconds: _Optional[float] = ..., records_per_second: _Optional[float] = ..., committed_at: _Optional[float] = ..., state_file_count: _Optional[int] = ..., state_bytes: _Optional[int] = ...) -> None: ...
