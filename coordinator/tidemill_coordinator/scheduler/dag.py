"""DAG scheduling: runnable stages, shuffle references and invalidation of downstream stages.

Each pass visits every stage, so a task success that does not finish a stage triggers none.
"""

from collections import Counter, defaultdict

from tidemill_coordinator.planning.splits import choose_partition_count, get_split_size
from tidemill_coordinator.planning.static_inputs import align_partition_count
from tidemill_coordinator.scheduler.job_state import JobState, ShuffleState, StageState, TaskState
from tidemill_coordinator.scheduler.poison_tasks import restore_suspects
from tidemill_coordinator.scheduler.slicing import plan_slices
from tidemill_coordinator.scheduler.stage_metrics import add_profile
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.worker_state import get_worker_location
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import PartitionSlice
from tidemill_proto.journal_pb2 import SliceRecord, StageRecord

# Shuffle data is compressed, so it takes longer to process than input files of the same size.
SHUFFLE_COMPRESSION_RATIO = 3
# The size of an external input is unknown, so each of its splits counts as a full one.
EXTERNAL_SPLIT_BYTES = 128 * MB


def advance_job(state: SchedulerState, job: JobState) -> None:
    """Create the tasks of each stage whose inputs are ready, and update `job.runnable_stages`."""
    drop_converged_rounds(job)
    for shuffle in job.imported_shuffles:
        if shuffle.source and shuffle.partition_count != shuffle.source.partition_count:
            shuffle.partition_count = shuffle.source.partition_count
            state.jobs_to_save[job] = None
    next_part_number: int | None = 0
    for stage in job.stages:
        # Parts are numbered in the plan's order, so output stages open in that order.
        first_part_number = next_part_number if stage.plan.output else 0
        if not stage.tasks and first_part_number is not None and stage.is_ready:
            _open_stage(state, stage, first_part_number)
        if stage.plan.output:
            next_part_number = stage.record.first_part + len(stage.tasks) if stage.tasks else None
    _update_shuffle_references(state, job)
    job.runnable_stages = [stage for stage in job.stages if stage.queue and stage.is_ready]


def drop_converged_rounds(job: JobState) -> None:
    """Drop each loop's rounds from the converged one on, and redirect their readers."""
    ended_loops = set()
    for stage in job.stages:
        if stage.loop_id is not None and stage.output_shuffle is not None:
            if stage.record.converged:
                ended_loops.add(stage.loop_id)
            stage.is_dropped = stage.loop_id in ended_loops
            stage.output_shuffle.replacement = (
                stage.get_input_shuffle(0) if stage.is_dropped else None
            )


def create_tasks(stage: StageState) -> None:
    metrics = stage.metrics
    for input_index, task_count in enumerate(stage.record.tasks_by_input):
        first_index = len(stage.tasks)
        if shuffle := stage.get_input_shuffle(input_index):
            tasks = _create_reader_tasks(stage, input_index, shuffle, task_count)
            metrics.bytes_to_fetch += sum(task.input_bytes for task in tasks)
            # Largest first, so that no large partition runs alone at the end of the stage.
            launch_order = sorted(tasks, key=lambda task: -task.input_bytes)
        else:
            launch_order = tasks = [
                TaskState(
                    stage,
                    first_index + index,
                    input_index,
                    index,
                    get_split_size(split),
                    tuple(split.hosts),
                )
                for index, split in enumerate(stage.splits[input_index])
            ]
        stage.tasks += tasks
        for task in launch_order:
            stage.pending_tasks.add(task, at_front=False)
    readers = (task for task in stage.tasks if stage.inputs[task.input_index])
    if largest := max(readers, key=lambda task: task.input_bytes, default=None):
        metrics.largest_task_index = largest.index


