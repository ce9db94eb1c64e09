"""Selects the data files of an input directory, by the conventions of the engine that wrote it."""

import posixpath
from collections.abc import Collection, Iterable
from contextlib import suppress

from tidemill_core.errors import UsageError
from tidemill_core.formats.partitions import strip_partition_directories
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.manifest import SUCCESS, Manifest, is_part_file, is_partition_part

# An unfinished `hdfs dfs -put`, and EMR's directory marker.
_HIDDEN_SUFFIXES = ("._COPYING_", "_$folder$")
# Hive's staging directories, whose names can contain `=` like those of partitions.
_HIVE_STAGING_PREFIXES = ("_tmp.", "_task_tmp.")
_TABLE_FORMAT_BY_MARKER = {
    "_delta_log": "Delta Lake",
    "_spark_metadata": "Spark Structured Streaming",
    ".hoodie": "Hudi",
    ".hoodie_partition_metadata": "Hudi",
}
_ICEBERG_METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")
_TABLE_DATA_SUFFIXES = (".parquet", ".orc", ".avro")
_SEQUENCE_FILE_MAGIC = b"SEQ"


class ManifestCache:
    """The manifests read while one input is listed, so that each is read once."""

    def __init__(self, filesystem: FileSystem) -> None:
        self._filesystem = filesystem
        self._manifests_by_directory: dict[str, Manifest | None] = {}

    def read(self, directory: str, *, strict: bool = True) -> Manifest | None:
        if directory not in self._manifests_by_directory:
            manifest = Manifest.read(self._filesystem, directory, strict=strict)
            self._manifests_by_directory[directory] = manifest
        return self._manifests_by_directory[directory]

    def read_ancestors(self, path: str) -> None:
        """Read the manifests that can list `path`, if it is a part file."""
        for directory in self._get_output_directories(path):
            with suppress(PermissionError):
                self.read(directory, strict=False)

    def is_job_output(self, path: str, size: int) -> bool:
        """Whether a manifest that was already read lists the part file `path` with `size`."""
        return any(
            manifest.sizes_by_name.get(path[len(directory) :].lstrip("/")) == size
            for directory in self._get_output_directories(path)
            if (manifest := self._manifests_by_directory.get(directory))
        )

    @staticmethod
    def _get_output_directories(path: str) -> tuple[str, ...]:
        """Return the output directory of `path` if it is a main part, and if it is a named one."""
        if not is_part_file(path):
            return ()
        return (parent := posixpath.dirname(path)), posixpath.dirname(parent)


def is_visible(name: str) -> bool:
    return not name.startswith(("_", ".")) and not name.endswith(_HIDDEN_SUFFIXES)


def is_visible_directory(name: str) -> bool:
    """Like `is_visible`, but also true for a partition directory such as `_day=1`."""
    is_partition = name.startswith("_") and "=" in name
    return is_visible(name) or (is_partition and not name.startswith(_HIVE_STAGING_PREFIXES))


def list_data_files(
    filesystem: FileSystem, directory: str, manifests: ManifestCache | None = None
) -> list[FileEntry]:
    """Return the data files below `directory`. Raise UsageError for a table or a damaged output."""
    manifests = manifests or ManifestCache(filesystem)

    def should_list(name: str) -> bool:
        if is_visible_directory(name):
            return True
        if table_format := _TABLE_FORMAT_BY_MARKER.get(name):
            raise _make_table_error(filesystem, directory, table_format, name)
        return name == SUCCESS

    entries_by_path = {entry.path: entry for entry in filesystem.walk_paths(directory, should_list)}
    excluded_paths: set[str] = set()
    for path, entry in entries_by_path.items():
        parent, _, name = path.rpartition("/")
        if name == SUCCESS and (manifest := manifests.read(parent or "/")):
            _check_parts(filesystem, parent or "/", manifest)
            # A named output is read only if the input names its subdirectory.
            excluded_paths.update(
                f"{parent}/{n}"
                for n in manifest.sizes_by_name
                if "/" in n and not is_partition_part(n)
            )
        if not is_visible(name) or f"/{SUCCESS}/" in path[len(directory) :]:
            excluded_paths.add(path)
        elif name.endswith(_ICEBERG_METADATA_SUFFIXES):
            if parent.endswith("/metadata") and parent != directory:
                raise _make_table_error(filesystem, directory, "Iceberg", f"metadata/{name}")
        elif name == "index" and f"{parent}/data" in entries_by_path:
            magic = filesystem.read_chunks(
                path, *filesystem.get_size_and_version(entry), end=len(_SEQUENCE_FILE_MAGIC)
            )
            if b"".join(magic) == _SEQUENCE_FILE_MAGIC:
                # A MapFile, whose records are all in `data`.
                excluded_paths.update((path, f"{parent}/bloom"))
    return [entry for path, entry in entries_by_path.items() if path not in excluded_paths]


