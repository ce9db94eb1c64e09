"""Compares the `name=value` directories of an existing table with the values that a job writes.

Values are compared, not names, as each engine has its own escaping and its own timestamp format.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tidemill_core.formats.partitions import has_type, parse_partition_texts, parse_value
from tidemill_core.formats.table_checks import make_mismatch_error
from tidemill_core.storage.directories import is_visible
from tidemill_core.storage.filesystem import FileEntry, FileSystem

type PartitionKey = tuple[tuple[str, Any], ...]


def _parse_key(name: str, types: Mapping[str, str]) -> PartitionKey:
    """Return the partition columns and values of the file `name`, which is relative to a table."""
    pairs = []
    for column, text in parse_partition_texts(name).items():
        type_name = types.get(column, "str")
        pairs.append((column, parse_value(text, type_name) if has_type(text, type_name) else text))
    return tuple(pairs)


def _list_subdirectories(filesystem: FileSystem, root: str, directory: str) -> Iterator[str]:
    for entry in filesystem.list_directory(posixpath.join(root, directory).rstrip("/"), is_visible):
        if entry.is_directory and "=" in entry.name:
            yield posixpath.join(directory, entry.name)


def check_directory_types(
    filesystem: FileSystem, root: str, columns: Sequence[str], types: Mapping[str, str]
) -> None:
    """Raise ContractError unless each directory's value can be read as its column's type."""
    directories = [""]
    unchecked = {column for column in columns if types.get(column, "str") != "str"}
    for column in columns:
        if not unchecked:
            return
        directories = [
            d for each in directories for d in _list_subdirectories(filesystem, root, each)
        ]
        for directory in directories if column in unchecked else ():
            if not has_type(parse_partition_texts(f"{directory}/").get(column), types[column]):
                raise make_mismatch_error(
                    f"its directory {directory} has a string, and the job's {column!r} has the "
                    f"type {types[column]}. Emit strings in the format of that directory"
                )
        unchecked.discard(column)


def list_partition_entries(
    filesystem: FileSystem, root: str, part_names: Sequence[str], types: Mapping[str, str]
) -> Iterator[tuple[str, FileEntry]]:
    """Yield the relative name and the entry of everything in the partitions of `part_names`."""
    keys = {_parse_key(name, types) for name in part_names}
    directory_keys = {_parse_key(f"{posixpath.dirname(name)}/", types) for name in part_names}
    directories = [""]
    for depth in range(1, max(map(len, keys), default=0) + 1):
        prefixes = {key[:depth] for key in directory_keys}
        directories = [
            directory
            for parent in directories
            for directory in _list_subdirectories(filesystem, root, parent)
            if _parse_key(f"{directory}/", types) in prefixes
        ]
    for directory in filter(None, directories):
        for entry in filesystem.list_directory(f"{root}/{directory}", is_visible):
            # None and "" share a directory, but are different partitions.
            if _parse_key(name := f"{directory}/{entry.name}", types) in keys:
                yield name, entry
