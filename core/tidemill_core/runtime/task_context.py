"""The state that the operators of one task attempt share. `Context` is its public part."""

import reprlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from tidemill_core import counters
from tidemill_core.errors import ContractError
from tidemill_core.limits import DEFAULT_SLOT_MEMORY_BYTES
from tidemill_core.runtime.optimizations import Optimization, read_enabled_optimizations
from tidemill_core.sizes import MB
from tidemill_proto.job_pb2 import Assignment, BatchOutput, RecordLocation, Vectorization

if TYPE_CHECKING:
    from tidemill_core.columnar.grouped_batch import GroupedBatch
    from tidemill_core.runtime.collector import OutputCollector

MAX_STATUS_CHARACTERS = 1000

type KeyDecoder = Callable[[Any], object]

format_short_repr = reprlib.Repr(
    maxstring=300, maxother=300, maxlong=100, maxdict=20, maxlist=20, maxtuple=20
).repr


class TaskProperty(StrEnum):
    """What may differ between two runs of a task on the same split. Memos store these values."""

    INDEX = "task index"
    IS_FIRST_PART = "first part"
    PARTITIONING = "partitioning"
    RUN_ID = "run id"


@dataclass(slots=True)
class PendingOutput:
    """The buffered output of the current record, which is discarded if the record is skipped."""

    # The threads that predate the record. None if its function has no context to give to a thread.
    earlier_threads: list[threading.Thread] | None
    pairs: list[tuple[OutputCollector, object, object]]
    # Set if one of `earlier_threads` has emitted, for this record or for an earlier one.
    is_ambiguous: bool = False


def _create_thread_check() -> Callable[[], bool]:
    """Return a function that returns True only on the current thread.

    It runs for every pair. The lock's owner check takes a third of the time of `get_ident`.
    """
    lock = threading.RLock()
    lock.acquire()
    return lock._is_owned  # type: ignore[attr-defined,no-any-return]


