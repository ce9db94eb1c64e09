"""The scheduler's state for one job: its stages, shuffles, tasks and attempts."""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from tidemill_coordinator.planning.prescan import StageResultIndex
from tidemill_coordinator.planning.splits import get_split_size
from tidemill_coordinator.scheduler.crash_positions import (
    INITIAL_SAMPLES,
    PositionSamples,
    WorkerCrash,
)
from tidemill_coordinator.scheduler.progress_samples import ProgressSamples
from tidemill_coordinator.scheduler.stage_metrics import StageMetrics
from tidemill_coordinator.scheduler.worker_state import WorkerState
from tidemill_proto import job_pb2
from tidemill_proto.cluster_pb2 import AttemptStatus, CoordinatorMessage, RetryCause
from tidemill_proto.continuous_pb2 import BatchResult, StreamProgress
from tidemill_proto.journal_pb2 import (
    AttemptRecord,
    JobDefinition,
    JobRecord,
    Split,
    StageRecord,
)

# The phases in which tasks run, and which stages' tasks they are.
_PHASE_BY_ROLE = {
    job_pb2.Stage.DATA: JobRecord.RUNNING,
    job_pb2.Stage.PUBLISH: JobRecord.PUBLISHING,
    job_pb2.Stage.CLEANUP: JobRecord.CLEANING_UP,
}
_TASK_PHASES = frozenset(_PHASE_BY_ROLE.values())


def compute_fraction(numerator: int, denominator: int) -> float:
    return min(1.0, numerator / denominator) if denominator else 0.0


@dataclass(eq=False, slots=True)
class AttemptState:
    """An attempt that is running, or is queued on its worker."""

    id: str
    task: TaskState
    worker: WorkerState
    record: AttemptRecord
    # The ordinal of its assignment on the worker's stream, or 0 if it was sent on an earlier one.
    assignment_number: int = 0
    # The estimate that was added to the job's virtual time when the attempt started.
    charged_seconds: float = 0.0
    progress: job_pb2.Progress | None = None
    progress_samples: ProgressSamples = ()
    positions: PositionSamples = INITIAL_SAMPLES
    has_speculative_copy: bool = False
    # The value of `SchedulerState.location_version` when it was assigned.
    location_version: int = 0

    @property
    def fraction_done(self) -> float:
        progress = self.progress
        return compute_fraction(progress.bytes_done, progress.bytes_total) if progress else 0.0


@dataclass(frozen=True, slots=True)
class TaskResult:
    """A task's accepted attempt. It remains accepted if its map output is lost."""

    attempt_id: str
    # The serialized form takes a tenth of the memory.
    success_bytes: bytes
    shuffle_bytes: int

    @property
    def success(self) -> job_pb2.Success:
        return job_pb2.Success.FromString(self.success_bytes)


@dataclass(eq=False, slots=True)
class TaskState:
    stage: StageState
    index: int
    input_index: int
    # The index of its split, or of its partition, within its input.
    split_index: int
    input_bytes: int
    preferred_hosts: tuple[str, ...] = ()
    # None unless the task reads only a part of its partition.
    partition_slice: job_pb2.PartitionSlice | None = None
    running: tuple[AttemptState, ...] = ()
    result: TaskResult | None = None
    # The worker that stores the result's map output.
    output_worker: WorkerState | None = None
    # Attempts with at least this `location_version` were assigned with that location.
    location_version: int = 0
    # One per failure. Empty if the failing record is unknown.
    failure_fingerprints: tuple[str, ...] = ()
    failed_worker_ids: tuple[str, ...] = ()
    # From this time, it may run on a worker in `failed_worker_ids` although others are untried.
    same_worker_retry_at: float = math.inf
    lost_attempt_count: int = 0
    # The latest error or loss since its result and map output were last available.
    retry_cause: RetryCause | None = None
    # The workers that were lost while running it, and have not reconnected.
    crashes: tuple[WorkerCrash, ...] = ()
    crash_retry_at: float = 0.0
    bytes_done: int = 0
    bytes_fetched: int = 0
    records_left: int = 0

    @property
    def name(self) -> str:
        return f"{self.stage.plan.name}-{self.index}"


