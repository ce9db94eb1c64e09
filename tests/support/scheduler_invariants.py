"""The scheduler's invariants between events. Checking scans all state, so only tests do it."""

from collections import Counter
from itertools import groupby
from operator import attrgetter

from tidemill_coordinator.scheduler.config import MAX_TASK_FAILURES
from tidemill_coordinator.scheduler.job_state import JobState, StageState, TaskState
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_proto.job_pb2 import PartitionSlice


def check_invariants(state: SchedulerState) -> None:
    assert not (state.effects or state.jobs_to_advance or state.jobs_to_save)
    assert not (state.workers.free and state.runnable_jobs), "a slot idles while a task waits"
    _check_workers(state)
    _check_caches(state)
    jobs = [job for job in state.jobs.values() if job.is_running]
    for job in jobs:
        _check_job(state, job)
    stages = [stage for job in jobs for stage in job.stages if stage.phase == job.phase]
    tasks = [task for stage in stages for task in stage.tasks]
    assert state.running == {attempt.id: attempt for task in tasks for attempt in task.running}
    assert state.tasks_by_result == {
        owner.result.attempt_id: owner for owner in tasks if owner.result
    }
    assert set(state.runnable_jobs) <= set(jobs)
    for task in tasks:
        assert not task.crashes or task in state.quarantine_ticks_by_suspect
        assert not any(crash.worker_id in state.workers.usable for crash in task.crashes)


def _check_workers(state: SchedulerState) -> None:
    pool = state.workers
    connected = [worker for worker in pool.by_id.values() if worker.is_connected]
    staying = [worker for worker in connected if not worker.is_draining]
    usable = [worker for worker in staying if not worker.exclusion_reason]
    assert pool.draining.keys() == set(connected) - set(staying)
    assert pool.usable == {worker.id: worker for worker in usable}
    assert pool.reconnecting_workers == pool.by_id.keys() - {worker.id for worker in connected}
    assert usable or not staying, "the last worker is excluded"
    assert pool.slot_count == sum(worker.slots for worker in usable)
    assert dict(pool.usable_by_host) == Counter(
        host for usable_worker in usable for host in usable_worker.hosts
    )
    assert {*pool.free, *pool.unmatched_workers} == {
        candidate for candidate in usable if len(candidate.running) < candidate.slots
    }
    for worker in pool.by_id.values():
        assert all(task.output_worker is worker for task in worker.outputs)
        assert all(
            attempt.worker is worker and state.running[attempt.id] is attempt
            for attempt in worker.running.values()
        )
        excess_count = len(worker.running) - worker.slots if worker.is_connected else 0
        assert len(worker.queued) == max(excess_count, 0)
        assert all(worker.running[attempt.id] is attempt for attempt in worker.queued)
    assert all(len(worker.queued) <= worker.queue_capacity for worker in connected)
    _check_queues(state)


def _check_queues(state: SchedulerState) -> None:
    pool, revocable = state.workers, state.revocable_attempts
    queued = [attempt for worker in pool.by_id.values() for attempt in worker.queued]
    assert Counter(queued) == Counter([*revocable, *state.revoking_attempts])
    assert not any(attempt.worker.is_draining for attempt in revocable)
    idle_worker_count = len(pool.free) + len(pool.unmatched_workers)
    assert not revocable or len(state.revoking_attempts) >= idle_worker_count
    queued_jobs = {attempt.task.stage.job for attempt in revocable}
    assert not queued_jobs or len(queued_jobs | set(state.runnable_jobs)) == 1


def _check_caches(state: SchedulerState) -> None:
    jobs = state.jobs.values()
    assert set(state.pinned_shuffles.values()) <= state.cache_leases.keys() <= set(jobs)
    assert {(job, reader) for job in jobs for reader in job.list_readers()} == {
        (cache_job, job) for job in jobs for cache_job in job.cache_jobs if cache_job in jobs
    }
    for job in filter(attrgetter("is_computing"), jobs):
        assert all(shuffle.source for shuffle in job.imported_shuffles)
        assert all(cache_job.is_computing for cache_job in job.cache_jobs)
        if (shuffle := job.cached_shuffle) is None:
            continue
        assert shuffle.importers or job in state.cache_leases, f"cache {job.id} has leaked"
        importers = [each for each, reader in shuffle.importers.items() if reader.is_computing]
        assert shuffle.has_pending_readers == any(each.has_pending_readers for each in importers)
        if shuffle not in state.pinned_shuffles and not importers:
            assert not shuffle.writers[0].available_output_count, f"cache {job.id} is not evicted"


