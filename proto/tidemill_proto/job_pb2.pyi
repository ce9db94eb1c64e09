from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobSpec(_message.Message):
    __slots__ = ("submission_id", "name", "plan", "payload", "priority", "split_bytes", "no_backups", "timeout_seconds")
    SUBMISSION_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    SPLIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    NO_BACKUPS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    submission_id: str
    name: str
    plan: Plan
    payload: Payload
    priority: int
    split_bytes: int
    no_backups: bool
    timeout_seconds: float
    def __init__(self, submission_id: _Optional[str] = ..., name: _Optional[str] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., payload: _Optional[_Union[Payload, _Mapping]] = ..., priority: _Optional[int] = ..., split_bytes: _Optional[int] = ..., no_backups: _Optional[bool] = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class Payload(_message.Message):
    __slots__ = ("code", "settings", "output", "conf", "skip", "stall_seconds", "environment", "profile", "no_vectorize", "secrets", "incremental")
    class ConfEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CODE_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    CONF_FIELD_NUMBER: _ClassVar[int]
    SKIP_FIELD_NUMBER: _ClassVar[int]
    STALL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    NO_VECTORIZE_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    INCREMENTAL_FIELD_NUMBER: _ClassVar[int]
    code: Code
    settings: Settings
    output: Output
    conf: _containers.ScalarMap[str, str]
    skip: SkipLimit
    stall_seconds: float
    environment: _containers.ScalarMap[str, str]
    profile: bool
    no_vectorize: bool
    secrets: _containers.RepeatedScalarFieldContainer[str]
    incremental: Incremental
    def __init__(self, code: _Optional[_Union[Code, _Mapping]] = ..., settings: _Optional[_Union[Settings, _Mapping]] = ..., output: _Optional[_Union[Output, _Mapping]] = ..., conf: _Optional[_Mapping[str, str]] = ..., skip: _Optional[_Union[SkipLimit, _Mapping]] = ..., stall_seconds: _Optional[float] = ..., environment: _Optional[_Mapping[str, str]] = ..., profile: _Optional[bool] = ..., no_vectorize: _Optional[bool] = ..., secrets: _Optional[_Iterable[str]] = ..., incremental: _Optional[_Union[Incremental, _Mapping]] = ...) -> None: ...

class Incremental(_message.Message):
    __slots__ = ("name", "fingerprints", "full_run_reasons", "directory_url", "max_bytes")
    class FingerprintsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINTS_FIELD_NUMBER: _ClassVar[int]
    FULL_RUN_REASONS_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_URL_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    name: str
    fingerprints: _containers.ScalarMap[str, str]
    full_run_reasons: _containers.RepeatedScalarFieldContainer[str]
    directory_url: str
    max_bytes: int
    def __init__(self, name: _Optional[str] = ..., fingerprints: _Optional[_Mapping[str, str]] = ..., full_run_reasons: _Optional[_Iterable[str]] = ..., directory_url: _Optional[str] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class MemoFile(_message.Message):
    __slots__ = ("url", "max_bytes")
    URL_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    url: str
    max_bytes: int
    def __init__(self, url: _Optional[str] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class TaskReuse(_message.Message):
    __slots__ = ("is_reused", "miss_reason", "save_error", "memo_bytes")
    IS_REUSED_FIELD_NUMBER: _ClassVar[int]
    MISS_REASON_FIELD_NUMBER: _ClassVar[int]
    SAVE_ERROR_FIELD_NUMBER: _ClassVar[int]
    MEMO_BYTES_FIELD_NUMBER: _ClassVar[int]
    is_reused: bool
    miss_reason: str
    save_error: str
    memo_bytes: int
    def __init__(self, is_reused: _Optional[bool] = ..., miss_reason: _Optional[str] = ..., save_error: _Optional[str] = ..., memo_bytes: _Optional[int] = ...) -> None: ...

class Code(_message.Message):
    __slots__ = ("sources", "job_file", "pickled_job", "side_files", "requirements", "python_version", "tidemill_version")
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    JOB_FILE_FIELD_NUMBER: _ClassVar[int]
    PICKLED_JOB_FIELD_NUMBER: _ClassVar[int]
    SIDE_FILES_FIELD_NUMBER: _ClassVar[int]
    REQUIREMENTS_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    TIDEMILL_VERSION_FIELD_NUMBER: _ClassVar[int]
    sources: _containers.RepeatedCompositeFieldContainer[SourceFile]
    job_file: str
    pickled_job: bytes
    side_files: _containers.RepeatedCompositeFieldContainer[SideFile]
    requirements: _containers.RepeatedScalarFieldContainer[str]
    python_version: str
    tidemill_version: str
    def __init__(self, sources: _Optional[_Iterable[_Union[SourceFile, _Mapping]]] = ..., job_file: _Optional[str] = ..., pickled_job: _Optional[bytes] = ..., side_files: _Optional[_Iterable[_Union[SideFile, _Mapping]]] = ..., requirements: _Optional[_Iterable[str]] = ..., python_version: _Optional[str] = ..., tidemill_version: _Optional[str] = ...) -> None: ...

class SourceFile(_message.Message):
    __slots__ = ("path", "content", "original_path")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    ORIGINAL_PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: bytes
    original_path: str
    def __init__(self, path: _Optional[str] = ..., content: _Optional[bytes] = ..., original_path: _Optional[str] = ...) -> None: ...

class SideFile(_message.Message):
    __slots__ = ("name", "file", "unpack", "executable")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    UNPACK_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    file: InputFile
    unpack: bool
    executable: bool
    def __init__(self, name: _Optional[str] = ..., file: _Optional[_Union[InputFile, _Mapping]] = ..., unpack: _Optional[bool] = ..., executable: _Optional[bool] = ...) -> None: ...

class Settings(_message.Message):
    __slots__ = ("inputs", "output", "reducers", "cache_jobs", "pure_total_orders", "merge_stages")
    class CacheJobsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    REDUCERS_FIELD_NUMBER: _ClassVar[int]
    CACHE_JOBS_FIELD_NUMBER: _ClassVar[int]
    PURE_TOTAL_ORDERS_FIELD_NUMBER: _ClassVar[int]
    MERGE_STAGES_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    output: str
    reducers: int
    cache_jobs: _containers.ScalarMap[str, str]
    pure_total_orders: _containers.RepeatedScalarFieldContainer[int]
    merge_stages: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, inputs: _Optional[_Iterable[str]] = ..., output: _Optional[str] = ..., reducers: _Optional[int] = ..., cache_jobs: _Optional[_Mapping[str, str]] = ..., pure_total_orders: _Optional[_Iterable[int]] = ..., merge_stages: _Optional[_Iterable[int]] = ...) -> None: ...

class SkipLimit(_message.Message):
    __slots__ = ("records", "percent", "unreadable_only")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    PERCENT_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_ONLY_FIELD_NUMBER: _ClassVar[int]
    records: int
    percent: float
    unreadable_only: bool
    def __init__(self, records: _Optional[int] = ..., percent: _Optional[float] = ..., unreadable_only: _Optional[bool] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("url", "overwrite", "single_file", "client_path", "table_mode", "commit_id", "table", "has_earlier_commit", "is_stream", "allows_existing_table")
    URL_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    SINGLE_FILE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_PATH_FIELD_NUMBER: _ClassVar[int]
    TABLE_MODE_FIELD_NUMBER: _ClassVar[int]
    COMMIT_ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    HAS_EARLIER_COMMIT_FIELD_NUMBER: _ClassVar[int]
    IS_STREAM_FIELD_NUMBER: _ClassVar[int]
    ALLOWS_EXISTING_TABLE_FIELD_NUMBER: _ClassVar[int]
    url: str
    overwrite: bool
    single_file: bool
    client_path: str
    table_mode: str
    commit_id: str
    table: TableLayout
    has_earlier_commit: bool
    is_stream: bool
    allows_existing_table: bool
    def __init__(self, url: _Optional[str] = ..., overwrite: _Optional[bool] = ..., single_file: _Optional[bool] = ..., client_path: _Optional[str] = ..., table_mode: _Optional[str] = ..., commit_id: _Optional[str] = ..., table: _Optional[_Union[TableLayout, _Mapping]] = ..., has_earlier_commit: _Optional[bool] = ..., is_stream: _Optional[bool] = ..., allows_existing_table: _Optional[bool] = ...) -> None: ...

class TableLayout(_message.Message):
    __slots__ = ("suffix", "partition_columns", "partition_types", "schema")
    class PartitionTypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SUFFIX_FIELD_NUMBER: _ClassVar[int]
    PARTITION_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_TYPES_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    suffix: str
    partition_columns: _containers.RepeatedScalarFieldContainer[str]
    partition_types: _containers.ScalarMap[str, str]
    schema: bytes
    def __init__(self, suffix: _Optional[str] = ..., partition_columns: _Optional[_Iterable[str]] = ..., partition_types: _Optional[_Mapping[str, str]] = ..., schema: _Optional[bytes] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("stages", "shuffles", "max_input_bytes", "signature")
    class SignatureEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STAGES_FIELD_NUMBER: _ClassVar[int]
    SHUFFLES_FIELD_NUMBER: _ClassVar[int]
    MAX_INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    stages: _containers.RepeatedCompositeFieldContainer[Stage]
    shuffles: _containers.RepeatedCompositeFieldContainer[Shuffle]
    max_input_bytes: int
    signature: _containers.ScalarMap[str, str]
    def __init__(self, stages: _Optional[_Iterable[_Union[Stage, _Mapping]]] = ..., shuffles: _Optional[_Iterable[_Union[Shuffle, _Mapping]]] = ..., max_input_bytes: _Optional[int] = ..., signature: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Stage(_message.Message):
    __slots__ = ("name", "inputs", "shuffle", "output", "result", "needed_results", "broadcast_shuffles", "sampled_shuffle", "repeat", "role", "is_merge", "label")
    class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        DATA: _ClassVar[Stage.Role]
        PUBLISH: _ClassVar[Stage.Role]
        CLEANUP: _ClassVar[Stage.Role]
    DATA: Stage.Role
    PUBLISH: Stage.Role
    CLEANUP: Stage.Role
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    NEEDED_RESULTS_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_SHUFFLES_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    IS_MERGE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    inputs: _containers.RepeatedCompositeFieldContainer[StageInput]
    shuffle: int
    output: bool
    result: bool
    needed_results: _containers.RepeatedScalarFieldContainer[int]
    broadcast_shuffles: _containers.RepeatedScalarFieldContainer[int]
    sampled_shuffle: int
    repeat: Repeat
    role: Stage.Role
    is_merge: bool
    label: StageLabel
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[StageInput, _Mapping]]] = ..., shuffle: _Optional[int] = ..., output: _Optional[bool] = ..., result: _Optional[bool] = ..., needed_results: _Optional[_Iterable[int]] = ..., broadcast_shuffles: _Optional[_Iterable[int]] = ..., sampled_shuffle: _Optional[int] = ..., repeat: _Optional[_Union[Repeat, _Mapping]] = ..., role: _Optional[_Union[Stage.Role, str]] = ..., is_merge: _Optional[bool] = ..., label: _Optional[_Union[StageLabel, _Mapping]] = ...) -> None: ...

class StageLabel(_message.Message):
    __slots__ = ("functions", "combiner", "sources", "purpose")
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    COMBINER_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    PURPOSE_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedScalarFieldContainer[str]
    combiner: str
    sources: _containers.RepeatedScalarFieldContainer[str]
    purpose: str
    def __init__(self, functions: _Optional[_Iterable[str]] = ..., combiner: _Optional[str] = ..., sources: _Optional[_Iterable[str]] = ..., purpose: _Optional[str] = ...) -> None: ...

class CleanupResult(_message.Message):
    __slots__ = ("is_published",)
    IS_PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    is_published: bool
    def __init__(self, is_published: _Optional[bool] = ...) -> None: ...

class Repeat(_message.Message):
    __slots__ = ("loop", "while_counter")
    LOOP_FIELD_NUMBER: _ClassVar[int]
    WHILE_COUNTER_FIELD_NUMBER: _ClassVar[int]
    loop: int
    while_counter: str
    def __init__(self, loop: _Optional[int] = ..., while_counter: _Optional[str] = ...) -> None: ...

class StageInput(_message.Message):
    __slots__ = ("files", "shuffle", "static_shuffle", "splittable_join")
    FILES_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    STATIC_SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    SPLITTABLE_JOIN_FIELD_NUMBER: _ClassVar[int]
    files: FileInput
    shuffle: int
    static_shuffle: int
    splittable_join: SplittableJoin
    def __init__(self, files: _Optional[_Union[FileInput, _Mapping]] = ..., shuffle: _Optional[int] = ..., static_shuffle: _Optional[int] = ..., splittable_join: _Optional[_Union[SplittableJoin, _Mapping]] = ...) -> None: ...

class SplittableJoin(_message.Message):
    __slots__ = ("right_input_count", "can_split_right")
    RIGHT_INPUT_COUNT_FIELD_NUMBER: _ClassVar[int]
    CAN_SPLIT_RIGHT_FIELD_NUMBER: _ClassVar[int]
    right_input_count: int
    can_split_right: bool
    def __init__(self, right_input_count: _Optional[int] = ..., can_split_right: _Optional[bool] = ...) -> None: ...

class FileInput(_message.Message):
    __slots__ = ("files", "patterns", "splittable", "unsplittable_suffixes", "sample", "target_split_count", "min_split_bytes", "min_split_count", "max_split_count", "partition_filter", "external_split_count", "is_stream", "is_incremental")
    FILES_FIELD_NUMBER: _ClassVar[int]
    PATTERNS_FIELD_NUMBER: _ClassVar[int]
    SPLITTABLE_FIELD_NUMBER: _ClassVar[int]
    UNSPLITTABLE_SUFFIXES_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    TARGET_SPLIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    MIN_SPLIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_SPLIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    MAX_SPLIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FILTER_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_SPLIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    IS_STREAM_FIELD_NUMBER: _ClassVar[int]
    IS_INCREMENTAL_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[InputFile]
    patterns: _containers.RepeatedScalarFieldContainer[str]
    splittable: bool
    unsplittable_suffixes: _containers.RepeatedScalarFieldContainer[str]
    sample: bool
    target_split_count: int
    min_split_bytes: int
    min_split_count: int
    max_split_count: int
    partition_filter: str
    external_split_count: int
    is_stream: bool
    is_incremental: bool
    def __init__(self, files: _Optional[_Iterable[_Union[InputFile, _Mapping]]] = ..., patterns: _Optional[_Iterable[str]] = ..., splittable: _Optional[bool] = ..., unsplittable_suffixes: _Optional[_Iterable[str]] = ..., sample: _Optional[bool] = ..., target_split_count: _Optional[int] = ..., min_split_bytes: _Optional[int] = ..., min_split_count: _Optional[int] = ..., max_split_count: _Optional[int] = ..., partition_filter: _Optional[str] = ..., external_split_count: _Optional[int] = ..., is_stream: _Optional[bool] = ..., is_incremental: _Optional[bool] = ...) -> None: ...

class InputFile(_message.Message):
    __slots__ = ("url", "name", "size", "version", "blocks", "is_job_output", "partition_types", "change_token")
    class PartitionTypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    URL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    IS_JOB_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    PARTITION_TYPES_FIELD_NUMBER: _ClassVar[int]
    CHANGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    url: str
    name: str
    size: int
    version: str
    blocks: _containers.RepeatedCompositeFieldContainer[StoredBlock]
    is_job_output: bool
    partition_types: _containers.ScalarMap[str, str]
    change_token: str
    def __init__(self, url: _Optional[str] = ..., name: _Optional[str] = ..., size: _Optional[int] = ..., version: _Optional[str] = ..., blocks: _Optional[_Iterable[_Union[StoredBlock, _Mapping]]] = ..., is_job_output: _Optional[bool] = ..., partition_types: _Optional[_Mapping[str, str]] = ..., change_token: _Optional[str] = ...) -> None: ...

class StoredBlock(_message.Message):
    __slots__ = ("offset", "length", "hosts")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    hosts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ..., hosts: _Optional[_Iterable[str]] = ...) -> None: ...

class Shuffle(_message.Message):
    __slots__ = ("partitions", "one_to_one", "is_cached", "cache_job_id", "is_stateful")
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    ONE_TO_ONE_FIELD_NUMBER: _ClassVar[int]
    IS_CACHED_FIELD_NUMBER: _ClassVar[int]
    CACHE_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    IS_STATEFUL_FIELD_NUMBER: _ClassVar[int]
    partitions: int
    one_to_one: bool
    is_cached: bool
    cache_job_id: str
    is_stateful: bool
    def __init__(self, partitions: _Optional[int] = ..., one_to_one: _Optional[bool] = ..., is_cached: _Optional[bool] = ..., cache_job_id: _Optional[str] = ..., is_stateful: _Optional[bool] = ...) -> None: ...

class FileRange(_message.Message):
    __slots__ = ("file", "start", "end")
    FILE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    file: InputFile
    start: int
    end: int
    def __init__(self, file: _Optional[_Union[InputFile, _Mapping]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("attempt_id", "job_id", "stage", "input", "task", "attempt_number", "ranges", "read", "broadcast_reads", "partitions", "part_number", "results", "stage_tasks", "split_index", "split_count", "rewrite", "static_read", "writes_merge_input", "reports_frequent_keys", "batch", "memo")
    ATTEMPT_ID_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_NUMBER_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_READS_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    PART_NUMBER_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    STAGE_TASKS_FIELD_NUMBER: _ClassVar[int]
    SPLIT_INDEX_FIELD_NUMBER: _ClassVar[int]
    SPLIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    REWRITE_FIELD_NUMBER: _ClassVar[int]
    STATIC_READ_FIELD_NUMBER: _ClassVar[int]
    WRITES_MERGE_INPUT_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FREQUENT_KEYS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    MEMO_FIELD_NUMBER: _ClassVar[int]
    attempt_id: str
    job_id: str
    stage: int
    input: int
    task: int
    attempt_number: int
    ranges: _containers.RepeatedCompositeFieldContainer[FileRange]
    read: ShuffleRead
    broadcast_reads: _containers.RepeatedCompositeFieldContainer[ShuffleRead]
    partitions: int
    part_number: int
    results: _containers.RepeatedCompositeFieldContainer[StageResults]
    stage_tasks: int
    split_index: int
    split_count: int
    rewrite: PartRewrite
    static_read: StaticRead
    writes_merge_input: bool
    reports_frequent_keys: bool
    batch: BatchInput
    memo: MemoFile
    def __init__(self, attempt_id: _Optional[str] = ..., job_id: _Optional[str] = ..., stage: _Optional[int] = ..., input: _Optional[int] = ..., task: _Optional[int] = ..., attempt_number: _Optional[int] = ..., ranges: _Optional[_Iterable[_Union[FileRange, _Mapping]]] = ..., read: _Optional[_Union[ShuffleRead, _Mapping]] = ..., broadcast_reads: _Optional[_Iterable[_Union[ShuffleRead, _Mapping]]] = ..., partitions: _Optional[int] = ..., part_number: _Optional[int] = ..., results: _Optional[_Iterable[_Union[StageResults, _Mapping]]] = ..., stage_tasks: _Optional[int] = ..., split_index: _Optional[int] = ..., split_count: _Optional[int] = ..., rewrite: _Optional[_Union[PartRewrite, _Mapping]] = ..., static_read: _Optional[_Union[StaticRead, _Mapping]] = ..., writes_merge_input: _Optional[bool] = ..., reports_frequent_keys: _Optional[bool] = ..., batch: _Optional[_Union[BatchInput, _Mapping]] = ..., memo: _Optional[_Union[MemoFile, _Mapping]] = ...) -> None: ...

class BatchInput(_message.Message):
    __slots__ = ("index", "watermark", "next_watermark", "state_partitions", "state_files", "splits", "table", "properties")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_FIELD_NUMBER: _ClassVar[int]
    NEXT_WATERMARK_FIELD_NUMBER: _ClassVar[int]
    STATE_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    STATE_FILES_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    index: int
    watermark: float
    next_watermark: float
    state_partitions: int
    state_files: _containers.RepeatedCompositeFieldContainer[StateFile]
    splits: _containers.RepeatedScalarFieldContainer[bytes]
    table: TableLayout
    properties: _containers.ScalarMap[str, str]
    def __init__(self, index: _Optional[int] = ..., watermark: _Optional[float] = ..., next_watermark: _Optional[float] = ..., state_partitions: _Optional[int] = ..., state_files: _Optional[_Iterable[_Union[StateFile, _Mapping]]] = ..., splits: _Optional[_Iterable[bytes]] = ..., table: _Optional[_Union[TableLayout, _Mapping]] = ..., properties: _Optional[_Mapping[str, str]] = ...) -> None: ...

class BatchOutput(_message.Message):
    __slots__ = ("watermark", "properties", "added_state_files", "removed_state_names")
    class PropertiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    WATERMARK_FIELD_NUMBER: _ClassVar[int]
    PROPERTIES_FIELD_NUMBER: _ClassVar[int]
    ADDED_STATE_FILES_FIELD_NUMBER: _ClassVar[int]
    REMOVED_STATE_NAMES_FIELD_NUMBER: _ClassVar[int]
    watermark: float
    properties: _containers.ScalarMap[str, str]
    added_state_files: _containers.RepeatedCompositeFieldContainer[StateFile]
    removed_state_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, watermark: _Optional[float] = ..., properties: _Optional[_Mapping[str, str]] = ..., added_state_files: _Optional[_Iterable[_Union[StateFile, _Mapping]]] = ..., removed_state_names: _Optional[_Iterable[str]] = ...) -> None: ...

class StateFile(_message.Message):
    __slots__ = ("name", "partition", "size", "metadata", "url")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    name: str
    partition: int
    size: int
    metadata: bytes
    url: str
    def __init__(self, name: _Optional[str] = ..., partition: _Optional[int] = ..., size: _Optional[int] = ..., metadata: _Optional[bytes] = ..., url: _Optional[str] = ...) -> None: ...

class PartRewrite(_message.Message):
    __slots__ = ("parts", "columns")
    PARTS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[StagedFile]
    columns: bytes
    def __init__(self, parts: _Optional[_Iterable[_Union[StagedFile, _Mapping]]] = ..., columns: _Optional[bytes] = ...) -> None: ...

class PartSchema(_message.Message):
    __slots__ = ("columns",)
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, columns: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ShuffleRead(_message.Message):
    __slots__ = ("shuffle", "partition", "slice")
    SHUFFLE_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    shuffle: int
    partition: int
    slice: PartitionSlice
    def __init__(self, shuffle: _Optional[int] = ..., partition: _Optional[int] = ..., slice: _Optional[_Union[PartitionSlice, _Mapping]] = ...) -> None: ...

class PartitionSlice(_message.Message):
    __slots__ = ("map_ranges", "key_range", "repeated_side")
    class Side(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NONE: _ClassVar[PartitionSlice.Side]
        LEFT: _ClassVar[PartitionSlice.Side]
        RIGHT: _ClassVar[PartitionSlice.Side]
    NONE: PartitionSlice.Side
    LEFT: PartitionSlice.Side
    RIGHT: PartitionSlice.Side
    MAP_RANGES_FIELD_NUMBER: _ClassVar[int]
    KEY_RANGE_FIELD_NUMBER: _ClassVar[int]
    REPEATED_SIDE_FIELD_NUMBER: _ClassVar[int]
    map_ranges: _containers.RepeatedCompositeFieldContainer[IndexRange]
    key_range: KeyRange
    repeated_side: PartitionSlice.Side
    def __init__(self, map_ranges: _Optional[_Iterable[_Union[IndexRange, _Mapping]]] = ..., key_range: _Optional[_Union[KeyRange, _Mapping]] = ..., repeated_side: _Optional[_Union[PartitionSlice.Side, str]] = ...) -> None: ...

class IndexRange(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: int
    end: int
    def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class KeyRange(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: bytes
    end: bytes
    def __init__(self, start: _Optional[bytes] = ..., end: _Optional[bytes] = ...) -> None: ...

class StaticRead(_message.Message):
    __slots__ = ("read", "filter_partitions")
    READ_FIELD_NUMBER: _ClassVar[int]
    FILTER_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    read: ShuffleRead
    filter_partitions: int
    def __init__(self, read: _Optional[_Union[ShuffleRead, _Mapping]] = ..., filter_partitions: _Optional[int] = ...) -> None: ...

class StageResults(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, results: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("bytes_done", "bytes_total", "activity", "status", "place", "bytes_fetched", "bytes_to_fetch", "fetch_requests", "heavy_keys", "records_left", "profile")
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    BYTES_DONE_FIELD_NUMBER: _ClassVar[int]
    BYTES_TOTAL_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    BYTES_FETCHED_FIELD_NUMBER: _ClassVar[int]
    BYTES_TO_FETCH_FIELD_NUMBER: _ClassVar[int]
    FETCH_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    HEAVY_KEYS_FIELD_NUMBER: _ClassVar[int]
    RECORDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    bytes_done: int
    bytes_total: int
    activity: int
    status: str
    place: RecordLocation
    bytes_fetched: int
    bytes_to_fetch: int
    fetch_requests: int
    heavy_keys: _containers.RepeatedCompositeFieldContainer[HeavyKey]
    records_left: int
    profile: _containers.ScalarMap[str, float]
    def __init__(self, bytes_done: _Optional[int] = ..., bytes_total: _Optional[int] = ..., activity: _Optional[int] = ..., status: _Optional[str] = ..., place: _Optional[_Union[RecordLocation, _Mapping]] = ..., bytes_fetched: _Optional[int] = ..., bytes_to_fetch: _Optional[int] = ..., fetch_requests: _Optional[int] = ..., heavy_keys: _Optional[_Iterable[_Union[HeavyKey, _Mapping]]] = ..., records_left: _Optional[int] = ..., profile: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("success", "failure", "profile")
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    success: Success
    failure: Failure
    profile: _containers.ScalarMap[str, float]
    def __init__(self, success: _Optional[_Union[Success, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., profile: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Success(_message.Message):
    __slots__ = ("counters", "digest", "partition_sizes", "files", "result", "heavy_keys", "profile", "spills", "vectorization", "frequent_keys", "shuffle_records", "fetch_requests", "fetched_runs", "batch", "reuse", "input_records", "output_records")
    class CountersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class ProfileEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PARTITION_SIZES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    HEAVY_KEYS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    SPILLS_FIELD_NUMBER: _ClassVar[int]
    VECTORIZATION_FIELD_NUMBER: _ClassVar[int]
    FREQUENT_KEYS_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_RECORDS_FIELD_NUMBER: _ClassVar[int]
    FETCH_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    FETCHED_RUNS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    INPUT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    counters: _containers.ScalarMap[str, int]
    digest: bytes
    partition_sizes: bytes
    files: _containers.RepeatedCompositeFieldContainer[StagedFile]
    result: bytes
    heavy_keys: _containers.RepeatedCompositeFieldContainer[HeavyKey]
    profile: _containers.ScalarMap[str, float]
    spills: int
    vectorization: _containers.RepeatedCompositeFieldContainer[Vectorization]
    frequent_keys: _containers.RepeatedCompositeFieldContainer[FrequentKey]
    shuffle_records: int
    fetch_requests: int
    fetched_runs: int
    batch: BatchOutput
    reuse: TaskReuse
    input_records: int
    output_records: int
    def __init__(self, counters: _Optional[_Mapping[str, int]] = ..., digest: _Optional[bytes] = ..., partition_sizes: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[StagedFile, _Mapping]]] = ..., result: _Optional[bytes] = ..., heavy_keys: _Optional[_Iterable[_Union[HeavyKey, _Mapping]]] = ..., profile: _Optional[_Mapping[str, float]] = ..., spills: _Optional[int] = ..., vectorization: _Optional[_Iterable[_Union[Vectorization, _Mapping]]] = ..., frequent_keys: _Optional[_Iterable[_Union[FrequentKey, _Mapping]]] = ..., shuffle_records: _Optional[int] = ..., fetch_requests: _Optional[int] = ..., fetched_runs: _Optional[int] = ..., batch: _Optional[_Union[BatchOutput, _Mapping]] = ..., reuse: _Optional[_Union[TaskReuse, _Mapping]] = ..., input_records: _Optional[int] = ..., output_records: _Optional[int] = ...) -> None: ...

class FrequentKey(_message.Message):
    __slots__ = ("sort_key", "partition", "records")
    SORT_KEY_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    sort_key: bytes
    partition: int
    records: int
    def __init__(self, sort_key: _Optional[bytes] = ..., partition: _Optional[int] = ..., records: _Optional[int] = ...) -> None: ...

class Vectorization(_message.Message):
    __slots__ = ("function", "input_records", "vectorized_records", "reason")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    INPUT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    VECTORIZED_RECORDS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    function: str
    input_records: int
    vectorized_records: int
    reason: str
    def __init__(self, function: _Optional[str] = ..., input_records: _Optional[int] = ..., vectorized_records: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class StagedFile(_message.Message):
    __slots__ = ("staged_name", "final_name", "size", "crc32", "schema", "partition_types")
    class PartitionTypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STAGED_NAME_FIELD_NUMBER: _ClassVar[int]
    FINAL_NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    PARTITION_TYPES_FIELD_NUMBER: _ClassVar[int]
    staged_name: str
    final_name: str
    size: int
    crc32: int
    schema: bytes
    partition_types: _containers.ScalarMap[str, str]
    def __init__(self, staged_name: _Optional[str] = ..., final_name: _Optional[str] = ..., size: _Optional[int] = ..., crc32: _Optional[int] = ..., schema: _Optional[bytes] = ..., partition_types: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HeavyKey(_message.Message):
    __slots__ = ("key", "records", "partition")
    KEY_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    key: str
    records: int
    partition: int
    def __init__(self, key: _Optional[str] = ..., records: _Optional[int] = ..., partition: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "message", "traceback", "place", "permanent", "fingerprint", "lost_attempts")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INTERNAL: _ClassVar[Failure.Kind]
        USER_CODE: _ClassVar[Failure.Kind]
        BAD_INPUT: _ClassVar[Failure.Kind]
        CRASH: _ClassVar[Failure.Kind]
        OUT_OF_MEMORY: _ClassVar[Failure.Kind]
        STALLED: _ClassVar[Failure.Kind]
        SHUFFLE_LOST: _ClassVar[Failure.Kind]
        DISK_FULL: _ClassVar[Failure.Kind]
        WORKER_LOST: _ClassVar[Failure.Kind]
        ENVIRONMENT: _ClassVar[Failure.Kind]
        STORAGE: _ClassVar[Failure.Kind]
        TIMEOUT: _ClassVar[Failure.Kind]
    INTERNAL: Failure.Kind
    USER_CODE: Failure.Kind
    BAD_INPUT: Failure.Kind
    CRASH: Failure.Kind
    OUT_OF_MEMORY: Failure.Kind
    STALLED: Failure.Kind
    SHUFFLE_LOST: Failure.Kind
    DISK_FULL: Failure.Kind
    WORKER_LOST: Failure.Kind
    ENVIRONMENT: Failure.Kind
    STORAGE: Failure.Kind
    TIMEOUT: Failure.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    PERMANENT_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    LOST_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    kind: Failure.Kind
    message: str
    traceback: str
    place: RecordLocation
    permanent: bool
    fingerprint: str
    lost_attempts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kind: _Optional[_Union[Failure.Kind, str]] = ..., message: _Optional[str] = ..., traceback: _Optional[str] = ..., place: _Optional[_Union[RecordLocation, _Mapping]] = ..., permanent: _Optional[bool] = ..., fingerprint: _Optional[str] = ..., lost_attempts: _Optional[_Iterable[str]] = ...) -> None: ...

class RecordLocation(_message.Message):
    __slots__ = ("input_file", "position", "record", "key", "command")
    INPUT_FILE_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    input_file: str
    position: str
    record: str
    key: str
    command: str
    def __init__(self, input_file: _Optional[str] = ..., position: _Optional[str] = ..., record: _Optional[str] = ..., key: _Optional[str] = ..., command: _Optional[str] = ...) -> None: ...
