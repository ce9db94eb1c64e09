"""Dicts whose keys differ by row. They are `Lists` of items, in which a key may repeat."""

import copy
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from tidemill_core.vectorizer.conversion import select_rows
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.aggregates import get_sort_columns, sort_within_lists
from tidemill_core.vectorizer.operations.records import iterate_items, iterate_values
from tidemill_core.vectorizer.operations.sequences import compare_rows, is_sequence, iterate
from tidemill_core.vectorizer.vectors import (
    HASHED_TYPES,
    Constant,
    Lists,
    Mask,
    Numbers,
    Record,
    Vector,
)


@kernel(dict)
def convert_to_dict(lists: Lists, /) -> Result:
    if lists.container_type in HASHED_TYPES or not lists.lengths.any():
        return None
    pairs = lists.flat_items
    if isinstance(pairs, Lists) and is_sequence(pairs) and (pairs.lengths == 2).all():
        pairs = Record(tuple, (pairs.items.take(pairs.starts), pairs.items.take(pairs.starts + 1)))
    if not isinstance(pairs, Record) or pairs.schema != (tuple, (), 2):
        return None
    is_hashable = pairs.fields[0].python_type in (str, int)
    return Lists.from_lengths(dict, pairs, lists.lengths) if is_hashable else None


def _get_items(dicts: Lists) -> Record | None:
    items = dicts.flat_items if dicts.container_type is dict and dicts.lengths.any() else None
    return items if isinstance(items, Record) else None


def _match_key(dicts: Lists, key: Vector) -> Mask | None:
    """Return which of `flat_items` have their row's `key`."""
    items = _get_items(dicts)
    return None if items is None else compare_rows(items.fields[0], key.take(dicts.parents))


def get_popped_value(container: Any, *arguments: Any) -> Any:
    """The result of `container.pop(*arguments)`, for a list or a dict."""
    return _copy_container(container).pop(*arguments)


def remove_popped_value(container: Any, *arguments: Any) -> Any:
    """The value of a list or dict after `container.pop(*arguments)`."""
    (container := _copy_container(container)).pop(*arguments)
    return container


def _copy_container(container: Any) -> Any:
    # A copy of a set could pop another member.
    if type(container) not in (list, dict):
        raise TypeError
    return copy.copy(container)


@kernel(operator.contains, operator.getitem, dict.get, get_popped_value)
def look_up_key(function: Any, dicts: Lists, key: Vector, *defaults: Vector) -> Result:
    takes_default = function in (dict.get, get_popped_value)
    if len(defaults) > takes_default or (is_match := _match_key(dicts, key)) is None:
        return None
    rows = np.flatnonzero(is_match)
    indices = np.full(len(dicts), -1)
    np.maximum.at(indices, dicts.parents.take(rows), rows)
    if function is operator.contains:
        return Numbers(indices >= 0)
    values = dicts.flat_items.fields[1].take(indices)  # type: ignore[attr-defined]
    if (not defaults and function is not dict.get) or indices.min() >= 0:
        return Guarded(values, indices >= 0)
    return select_rows(indices >= 0, values, *(defaults or [Constant(None, len(dicts))]))


@kernel(remove_popped_value)
def remove_key(dicts: Lists, key: Vector, default: Vector | None = None, /) -> Result:
    """A missing key is left to `get_popped_value`, which raises for it."""
    if (is_match := _match_key(dicts, key)) is None:
        return None
    rows = np.flatnonzero(~is_match)
    return Lists.from_parents(dict, dicts.flat_items.take(rows), dicts.parents[rows], len(dicts))


@kernel(iterate, list, iterate_values, iterate_items, len)
def list_items(function: Any, dicts: Lists, /) -> Result:
    if (items := _get_items(dicts)) is None or not (columns := get_sort_columns(items.fields[0])):
        return None
    keys, values = items.fields
    order, starts = sort_within_lists(dicts, columns)
    if len(starts) < len(order):
        # A key keeps its first position and its last value.
        last_rows = np.full(len(order), -1)
        last_rows[order.take(starts)] = order.take(np.append(starts[1:], len(order)) - 1)
        rows = np.flatnonzero(last_rows >= 0)
        keys, values = keys.take(rows), values.take(last_rows.take(rows))
        dicts = Lists.from_parents(dict, keys, dicts.parents.take(rows), len(dicts))
    if function is len:
        return Numbers(dicts.lengths)
    if function is iterate_items:
        return Lists.from_lengths(list, replace(items, fields=(keys, values)), dicts.lengths)
    return Lists.from_lengths(list, values if function is iterate_values else keys, dicts.lengths)


@kernel(get_popped_value, remove_popped_value)
def pop_list_end(function: Any, lists: Lists, index: int = -1, /) -> Result:
    if lists.container_type is not list or index not in (0, -1) or not lists.lengths.all():
        return None
    if function is get_popped_value:
        return lists.items.take(lists.starts + (lists.lengths - 1 if index else 0))
    return replace(lists, starts=lists.starts + index + 1, lengths=lists.lengths - 1)
