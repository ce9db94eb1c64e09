import sys

import pytest

from support import short_timeouts
from support.barriers import BlockedJobRun
from support.daemons import DaemonCluster


@pytest.fixture(scope="package")
def shared_daemons(tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemons")
    launcher = [sys.executable, "-P", short_timeouts.__file__]
    with DaemonCluster(2, ["--slots", "2"], directory, coordinator_launcher=launcher) as daemons:
        yield daemons


@pytest.fixture
def daemons(shared_daemons):
    """A coordinator and two workers with two slots each, restored after earlier tests' faults."""
    if shared_daemons.coordinator.poll() is not None:
        shared_daemons.restart_coordinator()
    live = shared_daemons.get_live_workers()
    for _ in range(2 - len(live)):
        shared_daemons.start_worker()
    for worker in live[2:]:
        worker.terminate()
        worker.wait()
    shared_daemons.wait_for_workers()
    return shared_daemons


@pytest.fixture
def workers(daemons):
    return daemons.get_live_workers()


@pytest.fixture
def client(daemons):
    with daemons.connect() as connected:
        yield connected


@pytest.fixture
def start_run(client, tmp_path):
    runs = []

    def submit_job(phase, **options):
        runs.append(BlockedJobRun(client, tmp_path / str(len(runs)), phase, **options))
        return runs[-1]

    yield submit_job
    for run in runs:
        run.release_barrier()


@pytest.fixture(scope="package")
def expected_counters(shared_daemons, tmp_path_factory):
    with shared_daemons.connect() as client:
        run = BlockedJobRun(client, tmp_path_factory.mktemp("fault-free"), "none")
        run.release_barrier()
        counters = run.wait_and_verify()
    assert counters["lines"] == 400
    return counters


@pytest.fixture
def blocked_runs(expected_counters, start_run, workers):
    """Two jobs: each worker has a blocked reduce task of one and map task of the other."""
    runs = []
    for phase in ("reduce", "map"):
        runs.append(start_run(phase))
        for worker in workers:
            runs[-1].wait_for_worker_task(worker)
    return runs


@pytest.fixture
def verify_runs(expected_counters):
    def release_and_verify(*runs):
        for run in runs:
            run.release_barrier()
        assert [run.wait_and_verify() for run in runs] == [expected_counters] * len(runs)

    return release_and_verify
