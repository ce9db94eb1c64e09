from tidemill_proto import continuous_pb2 as _continuous_pb2
from tidemill_proto import graph_pb2 as _graph_pb2
from tidemill_proto import job_pb2 as _job_pb2
from tidemill_proto import stacks_pb2 as _stacks_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CacheLeaseRequest(_message.Message):
    __slots__ = ("renewed_job_ids", "released_job_ids", "check_inputs")
    RENEWED_JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    RELEASED_JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    CHECK_INPUTS_FIELD_NUMBER: _ClassVar[int]
    renewed_job_ids: _containers.RepeatedScalarFieldContainer[str]
    released_job_ids: _containers.RepeatedScalarFieldContainer[str]
    check_inputs: bool
    def __init__(self, renewed_job_ids: _Optional[_Iterable[str]] = ..., released_job_ids: _Optional[_Iterable[str]] = ..., check_inputs: _Optional[bool] = ...) -> None: ...

class CacheLeaseResponse(_message.Message):
    __slots__ = ("job_ids",)
    JOB_IDS_FIELD_NUMBER: _ClassVar[int]
    job_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class JobQuery(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: str
    def __init__(self, job: _Optional[str] = ...) -> None: ...

class JobStatus(_message.Message):
    __slots__ = ("id", "name", "state", "submitted_at", "ended_at", "stages", "counters", "failure", "failed_attempt_id", "waiting_for", "output", "settings", "conf", "priority", "notes", "profile", "vectorization", "loop_round", "loop_round_limit", "graph", "stream", "reuse")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RUNNING: _ClassVar[JobStatus.State]
        COMMITTING: _ClassVar[JobStatus.State]
        SUCCEEDED: _ClassVar[JobStatus.State]
        FAILED: _ClassVar[JobStatus.State]
        KILLED: _ClassVar[JobStatus.State]
    RUNNING: JobStatus.State
    COMMITTING: JobStatus.State
    SUCCEEDED: JobStatus.State
    FAILED: JobStatus.State
    KILLED: JobStatus.State
    class CountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class ConfEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    FAILED_ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    CONF_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    VECTORIZATION_FIELD_NUMBER: _ClassVar[int]
    LOOP_ROUND_FIELD_NUMBER: _ClassVar[int]
    LOOP_ROUND_LIMIT_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: JobStatus.State
    submitted_at: float
    ended_at: float
    stages: _containers.RepeatedCompositeFieldContainer[StageStatus]
    counters: _containers.ScalarMap[str, int]
    failure: _job_pb2.Failure
    failed_attempt_id: str
    waiting_for: str
    output: _job_pb2.Output
    settings: _job_pb2.Settings
    conf: _containers.ScalarMap[str, str]
    priority: int
    notes: _containers.RepeatedScalarFieldContainer[str]
    profile: _containers.ScalarMap[str, float]
    vectorization: _containers.RepeatedCompositeFieldContainer[_job_pb2.Vectorization]
    loop_round: int
    loop_round_limit: int
    graph: _containers.RepeatedCompositeFieldContainer[_graph_pb2.GraphNode]
    stream: _continuous_pb2.StreamProgress
    reuse: ReuseStatus
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[_Union[JobStatus.State, str]] = ..., submitted_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., stages: _Optional[_Iterable[_Union[StageStatus, _Mapping]]] = ..., counters: _Optional[_Mapping[str, int]] = ..., failure: _Optional[_Union[_job_pb2.Failure, _Mapping]] = ..., failed_attempt_id: _Optional[str] = ..., waiting_for: _Optional[str] = ..., output: _Optional[_Union[_job_pb2.Output, _Mapping]] = ..., settings: _Optional[_Union[_job_pb2.Settings, _Mapping]] = ..., conf: _Optional[_Mapping[str, str]] = ..., priority: _Optional[int] = ..., notes: _Optional[_Iterable[str]] = ..., profile: _Optional[_Mapping[str, float]] = ..., vectorization: _Optional[_Iterable[_Union[_job_pb2.Vectorization, _Mapping]]] = ..., loop_round: _Optional[int] = ..., loop_round_limit: _Optional[int] = ..., graph: _Optional[_Iterable[_Union[_graph_pb2.GraphNode, _Mapping]]] = ..., stream: _Optional[_Union[_continuous_pb2.StreamProgress, _Mapping]] = ..., reuse: _Optional[_Union[ReuseStatus, _Mapping]] = ...) -> None: ...

