"""The worker's entry point. It imports little, so that the fork server starts early."""

import gc
import logging
import signal
from contextlib import suppress

from tidemill_core.retry import RetryPolicy, call_with_retry
from tidemill_proto.credentials import NoLocalCoordinatorError, Token, find_token
from tidemill_worker.options import WorkerOptions
from tidemill_worker.processes.fork_server import ForkServer

# Enough to announce the exit, so that the coordinator does not attribute it to the running tasks.
_INTERRUPT_DRAIN_SECONDS = 0.1

log = logging.getLogger(__name__)


def wait_for_token(address: str) -> Token:
    """Return the token for `address`, waiting for a local coordinator that has yet to write it."""

    def log_first_failure(error: NoLocalCoordinatorError, failure_count: int) -> None:
        if failure_count == 1:
            log.warning("%s Waiting for one.", error)

    policy = RetryPolicy(retry_on=NoLocalCoordinatorError)
    return call_with_retry(lambda: find_token(address), policy, log_first_failure)


def serve_worker(options: WorkerOptions) -> None:
    """Run a worker until SIGTERM has drained it, or until SIGINT or a second SIGTERM."""
    fork_server = ForkServer()
    import asyncio

    from tidemill_worker.daemon.task_tracker import TaskTracker
    from tidemill_worker.daemon.worker import run_worker

    async def run_until_signal() -> None:
        loop = asyncio.get_running_loop()

        def stop_worker() -> None:
            # A further signal must not interrupt the cleanup.
            if not worker_task.cancelling():
                worker_task.cancel()

        def start_drain(tracker: TaskTracker, timeout_seconds: float) -> None:
            log.info("draining for up to %g s", timeout_seconds)
            loop.add_signal_handler(signal.SIGTERM, stop_worker)
            loop.call_later(timeout_seconds, stop_worker)
            loop.create_task(tracker.drain()).add_done_callback(lambda _: stop_worker())

        def enable_drain(tracker: TaskTracker) -> None:
            loop.add_signal_handler(
                signal.SIGTERM, start_drain, tracker, options.drain_timeout_seconds
            )
            loop.add_signal_handler(signal.SIGINT, start_drain, tracker, _INTERRUPT_DRAIN_SECONDS)

        worker_task = asyncio.create_task(run_worker(options, fork_server, enable_drain))
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, stop_worker)
        with suppress(asyncio.CancelledError):
            await worker_task

    asyncio.run(run_until_signal())
    # Failed calls survive in reference cycles, and gRPC would wait two seconds for them at exit.
    gc.collect()
