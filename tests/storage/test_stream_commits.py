"""The commits of a continuous job, on every file system."""

import itertools
import os
from contextlib import suppress

import pytest

from tidemill_core.continuous.checkpoints import advance_checkpoint, create_checkpoint
from tidemill_core.continuous.directory_source import DirectorySource
from tidemill_core.errors import TidemillError, UsageError
from tidemill_core.storage import (
    abort_output,
    commit_output,
    create_staged_file,
    list_inputs,
    lock_output,
    open_input,
    stream_committer,
)
from tidemill_core.storage.committer import OutputCommitter
from tidemill_core.storage.stream_committer import StreamCommitter
from tidemill_core.storage.table_snapshot import TableSnapshot
from tidemill_proto.continuous_pb2 import BatchResult, CommitRequest
from tidemill_proto.job_pb2 import BatchOutput, Output, StagedFile, StateFile


class StreamRun:
    """One job of the stream in `storage / "out"`. Each batch replaces the one state file."""

    def __init__(self, storage, job_id, signature=None):
        self.job_id = job_id
        self.output = Output(url=storage / "out", table_mode="append", is_stream=True)
        lock_output(self.output, job_id)
        self.committer = StreamCommitter(OutputCommitter(self.output, job_id))
        initial = create_checkpoint(signature or {}, 1)
        try:
            self.commit(CommitRequest(checkpoint=initial, opens_stream=True))
        except UsageError:
            self.abort()
            raise

    def stage_batch(self, text):
        state_name = f"{self.job_id}-{text}"
        names = ["day=1/part-00000", "day=2/part-00001", "late/part-map-0", f"_state/{state_name}"]
        result = BatchResult()
        for index, name in enumerate(names):
            with create_staged_file(self.output, self.job_id, f"{text}.{index}") as file:
                file.write(f"{text}{index}".encode())
            result.files.add(staged_name=f"{text}.{index}", final_name=name, size=2)
        removed_names = [file.name for file in self.checkpoint.state_files]
        result.outputs.append(
            BatchOutput(
                added_state_files=[StateFile(name=state_name)], removed_state_names=removed_names
            )
        )
        return CommitRequest(checkpoint=advance_checkpoint(self.checkpoint, text.encode(), result))

    def commit(self, request):
        self.checkpoint = self.committer.commit(request).checkpoint

    def abort(self):
        abort_output(self.output, self.job_id)


def read_input(storage, pattern="out"):
    contents = []
    for file in list_inputs(storage / pattern):
        assert file.is_job_output
        with open_input(file) as stream:
            contents.append(stream.read().decode())
    return " ".join(sorted(contents))


def read_all_files(storage, directory):
    return " ".join(
        sorted(data.decode() for data in storage.read_files(directory).values() if data)
    )


# On a server each step takes hundreds of requests, so only one among the moves is tested.
IS_SERVER = bool(os.environ.get("STORAGE_SERVER"))
RECOVERIES = ["abort"] if IS_SERVER else ["abort", "repeat", "deleted staging directory"]


@pytest.mark.parametrize("recovery", RECOVERIES)
def test_crash_at_each_step_commits_all_of_a_batch_or_nothing(storage, crash_at_step, recovery):
    resumed_offsets = set()
    for step in [7] if IS_SERVER else itertools.count(1):
        storage.filesystem.remove(f"{storage.path}/out")
        run = StreamRun(storage, f"first{step}")
        run.commit(run.stage_batch("a"))
        request = run.stage_batch("b")
        with crash_at_step(storage.filesystem, step) as crashes:
            run.commit(CommitRequest.FromString(request.SerializeToString()))
        assert read_input(storage) in ("a0 a1", "a0 a1 b0 b1")
        was_visible = "b" in read_all_files(storage, "out")
        if recovery == "repeat":
            run.commit(request)
        elif recovery == "deleted staging directory":
            storage.filesystem.remove(f"{storage.path}/.out.tidemill")
        run.abort()
        resumed = StreamRun(storage, f"second{step}")
        resumed_offsets.add(offsets := resumed.checkpoint.source_offsets)
        if offsets == b"a":
            assert not was_visible or recovery == "deleted staging directory"
            resumed.commit(resumed.stage_batch("b"))
        resumed.commit(resumed.stage_batch("c"))
        resumed.abort()
        assert read_all_files(storage, "out") == "a0 a1 a2 b0 b1 b2 c0 c1 c2"
        assert read_input(storage) == "a0 a1 b0 b1 c0 c1"
        assert read_input(storage, "out/late") == "a2 b2 c2"
        checkpoint_names = sorted(storage.read_files(".out.tidemill-stream"))
        assert checkpoint_names == ["checkpoint-3", f"state/second{step}-c"]
        if not crashes:
            break
    assert b"b" in resumed_offsets
    assert b"a" in resumed_offsets or recovery == "repeat" or IS_SERVER


def test_listing_that_overlaps_a_commit_gets_whole_batches(storage):
    run = StreamRun(storage, "job")
    run.commit(run.stage_batch("a"))
    root = f"{storage.path}/out"
    [partial_listing] = storage.filesystem.list_directory(f"{root}/day=1")
    entries = TableSnapshot(storage.filesystem).select_files([partial_listing], [root])
    assert sorted(entry.path.split("/")[-2] for entry in entries) == ["day=1", "day=2"]
    assert read_input(storage, "out/day=2") == "a1"
    run.abort()


