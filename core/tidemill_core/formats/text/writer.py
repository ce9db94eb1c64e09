"""Writes pairs as lines. A batch is formatted column by column where its types allow."""

import codecs
from collections.abc import Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, BinaryIO

import polars as pl

from tidemill_core.columnar import large_values
from tidemill_core.columnar.batches import Batch
from tidemill_core.errors import ContractError
from tidemill_core.formats.compression import CompressedStream, get_codec
from tidemill_core.formats.text import column_formatter, vector_formatter
from tidemill_core.formats.text.encoding import UTF_8, is_byte_splittable, normalize_encoding
from tidemill_core.formats.text.value_formatter import (
    NUMERIC_TYPES,
    decode_bytes,
    format_field,
    format_int_lists,
    format_json,
)
from tidemill_core.runtime.interfaces import Sink
from tidemill_core.runtime.task_context import format_short_repr
from tidemill_core.vectorizer.vectors import Union, Vector

if TYPE_CHECKING:
    from tidemill_core.formats.text.format import TextOptions

# A longer text is encoded in parts, to save a copy of it.
_MAX_ENCODED_LENGTH = large_values.MIN_LENGTH


class EncodedWriter(Sink):
    """The base of all text writers, which encodes and compresses their output."""

    def __init__(self, stream: BinaryIO, options: TextOptions) -> None:
        self._stream = CompressedStream(stream, get_codec(options.compression))
        self._encoding = codecs.lookup(options.encoding).name
        self._errors = options.errors
        self._encoder = codecs.getincrementalencoder(self._encoding)(options.errors)

    def write_text(self, text: str) -> None:
        try:
            for start in range(0, len(text), _MAX_ENCODED_LENGTH):
                self._stream.write(self._encoder.encode(text[start : start + _MAX_ENCODED_LENGTH]))
        except UnicodeEncodeError as error:
            text = error.object
            line_start = max(text.rfind("\n", 0, error.start) + 1, error.start - 100)
            line = text[line_start : error.start + 100].partition("\n")[0]
            raise ContractError(
                f"{self._encoding.upper()} cannot encode the character {text[error.start]!a} in "
                f"{line!a}. Pass another encoding= to the output format, or errors=, "
                'such as "replace" or "surrogateescape".'
            ) from None

    def write_utf8(self, data: bytes) -> None:
        if self._encoding == UTF_8:
            self._stream.write(data)
        else:
            self.write_text(data.decode())

    def close(self) -> None:
        self._stream.write(self._encoder.encode("", final=True))
        self._stream.finish()


def _interleave_columns(columns: Sequence[Sequence[str]], separator: str, ending: str) -> str:
    if len(columns) == 1:
        return ending.join(columns[0]) + ending
    step = 2 * len(columns)
    parts = ([separator] * (step - 1) + [ending]) * len(columns[0])
    for index, column in enumerate(columns):
        parts[2 * index :: step] = column
    return "".join(parts)


def _format_series(batch: Batch) -> list[pl.Series] | None:
    columns = []
    for column_group in column_formatter.get_key_value_columns(batch) or ():
        if column_formatter.is_all_null(column_group):
            continue
        if isinstance(column_group, pl.Series) and column_group.has_nulls():
            return None
        columns += column_group if isinstance(column_group, list) else [column_group]
    if not all(map(column_formatter.is_primitive, columns)):
        return None
    return list(map(column_formatter.format_column, columns))


