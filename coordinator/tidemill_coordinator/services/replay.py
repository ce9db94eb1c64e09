"""Reconstructs an attempt's assignment from the journal, so that a client can replay it."""

from collections.abc import Iterable

from tidemill_coordinator.planning.splits import iter_split_ranges
from tidemill_core.errors import UsageError
from tidemill_proto.cluster_pb2 import AttemptStatus, Replay
from tidemill_proto.job_pb2 import Success
from tidemill_proto.journal_pb2 import AttemptRecord, JobDefinition, JobRecord


def make_replay(
    definition: JobDefinition,
    job: JobRecord,
    record: AttemptRecord,
    earlier_attempts: Iterable[AttemptRecord],
) -> Replay:
    status, spec = record.status, definition.spec
    replay = Replay(
        payload=spec.payload,
        plan=spec.plan,
        assignment=record.assignment,
        failure=status.failure if status.HasField("failure") else None,
    )
    assignment = replay.assignment
    stage = spec.plan.stages[assignment.stage]
    if stage.is_merge:
        raise UsageError(
            f"Task {status.task_name} only merges map output, and runs none of the job's code. "
            "Name an attempt of another stage."
        )
    # A replay runs no merge stage, and reduces whole partitions.
    assignment.writes_merge_input = False
    if assignment.HasField("read"):
        assignment.read.ClearField("slice")
    if not assignment.HasField("read"):
        split = definition.stages[assignment.stage].inputs[assignment.input].splits[record.split]
        assignment.ranges.extend(iter_split_ranges(split, stage.inputs[assignment.input].files))

    for shuffle, partition_count in zip(replay.plan.shuffles, job.partitions, strict=True):
        shuffle.partitions = partition_count
    # In task order. If a stage was reset, the results of its later epoch replace all others.
    for other in sorted(earlier_attempts, key=lambda other: (other.epoch, other.status.task)):
        if (
            other.status.state == AttemptStatus.SUCCEEDED
            and spec.plan.stages[other.status.stage].result
        ):
            results = replay.samples[other.status.stage].results
            results[other.status.task :] = [Success.FromString(other.success).result]
    assignment.results.extend(replay.samples[stage_index] for stage_index in stage.needed_results)
    return replay
