"""Builds the JobStatus and WorkerStatus messages. Job status comes from stage metrics."""

from tidemill_coordinator.scheduler.diagnostics import get_diagnostics, get_wait_reason
from tidemill_coordinator.scheduler.job_state import JobState, StageState
from tidemill_coordinator.scheduler.reuse import get_reuse_status
from tidemill_coordinator.scheduler.skew import get_partition_index, rank_keys
from tidemill_coordinator.scheduler.stage_graph import build_graph
from tidemill_coordinator.scheduler.stage_metrics import (
    merge_profiles,
    sum_vectorization,
)
from tidemill_coordinator.scheduler.stage_progress import (
    estimate_seconds_left,
    find_loop_round,
    is_unreached_round,
    measure_progress,
)
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_core.counters import BUILT_IN
from tidemill_core.errors import WARNING_PREFIX
from tidemill_proto.cluster_pb2 import JobStatus, StageStatus, WorkerStatus
from tidemill_proto.job_pb2 import HeavyKey, Output
from tidemill_proto.journal_pb2 import JobRecord

MAX_HEAVY_KEYS = 10


def get_job_status(
    state: SchedulerState, job: JobState, *, include_partitions: bool = False
) -> JobStatus:
    """Return the status of `job`, which has not ended."""
    spec = job.definition.spec
    is_committing = job.phase not in (JobRecord.RUNNING, JobRecord.ABORTING) and not job.is_aborted
    loop_round, loop_round_limit = find_loop_round(job)
    return JobStatus(
        id=job.id,
        name=spec.name,
        state=JobStatus.COMMITTING if is_committing else JobStatus.RUNNING,
        submitted_at=job.definition.submitted_at,
        stages=[_get_stage_status(stage, state.now, include_partitions) for stage in job.stages],
        counters=job.stream.progress.job_counters if job.stream else _sum_counters(job),
        stream=job.stream.progress if job.stream else None,
        waiting_for=get_wait_reason(state, job) if job.is_running else "",
        output=spec.payload.output,
        settings=spec.payload.settings,
        conf=spec.payload.conf,
        priority=spec.priority,
        notes=[
            *job.notes,
            *_describe_earlier_commit(spec.payload.output),
            *get_diagnostics(job, state.now),
        ],
        profile=_merge_profiles(job),
        vectorization=sum_vectorization(stage.metrics for stage in job.stages),
        graph=build_graph(job) if include_partitions else (),
        reuse=get_reuse_status(job),
        loop_round=loop_round,
        loop_round_limit=loop_round_limit,
    )


def get_final_status(
    state: SchedulerState, job: JobState, final_state: JobStatus.State
) -> JobStatus:
    status = get_job_status(state, job, include_partitions=True)
    status.state = final_state
    status.ended_at = state.now
    status.failed_attempt_id = job.failed_attempt_id
    if job.failure is not None:
        status.failure.CopyFrom(job.failure)
    return status


def get_worker_status(worker: WorkerState) -> WorkerStatus:
    return WorkerStatus(
        id=worker.id,
        host=worker.hosts[0] if worker.hosts else "",
        address=worker.shuffle_endpoint.address if worker.shuffle_endpoint else "",
        slots=worker.slots,
        slots_busy=len(worker.running) - len(worker.queued),
        slot_memory_bytes=worker.slot_memory_bytes,
        disk_free_bytes=worker.disk_free_bytes,
        last_heartbeat_at=worker.last_heartbeat_at,
        set_aside="it is draining" if worker.is_draining else worker.exclusion_reason,
    )


def _describe_earlier_commit(output: Output) -> list[str]:
    if not output.has_earlier_commit:
        return []
    return [
        f"{WARNING_PREFIX}the table already has the commit {output.commit_id!r}, so this job does "
        "not change it."
    ]


def _sum_counters(job: JobState) -> dict[str, int]:
    """Return the counters of `job`, with the custom counters of the cache jobs that it reads."""
    totals = job.counters.copy()
    for cache_job in job.list_lineage()[1:]:
        totals.update(
            {name: total for name, total in cache_job.counters.items() if name not in BUILT_IN}
        )
    return {name: total for name, total in totals.items() if -(2**63) <= total < 2**63}


def _get_stage_status(stage: StageState, now: float, include_partitions: bool) -> StageStatus:
    if is_unreached_round(stage):
        return StageStatus(name=stage.plan.name, dropped=True)
    metrics = stage.metrics
    bytes_to_fetch = (
        metrics.bytes_to_fetch
        if stage.tasks
        else sum(shuffle.total_bytes for shuffle in stage.iter_input_shuffles())
    )
    pending_count = len(stage.queue) if stage in stage.job.runnable_stages else 0
    bytes_total = stage.file_bytes + bytes_to_fetch
    progress = measure_progress(stage, bytes_total)
    status = StageStatus(
        name=stage.plan.name,
        tasks=len(stage.tasks) or sum(stage.count_tasks_by_input()),
        tasks_done=progress.tasks_done,
        tasks_recomputing=progress.tasks_recomputing,
        attempts_running=len(stage.running) - stage.queued_count,
        tasks_waiting=stage.queued_count + pending_count,
        retries=stage.retry_count,
        bytes_done=progress.bytes_done,
        bytes_total=bytes_total,
        seconds_left=estimate_seconds_left(stage, now),
        bytes_fetched=metrics.bytes_fetched,
        bytes_to_fetch=bytes_to_fetch,
        fetch_requests=metrics.fetch_request_count,
        fetched_runs=metrics.fetched_run_count,
        started_at=stage.record.started_at,
        ended_at=stage.record.ended_at,
        heavy_keys=[
            HeavyKey(key=key, records=records, partition=get_partition_index(task))
            for key, records, task in rank_keys(stage)[:MAX_HEAVY_KEYS]
        ],
    )
    if include_partitions and any(stage.inputs):
        status.partition_bytes.extend(
            task.input_bytes for task in stage.tasks if stage.inputs[task.input_index]
        )
    return status


def _merge_profiles(job: JobState) -> dict[str, float]:
    profiles = [stage.metrics.seconds_by_line for stage in job.stages]
    # A job that succeeds counts each task once. A stream's earlier epochs are its earlier batches.
    if job.is_aborted or job.stream:
        profiles.append(job.discarded_profile)
    return merge_profiles(profiles)
