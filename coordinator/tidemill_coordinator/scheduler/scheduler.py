"""The scheduler's entry point: applies one event to the state."""

from tidemill_coordinator.scheduler import (
    caches,
    dag,
    draining,
    events,
    job_completion,
    membership,
    placement,
    poison_tasks,
    streams,
    timeouts,
    transitions,
    worker_queues,
)
from tidemill_coordinator.scheduler.job_state import JobState
from tidemill_coordinator.scheduler.part_rewrites import add_rewrite_stage
from tidemill_coordinator.scheduler.recovery import recover_job
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_proto.cluster_pb2 import AttemptReport, CoordinatorMessage
from tidemill_proto.job_pb2 import Progress


def apply_event(state: SchedulerState, event: events.Event, now: float) -> list[events.Effect]:
    """Update `state` for `event` at time `now`, and return the effects to execute."""
    state.now = now
    _dispatch_event(state, event)
    _advance_jobs(state)
    placement.fill_slots(state)
    if isinstance(event, events.Tick):
        placement.start_speculative_attempts(state)
    if state.workers.draining and isinstance(
        event, events.Tick | events.DrainRequested | events.CopyReported
    ):
        draining.advance_drains(state)
    worker_queues.update_queues(state)
    effects, state.effects = state.effects, []
    effects += [events.SaveJob(job.to_record()) for job in state.jobs_to_save]
    state.jobs_to_save.clear()
    return effects


def _dispatch_event(state: SchedulerState, event: events.Event) -> None:
    match event:
        case events.AttemptReported(worker_id, report):
            if worker := membership.update_liveness(state, worker_id):
                _handle_attempt_report(state, worker, report)
        case events.AttemptRevoked(worker_id, attempt_id):
            worker = membership.update_liveness(state, worker_id)
            if worker and (attempt := worker.running.get(attempt_id)):
                state.revoke_attempt(attempt)
        case events.HeartbeatReceived(worker_id, heartbeat):
            if worker := membership.update_liveness(state, worker_id):
                membership.handle_heartbeat(state, worker, heartbeat)
                caches.evict_caches(state, worker)
        case events.WorkerJoined(registration):
            membership.register_worker(state, registration)
        case events.WorkerLost(worker_id):
            if worker := membership.update_liveness(state, worker_id):
                poison_tasks.record_worker_crash(state, worker)
                membership.remove_worker(state, worker, "disconnected")
                state.workers.reoffer_workers()
        case events.DrainRequested(worker_id):
            if worker := membership.update_liveness(state, worker_id):
                draining.start_drain(state, worker)
        case events.CopyReported(worker_id, copied):
            if worker := membership.update_liveness(state, worker_id):
                draining.handle_outputs_copied(state, worker, copied)
        case events.Tick():
            state.tick_count += 1
            membership.check_worker_timeouts(state)
            caches.expire_leases(state)
            streams.expire_leases(state)
            poison_tasks.check_suspects(state)
            timeouts.check_job_timeouts(state)
            state.workers.reoffer_workers()
        case events.JobAccepted(definition):
            state.add_job(job := JobState(definition))
            caches.register_job(state, job)
            state.jobs_to_save[job] = None
        case events.JobRecovered():
            recover_job(state, event)
        case events.KillRequested(job_id):
            if target := state.jobs.get(job_id):
                job_completion.stop_job(state, target, None)
        case events.CacheLeasesUpdated():
            caches.update_leases(state, event)
        case events.BatchStarted():
            streams.start_batch(state, event)
        case events.StreamUpdated():
            streams.update_stream(state, event)
        case events.StorageStepEnded(step, failure):
            job_completion.handle_storage_step_ended(state, step, failure)


def _handle_attempt_report(
    state: SchedulerState, worker: WorkerState, report: AttemptReport
) -> None:
    attempt = worker.running.get(report.attempt_id)
    if attempt is None:
        membership.reply_to_stale_attempt(state, worker, report.attempt_id)
        return
    state.send_message(worker.id, CoordinatorMessage(acknowledged=attempt.id))
    if report.outcome.HasField("success"):
        attempt.task.stage.metrics.add_slot_seconds(report.slot_seconds)
        transitions.handle_attempt_succeeded(state, attempt, report.outcome.success)
    else:
        attempt.progress = Progress(profile=report.outcome.profile)
        transitions.handle_attempt_failed(state, attempt, report.outcome.failure)


def _advance_jobs(state: SchedulerState) -> None:
    if not state.jobs_to_advance:
        return
    # Advancing a job can add its cache jobs and its readers to `jobs_to_advance`.
    while state.jobs_to_advance:
        job = next(iter(state.jobs_to_advance))
        if job.is_computing:
            caches.end_job_if_required(state, job)
        if job.is_running and not (job.stream and job.stream.is_idle):
            _advance_job(state, job)
        del state.jobs_to_advance[job]
    state.workers.reoffer_workers()


def _advance_job(state: SchedulerState, job: JobState) -> None:
    dag.advance_job(state, job)
    if job.cached_shuffle is None:
        if job.is_complete and add_rewrite_stage(state, job):
            dag.advance_job(state, job)
        if job.stream and job.is_complete:
            streams.end_batch(state, job)
        while job.is_running and job.is_complete and not job.stream:
            job_completion.complete_phase(state, job)
            if job.is_running:
                dag.advance_job(state, job)
    placement.update_runnable_jobs(state, job)
