"""Runs a coordinator and a worker on one event loop until the client exits."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tidemill_coordinator.server import Coordinator, CoordinatorOptions
from tidemill_proto.cluster_pb2 import JobQuery, JobStatus, ListJobsRequest, ListWorkersRequest
from tidemill_proto.credentials import Token
from tidemill_worker.daemon.worker import run_worker
from tidemill_worker.options import WorkerOptions
from tidemill_worker.processes.fork_server import ForkServer

_REGISTRATION_POLL_SECONDS = 0.002
_UNLIMITED_JOBS = 2**31


def serve_cluster(
    directory: Path,
    socket_directory: Path,
    fork_server: ForkServer,
    on_ready: Callable[..., None],
    *,
    slots: int | None,
    memory: int | None,
) -> None:
    # The client reports job errors, so only the cluster's own errors are logged.
    logging.basicConfig(level=logging.ERROR, format="embedded cluster: %(message)s")

    async def run_cluster() -> None:
        stop_requested = _watch_client()
        options = CoordinatorOptions(
            state=directory / "state", listen=f"unix:{socket_directory}/coordinator", durable=False
        )
        async with Coordinator(options) as coordinator:
            worker_options = WorkerOptions(
                cluster=coordinator.address,
                token=Token.decode(coordinator.token),
                slots=slots,
                memory_bytes=memory,
                scratch=directory,
                listen=f"unix:{socket_directory}/shuffle",
            )
            worker = asyncio.create_task(run_worker(worker_options, fork_server))
            worker.add_done_callback(lambda _: stop_requested.set())
            try:
                # A job submitted before the worker registers would be planned for zero slots.
                while not (stop_requested.is_set() or await _has_worker(coordinator)):
                    await asyncio.sleep(_REGISTRATION_POLL_SECONDS)
                if not stop_requested.is_set():
                    on_ready(address=coordinator.address, token=coordinator.token)
                await stop_requested.wait()
            finally:
                if not worker.done():
                    # Only a task can drop the staging tables of a job that writes no files.
                    await _kill_running_jobs(coordinator, lambda job: not job.output.url)
                # Tasks stop first, so that none writes to a staging directory after the abort.
                worker.cancel()
                await asyncio.wait([worker])
                await _kill_running_jobs(coordinator)
            with suppress(asyncio.CancelledError):
                worker.result()

    asyncio.run(run_cluster())


def _watch_client() -> asyncio.Event:
    loop, stop_requested = asyncio.get_running_loop(), asyncio.Event()

    def request_stop() -> None:
        loop.remove_reader(sys.stdin)
        stop_requested.set()

    # The client never writes, so its pipe becomes readable only at end of file.
    loop.add_reader(sys.stdin, request_stop)
    loop.add_signal_handler(signal.SIGTERM, request_stop)
    return stop_requested


async def _has_worker(coordinator: Coordinator) -> bool:
    return bool((await coordinator.jobs.list_workers(ListWorkersRequest())).workers)


async def _kill_running_jobs(
    coordinator: Coordinator, is_selected: Callable[[JobStatus], bool] = lambda job: True
) -> None:
    response = await coordinator.jobs.list_jobs(ListJobsRequest(limit=_UNLIMITED_JOBS))
    for job in response.jobs:
        if not job.ended_at and is_selected(job):
            await coordinator.jobs.kill(JobQuery(job=job.id))
