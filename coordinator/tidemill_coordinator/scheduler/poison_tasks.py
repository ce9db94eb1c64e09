"""Detects a poison task, which crashes each worker that runs it, and fails its job.

A task is a suspect once a worker has crashed while running it. The crash may have had any cause, so
these rules also keep an unrelated task from collecting crashes.
"""

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.crash_positions import WorkerCrash
from tidemill_coordinator.scheduler.job_completion import abort_job
from tidemill_coordinator.scheduler.job_state import StageState, TaskState
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_proto.job_pb2 import Failure


def record_worker_crash(state: SchedulerState, worker: WorkerState) -> None:
    """Count the loss of `worker` against each task that it was running."""
    if worker.is_draining:
        return
    for attempt in worker.running.values():
        # An attempt that was assigned after the worker's last message may never have arrived.
        task = attempt.task
        has_arrived = attempt.record.status.started_at <= worker.last_heartbeat_at
        # Behind short attempts, whose reports are batched, a queued one may have started.
        may_have_started = (
            attempt not in worker.queued
            or task.stage.metrics.recent_slot_seconds <= config.QUEUE_SECONDS
        )
        if has_arrived and may_have_started:
            task.crashes += (WorkerCrash(worker.id, attempt.positions),)
            task.crash_retry_at = state.now + config.CRASH_RETRY_DELAY_SECONDS
            state.quarantine_ticks_by_suspect[task] = 0


def clear_worker_crash(state: SchedulerState, worker_id: str) -> None:
    """Undo `record_worker_crash`, because the same worker process has reconnected."""
    for task in state.quarantine_ticks_by_suspect:
        task.crashes = tuple(crash for crash in task.crashes if crash.worker_id != worker_id)


def restore_suspects(state: SchedulerState, stage: StageState) -> None:
    """Give the new tasks of `stage` the crashes that they had before it was reset."""
    workers = state.workers.by_id
    while stage.crashes_by_task:
        index, crashes = stage.crashes_by_task.popitem()
        if index < len(stage.tasks):
            task = stage.tasks[index]
            task.crashes = tuple(
                crash
                for crash in crashes
                if not (crash.worker_id in workers and workers[crash.worker_id].is_connected)
            )
            state.quarantine_ticks_by_suspect[task] = 0


def should_defer_suspect(state: SchedulerState, task: TaskState, worker: WorkerState) -> bool:
    """Whether `task`, which has `crashes`, must not start on `worker` now."""
    if _is_quarantined(state, task):
        return True
    # If w1 and w2 fail together, an immediate retry could go from w1 to w2 and count both. Suspects
    # of different jobs are separated, so that one job's poison task does not fail the other job.
    return len(state.workers.usable) > 1 and (
        state.now < task.crash_retry_at
        or any(
            other.task.crashes and other.task.stage.job is not task.stage.job
            for other in worker.running.values()
        )
    )


def check_suspects(state: SchedulerState) -> None:
    """Fail the job of each task that has been quarantined for QUARANTINE_TICKS. Call on a tick."""
    suspects = state.quarantine_ticks_by_suspect
    for task, tick_count in list(suspects.items()):
        stage = task.stage
        is_current = stage.job.is_running and task in stage.tasks[task.index : task.index + 1]
        if not (is_current and task.crashes):
            del suspects[task]
        elif not (
            state.workers.usable and task in stage.queue.tasks and _is_quarantined(state, task)
        ):
            suspects[task] = 0
        elif tick_count + 1 < config.QUARANTINE_TICKS:
            suspects[task] += 1
        else:
            abort_job(state, stage.job, _make_failure(task))


def _is_quarantined(state: SchedulerState, task: TaskState) -> bool:
    is_last_worker = len(state.workers.usable) <= 1
    limit = config.MAX_CRASHES_FOR_LAST_WORKER if is_last_worker else config.MAX_WORKER_CRASHES
    return len(_list_crashed_workers(task)) >= limit


def _list_crashed_workers(task: TaskState) -> list[str]:
    """Return the ids of the workers that crashed at the position of the latest crash of `task`."""
    return [crash.worker_id for crash in task.crashes if crash.overlaps(task.crashes[-1])]


def _make_failure(task: TaskState) -> Failure:
    worker_ids = _list_crashed_workers(task)
    message = (
        f"Task {task.name} was not retried, because {len(worker_ids)} workers were lost while "
        f"running it ({', '.join(worker_ids)}). It may be terminating them: see their logs. Under "
        "systemd or Kubernetes, one task that runs out of memory can terminate the whole worker."
    )
    return Failure(kind=Failure.WORKER_LOST, message=message)
