"""Builds and reads string and binary columns in Polars' memory layout, Arrow's view layout.

A view has 16 bytes: a row's length, and then either the row itself padded with zeros, or its first
four bytes, a buffer index and an offset. NumPy fills all views several times faster than Polars
appends rows to a column.
"""

from types import SimpleNamespace

import numpy as np
import polars as pl
from numpy.typing import NDArray

# With fewer rows the fixed cost exceeds the benefit, and a small job need not import PyArrow.
MIN_VIEW_ROWS = 4096
MAX_BUFFER_BYTES = 2**30
MAX_INLINE_BYTES = 12
_LENGTH_BYTES = 4
_VIEW = np.dtype("V16")
# By row length, the bytes of a view that are copied from the row. The last is for all longer rows.
_CONTENT_MASKS = np.array(
    [
        (bytes(_LENGTH_BYTES) + b"\xff" * byte_count).ljust(_VIEW.itemsize, b"\0")
        for byte_count in [*range(MAX_INLINE_BYTES + 1), 4]
    ],
    _VIEW,
)


def flatten_bytes(column: pl.Series) -> NDArray[np.uint8]:
    """Return the concatenated bytes of all rows of a non-null String or Binary `column`."""
    column = column.cast(pl.Binary)
    if len(column) < MIN_VIEW_ROWS:
        return column.cast(pl.List(pl.UInt8)).explode(empty_as_null=False).to_numpy()
    # The oldest Arrow layout stores rows contiguously. This conversion is twice as fast.
    array = column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    return np.frombuffer(array.buffers()[2], np.uint8)


def get_first_bytes(column: pl.Series) -> NDArray[np.uint8]:
    """Return the first byte of each row of `column`. A null or empty row gives 0 or is omitted."""
    column = column.cast(pl.Binary)
    if len(column) < MIN_VIEW_ROWS or column.has_nulls():
        return column.bin.get(0, null_on_oob=True).drop_nulls().to_numpy()
    return get_views(column).view(np.uint8)[:, _LENGTH_BYTES]


def get_views(column: pl.Series) -> NDArray[np.uint32]:
    """Return the four words of each row's view."""
    array = column.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    views = np.frombuffer(array.buffers()[1], np.uint32).reshape(-1, 4)
    return views[array.offset : array.offset + len(array)]


def get_buffer_sizes(column: pl.Series) -> dict[int, int]:
    """Return the size of each data buffer that a String or Binary `column` retains, by address."""
    return {
        buffer.address: buffer.size
        for chunk in column.get_chunks()
        for buffer in chunk.to_arrow(compat_level=pl.CompatLevel.newest()).buffers()[2:]
        if buffer is not None
    }


def build_view_column(
    data: bytes, starts: NDArray[np.int64], ends: NDArray[np.int64], is_text: bool
) -> pl.Series:
    """Return a column whose row i is `data[starts[i]:ends[i]]`. UTF-8 is not validated."""
    import pyarrow as pa

    buffer = b"".join([bytes(_LENGTH_BYTES), data, bytes(MAX_INLINE_BYTES)])
    lengths = ends - starts
    # Overlapping windows, one at each byte offset, so that one gather copies whole views.
    words = np.ndarray(len(data) + 1, _VIEW, buffer, strides=(1,))[starts].view(np.uint32)
    words &= _CONTENT_MASKS.take(lengths, mode="clip").view(np.uint32)
    views = words.reshape(-1, 4)
    views[:, 0] = lengths
    long_rows = np.flatnonzero(lengths > MAX_INLINE_BYTES)
    views[long_rows, 3] = starts[long_rows] + _LENGTH_BYTES
    # Gathered rows keep the data buffers alive, and through them the original views. Listing the
    # views as a data buffer lets `get_buffer_sizes` count them.
    data_buffers = [buffer, views] if len(long_rows) else []
    buffers = [None, *map(pa.py_buffer, [views, *data_buffers])]
    arrow_type = pa.string_view() if is_text else pa.binary_view()
    array = pa.Array.from_buffers(arrow_type, len(views), buffers)
    # Given the array itself, Polars would spend 40 ms on importing `pyarrow.compute`.
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__))
