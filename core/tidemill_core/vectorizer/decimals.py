"""`Decimal` values as integer columns, and their conversion from and to text."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from tidemill_core.vectorizer.vectors import Constant, Mask, Numbers, Objects, Rows, Vector

MAX_DIGITS = 18
POWERS_OF_TEN = 10 ** np.arange(MAX_DIGITS + 1)
# `str` writes a Decimal with more digits after the point in scientific notation, if it is small.
MAX_PLAIN_SCALE = 6


@dataclass(frozen=True, eq=False)
class Decimals(Vector):
    """Row i is `coefficients[i] / 10 ** scales[i]`, with a scale from 0 to `MAX_DIGITS`."""

    coefficients: Rows
    scales: Rows
    # A zero has a sign too.
    is_negative: Mask

    def __len__(self) -> int:
        return len(self.coefficients)

    @property
    def python_type(self) -> Any:
        return Decimal

    def take(self, rows: Rows) -> Decimals:
        return Decimals(
            self.coefficients.take(rows), self.scales.take(rows), self.is_negative.take(rows)
        )

    def to_objects(self) -> list[Decimal]:
        return list(map(Decimal, self._format_plain().to_list()))

    def to_text(self) -> pl.Series:
        """Return `str` of each row."""
        if self.scales.max(initial=0) > MAX_PLAIN_SCALE:
            return pl.Series(list(map(str, self.to_objects())))
        return self._format_plain()

    def _format_plain(self) -> pl.Series:
        text = pl.Series([], dtype=pl.String)
        indices = np.empty(len(self), np.int64)
        for scale in np.flatnonzero(np.bincount(self.scales)).tolist():
            rows = np.flatnonzero(self.scales == scale)
            indices[rows] = np.arange(len(text), len(text) + len(rows))
            text.append(_format_with_scale(self.coefficients.take(rows), scale))
        text = text.gather(indices)
        if (is_negative_zero := self.is_negative & (self.coefficients == 0)).any():
            return ("-" + text).zip_with(pl.Series(is_negative_zero), text)
        return text


def _format_with_scale(coefficients: Rows, scale: int) -> pl.Series:
    unit = pl.Series([Decimal((0, (1,), -scale))], dtype=pl.Decimal(38, scale))
    return (pl.Series(coefficients).cast(pl.Decimal(38, 0)) * unit).cast(pl.String)


def parse_decimals(text: pl.Series) -> tuple[Decimals, Mask]:
    """Return `Decimal` of each row, and the rows for which it is valid: those in plain notation."""
    lengths = text.str.len_bytes().to_numpy().astype(np.int64)
    points = text.str.find(".", literal=True).cast(pl.Int64).fill_null(-1).to_numpy()
    scales = np.where(points < 0, 0, lengths - points - 1)
    parsed = text.str.replace(".", "", literal=True).cast(pl.Int64, strict=False)
    # Without its point, ".-5" would be a number.
    is_valid = parsed.is_not_null().to_numpy() & (lengths <= MAX_DIGITS) & (points != 0)
    is_negative = text.str.starts_with("-").to_numpy()
    coefficients = parsed.fill_null(0).to_numpy()
    return Decimals(coefficients * is_valid, scales * is_valid, is_negative), is_valid


def to_decimals(vector: Vector) -> Decimals | None:
    """Convert ints, and Decimals of which there are few distinct objects."""
    match vector:
        case Decimals():
            return vector
        case Numbers(array) if vector.python_type is int and array.min() > -(2**63):
            return Decimals(array, np.zeros_like(array), array < 0)
        case Constant(value) if type(value) is Decimal or (type(value) is int and value < 2**63):
            return to_decimals(Objects([Decimal(value)], np.zeros(len(vector), np.int64)))
        case Objects(items, indices) if vector.python_type is Decimal and indices is not None:
            if len(items) <= len(indices):
                decimals, is_valid = parse_decimals(pl.Series(list(map(str, items))))
                return decimals.take(indices) if is_valid.take(indices).all() else None
    return None


def concat_decimals(vectors: list[Decimals]) -> Decimals:
    return Decimals(
        np.concatenate([vector.coefficients for vector in vectors]),
        np.concatenate([vector.scales for vector in vectors]),
        np.concatenate([vector.is_negative for vector in vectors]),
    )
