"""Applies a Python function to vectors: by a column kernel if one matches, or else row by row."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Any

import numpy as np

from tidemill_core.vectorizer.conversion import merge_parts, to_numbers, to_record, to_strings
from tidemill_core.vectorizer.decimals import Decimals, to_decimals
from tidemill_core.vectorizer.dictionary import encode_dictionary, get_dictionary
from tidemill_core.vectorizer.elementwise import apply_elementwise
from tidemill_core.vectorizer.errors import UnsupportedError
from tidemill_core.vectorizer.purity import is_pure_type
from tidemill_core.vectorizer.scope import Scope
from tidemill_core.vectorizer.times import Times, to_times
from tidemill_core.vectorizer.vectors import (
    Constant,
    Mask,
    Numbers,
    OpaqueObjects,
    Record,
    Rows,
    Strings,
    Union,
    Vector,
)

_NO_MATCH = object()
_CONVERTERS: dict[Any, Callable[[Vector], Vector | None]] = {
    Numbers: to_numbers,
    Strings: to_strings,
    Record: to_record,
    Decimals: to_decimals,
    Times: to_times,
}


@dataclass(frozen=True)
class Guarded:
    """A kernel's result that equals Python's only in the rows where `is_exact` is true."""

    vector: Vector
    is_exact: Mask


# None means that the kernel does not apply to these arguments.
type Result = Vector | Guarded | None

_kernels_by_function: dict[Any, list[Callable[..., Result]]] = {}
_signatures: dict[Callable[..., Result], inspect.Signature] = {}


def kernel[F: Callable[..., Result]](*functions: Any) -> Callable[[F], F]:
    """Register a column implementation of each of `functions`.

    The annotations select the arguments that it accepts. A `Vector` subclass accepts what converts
    to it, and any other type accepts a constant of exactly that type. A first parameter named
    `function` receives the Python function.
    """

    def register(implementation: F) -> F:
        _signatures[implementation] = inspect.signature(implementation)
        for function in functions:
            _kernels_by_function.setdefault(function, []).append(implementation)
        return implementation

    return register


def apply(scope: Scope, function: Any, /, *arguments: Vector, **keywords: Vector) -> Vector:
    """Return `function(*arguments, **keywords)` for each row. Rows that would raise fail."""
    vectors = [*arguments, *keywords.values()]

    def apply_to_rows(rows: Rows, apply_function: Callable[..., Vector]) -> list[Any]:
        selected = {name: vector.take(rows) for name, vector in keywords.items()}
        return scope.compute_on_rows(
            rows,
            lambda child: apply_function(
                child, function, *(vector.take(rows) for vector in arguments), **selected
            ),
        )

    if union := next((vector for vector in vectors if isinstance(vector, Union)), None):
        parts = [part for rows, _ in union.split_by_type() for part in apply_to_rows(rows, apply)]
        return merge_parts(parts, len(scope))
    variables = [vector for vector in vectors if not isinstance(vector, Constant)]
    for vector in variables:
        if isinstance(vector, OpaqueObjects):
            raise UnsupportedError("has too many types in one variable")
        # Such a class may override an operator, but its fields are read as in any other.
        if (
            isinstance(vector, Record)
            and not is_pure_type(vector.record_type)
            and vector is arguments[0]
            and function is not getattr
        ):
            raise UnsupportedError(f"uses an object of type {vector.record_type.__name__}")
    is_unary = len(variables) == 1
    encoded = get_dictionary(variables[0]) if is_unary else None
    result = _run_kernel(function, arguments, keywords) if variables and not encoded else None
    if result is None and is_unary and (encoded := encoded or encode_dictionary(variables[0])):
        return _apply_to_dictionary(scope, function, arguments, keywords, *encoded)
    if result is None:
        return apply_elementwise(scope, function, *arguments, **keywords)
    if isinstance(result, Vector):
        return result
    if result.is_exact.all():
        return result.vector
    exact_rows = np.flatnonzero(result.is_exact)
    parts = apply_to_rows(np.flatnonzero(~result.is_exact), apply_elementwise)
    if len(exact_rows):
        parts.insert(0, (exact_rows, result.vector.take(exact_rows)))
    return merge_parts(parts, len(scope))


def _apply_to_dictionary(
    scope: Scope,
    function: Any,
    arguments: tuple[Vector, ...],
    keywords: Mapping[str, Vector],
    dictionary: Vector,
    indices: Rows,
) -> Vector:
    """Call `function` once for each distinct value of its only variable argument."""
    inner = Scope.create_root(len(dictionary))

    def shrink(vector: Vector) -> Vector:
        return inner.make_constant(vector.value) if isinstance(vector, Constant) else dictionary

    inner_keywords = {name: shrink(vector) for name, vector in keywords.items()}
    result = apply(inner, function, *map(shrink, arguments), **inner_keywords)
    for reason, _ in inner.fallbacks.counts_by_reason.most_common(1):
        scope.fail(np.flatnonzero(inner.fallbacks.mask.take(indices)), reason)
    return result.take(indices)


def _run_kernel(
    function: Any, arguments: tuple[Vector, ...], keywords: Mapping[str, Vector]
) -> Result:
    vectors = [*arguments, *keywords.values()]
    for implementation in _kernels_by_function.get(function, ()):
        leading = (function,) if "function" in _signatures[implementation].parameters else ()
        options = _bind_parameters(implementation, len(leading) + len(arguments), tuple(keywords))
        if options is None:
            continue
        values = list(leading)
        for vector, types in zip(vectors, options[len(leading) :], strict=True):
            values.append(_convert_argument(vector, types))
            if values[-1] is _NO_MATCH:
                break
        else:
            count = len(values) - len(keywords)
            named_values = dict(zip(keywords, values[count:], strict=True))
            with np.errstate(all="ignore"):
                if (result := implementation(*values[:count], **named_values)) is not None:
                    return result
    return None


@cache
def _bind_parameters(
    implementation: Callable[..., Result], argument_count: int, keyword_names: tuple[str, ...]
) -> list[tuple[Any, ...]] | None:
    """Return the types that each argument may have, or None if the signature rejects them."""
    signature = _signatures[implementation]
    keyword_indices = {name: index for index, name in enumerate(keyword_names, argument_count)}
    try:
        bound = signature.bind(*range(argument_count), **keyword_indices)
    except TypeError:
        return None
    types_by_index = {}
    for name, value in bound.arguments.items():
        annotation = signature.parameters[name].annotation
        options = typing.get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
        indices = value.values() if isinstance(value, dict) else np.atleast_1d(value)
        for index in indices:
            types_by_index[index] = tuple(typing.get_origin(each) or each for each in options)
    return [types_by_index[index] for index in range(len(types_by_index))]


def _convert_argument(vector: Vector, types: tuple[Any, ...]) -> Any:
    for option in types:
        if option in _CONVERTERS:
            if (converted := _CONVERTERS[option](vector)) is not None:
                return converted
        elif issubclass(option, Vector):
            if isinstance(vector, option):
                return vector
        elif isinstance(vector, Constant) and option in (Any, vector.python_type):
            return vector.value
    return _NO_MATCH


def get_mask(scope: Scope, vector: Vector) -> Mask:
    """Return the truth value of each row."""
    truth = to_numbers(vector if vector.python_type is bool else apply(scope, bool, vector))
    if truth is None:
        raise UnsupportedError("has no truth value")
    return truth.array
