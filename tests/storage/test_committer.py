"""The output committer on every file system."""

import itertools
import subprocess
import sys
import zlib

import pytest

from tidemill_coordinator.store import Store
from tidemill_core.errors import StorageError, UsageError
from tidemill_core.storage import (
    abort_output,
    commit_output,
    create_staged_file,
    list_inputs,
    lock_output,
)
from tidemill_core.storage.manifest import Manifest, is_manifest_file
from tidemill_proto.job_pb2 import Output, StagedFile


def stage_files(output, job_id, contents):
    lock_output(output, job_id)
    staged = []
    for index, (name, content) in enumerate(contents.items()):
        with create_staged_file(output, job_id, f"attempt-{index}") as file:
            file.write(content)
        staged.append(
            StagedFile(
                staged_name=f"attempt-{index}",
                final_name=name,
                size=len(content),
                crc32=zlib.crc32(content),
            )
        )
    return staged


def publish_files(output, job_id, contents):
    commit_output(output, job_id, stage_files(output, job_id, contents))


def read_parts(storage):
    return {
        name: data for name, data in storage.read_files("out").items() if not is_manifest_file(name)
    }


def lock_output_in_subprocess(output, job_id, durable):
    code = (
        "import sys; from tidemill_core.storage import *\n"
        "from tidemill_proto.job_pb2 import Output\n"
        "output = Output(url=sys.argv[1])\n"
        f"lock_output(output, {job_id!r}, durable={durable})\n"
        f"with create_staged_file(output, {job_id!r}, 'left') as file: file.write(b'behind')"
    )
    subprocess.run([sys.executable, "-c", code, output.url], check=True)


@pytest.fixture
def output(storage):
    return Output(url=storage / "out")


def test_commit_publishes_only_listed_files(storage, output):
    committed = {"part-00000": b"a", "errors/part-00000": b"bb", "part-00001": b""}
    staged = stage_files(output, "job", {**committed, "uncommitted": b"c"})
    assert storage.read_files("out") == {}
    commit_output(output, "job", staged[:-1])
    assert read_parts(storage) == committed
    assert storage.list_names() == ["out"]
    sizes_by_name = {name: len(content) for name, content in committed.items()}
    assert Manifest.read(storage.filesystem, f"{storage.path}/out") == Manifest(
        "job", sizes_by_name
    )


def test_abort_with_stale_attempt_leaves_no_files(storage, output):
    stage_files(output, "job", {"part": b"a"})
    with pytest.raises(StorageError), create_staged_file(output, "job", "midway") as file:
        abort_output(output, "job")
        file.write(b"late")
    with pytest.raises(StorageError), create_staged_file(output, "job", "later") as file:
        file.write(b"later")
    abort_output(output, "job")
    assert storage.list_names() == []


def test_lock_output_existing_or_locked_raises(storage, output):
    staged = stage_files(output, "first", {"part": b"a"})
    lock_output(output, "first")
    with pytest.raises(UsageError, match="being written by job first"):
        lock_output(output, "second")
    abort_output(output, "second")
    commit_output(output, "first", staged)
    with pytest.raises(UsageError, match="--overwrite"):
        lock_output(output, "second")
    assert storage.list_names() == ["out"]


def test_lock_is_released_on_process_exit(storage, output):
    lock_output_in_subprocess(output, "dead", durable=False)
    staged = stage_files(output, "next", {"part": b"a"})
    with pytest.raises(StorageError):
        commit_output(output, "dead", [StagedFile(staged_name="left", final_name="part", size=6)])
    commit_output(output, "next", staged)
    assert read_parts(storage) == {"part": b"a"}
    assert storage.list_names() == ["out"]


def test_durable_lock_persists_after_process_exit(storage, output):
    lock_output_in_subprocess(output, "durable", durable=True)
    with pytest.raises(UsageError, match=r"will not restart, remove .*\.out\.tidemill"):
        lock_output(output, "other")
    lock_output(output, "durable", durable=True)
    commit_output(output, "durable", [StagedFile(staged_name="left", final_name="part", size=6)])
    assert read_parts(storage) == {"part": b"behind"}


def test_output_that_contains_input_is_rejected_without_overwrite_advice(output):
    publish_files(output, "first", {"part": b"a"})

    with pytest.raises(UsageError, match=r"contains the input .* Choose another output\.$"):
        lock_output(output, "second", list_inputs(output.url))


def test_partial_staged_file_in_store_is_below_staging_directory(tmp_path):
    store, output = Store(tmp_path).filesystem, Output(url="store:out")
    lock_output(output, "job", store=store)

    with create_staged_file(output, "job", "attempt", store):
        # A killed attempt leaves this file.
        [partial_file] = tmp_path.rglob(".tidemill-partial-*")

    assert partial_file.parent == tmp_path / ".out.tidemill/job-job"


def test_overwrite_rejects_inputs_and_unlisted_files(storage, output):
    output.overwrite = True
    publish_files(output, "first", {"part": b"a"})
    with pytest.raises(UsageError, match="contains the input"):
        lock_output(output, "second", list_inputs(output.url))
    staged = stage_files(output, "second", {"part": b"b"})
    storage.write("out/sub/.notes", b"mine")
    with pytest.raises(UsageError, match=r"sub/\.notes, which is not in its manifest"):
        commit_output(output, "second", staged)
    abort_output(output, "second")
    with pytest.raises(UsageError, match="not in its manifest"):
        lock_output(output, "third")
    assert read_parts(storage) == {"part": b"a", "sub/.notes": b"mine"}
    storage.write("file")
    with pytest.raises(UsageError, match="is a file"):
        lock_output(Output(url=storage / "file", overwrite=True), "fourth")


