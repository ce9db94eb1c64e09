"""Writes pairs as JSON Lines, formatted as by `json.dumps(row, ensure_ascii=False)`."""

import json
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec
import numpy as np
import polars as pl

from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.columnar.string_views import flatten_bytes
from tidemill_core.formats.rows import flatten
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.text import column_formatter, vector_formatter
from tidemill_core.formats.text.value_formatter import SCALAR_TYPES, format_json
from tidemill_core.formats.text.writer import EncodedWriter
from tidemill_core.vectorizer.vectors import Constant

if TYPE_CHECKING:
    from tidemill_core.formats.json_lines.format import JsonLines

_MSGSPEC_COMPATIBLE_TYPES = frozenset({str, int, float, bool, NoneType, date})
_SURROGATE = re.compile("[\ud800-\udfff]")


class _JsonText(str):
    """A value that is already encoded as JSON."""

    __slots__ = ()


class _JsonRow(str):
    """A dict or a dataclass, already encoded as a JSON object."""

    __slots__ = ()


def _encode_cell(item: Any) -> _JsonText:
    return item if type(item) is _JsonText else _JsonText(format_json(item))


def _encode_object(fields: dict[str, Any]) -> str:
    if _JsonText not in map(type, fields.values()):
        return format_json(fields)
    return (
        "{"
        + ", ".join([f"{format_json(name)}: {_encode_cell(c)}" for name, c in fields.items()])
        + "}"
    )


class JsonLinesWriter(EncodedWriter):
    def __init__(self, stream: BinaryIO, options: JsonLines) -> None:
        super().__init__(stream, options)
        self._declared_names = [
            field.name for field in RowSchema(options.columns, None, options.rows).fields
        ]

    def snapshot_key(self, key: object) -> object:
        return flatten.snapshot_row(key, SCALAR_TYPES, _encode_cell)

    def snapshot_value(self, value: Any) -> object:
        if type(value) is _JsonRow:
            return value
        if self._declared_names or (fields := flatten.get_named_fields(value)) is None:
            return self.snapshot_key(value)
        return _JsonRow(format_json(fields))

    def put(self, batch: Batch) -> None:
        data = self._encode_vectors(batch)
        if data is None and not self._declared_names:
            data = _encode_columns(batch) or _encode_flat_rows(batch)
        if data is not None:
            self.write_utf8(data)
            return
        keys, values = batch.keys(), batch.values()
        lines: Sequence[str] = values
        if set(map(type, keys)) != {NoneType} or set(map(type, values)) != {_JsonRow}:
            lines = list(map(self._format_line, keys, values, strict=True))
        text = "\n".join(lines) + "\n"
        if self._errors == "strict" and not text.isascii():
            # JSON can escape a lone surrogate, which no encoding can represent.
            text = _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        self.write_text(text)

    def _encode_vectors(self, batch: Batch) -> bytes | None:
        if (columns := flatten.get_vector_columns(batch)) is None:
            return None
        if self._declared_names:
            flatten.check_declared_columns(columns, self._declared_names)
            columns = {n: columns.get(n, Constant(None, len(batch))) for n in self._declared_names}
        try:
            return _join_rows(vector_formatter.format_json_objects(columns), len(batch))
        except UnicodeEncodeError:
            return None

    def _format_line(self, key: Any, value: Any) -> str:
        if type(value) is _JsonRow:
            if key is None:
                return value
            fields = flatten.flatten_item(flatten.KEY, key)
            if fields and value != "{}" and not any(f"{format_json(n)}:" in value for n in fields):
                return f"{_encode_object(fields)[:-1]}, {value[1:]}"
            value = json.loads(value, parse_int=lambda digits: int(Decimal(digits)))
        row = flatten.flatten_pair(key, value)
        if self._declared_names:
            flatten.check_declared_columns(row, self._declared_names)
            row = {name: row.get(name) for name in self._declared_names}
        return _encode_object(row)


def _encode_flat_rows(batch: Batch) -> bytes | None:
    """Return the lines encoded by msgspec, or None if its output could differ from `json`'s."""
    rows = batch.values()
    if set(map(type, rows)) != {dict} or set(map(type, batch.keys())) != {NoneType}:
        return None
    cells = list(chain.from_iterable(map(dict.values, rows)))
    types = set(map(type, cells))
    if not types <= _MSGSPEC_COMPATIBLE_TYPES or set(map(type, set(chain.from_iterable(rows)))) != {
        str
    }:
        return None
    if float in types:
        floats = np.array([cell for cell in cells if type(cell) is float])
        if not column_formatter.is_positional(floats).all():
            return None
    try:
        lines = [msgspec.json.format(line, indent=0) for line in map(msgspec.json.encode, rows)]
    except ValueError:
        return None  # A lone surrogate, or an int of over 4,300 digits.
    return b"\n".join(lines) + b"\n"


def _get_primitive_columns(batch: Batch) -> dict[str, pl.Series] | None:
    if (columns := flatten.get_series_columns(batch)) is not None:
        return columns
    columns = {}
    values = batch.values()
    if isinstance(values[0], dict | _JsonRow):
        return None
    for name, items in ((flatten.KEY, batch.keys()), (flatten.VALUE, values)):
        if (series := build_primitive_series(items)) is None:
            return None
        columns[name] = series
    return columns


def _encode_columns(batch: Batch) -> bytes | None:
    columns = _get_primitive_columns(batch)
    if columns is None or not all(map(column_formatter.is_primitive, columns.values())):
        return None
    members = {name: column_formatter.format_json_column(c) for name, c in columns.items()}
    return _join_rows(column_formatter.join_json_members(members), len(batch))


def _join_rows(fragments: Sequence[column_formatter.Fragment], row_count: int) -> bytes:
    lines = column_formatter.concat_fragments([*fragments, "\n"], row_count)
    return flatten_bytes(lines).tobytes()
