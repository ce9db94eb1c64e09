"""Serializes and deserializes Writables a column at a time. `writables` does it for objects."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.formats.sequence_file.writables import Writable
from tidemill_core.formats.text.line_splitter import Offsets

# The first byte of a positive vint is this minus the number of bytes that follow.
_VINT_BASE = 0x90
_MAX_SHORT_VINT = 127
_MAX_LENGTH_BYTES = 4
_WRITABLE_NAME_BY_DTYPE: dict[Any, str] = {
    pl.String: "Text",
    pl.Int64: "LongWritable",
    pl.Float64: "DoubleWritable",
}


def decode_column(writable: Writable, items: ByteRanges) -> pl.Series | None:
    """Return the values of the serialized `items`, or None if `Writable.decode` must decide."""
    units, lengths = np.frombuffer(items.data, np.uint8), items.ends - items.starts
    if writable.python_type is str:
        return _decode_texts(items, units) if lengths.all() else None
    if writable.python_type not in (int, float) or not writable.struct_code:
        return None
    dtype = np.dtype(f">{writable.struct_code}")
    if (lengths != dtype.itemsize).any():
        return None
    numbers = units.take(items.starts[:, None] + np.arange(dtype.itemsize)).view(dtype).ravel()
    with np.errstate(invalid="ignore"):
        return pl.Series(numbers.astype(writable.python_type))


def _decode_texts(items: ByteRanges, units: NDArray[np.uint8]) -> pl.Series | None:
    firsts = units.take(items.starts).astype(np.int64)
    extra_bytes = np.where(firsts > _MAX_SHORT_VINT, _VINT_BASE - firsts, 0)
    if extra_bytes.min() < 0 or extra_bytes.max() > _MAX_LENGTH_BYTES:
        return None
    lengths = np.where(extra_bytes, 0, firsts)
    for index in range(1, extra_bytes.max() + 1):
        digits = units.take(items.starts + index, mode="clip")
        lengths = np.where(index <= extra_bytes, lengths * 256 + digits, lengths)
    starts = items.starts + 1 + extra_bytes
    if (starts + lengths != items.ends).any():
        return None
    try:
        return ByteRanges(items.data, starts, items.ends).to_column().cast(pl.String)
    except pl.exceptions.ComputeError:
        return None


def encode_column(writable: Writable, column: pl.Series | None) -> list[pl.Series] | None:
    """Return the parts of each serialized row, or None if `Writable.encode` must convert it."""
    if column is None or column.has_nulls():
        return None
    if _WRITABLE_NAME_BY_DTYPE.get(column.dtype.base_type()) != writable.name:
        return None
    if writable.struct_code:
        return [pack_numbers(column.to_numpy().astype(f">{writable.struct_code}"))]
    contents = column.cast(pl.Binary)
    return [_encode_lengths(contents.bin.size().to_numpy().astype(np.int64)), contents]


def pack_numbers(numbers: NDArray[Any]) -> pl.Series:
    """Return the bytes of each row of `numbers`."""
    row_bytes = numbers.nbytes // len(numbers)
    starts = np.arange(len(numbers)) * row_bytes
    return ByteRanges(numbers.tobytes(), starts, starts + row_bytes).to_column()


def _encode_lengths(lengths: Offsets) -> pl.Series:
    """Return each of `lengths` as a vint, which is the end of its eight big-endian bytes."""
    extra_bytes = np.searchsorted([_MAX_SHORT_VINT + 1, 2**8, 2**16, 2**24], lengths, "right")
    words = np.where(extra_bytes, (_VINT_BASE - extra_bytes) << 8 * extra_bytes, 0) | lengths
    ends = np.arange(1, len(lengths) + 1) * 8
    return ByteRanges(words.astype(">i8").tobytes(), ends - extra_bytes - 1, ends).to_column()
