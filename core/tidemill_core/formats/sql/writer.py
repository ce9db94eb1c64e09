"""Writes one attempt's rows to a staging table.

A later row may add a column or widen a type, so the rows are spooled until the attempt ends. That
also keeps the attempt's transaction short.
"""

import typing
from collections.abc import Iterator
from datetime import datetime

import polars as pl
import xxhash

from tidemill_core.columnar.batches import Batch
from tidemill_core.formats.external import ExternalWriter
from tidemill_core.formats.rows import flatten
from tidemill_core.formats.rows.batches import Column
from tidemill_core.formats.rows.schema import RowSchema
from tidemill_core.formats.spool import BatchSpool
from tidemill_core.formats.sql.column_types import (
    CELL_CLASSES,
    TYPE_BY_CLASS,
    ColumnType,
    infer_type,
    to_cell,
)
from tidemill_core.formats.sql.committer import SqlCommitter, StagedRows
from tidemill_core.formats.sql.format import Sql
from tidemill_core.runtime.task_context import TaskContext


def _get_declared_type(annotation: object) -> ColumnType:
    if (typing.get_origin(annotation) or annotation) in (dict, list, tuple):
        return ColumnType.JSON
    return TYPE_BY_CLASS.get(annotation, ColumnType.NULL)


class SqlWriter(ExternalWriter):
    def __init__(self, options: Sql, task: TaskContext) -> None:
        self._options = options
        self._task = task
        self._row_schema = RowSchema(options.columns, options.types, options.rows)
        # Only its values tell whether a datetime column has a time zone.
        self._types = {
            field.name: _get_declared_type(field.value_type is not datetime and field.value_type)
            for field in self._row_schema.fields
        }
        self._spool: BatchSpool[tuple[int, dict[str, Column]]] = BatchSpool(task)
        self._row_count = 0

    def snapshot_value(self, value: object) -> object:
        return flatten.snapshot_row(value, CELL_CLASSES, to_cell)

    def put(self, batch: Batch) -> None:
        if not len(batch):
            return
        columns = dict(flatten.flatten_batch(batch))
        if not self._row_schema.allows_undeclared_columns:
            flatten.check_declared_columns(columns, self._types)
        for name, column in columns.items():
            known_type = self._types.get(name, ColumnType.NULL)
            self._types[name], columns[name] = infer_type(name, column, known_type)
        self._spool.add((len(batch), columns))
        self._row_count += len(batch)

    def close(self) -> None:
        assignment = self._task.assignment
        attempt_key = xxhash.xxh3_64_intdigest(assignment.attempt_id) >> 1
        staged = StagedRows(attempt_key, self._row_count, self._types)
        if self._row_count:
            SqlCommitter(self._options, assignment.job_id).stage(staged, self._drain(staged))
        self.result = staged.encode()

    def _drain(self, staged: StagedRows) -> Iterator[list[Column]]:
        for row_count, columns in self._spool.drain():
            yield [
                pl.repeat(staged.attempt_key, row_count, dtype=pl.Int64, eager=True),
                *(columns[n] if n in columns else [None] * row_count for n in staged.types),
            ]

    def abort(self) -> None:
        self._spool.discard()
