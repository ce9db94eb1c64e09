"""Labels each stage with the user's functions and inputs, for the graph on the job's page."""

from collections.abc import Iterable, Iterator

from tidemill_core.jobs import physical_plan
from tidemill_core.jobs.physical_plan import (
    FileSource,
    OneToOneShuffle,
    PhysicalPlan,
    Stage,
    StageInput,
)
from tidemill_core.operators import internal
from tidemill_core.pipelines.naming import get_source_name, iter_step_names
from tidemill_core.runtime.interfaces import Operator
from tidemill_core.runtime.task_context import escape_surrogates
from tidemill_proto.job_pb2 import Plan, StageLabel

MAX_NAMES = 12
MAX_NAME_LENGTH = 400

_PURPOSE_BY_COMMIT_STEP = {
    "prepare": "Prepare the output table",
    "publish": "Publish the output table",
    "cleanup": "Remove the staging tables",
}


def build_labeled_graph(plan: PhysicalPlan) -> Plan:
    graph = plan.build_stage_graph()
    for stage, message in zip(plan.stages, graph.stages, strict=True):
        message.label.CopyFrom(_make_label(stage))
    return graph


def _make_label(stage: Stage) -> StageLabel:
    sources = (entry.source for entry in stage.inputs)
    combiner = getattr(stage.sink, "combiner", None)
    return StageLabel(
        functions=_limit_names(_iter_chains(stage)),
        sources=_limit_names(get_source_name(s) for s in sources if isinstance(s, FileSource)),
        combiner=" + ".join(_limit_names(_iter_operator_names(combiner))) if combiner else "",
        purpose=_get_purpose(stage),
    )


def _iter_chains(stage: Stage) -> Iterator[str]:
    """Yield the functions of each input that has any, as one line."""
    is_cached = isinstance(stage.sink, OneToOneShuffle) and stage.sink.is_cached
    for entry in stage.inputs:
        names = [*_iter_input_names(entry), *["cache"] * is_cached]
        if names:
            yield " → ".join(_limit_names(names))


def _iter_input_names(entry: StageInput) -> Iterator[str]:
    if not isinstance(source := entry.source, FileSource):
        if source.shuffle.total_order:
            yield "sort"
        yield from _iter_operator_names(source.reducer)
    for mapper in entry.mappers:
        yield from _iter_operator_names(mapper)


def _iter_operator_names(operator: Operator) -> Iterator[str]:
    if isinstance(operator, internal.LoopCounterCheck):
        yield from _iter_operator_names(operator.operator)
    elif isinstance(operator, internal.LocalLimit | internal.LocalTopK):
        yield str(operator)
    elif not operator.is_adapter:
        yield from iter_step_names(operator, locate_lambdas=True)


def _get_purpose(stage: Stage) -> str:
    match stage.sink:
        case physical_plan.SampleSink():
            return "Sample the keys"
        case physical_plan.SchemaPrescanSink():
            return "Read the column types"
        case physical_plan.PrescanSink():
            return "Find the split boundaries"
        case physical_plan.CommitSink(step=step):
            return _PURPOSE_BY_COMMIT_STEP[step]
        case physical_plan.OutputSink(format) if format.partition_by:
            return "Write the partition directories"
        case physical_plan.Shuffle(total_order=True) if not any(_iter_chains(stage)):
            return "Partition by key range"
    return ""


def _limit_names(names: Iterable[str]) -> list[str]:
    distinct = [escape_surrogates(name[:MAX_NAME_LENGTH]) for name in dict.fromkeys(names)]
    if len(distinct) > MAX_NAMES:
        distinct[MAX_NAMES - 1 :] = [f"{len(distinct) - MAX_NAMES + 1} more"]
    return distinct
