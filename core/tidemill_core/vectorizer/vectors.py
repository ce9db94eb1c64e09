"""Vectors: the values that one Python expression has in each row of a batch. All are immutable."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidemill_core.columnar import record_schema
from tidemill_core.sizes import MB
from tidemill_core.vectorizer.errors import BatchTooLargeError, UnsupportedError

type Rows = NDArray[np.int64]
type Mask = NDArray[np.bool_]

# Limits on one vector, since a loop can multiply the size of a batch.
MAX_ROWS = 1_500_000
MAX_BYTES = 48 * MB

HASHED_TYPES = (set, dict, Counter)
_are_limits_enforced = ContextVar("are_limits_enforced", default=False)
_TYPE_BY_DTYPE_KIND = {"i": int, "f": float, "b": bool}


class Vector(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def python_type(self) -> Any:
        """The exact type of every row, or None if rows differ or it is unknown."""

    @abstractmethod
    def take(self, rows: Rows) -> Vector:
        """Return the vector of the rows at the indices `rows`, which may repeat."""

    @abstractmethod
    def to_objects(self) -> Sequence[Any]:
        """Return each row as a Python object. The caller must not modify the result."""

    def split_by_type(self) -> list[tuple[Rows, Vector]]:
        """Return (rows, vector) pairs that cover all rows. No vector is a `Union`."""
        return [(np.arange(len(self)), self)]

    def estimate_row_bytes(self) -> int:
        """Return the mean size of a row, for vectors that `estimate_bytes` has no case for."""
        return 8


class ConcatenableVector(Vector):
    """A vector that `concat_vectors` has no case for."""

    @property
    @abstractmethod
    def schema(self) -> Hashable:
        """It is equal for the vectors that `concat` can join."""

    @abstractmethod
    def concat(self, others: Sequence[Self]) -> Vector: ...


@dataclass(frozen=True, eq=False)
class Constant(Vector):
    value: Any
    row_count: int

    def __len__(self) -> int:
        return self.row_count

    @property
    def python_type(self) -> Any:
        return type(self.value)

    def take(self, rows: Rows) -> Constant:
        return Constant(self.value, len(rows))

    def to_objects(self) -> list[Any]:
        return [self.value] * self.row_count


@dataclass(frozen=True, eq=False)
class Numbers(Vector):
    """An int64, float64 or bool array. It holds no NaN, as containers compare NaN by identity."""

    array: NDArray[Any]

    def __len__(self) -> int:
        return len(self.array)

    @property
    def python_type(self) -> Any:
        return _TYPE_BY_DTYPE_KIND[self.array.dtype.kind]

    def take(self, rows: Rows) -> Numbers:
        return Numbers(self.array.take(rows))

    def to_objects(self) -> Any:
        return self.array.tolist()


@dataclass(frozen=True, eq=False)
class Strings(Vector):
    """`source[indices]`, gathered on first use so that unused fields cost nothing. No nulls."""

    source: pl.Series
    indices: Rows | None = None

    def __len__(self) -> int:
        return len(self.source if self.indices is None else self.indices)

    @property
    def python_type(self) -> Any:
        return str

    @cached_property
    def series(self) -> pl.Series:
        if self.indices is None:
            return self.source
        series = self.source.gather(self.indices)
        if len(series) > len(self.source):
            check_size(byte_count=int(series.str.len_bytes().to_numpy().sum(dtype=np.int64)))
        return series

    @cached_property
    def byte_lengths(self) -> Rows:
        if self.indices is not None and len(self.source) < len(self.indices):
            return Strings(self.source).byte_lengths.take(self.indices)
        return self.series.str.len_bytes().to_numpy().astype(np.int64)

    @cached_property
    def character_lengths(self) -> Rows:
        if self.indices is not None and len(self.source) < len(self.indices):
            return Strings(self.source).character_lengths.take(self.indices)
        return self.series.str.len_chars().to_numpy().astype(np.int64)

    def take(self, rows: Rows) -> Strings:
        return Strings(self.source, rows if self.indices is None else self.indices.take(rows))

    def to_objects(self) -> list[str]:
        return self.series.to_list()


@dataclass(frozen=True, eq=False)
class Objects(Vector):
    """`items[indices]`: Python objects of one type, dictionary-encoded if `indices` is set."""

    items: Sequence[Any]
    indices: Rows | None = None

    def __len__(self) -> int:
        return len(self.items if self.indices is None else self.indices)

    @property
    def python_type(self) -> Any:
        return type(self.items[0])

    def take(self, rows: Rows) -> Objects:
        indices = rows if self.indices is None else self.indices.take(rows)
        # Conversions process all of `items`, so a sparse selection gets its own list.
        if 0 < 2 * len(indices) < len(self.items):
            return type(self)([self.items[index] for index in indices.tolist()])
        return type(self)(self.items, indices)

    def to_objects(self) -> Any:
        if self.indices is None:
            return self.items
        return np.fromiter(self.items, object, len(self.items)).take(self.indices).tolist()


@dataclass(frozen=True, eq=False)
class Record(Vector):
    """Tuples, lists, dicts or dataclasses with the same fields in each row. Has one at least."""

    record_type: type
    fields: tuple[Vector, ...]
    # The keys of a dict or the attributes of a dataclass. Empty for sequences.
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.fields[0])

    @property
    def python_type(self) -> Any:
        return self.record_type

    @property
    def schema(self) -> tuple[type, tuple[str, ...], int]:
        return self.record_type, self.names, len(self.fields)

    def take(self, rows: Rows) -> Self:
        return replace(self, fields=tuple(field.take(rows) for field in self.fields))

    def to_objects(self) -> list[Any]:
        columns = [field.to_objects() for field in self.fields]
        if self.record_type is list:
            return list(map(list, zip(*columns, strict=True)))
        return record_schema.build_objects(self.record_type, self.names, columns)


@dataclass(frozen=True, eq=False)
class Lists(Vector):
    """Row i is `container_type(items[starts[i] : starts[i] + lengths[i]])`.

    `container_type` is list, tuple, Iterator, or one of `HASHED_TYPES`, whose items may repeat.
    """

    container_type: Any
    items: Vector
    starts: Rows
    lengths: Rows

    @staticmethod
    def from_lengths(container_type: Any, items: Vector, lengths: Rows) -> Lists:
        return Lists(container_type, items, np.cumsum(lengths) - lengths, lengths)

    @staticmethod
    def from_parents(container_type: Any, items: Vector, parents: Rows, row_count: int) -> Lists:
        """`parents` is ascending, and has the row of each item."""
        return Lists.from_lengths(container_type, items, np.bincount(parents, minlength=row_count))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def python_type(self) -> Any:
        return self.container_type

    @cached_property
    def offsets(self) -> Rows:
        """The index in `flat_items` of each row's first item."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def parents(self) -> Rows:
        """The row of each of `flat_items`."""
        check_size(row_count=int(self.lengths.sum()))
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> Rows:
        """The index of each of `flat_items` in its own list."""
        return np.arange(len(self.parents)) - self.offsets.take(self.parents)

    @cached_property
    def flat_items(self) -> Vector:
        if self.lengths.sum() == len(self.items) and np.array_equal(self.starts, self.offsets):
            return self.items
        return self.items.take(self.starts.take(self.parents) + self.positions)

    def take(self, rows: Rows) -> Lists:
        return replace(self, starts=self.starts.take(rows), lengths=self.lengths.take(rows))

    def to_objects(self) -> list[Any]:
        items = list(self.flat_items.to_objects()) if self.lengths.any() else []
        ends = (self.offsets + self.lengths).tolist()
        lists = map(items.__getitem__, map(slice, self.offsets.tolist(), ends, strict=True))
        if self.container_type is list:
            return list(lists)
        return list(map(iter if self.container_type is Iterator else self.container_type, lists))


