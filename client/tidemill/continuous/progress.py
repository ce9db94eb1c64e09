"""Computes the progress record of a continuous job from its batches."""

import time
from collections import deque

from tidemill_core.counters import MAP_INPUT_RECORDS
from tidemill_proto.continuous_pb2 import Checkpoint, StreamProgress

RATE_WINDOW_SECONDS = 60


class ProgressTracker:
    def __init__(self, checkpoint: Checkpoint, backlog_unit: str) -> None:
        self.backlog = 0
        self._backlog_unit = backlog_unit
        self._checkpoint = checkpoint
        self._initial_counters = dict(checkpoint.counters)
        self._started_at = time.monotonic()
        # The commit time and the input record count of each recent batch.
        self._recent_batches: deque[tuple[float, int]] = deque()
        self._batch_records = 0
        self._batch_seconds = 0.0
        self._committed_at = 0.0

    def add_batch(self, checkpoint: Checkpoint, seconds: float, backlog: int) -> None:
        previous_count = self._checkpoint.counters.get(MAP_INPUT_RECORDS, 0)
        self._batch_records = checkpoint.counters.get(MAP_INPUT_RECORDS, 0) - previous_count
        self._recent_batches.append((time.monotonic(), self._batch_records))
        self._checkpoint, self._batch_seconds, self.backlog = checkpoint, seconds, backlog
        self._committed_at = time.time()

    def get_progress(self) -> StreamProgress:
        checkpoint, batches, now = self._checkpoint, self._recent_batches, time.monotonic()
        while batches and batches[0][0] < now - RATE_WINDOW_SECONDS:
            batches.popleft()
        window_seconds = min(now - self._started_at, RATE_WINDOW_SECONDS)
        record_count = sum(count for _, count in batches)
        return StreamProgress(
            batch_count=checkpoint.batch_count,
            total_counters=checkpoint.counters,
            job_counters={
                name: total - self._initial_counters.get(name, 0)
                for name, total in checkpoint.counters.items()
            },
            watermark=checkpoint.watermark if checkpoint.HasField("watermark") else None,
            backlog=self.backlog,
            backlog_unit=self._backlog_unit,
            batch_records=self._batch_records,
            batch_seconds=self._batch_seconds,
            records_per_second=record_count and record_count / window_seconds,
            committed_at=self._committed_at,
            state_file_count=len(checkpoint.state_files),
            state_bytes=sum(file.size for file in checkpoint.state_files),
        )
