"""Jobs on S3 and HDFS, with real daemons. Only test_servers.py runs these."""

import os
import random
import time
from collections import Counter
from pathlib import Path

import pytest

import tidemill as tm
from support import storage_servers
from support.daemons import DaemonCluster, read_output_lines, wait_until
from tidemill.connection import Connection
from tidemill.transfer.fs_shell import FsShell
from tidemill_core.errors import TidemillError
from tidemill_core.sizes import MB
from tidemill_core.storage import list_inputs
from tidemill_core.storage.manifest import is_manifest_file
from tidemill_core.storage.store_client import StoreClient

WORDCOUNT = Path(__file__).parents[2] / "examples" / "wordcount.py"
SERVER = os.environ["STORAGE_SERVER"]


def generate_text(size):
    generator = random.Random(size)
    words = [generator.randbytes(30).hex() for _ in range(200)]
    return "".join(" ".join(generator.choices(words, k=4)) + "\n" for _ in range(size // 244))


def count_words(content):
    return sorted(f"{word}\t{count}" for word, count in Counter(content.split()).items())


def read_remote_lines(storage, directory):
    contents = storage.read_files(directory)
    assert "_SUCCESS" in contents
    contents = {name: data for name, data in contents.items() if not is_manifest_file(name)}
    assert all(name.startswith("part-") for name in contents)
    return sorted(b"".join(contents.values()).decode().splitlines())


@pytest.fixture(scope="module")
def store_url(request):
    server = request.getfixturevalue(SERVER)
    return f"{server if SERVER == 's3' else server.url}/store"


@pytest.fixture(scope="module")
def daemons(store_url):
    with DaemonCluster(workers=0, coordinator_options=["--store", store_url]) as cluster:
        storage_servers.start_worker_on_each_datanode(cluster)
        yield cluster


@pytest.fixture
def client(daemons):
    with daemons.connect() as client:
        yield client


def test_stream_resumes_with_remote_input_state_and_output(client, storage):
    job = (
        tm.read_stream(storage / "in")
        .map(lambda _, line: ("key", int(line)))
        .window(tm.Tumbling(10), timestamp=lambda _, seconds: seconds)
        .reduce_by_key(tm.Count(), reducers=1)
        .values()
    )
    for name, content in [("b", b"1\n2\n"), ("a", b"3\n10\n")]:
        storage.write(f"in/{name}", content)
        client.run(job, None, storage / "out", once=True)
    assert b"".join(storage.read_files("out").values()) == b"3\n"


def test_stream_counts_renamed_file_in_remote_store_once(client, daemons, tmp_path):
    def run_stream():
        report = client.run(tm.read_stream("store:incoming"), None, tmp_path / "out", once=True)
        return report.counters.get("map_input_records", 0)

    with Connection(daemons.address, daemons.token) as connection:
        store = StoreClient(connection.channel)
        store.make_directory("/incoming")
        store.write_files([("/incoming/a", [b"x\n"])])
        assert run_stream() == 1
        store.rename("/incoming/a", "/incoming/b")
        if SERVER == "s3":
            with pytest.raises(TidemillError, match="b has the content of store:incoming/a"):
                run_stream()
        else:
            assert run_stream() == 0
        # The other tests share this store.
        store.remove("/incoming")


def test_job_with_remote_input_and_output_succeeds(client, storage):
    content = generate_text(3 * MB)
    storage.write("in/text", content.encode())
    for overwrite in (False, True):
        client.run(
            WORDCOUNT, storage / "in", storage / "out", split_size="700KB", overwrite=overwrite
        )
        assert read_remote_lines(storage, "out") == count_words(content)
    assert storage.list_names() == ["in", "out"]


def test_job_with_remote_store_succeeds(daemons, client, store_url, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "in").mkdir()
    contents = [generate_text(size) for size in (1000, 2000, MB)]
    for index, content in enumerate(contents):
        (tmp_path / "in" / str(index)).write_text(content)
    client.run(WORDCOUNT, tmp_path / "in", tmp_path / "out")
    assert read_output_lines(tmp_path / "out") == count_words("".join(contents))
    with FsShell(daemons.address, daemons.token) as fs:
        fs.copy([str(tmp_path / "in")], "store:books")
        client.run(WORDCOUNT, "store:books", "store:counts")
        assert [match.url for match in fs.ls(["store:"])] == ["store:books", "store:counts"]
        direct = b"".join(fs.cat([f"{store_url}/counts"]))
        assert direct == b"".join(fs.cat(["store:counts"]))
    assert sorted(direct.decode().splitlines()) == count_words("".join(contents))


def test_incremental_job_keeps_memos_in_remote_store(client, storage):
    contents = {"b": "x y\n", "c": "y\n"}
    for name, content in contents.items():
        storage.write(f"in/{name}", content.encode())
    client.run(WORDCOUNT, storage / "in", storage / "out", incremental=True)
    storage.write("in/c", b"z\n")

    reuse = client.run(WORDCOUNT, storage / "in", storage / "out", incremental=True).reuse

    assert read_remote_lines(storage, "out") == count_words("x y z")
    assert (reuse.reused_splits, reuse.miss_reasons) == (1, {"new or changed input": 1})
    store = client.client_files.store
    assert [memo_set.memo_count for memo_set in store.list_memo_sets().sets] == [2]


def test_job_failed_attempts_leave_no_files(client, storage, tmp_path):
    content = generate_text(10 * MB)
    storage.write("in", content.encode())
    crashed = tmp_path / "crashed"

    def crash_once_near_the_end(offset, line):
        if offset > 9.9 * MB and not crashed.exists():
            crashed.touch()
            os._exit(1)
        yield None, line

    def fail_after_first_megabyte(offset, line):
        yield None, 1 / (offset < MB)

    client.run(
        tm.Job(mapper=crash_once_near_the_end), storage / "in", storage / "out", split_size="1GB"
    )
    assert crashed.exists()
    with pytest.raises(tm.JobFailed, match="ZeroDivisionError"):
        client.run(
            tm.Job(mapper=fail_after_first_megabyte),
            storage / "in",
            storage / "out",
            overwrite=True,
        )
    assert read_remote_lines(storage, "out") == sorted(content.splitlines())
    assert storage.list_names() == ["in", "out"]
    if SERVER == "s3":
        import boto3

        assert "Uploads" not in boto3.client("s3").list_multipart_uploads(
            Bucket=storage_servers.BUCKET
        )


if SERVER == "s3":

    def test_s3_paginated_listing_is_complete(storage):
        names = [f"{index:04}" for index in range(1010)]
        for name in names:
            storage.filesystem.create_exclusive(f"{storage.path}/{name}", b"")
        assert storage.list_names() == names
        assert [file.name for file in list_inputs(storage.url)] == [
            storage / name for name in names
        ]

else:

    def test_hdfs_map_tasks_are_data_local(client, storage):
        content = generate_text(2 * MB - 1000)
        for index in range(10):
            storage_servers.write_with_one_replica(f"{storage.path}/in/{index}", content.encode())
        blocks = [block for file in list_inputs(storage / "in") for block in file.blocks]
        assert [(block.offset, len(block.hosts)) for block in blocks] == [(0, 1), (MB, 1)] * 10
        report = client.run(WORDCOUNT, storage / "in", storage / "out", split_size="1MB")
        assert read_remote_lines(storage, "out") == count_words(content * 10)
        assert report.counters["data_local_maps"] >= 18
        assert report.counters["data_local_maps"] + report.counters.get("remote_maps", 0) == 20

    def test_job_after_datanode_failure_succeeds(client, storage, hdfs, tmp_path):
        content = generate_text(12 * MB)
        storage.write("in", content.encode())
        [file] = list_inputs(storage / "in")
        assert {len(block.hosts) for block in file.blocks} == {3}
        started, barrier = tmp_path / "started", tmp_path / "barrier"

        def copy_after_barrier(_, line):
            if not barrier.exists():
                started.touch()
                while not barrier.exists():
                    time.sleep(0.01)
            yield None, line

        job = tm.Job(mapper=copy_after_barrier)
        handle = client.submit(job, storage / "in", storage / "out", split_size="1MB")
        wait_until(started.exists)
        hdfs.datanodes[0].kill()
        barrier.touch()
        handle.result()
        assert read_remote_lines(storage, "out") == sorted(content.splitlines())
