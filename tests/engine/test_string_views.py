"""Columns that are built from byte ranges, on both sides of the threshold for building views."""

import gc
import random

import numpy as np
import polars as pl
import pytest

from tidemill_core.columnar.byte_ranges import ByteRanges, concat_rows, join_terminated
from tidemill_core.columnar.string_views import MIN_VIEW_ROWS, flatten_bytes, get_first_bytes


def generate_texts(row_count, max_length):
    generator = random.Random(row_count + max_length)
    return [
        "".join(generator.choices("ab\0é😀", [9, 9, 1, 1, 1], k=generator.randint(0, max_length)))
        for _ in range(row_count)
    ]


@pytest.mark.parametrize("row_count", [0, 1, MIN_VIEW_ROWS - 1, MIN_VIEW_ROWS])
@pytest.mark.parametrize("max_length", [0, 3, 30])
def test_joined_strings_round_trip(row_count, max_length):
    texts = generate_texts(row_count, max_length)
    expected = pl.Series(texts, dtype=pl.String)
    column = ByteRanges.from_terminated(join_terminated(expected, ","), ord(",")).to_strings()
    gc.collect()
    assert column.to_list() == texts
    # Polars compares short rows by their whole views, so their padding must be zero.
    assert (column == expected).all()
    assert column.sort().to_list() == sorted(texts)


def test_binary_ranges_may_overlap_and_touch_both_ends_of_the_buffer():
    generator = np.random.default_rng(0)
    data = generator.bytes(40)
    starts, ends = np.sort(generator.integers(0, len(data) + 1, (2, MIN_VIEW_ROWS)), axis=0)
    ranges = ByteRanges(data, starts, ends)
    assert ranges.to_column().to_list() == ranges.to_list()
    assert (ranges.to_column() == pl.Series(ranges.to_list())).all()


@pytest.mark.parametrize("row_count", [1, 10, MIN_VIEW_ROWS])
@pytest.mark.parametrize("max_length", [0, 3, 30])
def test_bytes_are_read_from_sliced_and_chunked_columns(row_count, max_length):
    texts = generate_texts(row_count, max_length)
    sliced = pl.Series(["excluded", *texts, "excluded"]).slice(1, row_count)
    for column in (sliced, pl.concat([sliced.head(1), sliced.slice(1)], rechunk=False)):
        assert flatten_bytes(column).tobytes() == "".join(texts).encode()
        expected_first_bytes = b"".join(text.encode()[:1] for text in texts)
        assert get_first_bytes(column).tobytes().replace(b"\0", b"") == (
            expected_first_bytes.replace(b"\0", b"")
        )
        expected = "".join(f"{a}, {b}\n" for a, b in zip(texts, reversed(texts), strict=True))
        assert concat_rows(column, b", ", column.reverse(), b"\n").tobytes() == expected.encode()
