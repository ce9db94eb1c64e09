"""Runs per-record functions vectorized where that is possible, and interpreted elsewhere."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from tidemill_core.columnar import frame_ops, large_values
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.flat_containers import get_codecs_by_type
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.pickled_value import serialize_value
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.operators.group_exec import GroupListBatch
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.operators.udf_exec import UdfCombiner, UdfMapper, UdfReducer
from tidemill_core.runtime.frame_annotations import FrameAnnotation, Variables
from tidemill_core.runtime.interfaces import Combiner, GroupSink, ObjectCombiner, Sink
from tidemill_core.runtime.task_context import (
    TaskContext,
    escape_surrogates,
    make_record_location,
)
from tidemill_core.vectorizer import columns
from tidemill_core.vectorizer.conversion import concat_vectors, from_objects, to_strings
from tidemill_core.vectorizer.merging import BATCH_SIZE_FACTOR, OrderedMerge
from tidemill_core.vectorizer.vectors import Constant, Objects, Rows, Vector
from tidemill_proto.job_pb2 import Vectorization
from tidemill_proto.stacks_pb2 import TaskStack

if TYPE_CHECKING:
    from tidemill_core.vectorizer.executor import Check, Executor, VectorizedOutput

# The vectorizer's fixed costs are those of interpreting about this many records or pairs.
MIN_VECTORIZED_ROWS = 2000
# A mapper gathers this many times the task's `batch_bytes` before it evaluates them.
PENDING_BATCH_COUNT = 2
# A smaller batch, as of a tiny file, is faster to read as objects than as columns.
MIN_CONVERTED_ROWS = 256

_CONTAINER_TAGS = frozenset(codec.tag for codec in get_codecs_by_type().values())

type Interpreter = UdfMapper | UdfReducer | UdfCombiner


def _describe_pending_batches(variables: Variables) -> TaskStack:
    first = variables["pending"][0]
    location = make_record_location(first.input_file, first.batch.get_position(0), None)
    return TaskStack(place=location, batch_records=sum(variables["lengths"]))


def _describe_groups(variables: Variables) -> TaskStack:
    groups = variables["groups"]
    [first_key] = groups.slice(0, 1).decode_keys()
    location = variables["self"]._interpreter.locate_key(first_key)
    return TaskStack(place=location, batch_records=len(groups))


class _VectorizedUdf:
    def __init__(
        self,
        function: UdfOperator,
        task: TaskContext,
        interpreter: Interpreter,
        checks: tuple[Check, Check],
    ) -> None:
        self._task = task
        self._interpreter = interpreter
        self._row_count = 0
        self._executor: Executor | None = None
        self._report = Vectorization(function=escape_surrogates(function.display_name))
        task.vectorization_reports.append(self._report)
        self._steps = function.steps or [("flat_map", interpreter.udf.function)]
        self._checks = checks

    def _create_executor(self) -> Executor:
        # Importing the evaluator would add a tenth to the time of a one-line job.
        from tidemill_core.vectorizer.executor import Executor

        udf, context = self._interpreter.udf, self._interpreter.context
        takes_context = bool(udf.extra_arguments)
        return Executor(
            self._task, self._steps, udf.call, context, takes_context, self._checks, self._report
        )

    def _get_executor(self, record_count: int, row_count: int) -> Executor | None:
        """Count a batch, and return the executor if the batch should be vectorized."""
        self._report.input_records += record_count
        self._row_count += row_count
        if self._task.vectorize and not self._executor and self._row_count >= MIN_VECTORIZED_ROWS:
            self._executor = self._create_executor()
        return self._executor if self._executor and self._executor.is_enabled else None

    def abort(self) -> None:
        self._interpreter.abort()


class _InterpreterOutput(Sink):
    """Forwards the interpreter's pairs: to `merge` while that is set, or else to the sink."""

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.merge: OrderedMerge | None = None
        self.pair_count = 0
        self.needs_file_boundaries = sink.needs_file_boundaries
        self.snapshot_key = sink.snapshot_key  # type: ignore[method-assign]
        self.snapshot_value = sink.snapshot_value  # type: ignore[method-assign]

    def put(self, batch: Batch) -> None:
        self.pair_count += len(batch)
        (self.merge or self.sink).put(batch)

    def end_file(self) -> None:
        self.sink.end_file()


