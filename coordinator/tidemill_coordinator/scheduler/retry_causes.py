"""Records why a task must run again, for the status of its next attempt."""

from tidemill_coordinator.scheduler.job_state import TaskState
from tidemill_proto.cluster_pb2 import AttemptStatus, RetryCause

MAX_DETAIL_CHARACTERS = 200


def record_attempt_error(task: TaskState, status: AttemptStatus) -> None:
    """Record that the attempt `status` of `task` failed or was lost."""
    outcome = "failed" if status.state == AttemptStatus.FAILED else "was lost"
    detail = status.failure.message.partition("\n")[0][:MAX_DETAIL_CHARACTERS]
    task.retry_cause = RetryCause(
        reason=f"Attempt {status.number} {outcome}: {detail}", attempt_id=status.id
    )


def record_output_loss(task: TaskState, detail: str) -> None:
    assert task.result is not None
    # A worker that times out is removed twice, and has its host name only the first time.
    if task.retry_cause is None:
        task.retry_cause = RetryCause(
            reason=f"Its output was lost: {detail}", attempt_id=task.result.attempt_id
        )


def get_retry_cause(task: TaskState) -> RetryCause:
    """Return the cause for a new attempt of `task`, which has had an earlier one."""
    if task.retry_cause is not None:
        return task.retry_cause
    if task.result is not None:
        return RetryCause(
            reason="Its output was deleted after use, and is needed again.",
            attempt_id=task.result.attempt_id,
        )
    return RetryCause(reason="An earlier stage ran again and produced different output.")
