"""Resolves attributes and calls: library functions, user functions, classes and the context."""

import functools
import heapq
import inspect
import json
import operator
from annotationlib import Format
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any

import numpy as np

from tidemill_core import counters
from tidemill_core.runtime.context import Context
from tidemill_core.vectorizer import loops, purity
from tidemill_core.vectorizer.analysis import (
    CACHED_FUNCTION_TYPE,
    UNKNOWN,
    Analysis,
    get_static_attribute,
)
from tidemill_core.vectorizer.conversion import merge_parts, to_numbers
from tidemill_core.vectorizer.dispatch import apply, get_mask
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.expressions import InlineLambda, apply_to_lists, check_storable
from tidemill_core.vectorizer.operations import aggregates, json_objects
from tidemill_core.vectorizer.scope import Jump, Scope
from tidemill_core.vectorizer.statements import RETURN_VALUE, StatementExecutor
from tidemill_core.vectorizer.vectors import Constant, Lists, Record, Rows, Union, Vector

type Keywords = dict[str, Vector]

_GETTER_TYPES = (operator.itemgetter, operator.attrgetter)
_TOP_FUNCTIONS = (heapq.nlargest, heapq.nsmallest)


class CallEvaluator:
    def __init__(self, analysis: Analysis, context: Context | None = None) -> None:
        self._analysis = analysis
        self._context = context
        # The input file of each record of the batch.
        self.input_files: Vector = Constant("", 0)

    def get_attribute(self, scope: Scope, target: Vector, name: str) -> Vector:
        if isinstance(target, Union):
            return _apply_by_type(
                scope,
                target,
                lambda child, rows: self.get_attribute(child, target.take(rows), name),
            )
        if isinstance(target, Constant) and self._context and target.value is self._context:
            if name == "input_file":
                return self.input_files.take(scope.get_records(scope.all_rows))
            if name != "conf":
                raise UnsupportedError(f"uses context.{name}")
            return scope.make_constant(self._context.conf)
        attribute = inspect.getattr_static(target.python_type, name, None)
        if isinstance(attribute, property) and not purity.is_pure_function(attribute.fget):
            return self.call(scope, attribute.fget, [target], {})
        value = (
            get_static_attribute(target.value, name) if isinstance(target, Constant) else UNKNOWN
        )
        if value is not UNKNOWN:
            return scope.make_constant(value)
        return apply(scope, getattr, target, scope.make_constant(name))

    def call_method(
        self, scope: Scope, name: str, arguments: list[Vector], keywords: Keywords
    ) -> Vector:
        """`arguments[0]` is the receiver."""
        receiver = arguments[0]
        if isinstance(receiver, Union):

            def call_on_rows(child: Scope, rows: Rows) -> Vector:
                selected = {key: vector.take(rows) for key, vector in keywords.items()}
                return self.call_method(child, name, [a.take(rows) for a in arguments], selected)

            return _apply_by_type(scope, receiver, call_on_rows)
        if isinstance(receiver, Constant):
            if isinstance(receiver.value, Context):
                return self._call_context(scope, name, arguments, keywords)
            function = get_static_attribute(receiver.value, name)
            arguments = arguments[1:]
        else:
            function = inspect.getattr_static(receiver.python_type, name, UNKNOWN)
            if receiver.python_type is None:
                receiver.to_objects()  # Raises with the reason why its type is unknown.
            if not isinstance(function, FunctionType | MethodDescriptorType):
                function = UNKNOWN
        if function is UNKNOWN:
            raise UnsupportedError(f"calls the method {name}")
        return self.call(scope, function, arguments, keywords)

    def _call_context(
        self, scope: Scope, method: str, arguments: list[Vector], keywords: Keywords
    ) -> Vector:
        context, *arguments = arguments
        if getattr(context, "value", None) is not self._context or scope.is_lazy:
            raise UnsupportedError(f"calls context.{method} in a generator")
        if method == "count" and arguments and arguments[0].python_type is str:
            lengths = to_numbers(apply(scope, len, arguments[0])).array  # type: ignore[union-attr]
            if not 0 < lengths.min() <= lengths.max() <= counters.MAX_NAME_CHARACTERS:
                raise UnsupportedError("has a counter name that is empty or too long")
        match method, [*arguments, *keywords.values()], tuple(keywords):
            case "write", [key, value], ():
                pair = Record(tuple, (check_storable(key), check_storable(value)))
                scope.emitted.append((scope.all_rows, pair))
            case "count", [name], () if name.python_type is str:
                scope.counted.append(
                    (scope.all_rows, Record(tuple, (name, scope.make_constant(1))))
                )
            case "count", [name, increment], () | ("n",) if (
                name.python_type is str and increment.python_type in (int, bool)
            ):
                scope.counted.append((scope.all_rows, Record(tuple, (name, increment))))
            case _:
                raise UnsupportedError(f"calls context.{method}")
        return scope.make_constant(None)

    def call(
        self, scope: Scope, function: Any, arguments: list[Vector], keywords: Keywords
    ) -> Vector:
        if isinstance(function, InlineLambda) and not keywords:
            return function.call(scope, arguments)
        if isinstance(function, CACHED_FUNCTION_TYPE) and not purity.is_pure_function(function):
            return self._call_cached_function(scope, function, arguments, keywords)
        if isinstance(function, MethodType) and purity.get_record_fields(function.__self__):
            # A class method is checked with its class, which it may call.
            return self.call_user_function(scope, function, arguments, keywords)
        function, arguments = _unbind_method(scope, function, arguments)
        if purity.get_record_fields(function) is not None:
            return _construct_record(scope, function, arguments, keywords)
        if purity.is_pure_function(function):
            return self._call_library_function(scope, function, arguments, keywords)
        if isinstance(function, FunctionType) and function.__module__ != "logging":
            return self.call_user_function(scope, function, arguments, keywords)
        raise UnsupportedError(f"calls {getattr(function, '__name__', type(function).__name__)}")

    def _call_cached_function(
        self, scope: Scope, function: Any, arguments: list[Vector], keywords: Keywords
    ) -> Vector:
        # The cache would take 1, 1.0 and True for the same argument, and would reject a list.
        if any(each.python_type not in (str, int) for each in (*arguments, *keywords.values())):
            raise UnsupportedError(f"passes {function.__name__} other types than str and int")
        child = scope.select(scope.all_rows)
        # An effect on the context would happen only on a cache miss.
        child.is_lazy = True
        return check_storable(self.call(child, function.__wrapped__, arguments, keywords))

    def _call_library_function(
        self, scope: Scope, function: Any, arguments: list[Vector], keywords: Keywords
    ) -> Vector:
        key = getattr(keywords.get("key"), "value", None)
        match arguments:
            case [item] if type(function) in _GETTER_TYPES and not keywords:
                return self._call_getter(scope, function, item)
            case [Constant() as count, iterable] if function in _TOP_FUNCTIONS and key:
                return self._select_top_items(scope, function, count, iterable, keywords)
            case [_, _, _, *_] if function in (min, max) and not keywords:
                return apply(scope, function, Record(list, tuple(map(check_storable, arguments))))
            case [Record(record_type), Record(other_type)] if (
                function is operator.add
                and record_type is other_type
                and "__add__" in purity.get_user_methods(record_type)
            ):
                total = self.call(scope, record_type.__add__, arguments, keywords)  # type: ignore[operator]
                if total.python_type is record_type:
                    return total
            case [text] if function is json.loads and not keywords:
                field_names = scope.make_constant(tuple(self._analysis.field_names))
                return apply(scope, json_objects.load_fields, text, field_names)
            case [Constant() as table, item, default] if (
                function is dict.get
                and table.python_type is dict
                and not keywords
                and not isinstance(default, Constant)
            ):
                return _look_up_or_default(scope, table, item, default)
            case [Constant(mapper), iterable] if function is map and not keywords:
                mapped = self._map_items(scope, mapper, apply_to_lists(scope, iterable))
                return replace(mapped, container_type=Iterator)
            case [Constant(predicate), iterable] if function is filter and not keywords:
                return self._filter_items(scope, predicate or bool, apply_to_lists(scope, iterable))
            case [Constant(merge), iterable] if function is functools.reduce and not keywords:
                lists = apply_to_lists(scope, iterable)
                return loops.fold_lists(
                    scope, lists, lambda body, pair: self.call(body, merge, pair, {})
                )
            case [iterable] if function is sorted and key and keywords.keys() <= {"key", "reverse"}:
                lists = apply_to_lists(scope, iterable)
                keys = self._map_items(scope, key, lists)
                reverse = keywords.get("reverse", scope.make_constant(False))
                return apply(scope, aggregates.sort_by_keys, lists, keys, reverse)
            case [first, *others] if function in (min, max) and key and len(keywords) == 1:
                lists = apply_to_lists(scope, Record(list, tuple(arguments)) if others else first)
                keys = self._map_items(scope, key, lists)
                operation = scope.make_constant(function)
                return apply(scope, aggregates.select_by_keys, operation, lists, keys)
        return apply(scope, function, *arguments, **keywords)

    def _call_getter(self, scope: Scope, getter: Any, item: Vector) -> Vector:
        fields = []
        for name in getter.__reduce__()[1]:
            if type(getter) is operator.itemgetter:
                fields.append(apply(scope, operator.getitem, item, scope.make_constant(name)))
            else:
                get_attribute = functools.partial(self.get_attribute, scope)
                fields.append(functools.reduce(get_attribute, name.split("."), item))
        return fields[0] if len(fields) == 1 else Record(tuple, tuple(fields))

    def _select_top_items(
        self, scope: Scope, function: Any, count: Constant, iterable: Vector, keywords: Keywords
    ) -> Vector:
        if count.python_type is not int or count.value < 1 or len(keywords) > 1:
            raise UnsupportedError(f"calls {function.__name__}")
        lists = apply_to_lists(scope, iterable)
        keys = self._map_items(scope, keywords["key"].value, lists)  # type: ignore[attr-defined]
        is_descending = scope.make_constant(function is heapq.nlargest)
        return apply(scope, aggregates.select_top_by_keys, count, lists, keys, is_descending)

    def _map_items(self, scope: Scope, function: Any, lists: Lists) -> Lists:
        if not lists.lengths.any():
            return lists
        child = scope.select(lists.parents)
        child.is_lazy = True
        items = check_storable(self.call(child, function, [lists.flat_items], {}))
        return Lists.from_lengths(list, items, lists.lengths)

    def _filter_items(self, scope: Scope, predicate: Any, lists: Lists) -> Lists:
        rows = np.arange(0)
        if lists.lengths.any():
            results = self._map_items(scope, predicate, lists).flat_items
            rows = np.flatnonzero(get_mask(scope.create_child(lists.parents), results))
        parents = lists.parents.take(rows)
        return Lists.from_parents(Iterator, lists.flat_items.take(rows), parents, len(scope))

    def call_user_function(
        self,
        scope: Scope,
        function: FunctionType | MethodType,
        arguments: list[Vector],
        keywords: Keywords,
        is_entry: bool = False,
    ) -> Vector:
        """Inline `function`. If `is_entry`, it owns its arguments, and it emits what it yields."""
        unbound, arguments = _unbind_method(scope, function, arguments)
        self._analysis.check_callable(function, owns_record=is_entry)
        executor = StatementExecutor(unbound, self)
        syntax = executor.syntax
        body = scope.create_child(scope.all_rows)
        body.is_lazy |= syntax.is_generator and not is_entry
        for name, vector in _bind_arguments(scope, unbound, arguments, keywords).items():
            if vector.python_type is InlineLambda:
                raise UnsupportedError(f"passes a lambda to {unbound.__name__}")
            body.assign(name, vector)
        body.assign(RETURN_VALUE, scope.make_constant(None))
        executor.execute_block(body, syntax.body)
        if syntax.is_generator and not is_entry:
            rows, items = body.collect_emitted()
            return Lists.from_parents(Iterator, items, rows, len(scope))
        scope.lift_effects(body)
        result = body.variables[RETURN_VALUE]()
        if body.jumps is None or Jump.FAILED not in body.jumps:
            return result
        rows = np.flatnonzero(body.jumps != Jump.FAILED)
        return merge_parts([(rows, result.take(rows))], len(scope))


