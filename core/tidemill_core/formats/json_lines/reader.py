"""Reads JSON Lines with msgspec, and falls back to the `json` module for lines that it rejects."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import chain, compress, repeat
from typing import TYPE_CHECKING, Any

import msgspec

from tidemill_core.columnar.batches import Batch
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.json_lines.batches import BlockDecoder, JsonBatch
from tidemill_core.formats.partitions import parse_value
from tidemill_core.formats.rows.batches import ABSENT, Column
from tidemill_core.formats.rows.converter import RowConverter, reject_row
from tidemill_core.formats.rows.row_filter import match_rows
from tidemill_core.formats.rows.schema import Field, RowSchema
from tidemill_core.formats.rows.value_parser import ParseOptions
from tidemill_core.formats.text.line_splitter import Offsets
from tidemill_core.formats.text.reader import read_lines

if TYPE_CHECKING:
    from tidemill_core.formats.json_lines.format import JsonLines

_decode = msgspec.json.Decoder().decode
# A concatenated file's BOM, the record separator of RFC 7464, and DOS's end-of-file character.
_IGNORED_CHARACTERS = " \t\ufeff\x1e\x1a"
# An unindented object or array on one line, which a formatted JSON document does not have.
_RECORD_LINE = re.compile(r"\{.*\}\s*|\[.*\]\s*")


def read_json_lines(split: FileSplit, options: JsonLines) -> Iterator[Batch]:
    schema = options.get_input_schema(split.name, split.partition_types)
    batches = _read_batches(split, options, schema)
    if schema.allows_undeclared_columns and (schema.partition_values or schema.row_filter):
        return (_apply_table_options(batch, schema, split.name) for batch in batches)
    return batches


def _apply_table_options(batch: Batch, schema: RowSchema, file_name: str) -> Batch:
    """Add the partition columns to each object of `batch`, and drop the rows that do not match."""
    rows = list(batch.values())
    key_series = batch.get_key_series()
    assert key_series is not None
    positions = key_series.to_numpy()
    for name, partition_value in schema.partition_values.items():
        value = parse_value(*partition_value)
        for row in rows:
            if type(row) is dict:
                row.setdefault(name, value)
    if schema.row_filter is not None:

        def get_column(name: str) -> list[Any]:
            return [row.get(name) if type(row) is dict else None for row in rows]

        mask = match_rows(schema.row_filter, get_column, file_name)
        positions, rows = positions[mask], list(compress(rows, mask))
    return JsonBatch(positions, rows)


def _read_batches(split: FileSplit, options: JsonLines, schema: RowSchema) -> Iterator[Batch]:
    parse_options = ParseOptions(options.decimal, date_format=options.date_format)
    converter = RowConverter(
        split,
        schema.row_class,
        {field.name: parse_options for field in schema.fields},
        schema.row_filter,
    )
    # Line numbers are known only in the first split.
    first_line = 1 if split.start == 0 else None

    def reject_undecodable(error: Any) -> None:
        nonlocal first_line
        first_line = first_line and first_line + 1
        split.reject(error)

    source = replace(split, reject=reject_undecodable)
    decoder = split.reader_state.setdefault("json_decoder", BlockDecoder())
    for batch in read_lines(source, options.encoding, options.errors, None):
        if schema.allows_undeclared_columns and (decoded := decoder.decode_block(batch)):
            yield decoded
        else:
            lines = batch.decode_lines()
            yield from _parse_lines(converter, schema, lines, batch.offsets, first_line)
        first_line = first_line and first_line + len(batch)


def _parse_lines(
    converter: RowConverter,
    schema: RowSchema,
    lines: list[str],
    offsets: Offsets,
    first_line: int | None,
) -> Iterator[Batch]:
    def describe_location(line: int) -> str:
        return f"byte {offsets[line]:,}" if first_line is None else f"line {first_line + line:,}"

    def reject(line: int, problem: str) -> None:
        reject_row(
            converter.split, describe_location(line), int(offsets[line]), problem, lines[line]
        )

    valid_indices: Any = range(len(lines))
    try:
        values = list(map(_decode, lines))
    except msgspec.DecodeError, ValueError, RecursionError:
        valid_indices, values = _decode_each_line(lines, reject)
    if schema.allows_undeclared_columns:
        if values:
            yield JsonBatch(
                offsets if len(valid_indices) == len(lines) else offsets[valid_indices], values
            )
        return
    if set(map(type, values)) != {dict}:
        for line, value in zip(valid_indices, values, strict=True):
            if type(value) is not dict:
                reject(line, "this is not one JSON object, so it has no fields to load")
        valid_indices = [
            line for line, value in zip(valid_indices, values, strict=True) if type(value) is dict
        ]
        values = [value for value in values if type(value) is dict]
    fields = (*schema.fields, *schema.filter_fields)
    columns = {field: _extract_column(schema, field, values) for field in fields}
    if decimal_fields := [field for field in schema.fields if field.value_type is Decimal]:
        decimal_rows = [
            json.loads(lines[line].strip(_IGNORED_CHARACTERS), parse_float=Decimal)
            for line in valid_indices
        ]
        columns |= {field: _extract_column(schema, field, decimal_rows) for field in decimal_fields}
    yield from converter.convert(
        offsets[valid_indices], columns, lambda index: describe_location(valid_indices[index])
    )


def _extract_column(schema: RowSchema, field: Field, rows: list[dict[str, Any]]) -> Column:
    column = list(map(dict.get, rows, repeat(field.name), repeat(ABSENT)))
    if object in map(type, column):
        for name in schema.find_aliases(field, set(chain.from_iterable(rows))):
            pairs = zip(column, rows, strict=True)
            column = [row.get(name, ABSENT) if item is ABSENT else item for item, row in pairs]
    return column


def _decode_each_line(
    lines: list[str], reject: Callable[[int, str], None]
) -> tuple[list[int], list[Any]]:
    valid_indices: list[int] = []
    values = []
    is_document = not any(_RECORD_LINE.fullmatch(line) for line in lines)
    for index, line in enumerate(lines):
        if not (text := line.strip(_IGNORED_CHARACTERS)):
            continue
        try:
            try:
                value = _decode(text)
            except msgspec.DecodeError, ValueError:
                # NaN, Infinity, lone surrogates and tabs inside strings.
                value = json.loads(text, strict=False)
        except RecursionError:
            reject(index, "the JSON is nested too deeply")
        except ValueError as error:
            reject(index, _describe_json_error(text, error, is_document))
        else:
            valid_indices.append(index)
            values.append(value)
    return valid_indices, values


def _describe_json_error(text: str, error: ValueError, is_document: bool) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "a number has more than 4,300 digits"
    is_incomplete = error.pos >= len(text) or error.msg.startswith("Unterminated")
    if is_document and text.endswith(("[", "{", ",")):
        advice = (
            "The file seems to be one JSON document over many lines. Put each record on a line "
            "of its own, as `jq -c '.[]'` does, or read the file with tm.WholeFiles()"
        )
    elif "\0" in text:
        advice = 'If the file is UTF-16, pass encoding="utf-16-le"'
    elif is_incomplete:
        advice = "The line is truncated. Repair it, or run with --skip-bad-records"
    else:
        advice = "Each line must contain one complete JSON value"
    return f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). {advice}"
