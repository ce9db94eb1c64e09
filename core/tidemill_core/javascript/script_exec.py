"""Task-side execution of scripts: sends batches to V8 and forwards the pairs that they write."""

import json
from collections.abc import Callable, Iterator

import numpy as np

from tidemill_core.columnar import frame_ops, key_columns, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.spilled_group import SpilledGroup
from tidemill_core.javascript.conversion import decode_pairs, encode_column, encode_values
from tidemill_core.javascript.engine import ScriptEngine, write_console_lines
from tidemill_core.javascript.script import Script, ScriptError
from tidemill_core.runtime.frame_annotations import FrameAnnotation
from tidemill_core.runtime.interfaces import Combiner, GroupSink, Sink
from tidemill_core.runtime.task_context import (
    TaskContext,
    escape_surrogates,
    make_key_location,
    make_record_location,
)
from tidemill_proto.job_pb2 import RecordLocation
from tidemill_proto.stacks_pb2 import TaskStack

# Amortizes the 0.3 ms cost of a call into V8. Its result needs no Python object per pair.
BATCHES_PER_CALL = 4


class _ScriptRunner:
    def __init__(
        self, script: Script, role: str, task: TaskContext, put: Callable[[Batch], None]
    ) -> None:
        self._task = task
        self._put = put
        # V8 cannot be asked for its line while it runs.
        self._user_frame = script.path, 0, role
        self._skip = task.skip_record if role == "map" else None
        self._get_location_at: Callable[[int], RecordLocation] = lambda _: RecordLocation()
        self._remaining_chunks: Iterator[GroupedBatch] = iter(())
        self._engine = ScriptEngine(script)
        settings = {
            "role": role,
            "batchBytes": BATCHES_PER_CALL * task.batch_bytes,
            "canSkipRecords": self._skip is not None,
            "conf": dict(task.conf),
        }
        self._engine.call("configure", json.dumps(settings))
        task.progress_probes.append(self._engine.get_record_index)
        if role in self._engine.roles:
            task.get_current_location = self._get_current_location

    def _get_current_location(self) -> RecordLocation:
        index = self._engine.get_record_index()
        return RecordLocation() if index < 0 else self._get_location_at(index)

    @FrameAnnotation(
        get_user_frame=lambda variables: variables["self"]._user_frame,
        describe_input=lambda variables: TaskStack(place=variables["self"]._get_current_location()),
    )
    def _run_batch(
        self, *columns: str, get_record: Callable[[int], object] = lambda _: None
    ) -> None:
        self._engine.call("loadBatch", escape_surrogates(self._task.input_file), *columns)
        while True:
            try:
                report = self._engine.run(self._handle_request)
            except ScriptError as error:
                if self._skip is None:
                    self._task.set_error_location(error, self._get_current_location())
                    raise
                self._skip(
                    error, self._get_current_location(), get_record(self._engine.get_record_index())
                )
                self._engine.call("discardRecordOutput")
                continue
            if self._apply_report(report)["isDone"]:
                return

    def _run_groups(self, groups: GroupedBatch, counts: list[int]) -> None:
        self._get_location_at = lambda index: make_key_location(
            key_columns.decode_keys(groups.keys.slice(index, 1))[0]
        )
        key_series = union_columns.get_native_series(
            key_columns.expand_key_columns(groups.keys), union_columns.KEY
        )
        encoded_keys = encode_column(key_series, groups.decode_keys)
        self._run_batch(encoded_keys, encode_values(groups), json.dumps(counts))

    def _handle_request(self, report: str) -> str:
        needs_values = self._apply_report(report).get("needsValues")
        chunk = next(self._remaining_chunks, None) if needs_values else None
        return encode_values(chunk) if chunk else "[]"

    def _apply_report(self, report: str) -> dict[str, object]:
        header_text, keys_text, values_text = report.split("\n")
        header = json.loads(header_text)
        write_console_lines(header["consoleLines"])
        for name, amount in header["counts"]:
            self._task.increment_counter(name, int(amount))
        if header["status"] is not None:
            self._task.set_status(header["status"])
        self._task.report_progress()
        if header["pairCount"]:
            self._put(decode_pairs(keys_text, values_text))
        return dict(header)

    def close(self) -> None:
        self._engine.close()

    def abort(self) -> None:
        self._engine.close()


class ScriptMapper(_ScriptRunner, Sink):
    needs_file_boundaries = True

    def __init__(self, script: Script, task: TaskContext, sink: Sink) -> None:
        self._sink = sink
        super().__init__(script, "map", task, sink.put)

    def put(self, batch: Batch) -> None:
        def get_record(index: int) -> object:
            return batch.values()[index]

        self._get_location_at = lambda index: make_record_location(
            self._task.input_file, batch.get_position(index), get_record(index)
        )
        encoded_keys = encode_column(batch.get_key_series(), batch.keys)
        encoded_values = encode_column(batch.get_value_series(), batch.values)
        self._run_batch(encoded_keys, encoded_values, "null", get_record=get_record)

    def end_file(self) -> None:
        if self._sink.needs_file_boundaries:
            self._sink.end_file()


class ScriptReducer(_ScriptRunner, GroupSink):
    def __init__(self, script: Script, task: TaskContext, sink: Sink) -> None:
        super().__init__(script, "reduce", task, sink.put)

    def put(self, groups: GroupedBatch) -> None:
        self._run_groups(groups, groups.counts.tolist())

    def put_spilled_group(self, group: SpilledGroup) -> None:
        self._remaining_chunks = group.iter_chunks()
        self._run_groups(next(self._remaining_chunks), [group.value_count])
        self._remaining_chunks = iter(())


class ScriptCombiner(_ScriptRunner, Combiner):
    """In a combiner, the script's runtime writes a group's index instead of its key."""

    def __init__(self, script: Script, task: TaskContext) -> None:
        self._output_batches: list[Batch] = []
        super().__init__(script, "combine", task, self._output_batches.append)

    def combine(self, groups: GroupedBatch) -> GroupedBatch:
        if "combine" not in self._engine.roles:
            return groups
        chunks = groups.split_at_group_boundaries(BATCHES_PER_CALL * self._task.batch_bytes)
        return GroupedBatch.concat([self._combine_chunk(chunk) for chunk in chunks])

    def _combine_chunk(self, groups: GroupedBatch) -> GroupedBatch:
        self._output_batches.clear()
        self._run_groups(groups, groups.counts.tolist())
        counts = np.zeros(len(groups), np.int64)
        for batch in self._output_batches:
            counts += np.bincount(batch.keys(), minlength=len(groups))
        frames = [batch.get_value_columns() for batch in self._output_batches] or [
            groups.values.clear()
        ]
        return groups.replace_values(counts, frame_ops.concat_frames(frames))
