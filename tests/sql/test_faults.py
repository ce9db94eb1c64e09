"""Writes to a table on real daemons, with retries, speculative attempts, kills and passwords."""

import os
import signal
import time
from pathlib import Path

import psycopg
import pytest

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster, list_attempts, wait_until
from tidemill_core.formats.external import ExternalWriter
from tidemill_proto.cluster_pb2 import AttemptStatus

NUMBERS = list(range(40))


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    with DaemonCluster(2, ["--slots", "2"], tmp_path_factory.mktemp("daemons")) as started:
        yield started


@pytest.fixture
def client(daemons):
    with daemons.connect() as connected:
        yield connected


def make_faulty_job(url, directory, **faults_by_step):
    """Return a job that writes NUMBERS. The first attempt to finish a step then has its fault."""

    def inject_fault(step):
        if step not in faults_by_step:
            return
        try:
            Path(directory, step).touch(exist_ok=False)
        except FileExistsError:
            return
        if faults_by_step[step] == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        while not Path(directory, "release").exists():
            time.sleep(0.02)

    class FaultyWriter(ExternalWriter):
        def __init__(self, writer):
            self._writer = writer

        def put(self, batch):
            self._writer.put(batch)

        def close(self):
            self._writer.close()
            self.result = self._writer.result
            inject_fault("stage")

    class FaultySql(tm.Sql):
        def prepare(self, *arguments):
            super().prepare(*arguments)
            inject_fault("prepare")

        def open_task_writer(self, task):
            return FaultyWriter(super().open_task_writer(task))

        def publish(self, *arguments):
            super().publish(*arguments)
            inject_fault("publish")

        def clean_up(self, *arguments):
            is_published = super().clean_up(*arguments)
            inject_fault("cleanup")
            return is_published

    return tm.from_items(NUMBERS, partitions=4).write(format=FaultySql(url, table="numbers"))


def check_written_once(database):
    assert database.execute("SELECT value FROM numbers ORDER BY 1") == [(n,) for n in NUMBERS]
    assert database.list_tables() == ["numbers"]


def test_crash_after_each_step_has_committed(database, client, tmp_path):
    faults = dict.fromkeys(["prepare", "stage", "publish", "cleanup"], "crash")

    report = client.run(make_faulty_job(database.url, tmp_path, **faults), mode="append")

    assert [stage.retries for stage in report.stages] == [1, 1, 1, 1]
    check_written_once(database)


def test_speculative_attempt_stages_the_same_rows_again(database, client, tmp_path):
    job = client.submit(make_faulty_job(database.url, tmp_path, stage="block"))

    job.result()

    attempts = list_attempts(client, job)
    assert any(each.backup and each.state == AttemptStatus.SUCCEEDED for each in attempts)
    check_written_once(database)


def test_killed_job_leaves_no_table(database, client, tmp_path):
    job = client.submit(make_faulty_job(database.url, tmp_path, stage="block"), backups=False)
    wait_until((tmp_path / "stage").exists)

    assert job.kill().state == "killed"
    assert database.list_tables() == []


def test_job_that_is_killed_after_publishing_succeeds(database, client, tmp_path):
    job = client.submit(make_faulty_job(database.url, tmp_path, publish="block"))
    wait_until((tmp_path / "publish").exists)

    assert job.kill().state == "succeeded"
    check_written_once(database)


def test_kill_rolls_back_a_publish_that_waits_for_a_lock(postgres, client):
    postgres.create_table("numbers", "value integer", [(-1,)])
    with psycopg.connect(postgres.url) as other:
        other.execute("LOCK TABLE numbers")
        pipeline = tm.from_items(NUMBERS).write(format=postgres.make_format("numbers"))
        job = client.submit(pipeline, mode="overwrite")
        wait_until(lambda: postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))

        report = job.kill()

    assert (report.state, report.notes) == ("killed", [])
    assert postgres.execute("SELECT value FROM numbers") == [(-1,)]
    assert postgres.list_tables() == ["numbers"]


