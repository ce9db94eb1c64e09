"""Runs batch UDFs. Each call has a fixed overhead, so small batches are coalesced first."""

from collections.abc import Iterator
from itertools import chain
from types import GeneratorType
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import frame_ops
from tidemill_core.columnar.batches import Batch, SeriesBatch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.key_columns import SORT_KEY_COLUMN
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.errors import ContractError
from tidemill_core.operators.batch_udf import BatchUdfOperator
from tidemill_core.runtime.collector import OutputCollector
from tidemill_core.runtime.context import Context, close_context
from tidemill_core.runtime.context_parameter import add_decorator_note
from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_core.runtime.generator_check import reject_return_value
from tidemill_core.runtime.interfaces import Combiner, GroupSink, Sink
from tidemill_core.runtime.task_context import (
    TaskContext,
    format_short_repr,
    make_key_location,
    make_record_location,
)
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import RecordLocation
from tidemill_proto.stacks_pb2 import TaskStack

# Larger frames are no faster.
MAX_FRAME_BYTES = 4 * MB
# A frame is at most this fraction of the task's memory, as a UDF may expand it many times.
FRAMES_IN_MEMORY = 32
_CONVERSION_ADVICE_BY_PACKAGE = {
    "pandas": " Convert it with pl.from_pandas(frame).",
    "pyarrow": " Convert it with pl.from_arrow(table).",
}


