"""Which files a stream takes from a directory."""

import os
import sys

import pytest

from support.source_reader import SourceReader
from tidemill_core.continuous import directory_source
from tidemill_core.continuous.source_directory import SourceDirectory
from tidemill_core.errors import InputError, UsageError


def write_file(path, text="x\n", modified_at=None):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    if modified_at is not None:
        os.utime(path, (modified_at, modified_at))


def test_each_file_is_read_once_whatever_its_name_and_time(tmp_path):
    write_file(tmp_path / "m", modified_at=2000)
    write_file(tmp_path / "z", modified_at=1000)
    for name in (".hidden", "_temporary/a", "upload._COPYING_"):
        write_file(tmp_path / name)
    reader = SourceReader(tmp_path)
    assert reader.read_batch() == ["z", "m"]
    write_file(tmp_path / "a\n[1]", modified_at=1)
    write_file(tmp_path / "day=1" / "m", modified_at=2)
    os.utime(tmp_path / "z")
    assert reader.read_batch() == ["a\n[1]", "m"]
    assert reader.batch.files[1].partition_types == {"day": "int"}
    assert reader.read_batch() == []
    assert SourceReader(tmp_path, reader.offsets).read_batch() == []


def test_uncommitted_batch_is_planned_again(tmp_path):
    write_file(tmp_path / "a")
    reader = SourceReader(tmp_path)
    reader.source.plan_batch(b"", 1)
    assert reader.read_batch() == ["a"]


def test_glob_selects_files(tmp_path):
    reader = SourceReader(tmp_path / "*" / "*.json")
    assert reader.read_batch() == []
    write_file(tmp_path / "x" / "a.json")
    write_file(tmp_path / "x" / "a.csv")
    assert (reader.read_batch(), reader.read_batch()) == (["a.json"], [])


def test_backlog_is_divided_by_file_count_and_size(tmp_path, monkeypatch):
    monkeypatch.setattr(directory_source, "MAX_BATCH_FILES", 3)
    monkeypatch.setattr(directory_source, "MAX_BATCH_BYTES_PER_SLOT", 10)
    for index, size in enumerate([1, 1, 1, 1, 20, 6, 6]):
        write_file(tmp_path / str(index), "x" * size, modified_at=index)
    reader = SourceReader(tmp_path)
    reader.source.fix_end(b"")
    write_file(tmp_path / "later")
    assert (reader.read_batch(), reader.batch.backlog) == (["0", "1", "2"], 4)
    assert list(iter(reader.read_batch, [])) == [["3"], ["4"], ["5"], ["6"]]


def test_offsets_forget_removed_files(tmp_path):
    reader, sizes = SourceReader(tmp_path), set()
    for index in range(10, 40):
        write_file(path := tmp_path / str(index))
        assert reader.read_batch() == [str(index)]
        path.unlink()
        sizes.add(len(reader.offsets))
    assert len(sizes) == 1


def test_removed_name_can_be_reused_for_other_content(tmp_path):
    write_file(path := tmp_path / "a")
    reader = SourceReader(tmp_path)
    for text, expected in [("x\n", ["a"]), ("x\n", []), ("y\n", ["a"])]:
        write_file(path, text)
        assert reader.read_batch() == expected
        path.unlink()
        assert reader.read_batch() == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open")
def test_file_is_not_read_while_it_is_written(tmp_path):
    reader = SourceReader(tmp_path)
    with (tmp_path / "a").open("w", buffering=1) as file:
        file.write("x\n")
        assert reader.read_batch() == []
    assert reader.read_batch() == ["a"]


@pytest.mark.parametrize("text", ["x\nappended\n", "y\n"])
def test_file_that_changes_after_it_was_read_is_an_error(tmp_path, text):
    write_file(tmp_path / "a")
    reader = SourceReader(tmp_path)
    reader.read_batch()
    write_file(tmp_path / "a", text)
    with pytest.raises(InputError, match="changed after the stream read its 2 bytes"):
        reader.read_batch()


def test_missing_directory_or_file_is_refused(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        SourceReader(tmp_path / "a")
    write_file(tmp_path / "a")
    with pytest.raises(UsageError, match="is a file"):
        SourceReader(tmp_path / "a")


@pytest.mark.parametrize("restarts", [False, True])
def test_renamed_file_is_not_read_again(tmp_path, restarts):
    write_file(tmp_path / "a")
    write_file(tmp_path / "log")
    reader = SourceReader(tmp_path)
    assert sorted(reader.read_batch()) == ["a", "log"]
    (tmp_path / "done").mkdir()
    (tmp_path / "a").rename(tmp_path / "done" / "a")
    (tmp_path / "log").rename(tmp_path / "log.1")
    write_file(tmp_path / "log", "rotated\n", modified_at=1)
    write_file(tmp_path / "same content", modified_at=2)
    if restarts:
        reader = SourceReader(tmp_path, reader.offsets)
        reader.source.fix_end(reader.offsets)
    assert reader.read_batch() == ["log", "same content"]
    assert reader.read_batch() == []
    (tmp_path / "log.1").rename(tmp_path / "log.2")
    assert SourceReader(tmp_path, reader.offsets).read_batch() == []


def test_file_that_one_listing_misses_is_not_read_again(tmp_path, monkeypatch):
    write_file(tmp_path / "a")
    reader = SourceReader(tmp_path)
    assert reader.read_batch() == ["a"]
    write_file(tmp_path / "b", "new\n")
    (tmp_path / "a").rename(tmp_path / ".moving")
    list_paths = SourceDirectory.list_directories_and_files

    def list_paths_and_finish_rename(directory):
        paths = list_paths(directory)
        monkeypatch.undo()
        (tmp_path / ".moving").rename(tmp_path / "a.done")
        return paths

    monkeypatch.setattr(SourceDirectory, "list_directories_and_files", list_paths_and_finish_rename)
    assert reader.read_batch() == ["b"]
    assert reader.read_batch() == []


def test_reused_name_in_backlog_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(directory_source, "MAX_BATCH_FILES", 1)
    write_file(tmp_path / "a")
    reader = SourceReader(tmp_path)
    assert reader.read_batch() == ["a"]
    (tmp_path / "a").rename(tmp_path / ".old")
    assert reader.read_batch() == []
    write_file(tmp_path / "b", "older\n", modified_at=1)
    write_file(tmp_path / "a", "newer\n")
    reader.source.fix_end(reader.offsets)
    assert list(iter(reader.read_batch, [])) == [["b"], ["a"]]
