"""Compiles a job to a physical plan. Operators with no shuffle between them share a stage."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tidemill_core import formats
from tidemill_core.errors import UsageError
from tidemill_core.formats.base import InputFormat, OutputFormat
from tidemill_core.formats.external import (
    ExternalInputFormat,
    ExternalOutputFormat,
    StagedOutputFormat,
)
from tidemill_core.jobs import total_order
from tidemill_core.jobs.commit_stages import add_commit_stages
from tidemill_core.jobs.physical_plan import (
    BroadcastReader,
    FileSource,
    MergeSink,
    OneToOneShuffle,
    OutputSink,
    PhysicalPlan,
    PrescanSink,
    SampleSink,
    SchemaPrescanSink,
    Shuffle,
    ShuffleSource,
    Stage,
    StageInput,
    StaticInput,
)
from tidemill_core.limits import MAX_STAGES
from tidemill_core.operators.internal import DropKeys, Identity, KeyByIndex, UnwrapPairs
from tidemill_core.runtime.interfaces import Operator
from tidemill_proto.job_pb2 import Repeat, Settings


def compile_job(job: object, settings: Settings) -> PhysicalPlan:
    """Return the plan that tasks run, with the rewrites that `settings` records."""
    plan = compile_base_plan(job, settings)
    total_order.apply_pure_total_orders(plan.stages, settings)
    for index in settings.merge_stages:
        plan.stages.insert(index, Stage("merge", (), MergeSink()))
    return plan


def compile_base_plan(job: object, settings: Settings) -> PhysicalPlan:
    """Return the plan with no rewrites. A job that wraps `job` calls this, so they apply once."""
    compile_plan = getattr(job, "compile", None)
    if compile_plan is None or isinstance(job, type):
        raise UsageError(
            f"`job` must be a tm.Job or a pipeline, but it is of type {type(job).__name__}. "
            "Write, for example: job = tm.Job(mapper=tokenize, reducer=tm.Sum())"
        )
    plan: PhysicalPlan = compile_plan(settings)
    return plan


def list_cache_jobs(job: object) -> Sequence[Any]:
    """Return the `CacheJob` of each cached pipeline that `job` reads, in topological order."""
    return [] if isinstance(job, type) else getattr(job, "list_cache_jobs", list)()


@dataclass(frozen=True)
class PendingStage:
    """The inputs and operators of a stage whose sink is not yet known."""

    inputs: tuple[StageInput, ...]

    @staticmethod
    def union(pending_stages: Iterable[PendingStage]) -> PendingStage:
        return PendingStage(
            tuple(stage_input for pending in pending_stages for stage_input in pending.inputs)
        )

    @staticmethod
    def from_one_to_one(shuffle: OneToOneShuffle) -> PendingStage:
        return PendingStage((StageInput(ShuffleSource(shuffle, Identity())),))

    def add_mappers(self, mappers: Sequence[Operator]) -> PendingStage:
        return PendingStage(
            tuple(
                replace(stage_input, mappers=(*stage_input.mappers, *mappers))
                for stage_input in self.inputs
            )
        )


def distribute_inputs(paths: Sequence[str], unbound_input_count: int) -> Iterator[Sequence[str]]:
    """Return an iterator with the subset of `paths` for each job input that has no path."""
    if unbound_input_count == 1:
        return iter([paths])
    if unbound_input_count == 0 and paths:
        raise UsageError(
            f"The job specifies all of its input paths, so the input {paths[0]} would be unused. "
            "Remove that argument, or remove the path from the job."
        )
    if len(paths) != unbound_input_count:
        raise UsageError(
            f"The job reads {unbound_input_count} inputs, but received {len(paths)}. Pass one "
            "file, directory or quoted glob for each, in the job's order."
        )
    return ([path] for path in paths)


class StageBuilder:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        # If a loop ends early, the reader of its final shuffle gets an earlier round's shuffle.
        self._final_loop_shuffles: list[Shuffle] = []

    def add_source(
        self, patterns: Sequence[str], format: InputFormat, *, is_stream: bool = False
    ) -> PendingStage:
        if isinstance(format, ExternalInputFormat):
            return self._add_external_source(patterns, format, is_stream)
        if not patterns:
            raise UsageError("The job has no input. Pass a file, a directory or a glob.")
        files = FileSource(tuple(patterns), format, is_stream=is_stream)
        if format.needs_prescan:
            files = replace(
                files,
                prescan_stage=self._add_stage(
                    "survey", PendingStage((StageInput(files),)), PrescanSink()
                ),
            )
        return PendingStage((StageInput(files),))

    def _add_external_source(
        self, patterns: Sequence[str], format: ExternalInputFormat, is_stream: bool
    ) -> PendingStage:
        if patterns:
            raise UsageError(f"{type(format).__name__} takes no path. Remove {patterns[0]}.")
        if format.is_unbounded and not is_stream:
            raise UsageError(
                f"{format.display_name} has no end, so only tm.read_stream(format=...) can read "
                "it. To process what it has now and exit, run that with --once."
            )
        source = FileSource((), format, is_stream=is_stream)
        if format.needs_prescan:
            sampled = PendingStage((StageInput(replace(source, sample=True)),))
            source = replace(
                source, prescan_stage=self._add_stage("bounds", sampled, PrescanSink())
            )
        return PendingStage((StageInput(source),))

    def add_shuffle(
        self,
        pending: PendingStage,
        shuffle: Shuffle,
        reducer: Operator,
        static_input: StaticInput | None = None,
    ) -> PendingStage:
        if shuffle.total_order and shuffle.partitions != 1:
            sort_input = OneToOneShuffle(combiner=shuffle.combiner, is_sort_input=True)
            shuffle.combiner = None
            pending = self.add_one_to_one(pending, sort_input)
            sample_stage = self._add_stage("sample", pending, SampleSink(shuffle))
            self._add_stage("partition", pending, shuffle, [sample_stage])
        else:
            self._add_stage(_get_stage_name(pending), pending, shuffle)
        return PendingStage((StageInput(ShuffleSource(shuffle, reducer, static_input)),))

    def add_one_to_one(self, pending: PendingStage, shuffle: OneToOneShuffle) -> PendingStage:
        """Store the output of `pending` on the workers, and return a source that reads it."""
        self._add_stage(_get_stage_name(pending), pending, shuffle)
        return PendingStage.from_one_to_one(shuffle)

    def add_static_shuffle(self, pending: PendingStage, shuffle: Shuffle) -> OneToOneShuffle:
        """Partition `pending` with the hash shuffle `shuffle`, and store it for a `StaticInput`."""
        static_shuffle = OneToOneShuffle(is_partitioned=True)
        self.add_one_to_one(self.add_shuffle(pending, shuffle, Identity()), static_shuffle)
        return static_shuffle

    def add_broadcast(self, pending: PendingStage) -> Shuffle:
        """Add a stage that writes `pending` to a shuffle for a `BroadcastReader`, and return it."""
        shuffle = Shuffle(partitions=1)
        self._add_stage(_get_stage_name(pending), pending, shuffle)
        return shuffle

    def gather_into_one_task(self, pending: PendingStage) -> PendingStage:
        """Return the records of `pending` in a single task, preserving their order."""
        gathered = self.add_shuffle(
            pending.add_mappers([KeyByIndex()]), Shuffle(partitions=1), Identity()
        )
        return gathered.add_mappers([UnwrapPairs()])

    def mark_loop(self, rounds: int, while_counter: str) -> None:
        """Mark the last `rounds` stages, each of which writes one round's shuffle, as a loop."""
        repeat = Repeat(loop=len(self._final_loop_shuffles), while_counter=while_counter)
        prefix = f"loop{repeat.loop + 1}_" if repeat.loop else ""
        for number, stage in enumerate(self.stages[len(self.stages) - rounds + 1 :], 1):
            stage.name, stage.repeat = f"{prefix}round{number}", repeat
        assert isinstance(self.stages[-1].sink, Shuffle)
        self._final_loop_shuffles.append(self.stages[-1].sink)

    def add_output(self, pending: PendingStage, sink: OutputSink) -> None:
        self._add_stage(_get_stage_name(pending), pending, sink)

    def build_plan(
        self,
        pending: PendingStage,
        output: str,
        format: OutputFormat | None,
        *,
        name: str,
        files: Iterable[str],
        named_outputs: Mapping[str, OutputFormat],
    ) -> PhysicalPlan:
        if any(isinstance(named, ExternalOutputFormat) for named in named_outputs.values()):
            raise UsageError("A named output must be a file format, such as tm.Csv().")
        if isinstance(format, ExternalOutputFormat):
            format.check_writable()
            if output:
                # For a test or a check, which must not change the real output.
                plan = self.build_plan(
                    pending, output, None, name=name, files=files, named_outputs=named_outputs
                )
                return replace(plan, external_output=format)
            if named_outputs:
                raise UsageError(
                    f"Named outputs need a directory, but the job writes {format.display_name}. "
                    "Write them in another job."
                )
            self.add_output(pending, OutputSink(format))
            if isinstance(format, StagedOutputFormat):
                self.stages = add_commit_stages(self.stages, format)
            return PhysicalPlan(
                name, self.stages, files=tuple(dict.fromkeys(files)), external_output=format
            )
        if not output:
            raise UsageError(
                "The job needs an output: a new directory, or a file such as result.csv. On the "
                "command line, set it with -o. To write nothing, use the format tm.NoOutput()."
            )
        is_copy = all(map(_is_parquet_copy, pending.inputs))
        file_format = formats.infer_output_format(output, format)
        _check_partition_options(output, file_format, named_outputs)
        if file_format is not None:
            if named_outputs:
                raise UsageError(
                    f"The output {output} is a single file, but the job has named outputs. Use a "
                    "directory as the output."
                )
            pending = self._force_single_task(pending)
        format = file_format or format or formats.Text()
        if format.partition_by:
            pending = self.add_shuffle(pending, Shuffle(table_format=format), Identity())
        self.add_output(pending, OutputSink(format, is_copy=is_copy))
        if any(isinstance(named, formats.Parquet) for named in named_outputs.values()):
            self._add_schema_prescan(
                [s for s in self.stages if not isinstance(s.sink, PrescanSink)]
            )
        elif isinstance(format, formats.Parquet):
            self._add_schema_prescan(self.stages[-1:])
        return PhysicalPlan(
            name,
            self.stages,
            output=output,
            single_file=file_format is not None,
            files=tuple(dict.fromkeys(files)),
            named_outputs=named_outputs,
        )

    def _add_schema_prescan(self, writer_stages: Sequence[Stage]) -> None:
        """Add a stage that passes the schemas of any Parquet inputs to `writer_stages`."""
        inputs = [
            StageInput(replace(stage_input.source, sample=True))
            for stage in self.stages
            for stage_input in stage.inputs
            if isinstance(stage_input.source, FileSource)
            and isinstance(stage_input.source.format, formats.Parquet)
            and not stage_input.source.sample
        ]
        if inputs:
            self._add_stage("schema", PendingStage(tuple(inputs)), SchemaPrescanSink())
            self.stages.insert(0, prescan_stage := self.stages.pop())
            for stage in writer_stages:
                stage.needed_results += (prescan_stage,)

    def _force_single_task(self, pending: PendingStage) -> PendingStage:
        match pending.inputs:
            case [StageInput(ShuffleSource(shuffle, static_input=None))] if (
                shuffle.partitions <= 1
                and shuffle not in self._final_loop_shuffles
                and not isinstance(shuffle, OneToOneShuffle)
            ):
                shuffle.partitions = 1
                self._drop_samples(shuffle)
                return pending
        return self.gather_into_one_task(pending)

    def _drop_samples(self, shuffle: Shuffle) -> None:
        for order in total_order.list_total_orders(self.stages):
            if order.shuffle is shuffle:
                total_order.remove_materialization(self.stages, order)
        self.stages = [stage for stage in self.stages if stage.sink != SampleSink(shuffle)]
        for stage in self.stages:
            needed = (other for other in stage.needed_results if other.sink != SampleSink(shuffle))
            stage.needed_results = tuple(needed)

    def _add_stage(
        self,
        name: str,
        pending: PendingStage,
        sink: Shuffle | OutputSink | SampleSink | PrescanSink,
        needed_results: Sequence[Stage] = (),
    ) -> Stage:
        if len(self.stages) == MAX_STAGES:
            raise UsageError(
                f"The job exceeds the limit of {MAX_STAGES:,} stages. Split it into several jobs."
            )
        sources = (stage_input.source for stage_input in pending.inputs)
        prescan_stages = [
            source.prescan_stage
            for source in sources
            if isinstance(source, FileSource) and source.prescan_stage
        ]
        same_name_count = sum(stage.name.rstrip("0123456789") == name for stage in self.stages)
        unique_name = f"{name}{same_name_count + 1}" if same_name_count else name
        inputs, broadcast_shuffles = _assign_broadcast_indices(pending.inputs)
        needed = tuple(dict.fromkeys([*prescan_stages, *needed_results]))
        self.stages.append(Stage(unique_name, inputs, sink, needed, broadcast_shuffles))
        return self.stages[-1]


