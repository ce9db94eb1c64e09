"""Sends assignments ahead to busy workers, and revokes those that could start sooner elsewhere.

A queued attempt starts as soon as a slot of its worker is free, with no round trip, and fetches its
input before that. Only the worker knows whether it has started, so a revocation needs its reply.
"""

from itertools import islice

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.assignments import start_attempt
from tidemill_coordinator.scheduler.job_state import AttemptState, JobState, StageState, TaskState
from tidemill_coordinator.scheduler.placement import choose_task_in_stage, update_runnable_jobs
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_proto.cluster_pb2 import CoordinatorMessage


def update_queues(state: SchedulerState) -> None:
    """Revoke or queue attempts. Call after `fill_slots`."""
    pool = state.workers
    if state.revocable_attempts:
        # All revocable attempts are of one job, and must not delay another.
        job = next(iter(state.revocable_attempts)).task.stage.job
        if len(state.runnable_jobs) > (job in state.runnable_jobs):
            for attempt in list(state.revocable_attempts):
                _request_revocation(state, attempt)
    if idle_worker_count := len(pool.free) + len(pool.unmatched_workers):
        while state.revocable_attempts and len(state.revoking_attempts) < idle_worker_count:
            # The newest is the least likely to have started.
            _request_revocation(state, next(reversed(state.revocable_attempts)))
    elif len(state.runnable_jobs) == 1:
        [job] = state.runnable_jobs
        for worker in list(pool.changed_workers):
            _fill_queue(state, job, worker)
    pool.changed_workers.clear()


def revoke_queue(state: SchedulerState, worker: WorkerState) -> None:
    for attempt in worker.queued:
        if attempt in state.revocable_attempts:
            _request_revocation(state, attempt)


def _request_revocation(state: SchedulerState, attempt: AttemptState) -> None:
    del state.revocable_attempts[attempt]
    state.revoking_attempts.add(attempt)
    state.send_message(attempt.worker.id, CoordinatorMessage(revoke=attempt.id))


def _fill_queue(state: SchedulerState, job: JobState, worker: WorkerState) -> None:
    # A slot that another job frees must be available to that job's next stage.
    if state.workers.usable.get(worker.id) is not worker or any(
        attempt.task.stage.job is not job
        for attempt in islice(worker.running.values(), worker.slots)
    ):
        return
    for stage in job.runnable_stages:
        if not stage.queue:
            continue
        for _ in range(_get_queue_limit(state, stage, worker) - len(worker.queued)):
            task = choose_task_in_stage(state, stage, worker, is_slot_free=False)
            if task is None or not _is_first_attempt(task):
                break
            start_attempt(state, task, worker)
        # The tasks of a later stage must not overtake those that wait for a free slot.
        if stage.queue:
            break
    update_runnable_jobs(state, job)


def _get_queue_limit(state: SchedulerState, stage: StageState, worker: WorkerState) -> int:
    attempts_per_slot = min(
        int(config.QUEUE_SECONDS / max(stage.metrics.recent_slot_seconds, 1e-6)),
        # Queues shrink towards the end of a stage, so that few attempts have to be revoked.
        len(stage.queue) // state.workers.slot_count + 1,
    )
    worker_share = config.MAX_QUEUED_ATTEMPTS * worker.slots // state.workers.slot_count
    limit = min(attempts_per_slot * worker.slots, worker_share)
    if any(stage.inputs):
        limit = max(limit, worker.slots)
    return min(limit, worker.queue_capacity)


def _is_first_attempt(task: TaskState) -> bool:
    return not (task.lost_attempt_count or task.stage.attempt_count_by_task.get(task.index))
