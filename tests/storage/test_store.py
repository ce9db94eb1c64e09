"""The store with real daemons: `tidemill fs`, uploads, downloads and the store proxy."""

import json
import os
import random
import sys
import uuid
from pathlib import Path

import pytest

import tidemill as tm
from support.command import run_tidemill
from support.daemons import DaemonCluster, read_output_lines, wait_until
from support.requirements import require_dependency
from tidemill.connection import Connection
from tidemill.transfer import uploads
from tidemill.transfer.fs_shell import FsShell
from tidemill.transfer.outputs import TransferManager
from tidemill_core.errors import InputError, StorageError, TidemillError, UsageError
from tidemill_core.sizes import KB, MB
from tidemill_core.storage import create_staged_file, list_inputs, open_input
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.manifest import Manifest
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.store_proxy_client import StoreProxyClient
from tidemill_core.storage.urls import STORE_PROXY_VARIABLE
from tidemill_proto.credentials import Token
from tidemill_proto.job_pb2 import Assignment, FileRange, InputFile, Output, Payload
from tidemill_worker.processes.store_proxy import StoreProxy

WORDCOUNT = Path(__file__).parents[2] / "examples" / "wordcount.py"


@pytest.fixture(scope="module")
def daemons():
    """A cluster whose worker uses the store proxy, like a worker on another machine."""
    with DaemonCluster(workers=0) as cluster:
        cluster.start_worker(["env", "TIDEMILL_SHORT_CIRCUIT=0"])
        cluster.wait_for_workers()
        yield cluster


