"""A stage's progress as users see it: what is done, what runs again and how long remains."""

import math
from itertools import islice
from typing import NamedTuple

from tidemill_coordinator.scheduler.job_state import AttemptState, JobState, StageState, TaskState
from tidemill_coordinator.scheduler.progress_samples import extrapolate_seconds_left
from tidemill_core import counters

# Only the oldest attempts are examined, so that a status of a large job stays cheap.
MAX_EXAMINED_ATTEMPTS = 100


class StageProgress(NamedTuple):
    tasks_done: int
    # The finished tasks whose output is lost and needed. They do not count as done.
    tasks_recomputing: int
    bytes_done: int


def measure_progress(stage: StageState, total_bytes: int) -> StageProgress:
    metrics = stage.metrics
    lost_count, bytes_done = 0, metrics.bytes_done
    if stage.output_shuffle and stage.job.is_computing:
        if stage.output_shuffle.has_pending_readers:
            lost_count = len(stage.recompute_tasks)
            bytes_done -= stage.recompute_tasks.input_bytes
        if stage.available_output_count < metrics.tasks_done:
            for task in {attempt.task for attempt in stage.running.values() if attempt.task.result}:
                lost_count += 1
                fraction = max(attempt.fraction_done for attempt in task.running)
                bytes_done -= task.input_bytes - int(task.input_bytes * fraction)
    # The records of a hot key may compress so well that their bytes understate the remaining work.
    if metrics.records_left and (record_count := count_input_records(stage)):
        share_left = min(metrics.records_left / record_count, 1.0)
        bytes_done = min(bytes_done, int(total_bytes * (1 - share_left)))
    return StageProgress(metrics.tasks_done - lost_count, lost_count, bytes_done)


def count_input_records(stage: StageState) -> int:
    """Return the number of records in the shuffles that `stage` reduces, or 0 if it is unknown."""
    if stage.static_shuffles:
        return 0
    return sum(
        count_input_records(writer)
        if writer.plan.is_merge
        else writer.metrics.counters[counters.SPILLED_RECORDS]
        for shuffle in set(stage.iter_input_shuffles())
        for writer in shuffle.writers
    )


def list_oldest_attempts(stage: StageState) -> list[AttemptState]:
    """Return the oldest attempts that have a slot."""
    oldest = islice(stage.running.values(), MAX_EXAMINED_ATTEMPTS)
    return [attempt for attempt in oldest if attempt not in attempt.worker.queued]


def estimate_seconds_left(stage: StageState, now: float) -> int | None:
    """Return the stage's remaining time, or None if the progress of its tasks does not tell."""
    seconds_by_task: dict[TaskState, float] = {}
    elapsed_by_task: dict[TaskState, float] = {}
    for attempt in list_oldest_attempts(stage):
        task = attempt.task
        elapsed_by_task.setdefault(task, now - attempt.record.status.started_at)
        if (seconds := _estimate_attempt(attempt, now)) is not None:
            seconds_by_task[task] = min(seconds, seconds_by_task.get(task, math.inf))
    if not seconds_by_task:
        return None

    metrics = stage.metrics
    if metrics.timed_task_count:
        sample = metrics.timed_task_count, metrics.total_input_bytes, metrics.total_seconds
    else:
        sample = (
            len(seconds_by_task),
            sum(task.input_bytes for task in seconds_by_task),
            sum(elapsed_by_task[task] + seconds for task, seconds in seconds_by_task.items()),
        )
    waiting_seconds = _estimate_waiting_tasks(stage, *sample)
    slot_count = len(stage.running) - stage.queued_count
    mean_seconds = sum(seconds_by_task.values()) / len(seconds_by_task)
    seconds = max(*seconds_by_task.values(), mean_seconds + waiting_seconds / slot_count)
    # A task with no estimate may well run as long again as it has so far.
    unknown_tasks = elapsed_by_task.keys() - seconds_by_task.keys()
    if any(elapsed_by_task[task] > seconds for task in unknown_tasks):
        return None
    return math.ceil(seconds)


def _estimate_attempt(attempt: AttemptState, now: float) -> float | None:
    seconds = extrapolate_seconds_left(attempt.progress_samples, now)
    metrics = attempt.task.stage.metrics
    if seconds is not None or not metrics.timed_task_count:
        return seconds
    # Finished tasks say nothing about one that has outlasted them, however large its input is.
    elapsed_seconds = now - attempt.record.status.started_at
    seconds = metrics.estimate_seconds(attempt.task.input_bytes) - elapsed_seconds
    return seconds if seconds > 0 and elapsed_seconds <= metrics.slowest_seconds else None


def _estimate_waiting_tasks(
    stage: StageState, sample_count: int, sample_bytes: int, sample_seconds: float
) -> float:
    """Return the slot seconds of the tasks with no slot, from those of a sample of tasks."""
    queues = {stage.pending_tasks, stage.queue}
    if sample_bytes:
        pending_share = sum(queue.input_bytes for queue in queues) / sample_bytes
    else:
        pending_share = sum(map(len, queues)) / sample_count
    return sample_seconds * (pending_share + stage.queued_count / sample_count)


def is_unreached_round(stage: StageState) -> bool:
    """Whether `stage` is a round of a loop that may stop before reaching it."""
    return stage.loop_id is not None and not stage.tasks


def find_loop_round(job: JobState) -> tuple[int, int]:
    """Return the current round and round limit of a loop that may stop early, or else zeros."""
    for stage in job.stages:
        if stage.loop_id is not None and stage.tasks and not stage.is_done:
            rounds = [other for other in job.stages if other.loop_id == stage.loop_id]
            # The final round has no `repeat` mark: it reduces in the stage that follows the loop.
            return rounds.index(stage) + 1, len(rounds) + 1
    return 0, 0
