"""Reductions and sorts within each row's list: the grouped aggregations of reducers."""

import functools
import heapq
import operator
from collections import Counter
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import sort
from tidemill_core.vectorizer.conversion import is_hashable, to_lists, to_numbers, to_strings
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.numbers import MAX_SAFE_INT, promote_bools
from tidemill_core.vectorizer.purity import is_pure_type
from tidemill_core.vectorizer.times import Times
from tidemill_core.vectorizer.vectors import (
    HASHED_TYPES,
    Lists,
    Numbers,
    Objects,
    Record,
    Rows,
    Strings,
    Vector,
)


def reduce_lists(ufunc: np.ufunc, array: Any, lists: Lists, identity: Any) -> Any:
    """Return `ufunc.reduce` of each list's slice of `array`, or `identity` if it is empty."""
    is_nonempty = lists.lengths > 0
    if is_nonempty.all():
        return ufunc.reduceat(array, lists.offsets)
    result = np.full(len(lists), identity, array.dtype)
    if len(array):
        result[is_nonempty] = ufunc.reduceat(array, lists.offsets[is_nonempty])
    return result


def _get_numbers(lists: Lists) -> Numbers | None:
    return None if lists.container_type in HASHED_TYPES else to_numbers(lists.flat_items)


def _sum_integers(items: Numbers, lists: Lists, initial: Any) -> Guarded:
    array = promote_bools(items)
    largest = max(int(array.max(initial=0)), -int(array.min(initial=0)))
    is_exact = float(largest) * lists.lengths + np.abs(initial * 1.0) < MAX_SAFE_INT
    return Guarded(Numbers(reduce_lists(np.add, array, lists, 0) + initial), is_exact)


