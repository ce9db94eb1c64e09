"""The per-record steps that validate a timestamp. They are fused and vectorized with the user's."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from numbers import Real
from typing import Any

from tidemill_core.errors import ContractError
from tidemill_core.runtime.interfaces import UdfStep
from tidemill_core.runtime.task_context import format_short_repr

# The year 5138 as seconds, and 1973 as milliseconds.
MAX_SECONDS = 100_000_000_000
# Placeholders such as 9999-12-31 would move the watermark past all real records.
MIN_YEAR, MAX_YEAR = 1000, 5000


class TimestampError(ContractError):
    def __init__(self, timestamp: object) -> None:
        super().__init__(
            f"timestamp= returned {format_short_repr(timestamp)}, {_describe_problem(timestamp)}"
        )


def _describe_problem(timestamp: Any) -> str:
    expected = "but it must return seconds since 1970 or a datetime."
    if isinstance(timestamp, str | bytes):
        return f"{expected} Parse the text with datetime.fromisoformat or float."
    is_time = isinstance(timestamp, Real | datetime) and not isinstance(timestamp, bool)
    if timestamp is None or (is_time and timestamp != timestamp):
        return f"{expected} Remove the records that have no time with filter(), before window()."
    if isinstance(timestamp, datetime):
        return (
            f"which is not within the years {MIN_YEAR} to {MAX_YEAR}. Remove such records with "
            "filter(), before window()."
        )
    if isinstance(timestamp, date):
        return f"{expected} Convert the date with datetime.combine(day, time())."
    if not is_time:
        return f"{expected} Convert a value of type {type(timestamp).__name__} to one of those."
    for unit, divisor in (("milliseconds", 10**3), ("microseconds", 10**6), ("nanoseconds", 10**9)):
        if abs(timestamp) < MAX_SECONDS * divisor:
            return f"{expected} This looks like {unit}: divide it by {divisor:_}."
    return f"{expected} This number is out of range."


def check_timestamp(timestamp: Any, pair: tuple[Any, Any]) -> tuple[tuple[Any, Any], Any]:
    """Return `pair` with the key `(key, timestamp)`, or raise TimestampError."""
    key, value = pair
    # Each operation has a fixed cost for a batch, so plain numbers take the fewest.
    if isinstance(timestamp, float):
        is_valid = abs(timestamp) < MAX_SECONDS
    elif isinstance(timestamp, int):
        is_valid = not isinstance(timestamp, bool) and abs(timestamp) < MAX_SECONDS
    elif isinstance(timestamp, datetime):
        is_valid = MIN_YEAR <= timestamp.year <= MAX_YEAR
    else:
        is_valid = isinstance(timestamp, Real) and abs(float(timestamp)) < MAX_SECONDS
    if is_valid:
        return (key, timestamp), value
    raise TimestampError(timestamp)


def keep_original(value: Any) -> tuple[Any, Any]:
    """Pair `value` with itself, so that a late record can be written as it entered the window."""
    return value, value


def apply_beside_original(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return `function` for the values of `keep_original`."""

    def map_value(values: tuple[Any, Any]) -> tuple[Any, Any]:
        return function(values[0]), values[1]

    map_value.__name__ = getattr(function, "__name__", type(function).__name__)
    vars(map_value)["wrapped_function"] = function
    return map_value


def iter_user_steps(steps: Sequence[UdfStep]) -> Iterator[UdfStep]:
    """Yield `steps` as the user wrote them, without the functions that `window` has added."""
    for index, (kind, step_function) in enumerate(steps):
        function = getattr(step_function, "wrapped_function", step_function)
        if steps[index + 1 :] and steps[index + 1][1] is check_timestamp:
            yield "timestamp", function
        elif not str(getattr(function, "__module__", "")).startswith(f"{__package__}."):
            yield kind, function
