"""Writes an attempt's output to staged files, which are committed only if the attempt is."""

import io
import json
import zlib
from collections.abc import Buffer, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, cast

from tidemill_core import counters, storage
from tidemill_core.errors import ContractError
from tidemill_core.failures import get_skip_option
from tidemill_core.formats.base import OutputFormat, SchemaWriter
from tidemill_core.formats.part_schemas import encode_schema
from tidemill_core.formats.table_checks import check_same_structure, get_data_suffix
from tidemill_core.jobs.physical_plan import OutputSink, Stage
from tidemill_core.runtime.collector import OutputCollector
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext, TaskProperty
from tidemill_core.storage.deferred_sync import create_unsynced_staged_file
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_proto.job_pb2 import (
    Assignment,
    Output,
    RecordLocation,
    SkipLimit,
    StagedFile,
    TableLayout,
)
from tidemill_worker.task.sinks import CountingSink, NullSink, register_close


class OutputWriter:
    """Files stay open until `stack` ends, and are listed in `files` once they are complete."""

    def __init__(
        self,
        output: Output,
        task: TaskContext,
        stack: ExitStack,
        part: str,
        input_columns: Sequence[bytes] = (),
    ) -> None:
        self.files: list[StagedFile] = []
        self._output = output
        self._task = task
        self._stack = stack
        self._part_id = part
        self._input_columns = input_columns
        self._file_count = 0

    def open_part(
        self, format: OutputFormat, directory: str = "", lazy: bool = False, is_copy: bool = False
    ) -> Sink:
        name = f"{directory}part-{self._part_id}"
        if directory:
            return self.open_file(name, format, lazy=lazy)
        # A table gains nothing from a part without rows.
        lazy = lazy or bool(self._output.table_mode)
        format = get_part_format(format, self._output)
        is_first = self._task.assignment.part_number == 0
        return self.open_file(name, format, lazy=lazy, is_copy=is_copy, is_first=is_first)

    def open_file(
        self,
        stem: str,
        format: OutputFormat,
        *,
        lazy: bool = False,
        is_copy: bool = False,
        is_first: bool = False,
    ) -> Sink:
        def is_published() -> bool:
            if counting_sink.record_count or lazy:
                return bool(counting_sink.record_count)
            if format.keeps_empty_parts or self._output.single_file:
                return True
            self._task.used_properties.add(TaskProperty.IS_FIRST_PART)
            # One part without rows keeps an empty output readable, if its columns are known.
            return is_first and isinstance(writer, SchemaWriter) and bool(writer.get_columns())

        def get_schema() -> bytes:
            return encode_schema(writer.get_columns()) if isinstance(writer, SchemaWriter) else b""

        name = stem + format.suffix
        stream = self._stack.enter_context(self.create_file(name, is_published, get_schema))
        writer = register_close(self._stack, format.open_writer(stream, self._task))
        if isinstance(writer, SchemaWriter):
            writer.set_input_columns(self._input_columns, is_copy=is_copy)
        counting_sink = CountingSink(writer)
        self._stack.callback(
            lambda: self._task.increment_counter(
                counters.OUTPUT_RECORDS, counting_sink.record_count
            )
        )
        return counting_sink

    def make_named_output_getter(
        self, formats: Mapping[str, OutputFormat]
    ) -> Callable[[str], OutputCollector]:
        def open_named(name: str) -> OutputCollector:
            collector = OutputCollector(self._task, self.open_part(formats[name], f"{name}/"))
            self._stack.push(lambda error_type, *_: None if error_type else collector.close())
            return collector

        return _cache_named_outputs(formats, open_named)

    def make_skip_handler(
        self, limit: SkipLimit
    ) -> Callable[[Exception, RecordLocation, object], None]:
        stream: BinaryIO | None = None

        def skip_record(error: Exception, location: RecordLocation, record: object) -> None:
            nonlocal stream
            # The coordinator checks the job's total. A task can only check its own count.
            skipped_count = self._task.counters[counters.SKIPPED_RECORDS]
            if not limit.percent and skipped_count >= limit.records:
                error.add_note(
                    f"{get_skip_option(limit)} allows {limit.records:,}; this is one more."
                )
                raise error
            entry = _format_skipped_record(error, location, record)
            if self._output.url:
                stream = stream or self._stack.enter_context(
                    self.create_file(f"_skipped-{self._part_id}.jsonl")
                )
                stream.write(entry)
            else:
                print("Skipped:", entry.decode(), end="")
            self._task.increment_counter(counters.SKIPPED_RECORDS)

        return skip_record

    @contextmanager
    def create_file(
        self,
        name: str,
        should_publish: Callable[[], object] = lambda: True,
        get_schema: Callable[[], bytes] = bytes,
    ) -> Iterator[BinaryIO]:
        assignment = self._task.assignment
        staged_name = f"{assignment.attempt_id}.{self._file_count}"
        self._file_count += 1
        arguments = self._output, assignment.job_id, staged_name
        with (
            storage.create_staged_file(*arguments)
            if self._task.unsynced_paths is None
            else create_unsynced_staged_file(*arguments, self._task.unsynced_paths)
        ) as stream:
            counting_stream = _CountingStream(stream, self._output)
            yield cast(BinaryIO, counting_stream)
        if should_publish():
            self.files.append(
                StagedFile(
                    staged_name=staged_name,
                    final_name=name,
                    size=counting_stream.size,
                    crc32=counting_stream.crc32,
                    schema=get_schema(),
                )
            )
            if not name.startswith("_"):
                self._task.counters[counters.BYTES_WRITTEN] += counting_stream.size


