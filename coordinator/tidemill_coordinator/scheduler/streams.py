"""Continuous jobs: one job whose stages are reset for each batch that its driver sends.

Stages that do not depend on the stream, such as those of a joined table, run once and keep their
output. No batch is recovered from the journal: after a restart, the driver sends it again.
"""

from collections import Counter
from collections.abc import Iterable
from copy import deepcopy

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.dag import reset_stage
from tidemill_coordinator.scheduler.events import (
    BatchEnded,
    BatchStarted,
    SaveAttempt,
    StreamUpdated,
)
from tidemill_coordinator.scheduler.job_completion import enter_phase, stop_job
from tidemill_coordinator.scheduler.job_state import JobState, StreamState, TaskState
from tidemill_coordinator.scheduler.part_rewrites import list_output_files
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_core.continuous.checkpoints import find_max_watermark
from tidemill_proto.cluster_pb2 import AttemptStatus
from tidemill_proto.continuous_pb2 import BatchResult
from tidemill_proto.job_pb2 import BatchInput, Failure
from tidemill_proto.journal_pb2 import AttemptRecord, JobRecord


def start_batch(state: SchedulerState, event: BatchStarted) -> None:
    job = state.jobs[event.job_id]
    assert job.stream is not None
    plan = job.definition.spec.plan
    if job.stages[-1].rewrites:
        reset_stage(state, job.stages.pop())
    for stage in job.stream.batch_stages:
        reset_stage(state, stage)
        stage.attempt_count_by_task.clear()
        stage.crashes_by_task.clear()
        stage.retry_count = 0
        if stage.index in event.inputs_by_stage:
            stage.set_inputs(*event.inputs_by_stage[stage.index])
        if (shuffle := stage.output_shuffle) is not None:
            planned = plan.shuffles[shuffle.index]
            shuffle.partition_count = (
                event.batch.state_partitions if planned.is_stateful else planned.partitions
            )
    job.first_failed_attempt = None
    job.stream.batch, job.stream.result = event.batch, None


def make_task_batch(stream: StreamState, task: TaskState) -> BatchInput:
    """Return the current batch with only the split and the state files of `task`."""
    assert stream.batch is not None
    stage, batch = task.stage, deepcopy(stream.batch)
    del batch.splits[:], batch.state_files[:]
    shuffle = stage.inputs[task.input_index]
    if stage.plan.inputs[task.input_index].files.is_stream:
        batch.splits.extend(stream.batch.splits[task.split_index : task.split_index + 1])
    elif shuffle and stage.job.definition.spec.plan.shuffles[shuffle.index].is_stateful:
        files = stream.batch.state_files
        batch.state_files.extend(file for file in files if file.partition == task.split_index)
        earlier_tasks = (each for other in stage.job.stages[: stage.index] for each in other.tasks)
        outputs = (each.result.success.batch for each in earlier_tasks if each.result)
        if (watermark := find_max_watermark([batch, *outputs])) is not None:
            batch.next_watermark = watermark
    return batch


def end_batch(state: SchedulerState, job: JobState) -> None:
    """Record the result of the batch of `job`, whose stages are all done."""
    stream = job.stream
    assert stream is not None
    for stage in job.stages:
        for attempt in list(stage.running.values()):
            state.cancel_attempt(attempt)
    job.runnable_stages = []
    stages = [stage for stage in job.stages if stage in stream.batch_stages or stage.rewrites]
    counters: Counter[str] = Counter()
    for stage in stages:
        counters.update(stage.metrics.counters)
    successes = [task.result.success for stage in stages for task in stage.tasks if task.result]
    stream.result = BatchResult(
        # The files of the other stages are their skipped records.
        files=list_output_files(stages if stream.has_ended_batch else job.stages),
        outputs=[success.batch for success in successes if success.HasField("batch")],
        counters=counters,
    )
    stream.has_ended_batch = True
    state.effects.append(BatchEnded(job.id))


def cancel_recovered_attempts(state: SchedulerState, attempts: Iterable[AttemptRecord]) -> None:
    for record in attempts:
        if record.status.state == AttemptStatus.RUNNING:
            record.status.state, record.status.ended_at = AttemptStatus.CANCELLED, state.now
            state.effects.append(SaveAttempt(record))


def update_stream(state: SchedulerState, event: StreamUpdated) -> None:
    update = event.update
    job = state.jobs.get(update.job_id)
    if job is None or job.stream is None or not job.is_computing:
        return
    job.stream.silent_tick_count = 0
    if update.HasField("progress"):
        job.stream.progress = update.progress
    if update.HasField("failure"):
        stop_job(state, job, update.failure)
    elif update.is_finished:
        enter_phase(state, job, JobRecord.COMMITTING)


def expire_leases(state: SchedulerState) -> None:
    for job in list(state.jobs.values()):
        if job.stream is not None and job.is_computing:
            job.stream.silent_tick_count += 1
            if job.stream.silent_tick_count >= config.STREAM_LEASE_TICKS:
                message = (
                    "The client that drives the stream has stopped or cannot be reached. Run the "
                    "same command again to resume after the last committed batch."
                )
                stop_job(state, job, Failure(kind=Failure.TIMEOUT, message=message, permanent=True))
