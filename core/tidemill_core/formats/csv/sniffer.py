"""Detects a CSV file's dialect, header and value formats from a sample of its first lines.

Every split of a file samples the same lines, so all splits get the same result.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tidemill_core import counters
from tidemill_core.errors import InputError
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.csv import row_classifier
from tidemill_core.formats.csv.row_classifier import SampleRow
from tidemill_core.formats.rows import value_parser
from tidemill_core.formats.rows.schema import Field, RowSchema, normalize_column_name
from tidemill_core.formats.text.encoding import check_is_text, make_decode_error
from tidemill_core.formats.text.line_splitter import read_blocks
from tidemill_core.formats.text.reader import LineBatch
from tidemill_core.runtime.task_context import format_short_repr
from tidemill_core.sizes import KB, MB

if TYPE_CHECKING:
    from tidemill_core.formats.csv.format import Csv

MAX_ROW_BYTES = 256 * MB
# The start of a cell that a spreadsheet evaluates, after any apostrophes that escape it.
FORMULA = r"'*[ \t\r\n]*[=+\-@]"
_SAMPLE_LINE_COUNT = 1000
_MAX_SAMPLE_BYTES = 4 * MB
_SNIFFED_ROW_COUNT = 100
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;]*', re.IGNORECASE)


def _increase_field_size_limit() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))


_increase_field_size_limit()


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None
    # Whether fields are padded with spaces.
    is_spaced: bool = False
    escape: str | None = None

    def normalize_escapes(self, text: str) -> str:
        """Return `text` with the escape sequences in quoted fields rewritten as in RFC 4180."""
        if self.escape is None or self.quote is None or self.escape not in text:
            return text
        escape, quote, delimiter = map(re.escape, (self.escape, self.quote, self.delimiter))
        quoted_field = (
            rf"(?s)(?<![^{delimiter}\r\n]){' *' * self.is_spaced}{quote}"
            rf"(?:[^{quote}{escape}]++|{escape}.|{quote}{quote})*+{quote}"
        )
        replacements = {self.escape: self.escape, self.quote: self.quote * 2}
        sequence = re.compile(f"{escape}([{escape}{quote}])")
        return re.sub(
            quoted_field, lambda field: sequence.sub(lambda m: replacements[m[1]], field[0]), text
        )

    def create_reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        # The limit is global, and a task gets that of the script that submitted its job.
        _increase_field_size_limit()
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=strict,
        )


@dataclass(frozen=True)
class CsvFileInfo:
    dialect: Dialect
    # None for an empty unnamed column, which spreadsheets export around a table.
    names: list[str | None]
    header: SampleRow | None
    is_header_quoted: bool
    # The title lines and unit rows above the body, by counter name.
    omitted_counts: Counter[str]
    # The zero-based line number and the byte offset at which the body starts.
    body_line: int
    body_offset: int
    sample_rows: list[SampleRow]

    def infer_parse_options(
        self, indices_by_field: dict[Field, int], options: Csv
    ) -> dict[str, value_parser.ParseOptions]:
        """Return the number and date formats of the typed columns, by field name."""
        marks_by_name, day_first_by_name = {}, {}
        for field, index in indices_by_field.items():
            texts = (row.cells.get(index, "") for row in self.sample_rows)
            if field.value_type in value_parser.NUMBER_TYPES and not options.decimal:
                marks_by_name[field.name] = value_parser.infer_decimal_marks(set(texts))
            elif field.value_type in value_parser.DATE_TYPES:
                day_first_by_name[field.name] = value_parser.infer_day_first(set(texts))
        all_marks = set().union(*marks_by_name.values())
        has_semicolons = self.dialect.delimiter == ";"
        # A column inherits the other columns' decimal mark only if it matches the delimiter.
        inherited = all_marks if all_marks == {"," if has_semicolons else "."} else set()
        parse_options = {}
        for field in indices_by_field:
            marks = marks_by_name.get(field.name) or inherited
            parse_options[field.name] = value_parser.ParseOptions(
                decimal=min(marks) if len(marks) == 1 else options.decimal,
                is_point_ambiguous=has_semicolons or "," in all_marks,
                day_first=day_first_by_name.get(field.name),
                date_format=options.date_format,
                empty_is_none=True,
            )
        return parse_options


def sniff_csv(split: FileSplit, options: Csv, schema: RowSchema) -> CsvFileInfo | None:
    """Return the structure of the file of `split`, or None if it has no rows."""
    line, delimiter = options.skip or 0, options.delimiter
    lines, offsets, is_truncated = _read_sample_lines(split, options, line)
    if lines and (sep_line := _SEP_LINE.fullmatch(lines[0].strip("\n "))):
        line = max(line, 1)
        delimiter = delimiter or (sep_line[1] if sep_line[1] in _DELIMITERS else None)
    delimiter = delimiter or _detect_delimiter(split.name, lines[line:], options)
    dialect = Dialect(delimiter, options.quote, escape=options.escape)
    spaced_dialect = replace(dialect, is_spaced=delimiter != " ")
    if not (rows := _parse_sample(lines, line, spaced_dialect, _SNIFFED_ROW_COUNT)):
        if not is_truncated:
            return None
        message = f"{split.name} starts with {len(lines):,} empty rows. Pass skip= to skip them."
        raise InputError(message, file=split.name)
    header, header_text = None, ""
    omitted_counts = Counter({counters.CSV_TITLE_LINES: line})
    if options.header in (None, True):
        header = rows[0]
        _check_header_encoding(split.name, options, lines[: header.end_line], offsets)
        required = {
            normalize_column_name(f.name) for f in schema.stored_fields if f.default is None
        }
        if options.skip is None:
            header = row_classifier.find_header(split.name, rows, required)
            _check_header_encoding(split.name, options, lines[: header.end_line], offsets)
        body = header.select_body(rows)
        # A declared column name in the row shows that it is the header.
        if not options.header and required.isdisjoint(map(normalize_column_name, header.fields)):
            row_classifier.check_header_is_not_data(split.name, header, body)
        line, omitted_counts[counters.CSV_TITLE_LINES] = header.end_line, header.start_line
        header_text = lines[header.start_line]
        raw_fields = _parse_sample(lines[:line], header.start_line, dialect, 1)[0].fields
        if {field != field.strip(" ") for field in raw_fields[1:] if field} == {True}:
            dialect = spaced_dialect
        if options.skip is None and body and row_classifier.is_units(body[0], header, body[1:]):
            line, omitted_counts[counters.CSV_UNIT_ROWS] = body[0].end_line, 1
    rows = _parse_sample(lines, line, dialect, _SAMPLE_LINE_COUNT)
    names: list[str | None]
    if header is not None:
        names = _make_column_names(split.name, header, rows, options)
    elif isinstance(options.header, Sequence):
        names = list(options.header)
    elif schema.row_class is not None:
        names = [field.name for field in schema.stored_fields]
    else:
        names = [f"column_{index + 1}" for index in range(len(rows[0].fields))]
    is_quoted = header_text[:1] == options.quote
    return CsvFileInfo(dialect, names, header, is_quoted, omitted_counts, line, offsets[line], rows)


def _read_sample_lines(
    split: FileSplit, options: Csv, skip: int
) -> tuple[list[str], list[int], bool]:
    """Return the first lines, their offsets and the next line's, and whether more may follow."""
    whole_file = replace(split, start=0, end=split.size, batch_bytes=128 * KB)
    lines: list[str] = []
    offsets, is_truncated = [0], False
    max_lines, characters = _SAMPLE_LINE_COUNT + skip, options.special_characters
    for block in read_blocks(whole_file, options.encoding, options.errors, None, characters):
        if block.is_first and not block.stored_encoding:
            check_is_text(split.name, block.data, options.errors, characters)
        errors = "surrogateescape" if block.errors == "strict" else block.errors
        batch = LineBatch(replace(block, errors=errors))
        lines += batch.decode_lines()
        offsets[-1:] = [*batch.offsets.tolist(), block.get_offset(len(block.data))]
        is_large = offsets[-1] >= _MAX_SAMPLE_BYTES and len(lines) > skip + 1
        if is_truncated := is_large or len(lines) >= max_lines:
            break
    return [f"{line}\n" for line in lines[:max_lines]], offsets, is_truncated


