"""Arithmetic, comparisons and conversions of numbers. NumPy follows IEEE 754, as Python does."""

import bisect
import math
import operator
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.vectorizer.conversion import select_rows
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.vectors import Mask, Numbers, Record, Strings

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
# Every int up to this magnitude is a float, and every result below the next fits in an int64.
MAX_EXACT_FLOAT = 2**53
MAX_SAFE_INT = 2.0**62


def promote_bools(numbers: Numbers) -> NDArray[Any]:
    return numbers.array.astype(np.int64) if numbers.python_type is bool else numbers.array


def _is_exact_float(numbers: Numbers) -> Mask:
    if numbers.python_type is not int:
        return np.ones(len(numbers), bool)
    return (numbers.array <= MAX_EXACT_FLOAT) & (numbers.array >= -MAX_EXACT_FLOAT)


@kernel(operator.add, operator.sub, operator.mul)
def compute_arithmetic(function: Any, left: Numbers, right: Numbers, /) -> Result:
    first, second = promote_bools(left), promote_bools(right)
    result = function(first, second)
    if result.dtype.kind == "f":
        return Guarded(Numbers(result), ~np.isnan(result))
    return Guarded(Numbers(result), abs(function(first.astype(np.float64), second)) < MAX_SAFE_INT)


@kernel(operator.truediv)
def divide(left: Numbers, right: Numbers, /) -> Result:
    result = promote_bools(left) / promote_bools(right)
    is_exact = (right.array != 0) & ~np.isnan(result)
    return Guarded(Numbers(result), is_exact & _is_exact_float(left) & _is_exact_float(right))


@kernel(operator.floordiv, operator.mod)
def divide_with_floor(function: Any, left: Numbers, right: Numbers, /) -> Guarded:
    first, second = promote_bools(left), promote_bools(right)
    result = function(first, second)
    is_exact = (second != 0) & (first != -(2**63)) & np.isfinite(first) & np.isfinite(second)
    return Guarded(Numbers(result), is_exact & np.isfinite(result))


@kernel(divmod)
def divide_with_remainder(left: Numbers, right: Numbers, /) -> Result:
    quotients, remainders = (
        divide_with_floor(f, left, right) for f in (operator.floordiv, operator.mod)
    )
    fields = quotients.vector, remainders.vector
    return Guarded(Record(tuple, fields), quotients.is_exact & remainders.is_exact)


@kernel(operator.pow, pow)
def square(base: Numbers, exponent: int, /) -> Result:
    if exponent != 2 or base.python_type is float:
        return None
    return compute_arithmetic(operator.mul, base, base)


@kernel(operator.pow, pow)
def raise_to_power(base: Numbers, exponent: Numbers, /) -> Result:
    if float not in (base.python_type, exponent.python_type):
        return None
    # This calls C's pow, as Python does. `np.power` has SIMD code that may round differently.
    result = np.float_power(base.array, exponent.array)
    return Guarded(Numbers(result), np.isfinite(result))


@kernel(operator.and_, operator.or_, operator.xor)
def compute_bitwise(function: Any, left: Numbers, right: Numbers, /) -> Result:
    if float in (left.python_type, right.python_type):
        return None
    return Numbers(function(left.array, right.array))


@kernel(operator.neg, abs)
def compute_unary(function: Any, numbers: Numbers, /) -> Result:
    array = promote_bools(numbers)
    return Guarded(Numbers(function(array)), array != -(2**63))


@kernel(*COMPARISONS)
def compare_numbers(function: Any, left: Numbers, right: Numbers, /) -> Result:
    result = Numbers(function(left.array, right.array))
    if left.python_type is right.python_type:
        return result
    return Guarded(result, _is_exact_float(left) & _is_exact_float(right))


@kernel(min, max)
def select_extreme(function: Any, left: Numbers, right: Numbers, /) -> Result:
    is_right = right.array < left.array if function is min else right.array > left.array
    if left.python_type is right.python_type:
        return Numbers(np.where(is_right, right.array, left.array))
    is_exact = _is_exact_float(left) & _is_exact_float(right)
    return Guarded(select_rows(is_right, right, left), is_exact)


@kernel(bisect.bisect_left, bisect.bisect_right)
def bisect_constants(function: Any, bounds: list[Any] | tuple[Any, ...], x: Numbers, /) -> Result:
    if len(bounds) > len(x) or not all(
        type(bound) in (int, float) and abs(bound) <= MAX_EXACT_FLOAT for bound in bounds
    ):
        return None
    if (np.diff(array := np.array(bounds, np.float64)) < 0).any():
        return None
    side: Any = "left" if function is bisect.bisect_left else "right"
    return Guarded(Numbers(array.searchsorted(x.array, side)), _is_exact_float(x))


