"""The journal: serialized records in a SQL database, upserted by (kind, job id, number)."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from enum import IntEnum
from functools import partial
from itertools import batched, chain
from typing import Any

from tidemill_core.errors import StorageError

SCHEMA_VERSION = 1
_MAX_ROWS_PER_STATEMENT = 1000
_VARIABLES_PER_ROW = 4
_NO_LIMIT = 2**62


class RecordKind(IntEnum):
    # An Output, written before it is locked, so that recovery can release the lock after a crash.
    OUTPUT_LOCK = 1
    DEFINITION = 2
    # A Payload that has only the environment. It is erased when the job ends.
    ENVIRONMENT = 3
    JOB = 4
    # ATTEMPT and LOG records are numbered from zero within their job.
    ATTEMPT = 5
    LOG = 6
    ARCHIVE = 7
    # Numbered by stage.
    PARTITION_SUMS = 16


type RecordKey = tuple[RecordKind, str, int]
# Kind, job id, number and body.
type RecordRow = tuple[int, str, int, bytes]
# Runs a statement that has `?` placeholders.
type Execute = Callable[[str, Sequence[Any]], object]


class JournalUnavailableError(StorageError):
    """The journal's database failed a request, or this coordinator has lost its lease."""


class Database(ABC):
    """A back end of the journal. One thread may write while another queries."""

    # Greater than that of every earlier coordinator on this database.
    incarnation: int
    # False if a write is so short that a thread handoff would take longer.
    has_blocking_writes = True
    # True if several coordinators share the database, so that each transaction checks the lease.
    is_shared = False

    @abstractmethod
    def get_variable_limit(self) -> int:
        """Return the maximum number of placeholders in one statement."""

    @abstractmethod
    def open_transaction(self, *, sync: bool) -> AbstractContextManager[Execute]:
        """Commit when the block ends. With `sync`, the commit survives a power failure."""

    @abstractmethod
    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def truncate_wal(self) -> None:  # noqa: B027 (a database server manages its own log)
        pass

    def interrupt(self) -> None:  # noqa: B027 (only a database server can hang)
        """Make pending and later calls fail, so that their threads can be joined."""

    @abstractmethod
    def close(self) -> None: ...


def upsert_rows(execute: Execute, rows: Iterable[RecordRow], variable_limit: int) -> None:
    # executemany would reacquire the GIL from the busy event loop after every row.
    batch_size = min(_MAX_ROWS_PER_STATEMENT, variable_limit // _VARIABLES_PER_ROW)
    for row_batch in batched(rows, batch_size, strict=False):
        execute(
            f"INSERT INTO records VALUES {','.join(['(?,?,?,?)'] * len(row_batch))} "
            "ON CONFLICT (kind, job, number) DO UPDATE SET body = excluded.body",
            list(chain.from_iterable(row_batch)),
        )


class Journal:
    """Writes and reads have separate threads and connections, so neither blocks the other."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.incarnation = database.incarnation
        self.is_shared = database.is_shared
        self._write_thread = ThreadPoolExecutor(1, "journal-writer")
        self._read_thread = ThreadPoolExecutor(1, "journal-reader")

    def close(self) -> None:
        self._database.interrupt()
        self._read_thread.shutdown()
        self._write_thread.shutdown()
        self._database.close()

    async def write(
        self,
        records: Mapping[RecordKey, bytes],
        deleted_job_ids: Collection[str],
        log_starts: Collection[tuple[str, int]] = (),
        *,
        sync: bool,
    ) -> None:
        """Write `records` and delete the records of `deleted_job_ids` in one transaction.

        For each job id and number in `log_starts`, it deletes the log entries before that number.
        It survives a process crash and, with `sync`, a power failure.
        """
        await self._run_on_writer(partial(self._write, records, deleted_job_ids, log_starts, sync))

    async def _run_on_writer(self, function: Callable[[], None]) -> None:
        if self._database.has_blocking_writes:
            await asyncio.get_running_loop().run_in_executor(self._write_thread, function)
        else:
            function()

    def _write(
        self,
        records: Mapping[RecordKey, bytes],
        deleted_job_ids: Collection[str],
        log_starts: Collection[tuple[str, int]],
        sync: bool,
    ) -> None:
        with self._database.open_transaction(sync=sync) as execute:
            for job_id in deleted_job_ids:
                execute(
                    f"DELETE FROM records WHERE kind IN {tuple(map(int, RecordKind))} AND job = ?",
                    [job_id],
                )
            rows = (
                (int(kind), job_id, number, body)
                for (kind, job_id, number), body in records.items()
            )
            upsert_rows(execute, rows, self._database.get_variable_limit())
            for job_id, start in log_starts:
                execute(
                    "DELETE FROM records WHERE kind = ? AND job = ? AND number < ?",
                    [int(RecordKind.LOG), job_id, start],
                )

    async def truncate_wal(self) -> None:
        """Truncate the write-ahead log, which still contains replaced records."""
        await self._run_on_writer(self._database.truncate_wal)

    async def read(
        self, kind: RecordKind, job_id: str, start: int = 0, limit: int = _NO_LIMIT
    ) -> list[bytes]:
        """Return up to `limit` record bodies, beginning at record number `start`."""
        rows = await self._run_query(
            "SELECT body FROM records WHERE kind = ? AND job = ? AND number >= ? "
            "ORDER BY number LIMIT ?",
            int(kind),
            job_id,
            start,
            limit,
        )
        return [body for (body,) in rows]

    async def read_range(
        self, kind: RecordKind, job_id: str, start: int, end: int, limit: int = _NO_LIMIT
    ) -> list[tuple[int, bytes]]:
        """Return the number and body of up to `limit` records from `start` to before `end`."""
        return await self._run_query(
            "SELECT number, body FROM records WHERE kind = ? AND job = ? AND number >= ? "
            "AND number < ? ORDER BY number LIMIT ?",
            int(kind),
            job_id,
            start,
            end,
            limit,
        )

    async def read_all_jobs(self, kind: RecordKind) -> dict[str, bytes]:
        return dict(
            await self._run_query("SELECT job, body FROM records WHERE kind = ?", int(kind))
        )

    async def count_records(self, kind: RecordKind, job_id: str) -> int:
        [(last_number,)] = await self._run_query(
            "SELECT max(number) FROM records WHERE kind = ? AND job = ?", int(kind), job_id
        )
        return 0 if last_number is None else int(last_number) + 1

    async def _run_query(self, statement: str, *parameters: str | int) -> list[Any]:
        return await asyncio.get_running_loop().run_in_executor(
            self._read_thread, self._database.query, statement, parameters
        )
