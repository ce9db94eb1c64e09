"""The scheduler's state, and the mutators that keep its indexes consistent."""

import math
from collections import OrderedDict

from tidemill_coordinator.scheduler.config import MAX_CACHE_FAILURES
from tidemill_coordinator.scheduler.events import Effect, SaveAttempt, SendMessage
from tidemill_coordinator.scheduler.job_state import (
    AttemptState,
    JobState,
    ShuffleState,
    StageState,
    TaskResult,
    TaskState,
    compute_fraction,
)
from tidemill_coordinator.scheduler.retry_causes import record_attempt_error
from tidemill_coordinator.scheduler.stage_metrics import add_profile
from tidemill_coordinator.scheduler.worker_state import WorkerPool, WorkerState
from tidemill_proto.cluster_pb2 import AttemptStatus, CoordinatorMessage
from tidemill_proto.job_pb2 import Failure, Success
from tidemill_proto.journal_pb2 import AttemptRecord


class SchedulerState:
    def __init__(self, incarnation: int) -> None:
        # How many times a coordinator has started on this journal.
        self.incarnation = incarnation
        self.now = 0.0
        self.tick_count = 0
        self.workers = WorkerPool()
        self.jobs: dict[str, JobState] = {}
        self.running: dict[str, AttemptState] = {}
        # Each queued attempt is in one of these two. The second have been sent `revoke`.
        self.revocable_attempts: OrderedDict[AttemptState, None] = OrderedDict()
        self.revoking_attempts: set[AttemptState] = set()
        self.tasks_by_result: dict[str, TaskState] = {}
        # Incremented whenever the location of any map output changes.
        self.location_version = 0
        # For each task with `crashes`, how long it has been in quarantine.
        self.quarantine_ticks_by_suspect: dict[TaskState, int] = {}
        # The jobs that have a task to start.
        self.runnable_jobs: dict[JobState, None] = {}
        # The global virtual time, at which a newly runnable job starts, and the sum of job weights.
        self.virtual_seconds = 0.0
        self.total_weight = 0.0
        # The cache jobs that a client holds, with the tick at which each lease expires.
        self.cache_leases: dict[JobState, int] = {}
        # The cached shuffles that are retained without a reader, least recently used first.
        self.pinned_shuffles: dict[ShuffleState, JobState] = {}
        self.failures_by_cache_job: dict[str, Failure] = {}

        # Accumulated while the current event is handled.
        self.effects: list[Effect] = []
        self.jobs_to_advance: dict[JobState, None] = {}
        self.jobs_to_save: dict[JobState, None] = {}

    def add_job(self, job: JobState) -> None:
        self.jobs[job.id] = job
        self.total_weight += job.weight
        self.jobs_to_advance[job] = None

    def remove_job(self, job: JobState) -> None:
        del self.jobs[job.id]
        self.total_weight -= job.weight
        for shuffle in job.imported_shuffles:
            if shuffle.source is not None:
                del shuffle.source.importers[shuffle]
        self.jobs_to_advance.update(dict.fromkeys(job.cache_jobs))
        if job.cached_shuffle is not None:
            self.cache_leases.pop(job, None)
            self.pinned_shuffles.pop(job.cached_shuffle, None)
            if job.failure is not None:
                self.failures_by_cache_job[job.id] = job.failure
                if len(self.failures_by_cache_job) > MAX_CACHE_FAILURES:
                    del self.failures_by_cache_job[next(iter(self.failures_by_cache_job))]

    def add_virtual_time(self, job: JobState, seconds: float) -> None:
        job.virtual_seconds += seconds / job.weight
        # The global virtual time must advance, or a stream of new jobs would starve an old one.
        self.virtual_seconds += seconds / self.total_weight

    def send_message(self, worker_id: str, message: CoordinatorMessage) -> None:
        worker = self.workers.by_id.get(worker_id)
        if worker is not None and worker.is_connected:
            self.effects.append(SendMessage(worker_id, message))

    def add_attempt(self, attempt: AttemptState) -> None:
        task, worker = attempt.task, attempt.worker
        self.running[attempt.id] = worker.running[attempt.id] = attempt
        task.stage.running[attempt.id] = attempt
        task.running += (attempt,)
        attempt.location_version = self.location_version
        task.stage.requeue_task(task)
        task.stage.job.worker_ids[worker.id] = None
        self.workers.update_free_list(worker)
        if len(worker.running) > worker.slots and worker.is_connected:
            self.enqueue_attempt(attempt)

    def enqueue_attempt(self, attempt: AttemptState) -> None:
        attempt.worker.queued[attempt] = self.revocable_attempts[attempt] = None
        attempt.task.stage.queued_count += 1

    def dequeue_attempt(self, attempt: AttemptState) -> None:
        del attempt.worker.queued[attempt]
        self.revocable_attempts.pop(attempt, None)
        self.revoking_attempts.discard(attempt)
        attempt.task.stage.queued_count -= 1
        attempt.record.status.started_at = self.now

    def revoke_attempt(self, attempt: AttemptState) -> None:
        """End `attempt`, which never started, so that the task's next attempt has its number."""
        self.end_attempt(attempt, AttemptStatus.REVOKED)
        status = attempt.record.status
        if attempt.task.stage.attempt_count_by_task[status.task] == status.number:
            attempt.task.stage.attempt_count_by_task[status.task] -= 1

    def end_attempt(
        self, attempt: AttemptState, state: AttemptStatus.State, failure: Failure | None = None
    ) -> None:
        task, worker, status = attempt.task, attempt.worker, attempt.record.status
        del self.running[attempt.id], worker.running[attempt.id], task.stage.running[attempt.id]
        task.running = tuple(other for other in task.running if other is not attempt)
        if worker.queued:
            # If it had a slot, the worker gives that to its oldest queued attempt.
            self.dequeue_attempt(attempt if attempt in worker.queued else next(iter(worker.queued)))
        status.state = state
        status.ended_at = self.now
        if failure is not None:
            status.failure.CopyFrom(failure)
            record_attempt_error(task, status)
        if state != AttemptStatus.SUCCEEDED and attempt.progress:
            attempt.record.profile.update(attempt.progress.profile)
            add_profile(task.stage.job.discarded_profile, attempt.record.profile)
        # The record is final, so it needs no copy.
        self.effects.append(SaveAttempt(attempt.record))
        self.add_virtual_time(
            task.stage.job, self.now - status.started_at - attempt.charged_seconds
        )
        # This worker has a warm task process, so it is offered the newly runnable tasks first.
        worker.last_job_id = task.stage.job.id
        self.workers.update_free_list(worker, at_front=True)
        if state != AttemptStatus.SUCCEEDED:
            task.stage.requeue_task(task)
            self.update_progress(task)
            self.jobs_to_advance[task.stage.job] = None

    def cancel_attempt(self, attempt: AttemptState) -> None:
        self.end_attempt(attempt, AttemptStatus.CANCELLED)
        self.send_message(attempt.worker.id, CoordinatorMessage(cancel=attempt.id))

    def save_attempt(self, attempt: AttemptState) -> None:
        record = AttemptRecord()
        record.CopyFrom(attempt.record)
        self.effects.append(SaveAttempt(record))

    def set_result(self, task: TaskState, record: AttemptRecord, success: Success) -> None:
        """Accept the attempt of `record` as the result of `task`, replacing any previous result."""
        stage = task.stage
        if task.result is None:
            stage.metrics.add_first_success(record.status, success, task.input_bytes)
        else:
            del self.tasks_by_result[task.result.attempt_id]
            _update_totals(stage, task.result, task.result.success, -1)
        task.result = TaskResult(record.status.id, record.success, record.shuffle_bytes)
        task.same_worker_retry_at = math.inf
        task.crashes = ()
        task.retry_cause = None
        self.tasks_by_result[task.result.attempt_id] = task
        _update_totals(stage, task.result, success, 1)
        stage.requeue_task(task)
        self.update_progress(task)

    def set_output_worker(self, task: TaskState, worker: WorkerState | None) -> None:
        stage = task.stage
        assert stage.output_shuffle is not None
        if task.output_worker is not None:
            del task.output_worker.outputs[task]
            stage.available_output_count -= task.output_worker.is_connected
        task.output_worker = worker
        self.location_version += 1
        task.location_version = self.location_version
        if worker is not None:
            worker.outputs[task] = stage.job.worker_ids[worker.id] = None
            stage.available_output_count += worker.is_connected
            if worker.is_connected:
                task.retry_cause = None
        stage.requeue_task(task)
        importers = stage.output_shuffle.importers
        for shuffle in (stage.output_shuffle, *importers):
            shuffle.locations_message = None
            shuffle.notified_workers.clear()
        is_evicted = (
            stage.output_shuffle is stage.job.cached_shuffle
            and stage.output_shuffle not in self.pinned_shuffles
            and not stage.output_shuffle.has_pending_readers
        )
        if worker is None or stage.is_output_available or is_evicted:
            self.jobs_to_advance.update(dict.fromkeys([stage.job, *importers.values()]))

    def discard_output(self, task: TaskState) -> None:
        if task.output_worker is not None and task.result is not None:
            self.send_message(
                task.output_worker.id, CoordinatorMessage(cancel=task.result.attempt_id)
            )
            self.set_output_worker(task, None)

    def clear_results(self, stage: StageState) -> None:
        """Cancel the attempts of `stage`, and remove its results from the indexes."""
        for attempt in list(stage.running.values()):
            self.cancel_attempt(attempt)
        for task in stage.tasks:
            if task.output_worker is not None:
                self.set_output_worker(task, None)
            if task.result is not None:
                self.tasks_by_result.pop(task.result.attempt_id, None)

    def update_progress(self, task: TaskState) -> None:
        if task.stage.job.is_aborted and task.result is None:
            # The final status shows how far the cancelled attempts had got.
            return
        done = fetched = 0.0 if task.result is None else 1.0
        records_left = 0
        for attempt in task.running:
            if progress := attempt.progress:
                fraction = attempt.fraction_done
                if fraction > done or not (done or records_left):
                    done, records_left = fraction, progress.records_left
                fetched = max(
                    fetched, compute_fraction(progress.bytes_fetched, progress.bytes_to_fetch)
                )
        bytes_done = int(task.input_bytes * done)
        bytes_fetched = (
            int(task.input_bytes * max(done, fetched)) if task.stage.inputs[task.input_index] else 0
        )
        task.stage.metrics.bytes_done += bytes_done - task.bytes_done
        task.stage.metrics.bytes_fetched += bytes_fetched - task.bytes_fetched
        task.stage.metrics.records_left += records_left - task.records_left
        task.bytes_done, task.bytes_fetched = bytes_done, bytes_fetched
        task.records_left = records_left


def _update_totals(stage: StageState, result: TaskResult, success: Success, sign: int) -> None:
    stage.metrics.shuffle_bytes += sign * result.shuffle_bytes
    if stage.plan.result:
        stage.metrics.result_bytes += sign * len(success.result)
        return
    amounts, stage_totals, job_totals = success.counters, stage.metrics.counters, stage.job.counters
    for name in amounts:
        amount = sign * amounts[name]
        stage_totals[name] += amount
        job_totals[name] += amount