class _VectorizedEmitter(_VectorizedUdf):
    def __init__(
        self, function: UdfOperator, task: TaskContext, sink: Sink, interpreter_type: Any
    ) -> None:
        self._output = _InterpreterOutput(sink)
        interpreter = interpreter_type(function, task, self._output)
        super().__init__(function, task, interpreter, (sink.snapshot_key, sink.snapshot_value))

    def _emit(self, output: VectorizedOutput, interpret: Callable[[Rows], None]) -> None:
        collector = self._interpreter.collector
        if output.pairs is None:
            interpret(output.fallback_records)
            return
        collector.flush()
        merge = self._output.merge = OrderedMerge(self._task, self._output.sink, output)
        self._interpreter.on_record = lambda: merge.start_record(len(collector.keys))
        try:
            interpret(output.fallback_records)
            collector.flush()
        finally:
            self._output.merge = self._interpreter.on_record = None
        merge.close()


@dataclass(frozen=True)
class _PendingBatch:
    batch: Batch
    input_file: str
    # The keys and the values. Those of a small batch are objects, and are converted with others.
    fields: tuple[Vector, Vector] | tuple[Sequence[Any], Sequence[Any]]


def _concat_field(pending: list[_PendingBatch], index: int) -> Vector:
    vectors: list[Any] = []
    fields: list[Any] = [source.fields[index] for source in pending]
    for is_vector, group in groupby(fields, lambda field: isinstance(field, Vector)):
        if is_vector:
            vectors += group
        else:
            vector = from_objects([*chain.from_iterable(group)])
            vectors.append(to_strings(vector) or vector)
    return concat_vectors(vectors)


@dataclass(frozen=True)
class _SelectedRecords(Batch):
    """The `rows` of `source`, whose keys and values are `vectors`."""

    source: Batch
    rows: Rows
    vectors: tuple[Vector, Vector]

    def __len__(self) -> int:
        return len(self.rows)

    def keys(self) -> Sequence[Any]:
        return columns.to_distinct_objects(self.vectors[0])

    def values(self) -> Sequence[Any]:
        return columns.to_distinct_objects(self.vectors[1])

    def get_position(self, index: int) -> object:
        return self.source.get_position(int(self.rows[index]))


class VectorizedMapper(_VectorizedEmitter, Sink):
    """Gathers small batches, also of several files, since each operation has a fixed cost."""

    needs_file_boundaries = True
    _interpreter: UdfMapper

    def __init__(self, function: UdfOperator, task: TaskContext, sink: Sink) -> None:
        super().__init__(function, task, sink, UdfMapper)
        self._pending: list[_PendingBatch] = []
        self._pending_bytes = 0

    def put(self, batch: Batch) -> None:
        self._row_count = max(self._row_count, self._output.pair_count)
        if (executor := self._get_executor(len(batch), len(batch))) is None:
            self._interpreter.put(batch)
            return
        fields: Any
        if len(batch) < MIN_CONVERTED_ROWS and not isinstance(batch, columns.VectorBatch):
            fields = batch.keys(), batch.values()
            if large_values.has_large_item(fields[1]):
                # Column operations would copy it several times. The interpreter decodes it again.
                del fields
                self._flush()
                self._interpreter.put(batch)
                return
            self._pending_bytes += sum(map(columns.estimate_object_bytes, fields))
        else:
            fields = columns.from_batch(batch, executor.field_names)
            self._pending_bytes += sum(map(columns.estimate_bytes, fields))
        self._pending.append(_PendingBatch(batch, self._task.input_file, fields))
        self._pending_bytes += columns.VECTOR_BYTES
        if self._pending_bytes >= PENDING_BATCH_COUNT * self._task.batch_bytes:
            self._flush()

    @FrameAnnotation(describe_input=_describe_pending_batches)
    def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if not pending:
            return
        assert self._executor is not None
        lengths = [len(source.batch) for source in pending]
        offsets = np.cumsum([0, *lengths])
        file_names = [source.input_file for source in pending]
        files = Objects(file_names, np.repeat(np.arange(len(pending)), lengths))
        keys, values = _concat_field(pending, 0), _concat_field(pending, 1)

        def interpret(records: Rows) -> None:
            bounds = np.searchsorted(records, offsets)
            for index in np.flatnonzero(np.diff(bounds)):
                rows = records[bounds[index] : bounds[index + 1]]
                vectors = keys.take(rows), values.take(rows)
                with self._task.use_input_file(file_names[index]):
                    self._interpreter.put(
                        _SelectedRecords(pending[index].batch, rows - offsets[index], vectors)
                    )

        for output in self._executor.run(keys, values, files):
            self._emit(output, interpret)

    def end_file(self) -> None:
        if self._output.needs_file_boundaries:
            self._flush()
            self._interpreter.end_file()

    def close(self) -> None:
        try:
            self._flush()
        except BaseException:
            self.abort()
            raise
        self._interpreter.close()