def _assign_broadcast_indices(
    inputs: Sequence[StageInput],
) -> tuple[tuple[StageInput, ...], tuple[Shuffle, ...]]:
    indices: dict[Shuffle, int] = {}

    def assign_index(mapper: Operator) -> Operator:
        if not isinstance(mapper, BroadcastReader):
            return mapper
        return replace(mapper, index=indices.setdefault(mapper.shuffle, len(indices)))

    inputs = tuple(
        replace(stage_input, mappers=tuple(map(assign_index, stage_input.mappers)))
        for stage_input in inputs
    )
    return inputs, tuple(indices)


def _check_partition_options(
    output: str, file_format: OutputFormat | None, named_outputs: Mapping[str, OutputFormat]
) -> None:
    if file_format is not None and file_format.partition_by:
        raise UsageError(
            f"The output {output} is a single file, but partition_by= writes directories. "
            "End its name with /, or remove the suffix."
        )
    for name, format in named_outputs.items():
        if format.partition_by:
            raise UsageError(
                f"The named output {name!r} cannot have partition_by=. Write those rows as the "
                "main output of a job."
            )


def _is_parquet_copy(stage_input: StageInput) -> bool:
    return (
        isinstance(stage_input.source, FileSource)
        and isinstance(stage_input.source.format, formats.Parquet)
        and [type(mapper) for mapper in stage_input.mappers] == [DropKeys]
    )


def _get_stage_name(pending: PendingStage) -> str:
    source = pending.inputs[0].source
    is_map = isinstance(source, FileSource) or isinstance(source.shuffle, OneToOneShuffle)
    return "map" if is_map else "reduce"
