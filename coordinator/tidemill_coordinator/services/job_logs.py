"""Reads a job's log from the journal, filtered by task or attempt."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from tidemill_coordinator.job_tracker import JobTracker
from tidemill_coordinator.journal.database import RecordKind
from tidemill_proto.cluster_pb2 import JobStatus, LogText

_ENTRIES_PER_PAGE = 200
# A task's name, or the label of one of its attempts, such as "map-3.2".
_LABEL = re.compile(r"(?P<stage>.+)-(?P<index>0|[1-9]\d{0,8})(?:\.[1-9]\d{0,8})?", re.ASCII)


def is_valid_filter(job: JobStatus, task: str) -> bool:
    """Whether `task` is empty, or can be a task name, attempt label or attempt id of `job`."""
    if not task or task.startswith(f"{job.id}-"):
        return True
    match = _LABEL.fullmatch(task)
    return match is not None and any(
        stage.name == match["stage"] and (int(match["index"]) < stage.tasks or not stage.tasks)
        for stage in job.stages
    )


@dataclass(frozen=True)
class LogReader:
    """Yields the entries that match the filter `task`. Indexes count all entries of the job."""

    tracker: JobTracker
    job_id: str
    task: str

    async def count_entries(self) -> int:
        await self.tracker.write_queue.flush()
        return await self.tracker.journal.count_records(RecordKind.LOG, self.job_id)

    async def iter_entries(self, start: int, end: int) -> AsyncIterator[LogText]:
        for page_start in await self._list_page_starts(start, end):
            for _, entry in await self._read_page(page_start, end):
                yield entry

    async def iter_reversed(self, start: int, end: int) -> AsyncIterator[tuple[int, LogText]]:
        for page_start in reversed(await self._list_page_starts(start, end)):
            for indexed_entry in reversed(await self._read_page(page_start, end)):
                yield indexed_entry

    async def _list_page_starts(self, start: int, end: int) -> range:
        # The oldest entries of a continuous job may have been deleted.
        rows = await self.tracker.journal.read_range(RecordKind.LOG, self.job_id, start, end, 1)
        return range(rows[0][0] if rows else end, end, _ENTRIES_PER_PAGE)

    async def _read_page(self, start: int, end: int) -> Sequence[tuple[int, LogText]]:
        end = min(end, start + _ENTRIES_PER_PAGE)
        rows = await self.tracker.journal.read_range(RecordKind.LOG, self.job_id, start, end)
        entries = ((index, LogText.FromString(body)) for index, body in rows)
        return [(index, entry) for index, entry in entries if self._matches(entry)]

    def _matches(self, entry: LogText) -> bool:
        label = f"{entry.task_name}.{entry.attempt_number}"
        return self.task in ("", entry.task_name, label, entry.attempt_id)
