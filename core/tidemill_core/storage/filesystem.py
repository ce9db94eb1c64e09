"""The FileSystem interface, which every storage backend implements.

Paths are absolute and use `/`. Methods raise OSError, which `translate_os_errors` converts to a
TidemillError.
"""

import errno
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO, NamedTuple

from tidemill_core.errors import StorageError, TidemillError
from tidemill_proto.job_pb2 import StoredBlock

CHUNK_BYTES = 1024 * 1024

type NameFilter = Callable[[str], bool]


class FileChangedError(OSError):
    """A file no longer matches the version recorded when it was listed."""

    def __init__(self) -> None:
        super().__init__(errno.ESTALE, "The file was replaced, truncated or removed")


def make_os_error(code: int, message: str = "") -> OSError:
    if code == errno.ESTALE:
        return FileChangedError()
    return OSError(code, message or os.strerror(code))


def encode_error(error: OSError | TidemillError) -> str:
    """Serialize `error` with its errno name, since errno values differ between platforms."""
    if isinstance(error, TidemillError):
        return f"EINVAL {error}"
    return f"{errno.errorcode.get(error.errno or 0, 'EIO')} {error.strerror or error}"


def decode_error(text: str) -> OSError:
    name, _, message = text.partition(" ")
    return make_os_error(
        getattr(errno, name) if name in errno.errorcode.values() else errno.EIO, message
    )


def make_partial_path(path: str) -> str:
    """Return a hidden temporary path in the directory of `path`."""
    return posixpath.join(posixpath.dirname(path), f".tidemill-partial-{os.urandom(8).hex()}")


@contextmanager
def translate_os_errors(
    action: str, error_type: type[TidemillError] = StorageError
) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = str(error.strerror or error).rstrip(".")
        raise error_type(f"Cannot {action}: {reason}.") from error


class FileEntry(NamedTuple):
    path: str
    is_directory: bool = False
    size: int = 0
    modified_at: float = 0.0
    # Empty unless the listing includes it. `get_size_and_version` always returns one.
    version: str = ""

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


def walk_tree(
    list_directory: Callable[[str], list[FileEntry]], directory: str
) -> Iterator[FileEntry]:
    directories = [directory]
    while directories:
        for entry in list_directory(directories.pop()):
            if entry.is_directory:
                directories.append(entry.path)
            else:
                yield entry


class RandomAccessReader(ABC):
    """Reads byte ranges from one version of a file."""

    @abstractmethod
    def read_at(self, offset: int, length: int) -> bytes:
        """Return up to `length` bytes from `offset`. The result is empty only at end of file."""

    def set_read_ahead(self, end: int) -> None:  # noqa: B027
        """Hint that reads will be sequential up to the offset `end`."""

    def close(self) -> None:  # noqa: B027 (most readers have no resources)
        pass


