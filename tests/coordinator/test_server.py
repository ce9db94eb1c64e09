"""The coordinator's state directory and journal, across real starts and stops."""

import asyncio
import sqlite3
import stat
import threading
from contextlib import closing
from dataclasses import replace

import grpc
import pytest

from support.coordinator_harness import make_copy_job_spec, run_in_event_loop, start_coordinator
from tidemill_coordinator import state_directory
from tidemill_coordinator.journal import database, history, write_queue
from tidemill_coordinator.server import Coordinator, CoordinatorOptions
from tidemill_core.errors import StorageError, UsageError
from tidemill_proto.cluster_pb2 import JobQuery, JobStatus, ListJobsRequest, ListWorkersRequest
from tidemill_proto.credentials import find_token
from tidemill_proto.journal_pb2 import ArchivedJob


async def run_job(harness, worker, spec):
    status = await harness.jobs.Submit(spec)
    await worker.report_success(await worker.receive("assignment"))
    return await harness.wait_for_job(status.id)


async def list_job_ids(harness):
    return [job.id for job in (await harness.jobs.ListJobs(ListJobsRequest())).jobs]


@run_in_event_loop
async def test_state_is_private_and_locked(tmp_path):
    (tmp_path / "state").mkdir(mode=0o755)
    async with start_coordinator(tmp_path) as harness:
        assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o700
        assert find_token(harness.coordinator.address).encode() == harness.coordinator.token
        with pytest.raises(UsageError, match="A coordinator is running on"):
            await start_coordinator(tmp_path).__aenter__()
        with pytest.raises(UsageError, match="Stop it first"):
            state_directory.replace_token(tmp_path / "state")


@run_in_event_loop
async def test_shared_directory_is_rejected_as_state_and_keeps_mode(tmp_path):
    shared = tmp_path / "state"
    (shared / "photos").mkdir(parents=True)
    shared.chmod(0o755)
    with pytest.raises(UsageError, match="contains other files"):
        await start_coordinator(tmp_path).__aenter__()
    assert stat.S_IMODE(shared.stat().st_mode) == 0o755


@run_in_event_loop
async def test_port_in_use_raises_usage_error(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        options = CoordinatorOptions(tmp_path / "other", listen=harness.coordinator.address)
        with pytest.raises(UsageError, match="it is in use"):
            await Coordinator(options).__aenter__()


@run_in_event_loop
async def test_incompatible_or_corrupt_journal_is_rejected(tmp_path):
    (tmp_path / "state").mkdir()
    path = tmp_path / "state" / state_directory.JOURNAL_FILE_NAME
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="another version of Tidemill"):
        await start_coordinator(tmp_path).__aenter__()

    path.write_bytes(b"not a database" * 100)
    with pytest.raises(UsageError, match="If it is damaged"):
        await start_coordinator(tmp_path).__aenter__()


@run_in_event_loop
async def test_history_survives_token_rotation(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        old_token = harness.coordinator.token
        final_status = await run_job(
            harness, await harness.register_worker(), make_copy_job_spec(tmp_path)
        )
    assert state_directory.read_token(tmp_path / "state") == old_token

    new_token = state_directory.replace_token(tmp_path / "state")
    async with start_coordinator(tmp_path) as harness:
        assert harness.coordinator.token == new_token != old_token
        assert await harness.jobs.GetStatus(JobQuery(job="latest")) == final_status


@run_in_event_loop
async def test_attempt_and_environment_survive_restart(tmp_path):
    spec = make_copy_job_spec(tmp_path)
    spec.payload.environment["KEY"] = "a secret value"
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(spec)).id
        assignment = await worker.receive("assignment")
        await harness.coordinator.__aexit__()

    async with start_coordinator(tmp_path) as harness:
        assert (await harness.jobs.Submit(spec)).id == job_id
        payload = await harness.workers.GetPayload(JobQuery(job=job_id))
        assert payload.environment == {"KEY": "a secret value"}
        worker = await harness.register_worker(live_attempts=[assignment.attempt_id])
        await worker.report_success(assignment)
        assert (await harness.wait_for_job(job_id)).state == JobStatus.SUCCEEDED

        assert (tmp_path / "out" / "part-00000").read_text() == "done\n"

        # Journal operations run in order, so the WAL is truncated before another job ends.
        await run_job(harness, worker, make_copy_job_spec(tmp_path, "later"))
        for path in (tmp_path / "state").glob("journal*"):
            assert b"a secret value" not in path.read_bytes()


