"""A stable argsort of a binary column, which also finds the runs of equal rows.

Polars compares binary rows pairwise, at about a microsecond per row. NumPy sorts 64-bit words about
fifty times faster. Both methods here therefore pack a hash or a key prefix into the high bits of a
word and the row index into the low bits, and sort the words.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar.string_views import flatten_bytes

type Indices = NDArray[np.int64]
type BooleanMask = NDArray[np.bool_]

# Below this row count, the fixed overhead of packing exceeds its benefit.
MIN_PACKING_ROWS = 1500
WINDOW_BYTES = 24
MAX_PACKING_ROUNDS = 6
SAMPLE_ROWS = 4096
# Rows are transposed in slices that fit the CPU cache.
_TRANSPOSED_ROWS = 32_768


def sort_rows(column: pl.Series) -> tuple[Indices, Indices]:
    """Return the row indices in ascending order, and the offset of each run of equal rows."""
    column = column.rechunk()
    if has_many_duplicates(column) and (grouped := group_duplicates(column)) is not None:
        rows, starts = grouped
        by_content, _ = _sort_by_content(column.gather(rows[starts]))
        counts = np.diff(starts, append=len(rows))[by_content]
        return rows[expand_ranges(starts[by_content], counts)], np.cumsum(counts) - counts
    rows, is_first = _sort_by_content(column)
    return rows, np.flatnonzero(is_first)


def sort_ints(numbers: NDArray[np.int64] | None) -> tuple[Indices, Indices] | None:
    """Like `sort_rows`. Return None if `numbers` is None or its range is too large to pack."""
    if numbers is None:
        return None
    minimum, index_bits = int(numbers.min()), len(numbers).bit_length()
    if int(numbers.max()) - minimum >= 1 << (63 - index_bits):
        return None
    rows, is_first = _sort_packed((numbers - minimum).view(np.uint64), index_bits)
    return rows, np.flatnonzero(is_first)


def argsort_ranks(ranks: NDArray[np.unsignedinteger[Any]]) -> Indices:
    """Return the stable argsort of `ranks`, which have at most 32 bits."""
    if ranks.itemsize <= 2:
        # NumPy's stable sort is a radix sort on narrow integer types.
        return np.argsort(ranks, stable=True)
    words = ranks.astype(np.uint64)
    words <<= np.uint64(32)
    words |= np.arange(len(words), dtype=np.uint32)
    words.sort()
    words &= np.uint64(2**32 - 1)
    return words.view(np.int64)


def to_byte_matrix(column: pl.Series, width: int) -> NDArray[np.uint8]:
    """Return the first `width` bytes of each row, padded with zeros. `width` must be positive."""
    lengths = column.bin.size().to_numpy().astype(np.int64)
    if lengths.max() > width:
        column, lengths = column.bin.slice(0, width), np.minimum(lengths, width)
    flat = flatten_bytes(column)
    if len(flat) == width * len(column):
        return flat.reshape(-1, width)
    flat = np.concatenate([flat, np.zeros(width, np.uint8)])
    # Overlapping windows, one at each byte offset, so that one gather copies whole rows.
    windows = np.ndarray(len(flat) - width + 1, f"V{width}", flat, strides=(1,))
    matrix: NDArray[np.uint8] = windows[np.cumsum(lengths) - lengths].view(np.uint8)
    matrix = matrix.reshape(-1, width)
    matrix *= np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0)
    return matrix


def expand_ranges(starts: Indices, counts: Indices) -> Indices:
    """Return the concatenation of `range(start, start + count)` for all `starts` and `counts`."""
    ends = np.cumsum(counts)
    if not len(ends) or ends[-1] == len(ends):
        return starts
    # uint32 is Polars' index type. Negative offsets wrap around, so the sum is still correct.
    indices: Any = np.repeat((starts - (ends - counts)).astype(np.uint32), counts)
    indices += np.arange(len(indices), dtype=np.uint32)
    return indices  # type: ignore[no-any-return]


def differs_from_previous(column: pl.Series) -> BooleanMask:
    is_distinct = np.ones(len(column), bool)
    if len(column) > 1:
        is_distinct[1:] = (column.slice(1) != column.slice(0, len(column) - 1)).to_numpy()
    return is_distinct


def has_many_duplicates(column: pl.Series) -> bool:
    if len(column) < 4 * SAMPLE_ROWS:
        return False
    duplicate_count = SAMPLE_ROWS - column.sample(SAMPLE_ROWS, seed=0).n_unique()
    # By the birthday problem, a sample of n from d distinct rows has about n * n / 2d duplicates.
    return duplicate_count * len(column) > 2 * SAMPLE_ROWS**2


def _sort_packed(ranks: NDArray[np.uint64], index_bits: int) -> tuple[Indices, BooleanMask]:
    """Return the argsort of `ranks`, and a mask of the first row of each run.

    The top `index_bits` bits of each rank must be zero. `ranks` is overwritten.
    """
    ranks <<= np.uint64(index_bits)
    ranks |= np.arange(len(ranks), dtype=np.uint64)
    ranks.sort()
    indices = (ranks & np.uint64((1 << index_bits) - 1)).view(np.int64)
    ranks >>= np.uint64(index_bits)
    is_first = np.ones(len(ranks), bool)
    np.not_equal(ranks[1:], ranks[:-1], out=is_first[1:])
    return indices, is_first


def group_hashes(hashes: NDArray[np.uint64]) -> tuple[Indices, BooleanMask]:
    """Return the stable argsort of the high bits of `hashes`, and a mask of each run's start."""
    index_bits = len(hashes).bit_length()
    return _sort_packed(hashes >> np.uint64(index_bits), index_bits)


