"""Progress reporting on stderr: progress bars on a terminal, and plain lines otherwise."""

import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from tidemill.display.messages import print_message
from tidemill.display.stream_progress import format_stream_line
from tidemill.text_format import escape_control_characters, format_count, format_duration
from tidemill_core.errors import SKEW_PREFIX, STRAGGLER_PREFIX
from tidemill_core.sizes import format_size

if TYPE_CHECKING:
    from tidemill.reports import JobReport, StreamReport

LINE_INTERVAL_SECONDS = 5
RATE_WINDOW_SECONDS = 10
# An iterative job may have hundreds of stages.
MAX_BARS = 12
# A quicker job leaves its notes on skew and stragglers to the summary.
SLOW_JOB_SECONDS = 5
MAX_SLOW_JOB_NOTES = 2
_NOTE_DETAILS = re.compile(r"\([\d,]+ records?\)| has run for .*")


@dataclass(frozen=True)
class StageProgress:
    """The state of one progress bar: a file transfer, a stage, or a stage's shuffle fetch."""

    key: str
    label: str
    bytes_done: int
    bytes_total: int
    is_done: bool
    tasks: str = ""
    retries: int = 0
    tasks_recomputing: int = 0
    # A transfer's remaining time follows from its rate. A stage's is the coordinator's estimate.
    is_transfer: bool = True
    seconds_left: float | None = None

    @property
    def fraction(self) -> float:
        return 1.0 if self.is_done else min(self.bytes_done / max(self.bytes_total, 1), 0.99)


def iter_stage_progress(report: JobReport) -> Iterator[StageProgress]:
    for stage_index, stage in enumerate(report.stages):
        if not (stage.seconds or stage.attempts_running or stage.tasks_done):
            continue
        if stage.bytes_to_fetch:
            is_fetched = stage.is_done or stage.bytes_fetched >= stage.bytes_to_fetch
            fetched = stage.bytes_fetched, stage.bytes_to_fetch
            yield StageProgress(
                f"{report.id} shuffle {stage_index}",
                "shuffle",
                *fetched,
                is_fetched,
                is_transfer=False,
            )
        yield StageProgress(
            f"{report.id} stage {stage_index}",
            escape_control_characters(stage.name),
            stage.bytes_done,
            stage.bytes_total,
            stage.is_done,
            f"{stage.tasks_done:,}/{stage.tasks:,}",
            stage.retries,
            stage.tasks_recomputing,
            is_transfer=False,
            seconds_left=stage.seconds_left,
        )


class RateEstimator:
    """Estimates the throughput and remaining time of each progress bar over a sliding window."""

    def __init__(self) -> None:
        self._samples_by_key: dict[str, deque[tuple[float, int]]] = {}

    def add_sample(self, progress: StageProgress) -> tuple[str, str]:
        """Record `progress`, and return the formatted rate and remaining time, or empty strings."""
        now = time.monotonic()
        samples = self._samples_by_key.setdefault(progress.key, deque())
        samples.append((now, progress.bytes_done))
        while len(samples) > 2 and now - samples[1][0] > RATE_WINDOW_SECONDS:
            samples.popleft()
        window_start, window_start_bytes = samples[0]
        seconds_left = progress.seconds_left
        if progress.is_done or not (progress.is_transfer or seconds_left):
            return "", ""
        rate = 0.0
        if progress.bytes_done > window_start_bytes:
            rate = (progress.bytes_done - window_start_bytes) / (now - window_start)
            seconds_left = seconds_left or (progress.bytes_total - progress.bytes_done) / rate
        return (
            f"{format_size(rate)}/s" if rate else "",
            f"{format_duration(seconds_left)} left" if seconds_left else "",
        )


class ProgressDisplay(Protocol):
    def show_report(self, report: JobReport) -> None: ...

    def show_progress(self, progress: StageProgress) -> None: ...


