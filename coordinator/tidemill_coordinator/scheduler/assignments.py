"""Starts an attempt: its journal record, its assignment and the map output locations it needs."""

from tidemill_coordinator.planning.prescan import StageResultIndex
from tidemill_coordinator.planning.splits import iter_split_ranges
from tidemill_coordinator.planning.static_inputs import make_static_read
from tidemill_coordinator.scheduler.config import DEFAULT_TASK_SECONDS, MAX_STREAM_ATTEMPTS
from tidemill_coordinator.scheduler.job_state import (
    AttemptState,
    ShuffleState,
    StageState,
    TaskState,
)
from tidemill_coordinator.scheduler.retry_causes import get_retry_cause
from tidemill_coordinator.scheduler.reuse import make_memo_file
from tidemill_coordinator.scheduler.state import SchedulerState
from tidemill_coordinator.scheduler.streams import make_task_batch
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_proto.cluster_pb2 import AttemptStatus, CoordinatorMessage, MapOutputLocations
from tidemill_proto.job_pb2 import Assignment, ShuffleRead, StaticRead
from tidemill_proto.journal_pb2 import AttemptRecord
from tidemill_proto.message_batches import compress_if_large


def start_attempt(
    state: SchedulerState, task: TaskState, worker: WorkerState, *, is_speculative: bool = False
) -> None:
    stage, job = task.stage, task.stage.job
    record = _make_attempt_record(state, task, worker, is_speculative)
    record_attempt_start(stage, record)
    if not stage.record.started_at:
        stage.record.started_at = state.now
    metrics = stage.metrics
    estimated_seconds = (
        metrics.estimate_seconds(task.input_bytes) if metrics.tasks_done else DEFAULT_TASK_SECONDS
    )
    worker.assignments_sent += 1
    attempt = AttemptState(
        record.status.id, task, worker, record, worker.assignments_sent, estimated_seconds
    )
    state.add_virtual_time(job, estimated_seconds)
    state.add_attempt(attempt)
    state.save_attempt(attempt)

    assignment = record.assignment
    reads = [assignment.read] if assignment.HasField("read") else []
    static_reads = [assignment.static_read.read] if assignment.HasField("static_read") else []
    for read in (*reads, *static_reads, *assignment.broadcast_reads[:]):
        send_map_output_locations(state, job.id, job.shuffles[read.shuffle], worker)
    message = CoordinatorMessage(assignment=assignment)
    if job.stream is not None:
        message.assignment.batch.CopyFrom(make_task_batch(job.stream, task))
    if not reads:
        split = stage.splits[task.input_index][task.split_index]
        message.assignment.ranges.extend(
            iter_split_ranges(split, stage.plan.inputs[task.input_index].files)
        )
        if split.memo_name:
            message.assignment.memo.CopyFrom(make_memo_file(job, split))
    for stage_index in stage.plan.needed_results[:]:
        producer = job.stages[stage_index]
        if producer.result_index is None:
            results = (
                producer_task.result.success.result
                for producer_task in producer.tasks
                if producer_task.result
            )
            producer.result_index = StageResultIndex(producer.plan, results)
        selected = producer.result_index.select_results(message.assignment.ranges)
        message.assignment.results.add(results=selected)
    state.send_message(worker.id, message)


def record_attempt_start(stage: StageState, record: AttemptRecord) -> None:
    status = record.status
    stage.job.attempt_count = max(stage.job.attempt_count, record.sequence) + 1
    if status.state != AttemptStatus.REVOKED:
        stage.attempt_count_by_task[status.task] = status.number
        stage.retry_count += status.number > 1 and not status.backup


