"""Vectorized search and hashing over byte ranges of one buffer, which need not be UTF-8."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from tidemill_core.columnar import string_views
from tidemill_core.columnar.sort import Indices

type Hashes = NDArray[np.uint32]

LINE_FEED = 10
HASH_BASE = 31
_HASH_BASE_INVERSE = pow(HASH_BASE, -1, 2**32)


def concat_rows(*parts: pl.Series | bytes) -> NDArray[np.uint8]:
    """Return the first row of each of `parts`, then their second rows, and so on, as one buffer.

    A part is a constant, or a non-null String or Binary column. There must be a column.
    """
    row_count = next(len(part) for part in parts if isinstance(part, pl.Series))
    columns = [
        pl.Series([part]) if isinstance(part, bytes) else part.cast(pl.Binary) for part in parts
    ]
    indices = np.empty((row_count, len(columns)), np.uint32)
    offset = 0
    for part_index, column in enumerate(columns):
        indices[:, part_index] = np.arange(offset, offset := offset + len(column))
    return string_views.flatten_bytes(pl.concat(columns, rechunk=True).gather(indices.ravel()))


def join_terminated(column: pl.Series, terminator: str) -> bytes:
    """Return the rows of a non-null String `column` as UTF-8, each followed by `terminator`."""
    joined = pl.concat([column, pl.Series([""])]).str.join(terminator)
    return joined.cast(pl.Binary).item()  # type: ignore[no-any-return]


def join_row_groups(column: pl.Series, separator: str, counts: Indices) -> pl.Series:
    """Return `separator.join` of consecutive groups of a String `column`, with `counts` rows."""
    step = len(separator.encode())
    offsets = np.zeros(len(column) + 1, np.int64)
    np.cumsum(column.str.len_bytes().to_numpy() + np.int64(step), out=offsets[1:])
    boundaries = offsets.take(np.append(0, np.cumsum(counts)))
    starts, ends = boundaries[:-1], np.maximum(boundaries[:-1], boundaries[1:] - step)
    return ByteRanges(join_terminated(column, separator), starts, ends).to_strings()


def is_utf8(column: pl.Series) -> bool:
    try:
        column.cast(pl.String)
    except pl.exceptions.ComputeError:
        return False
    return True


def to_java_string(column: pl.Series) -> pl.Series:
    """Decode `column` as Hadoop does, replacing invalid UTF-8 with U+FFFD."""
    if is_utf8(column):
        return column.cast(pl.String)
    return pl.Series([row.decode(errors="replace") for row in column.to_list()], dtype=pl.String)


@dataclass(frozen=True)
class ByteRanges:
    """Row i is `data[starts[i]:ends[i]]`."""

    data: bytes
    starts: Indices
    ends: Indices

    @classmethod
    def from_lines(cls, data: bytes) -> Self:
        """Return one range per line of `data`, in which every line must end with LF."""
        return cls.from_terminated(data, LINE_FEED)

    @classmethod
    def from_terminated(cls, data: bytes, terminator: int) -> Self:
        """Return the range of `data` before each occurrence of the byte `terminator`."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == terminator)
        starts = np.zeros(len(ends), np.int64)
        np.add(ends[:-1], 1, out=starts[1:])
        return cls(data, starts, ends)

    @classmethod
    def from_column(cls, column: pl.Series) -> Self:
        return cls.from_lengths(
            string_views.flatten_bytes(column).tobytes(), column.bin.size().to_numpy()
        )

    @classmethod
    def from_lengths(cls, data: bytes, lengths: ArrayLike) -> Self:
        """Return consecutive ranges of `data`."""
        lengths = np.asarray(lengths, np.int64)
        ends = np.cumsum(lengths)
        return cls(data, ends - lengths, ends)

    def to_list(self) -> list[bytes]:
        return [
            self.data[a:b] for a, b in zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        ]

    @property
    def _should_build_views(self) -> bool:
        return (
            len(self.starts) >= string_views.MIN_VIEW_ROWS
            and len(self.data) <= string_views.MAX_BUFFER_BYTES
        )

    def to_column(self) -> pl.Series:
        if self._should_build_views:
            return string_views.build_view_column(self.data, self.starts, self.ends, is_text=False)
        lengths = self.ends - self.starts
        if not lengths.any():
            return pl.Series([b""]).new_from_index(0, len(lengths))
        # Slicing one row broadcasts it to the length of the offset column.
        offsets_and_lengths: tuple[Any, Any] = pl.Series(self.starts), pl.Series(lengths)
        return pl.Series([self.data]).bin.slice(*offsets_and_lengths)

    def to_strings(self) -> pl.Series:
        """Return a String column. The rows must be valid UTF-8, ascending and disjoint."""
        if self._should_build_views:
            return string_views.build_view_column(self.data, self.starts, self.ends, is_text=True)
        if not len(self.starts):
            return pl.Series(dtype=pl.String)
        # Arrow's strings are contiguous, so each gap is a row too. No public API takes buffers.
        offsets = np.stack([self.starts, self.ends], axis=1, dtype=np.int64).ravel()
        buffers = [pl.Series(np.frombuffer(self.data, np.uint8)), pl.Series(offsets)]
        return pl.Series._from_buffers(pl.String, buffers).gather_every(2)

    def translate_bytes(self, table: bytes) -> Self:
        return replace(self, data=self.data.translate(table))

    def find_delimiter(self, delimiter: bytes, occurrence: int) -> Indices:
        """Return the offset of each row's `occurrence`-th `delimiter`, or else of its end."""
        units = np.frombuffer(self.data, np.uint8)
        matches = np.flatnonzero(units[: max(len(units) - len(delimiter) + 1, 0)] == delimiter[0])
        for depth in range(1, len(delimiter)):
            matches = matches[units[matches + depth] == delimiter[depth]]
        last_offsets = self.ends - len(delimiter)
        has_one_match_per_row = occurrence == 1 and len(matches) == len(self.starts)
        if has_one_match_per_row and ((self.starts <= matches) & (matches <= last_offsets)).all():
            return matches
        matches = np.append(matches, len(units))
        offsets = self.starts - len(delimiter)
        for _ in range(occurrence):
            next_match = np.searchsorted(matches, offsets + len(delimiter))
            offsets = matches[np.minimum(next_match, len(matches) - 1)]
            if (offsets > last_offsets).all():
                break
        return np.where(offsets <= last_offsets, offsets, self.ends)

    def compute_hashes(self, seeds: Hashes) -> Hashes:
        """Return Java's hash `h = 31 * h + byte` of each row, starting from `seeds`."""
        return compute_java_hashes(np.frombuffer(self.data, np.int8), self.starts, self.ends, seeds)


def compute_java_hashes(
    units: NDArray[Any], starts: Indices, ends: Indices, seeds: Hashes
) -> Hashes:
    # 31 is invertible modulo 2**32, so the hash of any range follows from two prefix sums.
    powers, inverse_powers = (
        _compute_powers(base, len(units)) for base in (HASH_BASE, _HASH_BASE_INVERSE)
    )
    sums = np.zeros(len(units) + 1, np.uint32)
    np.cumsum(units.astype(np.uint32) * inverse_powers[1:], dtype=np.uint32, out=sums[1:])
    hashes: Hashes = seeds * powers[ends - starts] + (sums[ends] - sums[starts]) * powers[ends]
    return hashes


def _compute_powers(base: int, max_exponent: int) -> Hashes:
    powers = np.full(max_exponent + 1, base, np.uint32)
    powers[0] = 1
    return np.cumprod(powers, dtype=np.uint32, out=powers)
