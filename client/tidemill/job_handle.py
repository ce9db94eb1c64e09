"""`JobHandle`, a future for a submitted job."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from functools import partial
from typing import Protocol

import grpc

from tidemill.connection import CONNECT_TIMEOUT_SECONDS, Connection
from tidemill.reports import JobFailed, JobReport, LogLine, RunningTask
from tidemill.stack_reports import StackReport
from tidemill.transfer.job_files import JobFiles
from tidemill_core.limits import MAX_ATTEMPTS_PER_PAGE, MAX_PROFILE_SECONDS, STACK_TIMEOUT_SECONDS
from tidemill_proto.cluster_pb2 import (
    AttemptQuery,
    AttemptStatus,
    JobQuery,
    JobStatus,
    LogQuery,
    LogText,
)
from tidemill_proto.stacks_pb2 import StackQuery

_TERMINAL_STATES = (JobStatus.SUCCEEDED, JobStatus.FAILED, JobStatus.KILLED)


class ClusterClient(Protocol):
    """The part of `Cluster` that a handle uses."""

    @property
    def connection(self) -> Connection: ...

    @property
    def client_files(self) -> JobFiles: ...


class JobHandle:
    def __init__(self, cluster: ClusterClient, status: JobStatus) -> None:
        self.id = status.id
        # The cache jobs that were submitted for this job, in topological order.
        self.cache_handles: list[JobHandle] = []
        self._cluster = cluster
        self._last_status = status
        self._query = JobQuery(job=status.id)

    def __repr__(self) -> str:
        return f"<JobHandle {self.id} ({self._last_status.name!r})>"

    @property
    def _connection(self) -> Connection:
        return self._cluster.connection

    @property
    def is_stream(self) -> bool:
        return self._last_status.output.is_stream

    @property
    def has_output_to_fetch(self) -> bool:
        """Whether the output is a path on the client, to which `result` downloads it."""
        return bool(self._last_status.output.client_path) and not self.is_stream

    def status(self) -> JobReport:
        """Return the job's current report."""
        self._last_status = self._connection.call(self._connection.jobs.GetStatus, self._query)
        unfetched_ids = self._cluster.client_files.find_unfetched([self._last_status])
        return JobReport.from_proto(self._last_status, is_unfetched=self.id in unfetched_ids)

    def watch(self, timeout: float | None = None) -> Iterator[JobReport]:
        """Yield the job's report now and after each change, until the job ends.

        Raise TimeoutError after `timeout` seconds.
        """
        deadline = None if timeout is None else time.monotonic() + timeout

        def stream_statuses() -> Iterator[JobStatus]:
            seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
            try:
                yield from self._connection.jobs.Watch(self._query, timeout=seconds)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise TimeoutError(f"Job {self.id} has not ended after {timeout} s.") from None
                raise

        if self._last_status.state in _TERMINAL_STATES:
            yield JobReport.from_proto(self._last_status)
        # A coordinator that is stopping may end the stream before the job has ended.
        while self._last_status.state not in _TERMINAL_STATES:
            for status in self._connection.stream(stream_statuses):
                self._last_status = status
                yield JobReport.from_proto(status)
        if self._last_status.state != JobStatus.SUCCEEDED:
            self._cluster.client_files.release_output(self._last_status.output)

    def wait(self, timeout: float | None = None) -> JobReport:
        """Return the final report, whatever the job's state.

        Raise TimeoutError after `timeout` seconds, and leave the job running.
        """
        for report in self.watch(timeout):
            last_report = report
        return last_report

    def result(self, timeout: float | None = None) -> JobReport:
        """Wait as `wait` does, download a local output, and return the final report.

        Raise JobFailed if the job failed or was killed.
        """
        report = self.wait(timeout)
        if report.state != "succeeded":
            raise JobFailed(report)
        self._cluster.client_files.fetch_output(self._last_status)
        return report

    def kill(self) -> JobReport:
        """Kill the job and return its final report. A job that is already committing succeeds."""
        self._last_status = self._connection.call(self._connection.jobs.Kill, self._query)
        return self.wait()

    def running_tasks(self) -> list[RunningTask]:
        """Return the running task attempts, oldest first."""
        running = []
        query = AttemptQuery(job=self.id, limit=MAX_ATTEMPTS_PER_PAGE)
        while page := self._connection.call(self._connection.jobs.ListAttempts, query).attempts:
            query.offset += len(page)
            running += [attempt for attempt in page if attempt.state == AttemptStatus.RUNNING]
        now = time.time()
        return [
            RunningTask(
                attempt.task_name,
                attempt.worker_id,
                now - attempt.started_at,
                attempt.progress.status,
                attempt.number,
                attempt.backup,
            )
            for attempt in sorted(running, key=lambda attempt: attempt.started_at)
        ]

    def get_stacks(self, task: str = "", *, profile_seconds: float = 0) -> StackReport:
        """Return what each running task is executing now, with its record or key.

        `task` is as in `logs`. With `profile_seconds`, also sample the tasks for that long.
        """
        query = StackQuery(job=self.id, task=task, profile_seconds=profile_seconds)
        # The coordinator rejects other durations.
        seconds = profile_seconds if 0 <= profile_seconds <= MAX_PROFILE_SECONDS else 0
        timeout = seconds + STACK_TIMEOUT_SECONDS + CONNECT_TIMEOUT_SECONDS
        get_stacks = partial(self._connection.jobs.GetStacks, timeout=timeout)
        return StackReport.from_proto(self._connection.call(get_stacks, query))

    def logs(self, task: str = "", *, follow: bool = False) -> Generator[LogLine]:
        """Yield the lines that tasks printed, and with `follow` continue until the job ends.

        `task` is a task name like "map-3" or an attempt id. The default is all tasks.
        """
        query = LogQuery(job=self.id, task=task, follow=follow)
        delivered_bytes: Counter[str] = Counter()

        def stream_new_chunks() -> Iterator[LogText]:
            # After a reconnection the coordinator starts from the beginning.
            repeated_bytes = delivered_bytes.copy()
            for chunk in self._connection.jobs.ReadLogs(query):
                skipped_bytes = min(repeated_bytes[chunk.attempt_id], len(chunk.text))
                repeated_bytes[chunk.attempt_id] -= skipped_bytes
                chunk.text = chunk.text[skipped_bytes:]
                delivered_bytes[chunk.attempt_id] += len(chunk.text)
                yield chunk

        partial_lines_by_attempt: dict[str, LogText] = {}
        for chunk in self._connection.stream(stream_new_chunks):
            partial_line = partial_lines_by_attempt.pop(chunk.attempt_id, LogText())
            *lines, chunk.text = (partial_line.text + chunk.text).split(b"\n")
            yield from (_decode_log_line(chunk, line) for line in lines)
            if chunk.text:
                partial_lines_by_attempt[chunk.attempt_id] = chunk
        yield from (
            _decode_log_line(chunk, chunk.text) for chunk in partial_lines_by_attempt.values()
        )


def _decode_log_line(chunk: LogText, line: bytes) -> LogLine:
    text = line.removesuffix(b"\r").decode(errors="backslashreplace")
    return LogLine(chunk.task_name, chunk.attempt_number, chunk.attempt_id, text)
