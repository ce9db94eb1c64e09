"""Task state transitions for a succeeded, failed or lost attempt, and the retry policy."""

import math
from copy import deepcopy

from tidemill_coordinator.limits import MAX_STAGE_RESULT_BYTES
from tidemill_coordinator.scheduler.config import (
    MAX_LOST_ATTEMPTS,
    MAX_TASK_FAILURES,
    SAME_WORKER_RETRY_DELAY_SECONDS,
)
from tidemill_coordinator.scheduler.dag import end_loop, invalidate_downstream_stages
from tidemill_coordinator.scheduler.events import SavePartitionSums
from tidemill_coordinator.scheduler.job_completion import abort_job
from tidemill_coordinator.scheduler.job_state import AttemptState, JobState, StageState, TaskState
from tidemill_coordinator.scheduler.retry_causes import record_output_loss
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_core import counters
from tidemill_core.failures import get_skip_option
from tidemill_core.sizes import format_size
from tidemill_proto import partition_sizes
from tidemill_proto.cluster_pb2 import AttemptStatus
from tidemill_proto.job_pb2 import Failure, Success

_COUNTER_RANGE = range(-(2**63), 2**63)
_ADVICE_BY_KIND = {
    Failure.SHUFFLE_LOST: "Check that workers can reach each other at their --advertise addresses.",
    Failure.WORKER_LOST: "The task may be terminating its workers: see their logs. Under systemd "
    "or Kubernetes, one task that runs out of memory can terminate the whole worker.",
}


def handle_attempt_succeeded(
    state: SchedulerState, attempt: AttemptState, success: Success
) -> None:
    task, worker, stage = attempt.task, attempt.worker, attempt.task.stage
    previous_result = task.result
    packed_sizes = partition_sizes.to_vector(success.partition_sizes)
    if previous_result is None:
        stage.metrics.packed_partition_sizes += packed_sizes
        worker.failure_count = max(0, worker.failure_count - 1)
    # Stored per task, these sizes would take O(maps x reducers) memory.
    success.ClearField("partition_sizes")
    if task.preferred_hosts and stage.inputs[task.input_index] is None:
        is_local = not set(task.preferred_hosts).isdisjoint(worker.hosts)
        success.counters[counters.DATA_LOCAL_MAPS if is_local else counters.REMOTE_MAPS] = 1
    attempt.record.success = success.SerializeToString()
    attempt.record.shuffle_bytes = partition_sizes.sum_sizes(packed_sizes)
    state.end_attempt(attempt, AttemptStatus.SUCCEEDED)
    state.set_result(task, attempt.record, success)
    if stage.output_shuffle is not None:
        state.set_output_worker(task, worker)
    for other_attempt in task.running:
        state.cancel_attempt(other_attempt)
    for worker_id in task.failed_worker_ids:
        if worker_id != worker.id:
            state.workers.record_worker_failure(worker_id, state.now)
    task.failed_worker_ids = ()

    if previous_result is not None and previous_result.success.digest != success.digest:
        invalidate_downstream_stages(state, stage)
    if stage.is_done:
        _finish_stage(state, stage)
    elif packed_sizes and previous_result is None:
        sums = stage.metrics.packed_partition_sizes
        state.effects.append(SavePartitionSums(stage.job.id, stage.index, stage.record.epoch, sums))
    if failure := _check_job_limits(stage, success):
        abort_job(state, stage.job, failure)


def handle_attempt_failed(state: SchedulerState, attempt: AttemptState, failure: Failure) -> None:
    if failure.kind == Failure.DISK_FULL:
        state.workers.exclude_worker(attempt.worker, "its disk is full", state.now)
    # A full disk counts as a task failure only on the last usable worker, which is not excluded.
    is_worker_excluded = failure.kind == Failure.DISK_FULL and attempt.worker.exclusion_reason
    if is_worker_excluded or failure.kind in (Failure.SHUFFLE_LOST, Failure.WORKER_LOST):
        handle_attempt_lost(state, attempt, failure)
        return
    task = attempt.task
    is_repeated_failure = (
        bool(failure.fingerprint) and failure.fingerprint in task.failure_fingerprints
    )
    if attempt.worker.id in task.failed_worker_ids and state.workers.has_usable_except(
        task.failed_worker_ids
    ):
        # The cause may be this worker, such as a file that only it lacks.
        is_repeated_failure = False
    state.end_attempt(attempt, AttemptStatus.FAILED, failure)
    record_failure(task, attempt.record.status)
    if (
        failure.permanent
        or is_repeated_failure
        or len(task.failure_fingerprints) >= MAX_TASK_FAILURES
    ):
        abort_job(state, task.stage.job, deepcopy(failure), attempt.id)


def record_failure(task: TaskState, status: AttemptStatus) -> None:
    task.failure_fingerprints += (status.failure.fingerprint,)
    # The last attempt is reserved, so that one faulty worker cannot use all of a task's attempts.
    has_one_attempt_left = len(task.failure_fingerprints) == MAX_TASK_FAILURES - 1
    delay_seconds = math.inf if has_one_attempt_left else SAME_WORKER_RETRY_DELAY_SECONDS
    task.same_worker_retry_at = status.ended_at + delay_seconds
    _record_failed_worker(task, status.worker_id)
    job = task.stage.job
    if job.first_failed_attempt is None or status.ended_at < job.first_failed_attempt.ended_at:
        job.first_failed_attempt = status


