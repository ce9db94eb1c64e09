"""Assigns records to windows before the shuffle, and restores their keys after the reducer."""

import numpy as np

from tidemill_core import counters
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.key_encoding import convert_numpy_key, encode_nested_sort_key
from tidemill_core.columnar.sort import Indices
from tidemill_core.errors import ContractError
from tidemill_core.operators.internal_exec import ForwardingSink
from tidemill_core.pipelines.continuous import window_keys
from tidemill_core.pipelines.continuous.operators import LATE_OUTPUT, AssignWindows, StreamOptions
from tidemill_core.pipelines.continuous.state_types import StateTypeChecker
from tidemill_core.pipelines.continuous.windows import MICROS_PER_SECOND, SessionGap, WindowGrid
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext
from tidemill_core.vectorizer.columns import (
    VectorBatch,
    estimate_bytes,
    from_batch,
    to_distinct_objects,
)
from tidemill_core.vectorizer.conversion import to_numbers, to_record
from tidemill_core.vectorizer.merging import BATCH_SIZE_FACTOR, PAIR_OBJECT_BYTES
from tidemill_core.vectorizer.vectors import Numbers, Record, Vector


def _unzip(tuples: Vector) -> tuple[Vector, ...]:
    record = to_record(tuples)
    assert record is not None
    return record.fields


class AssignWindowsExec(Sink):
    def __init__(self, operator: AssignWindows, task: TaskContext, sink: Sink) -> None:
        self._spec = operator.spec
        self._stream = operator.stream
        self._uses_panes = operator.uses_panes
        self._task = task
        self._sink = sink
        self._time_types: set[int] = set()
        if self._stream:
            self._type_checker = StateTypeChecker(task, self._stream.code_version)
            task.counters[counters.LATE_RECORDS] += 0

    def snapshot_key(self, key: object) -> object:
        encode_nested_sort_key(key[0] if type(key) is tuple and len(key) == 2 else key)
        return convert_numpy_key(key)

    def put(self, batch: Batch) -> None:
        timestamped_keys, values = from_batch(batch)
        keys, timestamps = _unzip(timestamped_keys)
        allows_int = isinstance(self._spec, SessionGap) or self._spec.starts_at_whole_seconds
        micros, time_types = window_keys.encode_timestamps(timestamps, allows_int)
        self._time_types |= window_keys.list_time_types(time_types)
        window_keys.check_one_time_type(self._time_types)
        if self._stream:
            originals = values
            if self._stream.has_original_values:
                values, originals = _unzip(values)
            self._record_batch(self._stream, keys, values, micros)
            if (is_late := self._find_late_records(micros)).any():
                late_rows, rows = np.flatnonzero(is_late), np.flatnonzero(~is_late)
                self._write_late_records(keys.take(late_rows), originals.take(late_rows))
                if not len(rows):
                    return
                keys, time_types, values = (v.take(rows) for v in (keys, time_types, values))
                micros = micros[rows]
        if isinstance(self._spec, SessionGap):
            fields = keys, Numbers(micros), Numbers(micros), time_types
            self._sink.put(VectorBatch(Record(tuple, fields), values))
        else:
            grid = self._spec.to_panes() if self._uses_panes else self._spec
            self._emit_windows(grid, micros, Record(tuple, (keys, time_types, values)))

    def _record_batch(
        self, stream: StreamOptions, keys: Vector, values: Vector, micros: Indices
    ) -> None:
        """Report the watermark and the types of a batch, which the checkpoint stores."""
        self._type_checker.check_time_type(window_keys.TIME_TYPE_NAMES[min(self._time_types)])
        self._type_checker.check_items("keys", keys)
        if stream.stores_value_types:
            self._type_checker.check_items("values", values)
        output = self._task.batch_output
        watermark = (int(micros.max()) - stream.lateness_micros) / MICROS_PER_SECOND
        if not output.HasField("watermark") or watermark > output.watermark:
            output.watermark = watermark

    def _find_late_records(self, micros: Indices) -> np.typing.NDArray[np.bool_]:
        """Return a mask of the records that may belong to a window that has been emitted."""
        batch = self._task.assignment.batch
        if not batch.HasField("watermark"):
            return np.zeros(len(micros), bool)
        watermark = window_keys.seconds_to_micros(batch.watermark)
        is_late = micros < watermark
        if isinstance(self._spec, WindowGrid) and is_late.any():
            return window_keys.find_first_starts(micros, self._spec) + self._spec.size <= watermark
        return is_late

    def _write_late_records(self, keys: Vector, values: Vector) -> None:
        assert self._task.open_named_output is not None
        with self._task.lock:
            collector = self._task.open_named_output(LATE_OUTPUT)
        try:
            for key, value in zip(keys.to_objects(), to_distinct_objects(values), strict=True):
                collector.write(key, value)
            collector.flush()
        except ContractError as error:
            raise ContractError(
                f"A late record cannot be written to the output {LATE_OUTPUT!r}. {error} Or pass "
                "late_format=tm.Pickle() to window(), which stores any value."
            ) from None
        self._task.counters[counters.LATE_RECORDS] += len(keys)

    def _emit_windows(self, grid: WindowGrid, micros: Indices, records: Record) -> None:
        """`records` has the key, the time type and the value for each of `micros`."""

        def emit(starts: Indices, selected: Record) -> None:
            keys, time_types, values = selected.fields
            self._sink.put(VectorBatch(Record(tuple, (Numbers(starts), keys, time_types)), values))

        if grid.size == grid.slide:
            emit(window_keys.find_first_starts(micros, grid), records)
            return
        record_bytes = estimate_bytes(records) // len(records) + PAIR_OBJECT_BYTES
        max_bytes = BATCH_SIZE_FACTOR * self._task.batch_bytes
        step = max(max_bytes // (record_bytes * grid.max_windows_per_record), 1)
        for offset in range(0, len(records), step):
            rows, starts = window_keys.expand_to_windows(micros[offset : offset + step], grid)
            emit(starts, records.take(rows + offset))
            self._task.report_progress()


class RestoreKeysExec(ForwardingSink):
    """Replaces each window's key by `(key, window_start)`."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._time_types: set[int] = set()

    def put(self, batch: Batch) -> None:
        internal_keys, values = from_batch(batch)
        starts, keys, time_types = _unzip(internal_keys)
        self._time_types |= window_keys.list_time_types(time_types)
        window_keys.check_one_time_type(self._time_types)
        micros = to_numbers(starts)
        assert micros is not None
        window_starts = window_keys.decode_timestamps(
            micros.array, time_types, min(self._time_types)
        )
        self.sink.put(VectorBatch(Record(tuple, (keys, window_starts)), values))
