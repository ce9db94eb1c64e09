"""Cache jobs: their readers, their leases and the eviction of their data.

A cache job computes a cached pipeline into a one-to-one shuffle, and then stays unfinished. Its
map output is therefore tracked, recomputed and recovered like that of any job. It ends when it has
neither a lease nor a reader.
"""

from collections import Counter
from copy import deepcopy

from tidemill_coordinator.scheduler import config
from tidemill_coordinator.scheduler.events import CacheLeasesUpdated
from tidemill_coordinator.scheduler.job_completion import abort_job, enter_phase
from tidemill_coordinator.scheduler.job_state import JobState
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_proto.job_pb2 import Failure
from tidemill_proto.journal_pb2 import JobRecord


def register_job(state: SchedulerState, job: JobState) -> None:
    """Link the new or recovered `job` to the cache jobs that it reads. Lease it if it is one."""
    for shuffle in job.imported_shuffles:
        cache_job = state.jobs.get(shuffle.cache_job_id)
        if cache_job is None or cache_job.cached_shuffle is None:
            continue
        shuffle.source, shuffle.writers = cache_job.cached_shuffle, cache_job.cached_shuffle.writers
        cache_job.cached_shuffle.importers[shuffle] = job
        job.cache_jobs.append(cache_job)
        # MAX_LOST_ATTEMPTS is a limit for one job, and not for the lifetime of a cache.
        for task in shuffle.writers[0].tasks:
            task.lost_attempt_count = 0
        if cache_job in state.cache_leases:
            _pin_cache(state, cache_job)
    if job.cached_shuffle is not None:
        state.cache_leases[job] = state.tick_count + config.CACHE_LEASE_TICKS
        _pin_cache(state, job)


def update_leases(state: SchedulerState, event: CacheLeasesUpdated) -> None:
    for job_id in event.renewed_job_ids:
        if (job := state.jobs.get(job_id)) in state.cache_leases:
            state.cache_leases[job] = state.tick_count + config.CACHE_LEASE_TICKS
    for job_id in event.released_job_ids:
        if (job := state.jobs.get(job_id)) in state.cache_leases:
            _release_lease(state, job)


def expire_leases(state: SchedulerState) -> None:
    for job in [job for job, tick in state.cache_leases.items() if state.tick_count >= tick]:
        _release_lease(state, job)


def evict_caches(state: SchedulerState, worker: WorkerState) -> None:
    """Unpin the least recently used caches until they fill at most half of `worker`'s space."""
    if sum(shuffle.total_bytes for shuffle in state.pinned_shuffles) <= worker.disk_free_bytes:
        return
    bytes_by_job: Counter[JobState] = Counter()
    for task in worker.outputs:
        if task.result is not None and task.stage.output_shuffle in state.pinned_shuffles:
            bytes_by_job[task.stage.job] += task.result.shuffle_bytes
    max_bytes = (bytes_by_job.total() + worker.disk_free_bytes) // 2
    for job in list(state.pinned_shuffles.values()):
        if bytes_by_job.total() <= max_bytes:
            return
        if bytes_by_job.pop(job, 0):
            _unpin_cache(state, job)


def end_job_if_required(state: SchedulerState, job: JobState) -> None:
    """End the running `job` if a cache job that it reads has ended, or if it is an unused cache."""
    for shuffle in job.imported_shuffles:
        cache_job = shuffle.writers[0].job if shuffle.writers else None
        if cache_job is None or not cache_job.is_computing:
            abort_job(state, job, _get_cache_failure(state, shuffle.cache_job_id, cache_job))
            return
    if job.cached_shuffle is None:
        return
    readers = job.list_readers()
    is_unused = not readers and job not in state.cache_leases
    if job.is_complete:
        if is_unused:
            enter_phase(state, job, JobRecord.COMMITTING)
    # Killing an action must also stop the first computation of its caches.
    elif is_unused or (readers and all(reader.is_aborted for reader in readers)):
        abort_job(state, job, None)


def _get_cache_failure(state: SchedulerState, job_id: str, cache_job: JobState | None) -> Failure:
    failure = cache_job.failure if cache_job else state.failures_by_cache_job.get(job_id)
    if failure is not None:
        return deepcopy(failure)
    message = (
        f"Job {job_id}, which stored a cached pipeline that this job reads, was killed or has "
        "ended. Run this job again, and the pipeline is computed again."
    )
    return Failure(kind=Failure.SHUFFLE_LOST, message=message)


def _pin_cache(state: SchedulerState, job: JobState) -> None:
    """Retain the data of `job` while it has no reader, as the most recently used cache."""
    assert job.cached_shuffle is not None
    state.pinned_shuffles.pop(job.cached_shuffle, None)
    state.pinned_shuffles[job.cached_shuffle] = job


def _unpin_cache(state: SchedulerState, job: JobState) -> None:
    assert job.cached_shuffle is not None
    state.pinned_shuffles.pop(job.cached_shuffle, None)
    state.jobs_to_advance[job] = None


def _release_lease(state: SchedulerState, job: JobState) -> None:
    del state.cache_leases[job]
    _unpin_cache(state, job)
