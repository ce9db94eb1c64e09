"""The implementation of `tidemill fs`, for the store, S3, HDFS and local files."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

from tidemill.connection import Connection
from tidemill.transfer.copier import (
    ParallelCopier,
    ProgressCallback,
    split_into_batches,
    translate_transfer_errors,
)
from tidemill.transfer.fs_copy import copy_batch, find_stale_paths, is_copy_of
from tidemill.transfer.path_match import PathMatch, format_path
from tidemill.transfer.row_preview import format_row_preview
from tidemill_core.errors import UsageError
from tidemill_core.storage.directories import list_data_files
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.listing import (
    expand_glob,
    make_encoding_error,
    matches_star_pattern,
)
from tidemill_core.storage.local import LOCAL
from tidemill_core.storage.manifest import SUCCESS
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.store_layout import check_not_reserved
from tidemill_core.storage.table_snapshot import TableSnapshot
from tidemill_core.storage.urls import STORE, is_within, resolve_url
from tidemill_core.storage.writers import check_no_writer, list_store_writers
from tidemill_proto.cluster_pb2 import ListJobsRequest
from tidemill_proto.job_pb2 import InputFile

_NO_JOB_LIMIT = 2**32 - 1


class FsShell:
    """Connects to the cluster only if a path is in its store."""

    def __init__(self, cluster: str | None = None, token: str | None = None) -> None:
        self._cluster = cluster
        self._token = token
        self._resources = ExitStack()
        self._store: StoreClient | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    @cached_property
    def _connection(self) -> Connection:
        return self._resources.enter_context(Connection(self._cluster, self._token))

    def _check_no_writers(self, matches: Sequence[PathMatch]) -> None:
        """Raise UsageError if an unfinished job writes below a store directory in `matches`."""
        paths = [
            match.entry.path
            for match in matches
            if match.filesystem is self._store and match.entry.is_directory
        ]
        if not paths:
            return
        request = ListJobsRequest(limit=_NO_JOB_LIMIT, only_unfinished=True)
        jobs = self._connection.call(self._connection.jobs.ListJobs, request).jobs
        writers = list_store_writers((job.id, job.name, job.output) for job in jobs)
        for path in paths:
            check_no_writer(path, writers)

    def _resolve_url(self, url: str) -> tuple[FileSystem, str]:
        if url.startswith(STORE) and self._store is None:
            self._store = StoreClient(self._connection.channel)
        filesystem, path = resolve_url(url, self._store)
        _check_utf8(filesystem, path)
        return filesystem, path

    def _expand_patterns(
        self, patterns: Sequence[str], *, must_match: bool = True, stars_only: bool = False
    ) -> list[PathMatch]:
        match = []
        for pattern in patterns:
            filesystem, path = self._resolve_url(pattern)
            with translate_transfer_errors(f"list {pattern}"):
                entries = expand_glob(pattern, self._store)
            if must_match and not entries:
                raise UsageError(f"{pattern} matches no file or directory.")
            if pattern.endswith("/") and any(
                e.path == path and not e.is_directory for e in entries
            ):
                raise UsageError(
                    f"{pattern} ends in a slash, but {format_path(filesystem, path)} is a file."
                )
            for entry in entries if stars_only else ():
                if not matches_star_pattern(entry.path, path):
                    raise UsageError(
                        f"{pattern} does not exist. As a pattern it matches "
                        f"{format_path(filesystem, entry.path)}: if you mean that, add --glob."
                    )
            match += [PathMatch(filesystem, entry) for entry in entries]
        return match

    def _list_entries(self, match: PathMatch, *, recursive: bool) -> list[PathMatch]:
        if not match.entry.is_directory:
            return [match]
        list_entries = match.filesystem.walk if recursive else match.filesystem.list_directory
        with translate_transfer_errors(f"list {match.display_path}"):
            entries = sorted(list_entries(match.entry.path), key=lambda entry: entry.path)
        return [PathMatch(match.filesystem, entry) for entry in entries]

    def ls(self, patterns: Sequence[str], *, recursive: bool = False) -> list[PathMatch]:
        matches = self._expand_patterns(patterns)
        return [
            item for match in matches for item in self._list_entries(match, recursive=recursive)
        ]

    def du(self, patterns: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """Yield the URL, total size in bytes and file count of each match."""
        for match in self._expand_patterns(patterns):
            files = self._list_entries(match, recursive=True)
            yield match.url, sum(file.entry.size for file in files), len(files)

    def cat(self, patterns: Sequence[str], *, previews_rows: bool = False) -> Iterator[bytes]:
        """Yield the content of each match. A directory expands to its data files.

        With `previews_rows`, a file in a binary row format yields its first rows as text.
        """
        for match in self._expand_patterns(patterns):
            with translate_transfer_errors(f"read {match.display_path}"):
                filesystem, root = match.filesystem, match.entry
                entries = [root]
                if root.is_directory:
                    entries = list_data_files(filesystem, root.path)
                    entries = TableSnapshot(filesystem).select_files(entries, [root.path])
                for entry in sorted(entries, key=lambda entry: entry.path):
                    size, version = filesystem.get_size_and_version(entry)
                    if previews_rows:
                        url = filesystem.get_url(entry.path)
                        file = InputFile(url=url, name=url, size=size, version=version)
                        if text := format_row_preview(file, self._store):
                            yield text.encode()
                            continue
                    yield from filesystem.read_chunks(entry.path, size, version)

    def mkdir(self, urls: Sequence[str]) -> None:
        for url in urls:
            filesystem, path = self._resolve_url(url)
            if path != "/":
                _check_writable(filesystem, path)
            with translate_transfer_errors(f"create the directory {url}"):
                filesystem.make_directory(path)

    def rm(
        self,
        patterns: Sequence[str],
        *,
        recursive: bool = False,
        force: bool = False,
        any_glob: bool = False,
        skip_trash: bool = False,
        on_removed: Callable[[str, str | None], object] = lambda path, trash_url: None,
    ) -> None:
        """Check every path, then remove each and call `on_removed(path, trash_url)`.

        Only `*` is a wildcard unless `any_glob`, since a missing name may contain the others.
        """
        matches = self._expand_patterns(patterns, must_match=not force, stars_only=not any_glob)
        for match in matches:
            if match.entry.path == "/":
                raise UsageError(f"{match.display_path} is a root directory. Give a path below it.")
            _check_writable(match.filesystem, match.entry.path)
            _check_unambiguous(match)
            if (
                not recursive
                and match.entry.is_directory
                and self._list_entries(match, recursive=False)
            ):
                raise UsageError(
                    f"{match.display_path} is a directory. Remove it recursively with -r."
                )
        if not force:
            self._check_no_writers(matches)
        removed: set[tuple[FileSystem, PurePosixPath]] = set()
        for match in matches:
            filesystem, path = match.filesystem, PurePosixPath(match.entry.path)
            if any((filesystem, ancestor) in removed for ancestor in (path, *path.parents)):
                continue
            with translate_transfer_errors(f"remove {match.display_path}"):
                trash_path = None if skip_trash else filesystem.move_to_trash(match.entry.path)
                if trash_path is None:
                    filesystem.remove(match.entry.path)
            removed.add((filesystem, path))
            on_removed(match.display_path, trash_path and filesystem.get_url(trash_path))

    def _resolve_targets(
        self, matches: list[PathMatch], destination: str, *, may_repeat: bool = False
    ) -> tuple[FileSystem, list[tuple[PathMatch, str]]]:
        """Return the destination file system and each match's target path, as `cp` would.

        If `may_repeat` is true and `destination` is an earlier copy, it is the target itself.
        """
        filesystem, path = self._resolve_url(destination)
        existing = filesystem.stat(path)
        is_into_directory = len(matches) > 1 or destination.endswith("/")
        if existing and not existing.is_directory and is_into_directory:
            raise UsageError(f"{destination} is a file, but must be a directory.")
        if existing and existing.is_directory and not is_into_directory:
            is_named = posixpath.basename(destination) not in (".", "..", "~") and path != "/"
            is_into_directory = not (
                may_repeat and is_named and is_copy_of(matches[0], filesystem, path)
            )
        sources_by_target: dict[str, PathMatch] = {}
        for match in matches:
            target = posixpath.normpath(
                posixpath.join(path, match.entry.name if is_into_directory else "")
            )
            _check_writable(filesystem, target)
            if match.filesystem is filesystem and is_within(target, match.entry.path):
                raise UsageError(
                    f"{match.display_path} cannot be copied or moved onto or inside itself."
                )
            if (other := sources_by_target.setdefault(target, match)) != match:
                raise UsageError(
                    f"{other.display_path} and {match.display_path} would both become "
                    f"{format_path(filesystem, target)}."
                )
        return filesystem, [(match, target) for target, match in sources_by_target.items()]

    def mv(
        self,
        sources: Sequence[str],
        destination: str,
        *,
        overwrite: bool = False,
        any_glob: bool = False,
    ) -> None:
        with translate_transfer_errors(f"move to {destination}"):
            matches = self._expand_patterns(sources, stars_only=not any_glob)
            filesystem, moves = self._resolve_targets(matches, destination)
            for match, target in moves:
                _check_writable(match.filesystem, match.entry.path)
                _check_unambiguous(match)
                if match.filesystem is not filesystem:
                    raise UsageError(
                        f"{match.display_path} and {destination} are on different file systems. "
                        "Copy with `tidemill fs put`, then remove."
                    )
                _check_replaceable(
                    filesystem, filesystem.stat(target), overwrite and not match.entry.is_directory
                )
            for match, target in moves:
                filesystem.make_directory(posixpath.dirname(target))
                filesystem.rename(match.entry.path, target)

    def copy(
        self,
        sources: Sequence[str],
        destination: str,
        *,
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Copy `sources` to `destination`. Each file is written atomically, `_SUCCESS` last."""
        with translate_transfer_errors(f"copy to {destination}"):
            filesystem, roots = self._resolve_targets(
                self._expand_patterns(sources), destination, may_repeat=True
            )
            directories, copies = self._plan_copies(filesystem, roots, overwrite)
            for path in find_stale_paths(filesystem, roots, copies, overwrite):
                filesystem.remove(path)
            for directory in sorted(directories):
                filesystem.make_directory(directory)
        data = [copy for copy in copies if copy[0].entry.name != SUCCESS]
        success_markers = [copy for copy in copies if copy[0].entry.name == SUCCESS]
        for group, report in ((data, progress), (success_markers, None)):
            copier = ParallelCopier(sum(match.entry.size for match, _ in group), report)
            work = [
                (filesystem, batch, copier)
                for batch in split_into_batches(group, lambda c: c[0].entry.size)
            ]
            copier.run_parallel(lambda arguments: copy_batch(*arguments), work)

    def _plan_copies(
        self, filesystem: FileSystem, roots: list[tuple[PathMatch, str]], overwrite: bool
    ) -> tuple[set[str], list[tuple[PathMatch, str]]]:
        directories, copies = set(), []
        for root, root_target in roots:
            directories.add(
                root_target if root.entry.is_directory else posixpath.dirname(root_target)
            )
            existing = filesystem.stat(root_target)
            if existing and existing.is_directory and root.entry.is_directory:
                existing_by_path = {entry.path: entry for entry in filesystem.walk(root_target)}
            else:
                _check_replaceable(filesystem, existing, overwrite and not root.entry.is_directory)
                existing_by_path = {}
            for match in self._list_entries(root, recursive=True):
                relative_path = posixpath.relpath(match.entry.path, root.entry.path)
                if relative_path.partition("/")[0] == "..":
                    raise UsageError(f"The listing of {root.display_path} names a file outside it.")
                target = posixpath.normpath(posixpath.join(root_target, relative_path))
                _check_utf8(filesystem, relative_path)
                _check_replaceable(filesystem, existing_by_path.get(target), overwrite)
                directories.add(posixpath.dirname(target))
                copies.append((match, target))
        return directories, copies


def _check_unambiguous(match: PathMatch) -> None:
    """On an object store, `remove` and `rename` act on an object before a prefix of its name."""
    if match.entry.is_directory:
        with translate_transfer_errors(f"list {match.display_path}"):
            entry = match.filesystem.stat(match.entry.path)
        if entry and not entry.is_directory:
            raise UsageError(
                f"{match.display_path} is both an object and a prefix. Move or remove the "
                "object first, by its exact name."
            )


def _check_utf8(filesystem: FileSystem, name: str) -> None:
    if filesystem is not LOCAL and re.search("[\ud800-\udfff]", name):
        raise make_encoding_error(name)


def _check_writable(filesystem: FileSystem, path: str) -> None:
    _check_utf8(filesystem, path)
    if isinstance(filesystem, StoreClient):
        check_not_reserved(path)


def _check_replaceable(
    filesystem: FileSystem, existing: FileEntry | None, may_replace: bool
) -> None:
    if existing is not None and (existing.is_directory or not may_replace):
        advice = "Choose another name, or use --overwrite to replace a file with a file."
        raise UsageError(f"{format_path(filesystem, existing.path)} exists. {advice}")
