"""Proves that a function, and all that it calls, changes no state outside its own variables.

Globals, closures and attributes of `self` are then constants while the function runs, and records
can be evaluated in any order, or twice.
"""

import ast
import builtins
import functools
import inspect
import logging
from collections.abc import Sequence
from enum import Enum
from itertools import islice
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from tidemill_core.runtime.context import Context
from tidemill_core.runtime.interfaces import UdfStep
from tidemill_core.vectorizer import purity
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.syntax import FunctionSyntax, parse_function, walk_all

UNKNOWN = object()
CACHED_FUNCTION_TYPE = type(functools.cache(len))
# A large constant is assumed to be like its first items.
MAX_CHECKED_OBJECTS = 1000


def get_syntax(function: FunctionType) -> FunctionSyntax:
    return parse_function(function.__code__, function.__code__.co_filename)


def get_free_variable(function: FunctionType, name: str) -> Any:
    """Return the closure variable, global or built-in called `name`, or `UNKNOWN`."""
    if name in function.__code__.co_freevars:
        assert function.__closure__ is not None
        try:
            return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
        except ValueError:
            return UNKNOWN
    return function.__globals__.get(name, vars(builtins).get(name, UNKNOWN))


def get_static_attribute(target: Any, name: str) -> Any:
    """Return `getattr(target, name)` if that runs no user code, or else `UNKNOWN`."""
    if isinstance(target, ModuleType) or purity.is_pure_type(target):
        return getattr(target, name, UNKNOWN)
    attribute = inspect.getattr_static(target, name, UNKNOWN)
    has_hook = inspect.isfunction(type(target).__getattribute__)
    is_side_effect_free = (
        not hasattr(type(attribute), "__get__")
        or isinstance(attribute, FunctionType | staticmethod | classmethod)
        or inspect.ismemberdescriptor(attribute)
        or isinstance(attribute, MethodDescriptorType | ClassMethodDescriptorType)
    )
    if attribute is UNKNOWN or has_hook or not is_side_effect_free:
        return UNKNOWN
    return getattr(target, name, UNKNOWN)


