"""Commits into a table, on every file system."""

import itertools
import os
import re

import pytest

from tidemill_core.errors import ContractError, UsageError
from tidemill_core.storage import (
    abort_output,
    commit_output,
    create_staged_file,
    list_inputs,
    lock_output,
    open_input,
)
from tidemill_core.storage.committer import OutputCommitter
from tidemill_core.storage.output_lock import LOCK_FILE_NAME
from tidemill_proto.job_pb2 import Output, StagedFile


def stage_rows(storage, job_id, mode, contents):
    """Stage one part for each item of `contents`, in the partition of its last character."""
    output = Output(url=storage / "out", table_mode=mode)
    lock_output(output, job_id)
    staged = []
    for index, content in enumerate(contents.split()):
        with create_staged_file(output, job_id, f"attempt-{index}") as file:
            file.write(content.encode())
        name = f"day={content[-1]}/part-{index:05}.jsonl"
        staged.append(StagedFile(staged_name=f"attempt-{index}", final_name=name, size=2))
    return output, staged


def commit_rows(storage, job_id, mode, contents):
    output, staged = stage_rows(storage, job_id, mode, contents)
    commit_output(output, job_id, staged)


def read_table(storage, pattern="out"):
    contents = []
    for file in list_inputs(storage / pattern):
        with open_input(file) as stream:
            contents.append(stream.read().decode())
    return " ".join(contents)


def read_data_files(storage):
    """Return what an engine that ignores the commit log reads."""
    return " ".join(data.decode() for _, data in sorted(storage.read_files("out").items()) if data)


CRASH_CASES = [
    ("overwrite_partitions", "a1 a2", "a1 b2 b3"),
    ("append", "a1 a2", "a1 a2 b2 b3"),
    ("append", "", "b2 b3"),
]
RECOVERIES = ["next job", "repeat", "abort"]
# On a server each case takes thousands of requests. The first one both adds and removes files.
IS_SERVER = "STORAGE_SERVER" in os.environ


@pytest.mark.parametrize(("mode", "old", "new"), CRASH_CASES[:1] if IS_SERVER else CRASH_CASES)
@pytest.mark.parametrize("recovery", RECOVERIES[:1] if IS_SERVER else RECOVERIES)
def test_crash_at_any_step_is_all_or_nothing(storage, crash_at_step, mode, old, new, recovery):
    visible, visible_states = None, set()
    for step in itertools.count(1):
        # A table that was rolled back is used again.
        if visible != old:
            storage.filesystem.remove(f"{storage.path}/out")
            if old:
                commit_rows(storage, "old", "", old)
        output, staged = stage_rows(storage, "new", mode, "b2 b3")
        with crash_at_step(storage.filesystem, step) as crashed:
            commit_output(output, "new", staged)
        has_log = storage.filesystem.stat(f"{storage.path}/out/_tidemill-commits-1")
        visible = read_table(storage) if old or has_log else ""
        assert visible in (old, new)
        visible_states.add(visible)
        if recovery == "repeat":
            commit_output(output, "new", staged)
            visible = new
        elif recovery == "abort":
            abort_output(output, "new")
        else:
            # The lock of a dead process is as good as none.
            storage.filesystem.remove(f"{storage.path}/.out.tidemill/{LOCK_FILE_NAME}")
            lock_output(Output(url=output.url, table_mode="append"), "next")
            abort_output(output, "next")
            abort_output(output, "new")
        assert read_data_files(storage) == visible
        assert storage.list_names() == (["out"] if visible else [])
        if not crashed:
            break
    assert visible_states == {old, new}


def test_listing_that_overlaps_a_commit_sees_all_of_it(storage, monkeypatch):
    commit_rows(storage, "old", "", "a1 a2")
    walk_paths = storage.filesystem.walk_paths

    def walk_during_commit(directory, name_filter):
        monkeypatch.undo()
        before = [
            entry for entry in walk_paths(directory, name_filter) if "day=2" not in entry.path
        ]
        commit_rows(storage, "new", "overwrite_partitions", "b1 b2")
        return before + list(walk_paths(f"{directory}/day=2", name_filter))

    monkeypatch.setattr(storage.filesystem, "walk_paths", walk_during_commit)
    assert read_table(storage) == "b1 b2"


def test_append_does_not_list_earlier_commits_or_partitions(storage, monkeypatch):
    commit_rows(storage, "first", "append", "a1")
    commit_rows(storage, "second", "append", "b2")
    listed = []
    with monkeypatch.context() as patch:
        for name in ("list_directory", "walk", "walk_paths"):
            method = getattr(storage.filesystem, name)
            patch.setattr(
                storage.filesystem,
                name,
                lambda path, *rest, method=method: listed.append(path) or method(path, *rest),
            )
        commit_rows(storage, "third", "append", "c1")
    table_paths = {path for path in listed if path.startswith(f"{storage.path}/out")}
    assert table_paths == {f"{storage.path}/out/_tidemill-commits-1/layout"}
    assert read_table(storage) == "a1 c1 b2"
    assert read_table(storage, "out/day=1") == read_table(storage, "out/*1/*.jsonl") == "a1 c1"


def test_removed_partition_is_dropped_but_a_missing_part_raises(storage):
    commit_rows(storage, "first", "", "a1 b1 a2")
    storage.filesystem.remove(f"{storage.path}/out/day=2")
    assert read_table(storage) == "a1 b1"
    storage.filesystem.remove(f"{storage.path}/out/day=1/part-00001.jsonl")
    with pytest.raises(UsageError, match=r"part-00001\.jsonl is missing"):
        read_table(storage)


def test_overwrite_partitions_keeps_a_file_of_another_kind(storage):
    commit_rows(storage, "first", "append", "a1")
    storage.write("out/day=1/notes.txt", b"mine")
    output, staged = stage_rows(storage, "second", "overwrite_partitions", "b1")
    with pytest.raises(UsageError, match=r"day=1/notes\.txt"):
        commit_output(output, "second", staged)
    abort_output(output, "second")
    assert read_data_files(storage) == "mine a1"


def test_commit_checks_a_table_that_was_created_after_submission(storage):
    output, staged = stage_rows(storage, "job", "append", "a1")
    storage.write("out/month=1/data.jsonl", b"{}")
    with pytest.raises(ContractError, match=r"partition_by=\['month'\]"):
        OutputCommitter(output, "job").commit_job(staged)
    abort_output(output, "job")
    assert storage.read_files() == {"out/month=1/data.jsonl": b"{}"}


def test_partitions_that_a_case_insensitive_disk_would_merge_raise(storage, monkeypatch):
    if not storage.filesystem.supports_directories:
        pytest.skip("an object store has no directories to merge")
    commit_rows(storage, "first", "append", "1a")
    output, staged = stage_rows(storage, "second", "append", "2A")
    with monkeypatch.context() as patch:
        for name in ("stat", "make_directory"):
            method = getattr(storage.filesystem, name)
            patch.setattr(
                storage.filesystem,
                name,
                lambda path, method=method: method(re.sub("(?i)day=a", "day=a", path)),
            )
        with pytest.raises(UsageError, match="ignores case"):
            commit_output(output, "second", staged)
    abort_output(output, "second")
    assert read_data_files(storage) == "1a"