class ReuseStatus(_message.Message):
    __slots__ = ("splits", "reused_splits", "input_bytes", "reused_input_bytes", "miss_reasons", "save_errors", "full_run_reasons")
    class MissReasonsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class SaveErrorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    REUSED_SPLITS_FIELD_NUMBER: _ClassVar[int]
    INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    REUSED_INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MISS_REASONS_FIELD_NUMBER: _ClassVar[int]
    SAVE_ERRORS_FIELD_NUMBER: _ClassVar[int]
    FULL_RUN_REASONS_FIELD_NUMBER: _ClassVar[int]
    splits: int
    reused_splits: int
    input_bytes: int
    reused_input_bytes: int
    miss_reasons: _containers.ScalarMap[str, int]
    save_errors: _containers.ScalarMap[str, int]
    full_run_reasons: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, splits: _Optional[int] = ..., reused_splits: _Optional[int] = ..., input_bytes: _Optional[int] = ..., reused_input_bytes: _Optional[int] = ..., miss_reasons: _Optional[_Mapping[str, int]] = ..., save_errors: _Optional[_Mapping[str, int]] = ..., full_run_reasons: _Optional[_Iterable[str]] = ...) -> None: ...

class StageStatus(_message.Message):
    __slots__ = ("name", "tasks", "tasks_done", "attempts_running", "retries", "bytes_done", "bytes_total", "bytes_fetched", "bytes_to_fetch", "started_at", "ended_at", "partition_bytes", "heavy_keys", "dropped", "tasks_waiting", "fetch_requests", "fetched_runs", "tasks_recomputing", "seconds_left")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    TASKS_DONE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_RUNNING_FIELD_NUMBER: _ClassVar[int]
    RETRIES_FIELD_NUMBER: _ClassVar[int]
    BYTES_DONE_FIELD_NUMBER: _ClassVar[int]
    BYTES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    BYTES_FETCHED_FIELD_NUMBER: _ClassVar[int]
    BYTES_TO_FETCH_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    PARTITION_BYTES_FIELD_NUMBER: _ClassVar[int]
    HEAVY_KEYS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    TASKS_WAITING_FIELD_NUMBER: _ClassVar[int]
    FETCH_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    FETCHED_RUNS_FIELD_NUMBER: _ClassVar[int]
    TASKS_RECOMPUTING_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    name: str
    tasks: int
    tasks_done: int
    attempts_running: int
    retries: int
    bytes_done: int
    bytes_total: int
    bytes_fetched: int
    bytes_to_fetch: int
    started_at: float
    ended_at: float
    partition_bytes: _containers.RepeatedScalarFieldContainer[int]
    heavy_keys: _containers.RepeatedCompositeFieldContainer[_job_pb2.HeavyKey]
    dropped: bool
    tasks_waiting: int
    fetch_requests: int
    fetched_runs: int
    tasks_recomputing: int
    seconds_left: int
    def __init__(self, name: _Optional[str] = ..., tasks: _Optional[int] = ..., tasks_done: _Optional[int] = ..., attempts_running: _Optional[int] = ..., retries: _Optional[int] = ..., bytes_done: _Optional[int] = ..., bytes_total: _Optional[int] = ..., bytes_fetched: _Optional[int] = ..., bytes_to_fetch: _Optional[int] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., partition_bytes: _Optional[_Iterable[int]] = ..., heavy_keys: _Optional[_Iterable[_Union[_job_pb2.HeavyKey, _Mapping]]] = ..., dropped: _Optional[bool] = ..., tasks_waiting: _Optional[int] = ..., fetch_requests: _Optional[int] = ..., fetched_runs: _Optional[int] = ..., tasks_recomputing: _Optional[int] = ..., seconds_left: _Optional[int] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("limit", "only_unfinished")
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    ONLY_UNFINISHED_FIELD_NUMBER: _ClassVar[int]
    limit: int
    only_unfinished: bool
    def __init__(self, limit: _Optional[int] = ..., only_unfinished: _Optional[bool] = ...) -> None: ...

class JobList(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[JobStatus]
    def __init__(self, jobs: _Optional[_Iterable[_Union[JobStatus, _Mapping]]] = ...) -> None: ...

class ListWorkersRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WorkerList(_message.Message):
    __slots__ = ("workers",)
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    workers: _containers.RepeatedCompositeFieldContainer[WorkerStatus]
    def __init__(self, workers: _Optional[_Iterable[_Union[WorkerStatus, _Mapping]]] = ...) -> None: ...

class WorkerStatus(_message.Message):
    __slots__ = ("id", "host", "address", "slots", "slots_busy", "slot_memory_bytes", "disk_free_bytes", "last_heartbeat_at", "set_aside")
    ID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_BUSY_FIELD_NUMBER: _ClassVar[int]
    SLOT_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    LAST_HEARTBEAT_AT_FIELD_NUMBER: _ClassVar[int]
    SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    id: str
    host: str
    address: str
    slots: int
    slots_busy: int
    slot_memory_bytes: int
    disk_free_bytes: int
    last_heartbeat_at: float
    set_aside: str
    def __init__(self, id: _Optional[str] = ..., host: _Optional[str] = ..., address: _Optional[str] = ..., slots: _Optional[int] = ..., slots_busy: _Optional[int] = ..., slot_memory_bytes: _Optional[int] = ..., disk_free_bytes: _Optional[int] = ..., last_heartbeat_at: _Optional[float] = ..., set_aside: _Optional[str] = ...) -> None: ...

class AttemptQuery(_message.Message):
    __slots__ = ("job", "attempt_id", "offset", "limit")
    JOB_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    job: str
    attempt_id: str
    offset: int
    limit: int
    def __init__(self, job: _Optional[str] = ..., attempt_id: _Optional[str] = ..., offset: _Optional[int] = ..., limit: _Optional[int] = ...) -> None: ...

class AttemptList(_message.Message):
    __slots__ = ("attempts", "total")
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    attempts: _containers.RepeatedCompositeFieldContainer[AttemptStatus]
    total: int
    def __init__(self, attempts: _Optional[_Iterable[_Union[AttemptStatus, _Mapping]]] = ..., total: _Optional[int] = ...) -> None: ...

class AttemptStatus(_message.Message):
    __slots__ = ("id", "stage", "task", "task_name", "number", "worker_id", "state", "backup", "started_at", "ended_at", "progress", "failure", "worker_host", "retry_cause")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RUNNING: _ClassVar[AttemptStatus.State]
        SUCCEEDED: _ClassVar[AttemptStatus.State]
        FAILED: _ClassVar[AttemptStatus.State]
        CANCELLED: _ClassVar[AttemptStatus.State]
        LOST: _ClassVar[AttemptStatus.State]
        REVOKED: _ClassVar[AttemptStatus.State]
        QUEUED: _ClassVar[AttemptStatus.State]
    RUNNING: AttemptStatus.State
    SUCCEEDED: AttemptStatus.State
    FAILED: AttemptStatus.State
    CANCELLED: AttemptStatus.State
    LOST: AttemptStatus.State
    REVOKED: AttemptStatus.State
    QUEUED: AttemptStatus.State
    ID_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    WORKER_HOST_FIELD_NUMBER: _ClassVar[int]
    RETRY_CAUSE_FIELD_NUMBER: _ClassVar[int]
    id: str
    stage: int
    task: int
    task_name: str
    number: int
    worker_id: str
    state: AttemptStatus.State
    backup: bool
    started_at: float
    ended_at: float
    progress: _job_pb2.Progress
    failure: _job_pb2.Failure
    worker_host: str
    retry_cause: RetryCause
    def __init__(self, id: _Optional[str] = ..., stage: _Optional[int] = ..., task: _Optional[int] = ..., task_name: _Optional[str] = ..., number: _Optional[int] = ..., worker_id: _Optional[str] = ..., state: _Optional[_Union[AttemptStatus.State, str]] = ..., backup: _Optional[bool] = ..., started_at: _Optional[float] = ..., ended_at: _Optional[float] = ..., progress: _Optional[_Union[_job_pb2.Progress, _Mapping]] = ..., failure: _Optional[_Union[_job_pb2.Failure, _Mapping]] = ..., worker_host: _Optional[str] = ..., retry_cause: _Optional[_Union[RetryCause, _Mapping]] = ...) -> None: ...

class RetryCause(_message.Message):
    __slots__ = ("reason", "attempt_id")
    REASON_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    reason: str
    attempt_id: str
    def __init__(self, reason: _Optional[str] = ..., attempt_id: _Optional[str] = ...) -> None: ...

class LogQuery(_message.Message):
    __slots__ = ("job", "task", "follow")
    JOB_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    job: str
    task: str
    follow: bool
    def __init__(self, job: _Optional[str] = ..., task: _Optional[str] = ..., follow: _Optional[bool] = ...) -> None: ...

class LogText(_message.Message):
    __slots__ = ("attempt_id", "task_name", "attempt_number", "text")
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_NAME_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    attempt_id: str
    task_name: str
    attempt_number: int
    text: bytes
    def __init__(self, attempt_id: _Optional[str] = ..., task_name: _Optional[str] = ..., attempt_number: _Optional[int] = ..., text: _Optional[bytes] = ...) -> None: ...

class Replay(_message.Message):
    __slots__ = ("payload", "plan", "assignment", "failure", "samples")
    class SamplesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: _job_pb2.StageResults
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[_job_pb2.StageResults, _Mapping]] = ...) -> None: ...
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    payload: _job_pb2.Payload
    plan: _job_pb2.Plan
    assignment: _job_pb2.Assignment
    failure: _job_pb2.Failure
    samples: _containers.MessageMap[int, _job_pb2.StageResults]
    def __init__(self, payload: _Optional[_Union[_job_pb2.Payload, _Mapping]] = ..., plan: _Optional[_Union[_job_pb2.Plan, _Mapping]] = ..., assignment: _Optional[_Union[_job_pb2.Assignment, _Mapping]] = ..., failure: _Optional[_Union[_job_pb2.Failure, _Mapping]] = ..., samples: _Optional[_Mapping[int, _job_pb2.StageResults]] = ...) -> None: ...