def _parse_sample(
    lines: list[str], first_line: int, dialect: Dialect, max_rows: int
) -> list[SampleRow]:
    text = dialect.normalize_escapes("".join(lines[first_line:]))
    reader = dialect.create_reader(io.StringIO(text))
    rows: list[SampleRow] = []
    start_line, follows_blank = first_line, False
    with suppress(csv.Error):
        for fields in reader:
            end_line = first_line + reader.line_num
            if has_content := bool("".join(fields).strip()):
                rows.append(SampleRow(fields, start_line, end_line, follows_blank))
            if len(rows) == max_rows:
                break
            start_line, follows_blank = end_line, not has_content
    return rows


def _detect_delimiter(file_name: str, lines: list[str], options: Csv) -> str:
    """Return the delimiter that gives the rows of `lines` the most consistent field count."""
    scores = {}
    text = "".join(lines[:_SNIFFED_ROW_COUNT])
    for delimiter in filter(text.__contains__, _DELIMITERS):
        dialect = Dialect(delimiter, options.quote, True, options.escape)
        counts = [len(row.fields) for row in _parse_sample(lines, 0, dialect, _SNIFFED_ROW_COUNT)]
        if not (delimited := [count for count in counts if count > 1]):
            continue
        [(mode, frequency)] = Counter(delimited).most_common(1)
        # Otherwise the character only occurs in some fields of a table of one column.
        if counts[0] > 1 or frequency > max(counts[counts.index(delimited[0]) :].count(1), 1):
            # Short rows do not count against a delimiter that gives the header the most fields.
            match_count = len(delimited) if counts[0] >= mode else frequency
            scores[delimiter] = (match_count / len(counts), frequency / len(counts), mode)
    default = "\t" if re.search(r"\.(tsv|tab)(\.\w+)?$", file_name.lower()) else ","
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not best or (default == "\t" and default in best):
        return default
    body = text.partition("\n")[2]
    if best == [",", ";"] and not re.search(r"\D,|,\D", body) and re.search(r"\D;|;\D", body):
        return ";"  # Below the header, every comma is inside a number.
    if len(best) > 1:
        message = f"The delimiter of {file_name} could be {best[0]!r} or {best[1]!r}."
        raise InputError(f"{message} Pass delimiter=.", file=file_name)
    return best[0]


