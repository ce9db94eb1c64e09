from tidemill_proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MemoManifest(_message.Message):
    __slots__ = ("name", "job_name", "split_bytes", "groups")
    NAME_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    SPLIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    name: str
    job_name: str
    split_bytes: int
    groups: _containers.RepeatedCompositeFieldContainer[FileGroup]
    def __init__(self, name: _Optional[str] = ..., job_name: _Optional[str] = ..., split_bytes: _Optional[int] = ..., groups: _Optional[_Iterable[_Union[FileGroup, _Mapping]]] = ...) -> None: ...

class FileGroup(_message.Message):
    __slots__ = ("file_ids", "boundaries")
    FILE_IDS_FIELD_NUMBER: _ClassVar[int]
    BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
    file_ids: _containers.RepeatedScalarFieldContainer[bytes]
    boundaries: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, file_ids: _Optional[_Iterable[bytes]] = ..., boundaries: _Optional[_Iterable[int]] = ...) -> None: ...

class MemoHeader(_message.Message):
    __slots__ = ("dependencies", "success", "map_output_bytes", "layout", "part_id")
    class DependenciesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    MAP_OUTPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    PART_ID_FIELD_NUMBER: _ClassVar[int]
    dependencies: _containers.ScalarMap[str, str]
    success: _job_pb2.Success
    map_output_bytes: int
    layout: MapOutputLayout
    part_id: str
    def __init__(self, dependencies: _Optional[_Mapping[str, str]] = ..., success: _Optional[_Union[_job_pb2.Success, _Mapping]] = ..., map_output_bytes: _Optional[int] = ..., layout: _Optional[_Union[MapOutputLayout, _Mapping]] = ..., part_id: _Optional[str] = ...) -> None: ...

class MapOutputLayout(_message.Message):
    __slots__ = ("partitions", "writes_merge_input", "reports_frequent_keys", "range_boundaries")
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    WRITES_MERGE_INPUT_FIELD_NUMBER: _ClassVar[int]
    REPORTS_FREQUENT_KEYS_FIELD_NUMBER: _ClassVar[int]
    RANGE_BOUNDARIES_FIELD_NUMBER: _ClassVar[int]
    partitions: int
    writes_merge_input: bool
    reports_frequent_keys: bool
    range_boundaries: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, partitions: _Optional[int] = ..., writes_merge_input: _Optional[bool] = ..., reports_frequent_keys: _Optional[bool] = ..., range_boundaries: _Optional[_Iterable[bytes]] = ...) -> None: ...