class WorkerMessage(_message.Message):
    __slots__ = ("registration", "heartbeat", "report", "log", "batch", "draining", "map_outputs_copied", "revoked", "stack_reply")
    REGISTRATION_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    MAP_OUTPUTS_COPIED_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    STACK_REPLY_FIELD_NUMBER: _ClassVar[int]
    registration: RegisterWorker
    heartbeat: Heartbeat
    report: AttemptReport
    log: LogText
    batch: WorkerBatch
    draining: bool
    map_outputs_copied: MapOutputsCopied
    revoked: str
    stack_reply: _stacks_pb2.StackReply
    def __init__(self, registration: _Optional[_Union[RegisterWorker, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., report: _Optional[_Union[AttemptReport, _Mapping]] = ..., log: _Optional[_Union[LogText, _Mapping]] = ..., batch: _Optional[_Union[WorkerBatch, _Mapping]] = ..., draining: _Optional[bool] = ..., map_outputs_copied: _Optional[_Union[MapOutputsCopied, _Mapping]] = ..., revoked: _Optional[str] = ..., stack_reply: _Optional[_Union[_stacks_pb2.StackReply, _Mapping]] = ...) -> None: ...

class WorkerBatch(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[WorkerMessage]
    def __init__(self, messages: _Optional[_Iterable[_Union[WorkerMessage, _Mapping]]] = ...) -> None: ...

class RegisterWorker(_message.Message):
    __slots__ = ("worker_id", "hosts", "shuffle", "slots", "slot_memory_bytes", "python_version", "tidemill_version", "live_attempts", "map_output_attempt_ids", "jobs", "disk_free_bytes", "is_draining", "queue_capacity")
    WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    SLOT_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    TIDEMILL_VERSION_FIELD_NUMBER: _ClassVar[int]
    LIVE_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    MAP_OUTPUT_ATTEMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINING_FIELD_NUMBER: _ClassVar[int]
    QUEUE_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    worker_id: str
    hosts: _containers.RepeatedScalarFieldContainer[str]
    shuffle: ShuffleEndpoint
    slots: int
    slot_memory_bytes: int
    python_version: str
    tidemill_version: str
    live_attempts: _containers.RepeatedScalarFieldContainer[str]
    map_output_attempt_ids: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedScalarFieldContainer[str]
    disk_free_bytes: int
    is_draining: bool
    queue_capacity: int
    def __init__(self, worker_id: _Optional[str] = ..., hosts: _Optional[_Iterable[str]] = ..., shuffle: _Optional[_Union[ShuffleEndpoint, _Mapping]] = ..., slots: _Optional[int] = ..., slot_memory_bytes: _Optional[int] = ..., python_version: _Optional[str] = ..., tidemill_version: _Optional[str] = ..., live_attempts: _Optional[_Iterable[str]] = ..., map_output_attempt_ids: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[str]] = ..., disk_free_bytes: _Optional[int] = ..., is_draining: _Optional[bool] = ..., queue_capacity: _Optional[int] = ...) -> None: ...

class ShuffleEndpoint(_message.Message):
    __slots__ = ("address", "certificate")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    address: str
    certificate: bytes
    def __init__(self, address: _Optional[str] = ..., certificate: _Optional[bytes] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("live_attempts", "disk_free_bytes", "assignments_received")
    class LiveAttemptsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _job_pb2.Progress
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_job_pb2.Progress, _Mapping]] = ...) -> None: ...
    LIVE_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENTS_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    live_attempts: _containers.MessageMap[str, _job_pb2.Progress]
    disk_free_bytes: int
    assignments_received: int
    def __init__(self, live_attempts: _Optional[_Mapping[str, _job_pb2.Progress]] = ..., disk_free_bytes: _Optional[int] = ..., assignments_received: _Optional[int] = ...) -> None: ...

