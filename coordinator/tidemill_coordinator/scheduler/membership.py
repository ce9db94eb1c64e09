"""Cluster membership: worker registration, heartbeats, timeouts and state reconciliation."""

from copy import deepcopy

from tidemill_coordinator.scheduler import config, poison_tasks
from tidemill_coordinator.scheduler.crash_positions import add_position_sample
from tidemill_coordinator.scheduler.draining import register_map_output, start_drain
from tidemill_coordinator.scheduler.events import DisconnectWorker
from tidemill_coordinator.scheduler.job_state import AttemptState
from tidemill_coordinator.scheduler.progress_samples import add_progress_sample
from tidemill_coordinator.scheduler.retry_causes import record_output_loss
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.transitions import handle_attempt_lost
from tidemill_coordinator.scheduler.worker_state import WorkerState, get_worker_location
from tidemill_proto.cluster_pb2 import (
    CoordinatorMessage,
    Heartbeat,
    RegisterResponse,
    RegisterWorker,
)
from tidemill_proto.job_pb2 import Failure, Progress
from tidemill_proto.journal_pb2 import JobRecord


def register_worker(state: SchedulerState, registration: RegisterWorker) -> None:
    worker = WorkerState(
        id=registration.worker_id,
        deadline_tick=state.tick_count + config.HEARTBEAT_TIMEOUT_TICKS,
        shuffle_endpoint=deepcopy(registration.shuffle),
        hosts=(*dict.fromkeys(registration.hosts), get_worker_location(registration.worker_id)),
        slots=registration.slots,
        queue_capacity=registration.queue_capacity,
        slot_memory_bytes=registration.slot_memory_bytes,
        disk_free_bytes=registration.disk_free_bytes,
        last_heartbeat_at=state.now,
    )
    live_attempt_ids = set(registration.live_attempts)
    if previous_worker := state.workers.by_id.get(worker.id):
        for attempt in [
            candidate
            for candidate in previous_worker.running.values()
            if candidate.id in live_attempt_ids
        ]:
            if attempt in previous_worker.queued:
                state.dequeue_attempt(attempt)
            worker.running[attempt.id] = previous_worker.running.pop(attempt.id)
            attempt.worker, attempt.assignment_number = worker, 0
        remove_worker(state, previous_worker, "reconnected without the attempt")
    state.workers.add(worker)
    poison_tasks.clear_worker_crash(state, worker.id)
    is_large_cluster = len(state.workers.by_id) > config.MAX_WORKERS_AT_FULL_HEARTBEAT_RATE
    response = RegisterResponse(heartbeat_seconds=config.HEARTBEAT_SECONDS * (1 + is_large_cluster))
    state.send_message(worker.id, CoordinatorMessage(register_response=response))
    for attempt in list(worker.running.values())[worker.slots :]:
        state.enqueue_attempt(attempt)
    if registration.is_draining:
        start_drain(state, worker)

    for job_id in registration.jobs:
        job = state.jobs.get(job_id)
        if job is None or job.phase == JobRecord.ABORTING:
            state.send_message(worker.id, CoordinatorMessage(job_ended=job_id))
        else:
            job.worker_ids[worker.id] = None
    for attempt_id in registration.map_output_attempt_ids:
        register_map_output(state, worker, attempt_id)
    for attempt_id in dict.fromkeys(
        [*registration.live_attempts, *registration.map_output_attempt_ids]
    ):
        if attempt_id not in worker.running and not _is_accepted_result(state, worker, attempt_id):
            state.send_message(worker.id, CoordinatorMessage(cancel=attempt_id))


def remove_worker(state: SchedulerState, worker: WorkerState, reason: str) -> None:
    state.workers.remove(worker)
    for task in list(worker.outputs):
        record_output_loss(task, f"Worker {worker.name} {reason}.")
        state.set_output_worker(task, None)
    for attempt in list(worker.queued):
        # This keeps the task out of queues, where a crash is harder to attribute.
        attempt.task.lost_attempt_count += 1
        state.revoke_attempt(attempt)
    # A lost attempt can fail its job, which removes other attempts from `worker.running`.
    while worker.running:
        _mark_attempt_lost(state, next(iter(worker.running.values())), reason)


