"""Runs a loop one iteration at a time, on all rows whose list has an item at that position.

Unlike an explode, this allows the body to read the previous iteration's variables. Each iteration
has a fixed cost, so it suits many short lists.
"""

from collections.abc import Callable, Collection

import numpy as np

from tidemill_core.vectorizer.columns import estimate_bytes
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.scope import Jump, Scope
from tidemill_core.vectorizer.vectors import Lists, Objects, Rows, Union, Vector

type LoopBody = Callable[[Scope, Vector], None]

CARRIED_STATE = "depends on the previous iteration of a loop"
# The fixed cost of an iteration equals that of interpreting it for about this many rows.
BREAK_EVEN_ROWS = 2000
MAX_ITERATIONS = 256
# Variables are computed this often, which bounds the recursion of lazy ones.
_EVALUATION_INTERVAL = 8
# Each iteration copies and retains the variables, so a growing list or string has a quadratic cost.
# A row's variables may reach twice their size after the first iteration, plus this.
_MAX_GROWTH_BYTES = 256


def choose_iteration_count(lengths: Rows) -> int:
    """Return the list length up to which lockstep saves the most time, which may be 0."""
    counts = np.bincount(lengths[lengths <= MAX_ITERATIONS], minlength=1)
    limits = np.arange(len(counts))
    return int(np.argmax(np.cumsum(counts * limits) - limits * BREAK_EVEN_ROWS))


def run_in_lockstep(
    scope: Scope, lists: Lists, changed_names: Collection[str], run_body: LoopBody
) -> None:
    """Rows with more iterations than are cheap in lockstep are left to the interpreter."""
    lengths, iteration_count = lists.lengths, choose_iteration_count(lists.lengths)
    _fail_rows(scope, np.flatnonzero(lengths > iteration_count))
    body = scope.select(np.flatnonzero((lengths > 0) & (lengths <= iteration_count)))
    finished_scopes = []
    initial_row_bytes = 0
    for position in range(iteration_count):
        if not len(body):
            break
        run_body(body, lists.items.take(lists.starts.take(body.rows) + position))
        body.resume(Jump.CONTINUE)
        scope.lift_effects(body)
        if position % _EVALUATION_INTERVAL == 0:
            row_bytes = _estimate_row_bytes(body, changed_names)
            initial_row_bytes = initial_row_bytes or row_bytes
            if row_bytes > 2 * initial_row_bytes + _MAX_GROWTH_BYTES:
                _fail_rows(scope, body.rows)
                break
        is_running = lengths.take(body.rows) > position + 1
        if body.jumps is not None:
            is_running &= body.jumps == Jump.NONE
        if not is_running.all():
            finished_scopes.append(_narrow_scope(body, np.flatnonzero(~is_running), changed_names))
        body = _narrow_scope(body, np.flatnonzero(is_running), changed_names)
    scope.join(finished_scopes)
    scope.resume(Jump.NONE)


def _fail_rows(scope: Scope, rows: Rows) -> None:
    scope.fail(rows, CARRIED_STATE)
    scope.jump(Jump.FAILED, rows)


def _narrow_scope(body: Scope, indices: Rows, changed_names: Collection[str]) -> Scope:
    """Return a sibling of `body` that has its rows at `indices`, and none of its effects."""
    assert body.parent is not None
    sibling = body.parent.select(body.rows.take(indices))
    variables = body.select(indices).variables
    for name in body.assigned_names.intersection(changed_names):
        sibling.assign_lazily(name, variables[name])
    if body.jumps is not None and (jumps := body.jumps.take(indices)).any():
        sibling.jumps = jumps
    return sibling


def _estimate_row_bytes(body: Scope, names: Collection[str]) -> int:
    """Evaluate the variables `names`, and return their mean size per row."""
    vectors = [body.get_variable(name)() for name in names]
    for vector in vectors:
        _check_cheap_to_copy(vector)
    return sum(map(estimate_bytes, vectors)) // len(body)


def _check_cheap_to_copy(vector: Vector) -> None:
    """Each update of a Python container copies it, which would take quadratic time."""
    for part in vector.parts if isinstance(vector, Union) else [vector]:
        if isinstance(part, Objects) and isinstance(part.items[0], dict | list):
            raise UnsupportedError(CARRIED_STATE)
