"""Per-record steps that reject the missing and textual values that a built-in reducer cannot merge.

The reducer would find one only beside another value, perhaps in a later batch. It could not name or
skip its record then, and the value would already be in the stream's state.
"""

from collections.abc import Callable
from typing import Any

from tidemill_core.errors import ContractError
from tidemill_core.operators import aggregates
from tidemill_core.runtime.interfaces import Operator
from tidemill_core.runtime.task_context import format_short_repr

_NON_NUMERIC_TYPES = (type(None), str, bytes)

type ValueCheck = Callable[[Any], Any]


class UnmergeableValueError(ContractError):
    def __init__(self, value: object, operation: str) -> None:
        advice = (
            "Remove such records with filter() before window(), or give them a default."
            if value is None
            else "Convert text with int or float."
        )
        super().__init__(
            f"The reducer cannot {operation} the value {format_short_repr(value)}. {advice}"
        )


def check_summand(value: Any) -> Any:
    if isinstance(value, tuple):
        for field in value:
            if isinstance(field, _NON_NUMERIC_TYPES):
                raise UnmergeableValueError(field, "add")
    elif isinstance(value, _NON_NUMERIC_TYPES):
        raise UnmergeableValueError(value, "add")
    return value


def check_comparable(value: Any) -> Any:
    if value is None:
        raise UnmergeableValueError(value, "compare")
    return value


def _make_field_check(check: ValueCheck, index: int) -> ValueCheck:
    def check_field(value: Any) -> Any:
        # The reducer itself rejects a value of another shape at once.
        if isinstance(value, tuple) and index < len(value):
            check(value[index])
        return value

    return check_field


def list_value_checks(reducer: Operator) -> list[ValueCheck]:
    """Return functions that return a value unchanged, or raise if `reducer` cannot merge it."""
    match reducer:
        case aggregates.Sum() | aggregates.Mean():
            return [check_summand]
        case aggregates.Min(key=None) | aggregates.Max(key=None) | aggregates.Top(key=None):
            return [check_comparable]
        case aggregates.Fieldwise(fields):
            return [
                _make_field_check(check, index)
                for index, field in enumerate(fields)
                for check in list_value_checks(field)
            ]
    return []
