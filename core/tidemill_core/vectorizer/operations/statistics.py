"""Means and medians of each row's list."""

import statistics
from typing import Any

import numpy as np

from tidemill_core.vectorizer.conversion import select_rows
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.aggregates import reduce_lists, sort_lists
from tidemill_core.vectorizer.operations.numbers import MAX_EXACT_FLOAT
from tidemill_core.vectorizer.vectors import HASHED_TYPES, Lists, Numbers


def _has_numbers(lists: Lists, *number_types: type) -> bool:
    is_numeric = isinstance(lists.items, Numbers) and lists.items.python_type in number_types
    return is_numeric and lists.container_type not in HASHED_TYPES and bool(lists.lengths.any())


@kernel(statistics.mean, statistics.fmean)
def average_integers(function: Any, lists: Lists, /) -> Result:
    if not _has_numbers(lists, int):
        return None
    array = lists.flat_items.array  # type: ignore[attr-defined]
    magnitudes = reduce_lists(np.add, abs(array.astype(np.float64)), lists, 0)
    totals = reduce_lists(np.add, array, lists, 0)
    is_exact = (lists.lengths > 0) & (magnitudes < MAX_EXACT_FLOAT)
    means = Numbers(totals / lists.lengths)
    if function is statistics.fmean:
        return Guarded(means, is_exact)
    # The mean of ints is an int if it can be.
    quotients, remainders = np.divmod(totals, lists.lengths)
    return Guarded(select_rows(remainders == 0, Numbers(quotients), means), is_exact)


@kernel(statistics.median)
def select_median(lists: Lists, /) -> Result:
    if not _has_numbers(lists, int, float) or not isinstance(ordered := sort_lists(lists), Lists):
        return None
    array = ordered.items.array  # type: ignore[attr-defined]
    lower, upper = (
        array.take(ordered.starts + index // 2, mode="clip")
        for index in (ordered.lengths - 1, ordered.lengths)
    )
    is_exact = (lists.lengths > 0) & (abs(lower * 1.0) + abs(upper * 1.0) < MAX_EXACT_FLOAT)
    medians = select_rows(lists.lengths % 2 == 1, Numbers(upper), Numbers((lower + upper) / 2))
    return Guarded(medians, is_exact)
