from tidemill_proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StackQuery(_message.Message):
    __slots__ = ("job", "task", "profile_seconds")
    JOB_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    PROFILE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    job: str
    task: str
    profile_seconds: float
    def __init__(self, job: _Optional[str] = ..., task: _Optional[str] = ..., profile_seconds: _Optional[float] = ...) -> None: ...

class JobStacks(_message.Message):
    __slots__ = ("attempts", "omitted_attempts", "profile")
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    OMITTED_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    attempts: _containers.RepeatedCompositeFieldContainer[AttemptStack]
    omitted_attempts: int
    profile: _containers.ScalarMap[str, float]
    def __init__(self, attempts: _Optional[_Iterable[_Union[AttemptStack, _Mapping]]] = ..., omitted_attempts: _Optional[int] = ..., profile: _Optional[_Mapping[str, float]] = ...) -> None: ...

class AttemptStack(_message.Message):
    __slots__ = ("attempt_id", "task_name", "number", "worker_id", "seconds", "status", "stack")
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    attempt_id: str
    task_name: str
    number: int
    worker_id: str
    seconds: float
    status: str
    stack: TaskStack
    def __init__(self, attempt_id: _Optional[str] = ..., task_name: _Optional[str] = ..., number: _Optional[int] = ..., worker_id: _Optional[str] = ..., seconds: _Optional[float] = ..., status: _Optional[str] = ..., stack: _Optional[_Union[TaskStack, _Mapping]] = ...) -> None: ...

class TaskStack(_message.Message):
    __slots__ = ("activity", "user_frames", "library_frames", "place", "batch_records", "argument", "note", "profile_line")
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    USER_FRAMES_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FRAMES_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    BATCH_RECORDS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    PROFILE_LINE_FIELD_NUMBER: _ClassVar[int]
    activity: str
    user_frames: _containers.RepeatedCompositeFieldContainer[StackFrame]
    library_frames: _containers.RepeatedCompositeFieldContainer[StackFrame]
    place: _job_pb2.RecordLocation
    batch_records: int
    argument: str
    note: str
    profile_line: str
    def __init__(self, activity: _Optional[str] = ..., user_frames: _Optional[_Iterable[_Union[StackFrame, _Mapping]]] = ..., library_frames: _Optional[_Iterable[_Union[StackFrame, _Mapping]]] = ..., place: _Optional[_Union[_job_pb2.RecordLocation, _Mapping]] = ..., batch_records: _Optional[int] = ..., argument: _Optional[str] = ..., note: _Optional[str] = ..., profile_line: _Optional[str] = ...) -> None: ...

class StackFrame(_message.Message):
    __slots__ = ("file", "line", "function", "source")
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    file: str
    line: int
    function: str
    source: str
    def __init__(self, file: _Optional[str] = ..., line: _Optional[int] = ..., function: _Optional[str] = ..., source: _Optional[str] = ...) -> None: ...

class StackRequest(_message.Message):
    __slots__ = ("request_id", "attempt_ids", "profile_seconds", "profiled_job_id")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PROFILED_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    attempt_ids: _containers.RepeatedScalarFieldContainer[str]
    profile_seconds: float
    profiled_job_id: str
    def __init__(self, request_id: _Optional[int] = ..., attempt_ids: _Optional[_Iterable[str]] = ..., profile_seconds: _Optional[float] = ..., profiled_job_id: _Optional[str] = ...) -> None: ...

class StackReply(_message.Message):
    __slots__ = ("request_id", "stacks", "profile")
    class StacksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TaskStack
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TaskStack, _Mapping]] = ...) -> None: ...
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    STACKS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    request_id: int
    stacks: _containers.MessageMap[str, TaskStack]
    profile: _containers.ScalarMap[str, float]
    def __init__(self, request_id: _Optional[int] = ..., stacks: _Optional[_Mapping[str, TaskStack]] = ..., profile: _Optional[_Mapping[str, float]] = ...) -> None: ...
