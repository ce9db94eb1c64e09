"""Worker startup and shutdown: chooses the slots and memory, and connects the components."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import NoReturn

from tidemill_core import system
from tidemill_core.errors import UsageError
from tidemill_core.limits import DEFAULT_SLOT_MEMORY_BYTES
from tidemill_core.retry import RetryPolicy, call_with_retry_async
from tidemill_core.sizes import MB, format_size
from tidemill_core.version import PYTHON_VERSION, TIDEMILL_VERSION
from tidemill_proto.channels import ListenError, is_unix_address, make_server
from tidemill_proto.cluster_pb2 import RegisterWorker, ShuffleEndpoint
from tidemill_proto.cluster_pb2_grpc import add_ShuffleServiceServicer_to_server
from tidemill_proto.credentials import TlsIdentity
from tidemill_worker.daemon import addresses
from tidemill_worker.daemon.coordinator_client import CoordinatorClient
from tidemill_worker.daemon.scratch import ScratchDirectory
from tidemill_worker.daemon.task_tracker import QUEUE_CAPACITY_PER_SLOT, TaskTracker
from tidemill_worker.options import WorkerOptions
from tidemill_worker.processes.fork_server import ForkServer
from tidemill_worker.processes.pool import ProcessPool
from tidemill_worker.processes.store_proxy import StoreProxy
from tidemill_worker.shuffle.fetcher import ShuffleFetcher
from tidemill_worker.shuffle.service import MapOutputRegistry, ShuffleService

log = logging.getLogger(__name__)

_MIN_DEFAULT_MEMORY_BYTES = 32 * MB
# The daemon, the fork server and the supervisors.
_DAEMON_OVERHEAD_BYTES = 150 * MB
# A task process's memory use beyond its budget.
_PROCESS_OVERHEAD_BYTES = 150 * MB


def choose_slots_and_memory(
    slots: int | None, memory_bytes: int | None, core_count: int, usable_bytes: int
) -> tuple[int, int]:
    """Return `slots` and the per-slot `memory_bytes`, computing each that is None.

    A quarter of `usable_bytes` is reserved for user code.
    """
    available_bytes = usable_bytes * 3 // 4 - _DAEMON_OVERHEAD_BYTES
    if slots is None:
        max_slots = available_bytes // (
            (memory_bytes or _MIN_DEFAULT_MEMORY_BYTES) + _PROCESS_OVERHEAD_BYTES
        )
        slots = max(1, min(core_count, max_slots))
    if memory_bytes is None:
        slot_bytes = (available_bytes // slots - _PROCESS_OVERHEAD_BYTES) // MB * MB
        memory_bytes = max(_MIN_DEFAULT_MEMORY_BYTES, min(slot_bytes, DEFAULT_SLOT_MEMORY_BYTES))
    return slots, memory_bytes


async def run_worker(
    options: WorkerOptions,
    fork_server: ForkServer | None = None,
    on_started: Callable[[TaskTracker], object] | None = None,
) -> NoReturn:
    """Run a worker until cancelled. Then stop its processes and `fork_server`, and clean up."""
    fork_server = fork_server or ForkServer()
    worker_id = secrets.token_hex(4)
    async with AsyncExitStack() as stack:
        stack.callback(fork_server.close)
        slots, memory_bytes = choose_slots_and_memory(
            options.slots,
            options.memory_bytes,
            system.get_usable_cores(),
            system.get_usable_memory_bytes(),
        )
        scratch = ScratchDirectory(options.scratch)
        stack.callback(scratch.close)
        fork_server.register_cleanup_directory(scratch.path)
        await asyncio.to_thread(scratch.remove_stale_directories)

        store_proxy = stack.enter_context(StoreProxy(options.cluster, options.token))
        fork_server.register_cleanup_directory(store_proxy.directory)
        pool = ProcessPool(fork_server, store_proxy, max_idle=slots)
        stack.push_async_callback(pool.close)

        map_outputs = MapOutputRegistry()
        listen_address = options.listen or f"{await _wait_for_route(options.cluster)}:0"
        identity = None if is_unix_address(listen_address) else TlsIdentity.generate()
        try:
            server, bound_address = make_server(listen_address, options.token, identity)
        except ListenError as error:
            raise UsageError(str(error)) from None
        add_ShuffleServiceServicer_to_server(ShuffleService(map_outputs), server)
        await server.start()
        stack.push_async_callback(server.stop, None)
        fetcher = ShuffleFetcher(worker_id, options.token, map_outputs)
        stack.push_async_callback(fetcher.close)

        client = CoordinatorClient(options.cluster, options.token)
        stack.push_async_callback(client.close)
        tracker = TaskTracker(
            slots=slots,
            memory_bytes=memory_bytes,
            scratch=scratch,
            pool=pool,
            map_outputs=map_outputs,
            fetcher=fetcher,
            store=store_proxy.store,
            get_payload=client.get_payload,
        )
        stack.push_async_callback(tracker.close)

        async def make_registration() -> RegisterWorker:
            # Resolve on every connection, because a container's address can change.
            address, hosts = await addresses.get_advertised_address(
                bound_address, options.advertise, options.cluster
            )
            return RegisterWorker(
                worker_id=worker_id,
                hosts=[*hosts, *options.host_aliases],
                shuffle=ShuffleEndpoint(
                    address=address, certificate=identity.certificate if identity else b""
                ),
                slots=slots,
                queue_capacity=slots * QUEUE_CAPACITY_PER_SLOT,
                slot_memory_bytes=memory_bytes,
                python_version=PYTHON_VERSION,
                tidemill_version=TIDEMILL_VERSION,
            )

        log.info(
            "worker %s: slots %d, memory %s per slot, shuffle on %s, scratch in %s",
            *(worker_id, slots, format_size(memory_bytes), bound_address, scratch.path),
        )
        if options.monitors_memory or system.is_oom_group_kill_enabled():
            # A lazy import, since psutil would slow the start of an embedded cluster.
            from tidemill_worker.processes.memory_monitor import run_memory_monitor

            stack.enter_context(run_memory_monitor())
        if on_started:
            on_started(tracker)
        await client.run_with_reconnect(tracker, make_registration)


async def _wait_for_route(coordinator_address: str) -> str:
    """Return the local address that routes to `coordinator_address`, once there is one."""

    def log_first_failure(error: OSError, failure_count: int) -> None:
        if failure_count == 1:
            log.warning("waiting for the coordinator at %s: %s", coordinator_address, error)

    get_host = partial(addresses.get_local_host, coordinator_address)
    return await call_with_retry_async(get_host, RetryPolicy(retry_on=OSError), log_first_failure)
