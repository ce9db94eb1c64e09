"""Formats the first rows of a Parquet file or a SequenceFile for a terminal."""

from collections.abc import Sequence

from tidemill.text_format import escape_control_characters, format_count
from tidemill_core.formats.preview import HEAD_BYTES, detect_row_format, read_row_preview
from tidemill_core.storage import open_input
from tidemill_core.storage.filesystem import FileSystem
from tidemill_proto.job_pb2 import InputFile

MAX_ROWS = 20


def format_row_preview(file: InputFile, store: FileSystem | None) -> str | None:
    """Return a title and tab-separated rows, or None if `file` has another format."""
    with open_input(file, store) as stream:
        format_name = detect_row_format(stream.read(HEAD_BYTES))
        if format_name is None:
            return None
        preview = read_row_preview(stream, file.name, file.size, MAX_ROWS)
    extent = format_count(len(preview.rows), "row")
    if preview.row_count != len(preview.rows):
        extent = f"the first {extent}"
    if preview.column_count > len(preview.column_names):
        extent += f" of the first {len(preview.column_names)} columns"
    lines = [_escape_cell(f"{file.name} ({format_name}), {extent}:")]
    lines += [_format_row(preview.column_names), *map(_format_row, preview.rows)]
    return "\n".join(lines) + "\n"


def _format_row(cells: Sequence[str | None]) -> str:
    return "\t".join(map(_escape_cell, cells))


def _escape_cell(cell: str | None) -> str:
    return "null" if cell is None else escape_control_characters(cell).replace("\t", r"\t")