class FileSystem(ABC):
    # False for object stores, where directories are only key prefixes and a rename is a copy.
    supports_directories = True

    @abstractmethod
    def get_url(self, path: str) -> str: ...

    @abstractmethod
    def stat(self, path: str) -> FileEntry | None: ...

    @abstractmethod
    def list_directory(self, directory: str, name_filter: NameFilter = bool) -> list[FileEntry]:
        """Return the entries of `directory` that pass `name_filter`, in unspecified order."""

    @abstractmethod
    def open(self, path: str, size: int, version: str) -> RandomAccessReader:
        """Open `path`. Opening or reading raises FileChangedError unless it matches `version`.

        An empty `version` disables the check, for immutable files.
        """

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Open `path` for writing. It is created or replaced atomically if the block succeeds.

        The parent directory must exist.
        """

    @abstractmethod
    def make_directory(self, path: str, *, private: bool = False) -> None:
        """Create `path` and its parents. An existing directory is not an error."""

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Rename `source`. Replaces a file at `target`, but never a non-empty directory."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete `path` recursively. A missing path is not an error."""

    def walk(self, directory: str, name_filter: NameFilter = bool) -> Iterator[FileEntry]:
        """Yield the files below `directory`, unordered. `name_filter` prunes directories too."""
        return walk_tree(lambda path: self.list_directory(path, name_filter), directory)

    def walk_paths(self, directory: str, name_filter: NameFilter) -> Iterator[FileEntry]:
        """Like `walk`, but the entries may omit `size` and `modified_at`."""
        return self.walk(directory, name_filter)

    def get_size_and_version(self, file: FileEntry) -> tuple[int, str]:
        """Return the `size` and `version` arguments with which to `open` a listed file."""
        return file.size, file.version

    def get_input_metadata(self, file: FileEntry) -> tuple[int, str, list[StoredBlock]]:
        """Return the size, version and block locations of a job's input file."""
        return *self.get_size_and_version(file), []

    def find_changed_file(self, files: Iterable[tuple[str, int, str]]) -> str | None:
        """Return the path of a changed file among the (path, size, version) `files`, or None."""
        files_by_directory: dict[str, list[tuple[str, int, str]]] = {}
        for file in files:
            files_by_directory.setdefault(posixpath.dirname(file[0]), []).append(file)
        for directory, directory_files in files_by_directory.items():
            entries: list[FileEntry | None] = []
            with suppress(FileNotFoundError):
                # One list request covers 1,000 files, but a directory may contain millions.
                use_stat = len(directory_files) < 10
                entries += (
                    (self.stat(file[0]) for file in directory_files)
                    if use_stat
                    else self.list_directory(directory)
                )
            entries_by_path = {entry.path: entry for entry in entries if entry}
            for path, size, version in directory_files:
                if path not in entries_by_path or not self.matches_version(
                    entries_by_path[path], size, version
                ):
                    return path
        return None

    def matches_version(self, entry: FileEntry, size: int, version: str) -> bool:
        """Whether the first `size` bytes of a file are still those that were listed."""
        return entry.version == version

    def stat_directory(self, path: str) -> FileEntry | None:
        """Return the directory at `path`, or None. An object store may also have a file there."""
        entry = self.stat(path)
        return entry if entry and entry.is_directory else None

    def move_to_trash(self, path: str) -> str | None:
        """Return the new path, or None without any change if no trash applies to `path`."""
        return None

    def get_backing_url(self) -> str:
        """Return the URL of this file system's root in the storage that has its files."""
        return self.get_url("/")

    def resolve_location(self, path: str) -> tuple[FileSystem, str]:
        """Return the backing file system of `path`, and its canonical path there."""
        return self, self.resolve_path(path)

    def shares_file(self, other: FileSystem, path: str) -> bool:
        """Whether `path` is the same file in this file system and in `other`."""
        return other is self

    def resolve_path(self, path: str) -> str:
        """Return the canonical form of `path`, with symbolic links resolved."""
        return path

    def sync_directory(self, path: str) -> None:  # noqa: B027 (only local disks need it)
        """Flush the entries of the directory `path` to disk."""

    def create_exclusive(self, path: str, content: bytes, *, durable: bool = True) -> None:
        """Create `path` with `content`, or raise FileExistsError. One concurrent caller succeeds.

        Unless `durable` is true, the file need not outlive this process.
        """
        raise make_os_error(errno.ENOTSUP)

    def is_creator_alive(self, path: str) -> bool | None:
        """Whether the process that called `create_exclusive(path)` is running. None if unknown."""
        return None

    def read_small_file(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if there is no such file."""
        entry = self.stat(path)
        if entry is None or entry.is_directory:
            return None
        try:
            return b"".join(self.read_chunks(path, *self.get_size_and_version(entry)))
        except FileNotFoundError, FileChangedError:
            return None

    def read_chunks(
        self, path: str, size: int, version: str, start: int = 0, end: int | None = None
    ) -> Generator[bytes]:
        end = size if end is None else min(end, size)
        reader = self.open(path, size, version)
        reader.set_read_ahead(end)
        try:
            while start < end:
                chunk = reader.read_at(start, min(CHUNK_BYTES, end - start))
                if not chunk:
                    raise FileChangedError
                start += len(chunk)
                yield chunk
        finally:
            reader.close()
