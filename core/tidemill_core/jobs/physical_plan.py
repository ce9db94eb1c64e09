"""The physical plan: a DAG of stages with their operators.

The coordinator receives only the stage graph, `job_pb2.Plan`, which contains no user code.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tidemill_core.formats.base import InputFormat, OutputFormat
from tidemill_core.formats.external import (
    ExternalInputFormat,
    ExternalOutputFormat,
    StagedOutputFormat,
)
from tidemill_core.runtime.interfaces import Operator, Partitioner
from tidemill_proto import job_pb2

if TYPE_CHECKING:
    from tidemill_core.columnar.grouped_batch import GroupedBatch


@dataclass(frozen=True)
class Ordering:
    """How a shuffle sorts and groups. The default is by key, ascending."""

    descending: bool = False
    # Reducers receive `group_by(key)` as the key, with the values ordered by their full keys.
    group_by: Callable[[Any], Any] | None = None
    sort_values: bool = False


@dataclass(eq=False)
class Shuffle:
    # Zero lets the coordinator choose.
    partitions: int = 0
    combiner: Operator | None = None
    ordering: Ordering = Ordering()
    # A function takes (key, partitions). With neither this nor `total_order`, keys are hashed.
    partitioner: Partitioner | Callable[[Any, int], int] | None = None
    total_order: bool = False
    # If set, the shuffle groups rows by this format's partition directories.
    table_format: OutputFormat | None = None
    # As in `job_pb2.Shuffle`. `partitions` then applies only to a new stream.
    is_stateful: bool = False
    # Set if its keys are internal, to show the user's keys in errors and stacks.
    key_decoder: Callable[[Any], object] | None = None


@dataclass(eq=False, kw_only=True)
class OneToOneShuffle(Shuffle):
    """Stores each task's pairs, in order, as one partition. Its readers run no reducer."""

    # Task i emits hash partition i in key order, so the shuffle can be a `StaticInput`.
    is_partitioned: bool = False
    # It holds the input of a total order, which is read once to sample it and once to sort it.
    is_sort_input: bool = False
    # The keys are file positions, and the values are rows as their format read them.
    has_position_keys: bool = False
    has_input_rows: bool = False
    # As in `job_pb2.Shuffle`.
    is_cached: bool = False
    cache_job_id: str = ""

    @property
    def is_keyed(self) -> bool:
        """Whether its keys must be valid shuffle keys."""
        return self.is_partitioned or self.is_sort_input


@dataclass(frozen=True)
class StaticInput:
    """Pairs that stay partitioned on the workers, and are merged into a reducer's input."""

    shuffle: OneToOneShuffle
    # Whether each key's static values precede its other values.
    is_first: bool
    # Applied to each block. It must keep the keys.
    transform: Callable[[GroupedBatch], GroupedBatch] | None = None


@dataclass(frozen=True, kw_only=True)
class BroadcastReader(Operator):
    """An operator that reads a whole broadcast shuffle, from `task.broadcast_inputs[index]`."""

    shuffle: Shuffle
    # Assigned when the operator is added to a stage.
    index: int = -1


@dataclass(frozen=True)
class FileSource:
    patterns: tuple[str, ...]
    format: InputFormat
    # The stage that pre-scans these files, if the format requires one.
    prescan_stage: Stage | None = None
    # Whether to read only a sample, spread evenly over the files.
    sample: bool = False
    # As in `job_pb2.FileInput`.
    is_stream: bool = False


@dataclass(frozen=True)
class ShuffleSource:
    shuffle: Shuffle
    reducer: Operator
    static_input: StaticInput | None = None


@dataclass(frozen=True)
class StageInput:
    """One source of a stage, and the mappers that its records pass through."""

    source: FileSource | ShuffleSource
    mappers: tuple[Operator, ...] = ()


@dataclass(frozen=True)
class OutputSink:
    format: OutputFormat
    # Whether a task with no records omits its part file.
    lazy: bool = False
    # Whether rows reach the format exactly as they were read.
    is_copy: bool = False


@dataclass(frozen=True)
class SampleSink:
    """The stage's result is a sample of the keys of `shuffle`, for range partitioning."""

    shuffle: Shuffle


@dataclass(frozen=True)
class PrescanSink:
    """The stage's result is the metadata that its input format collects from each split."""


@dataclass(frozen=True)
class SchemaPrescanSink(PrescanSink):
    """The stage's result is the schema of its Parquet files, whose types the writers preserve."""


@dataclass(frozen=True)
class CommitSink:
    """The stage has no inputs, and one task that runs a step of the commit of `format`."""

    # None makes the step do nothing.
    format: StagedOutputFormat | None
    step: Literal["prepare", "publish", "cleanup"]


_ROLE_BY_STEP = {
    "prepare": job_pb2.Stage.DATA,
    "publish": job_pb2.Stage.PUBLISH,
    "cleanup": job_pb2.Stage.CLEANUP,
}


@dataclass(frozen=True)
class MergeSink:
    """The coordinator has inserted the stage, to merge the map output of the stage before it."""