@kernel(sum)
def sum_lists(lists: Lists, /) -> Result:
    if (items := _get_numbers(lists)) is None:
        return None
    if items.python_type is not float:
        return _sum_integers(items, lists, 0)
    # Python's sum is compensated: the rounded running total, plus the sum of its rounding errors.
    totals, errors = np.zeros(len(lists)), np.zeros(len(lists))
    rows = np.flatnonzero(lists.lengths)
    position = 0
    while len(rows) >= max(len(lists) // 16, 64):
        total, item = totals.take(rows), items.array.take(lists.offsets.take(rows) + position)
        totals[rows] = new_total = total + item
        is_total_larger = abs(total) >= abs(item)
        errors[rows] += np.where(
            is_total_larger, total - new_total + item, item - new_total + total
        )
        position += 1
        rows = rows[lists.lengths.take(rows) > position]
    is_exact = (lists.lengths > 0) & (lists.lengths <= position) & np.isfinite(totals + errors)
    return Guarded(Numbers(totals + errors), is_exact)


@kernel(functools.reduce)
def fold_numbers(operation: Any, lists: Lists, initial: Numbers, /) -> Result:
    if (items := _get_numbers(lists)) is None or not lists.lengths.all():
        return None
    if operation is not operator.add:
        return None
    if float not in (items.python_type, initial.python_type):
        return _sum_integers(items, lists, promote_bools(initial))
    totals = initial.array.astype(np.float64)
    # Unlike `reduceat`, this adds from left to right, so it rounds as `+=` does.
    np.add.at(totals, lists.parents, items.array.astype(np.float64, copy=False))
    return Guarded(Numbers(totals), ~np.isnan(totals))


@kernel(heapq.nlargest, heapq.nsmallest)
def select_top_items(function: Any, count: int, lists: Lists, /) -> Result:
    return select_top_items_by_keys(count, lists, lists, function is heapq.nlargest)


@kernel(any, all)
def reduce_truth(function: Any, lists: Lists, /) -> Result:
    if (items := _get_numbers(lists)) is None:
        return None
    ufunc = np.logical_or if function is any else np.logical_and
    return Numbers(reduce_lists(ufunc, items.array != 0, lists, function is all))


def _is_ordered_by_fields(record_type: Any) -> bool:
    if not is_pure_type(record_type):
        return False
    if issubclass(record_type, tuple | list):
        return True
    # A subclass that adds fields may inherit an order that ignores them.
    return "__lt__" in vars(record_type) and record_type is not dict


def get_sort_columns(keys: Vector) -> list[Rows] | None:
    """Return int arrays that sort lexicographically as `keys` do, the most significant first."""
    if isinstance(keys, Record):
        columns = [get_sort_columns(field) for field in keys.fields]
        if not _is_ordered_by_fields(keys.record_type) or None in columns:
            return None
        return [column for field_columns in columns for column in field_columns or ()]
    if (numbers := to_numbers(keys)) is not None:
        if numbers.python_type is not float:
            return [promote_bools(numbers)]
        # Adding zero makes -0.0 equal to 0.0. The bits of a negative float sort in reverse.
        bits = (numbers.array + 0.0).view(np.int64)
        return [bits ^ ((bits >> 63) & np.iinfo(np.int64).max)]
    if (strings := to_strings(keys)) is not None:
        rows, starts = sort.sort_rows(strings.series.cast(pl.Binary))
        ranks = np.empty(len(rows), np.int64)
        ranks[rows] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
        return [ranks]
    if isinstance(keys, Times):
        return [keys.instants]
    if isinstance(keys, Objects) and keys.python_type is date:
        ordinals = np.fromiter(map(date.toordinal, keys.items), np.int64, len(keys.items))
        return [ordinals if keys.indices is None else ordinals.take(keys.indices)]
    return None


def select_by_keys(function: Any, items: Any, keys: list[Any]) -> Any:
    """The Python meaning of `min` or `max` of `items`, given each item's key."""
    return items[function(range(len(keys)), key=keys.__getitem__)]


@kernel(select_by_keys)
def select_items(operation: Any, lists: Lists, keys: Lists, /) -> Result:
    if not lists.lengths.any():
        return None
    fields = [keys.flat_items]
    match keys.flat_items:
        case Record(record_type, items) if record_type is tuple and all(
            isinstance(item, Numbers | Strings) for item in items
        ):
            # Ranking strings is slow, and an earlier field often leaves few candidates.
            fields = list(items)
    ufunc = np.minimum if operation is min else np.maximum
    candidates, shape = np.arange(len(fields[0])), lists
    for field in fields:
        if (columns := get_sort_columns(field.take(candidates))) is None:
            return None
        while columns:
            values, *columns = columns
            is_best = values == np.repeat(reduce_lists(ufunc, values, shape, 0), shape.lengths)
            candidates, parents = candidates[is_best], shape.parents[is_best]
            columns = [column[is_best] for column in columns]
            shape = Lists.from_parents(list, Numbers(candidates), parents, len(lists))
    first_best = candidates.take(np.minimum(shape.offsets, len(candidates) - 1))
    return Guarded(lists.flat_items.take(first_best), lists.lengths > 0)


@kernel(min, max)
def get_extremes(function: Any, lists: Lists, /) -> Result:
    # A set keeps the first of equal items, and so do `min` and `max`.
    return None if lists.container_type is dict else select_items(function, lists, lists)


@kernel(list.index, tuple.index)
def find_number(sequence: Vector, number: Numbers, /) -> Result:
    lists = to_lists(sequence) if sequence.python_type in (list, tuple) else None
    if lists is None or (items := _get_numbers(lists)) is None:
        return None
    if items.python_type is not number.python_type:
        return None
    is_equal = items.array == number.array.take(lists.parents)
    indices = np.where(is_equal, lists.positions, len(is_equal))
    indices = reduce_lists(np.minimum, indices, lists, len(is_equal))
    return Guarded(Numbers(indices), indices < lists.lengths)


def sort_within_lists(lists: Lists, columns: list[Rows]) -> tuple[Rows, Rows]:
    """Return the stable order of the items within each list, and where each distinct key starts."""
    ranks, rank_count = lists.parents, len(lists)
    for column in columns:
        minimum = int(column.min())
        if (span := int(column.max()) - minimum + 1) > len(column) * 64:
            distinct, column = np.unique(column, return_inverse=True)
            minimum, span = 0, len(distinct)
        if rank_count * span >= 2**62:
            distinct, ranks = np.unique(ranks, return_inverse=True)
            rank_count = len(distinct)
        ranks, rank_count = ranks * span + (column - minimum), rank_count * span
    if (packed := sort.sort_ints(ranks)) is not None:
        return packed
    order = np.argsort(ranks, stable=True)
    return order, np.flatnonzero(np.diff(ranks.take(order), prepend=-1))


def sort_by_keys(items: Any, keys: list[Any], reverse: Any) -> list[Any]:
    """The Python meaning of `sorted(items, key=..., reverse=reverse)`, given each item's key."""
    return [items[i] for i in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]


@kernel(sort_by_keys)
def sort_items(lists: Lists, keys: Lists, reverse: bool, /) -> Result:
    if not lists.lengths.any() or (columns := get_sort_columns(keys.flat_items)) is None:
        return None
    order, starts = sort_within_lists(lists, [~c for c in columns] if reverse else columns)
    if lists.container_type not in HASHED_TYPES:
        return Lists.from_lengths(list, lists.flat_items.take(order), lists.lengths)
    rows = order.take(starts)
    return Lists.from_parents(list, lists.flat_items.take(rows), lists.parents[rows], len(lists))


def select_top_by_keys(count: int, items: Any, keys: list[Any], is_descending: bool) -> list[Any]:
    """The Python meaning of `heapq.nlargest` or `nsmallest`, given each item's key."""
    select = heapq.nlargest if is_descending else heapq.nsmallest
    return [items[index] for index in select(count, range(len(keys)), key=keys.__getitem__)]


@kernel(select_top_by_keys)
def select_top_items_by_keys(count: int, lists: Lists, keys: Lists, reverse: bool, /) -> Result:
    is_sequence = lists.container_type not in HASHED_TYPES
    ordered = sort_items(lists, keys, reverse) if is_sequence else None
    if not isinstance(ordered, Lists) or not 0 <= count < MAX_SAFE_INT:
        return None
    return replace(ordered, lengths=np.minimum(ordered.lengths, count))


@kernel(sorted)
def sort_lists(lists: Lists, /, *, reverse: bool = False) -> Result:
    return None if lists.container_type is dict else sort_items(lists, lists, reverse)


@kernel(len)
def count_distinct(lists: Lists, /) -> Result:
    distinct = sort_lists(lists) if lists.container_type in (set, Counter) else None
    return Numbers(distinct.lengths) if isinstance(distinct, Lists) else None


@kernel(sorted, min, max, sum)
def reduce_fields(function: Any, record: Record, /) -> Result:
    lists = None if record.names else to_lists(record)
    if lists is None or function is sum:
        return None if lists is None else sum_lists(lists)
    return sort_lists(lists) if function is sorted else get_extremes(function, lists)


def list_counts(counter: Any) -> list[tuple[Any, int]]:
    """The Python meaning of looping over `counter.items()`."""
    return list(counter.items())


@kernel(list_counts)
def count_items(lists: Lists, /) -> Result:
    if not lists.lengths.any() or (columns := get_sort_columns(lists.flat_items)) is None:
        return None
    order, starts = sort_within_lists(lists, columns)
    # A Counter lists its items in the order of their first occurrence.
    counts = np.zeros(len(order), np.int64)
    counts[order.take(starts)] = np.diff(starts, append=len(order))
    rows = np.flatnonzero(counts)
    items = Record(tuple, (lists.flat_items.take(rows), Numbers(counts.take(rows))))
    return Lists.from_parents(list, items, lists.parents.take(rows), len(lists))


@kernel(Counter.most_common)
def select_most_common(lists: Lists, count: int | None = None, /) -> Result:
    if lists.container_type is not Counter or not isinstance(items := count_items(lists), Lists):
        return None
    counts = replace(items, items=items.items.fields[1])  # type: ignore[attr-defined]
    return select_top_items_by_keys(
        len(counts.items) if count is None else count, items, counts, True
    )


def add_all(members: Any, items: list[Any]) -> set[Any]:
    """The value of an empty set after `members.add` of each of `items`."""
    # A copy of a nonempty set could iterate in another order.
    if type(members) is not set or members:
        raise TypeError
    return set(items)


@kernel(add_all)
def add_to_empty_set(members: set[Any], lists: Lists, /) -> Result:
    if members or not is_hashable(lists.items):
        return None
    return replace(lists, container_type=set)