def test_commit_log_does_not_grow(storage):
    run = StreamRun(storage, "job")
    file_counts = set()
    for text in "abc":
        run.commit(run.stage_batch(text))
        file_counts.add(len(storage.read_files("out/_tidemill-commits-1")))
    run.abort()
    assert len(file_counts) == 1


def test_job_without_the_lock_cannot_commit(storage):
    stale = StreamRun(storage, "stale")
    request = stale.stage_batch("a")
    stale.abort()
    current = StreamRun(storage, "current")
    with pytest.raises(UsageError, match="lost its lock"):
        stale.commit(request)
    current.commit(current.stage_batch("b"))
    current.abort()
    assert read_input(storage) == "b0 b1"


def test_suspended_writer_cannot_damage_its_successor(storage, monkeypatch):
    """The lock is removed by hand, and a new job commits while the old one is in an operation."""
    filesystem = storage.filesystem
    for step in itertools.count():
        filesystem.remove(f"{storage.path}/out")
        stale = StreamRun(storage, f"stale{step}")
        stale.commit(stale.stage_batch("a"))
        request, operation_indexes = stale.stage_batch("b"), itertools.count()

        def take_over(step=step):
            filesystem.remove(f"{storage.path}/.out.tidemill")
            current = StreamRun(storage, f"current{step}")
            for text in "bc"[current.checkpoint.batch_count - 1 :]:
                current.commit(current.stage_batch(text))
            current.abort()

        def wrap_operation(operation, step=step, indexes=operation_indexes, take_over=take_over):
            def run_operation(*arguments):
                if next(indexes) == step:
                    take_over()
                return operation(*arguments)

            return run_operation

        with monkeypatch.context() as patch, suppress(TidemillError):
            patch.setattr(stream_committer, "MAX_CONCURRENT_MOVES", 1)
            for name in ("rename", "remove", "create", "walk_paths"):
                patch.setattr(filesystem, name, wrap_operation(getattr(filesystem, name)))
            stale.commit(request)
        if next(operation_indexes) <= step:
            break
        StreamRun(storage, "check").abort()
        assert read_all_files(storage, "out") == "a0 a1 a2 b0 b1 b2 c0 c1 c2"
        assert read_input(storage) == "a0 a1 b0 b1 c0 c1"
        checkpoint_names = sorted(storage.read_files(".out.tidemill-stream"))
        assert checkpoint_names == ["checkpoint-3", f"state/current{step}-c"]
    assert step > 5


def test_other_job_can_append_to_a_stopped_stream(storage):
    run = StreamRun(storage, "stream")
    run.commit(run.stage_batch("a"))
    run.abort()
    lock_output(output := Output(url=storage / "out", table_mode="append"), "batch")
    with create_staged_file(output, "batch", "0") as file:
        file.write(b"z0")
    part = StagedFile(staged_name="0", final_name="day=1/part-00000", size=2)
    commit_output(output, "batch", [part])
    assert read_input(storage) == "a0 a1 z0"


@pytest.mark.parametrize(
    ("content", "message"), [(b"12345678", "is corrupt"), (None, "checkpoint is not in")]
)
def test_damaged_checkpoint_is_refused(storage, content, message):
    run = StreamRun(storage, "first")
    run.commit(run.stage_batch("a"))
    run.abort()
    storage.filesystem.remove(f"{storage.path}/.out.tidemill-stream/checkpoint-1")
    if content:
        storage.write(".out.tidemill-stream/checkpoint-1", content)
    with pytest.raises(UsageError, match=message):
        StreamRun(storage, "second")
    assert read_input(storage) == "a0 a1"


def test_changed_signature_is_refused(storage):
    StreamRun(storage, "first", {"window": "60 s"}).abort()
    with pytest.raises(UsageError, match="its window was 60 s, and is now 30 s"):
        StreamRun(storage, "second", {"window": "30 s"})


def test_source_reads_each_committed_part_of_another_stream_once(storage):
    run = StreamRun(storage, "job")
    source, offsets = DirectorySource([storage / "out"]), b""
    for text in "ab":
        run.commit(run.stage_batch(text))
        batch = source.plan_batch(offsets, 1)
        assert sorted(file.name.split("/")[-2] for file in batch.files) == ["day=1", "day=2"]
        assert all(file.is_job_output for file in batch.files)
        offsets = batch.offsets
        assert source.plan_batch(offsets, 1) is None
    run.abort()


def test_reader_sees_whole_batches_if_a_commit_renames_the_position(storage, monkeypatch):
    run = StreamRun(storage, "job")
    run.commit(run.stage_batch("a"))
    requests = [run.stage_batch("b")]
    filesystem = storage.filesystem
    list_directory = filesystem.list_directory

    def list_during_commit(directory, *arguments):
        entries = list_directory(directory, *arguments)
        if directory.endswith("/stream") and requests:
            run.commit(requests.pop())
            return [entry for entry in entries if filesystem.stat(entry.path)]
        return entries

    monkeypatch.setattr(filesystem, "list_directory", list_during_commit)
    assert read_input(storage) == "a0 a1 b0 b1"
