"""Runs the methods of an `MRJob` instance as UDFs, vectorized where that is possible."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from tidemill_core.columnar import key_columns, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.columnar.union_columns import KEY, VALUE
from tidemill_core.mrjob_adapter.api.job import MRJob, Reader
from tidemill_core.mrjob_adapter.command_exec import SpoolingSink
from tidemill_core.mrjob_adapter.json_exec import convert_vector, load_texts
from tidemill_core.mrjob_adapter.lines_exec import ListBatch, RecordLines, to_block
from tidemill_core.mrjob_adapter.operators import MapRecords, ReduceJson, ReduceLines
from tidemill_core.mrjob_adapter.phase import Phase, use_variables
from tidemill_core.operators.udf import BoundUdf, UdfOperator
from tidemill_core.operators.vectorized_exec import VectorizedMapper
from tidemill_core.runtime.context import Context
from tidemill_core.runtime.interfaces import GroupSink, Sink, UdfStep
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.vectorizer.columns import VectorBatch, decode_vector, to_distinct_objects
from tidemill_core.vectorizer.merging import BATCH_SIZE_FACTOR
from tidemill_core.vectorizer.vectors import Lists, Vector

type Function = Callable[..., Any]
# Takes a phase's function. Returns the function to call, and the steps that it consists of.
type Wrapper = Callable[[Function], tuple[Function, list[UdfStep]]]


@dataclass(frozen=True, kw_only=True)
class _BoundMethods(UdfOperator):
    name: str
    job: MRJob
    udf: BoundUdf

    def __post_init__(self) -> None:
        pass

    @property
    def display_name(self) -> str:
        return self.name

    def bind(
        self, task: TaskContext, write: Callable[[Any, Any], None]
    ) -> tuple[BoundUdf, Context]:
        self.job._tidemill_context = context = Context(task, write, task.conf)
        return self.udf, context


class _PhaseRunner(VectorizedMapper):
    """One instance of the job, from the phase's `_init` hook to its `_final` hook."""

    def __init__(
        self,
        phase: Phase,
        task: TaskContext,
        sink: Sink,
        wrap: Wrapper = lambda function: (function, []),
        range_index: int = 0,
    ) -> None:
        self._variables = phase.build_variables(task, range_index)
        with use_variables(self._variables):
            job = phase.create_job()
            step = job.steps()[phase.step_index]
            function, steps = wrap(phase.get_function(step))
            udf = BoundUdf(step[f"{phase.role}_init"], step[f"{phase.role}_final"], function, ())
            methods = _BoundMethods(function, "map", steps=steps, name=str(phase), job=job, udf=udf)
            super().__init__(methods, task, sink)

    def put(self, batch: Batch) -> None:
        with use_variables(self._variables):
            super().put(batch)

    def interpret_batch(self, batch: Batch) -> None:
        """Like `put`, for records that must be read once, and before this call returns."""
        with use_variables(self._variables):
            self._flush()
            self._interpreter.put(batch)

    def close(self) -> None:
        with use_variables(self._variables):
            super().close()

    def abort(self) -> None:
        """Unlike `cleanup`, mrjob's `_final` hooks do not run after an error."""


class MethodMapper(Sink):
    """Each input file gets its own instance, because a task of mrjob reads only one file."""

    needs_file_boundaries = True

    def __init__(self, operator: MapRecords, task: TaskContext, sink: Sink) -> None:
        self._operator = operator
        self._task = task
        self._sink = sink
        self._runner: _PhaseRunner | None = None
        self._range_index = 0

    def _ensure_runner(self) -> _PhaseRunner:
        if self._runner is None:
            self._runner = _PhaseRunner(
                self._operator.phase, self._task, self._sink, self._add_reader, self._range_index
            )
        return self._runner

    def _add_reader(self, mapper: Function) -> tuple[Function, list[UdfStep]]:
        if (read := self._operator.read) is None or self._operator.reads_text:
            return mapper, []

        def parse_line(_: None, line: bytes) -> Any:
            return read(line)

        def map_line(_: None, line: bytes) -> Any:
            return mapper(*read(line))

        return map_line, [("map", parse_line), ("flat_map", mapper)]

    def put(self, batch: Batch) -> None:
        if self._operator.phase.is_raw:
            self._ensure_runner().interpret_batch(batch)
        elif self._operator.read is None:
            self._ensure_runner().put(batch)
        else:
            self._ensure_runner().put(RecordLines(to_block(batch), self._operator.reads_text))

    def end_file(self) -> None:
        self._ensure_runner().close()
        self._runner = None
        self._range_index += 1

    def close(self) -> None:
        if not self._range_index:
            self.end_file()


class JsonReducer(GroupSink):
    batch_size_factor = BATCH_SIZE_FACTOR

    def __init__(self, operator: ReduceJson, task: TaskContext, sink: Sink) -> None:
        self._has_text_values = operator.has_text_values
        self._task = task
        self._runner = _PhaseRunner(operator.phase, task, sink)

    def put(self, groups: GroupedBatch) -> None:
        lengths = np.ascontiguousarray(groups.counts, np.int64)
        lists = Lists.from_lengths(list, self._decode_values(groups), lengths)
        self._runner.put(VectorBatch(self._decode_keys(groups), lists))

    def put_spilled_group(self, group: SpilledGroup) -> None:
        def iter_values() -> Iterator[Any]:
            for chunk in group.iter_chunks():
                self._task.report_progress()
                yield from to_distinct_objects(self._decode_values(chunk))

        keys = self._decode_keys(next(iter(group.iter_chunks()))).to_objects()
        self._runner.interpret_batch(ListBatch(keys, [iter_values()]))

    def _decode_keys(self, groups: GroupedBatch) -> Vector:
        texts = union_columns.get_native_series(key_columns.expand_key_columns(groups.keys), KEY)
        assert texts is not None
        return load_texts(texts)

    def _decode_values(self, groups: GroupedBatch) -> Vector:
        if not self._has_text_values:
            return convert_vector(decode_vector(groups.values, VALUE))
        texts = union_columns.get_native_series(groups.values, VALUE)
        assert texts is not None
        return load_texts(texts)

    def close(self) -> None:
        self._runner.close()


class LineReducer(SpoolingSink):
    def __init__(self, operator: ReduceLines, task: TaskContext, sink: Sink) -> None:
        super().__init__(task)
        self._phase = operator.phase
        self._read: Reader = operator.read
        self._sink = sink

    def _add_grouping(self, reducer: Function) -> tuple[Function, list[UdfStep]]:
        def reduce_lines(_key: None, _value: None) -> Iterable[Any]:
            pairs = (self._read(line.rstrip(b"\r\n")) for line in self._spool)
            for key, group in groupby(pairs, itemgetter(0)):
                yield from reducer(key, map(itemgetter(1), group)) or ()

        return reduce_lines, []

    def close(self) -> None:
        with self._files:
            self._spool.seek(0)
            runner = _PhaseRunner(self._phase, self._task, self._sink, self._add_grouping)
            runner.interpret_batch(ListBatch([None], [None]))
            runner.close()