def group_duplicates(column: pl.Series) -> tuple[Indices, Indices] | None:
    """Like `sort_rows`, but faster, because the distinct rows are in hash order.

    Return None on a hash collision.
    """
    rows, is_first = group_hashes(column.hash().to_numpy())
    if not np.array_equal(is_first, differs_from_previous(column.gather(rows))):
        return None
    return rows, np.flatnonzero(is_first)


def _sort_by_content(column: pl.Series) -> tuple[Indices, BooleanMask]:
    """An MSD radix sort: sort by a window of bytes, then sort the ties by the next window."""
    depth = 0
    if len(column) < MIN_PACKING_ROWS:
        rows = np.arange(len(column))
        tied, is_first = rows.copy(), rows == 0
    else:
        rows, is_first, depth = _sort_by_window(column, np.zeros(len(column), np.uint64), depth)
        # The indices into `rows` whose order is unresolved. They form complete runs of ties.
        tied = _find_unresolved_ties(is_first, column, rows)
    for _ in range(MAX_PACKING_ROUNDS):
        if len(tied) < MIN_PACKING_ROWS:
            break
        members = column.gather(rows[tied])
        ranks = np.cumsum(is_first[tied], dtype=np.uint64) - np.uint64(1)
        order, is_distinct, depth = _sort_by_window(members, ranks, depth)
        rows[tied], is_first[tied] = rows[tied[order]], is_distinct
        tied = tied[_find_unresolved_ties(is_distinct, members, order)]
    if len(tied):
        remaining_rows = pl.DataFrame(
            {"run": np.cumsum(is_first[tied]), "row": column.gather(rows[tied])}
        )
        remaining_rows = remaining_rows.with_row_index().sort("run", "row", maintain_order=True)
        rows[tied] = rows[tied[remaining_rows.get_column("index").to_numpy()]]
        is_first[tied] |= differs_from_previous(remaining_rows.get_column("row"))
    return rows, is_first


def _sort_by_window(
    column: pl.Series, ranks: NDArray[np.uint64], depth: int
) -> tuple[Indices, BooleanMask, int]:
    """Sort by `ranks`, then by bytes from offset `depth`. The last result is the new depth."""
    index_bits = len(column).bit_length()
    consumed_bytes = _extend_ranks(ranks, _transpose_window(column, depth), 1 << (64 - index_bits))
    return *_sort_packed(ranks, index_bits), depth + consumed_bytes


def _transpose_window(column: pl.Series, depth: int) -> NDArray[np.uint8]:
    """Return a matrix whose row i has byte `depth + i` of each row of `column`, or else 0."""
    width = min(max(int(column.bin.size().to_numpy().max()) - depth, 1), WINDOW_BYTES)
    window = np.empty((width, len(column)), np.uint8)
    for start in range(0, len(column), _TRANSPOSED_ROWS):
        rows = column.slice(start, _TRANSPOSED_ROWS)
        rows = rows.bin.slice(depth, width) if depth else rows
        window[:, start : start + len(rows)] = to_byte_matrix(rows, width).T
    return window


def _extend_ranks(ranks: NDArray[np.uint64], window: NDArray[np.uint8], max_rank: int) -> int:
    """Append as many rows of `window` to `ranks` as fit, and return that count.

    Each byte uses a radix equal to its value range, so a shared prefix uses no bits.
    """
    remaining_range = max_rank // (int(ranks[-1]) + 1)
    for byte_index, digits in enumerate(window):
        lowest = digits.min()
        base = int(digits.max()) - int(lowest) + 1
        if base > remaining_range:
            return byte_index
        if base > 1:
            remaining_range //= base
            ranks *= np.uint64(base)
            ranks += digits - lowest
    return len(window)


def _find_unresolved_ties(is_first: BooleanMask, column: pl.Series, order: Indices) -> Indices:
    """Return the indices into `order` of the runs whose rows of `column` are not all equal."""
    in_run = ~is_first
    in_run[:-1] |= in_run[1:].copy()
    indices = np.flatnonzero(in_run)
    starts_run = is_first[indices]
    run = np.cumsum(starts_run)
    is_unresolved = np.zeros(len(indices) + 1, bool)
    is_unresolved[run[differs_from_previous(column.gather(order[indices])) & ~starts_run]] = True
    return indices[is_unresolved[run]]
