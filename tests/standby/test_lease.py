"""The journal's two back ends, and the lease's fencing of transactions."""

import asyncio
from contextlib import asynccontextmanager, closing

import pytest

from support.coordinator_harness import run_in_event_loop
from tidemill_coordinator.journal.database import Journal, JournalUnavailableError, RecordKind
from tidemill_coordinator.journal.lease import acquire_lease
from tidemill_coordinator.journal.postgres import PostgresDatabase
from tidemill_coordinator.journal.sqlite import SqliteDatabase
from tidemill_coordinator.journal.write_queue import JournalQueue
from tidemill_coordinator.standby.shared_state import open_database

LEASE_SECONDS = 0.5
LOG = RecordKind.LOG


@pytest.fixture
def url(postgres):
    with open_database(url := postgres.create_database()):
        return url


@asynccontextmanager
async def hold_lease(url):
    lease = await acquire_lease(url, LEASE_SECONDS)
    try:
        with closing(Journal(PostgresDatabase(url, lease))) as journal:
            yield lease, journal
    finally:
        lease.release()


async def check_journal_operations(journal):
    bodies = [b"\0%s?\xff%d" % (b"%s", index) for index in range(2500)]
    records = {(LOG, "a", index): body for index, body in enumerate(bodies)}
    await journal.write(records | {(LOG, "b", 0): b"old"}, [], sync=True)
    await journal.write({(LOG, "b", 0): b"", (RecordKind.JOB, "b", 0): b"job"}, [], sync=False)

    assert await journal.read(LOG, "a") == bodies
    assert await journal.read(LOG, "a", 10, 2) == bodies[10:12]
    assert await journal.count_records(LOG, "a") == 2500
    assert await journal.read_all_jobs(RecordKind.JOB) == {"b": b"job"}

    await journal.write({}, ["a"], sync=False)
    assert await journal.count_records(LOG, "a") == 0
    assert await journal.read(LOG, "b") == [b""]


@run_in_event_loop
async def test_sqlite_stores_replaces_and_deletes_records(tmp_path):
    with closing(Journal(SqliteDatabase(tmp_path / "journal", is_durable=True))) as journal:
        await check_journal_operations(journal)


@run_in_event_loop
async def test_postgres_stores_replaces_and_deletes_records(url):
    async with hold_lease(url) as (_, journal):
        await check_journal_operations(journal)


@run_in_event_loop
async def test_previous_holder_can_neither_write_nor_send(url):
    async with hold_lease(url) as (old_lease, old_journal):
        await old_journal.write({(LOG, "job", 0): b"before"}, [], sync=True)
        old_lease.stop_renewing()

        async with hold_lease(url) as (new_lease, new_journal):
            assert new_lease.number == old_lease.number + 1
            with pytest.raises(JournalUnavailableError, match="taken over"):
                await old_journal.write({(LOG, "job", 0): b"after"}, [], sync=True)
            assert await new_journal.read(LOG, "job") == [b"before"]

            # Messages to workers and output commits are callbacks, as the end of a flush is.
            queue = JournalQueue(old_journal)
            writer = asyncio.create_task(queue.run())
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(queue.flush(), 0.3)
            writer.cancel()


@run_in_event_loop
async def test_exactly_one_of_several_standbys_takes_a_free_lease(url):
    tasks = [asyncio.create_task(acquire_lease(url, 30)) for _ in range(4)]

    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done, pending = await asyncio.wait(tasks, timeout=0.5)

    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    for task in done:
        task.result().release()
    assert len(done) == 1
