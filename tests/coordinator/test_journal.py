"""The journal's fsync policy and statement size, and recovery of jobs from another version."""

import sqlite3
from contextlib import closing

import pytest

from support import plan_factories as plans
from support.coordinator_harness import make_copy_job_spec, run_in_event_loop, start_coordinator
from support.scheduler_harness import SchedulerHarness
from tidemill_coordinator.journal.database import Journal, RecordKind
from tidemill_coordinator.journal.sqlite import SqliteDatabase
from tidemill_coordinator.scheduler import events
from tidemill_proto.cluster_pb2 import JobStatus


@run_in_event_loop
async def test_write_respects_the_variable_limit_of_old_sqlite(tmp_path):
    bodies = [str(index).encode() for index in range(600)]
    with closing(Journal(SqliteDatabase(tmp_path / "journal", is_durable=True))) as journal:
        journal._database._writer.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        records = {(RecordKind.LOG, "job", index): body for index, body in enumerate(bodies)}
        await journal.write(records, [], sync=False)
        assert await journal.read(RecordKind.LOG, "job") == bodies


def test_journal_requests_fullfsync(tmp_path):
    with closing(Journal(SqliteDatabase(tmp_path / "journal", is_durable=True))) as journal:
        assert journal._database._writer.execute("PRAGMA fullfsync").fetchone() == (1,)


@run_in_event_loop
async def test_lock_record_is_synced_before_output_is_locked(tmp_path, monkeypatch):
    write_records, observations = Journal.write, []

    async def observe_write(journal, records, *deletions, sync):
        await write_records(journal, records, *deletions, sync=sync)
        if any(kind == RecordKind.OUTPUT_LOCK for kind, _, _ in records):
            observations.append({"sync": sync, "is_locked": (tmp_path / ".out.tidemill").exists()})

    monkeypatch.setattr(Journal, "write", observe_write)
    async with start_coordinator(tmp_path) as harness:
        await harness.jobs.Submit(make_copy_job_spec(tmp_path))
        assert (tmp_path / ".out.tidemill").exists()
    assert observations == [{"sync": True, "is_locked": False}]


@pytest.mark.parametrize("field_name", ["tidemill_version", "python_version"])
@pytest.mark.parametrize("has_pending_tasks", [True, False])
def test_recovered_job_of_another_version_fails_if_it_has_tasks_left(field_name, has_pending_tasks):
    harness = SchedulerHarness(a=1)
    harness.is_storage_blocked = True
    harness.submit_job(plans.make_linear_plan(2, 1))
    harness.report_success(*harness.get_running_attempts())
    if not has_pending_tasks:
        harness.finish_attempts()
    [accepted] = [event for event in harness.saved if isinstance(event, events.JobAccepted)]
    setattr(accepted.definition.spec.payload.code, field_name, "0.0")

    harness.is_storage_blocked = False
    harness.restart()

    status = harness.get_status()
    assert status.state == (JobStatus.FAILED if has_pending_tasks else JobStatus.SUCCEEDED)
    assert ("Resubmit it" in status.failure.message) == has_pending_tasks
