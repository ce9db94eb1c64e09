"""The scheduler's part in an incremental job: it names each task's memo, and sums their reuse."""

from tidemill_coordinator.scheduler.job_state import JobState
from tidemill_proto.cluster_pb2 import ReuseStatus
from tidemill_proto.job_pb2 import MemoFile
from tidemill_proto.journal_pb2 import Split


def make_memo_file(job: JobState, split: Split) -> MemoFile:
    incremental = job.definition.spec.payload.incremental
    used_bytes = sum(stage.metrics.memo_bytes for stage in job.stages)
    return MemoFile(
        url=f"{incremental.directory_url}/{split.memo_name}",
        max_bytes=max(0, incremental.max_bytes - used_bytes),
    )


def get_reuse_status(job: JobState) -> ReuseStatus | None:
    payload = job.definition.spec.payload
    if not payload.HasField("incremental"):
        return None
    total = ReuseStatus(full_run_reasons=payload.incremental.full_run_reasons)
    for reuse in (stage.metrics.reuse for stage in job.stages if not stage.plan.result):
        total.splits += reuse.splits
        total.reused_splits += reuse.reused_splits
        total.input_bytes += reuse.input_bytes
        total.reused_input_bytes += reuse.reused_input_bytes
        for reason, count in reuse.miss_reasons.items():
            total.miss_reasons[reason] += count
        for error, count in reuse.save_errors.items():
            total.save_errors[error] += count
    return total
