"""Parses and formats timestamps, one byte position of all rows at a time."""

import re
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.columnar.string_views import flatten_bytes
from tidemill_core.vectorizer.conversion import Part
from tidemill_core.vectorizer.times import DAY, EPOCH, HOUR, MINUTE, SECOND, Times
from tidemill_core.vectorizer.vectors import Mask, Rows, Strings

# Each layout, such as a width of the fraction, takes a pass. Python parses the rows of others.
MAX_LAYOUTS = 6
MONTH_NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]

_ZONE = r"(?:(?P<utc>Z)|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d))"
_SYNTAX_BY_DIRECTIVE = {
    "%Y": r"(?P<year>\d{4})",
    "%m": r"(?P<month>\d\d)",
    "%b": r"(?P<month_name>[A-Z][a-z]{2})",
    "%d": r"(?P<day>\d\d)",
    "%H": r"(?P<hour>\d\d)",
    "%M": r"(?P<minute>\d\d)",
    "%S": r"(?P<second>\d\d)",
    "%f": r"(?P<fraction>\d{1,6})",
    "%z": rf"{_ZONE}\Z",
}
# The forms of `fromisoformat` that are in use: extended or basic, with an optional time and zone.
ISO_PATTERN = re.compile(
    r"(?P<year>\d{4})(-?)(?P<month>\d\d)\2(?P<day>\d\d)(?:[T ](?P<hour>\d\d)(:?)(?P<minute>\d\d)"
    rf"(?:\6(?P<second>\d\d)(?:[.,](?P<fraction>\d{{1,6}}))?)?{_ZONE}?)?".encode()
)


@lru_cache(maxsize=64)
def translate_format(time_format: str) -> re.Pattern[bytes] | None:
    """Return the pattern of a `strptime` format that has a whole date, or None."""
    tokens = re.findall(r"%.?|[^%]", time_format, re.DOTALL)
    directives = [token for token in tokens if token.startswith("%")]
    date_directives = sorted(d for d in directives if d in ("%Y", "%m", "%b", "%d"))
    if (
        not time_format.isascii()
        or not _SYNTAX_BY_DIRECTIVE.keys() >= set(directives)
        or len(set(directives)) < len(directives)
        or date_directives not in (["%Y", "%d", "%m"], ["%Y", "%b", "%d"])
        # A digit after the fraction could be read as a part of it.
        or re.search(r"%f(\d|%[^z])", time_format)
    ):
        return None
    syntax = "".join(_SYNTAX_BY_DIRECTIVE.get(token, re.escape(token)) for token in tokens)
    return re.compile(syntax.encode())


