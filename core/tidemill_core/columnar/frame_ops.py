"""Zips, concatenates, copies and measures frames in the layout of `union_columns`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar import large_values
from tidemill_core.columnar.encoder import pickle_objects
from tidemill_core.columnar.pickled_value import UNPICKLED_SIZE_FACTOR
from tidemill_core.columnar.union_columns import DESERIALIZER_BY_TAG, RECORD, VALUE, decode_objects


def zip_columns(*fields: pl.DataFrame) -> pl.DataFrame:
    """Return a value frame of tuples, whose field i is the value frame `fields[i]`."""
    name = f"{VALUE}.t{len(fields)}"
    markers = pl.repeat(True, fields[0].height, eager=True).alias(name)
    columns = [
        column.alias(f"{name}.{index}{column.name.removeprefix(VALUE)}")
        for index, field in enumerate(fields)
        for column in field.get_columns()
        if column.name != VALUE
    ]
    return pl.DataFrame([fields[0].get_column(VALUE), markers, *columns])


def unzip_columns(values: pl.DataFrame, field_count: int) -> list[pl.DataFrame]:
    """Return one value frame per tuple field. This is the inverse of `zip_columns`."""
    prefixes = [f"{VALUE}.t{field_count}.{index}." for index in range(field_count)]
    return [
        pl.DataFrame(
            [values.get_column(VALUE)]
            + [
                column.alias(f"{VALUE}.{column.name.removeprefix(prefix)}")
                for column in values.get_columns()
                if column.name.startswith(prefix)
            ]
        )
        for prefix in prefixes
    ]


def rename_prefix(frame: pl.DataFrame, prefix: str, new_prefix: str) -> pl.DataFrame:
    """Return the columns under `prefix`, renamed to `new_prefix`."""
    return pl.DataFrame(
        [
            column.alias(new_prefix + column.name.removeprefix(prefix))
            for column in frame.get_columns()
            if column.name.partition(".")[0] == prefix
        ]
    )


# Above this count records are pickled, so that many schemas do not produce a wide, sparse frame.
MAX_RECORD_SCHEMAS = 12
# The approximate size of a cell as a Python object.
CELL_BYTES = 48
# Frames have a fixed cost, which would add up if every batch were tiny.
_FRAME_OVERHEAD_BYTES = 2048


def concat_frames(frames: Sequence[pl.DataFrame], rechunk: bool = True) -> pl.DataFrame:
    if len(frames) == 1:
        return frames[0]
    has_same_columns = all(frame.columns == frames[0].columns for frame in frames)
    if (
        not has_same_columns
        and len(set().union(*map(_get_record_markers, frames))) > MAX_RECORD_SCHEMAS
    ):
        frames = list(map(_pickle_records, frames))
    return pl.concat(frames, how="vertical" if has_same_columns else "diagonal", rechunk=rechunk)


def _get_record_markers(frame: pl.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.rpartition(".")[2].startswith(RECORD)]


def _pickle_records(frame: pl.DataFrame) -> pl.DataFrame:
    while names := _get_record_markers(frame):
        outermost = min(names, key=len)
        prefix = outermost.rpartition(".")[0]
        record_columns = [name for name in frame.columns if f"{name}.".startswith(f"{outermost}.")]
        pickles = pickle_objects(decode_objects(frame[record_columns], prefix), prefix)
        if pickles.name in frame.columns:
            pickles = pickles.zip_with(pickles.is_not_null(), frame.get_column(pickles.name))
        frame = frame.drop(record_columns).with_columns(pickles)
    return frame


def copy_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a deep copy. Gathered rows otherwise keep the source's whole string buffers alive."""
    return pl.read_ipc_stream(serialize_ipc(frame, "uncompressed"))


def serialize_ipc(frame: pl.DataFrame, compression: Literal["uncompressed", "lz4"]) -> bytes:
    # The oldest Arrow layout stores strings contiguously, and omits unreferenced bytes.
    oldest = pl.CompatLevel.oldest()
    return frame.write_ipc_stream(None, compression=compression, compat_level=oldest).getvalue()


def estimate_sort_bytes(frame: pl.DataFrame) -> int:
    """Return the memory that `frame` takes while it is buffered and then sorted."""
    # A string has a 16-byte view of its text. Sorting copies each view or number twice.
    dtypes = [dtype for dtype in frame.dtypes if dtype not in (pl.Null, pl.Boolean)]
    row_overhead_bytes = sum(48 if dtype in (pl.String, pl.Binary) else 16 for dtype in dtypes)
    return int(frame.estimated_size()) + frame.height * row_overhead_bytes + _FRAME_OVERHEAD_BYTES


def compute_cumulative_sizes(
    frame: pl.DataFrame, rows: NDArray[np.int64] | None = None
) -> NDArray[np.int64]:
    """Return the estimated bytes, as columns or Python objects, before each index in `rows`.

    By default `rows` is every index from 0 to `frame.height` inclusive.
    """
    row_indices = np.arange(frame.height + 1) if rows is None else rows
    sizes = row_indices * (CELL_BYTES * max(frame.width - 1, 1))
    for column in frame.get_columns():
        if column.dtype in (pl.String, pl.Binary):
            text_sizes = np.zeros(frame.height + 1, np.int64)
            lengths = column.cast(pl.Binary).bin.size()
            lengths = lengths.fill_null(0) if lengths.has_nulls() else lengths
            np.cumsum(lengths.to_numpy(), out=text_sizes[1:])
            text_sizes = text_sizes if rows is None else text_sizes[rows]
            sizes += (
                text_sizes * UNPICKLED_SIZE_FACTOR
                if column.name.rpartition(".")[2] in DESERIALIZER_BY_TAG
                else text_sizes
            )
    for row, _, size in large_values.iter_references(frame):
        sizes[row_indices > row] += size
    return sizes