@run_in_event_loop
async def test_output_lock_of_unaccepted_job_is_released_on_restart(tmp_path):
    lock_acquired, may_return = threading.Event(), threading.Event()
    async with start_coordinator(tmp_path) as harness:
        acquire_lock = harness.coordinator.store.lock_output

        def acquire_lock_and_block(*arguments):
            acquire_lock(*arguments)
            lock_acquired.set()
            may_return.wait()

        harness.coordinator.store.lock_output = acquire_lock_and_block
        harness.jobs.Submit(make_copy_job_spec(tmp_path))
        await asyncio.to_thread(lock_acquired.wait)
        # The event loop blocks from when admissions are cancelled until the storage threads end.
        threading.Timer(0.2, may_return.set).start()
        await harness.coordinator.__aexit__()

    async with start_coordinator(tmp_path) as harness:
        assert await list_job_ids(harness) == []
        final_status = await run_job(
            harness, await harness.register_worker(), make_copy_job_spec(tmp_path)
        )
        assert final_status.state == JobStatus.SUCCEEDED


@run_in_event_loop
async def test_nothing_is_sent_or_lost_while_the_journal_cannot_be_written(tmp_path, monkeypatch):
    write, failed_writes = database.upsert_rows, asyncio.Queue()
    loop = asyncio.get_running_loop()

    def raise_disk_full(*arguments):
        loop.call_soon_threadsafe(failed_writes.put_nowait, None)
        raise sqlite3.OperationalError("database or disk is full")

    fast_policy = replace(write_queue.RETRY_POLICY, max_delay_seconds=0.02)
    monkeypatch.setattr(write_queue, "RETRY_POLICY", fast_policy)
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        assignment = await worker.receive("assignment")
        monkeypatch.setattr(database, "upsert_rows", raise_disk_full)
        await worker.report_success(assignment)
        acknowledged = asyncio.create_task(worker.receive("acknowledged"))
        for _ in range(5):
            await failed_writes.get()
        assert not acknowledged.done()
        assert not (tmp_path / "out").exists()

        monkeypatch.setattr(database, "upsert_rows", write)
        assert await acknowledged == assignment.attempt_id
        assert (await harness.wait_for_job(job_id)).state == JobStatus.SUCCEEDED


@run_in_event_loop
async def test_commit_is_retried_after_storage_error(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        store = harness.coordinator.store

        def fail_once(*arguments):
            del store.commit_output
            raise StorageError("no answer")

        store.commit_output = fail_once
        final_status = await run_job(
            harness, await harness.register_worker(), make_copy_job_spec(tmp_path)
        )
        assert final_status.state == JobStatus.SUCCEEDED


@run_in_event_loop
async def test_input_that_changes_before_the_commit_fails_the_job(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        (tmp_path / "input.txt").write_text("")
        await worker.report_success(await worker.receive("assignment"))
        assert "input.txt" in (await harness.wait_for_job(job_id)).failure.message
    assert not list(tmp_path.glob("*out*"))


@run_in_event_loop
async def test_oldest_jobs_are_evicted_from_history_and_journal(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_JOBS", 2)
    async with start_coordinator(tmp_path) as harness:
        worker = await harness.register_worker()
        ids = [
            (await run_job(harness, worker, make_copy_job_spec(tmp_path, f"out{n}"))).id
            for n in range(4)
        ]
        assert await list_job_ids(harness) == [ids[3], ids[2]]
    with closing(
        sqlite3.connect(tmp_path / "state" / state_directory.JOURNAL_FILE_NAME)
    ) as database:
        assert not database.execute("SELECT * FROM records WHERE job = ?", [ids[0]]).fetchall()


def test_history_is_bounded_by_age_and_size_but_keeps_a_large_last_job():
    day = 86400
    job_history = history.JobHistory()
    job_history.add(ArchivedJob(status=JobStatus(id="old", ended_at=0)))
    job_history.add(ArchivedJob(status=JobStatus(id="recent", ended_at=5 * day)))
    assert job_history.remove_expired(now=31 * day) == ["old"]
    job_history.add(
        ArchivedJob(status=JobStatus(id="large", ended_at=31 * day), journal_bytes=2**40)
    )
    assert job_history.remove_expired(now=31 * day) == ["recent"]


@pytest.mark.parametrize(
    "registration", [{"python_version": "3.9.1"}, {"tidemill_version": "0.0.0"}]
)
@run_in_event_loop
async def test_worker_with_version_mismatch_is_rejected(tmp_path, registration):
    async with start_coordinator(tmp_path) as harness:
        with pytest.raises(grpc.aio.AioRpcError, match="and the cluster has") as raised:
            await harness.register_worker(**registration)
        assert raised.value.code() == grpc.StatusCode.FAILED_PRECONDITION


@run_in_event_loop
async def test_new_stream_of_a_worker_replaces_the_old_without_losing_its_attempt(tmp_path):
    async with start_coordinator(tmp_path) as harness:
        old = await harness.register_worker()
        job_id = (await harness.jobs.Submit(make_copy_job_spec(tmp_path))).id
        assignment = await old.receive("assignment")
        new = await harness.register_worker(live_attempts=[assignment.attempt_id])
        await old.stream.code()

        assert len((await harness.jobs.ListWorkers(ListWorkersRequest())).workers) == 1
        await new.report_success(assignment)
        assert (await harness.wait_for_job(job_id)).stages[0].retries == 0
