"""Rebuilds an unfinished job from its records in the journal."""

from collections.abc import Iterable
from copy import deepcopy

from tidemill_coordinator.scheduler.assignments import record_attempt_start
from tidemill_coordinator.scheduler.caches import register_job
from tidemill_coordinator.scheduler.config import RECONNECT_TIMEOUT_TICKS
from tidemill_coordinator.scheduler.dag import create_tasks, drop_converged_rounds
from tidemill_coordinator.scheduler.events import JobRecovered
from tidemill_coordinator.scheduler.job_completion import abort_job, enter_phase
from tidemill_coordinator.scheduler.job_state import AttemptState, JobState, TaskState
from tidemill_coordinator.scheduler.part_rewrites import add_rewrite_stage
from tidemill_coordinator.scheduler.retry_causes import record_attempt_error
from tidemill_coordinator.scheduler.stage_metrics import add_profile
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.streams import cancel_recovered_attempts
from tidemill_coordinator.scheduler.transitions import record_failure
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_core.version import find_version_mismatch
from tidemill_proto import partition_sizes
from tidemill_proto.cluster_pb2 import AttemptStatus
from tidemill_proto.job_pb2 import Failure, Success
from tidemill_proto.journal_pb2 import AttemptRecord, JobRecord


def recover_job(state: SchedulerState, recovered: JobRecovered) -> None:
    job, record = JobState(recovered.definition), recovered.record
    state.add_job(job)
    register_job(state, job)
    job.failure = record.failure if record.HasField("failure") else None
    job.failed_attempt_id = record.failed_attempt_id
    job.is_aborted, job.notes = record.is_aborted, list(record.notes)
    if job.stream is None:
        _restore_stages(state, job, recovered)
    else:
        cancel_recovered_attempts(state, recovered.attempts)
    code = job.definition.spec.payload.code
    if record.phase != JobRecord.RUNNING:
        # Any version can commit or abort files. A task of a later phase checks versions itself.
        enter_phase(state, job, record.phase)
    elif mismatch := find_version_mismatch(code.python_version, code.tidemill_version):
        product, submitted, current = mismatch
        message = (
            f"The job was submitted with {product} {submitted}, and the cluster now has "
            f"{current}. Resubmit it with {product} {current}."
        )
        abort_job(state, job, Failure(kind=Failure.ENVIRONMENT, message=message, permanent=True))


def _restore_stages(state: SchedulerState, job: JobState, recovered: JobRecovered) -> None:
    record = recovered.record
    for shuffle, partition_count in zip(job.shuffles, record.partitions, strict=True):
        shuffle.partition_count = partition_count
    planned_count = len(job.stages)
    for stage, stage_record in zip(job.stages, record.stages[:planned_count], strict=True):
        stage.begin_epoch(deepcopy(stage_record))
    drop_converged_rounds(job)
    for stage in job.stages:
        create_tasks(stage)
    for sums in recovered.partition_sums:
        stage = job.stages[sums.stage]
        if sums.epoch == stage.record.epoch and not stage.record.ended_at:
            stage.metrics.packed_partition_sizes = partition_sizes.to_vector(sums.sizes)

    attempts = list(recovered.attempts)
    _replay_attempts(
        state, job, (attempt for attempt in attempts if attempt.status.stage < planned_count)
    )
    # The rewrite stage's tasks are computed from the results that were just replayed.
    if len(record.stages) > planned_count and add_rewrite_stage(state, job):
        job.stages[-1].begin_epoch(deepcopy(record.stages[-1]))
        create_tasks(job.stages[-1])
        _replay_attempts(
            state, job, (attempt for attempt in attempts if attempt.status.stage == planned_count)
        )


def _replay_attempts(
    state: SchedulerState, job: JobState, attempts: Iterable[AttemptRecord]
) -> None:
    for attempt in attempts:
        stage = job.stages[attempt.status.stage]
        record_attempt_start(stage, attempt)
        add_profile(job.discarded_profile, attempt.profile)
        if attempt.epoch == stage.record.epoch:
            stage.record.started_at = stage.record.started_at or attempt.status.started_at
            _replay_attempt(state, stage.tasks[attempt.status.task], attempt)


def _replay_attempt(state: SchedulerState, task: TaskState, record: AttemptRecord) -> None:
    status = record.status
    match status.state:
        case AttemptStatus.RUNNING:
            worker = _get_or_add_reconnecting_worker(state, status.worker_id)
            state.add_attempt(AttemptState(status.id, task, worker, deepcopy(record)))
            if task.output_worker is not None:
                # The task is running again because that map output was lost.
                state.set_output_worker(task, None)
        case AttemptStatus.SUCCEEDED:
            state.set_result(task, record, Success.FromString(record.success))
            task.failed_worker_ids = ()
            if task.stage.output_shuffle is not None:
                state.set_output_worker(
                    task, _get_or_add_reconnecting_worker(state, status.worker_id)
                )
        case AttemptStatus.FAILED:
            record_failure(task, status)
    if status.HasField("failure"):
        record_attempt_error(task, status)


def _get_or_add_reconnecting_worker(state: SchedulerState, worker_id: str) -> WorkerState:
    if worker_id not in state.workers.by_id:
        state.workers.add(
            WorkerState(worker_id, deadline_tick=state.tick_count + RECONNECT_TIMEOUT_TICKS)
        )
    return state.workers.by_id[worker_id]
