"""A local job runner, which runs task attempts sequentially in this process.

It replaces only the scheduler: tasks run the worker's code. There are no retries, so an exception
propagates to the caller.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil
from pathlib import Path

from tidemill_coordinator.planning.splits import compute_splits, iter_split_ranges
from tidemill_coordinator.planning.static_inputs import align_partition_count, make_static_read
from tidemill_core import storage
from tidemill_core.continuous.checkpoints import find_max_watermark
from tidemill_core.formats.part_schemas import plan_rewrites, replace_parts
from tidemill_core.jobs.physical_plan import PhysicalPlan
from tidemill_core.limits import DEFAULT_SLOT_MEMORY_BYTES
from tidemill_core.storage.staged_parts import locate_staged_part
from tidemill_core.storage.stream_checkpoints import STATE_PREFIX
from tidemill_proto import job_pb2
from tidemill_proto.job_pb2 import (
    Assignment,
    FileInput,
    FileRange,
    Payload,
    RecordLocation,
    ShuffleRead,
    StaticRead,
)
from tidemill_proto.task_pb2 import Run, Runs, TaskRequest
from tidemill_worker.shuffle.index import find_runs
from tidemill_worker.task.attempt import AttemptRunner

JOB_ID = "local"

type Splitter = Callable[[FileInput], Iterable[Sequence[FileRange]]]


def split_like_coordinator(source: FileInput) -> Iterator[list[FileRange]]:
    return (list(iter_split_ranges(split, source)) for split in compute_splits(source, slots=1))


@dataclass
class _LocalShuffle:
    runs_by_partition: list[list[Run]]
    # If set, the data of all other partitions is discarded.
    retained_partition: int | None = None


@dataclass
class LocalBatch:
    """One batch of a stream, whose tasks add their `outputs` and their state files."""

    input: job_pb2.BatchInput
    state_directory: Path
    outputs: list[job_pb2.BatchOutput]

    def make_task_input(self, partition: int) -> job_pb2.BatchInput:
        task_input = deepcopy(self.input)
        del task_input.state_files[:]
        files = self.input.state_files
        task_input.state_files.extend(file for file in files if file.partition == partition)
        if (watermark := find_max_watermark([self.input, *self.outputs])) is not None:
            task_input.next_watermark = watermark
        return task_input

    def record_success(self, success: job_pb2.Success, output: job_pb2.Output) -> None:
        """Move the state files of `success` from the staged files to `state_directory`."""
        self.outputs.append(success.batch)
        for file in list(success.files):
            if file.final_name.startswith(STATE_PREFIX):
                path = locate_staged_part(output, JOB_ID, file).url.removeprefix("file://")
                os.rename(path, self.state_directory / file.final_name.removeprefix(STATE_PREFIX))
                success.files.remove(file)


@dataclass
class LocalJobRunner:
    physical_plan: PhysicalPlan
    # Must list the input files.
    stage_graph: job_pb2.Plan
    # Its output is replaced by one in `directory`.
    payload: Payload
    directory: Path
    splitter: Splitter = split_like_coordinator
    # For shuffles with no explicit partition count.
    default_partition_count: int = 1
    memory_bytes: int = DEFAULT_SLOT_MEMORY_BYTES
    # By stage index. A stage that already has results is skipped.
    results: dict[int, job_pb2.StageResults] = field(default_factory=dict)
    # Without it, a stream runs as a batch job.
    batch: LocalBatch | None = None

    def __post_init__(self) -> None:
        for shuffle in self.stage_graph.shuffles:
            if self.batch and shuffle.is_stateful:
                shuffle.partitions = self.batch.input.state_partitions
        self.counters: Counter[str] = Counter()
        # The record or key that was being processed when an attempt raised.
        self.error_location = RecordLocation()
        self.output = self.directory / "output"
        self.payload.output.CopyFrom(job_pb2.Output(url=storage.to_url(self.output)))
        self._shuffles = [
            _LocalShuffle([])
            if shuffle.one_to_one
            else _LocalShuffle(
                [[] for _ in range(shuffle.partitions or self.default_partition_count)]
            )
            for shuffle in self.stage_graph.shuffles
        ]
        # A replayed plan may have merge stages, which change no result.
        for stage in self.stage_graph.stages:
            if stage.is_merge:
                self._shuffles[stage.shuffle] = self._shuffles[stage.inputs[0].shuffle]
        self._staged_files: list[job_pb2.StagedFile] = []
        self._attempt_count = 0

    def run_job(self) -> None:
        with self._commit_on_success():
            self._run_stages(range(len(self.stage_graph.stages)))
            for rewrite in plan_rewrites(self._staged_files):
                rewritten = self._run_attempt(Assignment(rewrite=rewrite)).files
                self._staged_files = replace_parts(self._staged_files, rewritten)

    def replay_attempt(self, assignment: Assignment, on_start: Callable[[], None]) -> None:
        """Run the upstream stages of `assignment`, call `on_start`, and run `assignment`."""
        reads = [*[assignment.read] * assignment.HasField("read"), *assignment.broadcast_reads]
        reads += [assignment.static_read.read] * assignment.HasField("static_read")
        required = self._find_upstream_stages({read.shuffle for read in reads})
        if assignment.HasField("read"):
            shuffle = assignment.read.shuffle
            if not self.stage_graph.shuffles[shuffle].one_to_one and not any(
                shuffle in _get_input_shuffles(self.stage_graph.stages[stage_index])
                for stage_index in required
            ):
                self._shuffles[shuffle].retained_partition = assignment.read.partition
        with self._commit_on_success():
            self._run_stages(required)
            on_start()
            self.counters = Counter(self._run_attempt(assignment).counters)

    @contextmanager
    def _commit_on_success(self) -> Iterator[None]:
        storage.lock_output(self.payload.output, JOB_ID)
        try:
            yield
        except BaseException:
            storage.abort_output(self.payload.output, JOB_ID)
            raise
        storage.commit_output(self.payload.output, JOB_ID, self._staged_files)

    def _find_upstream_stages(self, shuffles: set[int]) -> list[int]:
        required: set[int] = set()
        for stage_index, stage in reversed(list(enumerate(self.stage_graph.stages))):
            if stage_index in required or (stage.HasField("shuffle") and stage.shuffle in shuffles):
                required.update([stage_index], set(stage.needed_results) - self.results.keys())
                shuffles |= _get_input_shuffles(stage)
        return sorted(required)

    def _run_stages(self, stage_indexes: Iterable[int]) -> None:
        ended_loops: set[int] = set()
        for stage_index in stage_indexes:
            stage = self.stage_graph.stages[stage_index]
            is_iteration = stage.HasField("repeat")
            if stage_index in self.results or stage.is_merge:
                continue
            if not (is_iteration and stage.repeat.loop in ended_loops):
                successes = [
                    self._run_attempt(assignment)
                    for assignment in self._build_assignments(stage_index)
                ]
                counters: Counter[str] = Counter()
                for success in successes:
                    counters.update(dict(success.counters))
                if stage.result:
                    results = [success.result for success in successes]
                    self.results[stage_index] = job_pb2.StageResults(results=results)
                    continue
                if not is_iteration or counters[stage.repeat.while_counter]:
                    self.counters.update(counters)
                    self._staged_files += [file for success in successes for file in success.files]
                    continue
            ended_loops.add(stage.repeat.loop)
            self._shuffles[stage.shuffle] = self._shuffles[stage.inputs[0].shuffle]

    def _build_assignments(self, stage_index: int) -> list[Assignment]:
        stage = self.stage_graph.stages[stage_index]
        if stage.HasField("shuffle"):
            self._align_partition_count(stage.shuffle)
        assignments = []
        for index, source in enumerate(stage.inputs):
            if source.HasField("shuffle"):
                assignments += [
                    Assignment(
                        input=index,
                        read=ShuffleRead(shuffle=source.shuffle, partition=partition),
                        static_read=self._make_static_read(source, partition),
                    )
                    for partition in range(self._get_partition_count(source.shuffle))
                ]
            else:
                assignments += [
                    Assignment(input=index, ranges=ranges) for ranges in self.splitter(source.files)
                ]
        template = Assignment(
            stage=stage_index,
            attempt_number=1,
            broadcast_reads=[
                ShuffleRead(shuffle=broadcast_shuffle)
                for broadcast_shuffle in stage.broadcast_shuffles
            ],
            results=[self.results[required] for required in stage.needed_results],
            stage_tasks=len(assignments),
        )
        for name in ("shuffle", "sampled_shuffle"):
            if stage.HasField(name):
                shuffle = getattr(stage, name)
                is_one_to_one = self.stage_graph.shuffles[shuffle].one_to_one
                template.partitions = 1 if is_one_to_one else self._get_partition_count(shuffle)
        for task, assignment in enumerate(assignments):
            assignment.MergeFrom(template)
            assignment.task = assignment.part_number = task
        return assignments

    def _make_static_read(self, source: job_pb2.StageInput, partition: int) -> StaticRead | None:
        if not source.HasField("static_shuffle"):
            return None
        return make_static_read(
            source.static_shuffle,
            self._get_partition_count(source.static_shuffle),
            partition,
            self._get_partition_count(source.shuffle),
        )

    def _align_partition_count(self, shuffle: int) -> None:
        """Give the unwritten `shuffle` a partition count that suits its static shuffle, if any."""
        for source in (source for stage in self.stage_graph.stages for source in stage.inputs):
            if source.HasField("static_shuffle") and source.shuffle == shuffle:
                count = align_partition_count(
                    self._get_partition_count(shuffle),
                    self._get_partition_count(source.static_shuffle),
                )
                self._shuffles[shuffle].runs_by_partition = [[] for _ in range(count)]

    def _get_partition_count(self, shuffle: int) -> int:
        return len(self._shuffles[shuffle].runs_by_partition)

    def _get_runs(self, read: ShuffleRead) -> list[Run]:
        return self._shuffles[read.shuffle].runs_by_partition[read.partition]

    def _run_attempt(self, assignment: Assignment) -> job_pb2.Success:
        self._attempt_count += 1
        name = f"attempt-{self._attempt_count}"
        with tempfile.TemporaryDirectory(dir=self.directory) as spill_directory:
            request = TaskRequest(
                assignment=assignment,
                spill_directory=spill_directory,
                shuffle_path=str(self.directory / name),
                memory_bytes=self.memory_bytes,
                runs=self._get_runs(assignment.read) if assignment.HasField("read") else [],
                broadcast_runs=[
                    Runs(runs=self._get_runs(read)) for read in assignment.broadcast_reads
                ],
            )
            if assignment.HasField("static_read"):
                request.static_runs.extend(self._get_runs(assignment.static_read.read))
            request.assignment.job_id, request.assignment.attempt_id = JOB_ID, name
            if self.batch:
                task_input = self.batch.make_task_input(assignment.read.partition)
                request.assignment.batch.CopyFrom(task_input)
            attempt = AttemptRunner(self.physical_plan, self.payload, request)
            try:
                success = attempt.run()
            except BaseException as error:
                self.error_location = attempt.task.get_error_location(error)
                raise
        if self.batch:
            self.batch.record_success(success, self.payload.output)
        stage = self.stage_graph.stages[assignment.stage]
        if stage.HasField("shuffle") and not assignment.HasField("rewrite"):
            shuffle = self._shuffles[stage.shuffle]
            if self.stage_graph.shuffles[stage.shuffle].one_to_one:
                shuffle.runs_by_partition.append([])
                shuffle = _LocalShuffle(shuffle.runs_by_partition[-1:])
            _add_runs(shuffle, Path(request.shuffle_path), assignment.partitions)
        return success


def _get_input_shuffles(stage: job_pb2.Stage) -> set[int]:
    return {
        getattr(stage_input, name)
        for stage_input in stage.inputs
        for name in ("shuffle", "static_shuffle")
        if stage_input.HasField(name)
    } | {*stage.broadcast_shuffles}


def _add_runs(shuffle: _LocalShuffle, path: Path, partition_count: int) -> None:
    with path.open("rb") as file:
        for partition, runs in enumerate(shuffle.runs_by_partition[:partition_count]):
            if shuffle.retained_partition not in (None, partition):
                continue
            for offset, length in find_runs(file, partition):
                run = Run(path=str(path), offset=offset, length=length, attempt_id=path.name)
                if shuffle.retained_partition is not None:
                    run.path, run.offset = f"{path}-{offset}", 0
                    Path(run.path).write_bytes(os.pread(file.fileno(), length, offset))
                runs.append(run)
    if shuffle.retained_partition is not None:
        path.unlink()


def make_even_splitter(split_count: int) -> Splitter:
    """Return a splitter that divides an input of any size into about `split_count` splits."""

    def split_input(source: FileInput) -> Iterator[list[FileRange]]:
        total_bytes = sum(file.size for file in source.files)
        split_bytes = max(ceil(total_bytes / (1 if source.sample else split_count)), 1)
        ranges_by_split: dict[int, list[FileRange]] = {0: []}
        position = 0
        for file in source.files:
            is_whole = file.name.lower().endswith(tuple(source.unsplittable_suffixes))
            is_splittable = source.splittable and not is_whole
            split_points = (
                range(split_bytes - position % split_bytes, file.size, split_bytes)
                if is_splittable
                else []
            )
            for start, end in pairwise([0, *split_points, file.size]):
                file_range = FileRange(file=file, start=start, end=end)
                ranges_by_split.setdefault((position + start) // split_bytes, []).append(file_range)
            position += file.size
        return iter(ranges_by_split.values())

    return split_input
