"""A sampling profiler for user code, driven by SIGALRM."""

import heapq
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType

from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_worker.task.stacks import get_profile_line, iter_frames, skip_signal_handlers

INTERVAL_SECONDS = 0.003
# The profile of a running attempt is part of each heartbeat.
MAX_REPORTED_LINES = 30


class Profiler:
    """Counts seconds by line of `user_files`. Create it on the main thread."""

    def __init__(self, user_files: Collection[str]) -> None:
        self.seconds_by_line: dict[str, float] = defaultdict(float)
        self._is_user_file = user_files.__contains__
        self._thread_id = threading.get_ident()
        # Zero unless it is sampling.
        self._sampled_at = 0.0

    @contextmanager
    def sample_task(self) -> Iterator[None]:
        self._sampled_at = time.perf_counter()
        previous_handler = signal.signal(signal.SIGALRM, self._record_sample)
        signal.setitimer(signal.ITIMER_REAL, INTERVAL_SECONDS, INTERVAL_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous_handler)
            self._sampled_at = 0.0

    @FrameAnnotation(is_signal_handler=True)
    def _record_sample(self, signal_number: int, frame: FrameType | None) -> None:
        # A long C call delays the signal handler, so weight each sample by its elapsed time.
        previous, self._sampled_at = self._sampled_at, (now := time.perf_counter())
        self.seconds_by_line[self._get_line(frame)] += now - previous

    def _get_line(self, frame: FrameType | None) -> str:
        return get_profile_line(iter_frames(frame), self._is_user_file)

    def get_slowest_lines(self) -> dict[str, float]:
        """Return the profile so far, including a C call that has not returned. Thread-safe."""
        seconds_by_line = defaultdict(float, self.seconds_by_line)
        if sampled_at := self._sampled_at:
            frame = skip_signal_handlers(sys._current_frames()[self._thread_id])
            seconds_by_line[self._get_line(frame)] += time.perf_counter() - sampled_at
        entries = seconds_by_line.items()
        return dict(heapq.nlargest(MAX_REPORTED_LINES, entries, key=lambda entry: entry[1]))
