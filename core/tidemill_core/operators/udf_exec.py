"""Runs per-record UDFs in the interpreter, and attributes each error to its record."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from operator import length_hint
from types import GeneratorType
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import frame_ops
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_encoding import encode_sort_key
from tidemill_core.columnar.sort import Indices
from tidemill_core.columnar.spilled_group import SpilledGroup, SpilledValueList
from tidemill_core.errors import ContractError
from tidemill_core.operators.inliner import RecordLoop, compile_inlined_loop
from tidemill_core.operators.udf import UdfOperator
from tidemill_core.runtime.collector import CombinerOutputCollector, OutputCollector
from tidemill_core.runtime.context import close_context
from tidemill_core.runtime.context_parameter import add_decorator_note
from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_core.runtime.generator_check import ReturnCheck, create_return_check
from tidemill_core.runtime.interfaces import Combiner, GroupSink, ObjectCombiner, Sink
from tidemill_core.runtime.pairs import to_pair, to_pairs
from tidemill_core.runtime.task_context import (
    PendingOutput,
    TaskContext,
    format_short_repr,
    make_key_location,
    make_record_location,
)
from tidemill_proto.job_pb2 import RecordLocation
from tidemill_proto.stacks_pb2 import TaskStack


def _call_and_yield(
    key: Any, value: Any, function: Callable[[Any, Any], Any], check: ReturnCheck | None
) -> Iterator[Any]:
    emitted = function(key, value)
    if type(emitted) is not GeneratorType:
        if emitted is None:
            return
        emitted = to_pairs(emitted)
    elif check is not None and emitted.gi_code is not check.safe_code:
        emitted = check.wrap_generator(emitted)
    yield from emitted


def make_call_loop(
    function: Callable[[Any, Any], Any], collector: OutputCollector, wrapped: object = None
) -> RecordLoop:
    """Return a loop that calls `function` per record, and writes its pairs to `collector`.

    `wrapped` is the function whose result `function` returns unchanged, if there is one.
    """
    check = create_return_check(wrapped or function)

    def run_loop(records: Iterator[tuple[Any, Any]]) -> None:
        for key, value in records:
            for pair in _call_and_yield(key, value, function, check):
                collector.write(*to_pair(pair))

    if not collector.may_inline:
        return run_loop
    return compile_inlined_loop(_call_and_yield, collector.write, function, check) or run_loop


def _call_before_each(callback: Callable[[], None], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        callback()
        yield item


class UdfRunner:
    """Runs a UDF. It derives the current record from the key iterator, at no per-record cost."""

    def __init__(
        self, function: UdfOperator, task: TaskContext, collector: OutputCollector
    ) -> None:
        self._task = task
        self.collector = collector
        self.locate_key = partial(make_key_location, decoder=task.key_decoder)
        # If set, it is called before each record.
        self.on_record: Callable[[], None] | None = None
        self._current_batch: tuple[Iterator[Any], int, Callable[[int], RecordLocation]] | None = (
            None
        )
        write = collector.write if task.skip_record is None else collector.write_or_buffer
        self.udf, self.context = function.bind(task, write)
        task.progress_probes.append(self._get_current_index)
        self._run_hook(self.udf.setup)

    @cached_property
    def _record_loop(self) -> RecordLoop:
        udf, collector = self.udf, self.collector
        # Inlining takes milliseconds, which a tiny input would not repay.
        if (
            collector.may_inline
            and not self._task.has_tiny_input
            and (loop := compile_inlined_loop(udf.function, collector.write, *udf.extra_arguments))
        ):
            return loop
        return make_call_loop(udf.call, collector, udf.function)

    def _get_current_index(self) -> int:
        current_batch = self._current_batch
        return -1 if current_batch is None else current_batch[1] - length_hint(current_batch[0]) - 1

    def _get_current_location(self) -> RecordLocation:
        current_batch, index = self._current_batch, self._get_current_index()
        return (
            RecordLocation()
            if current_batch is None or index < 0
            else current_batch[2](min(index, current_batch[1] - 1))
        )

    @FrameAnnotation(
        describe_input=lambda variables: TaskStack(place=variables["self"]._get_current_location())
    )
    def run_batch(
        self,
        keys: Sequence[Any],
        values: Iterable[Any],
        get_location: Callable[[int], RecordLocation],
    ) -> None:
        remaining = iter(keys)
        if self.on_record is not None:
            values = _call_before_each(self.on_record, values)
        self._current_batch = (remaining, len(keys), get_location)
        if is_outermost := self._task.udf_batch is None:
            self._task.udf_batch = (remaining, len(keys), values)
        # In a chain, a stall is reported at the record of the innermost running function.
        outer_get_location, self._task.get_current_location = (
            self._task.get_current_location,
            self._get_current_location,
        )
        try:
            self._record_loop(zip(remaining, values, strict=False))
        except BaseException as error:
            self._task.set_error_location(error, self._get_current_location())
            if not self.udf.extra_arguments:
                add_decorator_note(error, self.udf.function, 2)
            raise
        finally:
            self._current_batch = None
            self._task.get_current_location = outer_get_location
            if is_outermost:
                self._task.udf_batch = None
                self._task.udf_record_count += len(keys)
        self.collector.drain_queue()

    def _run_hook(self, hook: Callable[[], Any] | None) -> None:
        if hook is not None:
            make_call_loop(lambda _key, _value: hook(), self.collector)(iter([(None, None)]))

    def close(self) -> None:
        self._run_hook(self.udf.cleanup)
        close_context(self.context)
        self.collector.close()

    def abort(self) -> None:
        # Run cleanup to release resources. Its output is discarded with the attempt, and its
        # exception would mask the original one.
        self.context.write = lambda key, value: None
        if self.udf.cleanup is not None:
            with suppress(Exception):
                for _ in self.udf.cleanup() or ():
                    pass


class UdfMapper(UdfRunner, Sink):
    needs_file_boundaries = True

    def __init__(self, function: UdfOperator, task: TaskContext, sink: Sink) -> None:
        self._sink = sink
        super().__init__(function, task, OutputCollector(task, sink))
        if task.skip_record is not None:
            self._return_check = create_return_check(self.udf.function)
            self._has_context = bool(self.udf.extra_arguments or self.udf.setup)
            self._record_loop = make_call_loop(self._call_or_skip, self.collector)

    def put(self, batch: Batch) -> None:
        keys, values = batch.keys(), batch.values()

        def get_location(index: int) -> RecordLocation:
            position = batch.get_position(index)
            record = (keys[index], values[index]) if position is None else values[index]
            return make_record_location(self._task.input_file, position, record)

        self.run_batch(keys, values, get_location)

    def end_file(self) -> None:
        if self._sink.needs_file_boundaries:
            self.collector.flush()
            self._sink.end_file()

    def _call_or_skip(self, key: Any, value: Any) -> None:
        """Call the UDF, buffering its pairs for all outputs until it returns without an error."""
        assert self._task.skip_record is not None
        pending = self._task.pending_output = PendingOutput(
            threading.enumerate() if self._has_context else None, []
        )
        try:
            emitted = self.udf.call(key, value)
            if type(emitted) is not GeneratorType:
                emitted = () if emitted is None else to_pairs(emitted)
            elif self._return_check and emitted.gi_code is not self._return_check.safe_code:
                emitted = self._return_check.wrap_generator(emitted)
            for pair in emitted:
                self.collector.write_or_buffer(*to_pair(pair))
        except MemoryError:
            raise
        except Exception as error:
            if pending.is_ambiguous:
                error.add_note(
                    "--skip-bad-records cannot skip this record: a thread that predates it emitted "
                    "pairs, which may be another record's. Have threads return their results, and "
                    "emit those from the mapper."
                )
                raise
            self._task.skip_record(error, self._get_current_location(), value)
            return
        finally:
            with self._task.lock:
                self._task.pending_output = None
        for collector, pending_key, pending_value in pending.pairs:
            collector.write(pending_key, pending_value)


class UdfReducer(UdfRunner, GroupSink):
    def __init__(self, function: UdfOperator, task: TaskContext, sink: Sink) -> None:
        super().__init__(function, task, OutputCollector(task, sink))

    def put(self, groups: GroupedBatch) -> None:
        keys = groups.decode_keys()
        value_lists: Iterable[list[Any]] = groups.iter_value_lists()
        if groups.counts.max() > len(groups):
            # Progress inside a large group is measured on its list, which must then be indexable.
            value_lists = list(value_lists)
        self.run_batch(keys, value_lists, lambda index: self.locate_key(keys[index]))

    def put_spilled_group(self, group: SpilledGroup) -> None:
        key = group.decode_key()
        self.run_batch([key], [SpilledValueList(group)], lambda _: self.locate_key(key))


class _RejectingSink(Sink):
    """Rejects the pairs that a combiner emits in `setup` or `cleanup`, where it has no key."""

    def put(self, batch: Batch) -> None:
        raise ContractError(
            f"A combiner emitted the key {format_short_repr(batch.keys()[0])} from setup or "
            "cleanup. It may emit only during a call for a key, and only that key."
        )


class UdfCombiner(UdfRunner, Combiner):
    def __init__(self, function: UdfOperator, task: TaskContext) -> None:
        # Disable automatic flushing, because each chunk's pairs are taken as one batch.
        super().__init__(
            function, task, CombinerOutputCollector(task, _RejectingSink(), batch_bytes=sys.maxsize)
        )
        self.collector.flush()

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        return groups.replace_values(*self.combine_values(groups))

    def combine_values(self, groups: GroupedBatch) -> tuple[Indices, pl.DataFrame]:
        """Return how many values the combiner emits for each group, and those values."""
        chunks = groups.split_at_group_boundaries(self._task.batch_bytes)
        results = (self.combine_objects(c.decode_keys(), c.iter_value_lists()) for c in chunks)
        counts, frames = zip(*results, strict=True)
        return np.concatenate(counts), frame_ops.concat_frames(frames)

    def get_object_combiner(self) -> ObjectCombiner:
        return self.combine_objects

    def combine_objects(
        self, keys: list[Any], value_lists: Iterable[list[Any]]
    ) -> tuple[Indices, pl.DataFrame]:
        emitted_keys, queue = self.collector.keys, self.collector.queue
        group_offsets: list[int] = []

        def record_group_offsets() -> Iterator[list[Any]]:
            for values in value_lists:
                if queue.has_pairs:
                    self.collector.drain_queue()
                group_offsets.append(len(emitted_keys))
                yield values

        self.run_batch(keys, record_group_offsets(), lambda index: self.locate_key(keys[index]))
        counts = np.diff(group_offsets, append=len(emitted_keys))
        if not (counts == 1).all():
            keys = [keys[index] for index in np.repeat(np.arange(len(keys)), counts).tolist()]
        if emitted_keys != keys:
            self._check_keys(keys, emitted_keys)
        return counts, self.collector.take_batch().get_value_columns()

    def _check_keys(self, input_keys: list[Any], emitted_keys: list[Any]) -> None:
        for input_key, emitted in zip(input_keys, emitted_keys, strict=True):
            if encode_sort_key(input_key) != encode_sort_key(emitted):
                error = make_changed_key_error(input_key, emitted)
                self._task.set_error_location(error, self.locate_key(input_key))
                raise error


def make_changed_key_error(input_key: object, emitted: object) -> ContractError:
    return ContractError(
        f"The combiner received the key {format_short_repr(input_key)} and emitted "
        f"{format_short_repr(emitted)}. A combiner may not change keys: do that in the mapper or "
        "the reducer."
    )