def check_parent_directories(
    filesystem: FileSystem,
    matches: Iterable[FileEntry],
    data_paths: Collection[str],
    manifests: ManifestCache,
) -> None:
    """Raise UsageError if `matches` select from a table or from an incomplete output."""
    matches = [match for match in matches if is_visible_directory(match.name)]
    part_directories = {path.rpartition("/")[0] for path in data_paths if is_part_file(path)}
    selected = {m.path if m.is_directory else posixpath.dirname(m.path) for m in matches}
    matched_directories = {match.path for match in matches if match.is_directory}
    for directory in sorted(selected & part_directories):
        # A policy may limit access to the input itself.
        with suppress(PermissionError):
            if directory not in matched_directories and (own_manifest := manifests.read(directory)):
                _check_parts(filesystem, directory, own_manifest)
                continue
            parent, output_name = posixpath.split(directory)
            # `TableSnapshot` checks the files of a partition.
            if "=" not in output_name and (manifest := manifests.read(parent)):
                _check_parts(filesystem, parent, manifest, output_name)
    if part_directories or any(path.endswith(_TABLE_DATA_SUFFIXES) for path in data_paths):
        roots = {strip_partition_directories(directory) or "/" for directory in selected}
        for root in sorted(roots):
            with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
                check_not_table_format(filesystem, root, is_listed=root in matched_directories)


def check_not_table_format(
    filesystem: FileSystem, directory: str, *, is_listed: bool = False
) -> None:
    """`is_listed` means that `list_data_files` has already looked for markers in `directory`."""
    for marker in () if is_listed else ("_delta_log", "_spark_metadata", ".hoodie"):
        if filesystem.stat_directory(posixpath.join(directory, marker)):
            raise _make_table_error(filesystem, directory, _TABLE_FORMAT_BY_MARKER[marker], marker)
    parent, name = posixpath.split(directory)
    if name == "data":
        for entry in filesystem.list_directory(posixpath.join(parent, "metadata")):
            if entry.name.endswith(_ICEBERG_METADATA_SUFFIXES):
                raise _make_table_error(filesystem, parent, "Iceberg", f"metadata/{entry.name}")


def _make_table_error(
    filesystem: FileSystem, directory: str, table_format: str, marker: str
) -> UsageError:
    return UsageError(
        f"{_format_path(filesystem, directory)} contains a table in {table_format} format "
        f"({marker}). Its data files can include uncommitted, deleted and outdated rows, so they "
        "are not read directly. Export the table to Parquet, or give each current data file as "
        "an input."
    )


def _check_parts(
    filesystem: FileSystem, directory: str, manifest: Manifest, output_name: str = ""
) -> None:
    """Compare the main parts, or those of the named output `output_name`, with `manifest`."""
    expected_sizes = {
        name: size
        for name, size in manifest.sizes_by_name.items()
        if posixpath.dirname(name) == output_name and is_visible(posixpath.basename(name))
    }
    if output_name and not expected_sizes:
        return
    entries = filesystem.list_directory(posixpath.normpath(posixpath.join(directory, output_name)))
    actual_sizes = {
        posixpath.join(output_name, entry.name): entry.size
        for entry in entries
        if not entry.is_directory
    }
    problems = [
        f"{name} has {actual_sizes[name]:,} bytes instead of {size:,}"
        if name in actual_sizes
        else f"{name} is missing"
        for name, size in sorted(expected_sizes.items())
        if actual_sizes.get(name) != size
    ]
    problems += (f"{name} is not listed" for name in manifest.find_unlisted_parts(actual_sizes))
    if problems:
        remainder = f"; and {len(problems) - 3:,} more" if len(problems) > 3 else ""
        raise UsageError(
            f"The job output {_format_path(filesystem, directory)} differs from its manifest: "
            f"{'; '.join(problems[:3])}{remainder}. Copy it again or rerun its job. "
            f"If the change is intended, remove its {SUCCESS}."
        )


def _format_path(filesystem: FileSystem, path: str) -> str:
    return filesystem.get_url(path).removeprefix("file://")
