"""The file format of memos and their manifests: a sequence of checksummed sections.

    preamble   magic, format version, the header's size and the file's size
    header     a message of memo.proto
    ...        one section for each file that the header lists

Each section is followed by its XXH3 checksum.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import xxhash

from tidemill_core.errors import InputError, StorageError
from tidemill_core.storage.filesystem import CHUNK_BYTES, FileSystem, make_partial_path
from tidemill_core.storage.inputs import open_input
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.urls import resolve_url
from tidemill_proto.job_pb2 import InputFile

FORMAT_VERSION = 1
_MAGIC = b"TIDEMEMO"
_PREAMBLE = struct.Struct("<8sIQQ")
_CHECKSUM_BYTES = 8


class CorruptMemoError(Exception):
    """A memo is truncated, fails a checksum, or has another format version."""


class MemoReader(NamedTuple):
    header: bytes
    file_size: int
    stream: BinaryIO

    def read_section(self, size: int) -> Iterator[bytes]:
        """Yield the chunks of the next section. They are verified only after the last one."""
        return _read_section(self.stream, size)


@contextmanager
def open_memo(url: str, store: FileSystem | None = None) -> Iterator[MemoReader]:
    """Raise FileNotFoundError if `url` has no memo, or CorruptMemoError."""
    try:
        # A task cannot query the store for a file's size.
        with open_input(InputFile(url=url, size=_PREAMBLE.size + _CHECKSUM_BYTES), store) as stream:
            preamble = b"".join(_read_section(stream, _PREAMBLE.size))
    except InputError:
        raise FileNotFoundError(url) from None
    except StorageError as error:
        # HDFS reports a missing file in this way if it is given no version to check.
        if isinstance(error.__cause__, FileNotFoundError):
            raise FileNotFoundError(url) from None
        raise
    magic, version, header_size, file_size = _PREAMBLE.unpack(preamble)
    if (magic, version) != (_MAGIC, FORMAT_VERSION):
        raise CorruptMemoError(f"{url} has format version {version}, expected {FORMAT_VERSION}")
    try:
        with open_input(InputFile(url=url, size=file_size), store) as stream:
            stream.seek(_PREAMBLE.size + _CHECKSUM_BYTES)
            yield MemoReader(b"".join(_read_section(stream, header_size)), file_size, stream)
    except InputError:
        raise CorruptMemoError(f"{url} is shorter than {file_size} bytes") from None


def _read_section(stream: BinaryIO, size: int) -> Iterator[bytes]:
    checksum = xxhash.xxh3_64()
    for offset in range(0, size, CHUNK_BYTES):
        checksum.update(chunk := stream.read(min(CHUNK_BYTES, size - offset)))
        yield chunk
    if stream.read(_CHECKSUM_BYTES) != checksum.digest():
        raise CorruptMemoError(f"checksum mismatch in a section of {size} bytes")


def compute_memo_size(header: bytes, files: Sequence[InputFile]) -> int:
    sizes = [_PREAMBLE.size, len(header), *(file.size for file in files)]
    return sum(sizes) + len(sizes) * _CHECKSUM_BYTES


def write_memo(
    url: str,
    header: bytes,
    files: Sequence[InputFile] = (),
    store: FileSystem | None = None,
    on_progress: Callable[[], object] = lambda: None,
) -> None:
    """Atomically create or replace the memo at `url`, with a copy of each of `files`."""
    preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(header), compute_memo_size(header, files))
    with _create_file(*resolve_url(url, store)) as target:
        for section in (preamble, header):
            target.write(section + xxhash.xxh3_64_digest(section))
        for file in files:
            checksum = xxhash.xxh3_64()
            with open_input(file, store) as source:
                while chunk := source.read(CHUNK_BYTES):
                    checksum.update(chunk)
                    target.write(chunk)
                    on_progress()
            target.write(checksum.digest())


@contextmanager
def _create_file(filesystem: FileSystem, path: str) -> Iterator[BinaryIO]:
    backing_filesystem, backing_path = filesystem.resolve_location(path)
    if backing_filesystem is not LOCAL:
        with filesystem.create(path) as file:
            yield file
        return
    # No task waits for `fsync`: after a power failure, an incomplete memo fails its checksums.
    partial_path = make_partial_path(backing_path)
    try:
        with open(os.open(partial_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
        os.replace(partial_path, backing_path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial_path)
        raise
