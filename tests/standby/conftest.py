import sys
from pathlib import Path

import pytest
from benchmarks.standby_cluster import StandbyCluster

from support.barriers import BlockedJobRun
from support.postgres import run_postgres_server

SUSPENDER = Path(__file__).with_name("suspend_before_rename.py")


@pytest.fixture(scope="package")
def postgres():
    with run_postgres_server() as server:
        yield server


@pytest.fixture(scope="module")
def shared_daemons(postgres, tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemons")
    with StandbyCluster(
        postgres.create_database(),
        1,
        ["--slots", "4"],
        directory,
        ["--lease-timeout", "1.5"],
        coordinator_launcher=[sys.executable, SUSPENDER, str(directory / "suspend-at")],
    ) as daemons:
        yield daemons


@pytest.fixture
def daemons(shared_daemons):
    """An active coordinator, a standby and a worker, restored after earlier tests' faults."""
    shared_daemons.replace_exited_coordinators()
    shared_daemons.wait_for_active()
    shared_daemons.wait_for_workers()
    return shared_daemons


@pytest.fixture
def client(daemons):
    with daemons.connect() as connected:
        yield connected


@pytest.fixture
def blocked_run(daemons, client, tmp_path):
    """A job with some finished map tasks and some running ones."""
    run = BlockedJobRun(client, tmp_path, "map")
    run.wait_for_worker_task(daemons.workers[0])
    yield run
    run.release_barrier()