@pytest.fixture(autouse=True)
def client_environment(daemons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("TIDEMILL_CLUSTER", daemons.address)
    monkeypatch.setenv("TIDEMILL_TOKEN", daemons.token)
    monkeypatch.setattr(uploads, "MIN_FILE_AGE_SECONDS", 0)
    write_file("books/a.txt", b"to be or\n")
    write_file("books/sub/b.txt", b"not to be\n")


EXPECTED_COUNTS = ["be\t2", "not\t1", "or\t1", "to\t2"]


@pytest.fixture
def transfers(client_environment):
    with Connection() as connection:
        transfers = TransferManager(connection)
        yield transfers
        transfers.close()


@pytest.fixture
def shell(client_environment):
    with FsShell() as shell:
        yield shell


@pytest.fixture
def store_url():
    return f"store:{uuid.uuid4().hex[:8]}"


@pytest.fixture
def reserved_directory(daemons):
    return daemons.directory / "state" / "store" / ".tidemill"


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def read_input(file, store):
    with open_input(file, store) as stream:
        return stream.read()


def test_stream_follows_renames_and_detects_overwrites_in_store(daemons, store_url):
    directory = "/" + store_url.removeprefix("store:")
    with daemons.connect() as client, Connection() as connection:
        store = StoreClient(connection.channel)

        def run_stream():
            report = client.run(tm.read_stream(store_url), None, "out", once=True)
            return report.counters["map_input_records"]

        store.make_directory(directory)
        store.write_files([(f"{directory}/a", [b"x\n"])])
        assert run_stream() == 1
        store.rename(f"{directory}/a", f"{directory}/renamed")
        store.write_files([(f"{directory}/same content", [b"x\n"])])
        assert run_stream() == 1
        store.write_files([(f"{directory}/renamed", [b"y\n"])])
        with pytest.raises(InputError, match="renamed changed after the stream read its 2 bytes"):
            run_stream()


def test_fs_commands_in_guide_succeed(store_url):
    page = (WORDCOUNT.parents[1] / "docs" / "storage.md").read_text()
    write_file("wordcount.py", WORDCOUNT.read_bytes())
    outputs = {}
    for line in page.partition("```sh\n")[2].partition("```")[0].splitlines():
        _, *arguments = (
            line.partition("#")[0].replace("'", "").replace("store:", f"{store_url}/").split()
        )
        result = run_tidemill(*arguments)
        assert result.returncode == 0, result.stderr
        outputs[arguments[1]] = result.stdout
    assert (
        sorted(outputs["cat"].splitlines()) == read_output_lines(Path("counts")) == EXPECTED_COUNTS
    )
    assert f"{store_url}/books/sub/b.txt" in outputs["ls"]
    assert outputs["du"].split() == ["19", "B", "2", "files", f"{store_url}/books"]
    listed = json.loads(run_tidemill("fs", "ls", "--json", store_url).stdout)
    assert [item["url"] for item in listed] == [f"{store_url}/archive", f"{store_url}/books"]


def test_put_interrupted_leaves_no_file(shell, store_url, reserved_directory):
    write_file("big", bytes(20 * MB))

    def raise_interrupt(result, total):
        if result > 12 * MB:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        shell.copy(["big"], f"{store_url}/big", progress=raise_interrupt)
    wait_until(lambda: not any((reserved_directory / "incoming").iterdir()))
    assert shell.ls([store_url]) == []


def test_store_rejects_escaping_and_reserved_paths(transfers, reserved_directory, tmp_path):
    store = transfers.store
    (reserved_directory.parent / "link").symlink_to(tmp_path)
    for path in ["/../keys.json", "/link/books/a.txt"]:
        with pytest.raises(OSError, match=r"may not contain|symbolic links"):
            list(store.read_chunks(path, 1, ""))
        with pytest.raises(OSError, match=r"may not contain|symbolic links"):
            store.write_files([(path, [b"x"])])
    (reserved_directory.parent / "link").unlink()
    for path in ["/", "/.tidemill", "//.tidemill/./store.json"]:
        with pytest.raises(OSError, match="reserved by Tidemill"):
            store.remove(path)
    with pytest.raises(OSError, match="replaced"):
        store.write_files([(f"/.tidemill/blobs/{'0' * 32}-1", [b"x"])])
    assert ".tidemill" not in [entry.name for entry in store.list_directory("/")]


def test_upload_deduplicates_content(transfers, reserved_directory, monkeypatch):
    generator = random.Random(2)
    contents = {f"in/{n:04}": generator.randbytes(n % 7 * KB) for n in range(3000)}
    contents["in/large"] = contents["in/large-copy"] = generator.randbytes(3 * MB)
    for name, content in contents.items():
        write_file(name, content)

    def upload_inputs():
        before, reports = set((reserved_directory / "blobs").iterdir()), []
        copies = transfers.upload_files(list_inputs("in"), lambda *report: reports.append(report))
        assert {copy.name: read_input(copy, transfers.store) for copy in copies} == contents
        assert len({copy.url for copy in copies}) == len(contents)
        return len(set((reserved_directory / "blobs").iterdir()) - before), reports

    blobs, reports = upload_inputs()
    assert 2 < blobs < 15
    assert reports[-1] == (sum(map(len, contents.values())),) * 2
    with monkeypatch.context() as patch:
        patch.setattr(uploads._Blob, "read", None)
        assert upload_inputs() == (0, [])
    os.utime("in/large")
    assert upload_inputs()[0] == 0
    contents["in/1500"] = b"edited"
    write_file("in/1500", b"edited")
    assert upload_inputs()[0] in (1, 2)


def test_upload_detects_edit_with_same_size_and_mtime(transfers):
    write_file("data", bytes(100 * KB))
    transfers.upload_files(list_inputs("data"))
    before = os.stat("data")
    edited = bytes(50 * KB) + b"!" + bytes(50 * KB - 1)
    while os.stat("data").st_ctime_ns == before.st_ctime_ns:
        write_file("data", edited)
        os.utime("data", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_input(*transfers.upload_files(list_inputs("data")), transfers.store) == edited


@pytest.mark.parametrize("short_circuit", ["0", "1"])
def test_run_downloads_output_and_removes_store_copy(
    reserved_directory, monkeypatch, short_circuit
):
    monkeypatch.setenv("TIDEMILL_SHORT_CIRCUIT", short_circuit)
    stored_outputs = set((reserved_directory / "outputs").iterdir())
    with tm.connect() as client:
        client.run(WORDCOUNT, "books", "out")
        for input_path in ("out", f"file://{os.getcwd()}/out"):
            with pytest.raises(UsageError, match="contains the input"):
                client.run(WORDCOUNT, input_path, "out", overwrite=True)
        report = client.run(WORDCOUNT, "books", "out", overwrite=True)
    assert read_output_lines(Path("out")) == EXPECTED_COUNTS
    assert Manifest.read(LOCAL, os.path.abspath("out")).job_id == report.id
    assert {path.stat().st_mode for path in Path("out").iterdir()} == {
        os.stat("books/a.txt").st_mode
    }
    assert sorted(os.listdir()) == [".state", "books", "out"]
    assert set((reserved_directory / "outputs").iterdir()) == stored_outputs


def test_watch_fetches_detached_output_only_for_owner(tmp_path):
    barrier = tmp_path / "barrier"
    write_file(
        "job.py",
        b"import os, time, tidemill as tm\n"
        b"def wait(_, line):\n"
        b"    while not os.path.exists(%r): time.sleep(0.01)\n"
        b"    yield None, line\n"
        b"job = tm.Job(mapper=wait)" % str(barrier),
    )
    assert run_tidemill("run", "job.py", "books", "-o", "out", "--detach").returncode == 0
    second = run_tidemill("run", "job.py", "books", "-o", "out", "--detach")
    barrier.touch()
    assert (second.returncode, "being written by another job" in second.stderr) == (2, True)
    other_account = run_tidemill(
        "watch", "latest", cwd="books", XDG_STATE_HOME=str(tmp_path / ".other")
    )
    assert "tidemill fs get store:.tidemill/outputs/" in other_account.stderr
    assert not Path("out").exists()
    for _ in range(2):
        assert run_tidemill("watch", "latest").returncode == 0
        assert read_output_lines(Path("out")) == ["not to be", "to be or"]


def test_download_interrupted_leaves_no_files_and_can_be_repeated(transfers, monkeypatch):
    monkeypatch.setenv("TIDEMILL_SHORT_CIRCUIT", "0")
    output = transfers.reserve_output("out.csv", single_file=True)
    path = "/" + output.url.removeprefix("store:")
    transfers.store.make_directory(os.path.dirname(path))
    sidecar = f"{os.path.dirname(path)}/_out.csv.skipped-1.jsonl"
    transfers.store.write_files([(path, [bytes(MB)] * 3), (sidecar, [b"{}"])])

    def raise_interrupt(result, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transfers.fetch_output(output, "job", raise_interrupt)
    assert sorted(os.listdir()) == [".state", "books"]
    transfers.fetch_output(output, "job")
    assert Path("out.csv").read_bytes() == bytes(3 * MB)
    assert Path("_out.csv.skipped-1.jsonl").read_bytes() == b"{}"
    os.remove("out.csv")
    with pytest.raises(TidemillError, match="no longer in the store"):
        transfers.fetch_output(output, "job")


def test_store_proxy_allows_only_task_inputs_and_output(daemons, transfers, shell, store_url):
    write_file("books/c.txt", b"c")
    shell.copy(["books"], store_url)
    shell.mkdir([f"{store_url}/.out.tidemill/job-job", f"{store_url}/.out.tidemill/job-other"])
    first, changing, unrelated = list_inputs(store_url, transfers.store)
    output = Output(url=f"{store_url}/out")
    ranges = [FileRange(file=first), FileRange(file=changing)]
    with StoreProxy(daemons.address, Token.decode(daemons.token)) as proxy:
        credential = proxy.create_credential()
        credential.grant_access(
            Payload(output=output), Assignment(job_id="job", attempt_id="a1", ranges=ranges)
        )
        store = StoreProxyClient(credential.environment[STORE_PROXY_VARIABLE])
        shell.rm([changing.url])
        assert read_input(first, store) == b"to be or\n"
        with pytest.raises(InputError, match=r"c\.txt was replaced"):
            read_input(changing, store)
        for file in [unrelated, InputFile(url="store:.tidemill/store.json", size=1)]:
            with pytest.raises(StorageError, match="not an input of this task"):
                read_input(file, store)
        for job, name in [("other", "a1.0"), ("job", "a2.0"), ("job", "a12.0")]:
            expect_error = pytest.raises(StorageError, match="not an output")
            with expect_error, create_staged_file(output, job, name, store):
                pass
        with pytest.raises(KeyError), create_staged_file(output, "job", "a1.1", store) as file:
            file.write(bytes(3 * MB))
            raise KeyError
        with create_staged_file(output, "job", "a1.0", store) as file:
            file.write(bytes(3 * MB))
        staged = shell.ls([f"{store_url}/.out.tidemill"], recursive=True)
        assert [(match.entry.name, match.entry.size) for match in staged] == [("a1.0", 3 * MB)]
        credential.close()
        with pytest.raises(StorageError, match="runs no task"):
            read_input(first, store)


def test_read_after_coordinator_restart_resumes(daemons, transfers):
    content = random.Random(3).randbytes(40 * MB)
    write_file("data", content)
    [copy] = transfers.upload_files(list_inputs("data"))
    with open_input(copy, transfers.store) as stream:
        head = stream.read(3 * MB)
        daemons.restart_coordinator()
        assert head + stream.read() == content


def test_put_invalid_name_creates_nothing(shell, store_url):
    require_dependency(sys.platform == "linux", "a file system that allows such names")
    with pytest.raises(UsageError, match="reserved by Tidemill"):
        shell.copy(["books"], "store:.tidemill/x")
    write_file("books/caf\udce9", b"")
    with pytest.raises(UsageError, match="not UTF-8"):
        shell.copy(["books"], store_url)
    with pytest.raises(UsageError, match="matches no file"):
        shell.ls([store_url])


def test_overwrite_rejects_input_under_alias_path():
    os.symlink("out", "link")
    with tm.connect() as client:
        client.run(WORDCOUNT, "books", "out")
        directory_url = f"file://{os.getcwd()}"
        for source, output in [("out", f"{directory_url}/out"), (f"{directory_url}/link", "out")]:
            with pytest.raises(UsageError, match="contains the input"):
                client.run(WORDCOUNT, source, output, overwrite=True)


@pytest.mark.parametrize(("name", "overwrite"), [("out", True), ("out.txt", True), ("out", False)])
def test_late_fetch_keeps_newer_output(shell, name, overwrite):
    def read_lines(path):
        return sorted(b"".join(shell.cat([path])).decode().splitlines())

    with tm.connect() as client:
        older = client.submit(WORDCOUNT, "books", name, overwrite=overwrite).wait()
        with pytest.raises(UsageError, match=r"call result\(\)"):
            client.run(WORDCOUNT, "books", name, overwrite=True)
    with tm.connect() as client:
        client.run(WORDCOUNT, "books/a.txt", name, overwrite=True)
        with pytest.raises(StorageError, match="written after this job") as caught:
            client.job(older.id).result()
    assert read_lines(name) == ["be\t1", "or\t1", "to\t1"]
    shell.copy([str(caught.value).split()[-2]], "elsewhere")
    assert read_lines("elsewhere") == EXPECTED_COUNTS
