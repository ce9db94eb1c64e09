"""Group commit for the journal.

A callback passed to `call_after_commit` runs after all records queued before it are committed.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from google.protobuf.message import Message

from tidemill_coordinator.journal.database import (
    Journal,
    JournalUnavailableError,
    RecordKey,
    RecordKind,
)
from tidemill_core.retry import RetryPolicy, call_with_retry_async

RETRY_POLICY = RetryPolicy(
    retry_on=JournalUnavailableError, initial_delay_seconds=0.25, max_delay_seconds=2
)

log = logging.getLogger(__name__)


class JournalQueue:
    """Records queued during one transaction are batched into the next."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._records: dict[RecordKey, bytes] = {}
        self._record_builders: dict[RecordKey, Callable[[], Message]] = {}
        self._deleted_job_ids: list[str] = []
        self._log_starts: list[tuple[str, int]] = []
        self._must_sync = False
        self._callbacks: list[Callable[[], object]] = []
        self._has_work = asyncio.Event()
        self.bytes_by_job: Counter[str] = Counter()

    def put(
        self, kind: RecordKind, job_id: str, record: Message, number: int = 0, *, sync: bool = False
    ) -> None:
        body = self._records[kind, job_id, number] = record.SerializeToString()
        # The JOB record is replaced at every stage, so it is not counted.
        self.bytes_by_job[job_id] += 0 if kind == RecordKind.JOB else len(body)
        self._must_sync |= sync
        self._has_work.set()

    def put_lazily(
        self, kind: RecordKind, job_id: str, build_record: Callable[[], Message], number: int
    ) -> None:
        """Like `put`, for a record that is often replaced before its transaction begins."""
        self._record_builders[kind, job_id, number] = build_record
        self._has_work.set()

    def delete_job(self, job_id: str) -> None:
        """Delete the records of `job_id`. The caller must have none of them queued."""
        self._deleted_job_ids.append(job_id)
        self.bytes_by_job.pop(job_id, None)
        self._has_work.set()

    def delete_log_entries(self, job_id: str, end: int) -> None:
        """Delete the log entries of `job_id` whose numbers are less than `end`."""
        self._log_starts.append((job_id, end))
        self._has_work.set()

    def call_after_commit(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        self._has_work.set()

    async def flush(self) -> None:
        committed = asyncio.Event()
        self.call_after_commit(committed.set)
        await committed.wait()

    async def run(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            while self._record_builders:
                key, build_record = self._record_builders.popitem()
                self._records[key] = build_record().SerializeToString()
            records, deleted_job_ids, sync = self._records, self._deleted_job_ids, self._must_sync
            callbacks = self._callbacks
            log_starts, self._log_starts = self._log_starts, []
            self._records, self._deleted_job_ids, self._must_sync, self._callbacks = (
                {},
                [],
                False,
                [],
            )
            # An empty transaction checks the lease, which fences the callbacks: replies to worker
            # registrations, cancellations and output commits.
            if records or deleted_job_ids or log_starts or self._journal.is_shared:
                await self._write_with_retry(records, deleted_job_ids, log_starts, sync)
            for callback in callbacks:
                callback()

    async def _write_with_retry(
        self,
        records: dict[RecordKey, bytes],
        deleted_job_ids: list[str],
        log_starts: list[tuple[str, int]],
        sync: bool,
    ) -> None:
        await call_with_retry_async(
            lambda: self._journal.write(records, deleted_job_ids, log_starts, sync=sync),
            RETRY_POLICY,
            _log_write_error,
        )


def _log_write_error(error: JournalUnavailableError, failure_count: int) -> None:
    log.error("Jobs are paused: journal write failed (attempt %d): %s", failure_count, error)
