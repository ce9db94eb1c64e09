"""The commands that deploy a cluster: `coordinator`, `worker`, `token` and `migrate`."""

import gc
import os
import signal
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tidemill.cli.options import ClusterOption, MemoryOption, SlotsOption, format_examples
from tidemill.text_format import escape_control_characters
from tidemill.validation import parse_slot_memory, validate_address, validate_slots
from tidemill_core.errors import ClusterUnreachable, UsageError

if TYPE_CHECKING:
    from tidemill_coordinator.server import CoordinatorBase, CoordinatorOptions

DEFAULT_WEB_ADDRESS = "127.0.0.1:7080"
DEFAULT_LEASE_TIMEOUT_SECONDS = 4.0
DEFAULT_DRAIN_TIMEOUT_SECONDS = 60
# A large job keeps many objects alive, which the default would scan again and again.
COORDINATOR_GC_THRESHOLD = 50_000

_STATE = typer.Option(metavar="DIR", help="The directory for the coordinator's keys and journal.")
_JOURNAL = typer.Option(
    metavar="URL",
    envvar="TIDEMILL_JOURNAL",
    help="The postgresql:// URL of a journal that standby coordinators share.",
)
StateOption = Annotated[Path, _STATE]
JournalOption = Annotated[str | None, _JOURNAL]
StoreOption = Annotated[
    str | None,
    typer.Option(metavar="DIR_OR_URL", help="The root of store: paths. Default: STATE/store."),
]


def register_commands(app: typer.Typer) -> None:
    app.command(
        "coordinator",
        epilog=format_examples("tidemill coordinator --state ~/cluster --listen 0.0.0.0:7070"),
    )(run_coordinator)
    app.command(
        "worker", epilog=format_examples("tidemill worker --cluster head:7070 --scratch /data")
    )(run_worker)
    app.command(
        "token", epilog=format_examples("export TIDEMILL_TOKEN=$(tidemill token --state ~/cluster)")
    )(print_token)
    app.command(
        "migrate",
        epilog=format_examples("tidemill migrate --state ~/cluster --journal postgresql://db/jobs"),
    )(migrate_state)


def run_coordinator(
    state: StateOption,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The RPC address. Default: 127.0.0.1:7070."),
    ] = None,
    web: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The web UI's address. Default: 127.0.0.1:7080."),
    ] = None,
    web_certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM certificate, to serve HTTPS.")
    ] = None,
    web_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")
    ] = None,
    store: StoreOption = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write the token to this file.")
    ] = None,
    journal: JournalOption = None,
    lease_timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="With --journal, how long this coordinator may hang before a standby takes over.",
        ),
    ] = DEFAULT_LEASE_TIMEOUT_SECONDS,
) -> None:
    """Run the daemon that accepts jobs and schedules their tasks."""
    import asyncio

    from tidemill_coordinator.server import CoordinatorOptions
    from tidemill_coordinator.web import WebOptions
    from tidemill_proto.credentials import DEFAULT_ADDRESS

    if not 1 <= lease_timeout <= 3600:
        raise UsageError(f"--lease-timeout must be from 1 to 3600 seconds, not {lease_timeout:g}.")
    _configure_logging()
    web_options = WebOptions(
        address=web or DEFAULT_WEB_ADDRESS,
        allow_port_fallback=web is None,
        certificate=web_certificate,
        key=web_key,
    )
    options = CoordinatorOptions(
        state=state, listen=listen or DEFAULT_ADDRESS, web=web_options, store=store
    )
    gc.freeze()
    gc.set_threshold(COORDINATOR_GC_THRESHOLD)
    asyncio.run(
        _run_until_signal(
            _serve_with_standbys(options, journal, lease_timeout, token_file)
            if journal
            else _serve_alone(options, token_file)
        )
    )


async def _run_until_signal(serve: Coroutine[None, None, None]) -> None:
    import asyncio

    task = asyncio.create_task(serve)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # A second signal must not interrupt the cleanup.
        asyncio.get_running_loop().add_signal_handler(
            signal_number, lambda: task.cancelling() or task.cancel()
        )
    with suppress(asyncio.CancelledError):
        await task


async def _serve_alone(options: CoordinatorOptions, token_file: Path | None) -> None:
    import asyncio

    from tidemill_coordinator.server import Coordinator

    async with Coordinator(options) as server:
        _announce_coordinator(server, token_file)
        await asyncio.Future()