class _BatchUdfRunner:
    def __init__(self, function: BatchUdfOperator, task: TaskContext, write: Any) -> None:
        self._function = function
        self._task = task
        self._frame_bytes = max(min(task.memory_bytes // FRAMES_IN_MEMORY, MAX_FRAME_BYTES), 1)
        self._context = Context(task, write, {**task.conf, **function.conf})
        self._arguments = (self._context,) if function.takes_context else ()

    @FrameAnnotation(describe_input=lambda variables: TaskStack(place=variables["location"]))
    def _call_function(
        self, frame: pl.DataFrame, location: RecordLocation
    ) -> Iterator[pl.DataFrame]:
        """Yield the non-empty frames that the UDF returns or yields for `frame`."""
        try:
            returned = self._function.function(frame, *self._arguments)
            if isinstance(returned, GeneratorType):
                returned = reject_return_value(returned)
            for item in returned if isinstance(returned, Iterator | list) else [returned]:
                self._task.report_progress()
                if item is not None and not (result := self._to_frame(item)).is_empty():
                    yield result
        except Exception as error:
            self._task.set_error_location(error, location)
            if not self._arguments:
                add_decorator_note(error, self._function.function, 1)
            raise

    def _to_frame(self, returned: object) -> pl.DataFrame:
        if isinstance(returned, pl.LazyFrame):
            return returned.collect()
        if not isinstance(returned, pl.DataFrame):
            # pandas and Polars both have classes named DataFrame and Series.
            package = type(returned).__module__.partition(".")[0]
            type_name = type(returned).__name__
            prefix = "" if package == "builtins" else f"{package} "
            raise ContractError(
                f"The batch function {self._function} returned a {prefix}{type_name}. Return a "
                "Polars frame with the columns `key` and `value`."
                + _CONVERSION_ADVICE_BY_PACKAGE.get(package, "")
            )
        return returned


def _to_batch(frame: pl.DataFrame) -> SeriesBatch:
    """Convert a UDF's output. Keys default to None, and columns other than `value` form a dict."""
    nulls = pl.Series([None]).new_from_index(0, frame.height)
    value_columns = frame.drop("key", strict=False)
    if value_columns.columns in ([], ["value"]):
        values = value_columns.get_column("value", default=nulls)
    else:
        values = value_columns.to_struct("value")
    return SeriesBatch(frame.get_column("key", default=nulls), values)


class _BufferedBatchUdfRunner(_BatchUdfRunner):
    """Buffers input frames, calls the UDF on their concatenation, and emits its output."""

    def __init__(self, function: BatchUdfOperator, task: TaskContext, sink: Sink) -> None:
        self._sink = sink
        self._collector = OutputCollector(task, sink)
        self._buffered_frames: list[pl.DataFrame] = []
        self._buffered_bytes = 0.0
        self._location = RecordLocation()
        super().__init__(function, task, self._collector.write)

    def _buffer_frame(self, frame: pl.DataFrame) -> None:
        if self._buffered_frames and frame.schema != self._buffered_frames[0].schema:
            self._flush()
        self._buffered_frames.append(frame)
        self._buffered_bytes += frame.estimated_size()
        if self._buffered_bytes >= self._frame_bytes:
            self._flush()

    def _flush(self) -> None:
        if not self._buffered_frames:
            return
        frame = pl.concat(self._buffered_frames)
        self._buffered_frames, self._buffered_bytes = [], 0
        for result in self._call_function(frame, self._location):
            self._collector.flush()
            self._emit_frame(result)
        self._collector.flush()

    def _emit_frame(self, frame: pl.DataFrame) -> None:
        # The next operator may convert the rows to Python objects.
        estimated_bytes = frame.estimated_size() + frame_ops.CELL_BYTES * frame.width * frame.height
        for chunk in frame.iter_slices(
            max(int(frame.height * self._frame_bytes / estimated_bytes), 1)
        ):
            self._sink.put(_to_batch(chunk))

    def close(self) -> None:
        self._flush()
        close_context(self._context)
        self._collector.close()


class BatchMapper(_BufferedBatchUdfRunner, Sink):
    def __init__(self, function: BatchUdfOperator, task: TaskContext, sink: Sink) -> None:
        super().__init__(function, task, sink)
        self.needs_file_boundaries = function.takes_context or sink.needs_file_boundaries

    def put(self, batch: Batch) -> None:
        location = make_record_location(self._task.input_file, None, None)
        # A frame that spans several files has no error location.
        self._location = (
            location
            if not self._buffered_frames or location == self._location
            else RecordLocation()
        )
        self._buffer_frame(batch.to_frame())

    def end_file(self) -> None:
        self._flush()
        if self._sink.needs_file_boundaries:
            self._sink.end_file()


class BatchReducer(_BufferedBatchUdfRunner, GroupSink):
    def put(self, groups: GroupedBatch) -> None:
        self._buffer_frame(groups.to_pairs().to_frame())

    def put_spilled_group(self, group: SpilledGroup) -> None:
        self._flush()
        self._location = make_key_location(group.decode_key())
        frames = [chunk.to_pairs().to_frame() for chunk in group.iter_chunks()]
        self._buffered_frames = [pl.concat(frames, how="vertical_relaxed")]
        del frames
        self._flush()
        self._location = RecordLocation()


class BatchCombiner(_BatchUdfRunner, Combiner):
    def __init__(self, function: BatchUdfOperator, task: TaskContext) -> None:
        super().__init__(function, task, self._reject_write)

    @staticmethod
    def _reject_write(key: object, value: object) -> None:
        raise ContractError("A batch combiner cannot use context.write. Return a frame.")

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        chunks = groups.split_at_group_boundaries(2 * self._frame_bytes)
        return GroupedBatch.concat([self._combine_chunk(chunk) for chunk in chunks])

    def close(self) -> None:
        close_context(self._context)

    def _combine_chunk(self, groups: GroupedBatch) -> GroupedBatch:
        frame = groups.to_pairs().to_frame()
        batches = [_to_batch(result) for result in self._call_function(frame, RecordLocation())]
        if not batches:
            return groups.slice(0, 0)
        # Match keys in their Polars representation, but output the original keys.
        input_keys = _get_sort_keys(_to_batch(frame[groups.group_offsets[:-1]]))
        emitted = pl.concat(map(_get_sort_keys, batches))
        group_ids = emitted.join(
            input_keys.with_row_index(), on=SORT_KEY_COLUMN, how="left", maintain_order="left"
        )
        if (column := group_ids.get_column("index")).has_nulls():
            emitted_keys = list(chain.from_iterable(batch.keys() for batch in batches))
            unexpected_key = emitted_keys[column.is_null().arg_true()[0]]
            raise ContractError(
                f"The combiner {self._function} emitted the key "
                f"{format_short_repr(unexpected_key)}, which is not in its input. A combiner may "
                "not change keys: do that in the mapper or the reducer."
            )
        indices = column.to_numpy()
        values = frame_ops.concat_frames([batch.get_value_columns() for batch in batches])
        counts = np.bincount(indices, minlength=len(groups))
        return groups.replace_values(counts, values[np.argsort(indices, stable=True)])


def _get_sort_keys(batch: Batch) -> pl.DataFrame:
    return batch.get_key_columns().select(SORT_KEY_COLUMN)
