"""Parsing, fields and arithmetic of `datetime`, `date` and `timedelta`."""

import calendar
import operator
import re
import time
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from typing import Any

import numpy as np

from tidemill_core.vectorizer import time_text
from tidemill_core.vectorizer.conversion import merge_parts, select_rows
from tidemill_core.vectorizer.dictionary import encode_dictionary
from tidemill_core.vectorizer.dispatch import Guarded, Result, kernel
from tidemill_core.vectorizer.operations.numbers import COMPARISONS, MAX_EXACT_FLOAT
from tidemill_core.vectorizer.times import (
    DAY,
    EPOCH,
    HOUR,
    MAX_DURATION,
    MINUTE,
    SECOND,
    Times,
    get_fixed_offset,
)
from tidemill_core.vectorizer.vectors import Constant, Numbers, Objects, Strings

# About the year 5000, in seconds.
MAX_TIMESTAMP = 10**11

_DATE_FIELDS = ("year", "month", "day")
# Each field's unit, and the unit of the next larger field.
_UNITS_BY_CLOCK_FIELD = {
    "hour": (HOUR, DAY),
    "minute": (MINUTE, HOUR),
    "second": (SECOND, MINUTE),
    "microsecond": (1, SECOND),
}
_UNITS_BY_KEYWORD = {
    "days": DAY,
    "hours": HOUR,
    "minutes": MINUTE,
    "seconds": SECOND,
    "milliseconds": SECOND // 1000,
}
# The `strftime` directives that do not depend on a smaller unit.
_DIRECTIVES_BY_UNIT = {DAY: "YymdbBaAjUWVGuwFzZ%", HOUR: "HIp", MINUTE: "MR", SECOND: "ST"}


def _parse(text: Strings, pattern: re.Pattern[bytes] | None) -> Result:
    if pattern is None or not (parts := time_text.parse_times(text, pattern)):
        return None
    is_exact = np.zeros(len(text), bool)
    for rows, _ in parts:
        is_exact[rows] = True
    return Guarded(merge_parts(parts, len(text)), is_exact)


@kernel(datetime.fromisoformat)
def parse_iso_format(text: Strings, /) -> Result:
    return _parse(text, time_text.ISO_PATTERN)


@kernel(datetime.strptime)
def parse_with_format(text: Strings, time_format: str, /) -> Result:
    if "%b" in time_format and calendar.month_abbr[1:] != time_text.MONTH_NAMES:
        return None
    return _parse(text, time_text.translate_format(time_format))


def _is_local_zone_utc() -> bool:
    return time.tzname == ("UTC", "UTC") and time.timezone == 0


@kernel(datetime.fromtimestamp)
def convert_from_timestamp(seconds: Numbers, /, tz: timezone | None = None) -> Result:
    offset = get_fixed_offset(tz) if tz else 0 if _is_local_zone_utc() else None
    if offset is None:
        return None
    is_exact = (seconds.array >= 0) & (seconds.array < MAX_TIMESTAMP)
    fractions, whole_seconds = np.modf(np.where(is_exact, seconds.array, 0.0))
    microseconds = whole_seconds.astype(np.int64) * SECOND + offset
    microseconds += np.rint(fractions * SECOND).astype(np.int64)
    offsets = np.full(len(seconds), offset) if tz else None
    return Guarded(Times(datetime, microseconds, offsets), is_exact)


@kernel(timedelta)
def create_durations(**counts_by_unit: Numbers) -> Result:
    (name, counts), *others = counts_by_unit.items()
    if others or name not in _UNITS_BY_KEYWORD or counts.python_type is not int:
        return None
    unit = _UNITS_BY_KEYWORD[name]
    is_exact = abs(counts.array * float(unit)) < MAX_DURATION / 2
    return Guarded(Times(timedelta, counts.array * unit), is_exact)


@kernel(datetime.timestamp, timedelta.total_seconds)
def convert_to_seconds(function: Any, times: Times, /) -> Result:
    if times.time_type is not function.__objclass__:
        return None
    is_exact = abs(times.instants) <= MAX_EXACT_FLOAT
    if times.schema != (datetime, False):
        return Guarded(Numbers(times.instants / SECOND), is_exact)
    # Python rounds a naive time in two steps.
    seconds, fractions = np.divmod(times.microseconds, SECOND)
    return (
        Guarded(Numbers(seconds + fractions / SECOND), is_exact) if _is_local_zone_utc() else None
    )


@kernel(*COMPARISONS)
def compare_times(function: Any, left: Times, right: Times, /) -> Result:
    return Numbers(function(left.instants, right.instants)) if left.schema == right.schema else None


