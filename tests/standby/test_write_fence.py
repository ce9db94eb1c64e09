"""Every kind of storage checks the write fence before it changes anything."""

import socket

import pytest

from support.storage_servers import S3_ENVIRONMENT
from tidemill_core.errors import StorageError
from tidemill_core.storage import fencing
from tidemill_core.storage.hdfs import HdfsFileSystem
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.s3 import S3FileSystem


def reject_write():
    raise StorageError("fenced")


@pytest.fixture
def unused_address(monkeypatch):
    """A loopback address that refuses connections. The fence rejects all writes."""
    monkeypatch.setattr(fencing, "_fence", fencing.WriteFence(reject_write, ""))
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*reservation.getsockname())


def test_local_writes_are_fenced(unused_address, tmp_path):
    (file := tmp_path / "file").touch()
    new_path = str(tmp_path / "new")
    for write in [
        lambda: LOCAL.create(new_path).__enter__(),
        lambda: LOCAL.create_exclusive(new_path, b""),
        lambda: LOCAL.make_directory(new_path),
        lambda: LOCAL.rename(str(file), new_path),
        lambda: LOCAL.remove(str(file)),
    ]:
        with pytest.raises(StorageError, match="fenced"):
            write()
    assert list(tmp_path.iterdir()) == [file]


def test_s3_writes_are_fenced(unused_address, monkeypatch):
    for name, value in (S3_ENVIRONMENT | {"AWS_ENDPOINT_URL": f"http://{unused_address}"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StorageError, match="fenced"):
        S3FileSystem("bucket").create_exclusive("/file", b"content")


def test_hdfs_writes_are_fenced(unused_address):
    filesystem = HdfsFileSystem(unused_address)
    for write in [lambda: filesystem.remove("/a"), lambda: filesystem.create_exclusive("/a", b"")]:
        with pytest.raises(StorageError, match="fenced"):
            write()
