"""The Workers gRPC service: relays messages between worker streams and the job tracker."""

import asyncio
import logging
from contextlib import nullcontext
from copy import deepcopy

import grpc

from tidemill_coordinator.job_tracker import JobTracker, WorkerStream
from tidemill_coordinator.scheduler import events
from tidemill_coordinator.services.jobs_service import RpcContext
from tidemill_core.errors import UsageError
from tidemill_core.version import check_peer_versions
from tidemill_proto import message_batches
from tidemill_proto.cluster_pb2 import CoordinatorMessage, JobQuery, RegisterWorker, WorkerMessage
from tidemill_proto.job_pb2 import Payload

# All workers need a shuffle's map output locations at once, and each copy can take megabytes.
MAX_CONCURRENT_LARGE_WRITES = 16

_HEARTBEAT_ACK = CoordinatorMessage(heartbeat_ack=True)

log = logging.getLogger(__name__)


class WorkersService:
    def __init__(self, tracker: JobTracker) -> None:
        self._tracker = tracker
        self._large_writes = asyncio.Semaphore(MAX_CONCURRENT_LARGE_WRITES)

    async def GetPayload(self, query: JobQuery, context: RpcContext) -> Payload:
        active_job = self._tracker.active_jobs.get(query.job)
        if active_job is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, "The job has ended.")
        payload = deepcopy(active_job.job.definition.spec.payload)
        payload.MergeFrom(active_job.environment)
        return payload

    async def Connect(self, requests: object, context: RpcContext) -> None:
        tracker = self._tracker
        worker_id, stream = await self._register_worker(context)
        tasks = [
            asyncio.create_task(self._receive_messages(worker_id, stream, context)),
            asyncio.create_task(self._send_messages(stream, context)),
        ]
        for task in tasks:
            task.add_done_callback(lambda _: stream.closed.set())
        try:
            await stream.closed.wait()
        finally:
            if tracker.streams.get(worker_id) is stream:
                log.info("Worker %s disconnected", worker_id)
                tracker.handle_event(events.WorkerLost(worker_id))
                del tracker.streams[worker_id]
            for task in tasks:
                task.cancel()
            # Ignore the errors from reading or writing the closed stream.
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _register_worker(self, context: RpcContext) -> tuple[str, WorkerStream]:
        first_message = await context.read()
        registration: RegisterWorker = (
            first_message.registration
            if isinstance(first_message, WorkerMessage)
            else RegisterWorker()
        )
        try:
            if not (registration.worker_id and registration.slots):
                raise UsageError(
                    "The first message must be a RegisterWorker with worker_id and slots."
                )
            check_peer_versions(
                "worker", registration.python_version, registration.tidemill_version
            )
        except UsageError as error:
            log.warning("Worker %s was rejected: %s", registration.worker_id, error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        if previous_stream := self._tracker.streams.get(registration.worker_id):
            previous_stream.closed.set()
        stream = self._tracker.streams[registration.worker_id] = WorkerStream()
        self._tracker.handle_event(events.WorkerJoined(registration))
        log.info(
            "Worker %s joined from %s with %d slots",
            registration.worker_id,
            registration.shuffle.address,
            registration.slots,
        )
        return registration.worker_id, stream

    async def _receive_messages(
        self, worker_id: str, stream: WorkerStream, context: RpcContext
    ) -> None:
        while isinstance(message := await context.read(), WorkerMessage):
            for inner_message in message.batch.messages or [message]:
                if stream.closed.is_set():
                    return
                self._handle_message(worker_id, stream, inner_message)

    def _handle_message(self, worker_id: str, stream: WorkerStream, message: WorkerMessage) -> None:
        match message.WhichOneof("kind"):
            case "report":
                self._tracker.handle_event(events.AttemptReported(worker_id, message.report))
            case "heartbeat":
                self._tracker.handle_event(events.HeartbeatReceived(worker_id, message.heartbeat))
                # This reply implies no durable state, so it bypasses the journal queue.
                if stream.needs_heartbeat_ack:
                    stream.outbox.put_nowait(_HEARTBEAT_ACK)
                stream.needs_heartbeat_ack = True
            case "revoked":
                self._tracker.handle_event(events.AttemptRevoked(worker_id, message.revoked))
            case "draining":
                log.info("Worker %s is draining", worker_id)
                self._tracker.handle_event(events.DrainRequested(worker_id))
            case "map_outputs_copied":
                copied = message.map_outputs_copied
                self._tracker.handle_event(events.CopyReported(worker_id, copied))
            case "stack_reply":
                if reply := stream.stack_replies.get(message.stack_reply.request_id):
                    reply.put_nowait(message.stack_reply)
            case "log":
                self._tracker.add_log(message.log)

    async def _send_messages(self, stream: WorkerStream, context: RpcContext) -> None:
        register_response = await stream.outbox.get()
        await context.write(register_response)
        while True:
            ready = await message_batches.drain_queue(stream.outbox)
            stream.needs_heartbeat_ack &= ready[-1] is _HEARTBEAT_ACK
            for message in message_batches.batch_messages(ready):
                async with (
                    self._large_writes if message_batches.is_large(message) else nullcontext()
                ):
                    await context.write(message)