def _check_header_encoding(
    file_name: str, options: Csv, lines: list[str], offsets: list[int]
) -> None:
    """Raise InputError if `lines` are not text. A header cannot be skipped as a bad record."""
    encoding = options.encoding
    for line, offset in zip(lines, offsets, strict=False):
        if options.errors == "strict" and re.search("[\udc80-\udcff]", line):
            try:
                line.encode(encoding, "surrogateescape").decode(encoding)
            except UnicodeDecodeError as error:
                raise make_decode_error(file_name, encoding, error, offset + error.start) from None
        if "\0" in line and options.delimiter != "\0":
            raise InputError(
                f"The header of {file_name} has NUL bytes, so it is not {encoding} text. "
                'If it is UTF-16, pass encoding="utf-16-le". If it is a workbook, save it as CSV.',
                file=file_name,
            )


def _make_column_names(
    file_name: str, header: SampleRow, rows: list[SampleRow], options: Csv
) -> list[str | None]:
    names: list[str | None] = []
    header_names = set(header.cells.values())
    last_suffix_by_name: dict[str, int] = {}  # Also the set of names in use.
    for index, field in enumerate(header.fields):
        try:
            name = unescape_formula(field.strip().strip("\ufeff"), options)
        except ValueError as error:
            message = f"{file_name}, line {header.start_line + 1}: {error}."
            raise InputError(message, file=file_name) from None
        if not name and not any(index in row.cells for row in rows):
            names.append(None)
            continue
        name = base_name = name or f"column_{index + 1}"
        while name in last_suffix_by_name or (name != base_name and name in header_names):
            last_suffix_by_name[base_name] += 1
            name = f"{base_name}_{last_suffix_by_name[base_name]}"
        last_suffix_by_name[name] = 1
        names.append(name)
    return names


def unescape_formula(text: str, options: Csv) -> str:
    """Return `text` without a formula escape. Raise ValueError if the apostrophe may be data."""
    if text[:1] != "'" or options.escape_formulas is False or not re.match(FORMULA, text):
        return text
    if options.escape_formulas is None:
        raise ValueError(
            f"the apostrophe in {format_short_repr(text)} could be data or a formula escape. Pass "
            "escape_formulas=False to keep it, or escape_formulas=True if Tidemill wrote the file"
        )
    return text[1:]
