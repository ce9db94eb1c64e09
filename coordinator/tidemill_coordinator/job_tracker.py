"""The job tracker: passes events and the time to the scheduler, and executes its effects.

The scheduler is a pure state machine. All of its I/O is done here.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter

from tidemill_coordinator.commit_runner import CommitRunner
from tidemill_coordinator.journal.database import Journal, RecordKind
from tidemill_coordinator.journal.history import JobHistory
from tidemill_coordinator.journal.job_log import JobLog, RotatingJobLog
from tidemill_coordinator.journal.write_queue import JournalQueue
from tidemill_coordinator.limits import MAX_JOB_LOG_BYTES, MAX_UNFINISHED_JOBS
from tidemill_coordinator.planning import admission
from tidemill_coordinator.planning.cache_inputs import have_inputs_changed
from tidemill_coordinator.redaction import Redactor, extract_secrets
from tidemill_coordinator.scheduler import events
from tidemill_coordinator.scheduler.config import TICK_SECONDS
from tidemill_coordinator.scheduler.job_state import JobState
from tidemill_coordinator.scheduler.scheduler import apply_event
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_core.errors import TidemillError, UsageError
from tidemill_proto.cluster_pb2 import AttemptStatus, CoordinatorMessage, JobStatus, LogText
from tidemill_proto.continuous_pb2 import CommitRequest, CommitResult
from tidemill_proto.job_pb2 import JobSpec, Output, Payload
from tidemill_proto.journal_pb2 import (
    ArchivedJob,
    AttemptRecord,
    JobDefinition,
    JobRecord,
    PartitionSums,
)
from tidemill_proto.stacks_pb2 import StackReply

SWEEP_INTERVAL_SECONDS = 3600

log = logging.getLogger(__name__)


@dataclass(eq=False)
class WorkerStream:
    """One bidirectional gRPC stream to a worker."""

    outbox: asyncio.Queue[CoordinatorMessage] = field(default_factory=asyncio.Queue)
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    # Nothing has been sent to the worker since its last heartbeat.
    needs_heartbeat_ack: bool = True
    # Where to put the reply to each unanswered StackRequest, by its id.
    stack_replies: dict[int, asyncio.Queue[StackReply]] = field(default_factory=dict)


@dataclass(eq=False)
class ActiveJob:
    """A job whose final status is not yet in the journal."""

    job: JobState
    # The fields of its payload that are erased when it ends.
    environment: Payload
    log: JobLog
    # Set if the job has secrets.
    redactor: Redactor | None = None
    final_status: asyncio.Future[JobStatus] = field(default_factory=asyncio.Future)
    # For a continuous job: set when a batch or the job ends.
    batch_ended: asyncio.Event = field(default_factory=asyncio.Event)
    # Keeps the commit of a batch from overlapping the release of the output lock.
    storage_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class JobTracker:
    def __init__(self, journal: Journal, commit_runner: CommitRunner) -> None:
        self.journal = journal
        self.write_queue = JournalQueue(journal)
        self.state = SchedulerState(journal.incarnation)
        self.active_jobs: dict[str, ActiveJob] = {}
        self.history = JobHistory()
        self.streams: dict[str, WorkerStream] = {}
        self._commit_runner = commit_runner
        self._admissions: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopped = False
        # A change of the system clock must not affect attempt durations.
        self._clock_offset = time.time() - time.monotonic()

    def get_time(self) -> float:
        return time.monotonic() + self._clock_offset

    async def start(self) -> None:
        self._spawn_task(self.write_queue.run())
        archives = await self.journal.read_all_jobs(RecordKind.ARCHIVE)
        for archived in sorted(
            map(ArchivedJob.FromString, archives.values()), key=lambda job: job.status.ended_at
        ):
            self.history.add(archived)
        if archives:
            # The previous coordinator may have died between ending a job and erasing its secrets.
            await self.journal.truncate_wal()
        outputs = await self.journal.read_all_jobs(RecordKind.OUTPUT_LOCK)
        cache_ids_by_job = {
            job_id: await self._read_cache_job_ids(job_id)
            for job_id in outputs
            if job_id not in archives
        }
        for job_id in TopologicalSorter(cache_ids_by_job).static_order():
            if job_id in cache_ids_by_job:
                await self._recover_job(job_id, Output.FromString(outputs[job_id]))
        self._spawn_task(self._run_tick_loop())
        self._spawn_task(self._run_sweep_loop())

    async def stop(self) -> None:
        """Stop handling events, so that closing the streams does not mark workers as lost."""
        self._is_stopped = True
        for task in (tasks := [*self._tasks, *self._admissions.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def handle_event(self, event: events.Event) -> None:
        if self._is_stopped:
            return
        try:
            self._redact_event(event)
            for effect in apply_event(self.state, event, self.get_time()):
                self._execute_effect(effect)
        except Exception as error:
            self._exit_on_internal_error(error)

    def add_log(self, text: LogText) -> None:
        if attempt := self.state.running.get(text.attempt_id):
            active_job = self.active_jobs[attempt.task.stage.job.id]
            if active_job.redactor:
                text.text = active_job.redactor.redact_log(attempt.id, text.text)
            active_job.log.append(attempt.record.status, text.text)

    def _redact_event(self, event: events.Event) -> None:
        match event:
            case events.AttemptReported(report=report):
                if redactor := self._find_redactor(report.attempt_id):
                    redactor.redact_outcome(report.outcome)
            case events.HeartbeatReceived(heartbeat=heartbeat):
                for attempt_id, progress in heartbeat.live_attempts.items():
                    if redactor := self._find_redactor(attempt_id):
                        redactor.redact_progress(progress)

    def _find_redactor(self, attempt_id: str) -> Redactor | None:
        attempt = self.state.running.get(attempt_id)
        active_job = attempt and self.active_jobs.get(attempt.task.stage.job.id)
        return active_job.redactor if active_job else None

    async def submit(self, spec: JobSpec) -> str:
        """Admit `spec`, and return the job id once it is journalled. Idempotent."""
        job_id = admission.derive_job_id(spec)
        if not (
            job_id in self._admissions or job_id in self.active_jobs or job_id in self.history.jobs
        ):
            if len(self.active_jobs) + len(self._admissions) >= MAX_UNFINISHED_JOBS:
                raise UsageError(
                    f"The cluster has {MAX_UNFINISHED_JOBS:,} unfinished jobs, which is its limit. "
                    "Wait for some to end, or kill some."
                )
            self._admissions[job_id] = task = asyncio.create_task(self._admit_job(spec))
            task.add_done_callback(lambda _: self._admissions.pop(job_id))
        if job_id in self._admissions:
            # A client that disconnects must not leave an output locked with no job.
            await asyncio.shield(self._admissions[job_id])
        return job_id

    async def find_stale_caches(self, job_ids: Iterable[str]) -> list[str]:
        """Return those of `job_ids` whose input files, or those of their caches, have changed."""
        store = self._commit_runner.store
        jobs = filter(None, map(self.state.jobs.get, job_ids))
        lineages = {job.id: job.list_lineage() for job in jobs}
        definitions = {job.id: job.definition for lineage in lineages.values() for job in lineage}

        def find_changed_jobs() -> set[str]:
            return {
                job_id
                for job_id, definition in definitions.items()
                if have_inputs_changed(definition, store.list_inputs, store.check_inputs_unchanged)
            }

        changed_ids = await self._commit_runner.run_in_thread(find_changed_jobs)
        return [
            job_id
            for job_id, lineage in lineages.items()
            if any(job.id in changed_ids for job in lineage)
        ]

    async def commit_batch(
        self, active_job: ActiveJob, request: CommitRequest
    ) -> CommitResult | None:
        """Commit `request` for the continuous `active_job`. Return None if that is ending."""
        job = active_job.job
        async with active_job.storage_lock:
            if not job.is_computing:
                return None
            output = job.definition.spec.payload.output
            return await self._commit_runner.commit_batch(output, request)

    async def _admit_job(self, spec: JobSpec) -> None:
        store = self._commit_runner.store
        definition = await self._commit_runner.run_in_thread(
            admission.define_job,
            spec,
            self.state.workers.slot_count,
            store.list_inputs,
            store.memos.prepare_job,
        )
        # Locking sets `output.table`, which the tasks get from the definition.
        job_id, output = definition.id, definition.spec.payload.output
        environment = extract_secrets(definition.spec)
        environment.environment.update(spec.payload.environment)
        # The output lock survives a power failure, so the record that lets recovery release it must
        # be synced first.
        self.write_queue.put(RecordKind.OUTPUT_LOCK, job_id, output, sync=True)
        await self.write_queue.flush()
        try:
            await self._commit_runner.run_in_thread(
                lambda: store.lock_output(output, job_id, admission.list_job_files(definition))
            )
        except TidemillError:
            self.write_queue.delete_job(job_id)
            raise
        if spec.payload.HasField("incremental"):
            # Only now, so that a job that is refused leaves the memos of a running one alone.
            await self._commit_runner.run_in_thread(store.memos.begin_run, definition)
        definition.submitted_at = self.get_time()
        self.write_queue.put(RecordKind.DEFINITION, job_id, definition, sync=True)
        self.write_queue.put(RecordKind.ENVIRONMENT, job_id, environment)
        self.handle_event(events.JobAccepted(definition))
        self._register_active_job(job_id, environment)
        log.info("Job %s (%r) is accepted", job_id, definition.spec.name)
        await self.write_queue.flush()

    async def _read_cache_job_ids(self, job_id: str) -> list[str]:
        return [
            shuffle.cache_job_id
            for body in await self.journal.read(RecordKind.DEFINITION, job_id)
            for shuffle in JobDefinition.FromString(body).spec.plan.shuffles
            if shuffle.cache_job_id
        ]

    async def _recover_job(self, job_id: str, output: Output) -> None:
        read = partial(self.journal.read, job_id=job_id)
        definitions = await read(RecordKind.DEFINITION)
        if not definitions:
            try:
                await self._commit_runner.run_in_thread(
                    self._commit_runner.store.abort_output, output, job_id
                )
                self.write_queue.delete_job(job_id)
            except TidemillError as error:
                log.warning(
                    "Job %s was never accepted, but may have an output lock: %s", job_id, error
                )
            return
        [record], [environment] = await read(RecordKind.JOB), await read(RecordKind.ENVIRONMENT)
        attempts, logs = await read(RecordKind.ATTEMPT), await read(RecordKind.LOG)
        log_entry_count = await self.journal.count_records(RecordKind.LOG, job_id)
        self.write_queue.bytes_by_job[job_id] = sum(map(len, [*definitions, *attempts, *logs]))
        self.handle_event(
            events.JobRecovered(
                JobDefinition.FromString(definitions[0]),
                JobRecord.FromString(record),
                map(AttemptRecord.FromString, attempts),
                map(PartitionSums.FromString, await read(RecordKind.PARTITION_SUMS)),
            )
        )
        self._register_active_job(
            job_id, Payload.FromString(environment), log_entry_count, list(map(len, logs))
        )
        log.info("Job %s was recovered from the journal", job_id)

    def _register_active_job(
        self,
        job_id: str,
        environment: Payload,
        log_entry_count: int = 0,
        log_sizes: Sequence[int] = (),
    ) -> None:
        save_entry = partial(self.write_queue.put, RecordKind.LOG, job_id)
        if self.state.jobs[job_id].stream is None:
            job_log = JobLog(save_entry, log_entry_count, sum(log_sizes))
        else:
            delete_entries = partial(self.write_queue.delete_log_entries, job_id)
            job_log = RotatingJobLog(save_entry, delete_entries, log_entry_count, log_sizes)
        redactor = Redactor(environment.secrets) if environment.secrets else None
        self.active_jobs[job_id] = ActiveJob(
            self.state.jobs[job_id], environment, job_log, redactor
        )

    def _execute_effect(self, effect: events.Effect) -> None:
        match effect:
            case events.SendMessage(worker_id, message):
                # Look up the stream now: the worker may reconnect before the callback runs.
                self.write_queue.call_after_commit(
                    partial(self.streams[worker_id].outbox.put_nowait, message)
                )
            case events.SaveAttempt(record):
                self._save_attempt(record)
            case events.SavePartitionSums(job_id, stage_index):
                self.write_queue.put_lazily(
                    RecordKind.PARTITION_SUMS, job_id, effect.to_record, stage_index
                )
            case events.SaveJob(record):
                must_sync = record.phase not in (JobRecord.RUNNING, JobRecord.CHECKING)
                self.write_queue.put(RecordKind.JOB, record.id, record, sync=must_sync)
            case events.DisconnectWorker(worker_id):
                log.warning("Worker %s timed out", worker_id)
                self.streams.pop(worker_id).closed.set()
            case events.BatchEnded(job_id):
                self.active_jobs[job_id].batch_ended.set()
            case events.ArchiveJob(status):
                size = self.write_queue.bytes_by_job[status.id]
                if status.HasField("stream"):
                    # Most of its attempt records have been replaced.
                    size = min(size, MAX_JOB_LOG_BYTES)
                archived = ArchivedJob(status=status, journal_bytes=size)
                self.write_queue.put(RecordKind.ARCHIVE, status.id, archived)
                self.write_queue.put(RecordKind.ENVIRONMENT, status.id, Payload())
                self.write_queue.call_after_commit(partial(self._publish_final_status, archived))
            case _:
                self.write_queue.call_after_commit(
                    lambda: self._spawn_task(self._run_storage_step(effect))
                )

    def _save_attempt(self, record: AttemptRecord) -> None:
        job_id, status = record.assignment.job_id, record.status
        self.write_queue.put(RecordKind.ATTEMPT, job_id, record, record.sequence)
        if status.state != AttemptStatus.RUNNING and (active_job := self.active_jobs.get(job_id)):
            if active_job.redactor and (suffix := active_job.redactor.flush_log(status.id)):
                active_job.log.append(status, suffix)
            active_job.log.end_attempt(status)
        if status.state in (AttemptStatus.FAILED, AttemptStatus.LOST):
            kind = status.failure.Kind.Name(status.failure.kind).lower().replace("_", " ")
            log.info("Attempt %s on worker %s ended: %s", status.id, status.worker_id, kind)

    async def _run_storage_step(self, step: events.StorageStep) -> None:
        if active_job := self.active_jobs.get(step.job_id):
            job = active_job.job
            # A job's result also depends on the files that its caches were computed from.
            async with active_job.storage_lock:
                for each in job.list_lineage() if isinstance(step, events.CheckInputs) else [job]:
                    if failure := await self._commit_runner.run_step(step, each.definition):
                        break
            self.handle_event(events.StorageStepEnded(step, failure))

    def _publish_final_status(self, archived: ArchivedJob) -> None:
        status = archived.status
        self.history.add(archived)
        active_job = self.active_jobs.pop(status.id)
        active_job.final_status.set_result(status)
        active_job.batch_ended.set()
        if active_job.environment.ByteSize():
            self._spawn_task(self.journal.truncate_wal())
        del self.write_queue.bytes_by_job[status.id]
        log.info("Job %s ended: %s", status.id, JobStatus.State.Name(status.state).lower())
        self._expire_history()

    def _expire_history(self) -> None:
        for job_id in self.history.remove_expired(self.get_time()):
            self.write_queue.delete_job(job_id)

    async def _run_tick_loop(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.handle_event(events.Tick())

    async def _run_sweep_loop(self) -> None:
        def sweep_store(definitions: list[JobDefinition]) -> None:
            urls = [
                file.url
                for definition in definitions
                for file in admission.list_job_files(definition)
            ]
            self._commit_runner.store.remove_expired(
                urls + [definition.spec.payload.output.url for definition in definitions]
            )

        while True:
            self._expire_history()
            try:
                unfinished = [active_job.job.definition for active_job in self.active_jobs.values()]
                await self._commit_runner.run_in_thread(sweep_store, unfinished)
            except TidemillError as error:
                log.warning("%s", error)
            await asyncio.sleep(SWEEP_INTERVAL_SECONDS)

    def _spawn_task(self, coroutine: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._handle_task_done)

    def _handle_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self._exit_on_internal_error(error)

    def _exit_on_internal_error(self, error: BaseException) -> None:
        """Exit, because in-memory state may be inconsistent. A restart rebuilds it from the
        journal.
        """
        log.critical("The coordinator is exiting after an internal error", exc_info=error)
        self._is_stopped = True
        for task in self._tasks:
            task.cancel()
        asyncio.get_running_loop().call_soon(sys.exit, 1)
