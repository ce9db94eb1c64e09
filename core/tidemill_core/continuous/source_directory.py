"""Lists and inspects the files of one directory or glob that a stream follows."""

import posixpath
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tidemill_core import system
from tidemill_core.continuous.directory_offsets import FileRecord
from tidemill_core.errors import UsageError
from tidemill_core.sizes import KB
from tidemill_core.storage.directories import is_visible_directory
from tidemill_core.storage.file_versions import parse_version
from tidemill_core.storage.filesystem import (
    FileChangedError,
    FileEntry,
    FileSystem,
    translate_os_errors,
)
from tidemill_core.storage.listing import expand_glob, make_encoding_error
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.urls import is_client_path, resolve_url
from tidemill_proto.job_pb2 import InputFile

# Checkpoints store the checksum of this many bytes from each end of a file.
_EDGE_BYTES = 4 * KB
# Reading this much takes less time than a second request.
_MAX_SINGLE_READ_BYTES = 64 * KB
_FIRST_WILDCARD = re.compile(r"[^/]*[*?\[{\\].*", re.DOTALL)


class SourceDirectory:
    """One path of the stream. Its files are named relative to the directory before any wildcard."""

    def __init__(self, pattern: str, store: FileSystem | None) -> None:
        self._pattern, self._store = pattern, store
        self.filesystem, path = resolve_url(pattern, store)
        with translate_os_errors(f"list {pattern}", UsageError):
            entry = self.filesystem.stat(path)
        self._is_glob = entry is None and _FIRST_WILDCARD.search(pattern) is not None
        if entry and not entry.is_directory:
            raise UsageError(
                f"The input {pattern} is a file, but a stream follows a directory or a quoted glob."
            )
        display_root = _FIRST_WILDCARD.sub("", pattern) if self._is_glob else pattern
        if not is_client_path(pattern):
            display_root = self.filesystem.get_url(
                resolve_url(display_root or pattern[: pattern.index(":") + 1], store)[1]
            )
        self.root = resolve_url(display_root or ".", store)[1]
        self.prefix = posixpath.join(self.root, "")
        self.display_prefix = posixpath.join(display_root, "").replace("store:/", "store:", 1)
        with translate_os_errors(f"list {pattern}", UsageError):
            self._has_root()
            self.backing_url = self.filesystem.get_backing_url()

    def _has_root(self) -> bool:
        if self.filesystem.stat_directory(self.root):
            return True
        # An object store has no prefix without objects.
        if self.filesystem.supports_directories:
            raise UsageError(f"The input directory {self.display_prefix} does not exist.")
        return False

    def list_directories_and_files(self) -> tuple[list[str], list[str]]:
        """Return the paths of the matching directories, and of all files in them or matching."""
        filesystem = self.filesystem
        if not self._has_root():
            return [], []
        matches = [FileEntry(self.root, True)]
        if self._is_glob:
            matches = expand_glob(self._pattern, self._store)
        directories = [match.path for match in matches if match.is_directory]
        paths = [match.path for match in matches if not match.is_directory]
        for directory in directories:
            paths += [
                entry.path for entry in filesystem.walk_paths(directory, is_visible_directory)
            ]
        return directories, paths

    def get_display_name(self, path: str) -> str:
        return self.display_prefix + path.removeprefix(self.prefix)

    @contextmanager
    def _ignore_missing_file(self, path: str) -> Iterator[None]:
        with (
            translate_os_errors(f"read {self.get_display_name(path)}"),
            suppress(FileNotFoundError, FileChangedError),
        ):
            yield

    def read_file_id(self, path: str, entry: FileEntry | None = None) -> str:
        """Return the `file_id` of `path`, or "" if it has none. Pass its `entry` if it is known."""
        with self._ignore_missing_file(path):
            if (entry := entry or self.filesystem.stat(path)) and entry.size:
                size, version = entry.size, entry.version
                if not version:
                    size, version = self.filesystem.get_size_and_version(entry)
                return parse_version(self.backing_url, size, version).file_id
        return ""

    def describe_file(self, path: str) -> InputFile | None:
        """Return the file at `path`, or None if it is gone, empty or still being written."""
        filesystem, name = self.filesystem, self.get_display_name(path)
        with self._ignore_missing_file(path):
            entry = filesystem.stat(path)
            if not (entry and entry.size) or (
                filesystem is LOCAL and system.is_open_for_writing(path)
            ):
                return None
            # A stream's files do not grow, so a local one needs no digest of its whole content.
            size, version, blocks = (
                (*LOCAL.get_size_and_version(entry), [])
                if filesystem is LOCAL
                else filesystem.get_input_metadata(entry)
            )
            if parse_version(self.backing_url, size, version).is_open_for_writing:
                return None
            try:
                url = filesystem.get_url(path)
                return InputFile(url=url, name=name, size=size, version=version, blocks=blocks)
            except UnicodeEncodeError:
                raise make_encoding_error(name) from None
        return None

    def read_record(self, path: str, size: int, version: str) -> FileRecord | None:
        """Return the record of `path`, or None if it no longer has `version`."""
        file_id, checksum, _ = parse_version(self.backing_url, size, version)
        with self._ignore_missing_file(path):
            checksum = checksum or self._compute_checksum(path, size, version)
            return FileRecord(size, checksum, file_id, version)
        return None

    def _compute_checksum(self, path: str, size: int, version: str) -> str:
        ranges = [(0, size)]
        if size > _MAX_SINGLE_READ_BYTES:
            ranges = [(0, _EDGE_BYTES), (size - _EDGE_BYTES, size)]
        content = b"".join(
            chunk
            for start, end in ranges
            for chunk in self.filesystem.read_chunks(path, size, version, start, end)
        )
        return f"{zlib.crc32(content[:_EDGE_BYTES] + content[-_EDGE_BYTES:]):x}"
