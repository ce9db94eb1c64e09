"""Jobs that change a table on real daemons: in the store, at a URL, and on the client."""

import os
from pathlib import Path

import pytest

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster, wait_until
from tidemill.submission import build_spec

BY_CODE = tm.Parquet(partition_by=["code"])


@pytest.fixture(scope="module")
def daemons(request):
    """A cluster whose worker uses the store proxy, like a worker on another machine."""
    # The daemons inherit the server's address from the environment, so it must start first.
    if server := os.environ.get("STORAGE_SERVER"):
        request.getfixturevalue(server)
    with DaemonCluster(workers=0) as cluster:
        cluster.start_worker(["env", "TIDEMILL_SHORT_CIRCUIT=0"])
        cluster.wait_for_workers()
        yield cluster


@pytest.fixture
def client(daemons):
    with daemons.connect() as client:
        yield client


def make_rows(number, codes):
    return tm.from_items([{"n": number, "code": code} for code in codes])


def read_rows(client, path, **options):
    pairs = tm.read(path, tm.Parquet(**options)).collect(client)
    return [(row["code"], row["n"]) for _, row in pairs]


@pytest.mark.parametrize("location", ["store", "url", "client"])
def test_modes_change_a_table(client, storage, tmp_path, location):
    path = {"store": "store:table", "url": storage / "table", "client": tmp_path / "t"}[location]
    client.run(make_rows(1, ["1", "2", "a/b c"]).write(path, BY_CODE))
    for _ in range(2):
        client.run(make_rows(2, ["1", "3"]).write(path, BY_CODE, mode="append"), commit_id="x")
    client.run(make_rows(3, ["2"]).write(path, BY_CODE, mode="overwrite_partitions"))
    with pytest.raises(tm.JobFailed, match="does not fit"):
        client.run(make_rows("4", ["1"]).write(path, BY_CODE, mode="append"))
    assert read_rows(client, path) == [("1", 1), ("1", 2), ("2", 3), ("3", 2), ("a/b c", 1)]
    report = client.run(
        tm.read(path, tm.Parquet(filters=[("code", "==", "9")])).write(tmp_path / "none")
    )
    assert not report.counters.get("bytes_read")


def test_repeated_submission_appends_once(client, storage):
    job = make_rows(1, ["a"]).write(storage / "table", BY_CODE, mode="append")
    spec = build_spec(job, [], "", {}, lambda: client.client_files.store)
    client.client_files.prepare_submission(spec)
    for _ in range(2):
        status = client.connection.call(client.connection.jobs.Submit, spec)
        client.job(status.id).result()
    assert read_rows(client, storage / "table") == [("a", 1)]


def test_coordinator_killed_during_commit_completes_it(daemons, client, tmp_path):
    path, codes = f"file://{tmp_path}/table", [f"{code:03}" for code in range(100)]
    client.run(make_rows(1, codes).write(path, BY_CODE))
    handle = client.submit(make_rows(2, codes).write(path, BY_CODE, mode="overwrite_partitions"))
    wait_until(lambda: next(tmp_path.glob("table/code=000/part-*T*"), None))
    daemons.coordinator.kill()
    daemons.restart_coordinator()
    handle.result()
    assert read_rows(client, path) == [(code, 2) for code in codes]
    assert len(list(tmp_path.glob("table/*/part-*"))) == len(codes)


def test_command_line_appends_and_downloads(daemons, tmp_path):
    (tmp_path / "in.txt").write_text("a\n")
    job_file = Path(__file__).parents[2] / "examples" / "wordcount.py"
    cluster = {"TIDEMILL_CLUSTER": daemons.address, "TIDEMILL_TOKEN": daemons.token}
    for _ in range(2):
        arguments = ["run", job_file, "in.txt", "-o", "out", "--mode", "append"]
        result = run_tidemill(*arguments, cwd=tmp_path, **cluster)
        assert result.returncode == 0, result.stderr
    assert "".join(part.read_text() for part in tmp_path.glob("out/part-*")) == "a\t1\n" * 2
