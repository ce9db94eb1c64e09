"""Answers the coordinator's requests for the stacks of attempts, and samples short profiles."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping

from tidemill_core.sizes import format_size
from tidemill_proto.job_pb2 import RecordLocation
from tidemill_proto.stacks_pb2 import StackReply, StackRequest, TaskStack
from tidemill_worker.daemon.running_attempt import AttemptPhase, RunningAttempt

SAMPLE_INTERVAL_SECONDS = 0.02


async def answer_stack_request(
    request: StackRequest, attempts_by_id: Mapping[str, RunningAttempt]
) -> StackReply:
    """`attempts_by_id` is the tracker's own mapping, so it gains attempts during a profile."""
    attempts = [*filter(None, map(attempts_by_id.get, request.attempt_ids))]
    profile, stacks = await asyncio.gather(
        _sample_profile(request, attempts_by_id), asyncio.gather(*map(_read_stack, attempts))
    )
    stacks_by_id = {each.id: stack for each, stack in zip(attempts, stacks, strict=True) if stack}
    return StackReply(request_id=request.request_id, stacks=stacks_by_id, profile=profile)


async def _read_stack(attempt: RunningAttempt) -> TaskStack | None:
    """Return None if `attempt` has no slot."""
    stack = await _read_raw_stack(attempt, is_sample=False)
    if stack is None:
        return None
    progress, ranges = attempt.progress, attempt.assignment.ranges
    if attempt.phase == AttemptPhase.FETCHING:
        fetched, total = map(format_size, (progress.bytes_fetched, progress.bytes_to_fetch))
        stack.note = f"It has {fetched} of {total}." if progress.bytes_to_fetch else ""
    elif stack.note and progress.place.ByteSize():
        stack.place.CopyFrom(progress.place)
        stack.note += " The location is the last one reported, and may be out of date."
    if not stack.place.ByteSize() and len({each.file.name for each in ranges}) == 1:
        stack.place.CopyFrom(RecordLocation(input_file=ranges[0].file.name))
    return stack


async def _read_raw_stack(attempt: RunningAttempt, *, is_sample: bool) -> TaskStack | None:
    if (reader := attempt.stack_reader) and (stack := await reader.read_stack(is_sample=is_sample)):
        # The process may have gone on to another attempt.
        return stack if attempt.stack_reader is reader else None
    if attempt.phase is None:
        return None
    return TaskStack(activity=attempt.phase, profile_line=f"({attempt.phase})")


async def _sample_profile(
    request: StackRequest, attempts_by_id: Mapping[str, RunningAttempt]
) -> dict[str, float]:
    seconds_by_line: dict[str, float] = defaultdict(float)
    deadline = time.monotonic() + request.profile_seconds

    async def sample_attempt(attempt: RunningAttempt) -> None:
        sampled_at = time.monotonic()
        while sampled_at < deadline and attempt.phase:
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)
            stack = await _read_raw_stack(attempt, is_sample=True)
            # A C call that holds the GIL delays the reply, so weight a sample by its duration.
            now = min(time.monotonic(), deadline)
            if stack:
                seconds_by_line[stack.profile_line] += now - sampled_at
            sampled_at = now

    sampled_ids = set()
    async with asyncio.TaskGroup() as group:
        while time.monotonic() < deadline:
            for attempt in attempts_by_id.values():
                if (
                    attempt.phase
                    and attempt.id not in sampled_ids
                    and (
                        attempt.assignment.job_id == request.profiled_job_id
                        or attempt.id in request.attempt_ids
                    )
                ):
                    sampled_ids.add(attempt.id)
                    group.create_task(sample_attempt(attempt))
            await asyncio.sleep(SAMPLE_INTERVAL_SECONDS)
    return seconds_by_line