@kernel(min, max)
def select_extreme_time(function: Any, left: Times, right: Times, /) -> Result:
    is_right = compare_times(operator.lt if function is min else operator.gt, right, left)
    return select_rows(is_right.array, right, left) if isinstance(is_right, Numbers) else None


@kernel(operator.add, operator.sub)
def add_times(function: Any, left: Times, right: Times, /) -> Result:
    if right.time_type is timedelta:
        result = replace(left, microseconds=function(left.microseconds, right.microseconds))
        is_whole = right.microseconds % DAY == 0 if left.time_type is date else True
        return Guarded(result, result.is_in_range & is_whole)
    if function is operator.sub and left.schema == right.schema:
        return Times(timedelta, left.instants - right.instants)
    return None


@kernel(operator.floordiv, operator.truediv)
def divide_durations(function: Any, left: Times, right: Times, /) -> Result:
    if not left.time_type is right.time_type is timedelta:
        return None
    dividends, divisors = left.microseconds, right.microseconds
    is_exact = (divisors != 0) & (np.maximum(abs(dividends), abs(divisors)) <= MAX_EXACT_FLOAT)
    return Guarded(Numbers(function(dividends, divisors)), is_exact)


@kernel(bool)
def is_nonzero(times: Times, /) -> Result:
    if times.time_type is timedelta:
        return Numbers(times.microseconds != 0)
    return Constant(True, len(times))


@kernel(getattr)
def get_time_field(times: Times, name: str, /) -> Result:
    if times.time_type is timedelta:
        days, remainders = np.divmod(times.microseconds, DAY)
        fields = {"days": days, "seconds": remainders // SECOND}
        return Numbers(fields[name]) if name in fields else None
    if name in _DATE_FIELDS:
        return Numbers(time_text.get_date_fields(times)[_DATE_FIELDS.index(name)])
    if times.time_type is datetime and name in _UNITS_BY_CLOCK_FIELD:
        unit, larger_unit = _UNITS_BY_CLOCK_FIELD[name]
        return Numbers(times.microseconds % larger_unit // unit)
    return None


@kernel(date.weekday, date.isoweekday)
def get_weekday(function: Any, times: Times, /) -> Result:
    weekdays = (times.microseconds // DAY + EPOCH.weekday()) % 7 + (function is date.isoweekday)
    return None if times.time_type is timedelta else Numbers(weekdays)


@kernel(datetime.date)
def get_date(times: Times, /) -> Result:
    return Times(date, times.truncate(DAY).microseconds) if times.time_type is datetime else None


@kernel(datetime.replace)
def replace_fields(times: Times, /, **fields: Numbers | timezone | None) -> Result:
    if times.time_type is not datetime:
        return None
    is_exact = np.ones(len(times), bool)
    for name, value in fields.items():
        if name == "tzinfo" and value is None:
            times = Times(datetime, times.microseconds)
        elif name == "tzinfo" and (offset := get_fixed_offset(value)) is not None:
            times = Times(datetime, times.microseconds, np.full(len(times), offset))
        elif name in _UNITS_BY_CLOCK_FIELD and getattr(value, "python_type", None) is int:
            unit, larger_unit = _UNITS_BY_CLOCK_FIELD[name]
            numbers = value.array  # type: ignore[union-attr]
            is_exact &= (numbers >= 0) & (numbers < larger_unit // unit)
            change = (numbers - times.microseconds % larger_unit // unit) * unit
            times = replace(times, microseconds=times.microseconds + change)
        else:
            return None
    return Guarded(times, is_exact)


@kernel(datetime.astimezone)
def convert_zone(times: Times, /, tz: timezone) -> Result:
    if times.utc_offsets is None or (offset := get_fixed_offset(tz)) is None:
        return None
    result = Times(datetime, times.instants + offset, np.full(len(times), offset))
    return Guarded(result, result.is_in_range & Times(datetime, times.instants).is_in_range)


@kernel(datetime.isoformat, str)
def format_datetimes(function: Any, times: Times, /) -> Result:
    if times.time_type is not datetime:
        return None
    return Strings(time_text.format_iso(times, " " if function is str else "T"))


@kernel(date.strftime, format)
def format_with_directives(times: Times, spec: str, /) -> Result:
    """Format each distinct time once, after dropping the units that `spec` does not show."""
    directives = set(re.findall("%(.?)", spec))
    if times.time_type is timedelta or not (spec and spec.isascii() and spec.isprintable()):
        return None
    for unit, supported in _DIRECTIVES_BY_UNIT.items():
        if not (directives := directives.difference(supported)):
            if encoded := encode_dictionary(times.truncate(unit)):
                return Objects(
                    [each.strftime(spec) for each in encoded[0].to_objects()], encoded[1]
                )
            break
    return None
