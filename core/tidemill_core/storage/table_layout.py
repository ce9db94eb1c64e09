"""Finds the layout of an existing table, which a job must match in order to add files to it."""

import io
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress

from google.protobuf import json_format

from tidemill_core.errors import InputError, UsageError
from tidemill_core.formats.compression import get_codec_for_file
from tidemill_core.formats.decompression import CorruptDataError
from tidemill_core.formats.partitions import parse_partition_texts
from tidemill_core.formats.table_checks import get_data_suffix
from tidemill_core.sizes import KB, MB
from tidemill_core.storage.commit_log import CommitLog
from tidemill_core.storage.directories import check_not_table_format, is_visible
from tidemill_core.storage.filesystem import FileEntry, FileSystem
from tidemill_core.storage.inputs import open_input
from tidemill_core.storage.manifest import (
    Manifest,
    decode_documents,
    is_appended_part,
    write_document,
)
from tidemill_proto.job_pb2 import InputFile, TableLayout

_MAX_HEADER_BYTES = 1 * MB


def read_recorded_layout(filesystem: FileSystem, log: CommitLog) -> TableLayout | None:
    if not filesystem.stat_directory(log.layout_directory):
        return None
    names = (entry.name for entry in filesystem.list_directory(log.layout_directory))
    for document in decode_documents(names):
        if log.has_commit(document["commit"]):
            return json_format.ParseDict(document["layout"], TableLayout())
    return None


def record_layout(
    filesystem: FileSystem, log: CommitLog, layout: TableLayout, commit_id: str
) -> None:
    filesystem.remove(log.layout_directory)
    filesystem.make_directory(log.layout_directory)
    document = {"commit": commit_id, "layout": json_format.MessageToDict(layout)}
    write_document(filesystem, log.layout_directory, document)


def find_layout(filesystem: FileSystem, directory: str) -> TableLayout | None:
    """Return the layout of the table in `directory`, or None if it has no data files."""
    if not filesystem.stat(directory):
        return None
    log = CommitLog(filesystem, directory)
    if layout := read_recorded_layout(filesystem, log):
        return layout
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        check_not_table_format(filesystem, directory)
    manifest = Manifest.read(filesystem, directory)
    has_log = log.exists()
    files = (
        (entry, entry.path.removeprefix(f"{directory}/"))
        for entry in _iter_data_files(
            filesystem, directory, has_named_outputs=bool(manifest) or has_log
        )
        if not (has_log and is_appended_part(entry.path))
    )
    layout = describe_files(filesystem, files)
    if layout and manifest:
        layout.partition_types.update(manifest.partition_types)
    return layout


def has_parts(filesystem: FileSystem, directory: str) -> bool:
    """Whether the table in `directory` has data files, other than those of named outputs."""
    return any(_iter_data_files(filesystem, directory, has_named_outputs=True))


def _iter_data_files(
    filesystem: FileSystem, directory: str, *, has_named_outputs: bool
) -> Iterator[FileEntry]:
    for entry in sorted(filesystem.list_directory(directory, is_visible)):
        if not entry.is_directory:
            yield entry
        elif "=" in entry.name:
            yield from _iter_data_files(filesystem, entry.path, has_named_outputs=False)
        elif not has_named_outputs:
            raise UsageError(
                f"{filesystem.get_url(directory).removeprefix('file://')} is not a table: its "
                f"subdirectory {entry.name} is not named name=value. Choose another output."
            )


def describe_files(
    filesystem: FileSystem, files: Iterable[tuple[FileEntry, str]]
) -> TableLayout | None:
    """Return the layout of the first of `files` with content. Each has its name in the table."""
    for entry, name in files:
        if not entry.size:
            continue
        layout = TableLayout(
            suffix=get_data_suffix(posixpath.basename(name)),
            partition_columns=parse_partition_texts(name),
        )
        if layout.suffix not in (".parquet", ".csv", ".tsv"):
            return layout
        file = InputFile(url=filesystem.get_url(entry.path), name=name, size=entry.size)
        with open_input(file, filesystem) as stream:
            try:
                if layout.suffix == ".parquet":
                    from tidemill_core.formats.parquet.reader import read_table_layout

                    read_table_layout(stream, name, layout)
                else:
                    layout.schema = _read_header(stream, name)  # type: ignore[arg-type]
            except (InputError, CorruptDataError) as error:
                raise UsageError(f"Cannot read the table's columns from {name}: {error}") from None
        if layout.schema:
            return layout
    return None


def _read_header(stream: io.BufferedIOBase, name: str) -> bytes:
    """Return the first row of a CSV file, undecoded. Only the job knows its dialect."""
    chunks: Iterator[bytes] = iter(lambda: stream.read(64 * KB), b"")
    if codec := get_codec_for_file(name):
        chunks = codec.decompress(stream.read, 64 * KB)
    data = b""
    for chunk in chunks:
        data += chunk
        end = -1
        with suppress(ValueError):
            while data.count(b'"', 0, end := data.index(b"\n", end + 1)) % 2:
                pass
            return data[: end + 1]
        if len(data) > _MAX_HEADER_BYTES:
            break
    return data
