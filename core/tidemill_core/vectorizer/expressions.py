"""Evaluates expressions on all rows of a scope."""

import ast
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from tidemill_core.vectorizer.analysis import UNKNOWN, get_free_variable, get_syntax
from tidemill_core.vectorizer.conversion import is_iterator, merge_parts, to_lists, to_record
from tidemill_core.vectorizer.dispatch import apply, get_mask
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.operations import aggregates, records, sequences, strings
from tidemill_core.vectorizer.scope import Scope
from tidemill_core.vectorizer.syntax import get_assigned_names
from tidemill_core.vectorizer.vectors import (
    Constant,
    Lists,
    Mask,
    Numbers,
    Record,
    Rows,
    Unbound,
    Vector,
)

BINARY_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
}
_UNARY_OPERATORS: dict[type, Any] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_ITERATING_FUNCTIONS = (sum, min, max, sorted, list, tuple, any, all, enumerate)
_CONVERSIONS_BY_CODE = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Calls(Protocol):
    """The part of the evaluator that resolves attributes and calls."""

    def get_attribute(self, scope: Scope, target: Vector, name: str) -> Vector: ...

    def call(
        self, scope: Scope, function: Any, arguments: list[Vector], keywords: dict[str, Vector]
    ) -> Vector: ...

    def call_method(
        self, scope: Scope, name: str, arguments: list[Vector], keywords: dict[str, Vector]
    ) -> Vector: ...


@dataclass(frozen=True)
class InlineLambda:
    """A lambda that is a call's argument. It runs in a child of the scope that made it."""

    node: ast.Lambda
    evaluator: ExpressionEvaluator

    def call(self, scope: Scope, arguments: list[Vector]) -> Vector:
        parameters = self.node.args
        if (
            len(parameters.args) != len(arguments)
            or parameters.kwonlyargs
            or parameters.posonlyargs
        ):
            raise UnsupportedError("calls a lambda with other arguments than it takes")
        child = scope.select(scope.all_rows)
        child.is_lazy = True
        for parameter, argument in zip(parameters.args, arguments, strict=True):
            child.assign(parameter.arg, argument)
        return self.evaluator.evaluate(child, self.node.body)


def check_storable(vector: Vector) -> Vector:
    if is_iterator(vector):
        raise UnsupportedError("stores an iterator or a dict view")
    return vector


def apply_to_lists(scope: Scope, iterable: Vector) -> Lists:
    """Return the items that iterating over each row yields."""
    lists = to_lists(apply(scope, sequences.iterate, iterable))
    assert lists is not None
    return lists


def build_sequence(scope: Scope, sequence_type: type, fields: list[Vector]) -> Vector:
    if all(isinstance(field, Constant) for field in fields):
        return scope.make_constant(sequence_type(field.value for field in fields))  # type: ignore[attr-defined]
    return Record(sequence_type, tuple(map(check_storable, fields)))


def _is_iterating_call(function: Vector, call: ast.Call) -> bool:
    """Whether `call` only iterates over its one positional argument, which is a method call."""
    match function, call.args:
        case Constant(value), [ast.Call(ast.Attribute())]:
            return any(value is each for each in _ITERATING_FUNCTIONS)
    return False


def _raise_leaked_variable() -> Vector:
    raise UnsupportedError("reads a variable that a comprehension assigns")


