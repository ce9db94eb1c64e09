"""Calls a pure Python function for each row: the fallback where no column kernel applies."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from tidemill_core.runtime.frame_annotations import FrameAnnotation, Variables
from tidemill_core.runtime.task_context import escape_surrogates, format_short_repr
from tidemill_core.vectorizer.conversion import from_objects
from tidemill_core.vectorizer.errors import BatchTooLargeError, UnsupportedError
from tidemill_core.vectorizer.purity import is_pure_type
from tidemill_core.vectorizer.scope import Scope
from tidemill_core.vectorizer.vectors import (
    MAX_ROWS,
    Constant,
    Lists,
    Objects,
    Strings,
    Vector,
    check_size,
)
from tidemill_proto.stacks_pb2 import TaskStack

# The size of the results is checked after each chunk of rows. Chunks grow to this.
MAX_CHUNK_ROWS = 8192
SIZE_SAMPLE_ROWS = 8
# How many times larger a row is as an object than in a column.
OBJECT_SIZE_FACTOR = 4
MAX_MEMOIZED_RESULTS = 32_768
MAX_MEMOIZED_TEXT_BYTES = 256


def apply_elementwise(
    scope: Scope, function: Any, /, *arguments: Vector, **keywords: Vector
) -> Vector:
    vectors = [*arguments, *keywords.values()]
    for vector in vectors:
        is_callback = isinstance(vector, Constant) and callable(vector.value)
        if vector.python_type and not is_pure_type(vector.python_type) and not is_callback:
            raise UnsupportedError(f"uses an object of type {vector.python_type.__name__}")
    if not all(isinstance(vector, Constant) for vector in vectors):
        check_size(row_count=len(scope) * OBJECT_SIZE_FACTOR)
    columns: list[Any] = [
        repeat(v.value) if isinstance(v, Constant) else v.to_objects() for v in vectors
    ]
    if _is_slow_parser(function) and all(map(_is_short_text, vectors)):
        function = _get_memoized(function)
    call = _bind_keywords(function, keywords, columns[len(arguments) :]) if keywords else function
    if keywords and isinstance(call, partial):
        columns = columns[: len(arguments)]
    row_count = max((len(column) for column in columns if isinstance(column, Sequence)), default=1)
    results, failed_rows, error_name = _call_for_each_row(call, columns, row_count)
    if len(failed_rows) == row_count:
        raise UnsupportedError(f"raises {error_name}")
    is_nan = type(results[0]) is float and math.isnan(results[0])
    if row_count == 1 and not is_nan and not isinstance(results[0], Iterator):
        return scope.make_constant(results[0])
    vector = _convert_results(results)
    if vector.python_type in (float, None):
        # Equal rows share a result, and a shared NaN would compare equal inside a container.
        for rows, part in vector.split_by_type():
            if isinstance(part, Objects) and part.python_type is float:
                failed_rows, error_name = [*failed_rows, *rows], error_name or "or returns NaN"
    if row_count < len(scope):
        vector, failed_rows = (
            vector.take(np.zeros(len(scope), np.int64)),
            scope.all_rows.tolist() * bool(failed_rows),
        )
    if failed_rows:
        scope.fail(np.array(failed_rows), f"raises {error_name}")
    return vector


def _is_slow_parser(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_strptime = getattr(function, "__name__", None) == "strptime"
    return is_strptime or module in ("urllib.parse", "ipaddress")


def _is_short_text(vector: Vector) -> bool:
    if isinstance(vector, Strings):
        return bool(vector.byte_lengths.max() <= MAX_MEMOIZED_TEXT_BYTES)
    return isinstance(vector, Constant) and vector.python_type is str


@lru_cache(maxsize=8)
def _get_memoized(function: Any) -> Any:
    """Return `function` with a cache, since values repeat between batches too."""
    return lru_cache(maxsize=MAX_MEMOIZED_RESULTS)(function)


def _bind_keywords(
    function: Any, keywords: dict[str, Vector], columns: list[Any]
) -> Callable[..., Any]:
    if all(isinstance(column, repeat) for column in columns):
        return partial(function, **dict(zip(keywords, map(next, columns), strict=True)))
    count = len(keywords)
    return lambda *row: function(*row[:-count], **dict(zip(keywords, row[-count:], strict=True)))


def _describe_current_row(variables: Variables) -> TaskStack:
    row = len(variables["results"])
    arguments = [column[row] for column in variables["columns"] if isinstance(column, Sequence)]
    return TaskStack(argument=escape_surrogates(", ".join(map(format_short_repr, arguments))))


@FrameAnnotation(describe_input=_describe_current_row)
def _call_for_each_row(
    function: Callable[..., Any], columns: list[Any], row_count: int
) -> tuple[list[Any], list[int], str]:
    """Return the results, the rows that raised, and the name of an exception that one raised.

    A row that raised has another row's result.
    """
    calls = map(function, *columns, strict=False) if columns else map(_call, repeat(function))
    results: list[Any] = []
    failed_rows = []
    error_name = ""
    byte_count = 0
    while (start := len(results)) < row_count:
        try:
            results.extend(islice(calls, min(4 * start + 1, MAX_CHUNK_ROWS, row_count - start)))
            if len(results) == start:
                raise StopIteration  # `map` ends when the function raises this.
        except Exception as error:
            error_name = type(error).__name__
            failed_rows.append(len(results))
            results.append(None)
        sample = results[start : start + SIZE_SAMPLE_ROWS]
        byte_count += sum(map(sys.getsizeof, sample)) * (len(results) - start) // len(sample)
        check_size(byte_count=byte_count)
    if 0 < len(failed_rows) < row_count:
        substitute = results[min(set(range(len(failed_rows) + 1)).difference(failed_rows))]
        if isinstance(substitute, Iterator):
            substitute = iter(())
        for row in failed_rows:
            results[row] = substitute
    return results, failed_rows, error_name


def _call(function: Callable[[], Any]) -> Any:
    return function()


def _convert_results(results: list[Any]) -> Vector:
    if not isinstance(results[0], Iterator):
        return from_objects(results)
    # An iterator is consumed here, because rows are copied and it could be read only once.
    lists, item_count = [], 0
    for iterator in results:
        try:
            lists.append(items := list(islice(iterator, MAX_ROWS // OBJECT_SIZE_FACTOR + 1)))
        except Exception as error:
            raise UnsupportedError(f"raises {type(error).__name__}") from None
        item_count += len(items)
        if item_count * OBJECT_SIZE_FACTOR > MAX_ROWS:
            raise BatchTooLargeError
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return Lists.from_lengths(Iterator, from_objects([*chain.from_iterable(lists)]), lengths)