def _create_reader_tasks(
    stage: StageState, input_index: int, shuffle: ShuffleState, partition_count: int
) -> list[TaskState]:
    sizes: Counter[int] = Counter()
    for writer in shuffle.writers:
        sizes.update(dict(enumerate(writer.record.partition_bytes)))
    hosts = _get_colocated_hosts(stage.static_shuffles.get(input_index, shuffle), partition_count)
    slices_by_partition: dict[int, list[SliceRecord]] = defaultdict(list)
    for record in stage.record.slices:
        if record.input == input_index:
            slices_by_partition[record.partition].append(record)
    tasks: list[TaskState] = []
    for partition in range(partition_count):
        slices: list[tuple[int, PartitionSlice | None]] = [
            (record.input_bytes, record.slice) for record in slices_by_partition.get(partition, ())
        ]
        for size, partition_slice in slices or [(sizes[partition], None)]:
            index = len(stage.tasks) + len(tasks)
            tasks.append(
                TaskState(
                    stage, index, input_index, partition, size, hosts[partition], partition_slice
                )
            )
    return tasks


def _get_colocated_hosts(shuffle: ShuffleState, task_count: int) -> list[tuple[str, ...]]:
    """Return each reader's preferred hosts: the worker that has its whole partition, if any."""
    writer_tasks = [task for writer in shuffle.writers for task in writer.tasks]
    if not shuffle.is_one_to_one or len(writer_tasks) != task_count:
        return [()] * task_count
    return [
        (get_worker_location(task.output_worker.id),) if task.output_worker else ()
        for task in writer_tasks
    ]


def end_loop(state: SchedulerState, last_round: StageState) -> None:
    invalidate_downstream_stages(state, last_round)
    reset_stage(state, last_round)
    last_round.record.converged = True


def invalidate_downstream_stages(state: SchedulerState, writer: StageState) -> None:
    """Reset every stage that depends on the shuffle of `writer`, directly or transitively."""
    assert writer.output_shuffle is not None
    changes = [(writer.job, writer.output_shuffle)]
    visited = {writer.output_shuffle}
    for job, shuffle in changes:
        changed_shuffles = _invalidate_readers(state, job, shuffle)
        if job.cached_shuffle is not None and job.cached_shuffle in changed_shuffles:
            for importer, reader in job.cached_shuffle.importers.items():
                if reader.is_computing and importer not in visited:
                    visited.add(importer)
                    changes.append((reader, importer))


def _invalidate_readers(
    state: SchedulerState, job: JobState, changed_shuffle: ShuffleState
) -> set[ShuffleState | None]:
    """Reset the stages of `job` that depend on `changed_shuffle`. Return all changed shuffles."""
    changed_shuffles: set[ShuffleState | None] = {changed_shuffle}
    may_renumber_parts = False
    for stage in job.stages:
        reads_changed = any(
            shuffle in changed_shuffles
            for shuffle in (
                *stage.inputs,
                *stage.static_shuffles.values(),
                *stage.broadcast_shuffles,
            )
            if shuffle
        )
        # A finished stage's results have been sent to other tasks, so they must not change.
        is_recorded = stage.plan.result and stage.is_done
        if (reads_changed and not is_recorded) or (stage.plan.output and may_renumber_parts):
            changed_shuffles.add(stage.output_shuffle)
            may_renumber_parts |= stage.plan.output
            if stage.tasks or stage.record.converged:
                reset_stage(state, stage)
    return changed_shuffles


def reset_stage(state: SchedulerState, stage: StageState) -> None:
    job = stage.job
    for task in stage.tasks:
        state.discard_output(task)
        # Each crash can lose map output and so reset the stage, which must not hide a poison task.
        if task.crashes:
            stage.crashes_by_task[task.index] = task.crashes
    state.clear_results(stage)
    add_profile(job.discarded_profile, stage.metrics.seconds_by_line)
    stage.begin_epoch(StageRecord(epoch=stage.record.epoch + 1))
    job.counters.clear()
    for other_stage in job.stages:
        job.counters.update(other_stage.metrics.counters)
    state.jobs_to_save[job] = state.jobs_to_advance[job] = None


