"""The driver: polls the source, and has each batch run and committed, in a thread."""

import threading
import time
from contextlib import suppress

from tidemill.connection import Connection, limit_reconnect_timeout
from tidemill.continuous.inputs import upload_batch_files
from tidemill.continuous.outputs import StreamOutput
from tidemill.continuous.progress import ProgressTracker
from tidemill_core.continuous import checkpoints
from tidemill_core.continuous.source import SourceBatch, StreamSource
from tidemill_core.errors import TidemillError
from tidemill_core.failures import classify_exception
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.stream_checkpoints import OUTPUT_FORMAT_PROPERTY
from tidemill_proto.continuous_pb2 import (
    BatchRequest,
    Checkpoint,
    CommitRequest,
    StreamUpdate,
    StreamUpdateResult,
)
from tidemill_proto.job_pb2 import Failure, JobSpec

HEARTBEAT_SECONDS = 1.0
MIN_POLL_SECONDS = 0.02
MAX_POLL_SECONDS = 5.0
# An idle driver waits this many times as long as its last poll took, which bounds its load.
POLL_WAIT_FACTOR = 4
# For a stream that starts before any worker has joined.
DEFAULT_STATE_PARTITIONS = 4
_FAILURE_REPORT_TIMEOUT_SECONDS = 5


class StreamDriver:
    def __init__(
        self,
        connection: Connection,
        job_id: str,
        source: StreamSource,
        output: StreamOutput,
        store: StoreClient | None,
    ) -> None:
        self._connection = connection
        self._job_id = job_id
        self._source = source
        self._output = output
        self._store = store
        self._checkpoint = Checkpoint()
        self._offsets = b""
        self._progress: ProgressTracker | None = None
        self._slot_count = 0
        self._has_job_ended = False
        # Keeps the updates of the two threads in order.
        self._update_lock = threading.RLock()
        self._stop_requested = threading.Event()
        self._closed = threading.Event()

    def start(self, spec: JobSpec, format_digest: str, *, once: bool) -> None:
        """Open the checkpoint and start the threads. On an error, end the job and raise it."""
        try:
            self._send_update()
            threading.Thread(target=self._send_heartbeats, daemon=True).start()
            self._open_checkpoint(spec, format_digest)
            if once:
                self._source.fix_end(self._offsets)
        except BaseException as error:
            self._close(error)
            raise
        threading.Thread(target=self._run, args=[once], name="tidemill-stream", daemon=True).start()

    def request_stop(self) -> None:
        """Make the job succeed after its current batch."""
        self._stop_requested.set()

    def wait_until_closed(self, timeout: float | None = None) -> bool:
        return self._closed.wait(timeout)

    def _open_checkpoint(self, spec: JobSpec, format_digest: str) -> None:
        counts = (shuffle.partitions for shuffle in spec.plan.shuffles if shuffle.is_stateful)
        partition_count = max(counts, default=0) or self._slot_count or DEFAULT_STATE_PARTITIONS
        initial = checkpoints.create_checkpoint(spec.plan.signature, partition_count)
        initial.properties[OUTPUT_FORMAT_PROPERTY] = format_digest
        result = self._output.commit(
            CommitRequest(job_id=self._job_id, checkpoint=initial, opens_stream=True)
        )
        if result.has_job_ended:
            raise TidemillError(f"Job {self._job_id} ended before its stream had started.")
        self._checkpoint, self._offsets = result.checkpoint, result.checkpoint.source_offsets
        self._progress = ProgressTracker(self._checkpoint, self._source.backlog_unit)
        self._send_update()

    def _run(self, once: bool) -> None:
        try:
            while not (self._stop_requested.is_set() or self._has_job_ended):
                started_at = time.monotonic()
                if batch := self._source.plan_batch(self._offsets, self._slot_count):
                    self._run_batch(batch, started_at)
                elif once:
                    break
                else:
                    wait_seconds = POLL_WAIT_FACTOR * (time.monotonic() - started_at)
                    self._stop_requested.wait(
                        min(max(wait_seconds, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
                    )
            self._send_update(is_finished=True)
        except Exception as error:
            self._close(error)
        else:
            self._close(None)

    def _run_batch(self, batch: SourceBatch, started_at: float) -> None:
        assert self._progress is not None
        self._progress.backlog = batch.size + batch.backlog
        batch_input = checkpoints.make_batch_input(self._checkpoint, self._output.get_state_url)
        batch_input.splits.extend(batch.splits)
        batch_id = f"{self._job_id}-{batch_input.index}"
        with upload_batch_files(self._store, batch_id, batch.files) as files:
            request = BatchRequest(job_id=self._job_id, input=batch_input, files=files)
            result = self._connection.call(self._connection.jobs.RunBatch, request)
        if result.has_job_ended:
            self._has_job_ended = True
            return
        checkpoint = checkpoints.advance_checkpoint(self._checkpoint, batch.offsets, result)
        committed = self._output.commit(CommitRequest(job_id=self._job_id, checkpoint=checkpoint))
        if committed.has_job_ended:
            self._has_job_ended = True
            return
        self._checkpoint, self._offsets = committed.checkpoint, batch.offsets
        with self._update_lock:
            self._progress.add_batch(self._checkpoint, time.monotonic() - started_at, batch.backlog)
            self._send_update()

    def _send_update(self, *, is_finished: bool = False, failure: Failure | None = None) -> None:
        with self._update_lock:
            update = StreamUpdate(
                job_id=self._job_id,
                progress=self._progress.get_progress() if self._progress else None,
                is_finished=is_finished,
                failure=failure,
            )
            reply: StreamUpdateResult = self._connection.call(
                self._connection.jobs.UpdateStream, update
            )
            self._slot_count = reply.slot_count
            self._has_job_ended |= reply.has_job_ended

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            # gRPC raises ValueError if the channel has just been closed.
            with suppress(TidemillError, ValueError), limit_reconnect_timeout(0):
                self._send_update()

    def _close(self, error: BaseException | None) -> None:
        try:
            if error is not None:
                failure = classify_exception(error, Failure.BAD_INPUT)
                if isinstance(error, KeyboardInterrupt):
                    failure = Failure(kind=Failure.USER_CODE, message="The client was interrupted.")
                # If the coordinator is unavailable, the job's lease expires instead.
                with (
                    suppress(TidemillError, ValueError),
                    limit_reconnect_timeout(_FAILURE_REPORT_TIMEOUT_SECONDS),
                ):
                    self._send_update(failure=failure)
            self._source.close()
            with suppress(TidemillError, ValueError):
                self._output.close(self._has_job_ended)
        finally:
            self._closed.set()