def _check_job(state: SchedulerState, job: JobState) -> None:
    if job.stream and job.stream.is_idle:
        assert job not in state.runnable_jobs and not any(stage.running for stage in job.stages)
        return
    assert job.cached_shuffle or not job.is_complete
    counters: Counter[str] = Counter()
    has_runnable_task = False
    for stage in job.stages:
        if stage.phase == job.phase:
            _check_stage(state, stage)
        counters.update(stage.metrics.counters)
        if stage.is_ready:
            has_runnable_task |= bool(stage.queue)
        else:
            assert stage not in job.runnable_stages
    assert counters == job.counters
    assert has_runnable_task == (job in state.runnable_jobs)
    has_reconnecting_worker = not state.workers.reconnecting_workers.isdisjoint(job.worker_ids)
    is_busy = any(stage.running for stage in job.stages)
    waits_for_cache = any(
        shuffle.has_pending_readers and not shuffle.is_readable for shuffle in job.imported_shuffles
    )
    is_idle_cache = job.is_complete and (
        job.cached_shuffle.is_readable or not job.cached_shuffle.has_pending_readers
    )
    assert (
        has_runnable_task or is_busy or has_reconnecting_worker or waits_for_cache or is_idle_cache
    ), f"job {job.id} is stuck"


def _check_stage(state: SchedulerState, stage: StageState) -> None:
    tasks = stage.tasks
    assert not (stage.is_dropped and tasks)
    _check_slices(stage)
    assert stage.metrics.tasks_done == sum(task.result is not None for task in tasks)
    assert stage.metrics.bytes_done == sum(task.bytes_done for task in tasks)
    assert stage.metrics.records_left == sum(task.records_left for task in tasks)
    for queue in (stage.pending_tasks, stage.recompute_tasks):
        assert queue.input_bytes == sum(task.input_bytes for task in queue.tasks)
    assert stage.available_output_count == sum(
        bool(task.output_worker and task.output_worker.is_connected) for task in tasks
    )
    assert stage.queued_count == sum(item in item.worker.queued for item in stage.running.values())
    assert len(stage.running) == sum(len(task.running) for task in tasks)
    for task in tasks:
        assert _is_consistent(state, task), f"{stage.job.id}: {task.name} is inconsistent"


def _check_slices(stage: StageState) -> None:
    """The slices of a partition cover each key of each map once, in the order of the output."""
    sliced_tasks = [task for task in stage.tasks if task.partition_slice is not None]
    assert len(sliced_tasks) == len(stage.record.slices)
    if stage.plan.is_merge and stage.tasks:
        assert sliced_tasks == stage.tasks
        [writer] = stage.inputs[0].writers
        assert [
            (task.input_index, index) for task in stage.tasks for index in _list_maps(task)
        ] == [(task.input_index, task.index) for task in writer.tasks]
        assert stage.output_shuffle.partition_count == stage.inputs[0].partition_count
        return
    for (input_index, _), tasks in groupby(sliced_tasks, attrgetter("input_index", "split_index")):
        [writer] = stage.get_input_shuffle(input_index).writers
        next_key = b""
        for key_range, key_tasks in groupby(tasks, attrgetter("partition_slice.key_range")):
            assert key_range.start == next_key
            next_key = key_range.end if key_range.HasField("end") else None
            _check_key_slices(stage, writer, list(key_tasks))
        assert next_key is None


def _check_key_slices(stage: StageState, writer: StageState, tasks: list[TaskState]) -> None:
    first, *others = tasks
    assert not first.partition_slice.repeated_side
    if not others:
        assert _list_maps(first) == [task.index for task in writer.tasks]
        return
    join = stage.plan.inputs[first.input_index].splittable_join
    [repeated_side] = {task.partition_slice.repeated_side for task in others}
    repeats_right = {PartitionSlice.RIGHT: True, PartitionSlice.LEFT: False}[repeated_side]
    assert repeats_right or join.can_split_right
    repeated_maps = {
        task.index
        for task in writer.tasks
        if (task.input_index < join.right_input_count) == repeats_right
    }
    divided_maps = []
    for task in tasks:
        maps = _list_maps(task)
        assert maps == sorted(maps) and repeated_maps <= set(maps)
        divided_maps += (own_maps := [index for index in maps if index not in repeated_maps])
        assert task.partition_slice.key_range.start in {
            key.sort_key
            for index in own_maps
            for key in writer.tasks[index].result.success.frequent_keys
        }, "an outer join would add an unmatched row"
    assert divided_maps == [task.index for task in writer.tasks if task.index not in repeated_maps]


def _list_maps(task: TaskState) -> list[int]:
    map_ranges = task.partition_slice.map_ranges
    return [index for maps in map_ranges for index in range(maps.start, maps.end)]


def _is_consistent(state: SchedulerState, task: TaskState) -> bool:
    stage, output_worker = task.stage, task.output_worker
    is_idle = not task.running
    lacks_file = (
        task.result is not None and stage.output_shuffle is not None and output_worker is None
    )
    return (
        (task in stage.pending_tasks.tasks) == (is_idle and task.result is None)
        and (task in stage.recompute_tasks.tasks) == (is_idle and lacks_file)
        and (is_idle or task.result is None or lacks_file)
        and (
            output_worker is None
            or (
                state.workers.by_id[output_worker.id] is output_worker
                and task in output_worker.outputs
            )
        )
        and len({attempt.worker for attempt in task.running}) == len(task.running) <= 2
        and len(task.failure_fingerprints) < MAX_TASK_FAILURES
        and 0 <= task.bytes_done <= task.input_bytes
    )