class TextWriter(EncodedWriter):
    def __init__(
        self, stream: BinaryIO, options: TextOptions, delimiter: str | None, separator: str
    ) -> None:
        super().__init__(stream, options)
        self._separator = separator
        self._ending = delimiter or "\n"
        self._terminators = (
            ("\n", "\r") if self._ending in ("\n", "\r\n", "\r") else (self._ending,)
        )
        encoding = options.encoding
        self._bytes_encoding = (
            normalize_encoding(encoding) if is_byte_splittable(encoding) else UTF_8
        )

    def snapshot_value(self, value: Any) -> object:
        if type(value) is list:
            return format_json(value)
        if isinstance(value, tuple):
            return tuple(map(self._format_item, value))
        return None if value is None else self._format_item(value)

    def put(self, batch: Batch) -> None:
        if self._ending == "\n" and (data := self._format_column_batch(batch)) is not None:
            self.write_utf8(data)
        else:
            self.write_text(self._format_pairs(batch.keys(), batch.values()))

    def _format_column_batch(self, batch: Batch) -> bytes | None:
        vectors = vector_formatter.get_vectors(batch)
        if not (columns := self._format_vectors(vectors) if vectors else _format_series(batch)):
            return None
        data = column_formatter.join_lines(columns, self._separator)
        # If a field contains a line break, `_format_pairs` decides whether it is allowed.
        return (
            data if column_formatter.count_lines(data) == len(batch) and b"\r" not in data else None
        )

    def _format_vectors(self, vectors: Sequence[Vector]) -> list[pl.Series] | None:
        columns = []
        for vector in vectors:
            if vector.python_type is NoneType:
                continue
            # A line has no separator if its key or its value is None.
            if isinstance(vector, Union) and any(p.python_type is NoneType for p in vector.parts):
                return None
            try:
                columns += vector_formatter.format_text_fields(
                    vector, self._format_item, self._separator
                )
            except UnicodeEncodeError:
                return None
        return columns

    def _format_pairs(self, keys: Sequence[Any], values: Sequence[Any]) -> str:
        column_groups = [
            (column_group, set(map(type, column_group))) for column_group in (keys, values)
        ]
        column_groups = [
            (column_group, types) for column_group, types in column_groups if types != {NoneType}
        ]
        if len(column_groups) == 1 and column_groups[0][1] == {str}:
            return _interleave_columns([column_groups[0][0]], "", self._ending)
        if column_groups and not any(NoneType in types for _, types in column_groups):
            columns = [
                column
                for column_group in column_groups
                for column in self._format_items(*column_group)
            ]
            text = _interleave_columns(columns, self._separator, self._ending)
            if self._ending == "\n" and text.count("\n") == len(keys) and "\r" not in text:
                return text
        return _interleave_columns(
            [list(map(self._format_line, keys, values, strict=True))], "", self._ending
        )

    def _format_items(self, items: Sequence[Any], types: set[type]) -> list[Sequence[str]]:
        if types == {str}:
            return [items]
        if types <= NUMERIC_TYPES:
            try:
                return [list(map(repr, items))]
            except ValueError:
                pass  # An int exceeds the digit limit of `repr`.
        elif types <= {list, str} and (
            texts := format_int_lists([i for i in items if type(i) is list])
        ):
            remaining = iter(texts)
            return [[item if type(item) is str else next(remaining) for item in items]]
        elif types == {tuple} and items[0] and len(set(map(len, items))) == 1:
            fields = zip(*items, strict=True)
            return [c for field in fields for c in self._format_items(field, set(map(type, field)))]
        return [list(map(self._format_item, items))]

    def _format_item(self, item: Any) -> str:
        if isinstance(item, tuple):
            return self._separator.join(map(self._format_item, item))
        if isinstance(item, bytes | bytearray):
            return decode_bytes(item, self._bytes_encoding, self._errors)
        return format_field(item)

    def _format_line(self, key: Any, value: Any) -> str:
        if key is None or value is None:
            item = value if key is None else key
            line = self._format_item(item)
            if not isinstance(item, tuple):
                return line
        else:
            line = self._format_item(key) + self._separator + self._format_item(value)
        for terminator in self._terminators:
            if terminator in line:
                description = (
                    "a line break"
                    if len(self._terminators) > 1
                    else f"the delimiter {terminator!r}"
                )
                raise ContractError(
                    f"The record {format_short_repr((key, value))} has {description} inside a "
                    "field, so it would be read back as several records. Write it with "
                    "output=tm.JsonLines() or tm.Csv(), or replace that character."
                )
        return line
