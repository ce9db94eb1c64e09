"""The source of a stream that follows directories or globs.

Names and modification times say nothing about the order of arrival, so its offsets list every file
that was read and still exists. A renamed file is recognized by its `file_id`. S3 has none: there a
rename is a copy and then a deletion, which equals a new file with a removed file's content.
"""

import math
import posixpath
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from tidemill_core.continuous.directory_offsets import (
    FileRecord,
    decode_offsets,
    decode_record,
    encode_line,
    encode_offsets,
)
from tidemill_core.continuous.source import SourceBatch, StreamSource
from tidemill_core.continuous.source_directory import SourceDirectory
from tidemill_core.errors import InputError
from tidemill_core.formats.partitions import infer_type_name, parse_partition_texts
from tidemill_core.sizes import MB
from tidemill_core.storage.directories import ManifestCache, is_visible, list_data_files
from tidemill_core.storage.filesystem import FileEntry, FileSystem, translate_os_errors
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.manifest import is_part_file
from tidemill_core.storage.table_snapshot import TableSnapshot
from tidemill_proto.job_pb2 import InputFile

MAX_BATCH_FILES = 1000
MAX_BATCH_BYTES_PER_SLOT = 128 * MB
# While there is a backlog, new files are listed only this often.
BACKLOG_LISTING_SECONDS = 1.0
# Files that were read are checked for changes in turns, so that a poll takes constant time.
CHECKED_FILES_PER_POLL = 4
# Without file ids, a duplicate of another file is a new file once both have existed for this long.
RENAME_TIMEOUT_SECONDS = 10.0
_REQUEST_THREAD_COUNT = 8


@dataclass(slots=True)
class _PendingFile:
    entry: FileEntry
    # None unless the file is the output of a job.
    partition_types: dict[str, str] | None
    first_listed_at: float = math.inf
    # Until a listing after RENAME_TIMEOUT_SECONDS. It applies only to a file without a `file_id`.
    may_be_rename: bool = True
    cached_record: FileRecord | None = None
    # Whether it waits for that listing, because it is a duplicate.
    is_deferred: bool = False