class AttemptReport(_message.Message):
    __slots__ = ("attempt_id", "outcome", "slot_seconds")
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    SLOT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    attempt_id: str
    outcome: _job_pb2.Outcome
    slot_seconds: float
    def __init__(self, attempt_id: _Optional[str] = ..., outcome: _Optional[_Union[_job_pb2.Outcome, _Mapping]] = ..., slot_seconds: _Optional[float] = ...) -> None: ...

class CoordinatorMessage(_message.Message):
    __slots__ = ("register_response", "heartbeat_ack", "assignment", "map_output_locations", "cancel", "acknowledged", "job_ended", "batch", "copy_map_outputs", "drained", "revoke", "compressed", "stack_request")
    REGISTER_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_ACK_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    MAP_OUTPUT_LOCATIONS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    ACKNOWLEDGED_FIELD_NUMBER: _ClassVar[int]
    JOB_ENDED_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    COPY_MAP_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    REVOKE_FIELD_NUMBER: _ClassVar[int]
    COMPRESSED_FIELD_NUMBER: _ClassVar[int]
    STACK_REQUEST_FIELD_NUMBER: _ClassVar[int]
    register_response: RegisterResponse
    heartbeat_ack: bool
    assignment: _job_pb2.Assignment
    map_output_locations: MapOutputLocations
    cancel: str
    acknowledged: str
    job_ended: str
    batch: CoordinatorBatch
    copy_map_outputs: CopyMapOutputs
    drained: bool
    revoke: str
    compressed: bytes
    stack_request: _stacks_pb2.StackRequest
    def __init__(self, register_response: _Optional[_Union[RegisterResponse, _Mapping]] = ..., heartbeat_ack: _Optional[bool] = ..., assignment: _Optional[_Union[_job_pb2.Assignment, _Mapping]] = ..., map_output_locations: _Optional[_Union[MapOutputLocations, _Mapping]] = ..., cancel: _Optional[str] = ..., acknowledged: _Optional[str] = ..., job_ended: _Optional[str] = ..., batch: _Optional[_Union[CoordinatorBatch, _Mapping]] = ..., copy_map_outputs: _Optional[_Union[CopyMapOutputs, _Mapping]] = ..., drained: _Optional[bool] = ..., revoke: _Optional[str] = ..., compressed: _Optional[bytes] = ..., stack_request: _Optional[_Union[_stacks_pb2.StackRequest, _Mapping]] = ...) -> None: ...

