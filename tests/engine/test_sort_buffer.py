"""The sort buffer must not retain more text than its memory estimate counts."""

import polars as pl
import pytest

from tidemill_core.columnar.batches import SeriesBatch
from tidemill_core.columnar.string_views import get_buffer_sizes
from tidemill_core.sizes import MB
from tidemill_worker.task.digest import OutputDigest
from tidemill_worker.task.sort_buffer import SortBuffer


@pytest.mark.parametrize("row_count", [100, 10_000])
@pytest.mark.parametrize("distinct_count", [10, 10_000])
def test_substrings_do_not_retain_their_lines(row_count, distinct_count):
    pairs = [(f"{index % distinct_count:020}", f"{index:020}") for index in range(row_count)]
    lines = pl.Series([key + value + "x" * 1000 for key, value in pairs])
    batch = SeriesBatch(lines.str.slice(0, 20), lines.str.slice(20, 20))
    buffer = SortBuffer(256 * MB, OutputDigest(), None)
    buffer.add_pairs(batch.get_raw_key_columns(), batch.get_value_columns())
    [groups] = buffer.drain_sorted()
    for column in (groups.sort_keys, groups.values.get_column("v.str")):
        assert sum(get_buffer_sizes(column).values()) < 100 * row_count
    output = groups.to_pairs()
    assert list(zip(output.keys(), output.values(), strict=True)) == sorted(pairs)
