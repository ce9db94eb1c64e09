"""The lease, which makes one of the coordinators that share a database the active one.

The holder increments a counter in the lease row. A standby takes over when that counter has not
changed for the holder's timeout. Each side measures on its own monotonic clock, so the clocks of
different machines need not agree.
"""

import asyncio
import logging
import secrets
import threading
import time
from contextlib import closing, suppress
from functools import partial

from tidemill_coordinator.journal.database import JournalUnavailableError
from tidemill_coordinator.journal.postgres_connection import LockTimeoutError, PostgresConnection
from tidemill_core.retry import RetryPolicy, call_with_retry_async

_RENEWALS_PER_TIMEOUT = 8
# The holder stops acting after this fraction of the timeout, before a standby may take over.
_VALID_FRACTION = 0.75
_POLL_SECONDS = 0.1
# The time that one poll can add, so that an outage of the database does not expire the lease.
_MAX_SECONDS_PER_POLL = 0.3
_RETRY_POLICY = RetryPolicy(retry_on=JournalUnavailableError, max_delay_seconds=0.5)
# `number` alone could repeat after the database is restored from a backup or a lagging replica.
_IS_HELD = "number = ? AND holder = ?"

log = logging.getLogger(__name__)


class Lease:
    """A held lease. A thread renews it, so that a busy event loop causes no takeover."""

    def __init__(self, url: str, number: int, holder: str, timeout_seconds: float) -> None:
        self.number = number
        self.holder = holder
        # Set when another coordinator has taken over, or by `end`.
        self.ended = asyncio.Event()
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._valid_until = 0.0
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._renewal_stopped = threading.Event()
        self._connection = PostgresConnection(url)
        self._thread = threading.Thread(target=self._renew_until_stopped, name="lease")
        self._thread.start()

    def is_valid(self) -> bool:
        """Return whether the last renewal is so recent that no standby can have taken over."""
        return time.monotonic() < self._valid_until and not self.ended.is_set()

    async def wait_until_valid(self) -> bool:
        """Return True once the lease is valid, or False once it has ended."""
        while not (self.is_valid() or self.ended.is_set()):
            self._changed.clear()
            await self._changed.wait()
        return not self.ended.is_set()

    def block_until_valid(self) -> None:
        """Block a thread until the lease is valid. Raise an error after `stop_renewing`."""
        while not self.is_valid():
            if self._renewal_stopped.wait(_POLL_SECONDS):
                raise JournalUnavailableError("This coordinator no longer has the lease.")

    def lock_row(self, connection: PostgresConnection) -> None:
        """Exclude a takeover until the transaction on `connection` ends, or raise an error."""
        # `number` is the key, so this lock conflicts with a takeover but not with a renewal.
        statement = f"SELECT 1 FROM lease WHERE {_IS_HELD} FOR KEY SHARE"
        if not connection.execute(statement, [self.number, self.holder]):
            self._loop.call_soon_threadsafe(self.end)
            raise JournalUnavailableError("Another coordinator has taken over.")

    def end(self) -> None:
        self.ended.set()
        self._changed.set()

    def stop_renewing(self) -> None:
        self.end()
        self._renewal_stopped.set()
        self._connection.close()
        self._thread.join()

    def release(self) -> None:
        """Let a standby take over at once. If this fails, it does so after the timeout."""
        self.stop_renewing()
        with (
            suppress(JournalUnavailableError),
            closing(PostgresConnection(self._url)) as connection,
        ):
            connection.execute(
                f"UPDATE lease SET timeout_seconds = 0 WHERE {_IS_HELD}", [self.number, self.holder]
            )

    def _renew_until_stopped(self) -> None:
        statement = f"UPDATE lease SET renewals = renewals + 1 WHERE {_IS_HELD} RETURNING 1"
        has_failed = False
        while True:
            started_at = time.monotonic()
            try:
                if not self._connection.execute(statement, [self.number, self.holder]):
                    self._loop.call_soon_threadsafe(self.end)
                    return
                self._valid_until = started_at + self._timeout_seconds * _VALID_FRACTION
                self._loop.call_soon_threadsafe(self._changed.set)
                if has_failed:
                    log.info("Lease %d is renewed, and jobs continue", self.number)
                has_failed = False
            except JournalUnavailableError as error:
                if not (has_failed or self._renewal_stopped.is_set()):
                    log.error("Jobs are paused: cannot renew lease %d: %s", self.number, error)
                has_failed = True
            if self._renewal_stopped.wait(self._timeout_seconds / _RENEWALS_PER_TIMEOUT):
                return


async def acquire_lease(url: str, timeout_seconds: float) -> Lease:
    """Wait until the lease is released or expires, and take it."""
    holder = secrets.token_hex(8)

    def log_first_failure(error: JournalUnavailableError, failure_count: int) -> None:
        if failure_count == 1:
            log.warning("Cannot read the lease: %s", error)

    with closing(PostgresConnection(url)) as connection:
        number = None
        while number is None:
            number = await call_with_retry_async(
                partial(_take_after_expiry, connection, holder, timeout_seconds),
                _RETRY_POLICY,
                log_first_failure,
            )
    return Lease(url, number, holder, timeout_seconds)


async def _take_after_expiry(
    connection: PostgresConnection, holder: str, timeout_seconds: float
) -> int | None:
    """Return the new lease number, or None if the lease was renewed or taken at the last moment."""
    last_version, idle_seconds, last_polled_at = None, 0.0, 0.0
    while True:
        [(*version, holder_timeout_seconds)] = await asyncio.to_thread(
            connection.execute, "SELECT number, renewals, timeout_seconds FROM lease"
        )
        now = time.monotonic()
        elapsed_seconds = min(now - last_polled_at, _MAX_SECONDS_PER_POLL)
        idle_seconds = idle_seconds + elapsed_seconds if version == last_version else 0
        last_version, last_polled_at = version, now
        if idle_seconds >= holder_timeout_seconds:
            return await asyncio.to_thread(
                _take_lease, connection, holder, timeout_seconds, version
            )
        await asyncio.sleep(_POLL_SECONDS)


def _take_lease(
    connection: PostgresConnection, holder: str, timeout_seconds: float, version: list[int]
) -> int | None:
    while True:
        try:
            connection.execute("SET lock_timeout = '300ms'")
            rows = connection.execute(
                "UPDATE lease SET number = number + 1, holder = ?, timeout_seconds = ? "
                "WHERE number = ? AND renewals = ? RETURNING number",
                [holder, timeout_seconds, *version],
            )
            return int(rows[0][0]) if rows else None
        except LockTimeoutError:
            # The previous holder is suspended or disconnected in the middle of a transaction.
            log.warning("Terminating the database sessions that lock the expired lease")
            connection.execute("""
                SELECT pg_terminate_backend(pid) FROM pg_locks
                WHERE relation = 'lease'::regclass
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    AND mode IN ('RowShareLock', 'RowExclusiveLock')
            """)
