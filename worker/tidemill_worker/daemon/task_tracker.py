"""The task tracker: runs the attempts that the coordinator assigns, and queues messages for it.

Its state survives reconnection: while the coordinator is unavailable, attempts keep running and
their reports wait in `outbox`. `coordinator_client` manages the connection.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path

from tidemill_core.storage.filesystem import FileSystem
from tidemill_proto.cluster_pb2 import (
    AttemptReport,
    CoordinatorMessage,
    CopyMapOutputs,
    Heartbeat,
    LogText,
    MapOutputsCopied,
    RegisterWorker,
    WorkerMessage,
)
from tidemill_proto.job_pb2 import Assignment, Failure, Outcome, Payload
from tidemill_proto.message_batches import decompress_message
from tidemill_proto.stacks_pb2 import StackRequest
from tidemill_proto.task_pb2 import TaskRequest
from tidemill_worker.daemon.job_resources import JobResources
from tidemill_worker.daemon.report_batcher import ReportBatcher
from tidemill_worker.daemon.running_attempt import AttemptPhase, RunningAttempt
from tidemill_worker.daemon.scratch import (
    ScratchDirectory,
    remove_directory,
    remove_files,
    validate_id,
)
from tidemill_worker.daemon.stack_sampler import answer_stack_request
from tidemill_worker.failures import classify_worker_exception
from tidemill_worker.processes.pool import ProcessPool
from tidemill_worker.shuffle.fetcher import ShuffleFetcher
from tidemill_worker.shuffle.file_transfer import download_file
from tidemill_worker.shuffle.service import MapOutputFile, MapOutputRegistry

QUEUE_CAPACITY_PER_SLOT = 32
_DRAIN_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class TaskTracker:
    def __init__(
        self,
        *,
        slots: int,
        memory_bytes: int,
        scratch: ScratchDirectory,
        pool: ProcessPool,
        map_outputs: MapOutputRegistry,
        fetcher: ShuffleFetcher,
        store: FileSystem,
        get_payload: Callable[[str], Awaitable[Payload]],
    ) -> None:
        self.outbox: asyncio.Queue[WorkerMessage] = asyncio.Queue()
        # The coordinator relies on attempts getting their slots in the order of assignment.
        self._slots = asyncio.Semaphore(slots)
        self._queued_ids: set[str] = set()
        self._report_batcher = ReportBatcher(self._send_report, self._create_task)
        self._memory_bytes = memory_bytes
        self._scratch = scratch
        self._pool = pool
        self._map_output_files = map_outputs.files_by_attempt
        self._fetcher = fetcher
        self._store = store
        self._get_payload = get_payload
        self._attempts: dict[str, RunningAttempt] = {}
        self._jobs: dict[str, JobResources] = {}
        self._assignments_received = 0
        self._files_to_remove: list[Path] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_draining = False
        self._drained = asyncio.Event()

    def queue_registration(self, registration: RegisterWorker) -> None:
        """Reset `outbox` for a new stream: `registration`, unsent logs, then unacked reports."""
        queued_messages = [self.outbox.get_nowait() for _ in range(self.outbox.qsize())]
        self._assignments_received = 0
        registration.live_attempts[:] = list(self._attempts)
        registration.map_output_attempt_ids[:] = list(self._map_output_files)
        registration.jobs[:] = list(self._jobs)
        registration.is_draining = self._is_draining
        registration.disk_free_bytes = self._scratch.get_free_bytes()
        self.outbox.put_nowait(WorkerMessage(registration=registration))
        for message in queued_messages:
            if message.HasField("log"):
                self.outbox.put_nowait(message)
        for attempt in self._attempts.values():
            if attempt.report:
                self.outbox.put_nowait(WorkerMessage(report=attempt.report))

    def queue_heartbeat(self) -> None:
        for attempt in self._attempts.values():
            self._send_log(attempt, attempt.log.drain_head())
        heartbeat = Heartbeat(
            live_attempts={attempt.id: attempt.progress for attempt in self._attempts.values()},
            disk_free_bytes=self._scratch.get_free_bytes(),
            assignments_received=self._assignments_received,
        )
        self.outbox.put_nowait(WorkerMessage(heartbeat=heartbeat))

    def handle_message(self, message: CoordinatorMessage) -> None:
        match message.WhichOneof("kind"):
            case "batch":
                for nested_message in message.batch.messages:
                    self.handle_message(nested_message)
            case "compressed":
                self.handle_message(decompress_message(message.compressed))
            case "revoke" if message.revoke in self._queued_ids:
                self._cancel_attempt(message.revoke)
                self.outbox.put_nowait(WorkerMessage(revoked=message.revoke))
            case "assignment":
                self._assignments_received += 1
                self._start_attempt(message.assignment)
            case "map_output_locations":
                locations = message.map_output_locations
                self._get_or_create_job(locations.job_id).locations_by_shuffle[
                    locations.shuffle
                ] = locations
            case "acknowledged":
                self._attempts.pop(message.acknowledged, None)
            case "cancel":
                self._cancel_attempt(message.cancel)
            case "job_ended":
                self._end_job(message.job_ended)
            case "copy_map_outputs":
                request = message.copy_map_outputs
                jobs = [self._get_or_create_job(file.job_id) for file in request.files]
                self._create_task(self._copy_map_outputs(request, jobs))
            case "stack_request":
                self._create_task(self._send_stacks(message.stack_request))
            case "drained":
                self._drained.set()

    async def drain(self) -> None:
        """Take no more assignments, and return once no job needs this worker."""
        self._is_draining = True
        self.outbox.put_nowait(WorkerMessage(draining=True))
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), _DRAIN_POLL_SECONDS)
            # An idle worker does not wait for a coordinator that is down.
            if self._drained.is_set() or not (self._attempts or self._map_output_files):
                return

    async def close(self) -> None:
        for job in self._jobs.values():
            job.cancel_preparation()
        for task in self._tasks:
            task.cancel()
        # A cancelled attempt starts the removal of its files.
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _get_or_create_job(self, job_id: str) -> JobResources:
        if job_id not in self._jobs:
            directory = self._scratch.path / f"job-{validate_id(job_id)}"
            self._jobs[job_id] = JobResources(
                directory, partial(self._get_payload, job_id), self._store
            )
        return self._jobs[job_id]

    def _start_attempt(self, assignment: Assignment) -> None:
        if (
            assignment.attempt_id in self._attempts
            or assignment.attempt_id in self._map_output_files
        ):
            log.debug("ignoring attempt %s: duplicate assignment", assignment.attempt_id)
            return
        job = self._get_or_create_job(assignment.job_id)
        attempt = self._attempts[validate_id(assignment.attempt_id)] = RunningAttempt(assignment)
        self._queued_ids.add(attempt.id)
        attempt.task = self._create_task(self._run_and_report(attempt, job))

    def _cancel_attempt(self, attempt_id: str) -> None:
        if attempt := self._attempts.pop(attempt_id, None):
            self._queued_ids.discard(attempt_id)
            attempt.task.cancel()
        self._remove_map_output(attempt_id)

    def _remove_map_output(self, attempt_id: str) -> None:
        if output_file := self._map_output_files.pop(attempt_id, None):
            self._schedule_removal(output_file.path)

    def _end_job(self, job_id: str) -> None:
        job = self._jobs.pop(job_id, None)
        if job is None:
            return
        attempts = [
            attempt for attempt in self._attempts.values() if attempt.assignment.job_id == job_id
        ]
        for attempt in attempts:
            self._cancel_attempt(attempt.id)
        for attempt_id in [
            name
            for name, output_file in self._map_output_files.items()
            if output_file.job_id == job_id
        ]:
            del self._map_output_files[attempt_id]
        job.cancel_preparation()

        async def clean_up_job() -> None:
            await asyncio.gather(*(attempt.task for attempt in attempts), return_exceptions=True)
            await self._pool.end_job(job_id)
            await job.remove_files()
            if not self._jobs:
                await self._fetcher.evict_channels()

        self._create_task(clean_up_job())

    async def _copy_map_outputs(self, request: CopyMapOutputs, jobs: list[JobResources]) -> None:
        """Copy the files of `request`. `jobs` has the job of each file."""
        copied = MapOutputsCopied(source_worker_id=request.source_worker_id)
        for file, job in zip(request.files, jobs, strict=True):
            if self._jobs.get(file.job_id) is not job:
                continue
            # A unique name, because the removal of an earlier copy may be pending.
            path = job.directory / f"map-{secrets.token_hex(8)}"
            try:
                job.directory.mkdir(mode=0o700, exist_ok=True)
                await download_file(self._fetcher.get_channel(request.source), file, path)
            except OSError as error:
                log.warning("cannot copy the map output of %s: %r", file.attempt_id, error)
                self._schedule_removal(path)
                continue
            if self._jobs.get(file.job_id) is job:
                self._map_output_files.setdefault(file.attempt_id, MapOutputFile(file.job_id, path))
                copied.attempt_ids.append(file.attempt_id)
        self.outbox.put_nowait(WorkerMessage(map_outputs_copied=copied))

    async def _send_stacks(self, request: StackRequest) -> None:
        reply = await answer_stack_request(request, self._attempts)
        self.outbox.put_nowait(WorkerMessage(stack_reply=reply))

    async def _run_and_report(self, attempt: RunningAttempt, job: JobResources) -> None:
        shuffle_path = job.directory / f"map-{attempt.id}"
        try:
            outcome = await self._execute_attempt(attempt, job, shuffle_path)
        except asyncio.CancelledError:
            self._schedule_removal(shuffle_path)
            raise
        except Exception as error:
            outcome = Outcome(failure=classify_worker_exception(error, Failure.BAD_INPUT))
        finally:
            self._send_log(attempt, attempt.log.drain_all())
        if outcome.HasField("failure"):
            # The message is not logged because it may contain user data.
            log.info("attempt %s failed: %s", attempt.id, Failure.Kind.Name(outcome.failure.kind))
            if not outcome.profile:
                outcome.profile.update(attempt.progress.profile)
            self._schedule_removal(shuffle_path)
        elif shuffle_path.exists():
            self._map_output_files[attempt.id] = MapOutputFile(
                attempt.assignment.job_id, shuffle_path
            )
        report = AttemptReport(
            attempt_id=attempt.id,
            outcome=outcome,
            slot_seconds=time.monotonic() - attempt.started_at,
        )
        self._report_batcher.add_report(report, attempt.unsynced_paths, len(self._queued_ids))

    def _send_report(self, report: AttemptReport) -> None:
        if attempt := self._attempts.get(report.attempt_id):
            attempt.report = report
            self.outbox.put_nowait(WorkerMessage(report=report))
            if report.outcome.HasField("failure"):
                self._remove_map_output(attempt.id)

    async def _execute_attempt(
        self, attempt: RunningAttempt, job: JobResources, shuffle_path: Path
    ) -> Outcome:
        assignment = attempt.assignment
        request = TaskRequest(
            assignment=assignment, shuffle_path=str(shuffle_path), memory_bytes=self._memory_bytes
        )
        # The fetch starts now, while earlier attempts occupy the slots.
        fetch_task = job.start_fetch(request, self._fetcher, attempt.progress)
        try:
            async with self._slots:
                self._queued_ids.discard(attempt.id)
                attempt.started_at = time.monotonic()
                attempt.phase = AttemptPhase.PREPARING
                payload = await job.prepare_job()
                if fetch_task:
                    attempt.phase = AttemptPhase.FETCHING
                    await fetch_task
                attempt.phase = AttemptPhase.STARTING
                return await self._run_in_process(attempt, job, request, payload)
        finally:
            attempt.phase = None
            if fetch_task:
                fetch_task.cancel()
                await asyncio.gather(fetch_task, return_exceptions=True)
                self._create_task(job.remove_fetched_runs(attempt.id))

    async def _run_in_process(
        self, attempt: RunningAttempt, job: JobResources, request: TaskRequest, payload: Payload
    ) -> Outcome:
        spill_directory = job.acquire_spill_directory()
        request.spill_directory = str(spill_directory)
        try:
            async with self._pool.acquire(attempt.assignment.job_id) as process:
                attempt.stack_reader = process.stack_reader
                try:
                    return await process.run_attempt(
                        request, payload, job.working_directory, attempt
                    )
                finally:
                    attempt.phase = attempt.stack_reader = None
        finally:
            if not job.recycle_spill_directory(spill_directory):
                self._create_task(remove_directory(spill_directory))

    def _schedule_removal(self, file: Path) -> None:
        """Queue `file` for removal. Files queued together are removed in one thread pool call."""

        async def remove_pending_files() -> None:
            files, self._files_to_remove = self._files_to_remove, []
            await asyncio.to_thread(remove_files, files)

        if not self._files_to_remove:
            self._create_task(remove_pending_files())
        self._files_to_remove.append(file)

    def _send_log(self, attempt: RunningAttempt, text: bytes) -> None:
        if text:
            self.outbox.put_nowait(WorkerMessage(log=LogText(attempt_id=attempt.id, text=text)))

    def _create_task(self, coroutine: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
