from tidemill_proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TaskRequest(_message.Message):
    __slots__ = ("assignment", "payload", "spill_directory", "shuffle_path", "memory_bytes", "runs", "broadcast_runs", "static_runs", "fetch_requests")
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    SPILL_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_PATH_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_RUNS_FIELD_NUMBER: _ClassVar[int]
    STATIC_RUNS_FIELD_NUMBER: _ClassVar[int]
    FETCH_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    assignment: _job_pb2.Assignment
    payload: _job_pb2.Payload
    spill_directory: str
    shuffle_path: str
    memory_bytes: int
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    broadcast_runs: _containers.RepeatedCompositeFieldContainer[Runs]
    static_runs: _containers.RepeatedCompositeFieldContainer[Run]
    fetch_requests: int
    def __init__(self, assignment: _Optional[_Union[_job_pb2.Assignment, _Mapping]] = ..., payload: _Optional[_Union[_job_pb2.Payload, _Mapping]] = ..., spill_directory: _Optional[str] = ..., shuffle_path: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ..., broadcast_runs: _Optional[_Iterable[_Union[Runs, _Mapping]]] = ..., static_runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ..., fetch_requests: _Optional[int] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("path", "offset", "length", "attempt_id")
    PATH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    path: str
    offset: int
    length: int
    attempt_id: str
    def __init__(self, path: _Optional[str] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., attempt_id: _Optional[str] = ...) -> None: ...

class KeyExtents(_message.Message):
    __slots__ = ("extents",)
    EXTENTS_FIELD_NUMBER: _ClassVar[int]
    extents: _containers.RepeatedCompositeFieldContainer[KeyExtent]
    def __init__(self, extents: _Optional[_Iterable[_Union[KeyExtent, _Mapping]]] = ...) -> None: ...

class KeyExtent(_message.Message):
    __slots__ = ("sort_key", "start", "end")
    SORT_KEY_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    sort_key: bytes
    start: int
    end: int
    def __init__(self, sort_key: _Optional[bytes] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Runs(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    def __init__(self, runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ...) -> None: ...

class TaskMessage(_message.Message):
    __slots__ = ("progress", "outcome", "must_exit", "unsynced_paths", "pid")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    MUST_EXIT_FIELD_NUMBER: _ClassVar[int]
    UNSYNCED_PATHS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    progress: _job_pb2.Progress
    outcome: _job_pb2.Outcome
    must_exit: bool
    unsynced_paths: _containers.RepeatedScalarFieldContainer[bytes]
    pid: int
    def __init__(self, progress: _Optional[_Union[_job_pb2.Progress, _Mapping]] = ..., outcome: _Optional[_Union[_job_pb2.Outcome, _Mapping]] = ..., must_exit: _Optional[bool] = ..., unsynced_paths: _Optional[_Iterable[bytes]] = ..., pid: _Optional[int] = ...) -> None: ...
