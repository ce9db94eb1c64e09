"""Decides from a function's signature whether it is passed the context."""

import dis
import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from inspect import Parameter
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

MAX_DECORATOR_DEPTH = 8
_CONTEXT_NAME = re.compile(r"_*(context|ctx)")
_CONTEXT_ANNOTATION = re.compile(r"\bContext\b")
# Excludes `count`, which strings and lists also have.
_CONTEXT_MEMBERS = frozenset({"write", "write_to", "status", "conf", "input_file"})


def takes_context(function: Callable[..., Any], index: int) -> bool:
    """Whether the positional parameter at `index` is for the context."""
    parameter = _find_parameter(function, index)
    if parameter is None:
        return False
    if parameter.kind != Parameter.VAR_POSITIONAL:
        # A default such as `prefix=None` belongs to the function, and must not be replaced.
        return parameter.default is Parameter.empty or _is_context_parameter(function, parameter)
    return _declares_context(function, index, MAX_DECORATOR_DEPTH)


def add_decorator_note(error: BaseException, function: Callable[..., Any], index: int) -> None:
    """Explains `error` if `function` takes `*args` and a missing context may have caused it."""
    if isinstance(error, TypeError) and "missing 1 required positional argument" in str(error):
        parameter = _find_parameter(function, index)
        if parameter is not None and parameter.kind == Parameter.VAR_POSITIONAL:
            error.add_note(
                "If that argument is the context, a decorator hides it: "
                "apply functools.wraps to the decorator's wrapper."
            )


def _find_parameter(function: Callable[..., Any], index: int) -> Parameter | None:
    """Return the parameter of `function` that receives the positional argument at `index`."""
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError, TypeError:
        return None
    positional = [p for p in signature.parameters.values() if p.kind <= Parameter.VAR_POSITIONAL]
    if index < len(positional):
        return positional[index]
    return next((p for p in positional if p.kind == Parameter.VAR_POSITIONAL), None)


def _is_context_parameter(function: Callable[..., Any], parameter: Parameter) -> bool:
    """Return whether `parameter` is named, annotated or used as the context."""
    if _CONTEXT_NAME.fullmatch(parameter.name):
        return True
    if _CONTEXT_ANNOTATION.search(str(parameter.annotation)):
        return True
    code = _find_code(function) if parameter.default is None else None
    return code is not None and _uses_context_member(code, parameter.name)


def _find_code(function: Any) -> CodeType | None:
    """Return the code whose parameters `inspect.signature(function)` reports."""
    for _ in range(MAX_DECORATOR_DEPTH):
        function = inspect.unwrap(function)
        if isinstance(function, FunctionType | MethodType):
            return getattr(function, "__code__", None)
        function = function.func if isinstance(function, partial) else type(function).__call__
    return None


def _uses_context_member(code: CodeType, name: str) -> bool:
    """Return whether `code`, or a closure in it, reads a `Context` member of variable `name`."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    # `Context.count` returns None, so a `count` call inside an expression is some other method.
    statement_calls = {
        _get_source_start(call)
        for call, following in pairwise(instructions)
        if call.opname.startswith("CALL") and following.opname in ("POP_TOP", "RETURN_VALUE")
    }
    for load, attribute in pairwise(instructions):
        if attribute.opname == "LOAD_ATTR" and _get_loaded_variable(load) == name:
            is_increment = (
                attribute.argval == "count" and _get_source_start(attribute) in statement_calls
            )
            if is_increment or attribute.argval in _CONTEXT_MEMBERS:
                return True
    return any(
        _uses_context_member(constant, name)
        for constant in code.co_consts
        if isinstance(constant, CodeType) and name in constant.co_freevars
    )


def _get_source_start(instruction: dis.Instruction) -> object:
    positions = instruction.positions
    return positions and (positions.lineno, positions.col_offset)


def _get_loaded_variable(instruction: dis.Instruction) -> object:
    if "LOAD_FAST" not in instruction.opname and instruction.opname != "LOAD_DEREF":
        return None
    # A superinstruction has two variables, and leaves the second on top of the stack.
    return instruction.argval[-1] if isinstance(instruction.argval, tuple) else instruction.argval


def _declares_context(function: Callable[..., Any], index: int, max_depth: int) -> bool:
    """Return whether a function that `function` wraps with `*args` takes the context.

    A wrapper may add arguments, so a parameter counts only if `_is_context_parameter` accepts it.
    """
    parameter = _find_parameter(function, index)
    if parameter is None or max_depth == 0:
        return False
    if parameter.kind != Parameter.VAR_POSITIONAL:
        return _is_context_parameter(function, parameter)
    return any(
        _declares_context(wrapped, index + bound_count, max_depth - 1)
        for wrapped, bound_count in _find_wrapped(function)
        if callable(wrapped)
    )


def _find_wrapped(wrapper: object) -> Iterator[tuple[Any, int]]:
    """Yield each object that `wrapper` may call, with the number of arguments that it prepends."""
    if isinstance(wrapper, MethodType):
        yield wrapper.__func__, 1
    elif isinstance(wrapper, partial):
        yield wrapper.func, len(wrapper.args)
    elif isinstance(wrapper, FunctionType):
        for cell in wrapper.__closure__ or ():
            with suppress(ValueError):  # The variable is unbound.
                yield cell.cell_contents, 0
    else:
        for attribute in getattr(wrapper, "__dict__", {}).values():
            yield attribute, 0
