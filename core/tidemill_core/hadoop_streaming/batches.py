"""Batches of binary keys and values. Lines are split into keys and values lazily."""

from abc import abstractmethod
from collections.abc import Buffer
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, key_columns, union_columns
from tidemill_core.columnar.batches import Batch, ColumnBatch
from tidemill_core.columnar.byte_ranges import ByteRanges, concat_rows
from tidemill_core.columnar.grouped_batch import GroupedBatch
from tidemill_core.columnar.union_columns import VALUE
from tidemill_core.formats.text.reader import LineBatch
from tidemill_core.hadoop_streaming.comparators import get_key_bytes, make_key_frame
from tidemill_core.hadoop_streaming.key_fields import KeyFields, LineLayout

# The key column, and the value column or None if all values are NullWritable.
type KeyValueColumns = tuple[pl.Series, pl.Series | None]

# The text that Hadoop sends to a command for NullWritable.
NULL_TEXT = b"(null)"


class StreamingBatch(Batch):
    # Whether this batch starts a new mapper process within the same file (NLineInputFormat).
    starts_process = False

    @property
    @abstractmethod
    def columns(self) -> KeyValueColumns: ...

    def keys(self) -> list[Any]:
        return self.get_key_series().to_list()

    def values(self) -> list[Any]:
        return self.get_value_series().to_list()

    def get_key_series(self) -> pl.Series:
        return self.columns[0]

    def get_value_series(self) -> pl.Series:
        values = self.columns[1]
        return pl.Series(dtype=pl.Null).clear(len(self)) if values is None else values

    def to_shuffle_batch(self, comparator: KeyFields) -> ColumnBatch:
        values = self.columns[1]
        value_frame = (
            self.get_value_series().alias(VALUE).to_frame()
            if values is None
            else encoder.encode_series(values, VALUE)
        )
        return ColumnBatch(make_key_frame(self.get_key_series(), comparator), value_frame)

    def format_keys(self) -> Buffer:
        return _format_lines(self.get_key_series())

    def format_values(self) -> Buffer:
        values = self.columns[1]
        return (NULL_TEXT + b"\n") * len(self) if values is None else _format_lines(values)

    def format_pairs(self, separator: bytes) -> Buffer:
        key_column, values = self.columns
        return _format_lines(key_column, separator, NULL_TEXT if values is None else values)

    def format_for_file(self, separator: bytes) -> Buffer:
        """Return lines as TextOutputFormat writes them: with no `separator` before a null value."""
        return self.format_keys() if self.columns[1] is None else self.format_pairs(separator)


def _format_lines(*parts: pl.Series | bytes) -> Buffer:
    return concat_rows(*parts, b"\n").data


class PairBatch(StreamingBatch):
    def __init__(self, key_column: pl.Series, values: pl.Series | None) -> None:
        self._columns = key_column, values

    def __len__(self) -> int:
        return len(self._columns[0])

    @property
    def columns(self) -> KeyValueColumns:
        return self._columns


class FlattenedGroupBatch(StreamingBatch):
    """One (key, value) record for each value of `groups`."""

    def __init__(self, groups: GroupedBatch) -> None:
        self._groups = groups
        values = union_columns.get_native_series(groups.values, VALUE)
        self._values = values if values is not None and values.dtype == pl.Binary else None

    def __len__(self) -> int:
        return self._groups.values.height

    def _repeat_per_value(self, by_group: pl.Series) -> pl.Series:
        if len(by_group) == len(self):
            return by_group
        return by_group.gather(np.repeat(np.arange(len(by_group)), self._groups.counts))

    @cached_property
    def columns(self) -> KeyValueColumns:
        return self._repeat_per_value(get_key_bytes(self._groups.keys)), self._values

    def format_pairs(self, separator: bytes) -> Buffer:
        if self._values is None:
            return super().format_pairs(separator)
        # Concatenates the previous line's LF, the key and the separator once per group.
        prefixes = self._repeat_per_value(
            key_columns.concat_bytes(b"\n", get_key_bytes(self._groups.keys), separator)
        )
        return b"".join([concat_rows(prefixes, self._values)[1:].data, b"\n"])

    def format_for_file(self, separator: bytes) -> Buffer:
        return self.format_keys() if self._values is None else self.format_pairs(separator)


class KeyValueLineBatch(StreamingBatch):
    """LF-terminated lines, each split into a key and a value according to `layout`."""

    def __init__(self, data: bytes, layout: LineLayout) -> None:
        self.data = data
        self._layout = layout
        self._lines = ByteRanges.from_lines(data)

    def __len__(self) -> int:
        return len(self._lines.ends)

    @cached_property
    def _separator_offsets(self) -> np.ndarray:
        assert self._layout.separator is not None
        return self._lines.find_delimiter(self._layout.separator, self._layout.key_fields)

    @cached_property
    def columns(self) -> KeyValueColumns:
        lines, separator = self._lines, self._layout.separator
        if separator is None:
            return lines.to_column(), None
        value_starts = np.minimum(self._separator_offsets + len(separator), lines.ends)
        return replace(lines, ends=self._separator_offsets).to_column(), replace(
            lines, starts=value_starts
        ).to_column()

    def format_pairs(self, separator: bytes) -> Buffer:
        if separator == self._layout.separator:
            has_separator = self._separator_offsets < self._lines.ends
            if has_separator.all():
                return self.data
            if not has_separator.any():
                return self.data.replace(b"\n", separator + b"\n")
        return super().format_pairs(separator)

    def format_for_file(self, separator: bytes) -> Buffer:
        return self.data if self._layout.separator is None else self.format_pairs(separator)


class InputLineBatch(StreamingBatch):
    """Lines of an input file, keyed by their byte offsets."""

    def __init__(self, lines: LineBatch, delimiter: str | None = None) -> None:
        self._lines = lines
        self._delimiter = delimiter

    def __len__(self) -> int:
        return len(self._lines)

    @cached_property
    def columns(self) -> KeyValueColumns:
        offsets = pl.Series(self._lines.offsets).cast(pl.String).cast(pl.Binary)
        if self._delimiter is None:
            return offsets, ByteRanges.from_lines(self._lines.get_line_bytes()).to_column()
        records = self._lines.block.data.split(self._delimiter.encode())
        return offsets, pl.Series(records[: len(self)], dtype=pl.Binary)

    def format_values(self) -> Buffer:
        return self._lines.get_line_bytes()
