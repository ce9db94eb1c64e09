"""`tm.JsonLines` and its options. The reader and the writer are imported on first use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.rows.options import check_decimal_mark, check_schema_options
from tidemill_core.formats.rows.table_format import TableFormat
from tidemill_core.formats.text.format import TextOptions
from tidemill_core.runtime.interfaces import Sink

if TYPE_CHECKING:
    from tidemill_core.columnar.batches import Batch
    from tidemill_core.runtime.task_context import TaskContext


@dataclass(kw_only=True)
class JsonLines(TextOptions, TableFormat):
    """One JSON value per line."""

    # The formats of strings that `rows` converts to numbers and dates.
    decimal: str | None = None
    date_format: str | None = None

    base_suffix = ".jsonl"
    keeps_absent_fields = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_schema_options(self.columns, None, self.rows)
        self.check_table_options()
        check_decimal_mark(self.decimal)

    def read(self, split: FileSplit) -> Iterator[Batch]:
        from tidemill_core.formats.json_lines.reader import read_json_lines

        return read_json_lines(split, self)

    def open_writer(self, stream: BinaryIO, task: TaskContext) -> Sink:
        from tidemill_core.formats.json_lines.writer import JsonLinesWriter

        return JsonLinesWriter(stream, self)
