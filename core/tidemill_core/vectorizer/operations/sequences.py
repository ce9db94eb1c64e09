"""Indexing, slicing, zipping and building lists whose length differs by row."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tidemill_core.vectorizer.conversion import (
    concat_vectors,
    is_hashable,
    to_lists,
    to_numbers,
    to_record,
    to_strings,
)
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.strings import compare_strings, get_slice, resolve_slice
from tidemill_core.vectorizer.times import to_times
from tidemill_core.vectorizer.vectors import (
    HASHED_TYPES,
    Lists,
    Mask,
    Numbers,
    Record,
    Vector,
    check_size,
)

MAX_RANGE_BOUND = 2**61


def is_sequence(vector: Vector) -> bool:
    return vector.python_type in (list, tuple)


def iterate(iterable: Any) -> list[Any]:
    """The Python meaning of looping over `iterable`."""
    return list(iterable)


def unpack(iterable: Any, count: int) -> tuple[Any, ...]:
    """The Python meaning of assigning `iterable` to `count` targets."""
    if len(items := tuple(iterable)) != count:
        raise ValueError
    return items


@kernel(iterate, list, tuple)
def convert_container(function: Any, iterable: Vector, /) -> Result:
    container_type = tuple if function is tuple else list
    if isinstance(iterable, Record) and is_sequence(iterable) and function is not iterate:
        return Record(container_type, iterable.fields)
    if isinstance(iterable, Lists) and iterable.container_type is dict:
        return None  # `dicts.list_items` needs no objects.
    lists = to_lists(iterable)
    return None if lists is None else replace(lists, container_type=container_type)


@kernel(set, Counter)
def convert_to_set(function: Any, lists: Lists, /) -> Result:
    if lists.container_type in HASHED_TYPES or not is_hashable(lists.items):
        return None
    return replace(lists, container_type=function)


@kernel(unpack)
def unpack_record(record: Record, count: int, /) -> Result:
    return (
        Record(tuple, record.fields) if not record.names and len(record.fields) == count else None
    )


@kernel(unpack)
def unpack_lists(lists: Lists, count: int, /) -> Result:
    if lists.container_type in HASHED_TYPES or not (is_exact := lists.lengths == count).any():
        return None
    starts = np.where(is_exact, lists.starts, lists.starts[is_exact.argmax()])
    fields = tuple(lists.items.take(starts + index) for index in range(count))
    return Guarded(Record(tuple, fields), is_exact)


@kernel(len)
def get_lengths(lists: Lists, /) -> Result:
    return Numbers(lists.lengths) if is_sequence(lists) else None


@kernel(bool)
def is_nonempty(lists: Lists, /) -> Result:
    return None if lists.container_type is Iterator else Numbers(lists.lengths > 0)


@kernel(operator.getitem)
def get_items(lists: Lists, index: Numbers, /) -> Result:
    if not is_sequence(lists) or index.python_type is not int:
        return None
    positions = np.where(index.array < 0, index.array + lists.lengths, index.array)
    if not (is_in_range := (positions >= 0) & (positions < lists.lengths)).any():
        return None
    indices = lists.starts + positions
    indices = np.where(is_in_range, indices, indices[is_in_range.argmax()])
    return Guarded(lists.items.take(indices), is_in_range)


@kernel(next)
def get_first_items(lists: Lists, /) -> Result:
    if lists.container_type is not Iterator:
        return None
    return get_items(replace(lists, container_type=list), Numbers(np.zeros(len(lists), np.int64)))


@kernel(get_slice)
def slice_lists(lists: Lists, start: Numbers | None, stop: Numbers | None, /) -> Result:
    if not is_sequence(lists) or (bounds := resolve_slice(lists.lengths, start, stop)) is None:
        return None
    return replace(lists, starts=lists.starts + bounds[0], lengths=bounds[1])


@kernel(reversed, operator.getitem)
def reverse_lists(function: Any, lists: Lists, bounds: slice | None = None, /) -> Result:
    expected_bounds = None if function is reversed else slice(None, None, -1)
    if not is_sequence(lists) or repr(bounds) != repr(expected_bounds):
        return None
    indices = (lists.starts + lists.lengths - 1).take(lists.parents) - lists.positions
    container_type = Iterator if function is reversed else lists.container_type
    return Lists.from_lengths(container_type, lists.items.take(indices), lists.lengths)


def compare_rows(left: Vector, right: Vector) -> Mask | None:
    """Return which rows are equal, or None unless both have one type with a native column."""
    if left.python_type is not right.python_type:
        return None
    if (numbers := to_numbers(left)) and (other_numbers := to_numbers(right)):
        return np.equal(numbers.array, other_numbers.array)  # type: ignore[no-any-return]
    if (text := to_strings(left)) and (other_text := to_strings(right)):
        return compare_strings(operator.eq, text, other_text).array  # type: ignore[union-attr,no-any-return]
    if (times := to_times(left)) and (other := to_times(right)) and times.schema == other.schema:
        return np.equal(times.instants, other.instants)
    return None


@kernel(operator.contains, list.count)
def count_equal_items(function: Any, lists: Lists, item: Vector, /) -> Result:
    container_types = (list,) if function is list.count else (list, tuple, set, Counter)
    if lists.container_type not in container_types or not lists.lengths.any():
        return None
    if (is_equal := compare_rows(lists.flat_items, item.take(lists.parents))) is None:
        return None
    counts = np.bincount(lists.parents[is_equal], minlength=len(lists))
    return Numbers(counts if function is list.count else counts > 0)


@kernel(zip)
def zip_lists(*iterables: Vector, strict: bool = False) -> Result:
    all_lists: list[Any] = [to_lists(iterable) for iterable in iterables]
    if None in all_lists:
        return None
    lengths = np.minimum.reduce([lists.lengths for lists in all_lists])
    fields = tuple(replace(lists, lengths=lengths).flat_items for lists in all_lists)
    result = Lists.from_lengths(Iterator, Record(tuple, fields), lengths)
    if not strict:
        return result
    return Guarded(result, np.logical_and.reduce([lists.lengths == lengths for lists in all_lists]))


def transpose(rows: Any, strict: Any = False) -> Iterator[Any]:
    """The Python meaning of `zip(*rows)`."""
    return zip(*rows, strict=strict)


@kernel(transpose)
def transpose_lists(lists: Lists, /, strict: bool = False) -> Result:
    items = lists.items
    if not is_sequence(lists) or not isinstance(items, Record) or not is_sequence(items):
        return None
    columns = tuple(replace(lists, container_type=tuple, items=field) for field in items.fields)
    result = to_lists(Record(list, columns))
    assert result is not None
    return Guarded(replace(result, container_type=Iterator), lists.lengths > 0)


@kernel(itertools.pairwise)
def pair_neighbors(iterable: Vector, /) -> Result:
    if (lists := to_lists(iterable)) is None:
        return None
    lengths = np.maximum(lists.lengths - 1, 0)
    return zip_lists(lists, Lists(list, lists.items, lists.starts + 1, lengths))


@kernel(itertools.combinations)
def pair_all_items(iterable: Vector, size: int, /) -> Result:
    if size != 2 or (lists := to_lists(iterable)) is None:
        return None
    items = lists.flat_items
    following_counts = lists.lengths.take(lists.parents) - lists.positions - 1
    following = Lists(list, items, np.arange(len(items)) + 1, following_counts)
    pairs = Record(tuple, (items.take(following.parents), following.flat_items))
    return Lists.from_lengths(Iterator, pairs, lists.lengths * (lists.lengths - 1) // 2)


@kernel(enumerate)
def enumerate_lists(iterable: Vector, /, start: int = 0) -> Result:
    if abs(start) > MAX_RANGE_BOUND or (lists := to_lists(iterable)) is None:
        return None
    pairs = Record(tuple, (Numbers(lists.positions + start), lists.flat_items))
    return Lists.from_lengths(Iterator, pairs, lists.lengths)


def iterate_range(*bounds: int) -> list[int]:
    """The Python meaning of looping over `range(*bounds)`."""
    check_size(row_count=len(numbers := range(*bounds)))
    return list(numbers)


@kernel(iterate_range)
def expand_ranges(*bounds: Numbers) -> Result:
    if not 0 < len(bounds) <= 3 or any(bound.python_type is not int for bound in bounds):
        return None
    arrays = [bound.array for bound in bounds]
    if any(max(array.max(), -int(array.min())) > MAX_RANGE_BOUND for array in arrays):
        return None
    starts = arrays[0] if len(arrays) > 1 else np.zeros_like(arrays[0])
    stops = arrays[1] if len(arrays) > 1 else arrays[0]
    steps = arrays[2] if len(arrays) > 2 else np.ones_like(starts)
    if not steps.all():
        return None
    lengths = np.maximum(-((starts - stops) // steps), 0)
    check_size(row_count=int(lengths.sum(dtype=np.float64)))
    shape = Lists.from_lengths(list, bounds[0], lengths)
    items = starts.take(shape.parents) + shape.positions * steps.take(shape.parents)
    return replace(shape, items=Numbers(items))


@kernel(operator.add)
def concat_sequences(left: Vector, right: Vector, /) -> Result:
    if not is_sequence(left) or left.python_type is not right.python_type:
        return None
    if (left_record := to_record(left)) and (right_record := to_record(right)):
        return Record(left.python_type, left_record.fields + right_record.fields)
    first, second = to_lists(left), to_lists(right)
    assert first is not None and second is not None
    order = np.argsort(np.concatenate([first.parents, second.parents]), stable=True)
    items = concat_vectors([first.flat_items, second.flat_items]).take(order)
    return Lists.from_lengths(left.python_type, items, first.lengths + second.lengths)
