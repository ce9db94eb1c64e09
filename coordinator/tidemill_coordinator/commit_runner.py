"""Runs the output committer and other blocking storage calls in a thread pool, with retries."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tidemill_coordinator.planning.admission import list_job_files
from tidemill_coordinator.scheduler.events import (
    AbortOutput,
    CheckInputs,
    CommitOutput,
    StorageStep,
)
from tidemill_coordinator.store import Store
from tidemill_core.errors import StorageError
from tidemill_core.failures import classify_exception
from tidemill_core.retry import RetryPolicy, call_with_retry_async
from tidemill_proto.continuous_pb2 import CommitRequest, CommitResult
from tidemill_proto.job_pb2 import Failure, Output
from tidemill_proto.journal_pb2 import JobDefinition

# Large enough that a few slow listings do not delay another job's commit.
THREAD_COUNT = 32
RETRY_POLICY = RetryPolicy(
    retry_on=StorageError,
    initial_delay_seconds=0.2,
    max_delay_seconds=4,
    multiplier=5,
    max_attempts=4,
)

log = logging.getLogger(__name__)


class CommitRunner:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._executor = ThreadPoolExecutor(THREAD_COUNT, "storage")

    def close(self) -> None:
        """Wait for running calls, so that none overlaps with the next coordinator's."""
        self._executor.shutdown(cancel_futures=True)

    async def run_in_thread[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, function, *arguments
        )

    async def run_step(self, step: StorageStep, definition: JobDefinition) -> Failure | None:
        """Execute `step`, retrying storage errors. Return its failure, or None on success."""
        try:
            await call_with_retry_async(
                lambda: self.run_in_thread(self._execute_step, step, definition),
                RETRY_POLICY,
                lambda error, _: log.warning("Job %s is retrying: %s", step.job_id, error),
            )
        except Exception as error:
            failure = classify_exception(error, Failure.STORAGE)
            if failure.kind == Failure.INTERNAL:
                log.exception("Job %s failed with an internal error", step.job_id)
            return failure
        return None

    async def commit_batch(self, output: Output, request: CommitRequest) -> CommitResult:
        return await call_with_retry_async(
            lambda: self.run_in_thread(self.store.commit_batch, output, request),
            RETRY_POLICY,
            lambda error, _: log.warning("Job %s is retrying: %s", request.job_id, error),
        )

    def _execute_step(self, step: StorageStep, definition: JobDefinition) -> None:
        output = definition.spec.payload.output
        match step:
            case CheckInputs():
                unique_files = {
                    (file.url, file.version): file for file in list_job_files(definition)
                }
                self.store.check_inputs_unchanged(list(unique_files.values()))
            case CommitOutput(job_id, files):
                self.store.commit_output(output, job_id, files)
            case AbortOutput(job_id):
                self.store.abort_output(output, job_id)
        if definition.spec.payload.HasField("incremental") and not isinstance(step, CheckInputs):
            self.store.memos.enforce_limit()
