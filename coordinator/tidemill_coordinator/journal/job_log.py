"""A job's log: numbers the output of its attempts, and truncates it at the size limits."""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from tidemill_coordinator.limits import LOG_TAIL_BYTES, MAX_ATTEMPT_LOG_BYTES, MAX_JOB_LOG_BYTES
from tidemill_core.sizes import KB, format_size
from tidemill_proto.cluster_pb2 import AttemptStatus, LogText

# Bounds the size of a page of entries.
MAX_ENTRY_BYTES = 64 * KB
# A rotated log is deleted in segments of this size.
_SEGMENT_BYTES = MAX_JOB_LOG_BYTES // 16
_TRUNCATION_NOTICE = (
    f"\n[Log truncated: the limit is {format_size(MAX_ATTEMPT_LOG_BYTES)} per attempt "
    f"and {format_size(MAX_JOB_LOG_BYTES)} per job.]\n"
).encode()


class JobLog:
    def __init__(
        self, save_entry: Callable[[LogText, int], None], entry_count: int = 0, total_bytes: int = 0
    ) -> None:
        self._save_entry = save_entry
        self._entry_count = entry_count
        self._total_bytes = total_bytes
        self._bytes_by_attempt: Counter[str] = Counter()
        # The tail of each truncated log, by attempt id. Stack dumps come last.
        self._tails: dict[str, bytes] = {}

    def append(self, attempt: AttemptStatus, text: bytes) -> None:
        if attempt.id not in self._tails:
            remaining_bytes = min(
                MAX_ATTEMPT_LOG_BYTES - self._bytes_by_attempt[attempt.id],
                max(0, MAX_JOB_LOG_BYTES - self._total_bytes),
            )
            self._bytes_by_attempt[attempt.id] += len(text)
            self._write(attempt, text[:remaining_bytes])
            if len(text) <= remaining_bytes:
                return
            if remaining_bytes or self._bytes_by_attempt[attempt.id] > len(text):
                self._write(attempt, _TRUNCATION_NOTICE)
            text = text[remaining_bytes:]
        self._tails[attempt.id] = (self._tails.get(attempt.id, b"") + text)[-LOG_TAIL_BYTES:]

    def end_attempt(self, attempt: AttemptStatus) -> None:
        self._bytes_by_attempt.pop(attempt.id, None)
        tail = self._tails.pop(attempt.id, b"")
        # Failed attempts may exceed the job's limit, because their logs are needed for debugging.
        limit_factor = 2 if attempt.state == AttemptStatus.FAILED else 1
        if self._total_bytes < limit_factor * MAX_JOB_LOG_BYTES:
            self._write(attempt, tail)

    def _write(self, attempt: AttemptStatus, text: bytes) -> None:
        for start in range(0, len(text), MAX_ENTRY_BYTES):
            entry = LogText(
                attempt_id=attempt.id,
                task_name=attempt.task_name,
                attempt_number=attempt.number,
                text=text[start : start + MAX_ENTRY_BYTES],
            )
            self._save_entry(entry, self._entry_count)
            self._count_entry(entry.ByteSize())

    def _count_entry(self, size: int) -> None:
        self._entry_count += 1
        self._total_bytes += size


class RotatingJobLog(JobLog):
    """The log of a continuous job, whose oldest entries are deleted before it reaches the limit."""

    def __init__(
        self,
        save_entry: Callable[[LogText, int], None],
        delete_entries_before: Callable[[int], None],
        entry_count: int = 0,
        entry_sizes: Sequence[int] = (),
    ) -> None:
        """`entry_sizes` are those of the entries that remain of `entry_count`."""
        super().__init__(save_entry, entry_count - len(entry_sizes))
        self._delete_entries_before = delete_entries_before
        # The end index and the size of each complete segment.
        self._segments: deque[tuple[int, int]] = deque()
        self._segment_bytes = 0
        for size in entry_sizes:
            self._count_entry(size)

    def _count_entry(self, size: int) -> None:
        super()._count_entry(size)
        self._segment_bytes += size
        if self._segment_bytes >= _SEGMENT_BYTES:
            self._segments.append((self._entry_count, self._segment_bytes))
            self._segment_bytes = 0
        while self._total_bytes > MAX_JOB_LOG_BYTES - MAX_ATTEMPT_LOG_BYTES:
            end, segment_bytes = self._segments.popleft()
            self._total_bytes -= segment_bytes
            self._delete_entries_before(end)
