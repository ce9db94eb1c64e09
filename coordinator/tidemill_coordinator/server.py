"""The coordinator server: starts and stops its components."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tidemill_coordinator import state_directory
from tidemill_coordinator.commit_runner import CommitRunner
from tidemill_coordinator.job_tracker import JobTracker
from tidemill_coordinator.journal.database import Journal
from tidemill_coordinator.journal.sqlite import SqliteDatabase
from tidemill_coordinator.services.jobs_api import JobsApi
from tidemill_coordinator.services.jobs_service import JobsService
from tidemill_coordinator.services.workers_service import WorkersService
from tidemill_coordinator.store import Store
from tidemill_coordinator.store.memos import read_memo_limit
from tidemill_coordinator.web import WebOptions, WebService
from tidemill_core.errors import UsageError
from tidemill_proto import credentials
from tidemill_proto.channels import ListenError, is_unix_address, make_server
from tidemill_proto.cluster_pb2_grpc import (
    add_JobsServicer_to_server,
    add_WorkersServicer_to_server,
)

if TYPE_CHECKING:
    from tidemill_coordinator.journal.lease import Lease

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CoordinatorOptions:
    state: Path
    # HOST:PORT or unix:PATH.
    listen: str = credentials.DEFAULT_ADDRESS
    web: WebOptions = field(default_factory=WebOptions)
    # A directory or URL. The default is a subdirectory of `state`.
    store: str | None = None
    # False disables fsync, for an embedded cluster that ends with its client.
    durable: bool = True
    # The size limit of the memos of all incremental jobs.
    max_memo_bytes: int = field(default_factory=read_memo_limit)


@contextmanager
def translate_start_errors() -> Iterator[None]:
    try:
        yield
    except (credentials.CredentialError, ListenError) as error:
        raise UsageError(str(error)) from None


class CoordinatorBase(ABC):
    """The parts of start-up that do not depend on the journal's back end."""

    address: str
    token: str
    jobs: JobsApi
    store: Store

    def __init__(self, options: CoordinatorOptions) -> None:
        self.options = options
        self.address = options.listen
        self.web = WebService(options.web)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as cleanup:
            with translate_start_errors():
                await self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._cleanup.aclose()

    @abstractmethod
    async def _start(self, cleanup: AsyncExitStack) -> None: ...

    def _open_store(self) -> Store:
        default_location = self.options.state / state_directory.STORE_DIRECTORY_NAME
        return Store(
            self.options.store or default_location,
            not self.options.durable,
            self.options.max_memo_bytes,
        )

    async def _start_web(self, cleanup: AsyncExitStack) -> None:
        cleanup.push_async_callback(self.web.stop)
        await self.web.start()

    async def _start_services(
        self,
        cleanup: AsyncExitStack,
        journal: Journal,
        store: Store,
        token: credentials.Token,
        identity: credentials.TlsIdentity | None,
        lease: Lease | None = None,
    ) -> None:
        """Recover the jobs in `journal`, and serve RPCs. They wait while `lease` is not valid."""
        self.store, self.token = store, token.encode()
        commit_runner = CommitRunner(store)
        cleanup.callback(commit_runner.close)
        if lease:
            # Fails the storage threads that wait for the lease, once no RPC can report that error.
            cleanup.callback(lease.stop_renewing)
        # The server stops after the tracker, so that closing its streams loses no worker.
        server_cleanup = await cleanup.enter_async_context(AsyncExitStack())
        tracker = JobTracker(journal, commit_runner)
        cleanup.push_async_callback(tracker.stop)
        await tracker.start()

        server, self.address = make_server(
            self.address, token, identity, lease.wait_until_valid if lease else None
        )
        server_cleanup.push_async_callback(server.stop, None)
        if lease:
            server_cleanup.callback(lease.end)
        self.jobs = JobsApi(tracker)
        add_JobsServicer_to_server(JobsService(self.jobs), server)
        add_WorkersServicer_to_server(WorkersService(tracker), server)
        store.add_to_server(server)
        self.web.add_to_server(server)
        await server.start()
        has_lease = lease.is_valid if lease else lambda: True
        cleanup.enter_context(self.web.serve_cluster(token, self.jobs, store, has_lease))

    def _write_discovery_file(self, cleanup: AsyncExitStack) -> None:
        try:
            credentials.write_discovery_file(self.address, self.options.state)
        except OSError as error:
            # A service account may have no home directory.
            log.warning("Clients on this machine will need the token too: %s", error)
        else:
            cleanup.callback(credentials.remove_discovery_file, self.address)


class Coordinator(CoordinatorBase):
    """Serves inside an `async with` block. Unfinished jobs resume at the next start."""

    async def _start(self, cleanup: AsyncExitStack) -> None:
        state, is_local = self.options.state, is_unix_address(self.address)
        cleanup.enter_context(state_directory.lock_directory(state))
        state_directory.check_no_shared_journal(state)
        path = state / state_directory.JOURNAL_FILE_NAME
        journal = Journal(SqliteDatabase(path, is_durable=self.options.durable))
        cleanup.callback(journal.close)
        store = self._open_store()
        if is_local:
            token, identity = credentials.Token.generate(), None
        else:
            keys = credentials.ClusterKeys.read_or_create(state)
            token, identity = keys.token, keys.identity
        await self._start_services(cleanup, journal, store, token, identity)
        await self._start_web(cleanup)
        if not is_local:
            self._write_discovery_file(cleanup)
