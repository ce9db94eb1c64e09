"""Evaluates all iterations of a loop at once, on one row per iteration (an explode).

A variable that the body changes starts as an opaque `Accumulator`. If the body only adds to it, or
takes its minimum or maximum, the updates become one grouped aggregation after the loop. Any other
use of the previous iteration's value needs `lockstep`.
"""

import functools
import operator
from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from tidemill_core.vectorizer.conversion import Part, merge_parts, to_lists, to_record
from tidemill_core.vectorizer.dispatch import Result, apply, kernel
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.lockstep import (
    CARRIED_STATE,
    LoopBody,
    choose_iteration_count,
    run_in_lockstep,
)
from tidemill_core.vectorizer.operations import aggregates
from tidemill_core.vectorizer.scope import Jump, Scope, Variable
from tidemill_core.vectorizer.times import Times
from tidemill_core.vectorizer.vectors import (
    Constant,
    Lists,
    Mask,
    Numbers,
    Record,
    Rows,
    Unbound,
    Union,
    Vector,
)

# All iterations are evaluated, including those after a `break` or `return`.
MAX_MEAN_ITERATIONS_WITH_EXIT = 64
# If more records depend on a previous iteration, the loop runs again in lockstep.
MAX_INTERPRETED_SHARE = 0.2
_RESULT = ".result"

type LaggedVariables = Callable[[Scope, Vector], dict[str, Vector]]


@dataclass(frozen=True, eq=False)
class Accumulator(Vector):
    """`operation(previous value, operand)`, or the previous value if `operation` is None."""

    # All operations that the body applies to the variable. Its identity distinguishes variables.
    applied_operations: set[Any]
    operation: Any
    operand: Vector
    # For a field of a tuple: the `applied_operations` of that tuple, its length, and this index.
    tuple_field: tuple[set[Any], int, int] | None = None

    def __len__(self) -> int:
        return len(self.operand)

    @property
    def python_type(self) -> None:
        return None

    def take(self, rows: Rows) -> Accumulator:
        return replace(self, operand=self.operand.take(rows))

    def to_objects(self) -> Any:
        raise UnsupportedError(CARRIED_STATE)


def add_to_set(members: Any, item: Any) -> Any:
    """Stands for `members.add(item)`, which is supported only on an accumulator."""
    raise TypeError


@kernel(operator.add, min, max, add_to_set)
def accumulate(function: Any, accumulator: Accumulator, operand: Vector, /) -> Result:
    if accumulator.operation is not None or operand.python_type is None:
        return None
    accumulator.applied_operations.add(function)
    return replace(accumulator, operation=function, operand=operand)


@kernel(min, max)
def accumulate_tuple(function: Any, record: Record, operand: Vector, /) -> Result:
    accumulator = _to_tuple_accumulator(record)
    return None if accumulator is None else accumulate(function, accumulator, operand)


def _to_tuple_accumulator(record: Vector) -> Accumulator | None:
    """Return one accumulator if `record` is a tuple of the previous iteration, unchanged."""
    if not isinstance(record, Record) or record.record_type is not tuple:
        return None
    first_field = getattr(record.fields[0], "tuple_field", None)
    for index, field in enumerate(record.fields):
        match field:
            case Accumulator(_, None, _, (operations, length, field_index)) if (
                first_field
                and operations is first_field[0]
                and (length, field_index) == (len(record.fields), index)
            ):
                continue
        return None
    return Accumulator(operations, None, Constant(None, len(record)))


@kernel(operator.add)
def accumulate_reversed(operand: Numbers, accumulator: Accumulator, /) -> Result:
    return accumulate(operator.add, accumulator, operand)


def run_loop(
    scope: Scope,
    lists: Lists,
    changed_names: Collection[str],
    run_body: LoopBody,
    may_exit: bool = False,
    compute_lagged: LaggedVariables = lambda body, items: {},
) -> None:
    """Call `run_body` with a scope and an item of each of its rows, for all items of `lists`.

    `compute_lagged` returns the variables whose value after an iteration depends only on its item.
    """
    if not lists.lengths.any():
        return
    if may_exit and lists.lengths.mean() > MAX_MEAN_ITERATIONS_WITH_EXIT:
        raise UnsupportedError("may leave a long loop early")
    if not choose_iteration_count(lists.lengths):
        _explode_loop(scope, lists, changed_names, run_body, compute_lagged)
        return
    saved_fallbacks = deepcopy(scope.fallbacks)
    trial = scope.select(scope.all_rows)
    with trial.fail_if_unsupported():
        _explode_loop(trial, lists, changed_names, run_body, compute_lagged)
    new_counts = scope.fallbacks.counts_by_reason - saved_fallbacks.counts_by_reason
    carried_count = sum(n for reason, n in new_counts.items() if reason.endswith(CARRIED_STATE))
    if carried_count > MAX_INTERPRETED_SHARE * len(scope.fallbacks.mask):
        scope.fallbacks.restore(saved_fallbacks)
        run_in_lockstep(scope, lists, changed_names, run_body)
    else:
        scope.join([trial])