@dataclass(eq=False)
class TaskContext:
    conf: Mapping[str, str] = field(default_factory=dict)
    assignment: Assignment = field(default_factory=Assignment)
    # Such as "map-3".
    name: str = ""
    # Private to the attempt, and removed when it ends.
    spill_directory: Path | None = None
    memory_bytes: int = DEFAULT_SLOT_MEMORY_BYTES
    # The target size of a batch, as Python objects.
    batch_bytes: int = MB
    optimizations: frozenset[Optimization] = field(default_factory=read_enabled_optimizations)
    vectorize: bool = True
    vectorization_reports: list[Vectorization] = field(default_factory=list)
    input_file: str = ""
    status: str = ""
    # Cleared by an operator that discards all further records, so that the source may stop.
    needs_input: bool = True
    # Only the task's thread changes it. Other threads add to `_thread_counters`.
    counters: Counter[str] = field(default_factory=Counter)
    _thread_counters: Counter[str] = field(default_factory=Counter)
    # Returns the collector of a named output, which is opened on first use.
    open_named_output: Callable[[str], OutputCollector] | None = None
    # Creates a file in the job's output, which is published if this attempt is committed.
    create_output: Callable[[str], AbstractContextManager[BinaryIO]] | None = None
    # In a continuous job: the reply to `assignment.batch`.
    batch_output: BatchOutput = field(default_factory=BatchOutput)
    # If set, local output files are listed here for the worker to sync, and are not synced.
    unsynced_paths: list[str] | None = None
    # The input is too small to repay the compilation of a function.
    has_tiny_input: bool = False
    # A reader of sorted groups for each broadcast shuffle. A key may span adjacent batches.
    broadcast_inputs: list[Callable[[], Iterator[GroupedBatch]]] = field(default_factory=list)
    # In a stream: for each of `broadcast_inputs`, a value that changes when it is recomputed.
    broadcast_versions: list[str] = field(default_factory=list)
    # Set if bad records are skipped. Saves a record with its error, or raises at the limit.
    skip_record: Callable[[Exception, RecordLocation, object], None] | None = None
    # The same, if only the records that the input format rejects are skipped.
    skip_unreadable_record: Callable[[Exception, RecordLocation, object], None] | None = None
    pending_output: PendingOutput | None = None
    # Converts a shuffle's key to the key that the user knows. An operator saves it when it opens.
    key_decoder: KeyDecoder | None = None
    # An incremental job reuses the task's output only if these are unchanged.
    used_properties: set[TaskProperty] = field(default_factory=set)
    # Whether the caller runs the operators. User code may call the context from any other thread.
    is_task_thread: Callable[[], bool] = field(default_factory=_create_thread_check)
    # Guards `pending_output`, `_thread_counters`, new counters and the opening of named outputs.
    lock: threading.RLock = field(default_factory=threading.RLock)

    # Another thread polls the remaining fields, so progress reporting has no per-record cost.
    progress_count: int = 0
    # Each returns a number that changes when an operator makes progress.
    progress_probes: list[Callable[[], int]] = field(default_factory=list)
    get_current_location: Callable[[], RecordLocation] | None = None
    # The batch of the outermost running UDF: its key iterator, its length and its values.
    udf_batch: tuple[Iterator[Any], int, Iterable[Any]] | None = None
    # The total length of the earlier such batches.
    udf_record_count: int = 0
    _error_location: tuple[BaseException, RecordLocation] | None = None

    def get_task_index(self) -> int:
        """Return the task's index in its stage, for an operator whose output depends on it."""
        self.used_properties.add(TaskProperty.INDEX)
        return self.assignment.task

    def report_progress(self) -> None:
        """Record progress that none of `progress_probes` detects."""
        self.progress_count += 1

    def get_udf_position(self) -> tuple[int, Any]:
        """Return how many records outermost UDFs have finished, and the current value if known."""
        finished_count, batch = self.udf_record_count, self.udf_batch
        if batch is None:
            return finished_count, None
        keys, length, values = batch
        index = max(length - length_hint(keys) - 1, 0)
        return finished_count + index, values[index] if type(values) is list else None

    @contextmanager
    def use_input_file(self, input_file: str) -> Iterator[None]:
        """Set `input_file` temporarily, for records that were buffered from an earlier file."""
        current_file, self.input_file = self.input_file, input_file
        try:
            yield
        finally:
            self.input_file = current_file

    @contextmanager
    def use_key_decoder(self, key_decoder: KeyDecoder | None) -> Iterator[None]:
        """Set `key_decoder` for the operators that are opened in the block."""
        previous_decoder, self.key_decoder = self.key_decoder, key_decoder
        try:
            yield
        finally:
            self.key_decoder = previous_decoder

    def increment_counter(self, name: str, n: int = 1) -> None:
        totals = self.counters if self.is_task_thread() else self._thread_counters
        with self.lock:
            if name not in self.counters and name not in self._thread_counters:
                self._check_new_counter(name)
            totals[name] += n
        self.progress_count += 1

    def merge_thread_counters(self) -> Counter[str]:
        """Add other threads' increments to `counters`, and return it."""
        with self.lock:
            self.counters.update(self._thread_counters)
            self._thread_counters.clear()
        return self.counters

    def _check_new_counter(self, name: str) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= counters.MAX_NAME_CHARACTERS:
            raise ContractError(
                f"A counter's name must be a string of 1 to {counters.MAX_NAME_CHARACTERS} "
                f"characters, not {format_short_repr(name)}."
            )
        names = {*self.counters, *self._thread_counters}
        if len(names.difference(counters.BUILT_IN)) >= counters.MAX_COUNTERS:
            raise ContractError(
                f"The counter {name!r} exceeds the limit of {counters.MAX_COUNTERS:,} counters "
                "per job. To count many distinct items, emit them as keys."
            )

    def set_status(self, text: object) -> None:
        self.status = str(text)[:MAX_STATUS_CHARACTERS]
        self.progress_count += 1

    def set_error_location(self, error: BaseException, location: RecordLocation) -> None:
        """Record the `location` of `error`. Later calls by upstream operators are ignored."""
        if self._error_location is None or self._error_location[0] is not error:
            self._error_location = (error, location)

    def get_error_location(self, error: BaseException) -> RecordLocation:
        if self._error_location is not None and self._error_location[0] is error:
            return self._error_location[1]
        return RecordLocation()


def escape_surrogates(text: str) -> str:
    """Return `text` with lone surrogates backslash-escaped, because protobuf rejects them."""
    return text.encode("utf-8", "backslashreplace").decode()


def make_record_location(input_file: str, position: object, record: object) -> RecordLocation:
    return RecordLocation(
        input_file=escape_surrogates(input_file),
        position="" if position is None else escape_surrogates(str(position)),
        record="" if record is None else escape_surrogates(format_short_repr(record)),
    )


def make_key_location(key: object, decoder: KeyDecoder | None = None) -> RecordLocation:
    key = decoder(key) if decoder else key
    return RecordLocation(key=escape_surrogates(format_short_repr(key)))
