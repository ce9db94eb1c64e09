"""The worker's bidirectional gRPC stream to the coordinator, with automatic reconnection."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

import grpc

from tidemill_core.errors import ClusterUnreachable, StorageError
from tidemill_core.retry import RetryPolicy, call_with_retry_async
from tidemill_proto import message_batches
from tidemill_proto.channels import describe_auth_error
from tidemill_proto.cluster_pb2 import CoordinatorMessage, JobQuery, RegisterWorker, WorkerMessage
from tidemill_proto.credentials import Token
from tidemill_proto.job_pb2 import Payload
from tidemill_worker.daemon.coordinator_stubs import CoordinatorStubs
from tidemill_worker.daemon.task_tracker import TaskTracker

log = logging.getLogger(__name__)

# Long, because a suspended coordinator keeps its workers but removes any that disconnect.
_IDLE_TIMEOUT_SECONDS = 30
_RETRYABLE_STATUS_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_FATAL_STATUS_CODES = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT)
_RPC_RETRY_POLICY = RetryPolicy(
    retry_on=(grpc.aio.AioRpcError, ConnectionError),
    retry_if=lambda error: (
        isinstance(error, ConnectionError) or error.code() in _RETRYABLE_STATUS_CODES
    ),
)

type _Stream = grpc.aio.StreamStreamCall[WorkerMessage, CoordinatorMessage]


class CoordinatorClient:
    def __init__(self, address: str, token: Token) -> None:
        self._address = address
        self._stubs = CoordinatorStubs(address, token)
        self._idle_seconds = 0.0
        self._has_logged_warning = False

    async def get_payload(self, job_id: str) -> Payload:
        async def fetch_payload() -> Payload:
            async with self._stubs.use_active() as stub:
                payload: Payload = await stub.GetPayload(JobQuery(job=job_id))
                return payload

        try:
            return await call_with_retry_async(fetch_payload, _RPC_RETRY_POLICY)
        except grpc.aio.AioRpcError as error:
            raise StorageError(f"Cannot get the job's code: {error.details()}") from None

    async def run_with_reconnect(
        self, tracker: TaskTracker, make_registration: Callable[[], Awaitable[RegisterWorker]]
    ) -> NoReturn:
        """Run sessions until the coordinator rejects this worker. Then raise ClusterUnreachable."""

        async def connect_once() -> NoReturn:
            tracker.queue_registration(await make_registration())
            try:
                async with self._stubs.use_active() as stub:
                    stream: _Stream = stub.Connect()
                    try:
                        await self._run_session(stream, tracker)
                    finally:
                        stream.cancel()
            except grpc.aio.AioRpcError as error:
                reason = error.details() or error.code().name
                if auth_message := describe_auth_error(error, self._stubs.monitor.active_address):
                    raise ClusterUnreachable(auth_message) from None
                if error.code() in _FATAL_STATUS_CODES:
                    raise ClusterUnreachable(reason) from None
                raise ConnectionError(reason) from None
            raise ConnectionError("the stream was closed or timed out")

        await call_with_retry_async(connect_once, RetryPolicy(retry_on=OSError), self._log_outage)

    def _log_outage(self, error: OSError, failure_count: int) -> None:
        if not self._has_logged_warning:
            log.warning("waiting for the coordinator at %s: %s", self._address, error)
            self._has_logged_warning = True

    async def close(self) -> None:
        await self._stubs.close()

    async def _run_session(self, stream: _Stream, tracker: TaskTracker) -> None:
        heartbeat_interval: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        receive_task = asyncio.create_task(
            self._receive_messages(stream, tracker, heartbeat_interval)
        )
        heartbeat_task = asyncio.create_task(self._send_heartbeats(tracker, heartbeat_interval))
        send_task = asyncio.create_task(self._send_messages(stream, tracker))
        try:
            done, _ = await asyncio.wait(
                [receive_task, heartbeat_task], return_when=asyncio.FIRST_COMPLETED
            )
            # Only the reading side of a stream receives its error status.
            if receive_task in done and not receive_task.cancelled():
                receive_task.result()
        finally:
            for task in (receive_task, heartbeat_task, send_task):
                task.cancel()
            await asyncio.gather(receive_task, heartbeat_task, send_task, return_exceptions=True)

    async def _receive_messages(
        self, stream: _Stream, tracker: TaskTracker, heartbeat_interval: asyncio.Future[float]
    ) -> None:
        async for message in stream:
            self._idle_seconds = 0
            if message.HasField("register_response"):
                log.info("joined the cluster at %s", self._stubs.monitor.active_address)
                self._has_logged_warning = False
                heartbeat_interval.set_result(message.register_response.heartbeat_seconds)
            else:
                tracker.handle_message(message)

    async def _send_messages(self, stream: _Stream, tracker: TaskTracker) -> None:
        registration = await tracker.outbox.get()
        await stream.write(registration)
        while True:
            for message in message_batches.batch_messages(
                await message_batches.drain_queue(tracker.outbox)
            ):
                await stream.write(message)

    async def _send_heartbeats(
        self, tracker: TaskTracker, heartbeat_interval: asyncio.Future[float]
    ) -> None:
        interval_seconds = await asyncio.wait_for(heartbeat_interval, _IDLE_TIMEOUT_SECONDS)
        # Count intervals, not clock time, so that suspending this worker causes no timeout.
        while self._idle_seconds < _IDLE_TIMEOUT_SECONDS:
            await asyncio.sleep(interval_seconds)
            self._idle_seconds += interval_seconds
            tracker.queue_heartbeat()
