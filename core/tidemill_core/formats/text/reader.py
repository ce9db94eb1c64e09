"""Batches of lines, which are converted lazily to Python strings or to a Polars column."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise, repeat
from operator import itemgetter

import numpy as np
import polars as pl

from tidemill_core.columnar import encoder, key_columns, large_values, union_columns
from tidemill_core.columnar.batches import Batch
from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.formats.base import FileSplit
from tidemill_core.formats.text.encoding import UTF_8, check_is_text
from tidemill_core.formats.text.line_splitter import (
    Offsets,
    TextBlock,
    create_splitter,
    filter_decodable,
    read_blocks,
)
from tidemill_core.sizes import MB

# A larger block is mostly one line, which is decoded without a copy to save memory.
_MAX_COPIED_BYTES = 2 * MB
_NOT_ENDINGS = bytes(set(range(256)) - set(b"\r\n"))


class InputBatch(Batch):
    """Records read from a file. They are shuffled as columns where possible."""

    def get_key_columns(self) -> pl.DataFrame:
        if (series := self.get_key_series()) is None:
            return super().get_key_columns()
        return key_columns.add_sort_key(encoder.encode_series(series, union_columns.KEY))

    def get_value_columns(self) -> pl.DataFrame:
        if (series := self.get_value_series()) is None:
            return super().get_value_columns()
        return encoder.encode_series(series, union_columns.VALUE)


class LineBatch(InputBatch):
    def __init__(
        self, block: TextBlock, delimiter: str | None = None, text: str | None = None
    ) -> None:
        self.block = block
        self._delimiter = delimiter
        self._text = text
        self._starts = create_splitter(delimiter, block.encoding).find_starts(block.data)

    def __len__(self) -> int:
        return len(self._starts)

    @cached_property
    def offsets(self) -> Offsets:
        return self.block.get_offsets(self._starts)

    def get_position(self, index: int) -> int:
        return int(self.offsets[index])

    def get_line_bytes(self) -> bytes:
        """Return the undecoded records, with each terminator replaced by one LF."""
        data = self.block.data
        if self._delimiter is not None:
            records = data.split(self._delimiter.encode(self.block.encoding))
            return b"\n".join([*records[: len(self)], b""])
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data if data.endswith(b"\n") else data + b"\n"

    def decode_lines(self) -> list[str]:
        block, text = self.block, self._text
        if self._delimiter is not None:
            records = block.data.split(self._delimiter.encode(block.encoding))[: len(self)]
            return list(map(bytes.decode, records, repeat(block.encoding), repeat(block.errors)))
        if len(block.data) > _MAX_COPIED_BYTES:
            view, boundaries = memoryview(block.data), [*self._starts.tolist(), len(block.data)]
            ranges = (
                (a, b - len(block.data[max(a, b - 2) : b].lstrip(_NOT_ENDINGS)))
                for a, b in pairwise(boundaries)
            )
            return [str(view[a:b], block.encoding, block.errors) for a, b in ranges]
        if text is None or "\r" in text:
            text = self.get_line_bytes().decode(block.encoding, block.errors)
        lines = text.split("\n")
        del lines[len(self) :]
        return lines

    @cached_property
    def line_ranges(self) -> ByteRanges | None:
        """The lines in UTF-8, or None in the same cases as `line_series`. Requires no delimiter."""
        if len(self.block.data) >= large_values.MIN_LENGTH:
            return None
        block, data = self.block, self.get_line_bytes()
        if block.encoding != UTF_8 or block.errors != "strict":
            try:
                data = data.decode(block.encoding, block.errors).encode()
            except UnicodeEncodeError:
                return None
        if data is not block.data:
            return ByteRanges.from_lines(data)
        return ByteRanges(data, self._starts, np.append(self._starts[1:], len(data)) - 1)

    @cached_property
    def line_series(self) -> pl.Series | None:
        """The lines as a column, or None if they have lone surrogates or one is very long."""
        if len(self.block.data) >= large_values.MIN_LENGTH:
            return None
        if self._delimiter is None:
            return None if self.line_ranges is None else self.line_ranges.to_strings()
        if self.block.encoding != UTF_8 or self.block.errors != "strict":
            try:
                return pl.Series(self.decode_lines(), dtype=pl.String)
            except UnicodeEncodeError:
                return None
        raw = pl.Series([self.block.data], dtype=pl.Binary).cast(pl.String)
        return raw.str.split(self._delimiter)[0].head(len(self))  # type: ignore[no-any-return]

    def keys(self) -> list[int] | list[str]:
        return self.offsets.tolist()  # type: ignore[no-any-return]

    def values(self) -> list[str]:
        return self.decode_lines()

    def get_key_series(self) -> pl.Series | None:
        return pl.Series(self.offsets)

    def get_value_series(self) -> pl.Series | None:
        return self.line_series


class KeyValueBatch(LineBatch):
    def __init__(
        self, block: TextBlock, delimiter: str | None, text: str | None, separator: str
    ) -> None:
        super().__init__(block, delimiter, text)
        self._separator = separator

    @cached_property
    def _parts(self) -> list[tuple[str, str, str]]:
        return list(map(str.partition, self.decode_lines(), repeat(self._separator)))

    @cached_property
    def _columns(self) -> pl.DataFrame | None:
        lines = self.line_series
        return None if lines is None else lines.str.splitn(self._separator, 2).struct.unnest()

    def keys(self) -> list[str]:
        return list(map(itemgetter(0), self._parts))

    def values(self) -> list[str]:
        return list(map(itemgetter(2), self._parts))

    def get_key_series(self) -> pl.Series | None:
        return None if self._columns is None else self._columns.to_series(0)

    def get_value_series(self) -> pl.Series | None:
        return None if self._columns is None else self._columns.to_series(1).fill_null("")


def read_lines(
    split: FileSplit,
    encoding: str,
    errors: str,
    delimiter: str | None,
    separator: str | None = None,
) -> Iterator[LineBatch]:
    for raw in read_blocks(split, encoding, errors, delimiter):
        if raw.is_first and not raw.stored_encoding:
            check_is_text(split.name, raw.data, errors, delimiter or separator or "")
        for block, text in filter_decodable(split, raw, create_splitter(delimiter, raw.encoding)):
            if separator is None:
                yield LineBatch(block, delimiter, text)
            else:
                yield KeyValueBatch(block, delimiter, text, separator)
