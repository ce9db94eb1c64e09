"""Builds a job's stage graph for display, in which the iterations of a loop share their nodes."""

from collections.abc import Hashable, Iterator, Sequence

from tidemill_coordinator.scheduler.job_state import JobState, ShuffleState, StageState
from tidemill_coordinator.scheduler.stage_metrics import sum_vectorization
from tidemill_coordinator.scheduler.stage_progress import is_unreached_round
from tidemill_proto.graph_pb2 import GraphEdge, GraphNode

# A loop in a driver program leaves no mark in the plan, so loops are found by their repetition.
MAX_LOOP_PERIOD = 16
MIN_LOOP_ITERATIONS = 3


def build_graph(job: JobState) -> list[GraphNode]:
    """Return the nodes in topological order."""
    stages = [stage for stage in job.stages if not stage.is_dropped]
    nodes: list[GraphNode] = []
    # A cache is identified by its job id.
    node_index_by_source: dict[StageState | str, int] = {}
    for loop, group in _group_iterations(stages):
        edges = dict.fromkeys(edge for stage in group for edge in _iter_edges(stage))
        for source, _ in edges:
            if isinstance(source, str) and source not in node_index_by_source:
                node_index_by_source[source] = len(nodes)
                nodes.append(GraphNode(cache_job_id=source))
        inputs = dict.fromkeys(
            (node_index_by_source[source], kind)
            for source, kind in edges
            if source in node_index_by_source
        )
        # A loop that has not started keeps its first round, so that the graph stays connected.
        reached_stages = [stage for stage in group if not is_unreached_round(stage)] or group[:1]
        node = _make_node(reached_stages, loop)
        node.inputs.extend(GraphEdge(node=index, kind=kind) for index, kind in inputs)
        node_index_by_source.update(dict.fromkeys(group, len(nodes)))
        nodes.append(node)
    return nodes


def _group_iterations(stages: Sequence[StageState]) -> Iterator[tuple[int, Sequence[StageState]]]:
    """Yield the stages of each node, with the number of its loop or zero."""
    signatures = [
        plan.label.SerializeToString() if plan.HasField("label") else plan.name
        for plan in (stage.plan for stage in stages)
    ]
    start = loop_count = 0
    while start < len(stages):
        period, length = _find_repetition(signatures, start)
        is_loop = length > period
        loop_count += is_loop
        for offset in range(period):
            yield loop_count if is_loop else 0, stages[start + offset : start + length : period]
        start += length


def _find_repetition(signatures: Sequence[Hashable], start: int) -> tuple[int, int]:
    """Return the period and the length of the longest repetition at `start`, or (1, 1)."""
    best_period = best_length = 1
    for period in range(1, MAX_LOOP_PERIOD + 1):
        end = start + period
        while end < len(signatures) and signatures[end] == signatures[end - period]:
            end += 1
        length = (end - start) // period * period
        if length >= MIN_LOOP_ITERATIONS * period and length >= best_length + period:
            best_period, best_length = period, length
    return best_period, best_length


def _iter_edges(stage: StageState) -> Iterator[tuple[StageState | str, GraphEdge.Kind]]:
    for shuffle in (*stage.iter_input_shuffles(), *stage.static_shuffles.values()):
        kind = GraphEdge.LOCAL if shuffle.is_one_to_one else GraphEdge.SHUFFLE
        yield from ((source, kind) for source in _list_sources(shuffle))
    for shuffle in stage.broadcast_shuffles:
        yield from ((source, GraphEdge.BROADCAST) for source in _list_sources(shuffle))
    earlier_stages = stage.job.stages[: stage.index] if stage.rewrites else []
    yield from ((other, GraphEdge.RESULT) for other in earlier_stages if other.plan.output)
    yield from ((stage.job.stages[index], GraphEdge.RESULT) for index in stage.plan.needed_results)


def _list_sources(shuffle: ShuffleState) -> Sequence[StageState | str]:
    return [shuffle.cache_job_id] if shuffle.cache_job_id else shuffle.writers


def _make_node(stages: Sequence[StageState], loop: int) -> GraphNode:
    metrics = [stage.metrics for stage in stages]
    node = GraphNode(
        stage_names=[stage.plan.name for stage in stages],
        first_stage=stages[0].index,
        label=stages[0].plan.label,
        loop=loop,
        stages_done=sum(stage.is_done for stage in stages),
        is_running=any(stage.running for stage in stages),
        vectorization=sum_vectorization(metrics),
    )
    if any(each.tasks_done for each in metrics) and not node.label.purpose:
        node.input_records = sum(each.input_record_count for each in metrics)
        node.output_records = sum(each.output_record_count for each in metrics)
    return node
