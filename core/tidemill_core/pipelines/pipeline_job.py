"""A pipeline as a job: compiles, explains and pickles its logical plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import OutputFormat
from tidemill_core.jobs.compiler import StageBuilder
from tidemill_core.jobs.explain import explain_job
from tidemill_core.jobs.job import Job, collect_named_outputs, collect_side_files
from tidemill_core.jobs.physical_plan import PhysicalPlan
from tidemill_core.pipelines import logical_plan
from tidemill_core.pipelines.continuous.operators import LATE_OUTPUT
from tidemill_core.pipelines.continuous.planner import build_state_signature
from tidemill_core.pipelines.logical_plan import Node
from tidemill_core.pipelines.planner import Planner, find_unbound_reads, truncate_at_first_shuffle
from tidemill_proto.job_pb2 import Settings


@dataclass(frozen=True, repr=False)
class PipelineJob:
    """The state of a `Pipeline`, without the operations that extend it."""

    is_stream: ClassVar[bool] = False

    _root: Node
    _name: str = ""
    _files: tuple[str, ...] = ()
    # Set by `write`, after which no step may follow.
    _target: tuple[str, OutputFormat | None, str | None] | None = None

    def explain(self) -> None:
        """Print the execution plan."""
        print(self._format_plan())

    def _format_plan(self) -> str:
        output = (self._target and self._target[0]) or "OUTPUT"
        return explain_job(self, self.unbound_input_count, output)

    @property
    def unbound_input_count(self) -> int:
        """The number of inputs whose paths are passed at submission."""
        return len(find_unbound_reads(self._root))

    @property
    def is_sorted(self) -> bool:
        """Whether the pairs come from a sort, so that `take` runs as a top-k."""
        return logical_plan.is_sorted(self._root)

    def list_jobs(self) -> Sequence[Job]:
        """Return the jobs that were passed to `map_reduce`."""
        job_nodes = (
            node
            for node in logical_plan.iter_nodes(self._root)
            if isinstance(node, logical_plan.MapReduce)
        )
        return [job for node in job_nodes for job in node.job.list_jobs()]

    def compile(self, settings: Settings) -> PhysicalPlan:
        reducers = settings.reducers if settings.HasField("reducers") else None
        builder = StageBuilder()
        planner = Planner(builder, self._root, settings.inputs, reducers, settings.cache_jobs)
        root = truncate_at_first_shuffle(self._root) if reducers == 0 else self._root
        path, format, mode = self._target or ("", None, None)
        if format is None and isinstance(root, logical_plan.MapReduce):
            format = root.job.list_jobs()[-1].output
        jobs = self.list_jobs()
        named_outputs = dict(collect_named_outputs(jobs))
        if window := logical_plan.find_stream_window(root):
            if LATE_OUTPUT in named_outputs:
                raise UsageError(
                    f"The named output {LATE_OUTPUT!r} has the late records of window(). Give the "
                    "job's own output another name."
                )
            named_outputs[LATE_OUTPUT] = window.late_format
        plan = builder.build_plan(
            planner.plan_pairs(root),
            settings.output or path,
            format,
            name=self._name,
            files=[*self._files, *collect_side_files(jobs)],
            named_outputs=named_outputs,
        )
        plan.mode = mode
        if window:
            plan.state_signature = build_state_signature(window)
        return plan

    def __repr__(self) -> str:
        return "<Pipeline, not yet run: explain() shows its plan, and collect() its pairs>"

    def __getstate__(self) -> tuple[list[Node], dict[str, Any]]:
        # Reads are unpickled in their order of creation. With its inputs already pickled, a node
        # does not make the pickler recurse.
        return [*find_unbound_reads(self._root), *logical_plan.iter_nodes(self._root)], vars(self)

    def __setstate__(self, state: tuple[list[Node], dict[str, Any]]) -> None:
        vars(self).update(state[1])
