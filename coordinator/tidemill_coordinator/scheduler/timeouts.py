"""Enforces the timeout of a whole job, and that of the cleanup of an aborted one."""

from tidemill_coordinator.scheduler.job_completion import end_cleanup, stop_job
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_proto.job_pb2 import Failure
from tidemill_proto.journal_pb2 import JobRecord


def check_job_timeouts(state: SchedulerState) -> None:
    for job in list(state.jobs.values()):
        timeout_seconds = job.definition.spec.timeout_seconds
        # `submitted_at` is journalled, so time spent with no coordinator counts too.
        if timeout_seconds and state.now >= job.definition.submitted_at + timeout_seconds:
            message = f"The job did not finish within its timeout of {timeout_seconds:g} s."
            stop_job(state, job, Failure(kind=Failure.TIMEOUT, message=message, permanent=True))
        if job.phase == JobRecord.CLEANING_UP and state.now >= job.cleanup_deadline:
            end_cleanup(state, job, "The cleanup task did not finish in time.")
