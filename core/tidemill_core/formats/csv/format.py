"""`tm.Csv` and its options. The reader and the writer are imported on first use."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from tidemill_core.errors import UsageError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.rows.options import (
    check_column_names,
    check_decimal_mark,
    check_schema_options,
)
from tidemill_core.formats.rows.table_format import TableFormat
from tidemill_core.formats.text.encoding import is_byte_splittable
from tidemill_core.formats.text.format import TextOptions
from tidemill_core.runtime.interfaces import Sink

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext

# CsvWriter writes one header on line 1, only data below it, and escaped formulas.
_JOB_OUTPUT_DEFAULTS: dict[str, Any] = {
    "skip": 0,
    "totals": "keep",
    "repeated_headers": "keep",
    "escape_formulas": True,
}


@dataclass(kw_only=True)
class Csv(TextOptions, TableFormat):
    """A table with a header. Fields are strings unless `types` or `rows` says otherwise."""

    # None: detect a comma, semicolon, tab or pipe on input, and write a comma.
    delimiter: str | None = None
    quote: str | None = '"'
    # For input: the character that escapes a quote, or itself, in a quoted field.
    escape: str | None = None
    # Whether quoted line breaks are accepted even where each line could be a row.
    multiline: bool = False
    # Whether the file has a header, or the column names of one that has none.
    # None: it has one, and a header that looks like data is an error.
    header: bool | Sequence[str] | None = None
    # The number of lines above the table. None: detect title rows.
    skip: int | None = None
    # Whether a row may omit trailing fields.
    pad: bool = False
    # Whether to "skip" or "keep" a spreadsheet's rows of totals. None: such a row is an error.
    totals: str | None = None
    # The same for rows that equal the header. None: skip them if they cannot be data.
    repeated_headers: str | None = None
    blank_rows: str = "skip"
    types: Mapping[str, Any] | None = None
    decimal: str | None = None
    date_format: str | None = None
    # None: True for output and for a job's part files. In other input, an escape is an error.
    escape_formulas: bool | None = None

    def __post_init__(self) -> None:
        self.base_suffix = ".tsv" if self.delimiter == "\t" else ".csv"
        super().__post_init__()
        check_schema_options(self.columns, self.types, self.rows)
        self.check_table_options()
        for option in ("delimiter", "quote", "escape"):
            character = getattr(self, option)
            if character is not None and not (
                isinstance(character, str)
                and len(character) == 1
                and character.isascii()
                and character not in "\r\n"
            ):
                raise UsageError(f"{option}= must be one ASCII character, not {character!r}.")
        if self.quote is not None and self.quote in (self.delimiter or ",;\t| "):
            raise UsageError(f"{self.quote!r} cannot be both the delimiter and the quote.")
        if self.escape and (not self.quote or self.escape in (self.delimiter or ",;\t| ")):
            raise UsageError(f"escape={self.escape!r} needs a quote=, and must not be a delimiter.")
        if self.escape == self.quote:
            self.escape = None  # Doubled quotes are always accepted.
        if not isinstance(self.header, bool | None):
            check_column_names("header", self.header)
        check_decimal_mark(self.decimal)
        for option in ("totals", "repeated_headers", "blank_rows"):
            value = getattr(self, option)
            if value not in ("skip", "keep", getattr(Csv, option)):
                raise UsageError(f'{option}= must be "skip" or "keep", not {value!r}.')
        if self.skip is not None and not (isinstance(self.skip, int) and self.skip >= 0):
            raise UsageError(f"skip= must be a number of lines, not {self.skip!r}.")
        self.splittable = is_byte_splittable(self.encoding, self.special_characters)
        self.needs_prescan = self.splittable and self.quote is not None

    @property
    def special_characters(self) -> str:
        """The characters that the reader may look for in undecoded bytes."""
        return (self.delimiter or ",;\t|") + (self.quote or "") + (self.escape or "")

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.formats.csv.reader import read_csv

        return read_csv(split, self._resolve_defaults(split))

    def prescan(self, split: FileSplit) -> bytes:
        from tidemill_core.formats.csv.row_splitter import prescan_csv

        return prescan_csv(split, self._resolve_defaults(split))

    def _resolve_defaults(self, split: FileSplit) -> Csv:
        """Return the options for `split`. A part that CsvWriter wrote has no ambiguous rows."""
        if not (split.is_job_output and re.search(r"\.[ct]sv(\.\w+)?$", split.name)):
            return self
        defaults = {k: v for k, v in _JOB_OUTPUT_DEFAULTS.items() if getattr(self, k) is None}
        return dataclasses.replace(self, multiline=True, **defaults)

    def adopt_table_schema(self, schema: bytes) -> Csv:
        from tidemill_core.formats.csv.table_header import find_table_columns

        return dataclasses.replace(self, columns=find_table_columns(schema, self), rows=None)

    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        from tidemill_core.formats.csv.writer import CsvWriter

        if self.escape is not None:
            raise UsageError("escape= applies only to input. Remove it from the output format.")
        options = dataclasses.replace(
            self,
            header=True if self.header is None else self.header,
            escape_formulas=self.escape_formulas is not False,
        )
        return CsvWriter(stream, options, task)
