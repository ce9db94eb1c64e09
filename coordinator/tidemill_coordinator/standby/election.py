"""A coordinator that alternates between standby and active, as it gains and loses the lease.

A standby does not listen for RPCs, so workers, clients and TCP proxies cannot mistake it for the
active coordinator. A takeover starts the same services as a restart does.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from typing import NoReturn

from tidemill_coordinator import state_directory
from tidemill_coordinator.journal.database import Journal, JournalUnavailableError
from tidemill_coordinator.journal.lease import Lease, acquire_lease
from tidemill_coordinator.journal.postgres import PostgresDatabase, initialize_database
from tidemill_coordinator.journal.postgres_connection import PostgresConnection
from tidemill_coordinator.server import CoordinatorBase, CoordinatorOptions, translate_start_errors
from tidemill_coordinator.standby import shared_state
from tidemill_coordinator.standby.root_links import replace_root_link
from tidemill_coordinator.store import Store
from tidemill_core.errors import UsageError
from tidemill_core.retry import RetryPolicy, call_with_retry_async
from tidemill_core.storage.fencing import WriteFence, set_write_fence
from tidemill_proto.channels import reserve_address
from tidemill_proto.credentials import ClusterKeys

_START_POLICY = RetryPolicy(retry_on=JournalUnavailableError, max_delay_seconds=1)

log = logging.getLogger(__name__)


class StandbyCoordinator(CoordinatorBase):
    """Entering it validates the configuration. `serve` then takes part in the election."""

    def __init__(self, options: CoordinatorOptions, journal_url: str, lease_seconds: float) -> None:
        super().__init__(options)
        self._journal_url = journal_url
        self._lease_seconds = lease_seconds

    async def _start(self, cleanup: AsyncExitStack) -> None:
        state = self.options.state
        connection = PostgresConnection(self._journal_url)
        cleanup.enter_context(state_directory.lock_directory(state))
        state_directory.check_no_local_journal(state)
        self._reservation, self.address = reserve_address(self.options.listen)
        cleanup.callback(lambda: self._reservation.close())
        await self._start_web(cleanup)
        store = await asyncio.to_thread(self._open_store)

        def log_first_failure(error: JournalUnavailableError, failure_count: int) -> None:
            if failure_count == 1:
                log.warning("%s Waiting for it.", error)

        with closing(connection):
            await call_with_retry_async(
                lambda: asyncio.to_thread(self._join_cluster, connection, store),
                _START_POLICY,
                log_first_failure,
            )
        self._write_discovery_file(cleanup)

    def _join_cluster(self, connection: PostgresConnection, store: Store) -> None:
        was_ready = connection.is_server_ready()
        try:
            initialize_database(connection)
        except JournalUnavailableError as error:
            # Waiting cannot correct a wrong password, database name or privilege.
            if was_ready and connection.is_server_ready():
                raise UsageError(f"{error} Check --journal.") from None
            raise
        shared_state.check_same_store(connection, store)
        self._load_keys(connection)
        state_directory.mark_shared_journal(self.options.state)

    def _load_keys(self, connection: PostgresConnection) -> ClusterKeys:
        keys = shared_state.load_keys(connection, self.options.state)
        # For `tidemill token --state`, and for the clients of this account.
        keys.write(self.options.state)
        self.token = keys.token.encode()
        return keys

    async def serve(self, on_active: Callable[[], object]) -> NoReturn:
        """Run until cancelled, and call `on_active` after each takeover."""
        while True:
            lease = await acquire_lease(self._journal_url, self._lease_seconds)
            with translate_start_errors():
                self._reservation.close()
                await self._serve_with_lease(lease, on_active)
                self._reservation, _ = reserve_address(self.address)

    async def _serve_with_lease(self, lease: Lease, on_active: Callable[[], object]) -> None:
        try:
            async with AsyncExitStack() as cleanup:
                await self._take_over(cleanup, lease)
                log.info("This coordinator is active, with lease %d", lease.number)
                on_active()
                await lease.ended.wait()
            log.warning("Lease %d is lost. This coordinator is a standby again", lease.number)
        except JournalUnavailableError as error:
            log.warning("The takeover with lease %d failed: %s", lease.number, error)

    async def _take_over(self, cleanup: AsyncExitStack, lease: Lease) -> None:
        cleanup.callback(lease.release)
        set_write_fence(WriteFence(lease.block_until_valid, ""))
        # Start-up can block in a storage write, which only `stop_renewing` interrupts.
        start = asyncio.create_task(self._start_with_lease(cleanup, lease))
        ended = asyncio.create_task(lease.ended.wait())
        try:
            await asyncio.wait([start, ended], return_when=asyncio.FIRST_COMPLETED)
            if not start.done():
                raise JournalUnavailableError("Another coordinator has taken over.")
            start.result()
        finally:
            for task in (start, ended):
                task.cancel()
            await asyncio.gather(start, ended, return_exceptions=True)

    async def _start_with_lease(self, cleanup: AsyncExitStack, lease: Lease) -> None:
        with closing(PostgresConnection(self._journal_url)) as connection:
            keys = await asyncio.to_thread(self._load_keys, connection)
            store = await asyncio.to_thread(self._open_store)
            # A shared file system may have been unmounted since start-up.
            await asyncio.to_thread(shared_state.check_same_store, connection, store)
        root_link = await asyncio.to_thread(replace_root_link, lease, store)
        set_write_fence(WriteFence(lease.block_until_valid, root_link))
        journal = Journal(PostgresDatabase(self._journal_url, lease))
        cleanup.callback(journal.close)
        await self._start_services(cleanup, journal, store, keys.token, keys.identity, lease)
