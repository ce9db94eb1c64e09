"""Reads the files that `from_items` and `from_pairs` write."""

import pickle
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from tidemill_core.columnar.batches import Batch, ObjectBatch
from tidemill_core.formats.base import FileSplit
from tidemill_core.pipelines.client_data import OFFSET_BYTES


class _IndexedBatch(ObjectBatch):
    def __init__(self, keys: list[Any], values: list[Any], first_index: int) -> None:
        super().__init__(keys, values)
        self._first_index = first_index

    def get_position(self, index: int) -> int:
        return self._first_index + index


def read_blocks(split: FileSplit) -> Iterator[Batch]:
    """Yield the same fraction of the records as `split` has of the file's bytes."""

    def load_range(start: int, end: int) -> Any:
        split.stream.seek(start)
        return pickle.loads(split.stream.read(end - start))

    split.stream.seek(split.size - OFFSET_BYTES)
    index = load_range(int.from_bytes(split.stream.read(OFFSET_BYTES)), split.size)
    # Rounds to the nearest record, so that n equal splits of n records have one each.
    first, last = (
        (2 * offset * index[-1][0] + split.size) // (2 * split.size)
        for offset in (split.start, split.end)
    )
    for (block_first, start), (block_last, end) in pairwise(index):
        if max(first, block_first) < min(last, block_last):
            keys, values = load_range(start, end)
            rows = slice(max(first - block_first, 0), last - block_first)
            values = values[rows]
            keys = [None] * len(values) if keys is None else keys[rows]
            yield _IndexedBatch(keys, values, block_first + rows.start)