class TaskQueue:
    """Tasks in launch order, with an index by preferred host."""

    def __init__(self) -> None:
        self.tasks: OrderedDict[TaskState, None] = OrderedDict()
        self.by_host: dict[str, OrderedDict[TaskState, None]] = {}
        self.input_bytes = 0

    def __len__(self) -> int:
        return len(self.tasks)

    def add(self, task: TaskState, *, at_front: bool) -> None:
        """Add `task`, which must not be in the queue."""
        self.input_bytes += task.input_bytes
        by_host = (self.by_host.setdefault(host, OrderedDict()) for host in task.preferred_hosts)
        for queue in (self.tasks, *by_host):
            queue[task] = None
            queue.move_to_end(task, last=not at_front)

    def discard(self, task: TaskState) -> None:
        if task in self.tasks:
            del self.tasks[task]
            self.input_bytes -= task.input_bytes
            for host in task.preferred_hosts:
                del self.by_host[host][task]


@dataclass(eq=False, slots=True)
class ShuffleState:
    index: int
    partition_count: int
    # Partition i is the whole output of task i of the one writer.
    is_one_to_one: bool = False
    # For an imported shuffle: the id of its cache job, and that job's shuffle, whose `writers` it
    # shares. `source` is None if that job had ended.
    cache_job_id: str = ""
    source: ShuffleState | None = None
    # For a cached shuffle: the imported shuffles that read it, with their jobs.
    importers: dict[ShuffleState, JobState] = field(default_factory=dict)
    # The one-to-one shuffle that its readers merge with it.
    static_shuffle: ShuffleState | None = None
    # For an imported shuffle: its job needs the map output of `source` to be kept.
    is_retained: bool = False
    # Its writers need these for `Assignment`.
    is_merge_input: bool = False
    has_splittable_reader: bool = False
    writers: list[StageState] = field(default_factory=list)
    # The shuffle to read instead, if the loop round that writes this one was dropped.
    replacement: ShuffleState | None = None
    # A task that reads it has not started, so lost map output must be recomputed.
    has_pending_readers: bool = False
    # The cached map output locations and the workers that have them. Cleared when a location
    # changes.
    locations_message: CoordinatorMessage | None = None
    notified_workers: set[WorkerState] = field(default_factory=set)

    @property
    def is_readable(self) -> bool:
        return all(writer.is_output_available for writer in self.writers)

    @property
    def total_bytes(self) -> int:
        return sum(writer.metrics.shuffle_bytes for writer in self.writers)