def test_coordinator_workers_and_server_die_during_publish(
    postgres, postgres_server, daemons, client, tmp_path
):
    job = client.submit(make_faulty_job(postgres.url, tmp_path, publish="block"), mode="append")
    wait_until((tmp_path / "publish").exists)

    for daemon in (daemons.coordinator, *daemons.get_live_workers()):
        daemon.kill()
        daemon.wait()
    postgres_server.stop()
    daemons.restart_coordinator()
    postgres_server.start()
    for _ in range(2):
        daemons.start_worker()

    job.result()
    with psycopg.connect(postgres.url) as connection:
        check_written_once(type(postgres)(postgres.url, connection))


def test_closing_an_embedded_cluster_drops_the_staging_tables(sqlite, tmp_path):
    with tm.connect(slots=1) as cluster:
        cluster.submit(make_faulty_job(sqlite.url, tmp_path, stage="block"))
        wait_until((tmp_path / "stage").exists)

    assert sqlite.list_tables() == []


def test_password_of_an_ended_job_is_nowhere(postgres, postgres_server, daemons, client, tmp_path):
    postgres.create_table("numbers", "n integer", [(1,)])
    (tmp_path / "job.py").write_text(
        "import tidemill as tm\n"
        "def fail(key, row, context):\n"
        "    print(context.conf['url'])\n"
        f"    raise ValueError({postgres.url!r})\n"
        f"job = tm.Job(mapper=fail, input=tm.Sql({postgres.url!r}, table='numbers'),\n"
        f"    output=tm.Sql({postgres.url!r}, table='copy'))\n"
    )
    variables = {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
    commands = [["run", "job.py", "-D", f"url={postgres.url}"], ["status", "--json"], ["replay"]]

    run, status, replay = (run_tidemill(*each, cwd=tmp_path, **variables) for each in commands)

    masked_url = postgres.url.replace(postgres_server.password, "***")
    assert f"ValueError: {masked_url}" in run.stderr
    assert masked_url in status.stdout
    assert "cannot be replayed" in replay.stderr
    job = client.job()
    assert {line.text for line in job.logs()} == {masked_url}
    shown = str([run, status, replay, list_attempts(client, job)]).replace(str(run.args), "")
    assert postgres_server.password not in shown

    def list_files_with_password():
        paths = (path for path in daemons.directory.rglob("*") if path.is_file())
        return [path for path in paths if postgres_server.password.encode() in path.read_bytes()]

    wait_until(lambda: not list_files_with_password(), timeout_seconds=10)
    assert postgres.list_tables() == ["numbers"]


def test_wrong_password_fails_at_once(postgres, postgres_server, client):
    url = postgres.url.replace(postgres_server.password, "hunter2")

    with pytest.raises(tm.JobFailed, match="password authentication failed") as raised:
        client.run(tm.from_items([1]).write(format=tm.Sql(url, table="t")))

    assert "hunter2" not in str(raised.value)
    assert len(list_attempts(client, client.job(raised.value.report.id))) == 1


def test_timeout_holds_with_no_client_and_across_a_restart(sqlite, daemons, tmp_path):
    with daemons.connect() as submitter:
        pipeline = make_faulty_job(sqlite.url, tmp_path, stage="block")
        job_id = submitter.submit(pipeline, timeout=3, backups=False).id
    wait_until((tmp_path / "stage").exists)

    daemons.restart_coordinator()

    with daemons.connect() as client:
        report = client.job(job_id).wait()
    assert (report.state, report.failure.kind) == ("failed", "timeout")
    assert sqlite.list_tables() == []


def test_replay_reads_the_failed_split_and_writes_nothing(sqlite, daemons, client):
    sqlite.create_table("numbers", "n integer", [(n,) for n in (-2, -1, 0, 1)])
    numbers = tm.read(format=sqlite.make_format("numbers", partition_column="n", partitions=2))
    inverses = numbers.map(lambda _, row: (row["n"], 1 / row["n"]))
    with pytest.raises(tm.JobFailed):
        client.run(inverses.write(format=sqlite.make_format("inverses")))

    replay = run_tidemill("replay", TIDEMILL_CLUSTER=daemons.address, TIDEMILL_TOKEN=daemons.token)

    assert "Replaying map-1" in replay.stderr
    assert "ZeroDivisionError" in replay.stderr
    assert sqlite.list_tables() == ["numbers"]