def _to_vectors(groups: GroupedBatch, input_file: str) -> tuple[Vector, Vector, Vector]:
    return *GroupListBatch(groups).vectors, Constant(input_file, len(groups))


class VectorizedReducer(_VectorizedEmitter, GroupSink):
    batch_size_factor = BATCH_SIZE_FACTOR
    _interpreter: UdfReducer

    def __init__(self, function: UdfOperator, task: TaskContext, sink: Sink) -> None:
        super().__init__(function, task, sink, UdfReducer)

    @FrameAnnotation(describe_input=_describe_groups)
    def put(self, groups: GroupedBatch) -> None:
        if (executor := self._get_executor(len(groups), groups.values.height)) is None:
            self._interpret(groups)
            return
        for output in executor.run(*_to_vectors(groups, self._task.input_file)):
            self._emit(
                output, lambda rows: self._interpret(groups.take(rows)) if len(rows) else None
            )

    def _interpret(self, groups: GroupedBatch) -> None:
        for chunk in groups.split_by_row_count(self._task.batch_bytes):
            self._interpreter.put(chunk)

    def put_spilled_group(self, group: SpilledGroup) -> None:
        self._report.input_records += 1
        self._interpreter.put_spilled_group(group)

    def close(self) -> None:
        self._interpreter.close()


class VectorizedCombiner(_VectorizedUdf, Combiner):
    _interpreter: UdfCombiner

    def __init__(self, function: UdfOperator, task: TaskContext) -> None:
        super().__init__(function, task, UdfCombiner(function, task), (id, serialize_value))

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        chunks = groups.split_at_group_boundaries(BATCH_SIZE_FACTOR * self._task.batch_bytes)
        return GroupedBatch.concat([self._combine_chunk(chunk) for chunk in chunks])

    def get_object_combiner(self) -> ObjectCombiner:
        def combine_objects(keys: list[Any], value_lists: Iterable[list[Any]]) -> Any:
            self._report_object_groups(len(keys))
            return self._interpreter.combine_objects(keys, value_lists)

        return combine_objects

    def _report_object_groups(self, group_count: int) -> None:
        self._report.input_records += group_count
        self._report.reason = self._report.reason or "has values with no native column"

    @FrameAnnotation(describe_input=_describe_groups)
    def _combine_chunk(self, groups: GroupedBatch) -> GroupedBatch:
        if _CONTAINER_TAGS.intersection(name.rpartition(".")[2] for name in groups.values.columns):
            # Each value is read and written as an object, so columns would only add conversions.
            self._report_object_groups(len(groups))
            return self._interpreter.combine(groups)
        if (executor := self._get_executor(len(groups), groups.values.height)) is None:
            return self._interpreter.combine(groups)
        vectors = _to_vectors(groups, self._task.input_file)
        records, frames = [], []
        for output in executor.run(*vectors, keeps_keys=True):
            if output.pairs is not None:
                records.append(output.records)
                frames.append(output.encode(1))
            if len(rows := output.fallback_records):
                counts, values = self._interpreter.combine_values(groups.take(rows))
                records.append(np.repeat(rows, counts))
                frames.append(values)
        if not frames:
            return groups.slice(0, 0)
        all_records, values = np.concatenate(records), frame_ops.concat_frames(frames)
        if len(frames) > 1:
            values = values[np.argsort(all_records, stable=True)]
        return groups.replace_values(np.bincount(all_records, minlength=len(groups)), values)

    def close(self) -> None:
        self._interpreter.close()
