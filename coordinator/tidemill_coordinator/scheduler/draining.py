"""Drains a worker: its attempts finish, other workers copy its map output, and then it exits."""

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.assignments import send_map_output_locations
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_queues import revoke_queue
from tidemill_coordinator.scheduler.worker_state import Drain, WorkerState
from tidemill_proto.cluster_pb2 import (
    CoordinatorMessage,
    CopyMapOutputs,
    FetchFileRequest,
    MapOutputsCopied,
)


def start_drain(state: SchedulerState, worker: WorkerState) -> None:
    state.workers.start_drain(worker)
    revoke_queue(state, worker)
    state.workers.reoffer_workers()


def advance_drains(state: SchedulerState) -> None:
    """Start the next copies of each draining worker, or tell it to exit."""
    pool = state.workers
    for worker, drain in pool.draining.items():
        for target in list(drain.file_count_by_target):
            if pool.by_id.get(target.id) is not target:
                del drain.file_count_by_target[target]
        if drain.file_count_by_target:
            continue
        if worker.outputs and pool.usable and drain.failure_count < config.MAX_COPY_FAILURES:
            _start_copies(state, worker, drain)
        elif not worker.running:
            _send_moved_locations(state, drain)
            state.send_message(worker.id, CoordinatorMessage(drained=True))


def handle_outputs_copied(
    state: SchedulerState, target: WorkerState, copied: MapOutputsCopied
) -> None:
    source = state.workers.by_id.get(copied.source_worker_id)
    if source and (drain := state.workers.draining.get(source)):
        requested_count = drain.file_count_by_target.pop(target, 0)
        drain.failure_count += len(copied.attempt_ids) < requested_count
    for attempt_id in copied.attempt_ids:
        if not register_map_output(state, target, attempt_id):
            state.send_message(target.id, CoordinatorMessage(cancel=attempt_id))


def register_map_output(state: SchedulerState, worker: WorkerState, attempt_id: str) -> bool:
    """Use the file of `attempt_id` on `worker` if it is needed, and return whether it is in use."""
    task = state.tasks_by_result.get(attempt_id)
    if task is None or task.stage.output_shuffle is None:
        return False
    current = task.output_worker
    # After a restart, `current` is the worker that ran the attempt, even if its file was copied.
    if (
        current is None
        or not current.is_connected
        or (current.is_draining and not worker.is_draining)
    ):
        if current and (drain := state.workers.draining.get(current)):
            drain.moved_shuffles[task.stage.output_shuffle] = None
        state.set_output_worker(task, worker)
        for rerun in task.running:
            state.cancel_attempt(rerun)
        state.jobs_to_advance[task.stage.job] = None
    return task.output_worker is worker


def _start_copies(state: SchedulerState, source: WorkerState, drain: Drain) -> None:
    targets = sorted(state.workers.usable.values(), key=lambda worker: len(worker.outputs))
    targets = targets[: min(config.MAX_COPY_TARGETS, len(source.outputs))]
    tasks = list(source.outputs)
    for index, target in enumerate(targets):
        request = CopyMapOutputs(source_worker_id=source.id, source=source.shuffle_endpoint)
        for task in tasks[index :: len(targets)]:
            assert task.result is not None
            job = task.stage.job
            job.worker_ids[target.id] = None
            request.files.append(FetchFileRequest(job_id=job.id, attempt_id=task.result.attempt_id))
        drain.file_count_by_target[target] = len(request.files)
        state.send_message(target.id, CoordinatorMessage(copy_map_outputs=request))


def _send_moved_locations(state: SchedulerState, drain: Drain) -> None:
    """Update the workers whose running attempts may still be fetching from the draining one."""
    if not drain.moved_shuffles:
        return
    for attempt in state.running.values():
        stage = attempt.task.stage
        for shuffle in stage.iter_read_shuffles():
            if (shuffle.source or shuffle) in drain.moved_shuffles and shuffle.is_readable:
                send_map_output_locations(state, stage.job.id, shuffle, attempt.worker)
    drain.moved_shuffles.clear()
