"""Applies the manifests and commit logs of tables to a listing of their files.

A listing is not atomic, so it can have part of a commit. The log is read after it, and decides.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tidemill_core.errors import UsageError
from tidemill_core.formats.partitions import strip_partition_directories
from tidemill_core.storage.commit_log import LOG_DIRECTORY, CommitLog
from tidemill_core.storage.directories import ManifestCache, is_visible_directory
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.manifest import (
    SUCCESS,
    Manifest,
    is_appended_part,
    is_part_file,
    is_partition_part,
    is_stream_part,
)
from tidemill_core.storage.stream_log import StreamLog
from tidemill_core.storage.table_layout import read_recorded_layout


class TableFile(NamedTuple):
    """What a manifest records about a file."""

    size: int
    partition_types: dict[str, str]


class TableSnapshot:
    def __init__(self, filesystem: FileSystem, manifests: ManifestCache | None = None) -> None:
        self._filesystem = filesystem
        self._manifests = manifests or ManifestCache(filesystem)
        self._is_table_by_directory: dict[str, bool] = {}
        # The committed files of the tables that `select_files` found.
        self.files_by_path: dict[str, TableFile] = {}

    def select_files(
        self, entries: Sequence[FileEntry], listed_directories: Sequence[str]
    ) -> list[FileEntry]:
        """Return the committed `entries`, and any that the listing of the directories missed."""
        parents = {
            (posixpath.dirname(entry.path), is_appended_part(entry.path))
            for entry in entries
            if is_part_file(entry.path)
        }
        if len(listed_directories) == 1:
            parents.add((listed_directories[0], True))
        roots = {self._find_table(directory, may_be_root) for directory, may_be_root in parents}
        entries_by_path = {entry.path: entry for entry in entries}
        for root in sorted(filter(None, roots)):
            self._apply_table(root, entries_by_path, set(listed_directories))
        return list(entries_by_path.values())

    def _find_table(self, directory: str, may_be_root: bool) -> str | None:
        candidates = [directory] * may_be_root
        top = strip_partition_directories(directory) or "/"
        while directory != top:
            candidates.append(directory := posixpath.dirname(directory))
        return next(filter(self._is_table, reversed(candidates)), None)

    def _is_table(self, directory: str) -> bool:
        if directory not in self._is_table_by_directory:
            self._is_table_by_directory[directory] = False
            # A policy may limit access to the input itself.
            with suppress(PermissionError):
                self._is_table_by_directory[directory] = (
                    bool(self._read_base(directory).sizes_by_name)
                    or CommitLog(self._filesystem, directory).exists()
                )
        return self._is_table_by_directory[directory]

    def _read_base(self, root: str) -> Manifest:
        """Return the partition files of the job that created `root` as a whole."""
        manifest = self._manifests.read(root, strict=False) or Manifest("", {})
        sizes = {n: size for n, size in manifest.sizes_by_name.items() if is_partition_part(n)}
        return Manifest(manifest.job_id, sizes, manifest.partition_types)

    def _apply_table(
        self, root: str, entries_by_path: dict[str, FileEntry], listed_directories: set[str]
    ) -> None:
        log = CommitLog(self._filesystem, root)
        commits = log.read_commits()
        while True:
            removed = {
                posixpath.join(root, name): size
                for commit in commits
                for name, size in commit.removed_sizes_by_name.items()
            }
            files_by_commit = [
                {
                    path: TableFile(size, manifest.partition_types)
                    for name, size in manifest.sizes_by_name.items()
                    if (path := posixpath.join(root, name)) not in removed
                }
                for manifest in (self._read_base(root), *commits)
            ]
            files = {path: file for each in files_by_commit for path, file in each.items()}
            unlisted = {
                path: self._filesystem.stat(path)
                for path in files.keys() - entries_by_path.keys()
                if not listed_directories.isdisjoint(_iter_ancestors(path))
            }
            missing = {path for path, entry in unlisted.items() if entry is None}
            # A later commit may have replaced the missing files.
            if not missing or commits == (commits := log.read_commits()):
                break
        for commit_files in files_by_commit if missing else ():
            self._check_missing_files(root, list(commit_files), missing)
        has_log = bool(commits) or log.exists()
        if has_log:
            files |= self._select_stream_parts(root, log, entries_by_path, listed_directories)
        unknown_paths = entries_by_path.keys() - files.keys() if has_log else ()
        committed_names = set(map(posixpath.basename, files)) if unknown_paths else set()
        for path in unknown_paths:
            if _is_in_table(path, root) and self._is_outdated(path, removed, committed_names):
                del entries_by_path[path]
        entries_by_path.update((path, entry) for path, entry in unlisted.items() if entry)
        self.files_by_path |= files

    def _select_stream_parts(
        self,
        root: str,
        log: CommitLog,
        entries_by_path: dict[str, FileEntry],
        listed_directories: set[str],
    ) -> dict[str, TableFile]:
        """Return the committed parts of the table's stream, and add them to `entries_by_path`."""
        if (position := StreamLog(self._filesystem, log).read_position()) is None:
            return {}
        prefix = posixpath.join(root, "")
        directories = [each for each in listed_directories if each.startswith(prefix)]
        if not listed_directories.isdisjoint(_iter_ancestors(prefix)):
            directories = [root]
            # A named output is read only if the input names its subdirectory.
            for path in [path for path in entries_by_path if path.startswith(prefix)]:
                if is_stream_part(path) and not _is_in_table(path, root):
                    del entries_by_path[path]
        # Unlike the caller's listing, this one has every part of the batches before `position`.
        for directory in directories:
            for entry in self._filesystem.walk(directory, is_visible_directory):
                if position.includes_part(entry.path) and _is_in_table(entry.path, root):
                    entries_by_path[entry.path] = entry
        layout = read_recorded_layout(self._filesystem, log)
        types = dict(layout.partition_types) if layout else {}
        return {
            path: TableFile(entry.size, types)
            for path, entry in entries_by_path.items()
            if position.includes_part(path) and path.startswith(prefix)
        }

    def _is_outdated(
        self, path: str, removed_sizes_by_path: dict[str, int], committed_names: set[str]
    ) -> bool:
        if path not in removed_sizes_by_path:
            # A name identifies its commit, so a part in a renamed directory is still committed.
            return is_appended_part(path) and posixpath.basename(path) not in committed_names
        if is_appended_part(path):
            return True
        # Another engine may have written a new file with the name of a replaced one.
        entry = self._filesystem.stat(path)
        return entry is None or entry.size == removed_sizes_by_path[path]

    def _check_missing_files(self, root: str, paths: list[str], missing: set[str]) -> None:
        """Removing a partition's directory is how it is dropped, so only a remainder is damage."""
        present_counts = Counter(posixpath.dirname(p) for p in paths if p not in missing)
        for path in sorted(missing.intersection(paths)):
            if (directory := posixpath.dirname(path)) == root or present_counts[directory]:
                raise make_damage_error(self._filesystem, path, "is missing")


def make_damage_error(filesystem: FileSystem, path: str, problem: str) -> UsageError:
    return UsageError(
        f"{filesystem.get_url(path).removeprefix('file://')} {problem}, so its table differs from "
        "its manifest. Copy it again or rerun its job. If the change is intended, remove the "
        f"table's {SUCCESS} and {LOG_DIRECTORY}."
    )


def _is_in_table(path: str, root: str) -> bool:
    prefix = posixpath.join(root, "")
    name = path.removeprefix(prefix)
    return path.startswith(prefix) and ("/" not in name or is_partition_part(name))


def _iter_ancestors(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := posixpath.dirname(path))
