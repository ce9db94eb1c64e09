"""The kinds of window. Times inside the engine are integer microseconds since 1970."""

import math
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Real

from tidemill_core.errors import UsageError
from tidemill_core.validation import make_argument_error

MICROS_PER_SECOND = 1_000_000
# About a century. It keeps every window of a valid timestamp within the range of datetime.
MAX_DURATION_SECONDS = 3_200_000_000
MAX_WINDOWS_PER_RECORD = 10_000

type Duration = float | timedelta


def to_micros(name: str, duration: object, *, allows_zero: bool = False) -> int:
    """Return the microseconds of `duration`, the argument `name`, or raise UsageError."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(seconds, Real) and not isinstance(seconds, bool):
        minimum = 0 if allows_zero else 1 / MICROS_PER_SECOND
        if minimum <= float(seconds) <= MAX_DURATION_SECONDS:
            return round(float(seconds) * MICROS_PER_SECOND)
    lower_bound = "0" if allows_zero else "a microsecond"
    expected = f"a number of seconds or a timedelta, from {lower_bound} to 100 years"
    raise make_argument_error(name, duration, expected)


def format_seconds(micros: int) -> str:
    seconds, fraction = divmod(micros, MICROS_PER_SECOND)
    return f"{seconds}.{fraction:06}".rstrip("0").rstrip(".")


@dataclass(frozen=True)
class WindowGrid:
    """Windows of `size` that start at `offset` plus each multiple of `slide`, in microseconds."""

    size: int
    slide: int
    offset: int

    def has_end_between(self, after: int, until: int) -> bool:
        """Whether a window ends in the interval (`after`, `until`]."""
        origin = self.offset + self.size
        return (after - origin) // self.slide < (until - origin) // self.slide

    @property
    def max_windows_per_record(self) -> int:
        return -(-self.size // self.slide)

    def to_panes(self) -> WindowGrid:
        """Return the longest tumbling windows whose records all belong to the same windows."""
        size = math.gcd(self.size, self.slide)
        return WindowGrid(size, size, self.offset % size)

    @property
    def starts_at_whole_seconds(self) -> bool:
        return self.slide % MICROS_PER_SECOND == self.offset % MICROS_PER_SECOND == 0

    def __str__(self) -> str:
        offset = f", offset={format_seconds(self.offset)}" if self.offset else ""
        size = format_seconds(self.size)
        if self.slide == self.size:
            return f"Tumbling(seconds={size}{offset})"
        return f"Sliding(seconds={size}, every={format_seconds(self.slide)}{offset})"


@dataclass(frozen=True)
class SessionGap:
    """A session ends `gap` microseconds after its last record."""

    gap: int

    def has_end_between(self, after: int, until: int) -> bool:
        return after < until

    def __str__(self) -> str:
        return f"Session(gap={format_seconds(self.gap)})"


type WindowSpec = WindowGrid | SessionGap


@dataclass(frozen=True)
class Tumbling:
    """Adjacent windows of `seconds`. One starts `offset` seconds after 1970-01-01 00:00 UTC."""

    seconds: Duration
    _: KW_ONLY
    offset: Duration = 0

    def __post_init__(self) -> None:
        self.to_spec()

    def to_spec(self) -> WindowGrid:
        size = to_micros("Tumbling's seconds", self.seconds)
        return WindowGrid(size, size, to_micros("offset=", self.offset, allows_zero=True) % size)


@dataclass(frozen=True)
class Sliding:
    """Overlapping windows of `seconds`, which start `every` seconds apart."""

    seconds: Duration
    every: Duration
    _: KW_ONLY
    offset: Duration = 0

    def __post_init__(self) -> None:
        grid = self.to_spec()
        if grid.slide > grid.size:
            raise UsageError(
                f"{grid} leaves gaps between its windows, whose records would be lost. every= "
                "must not exceed seconds=."
            )
        if grid.max_windows_per_record > MAX_WINDOWS_PER_RECORD:
            raise UsageError(
                f"{grid} puts each record in more than {MAX_WINDOWS_PER_RECORD:,} windows. "
                "Increase every=."
            )

    def to_spec(self) -> WindowGrid:
        size, slide = to_micros("Sliding's seconds", self.seconds), to_micros("every=", self.every)
        return WindowGrid(size, slide, to_micros("offset=", self.offset, allows_zero=True) % slide)


@dataclass(frozen=True)
class Session:
    """A window for each run of a key's records that are less than `gap` seconds apart."""

    gap: Duration

    def __post_init__(self) -> None:
        self.to_spec()

    def to_spec(self) -> SessionGap:
        return SessionGap(to_micros("Session's gap", self.gap))
