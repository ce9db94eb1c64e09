"""The job that computes and stores a cached pipeline for the jobs that read it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tidemill_core.formats.base import InputFormat
from tidemill_core.jobs.compiler import StageBuilder
from tidemill_core.jobs.job import Job, collect_named_outputs, collect_side_files
from tidemill_core.jobs.physical_plan import PhysicalPlan
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.logical_plan import CacheHandle, Node
from tidemill_core.pipelines.naming import derive_job_name
from tidemill_core.pipelines.planner import Planner, find_unbound_reads
from tidemill_proto.job_pb2 import Settings


@dataclass(frozen=True)
class CacheJob:
    node: logical_plan.Cache

    @property
    def handle(self) -> CacheHandle:
        return self.node.handle

    def compile(self, settings: Settings) -> PhysicalPlan:
        builder = StageBuilder()
        reducers = settings.reducers if settings.HasField("reducers") else None
        planner = Planner(builder, self.node, (), reducers, settings.cache_jobs)
        planner.plan_cache_job(self.node)
        plan = PhysicalPlan("", builder.stages, files=tuple(self.list_side_files()))
        plan.name = f"{self.node.name or derive_job_name(plan)} (cache)"
        return plan

    def __getstate__(self) -> list[Node]:
        # With its inputs already pickled, a node does not make the pickler recurse.
        return list(logical_plan.iter_nodes(self.node))

    def __setstate__(self, nodes: list[Node]) -> None:
        vars(self).update(node=nodes[-1])

    def list_cache_jobs(self) -> list[CacheJob]:
        return find_cache_jobs(self.node.source)

    def list_input_formats(self) -> list[InputFormat | None]:
        nodes = logical_plan.iter_nodes(self.node)
        formats = [node.format for node in nodes if isinstance(node, logical_plan.Read)]
        return formats + [each.format for job in _iter_jobs(self.node) for each in job.inputs]

    def list_input_patterns(self) -> list[str]:
        nodes = logical_plan.iter_nodes(self.node)
        patterns = [node.patterns for node in nodes if isinstance(node, logical_plan.Read)]
        patterns += [each.patterns for job in _iter_jobs(self.node) for each in job.inputs]
        return list(chain.from_iterable(patterns))

    def list_side_files(self) -> list[str]:
        return list(dict.fromkeys([*self.node.files, *collect_side_files(_iter_jobs(self.node))]))


def find_cache_jobs(root: Node) -> list[CacheJob]:
    """Return a job for each cache under `root` that can outlive a job, in topological order."""
    # These read a path that is passed at submission, or write to the job's output.
    job_bound_nodes: set[Node] = set()
    cache_jobs = []
    for node in logical_plan.iter_nodes(root):
        if _is_job_bound(node) or not job_bound_nodes.isdisjoint(logical_plan.get_inputs(node)):
            job_bound_nodes.add(node)
        elif isinstance(node, logical_plan.Cache) and node.handle.is_enabled:
            cache_jobs.append(CacheJob(node))
    return cache_jobs


def _is_job_bound(node: Node) -> bool:
    if isinstance(node, logical_plan.MapReduce):
        return bool(collect_named_outputs(node.job.list_jobs()))
    return isinstance(node, logical_plan.Read) and bool(find_unbound_reads(node))


def _iter_jobs(root: Node) -> Iterator[Job]:
    for node in logical_plan.iter_nodes(root):
        if isinstance(node, logical_plan.MapReduce):
            yield from node.job.list_jobs()
