"""Job completion: check the inputs and commit the output, or abort it.

The coordinator cannot commit an output such as a database table, so tasks do it in two more phases:
RUNNING, CHECKING, PUBLISHING, CLEANING_UP, and then COMMITTING or ABORTING. A failure or a kill
skips to CLEANING_UP, whose task finds out whether a cancelled attempt had published already.
"""

from tidemill_coordinator.scheduler.config import CLEANUP_TIMEOUT_SECONDS
from tidemill_coordinator.scheduler.events import (
    AbortOutput,
    ArchiveJob,
    CheckInputs,
    CommitOutput,
    StorageStep,
)
from tidemill_coordinator.scheduler.job_state import JobState
from tidemill_coordinator.scheduler.part_rewrites import list_output_files
from tidemill_coordinator.scheduler.skew import find_running_straggler
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.status import get_final_status
from tidemill_core.errors import WARNING_PREFIX
from tidemill_proto.cluster_pb2 import CoordinatorMessage, JobStatus
from tidemill_proto.job_pb2 import CleanupResult, Failure
from tidemill_proto.journal_pb2 import JobRecord


def abort_job(
    state: SchedulerState, job: JobState, failure: Failure | None, attempt_id: str = ""
) -> None:
    """Fail `job` with `failure`, or kill it if `failure` is None."""
    if job.phase == JobRecord.CLEANING_UP:
        end_cleanup(state, job, failure.message if failure else "")
        return
    job.failure = failure
    job.failed_attempt_id = attempt_id
    job.is_aborted = True
    for stage in job.stages:
        stage.metrics.cancelled_straggler = find_running_straggler(stage, state.now)
    # If the first task itself has failed, there is nothing to remove.
    needs_cleanup = job.find_stage(JobRecord.CLEANING_UP) and any(
        stage.metrics.tasks_done or stage.running for stage in job.stages
    )
    enter_phase(state, job, JobRecord.CLEANING_UP if needs_cleanup else JobRecord.ABORTING)


def stop_job(state: SchedulerState, job: JobState, failure: Failure | None) -> None:
    """Abort `job` because of a kill or a timeout, unless its outcome is already decided."""
    if job.phase == JobRecord.CLEANING_UP:
        job.cleanup_deadline = min(job.cleanup_deadline, state.now + CLEANUP_TIMEOUT_SECONDS)
    elif job.phase not in (JobRecord.COMMITTING, JobRecord.ABORTING):
        abort_job(state, job, failure)


def complete_phase(state: SchedulerState, job: JobState) -> None:
    """Leave a phase whose tasks are all done."""
    if job.phase == JobRecord.CLEANING_UP:
        end_cleanup(state, job)
    else:
        is_published = job.phase == JobRecord.PUBLISHING
        enter_phase(state, job, JobRecord.CLEANING_UP if is_published else JobRecord.CHECKING)


def end_cleanup(state: SchedulerState, job: JobState, problem: str | None = None) -> None:
    """Make `job` succeed if its output was published. `problem` is why its cleanup failed."""
    publish, cleanup = job.find_stage(JobRecord.PUBLISHING), job.find_stage(JobRecord.CLEANING_UP)
    assert publish is not None and cleanup is not None
    results = (task.result.success.result for task in cleanup.tasks if task.result)
    result = CleanupResult.FromString(next(results, b""))
    if problem is not None:
        job.notes.append(f"{WARNING_PREFIX}tables named _tidemill_{job.id}* may remain. {problem}")
    if publish.is_done or result.is_published:
        job.failure, job.failed_attempt_id, job.is_aborted = None, "", False
    elif publish.attempt_count_by_task and not result.HasField("is_published"):
        job.notes.append(
            f"{WARNING_PREFIX}the job ended while it was publishing, so its output may have been "
            "written in full. Check before you run it again."
        )
    enter_phase(state, job, JobRecord.ABORTING if job.is_aborted else JobRecord.COMMITTING)


def enter_phase(state: SchedulerState, job: JobState, phase: JobRecord.Phase) -> None:
    if job.is_running:
        for stage in job.stages:
            state.clear_results(stage)
        job.runnable_stages = []
        state.runnable_jobs.pop(job, None)
        state.jobs_to_advance.update(dict.fromkeys([*job.list_readers(), *job.cache_jobs]))
    job.phase = phase
    state.jobs_to_save[job] = None
    match phase:
        case JobRecord.CHECKING:
            state.effects.append(CheckInputs(job.id))
        case JobRecord.PUBLISHING | JobRecord.CLEANING_UP:
            # One short task remains, so it takes the next free slot.
            job.virtual_seconds = 0.0
            state.jobs_to_advance[job] = None
            if job.is_aborted:
                job.cleanup_deadline = state.now + CLEANUP_TIMEOUT_SECONDS
        case JobRecord.COMMITTING:
            state.effects.append(CommitOutput(job.id, list_output_files(job.stages)))
        case JobRecord.ABORTING:
            _notify_job_ended(state, job)
            state.effects.append(AbortOutput(job.id))


def handle_storage_step_ended(
    state: SchedulerState, step: StorageStep, failure: Failure | None
) -> None:
    job = state.jobs.get(step.job_id)
    if job is None:
        return
    match step, job.phase:
        case (CheckInputs(), JobRecord.CHECKING) | (CommitOutput(), JobRecord.COMMITTING) if (
            failure is not None
        ):
            abort_job(state, job, failure)
        case CheckInputs(), JobRecord.CHECKING:
            is_external = job.find_stage(JobRecord.PUBLISHING) is not None
            enter_phase(state, job, JobRecord.PUBLISHING if is_external else JobRecord.COMMITTING)
        case CommitOutput(), JobRecord.COMMITTING:
            _archive_job(state, job, get_final_status(state, job, JobStatus.SUCCEEDED))
        case AbortOutput(), JobRecord.ABORTING:
            final_state = JobStatus.KILLED if job.failure is None else JobStatus.FAILED
            status = get_final_status(state, job, final_state)
            if failure is not None:
                status.notes.append(f"Its staged files were not removed: {failure.message}")
            _archive_job(state, job, status)


def _archive_job(state: SchedulerState, job: JobState, status: JobStatus) -> None:
    state.effects.append(ArchiveJob(status))
    _notify_job_ended(state, job)
    state.remove_job(job)


def _notify_job_ended(state: SchedulerState, job: JobState) -> None:
    message = CoordinatorMessage(job_ended=job.id)
    for worker_id in job.worker_ids:
        state.send_message(worker_id, message)
    job.worker_ids.clear()