def is_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def open_display() -> Iterator[ProgressDisplay]:
    if is_terminal():
        from tidemill.display.progress_bars import ProgressBarDisplay

        with ProgressBarDisplay() as display:
            yield display
    else:
        yield PlainTextDisplay()


class PlainTextDisplay:
    """Prints a line when a stage ends or retries, and every LINE_INTERVAL_SECONDS while it runs."""

    def __init__(self) -> None:
        self._rate_estimator = RateEstimator()
        self._last_printed_by_key: dict[str, tuple[float, StageProgress]] = {}
        self._waiting_for: str | None = None
        self._printed_notes: set[str] = set()
        self._printed_batch_count = 0
        self._next_batch_line_at = 0.0

    def show_report(self, report: JobReport) -> None:
        if self._waiting_for is None:
            print_message(f"{report.title} {'has ended' if report.has_ended else 'is running'}.")
        if report.stream:
            self._show_stream(report.stream)
        else:
            for progress in iter_stage_progress(report):
                self.show_progress(progress)
        if report.waiting_for and report.waiting_for != self._waiting_for:
            print_message(format_wait_reason(report))
        self._waiting_for = report.waiting_for
        for note in list_slow_job_notes(report):
            # Its numbers change with every report, and so may a straggler's key.
            if (topic := re.sub(_NOTE_DETAILS, "", note)) not in self._printed_notes:
                self._printed_notes.add(topic)
                print_message(note)

    def show_progress(self, progress: StageProgress) -> None:
        now = time.monotonic()
        rate, time_left = self._rate_estimator.add_sample(progress)
        initial = StageProgress(progress.key, progress.label, 0, 0, False)
        printed_at, printed = self._last_printed_by_key.setdefault(progress.key, (now, initial))
        is_due = not progress.is_done and now - printed_at >= LINE_INTERVAL_SECONDS
        if is_due or (progress.is_done, progress.retries) != (printed.is_done, printed.retries):
            self._last_printed_by_key[progress.key] = now, progress
            print_message(f"{progress.label}: {format_progress(progress, rate, time_left)}")

    def _show_stream(self, stream: StreamReport) -> None:
        is_new = stream.committed_at and stream.batch_count != self._printed_batch_count
        if is_new and time.monotonic() >= self._next_batch_line_at:
            self._printed_batch_count = stream.batch_count
            self._next_batch_line_at = time.monotonic() + LINE_INTERVAL_SECONDS
            print_message(format_stream_line(stream))


def format_progress(progress: StageProgress, *details: str) -> str:
    parts = [
        f"{progress.fraction:.0%} of {format_size(progress.bytes_total)}",
        progress.tasks and f"{progress.tasks} tasks",
        *details,
        format_reruns(progress),
    ]
    return ", ".join(filter(None, parts))


def format_reruns(progress: StageProgress) -> str:
    if progress.tasks_recomputing:
        return f"recomputing {progress.tasks_recomputing:,} lost"
    return format_count(progress.retries, "retry", "retries") if progress.retries else ""


def format_loop_round(report: JobReport) -> str:
    if not report.loop_round:
        return ""
    return f"round {report.loop_round:,} of at most {report.loop_round_limit:,}"


def list_slow_job_notes(report: JobReport) -> list[str]:
    """Return the notes on skew and stragglers of the unfinished stages of a long-running job."""
    if report.has_ended or report.seconds < SLOW_JOB_SECONDS:
        return []
    prefixes = tuple(
        f"{prefix}{stage.name}:"
        for stage in report.stages
        if not stage.is_done
        for prefix in (SKEW_PREFIX, STRAGGLER_PREFIX)
    )
    notes = [escape_control_characters(note) for note in report.notes if note.startswith(prefixes)]
    return notes[:MAX_SLOW_JOB_NOTES]


def list_footer_lines(report: JobReport) -> list[str]:
    return list(filter(None, [format_wait_reason(report), *list_slow_job_notes(report)]))


def format_wait_reason(report: JobReport) -> str:
    return (
        f"Waiting for {escape_control_characters(report.waiting_for)}" if report.waiting_for else ""
    )
