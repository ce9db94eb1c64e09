"""Executes statements on all rows of a scope. A branch selects rows, and a loop repeats them."""

import ast
import operator

import numpy as np

from tidemill_core.runtime.frame_annotations import FrameAnnotation, Variables
from tidemill_core.vectorizer import loops
from tidemill_core.vectorizer.conversion import to_record
from tidemill_core.vectorizer.dispatch import apply
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.expressions import (
    BINARY_OPERATORS,
    ExpressionEvaluator,
    apply_to_lists,
    check_storable,
)
from tidemill_core.vectorizer.operations import dicts, records
from tidemill_core.vectorizer.scope import Jump, Scope
from tidemill_core.vectorizer.syntax import (
    find_lagged_assignments,
    get_assigned_names,
    get_mutated_name,
)
from tidemill_core.vectorizer.vectors import Constant, Record, Vector

# No identifier has this name.
RETURN_VALUE = ".return"
MAX_UNROLLED_ITERATIONS = 16


def _get_user_frame(variables: Variables) -> tuple[str, int, str]:
    executor = variables["self"]
    line = getattr(variables["statement"], "lineno", executor.syntax.line_number)
    return executor.syntax.filename, line, executor.function.__code__.co_qualname


class StatementExecutor(ExpressionEvaluator):
    def execute_block(self, scope: Scope, statements: list[ast.stmt]) -> None:
        for index, statement in enumerate(statements):
            if scope.jumps is not None:
                self._execute_on_running_rows(scope, statements[index:])
                return
            self._set_location(scope, statement)
            with scope.fail_if_unsupported():
                self._execute(scope, statement)

    def _execute_on_running_rows(self, scope: Scope, statements: list[ast.stmt]) -> None:
        if len(rows := scope.get_running_rows()):
            self.execute_block(child := scope.select(rows), statements)
            scope.join([child])

    @FrameAnnotation(get_user_frame=_get_user_frame)
    def _execute(self, scope: Scope, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Yield(value)):
                item = self.evaluate(scope, value) if value else scope.make_constant(None)
                scope.emitted.append((scope.all_rows, check_storable(item)))
            case ast.Expr(ast.YieldFrom(value)):
                lists = self.evaluate_iterable(scope, value)
                scope.emitted.append((lists.parents, lists.flat_items))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "pop"), _, []) as call):
                self._evaluate_pop(scope, name, call)
            case ast.Assign(
                [target], ast.Call(ast.Attribute(ast.Name(name), "pop"), _, []) as call
            ):
                self.assign(scope, target, self._evaluate_pop(scope, name, call))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method)) as call) if (
                get_mutated_name(call)
            ):
                scope.assign(name, self._evaluate_mutation(scope, name, method, call))
            case ast.Expr(value):
                self.evaluate(scope, value)
            case ast.Assign(targets, value):
                vector = self.evaluate(scope, value)
                for target in targets:
                    self.assign(
                        scope, target, vector if len(targets) == 1 else check_storable(vector)
                    )
            case ast.AnnAssign(target, _, value) if value:
                self.assign(scope, target, self.evaluate(scope, value))
            case ast.AugAssign():
                self._execute_augmented_assignment(scope, statement)
            case ast.If(test, body, orelse):
                self._execute_branches(scope, self.evaluate_condition(scope, test), body, orelse)
            case ast.For():
                self._execute_loop(scope, statement)
            case ast.Try(body, _, orelse):
                # A row that would raise has left for the interpreter, which runs the handlers.
                self.execute_block(scope, body + orelse)
            case ast.Assert(test):
                scope.fail(np.flatnonzero(~self.evaluate_condition(scope, test)), "fails an assert")
            case ast.Return(value):
                if value and self.syntax.is_generator:
                    raise UnsupportedError("returns a value from a generator")
                if value:
                    scope.assign(RETURN_VALUE, self.evaluate(scope, value))
                scope.jump(Jump.RETURN)
            case ast.Continue():
                scope.jump(Jump.CONTINUE)
            case ast.Break():
                scope.jump(Jump.BREAK)
            case ast.Raise():
                raise UnsupportedError("raises an exception")
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise UnsupportedError(f"has a {type(statement).__name__} statement")

    def assign(self, scope: Scope, target: ast.expr, vector: Vector) -> None:
        match target:
            case ast.Subscript(ast.Name(name), key) if not isinstance(key, ast.Slice):
                arguments = self.load(scope, name), self.evaluate(scope, key)
                scope.assign(
                    name, apply(scope, records.set_item, *arguments, check_storable(vector))
                )
            case ast.Attribute(ast.Name(name), attribute):
                arguments = self.load(scope, name), scope.make_constant(attribute)
                changed = apply(scope, records.set_attribute, *arguments, check_storable(vector))
                scope.assign(name, changed)
            case _:
                super().assign(scope, target, vector)

    def _execute_augmented_assignment(self, scope: Scope, statement: ast.AugAssign) -> None:
        left, right = self.evaluate(scope, statement.target), self.evaluate(scope, statement.value)
        # An accumulator's type is unknown, and it supports only operands of its own type.
        types = {
            operand.python_type
            for _, part in left.split_by_type()
            for _, operand in (
                right if isinstance(part, loops.Accumulator) else part
            ).split_by_type()
        }
        if any(python_type and not python_type.__hash__ for python_type in types):
            is_owned = getattr(statement.target, "id", None) in self.syntax.owned_names
            if types != {list} or not is_owned:
                raise UnsupportedError(f"modifies {ast.unparse(statement.target)} in place")
        result = apply(scope, BINARY_OPERATORS[type(statement.op)], left, right)
        self.assign(scope, statement.target, result)

    def _evaluate_pop(self, scope: Scope, name: str, call: ast.Call) -> Vector:
        arguments = [self.load(scope, name), *self.evaluate_arguments(scope, call)[0]]
        value = apply(scope, dicts.get_popped_value, *arguments)
        scope.assign(name, apply(scope, dicts.remove_popped_value, *arguments))
        return value

    def _evaluate_mutation(self, scope: Scope, name: str, method: str, call: ast.Call) -> Vector:
        """Return the value that the variable `name` has after `call`."""
        target = self.load(scope, name)
        arguments, keywords = self.evaluate_arguments(scope, call)
        match method, arguments, bool(keywords):
            case "append", [item], False:
                return apply(scope, operator.add, target, Record(list, (check_storable(item),)))
            case "extend", [items], False:
                return apply(scope, operator.add, target, apply_to_lists(scope, items))
            case "add", [item], False:
                return apply(scope, loops.add_to_set, target, item)
            case "sort", [], _ if target.python_type is list:
                return self.calls.call(scope, sorted, [target], keywords)
        raise UnsupportedError(f"calls {name}.{method}")

    def _execute_branches(
        self, scope: Scope, mask: np.ndarray, body: list[ast.stmt], orelse: list[ast.stmt]
    ) -> None:
        if mask.all() or not mask.any():
            self.execute_block(scope, body if mask.all() else orelse)
            return
        children = []
        for rows, statements in ((mask, body), (~mask, orelse)):
            if statements:
                children.append(scope.select(np.flatnonzero(rows)))
                self.execute_block(children[-1], statements)
        scope.join(children)

    def _execute_loop(self, scope: Scope, loop: ast.For) -> None:
        iterable = self.evaluate_loop_source(scope, loop.iter)
        is_literal = isinstance(iterable, Record | Constant) and iterable.python_type in (
            list,
            tuple,
        )
        record = to_record(iterable) if is_literal else None
        if record and len(record.fields) <= MAX_UNROLLED_ITERATIONS:
            for field in record.fields:
                if len(rows := scope.get_running_rows()):
                    self._execute_iteration(child := scope.select(rows), loop, field.take(rows))
                    child.resume(Jump.CONTINUE)
                    scope.join([child])
        else:
            lists = apply_to_lists(scope, iterable)
            changed_names = {RETURN_VALUE, *get_assigned_names([loop.target, *loop.body])}
            loops.run_loop(
                scope,
                lists,
                changed_names,
                lambda body, item: self._execute_iteration(body, loop, item),
                may_exit=any(isinstance(n, ast.Break | ast.Return) for n in ast.walk(loop)),
                compute_lagged=lambda body, item: self._compute_lagged(body, loop, item),
            )
        # A `break` in the `else` clause belongs to an outer loop.
        completed_rows = scope.get_running_rows()
        scope.resume(Jump.BREAK)
        if loop.orelse and len(completed_rows):
            self.execute_block(child := scope.select(completed_rows), loop.orelse)
            scope.join([child])

    def _compute_lagged(self, body: Scope, loop: ast.For, item: Vector) -> dict[str, Vector]:
        if not (expressions := find_lagged_assignments(loop)):
            return {}
        self.assign(scope := body.select(body.all_rows), loop.target, item)
        return {name: self.evaluate(scope, value) for name, value in expressions.items()}

    def _execute_iteration(self, scope: Scope, loop: ast.For, item: Vector) -> None:
        with scope.fail_if_unsupported():
            self.assign(scope, loop.target, item)
        self.execute_block(scope, loop.body)
        self._set_location(scope, loop)
