"""Appends a stage to a job whose output parts differ in schema, to rewrite those parts."""

from collections.abc import Iterable, Sequence

from tidemill_coordinator.scheduler.job_state import JobState, StageState
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_core.formats.part_schemas import plan_rewrites, replace_parts
from tidemill_proto import job_pb2
from tidemill_proto.journal_pb2 import Split

_STAGE_PLAN = job_pb2.Stage(
    name="unify",
    inputs=[job_pb2.StageInput(files=job_pb2.FileInput())],
    output=True,
    label=job_pb2.StageLabel(purpose="Give all output parts one schema"),
)


def add_rewrite_stage(state: SchedulerState, job: JobState) -> bool:
    """Return whether a stage was appended to `job`, all of whose planned stages are done."""
    if job.stages[-1].rewrites or not (rewrites := plan_rewrites(_list_files(job.stages))):
        return False
    # A map may be running to recompute lost output. Its success could invalidate the parts.
    for stage in job.stages:
        for attempt in list(stage.running.values()):
            state.cancel_attempt(attempt)
    stage = StageState(job, len(job.stages), _STAGE_PLAN, [[Split()] * len(rewrites)])
    stage.rewrites = rewrites
    job.stages.append(stage)
    return True


def list_output_files(stages: Sequence[StageState]) -> list[job_pb2.StagedFile]:
    """Return the staged files to commit."""
    return replace_parts(
        _list_files(stage for stage in stages if not stage.rewrites),
        _list_files(stage for stage in stages if stage.rewrites),
    )


def _list_files(stages: Iterable[StageState]) -> list[job_pb2.StagedFile]:
    return [
        file
        for stage in stages
        if not stage.plan.result
        for task in stage.tasks
        if task.result is not None
        for file in task.result.success.files
    ]