def get_part_id(stage: Stage, assignment: Assignment) -> str:
    """Return the part of a task's file names that is unique in its job."""
    if isinstance(stage.sink, OutputSink):
        return f"{assignment.part_number:05}"
    return f"{stage.name}-{assignment.task:05}"


def get_part_format(format: OutputFormat, output: Output) -> OutputFormat:
    """Return the format of each file. Raise ContractError if it does not fit an existing table."""
    if not output.HasField("table"):
        return format.drop_partition_columns()
    suffix = get_data_suffix(f"part{format.suffix}")
    check_same_structure(
        output.table, TableLayout(suffix=suffix, partition_columns=format.partition_by)
    )
    # Some engines also store the partition columns in the files.
    return format.adopt_table_schema(output.table.schema).drop_partition_columns()


def make_null_output_getter(
    formats: Mapping[str, OutputFormat], task: TaskContext
) -> Callable[[str], OutputCollector]:
    """Return a getter of named outputs that discard their records, for a sampling stage."""
    return _cache_named_outputs(formats, lambda name: OutputCollector(task, NullSink()))


def _cache_named_outputs(
    formats: Mapping[str, OutputFormat], open_named: Callable[[str], OutputCollector]
) -> Callable[[str], OutputCollector]:
    collectors: dict[str, OutputCollector] = {}

    def get_named_output(name: str) -> OutputCollector:
        if name not in collectors:
            if name not in formats:
                known_names = ", ".join(map(repr, formats))
                raise ContractError(
                    f"The job has no output {name!r}. Its outputs are {known_names}."
                )
            collectors[name] = open_named(name)
        return collectors[name]

    return get_named_output


def _format_skipped_record(error: Exception, location: RecordLocation, record: object) -> bytes:
    if isinstance(record, bytes):
        record = record.decode(errors="backslashreplace")
    entry = {
        "file": location.input_file,
        "position": int(location.position) if location.position.isdecimal() else location.position,
        "error": f"{type(error).__name__}: {error}",
        "record": record,
    }
    try:
        line = json.dumps(entry, ensure_ascii=False, default=repr)
    except TypeError, ValueError:
        line = json.dumps(entry | {"record": repr(record)}, ensure_ascii=False)
    return line.encode(errors="backslashreplace") + b"\n"


class _CountingStream(io.BufferedIOBase):
    """Counts written bytes, since remote streams have no `tell`. It never closes `stream`."""

    def __init__(self, stream: BinaryIO, output: Output) -> None:
        self._stream = stream
        self._output_name = output.client_path or output.url.removeprefix("file://")
        self.crc32: int | None = 0 if output.single_file else None
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        try:
            self._stream.write(data)
        except OSError:
            # StorageError distinguishes a full output disk from a full scratch disk.
            with translate_os_errors(f"write to the output {self._output_name}"):
                raise
        if self.crc32 is not None:
            self.crc32 = zlib.crc32(data, self.crc32)
        written = memoryview(data).nbytes
        self.size += written
        return written

    def tell(self) -> int:
        return self.size
