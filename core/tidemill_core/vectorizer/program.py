"""Evaluates a user function, or a chain of fused pipeline steps, on a batch of records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np

from tidemill_core.runtime.context import Context
from tidemill_core.runtime.interfaces import UdfStep
from tidemill_core.runtime.pairs import to_pair, to_pairs
from tidemill_core.vectorizer import loops, purity
from tidemill_core.vectorizer.analysis import check_steps, get_syntax
from tidemill_core.vectorizer.calls import CallEvaluator
from tidemill_core.vectorizer.conversion import Part, to_record
from tidemill_core.vectorizer.dispatch import Result, apply, get_mask, kernel
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.expressions import apply_to_lists, check_storable
from tidemill_core.vectorizer.scope import Fallbacks, Scope
from tidemill_core.vectorizer.vectors import (
    Constant,
    Lists,
    Record,
    Rows,
    Vector,
    enforce_size_limits,
    make_constants,
)


@dataclass(frozen=True)
class Evaluation:
    """What the records that need no interpreter emit and count."""

    # The input record of each emitted pair. Ascending.
    records: Rows
    pairs: Record
    counts: list[Part]
    fallbacks: Fallbacks

    def sum_counters(self, records_mask: Any = None) -> Counter[str]:
        """Return the counters of the records in `records_mask`, by default all vectorized ones."""
        is_included = ~self.fallbacks.mask if records_mask is None else records_mask
        counters: Counter[str] = Counter()
        for records, counts in self.counts:
            if not len(rows := np.flatnonzero(is_included.take(records))):
                continue
            names, increments = counts.take(rows).fields  # type: ignore[attr-defined]
            if isinstance(names, Constant) and isinstance(increments, Constant):
                counters[names.value] += increments.value * len(rows)
            elif isinstance(names, Constant):
                counters[names.value] += sum(increments.to_objects())
            else:
                for name, increment in zip(
                    names.to_objects(), increments.to_objects(), strict=True
                ):
                    counters[name] += increment
        return counters


class VectorProgram:
    def __init__(self, steps: Sequence[UdfStep], context: Context, takes_context: bool) -> None:
        self._steps = steps
        self._last_arguments = [context] * takes_context
        analysis = check_steps(steps)
        self.field_names = tuple(analysis.field_names)
        self._calls = CallEvaluator(analysis, context)

    @enforce_size_limits()
    def evaluate(self, keys: Vector, values: Vector, input_files: Vector) -> Evaluation:
        """Raise `BatchTooLargeError` if the records must be evaluated in smaller batches."""
        self._calls.input_files = input_files
        scopes = [root := Scope.create_root(len(keys))]
        pairs = Record(tuple, (keys, values))
        try:
            for kind, function in self._steps:
                if len(scopes[-1]):
                    rows, pairs = self._run_step(scopes[-1], kind, function, pairs)
                    scopes.append(scopes[-1].create_child(rows))
        except UnsupportedError as error:
            scopes[-1].fail(scopes[-1].all_rows, error)
            scopes.append(scopes[-1].create_child(np.arange(0)))
        finally:
            root.release_variables()
        records = scopes[-1].get_records(scopes[-1].all_rows)
        counts = [(s.get_records(rows), counts) for s in scopes for rows, counts in s.counted]
        return Evaluation(records, pairs, counts, root.fallbacks)

    def _run_step(
        self, scope: Scope, kind: str, function: Any, pairs: Record
    ) -> tuple[Rows, Record]:
        """Return the step's output pairs, and the row of `pairs` that each comes from."""
        key, value = pairs.fields
        if kind == "fold":
            return scope.all_rows, Record(tuple, (key, self._fold(scope, function, value)))
        if kind == "accumulate":
            zero = _broadcast_object(function.args[0], len(scope))
            accumulators = self._fold(scope, function.func, value, zero)
            return scope.all_rows, Record(tuple, (key, accumulators))
        if kind == "flat_map_values":
            result = self._call(scope, function, [value], may_yield=True)
            for rows, part in result.split_by_type():
                if part.python_type is not NoneType:
                    lists = apply_to_lists(scope.create_child(rows), part)
                    scope.emitted.append((rows.take(lists.parents), lists.flat_items))
            rows, items = scope.collect_emitted()
            return rows, Record(tuple, (key.take(rows), items)) if len(rows) else pairs
        if kind in ("map_values", "key_by"):
            result = check_storable(self._call(scope, function, [value], may_yield=False))
            fields = (key, result) if kind == "map_values" else (result, value)
            return scope.all_rows, Record(tuple, fields)
        arguments = [key, value, *map(scope.make_constant, self._last_arguments)]
        result = self._call(scope, function, arguments, may_yield=kind == "flat_map")
        if kind == "filter":
            rows = np.flatnonzero(get_mask(scope, result))
            return rows, pairs.take(rows)
        if kind == "rank":
            return scope.all_rows, Record(tuple, (check_storable(result), pairs))
        rows = scope.all_rows
        if kind == "flat_map":
            if not isinstance(result, Constant) or result.value is not None:
                lists = apply_to_lists(scope, apply(scope, _get_returned_pairs, result))
                scope.emitted.append((lists.parents, lists.flat_items))
            rows, result = scope.collect_emitted()
            if not len(rows):
                return rows, pairs
        record = to_record(apply(scope.create_child(rows), to_pair, result))
        assert record is not None
        return rows, record

    def _call(
        self, scope: Scope, function: Any, arguments: list[Vector], may_yield: bool
    ) -> Vector:
        if purity.is_pure_function(function):
            return self._calls.call(scope, function, arguments, {})
        if not may_yield and get_syntax(getattr(function, "__func__", function)).is_generator:
            raise UnsupportedError("is a generator")
        return self._calls.call_user_function(scope, function, arguments, {}, is_entry=True)

    def _fold(
        self, scope: Scope, function: Any, values: Vector, initial: Vector | None = None
    ) -> Vector:
        assert isinstance(values, Lists)
        if function in (min, max) and initial is None:
            return apply(scope, function, values)
        return loops.fold_lists(
            scope, values, lambda body, pair: self._call(body, function, pair, False), initial
        )


def _broadcast_object(item: Any, row_count: int) -> Vector:
    """Return `item` in each row, field by field if it is a dataclass with no other state."""
    names = purity.get_record_fields(type(item))
    if isinstance(item, tuple) or not names or set(getattr(item, "__dict__", names)) != set(names):
        return Constant(item, row_count)
    return Record(type(item), make_constants([getattr(item, n) for n in names], row_count), names)


def _get_returned_pairs(returned: Any) -> Any:
    return () if returned is None else to_pairs(returned)


@kernel(_get_returned_pairs)
def get_returned_pairs(returned: Lists | Record, /) -> Result:
    if isinstance(returned, Lists):
        return None if issubclass(returned.container_type, tuple | dict) else returned
    is_tuple = issubclass(returned.python_type, tuple)
    has_pairs = all(field.python_type in (tuple, list) for field in returned.fields)
    return returned if not returned.names and (has_pairs or not is_tuple) else None


@kernel(to_pair)
def convert_to_pair(record: Record, /) -> Result:
    return Record(tuple, record.fields) if not record.names and len(record.fields) == 2 else None
