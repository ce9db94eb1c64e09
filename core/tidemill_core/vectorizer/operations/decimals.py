"""`Decimal` arithmetic whose results fit an int64, so that the context does not round them."""

import decimal
import functools
import operator
import re
from decimal import Decimal
from typing import Any

import numpy as np

from tidemill_core.vectorizer.decimals import (
    MAX_DIGITS,
    POWERS_OF_TEN,
    Decimals,
    parse_decimals,
    to_decimals,
)
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.aggregates import reduce_lists
from tidemill_core.vectorizer.operations.numbers import (
    COMPARISONS,
    MAX_EXACT_FLOAT,
    MAX_SAFE_INT,
    round_scaled,
)
from tidemill_core.vectorizer.vectors import HASHED_TYPES, Lists, Mask, Numbers, Rows, Strings

_RESULT_DIGITS = MAX_DIGITS + 1


def _is_context_exact() -> bool:
    """Whether the current context leaves results as they are, and gives a zero sum no sign."""
    context = decimal.getcontext()
    return (
        min(context.prec, context.Emax, -context.Emin) >= _RESULT_DIGITS
        and context.rounding != decimal.ROUND_FLOOR
        and not (context.clamp or context.traps[decimal.Inexact] or context.traps[decimal.Rounded])
    )


def _rescale(decimals: Decimals, scales: Rows) -> tuple[Rows, Mask]:
    """Return the coefficients at `scales`, which are no smaller, and the rows that fit."""
    factors = POWERS_OF_TEN.take(scales - decimals.scales)
    is_exact = abs(decimals.coefficients * factors.astype(np.float64)) < MAX_SAFE_INT
    return decimals.coefficients * factors, is_exact


def _align_scales(left: Decimals, right: Decimals) -> tuple[Rows, Rows, Rows, Mask]:
    scales = np.maximum(left.scales, right.scales)
    (first, is_first_exact), (second, is_second_exact) = (
        _rescale(left, scales),
        _rescale(right, scales),
    )
    return first, second, scales, is_first_exact & is_second_exact


@kernel(Decimal)
def parse_text(text: Strings, /) -> Result:
    return Guarded(*parse_decimals(text.series))


@kernel(Decimal)
def convert_to_decimal(decimals: Decimals, /) -> Result:
    return decimals


@kernel(operator.add, operator.sub)
def add_decimals(function: Any, left: Decimals, right: Decimals, /) -> Result:
    if not _is_context_exact():
        return None
    first, second, scales, is_exact = _align_scales(left, right)
    totals = function(first, second)
    are_both_negative = left.is_negative & (right.is_negative == (function is operator.add))
    return Guarded(Decimals(totals, scales, (totals < 0) | are_both_negative), is_exact)


@kernel(operator.mul)
def multiply_decimals(left: Decimals, right: Decimals, /) -> Result:
    if not _is_context_exact():
        return None
    scales = left.scales + right.scales
    is_exact = abs(left.coefficients * right.coefficients.astype(np.float64)) < MAX_SAFE_INT
    is_exact &= scales <= MAX_DIGITS
    products = left.coefficients * right.coefficients
    return Guarded(
        Decimals(products, scales * is_exact, left.is_negative != right.is_negative), is_exact
    )


@kernel(operator.neg, abs)
def change_sign(function: Any, decimals: Decimals, /) -> Result:
    coefficients = function(decimals.coefficients)
    return (
        Decimals(coefficients, decimals.scales, coefficients < 0) if _is_context_exact() else None
    )


@kernel(*COMPARISONS)
def compare_decimals(function: Any, left: Decimals, right: Decimals, /) -> Result:
    first, second, _, is_exact = _align_scales(left, right)
    return Guarded(Numbers(function(first, second)), is_exact)


@kernel(bool)
def is_nonzero(decimals: Decimals, /) -> Result:
    return Numbers(decimals.coefficients != 0)


@kernel(float)
def convert_to_float(decimals: Decimals, /) -> Result:
    # Both operands are exact floats, so the quotient is correctly rounded.
    magnitudes = abs(decimals.coefficients)
    quotients = magnitudes / POWERS_OF_TEN.take(decimals.scales)
    return Guarded(
        Numbers(np.where(decimals.is_negative, -quotients, quotients)),
        magnitudes <= MAX_EXACT_FLOAT,
    )


@kernel(int)
def truncate_to_int(decimals: Decimals, /) -> Result:
    magnitudes = abs(decimals.coefficients) // POWERS_OF_TEN.take(decimals.scales)
    return Numbers(magnitudes * np.sign(decimals.coefficients))


@kernel(str)
def format_decimals(decimals: Decimals, /) -> Result:
    return Strings(decimals.to_text())


@kernel(Decimal.quantize)
def quantize_decimals(decimals: Decimals, /, exp: Decimals, rounding: str | None = None) -> Result:
    rounding = decimal.getcontext().rounding if rounding is None else rounding
    scales = np.maximum(decimals.scales, exp.scales)
    coefficients, is_exact = _rescale(decimals, scales)
    divisors = POWERS_OF_TEN.take(scales - exp.scales)
    magnitudes, remainders = np.divmod(abs(coefficients), divisors)
    match rounding if _is_context_exact() else None:
        case decimal.ROUND_HALF_EVEN:
            magnitudes += 2 * remainders + (magnitudes & 1) > divisors
        case decimal.ROUND_HALF_UP:
            magnitudes += 2 * remainders >= divisors
        case decimal.ROUND_UP:
            magnitudes += remainders > 0
        case decimal.ROUND_DOWN:
            pass
        case _:
            return None
    rounded = Decimals(magnitudes * np.sign(coefficients), exp.scales, decimals.is_negative)
    return Guarded(rounded, is_exact)


@kernel(functools.reduce)
def fold_decimals(operation: Any, lists: Lists, initial: Decimals, /) -> Result:
    items = to_decimals(lists.flat_items) if lists.items.python_type is Decimal else None
    if operation is not operator.add or lists.container_type in HASHED_TYPES or items is None:
        return None
    scales = reduce_lists(np.maximum, items.scales, lists, 0)
    coefficients, _ = _rescale(items, item_scales := scales.take(lists.parents))
    magnitudes = abs(items.coefficients) * 10.0 ** (item_scales - items.scales)
    totals = reduce_lists(np.add, coefficients, lists, 0)
    are_all_negative = reduce_lists(np.logical_and, items.is_negative, lists, False)
    sums = Decimals(totals, scales, (totals < 0) | are_all_negative)
    if not isinstance(result := add_decimals(operator.add, initial, sums), Guarded):
        return None
    is_exact = (reduce_lists(np.add, magnitudes, lists, 0) < MAX_SAFE_INT) & (lists.lengths > 0)
    return Guarded(result.vector, result.is_exact & is_exact)


@kernel(sum)
def sum_decimals(lists: Lists, /, start: Decimals | None = None) -> Result:
    zeros = np.zeros(len(lists), np.int64)
    return fold_decimals(operator.add, lists, start or Decimals(zeros, zeros, zeros < 0))


@kernel(format)
def format_fixed_point(numbers: Numbers, spec: str, /) -> Result:
    if numbers.python_type is not float or not re.fullmatch(r"\.[0-6]f", spec):
        return None
    scale = int(spec[1])
    rounded, is_exact = round_scaled(numbers, scale)
    coefficients = np.where(is_exact, rounded, 0).astype(np.int64)
    decimals = Decimals(coefficients, np.full(len(numbers), scale), np.signbit(numbers.array))
    return Guarded(Strings(decimals.to_text()), is_exact)
