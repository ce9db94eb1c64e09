"""Kills and suspensions of the active coordinator and of its database, with real daemons."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest
import urllib3

import tidemill as tm
from support.command import run_tidemill
from support.daemons import (
    get_process_tree,
    list_attempts,
    read_output_lines,
    suspend_processes,
    wait_until,
)
from tidemill_proto.cluster_pb2 import AttemptStatus


def count_succeeded_attempts(client, run):
    attempts = list_attempts(client, run.job)
    return sum(attempt.state == AttemptStatus.SUCCEEDED for attempt in attempts)


def finish_with_no_retry(client, run):
    run.release_barrier()
    assert run.wait_and_verify()["lines"] == 400
    assert {attempt.number for attempt in list_attempts(client, run.job)} == {1}


def get_http_status(daemons, coordinator, path, **headers):
    url = daemons.get_web_url(coordinator) + path
    return urllib3.request("GET", url, headers=headers, retries=False).status


def test_health_endpoints_tell_active_from_standby(daemons):
    def get_statuses(path):
        # A probe sends the container's address as the host, and no token.
        return [
            get_http_status(daemons, coordinator, path, Host="pod.invalid")
            for coordinator in (daemons.coordinator, daemons.get_standby())
        ]

    assert get_statuses("/health") == [200, 200]
    assert get_statuses("/health/active") == [200, 503]
    assert get_statuses("/api/cluster") == [403, 503]
    assert daemons.get_role(daemons.get_standby()) == "standby"


@pytest.mark.parametrize("stop_method", ["kill", "terminate"])
def test_standby_finishes_the_job_of_a_stopped_coordinator(
    stop_method, daemons, client, blocked_run
):
    wait_until(lambda: count_succeeded_attempts(client, blocked_run))
    stopped = daemons.coordinator

    getattr(stopped, stop_method)()

    assert stopped.wait() == {"kill": -9, "terminate": 0}[stop_method]
    finish_with_no_retry(client, blocked_run)
    assert "Traceback" not in daemons.read_log(stopped)


def test_waiting_client_and_worker_leave_a_suspended_coordinator(daemons, client, blocked_run):
    suspended = daemons.coordinator
    with ThreadPoolExecutor(1) as thread:
        report = thread.submit(blocked_run.job.wait, 60)
        wait_until(lambda: count_succeeded_attempts(client, blocked_run))

        with suspend_processes(get_process_tree(suspended)):
            blocked_run.release_barrier()
            with daemons.connect() as new_client:
                assert blocked_run.job.id in [job.id for job in new_client.jobs()]
            assert report.result().state == "succeeded"

    wait_until(lambda: daemons.get_role(suspended) == "standby")
    finish_with_no_retry(client, blocked_run)
    assert "Traceback" not in daemons.read_log(suspended)


def test_history_and_logs_survive_a_takeover_and_its_reversal(daemons, client, tmp_path):
    def print_line(_, line):
        print("read", line)
        yield line, 1

    (tmp_path / "input.txt").write_text("a\n")
    job = client.submit(tm.Job(mapper=print_line), tmp_path / "input.txt", "store:/history")
    expected = job.result()

    for _ in range(2):
        with suspend_processes(get_process_tree(suspended := daemons.coordinator)):
            daemons.wait_for_active([daemons.get_standby()])
        wait_until(lambda: daemons.get_role(suspended) == "standby")
        assert [line.text for line in job.logs()] == ["read a"]
        assert expected.counters == client.job(job.id).wait().counters
    variables = {"TIDEMILL_CLUSTER": daemons.address}
    assert run_tidemill("fs", "cat", "store:/history/part-00000", **variables).stdout == "a\t1\n"


@pytest.mark.parametrize("renamed_name", ["output", ".output.tidemill"])
def test_coordinator_suspended_during_a_commit_changes_nothing_when_it_wakes(
    renamed_name, daemons, client, tmp_path
):
    # 1. The coordinator passes its lease check, and is suspended just before a rename: of the
    #    output that the job replaces, or of the staging directory at the end of the commit.
    # 2. The standby finishes that commit, and a later job locks the same output.
    # 3. The first coordinator wakes. Both paths exist again, so only the fence stops its rename.
    output = tmp_path / "output"
    (tmp_path / "input.txt").write_text("a\n")

    def submit_job(value):
        def emit_value(_, line):
            while not (tmp_path / f"release-{value}").exists():
                time.sleep(0.02)
            yield line, value

        job = tm.Job(mapper=emit_value)
        return client.submit(job, tmp_path / "input.txt", output.as_uri(), overwrite=True)

    (tmp_path / "release-1").touch()
    (tmp_path / "release-2").touch()
    submit_job(1).result(60)
    suspended = daemons.coordinator
    log_length = len(daemons.read_log(suspended))
    (daemons.directory / "suspend-at").write_text(renamed_name)
    try:
        submit_job(2).result(60)
        assert psutil.Process(suspended.pid).status() == psutil.STATUS_STOPPED
        later_job = submit_job(3)
    finally:
        suspended.send_signal(signal.SIGCONT)

    wait_until(lambda: "a standby again" in daemons.read_log(suspended)[log_length:])
    assert read_output_lines(output) == ["a\t2"]
    (tmp_path / "release-3").touch()
    later_job.result(60)
    assert read_output_lines(output) == ["a\t3"]


def test_open_transaction_of_a_suspended_coordinator_is_terminated(daemons):
    with psycopg.connect(daemons.journal_url) as connection:
        connection.execute("SELECT 1 FROM tidemill.lease FOR KEY SHARE")
        connection.execute("UPDATE tidemill.lease SET renewals = renewals")

        with suspend_processes(get_process_tree(daemons.coordinator)):
            daemons.wait_for_active([daemons.get_standby()])

        with pytest.raises(psycopg.OperationalError):
            connection.commit()


@pytest.mark.parametrize(("start_outage", "end_outage"), [("stop", "start"), ("suspend", "resume")])
def test_database_outage_pauses_jobs_and_loses_none(
    start_outage, end_outage, postgres, daemons, client, blocked_run, monkeypatch
):
    getattr(postgres, start_outage)()
    try:
        blocked_run.release_barrier()
        wait_until(lambda: daemons.get_role(daemons.coordinator) == "paused")
        assert get_http_status(daemons, daemons.coordinator, "/health/active") == 503
        with pytest.raises(TimeoutError):
            blocked_run.job.wait(timeout=0.5)
        monkeypatch.setattr("tidemill.connection.CONNECT_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(tm.ClusterUnreachable, match="only while its database is up"):
            daemons.connect()
        standby = daemons.get_standby()
        standby.terminate()
        assert standby.wait(30) == 0
    finally:
        getattr(postgres, end_outage)()

    finish_with_no_retry(client, blocked_run)
    for path in daemons.directory.glob("*.log"):
        assert postgres.password not in path.read_text()
        assert "Traceback" not in path.read_text()


def test_standby_with_unmounted_store_does_not_take_over(daemons):
    active, standby = daemons.coordinator, daemons.get_standby()
    # Coordinators that start together may each write one.
    id_files = list(daemons.directory.glob("state/store/.tidemill/id-*"))
    for id_file in id_files:
        id_file.unlink()
    try:
        active.terminate()
        assert (active.wait(30), standby.wait(30)) == (0, 2)
    finally:
        for id_file in id_files:
            id_file.touch()

    assert "is not the store of this cluster" in daemons.read_log(standby)


def test_replacing_the_token_revokes_the_old_one(daemons):
    old_token = daemons.token
    assert run_tidemill("token", "--journal", daemons.journal_url).stdout.strip() == old_token

    result = run_tidemill("token", "--replace", TIDEMILL_JOURNAL=daemons.journal_url)

    daemons.token = result.stdout.strip()
    assert daemons.workers[-1].wait(60) == 3
    daemons.start_worker()
    daemons.wait_for_workers()
    with pytest.raises(tm.ClusterUnreachable, match="token"):
        tm.connect(daemons.address, token=old_token)
