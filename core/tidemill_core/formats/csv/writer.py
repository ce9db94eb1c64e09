"""Writes pairs as CSV.

The header must name every column, and the last row may add one. Unless the columns are declared,
rows are therefore spooled to disk until the writer is closed.
"""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import polars as pl

from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.columnar.string_views import get_first_bytes
from tidemill_core.errors import ContractError
from tidemill_core.formats.base import SchemaWriter
from tidemill_core.formats.compression import get_codec
from tidemill_core.formats.csv.row_splitter import QuoteIndex
from tidemill_core.formats.csv.sniffer import FORMULA, Dialect
from tidemill_core.formats.rows import flatten
from tidemill_core.formats.rows.batches import Column, to_list
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.rows.wide_rows import WideRowCoalescer
from tidemill_core.formats.spool import BatchSpool
from tidemill_core.formats.text import column_formatter
from tidemill_core.formats.text.line_splitter import LINE_SPLITTER
from tidemill_core.formats.text.value_formatter import (
    SCALAR_TYPES,
    convert_numpy,
    format_field,
    is_missing,
)
from tidemill_core.formats.text.writer import EncodedWriter
from tidemill_core.runtime.task_context import TaskContext, format_short_repr

if TYPE_CHECKING:
    from tidemill_core.formats.csv.format import Csv

# A signed number, or a sign alone, is not a formula.
_NON_FORMULA = (
    r"^ *(?:[-+]?(?:[0-9][0-9.,]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?%?|[-+=@]|[-+]inf|-Infinity)$"
)
_FIELD_OVERHEAD_BYTES = 64
# Below this many rows, the fixed cost of each call on a column dominates.
_MIN_LONG_COLUMN_ROWS = 512
_NUMBER_CHARACTERS = "-.0123456789"
_IS_FORMULA_START = np.isin(np.arange(256), list(b"' \t\r\n=+-@"))


def _snapshot_cell(item: Any) -> Any:
    native = convert_numpy(item)
    return native if type(native) in SCALAR_TYPES else format_field(native)


def _is_never_blank(field: pl.Series) -> bool:
    if field.has_nulls() or field.dtype != pl.String:
        return not field.has_nulls()
    return len(field) >= _MIN_LONG_COLUMN_ROWS and str(field.min()) >= "!"


def _could_equal(field: pl.Series, text: str) -> bool:
    return field.dtype == pl.String or set(text) <= set(_NUMBER_CHARACTERS)


def _replace_empty_strings(field: pl.Series) -> pl.Series:
    """Return `field` with null for each empty string, which Polars would write in quotes."""
    if field.dtype != pl.String or not (is_empty := field == "").any():
        return field
    return field.set(is_empty.fill_null(False), None)


def _transform_columns(
    transform: Callable[[pl.Series], pl.Series], columns: Mapping[str, pl.Series], row_count: int
) -> dict[str, pl.Series]:
    """Apply an elementwise `transform` to each column of `row_count` rows.

    Short string columns share one call, because each call compiles a regular expression.
    """
    results = {}
    names = [name for name, column in columns.items() if column.dtype == pl.String]
    if names and row_count < _MIN_LONG_COLUMN_ROWS:
        stacked = transform(pl.concat([columns[name] for name in names], rechunk=True))
        results = {
            name: stacked.slice(index * row_count, row_count) for index, name in enumerate(names)
        }
    return results | {name: transform(c) for name, c in columns.items() if name not in results}


