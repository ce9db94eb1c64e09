"""The Pig-like pipelines of the browser console. They are in core because tasks must import them.

A record's columns are the tab-separated fields of the line that it would be written as.
"""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tidemill_core.errors import ContractError, UsageError
from tidemill_core.formats.base import InputFormat
from tidemill_core.formats.csv.format import Csv
from tidemill_core.formats.json_lines.format import JsonLines
from tidemill_core.formats.parquet.format import Parquet
from tidemill_core.formats.preview import detect_row_format
from tidemill_core.formats.registry import infer_output_format
from tidemill_core.formats.text.format import Text
from tidemill_core.formats.text.value_formatter import format_field
from tidemill_core.jobs.job import Job
from tidemill_core.pipelines.pipeline import Pipeline
from tidemill_core.runtime.task_context import format_short_repr

PARSERS_BY_TYPE: dict[str, Callable[[str], Any]] = {"text": str, "integer": int, "number": float}

# The header of a job that has no schema.
_DEFAULT_COLUMN_NAME = re.compile(r"(key|value)(_\d+)?")

# UTF-8 has no byte above 0xF4, so no inverted byte is 0xFF, which can terminate a string.
_INVERTED_BYTES = bytes(max(0xFE - byte, 0) for byte in range(256))


@dataclass(frozen=True)
class PigColumn:
    name: str
    type: str

    def parse_field(self, field: str) -> Any:
        if self.type != "text" and not field.strip():
            return None
        try:
            return PARSERS_BY_TYPE[self.type](field)
        except ValueError:
            raise ContractError(
                f"The column {self.name} has the value {format_short_repr(field)}, which is not "
                f"{'an integer' if self.type == 'integer' else 'a number'}. Change its type in "
                "the schema."
            ) from None


@dataclass(frozen=True)
class OrderBy:
    """A function from a record to its sort key, for a sort in the direction of the first term."""

    columns: tuple[PigColumn, ...]
    # Each term is a column name and whether it is descending.
    terms: tuple[tuple[str, bool], ...]

    def __post_init__(self) -> None:
        if unknown := {name for name, _ in self.terms} - {column.name for column in self.columns}:
            raise UsageError(f"Cannot order by {min(unknown)!r}, which is not in the schema.")

    @property
    def descending(self) -> bool:
        return self.terms[0][1]

    @cached_property
    def _sort_columns(self) -> list[tuple[int, bool]]:
        names = [column.name for column in self.columns]
        return [
            (names.index(name), is_descending != self.descending)
            for name, is_descending in self.terms
        ]

    def __call__(self, key: Any, value: Any) -> Any:
        fields = _split_fields(key, value, self.columns)
        parts = []
        for index, is_inverted in self._sort_columns:
            part = self.columns[index].parse_field(fields[index])
            parts.append(_invert_sort_key(part) if is_inverted else part)
        return parts[0] if len(parts) == 1 else tuple(parts)


@dataclass(frozen=True)
class TakeStep:
    count: int


@dataclass(frozen=True)
class RowBuilder:
    """Maps a record to a keyless row with the schema's names and types."""

    columns: tuple[PigColumn, ...]
    # Records that come straight from a text file are keyed by byte offset.
    ignores_key: bool

    def __call__(self, key: Any, value: Any) -> tuple[None, dict[str, Any]]:
        fields = _split_fields(None if self.ignores_key else key, value, self.columns)
        pairs = zip(self.columns, fields, strict=True)
        return None, {column.name: column.parse_field(field) for column, field in pairs}


type PigStep = Job | OrderBy | TakeStep


def choose_input_format(head: bytes, columns: Sequence[PigColumn], text: Text) -> InputFormat:
    """Return the format of an input that starts with `head` and has the schema `columns`.

    That is `text`, unless the input is Parquet, or TSV or CSV with a header as in `parse.js`.
    """
    names = [column.name for column in columns]
    if detect_row_format(head) == "Parquet":
        return Parquet(columns=names)
    first_line = re.split(r"[\r\n]", head.decode(text.encoding, "replace"), maxsplit=1)[0]
    for delimiter in "\t,":
        fields = first_line.removeprefix("\ufeff").split(delimiter)
        has_default_names = len(fields) > 1 and all(map(_DEFAULT_COLUMN_NAME.fullmatch, fields))
        if fields == names or (len(fields) == len(names) and has_default_names):
            return Csv(
                encoding=text.encoding,
                errors=text.errors,
                delimiter=delimiter,
                header=True,
                skip=0,
                multiline=True,
                totals="keep",
                repeated_headers="keep",
                escape_formulas=True,
            )
    return text


def _join_row(_: Any, row: dict[str, Any]) -> tuple[None, str]:
    return None, "\t".join(map(format_field, row.values()))


def build_job(
    input_format: InputFormat, steps: Sequence[PigStep], output: str, columns: tuple[PigColumn, ...]
) -> Pipeline:
    """`columns` is the schema of the last step's records, or empty if there is none."""
    names = [step.name for step in steps if isinstance(step, Job)] or ["pig"]
    name = f"{', '.join(dict.fromkeys(names))} → {posixpath.basename(output.partition(':')[2])}"
    pipeline = Pipeline.read(format=input_format, name=name[:100])
    if not isinstance(input_format, Text):
        pipeline = pipeline.map(_join_row)
    for step in steps:
        match step:
            case Job():
                pipeline = pipeline.map_reduce(step)
            case OrderBy():
                pipeline = pipeline.order_by(step, descending=step.descending)
            case TakeStep(count):
                pipeline = pipeline.take(count)
    output_format = infer_output_format(output)
    if not (columns and isinstance(output_format, Csv | JsonLines | Parquet)):
        return pipeline
    output_format = replace(output_format, columns=[column.name for column in columns])
    if isinstance(output_format, Parquet):
        types = {column.name: PARSERS_BY_TYPE[column.type] for column in columns}
        output_format = replace(output_format, types=types)
    return pipeline.map(RowBuilder(columns, ignores_key=not steps)).write(format=output_format)


def _split_fields(key: Any, value: Any, columns: Sequence[PigColumn]) -> list[str]:
    fields = "\t".join(_format_fields(item) for item in (key, value) if item is not None).split(
        "\t"
    )
    if len(fields) != len(columns):
        raise ContractError(
            f"The schema has the columns {', '.join(column.name for column in columns)}, but a "
            f"record has the fields {format_short_repr(fields)}. Declare a column for each field."
        )
    return fields


def _format_fields(item: Any) -> str:
    return "\t".join(map(_format_fields, item)) if isinstance(item, tuple) else format_field(item)


def _invert_sort_key(part: str | float | None) -> tuple[Any, ...]:
    """Return a key that sorts in the reverse order of `part`."""
    if part is None:
        return (1,)
    if isinstance(part, str):
        return 0, part.encode(errors="surrogatepass").translate(_INVERTED_BYTES) + b"\xff"
    return 0, -part