class DirectorySource(StreamSource):
    backlog_unit = "files"

    def __init__(self, patterns: Sequence[str], store: FileSystem | None = None) -> None:
        self._directories = [SourceDirectory(pattern, store) for pattern in patterns]
        self._offsets = b""
        # The encoded record of each file that was read, by key: "DIRECTORY INDEX:RELATIVE PATH".
        self._lines_by_key: dict[str, bytes] = {}
        # Those that a listing did not have. If one returns with other content, it is a new file.
        self._absent_keys: set[str] = set()
        # Those that two listings in a row did not have. One listing can miss a file being renamed.
        self._removed_keys: set[str] = set()
        # By the result of `_get_identity`. It may have outdated items.
        self._keys_by_identity: dict[str, str] = {}
        self._keys_to_check: deque[str] = deque()
        # The unread files, by key.
        self._pending: dict[str, _PendingFile] = {}
        self._listed_at = 0.0
        self._has_fixed_end = False
        # The offsets of the last planned batch, their lines, and the keys of its files.
        self._planned: tuple[bytes, dict[str, bytes], list[str]] | None = None

    def fix_end(self, offsets: bytes) -> None:
        self._load_offsets(offsets)
        self._list_new_files()
        self._check_read_files(len(self._keys_to_check) if self._is_local else MAX_BATCH_FILES)
        self._has_fixed_end = True

    @property
    def _is_local(self) -> bool:
        return all(directory.filesystem is LOCAL for directory in self._directories)

    def _map_keys[T](self, function: Callable[[str], T], keys: list[str]) -> Generator[T]:
        """Yield the results in order. Requests to a server overlap."""
        if self._is_local:
            yield from map(function, keys)
            return
        with ThreadPoolExecutor(_REQUEST_THREAD_COUNT) as executor:
            yield from executor.map(function, keys, buffersize=_REQUEST_THREAD_COUNT)

    def plan_batch(self, offsets: bytes, slot_count: int) -> SourceBatch | None:
        self._load_offsets(offsets)
        has_backlog = len(self._pending) > MAX_BATCH_FILES
        is_listing_recent = time.monotonic() < self._listed_at + BACKLOG_LISTING_SECONDS
        if not (self._has_fixed_end or (has_backlog and is_listing_recent)):
            self._list_new_files()
            self._check_read_files(CHECKED_FILES_PER_POLL)
        files, new_lines = self._select_batch_files(max(slot_count, 1) * MAX_BATCH_BYTES_PER_SLOT)
        if not files:
            return None
        lines_by_key = self._lines_by_key | new_lines
        for key in self._removed_keys - new_lines.keys():
            del lines_by_key[key]
        new_offsets = encode_offsets(lines_by_key.values())
        self._planned = new_offsets, lines_by_key, list(new_lines)
        backlog = len(self._pending) - len(files)
        return SourceBatch(new_offsets, files, size=len(files), backlog=backlog)

    def _select_batch_files(self, remaining_bytes: int) -> tuple[list[InputFile], dict[str, bytes]]:
        """Return the next files of `_pending`, and their items for `_lines_by_key`."""
        files: list[InputFile] = []
        lines_by_key: dict[str, bytes] = {}
        identities: set[str] = set()
        keys = [key for key, pending in self._pending.items() if not pending.is_deferred]
        with closing(self._map_keys(self._describe_pending_file, keys)) as descriptions:
            for key, description in zip(keys, descriptions, strict=True):
                if description is None:
                    del self._pending[key]
                    continue
                file, record = description
                if len(files) == MAX_BATCH_FILES or (files and file.size > remaining_bytes):
                    break
                if not record.file_id and self._defer_duplicate(key, record, identities):
                    continue
                files.append(file)
                remaining_bytes -= file.size
                lines_by_key[key] = encode_line(key, record)
        return files, lines_by_key

    def _defer_duplicate(self, key: str, record: FileRecord, batch_identities: set[str]) -> bool:
        """Return whether `key` must wait, as it may be the first half of a rename."""
        identity, pending = self._get_identity(key, record), self._pending[key]
        original_key = self._find_key(identity)
        if original_key and original_key not in self._absent_keys:
            # A log rotation overwrites the original instead of deleting it.
            self._check_unchanged([original_key])
        elif identity not in batch_identities:
            batch_identities.add(identity)
            return False
        pending.is_deferred = pending.may_be_rename and not self._has_fixed_end
        return pending.is_deferred

    def _load_offsets(self, offsets: bytes) -> None:
        if offsets == self._offsets:
            return
        if self._planned and self._planned[0] == offsets:
            _, lines_by_key, new_keys = self._planned
        else:
            lines_by_key = decode_offsets(offsets)
            new_keys = list(lines_by_key)
            self._keys_to_check.clear()
        self._offsets, self._lines_by_key = offsets, lines_by_key
        for key in new_keys:
            self._pending.pop(key, None)
        self._index_keys(new_keys)
        if len(self._keys_by_identity) > 2 * len(lines_by_key):
            self._keys_by_identity.clear()
            self._index_keys(lines_by_key)
        # The newest files are the likeliest to be still growing.
        self._keys_to_check.extendleft(new_keys)
        if len(self._keys_to_check) > 2 * len(lines_by_key):
            self._keys_to_check = deque(reversed(lines_by_key))
        self._absent_keys = self._absent_keys.difference(new_keys) & lines_by_key.keys()
        self._removed_keys = set()

    def _get_record(self, key: str) -> FileRecord:
        return decode_record(self._lines_by_key[key])

    def _set_record(self, key: str, record: FileRecord) -> None:
        self._lines_by_key[key] = encode_line(key, record)
        self._index_keys([key])

    def _get_identity(self, key: str, record: FileRecord) -> str:
        """Return a value that is the same for the file after a rename."""
        backing_url = self._resolve_key(key)[0].backing_url
        return f"{backing_url} {record.file_id or (record.size, record.checksum)}"

    def _index_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._keys_by_identity[self._get_identity(key, self._get_record(key))] = key

    def _find_key(self, identity: str) -> str | None:
        """Return the key of a file with `identity` that was read."""
        key = self._keys_by_identity.get(identity, "")
        if key in self._lines_by_key and self._get_identity(key, self._get_record(key)) == identity:
            return key
        return None

    def _list_new_files(self) -> None:
        has_renames = self._list_directories() or self._absent_keys != self._removed_keys
        # After a rename, the old name may belong to a new file.
        while has_renames:
            has_renames = self._list_directories()

    def _list_directories(self) -> bool:
        """Update `_pending`, and return whether a file that was read has been renamed."""
        started_at = time.monotonic()
        listed_keys: set[str] = set()
        pending: dict[str, _PendingFile] = {}
        for index, directory in enumerate(self._directories):
            with translate_os_errors(f"list {directory.display_prefix}"):
                try:
                    directories, paths = directory.list_directories_and_files()
                except FileNotFoundError:
                    return False  # A subdirectory was removed, so the listing is incomplete.
                start = len(directory.prefix)
                keys = {f"{index}:{path[start:]}" for path in paths}
                new_keys = keys.difference(self._lines_by_key)
                new_keys.update(filter(self._has_changed, keys & self._absent_keys))
                listed_keys |= keys - new_keys
                pending |= dict(self._select_data_files(directory, directories, new_keys))
        renamed_keys = set()
        for key in pending.keys() - self._pending.keys():
            if self._record_rename(key, pending[key].entry):
                del pending[key]
                renamed_keys.add(key)
        absent_keys = self._lines_by_key.keys() - listed_keys - renamed_keys
        # A file that is first listed after `_removed_keys` were missed twice is no copy of them.
        self._check_ambiguous_renames(pending, absent_keys - self._removed_keys)
        self._absent_keys, self._removed_keys = absent_keys, absent_keys & self._absent_keys
        self._listed_at = time.monotonic()
        for file in pending.values():
            file.first_listed_at = min(file.first_listed_at, self._listed_at)
            if started_at >= file.first_listed_at + RENAME_TIMEOUT_SECONDS:
                file.may_be_rename = file.is_deferred = False
        # Oldest first, which is the best guess at the order of their event times.
        self._pending = dict(sorted(pending.items(), key=lambda i: (i[1].entry.modified_at, i[0])))
        return bool(renamed_keys)

    def _record_rename(self, key: str, entry: FileEntry) -> bool:
        """If `entry` is a file that was read under another name, move its record to `key`."""
        directory = self._resolve_key(key)[0]
        file_id = directory.read_file_id(entry.path, entry) if self._lines_by_key else ""
        if (old_key := self._find_renamed_key(key, file_id)) is None:
            return False
        record = self._get_record(old_key)
        del self._lines_by_key[old_key]
        self._set_record(key, record)
        self._keys_to_check.appendleft(key)
        return True

    def _find_renamed_key(self, key: str, file_id: str) -> str | None:
        """Return the other key under which the file that is now at `key` was read, if any."""
        old_key = file_id and self._find_key(self._get_identity(key, FileRecord(0, "", file_id)))
        # A hard link is another file, as it is for a batch job.
        if not old_key or old_key == key or self._read_file_id(old_key) == file_id:
            return None
        return old_key

    def _read_file_id(self, key: str) -> str:
        directory, path = self._resolve_key(key)
        return directory.read_file_id(path)

    def _check_ambiguous_renames(
        self, pending: dict[str, _PendingFile], missing_keys: set[str]
    ) -> None:
        """Raise InputError if one of `pending` has the content of a missing file without an id."""
        records = {key: self._get_record(key) for key in missing_keys}
        sizes = {record.size for record in records.values() if not record.file_id}
        if not sizes:
            return
        keys_by_identity = {self._get_identity(key, record): key for key, record in records.items()}
        for key, file in pending.items():
            if not (file.may_be_rename and file.entry.size in sizes):
                continue
            description = self._describe_file(key, file)
            old_key = description and keys_by_identity.get(self._get_identity(key, description[1]))
            if old_key and old_key != key:
                name, old_name = self._get_display_name(key), self._get_display_name(old_key)
                raise InputError(
                    f"The input {name} has the content of {old_name}, which the stream read and "
                    "which is gone. This storage has no file ids to distinguish a renamed file "
                    f"from a new one. If {name} was renamed, rename it back or move it out of the "
                    f"input. If it is new, copy it to {old_name}, which is not read again. Then "
                    "run the same command again.",
                    file=name,
                )

    def _select_data_files(
        self, directory: SourceDirectory, directories: list[str], keys: Iterable[str]
    ) -> Iterator[tuple[str, _PendingFile]]:
        """Yield the items of `_pending` for those `keys` that a batch job would read too."""
        filesystem = directory.filesystem
        paths_by_key = {key: self._resolve_key(key)[1] for key in keys}
        paths = {path for path in paths_by_key.values() if is_visible(posixpath.basename(path))}
        snapshot = TableSnapshot(filesystem, manifests := ManifestCache(filesystem))
        if any(map(is_part_file, paths)) and directories:
            entries = [e for d in directories for e in list_data_files(filesystem, d, manifests)]
            data_paths = {entry.path for entry in snapshot.select_files(entries, directories)}
            prefixes = tuple(posixpath.join(each, "") for each in directories)
            paths = {path for path in paths if path in data_paths or not path.startswith(prefixes)}
        entries_by_path = {file.entry.path: file.entry for file in self._pending.values()}
        if not filesystem.supports_directories and len(paths - entries_by_path.keys()) > 10:
            entries_by_path = {entry.path: entry for entry in filesystem.walk(directory.root)}
        for key, path in paths_by_key.items():
            if path in paths and (entry := entries_by_path.get(path) or filesystem.stat(path)):
                listed = snapshot.files_by_path.get(path)
                is_job_output = listed or manifests.is_job_output(path, entry.size)
                types = listed.partition_types if listed else {}
                file = self._pending.get(key) or _PendingFile(entry, None)
                file.partition_types = types if is_job_output else None
                yield key, file

    def _resolve_key(self, key: str) -> tuple[SourceDirectory, str]:
        index, _, relative_path = key.partition(":")
        directory = self._directories[int(index)]
        return directory, directory.prefix + relative_path

    def _get_display_name(self, key: str) -> str:
        directory, path = self._resolve_key(key)
        return directory.get_display_name(path)

    def _describe_pending_file(self, key: str) -> tuple[InputFile, FileRecord] | None:
        return self._describe_file(key, self._pending[key])

    def _describe_file(
        self, key: str, pending: _PendingFile
    ) -> tuple[InputFile, FileRecord] | None:
        """Return None if the file is gone, empty or still being written."""
        directory, path = self._resolve_key(key)
        if (file := directory.describe_file(path)) is None:
            return None
        record = pending.cached_record = _update_record(
            directory, path, file, pending.cached_record
        )
        file.is_job_output = pending.partition_types is not None
        for column, text in parse_partition_texts(file.name).items():
            if text is not None:
                type_name = (pending.partition_types or {}).get(column) or infer_type_name(text)
                file.partition_types[column] = type_name
        return record and (file, record)

    def _read_current_record(self, key: str) -> FileRecord | None:
        """Return the record of the file that is now at the path of `key`, which was read."""
        directory, path = self._resolve_key(key)
        file = directory.describe_file(path)
        return _update_record(directory, path, file, self._get_record(key)) if file else None

    def _has_changed(self, key: str) -> bool:
        current = self._read_current_record(key)
        return current is not None and not self._get_record(key).has_same_content(current)

    def _check_read_files(self, count: int) -> None:
        """Check the next `count` files of `_keys_to_check`."""
        keys = [self._keys_to_check.popleft() for _ in range(min(count, len(self._keys_to_check)))]
        keys = [key for key in keys if key in self._lines_by_key]
        self._keys_to_check.extend(keys)
        if changed_keys := self._find_changed_keys(keys):
            if any(self._get_record(key).file_id for key in changed_keys):
                self._record_rotation()
            self._check_unchanged(changed_keys)

    def _check_unchanged(self, keys: list[str]) -> None:
        """Raise InputError if one of `keys` has changed since it was read."""
        if changed_keys := self._find_changed_keys(keys):
            name, record = (
                self._get_display_name(changed_keys[0]),
                self._get_record(changed_keys[0]),
            )
            raise InputError(
                f"The input {name} changed after the stream read its {record.size:,} bytes, "
                "but a stream takes only whole new files. Put its unread records in a file "
                "with a new name, remove this one, and run the same command again.",
                file=name,
            )

    def _find_changed_keys(self, keys: list[str]) -> list[str]:
        """Return those of `keys` whose path has other content than was read."""
        keys = [key for key in keys if key in self._lines_by_key and key not in self._absent_keys]
        current_records = list(self._map_keys(self._read_current_record, keys))
        changed_keys = []
        for key, current in zip(keys, current_records, strict=True):
            if current is None or current == (record := self._get_record(key)):
                continue
            if record.has_same_content(current):
                # It was touched or replaced by a copy, so a later rename keeps its new `file_id`.
                self._set_record(key, current)
            else:
                changed_keys.append(key)
        return changed_keys

    def _record_rotation(self) -> None:
        """Move the records of files that were renamed over other files that were read.

        A log rotation with a fixed number of files does that, and adds no name to the listing.
        """
        previous, old_keys_by_key = None, self._find_rotated_keys()
        # If a rotation is in progress, an overwritten record's file may have moved to a new name.
        while old_keys_by_key != previous:
            self._list_new_files()
            previous, old_keys_by_key = old_keys_by_key, self._find_rotated_keys()
        records = {key: self._get_record(old_key) for key, old_key in old_keys_by_key.items()}
        for old_key in set(old_keys_by_key.values()):
            del self._lines_by_key[old_key]
            self._absent_keys.discard(old_key)
            self._removed_keys.discard(old_key)
        for key, record in records.items():
            self._set_record(key, record)
        self._list_new_files()

    def _find_rotated_keys(self) -> dict[str, str]:
        """Return, for each key whose path now has the file of another key, that other key."""
        keys = list(self._lines_by_key)
        old_keys = self._map_keys(
            lambda key: self._find_renamed_key(key, self._read_file_id(key)), keys
        )
        return {key: old_key for key, old_key in zip(keys, old_keys, strict=True) if old_key}


def _update_record(
    directory: SourceDirectory, path: str, file: InputFile, record: FileRecord | None
) -> FileRecord | None:
    """Return the record of `file`. Its content is not read if `record` has its version."""
    if record and (record.size, record.version) == (file.size, file.version):
        return record
    return directory.read_record(path, file.size, file.version)