class StageState:
    """A stage has no tasks until it opens, which is when its inputs are first ready."""

    def __init__(
        self, job: JobState, index: int, plan: job_pb2.Stage, splits: Sequence[Sequence[Split]]
    ) -> None:
        self.job = job
        self.index = index
        self.set_inputs(plan, splits)
        self.phase = _PHASE_BY_ROLE[plan.role]
        # By task. Empty except in the stage that `part_rewrites` appends.
        self.rewrites: Sequence[job_pb2.PartRewrite] = ()
        self.output_shuffle = (
            job.shuffles[self.plan.shuffle] if self.plan.HasField("shuffle") else None
        )
        # The shuffle whose partition count is sent in this stage's assignments.
        is_sampler = self.plan.HasField("sampled_shuffle")
        self.target_shuffle = (
            job.shuffles[self.plan.sampled_shuffle] if is_sampler else self.output_shuffle
        )
        self.loop_id = self.plan.repeat.loop if self.plan.HasField("repeat") else None
        # By input index. None for a file input.
        self.inputs = [
            job.shuffles[stage_input.shuffle] if stage_input.HasField("shuffle") else None
            for stage_input in self.plan.inputs
        ]
        self.broadcast_shuffles = [
            job.shuffles[shuffle_index] for shuffle_index in self.plan.broadcast_shuffles
        ]
        self.static_shuffles = {
            input_index: job.shuffles[stage_input.static_shuffle]
            for input_index, stage_input in enumerate(self.plan.inputs)
            if stage_input.HasField("static_shuffle")
        }
        for input_index, static_shuffle in self.static_shuffles.items():
            job.shuffles[self.plan.inputs[input_index].shuffle].static_shuffle = static_shuffle
        for stage_input, shuffle in zip(self.plan.inputs, self.inputs, strict=True):
            if shuffle is not None:
                shuffle.is_merge_input |= plan.is_merge
                shuffle.has_splittable_reader |= stage_input.HasField("splittable_join")
        self.is_dropped = False
        self.attempt_count_by_task: Counter[int] = Counter()
        self.retry_count = 0
        # By task index: the `crashes` of earlier epochs, until the stage opens again.
        self.crashes_by_task: dict[int, tuple[WorkerCrash, ...]] = {}
        self.begin_epoch(StageRecord())

    def set_inputs(self, plan: job_pb2.Stage, splits: Sequence[Sequence[Split]]) -> None:
        self.plan = plan
        self.splits = splits
        self.file_bytes = sum(map(get_split_size, chain.from_iterable(splits)))

    def begin_epoch(self, record: StageRecord) -> None:
        self.record = record
        self.tasks: list[TaskState] = []
        # Tasks that are not running: those with no result, and those whose map output is lost.
        self.pending_tasks = TaskQueue()
        self.recompute_tasks = TaskQueue()
        self.running: dict[str, AttemptState] = {}
        # How many of `running` are queued.
        self.queued_count = 0
        # The number of tasks whose map output is on a connected worker.
        self.available_output_count = 0
        self.metrics = StageMetrics()
        # Delay scheduling: by worker id, when the worker first found no local task in this stage.
        self.locality_wait_started_at: dict[str, float] = {}
        # Built when a later stage first needs this stage's results.
        self.result_index: StageResultIndex | None = None

    @property
    def is_done(self) -> bool:
        return 0 < len(self.tasks) == self.metrics.tasks_done

    @property
    def is_output_available(self) -> bool:
        return 0 < len(self.tasks) == self.available_output_count

    @property
    def is_ready(self) -> bool:
        # The partition count of `output_shuffle` is derived from that of its static shuffle.
        static_shuffle = self.output_shuffle and self.output_shuffle.static_shuffle
        return (
            not self.is_dropped
            and (static_shuffle is None or static_shuffle.partition_count > 0)
            and self.phase == self.job.phase
            and all(shuffle.is_readable for shuffle in self.iter_read_shuffles())
            and all(
                self.job.stages[stage_index].is_done for stage_index in self.plan.needed_results
            )
        )

    @property
    def queue(self) -> TaskQueue:
        """The tasks that should start next."""
        has_pending_readers = (
            self.output_shuffle is not None and self.output_shuffle.has_pending_readers
        )
        return (
            self.recompute_tasks
            if has_pending_readers and self.recompute_tasks
            else self.pending_tasks
        )

    def get_input_shuffle(self, input_index: int) -> ShuffleState | None:
        shuffle = self.inputs[input_index]
        return shuffle and (shuffle.replacement or shuffle)

    def iter_input_shuffles(self) -> Iterator[ShuffleState]:
        return (shuffle.replacement or shuffle for shuffle in self.inputs if shuffle)

    def iter_read_shuffles(self) -> Iterator[ShuffleState]:
        """Return the input, static and broadcast shuffles that this stage's tasks read."""
        return chain(
            self.iter_input_shuffles(), self.static_shuffles.values(), self.broadcast_shuffles
        )

    def count_tasks_by_input(self) -> list[int]:
        """Return the number of tasks for each input, given the current partition counts."""
        if self.plan.is_merge:
            return [1] * len(self.inputs)
        return [
            shuffle.partition_count if (shuffle := self.get_input_shuffle(index)) else len(splits)
            for index, splits in enumerate(self.splits)
        ]

    def requeue_task(self, task: TaskState) -> None:
        self.pending_tasks.discard(task)
        self.recompute_tasks.discard(task)
        if task.running:
            return
        if task.result is None:
            # Retry first, so that a deterministic error fails the job early.
            self.pending_tasks.add(task, at_front=True)
        elif self.output_shuffle is not None and task.output_worker is None:
            self.recompute_tasks.add(task, at_front=False)