def parse_times(text: Strings, pattern: re.Pattern[bytes]) -> list[Part]:
    """Return the datetimes of the rows that are valid, and laid out as another that matches."""
    parts: list[Part] = []
    remaining_rows = np.arange(len(text))
    for _ in range(MAX_LAYOUTS):
        if not len(remaining_rows):
            break
        sample_row = int(remaining_rows[len(remaining_rows) // 2])
        sample = text.series[sample_row].encode()
        is_remaining = remaining_rows != sample_row
        if layout := pattern.fullmatch(sample):
            indices = np.flatnonzero(text.byte_lengths.take(remaining_rows) == len(sample))
            rows = remaining_rows.take(indices)
            series = text.series if len(rows) == len(text) else text.series.gather(rows)
            columns = flatten_bytes(series.cast(pl.Binary)).reshape(len(rows), -1).T.copy()
            times, is_valid = _FieldReader(layout, columns).read_times()
            valid = np.flatnonzero(is_valid)
            parts.append((rows.take(valid), times.take(valid)))
            is_remaining[indices.take(valid)] = False
        remaining_rows = remaining_rows[is_remaining]
    return [part for part in parts if len(part[0])]


@cache
def _get_month_starts() -> Rows:
    """Return the days from `EPOCH` to each month, indexed by `12 * year + month - 1`."""
    months = np.arange(12 * 10_000 + 1) - 12 * EPOCH.year
    return months.view("M8[M]").astype("M8[D]").view(np.int64)


class _FieldReader:
    """Reads fields at the offsets of `layout`. `columns[i]` has byte i of each row."""

    def __init__(self, layout: re.Match[bytes], columns: Any) -> None:
        self._layout = layout
        self._columns = columns
        self._fields = {name for name, text in layout.groupdict().items() if text}
        self._is_valid: Mask = np.ones(columns.shape[1], bool)
        literal_offsets = set(range(len(columns)))
        for name in self._fields - {"utc"}:
            literal_offsets.difference_update(range(*layout.span(name)))
        for offset in literal_offsets:
            self._is_valid &= columns[offset] == layout.string[offset]

    def read_times(self) -> tuple[Times, Mask]:
        year, day = self._read_number("year", 1, 9999), self._read_number("day", 1, 31)
        months = 12 * year + self._read_month() - 1
        month_starts = _get_month_starts()
        days = month_starts.take(months, mode="clip") + day - 1
        self._is_valid &= days < month_starts.take(months + 1, mode="clip")
        microseconds = days * DAY + self._read_clock("hour", "minute")
        microseconds += self._read_number("second", 0, 59) * np.int64(SECOND)
        if "fraction" in self._fields:
            scale = 10 ** (6 - len(self._layout["fraction"]))
            microseconds += self._read_number("fraction", 0, SECOND) * scale
        return Times(datetime, microseconds, self._read_offsets()), self._is_valid

    def _read_number(self, name: str, minimum: int, maximum: int) -> Any:
        number = np.zeros(len(self._is_valid), np.int32)
        for column in (
            self._columns[slice(*self._layout.span(name))] if name in self._fields else ()
        ):
            digits = column - np.uint8(ord("0"))
            self._is_valid &= digits < 10
            number *= 10
            number += digits
        self._is_valid &= (number >= minimum) & (number <= maximum)
        return number

    def _read_month(self) -> Any:
        if "month" in self._fields:
            return self._read_number("month", 1, 12)
        first, second, third = self._columns[slice(*self._layout.span("month_name"))]
        month = np.zeros(len(first), np.int32)
        for number, name in enumerate(map(str.encode, MONTH_NAMES), 1):
            month[(first == name[0]) & (second == name[1]) & (third == name[2])] = number
        self._is_valid &= month > 0
        return month

    def _read_clock(self, hour: str, minute: str) -> Any:
        minutes = 60 * self._read_number(hour, 0, 23) + self._read_number(minute, 0, 59)
        return minutes * np.int64(MINUTE)

    def _read_offsets(self) -> Any:
        if "sign" not in self._fields:
            return np.zeros(len(self._is_valid), np.int64) if "utc" in self._fields else None
        signs = self._columns[self._layout.start("sign")]
        self._is_valid &= (signs == ord("+")) | (signs == ord("-"))
        offsets = self._read_clock("zone_hour", "zone_minute")
        return np.where(signs == ord("-"), -offsets, offsets)


def get_date_fields(times: Times) -> tuple[Rows, Rows, Rows]:
    """Return the year, month and day of each row."""
    days = times.microseconds // DAY
    months = days.view("M8[D]").astype("M8[M]").view(np.int64) + 12 * EPOCH.year
    return months // 12, months % 12 + 1, days - _get_month_starts().take(months) + 1


def format_iso(times: Times, separator: str = "T", utc_suffix: str = "+00:00") -> pl.Series:
    """Return `isoformat(separator)` of each datetime, with `utc_suffix` for an offset of zero."""
    template = f"0000-00-00{separator}00:00:00.000000".encode()
    columns = np.repeat(np.frombuffer(template, np.uint8)[:, None], len(times), axis=1)
    clock, fraction = np.divmod(times.microseconds % DAY, SECOND)
    hour, minute = clock // (HOUR // SECOND), clock // 60 % 60
    fields = (*get_date_fields(times), hour, minute, clock % 60, fraction)
    for digits, field in zip(re.finditer(b"0+", template), fields, strict=True):
        field = field.astype(np.uint32)
        for offset in reversed(range(*digits.span())) if field.any() else ():
            quotient = field // 10
            columns[offset] += (field - quotient * 10).astype(np.uint8)
            field = quotient
    starts = np.arange(len(times)) * len(template)
    ends = starts + np.where(fraction, len(template), template.index(b"."))
    text = ByteRanges(columns.T.tobytes(), starts, ends).to_strings()
    if times.utc_offsets is None:
        return text
    zones, indices = times.get_zones()
    suffixes = [zone.tzname(None).removeprefix("UTC") or utc_suffix for zone in zones]
    return text + pl.Series(suffixes).gather(indices)
