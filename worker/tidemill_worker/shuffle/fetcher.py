"""The shuffle client: downloads one partition's runs. Local runs are read without a copy.

The runs contain checksums, which the task process verifies as it reads them.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import grpc

from tidemill_core.retry import RetryPolicy, call_with_retry_async
from tidemill_proto.channels import open_aio_channel
from tidemill_proto.cluster_pb2 import FetchRequest, MapOutputLocations, ShuffleEndpoint
from tidemill_proto.cluster_pb2_grpc import ShuffleServiceStub
from tidemill_proto.credentials import Token
from tidemill_proto.job_pb2 import Progress, ShuffleRead
from tidemill_proto.task_pb2 import Run
from tidemill_worker.failures import FetchFailedError
from tidemill_worker.shuffle.service import MapOutputRegistry

IDLE_TIMEOUT_SECONDS = 10
# A refused connection is retried for about 1.5 s, and an idle one once.
RETRY_POLICY = RetryPolicy(
    retry_on=FetchFailedError,
    initial_delay_seconds=0.2,
    max_delay_seconds=1,
    max_attempts=4,
    timeout_seconds=5,
)
_MAX_CONCURRENT_FETCHES = 4
_MAX_CACHED_CHANNELS = 256


def _select_maps(locations: MapOutputLocations, read: ShuffleRead) -> Iterable[int]:
    """Return the indexes of the maps whose output `read` needs, ascending."""
    if locations.one_to_one:
        return [read.partition]
    if read.HasField("slice"):
        return chain.from_iterable(range(each.start, each.end) for each in read.slice.map_ranges)
    return range(len(locations.attempt_ids))


class ShuffleFetcher:
    def __init__(self, worker_id: str, token: Token, map_outputs: MapOutputRegistry) -> None:
        self._worker_id = worker_id
        self._secret = token.secret
        self._map_outputs = map_outputs
        self._channels_by_peer: dict[tuple[str, bytes], grpc.aio.Channel] = {}

    async def fetch_partition(
        self, locations: MapOutputLocations, read: ShuffleRead, directory: Path, progress: Progress
    ) -> list[Run]:
        """Return the runs of `read` in map order, downloading remote ones to `directory`."""
        requests_by_worker: dict[int, FetchRequest] = defaultdict(
            lambda: FetchRequest(
                job_id=locations.cache_job_id or locations.job_id,
                partition=0 if locations.one_to_one else read.partition,
                key_range=read.slice.key_range if read.slice.HasField("key_range") else None,
            )
        )
        map_index_by_attempt = {}
        for map_index in _select_maps(locations, read):
            attempt_id = locations.attempt_ids[map_index]
            map_index_by_attempt[attempt_id] = map_index
            requests_by_worker[locations.worker_indices[map_index]].attempt_ids.append(attempt_id)
        # Each task starts with a different worker, to spread the load.
        rotation = read.partition + sum(each.start for each in read.slice.map_ranges)
        worker_indices = sorted(
            requests_by_worker, key=lambda index: (index - rotation) % len(locations.peers)
        )
        concurrency_limit = asyncio.Semaphore(_MAX_CONCURRENT_FETCHES)
        runs: list[Run] = []
        fetch_errors: list[FetchFailedError] = []

        async def fetch_once(worker_index: int) -> list[Run]:
            request = requests_by_worker[worker_index]
            progress.fetch_requests += 1
            if locations.worker_ids[worker_index] == self._worker_id:
                return await self._find_local_runs(request, progress)
            async with concurrency_limit:
                path = directory / f"from-{worker_index}"
                peer = locations.peers[worker_index]
                return await self._fetch_remote_runs(peer, request, path, progress)

        async def fetch_from_worker(worker_index: int) -> None:
            try:
                fetch = partial(fetch_once, worker_index)
                runs.extend(await call_with_retry_async(fetch, RETRY_POLICY))
            except FetchFailedError as fetch_error:
                fetch_errors.append(fetch_error)

        try:
            async with asyncio.TaskGroup() as group:
                for worker_index in worker_indices:
                    group.create_task(fetch_from_worker(worker_index))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if fetch_errors:
            lost_attempt_ids = [
                attempt_id for fetch_error in fetch_errors for attempt_id in fetch_error.attempt_ids
            ]
            raise FetchFailedError(lost_attempt_ids, str(fetch_errors[0]))
        return sorted(runs, key=lambda run: map_index_by_attempt[run.attempt_id])

    async def evict_channels(self) -> None:
        """Close the cached channels if there are too many. No fetch may be in progress."""
        if len(self._channels_by_peer) > _MAX_CACHED_CHANNELS:
            await self.close()

    async def close(self) -> None:
        channels, self._channels_by_peer = self._channels_by_peer, {}
        for channel in channels.values():
            await channel.close()

    async def _find_local_runs(self, request: FetchRequest, progress: Progress) -> list[Run]:
        runs, missing = await asyncio.to_thread(self._map_outputs.find_runs, request)
        if missing:
            raise FetchFailedError(missing, "Map output on this worker is missing or corrupt.")
        size = sum(run.length for run in runs)
        progress.bytes_to_fetch += size
        progress.bytes_fetched += size
        return runs

    async def _fetch_remote_runs(
        self, peer: ShuffleEndpoint, request: FetchRequest, path: Path, progress: Progress
    ) -> list[Run]:
        call = ShuffleServiceStub(self.get_channel(peer)).Fetch(request)
        size = fetched_bytes = 0
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                chunk = await call.read()
            if chunk.missing_attempts:
                reason = f"Map output on the worker at {peer.address} is missing or corrupt."
                raise FetchFailedError(chunk.missing_attempts, reason)
            runs = []
            for run in chunk.runs:
                runs.append(
                    Run(path=str(path), offset=size, length=run.length, attempt_id=run.attempt_id)
                )
                size += run.length
            progress.bytes_to_fetch += size
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                while chunk:
                    # Write in a thread, so that a slow disk does not delay heartbeats.
                    written = await asyncio.to_thread(file.write, chunk.data)
                    fetched_bytes += written
                    progress.bytes_fetched += written
                    async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                        chunk = await call.read()
            return runs
        except TimeoutError:
            detail = f"no data received for {IDLE_TIMEOUT_SECONDS} s"
        except grpc.aio.AioRpcError as error:
            detail = error.details() or error.code().name
        finally:
            call.cancel()
        # A retry starts from the first byte.
        progress.bytes_to_fetch -= size
        progress.bytes_fetched -= fetched_bytes
        raise FetchFailedError(
            request.attempt_ids,
            f"Cannot fetch map output from the worker at {peer.address}: {detail}. If that worker "
            "is up, check its --listen and --advertise, and any firewall between the workers.",
        )

    def get_channel(self, peer: ShuffleEndpoint) -> grpc.aio.Channel:
        key = peer.address, peer.certificate
        if key not in self._channels_by_peer:
            pinned_token = Token(self._secret, peer.certificate)
            self._channels_by_peer[key] = open_aio_channel(peer.address, pinned_token)
        return self._channels_by_peer[key]