async def _serve_with_standbys(
    options: CoordinatorOptions, journal_url: str, lease_seconds: float, token_file: Path | None
) -> None:
    from tidemill_coordinator.standby.election import StandbyCoordinator

    async with StandbyCoordinator(options, journal_url, lease_seconds) as server:
        _announce_coordinator(server, token_file, "Standby on")
        await server.serve(lambda: _announce_coordinator(server, token_file))


def _announce_coordinator(
    server: CoordinatorBase, token_file: Path | None, prefix: str = "Listening on"
) -> None:
    from tidemill_proto.credentials import write_private_file

    if token_file:
        try:
            write_private_file(token_file, server.token)
        except OSError as error:
            raise UsageError(f"Cannot write {token_file}: {error.strerror}.") from None
    print(f"{prefix} {server.address}", flush=True)
    print(f"Web pages on {server.web.url}: open them with `tidemill ui`", flush=True)


def run_worker(
    cluster: ClusterOption = None,
    slots: SlotsOption = None,
    memory: MemoryOption = None,
    scratch: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A local disk for map output and spills."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="The shuffle address. Default: a free port on the interface to the coordinator.",
        ),
    ] = None,
    advertise: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="The host name that other workers connect to."),
    ] = None,
    host_alias: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="The name of an HDFS DataNode on this worker's host."),
    ] = None,
    memory_monitor: Annotated[
        bool,
        typer.Option(
            "--memory-monitor",
            help="Kill the largest task before the container reaches its memory limit.",
        ),
    ] = False,
    drain_timeout: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=10**6,
            help="After SIGTERM, the time to finish tasks and hand over map output.",
        ),
    ] = DEFAULT_DRAIN_TIMEOUT_SECONDS,
) -> None:
    """Run the daemon that executes tasks. It reads the token from $TIDEMILL_TOKEN."""
    from tidemill_proto.credentials import DEFAULT_ADDRESS, CredentialError
    from tidemill_worker.main import serve_worker, wait_for_token
    from tidemill_worker.options import WorkerOptions

    address = validate_address(cluster or os.environ.get("TIDEMILL_CLUSTER") or DEFAULT_ADDRESS)
    slots, memory_bytes = validate_slots(slots), parse_slot_memory(memory)
    _configure_logging()
    try:
        serve_worker(
            WorkerOptions(
                cluster=address,
                token=wait_for_token(address),
                slots=slots,
                memory_bytes=memory_bytes,
                scratch=scratch,
                listen=listen,
                advertise=advertise,
                host_aliases=tuple(host_alias or ()),
                monitors_memory=memory_monitor,
                drain_timeout_seconds=drain_timeout,
            )
        )
    except CredentialError as error:
        raise ClusterUnreachable(str(error)) from None


def print_token(
    state: Annotated[Path | None, _STATE] = None,
    journal: JournalOption = None,
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Rotate the token. Without --journal, stop the coordinator first."
        ),
    ] = False,
) -> None:
    """Print the token that authenticates workers and clients."""
    from tidemill_coordinator import state_directory

    if journal:
        from tidemill_coordinator.standby import shared_state

        if state:
            state_directory.check_no_local_journal(state)
        print((shared_state.replace_token if replace else shared_state.read_token)(journal))
    elif state:
        print((state_directory.replace_token if replace else state_directory.read_token)(state))
    else:
        raise UsageError("Pass the coordinator's --state directory, or its --journal URL.")


def migrate_state(
    state: StateOption, journal: Annotated[str, _JOURNAL], store: StoreOption = None
) -> None:
    """Move a stopped coordinator's jobs, history and keys from SQLite to PostgreSQL."""
    from tidemill_coordinator.standby.migration import BACKUP_FILE_NAME, migrate_journal

    job_count = migrate_journal(state, journal, store)
    print(f"Moved the keys and {job_count:,} job{'' if job_count == 1 else 's'} to PostgreSQL.")
    print("Start each coordinator with --journal, and with the store that this one had as --store.")
    print(f"The SQLite journal is kept as {state / BACKUP_FILE_NAME}.")


def _configure_logging() -> None:
    import logging

    class EscapingFormatter(logging.Formatter):
        def formatMessage(self, record: logging.LogRecord) -> str:
            # Prevents log injection through a job's name or error message.
            return escape_control_characters(super().formatMessage(record))

    handler = logging.StreamHandler()
    handler.setFormatter(
        EscapingFormatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