def _open_stage(state: SchedulerState, stage: StageState, first_part_number: int) -> None:
    stage.record.tasks_by_input[:] = stage.count_tasks_by_input()
    stage.record.slices.extend(plan_slices(stage, state.workers.slot_count))
    create_tasks(stage)
    shuffle = stage.target_shuffle
    if shuffle is not None and shuffle.is_one_to_one:
        shuffle.partition_count = len(stage.tasks)
    elif shuffle is not None and stage.plan.is_merge:
        shuffle.partition_count = next(stage.iter_input_shuffles()).partition_count
    elif shuffle is not None:
        shuffle.partition_count = shuffle.partition_count or choose_partition_count(
            _estimate_writer_input_bytes(stage.job, shuffle), state.workers.slot_count
        )
        if shuffle.static_shuffle is not None:
            shuffle.partition_count = align_partition_count(
                shuffle.partition_count, shuffle.static_shuffle.partition_count
            )
    stage.record.first_part = first_part_number
    restore_suspects(state, stage)
    state.jobs_to_save[stage.job] = None


def _estimate_writer_input_bytes(job: JobState, target_shuffle: ShuffleState) -> int:
    """Return the estimated number of bytes that the writers of `target_shuffle` read."""
    input_bytes_by_shuffle: Counter[ShuffleState] = Counter()
    for stage in job.stages[: target_shuffle.writers[-1].index + 1]:
        if stage.output_shuffle is None:
            continue
        input_bytes_by_shuffle[stage.output_shuffle] += stage.file_bytes + sum(
            source.files.external_split_count * EXTERNAL_SPLIT_BYTES for source in stage.plan.inputs
        )
        for source in (*stage.iter_input_shuffles(), *stage.static_shuffles.values()):
            is_written = all(writer.is_done for writer in source.writers)
            input_bytes_by_shuffle[stage.output_shuffle] += (
                source.total_bytes * SHUFFLE_COMPRESSION_RATIO
                if is_written
                else input_bytes_by_shuffle[source]
            )
    return input_bytes_by_shuffle[target_shuffle]


def _update_shuffle_references(state: SchedulerState, job: JobState) -> None:
    """Mark the shuffles that have pending readers, and delete the output of unused ones."""
    previous_demand = _get_cache_demand(job)
    for shuffle in job.shuffles:
        shuffle.has_pending_readers = False
    in_use: set[ShuffleState] = set()
    # The direct inputs of the shuffles in use are retained too, so that in a two-step job only a
    # lost worker's own tasks are recomputed.
    retained: set[ShuffleState] = set()
    if (cached_shuffle := job.cached_shuffle) is not None:
        importers = [
            importer for importer, reader in cached_shuffle.importers.items() if reader.is_computing
        ]
        cached_shuffle.has_pending_readers = any(other.has_pending_readers for other in importers)
        if cached_shuffle.has_pending_readers and not cached_shuffle.is_readable:
            in_use.add(cached_shuffle)
        if cached_shuffle in state.pinned_shuffles or any(other.is_retained for other in importers):
            retained.add(cached_shuffle)
    for stage in reversed(job.stages):
        if stage.is_dropped:
            continue
        has_pending_tasks = not stage.tasks or bool(stage.queue)
        for shuffle in stage.iter_read_shuffles():
            shuffle.has_pending_readers |= has_pending_tasks
            if has_pending_tasks or stage.running:
                in_use.add(shuffle)
            is_static = job.stream is not None and job.stream.is_static_input(stage, shuffle)
            if shuffle in in_use or stage.output_shuffle in in_use or is_static:
                retained.add(shuffle)
        if stage.available_output_count and stage.output_shuffle not in retained:
            for task in stage.tasks:
                state.discard_output(task)
    for shuffle in job.imported_shuffles:
        shuffle.is_retained = shuffle in retained
    if _get_cache_demand(job) != previous_demand:
        state.jobs_to_advance.update(dict.fromkeys(job.cache_jobs))


def _get_cache_demand(job: JobState) -> list[tuple[bool, bool]]:
    return [(shuffle.has_pending_readers, shuffle.is_retained) for shuffle in job.imported_shuffles]