class ExpressionEvaluator:
    def __init__(self, function: FunctionType, calls: Calls) -> None:
        self.function = function
        self.syntax = get_syntax(function)
        self.calls = calls

    def _set_location(self, scope: Scope, node: ast.AST) -> None:
        scope.fallbacks.location = self.syntax.format_location(node)

    def evaluate(self, scope: Scope, node: ast.expr) -> Vector:
        match node:
            case ast.Constant(value):
                return scope.make_constant(value)
            case ast.Name(name):
                return self.load(scope, name)
            case ast.NamedExpr(target, value):
                self.assign(scope, target, vector := self.evaluate(scope, value))
                return vector
            case ast.Attribute(value, name):
                return self.calls.get_attribute(scope, self.evaluate(scope, value), name)
            case ast.Subscript(value, key):
                return self._evaluate_subscript(scope, self.evaluate(scope, value), key)
            case ast.BinOp(left, operation, right):
                operands = [self.evaluate(scope, left), self.evaluate(scope, right)]
                return self.calls.call(scope, BINARY_OPERATORS[type(operation)], operands, {})
            case ast.UnaryOp(ast.Not()) | ast.Compare():
                return Numbers(self.evaluate_condition(scope, node))
            case ast.UnaryOp(operation, operand):
                return apply(
                    scope, _UNARY_OPERATORS[type(operation)], self.evaluate(scope, operand)
                )
            case ast.BoolOp(operation, [first, *others]):
                vector = self.evaluate(scope, first)
                rest = ast.BoolOp(operation, others) if len(others) > 1 else others[0]
                is_final = get_mask(scope, vector) == isinstance(operation, ast.Or)
                return self._select(scope, is_final, vector, rest)
            case ast.IfExp(test, body, orelse):
                return self._select(scope, self.evaluate_condition(scope, test), body, orelse)
            case ast.Tuple(items) | ast.List(items):
                return self._evaluate_sequence(
                    scope, tuple if isinstance(node, ast.Tuple) else list, items
                )
            case ast.Set(items):
                if len(items) > 1 and not any(isinstance(n, ast.Name) for n in ast.walk(node)):
                    # The compiler makes a frozenset of these, which iterates in another order.
                    raise UnsupportedError("uses a set literal outside of `in`")
                return apply(scope, set, self._evaluate_sequence(scope, list, items))
            case ast.Dict(keys, values):
                return self._evaluate_dict(scope, keys, values)
            case ast.JoinedStr(parts):
                vectors = [self.evaluate(scope, part) for part in parts]
                return apply(scope, strings.concat_strings, *vectors)
            case ast.FormattedValue(value, conversion, spec):
                vector = self.evaluate(scope, value)
                if conversion in _CONVERSIONS_BY_CODE:
                    vector = apply(scope, _CONVERSIONS_BY_CODE[conversion], vector)
                return apply(scope, format, vector, self.evaluate(scope, spec or ast.Constant("")))
            case ast.ListComp(item, generators):
                return self._evaluate_comprehension(scope, list, item, generators)
            case ast.GeneratorExp(item, generators):
                return self._evaluate_comprehension(scope, Iterator, item, generators)
            case ast.SetComp(item, generators):
                return apply(
                    scope, set, self._evaluate_comprehension(scope, list, item, generators)
                )
            case ast.DictComp(key, value, generators):
                pair = ast.Tuple([key, value], ast.Load())
                return apply(
                    scope, dict, self._evaluate_comprehension(scope, list, pair, generators)
                )
            case ast.Lambda():
                return scope.make_constant(InlineLambda(node, self))
            case ast.Call():
                return self._evaluate_call(scope, node)
        raise UnsupportedError(f"has a {type(node).__name__} expression")

    def load(self, scope: Scope, name: str) -> Vector:
        is_free = name not in scope.variables and name not in self.syntax.local_names
        if is_free and (value := get_free_variable(self.function, name)) is not UNKNOWN:
            return scope.make_constant(value)
        vector = scope.get_variable(name)()
        if not any(isinstance(part, Unbound) for part in getattr(vector, "parts", [vector])):
            return vector
        parts = vector.split_by_type()
        for rows, part in parts:
            if isinstance(part, Unbound):
                scope.fail(rows, f"reads {name}, which may have no value")
        return merge_parts([p for p in parts if not isinstance(p[1], Unbound)], len(scope))

    def assign(self, scope: Scope, target: ast.expr, vector: Vector) -> None:
        match target:
            case ast.Name(name):
                scope.assign(name, check_storable(vector))
            case ast.Tuple(targets) | ast.List(targets):
                for item_target, item in zip(
                    targets, self._unpack(scope, targets, vector), strict=True
                ):
                    is_starred = isinstance(item_target, ast.Starred)
                    self.assign(scope, item_target.value if is_starred else item_target, item)  # type: ignore[attr-defined]
            case _:
                raise UnsupportedError(f"assigns to {ast.unparse(target)}")

    def _unpack(self, scope: Scope, targets: list[ast.expr], vector: Vector) -> list[Vector]:
        count = len(targets)
        star = next((i for i, t in enumerate(targets) if isinstance(t, ast.Starred)), None)
        if star is None:
            return list(unpack_fields(scope, vector, count))
        lists = apply_to_lists(scope, vector)
        scope.fail(np.flatnonzero(lists.lengths < count - 1), "raises ValueError")
        indices = [scope.make_constant(i if i < star else i - count) for i in range(count)]
        bounds = scope.make_constant(star), scope.make_constant(star + 1 - count or None)
        return [
            apply(scope, strings.get_slice, lists, *bounds)
            if position == star
            else apply(scope, operator.getitem, lists, index)
            for position, index in enumerate(indices)
        ]

    def evaluate_condition(self, scope: Scope, node: ast.expr) -> Mask:
        """Return `bool(node)` for each row, without merging the operands of `and` and `or`."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.evaluate_condition(scope, operand)
            case ast.BoolOp(operation, [first, *others]):
                mask = self.evaluate_condition(scope, first).copy()
                for other in others:
                    rows = np.flatnonzero(mask == isinstance(operation, ast.And))
                    for _, result in scope.compute_on_rows(
                        rows,
                        lambda child, node=other: Numbers(self.evaluate_condition(child, node)),  # type: ignore[misc]
                    ):
                        mask[rows] = result.array  # type: ignore[attr-defined]
                return mask
            case ast.Compare(left, operations, comparators):
                return self._compare(scope, self.evaluate(scope, left), operations, comparators)
        return get_mask(scope, self.evaluate(scope, node))

    def _compare(
        self, scope: Scope, left: Vector, operations: list[ast.cmpop], comparators: list[ast.expr]
    ) -> Mask:
        operation, node = operations[0], comparators[0]
        if isinstance(node, ast.Set):
            right = apply(scope, set, self._evaluate_sequence(scope, list, node.elts))
        else:
            right = self.evaluate(scope, node)
        if isinstance(operation, ast.In | ast.NotIn):
            result = apply(scope, operator.contains, check_storable(right), left)
        else:
            result = apply(scope, BINARY_OPERATORS.get(type(operation), operator.is_), left, right)
        mask = get_mask(scope, result) != isinstance(operation, ast.NotIn | ast.IsNot)
        if len(operations) > 1:
            rows = np.flatnonzero(mask)

            def compare_rest(child: Scope) -> Vector:
                return Numbers(
                    self._compare(child, right.take(rows), operations[1:], comparators[1:])
                )

            for _, rest in scope.compute_on_rows(rows, compare_rest):
                mask[rows] = rest.array  # type: ignore[attr-defined]
        return mask  # type: ignore[no-any-return]

    def _select(
        self, scope: Scope, mask: Mask, if_true: Vector | ast.expr, if_false: ast.expr
    ) -> Vector:
        parts = []
        for rows, branch in ((np.flatnonzero(mask), if_true), (np.flatnonzero(~mask), if_false)):
            if isinstance(branch, Vector):
                parts.append((rows, branch.take(rows)))
            else:
                parts += scope.compute_on_rows(rows, lambda s, n=branch: self.evaluate(s, n))  # type: ignore[misc]
        return merge_parts(parts, len(scope))

    def _evaluate_subscript(self, scope: Scope, target: Vector, key: ast.expr) -> Vector:
        if not isinstance(key, ast.Slice):
            return apply(scope, operator.getitem, target, self.evaluate(scope, key))
        start, stop, step = (
            self.evaluate(scope, bound or ast.Constant(None))
            for bound in (key.lower, key.upper, key.step)
        )
        if key.step is None:
            return apply(scope, strings.get_slice, target, start, stop)
        return apply(scope, operator.getitem, target, apply(scope, slice, start, stop, step))

    def _evaluate_sequence(
        self, scope: Scope, sequence_type: type, items: list[ast.expr]
    ) -> Vector:
        if not any(isinstance(item, ast.Starred) for item in items):
            return build_sequence(scope, sequence_type, [self.evaluate(scope, i) for i in items])
        parts = [
            apply(scope, list, self.evaluate(scope, item.value))
            if isinstance(item, ast.Starred)
            else self._evaluate_sequence(scope, list, [item])
            for item in items
        ]
        while len(parts) > 1:
            parts[:2] = [apply(scope, operator.add, *parts[:2])]
        return apply(scope, sequence_type, parts[0])

    def _evaluate_dict(
        self, scope: Scope, keys: list[ast.expr | None], values: list[ast.expr]
    ) -> Vector:
        result: Vector = scope.make_constant({})
        for key, value in zip(keys, values, strict=True):
            if key is None:
                result = apply(scope, operator.or_, result, self.evaluate(scope, value))
            else:
                item = self.evaluate(scope, key), check_storable(self.evaluate(scope, value))
                result = apply(scope, records.set_item, result, *item)
        return result

    def _evaluate_comprehension(
        self, scope: Scope, container_type: Any, item: ast.expr, generators: list[ast.comprehension]
    ) -> Lists:
        scopes = [scope.select(scope.all_rows)]
        for name in get_assigned_names([item, *generators]):
            scope.assign_lazily(name, _raise_leaked_variable)
            scopes[0].assign_lazily(name, _raise_leaked_variable)
        scopes[0].is_lazy |= container_type is Iterator
        parents: Rows = scope.all_rows

        def push_scope(rows: Rows) -> bool:
            nonlocal parents
            parents = parents.take(rows)
            scopes.append(scopes[-1].select(rows))
            return len(rows) > 0

        def evaluate_items() -> Vector:
            for generator in generators:
                lists = self.evaluate_iterable(scopes[-1], generator.iter)
                if not push_scope(lists.parents):
                    return Constant(None, 0)
                self.assign(scopes[-1], generator.target, lists.flat_items)
                for condition in generator.ifs:
                    if not push_scope(
                        np.flatnonzero(self.evaluate_condition(scopes[-1], condition))
                    ):
                        return Constant(None, 0)
            return check_storable(self.evaluate(scopes[-1], item))

        items = evaluate_items()
        for child in reversed(scopes):
            assert child.parent is not None
            child.parent.lift_effects(child)
        return Lists.from_parents(container_type, items, parents, len(scope))

    def evaluate_iterable(self, scope: Scope, node: ast.expr) -> Lists:
        return apply_to_lists(scope, self.evaluate_loop_source(scope, node))

    def evaluate_loop_source(self, scope: Scope, node: ast.expr) -> Vector:
        """Return a vector that iterates as `node` does, without making ranges or dict views."""
        match node:
            case ast.Call(ast.Name("range"), _, []) if (
                getattr(self.load(scope, "range"), "value", None) is range
            ):
                return apply(
                    scope, sequences.iterate_range, *self.evaluate_arguments(scope, node)[0]
                )
            case ast.Call(ast.Attribute(value, "items" | "values" as method), [], []):
                mapping = self.evaluate(scope, value)
                if mapping.python_type is Counter and method == "items":
                    return apply(scope, aggregates.list_counts, mapping)
                if mapping.python_type is not dict:
                    return self.calls.call_method(scope, method, [mapping], {})
                is_items = method == "items"
                return apply(
                    scope, records.iterate_items if is_items else records.iterate_values, mapping
                )
        return self.evaluate(scope, node)

    def evaluate_arguments(
        self, scope: Scope, call: ast.Call
    ) -> tuple[list[Vector], dict[str, Vector]]:
        arguments: list[Vector] = []
        for argument in call.args:
            if isinstance(argument, ast.Starred):
                lists = self.evaluate_iterable(scope, argument.value)
                # Rows with another length than the most common one are interpreted.
                arguments += unpack_fields(scope, lists, int(np.bincount(lists.lengths).argmax()))
            else:
                arguments.append(self.evaluate(scope, argument))
        keywords: list[tuple[str, Vector]] = []
        for keyword in call.keywords:
            vector = self.evaluate(scope, keyword.value)
            if keyword.arg:
                keywords.append((keyword.arg, vector))
            elif vector.python_type is dict and (record := to_record(vector)):
                keywords += zip(record.names, record.fields, strict=True)
            else:
                raise UnsupportedError("passes ** arguments")
        if len(dict(keywords)) < len(keywords):
            raise UnsupportedError("raises TypeError")
        return arguments, dict(keywords)

    def _evaluate_call(self, scope: Scope, call: ast.Call) -> Vector:
        is_method = isinstance(call.func, ast.Attribute)
        target = self.evaluate(scope, call.func.value if is_method else call.func)  # type: ignore[attr-defined]
        match call.args:
            case [ast.Starred(rows)] if not is_method and getattr(target, "value", None) is zip:
                _, keywords = self.evaluate_arguments(scope, ast.Call(call.func, [], call.keywords))
                return apply(scope, sequences.transpose, self.evaluate(scope, rows), **keywords)
        if not is_method and _is_iterating_call(target, call):
            arguments = [self.evaluate_loop_source(scope, call.args[0])]
            _, keywords = self.evaluate_arguments(scope, ast.Call(call.func, [], call.keywords))
        else:
            arguments, keywords = self.evaluate_arguments(scope, call)
        if isinstance(call.func, ast.Attribute):
            result = self.calls.call_method(scope, call.func.attr, [target, *arguments], keywords)
        elif isinstance(target, Constant):
            result = self.calls.call(scope, target.value, arguments, keywords)
        else:
            raise UnsupportedError(f"calls {ast.unparse(call.func)}")
        self._set_location(scope, call)
        return result


def unpack_fields(scope: Scope, vector: Vector, count: int) -> tuple[Vector, ...]:
    """Return the `count` items of each row. Rows with another number of items fail."""
    if count == 0:
        scope.fail(np.flatnonzero(apply_to_lists(scope, vector).lengths), "raises ValueError")
        return ()
    record = to_record(apply(scope, sequences.unpack, vector, scope.make_constant(count)))
    if record is None:
        raise UnsupportedError(f"unpacks {count} values")
    return record.fields
