"""Builds a job's Gantt chart: assigns attempts to lanes per worker and merges short ones.

The number of spans depends on the chart's resolution, not on the number of attempts.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidemill_coordinator.web.serializers import Json
from tidemill_proto.cluster_pb2 import AttemptStatus

# Total over all workers. Beyond it, concurrent attempts share lanes.
MAX_LANES = 128
# Attempts and gaps shorter than the job's duration / resolution are merged. Resolutions are tried
# in order until there are at most TARGET_SPAN_COUNT spans.
RESOLUTIONS = (300, 100, 30, 8)
TARGET_SPAN_COUNT = 1200


class TimelineAttempt(NamedTuple):
    id: str
    stage: int
    task: int
    number: int
    worker_id: str
    state: int
    backup: bool
    started_at: float
    # Zero while the attempt is running.
    ended_at: float


@dataclass(slots=True)
class _Span:
    first: TimelineAttempt
    lane: int
    end: float
    is_short: bool
    attempt_count: int = 1


def make_timeline(attempts: Sequence[TimelineAttempt], start: float, end: float) -> Json:
    """Return the timeline of `attempts` (sorted by start), with times relative to `start`."""
    seconds = max(end - start, 0.001)
    attempts_by_worker: defaultdict[str, list[TimelineAttempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.state not in (AttemptStatus.QUEUED, AttemptStatus.REVOKED):
            attempts_by_worker[attempt.worker_id].append(attempt)
    max_lanes = max(MAX_LANES // max(len(attempts_by_worker), 1), 1)
    lanes_by_worker = {
        worker_id: _assign_lanes(worker_attempts, end, max_lanes)
        for worker_id, worker_attempts in attempts_by_worker.items()
    }
    lane_counts = {worker_id: max(lanes) + 1 for worker_id, lanes in lanes_by_worker.items()}
    for resolution in RESOLUTIONS:
        spans_by_worker = {
            worker_id: _merge_short_attempts(
                worker_attempts, lanes_by_worker[worker_id], end, seconds / resolution
            )
            for worker_id, worker_attempts in attempts_by_worker.items()
        }
        if sum(map(len, spans_by_worker.values())) <= TARGET_SPAN_COUNT:
            break
    workers = []
    for worker_id, spans in spans_by_worker.items():
        # Later spans are drawn on top, so failures and speculative attempts come last.
        spans.sort(key=lambda span: (span.first.state > AttemptStatus.SUCCEEDED, span.first.backup))
        serialized_spans = [_serialize_span(span, start) for span in spans]
        workers.append(
            {"id": worker_id, "lanes": lane_counts[worker_id], "spans": serialized_spans}
        )
    started_count = sum(map(len, attempts_by_worker.values()))
    return {"seconds": seconds, "attempts": started_count, "workers": workers}


def _assign_lanes(attempts: Sequence[TimelineAttempt], end: float, max_lanes: int) -> list[int]:
    lanes = []
    free_times: list[tuple[float, int]] = []
    for attempt in attempts:
        end_time = attempt.ended_at or end
        if free_times and free_times[0][0] <= attempt.started_at:
            lane = free_times[0][1]
            heapq.heapreplace(free_times, (end_time, lane))
        else:
            lane = len(free_times)
            heapq.heappush(free_times, (end_time, lane))
        lanes.append(lane % max_lanes)
    return lanes


def _merge_short_attempts(
    attempts: Sequence[TimelineAttempt], lanes: Sequence[int], end: float, threshold_seconds: float
) -> list[_Span]:
    spans = []
    last_span_by_style: dict[tuple[int, int, int, bool], _Span] = {}
    for attempt, lane in zip(attempts, lanes, strict=True):
        end_time = attempt.ended_at or end
        style = lane, attempt.stage, attempt.state, attempt.backup
        span = last_span_by_style.get(style)
        is_short = end_time - attempt.started_at < threshold_seconds
        max_gap_seconds = threshold_seconds if span and span.is_short and is_short else 0
        if span and attempt.started_at - span.end < max_gap_seconds:
            span.end = max(span.end, end_time)
            span.attempt_count += 1
        else:
            last_span_by_style[style] = span = _Span(attempt, lane, end_time, is_short)
            spans.append(span)
    return spans


def _serialize_span(span: _Span, start: float) -> Json:
    first = span.first
    return {
        "lane": span.lane,
        "start": round(first.started_at - start, 4),
        "end": round(span.end - start, 4),
        "stage": first.stage,
        "state": AttemptStatus.State.Name(first.state).lower(),
        "backup": first.backup,
        "attempts": span.attempt_count,
        "first": {"id": first.id, "task": first.task, "number": first.number},
    }
