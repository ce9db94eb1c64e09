"""`datetime`, `date` and `timedelta` values as columns of microseconds."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, timezone
from operator import add
from typing import Any

import numpy as np

from tidemill_core.vectorizer.vectors import Constant, Mask, Objects, Rows, Vector

# Units of time, in microseconds.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# The sum of two times within this bound fits an int64.
MAX_DURATION = 2**61

EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_MIN_TIME, _MAX_TIME = ((bound - EPOCH) // _MICROSECOND for bound in (datetime.min, datetime.max))


@dataclass(frozen=True, eq=False)
class Times(Vector):
    """Durations, or wall clock times since `EPOCH`. No row has `fold` set."""

    time_type: type
    microseconds: Rows
    # Set if the rows are aware: each has an unnamed `timezone` with this many microseconds.
    utc_offsets: Rows | None = None

    def __len__(self) -> int:
        return len(self.microseconds)

    @property
    def python_type(self) -> Any:
        return self.time_type

    @property
    def schema(self) -> tuple[type, bool]:
        """Only times of one schema can be ordered or subtracted."""
        return self.time_type, self.utc_offsets is not None

    @property
    def instants(self) -> Rows:
        """Numbers that compare as the rows do."""
        if self.utc_offsets is None:
            return self.microseconds
        return self.microseconds - self.utc_offsets

    @property
    def is_in_range(self) -> Mask:
        if self.time_type is timedelta:
            return (self.microseconds > -MAX_DURATION) & (self.microseconds < MAX_DURATION)
        return (self.microseconds >= _MIN_TIME) & (self.microseconds <= _MAX_TIME)

    def take(self, rows: Rows) -> Times:
        offsets = None if self.utc_offsets is None else self.utc_offsets.take(rows)
        return Times(self.time_type, self.microseconds.take(rows), offsets)

    def to_objects(self) -> Any:
        if self.time_type is date:
            return (self.microseconds // DAY).view("M8[D]").tolist()
        if self.schema == (datetime, False):
            return self.microseconds.view("M8[us]").tolist()
        durations = self.microseconds.view("m8[us]").tolist()
        if self.utc_offsets is None:
            return durations
        zones, indices = self.get_zones()
        epochs = Objects([EPOCH.replace(tzinfo=zone) for zone in zones], indices)
        return list(map(add, epochs.to_objects(), durations, strict=True))

    def get_zones(self) -> tuple[list[timezone], Rows]:
        """Return the distinct zones of aware rows, and each row's index among them."""
        assert self.utc_offsets is not None
        offsets = np.unique(self.utc_offsets)
        zones = [timezone(offset * _MICROSECOND) for offset in offsets.tolist()]
        return zones, offsets.searchsorted(self.utc_offsets)

    def truncate(self, unit: int) -> Times:
        return replace(self, microseconds=self.microseconds // unit * unit)


def get_fixed_offset(zone: object) -> int | None:
    """Return the microseconds of `zone` if it is an unnamed `timezone` of whole minutes."""
    if type(zone) is not timezone:
        return None
    offset, *names = zone.__getinitargs__()  # type: ignore[attr-defined]
    microseconds: int = offset // _MICROSECOND
    return None if names or microseconds % MINUTE else microseconds


def to_times(vector: Vector) -> Times | None:
    """Convert times of which there are few distinct objects."""
    if vector.python_type not in (date, datetime, timedelta):
        return None
    match vector:
        case Constant(value):
            return to_times(Objects([value], np.zeros(len(vector), np.int64)))
        case Objects(items, indices) if indices is not None and len(items) <= len(indices):
            times = _convert_objects(items)
            return None if times is None else times.take(indices)
    return vector if isinstance(vector, Times) else None


def _convert_objects(items: Any) -> Times | None:
    time_type = type(items[0])
    if time_type is timedelta:
        durations = [item // _MICROSECOND for item in items]
        is_in_range = max(map(abs, durations)) < MAX_DURATION
        return Times(timedelta, np.array(durations)) if is_in_range else None
    if time_type is date:
        return Times(date, (np.array(list(map(date.toordinal, items))) - EPOCH.toordinal()) * DAY)
    if any(item.fold for item in items):
        return None
    wall_times = np.array([(item.replace(tzinfo=None) - EPOCH) // _MICROSECOND for item in items])
    if all(item.tzinfo is None for item in items):
        return Times(datetime, wall_times)
    offsets = [get_fixed_offset(item.tzinfo) for item in items]
    return None if None in offsets else Times(datetime, wall_times, np.array(offsets))


def concat_times(vectors: list[Times]) -> Times:
    first = vectors[0]
    microseconds = np.concatenate([vector.microseconds for vector in vectors])
    if first.utc_offsets is None:
        return Times(first.time_type, microseconds)
    return Times(first.time_type, microseconds, np.concatenate([v.utc_offsets for v in vectors]))