@pytest.mark.parametrize("recovery", ["repeat", "abandon"])
def test_commit_crash_at_any_step_leaves_one_complete_output(
    storage, output, crash_at_step, recovery
):
    output.overwrite = True
    old, new = {"part-0": b"old", "part-9": b"old"}, {"part-0": b"new", "sub/part-1": b"new"}
    for step in itertools.count(1):
        storage.filesystem.remove(f"{storage.path}/out")
        publish_files(output, "old", old)
        staged = stage_files(output, "new", new)
        with crash_at_step(storage.filesystem, step) as crashed:
            commit_output(output, "new", staged)
        if "_SUCCESS" in storage.read_files("out"):
            assert read_parts(storage) in (old, new)
        if recovery == "repeat":
            commit_output(output, "new", staged)
            assert read_parts(storage) == new
        else:
            abort_output(output, "new")
            assert read_parts(storage) in (old, new)
        assert "_SUCCESS" in storage.read_files("out")
        assert storage.list_names() == ["out"]
        if not crashed:
            break
    assert step > 4


def test_commit_truncated_part_publishes_nothing(storage, output):
    [staged] = stage_files(output, "job", {"part": b"abc"})
    staged.size += 1
    with pytest.raises(StorageError, match="missing or truncated"):
        commit_output(output, "job", [staged])
    assert storage.read_files("out") == {}


def test_commit_single_file_publishes_sidecars(storage, crash_at_step):
    output = Output(url=storage / "out.csv", single_file=True, overwrite=True)
    storage.write("out.csv", b"anything")
    publish_files(output, "first", {"part-00000.csv": b"old", "_skipped-00007.jsonl": b"7"})
    assert storage.read_files() == {"out.csv": b"old", "_out.csv.skipped-00007.jsonl": b"7"}
    output.overwrite = False
    for step in itertools.count(1):
        storage.filesystem.remove(f"{storage.path}/out.csv")
        staged = stage_files(
            output, f"job{step}", {"_skipped-00001.jsonl": b"1", "part": b"%3d" % step}
        )
        with crash_at_step(storage.filesystem, step) as crashed:
            commit_output(output, f"job{step}", staged)
        commit_output(output, f"job{step}", staged)
        assert storage.read_files() == {
            "out.csv": b"%3d" % step,
            "_out.csv.skipped-00001.jsonl": b"1",
        }
        if not crashed:
            break


def test_overwrite_rejects_input_under_alias_url(storage, output, tmp_path):
    publish_files(output, "first", {"part": b"a"})
    (tmp_path / "link").symlink_to(storage.path)
    alias = {
        "file": f"file://{tmp_path}/link/out",
        "hdfs": output.url.replace("127.0.0.1", "localhost"),
        "s3": output.url.replace("s3:", "s3a:"),
    }[output.url.partition(":")[0]]
    assert alias != output.url
    with pytest.raises(UsageError, match="contains the input"):
        lock_output(Output(url=alias, overwrite=True), "second", list_inputs(output.url))


def test_overwrite_rejects_parent_of_another_output(storage, output):
    publish_files(Output(url=storage / "out/day=1"), "first", {"part": b"a"})
    output.overwrite = True
    with pytest.raises(UsageError, match="contains day=1/part and has no Tidemill manifest"):
        lock_output(output, "second")


def test_commit_fails_if_staging_is_deleted_and_the_old_file_has_the_same_size(storage):
    output = Output(url=storage / "out.txt", single_file=True, overwrite=True)
    storage.write("out.txt", b"old")
    staged = stage_files(output, "job", {"part": b"new"})
    storage.filesystem.remove(f"{storage.path}/.out.txt.tidemill")
    with pytest.raises(StorageError, match="was removed while the job ran"):
        commit_output(output, "job", staged)
    assert storage.read_files() == {"out.txt": b"old"}


@pytest.mark.parametrize(("single_file", "mode"), [(True, 0o600), (False, 0o700)])
def test_overwrite_preserves_the_mode(tmp_path, single_file, mode):
    path = tmp_path / "out"
    output = Output(url=f"file://{path}", single_file=single_file, overwrite=True)
    publish_files(output, "first", {"part": b"old"})
    path.chmod(mode)
    publish_files(output, "second", {"part": b"new"})
    assert (path if single_file else path / "part").read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == mode


def test_skipped_records_are_published_beside_a_table_directory(storage, output):
    output.overwrite = True
    publish_files(output, "first", {"part-0.parquet": b"a", "_skipped-0.jsonl": b"{}"})
    assert read_parts(storage) == {"part-0.parquet": b"a"}
    assert storage.read_files()["_out.skipped-0.jsonl"] == b"{}"
    publish_files(output, "second", {"part-0": b"a", "_skipped-1.jsonl": b"{}"})
    assert read_parts(storage) == {"part-0": b"a", "_skipped-1.jsonl": b"{}"}
    assert storage.list_names() == ["out"]


@pytest.mark.parametrize("name", ["../up", "/root", "a/../../up", "", "a//b", "_SUCCESS", "a\0"])
def test_commit_invalid_file_name_raises(storage, output, name):
    staged = stage_files(output, "job", {name: b"a"})
    with pytest.raises(UsageError):
        commit_output(output, "job", staged)
    with pytest.raises(UsageError), create_staged_file(output, "job", f"../{name}"):
        pass
    abort_output(output, "job")
    assert storage.list_names() == []
