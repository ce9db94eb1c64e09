"""The Jobs gRPC service of an in-process coordinator."""

import asyncio

import grpc
import pytest

from support import plan_factories as plans
from support.coordinator_harness import make_copy_job_spec, run_in_event_loop, start_coordinator
from tidemill_coordinator import job_tracker
from tidemill_coordinator.journal.database import Journal
from tidemill_coordinator.limits import LOG_TAIL_BYTES, MAX_ATTEMPT_LOG_BYTES
from tidemill_proto.cluster_pb2 import (
    AttemptQuery,
    AttemptStatus,
    Heartbeat,
    JobQuery,
    JobStatus,
    ListJobsRequest,
    LogQuery,
)
from tidemill_proto.job_pb2 import Failure, Progress, Success


async def capture_rpc_error(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value.code(), raised.value.details()


async def read_log(harness, job_id, task=""):
    entries = harness.jobs.ReadLogs(LogQuery(job=job_id, task=task))
    return b"".join([entry.text async for entry in entries])


@run_in_event_loop
async def test_submit_is_idempotent(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        spec = make_copy_job_spec(tmp_path)
        first, second = await asyncio.gather(harness.jobs.Submit(spec), harness.jobs.Submit(spec))
        assert first.id == second.id
        await harness.jobs.Kill(JobQuery(job=first.id))
        assert (await harness.jobs.Submit(spec)).state == JobStatus.KILLED
        assert len((await harness.jobs.ListJobs(ListJobsRequest())).jobs) == 1


@run_in_event_loop
async def test_output_is_locked_until_job_is_killed(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        lock_owner = await harness.jobs.Submit(make_copy_job_spec(tmp_path))
        code, details = await capture_rpc_error(harness.jobs.Submit(make_copy_job_spec(tmp_path)))
        assert (code, lock_owner.id in details) == (grpc.StatusCode.INVALID_ARGUMENT, True)

        assert (await harness.jobs.Kill(JobQuery(job=lock_owner.id))).state == JobStatus.KILLED
        assert (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).state == JobStatus.RUNNING


@run_in_event_loop
async def test_submit_over_unfinished_job_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(job_tracker, "MAX_UNFINISHED_JOBS", 1)
    async with start_coordinator(tmp_path) as harness:
        await harness.jobs.Submit(make_copy_job_spec(tmp_path, "first"))
        _, details = await capture_rpc_error(
            harness.jobs.Submit(make_copy_job_spec(tmp_path, "second"))
        )
        assert "Wait for some to end" in details


@run_in_event_loop
async def test_job_id_resolves_from_prefix_or_latest(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        code, _ = await capture_rpc_error(harness.jobs.GetStatus(JobQuery(job="latest")))
        assert code == grpc.StatusCode.NOT_FOUND
        # Of 17 hexadecimal ids, at least two have the same first digit.
        ids = [
            (await harness.jobs.Submit(make_copy_job_spec(tmp_path, f"out{n}"))).id
            for n in range(17)
        ]
        ambiguous_prefix = max("0123456789abcdef", key=[job_id[0] for job_id in ids].count)

        assert (await harness.jobs.GetStatus(JobQuery(job="latest"))).id == ids[-1]
        assert (await harness.jobs.GetStatus(JobQuery(job=ids[3][:10]))).id == ids[3]
        assert (
            "Give more of the id"
            in (await capture_rpc_error(harness.jobs.Kill(JobQuery(job=ambiguous_prefix))))[1]
        )
        for name in ("", "nothing"):
            code, _ = await capture_rpc_error(harness.jobs.Kill(JobQuery(job=name)))
            assert code == grpc.StatusCode.NOT_FOUND


@run_in_event_loop
async def test_attempts_are_listed_in_pages_with_live_progress(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        await worker.report_outcome(
            await worker.receive("assignment"), failure=Failure(message="once")
        )
        retry = await worker.receive("assignment")
        heartbeat = Heartbeat(live_attempts={retry.attempt_id: Progress(status="x")})
        for _ in range(2):
            await worker.send(heartbeat=heartbeat)
        await worker.receive("heartbeat_ack")

        first = await harness.jobs.ListAttempts(AttemptQuery(job=job_id, limit=1))
        second = await harness.jobs.ListAttempts(AttemptQuery(job=job_id, offset=1))
        assert first.total == 2
        assert [(attempt.state, attempt.failure.message) for attempt in first.attempts] == [
            (AttemptStatus.FAILED, "once")
        ]
        assert [(attempt.number, attempt.progress.status) for attempt in second.attempts] == [
            (2, "x")
        ]
        query = AttemptQuery(job=job_id, attempt_id=retry.attempt_id)
        assert await harness.jobs.ListAttempts(query) == second


@run_in_event_loop
async def test_attempt_that_ends_during_listing_is_not_running(tmp_path, monkeypatch):
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        assignment = await worker.receive("assignment")
        read_records = Journal.read

        async def read_and_end_attempt(*arguments):
            monkeypatch.undo()
            bodies = await read_records(*arguments)
            await worker.report_outcome(assignment, failure=Failure(message="once"))
            await worker.receive("acknowledged")
            return bodies

        monkeypatch.setattr(Journal, "read", read_and_end_attempt)
        listed = await harness.jobs.ListAttempts(AttemptQuery(job=job_id))

        assert [attempt.state for attempt in listed.attempts] == [AttemptStatus.FAILED]


@run_in_event_loop
async def test_logs_stream_until_job_ends_and_survive_restart(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        assignment = await worker.receive("assignment")
        log_stream = harness.jobs.ReadLogs(LogQuery(job=job_id, follow=True))
        await worker.send_log(assignment, b"one ")
        assert (await log_stream.read()).task_name == "map-0"
        await worker.send_log(assignment, b"two")
        await worker.report_success(assignment)
        assert (await log_stream.read()).text == b"two"
        assert await log_stream.read() is grpc.aio.EOF

    async with start_coordinator(tmp_path) as harness:
        for task in ("", "map-0", assignment.attempt_id):
            assert await read_log(harness, job_id, task) == b"one two"
        assert "such as map-0" in (await capture_rpc_error(read_log(harness, job_id, "map-1")))[1]


@run_in_event_loop
async def test_truncated_log_keeps_head_and_tail(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        assignment = await worker.receive("assignment")
        for text in (b"start", *[b"." * 300_000] * 10, b"end"):
            await worker.send_log(assignment, text)
        await worker.report_failure(assignment)
        await harness.wait_for_job(job_id)

        log_bytes = await read_log(harness, job_id)
        assert (log_bytes[:5], log_bytes[-3:], log_bytes.count(b"Log truncated")) == (
            b"start",
            b"end",
            1,
        )
        assert len(log_bytes) < MAX_ATTEMPT_LOG_BYTES + LOG_TAIL_BYTES + 200


@run_in_event_loop
async def test_replay_returns_failed_assignment_without_environment(tmp_path):
    spec = make_copy_job_spec(tmp_path)
    spec.payload.environment["KEY"] = "secret"
    [files] = spec.plan.stages[0].inputs
    sample = plans.make_stage("sample", files, result=True)
    spec.plan.CopyFrom(
        plans.make_plan(sample, plans.make_stage("map", files, output=True, needed_results=[0]))
    )
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(spec)).id
        await worker.report_outcome(
            await worker.receive("assignment"), success=Success(result=b"keys")
        )
        await worker.report_failure(assignment := await worker.receive("assignment"))
        await harness.wait_for_job(job_id)
        replay = await harness.jobs.GetReplay(AttemptQuery(job=job_id))

    assert replay.assignment == assignment
    assert replay.samples[0].results == [b"keys"]
    assert (assignment.results[0].results, len(assignment.ranges)) == ([b"keys"], 1)
    assert (replay.failure.message, replay.payload.environment) == ("boom", {})
