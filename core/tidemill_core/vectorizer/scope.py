"""The rows that reach one point of a function, with their variables and effects.

A branch or loop body runs in a child scope that selects or repeats rows of its parent.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from tidemill_core.vectorizer.conversion import Part, concat_vectors, merge_parts
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.vectors import Constant, Rows, Unbound, Vector

# A variable is computed when it is read, so that branches do not copy the ones they never use.
type Variable = Callable[[], Vector]


class Jump(IntEnum):
    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    FAILED = 4


class Fallbacks:
    """The records of a batch that must run in the interpreter, and the reasons."""

    def __init__(self, record_count: int) -> None:
        self.mask = np.zeros(record_count, bool)
        self.counts_by_reason: Counter[str] = Counter()
        self.location = ""

    def add(self, records: Rows, reason: object) -> None:
        new_records = np.unique(records[~self.mask[records]])
        if len(new_records):
            self.counts_by_reason[f"{self.location} {reason}".lstrip()] += len(new_records)
            self.mask[new_records] = True

    def restore(self, saved: Fallbacks) -> None:
        self.mask, self.counts_by_reason = saved.mask, saved.counts_by_reason


class Scope:
    def __init__(self, fallbacks: Fallbacks, parent: Scope | None, rows: Rows) -> None:
        self.fallbacks = fallbacks
        self.parent = parent
        # For each row of this scope, its row in `parent`. Ascending.
        self.rows = rows
        self.variables: dict[str, Variable] = {}
        self.assigned_names: set[str] = set()
        # None while no row has left the block.
        self.jumps: NDArray[np.int8] | None = None
        # Emitted items and (counter name, increment) pairs, in program order.
        self.emitted: list[Part] = []
        self.counted: list[Part] = []
        # A generator is evaluated eagerly, which is exact only if it has no effects.
        self.is_lazy: bool = parent is not None and parent.is_lazy
        # All live scopes with the same root.
        self._tree: WeakSet[Scope] = WeakSet() if parent is None else parent._tree
        self._tree.add(self)

    @staticmethod
    def create_root(record_count: int) -> Scope:
        return Scope(Fallbacks(record_count), None, np.arange(record_count))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def all_rows(self) -> Rows:
        return np.arange(len(self))

    def make_constant(self, value: object) -> Constant:
        return Constant(value, len(self))

    def create_child(self, rows: Rows) -> Scope:
        """Return a scope of `rows` with no variables."""
        return Scope(self.fallbacks, self, rows)

    def select(self, rows: Rows) -> Scope:
        """Return a scope of `rows` that inherits this scope's variables."""
        child = self.create_child(rows)
        is_identity = len(rows) == len(self) and np.array_equal(rows, self.all_rows)
        for name, variable in self.variables.items():
            child.variables[name] = variable if is_identity else _take_lazily(variable, rows)
        return child

    def assign(self, name: str, vector: Vector) -> None:
        self.assign_lazily(name, lambda: vector)

    def assign_lazily(self, name: str, variable: Variable) -> None:
        self.variables[name] = variable
        self.assigned_names.add(name)

    def release_variables(self) -> None:
        """Break the cycles of lazy variables, which would keep a batch until the next GC."""
        for scope in list(self._tree):
            scope.variables.clear()

    def get_variable(self, name: str) -> Variable:
        return self.variables.get(name) or (lambda: Unbound(len(self)))

    def jump(self, jump: Jump, rows: Rows | slice = slice(None)) -> None:
        if self.jumps is None:
            self.jumps = np.zeros(len(self), np.int8)
        self.jumps[rows] = jump

    def resume(self, jump: Jump) -> None:
        """Let the rows that took `jump` run the next statement."""
        if self.jumps is not None:
            self.jumps[self.jumps == jump] = Jump.NONE
            if not self.jumps.any():
                self.jumps = None

    def get_running_rows(self) -> Rows:
        return self.all_rows if self.jumps is None else np.flatnonzero(self.jumps == Jump.NONE)

    def join(self, children: Sequence[Scope]) -> None:
        """Take over the variables, jumps and effects of `children`, whose rows are disjoint."""
        for name in set().union(*(child.assigned_names for child in children)):
            updates = [(c.rows, c.variables[name]) for c in children if name in c.assigned_names]
            self.assign_lazily(name, _update_lazily(self.get_variable(name), updates, len(self)))
        for child in children:
            self.lift_effects(child)
            if child.jumps is not None:
                self.jump(Jump.NONE, child.rows)
                self.jumps[child.rows] = child.jumps  # type: ignore[index]

    def lift_effects(self, child: Scope) -> None:
        if child.emitted:
            rows, items = child.collect_emitted()
            self.emitted.append((child.rows.take(rows), items))
        self.counted += [(child.rows.take(rows), counts) for rows, counts in child.counted]

    def collect_emitted(self) -> Part:
        """Return all emitted items with their rows, ordered by row and then by program order."""
        if len(self.emitted) <= 1:
            return self.emitted[0] if self.emitted else (np.arange(0), Constant(None, 0))
        rows = np.concatenate([rows for rows, _ in self.emitted])
        order = np.argsort(rows, stable=True)
        return rows.take(order), concat_vectors([items for _, items in self.emitted]).take(order)

    def get_records(self, rows: Rows) -> Rows:
        """Return the index of the input record that each of `rows` comes from."""
        return rows if self.parent is None else self.parent.get_records(self.rows.take(rows))

    def fail(self, rows: Rows, reason: object) -> None:
        self.fallbacks.add(self.get_records(rows), reason)

    @contextmanager
    def fail_if_unsupported(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.fail(self.all_rows, error)
            self.jump(Jump.FAILED)

    def compute_on_rows(self, rows: Rows, compute: Callable[[Scope], Vector]) -> list[Part]:
        """Return the part that `compute` returns for `rows`, or no part if those rows fail."""
        parts = []
        if len(rows):
            child = self.select(rows)
            try:
                parts.append((rows, compute(child)))
                self.join([child])
            except UnsupportedError as error:
                self.fail(rows, error)
        return parts


def _take_lazily(variable: Variable, rows: Rows) -> Variable:
    return cache(lambda: variable().take(rows))


def _update_lazily(
    variable: Variable, updates: list[tuple[Rows, Variable]], row_count: int
) -> Variable:
    @cache
    def get_updated() -> Vector:
        is_unchanged = np.ones(row_count, bool)
        for rows, _ in updates:
            is_unchanged[rows] = False
        parts = [(rows, update()) for rows, update in updates]
        if len(unchanged_rows := np.flatnonzero(is_unchanged)):
            parts.append((unchanged_rows, variable().take(unchanged_rows)))
        return parts[0][1] if len(parts) == 1 else merge_parts(parts, row_count)

    return get_updated