class StreamState:
    """What a continuous job has in addition to a JobState."""

    def __init__(self, stages: Sequence[StageState]) -> None:
        # The stages that depend on the stream, and so run in every batch.
        self.batch_stages: dict[StageState, None] = {}
        for stage in stages:
            producers = [stages[index] for index in stage.plan.needed_results]
            producers += (writer for each in stage.iter_read_shuffles() for writer in each.writers)
            reads_stream = any(entry.files.is_stream for entry in stage.plan.inputs)
            if reads_stream or not self.batch_stages.keys().isdisjoint(producers):
                self.batch_stages[stage] = None
        # The latest batch, and its result once it has ended.
        self.batch: job_pb2.BatchInput | None = None
        self.result: BatchResult | None = None
        self.has_ended_batch = False
        self.progress = StreamProgress()
        # Since the driver's last heartbeat.
        self.silent_tick_count = 0

    @property
    def is_idle(self) -> bool:
        return self.batch is None or self.result is not None

    def is_static_input(self, stage: StageState, shuffle: ShuffleState) -> bool:
        """Whether `stage` reads the same data from `shuffle` in every batch."""
        return stage in self.batch_stages and self.batch_stages.keys().isdisjoint(shuffle.writers)


class JobState:
    def __init__(self, definition: JobDefinition) -> None:
        self.id = definition.id
        self.definition = definition
        self.phase: JobRecord.Phase = JobRecord.RUNNING
        self.failure: job_pb2.Failure | None = None
        self.failed_attempt_id = ""
        self.is_aborted = False
        self.cleanup_deadline = math.inf
        self.notes: list[str] = []
        self.first_failed_attempt: AttemptStatus | None = None
        # Seconds by line, of the attempts that did not succeed or belong to an earlier epoch.
        self.discarded_profile: dict[str, float] = {}
        plan = definition.spec.plan
        self.shuffles = [
            ShuffleState(shuffle_index, entry.partitions, entry.one_to_one, entry.cache_job_id)
            for shuffle_index, entry in enumerate(plan.shuffles)
        ]
        # Set for a cache job.
        self.cached_shuffle = next(
            (shuffle for shuffle in self.shuffles if plan.shuffles[shuffle.index].is_cached), None
        )
        self.imported_shuffles = [shuffle for shuffle in self.shuffles if shuffle.cache_job_id]
        # The cache jobs of `imported_shuffles`.
        self.cache_jobs: list[JobState] = []
        self.stages = [
            StageState(
                self, index, stage, [entry.splits for entry in definition.stages[index].inputs]
            )
            for index, stage in enumerate(plan.stages)
        ]
        for stage in self.stages:
            if stage.output_shuffle:
                stage.output_shuffle.writers.append(stage)
        self.stream = StreamState(self.stages) if definition.spec.payload.output.is_stream else None
        # The stages that had tasks to start at the last `advance_job`.
        self.runnable_stages: list[StageState] = []
        self.attempt_count = 0
        self.counters: Counter[str] = Counter()
        # The workers that may have attempts, map output or resources of this job.
        self.worker_ids: dict[str, None] = {}
        self.weight = 2.0**definition.spec.priority
        # Slot seconds used, divided by `weight`. The job with the lowest value is scheduled next.
        self.virtual_seconds = 0.0

    @property
    def is_running(self) -> bool:
        return self.phase in _TASK_PHASES

    @property
    def is_computing(self) -> bool:
        """Whether its data stages are running, which are those that read and write shuffles."""
        return self.phase == JobRecord.RUNNING

    @property
    def is_complete(self) -> bool:
        """Whether all stages of the current phase are done."""
        return all(
            stage.is_done or stage.is_dropped for stage in self.stages if stage.phase == self.phase
        )

    def find_stage(self, phase: JobRecord.Phase) -> StageState | None:
        return next((stage for stage in self.stages if stage.phase == phase), None)

    def list_readers(self) -> list[JobState]:
        """Return the jobs that read this job's cached shuffle."""
        return list(self.cached_shuffle.importers.values()) if self.cached_shuffle else []

    def list_lineage(self) -> list[JobState]:
        """Return this job, and each cache job that it reads directly or transitively, once."""
        jobs, visited = [self], {self}
        for job in jobs:
            jobs += (upstream := [other for other in job.cache_jobs if other not in visited])
            visited.update(upstream)
        return jobs

    def to_record(self) -> JobRecord:
        return JobRecord(
            id=self.id,
            phase=self.phase,
            stages=[stage.record for stage in self.stages],
            partitions=[shuffle.partition_count for shuffle in self.shuffles],
            failure=self.failure,
            failed_attempt_id=self.failed_attempt_id,
            is_aborted=self.is_aborted,
            notes=self.notes,
        )
