"""A worker's per-job resources: payload, directories, and map output locations."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from tidemill_core.code.requirements import install_requirements
from tidemill_core.storage import open_input
from tidemill_core.storage.filesystem import FileSystem
from tidemill_proto.cluster_pb2 import MapOutputLocations
from tidemill_proto.job_pb2 import Payload, Progress, ShuffleRead
from tidemill_proto.task_pb2 import Run, TaskRequest
from tidemill_worker.daemon import scratch
from tidemill_worker.daemon.side_files import localize_side_files
from tidemill_worker.failures import FetchFailedError
from tidemill_worker.shuffle.fetcher import ShuffleFetcher


class JobResources:
    def __init__(
        self, directory: Path, get_payload: Callable[[], Awaitable[Payload]], store: FileSystem
    ) -> None:
        self.directory = directory
        self.working_directory = directory / "work"
        self.locations_by_shuffle: dict[int, MapOutputLocations] = {}
        self._get_payload = get_payload
        self._store = store
        self._prepare_task: asyncio.Task[Payload] | None = None
        self._localize_future: Future[None] | None = None
        self._cancelled = threading.Event()
        self._broadcast_cache: dict[int, tuple[MapOutputLocations, list[Run]]] = {}
        self._broadcast_lock = asyncio.Lock()
        self._directory_ids = count()
        self._free_spill_directories: list[Path] = []

    async def prepare_job(self) -> Payload:
        """Return the payload, localizing resources on the first call and again after a failure."""
        if self._prepare_task is None or (
            self._prepare_task.done() and self._prepare_task.exception()
        ):
            self._prepare_task = asyncio.create_task(self._prepare_job())
        if self._prepare_task.done():
            return self._prepare_task.result()
        # All attempts share this task, so cancelling one attempt must not cancel it.
        return await asyncio.shield(self._prepare_task)

    def start_fetch(
        self, request: TaskRequest, fetcher: ShuffleFetcher, progress: Progress
    ) -> asyncio.Task[None] | None:
        """Return a task that adds its runs to `request`, or None if that reads no shuffle."""
        assignment = request.assignment
        if not (assignment.HasField("read") or assignment.broadcast_reads):
            return None
        directory, static_directory = self._get_fetch_directories(assignment.attempt_id)

        async def fetch_inputs() -> None:
            await self.prepare_job()
            for read in assignment.broadcast_reads:
                runs = await self._fetch_broadcast_runs(read, fetcher, progress)
                request.broadcast_runs.add(runs=runs)
            if assignment.HasField("read"):
                runs = await self._fetch_runs(assignment.read, fetcher, directory, progress)
                request.runs.extend(runs)
            if assignment.HasField("static_read"):
                read = assignment.static_read.read
                runs = await self._fetch_runs(read, fetcher, static_directory, progress)
                request.static_runs.extend(runs)
            request.fetch_requests = progress.fetch_requests

        return asyncio.create_task(fetch_inputs())

    async def remove_fetched_runs(self, attempt_id: str) -> None:
        for directory in self._get_fetch_directories(attempt_id):
            await scratch.remove_directory(directory)

    def _get_fetch_directories(self, attempt_id: str) -> tuple[Path, Path]:
        return self.directory / f"fetched-{attempt_id}", self.directory / f"static-{attempt_id}"

    async def _fetch_runs(
        self, read: ShuffleRead, fetcher: ShuffleFetcher, directory: Path, progress: Progress
    ) -> list[Run]:
        """Return the runs of `read`, following map output that moves during the fetch."""
        while True:
            locations = self.locations_by_shuffle[read.shuffle]
            try:
                return await fetcher.fetch_partition(locations, read, directory, progress)
            except FetchFailedError:
                if self.locations_by_shuffle[read.shuffle] == locations:
                    raise
                progress.bytes_fetched = progress.bytes_to_fetch = 0

    async def _fetch_broadcast_runs(
        self, read: ShuffleRead, fetcher: ShuffleFetcher, progress: Progress
    ) -> list[Run]:
        """Return the runs of the broadcast shuffle `read`, cached until one of its maps reruns."""
        async with self._broadcast_lock:
            locations = self.locations_by_shuffle[read.shuffle]
            cached_locations, runs = self._broadcast_cache.get(read.shuffle, (None, []))
            if cached_locations is not locations:
                directory = self.directory / f"side-{next(self._directory_ids)}"
                runs = await self._fetch_runs(read, fetcher, directory, progress)
                self._broadcast_cache[read.shuffle] = locations, runs
            return runs

    def acquire_spill_directory(self) -> Path:
        if self._free_spill_directories:
            return self._free_spill_directories.pop()
        directory = self.directory / f"spills-{next(self._directory_ids)}"
        directory.mkdir()
        return directory

    def recycle_spill_directory(self, spill_directory: Path) -> bool:
        """Keep `spill_directory` for reuse if it is empty, and return whether it was kept.

        Creating and removing a directory would be a quarter of the cost of a small task.
        """
        with suppress(OSError):
            if not os.listdir(spill_directory):
                self._free_spill_directories.append(spill_directory)
                return True
        return False

    def cancel_preparation(self) -> None:
        self._cancelled.set()
        if self._prepare_task:
            self._prepare_task.cancel()

    async def remove_files(self) -> None:
        if self._localize_future and not self._localize_future.done():
            await asyncio.gather(asyncio.wrap_future(self._localize_future), return_exceptions=True)
        await scratch.remove_directory(self.directory)

    async def _prepare_job(self) -> Payload:
        payload = await self._get_payload()
        await scratch.remove_directory(self.working_directory)
        # Recreate the scratch directory if a temp file cleaner has removed it.
        for directory in (self.directory.parent, self.directory, self.working_directory):
            directory.mkdir(mode=0o700, exist_ok=True)
        if payload.code.side_files or payload.code.requirements:
            self._localize_future = _start_thread(partial(self._localize_resources, payload))
            await asyncio.wrap_future(self._localize_future)
        return payload

    def _localize_resources(self, payload: Payload) -> None:
        open_file = partial(open_input, store=self._store)
        localize_side_files(
            payload.code.side_files, self.working_directory, open_file, self._cancelled
        )
        if not self._cancelled.is_set():
            # Loading the job also installs them, but a slow download would hit the stall timeout.
            install_requirements(payload.code, self.working_directory)


def _start_thread(function: Callable[[], None]) -> Future[None]:
    """Run `function` in a daemon thread. In a pool, it could delay the shuffle or shutdown."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            function()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, name="tidemill-job-files", daemon=True).start()
    return future