def parse_attempt_sequence(attempt_id: str) -> int | None:
    digits = attempt_id.rpartition("-")[2]
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def _make_attempt_record(
    state: SchedulerState, task: TaskState, worker: WorkerState, is_speculative: bool
) -> AttemptRecord:
    stage, job = task.stage, task.stage.job
    # A power failure can lose the journal's last records. The incarnation prevents id reuse.
    sequence = job.attempt_count
    attempt_id = f"{job.id}-{state.incarnation}-{sequence}"
    if job.stream is not None:
        cycle, sequence = divmod(sequence, MAX_STREAM_ATTEMPTS)
        attempt_id = f"{job.id}-{state.incarnation}-{cycle}-{sequence}"
    attempt_number = stage.attempt_count_by_task.get(task.index, 0) + 1
    is_retry = attempt_number > 1 and not is_speculative
    source, output = stage.get_input_shuffle(task.input_index), stage.output_shuffle
    read = None
    if source is not None:
        read = ShuffleRead(
            shuffle=source.index, partition=task.split_index, slice=task.partition_slice
        )
    return AttemptRecord(
        sequence=sequence,
        epoch=stage.record.epoch,
        split=0 if source else task.split_index,
        status=AttemptStatus(
            id=attempt_id,
            stage=stage.index,
            task=task.index,
            task_name=task.name,
            number=attempt_number,
            worker_id=worker.id,
            worker_host=worker.hosts[0],
            backup=is_speculative,
            retry_cause=get_retry_cause(task) if is_retry else None,
            started_at=state.now,
        ),
        assignment=Assignment(
            attempt_id=attempt_id,
            job_id=job.id,
            stage=stage.index,
            input=task.input_index,
            task=task.index,
            attempt_number=attempt_number,
            read=read,
            broadcast_reads=[
                ShuffleRead(shuffle=broadcast.index) for broadcast in stage.broadcast_shuffles
            ],
            static_read=_make_static_read(task),
            partitions=_count_written_partitions(stage.target_shuffle),
            writes_merge_input=output is not None and output.is_merge_input,
            reports_frequent_keys=output is not None and output.has_splittable_reader,
            part_number=stage.record.first_part + task.index,
            stage_tasks=len(stage.tasks),
            split_index=0 if source else task.split_index,
            split_count=len(stage.splits[task.input_index]),
            rewrite=stage.rewrites[task.index] if stage.rewrites else None,
        ),
    )


def _count_written_partitions(shuffle: ShuffleState | None) -> int:
    if shuffle is None:
        return 0
    return 1 if shuffle.is_one_to_one else shuffle.partition_count


def _make_static_read(task: TaskState) -> StaticRead | None:
    static_shuffle = task.stage.static_shuffles.get(task.input_index)
    if static_shuffle is None:
        return None
    partition_count = task.stage.record.tasks_by_input[task.input_index]
    return make_static_read(
        static_shuffle.index, static_shuffle.partition_count, task.split_index, partition_count
    )


def send_map_output_locations(
    state: SchedulerState, job_id: str, shuffle: ShuffleState, worker: WorkerState
) -> None:
    if worker not in shuffle.notified_workers:
        shuffle.notified_workers.add(worker)
        if shuffle.locations_message is None:
            shuffle.locations_message = compress_if_large(
                CoordinatorMessage(
                    map_output_locations=_build_map_output_locations(job_id, shuffle)
                )
            )
        state.send_message(worker.id, shuffle.locations_message)


def _build_map_output_locations(job_id: str, shuffle: ShuffleState) -> MapOutputLocations:
    locations = MapOutputLocations(
        job_id=job_id,
        shuffle=shuffle.index,
        one_to_one=shuffle.is_one_to_one,
        cache_job_id=shuffle.cache_job_id,
    )
    index_by_worker: dict[WorkerState, int] = {}
    for writer in shuffle.writers:
        for task in writer.tasks:
            assert task.result and task.output_worker and task.output_worker.shuffle_endpoint
            if task.output_worker not in index_by_worker:
                index_by_worker[task.output_worker] = len(index_by_worker)
                locations.worker_ids.append(task.output_worker.id)
                locations.peers.append(task.output_worker.shuffle_endpoint)
            locations.attempt_ids.append(task.result.attempt_id)
            locations.worker_indices.append(index_by_worker[task.output_worker])
    return locations