class CsvWriter(EncodedWriter, SchemaWriter):
    def __init__(self, stream: BinaryIO, options: Csv, task: TaskContext) -> None:
        super().__init__(stream, options)
        self._options = options
        self._task = task
        self._dialect = Dialect(options.delimiter or ",", options.quote)
        schema = RowSchema(options.columns, None, options.rows)
        self._names = dict.fromkeys(field.name for field in schema.fields)
        self._coalescer = WideRowCoalescer(self._write_batch)
        self._spool: BatchSpool[tuple[int, bytes]] | None = None
        if self._names:
            self._write_header()
        else:
            self._spool = BatchSpool(task)

    def snapshot_value(self, value: object) -> object:
        return flatten.snapshot_row(value, SCALAR_TYPES, _snapshot_cell)

    def put(self, batch: Batch) -> None:
        self._coalescer.put(batch)

    def _write_batch(self, batch: Batch) -> None:
        columns = flatten.flatten_batch(batch)
        if self._spool is None:
            flatten.check_declared_columns(columns, self._names)
            self.write_utf8(self._format_rows(columns, len(batch)))
        else:
            self._names |= dict.fromkeys(columns)
            self._spool.add((max(len(self._names), 1), self._format_rows(columns, len(batch))))

    def get_columns(self) -> list[bytes]:
        return [name.encode() for name in self._names]

    def copy_part(
        self, source: BinaryIO, source_columns: Sequence[bytes], columns: Sequence[bytes]
    ) -> None:
        self._names = dict.fromkeys(column.decode() for column in columns)
        source_names = [column.decode() for column in source_columns]
        rows = self._dialect.create_reader(self._read_lines(source))
        if source_names and self._options.header is not False:
            next(rows)
        pending: list[list[str]] = []
        pending_bytes = 0
        for row in rows:
            pending.append(row or [""])
            pending_bytes += sum(map(len, row)) + _FIELD_OVERHEAD_BYTES * len(pending[-1])
            if pending_bytes >= self._task.batch_bytes:
                self._copy_rows(source_names, pending)
                pending, pending_bytes = [], 0
        if pending:
            self._copy_rows(source_names, pending)

    def _read_lines(self, source: BinaryIO) -> Iterator[str]:
        chunks: Iterator[bytes] = iter(partial(source.read, self._task.batch_bytes), b"")
        if codec := get_codec(self._options.compression):
            chunks = codec.decompress(source.read, self._task.batch_bytes)
        remainder = ""
        for text in codecs.iterdecode(chunks, self._encoding):
            *lines, remainder = (remainder + text).split("\n")
            yield from (line + "\n" for line in lines)

    def _copy_rows(self, names: list[str], rows: list[list[str]]) -> None:
        """The fields of `rows` are already formatted and escaped, so they are only quoted."""
        assert self._spool is not None
        fields = zip(names, zip(*rows, strict=True), strict=False)
        texts = {name: pl.Series(column, dtype=pl.String) for name, column in fields}
        self._spool.add((len(self._names), self._join_texts(texts, len(rows))))

    def close(self) -> None:
        self._coalescer.flush()
        if self._spool is not None:
            if self._names:
                self._write_header()
            for field_count, data in self._spool.drain():
                self.write_utf8(self._pad_rows(data, len(self._names) - field_count))
        super().close()

    def abort(self) -> None:
        if self._spool is not None:
            self._spool.discard()

    def _write_header(self) -> None:
        header = self._options.header
        if header is False:
            return
        labels = list(self._names if header is True or header is None else header)
        if len(labels) != len(self._names):
            raise ContractError(
                f"header= has {len(labels)} names, but the rows have the columns "
                f"{format_short_repr(list(self._names))}. Pass one name per column."
            )
        row = {name: [label] for name, label in zip(self._names, labels, strict=True)}
        self.write_utf8(self._format_rows(row, 1, is_header=True))

    def _format_rows(
        self, columns: Mapping[str, Column], row_count: int, is_header: bool = False
    ) -> bytes:
        texts = {name: self._format_column(column) for name, column in columns.items()}
        # Numbers are never escaped.
        escapable = {
            name: texts[name]
            for name, column in columns.items()
            if isinstance(column, list) or not column.dtype.is_numeric()
        }
        texts |= _transform_columns(self._escape_formulas, escapable, row_count)
        return self._join_texts(texts, row_count, is_header)

    def _join_texts(
        self, texts: Mapping[str, pl.Series], row_count: int, is_header: bool = False
    ) -> bytes:
        empty = pl.Series(dtype=pl.String).clear(row_count)
        fields = [texts.get(name, empty) for name in self._names]
        if not is_header and self._has_standard_quoting(fields):
            fields = list(map(_replace_empty_strings, fields))
            return column_formatter.join_lines(fields, self._dialect.delimiter, self._dialect.quote)
        # In a header or a single column, other delimiters would mislead delimiter detection.
        other_delimiters = ",;\t|" if is_header or len(self._names) == 1 else ""
        # A reader takes an unquoted row that equals the header for a repeated header.
        label = None if is_header else self._get_first_label()
        first_name = next(iter(self._names), None)
        later = {name: column for name, column in texts.items() if name != first_name}
        quoted = _transform_columns(
            lambda each: self._quote_column(each, other_delimiters, None), later, row_count
        )
        if first_name is not None and first_name in texts:
            quoted[first_name] = self._quote_column(texts[first_name], other_delimiters, label)
        fields = [quoted.get(name, empty) for name in self._names] or [empty]
        if self._dialect.quote and not any(map(_is_never_blank, fields)):
            fields[0] = self._quote_empty_rows(fields)
        return column_formatter.join_lines(fields, self._dialect.delimiter)

    def _has_standard_quoting(self, fields: list[pl.Series]) -> bool:
        """Whether only special characters require quotes, so that Polars can add them."""
        quote, delimiter = self._dialect.quote, self._dialect.delimiter
        if quote is None or len(fields) < 2 or {quote, delimiter} & set(_NUMBER_CHARACTERS):
            return False
        if len(fields[0]) < _MIN_LONG_COLUMN_ROWS or not any(map(_is_never_blank, fields)):
            return False
        label = self._get_first_label()
        if label is None or not _could_equal(fields[0], label):
            return True
        return not (fields[0].cast(pl.String) == label).any()

    def _get_first_label(self) -> str | None:
        header = self._options.header
        if header is False or self._dialect.quote is None:
            return None
        return next(iter(self._names if header is True or header is None else header), None)

    def _quote_empty_rows(self, fields: list[pl.Series]) -> pl.Series:
        """Return the first column, quoted in blank rows so that a reader does not skip them."""
        is_empty = None
        for field in fields:
            is_blank = field.cast(pl.String).fill_null("").str.strip_chars(" \t\x1a") == ""
            is_empty = is_blank if is_empty is None else is_empty & is_blank
            if not is_empty.any():
                return fields[0]
        assert is_empty is not None and self._dialect.quote
        first = fields[0].cast(pl.String).fill_null("")
        return (self._dialect.quote + first + self._dialect.quote).zip_with(is_empty, first)

    def _format_column(self, column: Column) -> pl.Series:
        series = column if isinstance(column, pl.Series) else build_primitive_series(column)
        if series is not None and series.dtype == pl.Date and self._options.date_format:
            series = None
        if series is None or not column_formatter.is_primitive(series):
            items = [
                None if is_missing(item) else self._format_cell(item) for item in to_list(column)
            ]
            try:
                return pl.Series(items, dtype=pl.String)
            except UnicodeEncodeError as error:
                raise ContractError(
                    f"CSV cannot encode the lone surrogate in {error.object[:200]!a}. "
                    'Read the input with its actual encoding=, or with errors="replace".'
                ) from None
        texts = column_formatter.format_column(series)
        if series.dtype.is_float() and self._options.decimal == ",":
            return texts.cast(pl.String).str.replace(".", ",", literal=True)
        return texts

    def _format_cell(self, item: Any) -> str:
        if self._options.decimal == "," and isinstance(item, float | Decimal):
            return format_field(item).replace(".", ",")
        if self._options.date_format is not None and hasattr(item, "year"):
            return format(item, self._options.date_format)
        return format_field(item)

    def _escape_formulas(self, texts: pl.Series) -> pl.Series:
        if not self._options.escape_formulas or texts.dtype != pl.String:
            return texts
        if not _IS_FORMULA_START.take(get_first_bytes(texts)).any():
            return texts
        is_formula = texts.str.contains(f"^{FORMULA}") & ~texts.str.contains(_NON_FORMULA)
        return ("'" + texts).zip_with(is_formula.fill_null(False), texts)

    def _quote_column(
        self, texts: pl.Series, other_delimiters: str, label: str | None
    ) -> pl.Series:
        quote, delimiter = self._dialect.quote, self._dialect.delimiter
        if texts.dtype != pl.String:
            could_be_label = label is not None and _could_equal(texts, label)
            if {quote, delimiter}.isdisjoint(_NUMBER_CHARACTERS) and not could_be_label:
                return texts
            texts = texts.cast(pl.String)
        special_characters = f"\r\n{delimiter}{quote + other_delimiters if quote else ''}"
        pattern = (
            "[" + "".join(f"\\x{ord(character):02x}" for character in special_characters) + "]"
        )
        needs_quotes = texts.str.contains(pattern)
        if label is not None:
            needs_quotes |= texts == label
        if not needs_quotes.any():
            return texts
        if quote is None:
            raise ContractError(
                f"The field {format_short_repr(texts.filter(needs_quotes)[0])} contains a line "
                "break or the delimiter, so it cannot be written with quote=None."
            )
        quoted = quote + texts.str.replace_all(quote, quote * 2, literal=True) + quote
        return quoted.zip_with(needs_quotes.fill_null(False), texts)

    def _pad_rows(self, data: bytes, missing_count: int) -> bytes:
        if missing_count <= 0:
            return data
        starts = (
            QuoteIndex(data, self._dialect)
            .filter_unquoted(LINE_SPLITTER.find_starts(data))
            .tolist()
        )
        ending = f"{self._dialect.delimiter * missing_count}\n".encode()
        return b"".join([data[a : b - 1] + ending for a, b in pairwise([*starts, len(data)])])
