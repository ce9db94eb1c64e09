"""Reads the first rows of a Parquet file or a SequenceFile as text.

A small file can decompress to gigabytes, or crash PyArrow. A daemon must call `read_row_preview` in
a subprocess.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO, NoReturn

from tidemill_core.errors import ContractError, InputError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.sequence_file.format import MAGIC, SequenceFile
from tidemill_core.formats.text.value_formatter import format_field
from tidemill_core.sizes import KB

MAX_COLUMNS = 100
MAX_CELL_LENGTH = 200
HEAD_BYTES = 5
_PARQUET_PREFIX = b"PAR1\x15"


@dataclass(frozen=True)
class RowPreview:
    column_names: list[str]
    # Empty for a SequenceFile.
    column_types: list[str]
    # None is a null.
    rows: list[list[str | None]]
    # These include what the preview omits. A SequenceFile does not store its row count.
    column_count: int
    row_count: int | None


def detect_row_format(head: bytes) -> str | None:
    """Return the name of the binary row format whose files start with `head`, or None."""
    if head.startswith(_PARQUET_PREFIX):
        return "Parquet"
    return "SequenceFile" if head.startswith(MAGIC) else None


def read_row_preview(stream: BinaryIO, name: str, size: int, max_rows: int) -> RowPreview:
    """`stream` must have a format that `detect_row_format` recognizes. Raises InputError."""
    stream.seek(0)
    if detect_row_format(stream.read(HEAD_BYTES)) == "Parquet":
        return _read_parquet_preview(stream, name, max_rows)
    rows = list(islice(_iterate_sequence_file(stream, name, size), max_rows + 1))
    row_count = len(rows) if len(rows) <= max_rows else None
    return RowPreview(["key", "value"], [], rows[:max_rows], 2, row_count)


def _read_parquet_preview(stream: BinaryIO, name: str, max_rows: int) -> RowPreview:
    from tidemill_core.formats.parquet.reader import read_first_rows

    schema, row_count, rows = read_first_rows(stream, name, max_rows, MAX_COLUMNS)
    return RowPreview(
        list(map(_truncate_text, schema.names[:MAX_COLUMNS])),
        [_truncate_text(str(data_type)) for data_type in schema.types[:MAX_COLUMNS]],
        [list(map(_format_cell, row)) for row in rows],
        len(schema),
        row_count,
    )


def _iterate_sequence_file(stream: BinaryIO, name: str, size: int) -> Iterator[list[str | None]]:
    def raise_error(error: InputError) -> NoReturn:
        raise error

    split = FileSplit(name, size, 0, size, stream, 64 * KB, raise_error)
    for batch in SequenceFile(errors="replace").read(split):
        for pair in zip(batch.keys(), batch.values(), strict=True):
            yield list(map(_format_cell, pair))


def _format_cell(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bytes):
        return _truncate_text(repr(value[:MAX_CELL_LENGTH]))
    try:
        return _truncate_text(format_field(value))
    except ContractError:
        # A list or struct contains bytes that are not text.
        return _truncate_text(repr(value))


def _truncate_text(text: str) -> str:
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[: MAX_CELL_LENGTH - 1]}…"
