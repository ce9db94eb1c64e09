from tidemill_proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GraphNode(_message.Message):
    __slots__ = ("stage_names", "first_stage", "label", "inputs", "loop", "stages_done", "is_running", "input_records", "output_records", "vectorization", "cache_job_id")
    STAGE_NAMES_FIELD_NUMBER: _ClassVar[int]
    FIRST_STAGE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    LOOP_FIELD_NUMBER: _ClassVar[int]
    STAGES_DONE_FIELD_NUMBER: _ClassVar[int]
    IS_RUNNING_FIELD_NUMBER: _ClassVar[int]
    INPUT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_RECORDS_FIELD_NUMBER: _ClassVar[int]
    VECTORIZATION_FIELD_NUMBER: _ClassVar[int]
    CACHE_JOB_ID_FIELD_NUMBER: _ClassVar[int]
    stage_names: _containers.RepeatedScalarFieldContainer[str]
    first_stage: int
    label: _job_pb2.StageLabel
    inputs: _containers.RepeatedCompositeFieldContainer[GraphEdge]
    loop: int
    stages_done: int
    is_running: bool
    input_records: int
    output_records: int
    vectorization: _containers.RepeatedCompositeFieldContainer[_job_pb2.Vectorization]
    cache_job_id: str
    def __init__(self, stage_names: _Optional[_Iterable[str]] = ..., first_stage: _Optional[int] = ..., label: _Optional[_Union[_job_pb2.StageLabel, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[GraphEdge, _Mapping]]] = ..., loop: _Optional[int] = ..., stages_done: _Optional[int] = ..., is_running: _Optional[bool] = ..., input_records: _Optional[int] = ..., output_records: _Optional[int] = ..., vectorization: _Optional[_Iterable[_Union[_job_pb2.Vectorization, _Mapping]]] = ..., cache_job_id: _Optional[str] = ...) -> None: ...

class GraphEdge(_message.Message):
    __slots__ = ("node", "kind")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SHUFFLE: _ClassVar[GraphEdge.Kind]
        BROADCAST: _ClassVar[GraphEdge.Kind]
        LOCAL: _ClassVar[GraphEdge.Kind]
        RESULT: _ClassVar[GraphEdge.Kind]
    SHUFFLE: GraphEdge.Kind
    BROADCAST: GraphEdge.Kind
    LOCAL: GraphEdge.Kind
    RESULT: GraphEdge.Kind
    NODE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    node: int
    kind: GraphEdge.Kind
    def __init__(self, node: _Optional[int] = ..., kind: _Optional[_Union[GraphEdge.Kind, str]] = ...) -> None: ...
