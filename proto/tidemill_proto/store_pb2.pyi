from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StoreEmpty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StoreDescription(_message.Message):
    __slots__ = ("url", "probe")
    URL_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    url: str
    probe: bytes
    def __init__(self, url: _Optional[str] = ..., probe: _Optional[bytes] = ...) -> None: ...

class StorePath(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class StorePaths(_message.Message):
    __slots__ = ("paths",)
    PATHS_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, paths: _Optional[_Iterable[str]] = ...) -> None: ...

class StoreListRequest(_message.Message):
    __slots__ = ("directory", "recursive")
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    RECURSIVE_FIELD_NUMBER: _ClassVar[int]
    directory: str
    recursive: bool
    def __init__(self, directory: _Optional[str] = ..., recursive: _Optional[bool] = ...) -> None: ...

class StoreEntries(_message.Message):
    __slots__ = ("entries",)
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[StoreEntry]
    def __init__(self, entries: _Optional[_Iterable[_Union[StoreEntry, _Mapping]]] = ...) -> None: ...

class StoreEntry(_message.Message):
    __slots__ = ("path", "is_directory", "size", "modified_at", "version")
    PATH_FIELD_NUMBER: _ClassVar[int]
    IS_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_AT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    path: str
    is_directory: bool
    size: int
    modified_at: float
    version: str
    def __init__(self, path: _Optional[str] = ..., is_directory: _Optional[bool] = ..., size: _Optional[int] = ..., modified_at: _Optional[float] = ..., version: _Optional[str] = ...) -> None: ...

class StoreRanges(_message.Message):
    __slots__ = ("ranges",)
    RANGES_FIELD_NUMBER: _ClassVar[int]
    ranges: _containers.RepeatedCompositeFieldContainer[StoreRange]
    def __init__(self, ranges: _Optional[_Iterable[_Union[StoreRange, _Mapping]]] = ...) -> None: ...

class StoreRange(_message.Message):
    __slots__ = ("path", "size", "version", "start", "end")
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    path: str
    size: int
    version: str
    start: int
    end: int
    def __init__(self, path: _Optional[str] = ..., size: _Optional[int] = ..., version: _Optional[str] = ..., start: _Optional[int] = ..., end: _Optional[int] = ...) -> None: ...

class StoreChunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class StoreWriteChunks(_message.Message):
    __slots__ = ("chunks",)
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[StoreWriteChunk]
    def __init__(self, chunks: _Optional[_Iterable[_Union[StoreWriteChunk, _Mapping]]] = ...) -> None: ...

class StoreWriteChunk(_message.Message):
    __slots__ = ("data", "path", "last")
    DATA_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    path: str
    last: bool
    def __init__(self, data: _Optional[bytes] = ..., path: _Optional[str] = ..., last: _Optional[bool] = ...) -> None: ...

class StoreRename(_message.Message):
    __slots__ = ("source", "target")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    source: str
    target: str
    def __init__(self, source: _Optional[str] = ..., target: _Optional[str] = ...) -> None: ...

class MemoSets(_message.Message):
    __slots__ = ("sets", "max_bytes")
    SETS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    sets: _containers.RepeatedCompositeFieldContainer[MemoSet]
    max_bytes: int
    def __init__(self, sets: _Optional[_Iterable[_Union[MemoSet, _Mapping]]] = ..., max_bytes: _Optional[int] = ...) -> None: ...

class MemoSet(_message.Message):
    __slots__ = ("id", "name", "job_name", "memo_count", "size", "used_at")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    JOB_NAME_FIELD_NUMBER: _ClassVar[int]
    MEMO_COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    USED_AT_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    job_name: str
    memo_count: int
    size: int
    used_at: float
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., job_name: _Optional[str] = ..., memo_count: _Optional[int] = ..., size: _Optional[int] = ..., used_at: _Optional[float] = ...) -> None: ...

class Uploads(_message.Message):
    __slots__ = ("uploads",)
    UPLOADS_FIELD_NUMBER: _ClassVar[int]
    uploads: _containers.RepeatedCompositeFieldContainer[Upload]
    def __init__(self, uploads: _Optional[_Iterable[_Union[Upload, _Mapping]]] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("key", "blob")
    KEY_FIELD_NUMBER: _ClassVar[int]
    BLOB_FIELD_NUMBER: _ClassVar[int]
    key: str
    blob: str
    def __init__(self, key: _Optional[str] = ..., blob: _Optional[str] = ...) -> None: ...

class StoreProxyRequest(_message.Message):
    __slots__ = ("key", "describe", "read", "write")
    KEY_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    READ_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    key: str
    describe: StoreEmpty
    read: StoreRanges
    write: str
    def __init__(self, key: _Optional[str] = ..., describe: _Optional[_Union[StoreEmpty, _Mapping]] = ..., read: _Optional[_Union[StoreRanges, _Mapping]] = ..., write: _Optional[str] = ...) -> None: ...
