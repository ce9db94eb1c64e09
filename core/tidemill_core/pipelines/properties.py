"""What is known about the output of each node, from the logical plan alone.

The nodes under a cache that another job stores are never planned, so the planner cannot tell.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import NamedTuple

from tidemill_core.formats import Text
from tidemill_core.jobs.job import BaseJob
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.logical_plan import Node


class Branch(NamedTuple):
    """The records from `origin` that have since passed only unions and steps that keep keys."""

    origin: Node
    has_position_keys: bool = False


@dataclass(frozen=True)
class OutputProperties:
    # In the order of the output.
    branches: tuple[Branch, ...]
    # The reads and imported caches whose records still have no key: it is a position, or None.
    keyless_sources: frozenset[Node] = frozenset()
    # The values have passed through no step since a format read them.
    has_input_rows: bool = False
    # The hash shuffle whose partitions, in key order, the output still has.
    partitioned_by: logical_plan.ShuffleNode | None = None

    @property
    def has_position_keys(self) -> bool:
        return all(branch.has_position_keys for branch in self.branches)


def infer_properties(
    root: Node, imported_cache_ids: Container[str]
) -> dict[Node, OutputProperties]:
    properties: dict[Node, OutputProperties] = {}
    for node in logical_plan.iter_nodes(root):
        inputs = [properties[source] for source in logical_plan.get_inputs(node)]
        properties[node] = _infer_node_properties(node, inputs, imported_cache_ids)
    return properties


def _infer_node_properties(
    node: Node, inputs: list[OutputProperties], imported_cache_ids: Container[str]
) -> OutputProperties:
    branches = (Branch(node),)
    match node:
        case logical_plan.Read(_, format) if (format or Text()).keys_are_positions:
            return OutputProperties((Branch(node, True),), frozenset([node]), has_input_rows=True)
        case logical_plan.MapReduce(logical_plan.Read(_, format), job) if _is_identity(job):
            format = format or job.list_jobs()[0].inputs[0].format or Text()
            return OutputProperties((Branch(node, format.keys_are_positions),))
        case logical_plan.Cache(handle=handle):
            [source] = inputs
            is_imported = handle.id in imported_cache_ids
            if is_imported and source.keyless_sources:
                source = replace(source, keyless_sources=frozenset([node]))
            if is_imported or handle.is_enabled:
                return replace(source, branches=(Branch(node, source.has_position_keys),))
            return source
        case logical_plan.Map(_, step) if step.keeps_keys:
            return replace(inputs[0], has_input_rows=False)
        case logical_plan.UnionAll():
            return OutputProperties(
                tuple(branch for each in inputs for branch in each.branches),
                frozenset[Node]().union(*(each.keyless_sources for each in inputs)),
                has_input_rows=all(each.has_input_rows for each in inputs),
            )
        case logical_plan.Sort(_, None):
            return OutputProperties(branches)
        case (
            logical_plan.Sort()
            | logical_plan.Limit()
            | logical_plan.Deduplicate()
            | logical_plan.Repartition()
        ):
            return OutputProperties(branches, inputs[0].keyless_sources)
        case (
            logical_plan.ReduceByKey(total_order=False)
            | logical_plan.Join(broadcast=False)
            | logical_plan.CoGroup()
        ):
            return OutputProperties(branches, partitioned_by=node)
    return OutputProperties(branches)


def _is_identity(job: BaseJob) -> bool:
    """Whether `job` passes on its one input, as a job with no mapper does with `--reducers 0`."""
    return not any(
        each.has_shuffle or each.mapper or len(each.inputs) > 1 or each.inputs[0].mapper
        for each in job.list_jobs()
    )