class Analysis:
    def __init__(self) -> None:
        # The constant keys that the functions look up, which select the fields to decode from JSON.
        self.field_names: dict[str, None] = {}
        self._checked: set[tuple[FunctionType, int]] = set()
        self._augmentations: list[str] = []
        self._has_shared_containers = False
        self._call_stack: list[FunctionType] = []

    def check_callable(self, target: Any, owns_record: bool = False) -> None:
        """Raise `UnsupportedError` with the offending line if `target` may have side effects.

        With `owns_record`, it may mutate its first two arguments and the objects that it yields.
        """
        if purity.is_pure_function(target):
            return
        if purity.get_record_fields(target) is not None:
            self._check_special_methods(target)
            return
        if isinstance(target, CACHED_FUNCTION_TYPE):
            # Its results are shared between records.
            self._has_shared_containers, target = True, target.__wrapped__
        receiver = target.__self__ if isinstance(target, MethodType) else UNKNOWN
        function = target.__func__ if isinstance(target, MethodType) else target
        if not isinstance(function, FunctionType):
            raise UnsupportedError(f"is a {type(target).__name__} object")
        if function in self._call_stack:
            raise UnsupportedError("is recursive")
        syntax = get_syntax(function)
        record_names = syntax.parameter_names[receiver is not UNKNOWN :][:2]
        for name, node in syntax.shared_mutations.items():
            if not owns_record or (name in syntax.parameter_names and name not in record_names):
                raise UnsupportedError(f"{syntax.format_location(node)} modifies {name}")
        if (function, id(receiver)) not in self._checked:
            self._call_stack.append(function)
            try:
                self._check_function(function, receiver)
            finally:
                self._call_stack.pop()
            self._checked.add((function, id(receiver)))

    def _check_special_methods(self, record_type: type) -> None:
        """Check the methods that operators call. One of them may construct `record_type` again."""
        for name in purity.get_user_methods(record_type):
            method = inspect.getattr_static(record_type, name)
            if name.startswith("__") and method not in self._call_stack:
                self.check_callable(method)

    def _check_function(self, function: FunctionType, receiver: Any) -> None:
        syntax = get_syntax(function)
        nodes = list(walk_all(syntax.body))
        inner_names = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
            n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }

        def resolve(node: ast.AST) -> Any:
            match node:
                case ast.Name(name) if name in syntax.local_names or name in inner_names:
                    return receiver if (name,) == syntax.parameter_names[:1] else UNKNOWN
                case ast.Name(name):
                    return get_free_variable(function, name)
                case ast.Attribute(value, name) if (target := resolve(value)) is not UNKNOWN:
                    is_context = isinstance(target, Context)
                    return UNKNOWN if is_context else get_static_attribute(target, name)
            return UNKNOWN

        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        inner_parts = {node.value for node in nodes if isinstance(node, ast.Attribute)}
        annotations = set(walk_all(n.annotation for n in nodes if isinstance(n, ast.AnnAssign)))
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for default in defaults:
            self._check_shared_object(default, syntax.format_location(syntax.body[0]))
        self._augmentations += map(syntax.format_location, syntax.shared_augmentations)
        containers = set(map(_get_container_operand, nodes))
        for node in nodes:
            self._collect_field_name(node)
            if node in inner_parts or node in annotations:
                continue
            target = resolve(node)
            if target is UNKNOWN:
                # A method of a local value is checked when its type is known.
                owner = resolve(node.value) if isinstance(node, ast.Attribute) else None
                is_safe = node not in called or owner is UNKNOWN or isinstance(owner, Context)
            elif not callable(target):
                location = syntax.format_location(node)
                self._check_shared_object(target, location, is_container=node in containers)
                is_safe = True
            elif isinstance(target, type) and node not in called:
                is_safe = True
            else:
                if isinstance(container := getattr(target, "__self__", None), dict | list):
                    self._check_shared_object(
                        container, syntax.format_location(node), is_container=True
                    )
                is_safe = _is_diagnostic(target) or self._is_pure(target, function)
            if not is_safe:
                raise UnsupportedError(f"{syntax.format_location(node)} calls {ast.unparse(node)}")
        if self._augmentations and self._has_shared_containers:
            raise UnsupportedError(f"{self._augmentations[0]} may modify a shared object")

    def _check_shared_object(self, value: Any, location: str, is_container: bool = False) -> None:
        """A record in the interpreter could change `value` through a local variable.

        With `is_container`, only the items of `value` can get into a variable.
        """
        pending, count = [value], 0
        while pending and count < MAX_CHECKED_OBJECTS:
            item, count = pending.pop(), count + 1
            item_type: type = type(item)
            if isinstance(item, list | set | dict) and not (is_container and item is value):
                self._has_shared_containers = True
            if isinstance(item, dict | list | set | tuple | frozenset):
                pending += islice(
                    item.values() if isinstance(item, dict) else item, MAX_CHECKED_OBJECTS
                )
            elif not isinstance(item, Context | Enum) and not callable(item):
                is_library_type = purity.is_pure_type(item_type) and not purity.get_record_fields(
                    item_type
                )
                if not is_library_type and purity.get_user_methods(item_type):
                    raise UnsupportedError(
                        f"{location} uses an object of type {item_type.__name__}"
                    )

    def _is_pure(self, target: Any, caller: FunctionType) -> bool:
        try:
            self.check_callable(target)
        except UnsupportedError:
            # A line in the caller's own file is more specific than the call.
            code = getattr(target, "__code__", None)
            is_recursive = getattr(target, "__func__", target) in self._call_stack
            if code and code.co_filename == caller.__code__.co_filename and not is_recursive:
                raise
            return False
        return True

    def _collect_field_name(self, node: ast.AST) -> None:
        match node:
            case (
                ast.Subscript(_, ast.Constant(str(name)))
                | ast.Call(ast.Attribute(_, "get"), [ast.Constant(str(name)), *_])
                | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()])
            ):
                self.field_names[name] = None


def check_steps(steps: Sequence[UdfStep]) -> Analysis:
    """Raise `UnsupportedError` with the offending line unless all `steps` can be vectorized."""
    analysis = Analysis()
    # A fused step gets the objects that the step before it made, which records may share.
    owns_record = True
    for kind, function in steps:
        keeps_record = kind in ("filter", "rank", "key_by")
        if isinstance(function, functools.partial) and kind == "accumulate":
            function = function.func
        analysis.check_callable(function, owns_record and not keeps_record)
        owns_record &= keeps_record
    return analysis


def _get_container_operand(node: ast.AST) -> ast.AST | None:
    """Return the operand of `node` whose items it reads, without making an alias of the operand."""
    match node:
        case ast.Subscript(operand) | ast.For(iter=operand) | ast.comprehension(iter=operand):
            return operand
        case ast.Compare(_, [ast.In() | ast.NotIn()], [operand]):
            return operand
    return None


def _is_diagnostic(target: Any) -> bool:
    """Whether `target` reports something. Records that reach such a call are interpreted."""
    if isinstance(target, type):
        return issubclass(target, BaseException)
    is_logger = isinstance(getattr(target, "__self__", None), logging.Logger)
    return target is print or is_logger or getattr(target, "__module__", "") == "logging"
