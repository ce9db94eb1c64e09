"""Direct access to the store through its backing directory, bucket or HDFS path."""

import errno
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tidemill_core.errors import UsageError
from tidemill_core.storage.filesystem import (
    FileEntry,
    FileSystem,
    NameFilter,
    RandomAccessReader,
    make_os_error,
)
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.store_layout import INCOMING, PROBE, RESERVED
from tidemill_core.storage.urls import STORE, normalize_path, resolve_url
from tidemill_proto.job_pb2 import StoredBlock
from tidemill_proto.store_pb2 import StoreDescription

SHORT_CIRCUIT_VARIABLE = "TIDEMILL_SHORT_CIRCUIT"


class StoreFileSystem(FileSystem):
    def __init__(self, url: str) -> None:
        self.backing, root = resolve_url(url)
        self._root = self.backing.resolve_path(root).rstrip("/")
        self.backing_url = self.backing.get_url(self._root or "/")
        self.supports_directories = self.backing.supports_directories

    def get_backing_path(self, path: str) -> str:
        try:
            backing_path = (self._root + normalize_path(path, path)).rstrip("/") or "/"
        except UsageError as error:
            raise make_os_error(errno.EINVAL, str(error)) from None
        if self.backing is LOCAL and self._has_symbolic_link(backing_path):
            raise make_os_error(errno.ELOOP, "The store does not follow symbolic links")
        return backing_path

    def _has_symbolic_link(self, backing_path: str) -> bool:
        # The root is already resolved, and `realpath` would be most of the cost of a rename.
        while len(backing_path) > len(self._root):
            if os.path.islink(backing_path):
                return True
            backing_path = backing_path.rpartition("/")[0]
        return False

    def _to_store_entry(self, entry: FileEntry) -> FileEntry:
        return entry._replace(path=entry.path.removeprefix(self._root) or "/")

    def _to_backing_entry(self, entry: FileEntry) -> FileEntry:
        return entry._replace(path=self._root + entry.path)

    def get_url(self, path: str) -> str:
        return STORE + path[1:]

    def stat(self, path: str) -> FileEntry | None:
        entry = self.backing.stat(self.get_backing_path(path))
        return entry and self._to_store_entry(entry)

    def list_directory(self, directory: str, name_filter: NameFilter = bool) -> list[FileEntry]:
        entries = map(
            self._to_store_entry,
            self.backing.list_directory(self.get_backing_path(directory), name_filter),
        )
        return [entry for entry in entries if entry.path != RESERVED]

    def walk(self, directory: str, name_filter: NameFilter = bool) -> Iterator[FileEntry]:
        if self.supports_directories or directory == "/":
            return super().walk(directory, name_filter)
        return map(
            self._to_store_entry, self.backing.walk(self.get_backing_path(directory), name_filter)
        )

    def get_size_and_version(self, file: FileEntry) -> tuple[int, str]:
        return self.backing.get_size_and_version(self._to_backing_entry(file))

    def get_input_metadata(self, file: FileEntry) -> tuple[int, str, list[StoredBlock]]:
        if self.backing is LOCAL:
            # The store replaces files atomically, so they need no content digest.
            return super().get_input_metadata(file)
        return self.backing.get_input_metadata(self._to_backing_entry(file))

    def stat_directory(self, path: str) -> FileEntry | None:
        entry = self.backing.stat_directory(self.get_backing_path(path))
        return entry and self._to_store_entry(entry)

    def get_backing_url(self) -> str:
        return self.backing_url

    def resolve_location(self, path: str) -> tuple[FileSystem, str]:
        return self.backing, self.get_backing_path(path)

    def find_changed_file(self, files: Iterable[tuple[str, int, str]]) -> str | None:
        changed_path = self.backing.find_changed_file(
            (self._root + p, size, version) for p, size, version in files
        )
        return changed_path and changed_path.removeprefix(self._root)

    def open(self, path: str, size: int, version: str) -> RandomAccessReader:
        return self.backing.open(self.get_backing_path(path), size, version)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        target = self.get_backing_path(path)
        if not self.supports_directories:
            with self.backing.create(target) as file:
                yield file
            return
        # Write below INCOMING, where retention deletes the partial files of killed processes.
        incoming = posixpath.join(self._root + INCOMING, os.urandom(8).hex())
        with self.backing.create(incoming) as file:
            yield file
        try:
            self.backing.rename(incoming, target)
        except OSError:
            self.backing.remove(incoming)
            raise

    def create_exclusive(self, path: str, content: bytes, *, durable: bool = True) -> None:
        self.backing.create_exclusive(self.get_backing_path(path), content, durable=durable)

    def is_creator_alive(self, path: str) -> bool | None:
        return self.backing.is_creator_alive(self.get_backing_path(path))

    def make_directory(self, path: str, *, private: bool = False) -> None:
        self.backing.make_directory(self.get_backing_path(path), private=private)

    def rename(self, source: str, target: str) -> None:
        self.backing.rename(self.get_backing_path(source), self.get_backing_path(target))

    def remove(self, path: str) -> None:
        self.backing.remove(self.get_backing_path(path))

    def sync_directory(self, path: str) -> None:
        self.backing.sync_directory(self.get_backing_path(path))


def open_short_circuit_store(description: StoreDescription) -> StoreFileSystem | None:
    """Return the coordinator's store directory if this process sees and owns it, else None."""
    if not description.probe or os.environ.get(SHORT_CIRCUIT_VARIABLE) == "0":
        return None
    try:
        store = StoreFileSystem(description.url)
        is_same_store = store.read_small_file(PROBE) == description.probe
        is_owned_by_user = (
            is_same_store and os.stat(store.get_backing_path(RESERVED)).st_uid == os.geteuid()
        )
    except OSError:
        return None
    return store if is_owned_by_user else None