def handle_attempt_lost(state: SchedulerState, attempt: AttemptState, failure: Failure) -> None:
    """End `attempt` as lost, which does not count towards MAX_TASK_FAILURES."""
    job = attempt.task.stage.job
    state.end_attempt(attempt, AttemptStatus.LOST, failure)
    affected_tasks = [attempt.task]
    for lost_attempt_id in failure.lost_attempts:
        # If the map has been recomputed since this attempt started, its old id is not found.
        writer = state.tasks_by_result.get(lost_attempt_id)
        if (
            writer is not None
            and writer.stage.job in (job, *job.cache_jobs)
            and writer.output_worker is not None
            # A paused worker has its own timeout, and output that has moved was not fetched there.
            and writer.output_worker.is_connected
            and writer.location_version <= attempt.location_version
        ):
            _record_failed_worker(writer, writer.output_worker.id)
            # Exponential backoff, so that an unreachable worker does not use MAX_LOST_ATTEMPTS.
            delay_seconds = SAME_WORKER_RETRY_DELAY_SECONDS * 2**writer.lost_attempt_count
            writer.same_worker_retry_at = state.now + delay_seconds
            record_output_loss(
                writer, f"{attempt.task.name} could not fetch it from {writer.output_worker.name}."
            )
            state.discard_output(writer)
            affected_tasks.append(writer)
    for task in affected_tasks:
        task.lost_attempt_count += 1
    most_lost_task = max(affected_tasks, key=lambda task: task.lost_attempt_count)
    if most_lost_task.lost_attempt_count >= MAX_LOST_ATTEMPTS:
        advice = _ADVICE_BY_KIND.get(failure.kind, "")
        message = (
            f"Task {most_lost_task.name} reached the limit of {MAX_LOST_ATTEMPTS} lost attempts. "
            f"{failure.message} {advice}"
        ).strip()
        abort_job(state, job, Failure(kind=failure.kind, message=message), attempt.id)


def _record_failed_worker(task: TaskState, worker_id: str) -> None:
    if worker_id not in task.failed_worker_ids:
        task.failed_worker_ids += (worker_id,)


def _finish_stage(state: SchedulerState, stage: StageState) -> None:
    if not stage.record.ended_at:
        stage.record.ended_at = state.now
        stage.record.partition_bytes[:] = stage.metrics.compute_partition_bytes()
        if stage.output_shuffle is not None and stage.output_shuffle.is_one_to_one:
            results = (task.result for task in stage.tasks if task.result)
            stage.record.partition_bytes[:] = [result.shuffle_bytes for result in results]
        state.jobs_to_save[stage.job] = state.jobs_to_advance[stage.job] = None
    if stage.loop_id is not None and not stage.metrics.counters[stage.plan.repeat.while_counter]:
        end_loop(state, stage)


def _check_job_limits(stage: StageState, success: Success) -> Failure | None:
    """Return a failure if `success` took the job's totals over a limit, or else None."""
    job = stage.job
    if stage.metrics.result_bytes > MAX_STAGE_RESULT_BYTES:
        message = (
            f"The results of stage {stage.plan.name} exceed "
            f"{format_size(MAX_STAGE_RESULT_BYTES)}. Use shorter keys or fewer reducers."
        )
        return Failure(kind=Failure.USER_CODE, message=message)
    if len(job.counters) > counters.MAX_COUNTERS and (
        len(job.counters.keys() - counters.BUILT_IN) > counters.MAX_COUNTERS
    ):
        message = (
            f"The job has more than {counters.MAX_COUNTERS} counters. "
            "To count many distinct values, emit them as keys."
        )
        return Failure(kind=Failure.USER_CODE, message=message)
    for name in success.counters:
        if job.counters[name] not in _COUNTER_RANGE:
            message = f"Counter {name!r} no longer fits in 64 bits. Count in larger units."
            return Failure(kind=Failure.USER_CODE, message=message)
    if job.counters[counters.SKIPPED_RECORDS] and (
        stage.is_done or counters.SKIPPED_RECORDS in success.counters
    ):
        return _check_skip_limit(job)
    return None


def _check_skip_limit(job: JobState) -> Failure | None:
    skip_limit = job.definition.spec.payload.skip
    skipped_count = job.counters[counters.SKIPPED_RECORDS]
    if skip_limit.percent:
        map_stages = [
            stage for stage in job.stages if None in stage.inputs and not stage.plan.result
        ]
        input_count = sum(
            stage.metrics.counters[counters.MAP_INPUT_RECORDS] for stage in map_stages
        )
        if (
            not all(stage.is_done for stage in map_stages)
            or 100 * skipped_count <= skip_limit.percent * input_count
        ):
            return None
        allowed = f"{skip_limit.percent:g}% of {input_count:,}"
    elif skip_limit.records and skipped_count > skip_limit.records:
        allowed = f"{skip_limit.records:,}"
    else:
        return None
    message = (
        f"{skipped_count:,} records were bad, and {get_skip_option(skip_limit)} allows {allowed}. "
        "Allow more, or run without it to see the first error."
    )
    return Failure(kind=Failure.BAD_INPUT, message=message)
