"""Task placement: weighted fair scheduling, delay scheduling and speculative execution."""

from itertools import chain, islice
from operator import attrgetter

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.assignments import start_attempt
from tidemill_coordinator.scheduler.job_state import AttemptState, JobState, StageState, TaskState
from tidemill_coordinator.scheduler.poison_tasks import should_defer_suspect
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import WorkerState

_BY_VIRTUAL_TIME = attrgetter("virtual_seconds")


def update_runnable_jobs(state: SchedulerState, job: JobState) -> None:
    if not any(stage.queue for stage in job.runnable_stages):
        state.runnable_jobs.pop(job, None)
    elif job not in state.runnable_jobs:
        # A job accumulates no credit while it has no runnable task.
        job.virtual_seconds = max(job.virtual_seconds, state.virtual_seconds)
        state.runnable_jobs[job] = None


def fill_slots(state: SchedulerState) -> None:
    pool = state.workers
    while pool.free and state.runnable_jobs:
        worker = next(iter(pool.free))
        if task := _choose_task(state, worker):
            start_attempt(state, task, worker)
            update_runnable_jobs(state, task.stage.job)
        else:
            pool.mark_unmatched(worker)


def start_speculative_attempts(state: SchedulerState) -> None:
    """Start a speculative attempt for each straggler, on slots that no pending task can use."""
    pool = state.workers
    if not (pool.free or pool.unmatched_workers):
        return
    for attempt in [
        candidate for candidate in state.running.values() if _is_straggler(state, candidate)
    ]:
        task = attempt.task
        for worker in chain(pool.free, pool.unmatched_workers):
            if worker is not attempt.worker and worker.id not in task.failed_worker_ids:
                attempt.has_speculative_copy = True
                start_attempt(state, task, worker, is_speculative=True)
                break
    # An unmatched worker that took a speculative attempt is back in the free list.
    fill_slots(state)


def _choose_task(state: SchedulerState, worker: WorkerState) -> TaskState | None:
    jobs = sorted(state.runnable_jobs, key=_BY_VIRTUAL_TIME)
    min_virtual_seconds = jobs[0].virtual_seconds
    state.virtual_seconds = max(state.virtual_seconds, min_virtual_seconds)
    previous_job = state.jobs.get(worker.last_job_id)
    if (
        previous_job in state.runnable_jobs
        and previous_job.virtual_seconds
        <= min_virtual_seconds + config.FAIR_SHARE_TOLERANCE_SECONDS
    ):
        jobs.insert(0, previous_job)
    for job in jobs:
        for stage in job.runnable_stages:
            if task := choose_task_in_stage(state, stage, worker):
                return task
    return None


def choose_task_in_stage(
    state: SchedulerState, stage: StageState, worker: WorkerState, *, is_slot_free: bool = True
) -> TaskState | None:
    queue = stage.queue
    for host in worker.hosts:
        for task in islice(queue.by_host.get(host, ()), config.QUEUE_LOOKAHEAD):
            if not _should_avoid_worker(state, task, worker):
                stage.locality_wait_started_at.pop(worker.id, None)
                return task
    for task in islice(queue.tasks, config.QUEUE_LOOKAHEAD):
        if _should_avoid_worker(state, task, worker):
            continue
        if not any(host in state.workers.usable_by_host for host in task.preferred_hosts):
            return task
        if not is_slot_free:
            continue
        waited_seconds = state.now - stage.locality_wait_started_at.setdefault(worker.id, state.now)
        if waited_seconds >= config.LOCALITY_WAIT_SECONDS or task.failed_worker_ids:
            return task
    return None


def _should_avoid_worker(state: SchedulerState, task: TaskState, worker: WorkerState) -> bool:
    """Whether an earlier failure of `task` is a reason not to start it on `worker` now."""
    if task.crashes and should_defer_suspect(state, task, worker):
        return True
    return (
        worker.id in task.failed_worker_ids
        and state.now < task.same_worker_retry_at
        and state.workers.has_usable_except(task.failed_worker_ids)
    )


def _is_straggler(state: SchedulerState, attempt: AttemptState) -> bool:
    task, stage = attempt.task, attempt.task.stage
    elapsed_seconds = state.now - attempt.record.status.started_at
    if (
        elapsed_seconds < config.MIN_SPECULATION_SECONDS
        or attempt.has_speculative_copy
        or len(task.running) > 1
        or attempt in attempt.worker.queued
        or task.crashes
        or not attempt.worker.is_connected
        or not stage.is_ready
        or not stage.metrics.timed_task_count
        or stage.job.definition.spec.no_backups
    ):
        return False
    expected_seconds = stage.metrics.estimate_seconds(task.input_bytes)
    fraction_done = attempt.fraction_done
    # Output is written after the input is consumed, so a fraction of 1 does not mean nearly done.
    is_nearly_done = (
        0 < fraction_done < 1
        and elapsed_seconds * (1 - fraction_done) / fraction_done < expected_seconds
    )
    return elapsed_seconds > config.SPECULATION_MULTIPLIER * expected_seconds and not is_nearly_done
