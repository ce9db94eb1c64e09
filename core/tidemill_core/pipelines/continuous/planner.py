"""Compiles a windowed aggregation to the shuffle of an ordinary one, under other keys."""

from dataclasses import replace

from tidemill_core.jobs.compiler import PendingStage, StageBuilder
from tidemill_core.jobs.job import Job
from tidemill_core.jobs.physical_plan import ShuffleSource
from tidemill_core.operators import aggregates
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.continuous import timestamps
from tidemill_core.pipelines.continuous.code_version import compute_code_version
from tidemill_core.pipelines.continuous.operators import (
    AssignWindows,
    MergeSessions,
    StreamOptions,
    UserKeyPartitioner,
    WindowReducer,
    decode_window_key,
)
from tidemill_core.pipelines.continuous.value_checks import list_value_checks
from tidemill_core.pipelines.continuous.windows import SessionGap
from tidemill_core.pipelines.fusion import UdfCall, fuse_calls
from tidemill_core.pipelines.operators import CollectGroups, Fold
from tidemill_core.runtime.interfaces import Operator


def plan_window(
    node: logical_plan.Window, builder: StageBuilder, pending: PendingStage, partition_count: int
) -> PendingStage:
    spec = node.spec
    is_tumbling = not isinstance(spec, SessionGap) and spec.size == spec.slide
    uses_panes = not (is_tumbling or isinstance(spec, SessionGap)) and _is_commutative(node.reducer)
    mappers = _build_mappers(node, uses_panes)
    pending = PendingStage(
        tuple(replace(f, mappers=tuple(fuse_calls([*f.mappers, *mappers]))) for f in pending.inputs)
    )
    [stage_input] = Job(reducer=node.reducer).add_stages(builder, pending, partition_count).inputs
    source = stage_input.source
    assert isinstance(source, ShuffleSource)
    shuffle = source.shuffle
    shuffle.is_stateful = node.is_stream
    shuffle.key_decoder = decode_window_key
    shuffle.partitioner = None if is_tumbling else UserKeyPartitioner()
    if isinstance(spec, SessionGap):
        # A later record may fall between two earlier ones, whose values then must still be apart.
        if shuffle.combiner is not None and _is_commutative(node.reducer):
            shuffle.combiner = MergeSessions(spec.gap, shuffle.combiner)
        else:
            shuffle.combiner = None
    source = replace(source, reducer=WindowReducer(spec, source.reducer, uses_panes))
    return PendingStage((replace(stage_input, source=source),))


def _build_mappers(node: logical_plan.Window, uses_panes: bool) -> list[Operator]:
    """The user's functions come first, so that an error in any of them names its input record."""
    functions = list(node.value_functions)
    stream = None
    if node.is_stream:
        ignores_types = isinstance(node.reducer, aggregates.Count | CollectGroups)
        stream = StreamOptions(
            node.lateness_micros,
            has_original_values=bool(functions),
            stores_value_types=not (ignores_types or node.accumulate),
            code_version=compute_code_version(node),
        )
    functions += [] if node.accumulate else list_value_checks(node.reducer)
    if stream and stream.has_original_values:
        functions = [timestamps.keep_original, *map(timestamps.apply_beside_original, functions)]
    return [
        UdfCall("rank", node.timestamp),
        UdfCall("map", timestamps.check_timestamp),
        *(UdfCall("map_values", function) for function in functions),
        AssignWindows(node.spec, stream, uses_panes),
        *([replace(node.accumulate, key_decoder=decode_window_key)] if node.accumulate else []),
    ]


def _is_commutative(reducer: Operator) -> bool:
    if isinstance(reducer, aggregates.Fieldwise):
        return all(map(_is_commutative, reducer.fields))
    # With key=, the earlier of two different values wins a tie.
    return isinstance(reducer, aggregates.Aggregate) and getattr(reducer, "key", None) is None


def build_state_signature(node: logical_plan.Window) -> dict[str, str]:
    """Return what must be the same in a job that resumes the state of `node`."""
    aggregation = _describe_reducer(node.reducer)
    if node.accumulate:
        aggregation += f" on accumulators of type {type(node.accumulate.zero).__name__}"
    if isinstance(node.spec, SessionGap) and isinstance(node.reducer, aggregates.Aggregate):
        aggregation += "" if _is_commutative(node.reducer) else " with key="
    return {"window": str(node.spec), "aggregation": aggregation}


def _describe_reducer(reducer: Operator) -> str:
    match reducer:
        case aggregates.Top(count):
            return f"Top({count}{', smallest=True' * reducer.smallest})"
        case Fold():
            return "a merge function"
        case CollectGroups():
            return "group_by_key"
    return str(reducer)
