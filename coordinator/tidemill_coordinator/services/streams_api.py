"""The calls of a continuous job's driver, and the replacement of one driver by another.

A driver writes to the output only through its job, so ending the job fences it off.
"""

import asyncio
import posixpath

from tidemill_coordinator.job_tracker import ActiveJob, JobTracker
from tidemill_coordinator.planning.admission import derive_job_id
from tidemill_coordinator.planning.batch_inputs import plan_batch_inputs
from tidemill_coordinator.scheduler.events import BatchStarted, StreamUpdated
from tidemill_proto import continuous_pb2 as pb
from tidemill_proto.job_pb2 import Failure, JobSpec, Output


class StreamsApi:
    def __init__(self, tracker: JobTracker) -> None:
        self._tracker = tracker

    async def end_replaced_jobs(self, spec: JobSpec) -> None:
        """End the job of the stream that `spec` resumes, whose driver may have been killed."""
        job_id = derive_job_id(spec)
        if job_id in self._tracker.active_jobs or job_id in self._tracker.history.jobs:
            return
        for other_id, active_job in list(self._tracker.active_jobs.items()):
            other = active_job.job.definition.spec
            if (
                other.payload.output.is_stream
                and _get_output_id(other.payload.output) == _get_output_id(spec.payload.output)
                and dict(other.plan.signature) == dict(spec.plan.signature)
            ):
                message = f"Job {job_id} has taken over this stream."
                failure = Failure(kind=Failure.STORAGE, message=message, permanent=True)
                await self.update_stream(pb.StreamUpdate(job_id=other_id, failure=failure))

    async def run_batch(self, request: pb.BatchRequest) -> pb.BatchResult:
        tracker = self._tracker
        while active_job := await self._find_running_job(request.job_id):
            job, stream = active_job.job, active_job.job.stream
            assert stream is not None
            if stream.batch is None or stream.batch.index < request.input.index:
                inputs = plan_batch_inputs(
                    job.definition, request, tracker.state.workers.slot_count
                )
                tracker.handle_event(BatchStarted(job.id, request.input, inputs))
            if stream.result is not None:
                return stream.result
            active_job.batch_ended.clear()
            await active_job.batch_ended.wait()
        return pb.BatchResult(has_job_ended=True)

    async def commit_batch(self, request: pb.CommitRequest) -> pb.CommitResult:
        if active_job := await self._find_running_job(request.job_id):
            # A client that disconnects must not release the job's storage lock during the commit.
            result = await asyncio.shield(self._tracker.commit_batch(active_job, request))
            if result is not None:
                return result
        return pb.CommitResult(has_job_ended=True)

    async def update_stream(self, update: pb.StreamUpdate) -> pb.StreamUpdateResult:
        self._tracker.handle_event(StreamUpdated(update))
        return pb.StreamUpdateResult(
            has_job_ended=await self._find_running_job(update.job_id) is None,
            slot_count=self._tracker.state.workers.slot_count,
        )

    async def _find_running_job(self, job_id: str) -> ActiveJob | None:
        """Return the continuous job `job_id`. If it is ending, return None once it has ended."""
        active_job = self._tracker.active_jobs.get(job_id)
        if active_job is None or active_job.job.stream is None:
            return None
        if not active_job.job.is_computing:
            await asyncio.wait([active_job.final_status])
            return None
        return active_job


def _get_output_id(output: Output) -> str:
    # The store directories for one account's client path have the same text before the first "-".
    return (
        posixpath.basename(posixpath.dirname(output.url)).partition("-")[0]
        if output.client_path
        else output.url
    )