def _explode_loop(
    scope: Scope,
    lists: Lists,
    changed_names: Collection[str],
    run_body: LoopBody,
    compute_lagged: LaggedVariables,
) -> None:
    body = scope.select(lists.parents)
    variables = {name: _LoopVariable(scope.get_variable(name), len(body)) for name in changed_names}
    for name, variable in variables.items():
        body.variables[name] = variable.read
    for name, values in compute_lagged(body, lists.flat_items).items():
        shift = functools.partial(_shift_values, lists, values, scope.get_variable(name))
        body.variables[name] = functools.cache(shift)
    run_body(body, lists.flat_items)
    for rows, items in body.emitted:
        if _contains_accumulator(items):
            body.fail(rows, CARRIED_STATE)

    body.resume(Jump.CONTINUE)
    executed_rows = body.all_rows
    if body.jumps is not None:
        is_executed = _join_jumps(scope, body, lists)
        body.emitted = [_filter_part(part, is_executed) for part in body.emitted]
        body.counted = [_filter_part(part, is_executed) for part in body.counted]
        executed_rows = np.flatnonzero(is_executed)
    scope.lift_effects(body)
    for name, variable in variables.items():
        if name in body.assigned_names:
            scope.assign_lazily(name, variable.resolve(scope, body, name, executed_rows))


def _contains_accumulator(vector: Vector) -> bool:
    match vector:
        case Record(_, parts) | Union(parts):
            return any(map(_contains_accumulator, parts))
        case Lists(_, items):
            return _contains_accumulator(items)
    return isinstance(vector, Accumulator)


def _shift_values(lists: Lists, values: Vector, get_initial: Variable) -> Vector:
    """Return the value of each iteration's predecessor, and the initial value for a first one."""
    first_rows, rows = np.flatnonzero(lists.positions == 0), np.flatnonzero(lists.positions)
    initial = get_initial().take(lists.parents.take(first_rows))
    return merge_parts([(first_rows, initial), (rows, values.take(rows - 1))], len(values))


def _join_jumps(scope: Scope, body: Scope, lists: Lists) -> Mask:
    """Give each row of `scope` its first jump. Return which iterations come before or at it."""
    assert body.jumps is not None
    jumping_rows = np.flatnonzero(body.jumps)
    parents, first_indices = np.unique(lists.parents.take(jumping_rows), return_index=True)
    scope.jump(Jump.NONE, parents)
    scope.jumps[parents] = body.jumps[jumping_rows[first_indices]]  # type: ignore[index]
    last_rows = np.full(len(scope), len(body))
    last_rows[parents] = jumping_rows[first_indices]
    is_executed: Mask = body.all_rows <= last_rows.take(lists.parents)
    return is_executed


def _filter_part(part: Part, is_kept: Mask) -> Part:
    rows, vector = part
    indices = np.flatnonzero(is_kept.take(rows))
    return rows.take(indices), vector.take(indices)


class _LoopVariable:
    def __init__(self, get_initial: Variable, iteration_count: int) -> None:
        self._get_initial = get_initial
        self._iteration_count = iteration_count
        self._is_body_running = True
        self._accumulator: Vector | None = None

    def read(self) -> Vector:
        if self._accumulator is None:
            self._accumulator = self._create_accumulator(self._get_initial())
        return self._accumulator

    def _create_accumulator(self, initial: Vector) -> Vector:
        if any(isinstance(part, Unbound) for _, part in initial.split_by_type()):
            return Unbound(self._iteration_count)
        if self._is_body_running and (record := to_record(initial)):
            fields = list(map(self._create_accumulator, record.fields))
            operations: set[Any] = set()
            for index, field in enumerate(fields):
                if record.record_type is tuple and isinstance(field, Accumulator):
                    fields[index] = replace(field, tuple_field=(operations, len(fields), index))
            return replace(record, fields=tuple(fields))
        return Accumulator(set(), None, Constant(None, self._iteration_count))

    def resolve(self, scope: Scope, body: Scope, name: str, executed_rows: Rows) -> Variable:
        """Return the variable's value after the loop."""

        @functools.cache
        def get_final() -> Vector:
            final, parents = body.variables[name](), body.rows
            if len(executed_rows) < len(body):
                final, parents = final.take(executed_rows), parents.take(executed_rows)
            return _reduce_iterations(scope, self._get_initial(), self.read(), final, parents)

        self._is_body_running = False
        if self._accumulator is not None:
            get_final()  # The body read it, so an update may raise even if the result is unused.
        return get_final