class CopyMapOutputs(_message.Message):
    __slots__ = ("source_worker_id", "source", "files")
    SOURCE_WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    source_worker_id: str
    source: ShuffleEndpoint
    files: _containers.RepeatedCompositeFieldContainer[FetchFileRequest]
    def __init__(self, source_worker_id: _Optional[str] = ..., source: _Optional[_Union[ShuffleEndpoint, _Mapping]] = ..., files: _Optional[_Iterable[_Union[FetchFileRequest, _Mapping]]] = ...) -> None: ...

class MapOutputsCopied(_message.Message):
    __slots__ = ("source_worker_id", "attempt_ids")
    SOURCE_WORKER_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    source_worker_id: str
    attempt_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, source_worker_id: _Optional[str] = ..., attempt_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class FetchFileRequest(_message.Message):
    __slots__ = ("job_id", "attempt_id")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    attempt_id: str
    def __init__(self, job_id: _Optional[str] = ..., attempt_id: _Optional[str] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class CoordinatorBatch(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[CoordinatorMessage]
    def __init__(self, messages: _Optional[_Iterable[_Union[CoordinatorMessage, _Mapping]]] = ...) -> None: ...

class RegisterResponse(_message.Message):
    __slots__ = ("heartbeat_seconds",)
    HEARTBEAT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    heartbeat_seconds: float
    def __init__(self, heartbeat_seconds: _Optional[float] = ...) -> None: ...

class MapOutputLocations(_message.Message):
    __slots__ = ("job_id", "shuffle", "worker_ids", "peers", "attempt_ids", "worker_indices", "one_to_one", "cache_job_id")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    WORKER_IDS_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    WORKER_INDICES_FIELD_NUMBER: _ClassVar[int]
    ONE_TO_ONE_FIELD_NUMBER: _ClassVar[int]
    CACHE_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    shuffle: int
    worker_ids: _containers.RepeatedScalarFieldContainer[str]
    peers: _containers.RepeatedCompositeFieldContainer[ShuffleEndpoint]
    attempt_ids: _containers.RepeatedScalarFieldContainer[str]
    worker_indices: _containers.RepeatedScalarFieldContainer[int]
    one_to_one: bool
    cache_job_id: str
    def __init__(self, job_id: _Optional[str] = ..., shuffle: _Optional[int] = ..., worker_ids: _Optional[_Iterable[str]] = ..., peers: _Optional[_Iterable[_Union[ShuffleEndpoint, _Mapping]]] = ..., attempt_ids: _Optional[_Iterable[str]] = ..., worker_indices: _Optional[_Iterable[int]] = ..., one_to_one: _Optional[bool] = ..., cache_job_id: _Optional[str] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("job_id", "partition", "attempt_ids", "key_range")
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    KEY_RANGE_FIELD_NUMBER: _ClassVar[int]
    job_id: str
    partition: int
    attempt_ids: _containers.RepeatedScalarFieldContainer[str]
    key_range: _job_pb2.KeyRange
    def __init__(self, job_id: _Optional[str] = ..., partition: _Optional[int] = ..., attempt_ids: _Optional[_Iterable[str]] = ..., key_range: _Optional[_Union[_job_pb2.KeyRange, _Mapping]] = ...) -> None: ...

class FetchChunk(_message.Message):
    __slots__ = ("runs", "missing_attempts", "data")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    MISSING_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[FetchedRun]
    missing_attempts: _containers.RepeatedScalarFieldContainer[str]
    data: bytes
    def __init__(self, runs: _Optional[_Iterable[_Union[FetchedRun, _Mapping]]] = ..., missing_attempts: _Optional[_Iterable[str]] = ..., data: _Optional[bytes] = ...) -> None: ...

class FetchedRun(_message.Message):
    __slots__ = ("attempt_id", "length")
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    attempt_id: str
    length: int
    def __init__(self, attempt_id: _Optional[str] = ..., length: _Optional[int] = ...) -> None: ...
