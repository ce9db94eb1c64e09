"""Parses blocks of CSV rows: with Polars if all rows are regular data, and otherwise row by row."""

import csv
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core import counters
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.csv.row_classifier import (
    TOTAL_INITIALS,
    TOTAL_LABEL,
    has_total_label,
    is_total_row,
)
from tidemill_core.formats.csv.row_splitter import (
    QuoteIndex,
    RowBlock,
    read_row_blocks,
    suggest_escape,
)
from tidemill_core.formats.csv.sniffer import FORMULA, CsvFileInfo, sniff_csv, unescape_formula
from tidemill_core.formats.rows.batches import ABSENT, Column, RowBatch
from tidemill_core.formats.rows.converter import RowConverter, reject_row
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.text.encoding import UTF_8, make_decode_error
from tidemill_core.formats.text.line_splitter import (
    Offsets,
    TextBlock,
)

if TYPE_CHECKING:
    from tidemill_core.formats.csv.format import Csv

# For smaller or wider blocks, the overhead of calling Polars exceeds the gain.
_MIN_POLARS_BYTES = 2000
_MAX_POLARS_FIELDS_PER_ROW = 10
_BLANKS = " \t\r\n\x1a"


def read_csv(split: FileSplit, options: Csv) -> Iterator[RowBatch]:
    schema = options.get_input_schema(split.name, split.partition_types)
    if (info := sniff_csv(split, options, schema)) is None:
        return
    if split.start == 0:
        split.counters.update(+info.omitted_counts)
    parser = _BlockParser(split, options, info, schema)
    for row_block in read_row_blocks(split, options, info):
        yield from parser.parse_block(row_block)


