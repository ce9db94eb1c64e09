"""A stage's aggregate metrics, updated incrementally so that no query scans its tasks."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill_proto import partition_sizes
from tidemill_proto.cluster_pb2 import AttemptStatus, ReuseStatus
from tidemill_proto.job_pb2 import HeavyKey, Success, TaskReuse, Vectorization

# A ranking is truncated to this many entries when it has twice as many.
MAX_RANKING_ENTRIES = 200
MAX_PROFILE_LINES = 100


class SlowAttempt(NamedTuple):
    name: str
    seconds: float
    # The key that it is reducing, if any.
    key: str


@dataclass(slots=True)
class StageMetrics:
    tasks_done: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    shuffle_bytes: int = 0
    result_bytes: int = 0
    # The element-wise sum over the stage's tasks, in the encoding of `partition_sizes`.
    packed_partition_sizes: int = 0

    bytes_done: int = 0
    bytes_to_fetch: int = 0
    bytes_fetched: int = 0
    largest_task_index: int = 0
    # The records that the running reducers have yet to consume.
    records_left: int = 0
    # By key and task index. Running attempts report them too.
    records_by_task_key: Counter[tuple[str, int]] = field(default_factory=Counter)
    # The straggler that was running when the job failed or was killed.
    cancelled_straggler: SlowAttempt | None = None

    # A moving average of the time in a slot, as workers measure it. Infinite before any report.
    recent_slot_seconds: float = math.inf

    # These describe each task's first success.
    total_seconds: float = 0.0
    total_input_bytes: int = 0
    slowest_seconds: float = 0.0
    slowest_attempt: str = ""
    speculative_win_count: int = 0
    spill_count: int = 0
    fetch_request_count: int = 0
    fetched_run_count: int = 0
    input_record_count: int = 0
    output_record_count: int = 0
    seconds_by_line: dict[str, float] = field(default_factory=dict)
    vectorization_by_function: dict[str, Vectorization] = field(default_factory=dict)
    reuse: ReuseStatus = field(default_factory=ReuseStatus)
    memo_bytes: int = 0

    @property
    def timed_task_count(self) -> int:
        """Omits reused tasks, beside which any task that runs would seem to be a straggler."""
        return self.tasks_done - self.reuse.reused_splits

    def add_first_success(self, status: AttemptStatus, success: Success, input_bytes: int) -> None:
        self.tasks_done += 1
        seconds = max(0.0, status.ended_at - status.started_at)
        if success.HasField("reuse"):
            self._add_reuse(success.reuse, input_bytes)
        if not success.reuse.is_reused:
            self.total_seconds += seconds
            self.total_input_bytes += input_bytes
        self.speculative_win_count += status.backup
        self.spill_count += success.spills
        self.fetch_request_count += success.fetch_requests
        self.fetched_run_count += success.fetched_runs
        self.input_record_count += success.input_records
        self.output_record_count += success.output_records
        if seconds > self.slowest_seconds:
            self.slowest_seconds = seconds
            self.slowest_attempt = f"{status.task_name} on worker {status.worker_id}"
        add_vectorization(self.vectorization_by_function, success.vectorization[:])
        if heavy_keys := success.heavy_keys[:]:
            self.add_heavy_keys(status.task, heavy_keys)
        if profile := success.profile:
            add_profile(self.seconds_by_line, profile)

    def _add_reuse(self, reuse: TaskReuse, input_bytes: int) -> None:
        self.memo_bytes += reuse.memo_bytes
        self.reuse.splits += 1
        self.reuse.input_bytes += input_bytes
        if reuse.is_reused:
            self.reuse.reused_splits += 1
            self.reuse.reused_input_bytes += input_bytes
        else:
            self.reuse.miss_reasons[reuse.miss_reason] += 1
        if reuse.save_error:
            self.reuse.save_errors[reuse.save_error] += 1

    def add_heavy_keys(self, task_index: int, heavy_keys: Iterable[HeavyKey]) -> None:
        """Record a task's heavy keys. It is idempotent, as every heartbeat repeats them."""
        ranking = self.records_by_task_key
        for heavy_key in heavy_keys:
            entry = heavy_key.key, task_index
            ranking[entry] = max(ranking[entry], heavy_key.records)
        if len(ranking) > 2 * MAX_RANKING_ENTRIES:
            self.records_by_task_key = Counter(dict(ranking.most_common(MAX_RANKING_ENTRIES)))

    def add_slot_seconds(self, seconds: float) -> None:
        previous = self.recent_slot_seconds
        self.recent_slot_seconds = seconds if previous == math.inf else (previous + seconds) / 2

    def compute_partition_bytes(self) -> list[int]:
        """Return the size of each partition, and clear `packed_partition_sizes`.

        The sums are those of each task's first success, so they are scaled to the current total.
        """
        sums, self.packed_partition_sizes = (
            partition_sizes.unpack_sizes(self.packed_partition_sizes),
            0,
        )
        total_bytes = sum(sums) or 1
        return [size * self.shuffle_bytes // total_bytes for size in sums]

    def estimate_seconds(self, input_bytes: int) -> float:
        """Return the expected duration of a task of `input_bytes`. Requires `tasks_done > 0`."""
        task_count = max(self.timed_task_count, 1)
        mean_size = self.total_input_bytes / task_count
        return (
            self.total_seconds
            / task_count
            * max(1.0, input_bytes / mean_size if mean_size else 1.0)
        )


def add_vectorization(totals: dict[str, Vectorization], reports: Iterable[Vectorization]) -> None:
    for report in reports:
        total = totals.setdefault(report.function, Vectorization(function=report.function))
        total.input_records += report.input_records
        total.vectorized_records += report.vectorized_records
        total.reason = total.reason or report.reason


def sum_vectorization(metrics: Iterable[StageMetrics]) -> list[Vectorization]:
    """Return totals by function, omitting functions with too few records to be considered."""
    totals: dict[str, Vectorization] = {}
    for each in metrics:
        add_vectorization(totals, each.vectorization_by_function.values())
    return [total for total in totals.values() if total.vectorized_records or total.reason]


def add_profile(seconds_by_line: dict[str, float], profile: Mapping[str, float]) -> None:
    for line, seconds in sorted(profile.items()):
        _add_to_ranking(seconds_by_line, line, seconds)


def merge_profiles(profiles: Iterable[Mapping[str, float]]) -> dict[str, float]:
    merged: dict[str, float] = {}
    for profile in profiles:
        add_profile(merged, profile)
    return dict(get_top_entries(merged, MAX_PROFILE_LINES))


def get_top_entries(ranking: dict[str, float], count: int) -> list[tuple[str, float]]:
    return sorted(ranking.items(), key=lambda entry: -entry[1])[:count]


def _add_to_ranking(ranking: dict[str, float], name: str, amount: float) -> None:
    ranking[name] = ranking.get(name, 0) + amount
    if len(ranking) > 2 * MAX_RANKING_ENTRIES:
        top_entries = get_top_entries(ranking, MAX_RANKING_ENTRIES)
        ranking.clear()
        ranking.update(top_entries)