@dataclass(eq=False)
class Stage:
    name: str
    inputs: tuple[StageInput, ...]
    sink: Shuffle | OutputSink | MergeSink | SampleSink | PrescanSink | CommitSink
    needed_results: tuple[Stage, ...] = ()
    broadcast_shuffles: tuple[Shuffle, ...] = ()
    repeat: job_pb2.Repeat | None = None


@dataclass
class PhysicalPlan:
    name: str
    # In topological order.
    stages: list[Stage]
    # The output path, as the user specified it.
    output: str = ""
    single_file: bool = False
    files: tuple[str, ...] = ()
    named_outputs: Mapping[str, OutputFormat] = field(default_factory=dict)
    # If set, each stage reads only this prefix of its input files.
    max_input_bytes: int = 0
    # The output mode, unless one is set at submission.
    mode: str | None = None
    # The job's output format, if it takes no path. If `output` is set too, the plan writes that.
    external_output: ExternalOutputFormat | None = None
    # For a stream: what its state depends on, such as {"window": "Tumbling(seconds=60)"}.
    state_signature: Mapping[str, str] = field(default_factory=dict)

    def find_stream_source(self) -> FileSource | None:
        sources = (entry.source for stage in self.stages for entry in stage.inputs)
        return next((s for s in sources if isinstance(s, FileSource) and s.is_stream), None)

    def list_shuffles(self) -> list[Shuffle]:
        """Return the shuffles that the stages write, and then those that cache jobs write."""
        shuffles = [stage.sink for stage in self.stages if isinstance(stage.sink, Shuffle)]
        for stage in self.stages:
            for source in (stage_input.source for stage_input in stage.inputs):
                if isinstance(source, ShuffleSource):
                    shuffles.append(source.shuffle)
                    shuffles += [source.static_input.shuffle] if source.static_input else []
        return list(dict.fromkeys(shuffles))

    def build_stage_graph(self) -> job_pb2.Plan:
        shuffles = self.list_shuffles()
        return job_pb2.Plan(
            stages=[self._build_stage_message(stage, shuffles) for stage in self.stages],
            shuffles=map(_build_shuffle_message, shuffles),
            max_input_bytes=self.max_input_bytes,
        )

    def _build_stage_message(self, stage: Stage, shuffles: list[Shuffle]) -> job_pb2.Stage:
        message = job_pb2.Stage(
            name=stage.name,
            inputs=[
                _build_input_message(stage_input.source, shuffles) for stage_input in stage.inputs
            ],
            needed_results=map(self.stages.index, stage.needed_results),
            broadcast_shuffles=map(shuffles.index, stage.broadcast_shuffles),
            repeat=stage.repeat,
        )
        for entry, stage_input in zip(message.inputs, stage.inputs, strict=False):
            if join := self._get_splittable_join(stage, stage_input):
                entry.splittable_join.CopyFrom(join)
        match stage.sink:
            case Shuffle():
                message.shuffle = shuffles.index(stage.sink)
            case OutputSink():
                message.output = True
            case SampleSink(shuffle):
                message.result = True
                message.sampled_shuffle = shuffles.index(shuffle)
            case CommitSink(step=step):
                message.result, message.role = True, _ROLE_BY_STEP[step]
                message.inputs.add().files.external_split_count = 1
            case PrescanSink():
                message.result = True
        return message

    def _get_splittable_join(
        self, stage: Stage, stage_input: StageInput
    ) -> job_pb2.SplittableJoin | None:
        source, sink = stage_input.source, stage.sink
        if not isinstance(source, ShuffleSource):
            return None
        # Other one-to-one shuffles must keep the partitions of their writer.
        if isinstance(sink, OneToOneShuffle) and not sink.is_sort_input:
            return None
        # If the job sets a reducer count, it gets that many part files.
        writes_parts = self.named_outputs or not isinstance(sink, Shuffle)
        if writes_parts and source.shuffle.partitions:
            return None
        return source.reducer.get_splittable_join(stage_input.mappers)


def _build_shuffle_message(shuffle: Shuffle) -> job_pb2.Shuffle:
    if isinstance(shuffle, OneToOneShuffle):
        return job_pb2.Shuffle(
            one_to_one=True, is_cached=shuffle.is_cached, cache_job_id=shuffle.cache_job_id
        )
    return job_pb2.Shuffle(partitions=shuffle.partitions, is_stateful=shuffle.is_stateful)


def _build_input_message(
    source: FileSource | ShuffleSource, shuffles: list[Shuffle]
) -> job_pb2.StageInput:
    if isinstance(source, ShuffleSource):
        static_input = source.static_input
        return job_pb2.StageInput(
            shuffle=shuffles.index(source.shuffle),
            static_shuffle=shuffles.index(static_input.shuffle) if static_input else None,
        )
    files = job_pb2.FileInput(
        patterns=() if source.is_stream else source.patterns,
        is_stream=source.is_stream,
        splittable=source.format.splittable,
        unsplittable_suffixes=source.format.unsplittable_suffixes,
        sample=source.sample,
        partition_filter=source.format.get_partition_filter(),
        min_split_count=source.format.min_split_count,
        max_split_count=source.format.max_split_count,
    )
    if isinstance(source.format, ExternalInputFormat):
        files.external_split_count = 1 if source.sample else source.format.split_count
    return job_pb2.StageInput(files=files)