class _BlockParser:
    def __init__(
        self, split: FileSplit, options: Csv, info: CsvFileInfo, schema: RowSchema
    ) -> None:
        self._split, self._options, self._info = split, options, info
        self._dialect, self._field_count = info.dialect, len(info.names)
        self._header = None if options.repeated_headers == "keep" else info.header
        # Comma- and semicolon-separated files follow RFC 4180. Others often have no quoting.
        self._checks_multiline = not (options.multiline or info.dialect.delimiter in ",;")
        indices_by_name = {name: i for i, name in enumerate(info.names) if name is not None}
        self._unnamed_indices = [index for index, name in enumerate(info.names) if name is None]
        self._min_field_count = max(indices_by_name.values(), default=-1) + 1
        columns = schema.match_columns(list(indices_by_name), split.name)
        self._fields = [field for _, field in columns]
        self._indices_by_field = {f: indices_by_name[n] for n, f in columns if n is not None}
        self._selected_indices = set(self._indices_by_field.values())
        parse_options = info.infer_parse_options(self._indices_by_field, options)
        self._converter = RowConverter(split, schema.row_class, parse_options, schema.row_filter)

    def parse_block(self, row_block: RowBlock) -> Iterator[RowBatch]:
        block, first_line = row_block.block, row_block.first_line
        quotes, line_starts = row_block.quotes, row_block.line_starts
        starts = quotes.filter_unquoted(line_starts)

        def locate_row(start: int) -> str:
            if first_line is None:
                return f"byte {block.get_offset(start):,}"
            return f"line {first_line + np.searchsorted(line_starts, start):,}"

        columns: dict[int, Column] | None = None
        if self._is_rectangular(block.data, quotes, starts, len(line_starts)):
            columns = self._parse_with_polars(block, starts)
        if columns is None:
            rows_by_start = {}
            for start, end in pairwise([*starts.tolist(), len(block.data)]):
                data = block.data[start:end]
                try:
                    if row := self._parse_row(data.decode(block.encoding, block.errors)):
                        rows_by_start[start] = row
                except UnicodeDecodeError as error:
                    offset, raw = block.offset + start + error.start, data.rstrip(b"\r\n")
                    name = self._split.name
                    self._split.reject(make_decode_error(name, block.encoding, error, offset, raw))
                except ValueError as error:
                    problem = f"{error}{suggest_escape(data, self._dialect)}"
                    offset, text = block.get_offset(start), data.decode(block.encoding, "replace")
                    reject_row(self._split, locate_row(start), offset, problem, text.rstrip("\r\n"))
            starts, rows = np.array(list(rows_by_start), np.int64), rows_by_start.values()
            columns = {i: [row[i] for row in rows] for i in self._selected_indices}
        absent = [ABSENT] * len(starts)
        by_field = {f: columns.get(self._indices_by_field.get(f, -1), absent) for f in self._fields}
        offsets = block.get_offsets(starts)
        yield from self._converter.convert(offsets, by_field, lambda i: locate_row(starts[i]))

    def _is_rectangular(
        self, data: bytes, quotes: QuoteIndex, starts: Offsets, line_count: int
    ) -> bool:
        """Return whether `data` is RFC 4180 with the header's field count in every row."""
        dialect = self._dialect
        escapes = [dialect.escape, dialect.quote] if dialect.escape else []
        if (
            len(data) < _MIN_POLARS_BYTES
            or len(starts) * _MAX_POLARS_FIELDS_PER_ROW < self._field_count
            or dialect.is_spaced
            or not quotes.is_regular()
            or (b"\r" in data and _has_lone_carriage_return(data))
            or any(f"{dialect.escape}{character}".encode() in data for character in escapes)
        ):
            return False
        delimiters = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(dialect.delimiter))
        unquoted = quotes.filter_unquoted(delimiters)
        if self._checks_multiline and len(unquoted) < len(delimiters) and len(starts) < line_count:
            return False
        step = self._field_count - 1
        if len(unquoted) != step * len(starts) or not step:
            return len(unquoted) == step == 0
        firsts, lasts = unquoted[::step], unquoted[step - 1 :: step]
        return bool((starts <= firsts).all() and (lasts[:-1] < starts[1:]).all())

    def _parse_with_polars(self, block: TextBlock, starts: Offsets) -> dict[int, Column] | None:
        """Return the selected columns, or None if some row may have to be omitted or rejected."""
        data, selected = block.data, self._selected_indices
        try:
            if block.encoding != UTF_8 or not data.isascii():
                data = data.decode(block.encoding, block.errors).encode()
        except UnicodeError:
            return None
        indices = sorted({0, *selected, *self._unnamed_indices})
        frame = pl.read_csv(
            # The dummy line keeps Polars from taking the first bytes for a BOM or a zlib header.
            b"".join([b"-\n", data, b"" if data.endswith(b"\n") else b"\n"]),
            has_header=False,
            skip_lines=1,
            schema=dict.fromkeys(map(str, range(self._field_count)), pl.String),
            columns=indices,
            separator=self._dialect.delimiter,
            quote_char=self._dialect.quote,
            missing_utf8_is_empty_string=True,
            raise_if_empty=False,
        )
        columns = dict(zip(indices, frame.rechunk().get_columns(), strict=True))
        if frame.height != len(starts) or any(
            (columns[i] != "").any() for i in self._unnamed_indices
        ):
            return None
        first_bytes = np.frombuffer(block.data, np.uint8).take(starts)
        if len(rows := np.flatnonzero(self._may_start_special_row.take(first_bytes))):
            suspects = columns
            if len(rows) < len(starts):
                suspects = {index: column.gather(rows) for index, column in columns.items()}
            names = self._header and self._header.cells
            if self._may_have_blank_or_total_row(suspects[0], data) or (
                names and all(_contains(c, names.get(i, ""), True) for i, c in suspects.items())
            ):
                return None
        if self._options.escape_formulas is not False and b"'" in data:
            for index in selected:
                column = columns[index]
                if column.str.starts_with("'").any() and _contains(column, f"^'{FORMULA}"):
                    if self._options.escape_formulas is None:
                        return None
                    columns[index] = column.str.replace(f"^'({FORMULA})", "$1")
        return {index: columns[index] for index in selected}

    @cached_property
    def _may_start_special_row(self) -> NDArray[np.bool_]:
        """For each byte, whether it may start a blank row, a row of totals or a repeated header."""
        name = self._header.fields[0].strip().strip('"') if self._header else ""
        dialect = self._dialect
        characters = f'{TOTAL_INITIALS}{name[:1]}{dialect.delimiter}{dialect.quote or ""}"'
        units = np.arange(256)
        return (units <= ord(" ")) | (units > 127) | np.isin(units, list(map(ord, characters)))

    def _may_have_blank_or_total_row(self, first_column: pl.Series, data: bytes) -> bool:
        dialect = self._dialect
        label = "" if self._options.totals == "keep" else TOTAL_LABEL
        if not _contains(first_column, f"(?i)^(?:{label}|[{_BLANKS}]*)$"):
            return False
        delimiter, quote = (rf"\x{ord(c):02x}" for c in (dialect.delimiter, dialect.quote or " "))
        pattern = rf"(?im)^[{_BLANKS}{delimiter}]*\n"
        if label:
            pattern += rf"|^[{delimiter}{quote}]*{label}(?:[{delimiter}{quote}\r]|$)"
        return _contains(pl.Series([data.decode().removesuffix("\n") + "\n"]), pattern)

    def _parse_row(self, text: str) -> list[str] | None:
        """Return the fields, or None for an omitted row. Raise ValueError for an invalid row."""
        dialect, options = self._dialect, self._options
        if not text.strip(_BLANKS + dialect.delimiter):
            is_record = self._field_count == 1 or dialect.delimiter in text
            if options.blank_rows == "skip" or not is_record:
                self._split.counters[counters.CSV_BLANK_ROWS] += 1
                return None
        if dialect.quote is None or dialect.quote not in text:
            fields = text.rstrip("\r\n").split(dialect.delimiter)
        else:
            fields = self._split_quoted_row(dialect.normalize_escapes(text))
        if dialect.is_spaced:
            fields = [field.strip(" ") for field in fields]
        if self._is_repeated_header(fields, text):
            self._split.counters[counters.CSV_REPEATED_HEADERS] += 1
            return None
        if options.totals != "keep" and has_total_label(fields):
            if options.totals == "skip":
                self._split.counters[counters.CSV_TOTAL_ROWS] += 1
                return None
            if is_total_row(fields, self._info.sample_rows):
                raise ValueError(
                    "this looks like a row of totals, which would count every value twice. "
                    'Pass totals="skip" to omit such rows, or totals="keep" if they are data'
                )
        if len(fields) != self._field_count or self._unnamed_indices:
            fields = self._fit_to_header(fields)
        if "'" in text:
            for index in self._selected_indices:
                fields[index] = unescape_formula(fields[index], options)
        return fields

    def _split_quoted_row(self, text: str) -> list[str]:
        dialect = self._dialect
        lines = re.findall(r"[^\r\n]+", text) if self._checks_multiline else []
        if len(lines) > 1 and all(
            line.count(dialect.delimiter) + 1 == self._field_count > 1 for line in lines
        ):
            raise ValueError(
                f"a quoted field spans {len(lines):,} lines, and each of them could be a row. "
                "If quotes are plain text, pass quote=None. If this is one row, pass multiline=True"
            )
        try:
            return list(next(dialect.create_reader([text], strict=not dialect.is_spaced)))
        except csv.Error:
            raise ValueError(
                "text follows a closing quote. A quote inside a quoted field must be doubled. "
                "If this file's quotes are plain text, pass quote=None"
            ) from None

    def _is_repeated_header(self, fields: list[str], text: str) -> bool:
        header = self._header
        # Comparing the last field first is a fast path.
        if header is None or header.fields[-1].strip() not in fields[-1]:
            return False
        if not header.is_repeated_by(fields):
            return False
        if self._options.repeated_headers == "skip" or text[0] == "\ufeff":
            return True
        if text[0] == self._dialect.quote and not self._info.is_header_quoted:
            return False  # CsvWriter marks a data row in this way.
        if self._header_has_labels:
            return True
        raise ValueError(
            'the row equals the header. If files were concatenated, pass repeated_headers="skip". '
            'If it is data, pass repeated_headers="keep"'
        )

    @cached_property
    def _header_has_labels(self) -> bool:
        header = self._header
        return bool(header and header.count_labels(header.select_body(self._info.sample_rows)))

    def _fit_to_header(self, fields: list[str]) -> list[str]:
        """Return `fields` with the header's field count, by adding or removing empty fields."""
        problem = f"the row has {len(fields)} fields, and the table has {self._min_field_count}"
        if len(fields) < self._min_field_count and not self._options.pad:
            raise ValueError(
                f"{problem}. If rows may omit trailing fields, pass pad=True. If this row is a "
                "note or is truncated, remove it"
            )
        if "".join(fields[self._field_count :]).strip():
            raise ValueError(
                f"{problem}. A field that contains {self._dialect.delimiter!r} must be in quotes, "
                "unless the file has another delimiter="
            )
        fields = (fields + [""] * self._field_count)[: self._field_count]
        for index in self._unnamed_indices:
            if fields[index].strip():
                raise ValueError(f"field {index + 1} has a value. Name its column in the header")
        return fields


def _has_lone_carriage_return(data: bytes) -> bool:
    units = np.frombuffer(data, np.uint8)
    is_lone = (units[:-1] == ord("\r")) & (units[1:] != ord("\n"))
    return data.endswith(b"\r") or bool(is_lone.any())


def _contains(column: pl.Series, pattern: str, literal: bool = False) -> bool:
    return bool(column.str.contains(pattern, literal=literal).any())
