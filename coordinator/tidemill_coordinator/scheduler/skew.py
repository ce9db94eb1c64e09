"""Finds a stage's heavy keys, its skewed partition and its straggler, also while they run."""

from collections import Counter
from typing import NamedTuple

from tidemill_coordinator.scheduler.config import MIN_SPECULATION_SECONDS
from tidemill_coordinator.scheduler.job_state import StageState, TaskState
from tidemill_coordinator.scheduler.stage_metrics import SlowAttempt
from tidemill_coordinator.scheduler.stage_progress import count_input_records, list_oldest_attempts
from tidemill_core import counters
from tidemill_core.sizes import MB

# A task is an outlier if its bytes or seconds are this multiple of the other tasks' mean.
OUTLIER_RATIO = 3
MIN_SKEW_BYTES = 1 * MB
MIN_SKEW_RECORDS = 10_000


class RankedKey(NamedTuple):
    key: str
    records: int
    # The task that has the most of them.
    task: TaskState


class Skew(NamedTuple):
    task: TaskState
    # The mean size of the other partitions, if this one is an outlier in bytes.
    others_mean_bytes: float | None
    # The keys that explain it, heaviest first.
    keys: list[RankedKey]


def rank_keys(stage: StageState) -> list[RankedKey]:
    """Return the heavy keys of `stage`, heaviest first. Slices of one key are added up."""
    totals: Counter[str] = Counter()
    task_indexes: dict[str, int] = {}
    for (key, task_index), records in stage.metrics.records_by_task_key.most_common():
        totals[key] += records
        task_indexes.setdefault(key, task_index)
    return [
        RankedKey(key, records, stage.tasks[task_indexes[key]])
        for key, records in totals.most_common()
    ]


def get_partition_index(task: TaskState) -> int:
    """Return the index of `task` among those of its stage that read a shuffle."""
    stage = task.stage
    return task.index - sum(map(len, stage.splits[: task.input_index]))


def find_skew(stage: StageState) -> Skew | None:
    metrics, partition_count = stage.metrics, len(stage.tasks)
    if partition_count < 2 or not any(stage.inputs):
        return None
    keys = rank_keys(stage)
    record_count = count_input_records(stage)
    if stage.is_done:
        record_count = metrics.counters[counters.REDUCE_INPUT_RECORDS]
    fair_share = record_count / partition_count
    has_hot_key = keys and fair_share and keys[0].records > max(MIN_SKEW_RECORDS, fair_share)
    task = keys[0].task if has_hot_key else stage.tasks[metrics.largest_task_index]
    others_mean = (metrics.bytes_to_fetch - task.input_bytes) / (partition_count - 1)
    is_large = task.input_bytes >= max(MIN_SKEW_BYTES, OUTLIER_RATIO * others_mean)
    if not (has_hot_key or is_large):
        return None
    # A running reducer may not have reached the key that makes its partition large.
    min_records = 0 if task.result else fair_share / 2
    keys = [key for key in keys if key.task is task and key.records >= min_records]
    return Skew(task, others_mean if is_large else None, keys)


def find_running_straggler(stage: StageState, now: float) -> SlowAttempt | None:
    """Return the oldest attempt of `stage`, if it is an outlier among mostly finished tasks."""
    metrics, attempts = stage.metrics, list_oldest_attempts(stage)
    if not 0 < len({attempt.task for attempt in attempts}) <= metrics.timed_task_count:
        return None
    attempt = min(attempts, key=lambda attempt: attempt.record.status.started_at)
    status = attempt.record.status
    seconds = now - status.started_at
    if not is_outlier(seconds, metrics.total_seconds / metrics.timed_task_count):
        return None
    key = attempt.progress.place.key if attempt.progress else ""
    return SlowAttempt(f"{status.task_name} on worker {status.worker_id}", seconds, key)


def is_outlier(seconds: float, others_mean_seconds: float) -> bool:
    return seconds >= max(MIN_SPECULATION_SECONDS, OUTLIER_RATIO * others_mean_seconds)
