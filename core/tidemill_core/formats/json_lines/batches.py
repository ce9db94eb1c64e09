"""Batches of JSON values, with projection pushdown.

The reader must reject a bad line before it yields the batch, so it cannot defer decoding. It
decodes each block in the form that the consumer requested of the previous one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, repeat, starmap
from typing import Any

import msgspec
import numpy as np
import polars as pl

from tidemill_core.columnar.byte_ranges import ByteRanges
from tidemill_core.columnar.series_builder import build_primitive_series
from tidemill_core.formats.rows.batches import PositionedBatch, to_series
from tidemill_core.formats.text.line_splitter import Offsets
from tidemill_core.formats.text.reader import LineBatch
from tidemill_core.runtime.json_loading import load_json
from tidemill_core.vectorizer.columns import VectorSource
from tidemill_core.vectorizer.conversion import from_objects
from tidemill_core.vectorizer.operations import json_objects
from tidemill_core.vectorizer.operations.json_objects import Projection
from tidemill_core.vectorizer.vectors import Strings, Vector

_DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
_DECODER = msgspec.json.Decoder()
# The types that msgspec checks exactly. It would convert an int in a float field.
_CHECKED_TYPES = (str, int, bool)


@dataclass
class _Usage:
    """How the consumer has read the batches of one task."""

    # The fields that a vectorized function reads.
    field_names: tuple[str, ...] = ()
    reads_frames: bool = False
    row_count: int = 0
    # The rows that were decoded again, since whole dicts were needed after all.
    redecoded_count: int = 0


class JsonBatch(PositionedBatch):
    def __init__(self, positions: Offsets, values: list[Any]) -> None:
        super().__init__(positions)
        self._values = values

    def values(self) -> list[Any]:
        return self._values

    def to_frame(self) -> pl.DataFrame:
        rows = self.values()
        if set(map(type, rows)) != {dict}:
            return pl.DataFrame([self.get_key_series().alias("key"), to_series("value", rows)])
        names = dict.fromkeys(chain.from_iterable(rows))
        return pl.DataFrame([to_series(n, list(map(dict.get, rows, repeat(n)))) for n in names])


class _DictBatch(JsonBatch, VectorSource):
    def __init__(self, positions: Offsets, rows: list[Any], usage: _Usage) -> None:
        super().__init__(positions, rows)
        self._usage = usage

    def get_value_vector(self, field_names: tuple[str, ...]) -> Vector:
        self._usage.field_names = json_objects.select_decodable_names(field_names)
        return from_objects(self.values())

    def to_frame(self) -> pl.DataFrame:
        self._usage.reads_frames = True
        return super().to_frame()


@dataclass(frozen=True, eq=False)
class _ProjectedObjects(json_objects.JsonObjects):
    usage: _Usage = field(repr=False)

    def to_objects(self) -> list[Any]:
        self.usage.redecoded_count += len(self)
        return super().to_objects()


class _StructBatch(JsonBatch):
    """Valid JSON objects, of which `structs` has the fields of `projection`."""

    def __init__(
        self, lines: LineBatch, projection: Projection, structs: list[Any], usage: _Usage
    ) -> None:
        super().__init__(lines.offsets, structs)
        self._lines, self._projection = lines, projection
        self._structs, self._usage = structs, usage

    @cached_property
    def _dicts(self) -> list[Any]:
        self._usage.field_names, self._usage.reads_frames = (), False
        self._usage.redecoded_count += len(self)
        return list(map(load_json, self._lines.decode_lines()))

    def values(self) -> list[Any]:
        return self._dicts


class _ProjectedBatch(_StructBatch, VectorSource):
    def get_value_vector(self, field_names: tuple[str, ...]) -> Vector:
        series = self._lines.line_series
        assert series is not None
        fields = json_objects.DecodedFields(self._structs, self._projection)
        return _ProjectedObjects(Strings(series), fields, np.arange(len(self)), self._usage)


class _TableBatch(_StructBatch):
    """No row has a field that is not among the names."""

    def to_frame(self) -> pl.DataFrame:
        return pl.DataFrame(list(starmap(self._build_column, enumerate(self._projection.names))))

    def _build_column(self, index: int, name: str) -> pl.Series:
        items = json_objects.compile_field_getter(index)(self._structs)
        # The decoder has checked such a field's type in every row.
        if (item_type := type(items[0])) in _CHECKED_TYPES and (
            series := build_primitive_series(items, item_type)
        ) is not None:
            return series.alias(name)
        return to_series(name, items)


@lru_cache(maxsize=64)
def _create_table_decoder(names: tuple[str, ...], first_row_types: tuple[type, ...]) -> Any:
    attributes = {f"field{index}": name for index, name in enumerate(names)}
    fields: list[Any] = [
        (attribute, item_type | None if item_type in _CHECKED_TYPES else Any, None)
        for attribute, item_type in zip(attributes, first_row_types, strict=True)
    ]
    return msgspec.json.Decoder(
        msgspec.defstruct("Row", fields, rename=attributes, forbid_unknown_fields=True, gc=False)
    )


class BlockDecoder:
    def __init__(self) -> None:
        self._usage = _Usage()

    def decode_block(self, lines: LineBatch) -> JsonBatch | None:
        """Return the batch, or None unless each line is one object that msgspec accepts."""
        if (ranges := lines.line_ranges) is None or not _has_only_objects(ranges):
            return None
        usage = self._usage
        usage.row_count += len(lines)
        if 4 * usage.redecoded_count < usage.row_count:
            if usage.reads_frames and (table := self._decode_table(lines, ranges)):
                return table
            if (names := usage.field_names) and _is_projectable(ranges):
                projection = Projection.from_sample(names, ranges.data[: ranges.ends[0]])
                decoder = json_objects.create_decoder(projection)
                structs = _decode_lines(decoder.decode_lines, ranges)
                return _ProjectedBatch(lines, projection, structs, usage) if structs else None
        rows = _decode_lines(_DECODER.decode_lines, ranges)
        return _DictBatch(lines.offsets, rows, usage) if rows else None

    def _decode_table(self, lines: LineBatch, ranges: ByteRanges) -> _TableBatch | None:
        """Return the batch if its first row has all of its fields, and their `_CHECKED_TYPES`."""
        try:
            first_row = _DECODER.decode(ranges.data[: ranges.ends[0]])
        except _DECODE_ERRORS:
            return None
        names = tuple(first_row)
        if not names or names != json_objects.select_decodable_names(names):
            return None
        decoder = _create_table_decoder(names, tuple(map(type, first_row.values())))
        structs = _decode_lines(decoder.decode_lines, ranges)
        return _TableBatch(lines, Projection(names, ()), structs, self._usage) if structs else None


def _is_projectable(ranges: ByteRanges) -> bool:
    return int((ranges.ends - ranges.starts).max()) < json_objects.MAX_SKIPPING_BYTES


def _has_only_objects(ranges: ByteRanges) -> bool:
    """Whether each line is in braces. No JSON value can then span two lines."""
    units = np.frombuffer(ranges.data, np.uint8)
    firsts, lasts = units.take(ranges.starts), units.take(ranges.ends - 1)
    return bool((firsts == ord("{")).all() and (lasts == ord("}")).all())


def _decode_lines(decode: Callable[[bytes], list[Any]], ranges: ByteRanges) -> list[Any] | None:
    try:
        values = decode(ranges.data)
    except _DECODE_ERRORS:
        return None
    return values if len(values) == len(ranges.starts) else None
