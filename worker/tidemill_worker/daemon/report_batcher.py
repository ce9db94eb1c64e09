"""Syncs the output files of finished attempts and then reports them, in batches.

A sync or a message costs about as much as a short attempt. No success is reported before its files
are on disk, so a power failure cannot damage output that the coordinator has accepted.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence

from tidemill_core.errors import StorageError
from tidemill_core.limits import DEFAULT_STALL_SECONDS
from tidemill_core.storage.deferred_sync import sync_files
from tidemill_core.storage.filesystem import translate_os_errors
from tidemill_proto.cluster_pb2 import AttemptReport
from tidemill_proto.job_pb2 import Failure
from tidemill_worker.failures import classify_worker_exception

MAX_DELAY_SECONDS = 0.05

# Each report with the files that must be synced before it is sent.
type _Batch = list[tuple[AttemptReport, Sequence[str]]]


class ReportBatcher:
    def __init__(
        self,
        send_report: Callable[[AttemptReport], None],
        create_task: Callable[[Coroutine[None, None, None]], object],
    ) -> None:
        self._send_report = send_report
        self._create_task = create_task
        self._batch: _Batch = []
        self._timer: asyncio.TimerHandle | None = None

    def add_report(
        self, report: AttemptReport, unsynced_paths: Sequence[str], queued_count: int
    ) -> None:
        """Send `report`, after a delay if the `queued_count` attempts keep the slots busy."""
        self._batch.append((report, unsynced_paths))
        # The coordinator then refills the queue while its second half runs.
        if len(self._batch) >= queued_count or report.outcome.HasField("failure"):
            self._flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(MAX_DELAY_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        batch, self._batch, self._timer = self._batch, [], None
        self._create_task(self._sync_and_send(batch))

    async def _sync_and_send(self, batch: _Batch) -> None:
        all_paths = [path for _, paths in batch for path in paths]
        errors_by_path = await _sync_with_timeout(all_paths) if all_paths else {}
        for report, paths in batch:
            try:
                for path in errors_by_path.keys() & paths:
                    with translate_os_errors(f"write the output file {path}"):
                        raise errors_by_path[path]
            except StorageError as error:
                report.outcome.failure.CopyFrom(classify_worker_exception(error, Failure.STORAGE))
            self._send_report(report)


async def _sync_with_timeout(paths: list[str]) -> dict[str, OSError]:
    # No task's stall timeout covers this, and a dead NFS mount blocks forever.
    try:
        return await asyncio.wait_for(asyncio.to_thread(sync_files, paths), DEFAULT_STALL_SECONDS)
    except TimeoutError:
        return dict.fromkeys(paths, TimeoutError(f"fsync took over {DEFAULT_STALL_SECONDS:g} s"))