def update_liveness(state: SchedulerState, worker_id: str) -> WorkerState | None:
    """Extend the heartbeat deadline and return the worker, or None if it is not connected."""
    worker = state.workers.by_id.get(worker_id)
    if worker is None or not worker.is_connected:
        return None
    worker.deadline_tick = state.tick_count + config.HEARTBEAT_TIMEOUT_TICKS
    worker.last_heartbeat_at = state.now
    return worker


def handle_heartbeat(state: SchedulerState, worker: WorkerState, heartbeat: Heartbeat) -> None:
    worker.disk_free_bytes = heartbeat.disk_free_bytes
    if worker.disk_free_bytes < config.MIN_FREE_DISK_BYTES:
        state.workers.exclude_worker(worker, "its disk is full", state.now)
    for attempt_id in sorted(heartbeat.live_attempts):
        if attempt := worker.running.get(attempt_id):
            _record_progress(state, attempt, heartbeat.live_attempts[attempt_id])
        else:
            reply_to_stale_attempt(state, worker, attempt_id)
    for attempt in list(worker.running.values()):
        is_received = attempt.assignment_number <= heartbeat.assignments_received
        is_unknown = is_received and attempt.id not in heartbeat.live_attempts
        if is_unknown and attempt.id in worker.running:
            _mark_attempt_lost(state, attempt, "omitted the attempt from its heartbeat")
            reply_to_stale_attempt(state, worker, attempt.id)


def _record_progress(state: SchedulerState, attempt: AttemptState, progress: Progress) -> None:
    attempt.progress = progress
    attempt.positions = add_position_sample(attempt.positions, progress)
    attempt.progress_samples = add_progress_sample(
        attempt.progress_samples, state.now, attempt.fraction_done
    )
    if heavy_keys := progress.heavy_keys:
        attempt.task.stage.metrics.add_heavy_keys(attempt.task.index, heavy_keys)
    state.update_progress(attempt.task)


def reply_to_stale_attempt(state: SchedulerState, worker: WorkerState, attempt_id: str) -> None:
    """Acknowledge the ended attempt `attempt_id` if it is the accepted one, or else cancel it."""
    if _is_accepted_result(state, worker, attempt_id):
        state.send_message(worker.id, CoordinatorMessage(acknowledged=attempt_id))
    else:
        state.send_message(worker.id, CoordinatorMessage(cancel=attempt_id))


def check_worker_timeouts(state: SchedulerState) -> None:
    for worker in list(state.workers.by_id.values()):
        if state.tick_count >= worker.deadline_tick:
            if worker.is_connected:
                _disconnect_unresponsive_worker(state, worker)
            else:
                remove_worker(state, worker, "timed out")
        elif (
            worker.exclusion_reason
            and state.now >= worker.excluded_until
            and worker.disk_free_bytes >= config.MIN_FREE_DISK_BYTES
        ):
            state.workers.unexclude_worker(worker)


def _disconnect_unresponsive_worker(state: SchedulerState, worker: WorkerState) -> None:
    """Reschedule the attempts of `worker`, but keep its map output in case it is only paused."""
    state.effects.append(DisconnectWorker(worker.id))
    poison_tasks.record_worker_crash(state, worker)
    outputs = list(worker.outputs)
    remove_worker(state, worker, "timed out")
    if outputs := [task for task in outputs if task.stage.job.is_running]:
        paused = WorkerState(worker.id, state.tick_count + config.RECONNECT_TIMEOUT_TICKS)
        state.workers.add(paused)
        for task in outputs:
            state.set_output_worker(task, paused)


def _is_accepted_result(state: SchedulerState, worker: WorkerState, attempt_id: str) -> bool:
    task = state.tasks_by_result.get(attempt_id)
    return task is not None and (task.stage.output_shuffle is None or task.output_worker is worker)


def _mark_attempt_lost(state: SchedulerState, attempt: AttemptState, reason: str) -> None:
    message = f"Worker {attempt.worker.name} {reason}."
    handle_attempt_lost(state, attempt, Failure(kind=Failure.WORKER_LOST, message=message))
