"""The local file system, including network mounts."""

import errno
import fcntl
import io
import os
import shutil
import stat
import time
import zlib
from collections.abc import Buffer, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import xxhash

from tidemill_core import system
from tidemill_core.storage.fencing import fence_path
from tidemill_core.storage.filesystem import (
    CHUNK_BYTES,
    FileChangedError,
    FileEntry,
    FileSystem,
    NameFilter,
    RandomAccessReader,
    make_os_error,
    make_partial_path,
    walk_tree,
)
from tidemill_proto.job_pb2 import StoredBlock

_EDGE_BYTES = 4096
_WRITEBACK_BYTES = 8 << 20
_SMALL_FILE_BYTES = 64 * 1024
_ACTIVE_FILE_SECONDS = 300
_NO_DIGEST = "none"


def _compute_digest(descriptor: int, size: int) -> str:
    digest = xxhash.xxh3_64()
    for offset in range(0, size, CHUNK_BYTES):
        digest.update(os.pread(descriptor, min(CHUNK_BYTES, size - offset), offset))
    return digest.hexdigest()


def _needs_digest(path: str, status: os.stat_result) -> bool:
    """Whether to hash all of `path`, which distinguishes an append from a longer rewrite.

    That costs a full read, so only small files and probable active logs get a digest. Any other
    input must not grow.
    """
    if status.st_size <= _SMALL_FILE_BYTES:
        return True
    is_write_once = os.path.basename(path).startswith("part-") or path.endswith(".parquet")
    return not is_write_once and time.time() - status.st_mtime < _ACTIVE_FILE_SECONDS


def _compute_edge_checksum(descriptor: int, size: int) -> int:
    digest = zlib.crc32(os.pread(descriptor, min(size, _EDGE_BYTES), 0))
    if size > _EDGE_BYTES:
        digest = zlib.crc32(os.pread(descriptor, _EDGE_BYTES, size - _EDGE_BYTES), digest)
    return digest


class _LocalReader(RandomAccessReader):
    def __init__(self, path: str, size: int, version: str, *, verify_digest: bool) -> None:
        try:
            # Without O_NONBLOCK, opening a FIFO that replaced the file would block.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError, NotADirectoryError:
            raise FileChangedError from None
        try:
            if version:
                self._check_version(size, version, verify_digest)
        except BaseException:
            self.close()
            raise

    def _check_version(self, size: int, version: str, verify_digest: bool) -> None:
        fields = version.split("-")
        modified_ns, inode, edge_checksum = (int(field, 16) for field in fields[:3])
        # Only `get_input_metadata` adds the fourth field.
        digest = fields[3] if len(fields) > 3 else None
        status = os.fstat(self._descriptor)
        is_unchanged = status.st_size == size and status.st_mtime_ns % 2**64 == modified_ns
        has_grown = status.st_size > size and status.st_ino == inode and digest != _NO_DIGEST
        if (
            not (is_unchanged or has_grown)
            or _compute_edge_checksum(self._descriptor, size) != edge_checksum
        ):
            raise FileChangedError
        if (
            has_grown
            and digest
            and verify_digest
            and _compute_digest(self._descriptor, size) != digest
        ):
            raise FileChangedError

    def read_at(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)

    def close(self) -> None:
        os.close(self._descriptor)


def _make_entry(path: str, status: os.stat_result) -> FileEntry:
    if stat.S_ISDIR(status.st_mode):
        return FileEntry(path, True, 0, status.st_mtime)
    return FileEntry(path, False, status.st_size, status.st_mtime)


def _read_version(path: str, *, with_digest: bool) -> tuple[int, str]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise make_os_error(errno.EINVAL, "It is a pipe or a device. Save it to a file first")
        edge_checksum = _compute_edge_checksum(descriptor, status.st_size)
        version = f"{status.st_mtime_ns % 2**64:x}-{status.st_ino:x}-{edge_checksum:x}"
        # The edge checksum already covers all of a file of up to 2 * _EDGE_BYTES.
        if with_digest and status.st_size > 2 * _EDGE_BYTES:
            needs_digest = _needs_digest(path, status)
            version += (
                f"-{_compute_digest(descriptor, status.st_size) if needs_digest else _NO_DIGEST}"
            )
        return status.st_size, version
    finally:
        os.close(descriptor)