@kernel(bool)
def convert_to_bool(numbers: Numbers, /) -> Result:
    return Numbers(numbers.array != 0)


@kernel(float)
def convert_to_float(numbers: Numbers, /) -> Result:
    return Numbers(numbers.array.astype(np.float64))


_ROUNDING_BY_FUNCTION: dict[Any, Any] = {
    int: np.trunc,
    math.trunc: np.trunc,
    math.floor: np.floor,
    math.ceil: np.ceil,
    round: np.rint,
}


@kernel(*_ROUNDING_BY_FUNCTION)
def convert_to_int(function: Any, numbers: Numbers, /) -> Result:
    if numbers.python_type is not float:
        return Numbers(promote_bools(numbers))
    rounded = _ROUNDING_BY_FUNCTION[function](numbers.array)
    return Guarded(Numbers(rounded.astype(np.int64)), abs(rounded) < MAX_SAFE_INT)


def round_scaled(numbers: Numbers, digit_count: int) -> tuple[NDArray[Any], Mask]:
    """Return `numbers` rounded in units of `10 ** -digit_count`, and the rows that are exact."""
    scaled = numbers.array * 10.0**digit_count
    rounded = np.rint(scaled)
    # Python rounds the exact decimal value. Scaling can change only results near a tie.
    return rounded, (abs(scaled) < 2.0**40) & (abs(scaled - rounded) < 0.499)


@kernel(round)
def round_to_digits(numbers: Numbers, /, ndigits: int) -> Result:
    if numbers.python_type is not float or not 0 <= ndigits <= 15:
        return None
    rounded, is_exact = round_scaled(numbers, ndigits)
    return Guarded(Numbers(rounded / 10.0**ndigits), is_exact)


@kernel(math.sqrt)
def compute_square_root(numbers: Numbers, /) -> Result:
    return Guarded(Numbers(np.sqrt(numbers.array.astype(np.float64))), numbers.array >= 0)


@kernel(math.radians, math.degrees)
def convert_angles(function: Any, angles: Numbers, /) -> Result:
    return Numbers(angles.array * function(1))


_POLARS_METHOD_BY_FUNCTION: dict[Any, Any] = {
    math.sin: pl.Series.sin,
    math.cos: pl.Series.cos,
    math.tan: pl.Series.tan,
    math.asin: pl.Series.arcsin,
    math.acos: pl.Series.arccos,
    math.atan: pl.Series.arctan,
    math.exp: pl.Series.exp,
    math.log: pl.Series.log,
}


@cache
def _has_same_rounding(function: Any) -> bool:
    """Polars calls the C library, as Python does, but a build of either could have its own."""
    sample = pl.Series(np.linspace(0.001, 1, 4000))
    return bool(_POLARS_METHOD_BY_FUNCTION[function](sample).to_list() == [*map(function, sample)])


@kernel(*_POLARS_METHOD_BY_FUNCTION)
def compute_transcendental(function: Any, numbers: Numbers, /) -> Result:
    if not _has_same_rounding(function):
        return None
    series = pl.Series(numbers.array.astype(np.float64))
    result = _POLARS_METHOD_BY_FUNCTION[function](series).to_numpy()
    return Guarded(Numbers(result), np.isfinite(result))


@kernel(math.isnan, math.isinf, math.isfinite)
def classify_numbers(function: Any, numbers: Numbers, /) -> Result:
    return Numbers(getattr(np, function.__name__)(numbers.array))


@kernel(str, repr)
def format_integers(numbers: Numbers, /) -> Result:
    if numbers.python_type is not int:
        return None
    return Strings(pl.Series(numbers.array).cast(pl.String))


@kernel(format)
def format_integers_with_spec(numbers: Numbers, spec: str, /) -> Result:
    return format_integers(numbers) if spec in ("", "d") else None


@kernel(int, float)
def parse_numbers(function: Any, text: Strings, /) -> Result:
    # Polars parses a subset of the number formats that Python does, and gives null for the others.
    parsed = text.series.cast(pl.Int64 if function is int else pl.Float64, strict=False)
    is_exact = text.byte_lengths < 100
    if parsed.has_nulls():
        is_exact &= parsed.is_not_null().to_numpy()
        parsed = parsed.fill_null(0)
    array = parsed.to_numpy()
    return Guarded(Numbers(array), is_exact & np.isfinite(array))
