"""Compares a vectorized evaluation with calls of the function itself."""

import copy
import dataclasses
import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from tidemill_core.runtime.context import Context
from tidemill_core.runtime.pairs import to_pair, to_pairs
from tidemill_core.vectorizer.columns import to_distinct_objects
from tidemill_core.vectorizer.program import Evaluation
from tidemill_core.vectorizer.vectors import Rows, Vector

_IDENTITY_COMPARISON: object = object.__eq__


def matches_interpreter(
    evaluation: Evaluation,
    records: Rows,
    arguments: tuple[Vector, Vector],
    function: Callable[[Any, Any], Any],
    context: Context,
) -> bool:
    """Whether `function` emits and counts what `evaluation` says, for each of `records`.

    The records must be vectorized ones: for those the function is known to have no other effect.
    """
    expected_pairs: list[tuple[Any, Any]] = []
    expected_counters: Counter[str] = Counter()

    def write(key: Any, value: Any) -> None:
        expected_pairs.append(copy.deepcopy((key, value)))

    def count(name: str, n: int = 1) -> None:
        expected_counters[name] += n

    try:
        _call_function(function, context, _copy_arguments(arguments, records), write, count)
    except Exception:
        return False
    is_included = np.zeros(len(evaluation.fallbacks.mask), bool)
    is_included[records] = True
    rows = np.flatnonzero(is_included.take(evaluation.records))
    actual_pairs = evaluation.pairs.take(rows).to_objects() if len(rows) else []
    actual_counters = evaluation.sum_counters(is_included)
    return is_same(actual_pairs, expected_pairs) and dict(actual_counters) == dict(
        expected_counters
    )


def measure_interpreter(
    records: Rows,
    arguments: tuple[Vector, Vector],
    function: Callable[[Any, Any], Any],
    context: Context,
) -> float:
    """Return the CPU seconds that `function` takes for `records`, which must be vectorized ones."""
    copies = _copy_arguments(arguments, records)
    pairs: list[Any] = []
    start = time.thread_time()
    _call_function(
        function, context, copies, lambda *pair: pairs.append(pair), lambda *_, **__: None
    )
    return time.thread_time() - start


def _copy_arguments(arguments: tuple[Vector, Vector], records: Rows) -> list[Any]:
    return list(zip(*(to_distinct_objects(v.take(records)) for v in arguments), strict=True))


def _call_function(
    function: Callable[[Any, Any], Any],
    context: Context,
    records: list[Any],
    write: Any,
    count: Any,
) -> None:
    attributes = dict(vars(context))
    vars(context).update(write=write, count=count)
    try:
        for key, value in records:
            returned = function(key, value)
            for emitted in () if returned is None else to_pairs(returned):
                write(*to_pair(emitted))
    finally:
        vars(context).clear()
        vars(context).update(attributes)


def is_same(left: Any, right: Any) -> bool:
    """Like `==`, but types, the order of dict keys, scales, zones and signs of zero must match."""
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return is_same([*left.items()], [*right.items()])
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(is_same, left, right, strict=True))
    if dataclasses.is_dataclass(left):
        names = [field.name for field in dataclasses.fields(left)]
        return all(is_same(getattr(left, name, None), getattr(right, name, None)) for name in names)
    if isinstance(left, float | Decimal | datetime) or left != left:
        return repr(left) == repr(right)
    # An object that has no `==` of its own was copied, so it cannot be compared.
    return type(left).__eq__ == _IDENTITY_COMPARISON or bool(np.all(left == right))
