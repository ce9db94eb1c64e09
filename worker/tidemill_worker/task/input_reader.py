"""Reads the file ranges of a task's input split with their input format."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from tidemill_core import counters, storage
from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.external import ExternalInputFormat, ExternalSplit
from tidemill_core.jobs.physical_plan import FileSource
from tidemill_core.pipelines.client_data import ClientData
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import TaskContext, make_record_location
from tidemill_core.sizes import KB
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.urls import resolve_url
from tidemill_proto.job_pb2 import FileRange

# These limit how much of an unsplittable file a sampling task reads.
SAMPLE_BATCH_BYTES = 128 * KB
MAX_SAMPLE_BATCHES = 400
EXTERNAL_SAMPLE_RECORDS = 20_000


class SplitReader:
    def __init__(
        self, source: FileSource, task: TaskContext, prescan_results: Iterable[bytes] = ()
    ) -> None:
        self._source = source
        self._task = task
        self._prescan_results = prescan_results
        self._reader_state: dict[str, object] = {}

    def read(self, sink: Sink, on_read: Callable[[int], None]) -> None:
        if isinstance(self._source.format, ExternalInputFormat):
            self._read_external(self._source.format, sink)
            return
        ranges = self._task.assignment.ranges
        max_batches = (
            max(MAX_SAMPLE_BATCHES // (len(ranges) or 1), 1) if self._source.sample else None
        )
        # The path of the client's temporary file would mean nothing in an error.
        format = self._source.format
        source_name = format.source_name if isinstance(format, ClientData) else ""
        for file_range in ranges:
            self._task.input_file = source_name or file_range.file.name
            with self._open_range(file_range) as split:
                offset = file_range.start
                for batch in islice(self._source.format.read(split), max_batches):
                    if len(batch):
                        self._task.counters[counters.MAP_INPUT_RECORDS] += len(batch)
                        sink.put(batch)
                    bytes_read = max(min(split.stream.tell(), file_range.end) - offset, 0)
                    offset += bytes_read
                    on_read(bytes_read)
                    if not self._task.needs_input:
                        self._task.counters[counters.BYTES_READ] += offset - file_range.start
                        return
            if sink.needs_file_boundaries:
                sink.end_file()
            on_read(file_range.end - offset)
            self._task.counters[counters.BYTES_READ] += file_range.end - file_range.start

    def _read_external(self, format: ExternalInputFormat, sink: Sink) -> None:
        task = self._task
        task.input_file = format.display_name
        split = ExternalSplit(
            task.assignment.split_index,
            task.assignment.split_count or 1,
            b"".join(self._prescan_results),
            task.batch_bytes,
            self._reject_record,
            EXTERNAL_SAMPLE_RECORDS if self._source.sample else 0,
            b"".join(task.assignment.batch.splits),
        )
        for batch in format.read_split(split):
            task.counters[counters.MAP_INPUT_RECORDS] += len(batch)
            sink.put(batch)
            task.report_progress()
            if not task.needs_input:
                return
        if sink.needs_file_boundaries:
            sink.end_file()

    def prescan_split(self) -> bytes:
        """Return the pickled format state that the readers of later ranges need, or b""."""
        if isinstance(self._source.format, ExternalInputFormat):
            return self._source.format.compute_boundaries()
        results = []
        for file_range in self._task.assignment.ranges:
            if file_range.end < file_range.file.size:
                with self._open_range(file_range) as split:
                    results.append(
                        (file_range.file.url, file_range.start, self._source.format.prescan(split))
                    )
        return pickle.dumps(results) if results else b""

    @contextmanager
    def _open_range(self, file_range: FileRange) -> Iterator[FileSplit]:
        batch_bytes, earlier_prescans = self._task.batch_bytes, None
        if self._source.sample:
            batch_bytes = min(batch_bytes, SAMPLE_BATCH_BYTES)
        else:
            earlier_prescans = self._get_earlier_prescans(file_range)
        file_system, path = resolve_url(file_range.file.url)
        with storage.open_input(file_range.file) as stream:
            yield FileSplit(
                name=file_range.file.name,
                size=file_range.file.size,
                start=file_range.start,
                end=file_range.end,
                stream=stream,
                batch_bytes=batch_bytes,
                is_job_output=file_range.file.is_job_output,
                partition_types=file_range.file.partition_types,
                reject=self._reject_record,
                counters=self._task.counters,
                local_path=Path(path) if file_system is LOCAL else None,
                scratch_directory=self._task.spill_directory,
                earlier_prescans=earlier_prescans,
                reader_state=self._reader_state,
            )

    def _get_earlier_prescans(self, file_range: FileRange) -> Sequence[bytes]:
        if file_range.start == 0:
            return ()
        # Deduplicate by start offset, because a file that is listed twice is pre-scanned twice.
        prescans_by_start = {
            start: prescan
            for result in filter(None, self._prescan_results)
            for url, start, prescan in pickle.loads(result)
            if url == file_range.file.url and start < file_range.start
        }
        return [prescans_by_start[start] for start in sorted(prescans_by_start)]

    def _reject_record(self, error: InputError) -> None:
        if self._source.sample:
            return  # The map task that reads this record will report it.
        skip_record = self._task.skip_unreadable_record or self._task.skip_record
        if skip_record is None:
            raise error
        location = make_record_location(
            error.file or self._task.input_file, error.position, error.record
        )
        skip_record(error, location, error.record)
        self._task.counters[counters.MAP_INPUT_RECORDS] += 1