class LocalFileSystem(FileSystem):
    def __init__(self) -> None:
        self._locks_by_path: dict[str, BinaryIO] = {}

    def get_url(self, path: str) -> str:
        return f"file://{path}"

    def stat(self, path: str) -> FileEntry | None:
        try:
            return _make_entry(path, os.stat(path))
        except FileNotFoundError, NotADirectoryError:
            return None

    def list_directory(self, directory: str, name_filter: NameFilter = bool) -> list[FileEntry]:
        return self._scan_directory(directory, name_filter, with_sizes=True)

    def walk_paths(self, directory: str, name_filter: NameFilter) -> Iterator[FileEntry]:
        return walk_tree(
            lambda path: self._scan_directory(path, name_filter, with_sizes=False), directory
        )

    def _scan_directory(
        self, directory: str, name_filter: NameFilter, *, with_sizes: bool
    ) -> list[FileEntry]:
        entries = []
        with os.scandir(directory) as directory_entries:
            for item in directory_entries:
                if not name_filter(item.name):
                    continue
                if not with_sizes and item.is_file():
                    entries.append(FileEntry(item.path))
                    continue
                try:
                    status = item.stat()
                except FileNotFoundError:
                    if item.is_symlink():
                        # List a broken link, so that it causes an error and is not skipped.
                        entries.append(FileEntry(item.path))
                    continue
                is_directory = stat.S_ISDIR(status.st_mode)
                if is_directory and item.is_symlink() and _is_symlink_cycle(item.path, status):
                    continue
                if is_directory or stat.S_ISREG(status.st_mode):
                    entries.append(_make_entry(item.path, status))
        return entries

    def get_size_and_version(self, file: FileEntry) -> tuple[int, str]:
        return _read_version(file.path, with_digest=False)

    def get_input_metadata(self, file: FileEntry) -> tuple[int, str, list[StoredBlock]]:
        return *_read_version(file.path, with_digest=True), []

    def open(self, path: str, size: int, version: str) -> RandomAccessReader:
        # A large file is opened once per split, so its digest is left to `find_changed_file`.
        return _LocalReader(path, size, version, verify_digest=size <= CHUNK_BYTES)

    def find_changed_file(self, files: Iterable[tuple[str, int, str]]) -> str | None:
        for path, size, version in files:
            try:
                _LocalReader(path, size, version, verify_digest=True).close()
            except FileChangedError:
                return path
        return None

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        partial_path = make_partial_path(path)
        try:
            with open_new_file(partial_path) as file:
                yield file
                file.flush()
                system.sync_to_disk(file.fileno())
            os.replace(fence_path(partial_path), fence_path(path))
        except BaseException:
            with suppress(OSError):
                os.unlink(partial_path)
            raise

    def create_exclusive(self, path: str, content: bytes, *, durable: bool = True) -> None:
        with ExitStack() as exit_stack:
            file = exit_stack.enter_context(open(fence_path(path), "xb"))
            if not durable:
                fcntl.flock(file, fcntl.LOCK_EX)
            file.write(content)
            file.flush()
            if durable:
                system.sync_to_disk(file.fileno())
            else:
                # The flock lasts until the directory is renamed or this process exits.
                self._locks_by_path[path] = file
                exit_stack.pop_all()

    def is_creator_alive(self, path: str) -> bool:
        # On NFS a process does not see its own locks.
        lock_file = self._locks_by_path.get(path)
        if lock_file is not None and os.path.samestat(os.fstat(lock_file.fileno()), os.stat(path)):
            return True
        with open(path, "rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def make_directory(self, path: str, *, private: bool = False) -> None:
        try:
            os.makedirs(fence_path(path), 0o700 if private else 0o777, exist_ok=True)
        except FileExistsError:
            raise make_os_error(errno.ENOTDIR) from None

    def rename(self, source: str, target: str) -> None:
        os.replace(fence_path(source), fence_path(target))
        # NFS cannot remove a directory that contains an open file.
        for path in list(self._locks_by_path):
            if path.startswith(f"{source}/") and (lock := self._locks_by_path.pop(path, None)):
                lock.close()

    def remove(self, path: str) -> None:
        path = fence_path(path)
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISDIR(os.lstat(path).st_mode):
                shutil.rmtree(path, onexc=_raise_unless_missing)
            else:
                os.unlink(path)

    def resolve_path(self, path: str) -> str:
        return os.path.realpath(path)

    def sync_directory(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            system.sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


def open_new_file(path: str) -> BinaryIO:
    return io.BufferedWriter(_WritebackFile(fence_path(path), "xb"))


class _WritebackFile(io.FileIO):
    """Starts disk writeback every _WRITEBACK_BYTES, so that the final fsync is short."""

    _writeback_offset = _pending_bytes = 0

    def write(self, data: Buffer, /) -> int:
        written = super().write(data)
        self._pending_bytes += written
        if self._pending_bytes >= _WRITEBACK_BYTES:
            system.start_writeback(self.fileno(), self._writeback_offset, self._pending_bytes)
            self._writeback_offset, self._pending_bytes = (
                self._writeback_offset + self._pending_bytes,
                0,
            )
        return written


def _raise_unless_missing(_function: object, _path: str, error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_symlink_cycle(link: str, target: os.stat_result) -> bool:
    """Whether `target`, the status of the target of `link`, is an ancestor directory of `link`."""
    while (parent := os.path.dirname(link)) != link:
        if os.path.samestat(os.stat(parent), target):
            return True
        link = parent
    return False


LOCAL = LocalFileSystem()
