"""Runs one attempt: connects its stage's source, operators and sink into a push pipeline."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tidemill_core import counters
from tidemill_core.columnar import large_values
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.formats.external import ExternalOutputFormat
from tidemill_core.formats.part_schemas import decode_schema
from tidemill_core.formats.rows.partitioner import RowPartitioner
from tidemill_core.jobs.physical_plan import (
    CommitSink,
    FileSource,
    MergeSink,
    OneToOneShuffle,
    OutputSink,
    PhysicalPlan,
    PrescanSink,
    SampleSink,
    SchemaPrescanSink,
    Shuffle,
    ShuffleSource,
    Stage,
    StageInput,
    StaticInput,
)
from tidemill_core.operators.hash_aggregator import HashAggregator
from tidemill_core.pipelines.continuous.operators import WindowReducer
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_proto import partition_sizes
from tidemill_proto.job_pb2 import Payload, Progress, RecordLocation, Success
from tidemill_proto.task_pb2 import Run, TaskRequest
from tidemill_worker.task import one_to_one, range_sampler
from tidemill_worker.task.commit_steps import run_commit_step
from tidemill_worker.task.continuous.window_state import select_complete_windows
from tidemill_worker.task.grouper import Grouper
from tidemill_worker.task.input_reader import SplitReader
from tidemill_worker.task.memory_budget import MemoryBudget
from tidemill_worker.task.merge_input import remove_partition_prefix
from tidemill_worker.task.merger import merge_runs, read_runs
from tidemill_worker.task.output_writer import (
    OutputWriter,
    get_part_format,
    get_part_id,
    make_null_output_getter,
)
from tidemill_worker.task.partition_slices import select_slice
from tidemill_worker.task.partition_writer import write_partitions
from tidemill_worker.task.partitioners import create_partitioner
from tidemill_worker.task.reduce_progress import ReduceProgress
from tidemill_worker.task.schemas import prescan_columns, rewrite_parts
from tidemill_worker.task.shuffle_writer import SortShuffleWriter
from tidemill_worker.task.sinks import CountingSink, register_close
from tidemill_worker.task.sort_keys import get_map_side_ordering
from tidemill_worker.task.spill_writer import RunWriter, SpillWriter

# An upper bound on the stack frames between the `put` of one operator and that of the next.
FRAMES_PER_OPERATOR = 16


class AttemptRunner:
    def __init__(self, plan: PhysicalPlan, payload: Payload, request: TaskRequest) -> None:
        self._plan = plan
        self._payload = payload
        self._request = request
        self._assignment = assignment = request.assignment
        self._budget = MemoryBudget(request.memory_bytes)
        self._spill_directory = Path(request.spill_directory)
        self._success = Success(
            fetch_requests=request.fetch_requests, fetched_runs=len(request.runs)
        )
        self.task = TaskContext(
            conf=dict(payload.conf),
            assignment=assignment,
            spill_directory=self._spill_directory,
            memory_bytes=request.memory_bytes,
            batch_bytes=self._budget.batch_bytes,
            vectorize=not payload.no_vectorize,
            input_file=assignment.ranges[0].file.name if assignment.ranges else "",
            broadcast_inputs=[
                partial(self._read_broadcast, broadcast.runs)
                for broadcast in request.broadcast_runs
            ],
            broadcast_versions=[
                " ".join(run.attempt_id for run in broadcast.runs)
                for broadcast in request.broadcast_runs
                if assignment.HasField("batch")
            ],
        )
        self._reduce_progress = ReduceProgress(self.task)
        self._grouper: Grouper | None = None
        self._bytes_read = 0
        file_bytes = sum(file_range.end - file_range.start for file_range in assignment.ranges)
        self.bytes_total = file_bytes + sum(
            run.length for run in (*request.runs, *request.static_runs)
        )

    @property
    def _stage(self) -> Stage:
        return self._plan.stages[self._assignment.stage]

    @property
    def _stage_input(self) -> StageInput:
        return self._stage.inputs[self._assignment.input]

    def run(self) -> Success:
        with large_values.open_store(self._spill_directory):
            return self._run_stage()

    def measure_progress(self) -> Progress:
        """Return the fields that say how much is done. Safe to call from another thread."""
        total_bytes = self.bytes_total
        if self._grouper is None:
            return Progress(bytes_done=min(self._bytes_read, total_bytes), bytes_total=total_bytes)
        consumed_count, total_count = self._reduce_progress.measure_records(
            self._bytes_read, total_bytes
        )
        return Progress(
            bytes_done=total_bytes * consumed_count // max(total_count, 1),
            bytes_total=total_bytes,
            records_left=total_count - consumed_count,
            heavy_keys=self._grouper.get_heavy_keys(),
        )

    def _run_stage(self) -> Success:
        # The coordinator appends the stage that rewrites parts, so the plan does not have it.
        if self._assignment.HasField("rewrite"):
            files = rewrite_parts(self._plan, self._payload.output, self.task)
            return Success(files=files, counters=self.task.counters)
        self.task.name = f"{self._stage.name}-{self._assignment.task}"
        match self._stage.sink:
            case CommitSink() as sink:
                results = [result for stage in self._assignment.results for result in stage.results]
                self._success.result = run_commit_step(
                    sink, self._payload.output, self.task, results
                )
            case SchemaPrescanSink():
                assert isinstance(self._stage_input.source, FileSource)
                self._success.result = prescan_columns(self._stage_input.source, self.task)
            case PrescanSink():
                assert isinstance(self._stage_input.source, FileSource)
                reader = SplitReader(self._stage_input.source, self.task)
                self._success.result = reader.prescan_split()
            case MergeSink():
                self._merge_map_outputs()
            case SampleSink(shuffle):
                self._sample_keys(shuffle)
            case OutputSink() as sink if sink.format.partition_by:
                self._write_partitions(sink)
            case sink:
                self._write_output(sink)
        self._success.counters.update(self.task.merge_thread_counters())
        self._success.vectorization.extend(self.task.vectorization_reports)
        if self.task.batch_output.ByteSize():
            self._success.batch.CopyFrom(self.task.batch_output)
        return self._success

    def _sample_keys(self, shuffle: Shuffle) -> None:
        if self._assignment.partitions == 1:
            return
        if self._plan.named_outputs:
            self.task.open_named_output = make_null_output_getter(
                self._plan.named_outputs, self.task
            )
        if self._can_skip_records:
            self._set_skip_handler(lambda error, location, record: None)
        sampler = range_sampler.RangeSampler(self.task, get_map_side_ordering(shuffle.ordering))
        self._push_records(sampler)
        self._success.result = sampler.serialize_quantiles()

    def _write_output(self, sink: Shuffle | OutputSink) -> None:
        part_id = get_part_id(self._stage, self._assignment)
        with ExitStack() as file_stack:
            outputs = OutputWriter(
                self._payload.output, self.task, file_stack, part_id, self._get_input_columns()
            )
            self.task.create_output = outputs.create_file
            if self._plan.named_outputs:
                self.task.open_named_output = outputs.make_named_output_getter(
                    self._plan.named_outputs
                )
            if self._can_skip_records:
                self._set_skip_handler(outputs.make_skip_handler(self._payload.skip))
            if isinstance(sink, OutputSink) and isinstance(sink.format, ExternalOutputFormat):
                self._write_external_output(sink.format)
            elif isinstance(sink, OutputSink):
                self._push_records(
                    outputs.open_part(sink.format, lazy=sink.lazy, is_copy=sink.is_copy)
                )
            elif isinstance(sink, OneToOneShuffle) and sink.combiner is None:
                self._write_one_to_one(sink)
            else:
                self._write_shuffle(sink)
        self._success.files.extend(outputs.files)

    def _write_external_output(self, format: ExternalOutputFormat) -> None:
        with ExitStack() as stack:
            writer = register_close(stack, format.open_task_writer(self.task))
            self._push_records(counting_sink := CountingSink(writer))
        self.task.increment_counter(counters.OUTPUT_RECORDS, counting_sink.record_count)
        self._success.result = writer.result

    def _set_skip_handler(
        self, handler: Callable[[Exception, RecordLocation, object], None]
    ) -> None:
        if self._payload.skip.unreadable_only:
            self.task.skip_unreadable_record = handler
        else:
            self.task.skip_record = handler

    def _write_partitions(self, sink: OutputSink) -> None:
        runs, output = self._request.runs, self._payload.output
        groups = merge_runs(runs, self._budget, self._spill_directory, self._record_progress)
        files = write_partitions(groups, sink, output, self.task, self._get_input_columns())
        self._success.files.extend(files)
        self.task.counters[counters.SHUFFLE_BYTES] += self.bytes_total

    def _get_input_columns(self) -> list[bytes]:
        prescan_stages = (
            stage
            for stage in self._stage.needed_results
            if isinstance(stage.sink, SchemaPrescanSink)
        )
        results = self._get_stage_results(next(prescan_stages, None))
        return [column for result in results for column in decode_schema(result)]

    @property
    def _can_skip_records(self) -> bool:
        return bool(self._payload.skip.records or self._payload.skip.percent)

    def _write_shuffle(self, shuffle: Shuffle) -> None:
        partition_count = self._assignment.partitions
        boundaries = range_sampler.find_range_boundaries(self._stage, self._assignment)
        partitioner = create_partitioner(shuffle, boundaries, self.task)
        buffer_bytes = self._budget.get_sort_buffer_bytes(
            isinstance(self._stage_input.source, ShuffleSource)
        )
        if shuffle.table_format is not None:
            # Reject a table that does not fit before any row is computed.
            get_part_format(shuffle.table_format, self._payload.output)
            # RowPartitioner has a buffer of its own.
            buffer_bytes //= 2
        with open(self._request.shuffle_path, "wb") as file:
            spill_writer = SpillWriter(
                file,
                partitioner,
                partition_count,
                self._budget.block_bytes,
                is_merge_input=self._assignment.writes_merge_input,
                reports_frequent_keys=self._assignment.reports_frequent_keys,
            )
            with ExitStack() as operator_stack:
                combiner = None
                if shuffle.combiner is not None:
                    with self.task.use_key_decoder(shuffle.key_decoder):
                        combiner = register_close(
                            operator_stack, shuffle.combiner.open_combiner(self.task)
                        )
                shuffle_writer = SortShuffleWriter(
                    self.task,
                    get_map_side_ordering(shuffle.ordering),
                    combiner,
                    spill_writer,
                    buffer_bytes,
                )
                sink: Sink = register_close(operator_stack, shuffle_writer)
                if combine_objects := combiner and combiner.get_object_combiner():
                    aggregator = HashAggregator(self.task, combine_objects, sink)
                    sink = register_close(operator_stack, aggregator)
                if shuffle.table_format is not None:
                    row_partitioner = RowPartitioner(self.task, shuffle.table_format, sink)
                    sink = register_close(operator_stack, row_partitioner)
                self._push_records(sink)
            spill_writer.run_writer.finish_file(self._success)
        self._success.spills = shuffle_writer.early_spill_count
        self._success.digest = spill_writer.digest.digest()
        # All reducers of a batch must see one watermark, even if a rerun map reports another.
        if self.task.batch_output.HasField("watermark"):
            self._success.digest += self.task.batch_output.watermark.hex().encode()

    def _merge_map_outputs(self) -> None:
        """It needs no digest: a map with a new digest resets this stage and all after it."""
        assignment = self._assignment
        with open(self._request.shuffle_path, "wb") as file:
            writer = RunWriter(
                file,
                assignment.partitions,
                self._budget.block_bytes,
                assignment.reports_frequent_keys,
            )
            for chunk in self._merge_input(None):
                writer.append_groups(*remove_partition_prefix(chunk))
            writer.end_spill()
            writer.finish_file(self._success)

    def _write_one_to_one(self, shuffle: OneToOneShuffle) -> None:
        with open(self._request.shuffle_path, "wb") as file:
            writer = one_to_one.create_writer(file, shuffle, self._budget.block_bytes)
            self._push_records(writer)
            writer.close()
            self._success.partition_sizes = partition_sizes.pack_sizes(writer.write_index())
        self._success.digest = writer.digest.digest()

    def _push_records(self, sink: Sink) -> None:
        source = self._stage_input.source
        map_output = CountingSink(sink)
        with ExitStack() as operator_stack:
            # A pipeline that is built in a loop may have hundreds of operators in one stage.
            operator_stack.callback(sys.setrecursionlimit, limit := sys.getrecursionlimit())
            sys.setrecursionlimit(limit + FRAMES_PER_OPERATOR * len(self._stage_input.mappers))
            first_sink: Sink = map_output
            for mapper in reversed(self._stage_input.mappers):
                first_sink = register_close(
                    operator_stack, mapper.open_mapper(self.task, first_sink)
                )
            if isinstance(source, FileSource):
                reader = SplitReader(
                    source, self.task, self._get_stage_results(source.prescan_stage)
                )
                reader.read(first_sink, self._record_progress)
            elif isinstance(source.shuffle, OneToOneShuffle):
                block_sink = CountingSink(first_sink)
                for block in read_runs(self._request.runs, self._record_progress):
                    block_sink.put(one_to_one.decode_block(block, source.shuffle))
                self._success.input_records = block_sink.record_count
            else:
                self._run_reducer(source, first_sink)
        self._success.output_records = map_output.record_count
        for name in (counters.MAP_INPUT_RECORDS, counters.REDUCE_INPUT_RECORDS):
            self._success.input_records += self.task.counters[name]
        if isinstance(source, FileSource):
            self.task.counters[counters.MAP_INPUT_RECORDS] += 0
            self.task.counters[counters.MAP_OUTPUT_RECORDS] += map_output.record_count

    def _run_reducer(self, source: ShuffleSource, sink: Sink) -> None:
        reduce_output = CountingSink(sink)
        with ExitStack() as operator_stack:
            with self.task.use_key_decoder(source.shuffle.key_decoder):
                reducer = register_close(
                    operator_stack, source.reducer.open_reducer(self.task, reduce_output)
                )
                grouper = self._grouper = Grouper(
                    self.task, source.shuffle.ordering, reducer, self._budget, self._reduce_progress
                )
            chunks = self._merge_input(source.static_input)
            if isinstance(source.reducer, WindowReducer):
                chunks = select_complete_windows(
                    chunks, source.reducer, source.shuffle, self.task, self._budget
                )
            grouper.reduce_chunks(chunks)
        self._success.heavy_keys.extend(grouper.get_heavy_keys())
        self.task.counters[counters.REDUCE_OUTPUT_RECORDS] += reduce_output.record_count
        self.task.counters[counters.SHUFFLE_BYTES] += sum(run.length for run in self._request.runs)

    def _merge_input(self, static_input: StaticInput | None) -> Iterator[GroupedBatch]:
        runs, static_runs = [*self._request.runs], [*self._request.static_runs]
        transforms = {}
        if static_input is not None:
            runs = static_runs + runs if static_input.is_first else runs + static_runs
            if transform := static_input.transform:
                transforms = {run.attempt_id: transform for run in static_runs}
        chunks = merge_runs(
            runs, self._budget, self._spill_directory, self._record_progress, transforms
        )
        chunks = map(self._reduce_progress.count_merged, chunks)
        if self._assignment.read.slice.HasField("key_range"):
            return select_slice(chunks, self._assignment.read.slice, self.task)
        if count := self._assignment.static_read.filter_partitions:
            return one_to_one.select_partition(chunks, self._assignment.read.partition, count)
        return chunks

    def _read_broadcast(self, runs: Sequence[Run]) -> Iterator[GroupedBatch]:
        return merge_runs(
            runs, self._budget, self._spill_directory, lambda *_: self.task.report_progress()
        )

    def _get_stage_results(self, stage: Stage | None) -> Sequence[bytes]:
        if stage is None:
            return ()
        return self._assignment.results[self._stage.needed_results.index(stage)].results

    def _record_progress(self, bytes_read: int, record_count: int = 0) -> None:
        self._bytes_read += bytes_read
        self._reduce_progress.loaded_record_count += record_count
        self.task.report_progress()