def _reduce_iterations(
    scope: Scope, initial: Vector, accumulator: Vector, final: Vector, parents: Rows
) -> Vector:
    """`final` has the variable's value at the end of each iteration, in terms of `accumulator`."""
    if (whole := _to_tuple_accumulator(accumulator)) is not None and whole.applied_operations:
        if any(field.applied_operations for field in accumulator.fields):  # type: ignore[attr-defined]
            raise UnsupportedError(CARRIED_STATE)
        parts = [(rows, _to_tuple_accumulator(v) or v) for rows, v in final.split_by_type()]
        accumulator, final = whole, merge_parts(parts, len(final))
    if isinstance(accumulator, Record):
        initial_record = to_record(initial)
        if not (isinstance(final, Record) and final.schema == accumulator.schema):
            raise UnsupportedError(CARRIED_STATE)
        assert initial_record is not None
        triples = zip(initial_record.fields, accumulator.fields, final.fields, strict=True)
        return replace(final, fields=tuple(_reduce_iterations(scope, *t, parents) for t in triples))

    updates: list[Part] = []
    operations: set[Any] = set()
    applied_operations = getattr(accumulator, "applied_operations", None)
    for rows, part in final.split_by_type():
        if not isinstance(part, Accumulator | Unbound):
            updates.append((rows, part))
            operations.add(None)
        elif getattr(part, "applied_operations", None) is not applied_operations:
            raise UnsupportedError(CARRIED_STATE)
        elif isinstance(part, Accumulator) and part.operation is not None:
            updates.append((rows, part.operand))
            operations.add(part.operation)
    # An operation whose result is discarded could still raise.
    if len(operations) > 1 or not operations.issuperset(applied_operations or ()):
        raise UnsupportedError(CARRIED_STATE)
    if not updates:
        return initial
    if any(_contains_accumulator(operand) for _, operand in updates):
        raise UnsupportedError(CARRIED_STATE)
    operands = updates[0][1]
    if len(updates) > 1 or len(operands) < len(final):
        iterations = np.sort(np.concatenate([rows for rows, _ in updates]))
        operands, parents = merge_parts(updates, len(final)).take(iterations), parents[iterations]
    lists = Lists.from_parents(list, operands, parents, len(scope))
    rows, other_rows = np.flatnonzero(lists.lengths), np.flatnonzero(lists.lengths == 0)
    parts = scope.compute_on_rows(
        rows, lambda child: _fold(child, operations.pop(), initial.take(rows), lists.take(rows))
    )
    return merge_parts([*parts, (other_rows, initial.take(other_rows))], len(scope))


def _is_totally_ordered(vector: Vector, initial: Vector) -> bool:
    """Whether comparing `initial` with the extreme of `vector` stands for all its comparisons."""
    if isinstance(vector, Record) and vector.record_type is tuple:
        record = to_record(initial)
        return (
            record is not None
            and record.schema == vector.schema
            and all(
                field.python_type is other.python_type and _is_totally_ordered(field, other)
                for field, other in zip(vector.fields, record.fields, strict=True)
            )
        )
    return isinstance(vector, Numbers | Times) or vector.python_type in (str, date)


def fold_lists(
    scope: Scope,
    lists: Lists,
    merge: Callable[[Scope, list[Vector]], Vector],
    initial: Vector | None = None,
) -> Vector:
    """Return `functools.reduce` of each list, where `merge` calls the function of two values."""
    rest = lists
    if initial is None:
        if not lists.lengths.all():
            raise UnsupportedError("reduces an empty list")
        rest = Lists(list, lists.items, lists.starts + 1, lists.lengths - 1)
        initial = lists.items.take(lists.starts)
    outer = scope.select(scope.all_rows)
    outer.assign(_RESULT, initial)

    def merge_item(body: Scope, item: Vector) -> None:
        body.assign(_RESULT, merge(body, [body.variables[_RESULT](), item]))

    run_loop(outer, rest, [_RESULT], merge_item)
    scope.lift_effects(outer)
    return outer.variables[_RESULT]()


def _fold(scope: Scope, operation: Any, initial: Vector, operands: Lists) -> Vector:
    if operation is None:
        return operands.items.take(operands.starts + operands.lengths - 1)
    if operation is add_to_set:
        return apply(scope, aggregates.add_all, initial, operands)
    if operation in (min, max) and _is_totally_ordered(operands.items, initial):
        return apply(scope, operation, initial, apply(scope, operation, operands))
    item_type = operands.items.python_type
    if operation is operator.add and item_type is str:
        return apply(
            scope, operation, initial, apply(scope, str.join, scope.make_constant(""), operands)
        )
    if operation is operator.add and item_type is list:
        inner = to_lists(operands.flat_items)
        assert inner is not None
        lengths = np.add.reduceat(inner.lengths, operands.offsets)
        return apply(scope, operation, initial, Lists.from_lengths(list, inner.flat_items, lengths))
    return apply(scope, functools.reduce, scope.make_constant(operation), operands, initial)
