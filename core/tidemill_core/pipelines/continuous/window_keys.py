"""The shuffle keys of a windowed aggregation. State files store them, so they must not change.

A window has the key `(start, key, time_type)`, so windows sort by time. A session fragment, which
is one or more records of a session, has `(key, first, last, time_type)`, so fragments that overlap
are adjacent. `time_type` is the type that `window_start` gets in the output.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.columnar import key_columns
from tidemill_core.columnar.hashing import hash_bytes_portably
from tidemill_core.columnar.sort import Indices, expand_ranges
from tidemill_core.columnar.union_columns import KEY
from tidemill_core.errors import ContractError
from tidemill_core.pipelines.continuous.windows import (
    MICROS_PER_SECOND,
    SessionGap,
    WindowGrid,
    WindowSpec,
)
from tidemill_core.vectorizer.conversion import merge_parts, to_numbers
from tidemill_core.vectorizer.vectors import Constant, Numbers, Objects, Vector

# The two numeric types are equal as keys, so their records share a window.
INT, FLOAT, NAIVE, AWARE = 0, 0.0, 1, 2
TIME_TYPE_NAMES = {INT: "seconds", NAIVE: "naive datetimes", AWARE: "datetimes with a time zone"}
# Less than every timestamp, and greater than every window's end.
MIN_MICROS, MAX_MICROS = -(2**62), 2**62

WINDOW_START, WINDOW_KEY = f"{KEY}.t3.0.int", f"{KEY}.t3.1"
FRAGMENT_KEY, FRAGMENT_FIRST, FRAGMENT_LAST = f"{KEY}.t4.0", f"{KEY}.t4.1.int", f"{KEY}.t4.2.int"

_EPOCH_BY_TYPE = {NAIVE: datetime(1970, 1, 1), AWARE: datetime(1970, 1, 1, tzinfo=UTC)}


def seconds_to_micros(seconds: float) -> int:
    return round(min(max(seconds * MICROS_PER_SECOND, MIN_MICROS), MAX_MICROS))


def get_ends(keys: pl.DataFrame, spec: WindowSpec) -> Indices:
    """Return the end of each window or session fragment in `keys`."""
    if isinstance(spec, SessionGap):
        return keys.get_column(FRAGMENT_LAST).to_numpy() + spec.gap
    return keys.get_column(WINDOW_START).to_numpy() + spec.size


def encode_fragment_keys(keys: pl.DataFrame) -> pl.Series:
    """Return the sort key of the user's key in each session fragment."""
    return key_columns.encode_nested_sort_keys(keys, FRAGMENT_KEY)


def assign_partitions(keys: pl.DataFrame, count: int) -> Indices:
    """Partition windows or session fragments by the user's key alone."""
    prefix = WINDOW_KEY if WINDOW_START in keys.columns else FRAGMENT_KEY
    hashes = hash_bytes_portably(key_columns.encode_nested_sort_keys(keys, prefix))
    return ((hashes >> np.uint64(32)) % np.uint64(count)).view(np.int64)


def find_first_starts(micros: Indices, grid: WindowGrid) -> Indices:
    """Return the start of the earliest window that contains each of `micros`."""
    return (micros - (grid.size + grid.offset)) // grid.slide * grid.slide + (
        grid.slide + grid.offset
    )


def expand_to_windows(micros: Indices, grid: WindowGrid) -> tuple[Indices, Indices]:
    """Return an index into `micros` and a start, for each window of each of `micros`."""
    first_starts = find_first_starts(micros, grid)
    counts = (micros - first_starts) // grid.slide + 1
    rows = np.repeat(np.arange(len(micros)), counts)
    return rows, first_starts[rows] + expand_ranges(np.zeros_like(counts), counts) * grid.slide


def encode_timestamps(timestamps: Vector, allows_int: bool) -> tuple[Indices, Vector]:
    """Return the microseconds and the time type of each of the valid `timestamps`."""
    micros, type_parts = np.empty(len(timestamps), np.int64), []
    for rows, part in timestamps.split_by_type():
        micros[rows], time_type = _encode_uniform_timestamps(part)
        if time_type == INT and not allows_int:
            time_type = FLOAT
        type_parts.append((rows, Constant(time_type, len(rows))))
    if len(type_parts) == 1:
        return micros, type_parts[0][1]
    return micros, merge_parts(type_parts, len(timestamps))


def _encode_uniform_timestamps(timestamps: Vector) -> tuple[Indices, float]:
    python_type = timestamps.python_type
    if issubclass(python_type, datetime):
        items = timestamps.to_objects()
        time_types = {NAIVE if item.utcoffset() is None else AWARE for item in items}
        check_one_time_type(time_types)
        epoch, unit = _EPOCH_BY_TYPE[time_type := time_types.pop()], timedelta.resolution
        return np.array([(item - epoch) // unit for item in items], np.int64), time_type
    numbers = to_numbers(timestamps)
    seconds = numbers.array if numbers else np.array(timestamps.to_objects(), np.float64)
    if issubclass(python_type, Integral):
        return seconds.astype(np.int64) * MICROS_PER_SECOND, INT
    return np.rint(seconds * MICROS_PER_SECOND).astype(np.int64), FLOAT


def decode_timestamps(micros: Indices, time_types: Vector, time_type: int) -> Vector:
    """The inverse of `encode_timestamps`, with time zones as UTC. All rows equal `time_type`."""
    parts: list[tuple[Indices, Vector]] = []
    for rows, part in time_types.split_by_type():
        if part.python_type is float:
            parts.append((rows, Numbers(micros[rows] / MICROS_PER_SECOND)))
        elif time_type == INT:
            parts.append((rows, Numbers(micros[rows] // MICROS_PER_SECOND)))
        else:
            epoch = _EPOCH_BY_TYPE[time_type]
            distinct, indices = np.unique(micros[rows], return_inverse=True)
            items = [epoch + timedelta(microseconds=each) for each in distinct.tolist()]
            parts.append((rows, Objects(items, indices)))
    return merge_parts(parts, len(micros))


def decode_key(key: tuple[Any, ...]) -> tuple[object, object]:
    """Return `(key, window_start)` for the key of one window or session fragment."""
    user_key, micros = (key[1], key[0]) if len(key) == 3 else key[:2]
    time_type = key[-1]
    starts = decode_timestamps(np.array([micros]), Constant(time_type, 1), time_type)
    return user_key, starts.to_objects()[0]


def list_time_types(time_types: Vector) -> set[int]:
    distinct: set[int] = set()
    for _, part in time_types.split_by_type():
        numbers = to_numbers(part.take(np.arange(1)) if isinstance(part, Constant) else part)
        assert numbers is not None
        # There are three types, and any two of them are an error.
        distinct |= {int(numbers.array.min()), int(numbers.array.max())}
    return distinct


def check_one_time_type(time_types: Iterable[int]) -> None:
    if len(names := [TIME_TYPE_NAMES[time_type] for time_type in sorted(time_types)]) > 1:
        raise ContractError(
            f"timestamp= returned both {' and '.join(names)}, which cannot be compared. Convert "
            "all timestamps to one of them."
        )
