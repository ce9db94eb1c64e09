"""Renamed, copied and overwritten files in a stream's directory, on each file system."""

import os
from types import SimpleNamespace

import pytest

from support.source_reader import SourceReader
from tidemill_core.continuous import directory_source
from tidemill_core.errors import InputError
from tidemill_core.sizes import KB
from tidemill_core.storage.store_filesystem import StoreFileSystem

IS_S3 = os.environ.get("STORAGE_SERVER") == "s3"
requires_file_ids = pytest.mark.skipif(IS_S3, reason="S3 has no file ids")
requires_s3 = pytest.mark.skipif(not IS_S3, reason="test_servers.py runs it on S3")


# remote_storage_jobs.py tests a store on a server.
@pytest.fixture(params=["url"] if "STORAGE_SERVER" in os.environ else ["url", "store"])
def source(request, storage):
    """The directory `in`, whose file `a` has been read by `reader`."""
    store = StoreFileSystem(storage.url) if request.param == "store" else None
    pattern, directory = "store:in" if store else storage / "in", f"{storage.path}/in"

    def restart(*, once=False):
        source.reader = SourceReader(pattern, source.reader.offsets, store)
        if once:
            source.reader.source.fix_end(source.reader.offsets)

    storage.write("in/a", b"x\n")
    source = SimpleNamespace(
        reader=SourceReader(pattern, store=store),
        read_batch=lambda: sorted(source.reader.read_batch()),
        restart=restart,
        write=lambda name, content=b"x\n": storage.write(f"in/{name}", content),
        rename=lambda old, new: storage.filesystem.rename(
            f"{directory}/{old}", f"{directory}/{new}"
        ),
        remove=lambda name: storage.filesystem.remove(f"{directory}/{name}"),
    )
    assert source.read_batch() == ["a"]
    return source


@requires_file_ids
@pytest.mark.parametrize("restarts", [False, True])
def test_renamed_file_is_not_read_again(source, restarts):
    source.rename("a", "a.1")
    source.write("a")
    source.write("b")
    if restarts:
        source.restart(once=True)
    assert source.read_batch() == ["a", "b"]
    source.rename("a.1", "a.2")
    source.restart()
    assert source.read_batch() == []


@requires_file_ids
@pytest.mark.parametrize("restarts", [False, True])
def test_rotation_over_files_that_were_read_yields_only_the_new_file(source, restarts):
    source.write("a.1", b"first\n")
    source.write("a.2", b"second\n")
    assert source.read_batch() == ["a.1", "a.2"]
    for index in range(3):
        source.remove("a.2")
        source.rename("a.1", "a.2")
        source.rename("a", "a.1")
        source.write("a", b"rotation %d\n" % index)
        if restarts:
            source.restart(once=True)
        assert source.read_batch() == ["a"]
        assert source.read_batch() == []


@requires_file_ids
def test_file_replaced_by_its_copy_can_be_renamed(source):
    source.write("a")
    assert source.read_batch() == []
    source.rename("a", "b")
    assert source.read_batch() == []


@pytest.mark.parametrize("size", [2, 100 * KB])
@pytest.mark.parametrize("restarts", [False, True])
def test_file_overwritten_with_the_same_size_is_an_error(source, size, restarts):
    source.write("b", b"y" * size)
    assert source.read_batch() == ["b"]
    source.write("b", b"y" * size)
    assert source.read_batch() == []
    source.write("b", b"y" * (size - 1) + b"z")
    if restarts:
        source.restart()
    with pytest.raises(InputError, match=f"b changed after the stream read its {size:,} bytes"):
        source.read_batch()


def test_files_with_equal_content_are_separate_inputs(source):
    source.write("b")
    source.write("c")
    source.restart(once=True)
    assert source.read_batch() == ["b", "c"]


def test_new_file_with_the_size_of_a_removed_one_is_read(source):
    source.remove("a")
    source.write("b", b"y\n")
    assert source.read_batch() == ["b"]


@requires_s3
def test_duplicate_of_object_removed_before_an_earlier_poll_is_read(source):
    source.remove("a")
    assert source.read_batch() == []
    source.write("b")
    assert source.read_batch() == ["b"]


@requires_s3
def test_ambiguous_rename_is_an_error_that_either_advice_resolves(source):
    source.rename("a", "b")
    with pytest.raises(InputError, match=r"b has the content of .*in/a, which the stream read"):
        source.read_batch()
    source.rename("b", "a")
    source.restart(once=True)
    assert source.read_batch() == []

    source.rename("a", "b")
    with pytest.raises(InputError, match=r"If it is new, copy it to .*in/a"):
        source.restart(once=True)
    source.write("a")
    source.restart(once=True)
    assert source.read_batch() == ["b"]


@requires_s3
@pytest.mark.parametrize("is_rename", [False, True])
def test_duplicate_waits_for_the_deletion_of_a_rename(source, monkeypatch, is_rename):
    monkeypatch.setattr(directory_source, "RENAME_TIMEOUT_SECONDS", 3600)
    source.write("b")
    source.write("c", b"y\n")
    source.write("d", b"y\n")
    assert source.read_batch() == ["c"]
    assert source.read_batch() == []
    monkeypatch.setattr(directory_source, "RENAME_TIMEOUT_SECONDS", 0)
    if is_rename:
        source.remove("a")
        with pytest.raises(InputError, match="b has the content of"):
            source.read_batch()
    else:
        assert source.read_batch() == ["b", "d"]
