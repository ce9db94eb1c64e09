"""Formats a physical plan as text, for `explain()`."""

from collections.abc import Iterator

from tidemill_core.formats.external import ExternalOutputFormat
from tidemill_core.jobs.compiler import compile_job
from tidemill_core.jobs.physical_plan import (
    BroadcastReader,
    CommitSink,
    FileSource,
    OneToOneShuffle,
    OutputSink,
    PhysicalPlan,
    PrescanSink,
    SampleSink,
    SchemaPrescanSink,
    Shuffle,
    Stage,
    StageInput,
)
from tidemill_core.jobs.total_order import optimize_total_orders
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_proto.job_pb2 import Settings


def explain_job(job: object, unbound_input_count: int, output: str = "OUTPUT") -> str:
    """Return the plan of `job` as text, with `unbound_input_count` placeholder input paths."""
    paths = (
        ["INPUT"]
        if unbound_input_count == 1
        else [f"INPUT{number + 1}" for number in range(unbound_input_count)]
    )
    plan = compile_job(job, settings := Settings(inputs=paths, output=output))
    if plan.external_output:
        plan = compile_job(job, settings := Settings(inputs=paths))
    optimize_total_orders(plan.stages, settings)
    shuffle_numbers = {shuffle: number for number, shuffle in enumerate(plan.list_shuffles(), 1)}
    lines = [
        line for stage in plan.stages for line in _describe_stage(stage, plan, shuffle_numbers)
    ]
    return "\n".join([*lines, *dict.fromkeys(_explain_vectorization(plan))])


def _explain_vectorization(plan: PhysicalPlan) -> Iterator[str]:
    from tidemill_core.vectorizer.analysis import check_steps

    for stage in plan.stages:
        operators = [
            operator
            for stage_input in stage.inputs
            for operator in (getattr(stage_input.source, "reducer", None), *stage_input.mappers)
        ]
        for operator in filter(None, [*operators, getattr(stage.sink, "combiner", None)]):
            if steps := operator.get_udf_steps():
                try:
                    check_steps(steps)
                    yield f"vectorized: {operator}"
                except UnsupportedError as error:
                    yield f"interpreted: {operator}, because {error}"


def _describe_stage(
    stage: Stage, plan: PhysicalPlan, shuffle_numbers: dict[Shuffle, int]
) -> Iterator[str]:
    condition = f" (while {stage.repeat.while_counter})" if stage.repeat else ""
    yield f"{stage.name}{condition}:"
    for stage_input in stage.inputs:
        yield "  " + " -> ".join(_describe_input(stage_input, shuffle_numbers))
    match stage.sink:
        case Shuffle():
            yield f"  => shuffle {shuffle_numbers[stage.sink]}{_describe_shuffle(stage.sink)}"
        case OutputSink(ExternalOutputFormat() as external):
            yield f"  => {external.display_name}"
        case CommitSink(format) if format:
            yield f"  => {format.display_name}"
        case OutputSink(format):
            yield f"  => {plan.output} as {type(format).__name__}"
        case SampleSink(shuffle):
            yield f"  => key ranges for shuffle {shuffle_numbers[shuffle]}"
        case SchemaPrescanSink():
            yield "  => column types"
        case PrescanSink() if stage.name.startswith("bounds"):
            yield "  => ranges of the partition column"
        case PrescanSink():
            yield "  => record boundaries"


def _describe_input(stage_input: StageInput, shuffle_numbers: dict[Shuffle, int]) -> Iterator[str]:
    if isinstance(source := stage_input.source, FileSource):
        paths = ", ".join(source.patterns)
        yield (
            getattr(source.format, "source_name", "")
            or f"{paths} as {type(source.format).__name__}"
        )
    else:
        static_input = source.static_input
        suffix = f" beside shuffle {shuffle_numbers[static_input.shuffle]}" if static_input else ""
        yield f"shuffle {shuffle_numbers[source.shuffle]}{suffix}"
        if not isinstance(source.shuffle, OneToOneShuffle):
            yield str(source.reducer)
    for mapper in stage_input.mappers:
        suffix = (
            f" with shuffle {shuffle_numbers[mapper.shuffle]}"
            if isinstance(mapper, BroadcastReader)
            else ""
        )
        yield f"{mapper}{suffix}"


def _describe_shuffle(shuffle: Shuffle) -> str:
    is_enabled_by_option = {
        f"combined by {shuffle.combiner}": shuffle.combiner,
        f"{shuffle.partitions} partition{'s' * (shuffle.partitions > 1)}": shuffle.partitions,
        "one-to-one": isinstance(shuffle, OneToOneShuffle),
        "total order": shuffle.total_order,
        "descending": shuffle.ordering.descending,
        "grouped by part of the key": shuffle.ordering.group_by,
        "values sorted": shuffle.ordering.sort_values,
    }
    return "".join(
        f", {option}" for option, is_enabled in is_enabled_by_option.items() if is_enabled
    )
