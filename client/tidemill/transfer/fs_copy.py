"""The steps of `tidemill fs put` and `get`: finds earlier copies, and transfers files."""

import posixpath
from collections.abc import Iterator

from tidemill.transfer.copier import (
    ParallelCopier,
    translate_transfer_errors,
)
from tidemill.transfer.path_match import PathMatch, format_path
from tidemill_core.errors import UsageError
from tidemill_core.storage.directories import is_visible
from tidemill_core.storage.filesystem import CHUNK_BYTES, FileSystem
from tidemill_core.storage.manifest import SUCCESS, Manifest, is_manifest_file
from tidemill_core.storage.store_client import StoreClient
from tidemill_core.storage.urls import STORE


def is_copy_of(source: PathMatch, filesystem: FileSystem, directory: str) -> bool:
    """Whether `directory` is an earlier copy of `source`, and not a parent to copy it into."""
    if not source.entry.is_directory:
        return False
    if posixpath.basename(directory) == source.entry.name:
        return True
    if filesystem.stat(f"{directory}/{source.entry.name}"):
        return False
    pending = [(source.entry.path, directory)]
    while pending:
        source_directory, target_directory = pending.pop()
        target_entries = {
            entry.name: entry for entry in filesystem.list_directory(target_directory)
        }
        for entry in source.filesystem.list_directory(
            source_directory, lambda name: not name.startswith(".")
        ):
            if (
                other := target_entries.get(entry.name)
            ) and other.is_directory == entry.is_directory:
                if not entry.is_directory:
                    return True
                pending.append((entry.path, other.path))
    return False


def find_stale_paths(
    filesystem: FileSystem,
    roots: list[tuple[PathMatch, str]],
    copies: list[tuple[PathMatch, str]],
    overwrite: bool,
) -> list[str]:
    """Return the paths to delete before copying, so that two job outputs are never mixed.

    `_SUCCESS` files are first, so that a partly replaced output does not appear complete.
    """
    targets = {target for _, target in copies}
    outputs = {posixpath.dirname(path) for path in targets if posixpath.basename(path) == SUCCESS}
    if len(copies) == 1 and not roots[0][0].entry.is_directory:
        outputs.clear()
    success_markers: list[str] = []
    parts: list[str] = []
    for directory in sorted(filter(filesystem.stat, outputs)):
        manifest = Manifest.read(filesystem, directory)
        success_markers.append(posixpath.join(directory, SUCCESS))
        parts += (
            e.path
            for e in filesystem.list_directory(directory, is_manifest_file)
            if e.name != SUCCESS
        )
        for entry in filesystem.walk(directory, lambda name: not name.startswith(".")):
            if entry.path in targets:
                continue
            name = posixpath.relpath(entry.path, directory)
            if overwrite and manifest and name in manifest.sizes_by_name:
                parts.append(entry.path)
            elif all(map(is_visible, name.split("/"))):
                raise UsageError(
                    f"{format_path(filesystem, directory)} contains {name}, "
                    "which would be read as a part of the "
                    "output being copied there. Choose another destination, or remove that file."
                )
    for directory in {posixpath.dirname(path) for path in targets} - outputs if overwrite else ():
        manifest = Manifest.read(filesystem, directory)
        if manifest and any(f"{directory}/{name}" in targets for name in manifest.sizes_by_name):
            raise UsageError(
                f"{format_path(filesystem, directory)} is a job's output, and replacing some of "
                "its parts would mix two outputs. Copy the whole output directory, "
                f"or remove its {SUCCESS} first."
            )
    return success_markers + parts


def _fetch_small_files(batch: list[PathMatch]) -> dict[PathMatch, bytes]:
    small_files = [
        f for f in batch if isinstance(f.filesystem, StoreClient) and f.entry.size < CHUNK_BYTES
    ]
    if not small_files or not isinstance(store := small_files[0].filesystem, StoreClient):
        return {}
    with translate_transfer_errors(
        f"read {posixpath.dirname(small_files[0].display_path) or STORE}"
    ):
        contents = store.read_small_files([match.entry.path for match in small_files])
    return dict(zip(small_files, contents, strict=True))


def copy_batch(
    filesystem: FileSystem, batch: list[tuple[PathMatch, str]], copier: ParallelCopier
) -> None:
    fetched = _fetch_small_files([match for match, _ in batch])

    def read_file(match: PathMatch) -> Iterator[bytes]:
        copier.add_progress(0)
        if match in fetched:
            yield from copier.track_chunks([fetched[match]])
            return
        with translate_transfer_errors(f"read {match.display_path}"):
            file_version = match.entry.path, *match.filesystem.get_size_and_version(match.entry)
            yield from copier.track_chunks(match.filesystem.read_chunks(*file_version))

    if isinstance(filesystem, StoreClient):
        with translate_transfer_errors("write to the store"):
            filesystem.write_files((target, read_file(match)) for match, target in batch)
        return
    for match, target in batch:
        with (
            translate_transfer_errors(f"write {format_path(filesystem, target)}"),
            filesystem.create(target) as file,
        ):
            file.writelines(read_file(match))