@dataclass(frozen=True, eq=False)
class Union(Vector):
    """Rows of several types, as in Arrow's dense union: row i is `parts[tags[i]][offsets[i]]`."""

    parts: tuple[Vector, ...]
    tags: NDArray[np.uint8]
    offsets: Rows

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def python_type(self) -> None:
        return None

    def take(self, rows: Rows) -> Vector:
        tags, offsets = self.tags.take(rows), self.offsets.take(rows)
        if len(tags) and tags.min() == tags.max():
            return self.parts[int(tags[0])].take(offsets)
        return Union(self.parts, tags, offsets)

    def split_by_type(self) -> list[tuple[Rows, Vector]]:
        rows_by_tag = (np.flatnonzero(self.tags == tag) for tag in range(len(self.parts)))
        return [
            (rows, part.take(self.offsets.take(rows)))
            for rows, part in zip(rows_by_tag, self.parts, strict=True)
            if len(rows)
        ]

    def to_objects(self) -> Any:
        objects = np.empty(len(self), object)
        for rows, part in self.split_by_type():
            objects[rows] = np.fromiter(part.to_objects(), object, len(rows))
        return objects.tolist()


class OpaqueObjects(Objects):
    """Objects of too many types to split. They can be emitted, and support no operation."""

    @property
    def python_type(self) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Unbound(Vector):
    """A variable that has no value in these rows."""

    row_count: int

    def __len__(self) -> int:
        return self.row_count

    @property
    def python_type(self) -> None:
        return None

    def take(self, rows: Rows) -> Unbound:
        return Unbound(len(rows))

    def to_objects(self) -> Sequence[Any]:
        raise UnsupportedError("reads a variable that has no value")


def make_constants(values: Sequence[Any], row_count: int) -> tuple[Vector, ...]:
    return tuple(map(Constant, values, repeat(row_count), strict=False))


@contextmanager
def enforce_size_limits() -> Iterator[None]:
    """Make `check_size` raise. Outside of this, no caller could retry with a smaller batch."""
    token = _are_limits_enforced.set(True)
    try:
        yield
    finally:
        _are_limits_enforced.reset(token)


def check_size(row_count: int = 0, byte_count: int = 0) -> None:
    if (row_count > MAX_ROWS or byte_count > MAX_BYTES) and _are_limits_enforced.get():
        raise BatchTooLargeError
