"""The client API, independent of transport. The gRPC service and the web server both call it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from copy import deepcopy

from tidemill_coordinator.job_tracker import JobTracker
from tidemill_coordinator.journal.database import RecordKind
from tidemill_coordinator.scheduler.assignments import parse_attempt_sequence
from tidemill_coordinator.scheduler.events import CacheLeasesUpdated, KillRequested
from tidemill_coordinator.scheduler.status import get_job_status, get_worker_status
from tidemill_coordinator.services.job_logs import LogReader, is_valid_filter
from tidemill_coordinator.services.replay import make_replay
from tidemill_coordinator.services.stack_collector import collect_stacks
from tidemill_coordinator.services.streams_api import StreamsApi
from tidemill_core.errors import UsageError
from tidemill_core.limits import MAX_ATTEMPTS_PER_PAGE
from tidemill_core.storage.writers import OutputWriter, list_store_writers
from tidemill_proto import cluster_pb2
from tidemill_proto.cluster_pb2 import AttemptQuery, JobQuery, JobStatus, LogQuery, LogText
from tidemill_proto.job_pb2 import JobSpec
from tidemill_proto.journal_pb2 import ArchivedJob, AttemptRecord, JobDefinition, JobRecord
from tidemill_proto.stacks_pb2 import JobStacks, StackQuery

LATEST = "latest"
WATCH_INTERVAL_SECONDS = 0.2
JOBS_PER_PAGE = 100
ATTEMPTS_PER_PAGE = 1000


class JobNotFoundError(UsageError):
    """The cluster has no such job, task or attempt."""


class JobsApi:
    def __init__(self, tracker: JobTracker) -> None:
        self._tracker = tracker
        self.streams = StreamsApi(tracker)

    async def submit(self, spec: JobSpec) -> JobStatus:
        if spec.payload.output.is_stream:
            await self.streams.end_replaced_jobs(spec)
        return _strip_partition_bytes(await self._load_status(await self._tracker.submit(spec)))

    async def get_status(self, query: JobQuery) -> JobStatus:
        return await self._load_status(self._resolve_job_id(query.job), include_partitions=True)

    async def watch(self, query: JobQuery) -> AsyncIterator[JobStatus]:
        job_id = self._resolve_job_id(query.job)
        active_job = self._tracker.active_jobs.get(job_id)
        previous_status = None
        while active_job and not active_job.final_status.done():
            if (status := get_job_status(self._tracker.state, active_job.job)) != previous_status:
                yield (previous_status := status)
            await asyncio.wait([active_job.final_status], timeout=WATCH_INTERVAL_SECONDS)
        yield active_job.final_status.result() if active_job else await self._load_status(job_id)

    async def list_jobs(self, request: cluster_pb2.ListJobsRequest) -> cluster_pb2.JobList:
        """Return up to `request.limit` jobs, newest first."""
        jobs = cluster_pb2.JobList()
        ids = self.list_job_ids()[0] if request.only_unfinished else self._list_ids_newest_first()
        for job_id in ids[: request.limit or JOBS_PER_PAGE]:
            # A job can be evicted from the history while an earlier one is read.
            with suppress(JobNotFoundError):
                jobs.jobs.append(_strip_partition_bytes(await self._load_status(job_id)))
        return jobs

    def list_job_ids(self) -> tuple[list[str], list[str]]:
        """Return the ids of the unfinished jobs and of the ended jobs, each newest first."""
        ids, active_jobs = self._list_ids_newest_first(), self._tracker.active_jobs
        return [job_id for job_id in ids if job_id in active_jobs], [
            job_id for job_id in ids if job_id not in active_jobs
        ]

    def list_writers(self) -> list[OutputWriter]:
        definitions = (active.job.definition for active in self._tracker.active_jobs.values())
        return list_store_writers(
            (job.id, job.spec.name, job.spec.payload.output) for job in definitions
        )

    async def kill(self, query: JobQuery) -> JobStatus:
        """Kill the job and return its final status. A job that is committing still succeeds."""
        job_id = self._resolve_job_id(query.job)
        if active_job := self._tracker.active_jobs.get(job_id):
            self._tracker.handle_event(KillRequested(job_id))
            await asyncio.wait([active_job.final_status])
        return await self._load_status(job_id)

    async def update_cache_leases(
        self, request: cluster_pb2.CacheLeaseRequest
    ) -> cluster_pb2.CacheLeaseResponse:
        tracker, job_ids = self._tracker, list(request.renewed_job_ids)
        tracker.handle_event(CacheLeasesUpdated(job_ids, list(request.released_job_ids)))
        if request.check_inputs:
            tracker.handle_event(CacheLeasesUpdated((), await tracker.find_stale_caches(job_ids)))
        leased_ids = {job.id for job in tracker.state.cache_leases if job.is_computing}
        return cluster_pb2.CacheLeaseResponse(job_ids=leased_ids.intersection(job_ids))

    async def list_workers(self, request: cluster_pb2.ListWorkersRequest) -> cluster_pb2.WorkerList:
        workers = self._tracker.state.workers.by_id.values()
        return cluster_pb2.WorkerList(
            workers=[get_worker_status(worker) for worker in workers if worker.is_connected]
        )

    async def list_attempts(self, query: AttemptQuery) -> cluster_pb2.AttemptList:
        """Return a page of attempts in start order. An attempt's offset never changes."""
        job_id = self._resolve_job_id(query.job)
        # Attempts that end during the flush or the read may still be RUNNING in the records.
        recent_attempts = dict(self._tracker.state.running)
        await self._tracker.write_queue.flush()
        recent_attempts |= self._tracker.state.running
        if query.attempt_id:
            records = [await self._load_attempt(job_id, query.attempt_id)]
        else:
            limit = min(query.limit or ATTEMPTS_PER_PAGE, MAX_ATTEMPTS_PER_PAGE)
            bodies = await self._tracker.journal.read(
                RecordKind.ATTEMPT, job_id, query.offset, limit
            )
            records = list(map(AttemptRecord.FromString, bodies))
        recent_attempts |= self._tracker.state.running
        for record in records:
            running = recent_attempts.get(record.status.id)
            if running is None:
                continue
            record.status.CopyFrom(running.record.status)
            if record.status.state != cluster_pb2.AttemptStatus.RUNNING:
                continue
            if running in running.worker.queued:
                record.status.state = cluster_pb2.AttemptStatus.QUEUED
            if running.progress:
                record.status.progress.CopyFrom(running.progress)
        return cluster_pb2.AttemptList(
            attempts=[record.status for record in records],
            total=await self._tracker.journal.count_records(RecordKind.ATTEMPT, job_id),
        )

    async def get_stacks(self, query: StackQuery) -> JobStacks:
        job_id = await self._check_task_filter(query.job, query.task)
        return await collect_stacks(self._tracker, job_id, query)

    async def open_log(self, query: LogQuery) -> LogReader:
        job_id = await self._check_task_filter(query.job, query.task)
        return LogReader(self._tracker, job_id, query.task)

    async def _check_task_filter(self, job: str, task: str) -> str:
        """Return the id of `job`. Raise JobNotFoundError if `task` cannot match its attempts."""
        status = await self._load_status(self._resolve_job_id(job))
        if not is_valid_filter(status, task):
            example = f"{status.stages[0].name}-0"
            raise JobNotFoundError(
                f"Job {status.id} has no task {task[:64]!r}. Tasks have names such as "
                f"{example}, and {example}.2 is that task's second attempt."
            )
        return status.id

    async def read_logs(self, query: LogQuery) -> AsyncIterator[LogText]:
        reader, end = await self.open_log(query), 0
        while True:
            active_job = self._tracker.active_jobs.get(reader.job_id)
            start, end = end, await reader.count_entries()
            async for entry in reader.iter_entries(start, end):
                yield entry
            if not (query.follow and active_job):
                return
            await asyncio.wait([active_job.final_status], timeout=WATCH_INTERVAL_SECONDS)

    async def get_replay(self, query: AttemptQuery) -> cluster_pb2.Replay:
        job_id, journal = self._resolve_job_id(query.job), self._tracker.journal
        attempt_id = query.attempt_id or (await self._load_status(job_id)).failed_attempt_id
        if not attempt_id:
            raise JobNotFoundError(f"No task has failed job {job_id}. Name the attempt to replay.")
        await self._tracker.write_queue.flush()
        record = await self._load_attempt(job_id, attempt_id)
        if record.assignment.HasField("rewrite"):
            raise JobNotFoundError(
                f"Task {record.status.task_name} converts output parts to one schema and runs "
                "none of the job's functions, so it cannot be replayed. Name another attempt."
            )
        [definition] = map(
            JobDefinition.FromString, await journal.read(RecordKind.DEFINITION, job_id)
        )
        if definition.spec.payload.output.is_stream:
            raise JobNotFoundError(
                f"Job {job_id} is a stream, whose batches are not kept, so it cannot be replayed. "
                "Run the same command again to repeat the batch that failed."
            )
        if definition.spec.payload.secrets:
            raise JobNotFoundError(
                f"Job {job_id} has a database password, so its code is not kept and it cannot be "
                "replayed. To replay such a job, pass the password with --env PGPASSWORD instead."
            )
        if any(shuffle.cache_job_id for shuffle in definition.spec.plan.shuffles):
            raise JobNotFoundError(
                f"Job {job_id} reads a cached pipeline from the workers, so it cannot be replayed. "
                "Run it again without cache(), and replay that job."
            )
        [job] = map(JobRecord.FromString, await journal.read(RecordKind.JOB, job_id))
        earlier_attempts = []
        if any(stage.result for stage in definition.spec.plan.stages):
            earlier_attempts = await journal.read(RecordKind.ATTEMPT, job_id, 0, record.sequence)
        return make_replay(definition, job, record, map(AttemptRecord.FromString, earlier_attempts))

    def _resolve_job_id(self, name: str) -> str:
        """Return the job id for `name`, which is an id, a unique id prefix or "latest"."""
        if name in self._tracker.active_jobs or name in self._tracker.history.jobs:
            return name
        ids = self._list_ids_newest_first()
        if name == LATEST:
            if not ids:
                raise JobNotFoundError("The cluster has no jobs yet.")
            return ids[0]
        matches = [job_id for job_id in ids if name and job_id.startswith(name)]
        if not matches:
            raise JobNotFoundError(f"There is no job {name[:64]!r}. `tidemill jobs` lists them.")
        if len(matches) > 1:
            raise UsageError(
                f"{len(matches)} jobs begin with {name!r}, such as {matches[0]} and {matches[1]}. "
                "Give more of the id."
            )
        return matches[0]

    def _list_ids_newest_first(self) -> list[str]:
        submitted_at_by_id = {
            id: job.submitted_at for id, job in self._tracker.history.jobs.items()
        }
        for job_id, active_job in self._tracker.active_jobs.items():
            submitted_at_by_id[job_id] = active_job.job.definition.submitted_at
        return sorted(submitted_at_by_id, key=submitted_at_by_id.__getitem__, reverse=True)

    async def _load_status(self, job_id: str, *, include_partitions: bool = False) -> JobStatus:
        if active_job := self._tracker.active_jobs.get(job_id):
            return get_job_status(
                self._tracker.state, active_job.job, include_partitions=include_partitions
            )
        for body in await self._tracker.journal.read(RecordKind.ARCHIVE, job_id):
            return ArchivedJob.FromString(body).status
        raise JobNotFoundError(f"Job {job_id} is no longer in the history.")

    async def _load_attempt(self, job_id: str, attempt_id: str) -> AttemptRecord:
        if (sequence := parse_attempt_sequence(attempt_id)) is not None:
            for body in await self._tracker.journal.read(RecordKind.ATTEMPT, job_id, sequence, 1):
                if (record := AttemptRecord.FromString(body)).status.id == attempt_id:
                    return record
        raise JobNotFoundError(f"Job {job_id} has no attempt {attempt_id[:64]!r}.")


def _strip_partition_bytes(status: JobStatus) -> JobStatus:
    status = deepcopy(status)
    status.ClearField("graph")
    for stage in status.stages:
        stage.ClearField("partition_bytes")
    return status