def _look_up_or_default(scope: Scope, table: Vector, key: Vector, default: Vector) -> Vector:
    """Return `table.get(key, default)` in steps of one variable, which run once for each value."""
    is_present = get_mask(scope, apply(scope, operator.contains, table, key))
    rows, other_rows = np.flatnonzero(is_present), np.flatnonzero(~is_present)
    parts = scope.compute_on_rows(
        rows, lambda child: apply(child, operator.getitem, table.take(rows), key.take(rows))
    )
    return merge_parts([*parts, (other_rows, default.take(other_rows))], len(scope))


def _apply_by_type(scope: Scope, union: Union, compute: Callable[[Scope, Rows], Vector]) -> Vector:
    parts = []
    for rows, _ in union.split_by_type():
        parts += scope.compute_on_rows(rows, lambda child: compute(child, child.rows))
    return merge_parts(parts, len(scope))


def _unbind_method(
    scope: Scope, function: Any, arguments: list[Vector]
) -> tuple[Any, list[Vector]]:
    """Return a bound method as a plain function, with its receiver as the first argument."""
    if not isinstance(function, MethodType | BuiltinFunctionType):
        return function, arguments
    receiver = function.__self__
    if isinstance(function, MethodType) and not purity.is_pure_function(function):
        return function.__func__, [scope.make_constant(receiver), *arguments]
    if isinstance(receiver, ModuleType | NoneType | type):
        return function, arguments
    return getattr(type(receiver), function.__name__), [scope.make_constant(receiver), *arguments]


def _bind_arguments(
    scope: Scope, function: Any, arguments: list[Vector], keywords: Keywords
) -> Keywords:
    try:
        bound = _get_signature(function).bind(*arguments, **keywords)
    except TypeError:
        raise UnsupportedError("raises TypeError") from None
    bound.apply_defaults()
    return {
        name: check_storable(value) if isinstance(value, Vector) else scope.make_constant(value)
        for name, value in bound.arguments.items()
    }


def _get_signature(function: Any) -> inspect.Signature:
    # Annotations may name what is imported only for type checkers.
    return inspect.signature(function, follow_wrapped=False, annotation_format=Format.STRING)


def _construct_record(
    scope: Scope, record_type: Any, arguments: list[Vector], keywords: Keywords
) -> Vector:
    fields_by_name = _bind_arguments(scope, record_type, arguments, keywords)
    if any(
        field.python_type.__module__ == "dataclasses"
        for field in fields_by_name.values()
        if field.python_type
    ):
        raise UnsupportedError(f"uses a default factory of {record_type.__name__}")
    names = () if issubclass(record_type, tuple) else tuple(fields_by_name)
    return Record(record_type, tuple(fields_by_name.values()), names)
