"""Adds the stages that commit a `StagedOutputFormat`, which the coordinator cannot commit."""

from tidemill_core.formats.external import NoOutput, StagedOutputFormat
from tidemill_core.jobs.physical_plan import CommitSink, OutputSink, PhysicalPlan, Stage


def add_commit_stages(stages: list[Stage], format: StagedOutputFormat) -> list[Stage]:
    prepare = Stage("prepare", (), CommitSink(format, "prepare"))
    writers = tuple(stage for stage in stages if isinstance(stage.sink, OutputSink))
    # Every stage waits, so that an output that cannot be written fails the job at once.
    for stage in stages:
        stage.needed_results += (prepare,)
    return [
        prepare,
        *stages,
        Stage("publish", (), CommitSink(format, "publish"), writers),
        Stage("cleanup", (), CommitSink(format, "cleanup")),
    ]


def disable_external_output(plan: PhysicalPlan) -> None:
    """Make `plan` discard the records of an external output, as a replay must."""
    for stage in plan.stages:
        if isinstance(stage.sink, CommitSink):
            stage.sink = CommitSink(None, stage.sink.step)
        elif isinstance(stage.sink, OutputSink) and stage.sink.format is plan.external_output:
            stage.sink = OutputSink(NoOutput())
