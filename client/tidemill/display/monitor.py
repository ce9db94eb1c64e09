"""What `Cluster.run` and the actions show to an interactive user while they wait for a job."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from tidemill.display.messages import format_log_line, print_message
from tidemill.display.notebook import NotebookDisplay, is_notebook
from tidemill.display.progress import ProgressDisplay, StageProgress, is_terminal
from tidemill.text_format import truncate_text
from tidemill.web_links import create_job_link
from tidemill_core.errors import TidemillError

if TYPE_CHECKING:
    from tidemill.connection import Connection
    from tidemill.display.progress_bars import ProgressBarDisplay
    from tidemill.job_handle import JobHandle
    from tidemill.reports import JobReport

PROGRESS_VARIABLE = "TIDEMILL_PROGRESS"
# A quicker job shows no bars, so that a driver loop is neither slowed nor buried in them.
DISPLAY_DELAY_SECONDS = 0.5
CACHE_POLL_SECONDS = 0.25
MAX_LOG_LINES = 500
MAX_LOG_LINE_LENGTH = 2000

# Bars of jobs in different threads would overwrite each other.
_display_lock = threading.Lock()


class MonitoredCluster(Protocol):
    """The part of `Cluster` that a monitor uses."""

    on_transfer: Callable[[str, int, int], object]

    @property
    def connection(self) -> Connection: ...

    @property
    def is_embedded(self) -> bool: ...


class JobMonitor:
    def __init__(
        self, display: NotebookDisplay | ProgressBarDisplay | None, cluster: MonitoredCluster
    ) -> None:
        self._display = display
        self._cluster = cluster
        self._on_transfer = cluster.on_transfer
        self._display_at = time.monotonic() + DISPLAY_DELAY_SECONDS
        self._log_line_count = 0

    def show_transfer(self, label: str, done: int, total: int) -> None:
        self._on_transfer(label, done, total)
        if self._display and time.monotonic() >= self._display_at:
            self._display.show_progress(StageProgress(label, label, done, total, done >= total))

    def follow_job(self, handle: JobHandle) -> JobReport:
        """Show the job's progress and logs, and return `handle.result()`."""
        display = None if _wait_for_end(handle, DISPLAY_DELAY_SECONDS) else self._display
        if display:
            # The output may be shared, and a real cluster's code may be valid from other hosts.
            with suppress(TidemillError):
                connection, is_embedded = self._cluster.connection, self._cluster.is_embedded
                display.show_link(create_job_link(connection, handle.id, is_embedded))
        for cache_handle in handle.cache_handles:
            _follow_cache_job(cache_handle, handle, display)
            self._print_logs(cache_handle, follow=False)
        log_printer = threading.Thread(target=self._print_logs, args=[handle], daemon=True)
        log_printer.start()
        for report in handle.watch():
            if display:
                display.show_report(report)
        log_printer.join()
        return handle.result()

    def _print_logs(self, handle: JobHandle, follow: bool = True) -> None:
        # A notebook shows stderr as an error.
        print_line = print if is_notebook() else print_message
        # The thread that waits for the job gets and reports the same error.
        with suppress(TidemillError), closing(handle.logs(follow=follow)) as lines:
            for line in lines:
                if self._log_line_count == MAX_LOG_LINES:
                    print_line(f"For the rest of the log, use cluster.job({handle.id!r}).logs().")
                    return
                self._log_line_count += 1
                print_line(truncate_text(format_log_line(line), MAX_LOG_LINE_LENGTH))


def _wait_for_end(handle: JobHandle, timeout: float) -> bool:
    """Return whether the job ends within `timeout` seconds."""
    try:
        handle.wait(timeout)
    except TimeoutError:
        return False
    return True


def _follow_cache_job(
    cache_handle: JobHandle, reader_handle: JobHandle, display: ProgressDisplay | None
) -> None:
    """Show a cache job until its data is computed or its reader ends. It ends only when dropped."""
    has_reader_ended = False
    while True:
        report = cache_handle.status()
        if display:
            display.show_report(report)
        if has_reader_ended or all(stage.is_done for stage in report.stages):
            return
        has_reader_ended = _wait_for_end(reader_handle, CACHE_POLL_SECONDS)


@contextmanager
def monitor_job(cluster: MonitoredCluster) -> Iterator[Callable[[JobHandle], JobReport]]:
    """Yield a function that waits for a job's result. Uploads inside the block are shown too."""
    if os.environ.get(PROGRESS_VARIABLE) == "0" or not (is_notebook() or is_terminal()):
        yield lambda handle: handle.result()
        return
    if not _display_lock.acquire(blocking=False):
        yield JobMonitor(None, cluster).follow_job
        return
    on_transfer = cluster.on_transfer
    try:
        with _create_display() as display:
            monitor = JobMonitor(display, cluster)
            cluster.on_transfer = monitor.show_transfer
            yield monitor.follow_job
    finally:
        cluster.on_transfer = on_transfer
        _display_lock.release()


def _create_display() -> NotebookDisplay | ProgressBarDisplay:
    if is_notebook():
        return NotebookDisplay()
    from tidemill.display.progress_bars import ProgressBarDisplay

    return ProgressBarDisplay()
