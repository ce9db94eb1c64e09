"""Crashes, suspensions and membership changes of daemons, during map and reduce."""

import shutil
import signal
import subprocess
import time

import pytest

from support.daemons import get_process_tree, is_alive, list_attempts, suspend_processes, wait_until
from support.requirements import require_dependency
from support.short_timeouts import HEARTBEAT_TIMEOUT_SECONDS
from tidemill_proto.cluster_pb2 import AttemptStatus

PAUSE_SECONDS = HEARTBEAT_TIMEOUT_SECONDS + 1


def get_retried_attempts(client, runs):
    return [
        attempt for run in runs for attempt in list_attempts(client, run.job) if attempt.number > 1
    ]


@pytest.mark.parametrize("stop_method", ["kill", "interrupt", "terminate twice"])
def test_worker_exit_preserves_results_and_cleans_up(
    stop_method, daemons, client, workers, blocked_runs, verify_runs
):
    stopped_worker = workers[0]
    pids = [process.pid for process in get_process_tree(stopped_worker)]
    assert list(daemons.get_scratch_directory(stopped_worker).rglob("map-*"))

    if stop_method == "terminate twice":
        stopped_worker.terminate()
        wait_until(lambda: "it is draining" in [worker.set_aside for worker in client.workers()])
        stopped_worker.terminate()
    else:
        stopped_worker.send_signal(signal.SIGKILL if stop_method == "kill" else signal.SIGINT)

    assert stopped_worker.wait(30) == (-9 if stop_method == "kill" else 0)
    wait_until(lambda: len(client.workers()) == 1)
    wait_until(lambda: not any(map(is_alive, pids)))
    assert list(daemons.get_scratch_directory(stopped_worker).iterdir()) == []
    verify_runs(*blocked_runs)
    assert "Traceback" not in daemons.read_log(stopped_worker)


def test_interrupted_workers_do_not_count_as_crashes(daemons, start_run):
    daemons.start_worker()
    daemons.wait_for_workers()
    run = start_run("map", split_size="1MB")

    def find_blocked_worker():
        for worker in daemons.get_live_workers():
            if run.get_blocked_tasks() & {process.pid for process in get_process_tree(worker)}:
                return worker
        return None

    for _ in range(2):
        worker = wait_until(find_blocked_worker)
        worker.send_signal(signal.SIGINT)
        assert worker.wait(30) == 0

    run.release_barrier()
    assert run.wait_and_verify()["lines"] == 400


def test_drained_worker_repeats_no_task(daemons, client, workers, start_run, expected_counters):
    # More reducers than slots, so that some start after the worker has left.
    run = start_run("reduce", reducers=12)
    run.wait_for_worker_task(workers[0])
    assert list(daemons.get_scratch_directory(workers[0]).rglob("map-*"))

    workers[0].terminate()
    scratch = daemons.get_scratch_directory(workers[1])
    map_count = run.job.status().stages[0].tasks
    wait_until(lambda: len(list(scratch.rglob("map-*"))) == map_count)
    assert workers[0].poll() is None
    run.release_barrier()

    assert run.wait_and_verify()["words"] == expected_counters["words"]
    assert workers[0].wait(30) == 0
    assert get_retried_attempts(client, [run]) == []
    assert "Traceback" not in daemons.read_log(workers[0])


def test_drain_ends_at_timeout(daemons, start_run):
    run = start_run("reduce", reducers=6)
    worker = daemons.start_worker(["sh", "-c", 'exec "$@" --drain-timeout 1', "sh"])
    run.wait_for_worker_task(worker)

    worker.terminate()

    assert worker.wait(30) == 0
    run.release_barrier()
    run.wait_and_verify()


def test_suspended_worker_is_removed_and_late_results_ignored(
    daemons, client, workers, blocked_runs, verify_runs
):
    with suspend_processes(get_process_tree(workers[0])):
        # The other worker's tasks hold the GIL throughout, and it must not time out.
        [remaining_worker] = wait_until(lambda: len(listed := client.workers()) < 2 and listed)
        verify_runs(*blocked_runs)

    wait_until(lambda: len(client.workers()) == 2)
    wait_until(lambda: not list(daemons.get_scratch_directory(workers[0]).glob("*/job-*")))
    verify_runs(*blocked_runs)
    for run in blocked_runs:
        lost = [
            attempt
            for attempt in list_attempts(client, run.job)
            if attempt.state == AttemptStatus.LOST
        ]
        assert lost
        assert remaining_worker.id not in {attempt.worker_id for attempt in lost}
        assert {path.name for path in run.output.parent.iterdir()} == {
            "barrier",
            "input.txt",
            "output",
        }


def test_suspended_coordinator_keeps_workers(daemons, client, blocked_runs, verify_runs):
    with suspend_processes(get_process_tree(daemons.coordinator)):
        time.sleep(PAUSE_SECONDS)

    verify_runs(*blocked_runs)
    assert get_retried_attempts(client, blocked_runs) == []


@pytest.mark.parametrize("tasks_finish_during_outage", [False, True])
def test_coordinator_restart_reruns_no_task(
    tasks_finish_during_outage, daemons, client, blocked_runs, verify_runs
):
    def list_map_outputs():
        paths = daemons.directory.glob(f"scratch-*/*/job-{blocked_runs[1].job.id}/map-*")
        return {path for path in paths if path.stat().st_size}

    daemons.coordinator.kill()
    if tasks_finish_during_outage:
        initial_outputs = list_map_outputs()
        for run in blocked_runs:
            run.release_barrier()
        wait_until(lambda: list_map_outputs() - initial_outputs)
    daemons.restart_coordinator()

    verify_runs(*blocked_runs)
    assert get_retried_attempts(client, blocked_runs) == []


def test_jobs_survive_full_cluster_restart(daemons, workers, blocked_runs, verify_runs):
    for daemon in (daemons.coordinator, *workers):
        daemon.kill()
        daemon.wait()
    daemons.restart_coordinator()
    daemons.start_worker()

    verify_runs(*blocked_runs)


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_worker_added_during_job_receives_tasks(phase, daemons, start_run):
    run = start_run(phase, reducers=6, split_size=1000)
    wait_until(lambda: len(run.get_blocked_tasks()) == 4)

    run.wait_for_worker_task(daemons.start_worker())

    run.release_barrier()
    assert run.wait_and_verify()["lines"] == 400


def make_full_disk_launcher(scratch):
    """Return a command prefix that mounts a full tmpfs on `scratch` in a mount namespace."""
    require_dependency(
        shutil.which("unshare") and subprocess.run(["unshare", "-rm", "true"]).returncode == 0,
        "mount namespaces",
    )
    scratch.mkdir()
    script = 'mount -t tmpfs -o size=4k tmpfs "$0" && echo > "$0/filler" && exec "$@"'
    return ["unshare", "-rm", "sh", "-c", script, str(scratch)]


@pytest.mark.parametrize("fault", ["failing tasks", "full disk"])
def test_unhealthy_worker_is_excluded(fault, daemons, client, start_run, verify_runs):
    healthy = {worker.id for worker in client.workers()}
    if fault == "full disk":
        daemons.start_worker(
            make_full_disk_launcher(daemons.directory / f"scratch-{len(daemons.workers)}")
        )
    else:
        daemons.start_worker(["env", "FAULTY_WORKER=1"])
    daemons.wait_for_workers()

    def run_job_and_get_excluded():
        verify_runs(start_run("none"))
        return {worker.id for worker in client.workers() if worker.set_aside}

    [excluded_id] = wait_until(run_job_and_get_excluded)
    assert excluded_id not in healthy
