"""An LRU cache of the attempts of recently viewed jobs, shared by all requests.

An attempt keeps its offset and is immutable once it has ended, so a refresh reads only new attempts
and those that were running.
"""

import asyncio
import sys
import time
from collections.abc import Iterator

from tidemill_coordinator.services.jobs_api import JobsApi
from tidemill_coordinator.web.serializers import Json
from tidemill_coordinator.web.timeline import TimelineAttempt, make_timeline
from tidemill_core.errors import UsageError
from tidemill_proto.cluster_pb2 import AttemptQuery, AttemptStatus, JobStatus

MAX_CACHED_JOBS = 16
CACHE_TTL_SECONDS = 300
# Small enough that reading a page does not delay the scheduler.
_PAGE_SIZE = 2000
# Reading this many unneeded attempts is cheaper than a separate query.
_MAX_OFFSET_GAP = 50
# A timeline's TTL is this multiple of the CPU time that it took to build.
_TIMELINE_TTL_FACTOR = 100
_MIN_TIMELINE_TTL_SECONDS = 0.5


class AttemptCache:
    def __init__(self, jobs: JobsApi) -> None:
        self._jobs = jobs
        self._entries_by_job: dict[str, tuple[CachedAttempts, asyncio.TimerHandle]] = {}

    def get_entry(self, job: JobStatus) -> CachedAttempts:
        job_id = job.id
        if job.HasField("stream"):
            # It has only a few attempts, and new ones reuse their offsets.
            return CachedAttempts(self._jobs, job_id)
        entry = self._evict(job_id) or CachedAttempts(self._jobs, job_id)
        if len(self._entries_by_job) >= MAX_CACHED_JOBS:
            self._evict(next(iter(self._entries_by_job)))
        expiry = asyncio.get_running_loop().call_later(CACHE_TTL_SECONDS, self._evict, job_id)
        self._entries_by_job[job_id] = entry, expiry
        return entry

    def _evict(self, job_id: str) -> CachedAttempts | None:
        if job_id not in self._entries_by_job:
            return None
        entry, expiry = self._entries_by_job.pop(job_id)
        expiry.cancel()
        return entry


class CachedAttempts:
    def __init__(self, jobs: JobsApi, job_id: str) -> None:
        self._jobs = jobs
        self._job_id = job_id
        self._attempts: list[TimelineAttempt] = []
        self._running_offsets: set[int] = set()
        self._hosts_by_worker: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self._timeline: Json = {}
        self._is_final = False
        self._timeline_expires_at = 0.0

    async def get_timeline(self, job: JobStatus) -> Json:
        async with self._lock:
            if not self._is_final and (
                job.ended_at or time.monotonic() > self._timeline_expires_at
            ):
                await self._refresh()
                await asyncio.to_thread(self._build_timeline, job)
            return self._timeline

    async def select_attempts(self, filter_name: str, stage: int | None) -> list[TimelineAttempt]:
        async with self._lock:
            await self._refresh()
        selected = self._apply_filter(filter_name)
        return [attempt for attempt in selected if stage in (None, attempt.stage)]

    def _apply_filter(self, filter_name: str) -> list[TimelineAttempt]:
        match filter_name:
            case "all":
                return self._attempts
            case "running":
                live = (self._attempts[offset] for offset in sorted(self._running_offsets))
                return [attempt for attempt in live if attempt.state == AttemptStatus.RUNNING]
            case "failed":
                failures = (AttemptStatus.FAILED, AttemptStatus.LOST)
                return [attempt for attempt in self._attempts if attempt.state in failures]
            case "retries":
                return [
                    attempt
                    for attempt in self._attempts
                    if attempt.number > 1 and not attempt.backup
                ]
            case "backup":
                return [attempt for attempt in self._attempts if attempt.backup]
            case "slowest":
                now = time.time()
                return sorted(
                    self._attempts,
                    key=lambda attempt: attempt.started_at - (attempt.ended_at or now),
                )
        raise UsageError(
            f"`show` must be all, running, failed, retries, backup or slowest, not {filter_name!r}."
        )

    def _build_timeline(self, job: JobStatus) -> None:
        start_cpu_seconds = time.thread_time()
        end = job.ended_at or time.time()
        self._timeline = make_timeline(self._attempts, job.submitted_at, end) | {
            "version": str(end),
            "hosts": dict(self._hosts_by_worker),
        }
        self._is_final = bool(job.ended_at)
        ttl_seconds = max(
            (time.thread_time() - start_cpu_seconds) * _TIMELINE_TTL_FACTOR,
            _MIN_TIMELINE_TTL_SECONDS,
        )
        self._timeline_expires_at = time.monotonic() + ttl_seconds

    async def _refresh(self) -> None:
        for first, last in list(_coalesce_offsets(sorted(self._running_offsets))):
            await self._read_page(first, last - first + 1)
        while await self._read_page(len(self._attempts), _PAGE_SIZE) == _PAGE_SIZE:
            pass

    async def _read_page(self, offset: int, limit: int) -> int:
        query = AttemptQuery(job=self._job_id, offset=offset, limit=limit)
        statuses = (await self._jobs.list_attempts(query)).attempts
        self._hosts_by_worker.update((status.worker_id, status.worker_host) for status in statuses)
        page = [
            TimelineAttempt(
                attempt.id,
                attempt.stage,
                attempt.task,
                attempt.number,
                sys.intern(attempt.worker_id),
                attempt.state,
                attempt.backup,
                attempt.started_at,
                attempt.ended_at,
            )
            for attempt in statuses
        ]
        self._attempts[offset : offset + len(page)] = page
        self._running_offsets.difference_update(range(offset, offset + len(page)))
        self._running_offsets.update(
            index
            for index, attempt in enumerate(page, offset)
            if attempt.state in (AttemptStatus.RUNNING, AttemptStatus.QUEUED)
        )
        return len(page)


def _coalesce_offsets(offsets: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the (first, last) ranges that cover the sorted `offsets`, one per query."""
    if not offsets:
        return
    first = last = offsets[0]
    for offset in offsets:
        if offset - last > _MAX_OFFSET_GAP or offset - first >= _PAGE_SIZE:
            yield first, last
            first = offset
        last = offset
    yield first, last
