"""Asks workers what a job's attempts are executing. It bypasses the scheduler and the journal."""

import asyncio
import heapq
import secrets
from collections import defaultdict

from tidemill_coordinator.job_tracker import JobTracker, WorkerStream
from tidemill_coordinator.scheduler.job_state import AttemptState, JobState
from tidemill_coordinator.scheduler.stage_metrics import merge_profiles
from tidemill_core.errors import UsageError
from tidemill_core.limits import MAX_PROFILE_SECONDS, STACK_TIMEOUT_SECONDS
from tidemill_proto.cluster_pb2 import CoordinatorMessage
from tidemill_proto.stacks_pb2 import (
    AttemptStack,
    JobStacks,
    StackQuery,
    StackReply,
    StackRequest,
    TaskStack,
)

MAX_ATTEMPTS = 100


async def collect_stacks(tracker: JobTracker, job_id: str, query: StackQuery) -> JobStacks:
    if not 0 <= query.profile_seconds <= MAX_PROFILE_SECONDS:
        raise UsageError(
            f"A profile takes 0 to {MAX_PROFILE_SECONDS} seconds, not {query.profile_seconds:g}."
        )
    if (active_job := tracker.active_jobs.get(job_id)) is None:
        return JobStacks()
    now, running = tracker.get_time(), _list_running_attempts(active_job.job, query.task)
    attempts = heapq.nsmallest(MAX_ATTEMPTS, running, lambda each: each.record.status.started_at)
    requests_by_worker: dict[str, StackRequest] = defaultdict(
        lambda: StackRequest(
            # Random, because a late reply may reach the next coordinator.
            request_id=secrets.randbits(64),
            profile_seconds=query.profile_seconds,
            profiled_job_id="" if query.task else job_id,
        )
    )
    for attempt in attempts:
        requests_by_worker[attempt.worker.id].attempt_ids.append(attempt.id)
    replies = await asyncio.gather(
        *(
            _send_request(tracker.streams.get(worker_id), request)
            for worker_id, request in requests_by_worker.items()
        )
    )
    replies_by_worker = dict(zip(requests_by_worker, replies, strict=True))
    stacks = JobStacks(
        attempts=[
            _make_attempt_stack(attempt, stack, now)
            for attempt in attempts
            if (stack := _find_stack(attempt, replies_by_worker[attempt.worker.id]))
        ],
        omitted_attempts=len(running) - len(attempts),
        profile=merge_profiles(reply.profile for reply in replies if reply),
    )
    if active_job.redactor:
        active_job.redactor.redact_stacks(stacks)
    return stacks


def _list_running_attempts(job: JobState, task: str) -> list[AttemptState]:
    """`task` is empty, or a task's name, an attempt's label or an attempt's id."""
    return [
        attempt
        for stage in job.stages
        for attempt in stage.running.values()
        if attempt not in attempt.worker.queued
        and task
        in ("", name := attempt.task.name, f"{name}.{attempt.record.status.number}", attempt.id)
    ]


async def _send_request(stream: WorkerStream | None, request: StackRequest) -> StackReply | None:
    """Return None if the worker is disconnected or does not reply in time."""
    if stream is None:
        return None
    replies = stream.stack_replies[request.request_id] = asyncio.Queue[StackReply]()
    stream.outbox.put_nowait(CoordinatorMessage(stack_request=request))
    try:
        async with asyncio.timeout(request.profile_seconds + STACK_TIMEOUT_SECONDS):
            return await replies.get()
    except TimeoutError:
        return None
    finally:
        del stream.stack_replies[request.request_id]


def _find_stack(attempt: AttemptState, reply: StackReply | None) -> TaskStack | None:
    """Return None if `attempt` had no slot when its worker got the request."""
    if reply is not None:
        return reply.stacks.get(attempt.id)
    return TaskStack(
        activity="not responding",
        note=f"Worker {attempt.worker.name} did not reply within {STACK_TIMEOUT_SECONDS} s. "
        "It may be frozen, overloaded or disconnected.",
    )


def _make_attempt_stack(attempt: AttemptState, stack: TaskStack, now: float) -> AttemptStack:
    status = attempt.record.status
    return AttemptStack(
        attempt_id=attempt.id,
        task_name=status.task_name,
        number=status.number,
        worker_id=status.worker_id,
        seconds=now - status.started_at,
        status=attempt.progress.status if attempt.progress else "",
        stack=stack,
    )
